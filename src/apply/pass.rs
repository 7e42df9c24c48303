//! One pass: run every step that is ready, within limits, and plan again whenever one ends.

use super::{Engine, Stop, take_in};
use crate::document::Problem;
use crate::plan::{Action, Address, Desired, Entry, EntryKey, History, Plan, State, Step, World};
use crate::provider::{Error, Scope, Sighting, progress, traffic};
use indexmap::IndexMap;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

const JOBS_PER_PROVIDER: usize = 8;
/// How often one object's steps may fail for a passing reason in one pass.
const ATTEMPTS: u32 = 5;
/// How often a step may succeed under one summary, however the differences shift. A mark takes up to three.
const REPEATS: usize = 6;
const POLL_PAUSE: Duration = Duration::from_millis(500);
/// Steps still running after this are abandoned. The servers finish them, and the next pass picks up from there.
const GRACE: Duration = Duration::from_secs(3);

pub trait Progress: Sync {
    fn started(&self, _job: usize, _what: &str) {}
    fn advanced(&self, _job: usize, _what: &str, _how_far: &str) {}
    fn finished(&self, job: usize, what: &str, error: Option<&Error>);
}

pub struct Options<'a> {
    pub history: History,
    /// Whether to wait out locks and late addresses, rather than leave them to the next pass.
    pub patient: bool,
    pub stop: &'a Stop,
    pub progress: &'a dyn Progress,
}

pub struct Failure {
    pub problem: Problem,
    /// The server accepted the write but does not show it.
    pub unsettled: bool,
}

pub struct Outcome {
    /// What is left.
    pub plan: Plan,
    /// What was done, as it was planned before its first step.
    pub applied: Vec<Entry>,
    pub failures: HashMap<EntryKey, Failure>,
}

struct Job {
    what: String,
    lanes: Vec<(Arc<str>, String)>,
    /// Each with the step that it takes.
    entries: Vec<Entry>,
}

/// A job's number, a result for each of its steps, and its objects as they are afterwards.
type Done = (usize, Vec<Result<(), Error>>, Result<Sighting, Error>);

/// A job's number, and how far it has come in its own words.
type Report = (usize, String);

#[derive(Default)]
struct Record {
    attempts: u32,
    /// Each step that succeeded, with the differences that it was meant to remove.
    taken: Vec<(String, String)>,
    waiting_since: Option<Instant>,
}

struct Pass<'a> {
    engine: &'a Engine,
    desired: &'a Arc<Desired>,
    options: Options<'a>,
    world: World,
    running: JoinSet<Done>,
    jobs: HashMap<usize, Job>,
    jobs_started: usize,
    reports: (UnboundedSender<Report>, UnboundedReceiver<Report>),
    records: HashMap<EntryKey, Record>,
    applied: IndexMap<EntryKey, Entry>,
    failures: HashMap<EntryKey, Failure>,
}

impl Engine {
    pub async fn converge(&self, desired: &Arc<Desired>, world: World, options: Options<'_>) -> Outcome {
        let mut pass = Pass {
            engine: self,
            desired,
            options,
            world,
            running: JoinSet::new(),
            jobs: HashMap::new(),
            jobs_started: 0,
            reports: mpsc::unbounded_channel(),
            records: HashMap::new(),
            applied: IndexMap::new(),
            failures: HashMap::new(),
        };
        let plan = pass.run().await;
        // What stopped halfway is still in the plan, and is reported there.
        let unfinished: HashSet<_> = plan
            .entries
            .iter()
            .filter(|entry| !matches!(entry.state, State::InSync | State::Held))
            .map(Entry::key)
            .collect();
        let position: HashMap<_, _> =
            plan.entries.iter().enumerate().map(|(position, entry)| (entry.key(), position)).collect();
        pass.applied.retain(|key, _| !unfinished.contains(key));
        pass.applied.sort_by_cached_key(|key, _| position.get(key).copied().unwrap_or(usize::MAX));
        Outcome { plan, applied: pass.applied.into_values().collect(), failures: pass.failures }
    }
}

fn differences(entry: &Entry) -> String {
    let changes = entry.changes.iter().filter(|change| change.goes_ahead()).map(|change| (&change.key, &change.from));
    format!("{:?} {:?}", entry.action, changes.collect::<Vec<_>>())
}

