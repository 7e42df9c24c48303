//! What a pass has tried and done for each object.

use crate::base::document::Problem;
use crate::net::Error;
use crate::plan::rollout::GENERATION;
use crate::plan::{Action, Address, Entry, EntryKey, History, Plan, State};
use foldhash::HashSet;
use indexmap::{Equivalent, IndexMap};
use std::collections::HashMap;
use std::hash::BuildHasher;
use tokio::time::Instant;

/// How often one object's steps may fail for a passing reason in one pass.
const ATTEMPTS: u32 = 5;
/// How often a step may succeed under one summary, however the differences shift. A mark takes up to three for
/// each round of changes, and a node has two rounds.
const REPEATS: usize = 8;

pub struct Failure {
    pub problem: Problem,
    pub retry: Retry,
}

#[derive(Clone, Copy)]
pub enum Retry {
    Soon,
    /// Rewriting a value that the server will not keep is unlikely to help, and fills its logs. And a step that failed
    /// while its guest was down costs that guest another restart each time.
    Seldom,
}

#[derive(Default)]
struct Record {
    attempts: u32,
    /// Each step that succeeded, with a hash of the differences that it was meant to remove.
    taken: Vec<(String, u64)>,
    waiting_since: Option<Instant>,
}

#[derive(Default)]
pub struct Ledger {
    records: IndexMap<EntryKey, Record, foldhash::fast::RandomState>,
    applied: IndexMap<EntryKey, Entry, foldhash::fast::RandomState>,
    failures: HashMap<EntryKey, Failure>,
}

/// Finds an [`EntryKey`] without making one.
#[derive(Hash)]
struct KeyOf<'e>(&'e Address, &'e str);

impl<'e> KeyOf<'e> {
    fn new(entry: &'e Entry) -> Self {
        Self(&entry.address, &entry.id)
    }
}

impl Equivalent<EntryKey> for KeyOf<'_> {
    fn equivalent(&self, (address, id): &EntryKey) -> bool {
        self.0 == address && self.1 == id
    }
}

fn differences(entry: &Entry) -> u64 {
    let changes = entry.changes.iter().filter(|change| change.goes_ahead()).map(|change| (&change.key, &change.from));
    foldhash::quality::FixedState::default().hash_one((entry.action, changes.collect::<Vec<_>>()))
}

fn is_in_turn(entry: &Entry) -> bool {
    entry.member.as_ref().is_some_and(|member| member.is_in_turn())
}

impl Ledger {
    pub fn attempts(&self, entry: &Entry) -> u32 {
        self.records.get(&KeyOf::new(entry)).map_or(0, |record| record.attempts)
    }

    /// What has settled may drift again, and then the same step is no repeat.
    pub fn keep_records_of(&mut self, objects: &HashSet<Address>) {
        self.records.retain(|(address, _), _| objects.contains(address));
    }

    pub fn forget_places(&mut self) {
        self.applied.values_mut().for_each(Entry::forget_places);
        self.failures.clear();
    }

    /// Of the failures that have not been taken.
    pub fn problems(&self) -> impl Iterator<Item = (EntryKey, Problem)> {
        self.failures.iter().map(|(key, failure)| (key.clone(), failure.problem.clone()))
    }

    pub fn take_failures(&mut self) -> HashMap<EntryKey, Failure> {
        std::mem::take(&mut self.failures)
    }

    /// What stopped halfway is still in the plan, and is reported there.
    pub fn take_applied(&mut self, plan: &Plan, is_finished: bool) -> Vec<Entry> {
        if self.applied.is_empty() {
            return Vec::new();
        }
        let left: foldhash::HashMap<_, _> =
            plan.entries.iter().enumerate().map(|found| ((&found.1.address, &found.1.id), found)).collect();
        let mut done = Vec::with_capacity(self.applied.len());
        for (key, entry) in std::mem::take(&mut self.applied) {
            let is_broken_off = |now: &Entry| {
                entry.action == Action::Rebuild && now.changes.iter().any(|change| change.key == GENERATION)
            };
            // A node that was started again after a failed step halts its rollout too, but has not been changed.
            let has_failed_on_its_change = |now: &Entry| {
                let is_halted = now.member.as_ref().is_some_and(|member| member.has_failed_on_its_change());
                is_halted && entry.action != Action::Destroy && !is_broken_off(now)
            };
            match left.get(&(&key.0, &key.1)).copied() {
                Some((position, now)) if has_failed_on_its_change(now) => done.push((position, entry)),
                Some((_, now)) if is_in_turn(now) => drop(self.applied.insert(key, entry)),
                Some((_, now)) if is_broken_off(now) => {}
                Some((position, now)) if matches!(now.state, State::InSync | State::Held) => {
                    done.push((position, entry))
                }
                Some(_) if is_finished => {}
                Some(_) => drop(self.applied.insert(key, entry)),
                None => done.push((usize::MAX, entry)),
            }
        }
        // All that is left of a turn that was resumed may be its end.
        done.retain(|(_, entry)| entry.action != Action::Update || !entry.changes.is_empty());
        done.sort_by_cached_key(|(position, _)| *position);
        done.into_iter().map(|(_, entry)| entry).collect()
    }

