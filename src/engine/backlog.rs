//! The steps of a plan that are ready, and wait only for room to run.

use crate::plan::{Address, Entry, Plan};
use indexmap::IndexMap;
use std::collections::{BTreeSet, HashSet, VecDeque};
use std::sync::Arc;

/// Where a step is in its plan. The registers sort first, since other steps may be waiting for them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Position {
    RegisterWrite(usize),
    Entry(usize),
}

impl Position {
    pub fn in_plan(self, plan: &Plan) -> &Entry {
        match self {
            Self::RegisterWrite(index) => &plan.register_writes[index].entry,
            Self::Entry(index) => &plan.entries[index],
        }
    }
}

/// All that decides whether a job has room to run.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Demand {
    pub provider: Arc<str>,
    pub lanes: BTreeSet<String>,
    /// See [`crate::plan::rollout::Member::is_turning`].
    pub is_turning: bool,
    /// See [`crate::plan::rollout::Member::is_beginning`].
    pub is_beginning: bool,
}

impl Demand {
    fn of(batch: &[Position], plan: &Plan) -> Self {
        let first = batch[0].in_plan(plan);
        let steps = batch.iter().filter_map(|position| position.in_plan(plan).step.as_ref());
        let lanes: BTreeSet<&String> = steps.flat_map(|step| &step.lanes).collect();
        Self {
            provider: first.address.provider.clone(),
            lanes: lanes.into_iter().cloned().collect(),
            is_turning: first.is_turning(),
            is_beginning: first.member.as_ref().is_some_and(|member| member.is_beginning()),
        }
    }
}

/// The steps of one job. There is at least one.
pub type Batch = Vec<Position>;

/// Batches with the same demand share a queue, so finding the next one does not get slower as the backlog grows.
#[derive(Default)]
pub struct Backlog {
    queues: IndexMap<Demand, VecDeque<Batch>>,
}

impl Backlog {
    /// Leaves out the objects in `busy`. Those were planned from how they looked before their present step.
    pub fn new(plan: &Plan, positions: impl IntoIterator<Item = Position>, busy: &HashSet<Address>) -> Self {
        let mut taken = HashSet::new();
        let mut batches: Vec<Batch> = Vec::new();
        let mut named_batches: IndexMap<(&str, &str), Batch> = IndexMap::new();
        for position in positions {
            let entry = position.in_plan(plan);
            let Some(step) = &entry.step else { continue };
            if busy.contains(&entry.address) || !taken.insert(&entry.address) {
                continue;
            }
            match &step.batch {
                Some(name) => named_batches.entry((&entry.address.provider, name)).or_default().push(position),
                None => batches.push(vec![position]),
            }
        }
        batches.extend(named_batches.into_values());
        batches.sort_by_key(|batch| batch[0]);

        let mut backlog = Self::default();
        for batch in batches {
            backlog.queues.entry(Demand::of(&batch, plan)).or_default().push_back(batch);
        }
        backlog
    }

    pub fn is_empty(&self) -> bool {
        self.queues.values().all(VecDeque::is_empty)
    }

    /// For the next step of a guest that has been begun, so that it is finished before others are begun.
    pub fn put_first(&mut self, position: Position, plan: &Plan) {
        let batch = vec![position];
        self.queues.entry(Demand::of(&batch, plan)).or_default().push_front(batch);
    }

    /// The earliest batch of the plan for which there is room.
    pub fn take_next(&mut self, has_room: impl Fn(&Demand) -> bool) -> Option<(Demand, Batch)> {
        let open = self.queues.iter_mut().filter(|(demand, queue)| !queue.is_empty() && has_room(demand));
        let (demand, queue) = open.min_by_key(|(_, queue)| queue[0][0])?;
        Some((demand.clone(), queue.pop_front()?))
    }

    /// A step of a turn rests on the health of other nodes, and so must start from a fresh plan or not at all.
    pub fn drop_turns(&mut self) {
        self.queues.retain(|demand, _| !demand.is_turning);
    }
}
