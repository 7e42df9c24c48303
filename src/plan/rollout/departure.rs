//! The way of a node that is to be destroyed while its cluster stays.

use super::member::{Gate, Move, TurnWriter};
use super::rules::{CLUSTER_NOTE, GROUP_NOTE, HOSTNAME_NOTE};
use super::turn::{Phase, Turn};
use super::{Chore, Member, NodeFacts, Precaution, Work};
use crate::base::mark::Mark;
use crate::plan::planner::Planner;
use crate::plan::{Entry, Kind, Scene, State};

impl Planner<'_> {
    /// Puts a turn before the entry's step. When the whole cluster goes there is nothing left to spare, and no turn.
    pub(in crate::plan) fn see_off<K: Kind>(&self, scene: &Scene<K>, live: &K::Live, mark: &Mark, entry: &mut Entry) {
        let Some((machine, (cluster, group))) = K::MACHINE.zip(mark.note(CLUSTER_NOTE).zip(mark.note(GROUP_NOTE)))
        else {
            return;
        };
        let found = self.desired.clusters.iter().find(|known| known.names.iter().any(|name| name == cluster));
        let Some(cluster) = found else { return };
        if mark.creating {
            return;
        }
        let name = mark.resource.split_once('/').map_or("", |(_, name)| name).to_owned();
        let hostname = mark.note(HOSTNAME_NOTE).unwrap_or(&name).to_owned();
        let facts = NodeFacts { name, hostname, id: entry.address.key.to_string(), ..NodeFacts::default() };
        let mut member = Member::new(Some(cluster.place_of(group)), facts, true);
        member.see(machine.vitals(live));
        member.work = Some(Work::Destroy);
        member.turn = Turn::read(mark);
        if entry.state == State::Pending {
            let writer = TurnWriter { scene, live, mark, now: self.occasion.now };
            let precaution = Precaution::new(scene, None, live, mark, self.occasion.now);
            let destroy = || Move::of(super::destroy(precaution.as_ref(), scene, live, None));
            let last_chores = member.chores_after(Chore::Forget);
            let next = match member.turn.map(|turn| turn.phase) {
                None => writer.begin(&member),
                // In `Finish` the node may already have been uncordoned, so it is drained again.
                Some(Phase::Drain | Phase::Finish) => writer.drain(&member),
                Some(_) if member.is_running() => destroy().behind(Gate::Budget),
                Some(phase) if phase == Phase::Discard || last_chores.is_empty() => destroy(),
                Some(_) => writer.note(Some(Phase::Discard), "take it out of its cluster").after(last_chores),
            };
            next.enter(entry, &mut member);
            writer.remember_failure(entry, &mut member, self.occasion.history);
        }
        entry.member = Some(member.into());
    }
}
