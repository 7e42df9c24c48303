//! Objects that the register knows and the server no longer has. They are reported as missing, and not made again.

use super::consent::{Consent, Naming};
use super::declared::{Subject, show_creation};
use super::leftovers::Leftovers;
use super::planner::Planner;
use super::register::{Amendment, Clearance, Counter, Known, Place, Purpose};
use super::rollout::started_anew;
use super::{Address, Aftermath, Cause, DriftPolicy, Entry, Kind, Observation, Obstacle, Resource, State};
use crate::base::document::Problem;
use crate::base::mark::Stamp;
use std::collections::{HashMap, HashSet};

/// An object in a register.
#[derive(Clone)]
struct Remembered<'a> {
    place: &'a Place,
    address: Address,
    known: &'a Known,
}

/// What is remembered of a kind's objects in places that no manifest declares for them.
#[derive(Default)]
pub struct Vanished<'a> {
    /// Those that this plan has the register forget.
    forgotten: HashSet<Address>,
    /// By the address of a declared guest: those that had one of its names somewhere else.
    predecessors: HashMap<Address, Vec<Remembered<'a>>>,
    /// By the address of a declared guest: why one that had its name cannot be seen.
    unseen_predecessors: HashMap<Address, Obstacle>,
}

impl<'a> Planner<'a> {
    /// A guest that has vanished is remembered until it is listed. Merely taking it out of the manifests is not enough,
    /// since an old checkout does that too, and the next pass would then put an empty guest in its place.
    pub(super) fn vanished<K: Kind>(&self, leftovers: &Leftovers<'a, K>) -> Vanished<'a> {
        let mut vanished = Vanished::default();
        for place in self.memory.places_of(K::PROVIDER) {
            for (key, known) in place.register.objects.get(K::NAME).into_iter().flatten() {
                let address = Address::of::<K>(&place.address.provider, key);
                let is_declared = self.declared_at(&address).is_some_and(|resource| resource.is_named(&known.name));
                // A mark that has outlived its object, as on libvirt, is an orphan and is followed as one.
                if !is_declared && !known.released && leftovers.at(&address).is_none() {
                    self.review::<K>(Remembered { place, address, known }, &mut vanished);
                }
            }
        }
        vanished
    }

    fn review<K: Kind>(&self, remembered: Remembered<'a>, vanished: &mut Vanished<'a>) {
        let Remembered { place, address, known } = &remembered;
        let is_guest = K::MACHINE.is_some();
        let heir = self.desired.named(&known.name);
        let was_being_destroyed = known.consents.get(&Purpose::WHOLE.ticket()).is_some_and(|bound| bound.begun);
        let is_absent = match self.world.find::<K>(address) {
            Observation::Absent | Observation::Unknown(Obstacle::Conflict(_)) => true,
            Observation::Present(live) => match K::stamp(live) {
                Stamp::Marked(mark) if self.desired.is_us(&mark.project) => return,
                Stamp::Unreadable(_) => return,
                Stamp::Marked(_) | Stamp::Unmarked => false,
            },
            Observation::NotLooked => {
                if !is_guest || heir.is_some() || was_being_destroyed || self.consents.mentions(&known.name) {
                    self.look_up(address.clone());
                }
                return;
            }
            Observation::Unknown(_) => {
                if is_guest && let Some(heir) = heir {
                    let message = format!("it was last seen as {}, which cannot be read", address.key);
                    vanished.unseen_predecessors.insert(heir.address.clone(), Obstacle::Unknown(Problem::new(message)));
                }
                return;
            }
        };

        let naming = Naming { id: &known.name, key: &address.key, part: None, ambiguous: false, restored: None };
        let uses = Consent::Destroy.uses(self.memory, &known.name);
        let bound = known.consents.get(&Purpose::WHOLE.ticket()).map(|bound| bound.number);
        let is_listed = |number: &u32| is_absent && self.consents.has(Consent::Destroy, &naming.names(*number));
        let destroyed = bound.into_iter().chain([uses]).find(is_listed);
        // Where two providers lead to one server, the heir is this very object. And one that merely had this name
        // once may be older than the guest that has vanished.
        let is_replaced = heir.is_some_and(|heir| {
            heir.address.key != address.key && heir.id.text() == known.name && self.is_there::<K>(heir)
        });
        let is_done_with = if is_guest {
            was_being_destroyed && is_absent || is_replaced
        } else {
            is_absent && heir.is_none_or(|heir| heir.address.key != address.key)
        };
        if let Some(number) = destroyed {
            Consent::Destroy.spend(self.memory, place, &known.name, number);
        }
        // Forgetting a missing guest lets an empty one take its place, so that takes an entry which has not acted before.
        let is_released = if is_absent {
            self.consents.has(Consent::Release, &naming.names(self.memory.spent(Counter::Release, &known.name)))
        } else {
            self.consents.releases(&known.name, &address.key)
        };
        if is_released && is_absent {
            self.memory.count_release(place, known);
        }
        if is_released && !is_absent {
            self.memory.release(place, address, known);
        } else if is_released || is_done_with || destroyed.is_some() {
            place.amend(Amendment::Forget(address.clone()));
        } else {
            if is_guest
                && let Some(heir) = heir
                && known.passed_over_for != Some(heir.id.text())
            {
                vanished.predecessors.entry(heir.address.clone()).or_default().push(remembered);
            }
            return;
        }
        vanished.forgotten.insert(remembered.address);
    }

    fn is_there<K: Kind>(&self, resource: &Resource) -> bool {
        matches!(self.world.find::<K>(&resource.address), Observation::Present(live) if self.desired.owns(K::stamp(live)))
    }

    /// Plans a declared object with data that the server does not have.
    pub(super) fn plan_absent<K: Kind>(
        &self,
        subject: &Subject<K>,
        leftovers: &Leftovers<'a, K>,
        vanished: &Vanished<'a>,
        entry: &mut Entry,
    ) {
        let address = &subject.resource.address;
        let create = |entry: &mut Entry| self.plan_creation(subject, leftovers, entry, || subject.create());
        // A zone's register went with it, and Git holds all that a zone has.
        let Some(place) = self.memory.place_of::<K>(address) else { return create(entry) };
        if let Err(obstacle) = place.check_seen() {
            show_creation::<K>(subject.resource, entry);
            return entry.obstruct(obstacle);
        }
        if let Some(known) = self.guest_of_other_kind::<K>(place, address) {
            show_creation::<K>(subject.resource, entry);
            let releases = self.memory.spent(Counter::Release, &known.name);
            return entry.obstruct(Obstacle::Held(id_is_remembered(address, known, releases)));
        }
        // An `adopt` that is older than the register has most likely taken over a guest, which is now gone.
        let was_adopted = place.is_late && place.is_writable() && subject.resource.rules.adopt.is_some();
        let presumed = Known { name: subject.resource.id.text(), ..Known::default() };
        let here = place.register.known(address).or((was_adopted && K::MACHINE.is_some()).then_some(&presumed));

        let predecessors = vanished.predecessors.get(address).map_or(&[][..], Vec::as_slice);
        if here.is_none()
            && let Some(obstacle) = vanished.unseen_predecessors.get(address)
        {
            show_creation::<K>(subject.resource, entry);
            return entry.obstruct(obstacle.clone());
        }

        match (here, predecessors.split_last()) {
            (Some(known), _) if known.released || vanished.forgotten.contains(address) => {
                create(entry);
                forget(place, address, entry);
            }
            (Some(known), _) if !subject.resource.is_named(&known.name) => {
                show_creation::<K>(subject.resource, entry);
                let releases = self.memory.spent(Counter::Release, &known.name);
                entry.obstruct(Obstacle::Held(id_is_remembered(address, known, releases)));
            }
            (Some(known), _) => {
                let itself = Remembered { place, address: address.clone(), known };
                self.plan_return(subject, leftovers, &itself, predecessors, entry);
            }
            (None, Some((predecessor, others))) => self.plan_return(subject, leftovers, predecessor, others, entry),
            (None, None) => {
                create(entry);
                // A register that is made after the first mark has to take every standing consent for spent.
                if !place.is_made() {
                    await_register(place, entry);
                }
                // Asking for a register that cannot be written makes the plan say what it takes to write one.
                if !place.is_writable() {
                    place.amend(Amendment::Make);
                }
            }
        }
    }

    /// The guests on a server share one range of ids, whatever their kinds.
    fn guest_of_other_kind<'p, K: Kind>(&self, place: &'p Place, address: &Address) -> Option<&'p Known> {
        K::MACHINE?;
        self.kinds
            .iter()
            .filter(|kind| kind.is_guest() && kind.provider_type() == K::PROVIDER && kind.name() != K::NAME)
            .filter_map(|kind| place.register.known(&Address { kind: kind.name(), ..address.clone() }))
            .find(|known| !known.released)
    }

    /// Plans a declared object that has existed before. `namesakes` are further missing guests that had one of its names.
    fn plan_return<K: Kind>(
        &self,
        subject: &Subject<K>,
        leftovers: &Leftovers<'a, K>,
        Remembered { place, address, known }: &Remembered,
        namesakes: &[Remembered],
        entry: &mut Entry,
    ) {
        let Subject { resource, spec, scene, .. } = subject;
        self.spend_adoption::<K>(resource);
        let rebuild = known.consents.get(&Purpose::Rebuild.ticket()).filter(|bound| bound.begun);
        if let Some(rebuild) = rebuild
            && K::MACHINE.is_some_and(|machine| machine.rebuilds_by_creating())
        {
            // It was trueup that destroyed it, in the middle of its rebuild.
            let mut mark = started_anew(&subject.mark_of_new(), self.occasion.now);
            mark.generation = mark.generation.max(rebuild.number);
            self.plan_creation(subject, leftovers, entry, || K::create(scene, spec, &mark));
            entry.finishes_turn = true;
            return;
        }

        let aftermath = K::DATA.aftermath(scene, spec, &known.traces, &subject.first_mark());
        let id = resource.id.text();
        let naming = Naming { id: &id, key: &address.key, part: None, ambiguous: false, restored: None };
        let uses = Consent::Recreate.uses(self.memory, &id);
        let is_disposable = resource.guest.as_ref().is_some_and(|guest| guest.is_disposable);
        let is_reported_only = self.desired.policy.drift == DriftPolicy::Report;
        let needs_consent = is_reported_only || matches!(aftermath, Aftermath::Lost(_)) && !is_disposable;
        let mut has_consent = false;
        if needs_consent {
            self.note_candidate(Consent::Recreate, &id);
            has_consent = self.consents.has(Consent::Recreate, &naming.names(uses));
        }

        match aftermath {
            Aftermath::Lost(notes) if !is_disposable && !has_consent => {
                entry.id = naming.printed(uses);
                entry.notes = notes;
                entry.stop(State::Missing, missing(&entry.id));
                if !known.vanished {
                    let vanished = Known { vanished: true, ..Known::clone(known) };
                    place.amend(Amendment::Enter(address.clone(), Box::new(vanished)));
                }
                return;
            }
            _ if needs_consent && !has_consent => {
                show_creation::<K>(resource, entry);
                show_as_drift(entry);
                entry.id = naming.printed(uses);
                let hint = format!("to have it made again, list `{}` under `recreate` in trueup.yaml", entry.id);
                return entry.stop(State::Held, deleted_by_hand().hint(hint));
            }
            Aftermath::Recoverable(next) => {
                self.plan_creation(subject, leftovers, entry, || next);
                show_as_drift(entry);
                return;
            }
            Aftermath::Lost(_) => {
                self.plan_creation(subject, leftovers, entry, || subject.create());
                entry.notes.push("it had vanished, so this is a new one without its data".into());
            }
            Aftermath::Replaceable => {
                self.plan_creation(subject, leftovers, entry, || subject.create());
                show_as_drift(entry);
            }
        }
        // What cannot be created yet stays missing, in case someone restores it meanwhile.
        if entry.step.is_none() {
            return;
        }
        if has_consent {
            if let Err(obstacle) = place.check_writable().and_then(|()| self.memory.check_all_seen(place)) {
                return entry.obstruct(obstacle);
            }
            Consent::Recreate.spend(self.memory, place, &id, uses);
            // They stay remembered, since an old checkout may declare them, but one consent must be enough.
            for namesake in namesakes {
                let passed_over = Known { passed_over_for: Some(id.clone()), ..namesake.known.clone() };
                namesake.place.amend(Amendment::Enter(namesake.address.clone(), Box::new(passed_over)));
            }
        }
        forget(place, address, entry);
    }
}

