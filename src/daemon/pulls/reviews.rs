//! Plans each open pull request as it would be once merged. It is only ever observed and planned, never applied.

use super::{Findings, Site, tolerate_refusal};
use crate::config::Forks;
use crate::daemon::blocking;
use crate::engine::Backoff;
use crate::git::forge::{Check, CheckPlace, Error, PullRequest};
use crate::git::{Merge, Mirror};
use crate::manifest::Host;
use crate::manifest::tree::Tree;
use crate::manifest::{self, Loaded};
use crate::plan::{Desired, History, Trust};
use crate::report::Report;
use crate::report::impact::Impact;
use crate::report::redacted::Rewritten;
use crate::report::review::{self, Comment};
use git2::Oid;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// The servers can change in ways that concern a pull request and not the branch.
const SHELF_LIFE: Duration = Duration::from_secs(15 * 60);

struct Failure {
    head: Oid,
    at: Instant,
    message: String,
}

pub struct Reviews {
    heads: Arc<Mirror>,
    forks: Forks,
    /// The branch's head and the report on it, as they were for those in `done`.
    basis: Option<(Oid, Report)>,
    done: HashMap<u64, (Oid, Instant)>,
    /// These go last and have a back-off of their own, so that a lasting fault keeps no other waiting.
    failed: HashMap<u64, Failure>,
    backoff: Backoff,
}

impl Reviews {
    pub fn new(heads: Arc<Mirror>, forks: Forks) -> Self {
        Self { heads, forks, basis: None, done: HashMap::new(), failed: HashMap::new(), backoff: Backoff::default() }
    }

    pub fn has_failed(&self) -> bool {
        !self.failed.is_empty()
    }

    pub fn retry_at(&self) -> Option<Instant> {
        self.backoff.retry_at().filter(|_| self.has_failed() && self.backoff.is_resting())
    }

    /// Says whether it is this pull request's first failure.
    fn note(&mut self, pull: &PullRequest, error: &Error) -> bool {
        let message = error.to_string();
        if self.failed.get(&pull.number).is_none_or(|last| last.message != message) {
            tracing::error!("pull request {} was not checked: {message}", pull.number);
        }
        self.backoff.fail();
        self.failed.insert(pull.number, Failure { head: pull.head, at: Instant::now(), message }).is_none()
    }

    pub async fn review_all(
        &mut self,
        site: &mut Site,
        open: &[PullRequest],
        findings: &Findings<'_>,
    ) -> Result<(), Error> {
        let Some(base) = findings.revisions.head else { return Ok(()) };
        if self.basis.as_ref().is_none_or(|(known, report)| *known != base || *report != findings.status.report) {
            self.basis = Some((base, findings.status.report.clone()));
            self.done.clear();
        }
        let heads: HashMap<u64, Oid> = open.iter().map(|pull| (pull.number, pull.head)).collect();
        self.done.retain(|number, (head, at)| heads.get(number) == Some(head) && at.elapsed() < SHELF_LIFE);
        self.failed.retain(|number, failure| heads.get(number) == Some(&failure.head));
        if self.failed.is_empty() {
            self.backoff = Backoff::default();
        }
        let is_resting = |number| self.failed.contains_key(&number) && self.backoff.is_resting();
        let mut due: Vec<_> =
            open.iter().filter(|pull| !self.done.contains_key(&pull.number) && !is_resting(pull.number)).collect();
        due.sort_by_key(|pull| self.failed.get(&pull.number).map(|failure| failure.at));
        if due.is_empty() {
            return Ok(());
        }
        let mut refs: Vec<_> = due.iter().map(|pull| site.forge.head_ref(pull.number)).collect();
        refs.push(format!("refs/heads/{}", site.branch));
        let heads = self.heads.clone();
        blocking(move || heads.fetch_refs(&refs)).await?;
        let baseline = load_baseline(findings).await?;
        for pull in due {
            // A status belongs to the commit, and a fork's verdict must not replace one that rests on a plan.
            let sets_status = !pull.is_fork || open.iter().all(|other| other.is_fork || other.head != pull.head);
            let Err(error) = self.review(site, pull, sets_status, base, baseline.as_ref(), findings).await else {
                self.done.insert(pull.number, (pull.head, Instant::now()));
                self.failed.remove(&pull.number);
                continue;
            };
            let is_first = self.note(pull, &error);
            // Each further one would cost a timeout. After a repeated failure, only those that have failed are left.
            if matches!(error, Error::Unavailable(_)) {
                return if is_first { Err(error) } else { Ok(()) };
            }
        }
        Ok(())
    }

