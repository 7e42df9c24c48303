//! The next step for a VM that differs: stop, move, grow, configure, start, in that order.

use super::super::api::params;
use super::super::description;
use super::super::execute::{Action, Operation};
use super::super::inventory::{Inventory, LiveVm, Volume};
use super::binding::Uptake;
use super::kind::size;
use super::write::Writer;
use super::{Vm, VmSpec, create, device, effect};
use crate::plan::{Change, Kind, Next, Obstacle, Step, Update, View};

/// Any step on a guest that exists. A locked guest takes none.
pub fn step(inventory: &Inventory, live: &LiveVm, summary: String, action: Action) -> Next<Vm> {
    if let Some(lock) = live.value("lock") {
        return Err(Obstacle::busy(format!("the guest is locked ({lock})"), inventory.timeouts.lock.0));
    }
    Ok(Step::new(
        summary,
        Operation::Guest { host: live.host.clone(), vmid: live.vmid.clone(), digest: live.digest().to_owned(), action },
    ))
}

pub fn update(inventory: &Inventory, spec: &VmSpec, live: &LiveVm, update: &Update) -> Next<Vm> {
    let changes = |key: &str| update.changes.iter().any(|change| change.key == key);
    let on_disk = |wanted: &'static str| {
        update.changes.iter().filter_map(move |change| match device(&change.key) {
            Some(("disks", slot, setting)) if setting == wanted && live.value(slot).is_some() => Some((slot, *change)),
            _ => None,
        })
    };
    if changes("power") && live.running {
        return step(inventory, live, "shut down".into(), Action::Shutdown);
    }
    if let Some(host) = spec.host.as_ref().filter(|_| changes("host")) {
        return migrate(inventory, spec, live, host);
    }
    if let Some((slot, storage)) = on_disk("storage").find_map(|(slot, change)| Some((slot, spec.text(&change.key)?))) {
        let mut request = params([("disk", slot), ("storage", storage), ("delete", "1")]);
        request.extend(spec.disk_formats.get(slot).map(|format| ("format".into(), format.to_string())));
        let step = step(inventory, live, format!("move {slot} to {storage}"), Action::MoveDisk(request))?;
        return Ok(step.in_lanes([inventory.lane(&live.host, storage)]));
    }
    // Before other changes to the disk, whose pending text would bring the old size back.
    let is_smaller =
        |change: &Change| size(Vm::read(spec, live, &change.key, View::InForce).as_ref()) < size(change.to.as_ref());
    if let Some((slot, size)) = on_disk("size")
        .filter(|(_, change)| is_smaller(change))
        .find_map(|(slot, change)| Some((slot, size(change.to.as_ref())?)))
    {
        let request = params([("disk", slot), ("size", &format!("{}M", size.mib()))]);
        return step(inventory, live, format!("grow {slot} to {size}"), Action::Resize(request));
    }
    let settings: Vec<&Change> = update.changes.iter().copied().filter(|change| change.key != "power").collect();
    if settings.is_empty() {
        step(inventory, live, "start".into(), Action::Start)
    } else {
        configure(inventory, spec, live, &settings, update)
    }
}

fn migrate(inventory: &Inventory, spec: &VmSpec, live: &LiveVm, host: &str) -> Next<Vm> {
    create::check_host(inventory, host)?;
    let volumes = live.volumes(View::Configured);
    let local: Vec<&str> =
        volumes.iter().filter_map(Volume::storage).filter(|storage| !inventory.is_shared(storage)).collect();
    let fallback = spec.slots("disks").find_map(|slot| spec.new_disk_storage(slot)).or_else(|| spec.clone_storage());
    // A new clone could not be put on its storage if the template's host lacks that.
    let is_creating = live.stamp.mark().is_some_and(|mark| mark.creating);
    let is_misplaced = |storage: &&str| {
        !inventory.may_have_storage(host, storage)
            || is_creating && spec.clone_storage().is_some_and(|wanted| wanted != *storage)
    };
    let target_storage =
        spec.clone_storage().filter(|_| is_creating).or(fallback).filter(|_| local.iter().any(is_misplaced));

    let mut request = params([("target", host)]);
    request.extend(target_storage.map(|storage| ("targetstorage".into(), storage.into())));
    if live.running {
        request.extend(params([("online", "1"), ("with-local-disks", "1")]));
    }
    let lanes = local.iter().map(|storage| inventory.lane(host, target_storage.unwrap_or(storage)));
    Ok(step(inventory, live, format!("migrate to {host}"), Action::Migrate(request))?.in_lanes(lanes))
}

fn configure(inventory: &Inventory, spec: &VmSpec, live: &LiveVm, changes: &[&Change], update: &Update) -> Next<Vm> {
    let mut writer = Writer::new(spec, Some(live));
    for change in changes {
        if change.key == "description" {
            let text = spec.text("description").filter(|_| !change.reset).unwrap_or_default();
            writer.put("description", Some(description::join(text, live.stamp.mark())));
        } else {
            writer.set(&change.key, change.to.as_ref().filter(|_| !change.reset)).map_err(Obstacle::Conflict)?;
        }
    }
    let lanes: Vec<_> = writer.storages.iter().map(|storage| inventory.lane(&live.host, storage)).collect();
    let has_seed = live.volumes(View::InForce).iter().any(Volume::is_cloud_init);
    let action = Action::Configure {
        params: writer.into_params(),
        as_task: !lanes.is_empty(),
        confirm: Some(update.mark.clone()).filter(|mark| Some(mark) != live.stamp.mark()),
        // Otherwise a reboot from inside the guest would read the old data.
        rebuild_cloud_init: live.running
            && has_seed
            && changes.iter().any(|change| effect::uptake(live, change) == Uptake::NextBoot),
    };
    let mut keys: Vec<&str> = changes.iter().filter_map(|change| change.key.split('.').next()).collect();
    keys.dedup();
    Ok(step(inventory, live, format!("set {}", keys.join(", ")), action)?.in_lanes(lanes))
}
