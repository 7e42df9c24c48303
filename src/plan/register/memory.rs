//! All of a project's registers as one plan sees them, and the amendments that the plan asks for.

use super::contents::Spent;
use super::{Amendment, Counter, Known, REGISTER, Reading, Register, RegisterSight, WHOLE_SERVER};
use crate::base::document::Problem;
use crate::base::mark::{Fingerprint, Mark};
use crate::plan::{Address, AnyKind, Desired, EntryKey, History, Kind, Obstacle, World};
use chrono::{DateTime, Utc};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

/// In the mark of a guest that was made or adopted while the project had a register on its server. Credentials that
/// may not read a register cannot tell whether there is one, and this says that there is.
pub const REGISTERED_NOTE: &str = "registered";

/// How many other registers keep a copy of what a zone's own register has spent, since that one goes with its zone.
const KEEPERS: usize = 2;

#[derive(Clone, Debug)]
pub enum Access {
    Writable,
    /// What it says is known, or it is taken not to exist. It cannot be written, for this reason.
    ReadOnly(Problem),
    /// What it says is unknown.
    Unseen(Problem),
}

/// One place for a register: a server, or a zone.
pub struct Place {
    /// Its kind is [`REGISTER`], and its key the scope.
    pub address: Address,
    pub(super) provider_type: &'static str,
    /// With what former names of the project have left here. Empty if none has been made.
    pub register: Arc<Register>,
    /// `None` if none has been made under the project's present name.
    pub(super) stored_serial: Option<u64>,
    pub(super) access: Access,
    /// There are marks here that no register has seen being made, as after an upgrade. What was done to those objects
    /// is unknown, so every standing consent that may have acted already counts as spent.
    pub is_late: bool,
    /// It holds what a former name of the project left, and that has yet to be stored.
    pub(super) has_inherited: bool,
    /// Why its last write failed.
    pub(super) failure: Option<Problem>,
    pub(super) lanes: Vec<String>,
    amendments: Mutex<Vec<Amendment>>,
}

impl Place {
    pub fn is_writable(&self) -> bool {
        matches!(self.access, Access::Writable)
    }

    pub fn is_made(&self) -> bool {
        self.stored_serial.is_some()
    }

    /// Whether it lies inside the object that it covers, and so does not outlive it.
    pub fn is_inside_object(&self) -> bool {
        *self.address.key != *WHOLE_SERVER
    }

    pub fn amend(&self, amendment: Amendment) {
        self.amendments.lock().unwrap_or_else(PoisonError::into_inner).push(amendment);
    }

