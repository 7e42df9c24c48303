//! Rules that look at the finished plan as a whole and hold steps back.

use super::rollout::{Closed, failure_prefix};
use super::{Action, Address, Entry, EntryKey, Policy, Selection, State};
use crate::base::document::Problem;
use std::collections::{HashMap, HashSet};

#[derive(Clone, Debug)]
pub struct FailedStep {
    /// The step's [`super::Step::summary`].
    pub summary: String,
    pub problem: Problem,
    /// The server accepted it, and does not show the result.
    pub is_unsettled: bool,
}

impl FailedStep {
    /// For an entry whose step has come back although it succeeded.
    pub fn unsettled(entry: &Entry, problem: Problem) -> Self {
        let summary = entry.step.as_ref().map(|step| step.summary.clone()).unwrap_or_default();
        Self { summary, problem, is_unsettled: true }
    }

    pub fn refused(summary: String, cause: impl std::fmt::Display) -> Self {
        let problem = Problem::new(format!("{} {cause}", failure_prefix(&summary)));
        Self { summary, problem, is_unsettled: false }
    }
}

/// What the pass so far adds to the manifests and the observations.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// What must not be tried again for now, and why.
    pub failures: HashMap<EntryKey, FailedStep>,
    /// What this pass has begun to delete.
    pub deleted: HashSet<EntryKey>,
    /// When a person approved a plan: the deletions that it showed.
    pub approved_deletions: Option<HashSet<EntryKey>>,
    /// When a person asked for only part of the project.
    pub selection: Option<Selection>,
    /// Guests whose failure this pass has tried to record in their mark.
    pub noted: HashSet<EntryKey>,
    /// Guests for which a step of their turn is under way.
    pub turning: HashSet<Address>,
}

pub fn apply(entries: &mut [Entry], policy: &Policy, history: &History, closed: Option<Closed>) {
    if let Some(selection) = &history.selection {
        selection.guard(entries);
    }
    let deletes = |entry: &Entry| entry.action.removes() && matches!(entry.state, State::Pending | State::Waiting);
    let further = entries.iter().filter(|entry| deletes(entry) && !history.deleted.contains(&entry.key()));
    let deletions = history.deleted.len() + further.count();
    for entry in entries {
        if entry.state == State::InSync && entry.step.is_none() {
            continue;
        }
        let member = entry.member.as_deref();
        let is_in_turn = member.is_some_and(|member| member.is_in_turn());
        // Suspending must not leave a node stopped or cordoned.
        if policy.suspend && !entry.is_recovering() {
            entry.step = None;
            if matches!(entry.state, State::Pending | State::Waiting) {
                entry.stop(
                    State::Held,
                    Problem::new("the project is suspended").hint("remove `suspend` from trueup.yaml"),
                );
            }
        } else if deletes(entry) && deletions > policy.max_deletes && !is_in_turn {
            let problem =
                Problem::new(format!("{deletions} deletions are more than `maxDeletes` ({})", policy.max_deletes))
                    .hint(format!("if they are meant, set `maxDeletes: {deletions}` in trueup.yaml"));
            entry.stop(State::Held, problem);
        } else if deletes(entry)
            && history.approved_deletions.as_ref().is_some_and(|shown| !shown.contains(&entry.key()))
        {
            entry.stop(State::Held, Problem::new("this was not in the plan that was approved").hint("apply again"));
        } else if let Some(closed) = closed
            && deletes(entry)
            && entry.action == Action::Destroy
            && !is_in_turn
        {
            entry.stop(State::Held, closed.problem());
        } else if !history.failures.is_empty()
            && let Some(failure) = history.failures.get(&entry.key())
            && !member.is_some_and(|member| member.is_noting_failure)
            && (entry.step.is_some() || matches!(entry.state, State::Pending | State::Waiting | State::Held))
        {
            entry.stop(State::Failed, failure.problem.clone());
        }
    }
}
