//! Plans the objects that the manifests declare.

use super::addresses::is_readdressed;
use super::compare::{Comparer, Comparison};
use super::leftovers::{Leftover, Leftovers, restore_of};
use super::orphans::Decision;
use super::parts::{VanishedParts, track_parts, without_parts};
use super::planner::{INSTANCE_NOTE, Planner};
use super::register::{Clearance, REGISTERED_NOTE, Tracker};
use super::rollout::{Course, POWER, Renewal, has_turn, way_back};
use super::vanished::Vanished;
use super::{
    Action, Address, Cause, Change, Entry, Kind, Need, Next, Observation, Obstacle, Resource, Scene, State, Until,
    Update, Value,
};
use crate::document::Problem;
use crate::mark::{Mark, Stamp};
use crate::parallel;
use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;

/// A declared object, with its surroundings.
pub struct Subject<'a, K: Kind> {
    pub resource: &'a Resource,
    pub spec: &'a K::Spec,
    pub scene: Scene<'a, K>,
    /// That of a mark which is written for it now.
    generation: u32,
    /// Whether such a mark says that the project has a register on its server.
    is_registered: bool,
}

/// By what right the project may change an object that exists.
enum Ownership<'a> {
    Marked(&'a Mark),
    Adopting(Clearance),
}