    pub(super) fn take_amendments(&self) -> Vec<Amendment> {
        std::mem::take(&mut self.amendments.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Asks for a number to be raised, unless this register has it already.
    pub fn count(&self, counter: Counter, name: &str, number: u32) {
        if number > self.register.spent.get(counter, name) {
            self.amend(Amendment::Count(counter, name.to_owned(), number));
        }
    }

    pub fn check_seen(&self) -> Result<(), Obstacle> {
        match &self.access {
            Access::Unseen(why) => Err(Obstacle::Unknown(why.clone())),
            Access::Writable | Access::ReadOnly(_) => Ok(()),
        }
    }

    /// For a step that needs consent, which can be used only once if its use is recorded.
    pub fn check_writable(&self) -> Result<(), Obstacle> {
        self.check_seen()?;
        match &self.access {
            Access::ReadOnly(_) => {
                // So that the plan says what it takes to write the register, even if nothing else wants one.
                self.amend(Amendment::Make);
                let provider = &self.address.provider;
                let message =
                    format!("trueup's register on provider `{provider}` must record this, and cannot be written");
                Err(Obstacle::Held(Problem::new(message)))
            }
            Access::Writable | Access::Unseen(_) => Ok(()),
        }
    }

    /// The id of its entry in a plan.
    pub(super) fn id(&self) -> String {
        entry_key(&self.address).1
    }
}

fn entry_key(address: &Address) -> EntryKey {
    let id = match &*address.key {
        WHOLE_SERVER => format!("{REGISTER}/{}", address.provider),
        scope => format!("{REGISTER}/{}/{scope}", address.provider),
    };
    (address.clone(), id)
}

pub struct Memory {
    /// Each provider that could not be observed, with its type.
    unreachable: Vec<(String, &'static str)>,
    pub(super) places: Vec<Place>,
    /// By provider and scope.
    index: HashMap<Arc<str>, HashMap<Arc<str>, usize>>,
    /// Of all the registers together.
    spent: Spent,
    /// The part of that which is about objects with a register inside them, and the places that keep a copy of it.
    pub(super) kept: Spent,
    keepers: Vec<usize>,
    /// The places that could not be read.
    unseen: Vec<usize>,
}

/// The project's marks that a place covers.
type MarksByScope<'w> = HashMap<&'w str, Vec<&'w Mark>>;

impl Memory {
    pub fn new(
        kinds: &[&dyn AnyKind],
        desired: &Desired,
        world: &World,
        history: &History,
        now: DateTime<Utc>,
    ) -> Self {
        let mut places = Vec::new();
        for (provider, provider_type, sights) in world.registers() {
            // The marks matter only where there is no register to go by, which is rare.
            let mut marks = MarksByScope::new();
            if sights.iter().any(|(_, sight)| sight.own.register().is_none() || !sight.former.is_empty()) {
                for kind in kinds.iter().filter(|kind| kind.holds_data() && kind.provider_type() == provider_type) {
                    for (scope, mark) in kind.own_marks(desired, world, provider) {
                        marks.entry(scope).or_default().push(mark);
                    }
                }
            }
            for (scope, sight) in sights {
                let address = Address { provider: provider.clone(), kind: REGISTER, key: scope.into() };
                let marks = marks.get(scope).map_or(&[][..], Vec::as_slice);
                let mut place = read_place(address, provider_type, sight, &desired.project, marks, now);
                place.failure = history.failures.get(&entry_key(&place.address)).map(|failed| failed.problem.clone());
                if let Some(why) = world.doubt_about(&place.address) {
                    place.access = Access::Unseen(Problem::new(format!("trueup's register could not be read: {why}")));
                } else if let Some(failure) = &place.failure
                    && place.is_writable()
                {
                    place.access = Access::ReadOnly(failure.clone());
                }
                places.push(place);
            }
        }
        share_newest_copies(&mut places);

        let mut memory = Self {
            unreachable: world.unreachable_providers().map(|(name, of_type)| (name.to_owned(), of_type)).collect(),
            index: HashMap::new(),
            spent: Spent::default(),
            kept: Spent::default(),
            keepers: choose_keepers(&places),
            unseen: Vec::new(),
            places: Vec::new(),
        };
        for (position, place) in places.iter().enumerate() {
            let Address { provider, key, .. } = place.address.clone();
            memory.index.entry(provider).or_default().insert(key, position);
            memory.spent.merge(&place.register.spent);
            if place.check_seen().is_err() {
                memory.unseen.push(position);
            }
        }
        let has_inner_registers = |kind: &&&dyn AnyKind| {
            places.iter().any(|place| place.is_inside_object() && place.provider_type == kind.provider_type())
        };
        let kept_kinds: Vec<&str> = kinds.iter().filter(has_inner_registers).map(|kind| kind.name()).collect();
        memory.kept = memory.spent.of_kinds(&kept_kinds);
        memory.places = places;
        memory
    }

    /// The place of the register that covers an object. A zone that does not exist has none.
    pub fn place_of<K: Kind>(&self, address: &Address) -> Option<&Place> {
        let position = self.index.get(&address.provider)?.get(K::register_scope(&address.key))?;
        Some(&self.places[*position])
    }

    /// The place of the register that covers a provider's guests.
    pub fn place_on(&self, provider: &str) -> Option<&Place> {
        Some(&self.places[*self.index.get(provider)?.get(WHOLE_SERVER)?])
    }

    /// Those that planning this guest has asked for.
    pub fn discard_amendments(&self, guest: &Address) {
        if let Some(place) = self.place_on(&guest.provider) {
            place.take_amendments();
        }
    }

    pub fn places(&self) -> &[Place] {
        &self.places
    }

    pub fn places_of(&self, provider_type: &str) -> impl Iterator<Item = &Place> {
        self.places.iter().filter(move |place| place.provider_type == provider_type)
    }

    pub fn known<K: Kind>(&self, address: &Address) -> Option<&Known> {
        self.place_of::<K>(address)?.register.known(address)
    }

    pub fn spent(&self, counter: Counter, name: &str) -> u32 {
        self.spent.get(counter, name)
    }

    /// Fails unless every register that could have a spent name for an object in this place has been read.
    pub fn check_all_seen(&self, place: &Place) -> Result<(), Obstacle> {
        // Zones keep each other's names, so a hypervisor that is down holds a zone back only if there is none yet.
        let has_no_keeper = place.is_inside_object() && !self.places_of(place.provider_type).any(Place::is_made);
        let matters = |provider_type: &str| has_no_keeper || provider_type == place.provider_type;
        if let Some((provider, _)) = self.unreachable.iter().find(|(_, of_type)| matters(of_type)) {
            let message = format!(
                "only the register on `{provider}` can tell whether this name has been used before, and that \
                 provider is out of reach"
            );
            let hint = "if that server is gone for good, take it out of the host configuration";
            return Err(Obstacle::Unknown(Problem::new(message).hint(hint)));
        }
        let mut others = self.unseen.iter().map(|position| &self.places[*position]);
        others.find(|other| matters(other.provider_type)).map_or(Ok(()), Place::check_seen)
    }

    pub fn keepers(&self) -> impl Iterator<Item = &Place> {
        self.keepers.iter().map(|position| &self.places[*position])
    }

    /// Whether what this register has spent would still be known if the register went with its object.
    pub fn is_kept_elsewhere(&self, place: &Place) -> bool {
        !place.is_inside_object() || self.keepers().all(|keeper| keeper.register.spent.covers(&self.kept))
    }
}

fn read_place(
    address: Address,
    provider_type: &'static str,
    sight: &RegisterSight,
    project: &str,
    marks: &[&Mark],
    now: DateTime<Utc>,
) -> Place {
    let no_right = || sight.read_only.clone().unwrap_or_else(|| Problem::new("the credentials may not read it"));
    let why_unseen = |name: &str, reading: &Reading| match reading {
        Reading::Unknown(problem) => Some(problem.clone()),
        Reading::Forbidden if marks.iter().any(|mark| mark.project == name && mark.note(REGISTERED_NOTE).is_some()) => {
            let message = format!("project `{name}` has a register here, which the credentials may not read");
            Some(Problem { message, hint: no_right().hint })
        }
        Reading::Forbidden | Reading::NotMade | Reading::Made(_) => None,
    };
    let unseen = why_unseen(project, &sight.own)
        .or_else(|| sight.former.iter().find_map(|(name, reading)| why_unseen(name, reading)));
    let access = match unseen {
        Some(why) => Access::Unseen(why),
        None if sight.read_only.is_some() || matches!(sight.own, Reading::Forbidden) => Access::ReadOnly(no_right()),
        None => Access::Writable,
    };

    let stored = sight.own.register();
    let mut register = stored.cloned().unwrap_or_else(|| {
        let id = Fingerprint::of(format!("{project} {} {} {now:?}", address.provider, address.key)).to_string();
        Arc::new(Register { id, ..Register::default() })
    });
    let mut has_inherited = false;
    for former in sight.former.iter().filter_map(|(_, reading)| reading.register()).chain(&sight.later) {
        if register.inherited.get(&former.id) != Some(&former.serial) {
            Arc::make_mut(&mut register).inherit(former);
            has_inherited = true;
        }
    }
    Place {
        address,
        provider_type,
        register,
        stored_serial: stored.map(|register| register.serial),
        access,
        is_late: stored.is_none() && !has_inherited && !marks.is_empty(),
        has_inherited,
        failure: None,
        lanes: sight.lanes.clone(),
        amendments: Mutex::default(),
    }
}

/// Two providers may lead to one server, and then only the one that wrote has read its register again.
fn share_newest_copies(places: &mut [Place]) {
    let mut newest: HashMap<(String, Arc<str>), Arc<Register>> = HashMap::new();
    for place in places.iter() {
        let identity = (place.register.id.clone(), place.address.key.clone());
        let copy = newest.entry(identity).or_insert_with(|| place.register.clone());
        if place.register.serial > copy.serial {
            *copy = place.register.clone();
        }
    }
    for place in places.iter_mut().filter(|place| place.is_made()) {
        place.register = newest[&(place.register.id.clone(), place.address.key.clone())].clone();
        place.stored_serial = Some(place.register.serial);
    }
}

/// Zones come first, so that DNS does not depend on a hypervisor. One that is about to be destroyed keeps nothing.
fn choose_keepers(places: &[Place]) -> Vec<usize> {
    let is_doomed = |place: &Place| {
        let mut objects = place.register.objects.values().flat_map(|objects| objects.values());
        place.is_inside_object() && objects.any(|known| known.consents.contains_key(&super::Purpose::WHOLE.ticket()))
    };
    let can_keep = |place: &Place| place.is_made() && place.is_writable() && !is_doomed(place);
    let mut keepers: Vec<usize> = (0..places.len()).filter(|position| can_keep(&places[*position])).collect();
    // The project's last zone is going, so a server on which the project has nothing gets a register for its names.
    if keepers.is_empty() && places.iter().any(is_doomed) {
        keepers.extend(places.iter().position(|place| place.is_writable() && !place.is_inside_object()));
    }
    keepers.sort_by_key(|position| (!places[*position].is_inside_object(), &places[*position].address));
    keepers.truncate(KEEPERS);
    keepers
}
