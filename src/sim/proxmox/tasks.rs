//! Background tasks, their records, and the file locks that they compete for.

use super::cluster_log::LogLine;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};
use tokio::time::{sleep, timeout};

use super::call::{Call, Reply};
use super::error::{ApiError, Outcome, failure};
use super::faults::Effect;
use super::guest::Kind;
use super::site::{HostName, Site};
use super::storage::Storage;
use crate::sim::{locked, net, unix_time};

const POLL: Duration = Duration::from_millis(5);
/// Both waits are ten seconds on a real host, where the work under the locks is slower too.
const GUEST_LOCK_WAIT: Duration = Duration::from_millis(500);
const STORAGE_LOCK_WAIT: Duration = Duration::from_millis(250);
const KILLED: &str = "unexpected status";

pub type FileLock = OwnedRwLockWriteGuard<()>;

/// The points at which a test can hold a task.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// Accepted, with nothing done.
    Start,
    /// Locks taken and placeholders written.
    #[default]
    Work,
    /// A clone has its first disk, name and description. A migrating guest is on the target, and still locked.
    Copied,
    /// A joining host is on the member list, but has not arrived.
    Enlisted,
    /// Everything done, but still reported as running.
    End,
}

#[derive(Serialize)]
pub struct TaskRecord {
    pub upid: String,
    pub node: HostName,
    #[serde(rename = "type")]
    pub kind: String,
    pub id: String,
    pub user: String,
    pub pid: usize,
    pub starttime: i64,
    pub endtime: Option<i64>,
    pub exitstatus: Option<String>,
    pub held: bool,
    pub log: Vec<String>,
    #[serde(skip)]
    warnings: u32,
    #[serde(skip)]
    abort: Arc<Notify>,
}

impl TaskRecord {
    fn finish(&mut self, status: String) {
        if self.exitstatus.is_none() {
            let succeeded = status == "OK" || status.starts_with("WARNINGS");
            self.log.push(format!("TASK {}{status}", if succeeded { "" } else { "ERROR: " }));
            self.exitstatus = Some(status);
            self.endtime = Some(unix_time());
            self.held = false;
        }
    }
}

pub struct Tasks {
    pub records: Mutex<IndexMap<String, TaskRecord>>,
    /// The phase at which each type of task is held.
    pub holds: Mutex<BTreeMap<String, Phase>>,
    /// The length of one step of work. Most tasks take two.
    pub step_millis: AtomicU64,
    /// The cluster's log, but for the lines of tasks.
    pub logged: Mutex<VecDeque<LogLine>>,
    file_locks: Mutex<HashMap<String, Arc<RwLock<()>>>>,
}

impl Default for Tasks {
    fn default() -> Self {
        Self {
            records: Mutex::default(),
            holds: Mutex::default(),
            step_millis: 25.into(),
            logged: Mutex::default(),
            file_locks: Mutex::default(),
        }
    }
}

impl Tasks {
    /// The exit status, if the task ends in time.
    pub async fn wait(&self, upid: &str, patience: Duration) -> Option<String> {
        let ended = async {
            loop {
                if let Some(status) = locked(&self.records).get(upid).and_then(|record| record.exitstatus.clone()) {
                    return status;
                }
                sleep(POLL).await;
            }
        };
        timeout(patience, ended).await.ok()
    }

    /// Ends the chosen tasks where they stand. Their file locks go; config locks and half-made guests stay.
    pub fn kill(&self, chosen: impl Fn(&TaskRecord) -> bool) {
        for record in locked(&self.records).values_mut().filter(|record| record.exitstatus.is_none() && chosen(record))
        {
            record.finish(KILLED.to_owned());
            record.abort.notify_one();
        }
    }

    fn file_lock(&self, name: String) -> Arc<RwLock<()>> {
        locked(&self.file_locks).entry(name).or_default().clone()
    }
}

