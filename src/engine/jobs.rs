//! The steps that are under way.

use super::ledger::Ledger;
use super::{Engine, Progress, chores};
use crate::net::{Error, fence, traffic};
use crate::plan::{Address, Desired, Entry, History, PartialLook, Plan, Step};
use crate::provider::{Targets, progress};
use foldhash::HashSet;
use indexmap::IndexMap;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::task::JoinSet;

/// Rollouts have as many again, so that slow shutdowns keep nothing else waiting.
const JOBS_PER_PROVIDER: usize = 8;

struct Job {
    what: String,
    lanes: Vec<(Arc<str>, String)>,
    /// Each with the step that it takes.
    entries: Vec<Entry>,
    /// It began before the last survey, which its own look must not overwrite.
    is_outdated: bool,
}

/// A job's number, a result for each of its steps, and its objects as they are afterwards.
type Done = (usize, Vec<Result<(), Error>>, Result<PartialLook, Error>);

pub struct Ended {
    pub entries: Vec<Entry>,
    pub results: Vec<Result<(), Error>>,
    /// `None` if the objects have to be read again.
    pub seen: Option<Result<PartialLook, Error>>,
}

pub struct Jobs {
    running: JoinSet<Done>,
    jobs: HashMap<usize, Job>,
    started: usize,
    progress: Arc<dyn Progress>,
}

fn is_turning(entry: &Entry) -> bool {
    entry.member.as_ref().is_some_and(|member| member.is_turning())
}

impl Jobs {
    pub fn new(progress: Arc<dyn Progress>) -> Self {
        Self { running: JoinSet::new(), jobs: HashMap::new(), started: 0, progress }
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.jobs.values().flat_map(|job| &job.entries)
    }

    pub fn busy(&self) -> HashSet<Address> {
        self.entries().map(|entry| entry.address.clone()).collect()
    }

    pub fn turning(&self) -> std::collections::HashSet<Address> {
        self.entries().filter(|entry| is_turning(entry)).map(|entry| entry.address.clone()).collect()
    }

    pub fn outdate(&mut self) {
        self.jobs.values_mut().for_each(|job| job.is_outdated = true);
    }

    pub fn forget_places(&mut self) {
        self.jobs.values_mut().flat_map(|job| &mut job.entries).for_each(Entry::forget_places);
    }

    /// An object that is seen in the middle of a step may look locked or broken, so a report shows it as planned.
    pub fn show_in(&self, plan: &mut Plan) {
        let busy: HashMap<_, _> = self.entries().map(|entry| ((&entry.address, &entry.id), entry)).collect();
        for entry in &mut plan.entries {
            if let Some(planned) = busy.get(&(&entry.address, &entry.id)).filter(|_| entry.problem.is_some()) {
                *entry = (*planned).clone();
            }
        }
    }

    pub fn abandon(&mut self) {
        self.running = JoinSet::new();
        self.jobs.clear();
    }

