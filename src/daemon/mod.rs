//! The loop: fetch, reconcile, publish status, wait.

pub mod enquire;
mod findings;
pub mod history;
mod log;
mod notify;
mod outbox;
mod publish;
mod pulls;
mod recovery;
mod revisions;
mod round;
mod server;
mod shared_status;
mod supervisor;
mod systemd;
mod timetable;
mod watcher;

pub use supervisor::Supervisor;

use crate::base::document::Problem;
use crate::base::mark::Fingerprint;
use crate::config::{GitConfig, HostConfig};
use crate::engine::{Backoff, Engine, Pass, Setbacks, Surveys, WriterLock};
use crate::git::{Author, Mirror, Remote};
use crate::net::Stop;
use crate::plan::{Desired, World};
use crate::report::status::{Origin, Status};
use chrono::{DateTime, Utc};
use futures_util::future::OptionFuture;
use notify::Notifier;
use publish::{Publisher, published};
use pulls::Pulls;
use revisions::Revisions;
use server::Listener;
use shared_status::SharedStatus;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use timetable::{Timetable, instant_of};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use watcher::Watcher;

/// Lets a burst of webhooks share one pass, and a server finish the change that it has logged.
const WAKE_DELAY: Duration = Duration::from_millis(300);

pub struct Daemon {
    project: String,
    source: GitConfig,
    engine: Engine,
    /// The demo has its simulators to itself, and takes none.
    lock: Option<Arc<WriterLock>>,
    revisions: Revisions,
    publisher: Publisher,
    pulls: Option<Pulls>,
    notifier: Notifier,
    setbacks: Setbacks,
    /// Of the last pass, or else from the status branch. It dates drift and tells news from old; nothing is planned from it.
    previous: Option<Status>,
    /// The last status that this process reported.
    logged: Option<Status>,
    /// `run --once` prints them instead.
    logs_findings: bool,
    reported_at: Instant,
    /// When the next window opens.
    reopens: Option<DateTime<Utc>>,
    timetable: Timetable,
    wake: Arc<Notify>,
    watcher: Arc<Watcher>,
    /// Of the revision in force, once it has been reported on.
    origin: Option<Origin>,
    shared_status: SharedStatus,
    listener: Option<Listener>,
}

/// Runs Git's blocking work off the async threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

fn lacks(key: &str, example: &str) -> Problem {
    Problem::new(format!("the daemon needs `{key}` in the host configuration"))
        .hint(format!("add it, as in `{example}`"))
}

fn source_of(config: &HostConfig) -> Result<&GitConfig, Problem> {
    config.source.as_ref().ok_or_else(|| lacks("source", "source: {url: https://git.example.com/infra.git}"))
}

impl Daemon {
    /// Fails if the configuration is none that a daemon can run on, so that no lease is sought for it.
    pub fn project_of(config: &HostConfig) -> Result<String, Problem> {
        let project = config.project.as_ref().ok_or_else(|| lacks("project", "project: homelab"))?;
        source_of(config).map(|_| project.to_string())
    }

    pub fn log_start(&self) {
        let source = self.revisions.mirror.remote.url();
        tracing::info!(project = self.project, source, branch = self.source.branch(), "starting");
    }

    /// Reads credentials, and makes no traffic. Whoever runs it holds the right to write.
    pub fn new(config: impl Into<Arc<HostConfig>>) -> Result<Self, Problem> {
        let config = config.into();
        let project = Self::project_of(&config)?;
        let source = source_of(&config)?.clone();
        let remote = Remote::new(&source, &config.folder)?;
        std::fs::create_dir_all(&config.cache_dir).map_err(|error| {
            Problem::new(format!("cannot make {}: {error}", config.cache_dir.display()))
                .hint("set `cacheDir` to a folder that this user can write")
        })?;
        // What was accepted from one source says nothing about another.
        let identity = Fingerprint::of(
            [&project, remote.url(), source.branch(), source.path.as_deref().unwrap_or_default()].join("\0"),
        );
        let mirror = Arc::new(Mirror { path: config.cache_dir.join(format!("{identity}.git")), remote });
        let revisions = Revisions::new(mirror.clone(), config.clone(), &source)?;
        let engine = Engine::new(&config);
        let pulls = config.forge.as_ref().map(|forge| {
            let path = config.cache_dir.join(format!("{identity}-pulls.git"));
            Pulls::new(
                &config,
                forge,
                &revisions,
                &engine,
                Mirror { path, remote: Remote::new(&source, &config.folder)? },
            )
        });
        Ok(Self {
            engine,
            lock: None,
            publisher: Publisher::new(mirror, config.status.clone(), Author::new(&config.status, &config.folder)?),
            pulls: pulls.transpose()?,
            notifier: Notifier::new(&config, &project)?,
            shared_status: SharedStatus::new(&project),
            listener: None,
            revisions,
            project,
            timetable: Timetable::new(&source),
            source,
            setbacks: Setbacks::default(),
            previous: None,
            logged: None,
            logs_findings: true,
            reported_at: Instant::now(),
            reopens: None,
            wake: Arc::default(),
            watcher: Arc::default(),
            origin: None,
        })
    }

    /// Starts to serve HTTP, and says where.
    pub fn listen(&mut self) -> Result<Option<SocketAddr>, Problem> {
        self.listener = Listener::start(&self.revisions.config, self.shared_status.clone(), self.wake.clone())?;
        Ok(self.listener.as_ref().map(|listener| listener.address))
    }

