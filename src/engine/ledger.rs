//! What a pass has tried and done for each object.

use crate::base::document::Problem;
use crate::net::Error;
use crate::plan::rollout::{BOOT_DISK, GENERATION};
use crate::plan::{Action, Address, Entry, EntryKey, FailedStep, History, Plan, State};
use indexmap::IndexMap;
use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use tokio::time::Instant;

/// How often one object's steps may fail for a passing reason in one pass.
const ATTEMPTS: u32 = 5;
/// How often a step may succeed under one summary, however the differences shift. A mark takes up to three for
/// each round of changes, and a node has two rounds.
const REPEATS: usize = 8;

pub struct Failure {
    pub step: FailedStep,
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
struct Tries {
    attempts: u32,
    /// Each step that succeeded, with a hash of the differences that it was meant to remove.
    taken: Vec<(String, u64)>,
    waiting_since: Option<Instant>,
}

#[derive(Default)]
pub struct Ledger {
    /// By address, and then by the entry's id.
    tries: HashMap<Address, HashMap<String, Tries>>,
    applied: IndexMap<EntryKey, Entry>,
    failures: HashMap<EntryKey, Failure>,
}

fn differences(entry: &Entry) -> u64 {
    let mut hasher = DefaultHasher::new();
    entry.action.hash(&mut hasher);
    for change in entry.changes.iter().filter(|change| change.goes_ahead()) {
        (&change.key, &change.from).hash(&mut hasher);
    }
    hasher.finish()
}

fn is_in_turn(entry: &Entry) -> bool {
    entry.member.as_ref().is_some_and(|member| member.is_in_turn())
}

impl Ledger {
    fn tries_of(&self, entry: &Entry) -> Option<&Tries> {
        self.tries.get(&entry.address)?.get(&entry.id)
    }

    fn tries_mut(&mut self, entry: &Entry) -> &mut Tries {
        self.tries.entry(entry.address.clone()).or_default().entry(entry.id.clone()).or_default()
    }

    pub fn attempts(&self, entry: &Entry) -> u32 {
        self.tries_of(entry).map_or(0, |tries| tries.attempts)
    }

    /// What has settled may drift again, and then the same step is no repeat.
    pub fn keep_records_of(&mut self, objects: &HashSet<Address>) {
        self.tries.retain(|address, _| objects.contains(address));
    }

    pub fn forget_places(&mut self) {
        for entry in self.applied.values_mut() {
            entry.forget_places();
        }
        self.failures.clear();
    }

    /// Of the failures that have not been taken.
    pub fn failed_steps(&self) -> impl Iterator<Item = (EntryKey, FailedStep)> {
        self.failures.iter().map(|(key, failure)| (key.clone(), failure.step.clone()))
    }

    pub fn take_failures(&mut self) -> HashMap<EntryKey, Failure> {
        std::mem::take(&mut self.failures)
    }

    /// What stopped halfway is still in the plan, and is reported there.
    pub fn take_applied(&mut self, plan: &Plan, is_finished: bool) -> Vec<Entry> {
        if self.applied.is_empty() {
            return Vec::new();
        }
        let left: HashMap<_, _> =
            plan.entries.iter().enumerate().map(|found| ((&found.1.address, &found.1.id), found)).collect();
        let mut done = Vec::with_capacity(self.applied.len());
        for (key, entry) in std::mem::take(&mut self.applied) {
            let is_broken_off = |now: &Entry| {
                entry.action == Action::Rebuild
                    && now.changes.iter().any(|change| [GENERATION, BOOT_DISK].contains(&&*change.key))
            };
            // A node that was started again after a failed step halts its rollout too, but has not been changed.
            let has_failed_on_its_change = |now: &Entry| {
                let is_halted = now.member.as_ref().is_some_and(|member| member.has_failed_on_its_change());
                is_halted && entry.action != Action::Destroy && !is_broken_off(now)
            };
            match left.get(&(&key.0, &key.1)).copied() {
                Some((_, now)) if now.member.as_ref().is_some_and(|member| member.is_rolled_back()) => {}
                Some((position, now)) if has_failed_on_its_change(now) => done.push((position, entry)),
                Some((_, now)) if is_in_turn(now) => {
                    self.applied.insert(key, entry);
                }
                Some((_, now)) if is_broken_off(now) => {}
                Some((position, now)) if matches!(now.state, State::InSync | State::Held) => {
                    done.push((position, entry))
                }
                Some(_) if is_finished => {}
                Some(_) => {
                    self.applied.insert(key, entry);
                }
                None => done.push((usize::MAX, entry)),
            }
        }
        // All that is left of a turn that was resumed may be its end.
        done.retain(|(_, entry)| entry.action != Action::Update || !entry.changes.is_empty());
        done.sort_by_cached_key(|(position, _)| *position);
        done.into_iter().map(|(_, entry)| entry).collect()
    }

    pub fn fail(&mut self, key: EntryKey, step: FailedStep, retry: Retry, history: &mut History) {
        history.failures.insert(key.clone(), step.clone());
        self.failures.insert(key, Failure { step, retry });
    }

