//! What outlives a [`Daemon`]: the listener, the locks and the lease. A reload or a won election brings a new daemon.

use super::server::{Access, Listener};
use super::shared_status::SharedStatus;
use super::{Daemon, blocking, systemd};
use crate::base::document::{Faults, Problem};
use crate::config::HostConfig;
use crate::election::{Attempt, Election, Lease, POLL_PAUSE};
use crate::engine::WriterLock;
use crate::git;
use crate::net::Stop;
use crate::report::activity::Role;
use std::path::PathBuf;
use std::sync::Arc;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::Notify;
use tracing::{error, info, warn};

pub struct Supervisor {
    config_path: Option<PathBuf>,
    config: Arc<HostConfig>,
    project: String,
    lock: Arc<WriterLock>,
    election: Option<Election>,
    lease: Option<Lease>,
    shared_status: SharedStatus,
    wake: Arc<Notify>,
    listener: Option<Listener>,
    hangups: Signal,
    /// Made by a reload, and waiting for the running one to end.
    successor: Option<Daemon>,
    /// What it is doing, for `systemctl status`.
    doing: String,
}

impl Supervisor {
    /// Runs until `stop` is set. `config_path` is as the user gave it.
    pub async fn run(config: HostConfig, config_path: Option<PathBuf>, stop: &Stop) -> Result<(), Faults> {
        let hangups = signal(SignalKind::hangup())?;
        let config = Arc::new(config);
        let project = Daemon::project_of(&config)?;
        let lock = Arc::new(WriterLock::take(&config, &project).await?);
        let election = Election::of(&config, &project)?;
        let mut daemon = Daemon::new(config.clone())?;
        daemon.log_start();
        let (shared_status, wake) = (daemon.shared_status.clone(), daemon.wake.clone());
        shared_status.set_role(if election.is_some() { Role::Standby } else { Role::Alone });
        let listener = Listener::start(&config, shared_status.clone(), wake.clone())?;
        let mut this = Self {
            config_path,
            config,
            project,
            lock,
            election,
            lease: None,
            shared_status,
            wake,
            listener,
            hangups,
            successor: None,
            doing: String::new(),
        };
        systemd::ready();
        while !stop.is_set() {
            if this.election.is_some() && this.lease.is_none() {
                if stop.unless_set(this.stand_by()).await.is_none() {
                    break;
                }
                daemon = this.after_election(daemon);
            } else if let Some(successor) = this.successor.take() {
                daemon = successor.inheriting(daemon);
            }
            this.serve(&mut daemon, stop).await;
            this.lease.take_if(|lease| lease.lost.is_set());
        }
        systemd::stopping();
        if let Some(lease) = this.lease.take() {
            lease.release().await;
        }
        info!("stopped");
        Ok(())
    }

    /// Says whether that is news.
    fn set_doing(&mut self, doing: String) -> bool {
        let is_news = self.doing != doing;
        if is_news {
            systemd::status(&doing);
            self.doing = doing;
        }
        is_news
    }

    /// Returns once it holds the lease.
    async fn stand_by(&mut self) {
        self.shared_status.set_role(Role::Standby);
        while let Some(election) = self.election.clone() {
            let attempt = election.attempt("run").await;
            match &attempt {
                Attempt::HeldBy(holder) => self.shared_status.saw_lease(Ok(holder.to_string())),
                Attempt::Failed(error) => self.shared_status.saw_lease(Err(error.clone())),
                _ => {}
            }
            match attempt {
                Attempt::Won(lease) => {
                    info!(key = election.key, "elected");
                    self.lease = Some(lease);
                    return self.shared_status.set_role(Role::Leader);
                }
                Attempt::HeldBy(holder) if self.set_doing(format!("Standing by for {holder}")) => {
                    info!(leader = holder.to_string(), "standing by");
                }
                Attempt::Failed(error) if self.set_doing(format!("Standing by: {error}")) => {
                    error!(error, "cannot take part in the election");
                }
                _ => {}
            }
            if systemd::idle(tokio::time::timeout(POLL_PAUSE, self.hangups.recv())).await.is_ok() {
                self.reload().await;
            }
        }
    }

