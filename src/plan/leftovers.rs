//! Plans the objects that are ours but no longer declared.

use super::consent::{Consent, Naming};
use super::orphans::{Decision, Ruling};
use super::planner::{INSTANCE_NOTE, OWNER_KEY_NOTE, Planner};
use super::precautions::{Strangers, Successors};
use super::register::Tracker;
use super::rollout::{Precaution, destroy, way_back};
use super::{
    Action, Address, Cause, Change, DriftPolicy, Entry, Identity, Kind, Need, Observation, Resource, Restore, Scene,
    State, Until,
};
use crate::base::document::{Diagnostic, Problem};
use crate::base::mark::{Mark, Stamp};
use chrono::{DateTime, Utc};
use std::cell::Cell;
use std::collections::HashMap;

pub struct Leftover<'a, K: Kind> {
    pub address: Address,
    pub live: &'a K::Live,
    /// `None` for an unmarked object whose place the manifests claim.
    pub mark: Option<&'a Mark>,
    /// As `destroy` and `release` take it.
    pub name: String,
    pub decision: Decision,
    restored: Option<Box<Restore>>,
    /// What would destroy it along with the other orphans of its cluster.
    cluster_entry: Option<String>,
    /// Set once a new resource turns out to share its identity.
    pub is_perhaps_renamed: Cell<bool>,
    /// The resource that has the same identity at another address.
    twin: Option<&'a Resource>,
}

pub struct Leftovers<'a, K: Kind> {
    all: Vec<Leftover<'a, K>>,
    by_address: HashMap<Address, usize>,
    by_twin: HashMap<&'a Address, usize>,
    by_holding: HashMap<Identity, usize>,
    pub strangers: Strangers,
}

impl<'a, K: Kind> Leftovers<'a, K> {
    pub fn none() -> Self {
        Self {
            all: Vec::new(),
            by_address: HashMap::new(),
            by_twin: HashMap::new(),
            by_holding: HashMap::new(),
            strangers: Strangers::default(),
        }
    }

    pub fn at(&self, address: &Address) -> Option<&Leftover<'a, K>> {
        self.by_address.get(address).map(|index| &self.all[*index])
    }

    pub fn twin_of(&self, resource: &Resource) -> Option<&Leftover<'a, K>> {
        self.by_twin.get(&resource.address).map(|index| &self.all[*index])
    }

    pub fn holder_of_any(&self, wanted: impl FnOnce() -> Vec<Identity>) -> Option<(&Leftover<'a, K>, Identity)> {
        if self.by_holding.is_empty() {
            return None;
        }
        wanted().into_iter().find_map(|thing| Some((&self.all[*self.by_holding.get(&thing)?], thing)))
    }
}

/// The object's present instance, if that is not the one its mark was written on.
pub fn restored_as<K: Kind>(live: &K::Live, mark: &Mark) -> Option<String> {
    K::DATA.instance(live).filter(|instance| mark.note(INSTANCE_NOTE).is_some_and(|marked| marked != instance))
}

/// What a plan says of a guest that was restored. Without a register that shows only until its mark is rewritten.
pub fn restore_of<K: Kind>(tracker: &Tracker<K>, live: &K::Live, mark: &Mark) -> Option<Box<Restore>> {
    let noticed = tracker.restore_noticed();
    let is_unrecorded = !tracker.place.is_some_and(|place| place.is_writable());
    if noticed.is_none() && !(is_unrecorded && K::MACHINE.is_some() && restored_as::<K>(live, mark).is_some()) {
        return None;
    }
    Some(Box::new(Restore {
        // Until the register has stored the time of a new restore, each plan would show a different one.
        noticed: if tracker.restore.is_none() { noticed } else { None },
        message: "it was restored from a backup or snapshot".into(),
    }))
}

/// What becomes of an undeclared object that holds no data.
enum Fate {
    Stays,
    /// It stays, but its owner is no orphan that would be reported.
    Stranded,
    Released,
    Deleted {
        after: Option<Address>,
    },
}

