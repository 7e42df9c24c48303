//! Runs every step that is ready, within limits, and plans again as they end.
//!
//! A [`Pass`] can be left and taken up again with other manifests and a fresh survey. Its steps run on meanwhile, so
//! a long clone or drain keeps nothing else waiting.

mod advance;
#[cfg(test)]
pub mod follow_up_check;
mod surveys;

use super::Engine;
use super::checks::Checkups;
use super::jobs::{Ended, Jobs};
use super::ledger::{Failure, Ledger};
use super::register_writes::RegisterWrites;
use super::survey::take_in;
use crate::net::{Error, Stop};
use crate::plan::rollout::Rollout;
use crate::plan::{Address, Desired, Entry, EntryKey, History, Plan, World};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::Instant;

/// Steps still running after this are abandoned. The servers finish them, and the next pass picks up from there.
const GRACE: Duration = Duration::from_secs(3);

pub trait Progress: Send + Sync {
    fn started(&self, _job: usize, _what: &str) {}
    fn advanced(&self, _job: usize, _what: &str, _how_far: &str) {}
    fn finished(&self, job: usize, what: &str, error: Option<&Error>);
    /// A rollout has something new to say.
    fn rolled(&self, _rollout: &Rollout) {}
}

pub struct Options<'a> {
    pub history: History,
    /// Whether to wait out locks and late addresses, rather than leave them to the next pass.
    pub patient: bool,
    pub stop: &'a Stop,
    pub progress: Arc<dyn Progress>,
    /// One that has just been made from the same observations and history, and so need not be made again.
    pub plan: Option<Plan>,
}

pub struct Outcome {
    /// What is left.
    pub plan: Plan,
    /// What was done, as it was planned before its first step.
    pub applied: Vec<Entry>,
    pub failures: HashMap<EntryKey, Failure>,
}

pub struct Pass {
    engine: Engine,
    stop: Stop,
    progress: Arc<dyn Progress>,
    desired: Arc<Desired>,
    world: World,
    history: History,
    jobs: Jobs,
    checkups: Checkups,
    ledger: Ledger,
    register_writes: RegisterWrites,
    /// Guests that a rollout has dealt with, and since when each has been unreadable.
    followed: HashMap<Address, Option<Instant>>,
    /// What each rollout said last.
    told: HashMap<String, String>,
    /// See [`Options::plan`].
    first_plan: Option<Plan>,
    /// That of the last whole plan.
    planning_time: Duration,
    /// The providers whose survey has yet to arrive.
    unsurveyed: HashSet<Arc<str>>,
    /// Objects whose step ended while their provider was being surveyed. The survey may have seen them before that.
    changed_during_survey: Vec<Address>,
    is_finished: bool,
}

impl Engine {
    /// Goes on until nothing can.
    pub async fn converge(&self, desired: &Arc<Desired>, world: World, options: Options<'_>) -> Outcome {
        let mut pass = Pass::new(self, options.stop, options.progress);
        // A pass makes its own health checks, so it takes over no plan that rests on earlier ones.
        if !world.has_checkups() {
            pass.first_plan = options.plan;
        }
        pass.take_up(desired, world, options.history, true);
        let plan = pass.finish(options.patient).await;
        Outcome { applied: pass.take_applied(&plan), failures: pass.take_failures(), plan }
    }
}

impl Pass {
    pub fn new(engine: &Engine, stop: &Stop, progress: Arc<dyn Progress>) -> Self {
        Self {
            engine: engine.clone(),
            stop: stop.clone(),
            jobs: Jobs::new(progress.clone()),
            progress,
            desired: Arc::default(),
            world: World::default(),
            history: History::default(),
            checkups: Checkups::default(),
            ledger: Ledger::default(),
            register_writes: RegisterWrites::default(),
            followed: HashMap::new(),
            told: HashMap::new(),
            first_plan: None,
            planning_time: Duration::ZERO,
            unsurveyed: HashSet::new(),
            changed_during_survey: Vec::new(),
            is_finished: true,
        }
    }

