//! What is asked about a node's health, and what was found.

use super::{NodeFacts, RolloutRules, Vitals};
use crate::base::document::Problem;
use crate::base::mark::Fingerprint;
use crate::plan::Address;
use chrono::{DateTime, Utc};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A request to run a node's checks.
#[derive(Clone, Debug)]
pub struct Probe {
    pub address: Address,
    pub facts: NodeFacts,
    pub vitals: Vitals,
    pub rules: Arc<RolloutRules>,
    /// A sign of life from before this is the old boot's.
    pub booted: Option<DateTime<Utc>>,
    /// When the present phase of its turn began.
    pub phase_began: Option<DateTime<Utc>>,
}

/// Reasons go on from the node's name, as in `fails the check tcp 22: connection refused`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Healthy,
    Unhealthy(String),
    /// A check could not be made, so the node may well be serving.
    Unknown(String),
}

/// Its times are those of a steady clock, so that a step of the wall clock neither ends a soak nor causes a timeout.
#[derive(Clone, Debug)]
pub struct Checkup {
    pub health: Health,
    /// Its probe's. A checkup from another phase counts towards no soak.
    pub phase_began: Option<DateTime<Utc>>,
    pub ended: Instant,
    /// How long that phase had lasted by then.
    time_in_phase: Duration,
    /// When the first of an unbroken run of good checkups ended.
    pub healthy_since: Option<Instant>,
    checks: Fingerprint,
    /// From an earlier pass: good enough to report, but to be repeated before this pass ends.
    pub is_inherited: bool,
}

impl Checkup {
    /// The wall clock, as it was when the checks `began`, counts only for the time before this process's first checkup.
    pub fn new(health: Health, probe: &Probe, began: DateTime<Utc>, ended: Instant) -> Self {
        Self {
            phase_began: probe.phase_began,
            ended,
            time_in_phase: probe.phase_began.and_then(|since| (began - since).to_std().ok()).unwrap_or_default(),
            healthy_since: (health == Health::Healthy).then_some(ended),
            checks: probe.rules.checks_fingerprint(),
            is_inherited: false,
            health,
        }
    }

    pub fn following(mut self, earlier: Option<&Self>) -> Self {
        let Some(earlier) = earlier.filter(|earlier| earlier.phase_began == self.phase_began) else { return self };
        self.time_in_phase = earlier.time_in_phase + self.ended.saturating_duration_since(earlier.ended);
        if self.healthy_since.is_some() && earlier.checks == self.checks {
            self.healthy_since = earlier.healthy_since.or(self.healthy_since);
        }
        self
    }

    pub(super) fn is_past(&self, timeout: Duration) -> bool {
        self.time_in_phase > timeout
    }

    /// Why the node has failed its gate, if it has. `since` is when its checks began.
    pub(super) fn overdue(&self, since: DateTime<Utc>, rules: &RolloutRules) -> Option<Problem> {
        let (Health::Unhealthy(why) | Health::Unknown(why)) = &self.health else { return None };
        (self.phase_began == Some(since) && self.is_past(rules.timeout)).then(|| not_healthy_in_time(why, rules))
    }
}

pub(super) fn not_healthy_in_time(why: &str, rules: &RolloutRules) -> Problem {
    Problem::new(format!("it did not become healthy within {}: it {why}", humantime::format_duration(rules.timeout)))
}
