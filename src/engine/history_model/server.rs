//! The made-up server: its guests, their backups and the register. It tells the judge of all that trueup does to data.

use super::guest::{DATA, KIND};
use super::judge::{Judge, Object};
use crate::base::mark::{Mark, Stamp};
use crate::net::Error;
use crate::plan::Inventory;
use crate::plan::register::{Reading, RegisterSight, RegisterWrite, WHOLE_SERVER};
use crate::provider::{Provider, Scope};
use async_trait::async_trait;
use fastrand::Rng;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use tokio::sync::Notify;

pub const ROOT: &str = "disks.root";

/// They differ in what shows that they were restored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    /// A new `vmgenid`.
    Vm,
    /// Only a task in the server's list.
    VmWithoutGenerationId,
    /// Only a task, and it may have nothing that identifies it.
    Container,
    /// Nothing at all.
    Domain,
}

#[derive(Clone, Debug)]
pub struct Machine {
    pub id: String,
    pub stamp: Stamp,
    pub is_running: bool,
    pub disks: BTreeSet<String>,
    pub identity: Option<u32>,
    pub instance: Option<u32>,
    pub restored_at: Option<i64>,
    /// Like a digest, it makes a step that was planned from an older look fail.
    pub version: u32,
    /// Known only to the judge.
    pub object: Object,
}

pub enum Deed {
    Create(Mark),
    Mark(Option<Mark>),
    Power(bool),
    AddDisk,
    DestroyDisk,
    Destroy,
    ReplaceRoot(Mark),
    /// Two writes, with room for a crash between them.
    Recreate(Mark),
}

pub struct Operation {
    pub id: String,
    pub version: Option<u32>,
    pub deed: Deed,
}

pub struct State {
    pub flavour: Flavour,
    pub machines: BTreeMap<String, Machine>,
    /// By id, as the server's list of tasks has them. They outlive the guest.
    restores: BTreeMap<String, i64>,
    pub register: String,
    pub judge: Judge,
    rng: Rng,
    /// How many more writes trueup makes before it is killed.
    pub writes_left: Option<u32>,
    /// It is not killed until it has written its register once.
    pub is_spared: bool,
}

impl State {
    pub fn new(flavour: Flavour, rng: Rng) -> Self {
        Self {
            flavour,
            machines: BTreeMap::new(),
            restores: BTreeMap::new(),
            register: String::new(),
            judge: Judge::default(),
            rng,
            writes_left: None,
            is_spared: false,
        }
    }

    pub fn add(&mut self, id: &str, stamp: Stamp, object: Object) {
        let has_identity = self.flavour != Flavour::Container || self.rng.u8(..4) > 0;
        let machine = Machine {
            id: id.to_owned(),
            stamp,
            is_running: true,
            disks: BTreeSet::from([ROOT.to_owned()]),
            identity: has_identity.then(|| self.rng.u32(..)),
            instance: (self.flavour == Flavour::Vm).then(|| self.rng.u32(..)),
            restored_at: None,
            version: self.rng.u32(..1 << 30),
            object,
        };
        self.machines.insert(id.to_owned(), machine);
    }

    /// Puts an earlier state of a guest in place, with the signs that its flavour leaves.
    pub fn put_back(&mut self, mut machine: Machine, now: i64) {
        if self.flavour != Flavour::Domain {
            self.restores.insert(machine.id.clone(), now);
            machine.object = self.judge.new_object();
        }
        machine.instance = machine.instance.map(|_| self.rng.u32(..));
        machine.version = self.rng.u32(..1 << 30);
        self.machines.insert(machine.id.clone(), machine);
    }

    /// False once trueup has been killed.
    fn may_write(&mut self) -> bool {
        match &mut self.writes_left {
            Some(0) if !self.is_spared => false,
            Some(left) => {
                *left = left.saturating_sub(1);
                true
            }
            None => true,
        }
    }