    pub fn stop(&self) -> &Stop {
        &self.stop
    }

    /// The servers, as this pass has last seen them.
    pub fn world(&self) -> &World {
        &self.world
    }

    /// Whether [`Self::advance`] last returned because nothing could go on.
    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    /// To be called before another revision is taken up.
    pub fn leave_revision(&mut self) {
        self.checkups = Checkups::default();
        self.jobs.forget_places();
        self.ledger.forget_places();
    }

    pub fn take_up(&mut self, desired: &Arc<Desired>, mut world: World, history: History, is_new_revision: bool) {
        world.inherit(std::mem::take(&mut self.world), !self.is_finished);
        self.ledger.keep_records_of(&if is_new_revision { HashSet::default() } else { self.jobs.busy() });
        self.jobs.outdate();
        self.register_writes.forget_written();
        if self.is_finished {
            self.followed.clear();
        }
        self.desired = desired.clone();
        self.world = world;
        self.unsurveyed.clear();
        self.history = history;
        self.history.failures.extend(self.ledger.failed_steps());
    }

    /// Takes the same revision up again with no new survey. Only the objects whose steps are to be retried are read.
    pub async fn take_up_for_retry(&mut self, desired: &Arc<Desired>, history: History, mut retried: Vec<Address>) {
        self.take_up(desired, self.world.clone(), history, false);
        let busy = self.jobs.busy();
        retried.retain(|address| !busy.contains(address));
        self.refresh(retried).await;
    }

    pub fn take_applied(&mut self, plan: &Plan) -> Vec<Entry> {
        self.ledger.take_applied(plan, self.is_finished)
    }

    pub fn take_failures(&mut self) -> HashMap<EntryKey, Failure> {
        self.ledger.take_failures()
    }

    /// Does other work, such as a fetch, while an unfinished pass goes on.
    pub async fn alongside<T>(&mut self, work: impl Future<Output = T>) -> T {
        if self.is_finished || !self.unsurveyed.is_empty() {
            return work.await;
        }
        let is_done = Notify::new();
        let work = async {
            let done = work.await;
            is_done.notify_one();
            done
        };
        let (done, _plan) = tokio::join!(work, self.advance(false, is_done.notified()));
        // What it has just done has yet to be reported.
        self.is_finished = false;
        done
    }

    pub async fn wind_down(&mut self) {
        let deadline = Instant::now() + GRACE;
        while !self.jobs.is_empty()
            && let Ok(ended) = tokio::time::timeout_at(deadline, self.jobs.next_ended()).await
        {
            self.take_ended(ended).await;
        }
        self.jobs.abandon();
    }

    async fn refresh(&mut self, addresses: Vec<Address>) {
        self.stop.unless_set(self.engine.refresh(&self.desired, &mut self.world, addresses)).await;
    }

    async fn take_ended(&mut self, all: Vec<Ended>) {
        let mut to_read = Vec::new();
        for Ended { entries, results, seen } in all {
            let addresses = entries.iter().map(|entry| entry.address.clone());
            match seen {
                _ if self.unsurveyed.contains(&entries[0].address.provider) => {
                    self.changed_during_survey.extend(addresses);
                }
                Some(seen) => take_in(&mut self.world, addresses.collect(), seen),
                None => to_read.extend(addresses),
            }
            self.record(entries, results);
        }
        self.refresh(to_read).await;
    }

    fn record(&mut self, entries: Vec<Entry>, results: Vec<Result<(), Error>>) {
        for (entry, result) in entries.into_iter().zip(results) {
            if entry.is_turning() {
                self.followed.entry(entry.address.clone()).or_default();
            }
            if result.is_ok() {
                self.register_writes.note_written(&entry);
            }
            self.ledger.record(entry, result, &mut self.history);
        }
    }
}
