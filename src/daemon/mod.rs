//! The loop: fetch, reconcile, publish status, wait.

mod board;
pub mod enquire;
mod log;
mod notify;
mod publish;
mod pulls;
mod revisions;
mod server;
mod supervisor;
mod systemd;

pub use supervisor::Supervisor;

use crate::apply::{Backoff, Engine, Options, Setbacks, Stop};
use crate::config::{GitConfig, HostConfig};
use crate::document::Problem;
use crate::mark::Fingerprint;
use crate::plan::{History, Plan};
use crate::report::status::{Applied, Status};
use crate::report::{Report, ResourceReport, Verdict, drift, news};
use crate::source::git::{Author, Mirror, Remote};
use board::Board;
use chrono::{SubsecRound, Utc};
use notify::Notifier;
use publish::{Publisher, published};
use pulls::{Findings, Pulls};
use revisions::Revisions;
use server::Listener;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::Instant;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(60);
/// Lets a burst of webhooks share one pass.
const WAKE_DELAY: Duration = Duration::from_millis(300);

pub struct Daemon {
    project: String,
    source: GitConfig,
    engine: Engine,
    revisions: Revisions,
    publisher: Publisher,
    pulls: Option<Pulls>,
    notifier: Notifier,
    setbacks: Setbacks,
    /// Of the last pass, or else from the status branch. It dates drift and tells news from old; nothing is planned from it.
    previous: Option<Status>,
    wake: Arc<Notify>,
    board: Board,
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

impl Daemon {
    pub fn project_of(config: &HostConfig) -> Result<String, Problem> {
        config.project.as_ref().map(ToString::to_string).ok_or_else(|| lacks("project", "project: homelab"))
    }

    pub fn log_start(&self) {
        let source = self.revisions.mirror.remote.url();
        tracing::info!(project = self.project, source, branch = self.source.branch(), "starting");
    }

    /// Reads credentials, and makes no traffic. Whoever runs it holds the right to write.
    pub fn new(config: impl Into<Arc<HostConfig>>) -> Result<Self, Problem> {
        let config = config.into();
        let project = Self::project_of(&config)?;
        let source =
            config.source.clone().ok_or_else(|| lacks("source", "source: {url: https://git.example.com/infra.git}"))?;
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
        let pulls = config.forge.as_ref().map(|forge| {
            let path = config.cache_dir.join(format!("{identity}-pulls.git"));
            Pulls::new(&config, forge, &revisions, Mirror { path, remote: Remote::new(&source, &config.folder)? })
        });
        Ok(Self {
            engine: Engine::new(&config),
            publisher: Publisher::new(mirror, config.status.clone(), Author::new(&config.status, &config.folder)?),
            pulls: pulls.transpose()?,
            notifier: Notifier::new(&config)?,
            board: Board::new(&project),
            listener: None,
            revisions,
            project,
            source,
            setbacks: Setbacks::default(),
            previous: None,
            wake: Arc::default(),
        })
    }

    /// Starts to serve HTTP, and says where.
    pub fn listen(&mut self) -> Result<Option<SocketAddr>, Problem> {
        self.listener = Listener::start(&self.revisions.config, self.board.clone(), self.wake.clone())?;
        Ok(self.listener.as_ref().map(|listener| listener.address))
    }

    pub async fn run(&mut self, stop: &Stop) {
        let mut previous = None;
        while let Some(status) = self.pass(stop, false).await {
            self.board.pass_ended(&status);
            log::findings(&status, previous.as_ref());
            previous = Some(status);
            let rest = async {
                if tokio::time::timeout_at(self.next_pass(), self.wake.notified()).await.is_ok() {
                    tracing::debug!("woken by a webhook");
                    tokio::time::sleep(WAKE_DELAY).await;
                }
            };
            if systemd::idle(stop.unless_draining(rest)).await.is_none() {
                return;
            }
        }
    }

    /// Settles one revision. The second value says whether every report on it got through. `None` if it was stopped.
    pub async fn run_once(&mut self, stop: &Stop) -> Option<(Status, bool)> {
        let status = self.pass(stop, true).await?;
        let has_failed = self.notifier.has_failed() || self.pulls.as_ref().is_some_and(Pulls::has_failed);
        Some((status, self.publisher.retry_at().is_none() && !has_failed))
    }

