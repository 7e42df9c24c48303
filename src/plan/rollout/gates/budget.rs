//! Which nodes a group can spare.

use super::super::member::Gate;
use super::Unit;
use super::standing::{Node, Standing};
use crate::base::document::Problem;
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
        for node in &mut self.nodes[group.clone()] {
            node.is_watched = true;
        }
        let resting = || self.nodes[group.clone()].iter().filter(|node| !node.is_busy);
        self.is_looking |= resting().any(Node::is_unchecked);
        resting().all(|node| node.is_fresh)
    }

    /// Whether a node may go whatever the budget, since it serves nobody. A failed check can be the check's fault, so it
    /// does not count while nodes that are certainly out fill the budget, unless this turn has broken the node.
    fn is_free(&self, index: usize) -> bool {
        let (node, group) = (&self.nodes[index], self.group_of(index));
        let is_out = |other: &&Node| other.ailment().is_some() && !other.member.is_running();
        let is_certain = !node.member.is_running() || node.member.turn.is_some_and(|turn| turn.booted.is_some());
        node.costs_nothing()
            && (is_certain || self.nodes[group.clone()].iter().filter(is_out).count() < self.budget(group))
    }

    fn exhausted(&self, group: Range<usize>) -> Problem {
        let nodes = &self.nodes[group];
        let mut ailing: Vec<_> = nodes.iter().filter_map(|node| Some((node, node.ailment()?))).collect();
        ailing.sort_by_key(|(node, _)| node.member.is_running());
        let mut ailing = ailing.into_iter();
        let Some((node, why)) = ailing.next() else {
            return Problem::new("as many nodes of its group are out of service as `maxUnavailable` allows");
        };
        let others = Some(ailing.count()).filter(|others| *others > 0).map(|others| format!(" (and {others} more)"));
        Problem::new(format!("the rollout waits for {}{}, which {why}", node.name(), others.unwrap_or_default())).hint(
            format!(
                "repair that node; if its group can do without it, declare it `power: stopped` or raise \
                 `maxUnavailable` ({})",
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
        let is_spared = self.is_free(index) || group.clone().filter(is_down).count() < self.budget(group.clone());
        let is_for_good = self.nodes[group.clone()].iter().any(|node| node.ailment().is_some() && !node.is_in_turn());
        if !is_spared && is_for_good {
            let problem = self.exhausted(group);
            let node = &mut self.nodes[index];
            node.entry.stop(State::Waiting, problem);
            node.entry.poll = Some(Box::new(Poll { other: None, patience: node.member.rules.timeout }));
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
            if !node.is_admitted {
                node.entry.step = None;
            }
        }
        chosen.err()
    }

    fn choose_wave(&mut self) -> Result<Vec<usize>, Blocker> {
        let stalled = self.nodes.iter().position(|node| node.is_stalled);
        let is_under_way = self.nodes.iter().any(|node| node.is_in_turn() && !node.is_stalled);
        if is_under_way {
            return Ok(Vec::new());
        }
        let Some(last) = self.nodes.iter().rposition(Node::is_queued) else {
            return Ok(Vec::new());
        };
        if self.closed.is_some() {
            return Err(Blocker::Window);
        }
        let group = self.group_of(stalled.or_else(|| self.nodes.iter().position(Node::has_work_left)).unwrap_or(last));
        // A rollback takes the groups in reverse, and a control plane need not wait for its workers.
        let are_earlier_known =
            self.halt.is_some_and(|halt| halt.rolls_back) || self.check_groups_before(group.start)?;
        let is_known = self.watch(group.clone()) && are_earlier_known;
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
            if wave.len() < budget && (self.is_free(index) || stalled.is_none() && afterwards <= budget) {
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

    /// Workers are not restarted under a control plane that is down. Says whether that is known well enough to act on.
    fn check_groups_before(&mut self, end: usize) -> Result<bool, Blocker> {
        let (mut start, mut is_known) = (0, true);
        while start < end {
            let group = self.group_of(start);
            let has_checks = !self.nodes[start].member.rules.checks.is_empty();
            if has_checks {
                is_known &= self.watch(group.clone());
            }
            let counted = || self.nodes[group.clone()].iter().filter(|node| node.standing != Standing::Spare);
            let is_down = |node: &&Node| {
                !node.member.is_running() || has_checks && matches!(node.standing, Standing::Unhealthy(_))
            };
            let down = counted().filter(is_down).count();
            if down > self.budget(group.clone()) || down > 0 && down == counted().count() {
                self.watch(group.clone());
                return Err(Blocker::Node { problem: self.exhausted(group), may_pass: true });
            }
            start = group.end;
        }
        Ok(is_known)
    }

    fn without_candidates(&self, group: Range<usize>) -> Result<Vec<usize>, Blocker> {
        let open = || self.nodes[group.clone()].iter().filter(|node| node.has_work_left());
        if open().any(|node| node.entry.state == State::Pending) {
            return Ok(Vec::new());
        }
        let stuck = open().find_map(|node| Some((node, node.entry.problem.as_ref()?)));
        match stuck {
            Some((node, why)) => {
                let problem = Problem::new(format!("the rollout waits for {}: {}", node.name(), why.message));
                Err(Blocker::Node { problem, may_pass: false })
            }
            None => Ok(Vec::new()),
        }
    }
}
