//! What keeps a guest on its host, and what it needs on another.

use super::super::super::inventory::{Inventory, LiveGuest, Volume};
use super::super::super::properties::{family, is_true};
use super::super::super::vm::Seed;
use super::super::migrate::{holds_undeclared_image, local_images, may_eject};
use super::super::work::Work;
use super::super::{GuestType, target_storage};
use super::{Requirement, future_device, of_device, of_field, start};
use crate::base::document::Problem;
use crate::plan::View;

pub(super) fn of_guest(work: &Work, live: &LiveGuest, host: &str, inventory: &Inventory) -> Vec<Requirement> {
    let spec = work.spec;
    let moves_running = live.running && spec.text("power") != Some("stopped");
    let mut found = Vec::new();
    for slot in live.keys() {
        // A guest that moves while it is stopped gets its declared devices before it starts there.
        let device = if moves_running { live.properties(slot) } else { future_device(work, Some(live), slot) };
        found.extend(of_device(live.guest_type, slot, &device, host));
    }
    // An image on local storage is ejected for the move, and must be there to be put in again.
    let is_mounted = |field: &&String| *field == "hookScript" || field.starts_with("cdroms.") || Seed::holds(field);
    for field in spec.values.keys().filter(is_mounted) {
        found.extend(of_field(work, Some(live), field, host));
    }
    found.extend(of_local_images(work, live, inventory));
    found.extend(of_devices(live, moves_running));
    for volume in live.volumes(View::Configured) {
        found.extend(of_volume(live, &volume, host, moves_running, inventory));
    }
    if let Err(problem) = target_storage::for_migration(inventory, spec, live, host) {
        found.push(Requirement::Impossible(problem));
    }
    if moves_running {
        // The new host starts it in order to receive it.
        found.extend(start::of_guest(work, live, host));
    }
    found
}

/// `present` is the guest, or the template beside which it is cloned before it migrates.
pub(super) fn of_local_images(work: &Work, present: &LiveGuest, inventory: &Inventory) -> Vec<Requirement> {
    let images = local_images(inventory, present);
    let staying = images.iter().filter(|image| !may_eject(work.resource, present, image));
    staying.map(|image| Requirement::Impossible(holds_undeclared_image(image))).collect()
}

fn bound_to_host(live: &LiveGuest, slot: &str, what: &str) -> Requirement {
    let problem = Problem::new(format!("it cannot leave {}, since {slot} is {what}", live.host));
    Requirement::Impossible(problem.hint(format!("remove {slot} in an earlier commit, or put `host` back")))
}

fn of_devices(live: &LiveGuest, is_running: bool) -> Vec<Requirement> {
    let mut found = Vec::new();
    for slot in live.keys() {
        let device = live.properties(slot);
        let is_emulated = live.value(slot) == Some("socket") || device.get("host") == Some("spice");
        match (family(slot), device.get("mapping")) {
            ("hostpci", Some(id)) if is_running => {
                found.push(Requirement::LiveMigration { slot: slot.to_owned(), id: id.to_owned() })
            }
            ("usb", Some(_)) | ("virtiofs", _) if is_running => {
                found.push(Requirement::Impossible(cannot_move_live(slot)))
            }
            ("hostpci" | "usb" | "serial" | "parallel" | "ivshmem", None) if !is_emulated => {
                found.push(bound_to_host(live, slot, "a device of that host"))
            }
            ("ide" | "sata" | "scsi", _) if device.get("file") == Some("cdrom") => {
                found.push(bound_to_host(live, slot, "the CD drive of that host"))
            }
            _ => {}
        }
    }
    found
}

fn of_volume(
    live: &LiveGuest,
    volume: &Volume,
    host: &str,
    is_running: bool,
    inventory: &Inventory,
) -> Option<Requirement> {
    let slot = &volume.slot;
    if volume.id.starts_with('/') {
        let is_marked_shared = live.properties(slot).get("shared").is_some_and(is_true);
        return (!is_marked_shared).then(|| bound_to_host(live, slot, &format!("{} on that host", volume.id)));
    }
    if volume.is_cdrom {
        return None;
    }
    let storage = volume.storage()?;
    if inventory.is_shared(storage) {
        return Some(Requirement::volume_storage(host, storage, live.guest_type));
    }
    if volume.is_linked_clone() {
        let problem = Problem::new(format!("it cannot leave {}, since {slot} is a linked clone there", live.host));
        return Some(Requirement::Impossible(problem.hint("move that disk to another storage in an earlier commit")));
    }
    // Of a storage that cannot be seen, it is not known whether it is local.
    let plugin = &inventory.storages.get(&(live.host.clone(), storage.to_owned()))?.plugin;
    if volume.owner().is_some_and(|owner| owner != live.vmid) {
        return Some(bound_to_host(live, slot, "another guest's volume on that host"));
    }
    // ZFS and btrfs can send snapshots along, and a qcow2 file has them inside. A live migration copies neither,
    // unless the volume is replicated, which takes ZFS.
    let is_live = is_running && live.guest_type == GuestType::Vm;
    let takes_snapshots_along =
        plugin == "zfspool" || (!is_live && (plugin == "btrfs" || volume.id.ends_with(".qcow2")));
    if takes_snapshots_along {
        return None;
    }
    let problem = Problem::new(format!("it cannot leave {}, since a snapshot holds its local disk {slot}", live.host));
    Requirement::no_snapshot(
        live,
        &volume.id,
        problem.hint("delete the guest's snapshots in Proxmox, or put `host` back"),
    )
}

pub fn cannot_move_live(slot: &str) -> Problem {
    Problem::new(format!("it cannot migrate while it runs, since it uses the host's device in {slot}"))
        .hint("declare `power: stopped` along with the new `host`, and start it in the next commit")
}