impl<'a> Planner<'a> {
    pub(super) fn leftovers<K: Kind>(&self) -> Leftovers<'a, K> {
        let mut all = Vec::new();
        let scenes: Vec<Scene<K>> = self.world.providers_of(K::PROVIDER).filter_map(|name| self.scene(name)).collect();
        for scene in &scenes {
            for (key, live) in K::all(scene.inventory).filter(|(_, live)| !K::DATA.is_by_product(scene, live)) {
                let mark = match K::stamp(live) {
                    Stamp::Marked(mark) if self.desired.is_us(&mark.project) => Some(mark),
                    Stamp::Unmarked if K::CONTAINED.is_claimed(scene, live) => None,
                    _ => continue,
                };
                let address = Address::of::<K>(scene.provider, key);
                if self
                    .declared_at(&address)
                    .is_some_and(|resource| mark.is_none_or(|mark| resource.answers_to::<K>(mark)))
                {
                    continue;
                }
                let twin = mark.and_then(|mark| self.twin::<K>(&address, mark));
                all.push(Leftover {
                    address,
                    live,
                    mark,
                    name: String::new(),
                    decision: Decision::Keep(None),
                    restored: None,
                    cluster_entry: None,
                    is_perhaps_renamed: Cell::new(false),
                    twin,
                });
            }
        }
        self.rule_on_leftovers(&mut all);
        let indexed = || all.iter().enumerate();
        Leftovers {
            by_address: indexed().map(|(index, leftover)| (leftover.address.clone(), index)).collect(),
            by_twin: indexed()
                .filter(|(_, leftover)| !K::DATA.is_remnant(leftover.live))
                .filter_map(|(index, leftover)| Some((&leftover.twin?.address, index)))
                .collect(),
            by_holding: indexed()
                .flat_map(|(index, leftover)| {
                    K::IDENTITIES.in_use(leftover.live).into_iter().map(move |held| (held, index))
                })
                .collect(),
            strangers: self.strangers::<K>(),
            all,
        }
    }

    fn twin<K: Kind>(&self, address: &Address, mark: &Mark) -> Option<&'a Resource> {
        if K::HOLDS_DATA {
            return self.desired.named(&mark.resource);
        }
        if K::HAS_COPIES {
            return None;
        }
        let elsewhere = self
            .world
            .providers_of(K::PROVIDER)
            .map(|provider| Address { provider: provider.clone(), ..address.clone() });
        elsewhere
            .filter_map(|address| self.declared_at(&address))
            .find(|resource| resource.owner.to_string() == mark.resource)
    }

    /// Gives each its name, and what the lists in `trueup.yaml` say of it.
    fn rule_on_leftovers<K: Kind>(&self, all: &mut [Leftover<'a, K>]) {
        let mut namesakes: HashMap<&str, usize> = HashMap::new();
        for mark in all.iter().filter_map(|leftover| leftover.mark) {
            *namesakes.entry(&mark.resource).or_default() += 1;
        }
        for leftover in all.iter_mut().filter(|leftover| !leftover.is_declared_elsewhere()) {
            let mark_on_data = if K::HOLDS_DATA { leftover.mark } else { None };
            let Some(mark) = mark_on_data else {
                let names = [name_without_data::<K>(leftover)];
                if self.consents.has(Consent::Release, &names) {
                    leftover.decision = Decision::Release;
                } else if self.consents.has(Consent::Destroy, &names) {
                    leftover.decision = Decision::Destroy(Ok(Default::default()));
                }
                [leftover.name] = names;
                continue;
            };
            let (address, live) = (&leftover.address, leftover.live);
            let Ok(inventory) = self.world.inventory::<K>(&address.provider) else { continue };
            let scene = Scene::<K> { desired: self.desired, provider: &address.provider, inventory };
            let mut tracker = Tracker::new(self.memory, &scene, address, &mark.resource, live, mark, self.occasion.now);
            self.spend_generation_of_former_group(mark, &mut tracker);
            let ambiguous = leftover.twin.is_some() || namesakes[mark.resource.as_str()] > 1;
            let restored = restored_as::<K>(live, mark);
            let naming = Naming { id: &mark.resource, key: &address.key, part: None, ambiguous, restored };
            // A guest that only its exact name may destroy is not covered by its cluster's.
            let is_plain = !naming.ambiguous && naming.restored.is_none() && tracker.restore_noticed().is_none();
            let cluster = if is_plain { self.cluster_consent(mark, &tracker) } else { None };
            let Ruling { name, decision } = self.rule_on(&scene, &mut tracker, &naming, cluster.as_ref());
            leftover.cluster_entry = cluster.and_then(|cluster| cluster.advice);
            leftover.restored = restore_of(&tracker, live, mark);
            match decision {
                // The object was last seen before its latest step, which may have destroyed it, so nothing is recorded.
                _ if self.world.is_in_doubt(address) => {}
                Decision::Release => tracker.release(),
                Decision::Keep(_) | Decision::Destroy(_) => tracker.finish(),
            }
            leftover.name = name;
            leftover.decision = decision;
        }
    }

    pub(super) fn plan_leftovers<K: Kind>(&mut self, leftovers: &Leftovers<'a, K>) {
        if leftovers.all.is_empty() {
            return;
        }
        let successors = self.successors::<K>();
        let dependants = self.dependants();
        for leftover in &leftovers.all {
            let Ok(inventory) = self.world.inventory::<K>(&leftover.address.provider) else { continue };
            let scene = Scene { desired: self.desired, provider: &leftover.address.provider, inventory };
            if leftover.is_declared_elsewhere() {
                self.warn_of_copy(leftover);
                continue;
            }
            let mut entry = Entry::new(leftover.name.clone(), leftover.address.clone());
            entry.whereabouts = K::whereabouts(None, Some(leftover.live));
            let container =
                || Some(self.declared_at(&K::CONTAINED.container(&scene, &leftover.address.key)?)?.owner.to_string());
            entry.owner = leftover.mark.map(|mark| mark.resource.clone()).or_else(container);
            if K::HOLDS_DATA {
                plan_orphan(&scene, leftover, self.occasion.now, &mut entry);
                self.prepare_destruction::<K>(&leftover.address.provider, leftover.live, &mut entry);
                entry.restored = leftover.restored.clone();
                if let Some(mark) = leftover.mark
                    && !self.world.is_in_doubt(&leftover.address)
                {
                    entry.way_back = way_back(&scene, leftover.live, mark, None, self.occasion.now);
                }
                if entry.action == Action::Destroy
                    && let Err(obstacle) = self.check_unneeded(&leftover.address, &dependants)
                {
                    entry.obstruct(obstacle);
                }
                if entry.action == Action::Destroy
                    && let Some(mark) = leftover.mark
                {
                    self.see_off(&scene, leftover.live, mark, &mut entry);
                }
                if leftover.is_perhaps_renamed.get()
                    && let Some(problem) = &mut entry.problem
                {
                    problem.hint =
                        Some("it seems to have been renamed; the plan's entry for the new name says what to do".into());
                }
                if let Some(mark) = leftover.mark {
                    self.orphans_by_name.insert(mark.resource.clone(), self.entries.len());
                }
                self.orphans_by_address.insert(leftover.address.clone(), self.entries.len());
            } else if !self.plan_deletion(&scene, leftover, &successors, &mut entry) {
                continue;
            }
            if let Observation::Unknown(obstacle) = self.world.find::<K>(&leftover.address)
                && self.world.is_in_doubt(&leftover.address)
            {
                entry.obstruct(obstacle);
            }
            self.entries.push(entry);
        }
    }

    /// Such a mark would claim whatever someone else gives that name. A declared object's is replaced when that is made.
    pub(super) fn clear_stale_marks<K: Kind>(&mut self) {
        for scene in self.world.providers_of(K::PROVIDER).filter_map(|name| self.scene::<K>(name)).collect::<Vec<_>>() {
            for (key, removal) in K::stale_marks(&scene) {
                let address = Address::of::<K>(scene.provider, &key);
                if let Ok(step) = removal
                    && self.declared_at(&address).is_none()
                    && !self.world.is_in_doubt(&address)
                {
                    let entry = Entry::new(format!("{}/{key}", K::NAME), address);
                    self.entries.push(Entry { step: Some(step.erased()), ..entry });
                }
            }
        }
    }

    /// Two providers may lead to one server. A real second copy is never touched, but worth knowing about.
    fn warn_of_copy<K: Kind>(&mut self, leftover: &Leftover<K>) {
        if let Some(twin) = leftover.twin
            && let Observation::Present(live) = self.world.find::<K>(&twin.address)
            && K::DATA.instance(live) != K::DATA.instance(leftover.live)
        {
            let message =
                format!("{} also exists on provider `{}`; that one is left alone", twin.id, leftover.address.provider);
            self.warnings.push(Diagnostic::warning(twin.origin, Problem::new(message)));
        }
    }

    /// Returns false if the object stays.
    fn plan_deletion<K: Kind>(
        &mut self,
        scene: &Scene<K>,
        leftover: &Leftover<K>,
        successors: &Successors,
        entry: &mut Entry,
    ) -> bool {
        let container = K::CONTAINED.container(scene, &leftover.address.key);
        let orphaned_container = container.as_ref().and_then(|address| self.orphans_by_address.get(address).copied());
        // An unmarked object may go only once its container is ours.
        if leftover.mark.is_none()
            && let Some(address) = container
        {
            entry.needs.push(Need { address, until: Until::Exists });
        }
        let fate = match (&leftover.decision, leftover.mark, orphaned_container) {
            (Decision::Release, None, _) => Fate::Stays,
            (Decision::Release, ..) => Fate::Released,
            (Decision::Keep(_), None, Some(_)) => Fate::Stays,
            (Decision::Destroy(_), ..) | (Decision::Keep(_), None, None) => Fate::Deleted { after: None },
            (Decision::Keep(_), _, Some(index)) if self.entries[index].action == Action::Release => {
                self.entries[index].needs.push(Need { address: leftover.address.clone(), until: Until::Gone });
                Fate::Released
            }
            (Decision::Keep(_), _, Some(_)) => Fate::Stays,
            (Decision::Keep(_), Some(mark), None) => self.fate_by_owner(mark),
        };
        match fate {
            Fate::Stays => return false,
            Fate::Stranded => entry.orphan(
                "it is not deleted, since a guest without an ownership mark now has its guest's id",
                "it",
                None,
            ),
            Fate::Released => {
                entry.action = Action::Release;
                entry.proceed(K::write_mark(scene, leftover.live, None));
                if K::CONTAINED.is_claimed(scene, leftover.live) {
                    let problem =
                        Problem::new("if it were released it would be deleted, since its zone is `exclusive`");
                    entry.stop(State::Held, problem.hint("add it to the zone's `ignore`"));
                }
            }
            Fate::Deleted { after } => {
                let cause = if leftover.mark.is_some() { Cause::Manifest } else { Cause::Drift };
                let going = |(key, value)| Change { from: Some(value), cause, ..Change::towards(key, None) };
                entry.action = Action::Delete;
                entry.listing =
                    (cause == Cause::Drift).then(|| K::CONTAINED.listing(scene, leftover.live)).flatten().map(Box::new);
                entry.changes = K::CONTAINED.contents(leftover.live).into_iter().map(going).collect();
                if let Some(address) = after {
                    entry.needs.push(Need { address, until: Until::Gone });
                }
                if let Some(mark) = leftover.mark
                    && !leftover.is_leaving()
                {
                    entry.needs.extend(self.needs_before_deleting(scene, &leftover.address.key, mark, successors));
                }
                entry.proceed(K::destroy(scene, leftover.live, None));
                if cause == Cause::Drift && self.desired.policy.drift == DriftPolicy::Report {
                    entry.stop(State::Held, Problem::new("the project has `drift: report`, so drift is not corrected"));
                }
            }
        }
        true
    }

    /// A derived object stays for as long as its owner may still be there without it being known why it should go.
    fn fate_by_owner(&mut self, mark: &Mark) -> Fate {
        let owner_key = mark.note(OWNER_KEY_NOTE);
        if self.consents.releases(&mark.resource, owner_key.unwrap_or_default()) {
            return Fate::Released;
        }
        let Some(owner_key) = owner_key else { return Fate::Deleted { after: None } };
        let orphan = self.orphans_by_name.get(&mark.resource).map(|index| &self.entries[*index]);
        if let Some(orphan) = orphan.filter(|orphan| *orphan.address.key == *owner_key) {
            return match orphan.action {
                Action::Destroy if mark.note(super::GOES_FIRST_NOTE).is_some() => Fate::Deleted { after: None },
                Action::Destroy => Fate::Deleted { after: Some(orphan.address.clone()) },
                _ => Fate::Stays,
            };
        }
        let declared = self.desired.named(&mark.resource);
        if declared.is_some_and(|owner| self.undetermined.contains(&owner.id.to_string())) {
            return Fate::Stays;
        }
        let kind_name = mark.resource.split('/').next().unwrap_or_default();
        let Some(kind) = self.kinds.iter().find(|kind| kind.name() == kind_name) else { return Fate::Stays };
        let is_in_place = |owner: &Resource| {
            let is_ours = matches!(kind.stamp(self.world, &owner.address), Observation::Present(stamp) if self.desired.owns(stamp));
            is_ours && *owner.address.key == *owner_key
        };
        // Then whatever has that key on another server, such as a zone's secondary, is not the owner.
        if declared.is_some_and(is_in_place) {
            return Fate::Deleted { after: None };
        }
        let mut fate = Fate::Stays;
        for provider in self.world.providers_of(kind.provider_type()) {
            let address = Address { provider: provider.clone(), kind: kind.name(), key: owner_key.into() };
            match kind.stamp(self.world, &address) {
                Observation::NotLooked => {
                    self.look_up(address);
                    return Fate::Stays;
                }
                Observation::Unknown(_) | Observation::Present(Stamp::Unreadable(_)) => return Fate::Stays,
                // Its mark may have been wiped by accident, and then it still answers to its name.
                Observation::Present(Stamp::Unmarked) if declared.is_some() => return Fate::Stays,
                Observation::Present(Stamp::Unmarked) if self.declared_at(&address).is_none() => return Fate::Stranded,
                Observation::Present(_) | Observation::Absent => fate = Fate::Deleted { after: None },
            }
        }
        fate
    }
}