    pub fn start_ready<'p>(
        &mut self,
        entries: impl Iterator<Item = &'p Entry>,
        engine: &Engine,
        desired: &Arc<Desired>,
        ledger: &Ledger,
        history: &mut History,
    ) {
        let mut busy = self.busy();
        // A step that belongs to no batch is a group of its own.
        let mut groups: IndexMap<_, Vec<&Entry>, foldhash::fast::RandomState> = IndexMap::default();
        for (position, entry) in entries.enumerate() {
            if let Some(step) = entry.step.as_ref().filter(|_| busy.insert(entry.address.clone())) {
                groups.entry((&entry.address.provider, step.batch.as_ref().ok_or(position))).or_default().push(entry);
            }
        }
        for ((provider, _), entries) in groups {
            let first = entries[0];
            let is_alike =
                |other: &Entry| other.address.provider == *provider && is_turning(other) == is_turning(first);
            let is_full = self.jobs.values().filter(|job| is_alike(&job.entries[0])).count() >= JOBS_PER_PROVIDER;
            if is_full && !first.member.as_ref().is_some_and(|member| member.is_beginning()) {
                continue;
            }
            let lanes: HashSet<_> = entries.iter().flat_map(|entry| &entry.step).flat_map(|step| &step.lanes).collect();
            let lanes: Vec<_> = lanes.into_iter().map(|lane| (provider.clone(), lane.clone())).collect();
            if !self.jobs.values().flat_map(|job| &job.lanes).any(|lane| lanes.contains(lane)) {
                history.deleted.extend(entries.iter().filter(|entry| entry.action.removes()).map(|entry| entry.key()));
                let attempts = entries.iter().map(|entry| ledger.attempts(entry)).max().unwrap_or(0);
                self.start(engine, desired.clone(), lanes, &entries, attempts);
            }
        }
    }

    fn start(
        &mut self,
        engine: &Engine,
        desired: Arc<Desired>,
        lanes: Vec<(Arc<str>, String)>,
        entries: &[&Entry],
        attempts: u32,
    ) {
        let name = entries[0].address.provider.clone();
        let Some(provider) = engine.providers.get(&name).cloned() else { return };
        let steps: Vec<Arc<Step>> = entries.iter().filter_map(|entry| entry.step.clone()).collect();
        let what = match (entries, &steps[..]) {
            ([entry], [step]) => format!("{}: {}", entry.id, step.summary),
            _ => format!(
                "{}: {} changes",
                steps.iter().find_map(|step| step.batch.as_deref()).unwrap_or(&name),
                steps.len()
            ),
        };
        let objects: Vec<Address> = entries.iter().map(|entry| entry.address.clone()).collect();
        let with_chores = entries[0].member.clone().filter(|member| !member.chores.is_empty());
        let (number, engine) = (self.started, engine.clone());
        let (listener, told) = (self.progress.clone(), what.clone());
        self.progress.started(number, &what);
        self.running.spawn(async move {
            let work = async {
                if let Some(member) = with_chores
                    && let Err(error) = fence::guard(chores::carry_out(&engine, &member))
                        .await
                        .unwrap_or_else(|closed| Err(closed.into()))
                {
                    return vec![Err(error); steps.len()];
                }
                traffic::executing(&name, provider.run(&steps)).await
            };
            let results = progress::followed(move |how_far| listener.advanced(number, &told, &how_far), work).await;
            // Before the look, so that a write whose reply was lost has had time to show.
            let pause = results.iter().filter_map(|result| result.as_ref().err()).map(|error| match error {
                Error::OutcomeUnknown(_) => Duration::from_millis(1000),
                Error::Transient(_) => Duration::from_millis(fastrand::u64(100..200)),
                _ => Duration::ZERO,
            });
            if let Some(pause) = pause.max() {
                tokio::time::sleep(pause * (1 << attempts)).await;
            }
            let targets = Targets { desired: &desired, provider: &name, objects: &objects };
            let is_done = results.iter().all(Result::is_ok);
            let seen = if is_done { provider.look_after(&targets, &steps) } else { provider.look(&targets) };
            (number, results, seen.await)
        });
        // Copied only now, so that a large batch is on its way meanwhile.
        let entries = entries.iter().copied().cloned().collect();
        self.jobs.insert(number, Job { what, lanes, entries, is_outdated: false });
        self.started += 1;
    }

    /// Waits for a job to end, and gives all that have, so that one plan serves them all. Safe to cancel.
    pub async fn next_ended(&mut self) -> Vec<Ended> {
        let Some(first) = self.running.join_next().await else { return std::future::pending().await };
        let joined: Vec<_> =
            std::iter::once(first).chain(std::iter::from_fn(|| self.running.try_join_next())).collect();
        let mut ended = Vec::new();
        for done in joined {
            let (number, results, seen) = match done {
                Ok(done) => done,
                Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                Err(_) => continue,
            };
            let Some(job) = self.jobs.remove(&number) else { continue };
            self.progress.finished(number, &job.what, results.iter().find_map(|result| result.as_ref().err()));
            ended.push(Ended { entries: job.entries, results, seen: (!job.is_outdated).then_some(seen) });
        }
        ended
    }
}
