//! What is still to be done to a declared guest, as far as a survey can tell before there is a plan. It decides what
//! else the survey asks about, so that a guest that is in sync costs nothing more.

use super::super::inventory::{Inventory, LiveGuest, Sight};
use super::super::vm::Seed;
use super::super::{Container, Vm};
use super::{Device, GuestSpec, effect, read};
use crate::base::mark::Mark;
use crate::plan::rollout::has_unproven_disk;
use crate::plan::{Desired, DriftPolicy, Field, Resource, Value, View, is_within};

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

/// The same, by its key. False for one that is not declared.
pub fn manages(resource: &Resource, key: &str) -> bool {
    resource.fields.iter().any(|field| field.key == key && is_managed(resource, field))
}

/// The slots of the volumes that the project's mark has, and that have left the manifest.
pub fn departed_slots(spec: Option<&GuestSpec>, mark: Option<&Mark>) -> Vec<String> {
    let marked = mark.into_iter().flat_map(|mark| mark.keys.keys());
    let departed = marked.filter(|key| spec.is_none_or(|spec| !spec.values.contains_key(*key)));
    let volumes =
        departed.filter_map(|key| Device::parse(key)).filter(|it| it.setting.is_empty() && it.group.holds_data());
    volumes.map(|volume| volume.slot.to_owned()).collect()
}

fn restarts_by_itself(resource: &Resource) -> bool {
    resource.guest.as_deref().is_some_and(|rules| rules.restarts_by_itself())
}

fn is_ignored(resource: &Resource, key: &str) -> bool {
    resource.rules.ignore.iter().any(|ignored| is_within(key, ignored))
}

/// Whether the manifest's generation is above the guest's, or its last rebuild has failed. The planner may still decide against a rebuild.
pub fn may_be_rebuilt(resource: &Resource, live: &LiveGuest) -> bool {
    let Some((mark, rules)) = live.stamp.mark().zip(resource.guest.as_deref()) else { return false };
    mark.generation < rules.generation || has_unproven_disk(mark)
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
        let drift_restarts = desired.policy.drift == DriftPolicy::Enforce && restarts_by_itself(resource);
        // The mark is much quicker to ask than the configuration. It misses drift, which needs much only if it
        // moves or restarts the guest, and it does not say which storage a seed is on.
        let is_outstanding = |field: &&Field| match mark {
            Some(mark) if !field.value.is_applied_in(mark, &field.key) && field.key != "host" => true,
            Some(_) if Seed::holds(&field.key) => read(spec, live, &field.key, View::Configured).is_none(),
            Some(_) if drift_restarts && !matches!(field.value, Value::Secret(_)) => {
                differs(field) || read(spec, live, &field.key, View::InForce).as_ref() != Some(&field.value)
            }
            Some(_) if field.key != "host" => false,
            _ => differs(field),
        };
        let managed = resource.fields.iter().filter(|field| is_managed(resource, field));
        let mut fields: Vec<&str> = managed.filter(is_outstanding).map(|field| &*field.key).collect();
        fields.extend(removed_fields(resource, spec, Some(live)));
        (!fields.is_empty()).then_some(Self { resource, spec, live: Some(live), fields })
    }

    pub fn manages(&self, field: &str) -> bool {
        manages(self.resource, field)
    }

    /// Whether trueup itself will stop the guest and start it again.
    pub fn restarts_guest(&self) -> bool {
        let Some(live) = self.live.filter(|live| live.running) else { return false };
        let takes_restart = |field: &&str| effect::takes_restart(self.spec, live, field);
        self.spec.text("power") != Some("stopped")
            && (may_be_rebuilt(self.resource, live)
                || restarts_by_itself(self.resource) && self.fields.iter().any(takes_restart))
    }

    /// Whether this field, or one below it, is among those to be done.
    pub fn touches(&self, field: &str) -> bool {
        self.fields.iter().any(|own| is_within(own, field))
    }
}
