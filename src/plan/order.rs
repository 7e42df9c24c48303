//! Puts entries in dependency order, and takes the step from those that must wait.

use super::rollout::CLUSTER;
use super::{Action, Address, Cause, Change, Entry, Need, State, Until};
use crate::base::document::Problem;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::DfsPostOrder;
use std::collections::{BTreeSet, HashMap};

pub fn resolve(mut entries: Vec<Entry>) -> Vec<Entry> {
    let targets = targets(&entries);
    let mut graph = DiGraph::<(), ()>::with_capacity(entries.len(), entries.len());
    let nodes: Vec<NodeIndex> = entries.iter().map(|_| graph.add_node(())).collect();
    for (node, targets) in nodes.iter().zip(&targets) {
        graph.extend_with_edges(targets.iter().flatten().map(|target| (*node, nodes[*target])));
    }
    let mut order = Vec::with_capacity(entries.len());
    let mut walk = DfsPostOrder::empty(&graph);
    for node in nodes {
        walk.move_to(node);
        while let Some(done) = walk.next(&graph) {
            gate(&mut entries, done.index(), &targets[done.index()]);
            order.push(done.index());
        }
    }
    if order.is_sorted() {
        return entries;
    }
    let mut entries: Vec<_> = entries.into_iter().map(Some).collect();
    order.into_iter().filter_map(|index| entries[index].take()).collect()
}

/// For each need of each entry, the entry that it is about.
fn targets(entries: &[Entry]) -> Vec<Vec<Option<usize>>> {
    let mut index: HashMap<(&Address, bool), usize> = HashMap::with_capacity(entries.len());
    for (position, entry) in entries.iter().enumerate() {
        index.entry((&entry.address, entry.declared)).or_insert(position);
    }
    let target = |need: &Need| {
        let is_declared = !matches!(need.until, Until::Gone | Until::Displaced);
        index.get(&(&need.address, is_declared)).copied()
    };
    entries.iter().map(|entry| entry.needs.iter().map(target).collect()).collect()
}

fn cluster_of(entry: &Entry) -> Option<&str> {
    Some(&entry.member.as_ref()?.place.as_ref()?.cluster)
}

fn gate(entries: &mut [Entry], index: usize, targets: &[Option<usize>]) {
    let entry = &entries[index];
    // What waits for a turn counts too, or a node would begin its turn and then hang in it.
    let is_beginning = entry.member.as_ref().is_some_and(|member| member.is_beginning());
    let is_outstanding = |change: &&Change| change.held.is_none() && (!change.written || is_beginning);
    let corrects_drift = entry.action == Action::Update
        && entry.changes.iter().filter(is_outstanding).all(|change| change.cause == Cause::Drift);
    let has_work = entry.step.is_some() || entry.state == State::Pending;
    // What stands in the way of a creation may well come from the missing object, such as a record's zone.
    let is_blocked_creation = entry.action == Action::Create
        && matches!(entry.state, State::Conflict | State::Waiting)
        && !entry.foresees_needs;
    let mut unmet = Vec::new();
    let mut awaited_clusters = BTreeSet::new();
    for (need, target) in entry.needs.iter().zip(targets) {
        let target = target.map(|target| &entries[target]);
        let is_met = match (need.until, target) {
            (Until::Displaced, None) => false,
            (_, None) => true,
            (Until::Exists, Some(other)) => other.exists || entry.exists,
            (Until::Settled, Some(other)) => {
                // A change is promoted only from guests that have taken it and soaked with it.
                let is_unproven =
                    entry.member.is_some() && other.member.as_ref().is_some_and(|member| member.is_unproven());
                corrects_drift || other.exists && matches!(other.state, State::InSync | State::Held) && !is_unproven
            }
            (Until::Addressed, Some(other)) => {
                // A node that has halted its rollout runs on its new address all the same.
                let is_in_turn = other.member.as_ref().is_some_and(|member| member.is_in_turn());
                // A hook may have failed only because the guest's name does not resolve yet.
                let runs_command = other.member.as_ref().is_some_and(|member| member.runs_command());
                let is_stuck = matches!(other.state, State::Conflict | State::Failed) && !is_in_turn && !runs_command;
                corrects_drift || other.exists && other.is_addressed && !is_stuck
            }
            (Until::Gone | Until::Vacated, Some(_)) => false,
            (Until::Displaced, Some(other)) => other.action == Action::Delete && other.step.is_some(),
        };
        if !is_met && (has_work || is_blocked_creation && need.until == Until::Exists) {
            // Then it is something other than a new address that stands in the guest's way.
            let has_other_cause = target.is_some_and(|other| !other.exists || other.is_addressed);
            let until = if need.until == Until::Addressed && has_other_cause { Until::Exists } else { need.until };
            let cluster = target.and_then(cluster_of).filter(|other| Some(*other) != cluster_of(entry));
            let name = |other: &Entry| match cluster {
                Some(cluster) if until == Until::Settled && entry.member.is_some() => {
                    format!("{} of {CLUSTER}/{cluster}", other.id)
                }
                _ => other.id.clone(),
            };
            unmet.push((target.map(|other| (name(other), other.state)), until));
            awaited_clusters.extend(cluster.filter(|_| until == Until::Settled).map(String::from));
        }
    }
    if unmet.is_empty() {
        return;
    }
    let entry = &mut entries[index];
    entry.step = None;
    if let Some(member) = &mut entry.member {
        member.awaited_clusters = awaited_clusters.into_iter().collect();
    }
    if matches!(entry.state, State::InSync | State::Held) {
        return;
    }
    match unmet.iter().find(|(other, _)| other.as_ref().is_none_or(|(_, state)| *state != State::Pending)) {
        Some((Some((id, _)), Until::Exists | Until::Settled)) => {
            entry.stop(State::Waiting, Problem::new(format!("it waits for {id}")))
        }
        Some((Some((id, _)), Until::Addressed | Until::Vacated)) => {
            entry.stop(State::Waiting, Problem::new(format!("it waits for {id} to take its new address")))
        }
        Some((Some((id, _)), _)) => entry.stop(State::Waiting, Problem::new(format!("it waits for {id} to go"))),
        Some((None, _)) => entry.stop(
            State::Waiting,
            Problem::new(
                "its name or id is taken by something that belongs to an orphan, and stays until that is destroyed",
            ),
        ),
        None => {
            entry.state = State::Pending;
            entry.problem = None;
            entry.poll = None;
        }
    }
}
