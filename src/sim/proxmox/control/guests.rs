//! Changing guests behind the API's back, as an administrator or HA would.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::{guest_id, not_found, parse, state};
use crate::sim::proxmox::api::power;
use crate::sim::proxmox::error::{Outcome, ensure, failure};
use crate::sim::proxmox::guest::{Guest, Kind, is_attached_volume, mac_of, volume_of};
use crate::sim::proxmox::properties::{MIB, Properties, parse_size};
use crate::sim::proxmox::site::{HostName, Site};
use crate::sim::proxmox::vm::drives;
use crate::sim::proxmox::volume::{Volume, next_serial, owner};

pub fn route(site: &mut Site, host: HostName, method: &str, path: &[&str], body: &[u8]) -> Outcome<Value> {
    let Some((vmid, action)) = path.split_first() else {
        ensure!(method == "POST", "guests are listed under /sim/state");
        parse::<Vec<NewGuest>>(body)?.into_iter().try_for_each(|guest| add(site, host, guest))?;
        return Ok(json!({}));
    };
    let vmid = guest_id(vmid)?;
    match (method, action) {
        ("GET", []) => return existing(site, vmid).map(|guest| state::guest(site, &guest)),
        ("POST", []) => change(site, existing(site, vmid)?, parse(body)?)?,
        ("POST", ["write"]) => write(site, &existing(site, vmid)?)?,
        ("POST", ["force"]) => {
            site.forced.insert(vmid, parse(body)?);
        }
        ("DELETE", ["force"]) => {
            site.forced.remove(&vmid);
        }
        ("POST", ["lxc"]) => {
            ensure!(existing(site, vmid)?.kind == Kind::Container, "guest {vmid} is no container");
            site.edit(vmid)?.raw_lines = parse(body)?;
        }
        ("POST", ["exec"]) => {
            let guest = existing(site, vmid)?;
            ensure!(guest.kind == Kind::Container && guest.running, "container '{vmid}' not running!");
            ensure!(guest.host == host, "Configuration file '{}' does not exist", guest.kind.config_path(host, vmid));
            let command = parse(body).unwrap_or_else(|_| String::from_utf8_lossy(body).into());
            site.edit(vmid)?.commands.push(command);
        }
        _ => return Err(not_found("no such control call")),
    }
    Ok(json!({}))
}

fn existing(site: &Site, vmid: u32) -> Outcome<Guest> {
    site.guests.get(&vmid).cloned().ok_or_else(|| not_found("no such guest"))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewGuest {
    vmid: u32,
    #[serde(default)]
    r#type: Kind,
    host: Option<String>,
    #[serde(default)]
    running: bool,
    #[serde(default)]
    config: Properties,
}

fn add(site: &mut Site, host: HostName, new: NewGuest) -> Outcome {
    site.check_unused_id(new.vmid)?;
    let host = site.host_named(new.host.as_deref().unwrap_or(host))?;
    let guest = Guest { running: new.running, ..Guest::new(new.vmid, new.r#type, host, new.config) };
    conjure_volumes(site, &guest)?;
    site.put_guest(guest);
    Ok(())
}

/// Makes the guest's own volumes, at the sizes that its configuration names.
fn conjure_volumes(site: &mut Site, guest: &Guest) -> Outcome {
    for (slot, volid) in guest.volumes().filter(|(_, volid)| owner(volid) == Some(guest.vmid)) {
        site.shelf_mut(site.storage_of(volid)?, guest.host)
            .insert(volid.to_owned(), described_volume(guest, slot, volid));
    }
    Ok(())
}

pub fn described_volume(guest: &Guest, slot: &str, volid: &str) -> Volume {
    let size = parse_size(Properties::read(guest.config.text(slot), "file").text("size")).unwrap_or(4 * MIB);
    let format = volid.rsplit_once('.').map_or("raw", |(_, extension)| extension);
    Volume::new(guest.kind.pick("images", "rootdir"), format, size)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Change {
    #[serde(default, deserialize_with = "present")]
    lock: Option<Option<String>>,
    #[serde(default)]
    config: BTreeMap<String, Option<String>>,
    host: Option<String>,
    running: Option<bool>,
    lease: Option<Ipv4Addr>,
    ignores_shutdown: Option<bool>,
    agent_silent: Option<bool>,
    refuses_unplug: Option<bool>,
    slow_cleanup: Option<bool>,
}

/// Tells `null` from a field that was left out.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<String>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

fn change(site: &mut Site, mut guest: Guest, change: Change) -> Outcome {
    for (key, value) in change.config.into_iter().chain(change.lock.map(|lock| ("lock".to_owned(), lock))) {
        guest.store(&key, &value.unwrap_or_default());
    }
    guest.ignores_shutdown = change.ignores_shutdown.unwrap_or(guest.ignores_shutdown);
    guest.agent_silent = change.agent_silent.unwrap_or(guest.agent_silent);
    guest.refuses_unplug = change.refuses_unplug.unwrap_or(guest.refuses_unplug);
    guest.slow_cleanup = change.slow_cleanup.unwrap_or(guest.slow_cleanup);
    if let Some(address) = change.lease {
        site.leases.insert(mac_of(guest.config.text("net0")).to_lowercase(), address);
    }
    if let Some(host) = change.host {
        let target = site.host_named(&host)?;
        // As if replicated: HA moves no disks.
        for (_, volid) in guest.volumes().filter(|(_, volid)| owner(volid).is_some()) {
            if let Some(volume) = site.free(guest.host, volid) {
                site.shelf_mut(site.storage_of(volid)?, target).insert(volid.to_owned(), volume);
            }
        }
        guest.host = target;
    }
    let mut outcome = Ok(());
    match change.running {
        Some(true) if !guest.running => outcome = power::boot(site, &mut guest),
        Some(false) if guest.running => power::halt(site, &mut guest),
        _ => {}
    }
    site.put_guest(guest);
    outcome
}

/// The guest writes to each of its disks.
fn write(site: &mut Site, guest: &Guest) -> Outcome {
    for (slot, value) in guest.config.iter().filter(|(slot, _)| is_attached_volume(slot)) {
        if owner(volume_of(value)).is_some() && !drives::is_cdrom(value) {
            let volume = site.shelf_mut(site.storage_of(value)?, guest.host).get_mut(volume_of(value));
            volume.ok_or_else(|| failure!("the volume of {slot} does not exist"))?.data = next_serial();
        }
    }
    Ok(())
}
