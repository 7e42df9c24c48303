//! A key that lists guests by selectors, as those of a backup job or an HA rule.

use super::super::inventory::Sight;
use super::super::section::{Declaration, Declared, Edit, Form, Key, Stored, Subject, Surroundings};
use super::super::{Container, Vm};
use super::selector::{Chosen, Selector};
use crate::base::document::OneOrMany;
use crate::manifest::Resolver;
use crate::plan::{Address, Field, Obstacle, Value};
use crate::provider::import::Findings;
use serde_json::{Value as Json, json};
use std::collections::{BTreeMap, BTreeSet};

pub struct GuestList {
    pub name: &'static str,
    pub parameter: &'static str,
    pub about: &'static str,
    pub is_required: bool,
}

/// By key, and then by vmid.
#[derive(Clone, Default)]
struct Selections(BTreeMap<&'static str, BTreeMap<u32, Chosen>>);

/// Whether a guest has left the manifests and is still the project's. One that cannot be read may be.
pub fn may_be_orphan(around: &Surroundings, vmid: &str) -> bool {
    let is_declared = around.desired.spec::<Vm>(around.provider, vmid).is_some()
        || around.desired.spec::<Container>(around.provider, vmid).is_some();
    match around.inventory.guests.get(vmid) {
        Some(Sight::Guest(guest)) => !is_declared && around.desired.owns(&guest.stamp),
        Some(Sight::Unreadable { .. }) => !is_declared,
        Some(Sight::Free) | None => false,
    }
}

impl GuestList {
    /// The guests that its selectors name.
    pub fn chosen<'a>(&self, declared: &'a Declared) -> impl Iterator<Item = &'a Chosen> + use<'a> {
        let own = declared.extras.get::<Selections>().and_then(|selections| selections.0.get(self.name));
        own.into_iter().flat_map(BTreeMap::values)
    }

    /// HA writes the type of each guest before its id, as in `vm:201`.
    pub fn listed(&self, stored: &Stored) -> BTreeSet<u32> {
        stored.row.words(self.parameter).iter().filter_map(|word| word.rsplit(':').next()?.parse().ok()).collect()
    }

    /// The chosen guests, and the orphans that are on the list: those stay until they are destroyed or released.
    pub fn members(&self, subject: &Subject) -> BTreeSet<u32> {
        let mut members: BTreeSet<u32> = self.chosen(subject.declared).map(|guest| guest.vmid).collect();
        if let Some(around) = &subject.surroundings
            && subject.declared.has(self.name)
        {
            members.extend(self.listed(subject.stored).iter().filter(|vmid| may_be_orphan(around, &vmid.to_string())));
        }
        members
    }
}

impl Key for GuestList {
    fn form(&self) -> Form {
        Form::of::<OneOrMany<Selector>>(self.name, self.about).required(self.is_required)
    }

    fn declare(&self, written: &Json, resolver: &mut Resolver, declaration: &mut Declaration) {
        let Some(selectors) = declaration.parse::<Vec<Selector>>(self.name, written, resolver) else { return };
        let mut chosen = BTreeMap::new();
        for (index, selector) in selectors.iter().enumerate() {
            let pointer = declaration.pointer(&format!("{}/{index}", self.name));
            let guests = selector.choose(resolver, &pointer, &declaration.provider).unwrap_or_default();
            chosen.extend(guests.into_iter().map(|guest| (guest.vmid, guest)));
        }
        declaration.add_field(Field::new(self.name, Value::set(chosen.keys())).derived());
        let mut selections = declaration.declared.extras.get::<Selections>().cloned().unwrap_or_default();
        selections.0.insert(self.name, chosen);
        declaration.declared.extras.put(selections);
    }

    fn read(&self, _: &str, subject: &Subject) -> Option<Value> {
        Some(Value::set(self.listed(subject.stored)))
    }

    fn default(&self, _: &str) -> Option<Value> {
        Some(Value::Set(Vec::new()))
    }

    fn wanted(&self, _: &str, subject: &Subject) -> Option<Value> {
        Some(Value::set(self.members(subject)))
    }

    fn write(&self, _: &[&str], subject: &Subject, edit: &mut Edit) -> Result<(), Obstacle> {
        let vmids: Vec<String> = self.members(subject).iter().map(u32::to_string).collect();
        if !vmids.is_empty() {
            edit.set(self.parameter, vmids.join(","));
        } else if !subject.is_new {
            edit.unset(self.parameter, "");
        }
        Ok(())
    }

    fn describe(&self, stored: &Stored) -> Option<Json> {
        let listed = self.listed(stored);
        (!listed.is_empty()).then(|| listed.iter().map(|vmid| json!({"vmid": vmid})).collect())
    }
}

/// Replaces each vmid in a described list with its guest's name, where the project or the import has one.
pub fn name_guests(list: &mut Json, around: &Surroundings, findings: &Findings) {
    for selector in list.as_array_mut().into_iter().flatten() {
        let Some(vmid) = selector["vmid"].as_u64().map(|vmid| vmid.to_string()) else { continue };
        let addresses = [Address::of::<Vm>(around.provider, &vmid), Address::of::<Container>(around.provider, &vmid)];
        if let Some(name) = addresses.iter().find_map(|address| findings.name_of(address)) {
            *selector = json!({"name": name});
        }
    }
}
