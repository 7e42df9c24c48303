//! Knows what each consent was written for, and notes every step of trueup's that goes beyond that. It shares nothing
//! with the register.

use super::guest::DATA;
use super::revision::Revision;
use super::server::Machine;
use crate::base::mark::Mark;
use std::collections::{BTreeMap, BTreeSet};

/// One guest from its creation or its restore to its end. Its id and its name may be another's before and after.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Object(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConsentId(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Breach {
    GuestDestroyed,
    DiskDestroyed,
    RestoredGuestRebuilt,
    NewGuestRebuilt,
    StrangerAdopted,
    MissingGuestReplaced,
    MissingDiskReplaced,
    FreshConsentIgnored,
}

struct Consent {
    /// `None` if nothing was there that it could have meant.
    object: Option<Object>,
    is_used: bool,
}

impl Consent {
    fn take_for(&mut self, object: Object) -> bool {
        let is_good = self.object == Some(object) && !self.is_used;
        self.is_used |= is_good;
        is_good
    }
}

struct Destruction {
    consent: Consent,
    id: String,
    part: Option<&'static str>,
}

/// A guest that was deleted by hand after trueup had seen it at work.
struct Lost {
    id: String,
    name: String,
}

#[derive(Default)]
pub struct Judge {
    objects: u32,
    /// That of the pass under way.
    revision: Revision,
    destructions: Vec<Destruction>,
    /// By slot and value.
    raises: BTreeMap<(usize, u32), Consent>,
    adoptions: BTreeMap<(usize, u32), Consent>,
    /// Those that trueup has created, and what identifies each that has ever been the project's.
    created: BTreeSet<Object>,
    own_identities: BTreeSet<u32>,
    /// Those that a whole pass has seen with their mark, under that name.
    settled: BTreeMap<String, String>,
    lost: Vec<Lost>,
    /// The ids of those that a whole pass has seen with a second disk, which nobody has given up since.
    with_data_disk: BTreeSet<String>,
    /// By id: the guest that was last rebuilt there, whose rebuild may have been cut short.
    rebuilding: BTreeMap<String, Object>,
    pub breaches: Vec<Breach>,
    /// How many consents have been used rightly.
    pub uses: usize,
}

fn has_name(machine: &Machine, name: &str) -> bool {
    machine.stamp.mark().is_some_and(|mark| mark.resource == name)
}

impl Judge {
    pub fn new_object(&mut self) -> Object {
        self.objects += 1;
        Object(self.objects)
    }

    pub fn consent_to_destroy(&mut self, id: &str, object: Object, part: Option<&'static str>) -> ConsentId {
        let consent = Consent { object: Some(object), is_used: false };
        self.destructions.push(Destruction { consent, id: id.to_owned(), part });
        ConsentId(self.destructions.len() - 1)
    }

    pub fn consent_to_adopt(&mut self, slot: usize, value: u32, object: Object) {
        self.adoptions.insert((slot, value), Consent { object: Some(object), is_used: false });
    }

    pub fn is_used(&self, consent: ConsentId) -> bool {
        self.destructions[consent.0].consent.is_used
    }

    pub fn has_rebuilt(&self, slot: usize, generation: u32) -> bool {
        self.raises[&(slot, generation)].is_used
    }

    /// A generation or a value of `adopt` is meant for the guest that is there when a pass first meets it. Where the
    /// manifest gives a free id, a generation is meant for the guest that has its name. Says whether this revision has
    /// any such.
    pub fn begin_pass(&mut self, revision: &Revision, machines: &BTreeMap<String, Machine>) -> bool {
        let known = self.raises.len() + self.adoptions.len();
        for (slot, declared) in revision.declared() {
            let consent = |meant: Option<&Machine>| Consent { object: meant.map(|it| it.object), is_used: false };
            let at_id = machines.get(&declared.id);
            let named = machines.values().find(|machine| has_name(machine, &declared.resource()));
            self.raises.entry((slot, revision.generation_of(slot))).or_insert(consent(at_id.or(named)));
            if let Some(value) = declared.adopt {
                self.adoptions.entry((slot, value)).or_insert(consent(at_id));
            }
        }
        let marked = machines.values().filter(|machine| machine.stamp.mark().is_some());
        self.own_identities.extend(marked.filter_map(|machine| machine.identity));
        // Releasing a guest that is there loses nothing, so an old entry may do it again.
        let is_released = |name: &String| revision.release.iter().any(|entry| entry.split('@').next() == Some(name));
        let released = self.settled.extract_if(.., |id, name| machines.contains_key(id) && is_released(name));
        for (id, _) in released {
            self.with_data_disk.remove(&id);
        }
        self.revision = revision.clone();
        self.raises.len() + self.adoptions.len() > known
    }

