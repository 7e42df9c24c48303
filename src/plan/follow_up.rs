//! Plans one guest again after its step, without planning the rest of the project.
//!
//! A new guest takes half a dozen steps. If each of them cost a whole plan, creating many guests would cost the square of
//! their number. Most of those steps depend on the guest alone, and on things that the last whole plan has worked out
//! already. Wherever that may not hold, there is no follow-up, and the guest waits for the next whole plan.

use super::addresses::AddressQueue;
use super::consent::Consents;
use super::planner::Planner;
use super::register::{Clearance, Memory};
use super::rollout::{Bootstraps, Closed, Halts, Occasion};
use super::{Address, AnyKind, Desired, Entry, History, Need, Plan, Policy, Resource, State, Until, World, guards};
use chrono::{DateTime, Utc};
use indexmap::IndexMap;
use std::collections::HashMap;
use std::fmt;
use std::sync::OnceLock;

/// What a whole plan has worked out, and its follow-ups use again.
pub struct Groundwork {
    pub(super) memory: Memory,
    pub(super) bootstraps: Bootstraps,
    pub(super) halts: Halts,
    /// See [`AnyKind::adjusted`].
    pub(super) adjusted: HashMap<Address, Resource>,
    /// Worked out when the first guest needs it, which none does in an idle pass.
    pub(super) address_queue: OnceLock<AddressQueue>,
    /// The position of each address's entry in the plan. `None` where it has several, as a guest with an orphaned disk has.
    positions: OnceLock<HashMap<Address, Option<usize>>>,
}

impl Groundwork {
    pub(super) fn new(
        kinds: &[&dyn AnyKind],
        desired: &Desired,
        world: &World,
        memory: Memory,
        bootstraps: Bootstraps,
    ) -> Self {
        let halts = Halts::new(kinds, desired, world, &memory);
        let adjusted = kinds.iter().flat_map(|kind| kind.adjusted(desired, world, &halts));
        let adjusted = adjusted.map(|resource| (resource.address.clone(), resource)).collect();
        Self { memory, bootstraps, halts, adjusted, address_queue: OnceLock::new(), positions: OnceLock::new() }
    }
}

impl fmt::Debug for Groundwork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Groundwork").finish_non_exhaustive()
    }
}

pub struct FollowUp {
    /// Of the entry in the plan that it replaces.
    pub position: usize,
    /// It has a step, and is what a whole plan would have for the guest.
    pub entry: Entry,
}

impl Plan {
    /// `desired` is what this plan was made from. No register may have been read again since.
    pub fn follow_up(
        &self,
        kinds: &[&dyn AnyKind],
        address: &Address,
        desired: &Desired,
        world: &World,
        history: &History,
        now: DateTime<Utc>,
    ) -> Option<FollowUp> {
        let groundwork = self.groundwork.as_deref()?;
        let position = self.position_of(address)?;
        let resource = desired.at(address)?;
        let kind = kinds.iter().find(|kind| kind.name() == address.kind && kind.is_guest())?;

        // Whether a bootstrap is due, or may run, hangs on all the nodes of the cluster.
        if groundwork.bootstraps.is_due_for(resource) {
            return None;
        }

        let closed = Closed::at(&desired.policy.windows, now);
        let occasion = Occasion { now, closed, history };
        // The lists in `trueup.yaml` concern a declared guest only through its disks. A disk that they could name has an
        // entry of its own, and then there is no follow-up.
        let (no_lists, nothing_derived) = (Policy::default(), IndexMap::new());
        let consents = Consents::new(&no_lists);
        let mut planner = Planner::new(kinds, desired, world, occasion, &nothing_derived, consents, groundwork);
        kind.plan_alone(&mut planner, resource);
        // The next whole plan asks for the same amendments again.
        groundwork.memory.discard_amendments(address);

        let mut entries = planner.entries;
        guards::apply(&mut entries, &desired.policy, history, closed);
        let [entry] = <[Entry; 1]>::try_from(entries).ok()?;
        self.is_independent(&entry).then_some(FollowUp { position, entry })
    }

    fn position_of(&self, address: &Address) -> Option<usize> {
        let positions = self.groundwork.as_ref()?.positions.get_or_init(|| {
            let mut positions = HashMap::new();
            for (position, entry) in self.entries.iter().enumerate() {
                positions.entry(entry.address.clone()).and_modify(|known| *known = None).or_insert(Some(position));
            }
            positions
        });
        *positions.get(address)?
    }

    /// Whether the entry has a step which none of the gates that look at the whole plan could take away.
    fn is_independent(&self, entry: &Entry) -> bool {
        let is_in_rollout = entry.member.as_ref().is_some_and(|member| {
            let has_rollout = self.rollouts.iter().any(|rollout| rollout.cluster == member.facts.cluster);
            has_rollout || member.work.is_some() || member.is_in_turn()
        });
        let involves_register = !matches!(entry.clearance, Clearance::Granted) || entry.restored.is_some();
        entry.step.is_some()
            && !entry.action.removes()
            && !is_in_rollout
            && !involves_register
            && entry.needs.iter().all(|need| self.is_met_for_good(need))
    }

    fn is_met_for_good(&self, need: &Need) -> bool {
        let Some(position) = self.position_of(&need.address) else { return false };
        let other = &self.entries[position];
        matches!(need.until, Until::Exists | Until::Settled) && other.exists && other.state == State::InSync
    }
}
