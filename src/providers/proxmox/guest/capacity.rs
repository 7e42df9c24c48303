//! Whether the hosts have the memory and the storage for what is still to be made or grown.

use super::super::inventory::{Inventory, LiveGuest, Sight};
use super::super::placement::Placement;
use super::super::vm::find_template;
use super::super::{Container, Vm};
use super::{GuestSpec, GuestType, Source, read, size};
use crate::base::document::Problem;
use crate::base::value::Size;
use crate::plan::{Desired, View};
use std::collections::BTreeMap;

struct Demand<'a> {
    bytes: u64,
    free: u64,
    first: &'a GuestSpec,
}

/// VMs and containers count together. Each shortage is given for the type of the first guest that has a part in it.
pub fn shortages(
    desired: &Desired,
    provider: &str,
    inventory: &Inventory,
    wanted: GuestType,
) -> Vec<(String, Problem)> {
    let own = desired.resources().iter().filter(|resource| *resource.address.provider == *provider);
    let specs = own.filter_map(|resource| resource.spec::<Vm>().or(resource.spec::<Container>()));
    if !specs.clone().any(|spec| spec.guest_type == wanted) {
        return Vec::new();
    }
    let mut demands: BTreeMap<String, Demand> = BTreeMap::new();
    for spec in specs {
        let live = match inventory.guests.get(&spec.vmid.to_string()) {
            Some(Sight::Guest(live)) => Some(&**live),
            Some(Sight::Free) => None,
            _ => continue,
        };
        for (what, bytes, free) in growth(inventory, spec, live) {
            if bytes > 0
                && let Some(free) = free
            {
                let demand = demands.entry(what).or_insert(Demand { bytes: 0, free, first: spec });
                demand.bytes = demand.bytes.saturating_add(bytes);
            }
        }
    }
    let short =
        demands.into_iter().filter(|(_, demand)| demand.bytes > demand.free && demand.first.guest_type == wanted);
    let explain = |(what, demand): (String, Demand)| {
        let needed = Size(demand.bytes);
        let free = Size::from_mib(Size(demand.free).mib());
        let problem = Problem::new(format!("this plan needs {needed} more {what}, where {free} is free"));
        (
            demand.first.vmid.to_string(),
            problem
                .hint("it goes ahead, but guests may fail to start or run out; ask for less, or place them elsewhere"),
        )
    };
    short.map(explain).collect()
}

/// What the guest will take beyond what it has: of what, how much, and how much of that is free.
fn growth(inventory: &Inventory, spec: &GuestSpec, live: Option<&LiveGuest>) -> Vec<(String, u64, Option<u64>)> {
    let template = match &spec.source {
        Source::Clone(source) if live.is_none() => find_template(inventory, &source.from, spec.host.as_deref()).ok(),
        _ => None,
    };
    let stays = live.filter(|live| read(spec, live, "host", View::InForce).as_ref() == spec.values.get("host"));
    let chosen = inventory.preflight.placements.get(&spec.vmid.to_string()).and_then(Placement::host).map(String::from);
    let stays = stays.filter(|live| chosen.as_ref().is_none_or(|chosen| *chosen == live.host));
    let usual = stays.map(|live| &live.host).or(spec.host.as_ref()).or(template.map(|template| &template.host));
    let Some(host) = chosen.as_ref().or(usual) else { return Vec::new() };
    let stays = stays.or(live.filter(|live| live.host == *host));
    let of = |guest: Option<&LiveGuest>, key: &str| size(read(spec, guest?, key, View::InForce).as_ref());
    let more = |key: &str, has: Option<Size>| {
        let wants = size(spec.values.get(key)).or_else(|| of(live.or(template), key));
        wants.map_or(0, |wants| wants.0.saturating_sub(has.map_or(0, |has| has.0)))
    };
    let mut growth = Vec::new();
    if live.map_or(spec.text("power") == Some("running"), |live| live.running) {
        growth.push((
            format!("memory on {host}"),
            more("memory", of(stays, "memory")),
            inventory.free_memory.get(host).copied(),
        ));
    }
    for volume in spec.volumes() {
        let present = live
            .or(template)
            .and_then(|guest| Some(guest.properties(volume.slot).get("file")?.split_once(':')?.0.to_owned()));
        let Some(storage) = spec.storage_of(&volume).or(present.as_deref()) else { continue };
        let is_there = present.as_deref() == Some(storage) && (stays.is_some() || inventory.is_shared(storage));
        let key = volume.key("size");
        let free = inventory.storages.get(&(host.clone(), storage.to_owned())).and_then(|storage| storage.free);
        let present_size = of(if is_there { live } else { None }, &key);
        growth.push((format!("space in {}", inventory.lane(host, storage)), more(&key, present_size), free));
    }
    growth
}
