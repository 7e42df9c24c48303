//! What the planner needs to know about a kind of object. Everything here is pure.

use super::addresses::Census;
use super::kind_rules::{Contained, Data, Identities, Usual};
use super::planner::Planner;
use super::register::WHOLE_SERVER;
use super::rollout::{self, Halt, Halts, Machine, Vitals};
use super::{
    Address, Change, Desired, Disruption, Hold, Inventory, Obstacle, Outlook, Resource, Step, Upkeep, Value, World,
};
use crate::base::document::Problem;
use crate::base::mark::{Mark, Stamp};
use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

#[derive(Clone)]
pub enum Observation<T> {
    Present(T),
    /// The server has been asked in a way that would have shown it.
    Absent,
    Unknown(Obstacle),
    /// Nobody has asked yet. The planner then requests a look.
    NotLooked,
}

impl<T> Observation<T> {
    pub fn unknown(why: impl Into<String>) -> Self {
        Self::Unknown(Obstacle::Unknown(Problem::new(why)))
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Observation<U> {
        match self {
            Self::Present(live) => Observation::Present(change(live)),
            Self::Absent => Observation::Absent,
            Self::Unknown(obstacle) => Observation::Unknown(obstacle),
            Self::NotLooked => Observation::NotLooked,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum View {
    /// What the server has been told.
    Configured,
    /// What a running guest is using, which lags until it restarts.
    InForce,
}

/// What a change would cost.
#[derive(Default)]
pub struct Effect {
    pub disruption: Disruption,
    /// Set when the change cannot or must not be made.
    pub refusal: Option<Problem>,
    /// Set when the change stays undone for now, while the others go ahead.
    pub hold: Option<String>,
    pub note: Option<String>,
}

pub struct Update<'a> {
    /// Those that may go ahead. The step need not cover them all.
    pub changes: &'a [&'a Change],
    /// For an atomic kind, the mark to write along with the changes. Otherwise the present mark plus the write-only
    /// values among the changes, to be written once those have been set.
    pub mark: &'a Mark,
}

/// The surroundings of an object.
pub struct Scene<'a, K: Kind> {
    pub desired: &'a Desired,
    pub provider: &'a Arc<str>,
    pub inventory: &'a K::Inventory,
}

pub trait Kind: Sized + 'static {
    const NAME: &'static str;
    /// The `type` of its providers.
    const PROVIDER: &'static str;
    /// Objects that hold data are orphaned when they leave the manifests; others are deleted.
    const HOLDS_DATA: bool = true;
    /// Whether a step writes values and mark together or not at all.
    const ATOMIC: bool = false;
    /// Whether an update's step itself notes in the mark which keys are about to change, so that no step does before it.
    const MARKS_WITHIN_STEP: bool = false;
    /// Whether [`Self::create`] takes declared objects into account that do not exist yet. If not, what it refuses while
    /// it still needs one of them may come from that, and the plan does not show it.
    const FORESEES_NEEDS: bool = false;
    /// False for what a server has only one of and trueup never removes. Nobody owns that, so it needs no mark.
    const OWNED: bool = true;
    /// Whether one manifest puts the same object on several servers, so that a second one is no stray twin.
    const HAS_COPIES: bool = false;
    /// Whether other tools drop its mark when they edit it. One that the register knows then stays the project's.
    const LOSES_MARKS: bool = false;
    /// How a person brings stored changes into force.
    const HOW_TO_RESTART: &'static str =
        "shut the guest down and start it again through its hypervisor; a reboot from inside the guest is not enough";
    /// Set for guests, which rollouts stop, start and rebuild.
    const MACHINE: Option<&'static dyn Machine<Self>> = None;

    /// The rules for what holds data, for what lies in another object, and for what no two objects may share. A kind
    /// that has one of these implements its trait.
    const DATA: &'static dyn Data<Self> = &Usual;
    const CONTAINED: &'static dyn Contained<Self> = &Usual;
    const IDENTITIES: &'static dyn Identities<Self> = &Usual;

    type Spec: Any + Send + Sync;
    type Live: Sync;
    type Inventory: Inventory;
    type Operation: Any + Send + Sync;

