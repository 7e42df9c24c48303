//! The root file system and mount points of a container.

use crate::sim::proxmox::api::disks::{grow, resize_request};
use crate::sim::proxmox::call::{Call, Reply};
use crate::sim::proxmox::error::{Outcome, ensure, ensure_parameter};
use crate::sim::proxmox::guest::{Guest, Kind, volume_of};
use crate::sim::proxmox::properties::{GIB, MIB, Properties, parse_decimal, print_size};
use crate::sim::proxmox::site::Site;
use crate::sim::proxmox::volume::Volume;

/// The storage and size that `<storage>:<GiB>` asks for, in whole MiB.
pub fn allocation(value: &str) -> Option<(&str, u64)> {
    let (storage, gib) = volume_of(value).split_once(':')?;
    Some((storage, (parse_decimal(gib)? * GIB as f64) as u64 / MIB * MIB))
}

pub fn check_access(site: &Site, call: &Call, value: &str) -> Outcome {
    let Some((storage, _)) = allocation(value) else { return site.require_volume(&call.caller, volume_of(value)) };
    let holds_containers = site.storage_on(storage, call.host)?.holds("rootdir");
    ensure_parameter!(holds_containers, "storage", "storage '{storage}' does not support container directories");
    site.require_on_storage(&call.caller, storage, "Datastore.AllocateSpace")
}

/// Allocates what the value asks for, and returns what is stored for it.
pub fn realise(site: &mut Site, guest: &Guest, value: &str) -> Outcome<String> {
    let Some((storage, size)) = allocation(value) else {
        if !value.starts_with('/') {
            site.volume(guest.host, volume_of(value))?;
        }
        return Ok(value.to_owned());
    };
    let (volid, size) =
        site.allocate(site.storage(storage)?, guest.host, guest.vmid, Volume::new("rootdir", "raw", size))?;
    let mut mount = Properties::read(value, "volume");
    mount.set("volume", volid);
    mount.set("size", print_size(size));
    Ok(Kind::Container.print_volume(&mount))
}

pub fn resize(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let check = |site: &Site, call: &Call| {
        let (volid, size, wanted) = resize_request(site, call)?;
        ensure!(wanted >= size, "unable to shrink disk size");
        ensure!(wanted > size, "disk is already at specified size");
        Ok((volid, wanted))
    };
    check(site, call)?;
    Ok(call.guest_task("resize", move |site, task| {
        let (volid, size) = check(site, &task.call)?;
        grow(site, &task.call, &volid, size)
    }))
}