impl Pass<'_> {
    async fn run(&mut self) -> Plan {
        let stop = self.options.stop;
        let mut next_poll = Instant::now() + POLL_PAUSE;
        loop {
            let plan = self.engine.plan(self.desired, &mut self.world, &self.options.history).await;
            if stop.is_set() && self.jobs.is_empty() {
                return plan;
            }
            if self.give_up_on_unsettled(&plan) {
                continue;
            }
            if !stop.is_draining() {
                self.start_ready(&plan);
            }
            let awaited = self.awaited(&plan);
            if self.jobs.is_empty() && (awaited.is_empty() || !self.options.patient) {
                return plan;
            }
            tokio::select! {
                Some(done) = self.running.join_next() => self.finish_all(done),
                () = sleep_until(next_poll), if !awaited.is_empty() => {
                    stop.unless_set(self.engine.refresh(self.desired, &mut self.world, awaited)).await;
                    next_poll = Instant::now() + POLL_PAUSE;
                }
                Some((number, how_far)) = self.reports.1.recv() => {
                    self.jobs.get(&number).into_iter().for_each(|job| self.options.progress.advanced(number, &job.what, &how_far));
                }
                () = stop.wait() => self.wind_down().await,
            }
        }
    }

    async fn wind_down(&mut self) {
        let deadline = Instant::now() + GRACE;
        while let Ok(Some(done)) = tokio::time::timeout_at(deadline, self.running.join_next()).await {
            self.finish_all(done);
        }
        self.running.abort_all();
        self.jobs.clear();
    }

    fn busy(&self) -> HashSet<Address> {
        self.jobs.values().flat_map(|job| &job.entries).map(|entry| entry.address.clone()).collect()
    }

    fn fail(&mut self, key: EntryKey, problem: Problem, unsettled: bool) {
        self.options.history.failures.insert(key.clone(), problem.clone());
        self.failures.insert(key, Failure { problem, unsettled });
    }

    /// Says whether any step has come back although it succeeded.
    fn give_up_on_unsettled(&mut self, plan: &Plan) -> bool {
        let busy = self.busy();
        let mut found = false;
        for entry in plan.entries.iter().filter(|entry| !busy.contains(&entry.address)) {
            let Some((step, record)) =
                entry.step.as_ref().and_then(|step| Some((step, self.records.get(&entry.key())?)))
            else {
                continue;
            };
            let same_step = record.taken.iter().filter(|(summary, _)| *summary == step.summary);
            // Upkeep of the mark shows no differences, so only its count can give it away.
            let is_repeat =
                entry.state == State::Pending && same_step.clone().any(|(_, before)| *before == differences(entry));
            if is_repeat || same_step.count() >= REPEATS {
                let keys: Vec<_> = entry
                    .changes
                    .iter()
                    .filter(|change| change.goes_ahead())
                    .map(|change| format!("`{}`", change.key))
                    .collect();
                let what = if keys.is_empty() { "it".to_owned() } else { keys.join(", ") };
                let problem = Problem::new(format!(
                    "{what} will not settle: the server accepted \"{}\", but does not show the result",
                    step.summary
                ))
                .hint("declare the value that the server keeps, or list the key under `lifecycle.ignore`");
                self.fail(entry.key(), problem, true);
                found = true;
            }
        }
        found
    }

    /// The objects that are still worth another look.
    fn awaited(&mut self, plan: &Plan) -> Vec<Address> {
        let busy = self.busy();
        let mut awaited = HashSet::new();
        for (entry, poll) in plan.entries.iter().filter_map(|entry| Some((entry, entry.poll.as_ref()?))) {
            let since = self.records.entry(entry.key()).or_default().waiting_since.get_or_insert_with(Instant::now);
            let address = poll.other.as_ref().unwrap_or(&entry.address);
            if since.elapsed() < poll.patience && !busy.contains(address) {
                awaited.insert(address.clone());
            }
        }
        awaited.into_iter().collect()
    }

    fn start_ready(&mut self, plan: &Plan) {
        let mut busy = self.busy();
        // A step that belongs to no batch is a group of its own.
        let mut groups: IndexMap<_, Vec<&Entry>> = IndexMap::new();
        for (position, entry) in plan.entries.iter().enumerate() {
            if let Some(step) = entry.step.as_ref().filter(|_| busy.insert(entry.address.clone())) {
                groups.entry((&entry.address.provider, step.batch.as_ref().ok_or(position))).or_default().push(entry);
            }
        }
        for ((provider, _), entries) in groups {
            let of_provider = self
                .jobs
                .values()
                .filter(|job| job.entries.iter().take(1).any(|entry| entry.address.provider == *provider));
            if of_provider.count() >= JOBS_PER_PROVIDER {
                continue;
            }
            let lanes = entries
                .iter()
                .filter_map(|entry| entry.step.as_ref())
                .flat_map(|step| &step.lanes)
                .collect::<HashSet<_>>();
            let lanes: Vec<_> = lanes.into_iter().map(|lane| (provider.clone(), lane.clone())).collect();
            if !self.jobs.values().flat_map(|job| &job.lanes).any(|lane| lanes.contains(lane)) {
                self.start(provider.clone(), lanes, entries.into_iter().cloned().collect());
            }
        }
    }

    fn start(&mut self, name: Arc<str>, lanes: Vec<(Arc<str>, String)>, entries: Vec<Entry>) {
        let Some(provider) = self.engine.providers.get(&name).cloned() else { return };
        let steps: Vec<Step> = entries.iter().filter_map(|entry| entry.step.clone()).collect();
        let what = match (&entries[..], &steps[..]) {
            ([entry], [step]) => format!("{}: {}", entry.id, step.summary),
            _ => format!(
                "{}: {} changes",
                steps.iter().find_map(|step| step.batch.as_deref()).unwrap_or(&name),
                steps.len()
            ),
        };
        let objects: Vec<Address> = entries.iter().map(|entry| entry.address.clone()).collect();
        let attempts =
            entries.iter().filter_map(|entry| Some(self.records.get(&entry.key())?.attempts)).max().unwrap_or(0);
        self.options.history.deleted.extend(entries.iter().filter(|entry| entry.action.removes()).map(Entry::key));
        let (number, desired) = (self.jobs_started, self.desired.clone());
        let reports = self.reports.0.clone();
        self.running.spawn(async move {
            let results = progress::followed(
                move |how_far| drop(reports.send((number, how_far))),
                traffic::executing(&name, provider.run(&steps)),
            )
            .await;
            // Before the look, so that a write whose reply was lost has had time to show.
            let pause = results.iter().filter_map(|result| result.as_ref().err()).map(|error| match error {
                Error::OutcomeUnknown(_) => Duration::from_millis(1000),
                Error::Transient(_) => Duration::from_millis(fastrand::u64(100..200)),
                _ => Duration::ZERO,
            });
            if let Some(pause) = pause.max() {
                sleep(pause * (1 << attempts)).await;
            }
            (
                number,
                results,
                provider
                    .look(&Scope { desired: &desired, provider: &name, objects: &objects, everything: false })
                    .await,
            )
        });
        self.options.progress.started(number, &what);
        self.jobs.insert(number, Job { what, lanes, entries });
        self.jobs_started += 1;
    }

    /// Takes in every job that has ended, so that one plan serves them all.
    fn finish_all(&mut self, first: Result<Done, tokio::task::JoinError>) {
        let mut next = Some(first);
        while let Some(done) = next {
            match done {
                Ok(done) => self.finish(done),
                Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                Err(_) => {}
            }
            next = self.running.try_join_next();
        }
    }

    fn finish(&mut self, (number, results, seen): Done) {
        let Some(job) = self.jobs.remove(&number) else { return };
        self.options.progress.finished(number, &job.what, results.iter().find_map(|result| result.as_ref().err()));
        take_in(&mut self.world, job.entries.iter().map(|entry| entry.address.clone()).collect(), seen);
        for (mut entry, result) in job.entries.into_iter().zip(results) {
            let summary = entry.step.take().map(|step| step.summary).unwrap_or_default();
            if result.is_ok() && entry.action == Action::Destroy {
                // Losing a part changes the whole, whose mark is then rightly written once more.
                let others =
                    self.records.iter_mut().filter(|((address, id), _)| *address == entry.address && *id != entry.id);
                others.for_each(|(_, record)| record.taken.clear());
            }
            let record = self.records.entry(entry.key()).or_default();
            record.waiting_since = None;
            let may_have_happened = matches!(result, Ok(()) | Err(Error::OutcomeUnknown(_)));
            match result {
                Ok(()) => record.taken.push((summary, differences(&entry))),
                Err(error) if error.is_passing() && record.attempts + 1 < ATTEMPTS => record.attempts += 1,
                Err(error) => self.fail(entry.key(), Problem::new(format!("could not {summary}: {error}")), false),
            }
            if may_have_happened && entry.state == State::Pending && entry.action != Action::None {
                self.applied.entry(entry.key()).or_insert(entry);
            }
        }
    }
}
