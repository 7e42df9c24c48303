//! Guests that are planned otherwise than their manifests say, because of a rollback or of where they have to run.
//!
//! The rest of the planner takes such a guest as if a commit had asked for it. So going back, or to another host, takes
//! the same turns, budget and checks as any change.

use super::former::{FormerValues, former_values};
use super::halt::{self, Halt, Halts};
use crate::plan::{Desired, Field, Kind, Observation, Resource, Scene, World};
use std::sync::Arc;

fn guests<K: Kind>(desired: &Desired) -> impl Iterator<Item = &Resource> {
    let all = if K::MACHINE.is_some() { desired.resources() } else { &[] };
    all.iter().filter(|resource| resource.address.kind == K::NAME)
}

fn present<'w, K: Kind>(world: &'w World, resource: &Resource) -> Option<&'w K::Live> {
    if let Observation::Present(live) = world.find::<K>(&resource.address) { Some(live) } else { None }
}

pub fn halts<'d, K: Kind>(desired: &'d Desired, world: &World) -> Vec<(&'d Resource, Halt)> {
    let halt_of = |resource: &'d Resource| {
        let live = present::<K>(world, resource)?;
        let mark = desired.own_mark(K::stamp(live)).filter(|mark| resource.answers_to::<K>(mark))?;
        Some((resource, halt::standing::<K>(resource, live, mark)?))
    };
    guests::<K>(desired).filter_map(halt_of).collect()
}

pub fn adjusted<K: Kind>(desired: &Desired, world: &World, halts: &Halts) -> Vec<Resource> {
    let adjust = |resource: &Resource| {
        let provider = &resource.address.provider;
        let scene = Scene::<K> { desired, provider, inventory: world.inventory::<K>(provider).ok()? };
        let live = present::<K>(world, resource);
        let mark = live.and_then(|live| desired.own_mark(K::stamp(live)));
        let taken_back = mark.filter(|mark| halts.takes_back(resource, mark));
        let former = taken_back.and_then(|mark| with_values::<K>(resource, &former_values(mark)));
        K::MACHINE?.placed(&scene, former.as_ref().unwrap_or(resource), live).or(former)
    };
    guests::<K>(desired).filter_map(adjust).collect()
}

fn with_values<K: Kind>(resource: &Resource, values: &FormerValues) -> Option<Resource> {
    let spec = K::MACHINE?.undo()?.spec_with(resource.spec::<K>()?, values);
    let mut fields = resource.fields.clone();
    for (key, value) in values {
        let position = fields.iter().position(|field| field.key == *key);
        match (position, value.clone().map(|value| Field::new(key.clone(), value).derived())) {
            (Some(position), Some(field)) => fields[position] = field,
            (Some(position), None) => _ = fields.remove(position),
            (None, field) => fields.extend(field),
        }
    }
    Some(Resource { fields, spec: Arc::new(spec), ..resource.clone() })
}
