//! Backing up and restoring as an administrator would, through the tasks that the API uses.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::guests::described_volume;
use super::{finish, not_found};
use crate::sim::proxmox::Simulator;
use crate::sim::proxmox::api::restore::{Placement, Restore};
use crate::sim::proxmox::api::vzdump::vzdump;
use crate::sim::proxmox::backup::Archive;
use crate::sim::proxmox::call::{Call, Reply};
use crate::sim::proxmox::error::{Outcome, failure};
use crate::sim::proxmox::guest::{Guest, Kind, is_attached_volume};
use crate::sim::proxmox::properties::Properties;
use crate::sim::proxmox::site::{HostName, Site};
use crate::sim::proxmox::storage::LOCAL;
use crate::sim::proxmox::volume::{is_cloud_init, owner};

pub async fn back_up(simulator: &Arc<Simulator>, entry: HostName, vmid: u32) -> Outcome<Value> {
    let host = simulator.with(entry, |site| site.guests.get(&vmid).map(|guest| guest.host));
    let host = host.ok_or_else(|| not_found("no such guest"))?;
    let call = Call::internal(simulator, host, Kind::Vm, Properties::from_iter([("vmid", vmid.to_string())]));
    finish(simulator, simulator.with(host, |site| vzdump(site, &call))?).await?;
    Ok(simulator.with(host, |site| json!({"archive": site.backups_of(LOCAL, host, vmid).first().map(|it| it.0)})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    archive: Option<String>,
    config: Option<Properties>,
    host: Option<String>,
    wait: Option<bool>,
}

pub async fn restore(simulator: &Arc<Simulator>, entry: HostName, vmid: u32, request: Request) -> Outcome<Value> {
    let task = simulator.with(entry, |site| start(simulator, site, entry, vmid, &request))?;
    if request.wait.unwrap_or(true) {
        finish(simulator, task).await?;
    }
    Ok(json!({}))
}

fn start(simulator: &Arc<Simulator>, site: &mut Site, entry: HostName, vmid: u32, request: &Request) -> Outcome<Reply> {
    let archive = choose_archive(site, entry, vmid, request)?;
    let former_host = site.guests.get(&vmid).unwrap_or(&archive.guest).host;
    let host = site.host_named(request.host.as_deref().unwrap_or(former_host))?;
    let kind = archive.guest.kind;
    let mut params = Properties::from_iter([("vmid", vmid.to_string())]);

    if let Some(mut current) = site.guests.get(&vmid).cloned() {
        if kind == Kind::Vm && current.kind == kind && current.host == host && request.config.is_none() {
            current.running = false;
            current.config.remove("protection");
            current.config.remove("lock");
            site.put_guest(current);
        } else {
            // With the old volumes gone their names are free, so that a container comes back with the same config.
            site.free_volumes_of(&current);
            site.remove_guest(vmid);
            if let Some(pool) = current.pool {
                params.0.insert("pool".to_owned(), pool);
            }
        }
    }
    let restore = Restore { archive, placement: Placement::OwnName, overrides: Properties::default() };
    restore.start(site, &Call::internal(simulator, host, kind, params))
}

fn choose_archive(site: &Site, entry: HostName, vmid: u32, request: &Request) -> Outcome<Arc<Archive>> {
    if let Some(config) = &request.config {
        let kind = if config.has("rootfs") { Kind::Container } else { Kind::Vm };
        let guest = Guest::new(vmid, kind, entry, config.clone());
        let mut disks = BTreeMap::new();
        for (slot, volid) in guest.volumes().filter(|(slot, _)| is_attached_volume(slot)) {
            if owner(volid).is_some() && !is_cloud_init(volid) {
                disks.insert(slot.to_owned(), described_volume(&guest, slot, volid));
            }
        }
        return Ok(Arc::new(Archive { guest, disks, firewall: None }));
    }
    if let Some(volid) = &request.archive {
        let backup = site.hosts.keys().find_map(|host| site.backup(host, volid).ok());
        return backup.map(|backup| backup.archive.clone()).ok_or_else(|| not_found("no such backup"));
    }
    let backups = site.hosts.keys().flat_map(|host| site.backups_of(LOCAL, host, vmid));
    match (backups.max_by_key(|(_, volume, _)| volume.serial), site.guests.get(&vmid)) {
        (Some((_, _, backup)), _) => Ok(backup.archive.clone()),
        (None, Some(guest)) => Ok(Arc::new(Archive::of(site, guest)?)),
        (None, None) => Err(failure!("there is no backup of {vmid}; give a config")),
    }
}
