//! The steps that are under way.

use super::backlog::Demand;
use super::{Engine, Progress, chores};
use crate::net::{Error, fence, traffic};
use crate::plan::{Address, Desired, Entry, PartialLook, Plan, Step};
use crate::provider::{Targets, progress};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;
use tokio::task::JoinSet;

/// Rollouts have as many again, so that slow shutdowns keep nothing else waiting.
const JOBS_PER_PROVIDER: usize = 8;

struct Job {
    what: String,
    demand: Demand,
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

    pub fn turning(&self) -> HashSet<Address> {
        self.entries().filter(|entry| entry.is_turning()).map(|entry| entry.address.clone()).collect()
    }

    pub fn outdate(&mut self) {
        for job in self.jobs.values_mut() {
            job.is_outdated = true;
        }
    }

    pub fn forget_places(&mut self) {
        for entry in self.jobs.values_mut().flat_map(|job| &mut job.entries) {
            entry.forget_places();
        }
    }

    /// An object that is seen in the middle of a step may look locked or broken, so a report shows it as planned.
    pub fn show_in(&self, plan: &mut Plan) {
        let busy: HashMap<_, _> = self.entries().map(|entry| ((&entry.address, &entry.id), entry)).collect();
        for entry in &mut plan.entries {
            if entry.problem.is_some()
                && let Some(planned) = busy.get(&(&entry.address, &entry.id))
            {
                *entry = (*planned).clone();
            }
        }
    }

    pub fn abandon(&mut self) {
        self.running = JoinSet::new();
        self.jobs.clear();
    }

    pub fn has_room(&self, wanted: &Demand) -> bool {
        let running = || self.jobs.values().map(|job| &job.demand).filter(|demand| demand.provider == wanted.provider);
        let is_full = running().filter(|demand| demand.is_turning == wanted.is_turning).count() >= JOBS_PER_PROVIDER;
        (!is_full || wanted.is_beginning) && running().all(|demand| demand.lanes.is_disjoint(&wanted.lanes))
    }

    /// `attempts` is how often these steps have failed for a passing reason.
    pub fn start(&mut self, engine: &Engine, desired: Arc<Desired>, demand: Demand, entries: &[&Entry], attempts: u32) {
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
            let targets = Targets { desired: &desired, provider: &name, objects: &objects, earlier: None };
            let is_done = results.iter().all(Result::is_ok);
            let seen = if is_done { provider.look_after(&targets, &steps) } else { provider.look(&targets) };
            (number, results, seen.await)
        });
        let entries = entries.iter().copied().cloned().collect();
        self.jobs.insert(number, Job { what, demand, entries, is_outdated: false });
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
