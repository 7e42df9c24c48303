//! Growing and moving disks and container volumes.

use crate::sim::proxmox::call::{Call, Reply};
use crate::sim::proxmox::error::{ApiError, Outcome, ensure, ensure_parameter, failure};
use crate::sim::proxmox::guest::{Guest, Kind, MODIFIED, STALE_DIGEST, is_attached_volume, volume_of};
use crate::sim::proxmox::properties::{Properties, parse_size, print_size};
use crate::sim::proxmox::site::Site;
use crate::sim::proxmox::storage::Storage;
use crate::sim::proxmox::vm::drives;
use crate::sim::proxmox::vm::update::{boot_order, print_boot_order};
use crate::sim::proxmox::volume::{Volume, base_of, is_cloud_init};

/// The volume that a resize call names, its size, and the size asked for.
pub fn resize_request(site: &Site, call: &Call) -> Outcome<(String, u64, u64)> {
    let guest = site.guest(call)?;
    guest.check_digest(call.params.get("digest"), call.kind.pick(STALE_DIGEST, MODIFIED))?;
    if !call.params.flag("skiplock") {
        guest.check_lock()?;
    }
    let disk = call.params.text("disk");
    let value = guest.config.get(disk).ok_or_else(|| failure!("disk '{disk}' does not exist"))?;
    ensure!(!drives::is_cdrom(value), "you can't resize a cdrom");
    let volid = volume_of(value);
    site.require_on_storage(&call.caller, site.storage_of(volid)?.id, "Datastore.AllocateSpace")?;
    let size = site.volume(call.host, volid)?.size;
    let wanted = match call.params.text("size").strip_prefix('+') {
        Some(growth) => parse_size(growth).map(|growth| growth.saturating_add(size)),
        None => parse_size(call.params.text("size")),
    };
    Ok((volid.to_owned(), size, wanted.unwrap_or(size)))
}

/// Only the value in force learns the new size: a pending one keeps the old text.
pub fn grow(site: &mut Site, call: &Call, volid: &str, size: u64) -> Outcome {
    site.require_writable(call)?;
    site.resize_volume(call.host, volid, size)?;
    let (guest, disk) = (site.guest_mut(call)?, call.params.text("disk"));
    let mut drive = Properties::read(guest.config.text(disk), call.kind.volume_key());
    drive.set("size", print_size(size));
    guest.config.set(disk, call.kind.print_volume(&drive));
    site.impose_forced_values(call.vmid());
    Ok(())
}

/// Everything is checked inside the task.
pub fn resize(_: &mut Site, call: &Call) -> Outcome<Reply> {
    call.refuse_root_options(&["skiplock"])?;
    Ok(call.guest_task("resize", |site, task| {
        let (volid, size, wanted) = resize_request(site, &task.call)?;
        ensure!(wanted >= size, "shrinking disks is not supported");
        if wanted == size { Ok(()) } else { grow(site, &task.call, &volid, wanted) }
    }))
}

/// Serves a container's `move_volume` too.
pub fn move_disk(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let task_type = call.kind.pick("qmmove", "move_volume");
    match (call.params.get("storage"), call.params.has("target-vmid")) {
        (Some(storage), false) => {
            site.require_on_storage(&call.caller, storage, "Datastore.AllocateSpace")?;
            let storage = site.storage_on(storage, call.host)?;
            check_move(site, call, storage)?;
            Ok(call.allocating_task(task_type, vec![storage], |site, task| move_to_storage(site, &task.call, storage)))
        }
        (None, true) => {
            check_reassignment(site, call)?;
            Ok(call.guest_task(task_type, |site, task| reassign(site, &task.call)))
        }
        (Some(_), true) => Err(ApiError::parameter("storage", "either set 'storage' or 'target-vmid', but not both")),
        (None, false) => {
            Err(ApiError::parameter("storage", "both 'storage' and 'target-vmid' missing, either needs to be set"))
        }
    }
}

fn moved_slot(call: &Call) -> &str {
    call.params.text(call.kind.pick("disk", "volume"))
}

fn movable<'a>(site: &'a Site, call: &Call) -> Outcome<(&'a Guest, &'a str)> {
    let (guest, slot) = (site.guest(call)?, moved_slot(call));
    guest.check_lock()?;
    guest.check_digest(call.params.get("digest"), MODIFIED)?;
    let value = guest.config.get(slot).ok_or_else(|| failure!("disk '{slot}' does not exist"))?;
    ensure!(!drives::is_plain_cdrom(value), "you can't move a cdrom");
    Ok((guest, value))
}

