//! Remembers that a change has failed on a node, for as long as the manifests still ask for that change.
//!
//! The node's mark says so. The register has a copy, so that the halt outlasts the node itself.

use super::former::{self, FormerValues};
use super::{Aspect, GENERATION, GuestRules, OnFailure, SOURCE_NOTE, has_turn};
use crate::base::mark::{Fingerprint, Mark};
use crate::plan::register::{Amendment, Memory};
use crate::plan::{Address, AnyKind, Change, Desired, Disruption, Kind, Observation, Resource, Value, View, World};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};

/// Why the node has failed.
pub(super) const HALTED_NOTE: &str = "halted";
/// The [fingerprint](attempt) of what it has failed on.
pub(super) const TRIED_NOTE: &str = "tried";
/// A commit rarely takes more nodes than this out of the manifests and leaves their change in.
const WITNESSES: usize = 5;

/// This is part of the register's stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Halt {
    /// The `Kind/name` of the node that has failed.
    pub node: String,
    pub cause: String,
    /// Those that its turn has set.
    pub keys: Vec<String>,
    pub rolls_back: bool,
    /// Some nodes that the change is meant for, each with its [`attempt`]. The halt stands while one still has that.
    witnesses: BTreeMap<String, String>,
    /// While the node is in its turn, that alone keeps the next wave from beginning.
    #[serde(skip)]
    is_in_turn: bool,
}

impl Halt {
    pub fn name_of_node(&self) -> &str {
        self.node.split_once('/').map_or(&self.node, |(_, name)| name)
    }

    /// Whether the nodes that have not had the change must be kept from it.
    pub(super) fn withholds(&self) -> bool {
        self.rolls_back || !self.is_in_turn
    }
}

/// What a guest's manifest asks of these keys, and how the guest is judged. Any other value is another change.
pub fn attempt(resource: &Resource, keys: &[String]) -> String {
    let Some(guest) = &resource.guest else { return String::new() };
    attempt_with(resource, guest, keys, (guest.generation, guest.source.as_deref()))
}

fn attempt_with(resource: &Resource, guest: &GuestRules, keys: &[String], disk: (u32, Option<&str>)) -> String {
    let mut parts = Vec::new();
    for key in keys {
        parts.push(match resource.fields.iter().find(|field| field.key == *key).map(|field| &field.value) {
            _ if key == GENERATION => format!("{} {}", disk.0, disk.1.unwrap_or_default()),
            // A pull request has only a placeholder for a secret.
            Some(Value::Secret(_)) | None => String::new(),
            Some(value) => value.fingerprint().to_string(),
        });
    }
    // A generation rebuilds a node only once, so other checks alone cannot bring about another try.
    if let Some(rules) = guest.rollout_rules().filter(|_| !keys.iter().any(|key| key == GENERATION)) {
        parts.push(format!("{} {}", rules.checks_fingerprint(), rules.timeout.as_millis()));
    }
    Fingerprint::of(parts.join("\n")).to_string()
}

/// The mark of a node that has failed on what its turn has changed. `None` if that was nothing from the manifest.
pub(super) fn halted(resource: &Resource, guest: &GuestRules, mark: &Mark, cause: &str) -> Option<Mark> {
    let keys = former::changed_keys(mark);
    if keys.is_empty() {
        return None;
    }
    // The manifest may have been reverted since the node was rebuilt.
    let disk = match former::built_generation(mark) {
        Some(generation) => (generation, mark.note(SOURCE_NOTE)),
        None => (guest.generation, guest.source.as_deref()),
    };
    let mut halted = mark.clone();
    halted.notes.insert(HALTED_NOTE.into(), cause.to_owned());
    halted.notes.insert(TRIED_NOTE.into(), attempt_with(resource, guest, &keys, disk));
    Some(halted)
}

pub(super) fn forget(mark: &mut Mark) {
    mark.notes.retain(|name, _| name != HALTED_NOTE && name != TRIED_NOTE);
}

/// Whether a failure of this guest is answered with a rollback.
pub(super) fn rolls_back(resource: &Resource, mark: &Mark) -> bool {
    let rules = resource.guest.as_ref().and_then(|guest| guest.rollout_rules());
    let differs = |(key, former): (&String, &Option<Value>)| {
        resource.fields.iter().find(|field| field.key == *key).map(|field| &field.value) != former.as_ref()
    };
    let is_rebuilt = former::changed_keys(mark).iter().any(|key| key == GENERATION);
    rules.is_some_and(|rules| rules.on_failure == OnFailure::Rollback)
        && former::can_be_undone(mark)
        && (is_rebuilt || former::former_values(mark).iter().any(differs))
}

/// The halt that a guest's mark tells of, if it still stands.
pub(in crate::plan) fn standing<K: Kind>(resource: &Resource, live: &K::Live, mark: &Mark) -> Option<Halt> {
    let cause = mark.note(HALTED_NOTE)?;
    let keys = former::changed_keys(mark);
    if mark.note(TRIED_NOTE)? != attempt(resource, &keys) {
        return None;
    }
    let rolls_back = rolls_back(resource, mark);
    let is_rebuilt = keys.iter().any(|key| key == GENERATION);
    if rolls_back && !is_rebuilt && has_further_change::<K>(resource, live, mark, &former::former_values(mark)) {
        return None;
    }
    let (node, cause) = (resource.id.text(), cause.to_owned());
    Some(Halt { node, cause, keys, rolls_back, witnesses: BTreeMap::new(), is_in_turn: has_turn(mark) })
}