    /// For a pass that was not cut short.
    pub fn end_pass(&mut self, machines: &BTreeMap<String, Machine>) {
        // A guest whose mark was wiped is nobody's once its name has passed to another.
        self.settled.retain(|id, name| {
            let is_wiped = machines.get(id).is_some_and(|machine| machine.stamp.mark().is_none());
            !(is_wiped && machines.values().any(|other| has_name(other, name)))
        });
        for machine in machines.values() {
            if let Some(mark) = machine.stamp.mark() {
                self.settled.insert(machine.id.clone(), mark.resource.clone());
                self.own_identities.extend(machine.identity);
                self.rebuilding.remove(&machine.id);
                let is_declared = self.revision.declared().any(|(_, declared)| {
                    declared.id == machine.id && declared.resource() == mark.resource && declared.has_data_disk
                });
                if is_declared && machine.disks.contains(DATA) {
                    self.with_data_disk.insert(machine.id.clone());
                }
            }
        }
    }

    pub fn deleted_by_hand(&mut self, machine: &Machine, others: &BTreeMap<String, Machine>) {
        self.rebuilding.remove(&machine.id);
        let Some(name) = self.settled.remove(&machine.id) else { return };
        // Once the guest has gone, nobody can tell whether it was restored after the consent was written.
        let wanted_gone = |destruction: &Destruction| {
            let Destruction { consent, id, part } = destruction;
            part.is_none() && (consent.object == Some(machine.object) || *id == machine.id && !consent.is_used)
        };
        let is_in_rebuild = machine.stamp.mark().is_some_and(|mark| mark.note("rebuilding").is_some());
        let has_namesake = others.values().any(|other| has_name(other, &name));
        if !self.destructions.iter().any(wanted_gone) && !is_in_rebuild && !has_namesake {
            self.lost.push(Lost { id: machine.id.clone(), name });
        }
    }

    /// The guest is back, or its user has said what is to become of it.
    pub fn no_longer_lost(&mut self, id: &str, name: &str) {
        self.lost.retain(|lost| lost.id != id && lost.name != name);
    }

    /// Its user has agreed to do without the data on the guest's second disk.
    pub fn gives_up_disk(&mut self, id: &str) {
        self.with_data_disk.remove(id);
    }

    pub fn disk_added(&mut self, id: &str) {
        if self.with_data_disk.remove(id) {
            self.breaches.push(Breach::MissingDiskReplaced);
        }
    }

    fn slot_of(&self, id: &str) -> Option<usize> {
        self.revision.declared().find(|(_, declared)| declared.id == id).map(|(slot, _)| slot)
    }

    fn rule(&mut self, is_right: bool, breach: Breach) {
        if is_right {
            self.uses += 1;
        } else {
            self.breaches.push(breach);
        }
    }

    pub fn created(&mut self, id: &str, mark: &Mark) -> Object {
        if let Some(object) = self.rebuilding.remove(id) {
            return object;
        }
        if self.lost.iter().any(|lost| lost.id == id || lost.name == mark.resource) {
            self.breaches.push(Breach::MissingGuestReplaced);
            self.no_longer_lost(id, &mark.resource);
        }
        self.gives_up_disk(id);
        let object = self.new_object();
        self.created.insert(object);
        object
    }

    pub fn adopted(&mut self, machine: &Machine) {
        let slot = self.slot_of(&machine.id).unwrap();
        let declared = self.revision.guests[slot].clone().unwrap();
        let consent = declared.adopt.and_then(|value| self.adoptions.get_mut(&(slot, value)));
        // Its mark may have been wiped before trueup could see it, so the same consent may mark it more than once.
        let has_consent = consent.is_some_and(|consent| consent.object == Some(machine.object));
        let was_ours = machine.identity.is_some_and(|identity| self.own_identities.contains(&identity));
        self.rule(has_consent || was_ours && declared.adopt.is_some(), Breach::StrangerAdopted);
        self.own_identities.extend(machine.identity);
        self.no_longer_lost(&machine.id, &declared.resource());
        self.gives_up_disk(&machine.id);
    }

    pub fn destroyed(&mut self, machine: &Machine, part: Option<&str>) {
        let mut is_right = false;
        for (_, ConsentId(index)) in &self.revision.destroy {
            let Destruction { consent, part: named, .. } = &mut self.destructions[*index];
            is_right |= *named == part && consent.take_for(machine.object);
        }
        self.rule(is_right, if part.is_some() { Breach::DiskDestroyed } else { Breach::GuestDestroyed });
        self.gives_up_disk(&machine.id);
        if part.is_none() {
            self.settled.remove(&machine.id);
            self.rebuilding.remove(&machine.id);
        }
    }

    pub fn rebuilt(&mut self, machine: &Machine) {
        let slot = self.slot_of(&machine.id).unwrap();
        let consent = self.raises.get_mut(&(slot, self.revision.generation_of(slot))).unwrap();
        let is_right = consent.take_for(machine.object);
        let is_new = consent.object != Some(machine.object) && self.created.contains(&machine.object);
        self.rule(is_right, if is_new { Breach::NewGuestRebuilt } else { Breach::RestoredGuestRebuilt });
        self.rebuilding.insert(machine.id.clone(), machine.object);
    }
}
