//! What a guest needs in order to start.
//!
//! Proxmox looks for a guest's images, bridges and scripts only when it starts the guest. One that runs may have lost any
//! of them long ago, and would stay down if it were stopped for a change that has nothing to do with them.

use super::super::super::inventory::{Inventory, LiveGuest};
use super::super::super::vm::Seed;
use super::super::work::Work;
use super::super::{Device, GuestSpec, addressing, cicustom, read, sizing};
use super::{Requirement, future_device, future_host, of_device};
use crate::plan::{Obstacle, View};

/// Nothing unless the work makes trueup stop the guest and start it again.
pub fn for_restart(work: &Work, inventory: &Inventory) -> Vec<Requirement> {
    match (work.live, future_host(work, None, inventory)) {
        (Some(live), Some(host)) if work.restarts_guest() => of_guest(work, live, host),
        _ => Vec::new(),
    }
}

/// Whether a running guest would start again, as far as the last survey can tell.
pub fn check_start(inventory: &Inventory, spec: &GuestSpec, live: &LiveGuest) -> Result<(), Obstacle> {
    let missing = inventory.preflight.cannot_start.get(&live.vmid).cloned();
    if let Some(mut problem) = missing.or_else(|| sizing::lasting_misfit(spec, live)) {
        problem.message = format!("it would not start again, since {}", problem.message);
        return Err(Obstacle::Conflict(problem));
    }
    // A declared file that has gone is fetched again, and the restart waits for that.
    for (field, file) in spec.mounted_files() {
        if read(spec, live, field, View::Configured).as_ref() == spec.values.get(field) {
            file.check(inventory, &live.host)?;
        }
    }
    Ok(())
}

/// For the configuration as the work leaves it. A file or storage that the work puts in is checked with its own field.
pub(super) fn of_guest(work: &Work, live: &LiveGuest, host: &str) -> Vec<Requirement> {
    let mut found = Vec::new();
    for slot in live.keys() {
        found.extend(of_device(live.guest_type, slot, &future_device(work, Some(live), slot), host));
    }
    let changes = |field: &str| {
        work.touches(field) && read(work.spec, live, field, View::Configured).as_ref() != work.spec.values.get(field)
    };
    let seed = Seed::attached(live, View::Configured).map(|volume| volume.slot);
    let renews_seed =
        host != live.host || work.fields.iter().any(|field| Seed::holds(field) || addressing::is_key(field));
    for volume in live.volumes(View::Configured).iter().filter(|volume| !volume.slot.starts_with("unused")) {
        let is_moved = |field: &&str| Device::parse(field).is_some_and(|it| it.slot == volume.slot) && changes(field);
        match volume.storage() {
            _ if seed.as_ref() == Some(&volume.slot) && renews_seed => {}
            _ if volume.is_cdrom && changes(&format!("cdroms.{}", volume.slot)) => {}
            _ if volume.is_cdrom && !volume.is_cloud_init() => found.extend(Requirement::file(host, &volume.id)),
            // A migration takes its volumes to storages of their own.
            Some(storage) if host == live.host && !work.fields.iter().any(is_moved) => {
                found.push(Requirement::volume_storage(host, storage, live.guest_type));
            }
            _ => {}
        }
    }
    if let Some(script) = live.value("hookscript")
        && !changes("hookScript")
    {
        found.extend(Requirement::file(host, script));
    }
    if live.has_cloud_init_drive(View::Configured) && work.spec.seed.is_none() && !changes("options.cicustom") {
        let snippets = live.properties(cicustom::KEY);
        for snippet in snippets.names().filter_map(|part| snippets.get(part)) {
            found.extend(Requirement::file(host, snippet));
        }
    }
    found
}