    pub fn fail(&mut self, key: EntryKey, problem: Problem, retry: Retry, history: &mut History) {
        history.failures.insert(key.clone(), problem.clone());
        self.failures.insert(key, Failure { problem, retry });
    }

    /// Says whether any step has come back although it succeeded.
    pub fn give_up_on_unsettled(&mut self, plan: &Plan, busy: &HashSet<Address>, history: &mut History) -> bool {
        let mut found = false;
        for entry in plan.entries.iter().filter(|entry| !busy.contains(&entry.address)) {
            let Some(step) = &entry.step else { continue };
            let Some(record) = self.records.get(&KeyOf::new(entry)) else { continue };
            let same_step = record.taken.iter().filter(|(summary, _)| *summary == step.summary);
            // Upkeep of the mark shows no differences, so only its count can give it away.
            let is_upkeep = entry.member.is_some() && !entry.changes.iter().any(|change| change.goes_ahead());
            let is_repeat = entry.state == State::Pending
                && (!is_upkeep || is_in_turn(entry))
                && same_step.clone().any(|(_, before)| *before == differences(entry));
            if is_repeat || same_step.count() >= REPEATS {
                let going = entry.changes.iter().filter(|change| change.goes_ahead());
                let keys: Vec<_> = going.map(|change| format!("`{}`", change.key)).collect();
                let what = if keys.is_empty() { "it".to_owned() } else { keys.join(", ") };
                let problem = Problem::new(format!(
                    "{what} will not settle: the server accepted \"{}\", but does not show the result",
                    step.summary
                ))
                .hint("declare the value that the server keeps, or list the key under `lifecycle.ignore`");
                self.fail(entry.key(), problem, Retry::Seldom, history);
                found = true;
            }
        }
        found
    }

    /// The objects that are still worth another look.
    pub fn awaited(&mut self, plan: &Plan, busy: &HashSet<Address>) -> Vec<Address> {
        let mut awaited = HashSet::default();
        for entry in &plan.entries {
            let Some(poll) = &entry.poll else {
                // A node may have to wait for its group more than once.
                if entry.member.is_some() && entry.state == State::Pending {
                    self.records.get_mut(&KeyOf::new(entry)).into_iter().for_each(|record| record.waiting_since = None);
                }
                continue;
            };
            let since = self.records.entry(entry.key()).or_default().waiting_since.get_or_insert_with(Instant::now);
            let address = poll.other.as_ref().unwrap_or(&entry.address);
            if since.elapsed() < poll.patience && !busy.contains(address) {
                awaited.insert(address.clone());
            }
        }
        awaited.into_iter().collect()
    }

    /// Makes room for the entries of a batch.
    pub fn expect(&mut self, entries: usize) {
        self.records.reserve(entries);
        self.applied.reserve(entries);
    }

    pub fn record(&mut self, mut entry: Entry, result: Result<(), Error>, history: &mut History) {
        if entry.member.as_ref().is_some_and(|member| member.is_noting_failure) {
            history.noted.insert(entry.key());
            return;
        }
        let summary = entry.step.take().map(|step| step.summary.clone()).unwrap_or_default();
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
            Ok(()) => {
                record.taken.reserve_exact(1);
                record.taken.push((summary, differences(&entry)));
            }
            Err(error) if error.is_passing() && record.attempts + 1 < ATTEMPTS => record.attempts += 1,
            Err(error) => {
                let retry = if entry.is_down_for_step() { Retry::Seldom } else { Retry::Soon };
                self.fail(entry.key(), Problem::new(format!("could not {summary}: {error}")), retry, history);
            }
        }
        // Starting a guest again does not make the change that has failed.
        let only_brings_back = entry.state == State::Failed && entry.finishes_turn;
        let is_change = matches!(entry.state, State::Pending | State::Failed) && entry.action != Action::None;
        if may_have_happened && is_change && !only_brings_back {
            self.note_applied(entry);
        }
    }

    /// A guest that takes a turn is changed in two rounds, and the second may never come.
    fn note_applied(&mut self, mut entry: Entry) {
        let (in_turn, key) = (is_in_turn(&entry), entry.key());
        if entry.member.as_ref().is_some_and(|member| member.work.is_some() || in_turn) {
            let rebuilds = in_turn && entry.action == Action::Rebuild;
            entry.changes.retain(|change| rebuilds || !change.deferred);
            entry.changes.iter_mut().for_each(|change| change.written &= !in_turn);
            if !in_turn && entry.changes.iter().all(|change| !change.goes_ahead()) && !entry.action.changes_owner() {
                return;
            } else if !in_turn && entry.action == Action::Rebuild {
                (entry.action, entry.notes) = (Action::Update, Vec::new());
            }
        }
        match self.applied.get_mut(&key) {
            None => drop(self.applied.insert(key, entry)),
            Some(first) if in_turn && first.action == Action::Update => {
                entry.changes.retain(|change| first.changes.iter().all(|known| known.key != change.key));
                entry.notes.retain(|note| !first.notes.contains(note));
                first.changes.append(&mut entry.changes);
                first.notes.append(&mut entry.notes);
                first.action = if entry.action == Action::Rebuild { entry.action } else { first.action };
            }
            Some(_) => {}
        }
    }
}