    /// Says whether any step has come back although it succeeded.
    pub fn give_up_on_unsettled(&mut self, plan: &Plan, busy: &HashSet<Address>, history: &mut History) -> bool {
        let mut found = false;
        for entry in plan.entries.iter().filter(|entry| !busy.contains(&entry.address)) {
            if let Some(problem) = self.why_unsettled(entry) {
                self.fail(entry.key(), FailedStep::unsettled(entry, problem), Retry::Seldom, history);
                found = true;
            }
        }
        found
    }

    /// `None` unless the entry's step has succeeded before, and has not had its effect.
    pub fn why_unsettled(&self, entry: &Entry) -> Option<Problem> {
        let step = entry.step.as_ref()?;
        let same_step = self.tries_of(entry)?.taken.iter().filter(|(summary, _)| *summary == step.summary);
        // Upkeep of the mark shows no differences, so only its count can give it away.
        let is_upkeep = entry.member.is_some() && !entry.changes.iter().any(|change| change.goes_ahead());
        let is_repeat = entry.state == State::Pending
            && (!is_upkeep || is_in_turn(entry))
            && same_step.clone().any(|(_, before)| *before == differences(entry));
        if !is_repeat && same_step.count() < REPEATS {
            return None;
        }
        let going = entry.changes.iter().filter(|change| change.goes_ahead());
        let keys: Vec<_> = going.map(|change| format!("`{}`", change.key)).collect();
        let what = if keys.is_empty() { "it".to_owned() } else { keys.join(", ") };
        let summary = &step.summary;
        let message = format!(
            "{what} still differs after it was written: the server accepted the step \"{summary}\", but does \
                 not show the result"
        );
        Some(
            Problem::new(message)
                .hint("declare the value that the server keeps, or list the key under `lifecycle.ignore`"),
        )
    }

    /// The objects that are still worth another look.
    pub fn awaited(&mut self, plan: &Plan, busy: &HashSet<Address>) -> Vec<Address> {
        let mut awaited = HashSet::new();
        for entry in &plan.entries {
            let Some(poll) = &entry.poll else {
                // A node may have to wait for its group more than once.
                if entry.member.is_some() && entry.state == State::Pending && self.tries_of(entry).is_some() {
                    self.tries_mut(entry).waiting_since = None;
                }
                continue;
            };
            let since = self.tries_mut(entry).waiting_since.get_or_insert_with(Instant::now);
            let address = poll.other.as_ref().unwrap_or(&entry.address);
            if since.elapsed() < poll.patience && !busy.contains(address) {
                awaited.insert(address.clone());
            }
        }
        awaited.into_iter().collect()
    }

    pub fn record(&mut self, mut entry: Entry, result: Result<(), Error>, history: &mut History) {
        if let Some(member) = entry.member.as_ref().filter(|member| member.is_noting_failure) {
            history.noted.insert(entry.key());
            if result.is_ok() && member.is_about_to_roll_back {
                history.failures.remove(&entry.key());
                self.failures.remove(&entry.key());
            }
            // What follows a halt takes the steps of the turn a second time.
            self.tries_mut(&entry).taken.clear();
            return;
        }
        if result.is_ok() && !history.noted.is_empty() && !history.failures.contains_key(&entry.key()) {
            history.noted.remove(&entry.key());
        }
        let summary = entry.step.take().map(|step| step.summary.clone()).unwrap_or_default();
        if result.is_ok() && entry.action == Action::Destroy {
            // Losing a part changes the whole, whose mark is then rightly written once more.
            for (id, tries) in self.tries.get_mut(&entry.address).into_iter().flatten() {
                if *id != entry.id {
                    tries.taken.clear();
                }
            }
        }
        let tries = self.tries_mut(&entry);
        tries.waiting_since = None;
        let may_have_happened = matches!(result, Ok(()) | Err(Error::OutcomeUnknown(_)));
        match result {
            Ok(()) => tries.taken.push((summary, differences(&entry))),
            Err(error) if error.is_passing() && tries.attempts + 1 < ATTEMPTS => tries.attempts += 1,
            Err(error) => {
                let retry = if entry.is_down_for_step() { Retry::Seldom } else { Retry::Soon };
                self.fail(entry.key(), FailedStep::refused(summary, error), retry, history);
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
            for change in &mut entry.changes {
                change.written &= !in_turn;
            }
            if !in_turn && entry.changes.iter().all(|change| !change.goes_ahead()) && !entry.action.changes_owner() {
                return;
            } else if !in_turn && entry.action == Action::Rebuild {
                entry.action = Action::Update;
                entry.notes.clear();
            }
        }
        if let Some(first) = self.applied.get_mut(&key)
            && entry.backup.is_some()
        {
            first.backup.clone_from(&entry.backup);
        }
        match self.applied.get_mut(&key) {
            None => {
                self.applied.insert(key, entry);
            }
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
