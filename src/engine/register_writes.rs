//! When a pass writes its registers.

use super::backlog::Position;
use crate::plan::register::{RegisterWrite, Urgency};
use crate::plan::{Address, Entry, Plan};
use std::collections::{HashMap, HashSet};
use std::time::Duration;
use tokio::time::Instant;

/// While other work goes on, new objects are gathered for this long. Entering each by itself would make the cost of
/// creating many grow with the square of their number. One that vanishes before it is entered is created again.
const GATHERING: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct RegisterWrites {
    /// Since when each register has had a write that could wait.
    waiting_since: HashMap<Address, Instant>,
    /// The serial that each register's last successful write replaced.
    replaced: HashMap<Address, Option<u64>>,
}

fn replaced_by(entry: &Entry) -> Option<Option<u64>> {
    Some(entry.step.as_ref()?.operation.downcast_ref::<RegisterWrite>()?.replaces)
}

impl RegisterWrites {
    /// The writes of this plan that should start now.
    pub fn due(&mut self, plan: &Plan, has_other_work: bool) -> Vec<Position> {
        let with_step = plan.entries.iter().filter(|entry| entry.step.is_some());
        let providers_with_steps: HashSet<&str> = with_step.map(|entry| &*entry.address.provider).collect();
        let mut due = Vec::new();
        for (index, write) in plan.register_writes.iter().enumerate() {
            let since = self.waiting_since.entry(write.entry.address.clone()).or_insert_with(Instant::now);
            let is_gathered = since.elapsed() >= GATHERING;
            let can_wait = match write.urgency {
                Urgency::AfterSteps => !is_gathered || providers_with_steps.contains(&*write.entry.address.provider),
                Urgency::Soon => !is_gathered,
                Urgency::Now => false,
            };
            if !can_wait || !has_other_work {
                due.push(Position::RegisterWrite(index));
            }
        }
        due
    }

    /// For any entry whose step has succeeded.
    pub fn note_written(&mut self, entry: &Entry) {
        if let Some(replaced) = replaced_by(entry) {
            self.waiting_since.remove(&entry.address);
            self.replaced.insert(entry.address.clone(), replaced);
        }
    }

    /// For a new survey. Between two of them, someone may rightly have put a register back.
    pub fn forget_written(&mut self) {
        self.replaced.clear();
    }

    /// A write that has succeeded, and is planned again from the very register that it replaced.
    pub fn not_kept<'p>(&self, plan: &'p Plan, busy: &HashSet<Address>) -> Option<&'p Entry> {
        let mut idle =
            plan.register_writes.iter().map(|write| &write.entry).filter(|entry| !busy.contains(&entry.address));
        idle.find(|entry| self.replaced.get(&entry.address).copied() == replaced_by(entry))
    }
}
