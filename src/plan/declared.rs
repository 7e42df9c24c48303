//! Plans the objects that the manifests declare.

use super::compare::aspect_of;
use super::leftovers::{Leftover, Leftovers};
use super::orphans::Decision;
use super::planner::Planner;
use super::register::{Clearance, REGISTERED_NOTE};
use super::rollout::{Aspect, Bootstrap, announce_commands, owe_commands, way_back};
use super::update::plan_unowned;
use super::vanished::Vanished;
use super::{
    Action, Address, Change, Entry, Field, Inventory, Kind, Need, Next, Observation, Obstacle, Resource, Scene, State,
    Until, Value,
};
use crate::base::document::Problem;
use crate::base::mark::{Mark, Stamp};
use std::collections::HashSet;

/// A declared object, with its surroundings.
pub struct Subject<'a, K: Kind> {
    pub resource: &'a Resource,
    pub spec: &'a K::Spec,
    pub scene: Scene<'a, K>,
    /// That of a mark which is written for it now.
    generation: u32,
    /// Whether such a mark says that the project has a register on its server.
    is_registered: bool,
    /// Set for a node whose cluster has yet to be bootstrapped.
    pub bootstrap: Option<&'a Bootstrap>,
}

/// By what right the project may change an object that exists.
enum Ownership<'a> {
    Marked(&'a Mark),
    /// See [`Kind::LOSES_MARKS`].
    Remembered,
    Adopting(Clearance),
}

impl<K: Kind> Subject<'_, K> {
    pub fn blank_mark(&self) -> Mark {
        let mark = Mark::new(&self.scene.desired.project, self.resource.owner.text(), &self.resource.address.key);
        let notes = self.resource.notes.iter().map(|(name, text)| ((*name).to_owned(), text.clone())).collect();
        let mut mark = Mark { notes, generation: self.generation, ..mark };
        if self.is_registered {
            mark.notes.insert(REGISTERED_NOTE.into(), "1".into());
        }
        if let Some(guest) = &self.resource.guest {
            guest.stamp(&self.resource.id.name, &mut mark);
        }
        mark
    }

    /// The mark that goes out with the creating call.
    pub fn first_mark(&self) -> Mark {
        let resource = self.resource;
        let managed = resource.fields.iter().filter(|field| resource.manages(field) && field.value != Value::Absent);
        let keys = managed.map(|field| (field.key.to_string(), K::ATOMIC.then(|| field.value.fingerprint())));
        Mark { creating: !K::ATOMIC, keys: keys.collect(), ..self.blank_mark() }
    }

    /// The same for an object that starts out empty, and so is owed its hooks.
    pub fn mark_of_new(&self) -> Mark {
        let mut mark = self.first_mark();
        if let Some(guest) = &self.resource.guest {
            owe_commands(guest, self.bootstrap, &mut mark);
        }
        mark
    }

    pub fn create(&self) -> Next<K> {
        K::create(&self.scene, self.spec, &self.mark_of_new())
    }
}

impl Resource {
    /// Whether one of the project's marks, found at this resource's address, makes the object this resource's.
    pub(super) fn answers_to<K: Kind>(&self, mark: &Mark) -> bool {
        !K::HOLDS_DATA || mark.resource == self.owner.to_string() || self.rules.renamed_from.contains(&mark.resource)
    }
}

impl<'a> Planner<'a> {
    pub(super) fn plan_declared<K: Kind>(&mut self, leftovers: &Leftovers<'a, K>, vanished: &Vanished<'a>) {
        self.uncreated = if K::HOLDS_DATA {
            HashSet::default()
        } else {
            let creations = self.entries.iter().filter(|entry| entry.declared && entry.action == Action::Create);
            creations.filter(|entry| !entry.exists).map(|entry| entry.address.clone()).collect()
        };
        let mut entries = std::mem::take(&mut self.entries);
        for resource in self.resources().filter(|resource| resource.address.kind == K::NAME) {
            self.plan_resource(resource, leftovers, vanished, &mut entries);
        }
        self.entries = entries;
    }

    /// Plans nothing unless the object is there and has the resource's mark. Only then does no other object matter to it.
    pub(super) fn plan_alone<K: Kind>(&mut self, resource: &'a Resource) {
        let Observation::Present(live) = self.world.find::<K>(&resource.address) else { return };
        if self.desired.own_mark(K::stamp(live)).is_some_and(|mark| resource.answers_to::<K>(mark)) {
            let mut entries = Vec::new();
            self.plan_resource::<K>(resource, &Leftovers::none(), &Vanished::default(), &mut entries);
            self.entries = entries;
        }
    }

