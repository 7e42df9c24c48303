//! When to try again what has failed.

use super::Outcome;
use super::ledger::{Failure, Retry};
use crate::plan::{Address, EntryKey, FailedStep, State};
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;
use tokio::time::Instant;

/// The first pause and the longest.
type Curve = (Duration, Duration);

const SERVER: Curve = (Duration::from_secs(1), Duration::from_secs(60));
const STEP: Curve = (Duration::from_secs(2), Duration::from_secs(600));
const SELDOM: Curve = (Duration::from_secs(300), Duration::from_secs(24 * 3600));

/// Pauses that double up to a cap. They are shortened at random, so that daemons do not return in step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    failures: u32,
    until: Option<Instant>,
}

impl Backoff {
    /// After a failure to reach a server.
    pub fn fail(&mut self) {
        self.fail_along(SERVER, Instant::now(), jitter());
    }

    fn fail_along(&mut self, (first, longest): Curve, now: Instant, jitter: f64) {
        let pause = first.saturating_mul(1 << self.failures.min(20)).min(longest);
        self.failures = self.failures.saturating_add(1);
        self.until = Some(now + pause.mul_f64(jitter));
    }

    pub fn is_resting(&self) -> bool {
        self.until.is_some_and(|until| Instant::now() < until)
    }

    pub fn retry_at(&self) -> Option<Instant> {
        self.until
    }
}

fn jitter() -> f64 {
    0.75 + fastrand::f64() / 4.0
}

/// What has gone wrong in recent passes.
#[derive(Default)]
pub struct Setbacks {
    steps: HashMap<EntryKey, (Backoff, FailedStep)>,
    providers: BTreeMap<String, (Backoff, String)>,
    /// For locks and addresses, which a loop does not wait for within a pass.
    waiting: Backoff,
}

impl Setbacks {
    pub fn resting_steps(&self) -> HashMap<EntryKey, FailedStep> {
        self.steps
            .iter()
            .filter(|(_, (backoff, _))| backoff.is_resting())
            .map(|(key, (_, why))| (key.clone(), why.clone()))
            .collect()
    }

    pub fn resting_providers(&self) -> BTreeMap<String, String> {
        self.providers
            .iter()
            .filter(|(_, (backoff, _))| backoff.is_resting())
            .map(|(name, (_, why))| (name.clone(), why.clone()))
            .collect()
    }

    /// `rested` is what [`Self::resting_providers`] gave for this pass.
    pub fn record(&mut self, outcome: &Outcome, rested: &BTreeMap<String, String>) {
        // Steps that have failed together are retried together, in one pass.
        let (now, jitter) = (Instant::now(), jitter());
        for (key, Failure { step, retry }) in &outcome.failures {
            let mut backoff = self.steps.get(key).map(|(backoff, _)| *backoff).unwrap_or_default();
            let curve = match retry {
                Retry::Soon => STEP,
                Retry::Seldom => SELDOM,
            };
            backoff.fail_along(curve, now, jitter);
            self.steps.insert(key.clone(), (backoff, step.clone()));
        }
        let failed: std::collections::HashSet<_> =
            outcome.plan.entries.iter().filter(|entry| entry.state == State::Failed).map(|entry| entry.key()).collect();
        self.steps.retain(|key, _| failed.contains(key));

        self.providers.retain(|name, _| outcome.plan.outages.iter().any(|(down, _)| down == name));
        for (name, why) in outcome.plan.outages.iter().filter(|(name, _)| !rested.contains_key(name)) {
            let (backoff, known) = self.providers.entry(name.clone()).or_default();
            backoff.fail();
            known.clone_from(why);
        }

        if outcome.plan.entries.iter().all(|entry| entry.poll.is_none()) {
            self.waiting = Backoff::default();
        } else if !self.waiting.is_resting() {
            self.waiting.fail();
        }
    }

    /// Other manifests may well have mended the cause.
    pub fn forget_steps(&mut self) {
        self.steps.clear();
    }

    /// The objects whose failed steps have rested long enough.
    pub fn due_for_retry(&self) -> Vec<Address> {
        let due = self.steps.iter().filter(|(_, (backoff, _))| !backoff.is_resting());
        due.map(|((address, _), _)| address.clone()).collect()
    }

    /// When to survey again for the sake of a provider that was out of reach, or of something that waits.
    pub fn survey_at(&self) -> Option<Instant> {
        let providers = self.providers.values().map(|(backoff, _)| backoff);
        providers.chain([&self.waiting]).filter_map(Backoff::retry_at).min()
    }

    /// When anything is due another try, a failed step included.
    pub fn retry_at(&self) -> Option<Instant> {
        self.steps.values().filter_map(|(backoff, _)| backoff.retry_at()).chain(self.survey_at()).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn pauses_grow_and_stop_at_the_cap() {
        let mut backoff = Backoff::default();
        let mut pause = || {
            backoff.fail();
            backoff.retry_at().unwrap() - Instant::now()
        };
        let pauses: Vec<_> = (0..100).map(|_| pause()).collect();
        assert!(pauses[..6].is_sorted() && pauses[0] <= SERVER.0);
        assert!(pauses[7..].iter().all(|pause| (SERVER.1 * 3 / 4..=SERVER.1).contains(pause)));
    }
}
