//! Which nodes a group can spare.

use super::super::member::Gate;
use super::Unit;
use super::standing::{Node, Standing};
use crate::document::Problem;
use crate::plan::{Poll, State};
use std::ops::Range;

/// Why no wave begins.
pub enum Blocker {
    Window,
    /// A node is not healthy, which may pass, or cannot take its turn.
    Node {
        problem: Problem,
        may_pass: bool,
    },
}

impl Unit<'_> {
    pub(super) fn group_of(&self, index: usize) -> Range<usize> {
        let group = self.nodes[index].group();
        self.nodes.partition_point(|node| node.group() < group)
            ..self.nodes.partition_point(|node| node.group() <= group)
    }

    pub(super) fn budget(&self, group: Range<usize>) -> usize {
        let nodes = &self.nodes[group];
        let strength = nodes.iter().filter(|node| node.standing != Standing::Spare).count();
        nodes.first().map_or(1, |node| node.member.rules.max_unavailable.of(strength))
    }

    /// Says whether the group's health is known well enough to act on.
    pub(super) fn watch(&mut self, group: Range<usize>) -> bool {
        self.nodes[group.clone()].iter_mut().for_each(|node| node.is_watched = true);
        let resting = || self.nodes[group.clone()].iter().filter(|node| !node.is_busy);
        self.is_looking |= resting().any(Node::is_unchecked);
        resting().all(|node| node.is_fresh)
    }

    fn exhausted(&self, group: Range<usize>) -> Problem {
        let nodes = &self.nodes[group];
        let mut ailing = nodes.iter().filter_map(|node| Some((node, node.ailment()?)));
        let Some((node, why)) = ailing.next() else { return Problem::new("its group can spare no more nodes") };
        let others = Some(ailing.count()).filter(|others| *others > 0).map(|others| format!(" (and {others} more)"));
        Problem::new(format!("the rollout waits for {}{}, which {why}", node.name(), others.unwrap_or_default())).hint(
            format!(
                "mend that node, declare it `power: stopped`, or raise `maxUnavailable` ({})",
                node.member.rules.max_unavailable
            ),
        )
    }

    /// A drain may take long, so the budget is counted again before each step that disturbs a node.
    pub(super) fn guard_budget(&mut self, index: usize) {
        let group = self.group_of(index);
        let is_known = self.watch(group.clone());
        let rank = |index: usize| (self.nodes[index].member.turn.map(|turn| turn.phase), std::cmp::Reverse(index));
        let is_down = |other: &usize| {
            let node = &self.nodes[*other];
            *other != index && (node.ailment().is_some() || node.is_busy || rank(*other) > rank(index))
        };
        let is_spared =
            self.nodes[index].costs_nothing() || group.clone().filter(is_down).count() < self.budget(group.clone());
        let is_for_good = self.nodes[group.clone()].iter().any(|node| node.ailment().is_some() && !node.is_in_turn());
        if !is_spared && is_for_good {
            let problem = self.exhausted(group);
            let node = &mut self.nodes[index];
            node.entry.stop(State::Waiting, problem);
            node.entry.poll = Some(Poll { other: None, patience: node.member.rules.timeout });
            node.is_stalled = true;
        } else if !is_spared || !is_known {
            self.nodes[index].entry.step = None;
            self.is_looking |= is_spared;
        }
    }

    /// Leaves their steps to the nodes of the next wave, if one may begin.
    pub(super) fn begin_wave(&mut self) -> Option<Blocker> {
        let chosen = self.choose_wave();
        for (index, node) in self.nodes.iter_mut().enumerate().filter(|(_, node)| node.member.gate == Gate::Wave) {
            node.is_admitted = chosen.as_ref().is_ok_and(|wave| wave.contains(&index));
            node.entry.step = node.entry.step.take().filter(|_| node.is_admitted);
        }
        chosen.err()
    }

    fn choose_wave(&mut self) -> Result<Vec<usize>, Blocker> {
        let stalled = self.nodes.iter().position(|node| node.is_stalled);
        let is_under_way = self.nodes.iter().any(|node| node.is_in_turn() && !node.is_stalled);
        let Some(last) = self.nodes.iter().rposition(Node::is_queued).filter(|_| !is_under_way) else {
            return Ok(Vec::new());
        };
        if self.closed.is_some() {
            return Err(Blocker::Window);
        }
        // A node that cannot be seen may have work left, or be in its turn.
        let is_open = |node: &Node| node.is_queued() || node.entry.state == State::Unknown;
        let group = self.group_of(stalled.or_else(|| self.nodes.iter().position(is_open)).unwrap_or(last));
        let is_known = self.watch(group.clone());
        let nodes = &self.nodes;
        let queued = || group.clone().filter(|index| nodes[*index].is_queued());
        // What disturbs nothing is quick, and waiting for it keeps the order that the plan showed.
        if queued().any(|index| nodes[index].entry.step.is_some() && nodes[index].member.gate != Gate::Wave) {
            return Ok(Vec::new());
        }
        let mut ready: Vec<usize> = queued().filter(|index| nodes[*index].entry.step.is_some()).collect();
        if ready.is_empty() {
            return self.without_candidates(group);
        }
        ready.sort_by_key(|index| (!nodes[*index].costs_nothing(), nodes[*index].ailment().is_none()));
        let (budget, mut wave) = (self.budget(group.clone()), Vec::new());
        let mut down = nodes[group.clone()].iter().filter(|node| node.ailment().is_some()).count();
        for index in ready {
            let node = &nodes[index];
            let afterwards = down + usize::from(node.ailment().is_none() && !node.costs_nothing());
            if wave.len() < budget && (node.costs_nothing() || stalled.is_none() && afterwards <= budget) {
                wave.push(index);
                down = afterwards;
            }
        }
        if wave.is_empty() {
            return Err(Blocker::Node { problem: self.exhausted(group), may_pass: true });
        }
        self.is_looking |= !is_known;
        Ok(if is_known { wave } else { Vec::new() })
    }

    fn without_candidates(&self, group: Range<usize>) -> Result<Vec<usize>, Blocker> {
        let open =
            || self.nodes[group.clone()].iter().filter(|node| node.is_queued() || node.entry.state == State::Unknown);
        let stuck = open().find_map(|node| Some((node, node.entry.problem.as_ref()?)));
        match stuck.filter(|_| open().all(|node| node.entry.state != State::Pending)) {
            Some((node, why)) => {
                let problem = Problem::new(format!("the rollout waits for {}: {}", node.name(), why.message));
                Err(Blocker::Node { problem, may_pass: false })
            }
            None => Ok(Vec::new()),
        }
    }
}