    /// `mark` is the project's own, if the object is there and has one.
    fn subject<K: Kind>(&self, resource: &'a Resource, mark: Option<&Mark>) -> Option<Subject<'a, K>> {
        let spec = resource.spec::<K>()?;
        let scene = self.scene(&resource.address.provider)?;
        let Some(guest) = &resource.guest else {
            return Some(Subject { resource, spec, scene, generation: 0, is_registered: false, bootstrap: None });
        };
        let (generation, is_registered) = match mark {
            // A mark is never rewritten only to say that there is a register, so that an upgrade touches no guest.
            Some(mark) => (guest.generation, mark.note(REGISTERED_NOTE).is_some()),
            None => {
                let place = self.memory.place_of::<K>(&resource.address);
                (self.first_generation::<K>(resource), place.is_some_and(|place| place.is_made()))
            }
        };
        let bootstrap = self.groundwork.bootstraps.of(resource);
        Some(Subject { resource, spec, scene, generation, is_registered, bootstrap })
    }

    /// Adds its entry, and those of its orphaned and missing parts.
    fn plan_resource<K: Kind>(
        &self,
        resource: &'a Resource,
        leftovers: &Leftovers<'a, K>,
        vanished: &Vanished<'a>,
        entries: &mut Vec<Entry>,
    ) {
        let resource = self.groundwork.adjusted.get(&resource.address).unwrap_or(resource);
        let Some(spec) = resource.spec::<K>() else { return };
        let mut entry = Entry::new(resource.id.text(), resource.address.clone());
        entry.declared = true;
        entry.origin = resource.origin;
        entry.needs = resource.needs.clone();
        entry.owner = Some(resource.owner.text());
        entry.whereabouts = K::whereabouts(Some(spec), None);

        let seen = self.world.find::<K>(&resource.address);
        let is_absent = matches!(seen, Observation::Absent);
        let is_seen = is_absent || matches!(seen, Observation::Present(_));
        let own_mark = match seen {
            Observation::Present(live) => self.desired.own_mark(K::stamp(live)),
            _ => None,
        };
        let own_mark = own_mark.filter(|mark| resource.answers_to::<K>(mark));
        let subject = self.subject::<K>(resource, own_mark);
        if let (Observation::Present(live), Some(subject), Some(mark)) = (&seen, &subject, own_mark) {
            let should_run = resource.guest.as_ref().map(|guest| guest.should_run);
            entry.way_back = way_back(&subject.scene, *live, mark, should_run, self.occasion.now);
            if let Some((machine, guest)) = K::MACHINE.zip(resource.guest.as_ref()) {
                let sizes = machine.sizes(spec, live);
                entry.sighting = Some(Box::new(guest.sighting(machine.vitals(live), sizes)));
            }
        }

        let mut parts = None;
        match (seen, subject, resource.undetermined.as_deref().cloned()) {
            (Observation::Unknown(obstacle), ..) => {
                if !matches!(obstacle, Obstacle::Conflict(_)) {
                    // The object could not be seen, so it may be on any of its hosts, or on none of them.
                    entry.whereabouts = None;
                }
                entry.obstruct(obstacle);
            }
            (Observation::Absent, _, Some(obstacle)) => {
                entry.action = Action::Create;
                entry.obstruct(obstacle);
            }
            (_, _, Some(obstacle)) => entry.obstruct(obstacle),
            (Observation::Absent, Some(subject), None) if K::HOLDS_DATA && K::OWNED => {
                self.plan_absent(&subject, leftovers, vanished, &mut entry);
            }
            (Observation::Absent, Some(subject), None) => {
                self.plan_creation(&subject, leftovers, &mut entry, || subject.create());
                self.notice_deletion::<K>(&mut entry);
            }
            (Observation::Present(live), Some(subject), None) if !K::OWNED => plan_unowned(&subject, live, &mut entry),
            (Observation::Present(live), Some(subject), None) => {
                entry.whereabouts = K::whereabouts(Some(spec), Some(live));
                match self.ownership(&subject, live, leftovers) {
                    Ok(Ownership::Marked(mark)) => parts = self.plan_update(&subject, live, Some(mark), &mut entry),
                    // What was last applied went with the mark, so every difference counts as drift.
                    Ok(Ownership::Remembered) => {
                        self.plan_update(&subject, live, Some(&subject.first_mark()), &mut entry);
                    }
                    Ok(Ownership::Adopting(clearance)) => {
                        self.plan_update(&subject, live, None, &mut entry);
                        entry.clearance = clearance;
                    }
                    Err(obstacle) => {
                        if matches!(obstacle, Obstacle::After(_)) {
                            show_creation::<K>(resource, &mut entry);
                        }
                        entry.obstruct(obstacle);
                    }
                }
            }
            _ => {
                self.look_up(resource.address.clone());
                entry.stop(State::Unknown, Problem::new("it could not be looked up"));
            }
        }
        if is_absent && entry.action == Action::Create {
            let source = resource.guest.as_ref().and_then(|guest| guest.source.as_ref());
            entry.notes.extend(source.map(|source| format!("it is made from {source}")));
        }
        if own_mark.is_none() || resource.undetermined.is_some() {
            self.spend_generation_without_mark::<K>(resource, is_seen && own_mark.is_none());
        }
        if K::HOLDS_DATA && parts.is_none() && (!is_absent || entry.state == State::Unknown) {
            self.note_uncompared(resource.id.text());
        }
        if let Some(guest) = resource.guest.as_ref().filter(|guest| guest.takes_turns()) {
            entry.member.get_or_insert_with(|| guest.member(resource).into());
        }
        if entry.state == State::Pending && takes_addresses(resource, &entry) {
            self.await_addresses(resource, &mut entry);
        }
        entries.push(entry);
        entries.extend(parts.into_iter().flatten());
    }

    fn ownership<K: Kind>(
        &self,
        subject: &Subject<K>,
        live: &'a K::Live,
        leftovers: &Leftovers<'a, K>,
    ) -> Result<Ownership<'a>, Obstacle> {
        let resource = subject.resource;
        match K::stamp(live) {
            Stamp::Unreadable(why) => Err(Obstacle::Unknown(Problem::new(why).hint(
                "if a newer trueup wrote it, upgrade; otherwise delete the mark by hand and set `lifecycle.adopt`",
            ))),
            Stamp::Marked(mark) if !self.desired.is_us(&mark.project) => Err(Obstacle::Conflict(
                Problem::new(format!("it belongs to {} of project `{}`", mark.resource, mark.project)).hint(
                    "use another id or name, have that project `release` it, or, if this project was renamed, \
                     set `lifecycle.renamedFrom` in trueup.yaml",
                ),
            )),
            Stamp::Marked(mark) if resource.answers_to::<K>(mark) => Ok(Ownership::Marked(mark)),
            Stamp::Marked(_) => Err(match leftovers.at(&resource.address) {
                Some(occupant) => self.make_way(occupant, &format!("the id {}", resource.address.key)),
                None => {
                    Obstacle::Conflict(Problem::new("another resource of this project already has that id or name"))
                }
            }),
            Stamp::Unmarked => match leftovers.twin_of(resource) {
                Some(twin) => Err(twin_obstacle(resource, twin)),
                None if K::LOSES_MARKS && self.remembers::<K>(&resource.address) => Ok(Ownership::Remembered),
                None if K::CONTAINED.is_claimed(&subject.scene, live) => Ok(Ownership::Adopting(Clearance::Granted)),
                None => self.plan_adoption(subject, live).map(Ownership::Adopting),
            },
        }
    }

