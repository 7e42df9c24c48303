//! Carries out steps on a guest that exists.

use super::super::api::{Loose, Params, met_guest_lock, params};
use super::super::client::Proxmox;
use super::super::description;
use super::super::execute::{Operation, copies_data, without_password};
use super::super::properties::{Properties, family};
use super::super::section;
use super::super::shell::script;
use super::super::vm::Seed;
use super::GuestType;
use super::backup::Dump;
use super::ejection::Ejection;
use crate::base::mark::Mark;
use crate::base::value::{Interval, Size};
use crate::net::Error;
use crate::provider::guest::is_reachable;
use crate::provider::poll::poll;
use reqwest::Method;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;
use tokio::time::Instant;

const PAUSE_AFTER_LOCK: Duration = Duration::from_millis(250);

/// Runs the command `$2` unless the file `$1` says that it has succeeded before.
const ONCE: &str = r#"[ ! -e "$1" ] || exit 0; sh -ec "$2" </dev/null; umask 077; mkdir -p "${1%/*}"; : >"$1""#;

pub struct Target {
    pub guest_type: GuestType,
    pub host: String,
    pub vmid: String,
    pub pool: Option<String>,
    pub is_in_ha: bool,
    /// That of the configuration that the step was planned from. If it has changed, nothing is done.
    pub digest: String,
    /// The changes that were pending in it. `None` is a removal.
    pub pending: BTreeMap<String, Option<String>>,
    /// The value of `boot`, which a new CD drive must not change. `None` while the guest is being created.
    pub boot_order: Option<String>,
}

pub enum Action {
    Configure {
        params: Params,
        as_root: bool,
        /// Allocating a volume may take longer than a request is given.
        as_task: bool,
        /// A mark to write once the values have been accepted, for those that cannot be read back.
        confirm: Option<Mark>,
        rebuild_cloud_init: bool,
    },
    /// Uploads a seed, changes a CD drive, and deletes a seed that is no longer in it.
    ChangeMedium {
        upload: Option<Box<Seed>>,
        /// A request that empties the drive first.
        eject: Option<Params>,
        request: Params,
        discard: Option<String>,
        confirm: Mark,
    },
    Resize {
        slot: String,
        size: Size,
        /// Whether the volume may have that size already, under a text that says otherwise.
        may_be_stale: bool,
    },
    MoveVolume {
        slot: String,
        request: Params,
    },
    DestroyVolume(String),
    Migrate {
        to: String,
        request: Params,
        is_under_ha: bool,
        ejection: Option<Box<Ejection>>,
    },
    Pool(Params),
    JoinHa {
        running: bool,
    },
    LeaveHa,
    FirstBoot {
        commands: Vec<String>,
        awaits_lease: bool,
        confirm: Mark,
    },
    RootKeys {
        keys: String,
        confirm: Mark,
    },
    RawLines(String),
    /// Changes its firewall or its replication jobs.
    Outside(Vec<section::Action>),
    MakeTemplate,
    BackUp(Box<Dump>),
    Start,
    Shutdown,
    Stop,
    /// Destroys the guest and carries out this creation. Its place in backup jobs is kept.
    Recreate(Box<Operation>),
    Destroy {
        seed: Option<String>,
    },
}

impl Action {
    pub fn configure(params: Params) -> Self {
        Self::Configure { params, as_root: false, as_task: false, confirm: None, rebuild_cloud_init: false }
    }
}

pub(super) struct Guest<'a> {
    pub proxmox: &'a Proxmox,
    pub target: &'a Target,
}

pub(super) type Configuration = HashMap<String, Loose>;

pub(super) fn text<'a>(config: &'a Configuration, key: &str) -> &'a str {
    config.get(key).map_or("", |value| &value.0)
}

fn with(request: &Params, key: &str, value: &str) -> Params {
    request.clone().into_iter().chain(params([(key, value)])).collect()
}

