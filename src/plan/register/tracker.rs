//! Follows one marked object in the register: notices that it was restored, and binds consents to it.
//!
//! A consent goes through these states, each of which can be told from the servers alone after a crash:
//!
//! 1. **Bound.** The register notes it beside the object, and counts its name as used. From then on it fits no other.
//! 2. **Ticketed.** A guest's mark gets a note for it. No backup from before has that note.
//! 3. **Begun.** The register says that the mark has the ticket. Only now is anything destroyed.
//! 4. **Done.** The object, its part or its old generation is seen to have gone, and the register drops the consent.
//!
//! A crash between 3 and 4 leaves a begun consent. If the guest then shows no ticket, it is not the one that the work
//! was begun on, but a backup of it, and the consent lapses.

use super::contents::Bound;
use super::{Amendment, Clearance, Counter, Known, Memory, Place};
use crate::base::document::Problem;
use crate::base::mark::Mark;
use crate::plan::consent::Consent;
use crate::plan::{Address, Kind, Obstacle, Scene, Step};
use chrono::{DateTime, TimeDelta, Utc};

/// A restore needs nobody to act, so its report goes away by itself.
const RESTORE_IS_REPORTED_FOR: TimeDelta = TimeDelta::days(1);

const DESTROY_TICKET: &str = "destroying";
const REBUILD_TICKET: &str = "rebuilding";
const RECREATE_TICKET: &str = "recreating";
/// Among an object's consents: the use of its cluster's name from which the consent to destroy it came.
const THROUGH_CLUSTER: &str = "cluster";

/// In the mark of a guest that was running when its destruction began.
pub const RAN_NOTE: &str = "ran";

