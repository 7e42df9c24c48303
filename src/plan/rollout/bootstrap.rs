//! Whether a cluster's `bootstrap` is due, and whether it may run.
//!
//! The nodes of a cluster that is made from nothing get a note with a round: one more than the register has counted for
//! that cluster. Only such a note makes the bootstrap due. The register counts the round once the bootstrap has
//! succeeded, so that a backup which brings the note back runs nothing.

use super::Cluster;
use super::handover::{BOOTSTRAP_NOTE, Owed, due_hook};
use super::rules::{CLUSTER, CLUSTER_NOTE};
use crate::base::document::{Diagnostic, Problem};
use crate::plan::kind::OwnGuest;
use crate::plan::register::{Counter, Memory, Place};
use crate::plan::{Address, AnyKind, Desired, Observation, Obstacle, Poll, Resource, World};
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

/// How long a pass waits for a node of the first group to report its address.
const ADDRESS_PATIENCE: Duration = Duration::from_secs(300);

pub struct Bootstrap {
    pub(super) commands: Vec<String>,
    pub(super) round: u32,
    pub(super) first_node: Address,
    /// A mark says so, and the register has yet to count it.
    pub(super) has_succeeded: bool,
    /// Why it cannot run now.
    pub(super) obstacle: Option<Obstacle>,
}

/// By the cluster's name: those that are not over.
#[derive(Default)]
pub struct Bootstraps(HashMap<String, Bootstrap>);

/// One cluster as it is declared and as it was seen.
struct Survey<'a> {
    cluster: &'a Cluster,
    /// In the order of their groups.
    nodes: Vec<&'a Resource>,
    /// Those whose mark names the cluster, orphans too.
    marked: Vec<&'a OwnGuest<'a>>,
    /// The registers on its nodes' servers.
    places: BTreeMap<&'a str, &'a Place>,
}

impl Bootstraps {
    pub fn new(
        kinds: &[&dyn AnyKind],
        desired: &Desired,
        world: &World,
        memory: &Memory,
        warnings: &mut Vec<Diagnostic>,
    ) -> Self {
        let clusters: Vec<&Cluster> = desired.clusters.iter().filter(|cluster| !cluster.bootstrap.is_empty()).collect();
        if clusters.is_empty() {
            return Self::default();
        }
        let guests: Vec<OwnGuest> = kinds.iter().flat_map(|kind| kind.own_guests(desired, world)).collect();
        let mut marked: HashMap<&str, Vec<&OwnGuest>> = HashMap::new();
        for guest in &guests {
            marked.entry(guest.mark.note(CLUSTER_NOTE).unwrap_or_default()).or_default().push(guest);
        }
        let mut declared: HashMap<&str, Vec<&Resource>> = HashMap::new();
        for resource in desired.resources() {
            if let Some(place) = resource.guest.as_ref().and_then(|guest| guest.place.as_ref()) {
                declared.entry(&place.cluster).or_default().push(resource);
            }
        }

        let mut due = HashMap::new();
        for cluster in clusters {
            let nodes = declared.remove(&*cluster.names[0]).unwrap_or_default();
            let providers = nodes.iter().map(|node| &*node.address.provider);
            let survey = Survey {
                cluster,
                places: providers.filter_map(|name| Some((name, memory.place_on(name)?))).collect(),
                marked: cluster.names.iter().filter_map(|name| marked.remove(&**name)).flatten().collect(),
                nodes,
            };
            if let Some(bootstrap) = survey.bootstrap(kinds, desired, world, memory, warnings) {
                due.insert(cluster.names[0].clone(), bootstrap);
            }
        }
        Self(due)
    }

    pub fn of(&self, node: &Resource) -> Option<&Bootstrap> {
        self.0.get(&node.guest.as_ref()?.place.as_ref()?.cluster)
    }

    pub fn is_due_for(&self, node: &Resource) -> bool {
        self.of(node).is_some_and(|bootstrap| bootstrap.first_node == node.address)
    }
}

