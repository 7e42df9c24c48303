//! Where the loop posts what it does and finds, and the listener reads it. Neither waits for the other's work.

use super::history::StatusBranch;
use crate::report::activity::{Activity, Commit, Pass, Role, RunningStep};
use crate::report::page::Places;
use crate::report::status::{Applied, Status};
use crate::report::{Report, Verdict, applied_summary};
use chrono::{DateTime, SubsecRound, Utc};
use prometheus_client::metrics::histogram::Histogram;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

const MAX_PASSES: usize = 50;
const DURATION_BUCKETS: [f64; 11] = [0.1, 0.5, 1.0, 2.5, 5.0, 15.0, 30.0, 60.0, 300.0, 900.0, 3600.0];

#[derive(Clone)]
pub struct SharedStatus(Arc<Mutex<Posted>>);

#[derive(Clone)]
pub struct Posted {
    pub status: Arc<Status>,
    /// Counts the changes to `status`.
    pub edition: u64,
    pub activity: Activity,
    pub totals: Totals,
    /// The providers on which the revision in force declares guests.
    pub guest_providers: BTreeSet<String>,
    pub places: Arc<Places>,
    pub status_branch: Option<StatusBranch>,
    /// Since when each provider has left a request for its log unanswered.
    pub unanswered: BTreeMap<String, DateTime<Utc>>,
    /// What the status branch says was applied last, until there are findings.
    recalled: Option<Applied>,
    began: Option<Instant>,
}

/// Since the process started.
#[derive(Clone)]
pub struct Totals {
    /// By [`Verdict`].
    pub passes: [u64; 3],
    pub durations: Histogram,
    pub steps_done: u64,
    pub steps_failed: u64,
    pub corrections: u64,
    pub last_in_sync: Option<DateTime<Utc>>,
    /// Of the last `Applied` whose corrections were counted.
    counted_at: Option<DateTime<Utc>>,
}

fn now() -> DateTime<Utc> {
    Utc::now().trunc_subsecs(3)
}

fn placeholder(project: &str) -> Arc<Status> {
    let summary = "This daemon has no findings.".to_owned();
    Arc::new(Status::of(Report { summary, ..Report::of_nothing(project) }))
}

impl SharedStatus {
    pub fn new(project: &str) -> Self {
        let activity = Activity {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            role: Role::Alone,
            leader: None,
            election_error: None,
            started_at: now(),
            has_findings: false,
            reload_refused: false,
            accepted: None,
            busy_since: None,
            steps: Vec::new(),
            last_success: None,
            passes: Vec::new(),
        };
        let totals = Totals {
            passes: [0; 3],
            durations: Histogram::new(DURATION_BUCKETS),
            steps_done: 0,
            steps_failed: 0,
            corrections: 0,
            last_in_sync: None,
            counted_at: None,
        };
        let posted = Posted {
            status: placeholder(project),
            edition: 0,
            activity,
            totals,
            guest_providers: BTreeSet::new(),
            places: Arc::default(),
            status_branch: None,
            unanswered: BTreeMap::new(),
            recalled: None,
            began: None,
        };
        Self(Arc::new(Mutex::new(posted)))
    }

    fn posted(&self) -> MutexGuard<'_, Posted> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn read(&self) -> Posted {
        self.posted().clone()
    }

    /// What a standby found while it led would pass for the present, so it is taken down.
    pub fn set_role(&self, role: Role) {
        let mut posted = self.posted();
        posted.activity.role = role;
        posted.activity.leader = None;
        posted.activity.election_error = None;
        if role == Role::Standby {
            posted.rest();
            posted.activity.steps.clear();
            posted.activity.accepted = None;
            posted.status_branch = None;
            posted.unanswered.clear();
            posted.status = placeholder(&posted.status.report.project);
            posted.activity.has_findings = false;
            posted.edition += 1;
        }
    }

    /// What a standby has learnt of the lease: its holder, or why that cannot be told.
    pub fn saw_lease(&self, seen: Result<String, String>) {
        let activity = &mut self.posted().activity;
        activity.leader = seen.clone().ok();
        activity.election_error = seen.err();
    }

    pub fn set_guest_providers(&self, providers: BTreeSet<String>) {
        self.posted().guest_providers = providers;
    }

    pub fn set_places(&self, places: Places) {
        self.posted().places = Arc::new(places);
    }

    pub fn set_status_branch(&self, branch: Option<StatusBranch>) {
        self.posted().status_branch = branch;
    }

    pub fn recall(&self, applied: Option<Applied>) {
        self.posted().recalled = applied;
    }

    pub fn asked(&self, provider: &str) {
        self.posted().unanswered.entry(provider.to_owned()).or_insert_with(now);
    }

    pub fn answered(&self, provider: &str) {
        self.posted().unanswered.remove(provider);
    }

    pub fn forget_questions(&self) {
        self.posted().unanswered.clear();
    }

    pub fn accepted(&self, commit: Commit) {
        self.posted().activity.accepted = Some(commit);
    }

    pub fn reload_ended(&self, is_accepted: bool) {
        self.posted().activity.reload_refused = !is_accepted;
    }

    pub fn pass_began(&self) {
        let mut posted = self.posted();
        posted.began = Some(Instant::now());
        posted.activity.busy_since = Some(now());
    }

    /// Any number of times in a pass.
    pub fn found(&self, status: &Status) {
        let previous = self.posted().found().cloned();
        let recalled = self.posted().recalled.take();
        let previous = previous.or_else(|| {
            Some(Arc::new(Status {
                last_applied: Some(recalled?),
                ..Status::clone(&placeholder(&status.report.project))
            }))
        });
        let next = status.following(previous.as_deref());
        let mut posted = self.posted();
        if let Some(applied) = &status.last_applied
            && posted.totals.counted_at.replace(applied.time) != Some(applied.time)
        {
            posted.totals.corrections += applied.resources.iter().filter(|done| done.has_drift()).count() as u64;
        }
        if let Some(next) = next {
            posted.status = Arc::new(next);
            posted.activity.has_findings = true;
            posted.edition += 1;
        }
    }

    pub fn pass_ended(&self, status: &Status) {
        self.found(status);
        let mut posted = self.posted();
        let mut pass = Pass {
            ended_at: now(),
            seconds: posted.began.map_or(0.0, |began| began.elapsed().as_millis() as f64 / 1000.0),
            count: 1,
            revision: status.revision.clone(),
            state: status.report.state,
            summary: status.outcome(),
            applied: status.last_applied.as_ref().map(|applied| applied_summary(&applied.resources)),
        };
        posted.rest();
        let Posted { activity, totals, .. } = &mut *posted;
        totals.passes[pass.state as usize] += 1;
        totals.durations.observe(pass.seconds);
        if pass.state == Verdict::InSync {
            totals.last_in_sync = Some(pass.ended_at);
        }
        if pass.state != Verdict::Error {
            activity.last_success = Some(pass.ended_at);
        }
        // Idle passes share a row, or they would soon push out the ones that did something.
        if activity.passes.first().is_some_and(|earlier| pass.repeats(earlier)) {
            pass.count += activity.passes.remove(0).count;
        }
        activity.passes.insert(0, pass);
        activity.passes.truncate(MAX_PASSES);
    }

    pub fn step_began(&self, job: usize, what: &str) {
        let mut posted = self.posted();
        posted.activity.steps.push(RunningStep { job, what: what.to_owned(), how_far: None, since: now() });
    }

    pub fn step_advanced(&self, job: usize, how_far: &str) {
        if let Some(step) = self.posted().activity.steps.iter_mut().find(|step| step.job == job) {
            step.how_far = Some(how_far.to_owned());
        }
    }

    pub fn steps_abandoned(&self) {
        self.posted().activity.steps.clear();
    }

    pub fn step_ended(&self, job: usize, is_done: bool) {
        let Posted { activity, totals, .. } = &mut *self.posted();
        activity.steps.retain(|step| step.job != job);
        *(if is_done { &mut totals.steps_done } else { &mut totals.steps_failed }) += 1;
    }
}