/// What a consent is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose<'p> {
    /// The object, or the part with this key.
    Destroy(Option<&'p str>),
    Rebuild,
    /// An empty disk in place of the part with this key. That loses nothing, so no mark gets a ticket for it.
    Recreate(&'p str),
}

/// Whether a consent is about to be used on the guest, or is being used.
pub fn has_any_ticket(mark: &Mark) -> bool {
    mark.notes.keys().any(|name| Purpose::of_ticket(name).is_some())
}

impl<'p> Purpose<'p> {
    pub const WHOLE: Self = Self::Destroy(None);

    /// Its name among the notes of a mark, and among the consents in the register.
    pub fn ticket(self) -> String {
        match self {
            Self::Destroy(None) => DESTROY_TICKET.to_owned(),
            Self::Destroy(Some(part)) => format!("{DESTROY_TICKET}.{part}"),
            Self::Rebuild => REBUILD_TICKET.to_owned(),
            Self::Recreate(part) => format!("{RECREATE_TICKET}.{part}"),
        }
    }

    fn of_ticket(name: &'p str) -> Option<Self> {
        match name.split_once('.') {
            None if name == DESTROY_TICKET => Some(Self::WHOLE),
            None if name == REBUILD_TICKET => Some(Self::Rebuild),
            Some((DESTROY_TICKET, part)) => Some(Self::Destroy(Some(part))),
            Some((RECREATE_TICKET, part)) => Some(Self::Recreate(part)),
            _ => None,
        }
    }
}

pub struct Tracker<'a, K: Kind> {
    memory: &'a Memory,
    /// `None` where the server keeps no register.
    pub place: Option<&'a Place>,
    address: &'a Address,
    live: &'a K::Live,
    mark: &'a Mark,
    stored: Option<&'a Known>,
    /// What the register should say of it now.
    known: Known,
    /// Set if this plan is the first to see that it was restored.
    pub restore: Option<NewRestore>,
    now: DateTime<Utc>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NewRestore {
    ToEarlierGeneration,
    WithinGeneration,
}

impl<'a, K: Kind> Tracker<'a, K> {
    /// `name` is the `Kind/name` that it has, or is being given.
    pub fn new(
        memory: &'a Memory,
        scene: &Scene<K>,
        address: &'a Address,
        name: &str,
        live: &'a K::Live,
        mark: &'a Mark,
        now: DateTime<Utc>,
    ) -> Self {
        let place = memory.place_of::<K>(address);
        let stored = place.and_then(|place| place.register.known(address));
        let known = Known {
            name: name.to_owned(),
            instance: K::DATA.instance(live),
            traces: K::DATA.traces(scene.inventory, live),
            generation: mark.generation,
            ..Known::default()
        };
        let mut tracker = Self { memory, place, address, live, mark, stored, known, restore: None, now };
        match stored {
            Some(stored) => tracker.follow(stored),
            // The server's list of restores may reach back to an earlier guest that had this id.
            None if K::MACHINE.is_some() && tracker.known.instance.is_none() => {
                tracker.known.traces.restored_at.get_or_insert(now.timestamp() - 1);
            }
            None => {}
        }
        tracker
    }

    fn follow(&mut self, stored: &Known) {
        let restore = K::MACHINE.and_then(|_| restore_between(stored, &self.known));
        if !self.mark.creating && !stored.released && stored.adopting.is_none() {
            self.restore = restore;
        }
        // The server forgets old tasks, so the stored time of a restore is kept unless the server shows a later one.
        self.known.traces.restored_at = self.known.traces.restored_at.max(stored.traces.restored_at);
        self.known.restore_noticed =
            if self.restore.is_some() { Some(self.now.timestamp()) } else { stored.restore_noticed };
        self.spend_generation(stored.generation.max(stored.spent_generation));
        self.known.parts.clone_from(&stored.parts);

        for (ticket, bound) in &stored.consents {
            let has_lapsed = self.restore.is_some() || bound.begun && !self.has_ticket(ticket, bound.number);
            match Purpose::of_ticket(ticket) {
                Some(Purpose::Rebuild) if bound.number <= self.mark.generation => {}
                Some(Purpose::Rebuild) if has_lapsed => self.spend_generation(bound.number),
                Some(Purpose::Rebuild) | None => {
                    self.known.consents.insert(ticket.clone(), *bound);
                }
                // A consent's number counts the uses of the name that the object had, so a rename ends the consent too.
                Some(Purpose::Destroy(_) | Purpose::Recreate(_)) if has_lapsed || stored.name != self.known.name => {}
                // A backup may have been made while the guest was being created.
                Some(Purpose::Destroy(_)) if restore.is_some() => {}
                // It stays begun only if this plan finds that it is still given.
                Some(Purpose::Destroy(_) | Purpose::Recreate(_)) => {
                    self.known.consents.insert(ticket.clone(), Bound { number: bound.number, begun: false });
                }
            }
        }
        if self.bound(Purpose::WHOLE).is_none() {
            self.known.consents.remove(THROUGH_CLUSTER);
        }
    }

    pub fn bound_through_cluster(&self) -> Option<u32> {
        self.known.consents.get(THROUGH_CLUSTER).map(|bound| bound.number)
    }

    pub fn bind_through_cluster(&mut self, number: u32) {
        self.known.consents.insert(THROUGH_CLUSTER.into(), Bound { number, begun: false });
    }

    fn has_ticket(&self, ticket: &str, number: u32) -> bool {
        self.mark.note(ticket) == Some(&number.to_string())
    }

    /// The highest generation that cannot rebuild it.
    pub fn spent_generation(&self) -> u32 {
        self.known.generation.max(self.known.spent_generation)
    }

    pub fn spend_generation(&mut self, generation: u32) {
        if generation > self.spent_generation() {
            self.known.spent_generation = generation;
        }
    }

    /// A rebuild that was begun may have replaced the disk already, so once it is withdrawn it cannot be asked for again.
    pub fn spend_rebuild_unless(&mut self, declared: u32) {
        let ticket = Purpose::Rebuild.ticket();
        if let Some(bound) = self.known.consents.get(&ticket).copied()
            && bound.begun
            && bound.number != declared
        {
            self.known.consents.remove(&ticket);
            self.spend_generation(bound.number);
        }
    }

    /// When its restore was noticed, for as long as that is worth reporting.
    pub fn restore_noticed(&self) -> Option<DateTime<Utc>> {
        let noticed = DateTime::from_timestamp(self.known.restore_noticed?, 0)?;
        (self.now - noticed < RESTORE_IS_REPORTED_FOR).then_some(noticed)
    }

    /// Whether the phase of the turn that its mark tells of lies before a restore. A later turn is the guest's own.
    pub fn was_restored_since_mark(&self) -> bool {
        let Some(noticed) = self.known.restore_noticed else { return false };
        self.restore.is_some()
            || crate::plan::rollout::phase_began(self.mark).is_some_and(|began| began.timestamp() < noticed)
    }

    /// The number of the consent that is bound to it for this purpose.
    pub fn bound(&self, purpose: Purpose) -> Option<u32> {
        self.known.consents.get(&purpose.ticket()).map(|bound| bound.number)
    }

    /// The generation that it had, or was being rebuilt to, before the restore that this plan is the first to see.
    pub fn undone_generation(&self) -> Option<u32> {
        let (Some(stored), Some(_)) = (self.stored, &self.restore) else { return None };
        let begun = stored.consents.get(&Purpose::Rebuild.ticket()).filter(|bound| bound.begun);
        let reached = stored.generation.max(begun.map_or(0, |bound| bound.number));
        (reached > self.mark.generation).then_some(reached)
    }

    /// Drops the consents for parts that have done their work, so that they cannot act again in the same place.
    pub fn end_consents_for_parts(&mut self, is_there: impl Fn(&str) -> bool) {
        let Known { consents, parts, .. } = &mut self.known;
        // The mark may have lost its ticket before the register heard that the part had gone.
        for (ticket, bound) in self.stored.iter().flat_map(|stored| &stored.consents) {
            if let Some(Purpose::Destroy(Some(part))) = Purpose::of_ticket(ticket)
                && bound.begun
                && self.restore.is_none()
                && !is_there(part)
            {
                parts.remove(part);
            }
        }
        consents.retain(|ticket, _| match Purpose::of_ticket(ticket) {
            Some(Purpose::Destroy(Some(part))) if !is_there(part) => {
                parts.remove(part);
                false
            }
            Some(Purpose::Recreate(part)) => !is_there(part),
            _ => true,
        });
    }

    /// For an object that is declared. Declaring it or one of its parts again takes back the consent to destroy that,
    /// for good: what it holds by the time that an old commit comes back is not what was given up.
    pub fn withdraw_destruction(&mut self, is_declared: impl Fn(&str) -> bool) {
        self.known.consents.retain(|ticket, _| match Purpose::of_ticket(ticket) {
            Some(Purpose::Destroy(None)) => false,
            Some(Purpose::Destroy(Some(part))) => !is_declared(part),
            _ => ticket != THROUGH_CLUSTER,
        });
    }

    /// Whether it has a finished mark although the register does not have it as the project's, as when a released
    /// guest is restored from a backup.
    pub fn has_turned_up(&self) -> bool {
        let is_entered = self.stored.is_some_and(|stored| !stored.released || stored.adopting.is_some());
        !is_entered && !self.mark.creating
    }

    pub fn has_had_part(&self, part: &str) -> bool {
        self.known.parts.contains(part)
    }

    pub fn remember_parts<'p>(&mut self, parts: impl IntoIterator<Item = &'p str>) {
        self.known.parts.extend(parts.into_iter().map(String::from));
    }

    pub fn forget_parts(&mut self, is_released: impl Fn(&str) -> bool) {
        self.known.parts.retain(|part| !is_released(part));
    }

    /// For a consent that is given and not spent. Binds it to this object, and says what its step still waits for.
    pub fn use_consent(&mut self, scene: &Scene<K>, purpose: Purpose, number: u32) -> Result<Clearance, Obstacle> {
        let Some(place) = self.place else {
            return Err(Obstacle::Unknown(Problem::new("trueup's register for it has not been read")));
        };
        let ticket = purpose.ticket();
        let stored = self.stored.and_then(|known| known.consents.get(&ticket));
        let stored = stored.filter(|stored| stored.number == number && self.bound(purpose) == Some(number));
        // Only guests come back from backups with their marks.
        let needs_ticket = K::MACHINE.is_some() && !matches!(purpose, Purpose::Recreate(_));
        let is_ready = stored.is_some_and(|stored| stored.begun || !needs_ticket);
        if is_ready {
            place.check_seen()?;
        } else {
            place.check_writable()?;
        }
        if stored.is_none() && purpose != Purpose::Rebuild {
            self.memory.check_all_seen(place)?;
        }
        let has_ticket = needs_ticket && self.has_ticket(&ticket, number);
        self.known.consents.insert(ticket.clone(), Bound { number, begun: has_ticket });

        if is_ready && self.memory.is_kept_elsewhere(place) {
            return Ok(Clearance::Granted);
        } else if stored.is_none() || !needs_ticket || has_ticket {
            return Ok(Clearance::AwaitsRegister);
        }
        let mut ticketed = self.mark.clone();
        ticketed.notes.insert(ticket, number.to_string());
        if purpose == Purpose::WHOLE && K::MACHINE.is_some_and(|machine| machine.vitals(self.live).is_running) {
            ticketed.notes.insert(RAN_NOTE.into(), "1".into());
        }
        let summary = if purpose == Purpose::Rebuild {
            "record the rebuild in its mark"
        } else {
            "record the destruction in its mark"
        };
        let step = K::write_mark(scene, self.live, Some(&ticketed))?;
        Ok(Clearance::AwaitsTicket(Step { summary: summary.to_owned(), ..step }.erased()))
    }

    /// Brings into the guest's next mark the tickets that the register still looks for.
    pub fn carry_tickets(&self, next: &mut Mark) {
        let is_unknown = self.place.is_none_or(|place| place.check_seen().is_err());
        let was_begun =
            |ticket: &str| self.stored.and_then(|known| known.consents.get(ticket)).is_some_and(|b| b.begun);
        for (ticket, number) in self.mark.notes.iter().filter(|(name, _)| Purpose::of_ticket(name).is_some()) {
            let is_needed = self.known.consents.get(ticket).is_some_and(|bound| bound.begun || was_begun(ticket));
            if is_needed || is_unknown {
                next.notes.insert(ticket.clone(), number.clone());
            }
        }
    }

    /// Asks for the register to be brought up to date.
    pub fn finish(self) {
        // Whoever removes a clone that broke off has lost nothing, so it is entered only once it may hold data.
        let is_running = K::MACHINE.is_some_and(|machine| machine.vitals(self.live).is_running);
        let is_empty = self.mark.creating && !is_running && self.stored.is_none() && self.known.consents.is_empty();
        if let Some(place) = self.place
            && !is_empty
            && self.stored != Some(&self.known)
        {
            place.amend(Amendment::Enter(self.address.clone(), Box::new(self.known)));
        }
    }

    /// Instead of [`Self::finish`], for an object that is being released.
    pub fn release(self) {
        if let Some((place, stored)) = self.place.zip(self.stored) {
            self.memory.release(place, self.address, stored);
        }
    }
}

