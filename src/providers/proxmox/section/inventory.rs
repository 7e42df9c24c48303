//! What was seen of the datacenter's sections.

use super::super::datacenter::TABLES;
use super::super::permission::Permission;
use super::Row;
use super::marks::StoredMark;
use crate::base::document::Problem;
use crate::base::mark::Stamp;
use crate::net::Error;
use crate::plan::{Observation, Obstacle};
use std::any::{Any, TypeId};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// At most one value of each type. It lets a kind keep what the mechanism need not know.
#[derive(Clone, Default)]
pub struct Extras(HashMap<TypeId, Arc<dyn Any + Send + Sync>>);

impl Extras {
    pub fn put<T: Any + Send + Sync>(&mut self, value: T) {
        self.0.insert(TypeId::of::<T>(), Arc::new(value));
    }

    pub fn get<T: Any>(&self) -> Option<&T> {
        self.0.get(&TypeId::of::<T>())?.downcast_ref()
    }
}

/// An object's configuration.
#[derive(Clone, Default)]
pub struct Stored {
    pub row: Row,
    /// What Proxmox lists apart from it, such as its rules, by a name that the kind chooses.
    pub lists: BTreeMap<&'static str, Vec<Row>>,
}

impl Stored {
    pub fn list(&self, name: &str) -> &[Row] {
        self.lists.get(name).map_or(&[], Vec::as_slice)
    }
}

#[derive(Clone, Default)]
pub struct Object {
    pub stored: Stored,
    /// Set while it has staged changes.
    pub pending: Option<Pending>,
    /// Why it does not work, although it may be as declared.
    pub trouble: Option<Problem>,
}

#[derive(Clone)]
pub struct Pending {
    pub staging: Staging,
    pub in_force: Stored,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Staging {
    New,
    Changed,
    Deleted,
}

impl Object {
    pub fn staging(&self) -> Option<Staging> {
        self.pending.as_ref().map(|pending| pending.staging)
    }
}

/// The objects of one kind, as Proxmox lists them.
#[derive(Default)]
pub struct Found {
    pub objects: BTreeMap<String, Object>,
    pub extras: Extras,
}

impl Found {
    pub fn of(rows: &[Row], id_key: &str) -> Self {
        let object =
            |row: &Row| Object { stored: Stored { row: row.clone(), ..Stored::default() }, ..Object::default() };
        let objects = rows.iter().filter_map(|row| Some((row.get(id_key)?, object(row))));
        Self { objects: objects.collect(), extras: Extras::default() }
    }

    /// For a kind in whose ids Proxmox ignores the case.
    pub fn in_lower_case(self) -> Self {
        let objects = self.objects.into_iter().map(|(id, object)| (id.to_ascii_lowercase(), object));
        Self { objects: objects.collect(), ..self }
    }
}

#[derive(Clone)]
pub struct LiveObject {
    pub id: String,
    pub object: Object,
    /// False if only its row was read. See [`super::Table::has_details`].
    pub is_whole: bool,
    /// Set when Proxmox may have edited it by itself since it was read.
    pub(super) is_outdated: bool,
    pub stamp: Stamp,
    pub(super) stored_mark: Option<StoredMark>,
}

impl LiveObject {
    pub fn stored(&self) -> &Stored {
        &self.object.stored
    }
}

/// Why an id is not on its list.
#[derive(Clone)]
pub(super) enum Absence {
    /// There is no such object. The project may still have a mark for it.
    Certain {
        mark: Option<StoredMark>,
    },
    InDoubt(Obstacle),
}

/// All that is known of one kind.
#[derive(Clone, Default)]
pub(super) struct Listing {
    pub objects: BTreeMap<String, LiveObject>,
    /// An id that is in neither map has not been asked about.
    pub absent: BTreeMap<String, Absence>,
    pub extras: Extras,
}

impl Listing {
    fn absorb(&mut self, mut newer: Self) {
        for (id, live) in newer.objects.iter_mut().filter(|(_, live)| !live.is_whole) {
            if let Some(older) = self.objects.remove(id).filter(|older| older.is_whole) {
                live.object = older.object;
                live.is_whole = true;
            }
        }
        self.objects = newer.objects;
        self.absent.append(&mut newer.absent);
        self.absent.retain(|id, _| !self.objects.contains_key(id));
        self.extras.0.extend(newer.extras.0);
    }
}

#[derive(Clone, Default)]
pub struct Datacenter {
    /// By kind. A kind that is not here has not been read.
    pub(super) listings: BTreeMap<&'static str, Result<Listing, Error>>,
    /// By kind: why some of the project's objects may be out of sight.
    pub(super) faults: BTreeMap<&'static str, String>,
    /// The kinds of which the survey found an object that is about to be deleted.
    pub leaving: Vec<&'static str>,
    /// The id of trueup's own user or token.
    pub login: String,
    pub allowed: Vec<Permission>,
}

impl Datacenter {
    pub fn new(login: &str, allowed: &[Permission]) -> Self {
        Self { login: login.to_owned(), allowed: allowed.to_vec(), ..Self::default() }
    }

    pub fn absorb(&mut self, newer: Self) {
        for (kind, listing) in newer.listings {
            match (self.listings.get_mut(kind), listing) {
                (Some(Ok(older)), Ok(listing)) => older.absorb(listing),
                (_, listing) => {
                    self.listings.insert(kind, listing);
                }
            }
        }
        self.faults.extend(newer.faults);
    }

    pub fn find(&self, kind: &str, id: &str) -> Observation<&LiveObject> {
        let listing = match self.listings.get(kind) {
            None => return Observation::NotLooked,
            Some(Err(error)) => return Observation::unknown(format!("it could not be read: {error}")),
            Some(Ok(listing)) => listing,
        };
        match (listing.objects.get(id), listing.absent.get(id)) {
            (Some(live), _) if live.is_whole && !live.is_outdated => Observation::Present(live),
            (None, Some(Absence::Certain { .. })) => Observation::Absent,
            (None, Some(Absence::InDoubt(obstacle))) => Observation::Unknown(obstacle.clone()),
            _ => Observation::NotLooked,
        }
    }

    /// For a guest that has been destroyed or has left HA. Proxmox takes that out of jobs and rules.
    pub fn note_departure(&mut self, vmid: &str) {
        let Ok(vmid) = vmid.parse::<u32>() else { return };
        for table in TABLES {
            let Some(Ok(listing)) = self.listings.get_mut(table.kind) else { continue };
            for live in listing.objects.values_mut().filter(|live| !live.is_outdated) {
                live.is_outdated = table.behaviour.listed_guests(&live.object.stored).contains(&vmid);
            }
        }
    }

    pub(super) fn listing(&self, kind: &str) -> Option<&Listing> {
        self.listings.get(kind)?.as_ref().ok()
    }

    pub fn is_read(&self, kind: &str) -> bool {
        self.listing(kind).is_some()
    }

    /// None if the kind has not been read.
    pub fn objects(&self, kind: &str) -> impl Iterator<Item = &LiveObject> + use<'_> {
        self.listing(kind).into_iter().flat_map(|listing| listing.objects.values())
    }

    pub fn object(&self, kind: &str, id: &str) -> Option<&LiveObject> {
        self.listing(kind)?.objects.get(id)
    }

    pub fn extra<T: Any>(&self, kind: &str) -> Option<&T> {
        self.listing(kind)?.extras.get()
    }

    pub fn is_fully_seen(&self, kind: &str) -> bool {
        !self.faults.contains_key(kind)
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut warnings: Vec<String> = self.faults.values().cloned().collect();
        warnings.dedup();
        warnings
    }
}