/// The new object must not be taken for the old one, so it is made only once the register has forgotten that.
fn forget(place: &Place, address: &Address, entry: &mut Entry) {
    place.amend(Amendment::Forget(address.clone()));
    await_register(place, entry);
}

/// Creating loses nothing, so it goes ahead where the register cannot be written.
fn await_register(place: &Place, entry: &mut Entry) {
    if place.is_writable() {
        entry.clearance = Clearance::AwaitsRegister;
    }
}

pub(super) fn show_as_drift(entry: &mut Entry) {
    for change in &mut entry.changes {
        change.cause = Cause::Drift;
    }
}

pub(super) fn deleted_by_hand() -> Problem {
    Problem::new("it was deleted outside Git, and the project has `drift: report`, so it is not created again")
}

fn missing(name: &str) -> Problem {
    Problem::new("it has vanished from the server, and trueup does not put an empty one in its place").hint(format!(
        "restore it from a backup, take it out of the manifests, or list `{name}` under `recreate` in trueup.yaml \
         to have a new one made"
    ))
}

fn id_is_remembered(address: &Address, known: &Known, releases: u32) -> Problem {
    let (key, name) = (&address.key, &known.name);
    let exact = Naming { id: name, key, part: None, ambiguous: true, restored: None }.printed(releases);
    Problem::new(format!("{key} was {name}, which has vanished and may yet be restored there")).hint(format!(
        "use another id or name; or, if that one is gone for good, list `{exact}` under `release` in trueup.yaml"
    ))
}