    fn find<'a>(inventory: &'a Self::Inventory, key: &str) -> Observation<&'a Self::Live>;

    /// Every object that could be read, with its key.
    fn all(inventory: &Self::Inventory) -> impl Iterator<Item = (&str, &Self::Live)>;

    fn stamp(live: &Self::Live) -> &Stamp;

    /// Whether a person has put the object with this key, or what it lies in, on hold. The sign itself must not show
    /// in any field, or it would read as drift.
    fn hold(inventory: &Self::Inventory, key: &str) -> Option<Hold>;

    /// The value of a field, with the server's defaults filled in. A value that the spec accepts reads as declared.
    fn read(spec: &Self::Spec, live: &Self::Live, key: &str, view: View) -> Option<Value>;

    /// What [`Kind::read`] gives when nothing is set.
    fn default(_spec: &Self::Spec, _key: &str) -> Option<Value> {
        None
    }

    /// What a field is to be for now, where other objects make that more than its manifest says. A list of guests
    /// keeps those that have become orphans.
    fn wanted(_scene: &Scene<Self>, _spec: &Self::Spec, _live: &Self::Live, _key: &str) -> Option<Value> {
        None
    }

    /// Why the object does not work, although it may be as declared.
    fn trouble(_live: &Self::Live) -> Option<Problem> {
        None
    }

    /// What must happen before the whole object may be destroyed.
    fn before_destruction(_outlook: &Outlook, _live: &Self::Live) -> Vec<Upkeep<Self>> {
        Vec::new()
    }

    fn upkeep(_outlook: &Outlook, _spec: &Self::Spec, _live: &Self::Live) -> Vec<Upkeep<Self>> {
        Vec::new()
    }

    /// Whether a stored value that is not in force has to wait for a restart. If not, it is a change like any other.
    fn needs_restart(_spec: &Self::Spec, _live: &Self::Live, _key: &str) -> bool {
        true
    }

    fn effect(_spec: &Self::Spec, _live: &Self::Live, _change: &Change) -> Effect {
        Effect::default()
    }

    /// The step that creates the object with its mark. For a kind that is not atomic, updates do the rest.
    fn create(scene: &Scene<Self>, spec: &Self::Spec, mark: &Mark) -> Next<Self>;

    /// What a person must know or do when the object is created.
    fn note_on_creation(_spec: &Self::Spec) -> Option<&'static str> {
        None
    }

    fn update(scene: &Scene<Self>, spec: &Self::Spec, live: &Self::Live, update: &Update) -> Next<Self>;

    /// Writes the mark and nothing else. `None` removes it.
    fn write_mark(scene: &Scene<Self>, live: &Self::Live, mark: Option<&Mark>) -> Next<Self>;

    /// Whether something that is stored along with the mark is missing or unfinished, so that the mark must be written again.
    fn is_mark_incomplete(_live: &Self::Live) -> bool {
        false
    }

    /// Marks that are kept apart from their objects and have outlived them: each key, and the step that removes its mark.
    fn stale_marks(_scene: &Scene<Self>) -> Vec<(String, Next<Self>)> {
        Vec::new()
    }

    /// The next step towards destroying the object, or one part of it. Executing it must read the mark again first.
    fn destroy(scene: &Scene<Self>, live: &Self::Live, part: Option<&str>) -> Next<Self>;

    fn whereabouts(_spec: Option<&Self::Spec>, _live: Option<&Self::Live>) -> Option<String> {
        None
    }

    /// The scope of the register that covers the object with this key.
    fn register_scope(_key: &str) -> &str {
        WHOLE_SERVER
    }

    /// What an operator should know, such as that a server is too small. Each has the key of an object that it concerns.
    fn warnings(_scene: &Scene<Self>) -> Vec<(String, Problem)> {
        Vec::new()
    }
}

pub type Next<K> = Result<Step<<K as Kind>::Operation>, Obstacle>;