    /// `Ok(false)` if trueup was killed first.
    fn act(&mut self, Operation { id, version, deed }: &Operation) -> Result<bool, Error> {
        if !self.may_write() {
            return Ok(false);
        } else if self.machines.get(id).map(|machine| machine.version) != *version {
            return Err(Error::Conflict("changed meanwhile".into()));
        } else if let Deed::Create(mark) = deed {
            let object = self.judge.created(id, mark);
            self.add(id, Stamp::Marked(mark.clone()), object);
            return Ok(true);
        }
        let machine = self.machines.get_mut(id).unwrap();
        machine.version += 1;
        match deed {
            Deed::Create(_) => {}
            Deed::Mark(mark) => {
                if machine.stamp == Stamp::Unmarked {
                    self.judge.adopted(machine);
                }
                machine.stamp = mark.clone().map_or(Stamp::Unmarked, Stamp::Marked);
            }
            Deed::Power(is_on) => machine.is_running = *is_on,
            Deed::AddDisk => {
                self.judge.disk_added(id);
                machine.disks.insert(DATA.to_owned());
            }
            Deed::DestroyDisk => {
                self.judge.destroyed(machine, Some(DATA));
                machine.disks.remove(DATA);
            }
            Deed::Destroy => {
                self.judge.destroyed(machine, None);
                self.machines.remove(id);
            }
            Deed::ReplaceRoot(mark) => {
                self.judge.rebuilt(machine);
                machine.stamp = Stamp::Marked(mark.clone());
            }
            Deed::Recreate(mark) => {
                self.judge.rebuilt(machine);
                self.judge.gives_up_disk(id);
                let object = machine.object;
                self.machines.remove(id);
                if !self.may_write() {
                    return Ok(false);
                }
                self.add(id, Stamp::Marked(mark.clone()), object);
            }
        }
        Ok(true)
    }
}

#[derive(Clone)]
pub struct Server {
    state: Arc<Mutex<State>>,
    pub has_killed: Arc<Notify>,
}

impl Server {
    pub fn new(state: State) -> Self {
        Self { state: Arc::new(Mutex::new(state)), has_killed: Arc::default() }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Requests that are under way together arrive in any order.
    async fn travel(&self) {
        let pause = Duration::from_millis(self.state().rng.u64(1..20));
        tokio::time::sleep(pause).await;
    }

    async fn kill<T>(&self) -> T {
        self.has_killed.notify_waiters();
        std::future::pending().await
    }
}

#[derive(Clone)]
pub struct Seen {
    pub guests: BTreeMap<String, Option<Machine>>,
    register: Option<RegisterSight>,
}

impl Inventory for Seen {
    fn absorb(&mut self, newer: Self) {
        self.guests.extend(newer.guests);
        self.register = newer.register.or(self.register.take());
    }

    fn registers(&self) -> Vec<(&str, &RegisterSight)> {
        self.register.iter().map(|sight| (WHOLE_SERVER, sight)).collect()
    }
}

#[async_trait]
impl Provider for Server {
    const TYPE: &'static str = "model";
    type Inventory = Seen;
    type Operation = Operation;

    fn endpoint(&self) -> String {
        String::new()
    }

    async fn examine(&self, _: &Scope<'_>) -> Vec<crate::provider::checkup::Finding> {
        Vec::new()
    }

    async fn observe(&self, scope: &Scope<'_>) -> Result<Seen, Error> {
        self.travel().await;
        let state = self.state();
        let asked = scope.objects.iter().filter(|address| address.kind == KIND);
        let mut ids: Vec<String> = asked.map(|address| address.key.to_string()).collect();
        let reads_register = scope.everything || ids.len() < scope.objects.len();
        if scope.everything {
            ids.extend(state.machines.keys().cloned());
        }
        let look = |id: &String| {
            let machine = state.machines.get(id)?.clone();
            Some(Machine { restored_at: state.restores.get(id).copied(), ..machine })
        };
        Ok(Seen {
            guests: ids.iter().map(|id| (id.clone(), look(id))).collect(),
            register: reads_register.then(|| RegisterSight::new(Reading::of(&state.register, "the model"))),
        })
    }

    async fn execute(&self, operations: &[&Operation]) -> Vec<Result<(), Error>> {
        self.travel().await;
        let result = self.state().act(operations[0]);
        match result {
            Ok(false) => self.kill().await,
            result => vec![result.map(drop)],
        }
    }

    async fn store_register(&self, write: &RegisterWrite) -> Result<(), Error> {
        self.travel().await;
        if !self.state().may_write() {
            return self.kill().await;
        }
        let mut state = self.state();
        state.register = write.text(&Reading::of(&state.register, "the model"))?;
        state.is_spared = false;
        Ok(())
    }
}
