//! Says where a rollout stands, and why its other nodes wait.

use super::super::member::Gate;
use super::super::turn::Phase;
use super::super::{
    CLUSTER, Halt, NodePhase, OnFailure, Position, Rollback, Rollout, RolloutRules, RolloutState, Wave,
};
use super::Unit;
use super::budget::Blocker;
use super::standing::Node;
use crate::base::document::Problem;
use crate::base::words::count;
use crate::plan::{Poll, State};
use humantime::format_duration;

pub const WAYS_ON: &str = "the rollout goes on once this node recovers, or once you fix or revert the change";

impl Unit<'_> {
    pub(super) fn conclude(&mut self, cluster: String, blocker: Option<Blocker>) -> Rollout {
        for node in &mut self.nodes {
            node.member.phase = phase(node);
        }
        let waves = self.waves();
        let mut in_turn = self.nodes.iter().filter(|node| node.is_in_turn());
        let (mut until, mut hold) = (None, None);
        let (state, message) = match (self.state(), blocker) {
            (Some(RolloutState::Halted), _) => {
                let node = in_turn.find(|node| node.has_failed());
                let (name, why) = node.map(|node| (node.name(), problem_of(node))).unwrap_or_default();
                hold = Some((State::Held, Problem::new(format!("the rollout is halted at {name}")), false));
                (RolloutState::Halted, format!("{name}: {why}"))
            }
            (Some(state), _) => (state, in_turn.take(3).map(doing).collect::<Vec<_>>().join("; ")),
            (None, _) if self.nodes.iter().any(|node| node.is_admitted) => (RolloutState::Pending, left(&waves)),
            (None, blocker) => match (in_turn.next(), blocker) {
                (Some(node), _) => {
                    hold =
                        Some((State::Waiting, Problem::new(format!("the rollout waits for {}", node.name())), false));
                    (RolloutState::Waiting, format!("{}: {}", node.name(), problem_of(node)))
                }
                (None, None) => (RolloutState::Pending, left(&waves)),
                (None, Some(Blocker::Window)) => {
                    until = self.closed.and_then(|closed| closed.until);
                    (RolloutState::Waiting, self.closed.map(|closed| closed.reason()).unwrap_or_default())
                }
                (None, Some(Blocker::Node { problem, may_pass })) => {
                    (RolloutState::Waiting, hold.insert((State::Waiting, problem, may_pass)).1.message.clone())
                }
            },
        };
        if let Some((state, problem, may_pass)) = hold {
            let waits = |node: &&mut Node| node.member.gate == Gate::Wave && node.entry.state == State::Pending;
            for node in self.nodes.iter_mut().filter(|node| !node.is_busy).filter(waits) {
                node.entry.stop(state, problem.clone());
                node.entry.poll = may_pass.then(|| Box::new(Poll { other: None, patience: node.member.rules.timeout }));
            }
        }
        let mut after: Vec<String> = self.nodes.iter().flat_map(|node| node.member.awaited_clusters.clone()).collect();
        after.sort();
        after.dedup();
        let mut rollout =
            Rollout { cluster, state, message, until, nodes: self.nodes.len(), done: 0, waves, after, rollback: None };
        match self.halt {
            Some(halt) if halt.rolls_back => self.describe_rollback(halt, &mut rollout),
            Some(halt) if rollout.waves.is_empty() => {
                rollout.state = RolloutState::Halted;
                rollout.message = format!("{} failed: {}; {}", halt.name_of_node(), halt.cause, halt.way_on());
            }
            _ if !rollout.after.is_empty() && !self.nodes.iter().any(Node::is_in_turn) => {
                let clusters: Vec<_> = rollout.after.iter().map(|name| format!("{CLUSTER}/{name}")).collect();
                rollout.message =
                    format!("it waits for {} to finish; {}", clusters.join(" and "), left(&rollout.waves));
            }
            _ => {}
        }
        rollout
    }

    fn describe_rollback(&self, halt: &Halt, rollout: &mut Rollout) {
        let names = |position: Position| -> Vec<String> {
            let nodes = self.nodes.iter().rev().filter(|node| node.member.position == Some(position));
            nodes.map(|node| node.name().to_owned()).collect()
        };
        let rollback = Rollback {
            failed: halt.node.clone(),
            cause: halt.cause.clone(),
            keys: halt.keys.clone(),
            back: names(Position::Back),
            changed: names(Position::Changed),
            untouched: names(Position::Untouched),
        };
        let failed = halt.name_of_node();
        let is_going_back = |node: &Node| {
            node.member.position.is_some()
                && (node.is_in_turn() || node.is_queued() || node.entry.state == State::Pending)
        };
        let unseen = self.nodes.iter().find(|node| node.entry.state == State::Unknown);
        (rollout.state, rollout.message) = match unseen {
            _ if rollout.state == RolloutState::Halted => {
                (rollout.state, format!("the rollback is halted at {}", rollout.message))
            }
            _ if self.nodes.iter().any(is_going_back) => {
                (rollout.state, format!("rolling back, since {failed} failed; {}", rollout.message))
            }
            _ if !rollback.changed.is_empty() => {
                let stuck = rollback.changed.join(", ");
                (RolloutState::Halted, format!("{failed} failed, and the change cannot be rolled back on {stuck}"))
            }
            Some(node) => {
                (RolloutState::Halted, format!("{failed} failed, and the rollback cannot see {}", node.name()))
            }
            None => (RolloutState::RolledBack, format!("{failed} failed, so the change was rolled back")),
        };
        rollout.rollback = Some(rollback);
    }

    /// As they would go if no node fell ill and every ill one were mended by its turn.
    fn waves(&self) -> Vec<Wave> {
        let wave = |nodes: &[&Node]| Wave {
            group: nodes[0].member.facts.group.clone(),
            nodes: nodes.iter().map(|node| node.name().to_owned()).collect(),
            work: nodes.iter().filter_map(|node| node.member.work).max(),
            gate: gate(&nodes[0].member.rules),
        };
        let current: Vec<_> = self.nodes.iter().filter(|node| node.is_in_turn()).collect();
        let mut waves: Vec<_> = current.chunk_by(|one, other| one.group() == other.group()).map(wave).collect();
        let mut start = 0;
        while start < self.nodes.len() {
            let group = self.group_of(start);
            let nodes = &self.nodes[group.clone()];
            let lasting = nodes.iter().filter(|node| node.ailment().is_some() && node.member.vitals.is_some());
            let lasting = lasting.filter(|node| !node.is_queued() && !node.is_in_turn()).count();
            let mut queued: Vec<_> = nodes.iter().filter(|node| node.is_queued()).collect();
            queued.sort_by_key(|node| (node.member.guests_ahead, !node.costs_nothing()));
            let size = self.budget(group.clone()).saturating_sub(lasting).max(1);
            for ready_together in queued.chunk_by(|one, other| one.member.guests_ahead == other.member.guests_ahead) {
                waves.extend(ready_together.chunks(size).map(wave));
            }
            start = group.end;
        }
        waves
    }
}