impl<K: Kind> Leftover<'_, K> {
    /// Whether it is listed to be destroyed or released.
    pub fn is_leaving(&self) -> bool {
        !matches!(self.decision, Decision::Keep(_))
    }

    fn is_declared_elsewhere(&self) -> bool {
        self.twin.is_some_and(|twin| twin.address.key == self.address.key)
    }
}

/// That of its manifest, if it had one to itself.
fn name_without_data<K: Kind>(leftover: &Leftover<K>) -> String {
    match leftover.mark {
        Some(mark) if mark.resource.split('/').next() == Some(K::NAME) => mark.resource.clone(),
        _ => format!("{}/{}", K::NAME, K::CONTAINED.name(&leftover.address.key)),
    }
}

fn plan_orphan<K: Kind>(scene: &Scene<K>, orphan: &Leftover<K>, now: DateTime<Utc>, entry: &mut Entry) {
    let loss = K::DATA.loss(orphan.live, None);
    match &orphan.decision {
        Decision::Destroy(clearance) => {
            let precaution = orphan.mark.and_then(|mark| Precaution::new(scene, None, orphan.live, mark, now));
            entry.destroy::<K>(&loss, destroy(precaution.as_ref(), scene, orphan.live, None), clearance);
            if let Some(precaution) = precaution {
                precaution.show(entry);
            }
        }
        Decision::Release => {
            entry.action = Action::Release;
            entry.proceed(K::write_mark(scene, orphan.live, None));
        }
        Decision::Keep(why_exact) => {
            entry.orphan(K::DATA.as_orphan(orphan.live), &loss, *why_exact);
            if let Some(cluster) = &orphan.cluster_entry {
                entry.notes.push(format!(
                    "to destroy all the orphaned nodes of its cluster at once, list `{cluster}` there instead"
                ));
            }
            // Proxmox may have the destruction of a disk pending. Writing the mark takes that back first.
            if K::MACHINE.is_some() && orphan.mark.is_some() && K::is_mark_incomplete(orphan.live) {
                entry.step = K::write_mark(scene, orphan.live, orphan.mark).ok().map(super::Step::erased);
            }
        }
    }
}