impl Call {
    pub fn start_task<F>(&self, kind: &str, id: impl ToString, work: impl FnOnce(Task) -> F) -> Reply
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        let (upid, abort) = self.record_task(kind, id.to_string());
        let task = Task { call: Arc::new(self.clone()), upid: upid.clone(), kind: kind.to_owned() };
        let work = work(task.clone());
        self.simulator.spawner.spawn(async move {
            tokio::select! {
                biased;
                () = abort.notified() => {}
                () = task.run(work) => {}
            }
        });
        Reply::Task(upid)
    }

    /// A task that does one thing to the call's guest, under its file lock.
    pub fn guest_task(&self, kind: &str, work: impl FnOnce(&mut Site, &Task) -> Outcome + Send + 'static) -> Reply {
        self.allocating_task(kind, Vec::new(), work)
    }

    /// Like [`Self::guest_task`], and under the locks of the storages too.
    pub fn allocating_task(
        &self,
        kind: &str,
        storages: Vec<&'static Storage>,
        work: impl FnOnce(&mut Site, &Task) -> Outcome + Send + 'static,
    ) -> Reply {
        self.start_task(kind, self.vmid(), |task| async move {
            let _file_lock = task.call.lock_guest(task.call.vmid()).await?;
            task.begin_work().await?;
            task.allocating(&storages, |site| work(site, &task)).await
        })
    }

    pub async fn lock_guest(&self, vmid: u32) -> Outcome<FileLock> {
        let (lock, refusal) = self.guest_lock(vmid);
        timeout(GUEST_LOCK_WAIT, lock.write_owned()).await.map_err(|_| refusal)
    }

    pub async fn lock_guest_shared(&self, vmid: u32) -> Outcome<OwnedRwLockReadGuard<()>> {
        let (lock, refusal) = self.guest_lock(vmid);
        timeout(GUEST_LOCK_WAIT, lock.read_owned()).await.map_err(|_| refusal)
    }

    fn guest_lock(&self, vmid: u32) -> (Arc<RwLock<()>>, ApiError) {
        let path = match self.kind {
            Kind::Vm => format!("/var/lock/qemu-server/lock-{vmid}.conf"),
            Kind::Container => format!("/run/lock/lxc/pve-config-{vmid}.lock"),
        };
        (
            self.simulator.tasks.file_lock(format!("{}{path}", self.host)),
            failure!("can't lock file '{path}' - got timeout"),
        )
    }

    fn record_task(&self, kind: &str, id: String) -> (String, Arc<Notify>) {
        let mut records = locked(&self.simulator.tasks.records);
        let (pid, starttime, user) = (1000 + records.len(), unix_time(), self.caller.id.clone());
        let upid = format!("UPID:{}:{pid:08X}:{pid:08X}:{starttime:08X}:{kind}:{id}:{user}:", self.host);
        let abort = Arc::new(Notify::new());
        let record = TaskRecord {
            upid: upid.clone(),
            node: self.host,
            kind: kind.to_owned(),
            id,
            user,
            pid,
            starttime,
            endtime: None,
            exitstatus: None,
            held: false,
            log: Vec::new(),
            warnings: 0,
            abort: abort.clone(),
        };
        records.insert(upid.clone(), record);
        (upid, abort)
    }
}

#[derive(Clone)]
pub struct Task {
    pub call: Arc<Call>,
    upid: String,
    kind: String,
}

impl Task {
    pub fn with<T>(&self, action: impl FnOnce(&mut Site) -> T) -> T {
        self.call.simulator.with(self.call.host, action)
    }

    pub fn log(&self, line: impl Into<String>) {
        self.update(|record| record.log.push(line.into()));
    }

    pub fn warn(&self, line: &str) {
        self.log(format!("WARN: {line}"));
        self.update(|record| record.warnings += 1);
    }

    pub async fn step(&self) {
        net::delay(Duration::from_millis(self.tasks().step_millis.load(Ordering::Relaxed))).await;
    }

    /// Waits for as long as tasks of this type are held at `phase`.
    pub async fn reach(&self, phase: Phase) {
        while locked(&self.tasks().holds).get(&self.kind) == Some(&phase) {
            self.update(|record| record.held = true);
            sleep(POLL).await;
        }
        self.update(|record| record.held = false);
    }

    /// The point at which holds and injected faults strike. Every task passes it once.
    pub async fn begin_work(&self) -> Outcome {
        self.reach(Phase::Work).await;
        let Some(fault) = &self.call.fault else { return Ok(()) };
        match fault.effect {
            Effect::FailTask => return Err(ApiError::Failed(fault.message.clone())),
            Effect::WarnTask => self.warn(&fault.message),
            Effect::KillTask => {
                self.tasks().kill(|record| record.upid == self.upid);
                std::future::pending::<()>().await;
            }
            _ => {}
        }
        Ok(())
    }

    /// Takes one step under the locks of the storages, then runs `action`.
    pub async fn allocating<T>(
        &self,
        storages: &[&Storage],
        action: impl FnOnce(&mut Site) -> Outcome<T>,
    ) -> Outcome<T> {
        let mut locks = Vec::new();
        // A fixed order, so that two tasks never wait for each other.
        for (id, shared) in storages.iter().map(|storage| (storage.id, storage.shared)).collect::<BTreeSet<_>>() {
            let lock = self.tasks().file_lock(if shared { id.to_owned() } else { format!("{}/{id}", self.call.host) });
            locks.push(timeout(STORAGE_LOCK_WAIT, lock.write_owned()).await.map_err(|_| match shared {
                true => failure!("cfs-lock 'storage-{id}' error: got lock request timeout"),
                false => failure!("can't lock file '/var/lock/pve-manager/pve-storage-{id}' - got timeout"),
            })?);
        }
        self.step().await;
        self.with(action)
    }

    async fn run(&self, work: impl Future<Output = Outcome>) {
        self.reach(Phase::Start).await;
        self.step().await;
        let outcome = work.await;
        self.reach(Phase::End).await;
        self.update(|record| {
            let status = match outcome {
                Ok(()) if record.warnings > 0 => format!("WARNINGS: {}", record.warnings),
                Ok(()) => "OK".to_owned(),
                Err(error) => {
                    let details = error.errors().into_iter().flatten();
                    let details: String = details.map(|(key, problem)| format!(" {key}: {problem}")).collect();
                    // An error that carries a status code is printed with it, and all goes on one line.
                    let code = if details.is_empty() { "" } else { "400 " };
                    format!("{code}{error}{details}").replace('\n', " ")
                }
            };
            record.finish(status);
        });
    }

    fn tasks(&self) -> &Tasks {
        &self.call.simulator.tasks
    }

    fn update(&self, change: impl FnOnce(&mut TaskRecord)) {
        locked(&self.tasks().records).get_mut(&self.upid).map(change);
    }
}