    /// The next regular pass, or sooner if something is due another try.
    fn next_pass(&self) -> Instant {
        let now = Utc::now();
        let pause = match &self.source.schedule {
            Some(schedule) => schedule
                .next_after(now, self.source.time_zone.unwrap_or_default())
                .and_then(|next| (next - now).to_std().ok()),
            None => self.source.interval.map(|interval| interval.0),
        };
        let retries = [
            self.setbacks.retry_at(),
            self.revisions.retry_at(),
            self.publisher.retry_at(),
            self.pulls.as_ref().and_then(Pulls::retry_at),
            self.notifier.retry_at(),
        ];
        retries.into_iter().flatten().fold(Instant::now() + pause.unwrap_or(DEFAULT_INTERVAL), Instant::min)
    }

    async fn pass(&mut self, stop: &Stop, patient: bool) -> Option<Status> {
        self.board.pass_began();
        if stop.unless_set(self.revisions.update()).await? {
            self.setbacks.forget_steps();
        }
        self.recall();
        if let Some(pulls) = &mut self.pulls {
            stop.unless_set(pulls.before_apply(&self.revisions)).await?;
        }
        let mut plan = None;
        let mut status = Status {
            refused: self.revisions.refused.clone(),
            source_error: self.revisions.source_error.clone(),
            ..Status::of(Report::of_nothing(&self.project))
        };
        if let Some((commit, loaded)) = &self.revisions.accepted {
            let resting = self.setbacks.resting_providers();
            let world = stop.unless_set(self.engine.survey(&loaded.desired, &resting)).await?;
            let history = History { failures: self.setbacks.resting_steps(), ..History::default() };
            let outcome = self
                .engine
                .converge(
                    &loaded.desired,
                    world,
                    Options { history, patient, stop, progress: &log::Steps(self.board.clone()) },
                )
                .await;
            self.setbacks.record(&outcome, &resting);
            let resources: Vec<_> =
                outcome.applied.iter().map(|entry| ResourceReport::applied(entry, &loaded.sources)).collect();
            status.report = Report::new(loaded, &outcome.plan);
            status.revision = Some(commit.to_string());
            status.last_applied = (!resources.is_empty()).then(|| Applied {
                time: Utc::now().trunc_subsecs(3),
                revision: commit.to_string(),
                resources,
            });
            plan = Some(outcome.plan);
        }
        if status.refused.is_some() || status.source_error.is_some() {
            status.report.state = Verdict::Error;
        }
        status.updated_at = Utc::now().trunc_subsecs(0);
        status.carry_unseen(self.previous.as_ref());
        status.drift = drift::follow(self.previous.as_ref(), &status);
        self.board.found(&status);
        let former_names = self.revisions.accepted.as_ref().map(|(_, loaded)| loaded.desired.former_projects.clone());
        stop.unless_set(self.publisher.publish(&status, former_names.unwrap_or_default(), self.revisions.is_reachable))
            .await?;
        stop.unless_set(self.spread(&status, plan.as_ref())).await?;
        Some(status)
    }

    /// Picks up from the status branch. With an empty cache and Git down, that has to wait for a later pass.
    fn recall(&mut self) {
        if self.previous.as_ref().is_some_and(|previous| previous.revision.is_some()) {
            return;
        }
        let found = published(&self.revisions.mirror, &self.revisions.config.status, &self.project);
        match (&mut self.previous, found) {
            (Some(previous), Some(found)) => previous.drift = found.drift,
            (None, found) => self.previous = found.map(|status| Status { last_applied: None, ..status }),
            (Some(_), None) => {}
        }
    }

    async fn spread(&mut self, status: &Status, plan: Option<&Plan>) {
        let previous = self.previous.replace(status.clone());
        self.notifier.tell(status, news::events(previous.as_ref(), status)).await;
        if let Some(pulls) = &mut self.pulls {
            let resting_providers = &self.setbacks.resting_providers();
            let (engine, revisions) = (&self.engine, &self.revisions);
            pulls.after_apply(&Findings { engine, revisions, status, plan, resting_providers }).await;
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
