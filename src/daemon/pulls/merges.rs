//! What became of the commits on the branch: a status on each, and a comment on the pull requests that brought them.

use super::{Site, tolerate_refusal};
use crate::daemon::revisions::Revisions;
use crate::git::forge::{Check, CheckPlace, CheckState, Error};
use crate::report::status::Status;
use crate::report::{ResourceReport, review};
use git2::Oid;
use std::collections::VecDeque;

/// How many commits are reported on when several arrive between two passes.
const MAX_COMMITS: usize = 20;
/// A forge may push a merge before it notes which pull request that was, so it is asked in this many passes.
const LOOKUPS: u8 = 3;

struct Tracked {
    commit: Oid,
    is_announced: bool,
    pulls: Vec<u64>,
    lookups_left: u8,
    reported: Option<review::Comment>,
}

impl Tracked {
    fn new(commit: Oid) -> Self {
        Self { commit, is_announced: false, pulls: Vec::new(), lookups_left: LOOKUPS, reported: None }
    }

    fn state(&self) -> CheckState {
        self.reported.as_ref().map_or(CheckState::Pending, |comment| comment.state)
    }
}

pub struct Merges {
    head: Option<Oid>,
    /// What was enforced before the daemon started.
    start: Option<Oid>,
    commits: Vec<Tracked>,
    /// Those before `commits` at the daemon's start, newest first. An earlier process may have left them pending.
    earlier: VecDeque<Oid>,
    /// Everything that has been done for them so far.
    applied: Vec<ResourceReport>,
}

impl Merges {
    pub fn after(start: Option<Oid>) -> Self {
        Self { head: None, start, commits: Vec::new(), earlier: VecDeque::new(), applied: Vec::new() }
    }

    /// Commits that are still pending share the outcome of the head that takes their place.
    pub fn follow(&mut self, revisions: &Revisions) {
        let Some(head) = revisions.head.filter(|head| self.head != Some(*head)) else { return };
        self.commits.retain(|tracked| tracked.state() == CheckState::Pending && tracked.commit != head);
        if self.commits.iter().all(|tracked| tracked.reported.is_some()) {
            self.applied.clear();
        }
        let new = revisions.mirror.commits_since(self.head.or(self.start), head, MAX_COMMITS);
        if self.head.is_none() {
            self.earlier = revisions.mirror.lineage(head, MAX_COMMITS).into_iter().skip(new.len()).collect();
        }
        self.commits.extend(new.into_iter().rev().map(Tracked::new));
        self.commits.drain(..self.commits.len().saturating_sub(MAX_COMMITS));
        self.head = Some(head);
    }

    pub fn record(&mut self, status: &Status) {
        let done = status.last_applied.iter().flat_map(|applied| &applied.resources);
        if !self.commits.is_empty() {
            self.applied.extend(done.filter(|resource| !resource.only_drifted()).cloned());
        }
    }

    pub async fn announce(&mut self, site: &mut Site) -> Result<(), Error> {
        let context = site.topic("apply");
        while let Some(index) = self.commits.iter().position(|tracked| !tracked.is_announced) {
            let place = CheckPlace {
                commit: self.commits[index].commit,
                context: &context,
                branch: &site.branch,
                pipeline: None,
            };
            let known = match site.forge.check(&place).await {
                Err(Error::Refused(_)) => None,
                other => other?,
            };
            match known.map(|check| check.state) {
                Some(CheckState::Success) => {
                    self.commits.remove(index);
                    continue;
                }
                Some(_) => {}
                None => {
                    let check = Check { state: CheckState::Pending, description: "Applying".into() };
                    tolerate_refusal(site.forge.set_check(&place, &check).await)?;
                }
            }
            self.commits[index].is_announced = true;
        }
        Ok(())
    }

    async fn take_over_pending(&mut self, site: &mut Site) -> Result<(), Error> {
        let context = site.topic("apply");
        while let Some(&commit) = self.earlier.front() {
            let place = CheckPlace { commit, context: &context, branch: &site.branch, pipeline: None };
            let known = match site.forge.check(&place).await {
                Err(Error::Refused(_)) => None,
                other => other?,
            };
            if known.is_some_and(|check| check.state == CheckState::Pending) {
                self.commits.insert(0, Tracked { is_announced: true, ..Tracked::new(commit) });
                self.earlier.pop_front();
            } else {
                self.earlier.clear();
            }
        }
        Ok(())
    }

    /// Success is final: what goes wrong afterwards is not the commit's doing.
    pub async fn report(&mut self, site: &mut Site, status: &Status) -> Result<(), Error> {
        self.announce(site).await?;
        self.take_over_pending(site).await?;
        let (topic, now) = (site.topic("apply"), review::outcome(status, &self.applied));
        for tracked in &mut self.commits {
            let outcome =
                tracked.reported.clone().filter(|last| last.state == CheckState::Success).unwrap_or(now.clone());
            let mut is_news = tracked.reported.as_ref() != Some(&outcome);
            if tracked.lookups_left > 0 {
                tracked.pulls = site.forge.merged_as(tracked.commit, &site.branch).await?;
                is_news |= !tracked.pulls.is_empty();
            }
            if is_news {
                // The comment comes first, since after a restart a successful status says that all was done.
                for number in &tracked.pulls {
                    tolerate_refusal(site.forge.keep_comment(*number, &topic, &outcome.text).await)?;
                }
                let place =
                    CheckPlace { commit: tracked.commit, context: &topic, branch: &site.branch, pipeline: None };
                let check = Check { state: outcome.state, description: outcome.headline.clone() };
                tolerate_refusal(site.forge.set_check(&place, &check).await)?;
            }
            tracked.lookups_left = if tracked.pulls.is_empty() { tracked.lookups_left.saturating_sub(1) } else { 0 };
            tracked.reported = Some(outcome);
        }
        self.commits.retain(|tracked| tracked.state() != CheckState::Success || tracked.lookups_left > 0);
        Ok(())
    }
}