    fn after_election(&mut self, earlier: Daemon) -> Daemon {
        let fallback = self.successor.take().unwrap_or(earlier);
        let mut daemon = Daemon::new(self.config.clone()).unwrap_or_else(|problem| {
            warn!(
                problem = problem.to_string(),
                "the credentials could not be read again, so the earlier ones stay in use"
            );
            fallback
        });
        daemon.forget_earlier_terms();
        daemon
    }

    /// Runs a daemon until it is stopped, loses the lease, or has a successor and no step under way.
    async fn serve(&mut self, daemon: &mut Daemon, stop: &Stop) {
        self.set_doing(format!("Reconciling {}", self.project));
        daemon.shared_status = self.shared_status.clone();
        daemon.wake = self.wake.clone();
        daemon.write_under(self.lock.clone());
        let (term, ended) = (Stop::default(), Stop::default());
        let lost = self.lease.as_ref().map(|lease| lease.lost.clone()).unwrap_or_default();
        let work = async {
            daemon.run(&term).await;
            ended.set();
        };
        let interruptions = ended.unless_set(async {
            lost.unless_set(stop.wait()).await;
            term.set();
        });
        let reloads = stop.unless_set(async {
            while ended.unless_set(self.hangups.recv()).await.is_some() {
                self.reload().await;
                if self.successor.is_some() {
                    term.drain();
                }
            }
        });
        tokio::join!(work, interruptions, reloads);
    }

    async fn reload(&mut self) {
        systemd::reloading();
        let outcome = self.try_reload().await;
        self.shared_status.reload_ended(outcome.is_ok());
        match outcome {
            Ok(()) => {
                info!("reloaded the configuration");
                systemd::status(&self.doing);
            }
            Err(faults) => {
                super::log::faults(&faults);
                error!("the configuration was not reloaded; the old one stays in force");
                systemd::status(&format!("{}. The last reload was refused; see the log", self.doing));
            }
        }
        systemd::ready();
    }

    /// Whatever can fail comes before anything is changed.
    async fn try_reload(&mut self) -> Result<(), Faults> {
        let config = Arc::new(HostConfig::load(self.config.builtins, self.config_path.as_deref())?);
        let election = Election::of(&config, &self.project)?;
        let key = |election: &Option<Election>| election.as_ref().map(|election| election.key.clone());
        let fixed = [
            ("`project`", Daemon::project_of(&config)? != self.project),
            ("`listen`", config.listen.unwrap_or_default() != self.config.listen.unwrap_or_default()),
            ("the `election`'s `prefix`, or whether there is an `election`,", key(&election) != key(&self.election)),
        ];
        if let Some((what, _)) = fixed.iter().find(|(_, has_changed)| *has_changed) {
            return Err(Problem::new(format!("{what} cannot change in a reload")).hint("restart the daemon").into());
        }
        if let Some((current, next)) = self.election.as_ref().zip(election.as_ref()) {
            current.check_successor(next).await?;
        }
        let access = Access::read(&config)?;
        let lock = Arc::new(self.lock.retake(&config).await?);
        let successor = Daemon::new(config.clone())?;
        // A standby's cache may be far behind.
        if election.is_none() || self.lease.is_some() {
            successor.revisions.check_cached().await?;
        }
        let (source, folder) = (config.source.clone(), config.folder.clone());
        blocking(move || git::reconfigure_process(source.as_ref(), &folder)).await?;

        if let Some(listener) = &self.listener {
            listener.set_access(access);
        }
        if let Some((lease, election)) = self.lease.as_ref().zip(election.as_ref()) {
            lease.renew_through(election);
        }
        self.config = config;
        self.election = election;
        self.lock = lock;
        self.successor = Some(successor);
        Ok(())
    }
}

impl Daemon {
    /// For one that has just won the lease. Others may have led meanwhile, and to fall back on the revision that was
    /// last accepted here would undo what they applied.
    pub fn forget_earlier_terms(&mut self) {
        self.previous = None;
        self.revisions.accepted = None;
        self.revisions.mirror.forget_accepted();
    }

    /// Takes over what has not been reported yet, and what tells news from old.
    fn inheriting(mut self, earlier: Self) -> Self {
        self.previous = earlier.previous;
        self.publisher.inherit(earlier.publisher);
        self.notifier.inherit(earlier.notifier);
        self
    }
}
