//! The ids of guests whose manifests give none.
//!
//! An id is part of all that refers to its guest, so it is settled before anything is planned: the manifests are loaded
//! with first guesses, [`choose_ids`] holds those against the servers, and if any differs they are loaded again.

use super::register::Memory;
use super::{Address, AnyKind, Desired, Entry, History, Observation, Obstacle, Resource, ResourceId, State, World};
use crate::base::document::{Problem, Scalar, scalar};
use crate::base::mark::Fingerprint;
use chrono::{DateTime, Utc};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

/// Proxmox takes no lower id, and the scratch guests of rebuilds have the higher ones.
const USABLE: std::ops::RangeInclusive<u32> = 100..=899_999_999;

#[derive(Clone, Copy, Debug)]
pub struct IdRange {
    first: u32,
    last: u32,
}

impl IdRange {
    /// Every id once, in an order that each writer of the project agrees on.
    pub fn probes(self, project: &str, name: &str) -> impl Iterator<Item = u32> + use<> {
        let hash = u32::from(Fingerprint::of(format!("{project} {name}")));
        let start = self.first + hash % (self.last - self.first + 1);
        (start..=self.last).chain(self.first..start)
    }
}

impl Scalar for IdRange {
    const FORMAT: &'static str = "id-range";

    fn parse(text: &str) -> Result<Self, Problem> {
        let id = |text: &str| text.trim().parse().ok().filter(|id| USABLE.contains(id));
        let ends = text.split_once(['-', '–']).and_then(|(first, last)| id(first).zip(id(last)));
        ends.filter(|(first, last)| first <= last).map(|(first, last)| Self { first, last }).ok_or_else(|| {
            Problem::new(format!("`{text}` is not a range of ids")).hint(format!(
                "write it as in `1000-1999`, within {} to {}",
                USABLE.start(),
                USABLE.end()
            ))
        })
    }
}

impl fmt::Display for IdRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.first, self.last)
    }
}

scalar!(IdRange);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ids {
    pub given: BTreeMap<ResourceId, u32>,
    /// Those for which the server has no free id. They are given a taken one, and are left alone.
    pub crowded_out: BTreeSet<ResourceId>,
}

impl Desired {
    pub fn with_automatic_ids(&self) -> impl Iterator<Item = &Resource> {
        self.ids.given.keys().filter_map(|id| self.named(&id.text()))
    }
}

/// By provider and `Kind/name`: the ids of the project's guests, those with a mark before those that are missing.
struct Existing<'a>(HashMap<(&'a str, &'a str), Vec<(bool, u32)>>);

impl<'a> Existing<'a> {
    fn new(kinds: &[&dyn AnyKind], desired: &Desired, world: &'a World, memory: &'a Memory) -> Self {
        let mut ids: HashMap<_, Vec<_>> = HashMap::new();
        let mut add = |provider: &'a Arc<str>, name: &'a str, key: &str, is_marked: bool| {
            ids.entry((&**provider, name)).or_default().extend(key.parse().ok().map(|id| (is_marked, id)));
        };
        for kind in kinds.iter().filter(|kind| kind.is_guest()) {
            for guest in kind.own_guests(desired, world) {
                add(guest.provider, &guest.mark.resource, guest.key, true);
            }
            for place in memory.places_of(kind.provider_type()) {
                let known = place.register.objects.get(kind.name()).into_iter().flatten();
                for (key, known) in known.filter(|(_, known)| !known.released && known.passed_over_for.is_none()) {
                    add(&place.address.provider, &known.name, key, false);
                }
            }
        }
        Self(ids)
    }

    fn id_of(&self, resource: &Resource) -> Option<u32> {
        resource.names().find_map(|name| {
            let ids = self.0.get(&(&*resource.address.provider, name.as_str()))?;
            // Of two guests with one name, the lower id is as good as any, and is the same for every writer.
            ids.iter().min_by_key(|(is_marked, id)| (!is_marked, *id)).map(|(_, id)| *id)
        })
    }
}

/// A guest keeps the id that it has. A new one gets the first of its probes that is not known to be taken.
pub fn choose_ids(kinds: &[&dyn AnyKind], desired: &Desired, world: &World, now: DateTime<Utc>) -> Ids {
    let mut ids = Ids::default();
    let Some(range) = desired.policy.ids else { return ids };
    let memory = Memory::new(kinds, desired, world, &History::default(), now);
    let existing = Existing::new(kinds, desired, world, &memory);
    let mut taken: HashSet<u32> = existing.0.values().flatten().map(|(_, id)| *id).collect();
    for resource in desired.resources().iter().filter(|resource| resource.guest.is_some()) {
        if !desired.ids.given.contains_key(&resource.id) {
            taken.extend(resource.address.key.parse::<u32>().ok());
        }
    }
    let mut new = Vec::new();
    for resource in desired.with_automatic_ids() {
        let is_seen = world.seen_on(&resource.address.provider).is_some();
        let kept = if is_seen { existing.id_of(resource) } else { desired.ids.given.get(&resource.id).copied() };
        match kept {
            Some(id) => {
                ids.given.insert(resource.id.clone(), id);
                taken.insert(id);
            }
            None => new.push(resource),
        }
    }
    for resource in new {
        let Some(kind) = kinds.iter().find(|kind| kind.name() == resource.id.kind) else { continue };
        // An id whose guest cannot be read is not passed over. That may be this very guest, made by another writer.
        let is_occupied = |id: &u32| {
            let address = Address { key: id.to_string().into(), ..resource.address.clone() };
            matches!(kind.stamp(world, &address), Observation::Present(_) | Observation::Unknown(Obstacle::Conflict(_)))
        };
        match range.probes(&desired.project, &resource.id.name).find(|id| !taken.contains(id) && !is_occupied(id)) {
            Some(id) => {
                ids.given.insert(resource.id.clone(), id);
                taken.insert(id);
            }
            None => _ = ids.crowded_out.insert(resource.id.clone()),
        }
    }
    ids
}

/// A guest that is on its server under another id than the manifests were loaded with, as when its provider was out of
/// reach then. Whatever names it is wrong too, so nothing may go ahead.
pub(super) fn misplaced<'d>(
    kinds: &[&dyn AnyKind],
    desired: &'d Desired,
    world: &World,
    memory: &Memory,
) -> Option<&'d Resource> {
    if desired.ids.given.is_empty() {
        return None;
    }
    let existing = Existing::new(kinds, desired, world, memory);
    let is_elsewhere =
        |resource: &&Resource| existing.id_of(resource).is_some_and(|id| *resource.address.key != id.to_string());
    desired.with_automatic_ids().find(is_elsewhere)
}

pub(super) fn hold_all(entries: &mut [Entry], misplaced: &Resource) {
    let problem =
        Problem::new(format!("the id of {} came to be known only after the manifests were read", misplaced.id))
            .hint("the next run reads them with it");
    for entry in entries.iter_mut().filter(|entry| entry.state != State::InSync || entry.step.is_some()) {
        entry.stop(State::Unknown, problem.clone());
    }
}