    fn make_way<K: Kind>(&self, occupant: &Leftover<K>, shared: &str) -> Obstacle {
        let name = occupant.mark.map_or("", |mark| &mark.resource);
        if occupant.is_leaving() {
            Obstacle::After(vec![Need { address: occupant.address.clone(), until: Until::Gone }])
        } else if self.desired.named(name).is_some() {
            Obstacle::Conflict(
                Problem::new(format!("{shared} is taken by {name}"))
                    .hint("give each of them its own, as they had before"),
            )
        } else {
            occupant.is_perhaps_renamed.set(true);
            let short = name.split_once('/').map_or(name, |(_, short)| short);
            Obstacle::Held(Problem::new(format!("it shares {shared} with the orphan {name}")).hint(format!(
                "if it was renamed, set `lifecycle.renamedFrom: {short}`; if it is new, give it its own"
            )))
        }
    }

    /// `create` gives the step, if nothing stands in its way.
    pub(super) fn plan_creation<K: Kind>(
        &self,
        subject: &Subject<K>,
        leftovers: &Leftovers<'a, K>,
        entry: &mut Entry,
        create: impl FnOnce() -> Next<K>,
    ) {
        let Subject { resource, spec, scene, .. } = subject;
        // With the same key it is no earlier version, but the same thing on another server.
        let is_superseded = |twin: &Leftover<K>| K::DATA.supersedes(spec) && twin.address.key != resource.address.key;
        if let Some(twin) = leftovers.twin_of(resource).filter(|twin| !is_superseded(twin)) {
            if twin.is_leaving() {
                show_creation::<K>(resource, entry);
            }
            let wanted = K::IDENTITIES.declared(spec);
            let shared = K::IDENTITIES.in_use(twin.live).into_iter().find(|holding| wanted.contains(holding));
            if matches!(twin.decision, Decision::Release)
                && let Some(shared) = shared
            {
                let problem = Problem::new(format!("{} keeps {shared} when it is released", twin.name));
                return entry
                    .obstruct(Obstacle::Conflict(problem.hint("give this one a `mac` and an address of its own")));
            }
            return entry.obstruct(twin_obstacle(resource, twin));
        }
        show_creation::<K>(resource, entry);
        entry.foresees_needs = K::FORESEES_NEEDS;
        if resource.rules.adopt.is_some() && K::MACHINE.is_some() {
            entry.notes.push("there is nothing here to adopt, so it is created from the manifest alone".into());
        }
        if let Some(note) = K::note_on_creation(spec) {
            entry.notes.push(note.into());
        }
        entry.notes.extend(announce_commands(resource, subject.bootstrap));
        if self.desired.ids.given.contains_key(&resource.id) && !scene.inventory.is_fully_seen(K::NAME) {
            let problem = Problem::new("it may be among the guests that cannot be read, so no id is chosen for it yet");
            return entry.obstruct(Obstacle::Unknown(
                problem.hint("wait until all can be read, or give it an id in its manifest"),
            ));
        }
        if let Some((occupant, shared)) = leftovers.holder_of_any(|| K::IDENTITIES.declared(spec)) {
            return entry.obstruct(self.make_way(occupant, &shared.to_string()));
        }
        if let Err(obstacle) = self.check_no_twin::<K>(spec, &leftovers.strangers) {
            return entry.obstruct(obstacle);
        }
        for key in K::CONTAINED.displaces(scene, spec) {
            let address = Address::of::<K>(scene.provider, &key);
            if leftovers.at(&address).is_none() {
                let problem =
                    Problem::new(format!("it cannot exist together with {}/{}", K::NAME, K::CONTAINED.name(&key)))
                        .hint("that one is not this project's to delete; remove it by hand, or use another name");
                return entry.obstruct(Obstacle::Conflict(problem));
            }
            entry.needs.push(Need { address, until: Until::Displaced });
        }
        let is_uncreated = |need: &Need| need.until == Until::Exists && self.uncreated.contains(&need.address);
        if !K::FORESEES_NEEDS && resource.needs.iter().any(is_uncreated) {
            return entry.obstruct(Obstacle::After(Vec::new()));
        }
        if let Some(problem) = resource.key_problem(None) {
            return entry.obstruct(Obstacle::Held(problem));
        }
        entry.proceed(create());
    }
}