impl Memory {
    /// So that the entry, when a revert brings it back, cannot make the register forget a guest that is missing.
    pub fn count_release(&self, place: &Place, known: &Known) {
        if !known.released {
            // An orphan's printed name, which `release` takes too, has the number of its uses under `destroy`.
            let uses = self.spent(Counter::Release, &known.name).max(Consent::Destroy.uses(self, &known.name));
            place.count(Counter::Release, &known.name, uses.saturating_add(1));
        }
    }

    /// Forgets an object. One that was adopted stays recognisable, so that reverting its release takes it back.
    pub fn release(&self, place: &Place, address: &Address, known: &Known) {
        if !place.is_inside_object() {
            self.count_release(place, known);
        }
        let was_adopted = self.spent(Counter::Adopt, &known.name) > 0;
        if !was_adopted || known.traces.identity.is_none() {
            return place.amend(Amendment::Forget(address.clone()));
        }
        let released = Known {
            name: known.name.clone(),
            traces: super::Traces { identity: known.traces.identity.clone(), ..Default::default() },
            spent_generation: known.highest_generation(),
            released: true,
            ..Known::default()
        };
        if released != *known {
            place.amend(Amendment::Enter(address.clone(), Box::new(released)));
        }
    }
}

/// No one sign will do: a container has no instance, libvirt lists no restores, and most backups are of the present
/// generation.
fn restore_between(stored: &Known, seen: &Known) -> Option<NewRestore> {
    if seen.generation < stored.generation {
        return Some(NewRestore::ToEarlierGeneration);
    }
    let has_new_instance = stored.instance.is_some() && seen.instance.is_some() && stored.instance != seen.instance;
    let has_new_restore = seen.instance.is_none() && seen.traces.restored_at > stored.traces.restored_at;
    (stored.vanished || has_new_instance || has_new_restore).then_some(NewRestore::WithinGeneration)
}