    pub fn write_under(&mut self, lock: Arc<WriterLock>) {
        self.lock = Some(lock);
    }

    /// Of the providers that this process may write to. The others stay unknown.
    fn start_surveys(&self, desired: &Arc<Desired>, earlier: &World, resting: &BTreeMap<String, String>) -> Surveys {
        self.engine.start_surveys(desired, earlier, |name| {
            let (name, resting) = (name.to_owned(), resting.clone());
            let (lock, config) = (self.lock.clone(), self.revisions.config.clone());
            async move {
                match (lock, config.providers.iter().find(|provider| *provider.name == name)) {
                    (Some(lock), Some(provider)) => lock.check(provider, &resting).await,
                    _ => resting.get(&name).cloned().map_or(Ok(()), Err),
                }
            }
        })
    }

    fn new_pass(&self, stop: &Stop) -> Pass {
        Pass::new(&self.engine, stop, Arc::new(log::Steps(self.shared_status.clone())))
    }

    pub async fn run(&mut self, stop: &Stop) {
        let mut pass = self.new_pass(stop);
        self.timetable = Timetable::new(&self.source);
        self.watching(async |daemon| {
            while daemon.round(&mut pass, false).await.is_some() {
                if pass.is_finished() && systemd::idle(stop.unless_draining(daemon.rest())).await.is_none() {
                    break;
                }
            }
        })
        .await;
        if let Some(pulls) = &mut self.pulls {
            pulls.stop_reviewing();
        }
        pass.wind_down().await;
    }

    /// Follows the servers' events for as long as the work lasts.
    async fn watching<T>(&mut self, work: impl AsyncFnOnce(&mut Self) -> T) -> T {
        let (watcher, engine, shared_status) = (self.watcher.clone(), self.engine.clone(), self.shared_status.clone());
        tokio::select! {
            biased;
            never = watcher.run(&engine, &shared_status) => match never {},
            done = Box::pin(work(self)) => done,
        }
    }

    async fn rest(&mut self) {
        // Under a schedule, neither a server's event nor a digest is a reason to touch the servers.
        let has_schedule = self.source.schedule.is_some();
        loop {
            let digest_due = self.notifier.digest_due().filter(|_| has_schedule && self.previous.is_some());
            let digest_at = digest_due.map(|time| instant_of(time, Utc::now()));
            tokio::select! {
                () = self.wake.notified() => {
                    tracing::debug!("woken by a webhook");
                    self.timetable.survey_at_once();
                    break;
                }
                () = self.watcher.news(), if !has_schedule => {
                    tracing::debug!("woken by a server's event");
                    break;
                }
                Some(()) = OptionFuture::from(digest_at.map(sleep_until)) => self.send_digest().await,
                () = sleep_until(self.next_pass()) => return,
            }
        }
        tokio::time::sleep(WAKE_DELAY).await;
    }

    /// Of what the last pass has found.
    async fn send_digest(&mut self) {
        if let Some(status) = &self.previous {
            self.notifier.queue(status, Vec::new());
            self.notifier.send().await;
        }
    }

    /// Settles one revision. The second value says whether every report on it got through. `None` if it was stopped.
    pub async fn run_once(&mut self, stop: &Stop) -> Option<(Status, bool)> {
        self.logs_findings = false;
        let mut pass = self.new_pass(stop);
        self.watching(async |daemon| daemon.round(&mut pass, true).await).await?;
        let status = self.logged.take()?;
        let mut has_failed = self.notifier.has_failed();
        if let Some(pulls) = &mut self.pulls {
            has_failed |= !stop.unless_set(pulls.finish()).await?;
        }
        Some((status, self.publisher.retry_at().is_none() && !has_failed))
    }

    /// The next regular pass, or sooner if a window opens, a digest calls for one, or a server is due another try.
    fn next_survey(&self) -> Instant {
        let digest_due = self.notifier.digest_due().filter(|_| self.source.schedule.is_none());
        let by_wall_clock = [self.reopens, digest_due].into_iter().flatten();
        let others = by_wall_clock.map(|time| instant_of(time, Utc::now())).chain(self.setbacks.survey_at());
        others.fold(self.timetable.next_survey(), Instant::min)
    }

    /// The next survey, or sooner if something that needs none is due another try.
    fn next_pass(&self) -> Instant {
        let retries = [
            self.setbacks.retry_at(),
            self.revisions.retry_at(),
            self.publisher.retry_at(),
            self.pulls.as_ref().and_then(Pulls::retry_at),
            self.notifier.retry_at(),
        ];
        retries.into_iter().flatten().fold(self.next_survey(), Instant::min)
    }

    /// Picks up from the status branch. With an empty cache and Git down, that has to wait for a later pass.
    fn recall(&mut self) {
        if self.previous.as_ref().is_some_and(|previous| previous.revision.is_some()) {
            return;
        }
        let found = published(&self.revisions.mirror, &self.revisions.config.status, &self.project);
        self.shared_status.recall(found.as_ref().and_then(|status| status.last_applied.clone()));
        match (&mut self.previous, found) {
            (Some(previous), Some(found)) => previous.drift = found.drift,
            (None, found) => self.previous = found.map(|status| Status { last_applied: None, ..status }),
            (Some(_), None) => {}
        }
    }
}

/// Counts a failure, and logs it unless it is the one that was logged last.
fn note_failure(backoff: &mut Backoff, last: &mut Option<String>, error: String) {
    backoff.fail();
    if last.as_ref() != Some(&error) {
        tracing::error!("{error}");
    }
    *last = Some(error);
}