impl Survey<'_> {
    fn bootstrap(
        &self,
        kinds: &[&dyn AnyKind],
        desired: &Desired,
        world: &World,
        memory: &Memory,
        warnings: &mut Vec<Diagnostic>,
    ) -> Option<Bootstrap> {
        let names: Vec<String> = self.cluster.names.iter().map(|name| format!("{CLUSTER}/{name}")).collect();
        let counted = names.iter().map(|name| memory.spent(Counter::Bootstrap, name)).max().unwrap_or(0);
        let notes: Vec<Owed> = self.marked.iter().filter_map(|guest| Owed::read(guest.mark, BOOTSTRAP_NOTE)).collect();
        let noted = notes.iter().map(|owed| owed.round).max().filter(|round| *round > counted);
        let count = |round| self.places.values().for_each(|place| place.count(Counter::Bootstrap, &names[0], round));

        let has_existed = self.has_existed(kinds, desired, world);
        let round = match noted {
            Some(round) => round,
            None if has_existed => {
                // After a rename, and where a register was made anew, this keeps a restored note from counting.
                count(counted.max(u32::from(self.is_register_late())));
                return None;
            }
            None => counted.saturating_add(1),
        };
        let mut has_succeeded = notes.iter().any(|owed| owed.round == round && owed.is_all_done());
        if has_existed && self.is_register_late() && !has_succeeded {
            has_succeeded = true;
            let message = format!(
                "the `bootstrap` of {} does not run, since trueup has no register yet to tell whether it has \
                 run before",
                names[0]
            );
            warnings.push(Diagnostic::warning(
                None,
                Problem::new(message).hint("if it has never run, run its commands by hand"),
            ));
        }
        if let Some(adopted) = self.adopted_node(kinds, world).filter(|_| !has_succeeded) {
            has_succeeded = true;
            let message = format!(
                "the `bootstrap` of {} does not run, since {} was adopted, and so its cluster existed before",
                names[0], adopted.id
            );
            let problem = Problem::new(message).hint("if the cluster still needs it, run its commands by hand");
            warnings.push(Diagnostic::warning(None, problem));
        }
        if has_succeeded {
            count(round);
        }
        let first_group = self.first_group();
        let first_node = first_group.first().copied().or(self.nodes.first().copied())?;
        Some(Bootstrap {
            commands: self.cluster.bootstrap.clone(),
            round,
            first_node: first_node.address.clone(),
            has_succeeded,
            obstacle: if has_succeeded { None } else { self.check_ready(&first_group).err() },
        })
    }

    /// A node that was not made along with the others, which may have been made while it was still in conflict.
    fn adopted_node(&self, kinds: &[&dyn AnyKind], world: &World) -> Option<&Resource> {
        let is_adopted = |node: &&Resource| {
            let seen =
                kinds.iter().find(|kind| kind.name() == node.id.kind).map(|kind| kind.stamp(world, &node.address));
            matches!(seen, Some(Observation::Present(stamp)) if stamp.mark().is_none_or(|mark| mark.note(BOOTSTRAP_NOTE).is_none()))
        };
        self.nodes.iter().copied().filter(|node| node.rules.adopt.is_some()).find(is_adopted)
    }

    fn is_register_late(&self) -> bool {
        self.places.values().any(|place| place.is_late && place.is_writable())
    }

    /// Whether anything is left of an earlier life of the cluster: a node, an orphan, or one that is missing.
    fn has_existed(&self, kinds: &[&dyn AnyKind], desired: &Desired, world: &World) -> bool {
        let is_there = |node: &&Resource| {
            let seen =
                kinds.iter().find(|kind| kind.name() == node.id.kind).map(|kind| kind.stamp(world, &node.address));
            let is_seen = match seen {
                Some(Observation::Present(stamp)) => desired.owns(stamp) || node.rules.adopt.is_some(),
                Some(Observation::Absent) | None => false,
                Some(Observation::Unknown(_) | Observation::NotLooked) => node.rules.adopt.is_some(),
            };
            let known = self.places.get(&*node.address.provider).and_then(|place| place.register.known(&node.address));
            is_seen || known.is_some_and(|known| !known.released)
        };
        !self.marked.is_empty() || self.nodes.iter().any(is_there)
    }

    /// Those that are meant to run, in the first group that has any.
    fn first_group(&self) -> Vec<&Resource> {
        let group_of = |node: &Resource| {
            let guest = node.guest.as_ref().filter(|guest| guest.should_run)?;
            Some(guest.place.as_ref()?.position)
        };
        let first = self.nodes.iter().filter_map(|node| group_of(node)).min();
        self.nodes.iter().copied().filter(|node| first.is_some() && group_of(node) == first).collect()
    }

    fn check_ready(&self, first_group: &[&Resource]) -> Result<(), Obstacle> {
        self.places.values().try_for_each(|place| place.check_writable())?;
        let seen: HashMap<_, _> = self.marked.iter().map(|guest| ((&**guest.provider, guest.key), *guest)).collect();
        for node in first_group {
            let waiting = |what: &str, poll| {
                Obstacle::Waiting(format!("the cluster's `bootstrap` waits for {} to {what}", node.id), poll)
            };
            let found = seen.get(&(&*node.address.provider, &*node.address.key)).filter(|guest| !guest.mark.creating);
            let Some((guest, rules)) = found.zip(node.guest.as_ref()) else { return Err(waiting("be created", None)) };
            if !guest.vitals.is_running {
                return Err(waiting("be started", None));
            } else if rules.address.or(guest.vitals.address).is_none() {
                let poll = Poll { other: Some(node.address.clone()), patience: ADDRESS_PATIENCE };
                return Err(waiting("report an address", Some(poll)));
            } else if due_hook(rules, guest.mark).is_some() {
                return Err(waiting("pass its `created` hooks", None));
            }
        }
        Ok(())
    }
}
