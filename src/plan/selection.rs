//! Part of a project. The whole is observed and planned, so that nothing outside the part reads as gone.

use super::{Action, Entry, Plan, State};
use crate::base::document::{Diagnostic, Problem};
use crate::base::words::some_of;
use globset::GlobSet;
use std::collections::{HashMap, HashSet};

#[derive(Clone, Debug)]
pub struct Selection {
    /// The chosen manifests, as `Kind/name`.
    pub manifests: HashSet<String>,
    /// Choose by name alone, and so reach records and orphans too.
    pub patterns: GlobSet,
}

impl Selection {
    fn holds(&self, entry: &Entry) -> bool {
        let mut names = entry.owner.iter().chain([&entry.id]);
        names.any(|name| self.manifests.contains(name) || self.patterns.is_match(name))
    }

    /// Takes the work from what is not selected. It stays in the plan for now, for the sake of what depends on it.
    pub(super) fn guard(&self, entries: &mut [Entry]) {
        for entry in entries.iter_mut().filter(|entry| !self.holds(entry)) {
            entry.step = None;
            entry.poll = None;
            entry.action = Action::None;
            entry.way_back.clear();
            entry.changes.clear();
            // Its health still counts against its group's budget.
            if let Some(member) = &mut entry.member {
                member.work = None;
            }
            if entry.state == State::Pending {
                entry.stop(State::Waiting, Problem::new("it is not selected"));
            }
        }
    }

    /// Leaves only what is selected in a finished plan.
    pub(super) fn narrow(&self, plan: &mut Plan) {
        let others: Vec<_> = plan.entries.extract_if(.., |entry| !self.holds(entry)).collect();
        let differing: Vec<_> = others.iter().filter(|entry| entry.state != State::InSync).collect();
        let by_address: HashMap<_, _> = differing.iter().map(|entry| (&entry.address, &entry.id)).collect();
        for entry in plan.entries.iter_mut().filter(|entry| entry.state == State::Waiting) {
            let awaited = entry.needs.iter().find_map(|need| by_address.get(&need.address));
            if let Some((problem, id)) = entry.problem.as_mut().zip(awaited) {
                problem.hint.get_or_insert_with(|| format!("{id} is not selected; select it too"));
            }
        }
        if !plan.entries.is_empty() {
            plan.outages.retain(|(name, _)| plan.entries.iter().any(|entry| *entry.address.provider == **name));
        }
        if !differing.is_empty() {
            let ids: Vec<&str> = differing.iter().map(|entry| entry.id.as_str()).collect();
            let message = format!("these were not selected, and may differ from the manifests: {}", some_of(&ids, 3));
            plan.warnings.push(Diagnostic::warning(None, Problem::new(message)));
        }
    }
}
