//! Runs every step that is ready, within limits, and plans again whenever one ends.
//!
//! A [`Pass`] can be left and taken up again with other manifests and a fresh survey. Its steps run on meanwhile, so
//! a long clone or drain keeps nothing else waiting.

use super::checks::Checkups;
use super::jobs::{Ended, Jobs};
use super::ledger::{Failure, Ledger, Retry};
use super::register_writes::RegisterWrites;
use super::{Engine, Stop, discard, take_in};
use crate::document::Problem;
use crate::plan::rollout::Rollout;
use crate::plan::{Address, Desired, Entry, EntryKey, HeadStart, History, Plan, World};
use crate::provider::Error;
use foldhash::HashSet;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

const POLL_PAUSE: Duration = Duration::from_millis(500);
/// Steps still running after this are abandoned. The servers finish them, and the next pass picks up from there.
const GRACE: Duration = Duration::from_secs(3);
/// A guest in a rollout that cannot be read is asked after for this long, since it may be standing stopped.
const DOUBT_PATIENCE: Duration = Duration::from_secs(60);
/// A server that is slower than this must not hold up the survey of the others.
const HEAD_START_PATIENCE: Duration = Duration::from_secs(5);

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
    is_finished: bool,
}

impl Engine {
    /// Goes on until nothing can.
    pub async fn converge(&self, desired: &Arc<Desired>, world: World, options: Options<'_>) -> Outcome {
        let mut pass = Pass::new(self, options.stop, options.progress);
        // A pass makes its own health checks, so it takes over no plan that rests on earlier ones.
        pass.first_plan = options.plan.filter(|_| !world.has_checkups());
        pass.take_up(desired, world, options.history, true);
        let plan = pass.advance(options.patient, None::<std::future::Pending<()>>).await;
        let outcome = Outcome { applied: pass.take_applied(&plan), failures: pass.take_failures(), plan };
        discard((pass.world, pass.ledger));
        outcome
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
            is_finished: true,
        }
    }

    pub fn stop(&self) -> &Stop {
        &self.stop
    }

    /// Whether [`Self::advance`] last returned because nothing could go on.
    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    /// To be called before another revision is taken up, or given a head start.
    pub fn leave_revision(&mut self) {
        self.checkups = Checkups::default();
        self.jobs.forget_places();
        self.ledger.forget_places();
    }

    /// Takes one step for each object of a [`HeadStart`]. Its plan sees only some providers, and so is never shown.
    /// A survey and [`Self::take_up`] must follow, and report the results.
    pub async fn head_start(&mut self, before: &Desired, desired: &Arc<Desired>, resting: &BTreeMap<String, String>) {
        let first = HeadStart::between(self.engine.kinds, before, desired);
        let survey = self.engine.survey_ahead(desired, &first.provider_types, resting);
        let Ok(Some(mut world)) = tokio::time::timeout(HEAD_START_PATIENCE, survey).await else { return };
        let mut entries = self.engine.plan(desired, &mut world, &History::default()).await.entries;
        let busy = self.jobs.busy();
        entries.retain(|entry| first.covers(entry) && !busy.contains(&entry.address));
        while !entries.is_empty() && !self.stop.is_draining() {
            self.jobs.start_ready(entries.iter(), &self.engine, desired, &self.ledger, &mut self.history);
            for ended in self.jobs.next_ended().await {
                let done: HashSet<_> = ended.entries.iter().map(|entry| &entry.address).collect();
                entries.retain(|entry| !done.contains(&entry.address));
                self.record(ended.entries, ended.results);
            }
        }
    }

    pub fn take_up(&mut self, desired: &Arc<Desired>, mut world: World, history: History, is_new_revision: bool) {
        world.inherit(std::mem::take(&mut self.world), !self.is_finished && !is_new_revision);
        self.ledger.keep_records_of(&if is_new_revision { HashSet::default() } else { self.jobs.busy() });
        self.jobs.outdate();
        self.register_writes.forget_written();
        if self.is_finished {
            self.followed.clear();
        }
        (self.desired, self.world, self.history) = (desired.clone(), world, history);
        self.history.failures.extend(self.ledger.problems());
    }

    pub fn take_applied(&mut self, plan: &Plan) -> Vec<Entry> {
        self.ledger.take_applied(plan, self.is_finished)
    }

    pub fn take_failures(&mut self) -> HashMap<EntryKey, Failure> {
        self.ledger.take_failures()
    }

    /// Does other work, such as a fetch, while an unfinished pass goes on.
    pub async fn alongside<T>(&mut self, work: impl Future<Output = T>) -> T {
        if self.is_finished {
            return work.await;
        }
        let is_done = Notify::new();
        let work = async { (work.await, is_done.notify_one()).0 };
        let done = tokio::join!(work, self.advance(false, Some(is_done.notified()))).0;
        // What it has just done has yet to be reported.
        self.is_finished = false;
        done
    }

    /// Goes on until nothing can, or until `pause` is ready, and gives what is left.
    pub async fn advance(&mut self, patient: bool, pause: Option<impl Future<Output = ()>>) -> Plan {
        let (stop, mut pause) = (self.stop.clone(), std::pin::pin!(pause));
        let mut next_poll = Instant::now() + POLL_PAUSE;
        loop {
            self.history.turning = self.jobs.turning();
            let plan = match self.first_plan.take() {
                Some(plan) => plan,
                None => self.engine.plan(&self.desired, &mut self.world, &self.history).await,
            };
            self.is_finished = stop.is_set() && self.jobs.is_empty();
            if self.is_finished {
                return plan;
            }
            if self.give_up_on_unsettled(&plan) {
                continue;
            }
            self.tell(&plan);
            if !stop.is_set() {
                self.start_ready(&plan);
            }
            let busy = self.jobs.busy();
            let (mut awaited, lost) = (self.ledger.awaited(&plan, &busy), self.lost());
            let is_waiting = plan.is_looking || !lost.is_empty() || patient && !awaited.is_empty();
            self.is_finished = self.jobs.is_empty() && (!is_waiting || stop.is_draining());
            if self.is_finished {
                self.checkups = Checkups::default();
                return plan;
            }
            awaited.extend(lost);
            let to_read = self.checkups.start_due(&plan, &self.engine);
            if !to_read.is_empty() {
                self.followed.extend(plan.probes.iter().map(|probe| (probe.address.clone(), None)));
                self.refresh(to_read.into_iter().filter(|address| !busy.contains(address)).collect()).await;
                continue;
            }
            let is_polling =
                !awaited.is_empty() || !plan.rollouts.is_empty() || plan.is_looking || !plan.register_writes.is_empty();
            // If no pause can ask for it, the plan is freed now, while the servers are at work.
            let to_pause = pause.as_mut().as_pin_mut().zip(Some(plan));
            let paused = async {
                let (pause, plan) = to_pause?;
                pause.await;
                Some(plan)
            };
            tokio::select! {
                ended = self.jobs.next_ended() => self.take_ended(ended).await,
                found = self.checkups.next_ended() => {
                    found.into_iter().for_each(|(address, checkup)| self.world.record(address, checkup));
                }
                () = sleep_until(next_poll), if is_polling => {
                    self.refresh(awaited).await;
                    next_poll = Instant::now() + POLL_PAUSE;
                }
                () = stop.wait() => self.wind_down().await,
                Some(mut plan) = paused => {
                    self.jobs.show_in(&mut plan);
                    return plan;
                }
            }
        }
    }

    /// Says whether any step has come back although it succeeded.
    fn give_up_on_unsettled(&mut self, plan: &Plan) -> bool {
        let busy = self.jobs.busy();
        if let Some(lost) = self.register_writes.not_kept(plan, &busy) {
            let problem = Problem::new("the server accepted the register, but does not show it");
            self.ledger.fail(lost.key(), problem, Retry::Seldom, &mut self.history);
            return true;
        }
        self.ledger.give_up_on_unsettled(plan, &busy, &mut self.history)
    }

    fn start_ready(&mut self, plan: &Plan) {
        let is_draining = self.stop.is_draining();
        let ready = || plan.entries.iter().filter(|entry| !is_draining || entry.is_recovering());
        let has_other_work = !self.jobs.is_empty() || ready().any(|entry| entry.step.is_some());
        let writes = self.register_writes.due(plan, has_other_work);
        // The registers go first, since a provider has room for only so many jobs and other steps may wait for them.
        let entries = writes.into_iter().chain(ready());
        self.jobs.start_ready(entries, &self.engine, &self.desired, &self.ledger, &mut self.history);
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

    fn tell(&mut self, plan: &Plan) {
        self.told.retain(|cluster, _| plan.rollouts.iter().any(|rollout| rollout.cluster == *cluster));
        for rollout in &plan.rollouts {
            if self.told.insert(rollout.cluster.clone(), rollout.message.clone()).as_ref() != Some(&rollout.message) {
                self.progress.rolled(rollout);
            }
        }
    }

    fn lost(&mut self) -> Vec<Address> {
        let mut lost = Vec::new();
        for (address, since) in &mut self.followed {
            *since = self.world.is_in_doubt(address).then(|| since.unwrap_or_else(Instant::now));
            lost.extend(since.filter(|since| since.elapsed() < DOUBT_PATIENCE).map(|_| address.clone()));
        }
        lost
    }

    async fn take_ended(&mut self, all: Vec<Ended>) {
        let mut to_read = Vec::new();
        for Ended { entries, results, seen } in all {
            let addresses = entries.iter().map(|entry| entry.address.clone());
            match seen {
                Some(seen) => take_in(&mut self.world, addresses.collect(), seen),
                None => to_read.extend(addresses),
            }
            self.record(entries, results);
        }
        self.refresh(to_read).await;
    }

    fn record(&mut self, entries: Vec<Entry>, results: Vec<Result<(), Error>>) {
        self.ledger.expect(entries.len());
        let steps: Vec<_> = entries.iter().filter_map(|entry| entry.step.clone()).collect();
        for (entry, result) in entries.into_iter().zip(results) {
            if entry.member.as_ref().is_some_and(|member| member.is_turning()) {
                self.followed.entry(entry.address.clone()).or_default();
            }
            if result.is_ok() {
                self.register_writes.note_written(&entry);
            }
            self.ledger.record(entry, result, &mut self.history);
        }
        discard(steps);
    }
}