fn check_move(site: &Site, call: &Call, storage: &Storage) -> Outcome<String> {
    let (guest, value) = movable(site, call)?;
    ensure!(guest.kind == Kind::Vm || !guest.running, "cannot move volumes of a running container");
    ensure!(moved_slot(call) != "tpmstate0" || !guest.running, "cannot move TPM state while VM is running");
    let volume = site.volume(call.host, volume_of(value))?;
    ensure!(
        !call.params.flag("delete") || !guest.is_in_snapshot(volume_of(value)),
        "you can't move a {} with snapshots (and delete the source)",
        guest.kind.pick("disk", "volume")
    );
    let same_format = call.params.get("format").is_none_or(|format| format == volume.format);
    ensure!(
        site.storage_of(value)?.id != storage.id || !same_format,
        "you can't move to the same storage with same format"
    );
    ensure_parameter!(storage.holds("images"), "storage", "storage '{}' does not support vm images", storage.id);
    ensure!(
        site.suits_replication(guest.vmid, storage, value),
        "Cannot move disk to a replicated VM. Storage does not support replication!"
    );
    Ok(value.to_owned())
}

fn move_to_storage(site: &mut Site, call: &Call, storage: &Storage) -> Outcome {
    let value = check_move(site, call, storage)?;
    site.require_writable(call)?;
    let origin = volume_of(&value);
    let source = site.volume(call.host, origin)?.clone();
    let format = storage.settle_format(call.params.get("format").unwrap_or(&source.format)).to_owned();
    let volid = if is_cloud_init(origin) {
        drives::allocate_cloud_init(site, storage, call.host, call.vmid(), Some(&format))?
    } else {
        site.allocate(storage, call.host, call.vmid(), Volume { format, ..source })?.0
    };
    let guest = site.guest_mut(call)?;
    guest.config.set(moved_slot(call), value.replacen(origin, &volid, 1));
    if call.params.flag("delete") {
        site.free(call.host, origin);
    } else {
        guest.add_unused(origin);
    }
    Ok(())
}

/// The receiving guest and slot, and the value that moves.
fn check_reassignment(site: &Site, call: &Call) -> Outcome<(u32, String, String)> {
    let receiver_id = call.params.number("target-vmid").unwrap_or_default();
    site.require_on_guest(&call.caller, receiver_id, None, "VM.Config.Disk")?;
    ensure_parameter!(receiver_id != call.vmid(), "target-vmid", "must be different than source VMID to reassign disk");
    let (giver, value) = movable(site, call)?;
    let receiver = site.guests.get(&receiver_id).filter(|guest| guest.kind == call.kind);
    let receiver = receiver.ok_or_else(|| failure!("could not find target VM {receiver_id}"))?;
    ensure!(giver.host == receiver.host, "Both VMs need to be on the same node ({} != {})", giver.host, receiver.host);
    receiver.check_lock()?;
    receiver.check_digest(call.params.get("target-digest"), MODIFIED)?;
    ensure!(!giver.is_template() && !receiver.is_template(), "Can't move disks from or to template VMs");
    ensure!(!giver.is_in_snapshot(volume_of(value)), "Can't move disk used by a snapshot to another VM");
    let slot = call.params.get(call.kind.pick("target-disk", "target-volume")).unwrap_or(moved_slot(call));
    ensure!(!receiver.config.has(slot), "Target disk key '{slot}' is already in use for VM '{receiver_id}'");
    ensure!(
        !giver.running || !is_attached_volume(moved_slot(call)),
        "Cannot move disk to another VM while the source VM is running - detach first"
    );
    site.require_on_storage(&call.caller, site.storage_of(value)?.id, "Datastore.AllocateSpace")?;
    Ok((receiver_id, slot.to_owned(), value.to_owned()))
}

fn reassign(site: &mut Site, call: &Call) -> Outcome {
    let (receiver, slot, value) = check_reassignment(site, call)?;
    site.require_writable(call)?;
    let origin = volume_of(&value);
    let storage = site.storage_of(origin)?;
    let volume = site.volume(call.host, origin)?.clone();
    let (volid, size) = match base_of(origin) {
        Some(base) => {
            let name = site.free_disk_name(storage, call.host, receiver, Some(base));
            site.allocate_as(storage, call.host, format!("{base}/{receiver}/{name}.qcow2"), volume)?
        }
        None => site.allocate(storage, call.host, receiver, volume)?,
    };
    site.free(call.host, origin);

    let giver = site.guest_mut(call)?;
    giver.config.remove(moved_slot(call));
    let mut order = boot_order(giver.config.text("boot"));
    if let Some(index) = order.iter().position(|device| device == moved_slot(call)) {
        order.remove(index);
        giver.config.set("boot", print_boot_order(&order));
    }
    let mut drive = Properties::read(&value.replacen(origin, &volid, 1), call.kind.volume_key());
    drive.set("size", print_size(size));
    site.edit(receiver)?.store(&slot, &if is_attached_volume(&slot) { call.kind.print_volume(&drive) } else { volid });
    Ok(())
}
