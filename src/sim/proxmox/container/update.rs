//! Changing the configuration of a container.

use super::{check_hook_script, check_mtu, permissions, requested_options, volumes};
use crate::sim::proxmox::call::{Call, Reply};
use crate::sim::proxmox::change::Change;
use crate::sim::proxmox::error::{ApiError, Outcome, ensure};
use crate::sim::proxmox::guest::{Guest, MODIFIED, is_volume, volume_of};
use crate::sim::proxmox::properties::{among, family};
use crate::sim::proxmox::site::Site;
use crate::sim::proxmox::volume::owner;

const IMMEDIATE: &str = "cores cpulimit cpuunits description hookscript hostname lock memory net onboot protection startup swap tags unused";

pub fn update(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let change = Change::new(call, requested_options(call))?;
    check(site, call, &change)?;
    let outcome = site.change_guest(call, |site, guest| {
        let before = guest.clone();
        for key in change.revert.iter().chain(&change.delete).map(String::as_str).chain(change.set.keys()) {
            guest.pending.remove(key);
            guest.pending_deletes.remove(key);
        }
        guest.pending_deletes.extend(change.delete.iter().map(|key| (key.clone(), false)));
        guest.pending.0.extend(change.set.0.clone());
        guest.prune_pending();
        let outcome = if guest.running { hot_plug(site, guest, &change) } else { apply_all(site, guest) };
        // Unlike a VM's, a container's failed update is not written, so it leaves nothing pending.
        if outcome.is_err() {
            guest.pending = before.pending;
            guest.pending_deletes = before.pending_deletes;
            guest.prune_pending();
        }
        outcome
    });
    site.impose_forced_values(call.vmid());
    outcome.map(|()| Reply::nothing())
}

fn check(site: &Site, call: &Call, change: &Change) -> Outcome {
    let guest = site.guest(call)?;
    let deleted = change.delete.iter().map(|key| (key.as_str(), None));
    let named: Vec<_> = deleted.chain(change.set.iter().map(|(key, value)| (key, Some(value)))).collect();
    for (key, value) in &named {
        permissions::check(site, call, &guest.config, key, *value)?;
    }
    guest.check_lock()?;
    guest.check_digest(call.params.get("digest"), MODIFIED)?;
    check_hook_script(site, call)?;
    check_mtu(site, call, &change.set)?;
    site.check_added_volumes(guest.vmid, &change.set)?;
    for (key, value) in named {
        let verb = if value.is_some() { "modify" } else { "delete" };
        ensure!(key != "unprivileged", "unable to {verb} read-only option: 'unprivileged'");
        ensure!(value.is_some() || !among(key, "memory ostype rootfs"), "unable to delete required option '{key}'");
        if is_volume(key) {
            let verb = if value.is_some() { "update" } else { "remove" };
            guest.check_protection(&format!("can't {verb} CT {} drive '{key}'", guest.vmid))?;
            value.map_or(Ok(()), |value| volumes::check_access(site, call, value))?;
        }
    }
    site.require_writable(call)
}

pub fn apply_all(site: &mut Site, guest: &mut Guest) -> Outcome {
    guest.pending_keys().iter().try_for_each(|key| apply(site, guest, key))
}

fn hot_plug(site: &mut Site, guest: &mut Guest, change: &Change) -> Outcome {
    for key in guest.pending_keys().into_iter().filter(|key| change.names(key)) {
        if family(&key) == "net" {
            let plugged = site.check_bridge(guest.host, guest.pending.text(&key));
            plugged.map_err(|error| ApiError::parameter(&key, format!("unable to hotplug {key}: {error}\n")))?;
        }
        // Proxmox looks for one digit when it unplugs a NIC.
        if family(&key) == "net" && key.len() > "net9".len() && guest.pending_deletes.contains_key(&key) {
            continue;
        }
        if among(family(&key), IMMEDIATE) || among(family(&key), "mp dev") && !guest.config.has(&key) {
            apply(site, guest, &key)?;
        }
    }
    Ok(())
}

/// `rootfs` is stored as sent: nothing is allocated for it, and the volume it named before is forgotten.
fn apply(site: &mut Site, guest: &mut Guest, key: &str) -> Outcome {
    let mut value = guest.pending.text(key).to_owned();
    if family(key) == "mp" && !value.is_empty() {
        value = volumes::realise(site, guest, &value)?;
    }
    let former = volume_of(guest.config.text(key)).to_owned();
    guest.pending.remove(key);
    guest.pending_deletes.remove(key);
    guest.store(key, &value);
    // A volume that a snapshot holds only loses its key.
    let is_in_use = guest.is_in_snapshot(&former) || guest.volumes().any(|(_, volid)| volid == former);
    if owner(&former) == Some(guest.vmid) && !is_in_use {
        match family(key) {
            "mp" => guest.add_unused(&former),
            "unused" => {
                site.free(guest.host, &former);
            }
            _ => {}
        }
    }
    Ok(())
}
