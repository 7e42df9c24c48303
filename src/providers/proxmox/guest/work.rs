//! What is still to be done to a declared guest, as far as a survey can tell before there is a plan. It decides what
//! else the survey asks about, so that a guest that is in sync costs nothing more.

use super::super::inventory::{Inventory, LiveGuest, Sight};
use super::super::{Container, Vm};
use super::{Device, GuestSpec, read};
use crate::plan::{Desired, Field, Resource, View, is_within};

pub struct Work<'a> {
    pub resource: &'a Resource,
    pub spec: &'a GuestSpec,
    /// `None` for a guest that does not exist, or could not be seen.
    pub live: Option<&'a LiveGuest>,
    /// Those that are to be set or undone.
    pub fields: Vec<&'a str>,
}

pub fn spec_of(resource: &Resource) -> Option<&GuestSpec> {
    resource.spec::<Vm>().or_else(|| resource.spec::<Container>())
}

/// Whether a field is looked after once the guest has been created.
pub fn is_managed(resource: &Resource, field: &Field) -> bool {
    !field.initial && !is_ignored(resource, &field.key)
}

fn is_ignored(resource: &Resource, key: &str) -> bool {
    resource.rules.ignore.iter().any(|ignored| is_within(key, ignored))
}

/// Whether the manifest's generation is above the guest's. The planner may still decide against a rebuild.
pub fn may_be_rebuilt(resource: &Resource, live: &LiveGuest) -> bool {
    live.stamp.mark().zip(resource.guest.as_deref()).is_some_and(|(mark, rules)| mark.generation < rules.generation)
}

/// The fields that have left the manifest and are not undone yet. A disk that has left is an orphan, and stays.
fn removed_fields<'a>(resource: &Resource, spec: &GuestSpec, live: Option<&'a LiveGuest>) -> Vec<&'a str> {
    let marked = live.and_then(|live| live.stamp.mark()).into_iter().flat_map(|mark| mark.keys.keys());
    let is_orphaned = |key: &str| {
        Device::parse(key).is_some_and(|device| device.group.holds_data() && !spec.values.contains_key(device.field))
    };
    let removed =
        marked.filter(|key| !spec.values.contains_key(*key) && !is_ignored(resource, key) && !is_orphaned(key));
    removed.map(String::as_str).collect()
}

impl<'a> Work<'a> {
    /// All that its manifest could ever call for.
    pub fn all(resource: &'a Resource, inventory: Option<&'a Inventory>) -> Option<Self> {
        let spec = spec_of(resource)?;
        let live = inventory.and_then(|inventory| inventory.guest(&resource.address.key));
        let mut fields: Vec<&str> = spec.values.keys().map(String::as_str).collect();
        fields.extend(removed_fields(resource, spec, live));
        Some(Self { resource, spec, live, fields })
    }

    /// `None` if there is nothing to do, or the guest is not the project's to change.
    pub fn outstanding(desired: &Desired, resource: &'a Resource, inventory: &'a Inventory) -> Option<Self> {
        let spec = spec_of(resource)?;
        let live = match inventory.guests.get(&*resource.address.key)? {
            Sight::Free => return Self::all(resource, Some(inventory)),
            Sight::Guest(live) if live.guest_type == spec.guest_type => &**live,
            _ => return None,
        };
        let mark = desired.own_mark(&live.stamp);
        if mark.is_none() && resource.rules.adopt.is_none() {
            return None;
        }
        if live.is_being_created() || may_be_rebuilt(resource, live) {
            return Self::all(resource, Some(inventory));
        }
        let differs = |field: &Field| read(spec, live, &field.key, View::Configured).as_ref() != Some(&field.value);
        // The mark is much quicker to ask than the configuration. It misses drift, of which only a move needs much.
        let is_outstanding = |field: &&Field| match mark {
            Some(mark) if field.key != "host" => !field.value.is_applied_in(mark, &field.key),
            _ => differs(field),
        };
        let managed = resource.fields.iter().filter(|field| is_managed(resource, field));
        let mut fields: Vec<&str> = managed.filter(is_outstanding).map(|field| &*field.key).collect();
        fields.extend(removed_fields(resource, spec, Some(live)));
        (!fields.is_empty()).then_some(Self { resource, spec, live: Some(live), fields })
    }

    /// Whether this field, or one below it, is among those to be done.
    pub fn touches(&self, field: &str) -> bool {
        self.fields.iter().any(|own| is_within(own, field))
    }
}
