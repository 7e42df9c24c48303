//! Keeps a plan on each open pull request, and tries again where that has failed.

use super::preview::{Basis, Previewer};
use super::reviews::Latest;
use super::{Site, tolerate_refusal};
use crate::daemon::note_failure;
use crate::engine::Backoff;
use crate::git::forge::{Check, Error, PullRequest};
use crate::report::review::Comment;
use git2::Oid;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// The servers can change in ways that concern a pull request and not the branch.
const SHELF_LIFE: Duration = Duration::from_secs(15 * 60);

/// A pull request's number, and whether its entry in the merge queue is meant.
type Key = (u64, bool);

fn key(pull: &PullRequest) -> Key {
    (pull.number, pull.is_queued)
}

struct Review {
    head: Oid,
    at: Instant,
    /// False once the branch, or the report on it, has changed.
    is_current: bool,
}

struct Failure {
    head: Oid,
    at: Instant,
    message: String,
}

pub struct Reviewer {
    site: Site,
    previewer: Arc<Previewer>,
    /// What the current reviews rest on.
    basis: Option<Arc<Basis>>,
    done: HashMap<Key, Review>,
    /// These go last and have a back-off of their own, so that a lasting fault keeps no other waiting.
    failed: HashMap<Key, Failure>,
    failed_backoff: Backoff,
    /// For a fault that concerns all of them.
    last_error: Option<String>,
    backoff: Backoff,
}

impl Reviewer {
    pub fn new(site: Site, previewer: Previewer) -> Self {
        Self {
            site,
            previewer: Arc::new(previewer),
            basis: None,
            done: HashMap::new(),
            failed: HashMap::new(),
            failed_backoff: Backoff::default(),
            last_error: None,
            backoff: Backoff::default(),
        }
    }

    pub fn has_failed(&self) -> bool {
        self.last_error.is_some() || !self.failed.is_empty()
    }

    pub fn retry_at(&self) -> Option<Instant> {
        let retry_at = if self.last_error.is_some() {
            self.backoff.retry_at()
        } else if self.failed.is_empty() {
            None
        } else {
            self.failed_backoff.retry_at()
        };
        self.site.forge.limited_until().max(retry_at)
    }

    /// It breaks off when `latest` shows that the branch has moved on.
    pub async fn review_open_pulls(&mut self, basis: &Arc<Basis>, latest: &Latest) {
        if self.backoff.is_resting() || self.site.forge.limited_until().is_some() {
            return;
        }
        match self.try_to_review(basis, latest).await {
            Ok(()) => {
                self.backoff = Backoff::default();
                self.last_error = None;
            }
            Err(error) => {
                let message = format!("the statuses and comments on the forge could not be updated: {error}");
                note_failure(&mut self.backoff, &mut self.last_error, message);
            }
        }
    }

    async fn try_to_review(&mut self, basis: &Arc<Basis>, latest: &Latest) -> Result<(), Error> {
        let mut open = self.site.forge.open_pulls(&self.site.branch).await?;
        // The queue goes first, since it gives up on a status that is late.
        open.splice(..0, self.site.forge.merge_queue(&self.site.branch).await?);
        self.forget_what_is_outdated(basis, &open);
        let due = self.due(&open);
        if due.is_empty() {
            return Ok(());
        }
        let head_refs = |pulls: &[&PullRequest]| pulls.iter().map(|pull| self.site.forge.head_ref(pull)).collect();
        let all: Vec<&PullRequest> = open.iter().collect();
        let too_large = self.previewer.fetch(head_refs(&due), head_refs(&all)).await?;
        let baseline = self.previewer.load_baseline(basis).await?;

        for pull in due {
            if latest.borrow().1.as_ref().is_some_and(|newest| newest.base != basis.base) {
                break;
            }
            let head_ref = self.site.forge.head_ref(pull);
            let comment = if too_large.contains(&head_ref) {
                Ok(Previewer::too_large(pull))
            } else {
                self.previewer.preview(pull, head_ref, basis, baseline.clone()).await
            };
            let result = match comment {
                Ok(comment) => self.publish(pull, &open, comment).await,
                Err(error) => Err(error),
            };
            let error = match result {
                Ok(is_in_place) => {
                    // A status that may belong in a pipeline yet to come is posted once more, in the next pass.
                    let is_current = is_in_place || self.done.contains_key(&key(pull));
                    self.done.insert(key(pull), Review { head: pull.head, at: Instant::now(), is_current });
                    self.failed.remove(&key(pull));
                    continue;
                }
                Err(error) => error,
            };
            let is_first_failure = self.note(pull, &error);
            // Each further one would cost a timeout. After a repeated failure, only those that have failed are left.
            if matches!(error, Error::Unavailable(_)) {
                return if is_first_failure { Err(error) } else { Ok(()) };
            }
        }
        Ok(())
    }

