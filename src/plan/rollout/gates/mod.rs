//! Looks at each cluster as a whole, and takes the step from every guest whose gate is shut.

mod budget;
mod standing;
mod verdict;

use super::member::Gate;
use super::turn::Phase;
use super::{Closed, NodePhase, Occasion, Probe, RolloutState};
use crate::base::document::Problem;
use crate::plan::{Entry, Plan, Poll, State, World};
use chrono::{DateTime, Utc};
use indexmap::IndexMap;
use standing::{Node, Standing};
use std::time::Duration;

/// One cluster, or one lone guest, that has disruptive work left.
struct Unit<'a> {
    /// In the order of their groups.
    nodes: Vec<Node<'a>>,
    now: DateTime<Utc>,
    closed: Option<Closed>,
    /// A decision hangs on checks that are still to be made, or on a soak.
    is_looking: bool,
}

pub fn guard(plan: &mut Plan, world: &World, Occasion { now, closed, history }: Occasion) {
    let mut units: IndexMap<(bool, String), Vec<&mut Entry>> = IndexMap::new();
    for entry in &mut plan.entries {
        let Some(member) = &entry.member else { continue };
        let name = member.place.as_ref().map_or(&entry.id, |place| &place.cluster).clone();
        units.entry((member.place.is_some(), name)).or_default().push(entry);
    }
    for ((is_cluster, name), entries) in units {
        let has_work = |entry: &&mut Entry| {
            entry.member.as_ref().is_some_and(|member| member.work.is_some() || member.is_in_turn())
        };
        if !entries.iter().any(has_work) {
            continue;
        }
        let mut nodes: Vec<_> = entries.into_iter().filter_map(|entry| Node::new(entry, world, history, now)).collect();
        nodes.sort_by(|one, other| one.group().cmp(&other.group()));
        let mut unit = Unit { nodes, now, closed, is_looking: false };
        unit.guard_turns();
        let obstacle = unit.begin_wave();
        // Whoever looks into a halt wants to know how the rest of the group is.
        if let Some(failed) = unit.nodes.iter().position(|node| node.is_in_turn() && node.has_failed()) {
            unit.watch(unit.group_of(failed));
        }
        let rollout = unit.conclude(name, obstacle);
        plan.probes.extend(unit.probes());
        plan.is_looking |= unit.is_looking;
        if is_cluster {
            plan.rollouts.push(rollout);
        }
        let rolling: Vec<_> = unit.nodes.iter().filter(|node| node.is_in_turn()).map(|node| node.group().0).collect();
        for node in unit.nodes {
            let shows_health = node.is_watched || rolling.contains(&node.group().0);
            node.close(shows_health);
        }
    }
}

impl Unit<'_> {
    fn guard_turns(&mut self) {
        for index in 0..self.nodes.len() {
            let node = &self.nodes[index];
            match node.member.gate {
                _ if node.entry.step.is_none() || node.is_busy => {}
                Gate::Budget => self.guard_budget(index),
                Gate::Health => self.guard_health(index),
                Gate::Open | Gate::Wave => {}
            }
        }
    }

    fn guard_health(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        node.is_watched = true;
        let Some(turn) = node.member.turn.filter(|turn| turn.phase == Phase::Check) else { return };
        // The time in the mark may come from another machine's clock, so one in the future is not believed.
        let since = Some(turn.since).filter(|since| *since <= self.now).unwrap_or_default();
        let rules = node.member.rules.clone();
        let checkup = node.checkup.filter(|checkup| checkup.phase_began == Some(turn.since));
        match (checkup, &node.standing) {
            (Some(checkup), Standing::Healthy) => {
                if node.is_fresh && checkup.healthy_since.is_some_and(|since| checkup.ended >= since + rules.soak) {
                    node.member.phase = Some(NodePhase::Finishing);
                    return;
                }
                node.member.phase = Some(NodePhase::Soaking);
            }
            (Some(checkup), Standing::Unhealthy(why) | Standing::Unknown(why))
                if checkup.ended > since + rules.timeout =>
            {
                let limit = humantime::format_duration(rules.timeout);
                let problem = Problem::new(format!("it did not become healthy within {limit}: it {why}"));
                node.entry.stop(State::Failed, problem.hint(verdict::WAYS_ON));
                // With no patience the pass does not wait for the failed node, but a loop still checks it again soon.
                node.entry.poll = Some(Box::new(Poll { other: None, patience: Duration::ZERO }));
                self.is_looking |= checkup.is_inherited;
                return;
            }
            (Some(_), _) => {}
            (None, _) => {
                node.standing = Standing::Unchecked;
                node.is_due = true;
            }
        }
        node.entry.step = None;
        self.is_looking = true;
    }

    fn state(&self) -> Option<RolloutState> {
        let in_turn = || self.nodes.iter().filter(|node| node.is_in_turn());
        if in_turn().any(Node::has_failed) {
            Some(RolloutState::Halted)
        } else {
            in_turn().any(|node| node.entry.state == State::Pending).then_some(RolloutState::Progressing)
        }
    }

    /// All or none, since each must be fresh at the same moment.
    fn probes(&self) -> Vec<Probe> {
        let watched = || self.nodes.iter().filter(|node| node.is_watched && node.member.vitals.is_some());
        if watched().any(|node| node.is_due) { watched().filter_map(Node::probe).collect() } else { Vec::new() }
    }
}
