//! The truth, as JSON.

use serde_json::{Value, json};

use super::datacenter;
use crate::sim::locked;
use crate::sim::proxmox::Simulator;
use crate::sim::proxmox::api::addresses::interfaces;
use crate::sim::proxmox::guest::{Guest, is_volume, volume_of};
use crate::sim::proxmox::site::Site;
use crate::sim::proxmox::volume::{Volumes, owner};

pub fn everything(simulator: &Simulator, site: &mut Site) -> Value {
    let guests: Vec<_> = site.guests.values().cloned().collect();
    let guests: Value = guests.iter().map(|it| (it.vmid.to_string(), guest(site, it))).collect();
    let hosts = site.hosts.iter().map(|(name, host)| {
        (*name, json!({"up": host.is_up(), "address": host.address, "fingerprint": host.identity.fingerprint}))
    });
    let local = site.hosts.iter().flat_map(|(name, host)| volumes(Some(name), &host.volumes));
    let mut state = json!({
        "cluster": site.membership.as_ref().map(|cluster| &cluster.name),
        "quorate": site.is_quorate(),
        "hosts": hosts.collect::<Value>(),
        "history": site.history,
        "pools": site.pools,
        "ha": site.ha_resources,
        "firewalls": site.firewalls,
    });
    datacenter::add_to(&mut state, site);
    state["guests"] = guests;
    state["volumes"] = volumes(None, &site.shared_volumes).chain(local).collect();
    state["tasks"] = tasks(simulator);
    state
}

pub fn guest(site: &mut Site, guest: &Guest) -> Value {
    let mut description = json!(guest);
    description["digest"] = guest.digest().into();
    description["interfaces"] = json!(interfaces(site, guest));
    let disks = guest.config.iter().filter(|(key, _)| is_volume(key)).filter_map(|(slot, value)| {
        let mut disk = json!(site.volume(guest.host, volume_of(value)).ok()?);
        disk["volid"] = volume_of(value).into();
        Some((slot, disk))
    });
    description["disks"] = disks.collect();
    description
}

fn volumes<'a>(host: Option<&'a str>, volumes: &'a Volumes) -> impl Iterator<Item = Value> + 'a {
    volumes.iter().map(move |(volid, volume)| {
        let mut row = json!(volume);
        row["volid"] = json!(volid);
        row["host"] = json!(host);
        row["vmid"] = json!(owner(volid));
        row
    })
}

pub fn tasks(simulator: &Simulator) -> Value {
    locked(&simulator.tasks.records).values().map(|record| json!(record)).collect()
}

/// The parameter table, in the shape of the published schema.
pub fn parameters(simulator: &Simulator) -> Value {
    let calls = simulator.routes.iter();
    calls
        .map(|route| (format!("{} {}", route.method, route.path), route.parameters.describe(simulator.version)))
        .collect()
}