fn phase(node: &Node) -> Option<NodePhase> {
    match node.member.turn.map(|turn| turn.phase) {
        None => node.member.work.map(|_| NodePhase::Queued),
        Some(_) if node.has_failed() => Some(NodePhase::Halted),
        Some(Phase::Drain) => Some(NodePhase::Draining),
        Some(Phase::Change | Phase::Discard) => Some(NodePhase::Changing),
        Some(Phase::Start) => Some(NodePhase::Starting),
        Some(Phase::Check) if node.member.is_resuming => Some(NodePhase::Changing),
        // Its step may also be a hook, or the note that it has failed.
        Some(Phase::Check) if node.is_busy && node.member.gate == Gate::Health => Some(NodePhase::Finishing),
        Some(Phase::Check) => node.member.phase.or(Some(NodePhase::Checking)),
        Some(Phase::Finish) => Some(NodePhase::Finishing),
    }
}

fn problem_of<'a>(node: &'a Node) -> &'a str {
    node.entry.problem.as_ref().map_or("", |problem| &problem.message)
}

fn doing(node: &Node) -> String {
    let name = node.name();
    match (node.member.phase, node.ailment()) {
        (Some(NodePhase::Draining), _) => format!("{name} is being drained"),
        (Some(NodePhase::Starting), _) => format!("{name} is starting"),
        (Some(NodePhase::Checking), Some(why)) => format!("{name} is not healthy yet: it {why}"),
        (Some(NodePhase::Checking), None) => format!("{name} is being checked"),
        (Some(NodePhase::Soaking), _) => {
            format!("{name} is healthy, and must stay so for {}", format_duration(node.member.rules.soak))
        }
        (Some(NodePhase::Finishing), _) => format!("{name} is returning to service"),
        _ => format!("{name} is being changed"),
    }
}

fn left(waves: &[Wave]) -> String {
    format!(
        "{} to go, in {}",
        count(waves.iter().map(|wave| wave.nodes.len()).sum(), "node"),
        count(waves.len(), "wave")
    )
}

fn gate(rules: &RolloutRules) -> String {
    let checks: Vec<_> = rules.checks.iter().map(|check| format!("`{check}`")).collect();
    let named = format!("the {} {}", if checks.len() == 1 { "check" } else { "checks" }, checks.join(", "));
    let soak = format_duration(rules.soak);
    let gate = match (checks.is_empty(), rules.soak.is_zero()) {
        (true, true) => "no health checks are declared, so each node only has to be running".to_owned(),
        (true, false) => format!("no health checks are declared, so each node only has to keep running for {soak}"),
        (false, true) => format!("each node must pass {named}"),
        (false, false) => format!("each node must pass {named}, and stay healthy for {soak}"),
    };
    let gate = if rules.on_failure == OnFailure::Rollback {
        format!("{gate}; if one fails, all are rolled back")
    } else {
        gate
    };
    if rules.kubernetes.is_some() { format!("{gate}; draining a node deletes its pods' emptyDir data") } else { gate }
}
