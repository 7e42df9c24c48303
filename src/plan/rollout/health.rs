//! What is asked about a node's health, and what was found.

use super::{NodeFacts, RolloutRules, Vitals};
use crate::plan::Address;
use chrono::{DateTime, Utc};
use std::sync::Arc;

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

#[derive(Clone, Debug)]
pub struct Checkup {
    pub health: Health,
    /// Its probe's. A checkup from another phase counts towards no soak.
    pub phase_began: Option<DateTime<Utc>>,
    pub ended: DateTime<Utc>,
    /// When the first of an unbroken run of good checkups ended.
    pub healthy_since: Option<DateTime<Utc>>,
    /// From an earlier pass: good enough to report, but to be repeated before this pass ends.
    pub is_inherited: bool,
}

impl Checkup {
    pub fn new(health: Health, probe: &Probe, ended: DateTime<Utc>) -> Self {
        let healthy_since = (health == Health::Healthy).then_some(ended);
        Self { health, phase_began: probe.phase_began, ended, healthy_since, is_inherited: false }
    }

    pub fn following(self, earlier: Option<&Self>) -> Self {
        let earlier = earlier.filter(|earlier| earlier.phase_began == self.phase_began);
        let run = earlier.and_then(|earlier| earlier.healthy_since).filter(|since| *since <= self.ended);
        Self { healthy_since: self.healthy_since.map(|now| run.unwrap_or(now)), ..self }
    }
}
