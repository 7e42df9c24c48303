//! Bringing pending changes into force: all of them on a stopped VM, and those that hot-plug on a running one.

use std::collections::BTreeMap;

use super::{check_mapping, drives};
use crate::sim::proxmox::access::Caller;
use crate::sim::proxmox::call::Call;
use crate::sim::proxmox::error::{ApiError, Outcome, ensure};
use crate::sim::proxmox::guest::{Guest, is_attached_volume, is_cloud_init_key, mac_of, volume_of};
use crate::sim::proxmox::network::check_vm_mtu;
use crate::sim::proxmox::properties::{Properties, among, family, split_list};
use crate::sim::proxmox::schema::NEWEST;
use crate::sim::proxmox::schema::vm::OPTIONS;
use crate::sim::proxmox::site::Site;

const IMMEDIATE: &str = "cpulimit cpuunits description hookscript lock migrate_downtime migrate_speed name onboot protection shares startup tags vmstatestorage";
const RESTARTING_DRIVE_OPTIONS: [&str; 10] =
    ["aio", "cache", "discard", "iothread", "product", "queues", "ro", "scsiblock", "ssd", "vendor"];

/// A change that fails stays pending, and does not keep the others from being applied.
pub fn apply_all(site: &mut Site, guest: &mut Guest, caller: &Caller) -> Outcome {
    let mut problems = BTreeMap::new();
    for key in guest.pending_keys() {
        if let Err(error) = apply(site, guest, caller, &key) {
            let problem = format!("unable to apply pending change {key} : {error}\n");
            problems.insert(key, problem);
        }
    }
    if problems.is_empty() { Ok(()) } else { Err(ApiError::Parameters(problems)) }
}

/// At a start or a stop, where a change that fails goes unreported.
pub fn apply_what_can_be(site: &mut Site, guest: &mut Guest) {
    apply_all(site, guest, &Caller::root(NEWEST)).ok();
}

/// Only keys that this request `named` are tried; the rest waits silently.
pub fn hot_plug(site: &mut Site, guest: &mut Guest, call: &Call, named: impl Fn(&str) -> bool) -> Outcome {
    let mut problems = BTreeMap::new();
    for key in guest.pending_keys() {
        let immediate = among(&key, IMMEDIATE) || is_cloud_init_key(&key);
        let outcome = match if immediate || !named(&key) { Ok(immediate) } else { plugs(site, guest, &key) } {
            Ok(true) => apply(site, guest, &call.caller, &key),
            Ok(false) => Ok(()),
            Err(error) => Err(error),
        };
        if let Err(error) = outcome {
            problems.insert(key, format!("hotplug problem - {error}\n"));
        }
    }
    if problems.is_empty() { Ok(()) } else { Err(ApiError::Parameters(problems)) }
}

fn apply(site: &mut Site, guest: &mut Guest, caller: &Caller, key: &str) -> Outcome {
    if guest.pending_deletes.get(key) == Some(&true) && is_attached_volume(key) {
        drives::destroy(site, guest, caller, key)?;
    }
    guest.pending_deletes.remove(key);
    let value = guest.pending.remove(key).unwrap_or_default();
    let replaced = guest.config.remove(key);
    guest.store(key, &value);
    if let Some(replaced) = replaced
        && is_attached_volume(key)
    {
        let still_attached = guest.volumes().any(|(_, volid)| volid == volume_of(&replaced));
        // Changing the medium of a running VM frees a cloud-init drive only if it leaves the drive empty.
        let is_forgotten = guest.running && drives::is_cdrom(&value) && volume_of(&value) != "none";
        if !still_attached && !is_forgotten {
            drives::detach(site, guest, &replaced);
        }
    }
    if key == "cipassword" && value.is_empty() {
        guest.password = None;
    }
    Ok(())
}

fn hot_plugs(guest: &Guest, feature: &str) -> bool {
    let features = guest.config.get("hotplug").filter(|features| *features != "1").unwrap_or("network,disk,usb");
    split_list(features).any(|enabled| enabled == feature)
}

fn plugs(site: &Site, guest: &Guest, key: &str) -> Outcome<bool> {
    let (old, new) = (guest.config.get(key), guest.pending.get(key));
    let differs = |default_key: &str, option: &str| {
        let read = |value: Option<&str>| Properties::read(value.unwrap_or_default(), default_key).remove(option);
        read(old) != read(new)
    };
    let unplug = || {
        ensure!(
            old.is_none() || !guest.refuses_unplug,
            "error on hot-unplugging device '{key}' - still busy in guest?"
        );
        Ok(true)
    };
    match (family(key), old, new) {
        ("memory", ..) => Ok(hot_plugs(guest, "memory")),
        ("vcpus", ..) => Ok(hot_plugs(guest, "cpu")),
        ("tablet", ..) => Ok(hot_plugs(guest, "usb")),
        ("balloon", ..) => Ok((old == Some("0")) == (new == Some("0"))),
        ("hotplug", ..) => {
            let lists =
                |value: Option<&str>| ["cpu", "memory"].map(|feature| value.is_some_and(|list| list.contains(feature)));
            Ok(lists(old) == lists(new))
        }
        // Perl takes a bare `0` for no setting at all.
        ("agent", Some(old), Some(new)) if old != "0" => {
            let needs_restart = |value| OPTIONS.properties_of(key, value).filtered(|it| it != "fstrim_cloned_disks");
            Ok(needs_restart(old) == needs_restart(new))
        }
        ("usb", ..) if hot_plugs(guest, "usb") => {
            check_mapping(site, guest.host, key, new.unwrap_or_default()).map(|()| true)
        }
        ("net", ..) => {
            let same_device = old
                .zip(new)
                .is_some_and(|(old, new)| old.split('=').next() == new.split('=').next() && mac_of(old) == mac_of(new));
            let in_place = same_device && !differs("model", "queues") && !differs("model", "mtu");
            if !in_place && !hot_plugs(guest, "network") {
                return Ok(false);
            }
            check_vm_mtu(site, guest.host, key, new.unwrap_or_default())?;
            let plugged = site.check_bridge(guest.host, new.unwrap_or_default());
            ensure!(
                in_place || plugged.is_ok(),
                "VM {} qmp command 'netdev_add' failed - network script /usr/libexec/qemu-server/pve-bridge-hotplug \
                 failed with status 512",
                guest.vmid
            );
            plugged?;
            if in_place { Ok(true) } else { unplug() }
        }
        ("ide" | "sata" | "scsi" | "virtio", Some(old), Some(new))
            if drives::is_cdrom(old) && drives::is_cdrom(new) =>
        {
            Ok(true)
        }
        ("ide" | "sata" | "scsi" | "virtio", Some(old), Some(new)) if volume_of(old) == volume_of(new) => {
            Ok(!RESTARTING_DRIVE_OPTIONS.iter().any(|option| differs("file", option)))
        }
        ("scsi" | "virtio", ..) if hot_plugs(guest, "disk") => unplug(),
        _ => Ok(false),
    }
}