impl Proxmox {
    /// After a stop, Proxmox 9 can hold a guest's file lock for half a minute. That is waited out, as it is no failure.
    pub(in super::super) async fn act_on_guest(&self, target: &Target, action: &Action) -> Result<(), Error> {
        let guest = Guest { proxmox: self, target };
        let patience = self.timeouts.lock;
        let began = Instant::now();
        loop {
            match guest.act_if_unchanged(action).await {
                Err(error) if met_guest_lock(&error) && began.elapsed() >= patience.0 => {
                    return Err(Error::Overdue(format!("{error}; it stayed locked for longer than {patience}")));
                }
                Err(error) if met_guest_lock(&error) => tokio::time::sleep(PAUSE_AFTER_LOCK).await,
                result => return result,
            }
        }
    }
}

impl<'a> Guest<'a> {
    pub(super) fn on(&self, host: &'a str) -> [&'a str; 4] {
        ["nodes", host, self.target.guest_type.path(), &self.target.vmid]
    }

    pub(super) fn path(&self, below: &[&'a str]) -> Vec<&'a str> {
        [&self.on(&self.target.host)[..], below].concat()
    }

    async fn act_if_unchanged(&self, action: &'a Action) -> Result<(), Error> {
        // The other calls take no digest, so it is compared here. It covers the mark and every volume.
        if !matches!(action, Action::Configure { .. } | Action::Resize { .. } | Action::MoveVolume { .. })
            && text(&self.config().await?, "digest") != self.target.digest
        {
            return Err(Error::Conflict("the guest's configuration changed meanwhile".into()));
        }
        self.act(action).await
    }

    async fn act(&self, action: &'a Action) -> Result<(), Error> {
        let (proxmox, Target { guest_type, host, vmid, digest, .. }) = (self.proxmox, self.target);
        let (api, timeouts) = (&proxmox.api, proxmox.timeouts);
        let (task, copy) = (("task", timeouts.task), ("copy", timeouts.copy));
        let guarded = |request: &Params| with(request, "digest", digest);
        let ha_id = format!("{}:{vmid}", guest_type.pick("vm", "ct"));
        match action {
            Action::Configure { params, as_root, as_task, confirm, rebuild_cloud_init } => {
                let method = if *as_task { Method::POST } else { Method::PUT };
                let sender = if *as_root { proxmox.as_root() } else { api };
                let limit = if copies_data(params) { copy } else { task };
                let sent = self.write(sender, method, &guarded(params), limit).await;
                sent.map_err(|error| without_password(error, params))?;
                if let Some(mark) = confirm {
                    self.confirm(mark).await?;
                }
                if *rebuild_cloud_init {
                    api.run(Method::PUT, &self.path(&["cloudinit"]), &Params::new(), task).await?;
                }
                Ok(())
            }
            Action::ChangeMedium { upload, eject, request, discard, confirm } => {
                if let Some(seed) = upload {
                    proxmox.upload_seed(host, seed).await?;
                }
                let mut digest = digest.clone();
                if let Some(request) = eject {
                    self.write(api, Method::POST, &guarded(request), task).await?;
                    digest = text(&self.config().await?, "digest").to_owned();
                }
                if !request.is_empty() {
                    self.write(api, Method::POST, &with(request, "digest", &digest), task).await?;
                }
                self.confirm(confirm).await?;
                self.discard(discard.as_deref()).await
            }
            Action::Resize { slot, size, may_be_stale } => {
                let request = params([("disk", slot), ("size", &format!("{}M", size.mib()))]);
                self.change_volume(slot, (Method::PUT, "resize"), &request, task).await?;
                if *may_be_stale { self.correct_size(slot, *size).await } else { Ok(()) }
            }
            Action::MoveVolume { slot, request } => {
                self.change_volume(slot, (Method::POST, guest_type.pick("move_disk", "move_volume")), request, copy)
                    .await
            }
            Action::DestroyVolume(slot) if *guest_type == GuestType::Container => self.destroy_mount(slot).await,
            Action::DestroyVolume(slot) => {
                let request = guarded(&params([("delete", slot), ("force", "1")]));
                self.write(api, Method::POST, &request, task).await?;
                self.refuse_postponement(slot, &request).await
            }
            Action::Migrate { to, request, is_under_ha, ejection: None } => {
                self.migrate(to, request, *is_under_ha).await
            }
            Action::Migrate { to, request, is_under_ha, ejection: Some(ejection) } => {
                self.migrate_without(ejection, to, request, *is_under_ha).await
            }
            Action::Pool(request) => api.run(Method::PUT, &["pools"], &with(request, "vms", vmid), task).await,
            Action::JoinHa { running } => {
                let request = params([("sid", &ha_id), ("state", if *running { "started" } else { "stopped" })]);
                api.run(Method::POST, &["cluster", "ha", "resources"], &request, task).await
            }
            Action::LeaveHa => {
                api.run(Method::DELETE, &["cluster", "ha", "resources", &ha_id], &Params::new(), task).await?;
                proxmox.await_leaving_ha(vmid).await
            }
            Action::FirstBoot { commands, awaits_lease, confirm } => {
                self.first_boot(commands, *awaits_lease).await?;
                self.confirm(confirm).await
            }
            Action::RootKeys { keys, confirm } => {
                self.replace_root_keys(keys).await?;
                self.confirm(confirm).await
            }
            Action::RawLines(lines) => self.write_raw_lines(lines).await,
            Action::Outside(actions) => proxmox.perform_all(actions).await,
            Action::MakeTemplate => api.run(Method::POST, &self.path(&["template"]), &Params::new(), task).await,
            Action::BackUp(dump) => self.back_up(dump).await,
            Action::Start => self.set_power("start", Params::new(), timeouts.task).await,
            Action::Stop => self.set_power("stop", Params::new(), timeouts.task).await,
            Action::Shutdown => self.shut_down().await,
            Action::Recreate(create) => {
                api.run(Method::DELETE, &self.path(&[]), &Params::new(), task).await?;
                Box::pin(proxmox.carry_out(create)).await
            }
            Action::Destroy { seed } => {
                // First, since only the guest's configuration says that the file is ours.
                self.discard(seed.as_deref()).await?;
                // Purging takes the id out of backup jobs and HA, where a later guest of that id would inherit it.
                api.run(Method::DELETE, &self.path(&[]), &params([("purge", "1")]), task).await
            }
        }
    }

    pub(super) async fn config(&self) -> Result<Configuration, Error> {
        Ok(self.proxmox.api.get(&self.path(&["config"]), &Params::new()).await?)
    }

    pub(super) async fn put(&self, seen: &Configuration, key: &str, value: &str) -> Result<(), Error> {
        let request = params([(key, value), ("digest", text(seen, "digest"))]);
        self.write(&self.proxmox.api, Method::PUT, &request, ("task", self.proxmox.timeouts.task)).await
    }

    pub(super) async fn confirm(&self, mark: &Mark) -> Result<(), Error> {
        let config = self.config().await?;
        let (notes, stamp) = description::split(text(&config, "description"), &self.target.vmid);
        if stamp.mark().is_none_or(|found| (&found.project, &found.resource) != (&mark.project, &mark.resource)) {
            return Err(Error::Conflict("the guest's ownership mark changed meanwhile".into()));
        }
        self.put(&config, "description", &description::join(&notes, Some(mark))).await
    }

    pub(super) async fn discard(&self, seed: Option<&str>) -> Result<(), Error> {
        let Some(seed) = seed else { return Ok(()) };
        self.proxmox.delete_file(&self.target.host, seed).await
    }

    /// Removing a mount point only detaches its volume. Removing the entry that it then gets frees it.
    async fn destroy_mount(&self, slot: &str) -> Result<(), Error> {
        let attached = self.config().await?;
        let mount = Properties::parse(slot, text(&attached, slot));
        self.put(&attached, "delete", slot).await?;
        self.refuse_postponement(slot, &params([("delete", slot)])).await?;
        let detached = self.config().await?;
        let is_it = |(key, value): &(&String, &Loose)| family(key) == "unused" && mount.get("file") == Some(&value.0);
        let Some((unused, _)) = detached.iter().find(is_it) else { return Ok(()) };
        let freed = self.put(&detached, "delete", unused).await;
        // Left detached, the volume would look destroyed to the next plan.
        if let Err(Error::Rejected(_) | Error::Transient(_)) = freed {
            self.put(&self.config().await?, slot, text(&attached, slot)).await?;
        }
        freed
    }

    pub(super) async fn run_on_host(&self, words: &[&str]) -> Result<(), Error> {
        let shell = self.proxmox.shell(&self.target.host).map_err(|problem| Error::Rejected(problem.to_string()))?;
        shell.run(words, &[], self.proxmox.timeouts.command).await.map(drop)
    }

    async fn first_boot(&self, commands: &[String], awaits_lease: bool) -> Result<(), Error> {
        let (proxmox, Target { guest_type, host, vmid, .. }) = (self.proxmox, self.target);
        if awaits_lease {
            // Most commands install something. If no address comes, they say themselves what they lack.
            let has_lease = || async {
                let interfaces = proxmox.interfaces(*guest_type, self.on(host)).await;
                interfaces
                    .iter()
                    .flat_map(|(_, addresses)| addresses)
                    .any(|address| address.is_ipv4() && is_reachable(address))
                    .then_some(())
            };
            poll(proxmox.timeouts.address, has_lease).await;
        }
        for (number, command) in (1..).zip(commands) {
            let done = format!("/var/lib/trueup/first-boot-{number}-{}", crate::base::mark::Fingerprint::of(command));
            // A command outlives a lost connection, so a second try must wait for the first.
            let lock = format!("/run/lock/trueup-first-boot-{vmid}");
            let words = [&["flock", "--close", &lock, "pct", "exec", vmid, "--"], &script(ONCE, &[&done, command])[..]]
                .concat();
            self.run_on_host(&words).await.map_err(|error| Error::Rejected(format!("command {number}: {error}")))?;
        }
        Ok(())
    }

    async fn shut_down(&self) -> Result<(), Error> {
        let timeouts = self.proxmox.timeouts;
        let request = params([("timeout", &timeouts.shutdown.0.as_secs().max(1).to_string())]);
        self.set_power("shutdown", request, Interval(timeouts.shutdown.0 + timeouts.task.0)).await.map_err(|error| {
            match error {
                Error::Rejected(why) if why.contains("got timeout") || why.contains("did not stop") => {
                    Error::Overdue(format!(
                        "the guest did not shut down within {}; stop it by hand, or raise `timeouts.shutdown`",
                        timeouts.shutdown
                    ))
                }
                other => other,
            }
        })
    }

    /// For a guest under HA the task only files a request, so the state itself is awaited too.
    async fn set_power(&self, verb: &'a str, request: Params, limit: Interval) -> Result<(), Error> {
        let (api, Target { guest_type, host, vmid, .. }) = (&self.proxmox.api, self.target);
        // A shutdown can hold the guest's lock for minutes, and a second task would only fail on that.
        match api.active_task(host, &format!("{}{verb}", guest_type.pick("qm", "vz")), vmid).await? {
            Some(upid) => api.finish(&upid, ("task", limit)).await?,
            None => api.run(Method::POST, &self.path(&["status", verb]), &request, ("task", limit)).await?,
        }
        let reached = || async {
            match self.proxmox.is_running(self.on(&self.target.host)).await {
                Ok(is_running) => (is_running == (verb == "start")).then_some(()),
                // HA may have started it elsewhere. The next look finds it.
                Err(error) => matches!(error, Error::Conflict(_)).then_some(()),
            }
        };
        poll(limit, reached).await.ok_or_else(|| Error::Overdue(format!("the guest did not {verb} within {limit}")))?;
        if verb != "start" {
            self.await_clean_up().await;
        }
        Ok(())
    }
}