impl Posted {
    fn rest(&mut self) {
        self.began = None;
        self.activity.busy_since = None;
    }

    pub fn found(&self) -> Option<&Arc<Status>> {
        self.activity.has_findings.then_some(&self.status)
    }

    pub fn seconds_in_pass(&self) -> f64 {
        self.began.map_or(0.0, |began| began.elapsed().as_secs_f64())
    }

    /// In a few fixed words, since anyone may ask.
    pub fn readiness(&self) -> Result<&'static str, &'static str> {
        match self.found() {
            _ if self.activity.election_error.is_some() => Err("cannot take part in the election"),
            _ if self.activity.role == Role::Standby => Ok("standing by"),
            _ if self.status.revision.is_some() => Ok("ready"),
            Some(_) => Err("no revision has been accepted"),
            None => Err("starting"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(revision: &str, state: Verdict) -> Status {
        Status { revision: Some(revision.into()), ..Status::of(Report { state, ..Report::of_nothing("lab") }) }
    }

    #[test]
    fn passes_that_find_the_same_share_a_row_and_an_edition_and_rows_are_bounded() {
        let shared_status = SharedStatus::new("lab");
        for _ in 0..3 {
            shared_status.pass_ended(&status("a", Verdict::InSync));
        }
        let posted = shared_status.read();
        assert_eq!((posted.edition, posted.activity.passes.len(), posted.activity.passes[0].count), (1, 1, 3));
        for number in 0..2 * MAX_PASSES {
            shared_status.pass_ended(&status(&number.to_string(), Verdict::InSync));
        }
        assert_eq!(shared_status.read().activity.passes.len(), MAX_PASSES);
    }

    #[test]
    fn differences_are_a_success_and_errors_are_not() {
        let shared_status = SharedStatus::new("lab");
        shared_status.pass_ended(&status("a", Verdict::Error));
        assert_eq!(shared_status.read().activity.last_success, None);
        shared_status.pass_ended(&status("a", Verdict::Differs));
        assert!(
            shared_status.read().activity.last_success.is_some() && shared_status.read().totals.last_in_sync.is_none()
        );
    }

    #[test]
    fn a_step_outlasts_the_pass_that_began_it() {
        let shared_status = SharedStatus::new("lab");
        shared_status.step_began(1, "clone");
        shared_status.pass_ended(&status("a", Verdict::Differs));
        shared_status.pass_began();
        assert_eq!(shared_status.read().activity.steps.len(), 1);
    }

    #[test]
    fn a_standby_is_ready_and_idle_and_shows_nothing_stale() {
        let shared_status = SharedStatus::new("lab");
        shared_status.pass_began();
        assert_eq!(shared_status.read().readiness(), Err("starting"));
        shared_status.found(&status("a", Verdict::InSync));
        shared_status.accepted(Commit { revision: "a".into(), subject: "Change".into() });
        shared_status.set_role(Role::Standby);
        assert!(shared_status.read().activity.accepted.is_none());
        assert!(shared_status.read().found().is_none() && shared_status.read().status.revision.is_none());
        assert_eq!(
            (shared_status.read().readiness(), shared_status.read().activity.busy_since),
            (Ok("standing by"), None)
        );
    }
}