    fn forget_what_is_outdated(&mut self, basis: &Arc<Basis>, open: &[PullRequest]) {
        let earlier = self.basis.replace(basis.clone());
        let is_same_basis = earlier.is_some_and(|earlier| earlier.base == basis.base && earlier.report == basis.report);
        let heads: HashMap<Key, Oid> = open.iter().map(|pull| (key(pull), pull.head)).collect();
        self.done.retain(|number, review| heads.get(number) == Some(&review.head));
        for review in self.done.values_mut() {
            review.is_current &= is_same_basis && review.at.elapsed() < SHELF_LIFE;
        }
        self.failed.retain(|number, failure| heads.get(number) == Some(&failure.head));
        if self.failed.is_empty() {
            self.failed_backoff = Backoff::default();
        }
    }

    /// New heads come first, and then the oldest reviews, so that each gets its turn however often the branch moves.
    fn due<'p>(&self, open: &'p [PullRequest]) -> Vec<&'p PullRequest> {
        let mut due = Vec::new();
        for pull in open {
            let (review, failure) = (self.done.get(&key(pull)), self.failed.get(&key(pull)));
            let is_resting = failure.is_some() && self.failed_backoff.is_resting();
            if !is_resting && review.is_none_or(|review| !review.is_current) {
                due.push((failure.map(|failure| failure.at), review.map(|review| review.at), pull));
            }
        }
        due.sort_by_key(|(failed_at, reviewed_at, _)| (*failed_at, *reviewed_at));
        due.into_iter().map(|(.., pull)| pull).collect()
    }

    /// Says whether it is this pull request's first failure.
    fn note(&mut self, pull: &PullRequest, error: &Error) -> bool {
        let message = error.to_string();
        if self.failed.get(&key(pull)).is_none_or(|last| last.message != message) {
            tracing::error!("pull request {} was not checked: {message}", pull.number);
        }
        self.failed_backoff.fail();
        self.failed.insert(key(pull), Failure { head: pull.head, at: Instant::now(), message }).is_none()
    }

    /// Says whether the status is where it will stay.
    async fn publish(&mut self, pull: &PullRequest, open: &[PullRequest], comment: Comment) -> Result<bool, Error> {
        let topic = self.site.topic("plan");
        if !pull.is_queued {
            tolerate_refusal(self.site.forge.keep_comment(pull.number, &topic, &comment.text).await)?;
        }
        let check = Check { state: comment.state, description: comment.headline };
        let mut is_in_place = true;
        // A status belongs to the commit, and a fork's verdict must not replace one that rests on a plan.
        if !pull.is_fork || open.iter().all(|other| other.is_fork || other.head != pull.head) {
            let posted = self.site.forge.set_pull_check(pull, &topic, &check).await;
            tolerate_refusal(posted.map(|is_final| is_in_place = is_final))?;
        }
        tracing::info!(number = pull.number, head = %pull.head, result = check.description, "pull request checked");
        Ok(is_in_place)
    }
}