/// A fix may leave the failed values as they are, and add another that takes a restart.
fn has_further_change<K: Kind>(resource: &Resource, live: &K::Live, mark: &Mark, former: &FormerValues) -> bool {
    let (Some(spec), Some(machine), Some(guest)) = (resource.spec::<K>(), K::MACHINE, &resource.guest) else {
        return false;
    };
    let mut new = resource.fields.iter().filter(|field| {
        resource.manages(field)
            && !former.contains_key(&*field.key)
            && !field.value.is_applied_in(mark, &field.key)
            && machine.aspect(&field.key) != Aspect::Host
    });
    guest.restarts_by_itself()
        && new.any(|field| {
            let from = K::read(spec, live, &field.key, View::InForce);
            let change = Change { from, ..Change::towards(&field.key, Some(field.value.clone())) };
            let effect = K::effect(spec, live, &change);
            change.from != change.to && effect.disruption == Disruption::Restart && effect.hold.is_none()
        })
}

/// The halts that stand, by [unit](GuestRules::unit).
#[derive(Default)]
pub struct Halts {
    by_unit: HashMap<String, Halt>,
    /// The nodes whose own marks tell of one. Several nodes of a wave may have failed.
    failed: Vec<Address>,
}

impl Halts {
    /// Also asks for the registers' copies to be brought up to date.
    pub fn new(kinds: &[&dyn AnyKind], desired: &Desired, world: &World, memory: &Memory) -> Self {
        let mark_of = |resource: &Resource| {
            let kind = kinds.iter().find(|kind| kind.name() == resource.address.kind)?;
            match kind.stamp(world, &resource.address) {
                Observation::Present(stamp) => desired.own_mark(stamp),
                _ => None,
            }
        };
        let mut halts = Self::default();
        for (resource, mut halt) in kinds.iter().flat_map(|kind| kind.halts(desired, world)) {
            let Some(guest) = &resource.guest else { continue };
            halts.failed.push(resource.address.clone());
            let unit = guest.unit(&resource.id);
            if halts.by_unit.get(&unit).is_some_and(|first| first.rolls_back || !halt.rolls_back) {
                continue;
            }
            if guest.place.is_some()
                && let Some(place) = memory.place_on(&resource.address.provider)
            {
                let awaits_change = |node: &&Resource| {
                    node.guest.as_ref().is_some_and(|guest| guest.unit(&node.id) == unit)
                        && mark_of(node).is_some_and(|mark| is_meant_for(node, mark, &halt.keys))
                };
                let witnesses = desired.resources().iter().filter(awaits_change).take(WITNESSES).chain([resource]);
                halt.witnesses = witnesses.map(|node| (node.id.text(), attempt(node, &halt.keys))).collect();
                let copy = Halt { is_in_turn: false, ..halt.clone() };
                if place.register.halts.get(&unit) != Some(&copy) {
                    place.amend(Amendment::Halt(unit.clone(), Some(copy)));
                }
            }
            halts.by_unit.insert(unit, halt);
        }

        for place in memory.places() {
            for (unit, halt) in &place.register.halts {
                if halts.by_unit.contains_key(unit) {
                    continue;
                }
                let has_own_say = desired.named(&halt.node).and_then(mark_of).is_some();
                let is_asked_of = |(node, tried): (&String, &String)| {
                    desired.named(node).is_some_and(|node| attempt(node, &halt.keys) == *tried)
                };
                if !has_own_say && halt.witnesses.iter().any(is_asked_of) {
                    halts.by_unit.insert(unit.clone(), halt.clone());
                } else {
                    place.amend(Amendment::Halt(unit.clone(), None));
                }
            }
        }
        halts
    }

    pub fn of(&self, resource: &Resource) -> Option<&Halt> {
        if self.by_unit.is_empty() {
            return None;
        }
        self.by_unit.get(&resource.guest.as_ref()?.unit(&resource.id))
    }

    pub(super) fn of_unit(&self, unit: &str) -> Option<&Halt> {
        self.by_unit.get(unit)
    }

    pub(super) fn has_failed(&self, resource: &Resource) -> bool {
        self.failed.contains(&resource.address)
    }

    /// Whether a guest with this mark is to have its former values.
    pub(in crate::plan) fn takes_back(&self, resource: &Resource, mark: &Mark) -> bool {
        former::can_be_undone(mark) && self.of(resource).is_some_and(|halt| halt.rolls_back)
    }
}

/// Whether the change to these keys has reached the node in this rollout, or is still to.
fn is_meant_for(node: &Resource, mark: &Mark, keys: &[String]) -> bool {
    let is_outstanding = |key: &String| match node.fields.iter().find(|field| field.key == *key) {
        _ if key == GENERATION => node.guest.as_ref().is_some_and(|guest| guest.generation > mark.generation),
        Some(field) => !field.value.is_applied_in(mark, key),
        None => mark.keys.contains_key(key),
    };
    keys.iter().any(is_outstanding) || former::changed_keys(mark).iter().any(|key| keys.contains(key))
}
