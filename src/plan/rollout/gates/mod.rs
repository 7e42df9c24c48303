//! Looks at each cluster as a whole, and takes the step from every guest whose gate is shut.

mod budget;
mod standing;
mod verdict;

use super::health::not_healthy_in_time;
use super::member::Gate;
use super::turn::Phase;
use super::{Closed, Halt, Halts, NodePhase, Occasion, Probe, RolloutState};
use crate::plan::{Action, Entry, History, Plan, Poll, State, World};
use indexmap::IndexMap;
use standing::{Node, Standing};
use std::time::Duration;

/// One cluster, or one lone guest, that has disruptive work left.
struct Unit<'a> {
    /// In the order of their groups.
    nodes: Vec<Node<'a>>,
    /// Set if it keeps a change from the nodes, or takes it back.
    halt: Option<&'a Halt>,
    closed: Option<Closed>,
    /// A decision hangs on checks that are still to be made, or on a soak.
    is_looking: bool,
}

pub fn guard(plan: &mut Plan, world: &World, halts: &Halts, Occasion { closed, history, .. }: Occasion) {
    let mut units: IndexMap<String, Vec<&mut Entry>> = IndexMap::new();
    for entry in &mut plan.entries {
        let Some(member) = &entry.member else { continue };
        let name = member.place.as_ref().map_or(&entry.id, |place| &place.cluster).clone();
        units.entry(name).or_default().push(entry);
    }
    for (name, entries) in units {
        let members = || entries.iter().filter_map(|entry| entry.member.as_deref());
        let halt = halts.of_unit(&name).filter(|halt| halt.withholds());
        if halt.is_none() && !members().any(|member| member.work.is_some() || member.is_in_turn()) {
            wrap_up(entries, history);
            continue;
        }
        let is_reported = members().any(|member| member.place.is_some() || member.has_own_rules);
        let mut nodes: Vec<_> = entries.into_iter().filter_map(|entry| Node::new(entry, world, history)).collect();
        // The last to be changed goes back first, so that no worker is ever ahead of its control plane.
        if halt.is_some_and(|halt| halt.rolls_back) {
            nodes.reverse();
            for node in &mut nodes {
                node.rank = usize::MAX - node.rank;
            }
        }
        nodes.sort_by(|one, other| one.group().cmp(&other.group()));
        let mut unit = Unit { nodes, halt, closed, is_looking: false };
        unit.guard_turns();
        let obstacle = unit.begin_wave();
        // Whoever looks into a halt wants to know how the rest of the group is.
        if let Some(failed) = unit.nodes.iter().position(|node| node.is_in_turn() && node.has_failed()) {
            unit.watch(unit.group_of(failed));
        }
        let rollout = unit.conclude(name, obstacle);
        plan.probes.extend(unit.probes());
        plan.is_looking |= unit.is_looking;
        if is_reported {
            plan.rollouts.push(rollout);
        }
        let rolling: Vec<_> = unit.nodes.iter().filter(|node| node.is_in_turn()).map(|node| node.group().0).collect();
        for node in unit.nodes {
            let shows_health = node.is_watched || rolling.contains(&node.group().0);
            node.close(shows_health);
        }
    }
}

/// For a cluster in which no node has a turn to come. A node may still have one if it cannot be seen or rebuilt yet, or if
/// it comes back from a backup or a conflict.
fn wrap_up(entries: Vec<&mut Entry>, history: &History) {
    let may_have_turn = |entry: &&mut Entry| {
        matches!(entry.state, State::Unknown | State::Missing | State::Conflict)
            || history.turning.contains(&entry.address)
            || entry.member.as_ref().is_some_and(|member| member.is_held_back)
    };
    if entries.iter().any(may_have_turn) {
        return;
    }
    for entry in entries {
        let Some(wrap_up) = entry.member.as_mut().and_then(|member| member.wrap_up.take()) else { continue };
        if !matches!(entry.state, State::InSync | State::Held) || entry.on_hold {
            continue;
        }
        if let Some(failure) = history.failures.get(&entry.key()) {
            entry.stop(State::Failed, failure.problem.clone());
            continue;
        }
        entry.step = Some(wrap_up.step);
        if wrap_up.destroys_kept_disk {
            entry.state = State::Pending;
            entry.action = Action::Update;
            entry.problem = None;
            entry
                .notes
                .push("its rollout has ended, so the boot disk that was kept for a rollback is destroyed".into());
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
            (Some(checkup), Standing::Unhealthy(why) | Standing::Unknown(why)) if checkup.is_past(rules.timeout) => {
                node.entry.stop(State::Failed, not_healthy_in_time(why, &rules).hint(verdict::WAYS_ON));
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