/// A [`Kind`] as the list of kinds holds it.
pub trait AnyKind: Sync {
    fn name(&self) -> &'static str;
    fn provider_type(&self) -> &'static str;
    fn holds_data(&self) -> bool;
    fn is_guest(&self) -> bool;
    fn is_part(&self, key: &str) -> bool;
    fn stamp<'w>(&self, world: &'w World, address: &Address) -> Observation<&'w Stamp>;
    /// The project's marks on one provider, each with the scope of the register that covers its object.
    fn own_marks<'w>(&self, desired: &Desired, world: &'w World, provider: &str) -> Vec<(&'w str, &'w Mark)>;
    /// The guests that have the project's mark. Any other kind has none.
    fn own_guests<'w>(&self, desired: &Desired, world: &'w World) -> Vec<OwnGuest<'w>>;
    /// The declared guests whose marks tell of a halt that still stands.
    fn halts<'d>(&self, desired: &'d Desired, world: &World) -> Vec<(&'d Resource, Halt)>;
    /// The declared guests that are planned otherwise than their manifests say.
    fn adjusted(&self, desired: &Desired, world: &World, halts: &Halts) -> Vec<Resource>;
    fn count_addresses(&self, planner: &Planner, census: &mut Census);
    fn plan(&self, planner: &mut Planner);
    /// See [`super::Plan::follow_up`].
    fn plan_alone<'a>(&self, planner: &mut Planner<'a>, resource: &'a Resource);
}

pub struct OwnGuest<'w> {
    pub provider: &'w Arc<str>,
    pub key: &'w str,
    pub mark: &'w Mark,
    pub vitals: Vitals,
}

pub struct Planned<K>(PhantomData<fn() -> K>);

impl<K> Planned<K> {
    pub const KIND: Self = Self(PhantomData);
}

impl<K: Kind> AnyKind for Planned<K> {
    fn name(&self) -> &'static str {
        K::NAME
    }

    fn provider_type(&self) -> &'static str {
        K::PROVIDER
    }

    fn holds_data(&self) -> bool {
        K::HOLDS_DATA
    }

    fn is_guest(&self) -> bool {
        K::MACHINE.is_some()
    }

    fn is_part(&self, key: &str) -> bool {
        K::DATA.is_part(key)
    }

    fn stamp<'w>(&self, world: &'w World, address: &Address) -> Observation<&'w Stamp> {
        world.find::<K>(address).map(K::stamp)
    }

    fn own_marks<'w>(&self, desired: &Desired, world: &'w World, provider: &str) -> Vec<(&'w str, &'w Mark)> {
        let objects = world.inventory::<K>(provider).into_iter().flat_map(K::all);
        objects.filter_map(|(key, live)| Some((K::register_scope(key), desired.own_mark(K::stamp(live))?))).collect()
    }

    fn own_guests<'w>(&self, desired: &Desired, world: &'w World) -> Vec<OwnGuest<'w>> {
        let Some(machine) = K::MACHINE else { return Vec::new() };
        let mut guests = Vec::new();
        for provider in world.providers_of(K::PROVIDER) {
            for (key, live) in world.inventory::<K>(provider).into_iter().flat_map(K::all) {
                if let Some(mark) = desired.own_mark(K::stamp(live)) {
                    guests.push(OwnGuest { provider, key, mark, vitals: machine.vitals(live) });
                }
            }
        }
        guests
    }

    fn halts<'d>(&self, desired: &'d Desired, world: &World) -> Vec<(&'d Resource, Halt)> {
        rollout::halts::<K>(desired, world)
    }

    fn adjusted(&self, desired: &Desired, world: &World, halts: &Halts) -> Vec<Resource> {
        rollout::adjusted::<K>(desired, world, halts)
    }

    fn count_addresses(&self, planner: &Planner, census: &mut Census) {
        census.count::<K>(planner);
    }

    fn plan(&self, planner: &mut Planner) {
        let leftovers = planner.leftovers::<K>();
        let vanished = planner.vanished::<K>(&leftovers);
        planner.plan_declared::<K>(&leftovers, &vanished);
        if !K::HOLDS_DATA {
            planner.remember_made::<K>();
        }
        planner.plan_leftovers::<K>(&leftovers);
        planner.clear_stale_marks::<K>();
        planner.gather_warnings::<K>();
        planner.respect_holds::<K>();
    }

    fn plan_alone<'a>(&self, planner: &mut Planner<'a>, resource: &'a Resource) {
        planner.plan_alone::<K>(resource);
        planner.respect_holds::<K>();
    }
}