/// Whether the entry's work makes a guest come up on an address. See [`Planner::hold_addresses_in_use`] for one in its turn.
fn takes_addresses(resource: &Resource, entry: &Entry) -> bool {
    let is_in_turn = entry.member.as_ref().is_some_and(|member| member.is_in_turn());
    let is_outstanding = |change: &&Change| !change.written && change.held.is_none();
    let mut outstanding = entry.changes.iter().filter(is_outstanding);
    resource.guest.is_some()
        && !is_in_turn
        && !entry.action.changes_owner()
        && outstanding.any(|change| matches!(change.aspect, Aspect::Address | Aspect::Power))
}

pub(super) fn show_creation<K: Kind>(resource: &Resource, entry: &mut Entry) {
    let setting = |field: &Field| Change {
        aspect: aspect_of::<K>(&field.key),
        span: field.span,
        ..Change::towards(&field.key, Some(field.value.clone()))
    };
    entry.action = Action::Create;
    entry.changes = resource.fields.iter().filter(|field| field.value != Value::Absent).map(setting).collect();
}

fn twin_obstacle<K: Kind>(resource: &Resource, twin: &Leftover<K>) -> Obstacle {
    let Address { provider, key, .. } = &twin.address;
    if twin.is_leaving() {
        return Obstacle::After(vec![Need { address: twin.address.clone(), until: Until::Gone }]);
    }
    Obstacle::Conflict(if *key == resource.address.key {
        Problem::new(format!("it already exists on provider `{provider}`")).hint(if K::HOLDS_DATA {
            "put `provider` back; to build it anew elsewhere, give the new one another name"
        } else {
            "put `provider` back; to move it, take it out of the manifests, and add it again once it has gone"
        })
    } else {
        Problem::new(format!("it already exists as {key} on provider `{provider}`")).hint(format!(
            "put {key} back; to build it anew, list `{}` under `destroy` or `release` in trueup.yaml",
            twin.name
        ))
    })
}