    async fn review(
        &self,
        site: &mut Site,
        pull: &PullRequest,
        sets_status: bool,
        base: Oid,
        baseline: Option<&Loaded>,
        findings: &Findings<'_>,
    ) -> Result<(), Error> {
        if self.heads.head(&site.forge.head_ref(pull.number)) != Some(pull.head) {
            return Err(Error::Failed(
                "it is not in Git as the forge lists it; if this lasts, check that `source.url` leads to \
                 `forge.repository`"
                    .into(),
            ));
        }
        let comment = self.judge(pull, base, baseline, findings).await?;
        let topic = site.topic("plan");
        tolerate_refusal(site.forge.keep_comment(pull.number, &topic, &comment.text).await)?;
        let place = CheckPlace { commit: pull.head, context: &topic, branch: &pull.branch };
        let check = Check { state: comment.state, description: comment.headline };
        if sets_status {
            tolerate_refusal(site.forge.set_check(&place, &check).await)?;
        }
        tracing::info!(number = pull.number, head = %pull.head, result = check.description, "pull request checked");
        Ok(())
    }

    async fn judge(
        &self,
        pull: &PullRequest,
        base: Oid,
        baseline: Option<&Loaded>,
        findings: &Findings<'_>,
    ) -> Result<Comment, Error> {
        let Findings { engine, revisions, status, resting_providers, .. } = findings;
        let may_plan = !pull.is_fork || self.forks == Forks::Plan;
        // Without the configuration, not even the names of providers and secrets can be tried out.
        let config = revisions.config.clone();
        let load = move |tree: &dyn Tree| {
            let host = may_plan.then_some(&*config as &dyn Host);
            manifest::load(&config.builtins.registry, Trust::Untrusted, tree, host)
        };
        let (heads, folder, head) = (self.heads.clone(), revisions.folder.clone(), pull.head);
        let merged = blocking(move || match heads.merge(base, head)? {
            Merge::Conflicts(paths) => Ok(Err(paths)),
            Merge::Clean(commit) => heads.read(commit, &folder, |tree| Ok(load(tree))),
        });
        let revision = pull.head.to_string();
        let mut proposed = match merged.await? {
            Err(paths) => return Ok(review::conflicting(&revision, &paths)),
            Ok(Err(faults)) => return Ok(review::invalid(&revision, &faults)),
            Ok(Ok(loaded)) if !may_plan => return Ok(review::only_validated(&revision, &loaded.warnings)),
            Ok(Ok(loaded)) => loaded,
        };
        let rewritten = Rewritten::between(baseline, &proposed);
        rewritten.mark_as_changed(&mut proposed);
        // Both are planned against one observation, so that what differs is the pull request's doing.
        let mut world = engine.survey(&proposed.desired, resting_providers).await;
        let mut after = Report::new(&proposed, &engine.plan(&proposed.desired, &mut world, &History::default()).await);
        rewritten.show_in(&proposed, &mut after);
        let (before, enforced) = match baseline {
            Some(loaded) => {
                let plan = engine.plan(&loaded.desired, &mut world, &History::default()).await;
                (Report::new(loaded, &plan), loaded.desired.clone())
            }
            None => (Report::of_nothing(&after.project), Arc::new(Desired::default())),
        };
        let impact = Impact::new((&enforced, &before), (&proposed.desired, &after), &rewritten, &status.report);
        Ok(review::planned(&revision, &impact))
    }
}

/// The enforced revision, with the same placeholders for secrets as a pull request gets.
async fn load_baseline(findings: &Findings<'_>) -> Result<Option<Loaded>, Error> {
    let revisions = findings.revisions;
    let Some((commit, _)) = revisions.accepted else { return Ok(None) };
    let (mirror, config, folder) = (revisions.mirror.clone(), revisions.config.clone(), revisions.folder.clone());
    let load = move || mirror.read(commit, &folder, |tree| config.load_project(Trust::Untrusted, tree));
    Ok(blocking(load).await?.ok())
}