impl<K: Kind> Subject<'_, K> {
    fn blank_mark(&self) -> Mark {
        let mark = Mark::new(&self.scene.desired.project, self.resource.owner.text(), &self.resource.address.key);
        let mut mark = Mark { notes: self.resource.notes.clone(), generation: self.generation, ..mark };
        if self.is_registered {
            mark.notes.insert(REGISTERED_NOTE.into(), "1".into());
        }
        self.resource.guest.iter().for_each(|guest| guest.stamp(&self.resource.id.name, &mut mark));
        mark
    }

    /// The mark that goes out with the creating call.
    pub fn first_mark(&self) -> Mark {
        let resource = self.resource;
        let managed = resource.fields.iter().filter(|field| resource.manages(field) && field.value != Value::Absent);
        let keys = managed.map(|field| (field.key.to_string(), K::ATOMIC.then(|| field.value.fingerprint())));
        Mark { creating: !K::ATOMIC, keys: keys.collect(), ..self.blank_mark() }
    }

    pub fn create(&self) -> Next<K> {
        K::create(&self.scene, self.spec, &self.first_mark())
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
        let resources: Vec<_> = self.resources().filter(|resource| resource.address.kind == K::NAME).collect();
        let mut entries = std::mem::take(&mut self.entries);
        parallel::extend(&mut entries, &resources, |resource, entries| {
            self.plan_resource(resource, leftovers, vanished, entries)
        });
        self.entries = entries;
    }

    /// `mark` is the project's own, if the object is there and has one.
    fn subject<K: Kind>(&self, resource: &'a Resource, mark: Option<&Mark>) -> Option<Subject<'a, K>> {
        let (spec, scene) = (resource.spec::<K>()?, self.scene(&resource.address.provider)?);
        let Some(guest) = &resource.guest else {
            return Some(Subject { resource, spec, scene, generation: 0, is_registered: false });
        };
        let (generation, is_registered) = match mark {
            // A mark is never rewritten only to say that there is a register, so that an upgrade touches no guest.
            Some(mark) => (guest.generation, mark.note(REGISTERED_NOTE).is_some()),
            None => {
                let place = self.memory.place_of::<K>(&resource.address);
                (self.first_generation::<K>(resource), place.is_some_and(|place| place.is_made()))
            }
        };
        Some(Subject { resource, spec, scene, generation, is_registered })
    }

    /// Adds its entry, and those of its orphaned and missing parts.
    fn plan_resource<K: Kind>(
        &self,
        resource: &'a Resource,
        leftovers: &Leftovers<'a, K>,
        vanished: &Vanished<'a>,
        entries: &mut Vec<Entry>,
    ) {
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
        }

        let mut parts = None;
        match (seen, subject, resource.undetermined.as_deref().cloned()) {
            (Observation::Unknown(obstacle), ..) => {
                // It may be on any of its hosts, or on none of them.
                entry.whereabouts = entry.whereabouts.take().filter(|_| matches!(obstacle, Obstacle::Conflict(_)));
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
                    Ok(Ownership::Adopting(clearance)) => {
                        self.plan_update(&subject, live, None, &mut entry);
                        entry.clearance = clearance;
                    }
                    Err(obstacle) => {
                        if matches!(obstacle, Obstacle::After(_)) {
                            show_creation(resource, &mut entry);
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
        if own_mark.is_none() || resource.undetermined.is_some() {
            self.spend_generation_without_mark::<K>(resource, is_seen && own_mark.is_none());
        }
        if K::HOLDS_DATA && parts.is_none() && (!is_absent || entry.state == State::Unknown) {
            self.note_uncompared(resource.id.text());
        }
        if let Some(guest) = resource.guest.as_ref().filter(|guest| guest.place.is_some()) {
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
                None => Obstacle::Conflict(Problem::new("another resource of this project is there")),
            }),
            Stamp::Unmarked => match leftovers.twin_of(resource) {
                Some(twin) => Err(twin_obstacle(resource, twin)),
                None if K::is_claimed(&subject.scene, live) => Ok(Ownership::Adopting(Clearance::Granted)),
                None => self.plan_adoption(subject, live).map(Ownership::Adopting),
            },
        }
    }

    fn make_way<K: Kind>(&self, occupant: &Leftover<K>, shared: &str) -> Obstacle {
        let name = occupant.mark.map_or("", |mark| &mark.resource);
        if occupant.is_leaving() {
            Obstacle::After(vec![Need { address: occupant.address.clone(), until: Until::Gone }])
        } else if self.by_name.contains_key(name) {
            Obstacle::Conflict(Problem::new(format!("{shared} is taken by {name}")).hint("give each its own again"))
        } else {
            occupant.is_perhaps_renamed.store(true, Relaxed);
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
        let is_superseded = |twin: &Leftover<K>| K::supersedes(spec) && twin.address.key != resource.address.key;
        if let Some(twin) = leftovers.twin_of(resource).filter(|twin| !is_superseded(twin)) {
            if twin.is_leaving() {
                show_creation(resource, entry);
            }
            let wanted = K::wants(spec);
            let shared = K::holds(twin.live).into_iter().find(|holding| wanted.contains(holding));
            if let Some(shared) = shared.filter(|_| matches!(twin.decision, Decision::Release)) {
                let problem = Problem::new(format!("{} keeps {shared} when it is released", twin.name));
                return entry
                    .obstruct(Obstacle::Conflict(problem.hint("give this one a `mac` and an address of its own")));
            }
            return entry.obstruct(twin_obstacle(resource, twin));
        }
        show_creation(resource, entry);
        if resource.rules.adopt.is_some() && K::MACHINE.is_some() {
            entry.notes.push("there is nothing here to adopt, so it is created from the manifest alone".into());
        }
        entry.notes.extend(K::note_on_creation(spec).map(String::from));
        if let Some((occupant, shared)) = leftovers.holder_of_any(|| K::wants(spec)) {
            return entry.obstruct(self.make_way(occupant, &shared));
        }
        if let Err(obstacle) = self.check_no_twin::<K>(spec, &leftovers.strangers) {
            return entry.obstruct(obstacle);
        }
        for key in K::displaces(scene, spec) {
            let address = Address::of::<K>(scene.provider, &key);
            if leftovers.at(&address).is_none() {
                let problem = Problem::new(format!("it cannot stand beside {}/{}", K::NAME, K::name(&key)))
                    .hint("that one is not this project's to delete; remove it by hand, or use another name");
                return entry.obstruct(Obstacle::Conflict(problem));
            }
            entry.needs.push(Need { address, until: Until::Displaced });
        }
        if resource.needs.iter().any(|need| need.until == Until::Exists && self.uncreated.contains(&need.address)) {
            return entry.obstruct(Obstacle::After(Vec::new()));
        }
        if let Some(problem) = resource.key_problem(None) {
            return entry.obstruct(Obstacle::Held(problem));
        }
        entry.proceed(create());
    }

    /// Returns the entries of its orphaned and missing parts, unless those must wait until it has its new owner.
    fn plan_update<K: Kind>(
        &self,
        subject: &Subject<K>,
        live: &K::Live,
        mark: Option<&Mark>,
        entry: &mut Entry,
    ) -> Option<Vec<Entry>> {
        let Subject { resource, spec, scene, .. } = subject;
        let mut tracker = None;
        let mut renewal = Renewal::None;
        if let Some(mark) = mark.filter(|_| K::HOLDS_DATA) {
            let now = self.occasion.now;
            let tracker =
                tracker.insert(Tracker::new(self.memory, scene, &resource.address, &entry.id, live, mark, now));
            track_parts(subject, live, mark, tracker);
            renewal = self.judge_generation(subject, mark, tracker);
            entry.restored = restore_of(tracker, live, mark);
            self.spend_adoption::<K>(resource);
        }
        let course = Course::new(subject, live, mark, renewal, self.occasion);
        let replaced = course.as_ref().map_or(&[][..], Course::replaced);
        let vanished = match tracker.as_mut().zip(mark) {
            Some((tracker, mark)) => self.vanished_parts(subject, live, mark, tracker, replaced),
            None => VanishedParts::default(),
        };
        // A disk that is recreated is asked for in Git, and so is no drift.
        let forgetful = mark.filter(|_| !vanished.recreated.is_empty());
        let forgetful = forgetful.map(|mark| without_parts(mark, &vanished.recreated));
        let comparer = Comparer::<K> {
            resource,
            spec,
            live,
            mark: forgetful.as_ref().or(mark),
            drift: self.desired.policy.drift,
            replaced,
            missing: &vanished.missing,
        };
        let Comparison { mut changes, keys, orphaned_parts, refusal, last_refusal, key_problem, notes } =
            comparer.compare();
        let creating = mark.is_some_and(|mark| mark.creating);
        if mark.is_some_and(has_turn) {
            self.hold_addresses_in_use(resource, &mut changes);
        }
        entry.is_addressed = !is_readdressed(&changes);

        let mut settled = Mark { keys, ..subject.blank_mark() };
        course.iter().for_each(|course| course.settle(&mut settled));
        settled.creating = creating && changes.iter().any(Change::goes_ahead);
        if creating && !settled.creating {
            settled.keys.retain(|key, _| resource.manages_key(key));
        }
        // While parts are orphaned, a restore must stay visible, so that earlier consent does not cover them.
        let recorded = mark.and_then(|mark| mark.note(INSTANCE_NOTE)).filter(|_| !orphaned_parts.is_empty());
        settled
            .notes
            .extend(recorded.map(str::to_owned).or_else(|| K::instance(live)).map(|id| (INSTANCE_NOTE.into(), id)));

        entry.exists = mark.is_some() && !creating;
        entry.notes = notes;
        entry
            .notes
            .extend(vanished.recreated.iter().map(|part| format!("`{part}` had vanished, so it is new and empty")));
        entry.action = match mark {
            None => Action::Adopt,
            Some(mark) if mark.project != settled.project || K::HOLDS_DATA && mark.resource != settled.resource => {
                let old = if mark.project == settled.project {
                    mark.resource.clone()
                } else {
                    format!("project `{}`", mark.project)
                };
                entry.notes.insert(0, format!("renamed from {old}"));
                Action::Rename
            }
            Some(_) if creating => Action::Create,
            Some(_) if changes.is_empty() => Action::None,
            Some(_) => Action::Update,
        };
        let changes_owner = entry.action.changes_owner();
        let mut parts = None;
        if let Some((mut tracker, mark)) = tracker.zip(mark) {
            if !changes_owner {
                let plan_part = |part: &String| self.plan_orphaned_part(subject, live, mark, &mut tracker, part);
                parts = Some(orphaned_parts.iter().map(plan_part).chain(vanished.entries).collect());
            }
            tracker.carry_tickets(&mut settled);
            tracker.finish();
        }
        let first_action = entry.action;
        let is_steered = course.as_ref().is_some_and(|course| course.plan(entry, &mut changes, &settled));
        if changes_owner {
            entry.action = first_action;
        } else if entry.action == Action::None && !changes.is_empty() {
            entry.action = Action::Update;
        }
        let going: Vec<&Change> = changes.iter().filter(|change| change.goes_ahead()).collect();
        if let Some(refusal) = refusal {
            entry.stop(State::Conflict, refusal);
        } else if changes_owner && !(K::ATOMIC && mark.is_some() && !going.is_empty()) {
            entry.member.iter_mut().for_each(|member| member.stand_back());
            entry.proceed(K::write_mark(scene, live, Some(&settled)));
        } else if is_steered {
            // The rollout has chosen this guest's step. An ordinary update would skip the drain and the budget.
        } else if let (Some(mark), false) = (mark, going.is_empty()) {
            entry.proceed(next_change(subject, live, mark, &settled, &going));
        } else if creating {
            entry.proceed(K::write_mark(scene, live, Some(&settled)));
        } else if let Some(refusal) = last_refusal {
            entry.stop(State::Conflict, refusal);
        } else {
            if !changes.is_empty() {
                let why = changes.iter().find_map(|change| change.held.clone());
                entry.stop(State::Held, why.map_or_else(awaiting_restart::<K>, Problem::new));
            }
            if mark != Some(&settled) || K::is_mark_incomplete(live) {
                entry.step = K::write_mark(scene, live, Some(&settled)).ok().map(super::Step::erased);
            }
        }
        match key_problem {
            Some(problem) if entry.state == State::InSync => {
                entry.state = State::Held;
                entry.problem = Some(problem);
            }
            Some(problem) if entry.problem.as_ref() != Some(&problem) => entry.notes.push(problem.to_string()),
            _ => {}
        }
        if vanished.awaits_register {
            entry.clearance = Clearance::AwaitsRegister;
        }
        entry.changes = changes;
        parts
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
        && outstanding.any(|change| change.is_of_address() || change.key == POWER)
}

/// With no mark there is no drift and nothing to undo. The object counts as being there once nothing is missing.
fn plan_unowned<K: Kind>(subject: &Subject<K>, live: &K::Live, entry: &mut Entry) {
    let Subject { resource, spec, scene, .. } = subject;
    let comparer = Comparer::<K> {
        resource,
        spec,
        live,
        mark: None,
        drift: scene.desired.policy.drift,
        replaced: &[],
        missing: &[],
    };
    let Comparison { changes, refusal, notes, .. } = comparer.compare();
    let going: Vec<&Change> = changes.iter().filter(|change| change.goes_ahead()).collect();
    entry.exists = changes.iter().all(|change| change.from.is_some());
    entry.action = if changes.is_empty() { Action::None } else { Action::Update };
    if let Some(refusal) = refusal {
        entry.stop(State::Conflict, refusal);
    } else if !going.is_empty() {
        entry.proceed(K::update(scene, spec, live, &Update { changes: &going, mark: &subject.blank_mark() }));
    } else if let Some(why) = changes.iter().find_map(|change| change.held.clone()) {
        entry.stop(State::Held, Problem::new(why));
    }
    (entry.changes, entry.notes) = (changes, notes);
}

/// Where writes are not atomic, the mark first says which keys are about to change, so that half a change is no drift.
pub fn next_change<K: Kind>(
    subject: &Subject<K>,
    live: &K::Live,
    mark: &Mark,
    settled: &Mark,
    going: &[&Change],
) -> Next<K> {
    let mut done = if K::ATOMIC { settled.clone() } else { mark.clone() };
    for change in going {
        match &change.to {
            Some(value) if !change.reset && (K::ATOMIC || matches!(value, Value::Secret(_))) => {
                done.keys.insert(change.key.clone(), Some(value.fingerprint()));
            }
            _ if K::ATOMIC => drop(done.keys.remove(&change.key)),
            _ => {}
        }
    }
    let step = K::update(&subject.scene, subject.spec, live, &Update { changes: going, mark: &done })?;
    let begun =
        going.iter().filter(|change| change.cause == Cause::Manifest && subject.resource.manages_key(&change.key));
    if K::ATOMIC || begun.clone().all(|change| mark.keys.get(&change.key) == Some(&None)) {
        return Ok(step);
    }
    let mut intent = settled.clone();
    intent.keys.extend(begun.map(|change| (change.key.clone(), None)));
    K::write_mark(&subject.scene, live, Some(&intent))
}

pub(super) fn show_creation(resource: &Resource, entry: &mut Entry) {
    entry.action = Action::Create;
    let shown = resource.fields.iter().filter(|field| field.value != Value::Absent);
    entry.changes = Vec::with_capacity(resource.fields.len());
    entry.changes.extend(
        shown.map(|field| Change { span: field.span, ..Change::towards(&field.key, Some(field.value.clone())) }),
    );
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

fn awaiting_restart<K: Kind>() -> Problem {
    Problem::new("the change is stored and takes effect at the next restart").hint(K::HOW_TO_RESTART)
}
