//! What the daemon logs: each step, and each finding once, when it appears.

use super::shared_status::SharedStatus;
use crate::base::document::Faults;
use crate::engine::Progress;
use crate::net::Error;
use crate::plan::State;
use crate::plan::rollout::Rollout;
use crate::report::applied_summary;
use crate::report::status::Status;
use std::collections::HashMap;
use tracing::{debug, error, info, warn};

/// Also keeps the list of running steps in the shared status.
pub struct Steps(pub SharedStatus);

impl Drop for Steps {
    fn drop(&mut self) {
        self.0.steps_abandoned();
    }
}

impl Progress for Steps {
    fn started(&self, job: usize, step: &str) {
        self.0.step_began(job, step);
        debug!(step, "started");
    }

    fn advanced(&self, job: usize, step: &str, how_far: &str) {
        self.0.step_advanced(job, how_far);
        info!(step, how_far, "under way");
    }

    fn rolled(&self, rollout: &Rollout) {
        info!(cluster = rollout.cluster, state = ?rollout.state, now = rollout.message, "rollout");
    }

    fn finished(&self, job: usize, step: &str, error: Option<&Error>) {
        self.0.step_ended(job, error.is_none());
        match error {
            None => info!(step, "done"),
            Some(error) => warn!(step, error = error.to_string(), "not done"),
        }
    }
}

/// Texts go in as fields, which are quoted, so that none can pass for a line of the log.
pub fn faults(faults: &Faults) {
    for fault in &faults.0 {
        let at = fault.at.as_ref().map(|excerpt| excerpt.place.to_string());
        warn!(at, problem = fault.problem.to_string(), severity = ?fault.severity, "finding");
    }
}

pub fn findings(status: &Status, previous: Option<&Status>) {
    let (report, before) = (&status.report, previous.map(|previous| &previous.report));
    if let Some(refused) = &status.refused
        && previous.is_none_or(|previous| previous.refused != status.refused)
    {
        error!(revision = refused.revision, "refused: the revision is not valid");
        faults(&refused.faults);
    }
    if before.is_none_or(|before| before.warnings != report.warnings) {
        faults(&report.warnings);
    }
    for outage in report.outages.iter().filter(|outage| before.is_none_or(|before| !before.outages.contains(outage))) {
        error!(provider = outage.provider, error = outage.message, "out of reach");
    }
    if let Some(applied) = &status.last_applied {
        for resource in applied.resources.iter().filter(|resource| resource.has_drift()) {
            let keys: Vec<_> = resource.changes.iter().map(|change| change.key.as_str()).collect();
            warn!(resource = resource.id, keys = keys.join(", "), "drift corrected");
        }
        info!(revision = applied.revision, changes = applied_summary(&applied.resources), "applied");
    }
    let known: HashMap<_, _> =
        before.iter().flat_map(|before| &before.resources).map(|resource| (&resource.id, &resource.problem)).collect();
    for resource in
        report.resources.iter().filter(|resource| resource.state != State::Unknown || report.outages.is_empty())
    {
        if let Some(problem) = &resource.problem
            && known.get(&resource.id) != Some(&&resource.problem)
        {
            warn!(resource = resource.id, state = ?resource.state, problem = problem.to_string(), "not in sync");
        }
    }
    if previous
        .is_none_or(|previous| (&previous.revision, &previous.report.summary) != (&status.revision, &report.summary))
    {
        info!(revision = status.revision, summary = report.summary, "pass finished");
    } else {
        debug!(revision = status.revision, summary = report.summary, "pass finished");
    }
}
