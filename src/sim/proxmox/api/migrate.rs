//! Moving guests between hosts.

use super::{ha, power};
use crate::sim::proxmox::call::{Call, Reply};
use crate::sim::proxmox::error::{Outcome, ensure, ensure_parameter, failure};
use crate::sim::proxmox::guest::{Guest, Kind};
use crate::sim::proxmox::properties::split_list;
use crate::sim::proxmox::site::{HostName, Site};
use crate::sim::proxmox::storage::Storage;
use crate::sim::proxmox::tasks::{Phase, Task};
use crate::sim::proxmox::vm;
use crate::sim::proxmox::volume::{base_of, is_cloud_init, owner};

pub fn migrate(site: &mut Site, call: &Call) -> Outcome<Reply> {
    ensure_parameter!(call.params.text("target") != call.host, "target", "target is local node.");
    site.require_quorum()?;
    let target = site.host_named(call.params.text("target"))?;
    call.refuse_root_options(&["force", "migration_network", "migration_type"])?;
    let guest = site.guest(call)?;
    guest.check_lock()?;
    if guest.running {
        let refusal = call.kind.pick(
            "can't migrate running VM without --online",
            "can't migrate running container without --online or --restart",
        );
        ensure!(call.params.flag("online") || call.params.flag("restart"), "{refusal}");
    }
    if call.params.get("targetstorage").is_some_and(|map| map != "1") {
        site.require_on_guest(&call.caller, guest.vmid, None, "VM.Config.Disk")?;
    }
    if guest.running && guest.kind == Kind::Vm && !call.params.flag("force") {
        let targets: Vec<_> = site.replication.jobs_of(guest.vmid).map(|(_, job)| job.text("target")).collect();
        ensure!(
            targets.is_empty() || targets.contains(&target),
            "Cannot live-migrate replicated VM to node '{target}' - not a replication target. Use 'force' to override."
        );
    }
    for storage in guest.volumes().filter_map(|(_, volid)| site.storage_of(volid).ok()) {
        let destination = if storage.shared { storage } else { destination(site, call, storage)? };
        site.storage_on(destination.id, target)?;
        if destination.id != storage.id {
            site.require_on_storage(&call.caller, destination.id, "Datastore.AllocateSpace")?;
            ensure!(destination.holds("images"), "storage '{}' does not support vm images", destination.id);
        }
    }
    Ok(if site.is_ha_managed(guest.vmid) { ha::request_move(call, target) } else { migration_task(call, target) })
}

pub fn migration_task(call: &Call, target: HostName) -> Reply {
    call.start_task(call.kind.pick("qmigrate", "vzmigrate"), call.vmid(), |task| async move {
        let call = &task.call;
        task.with(|site| {
            let guest = site.guest_mut(call)?;
            guest.check_lock()?;
            guest.config.set("lock", "migrate");
            Outcome::Ok(())
        })?;
        let begun = task.begin_work().await;
        task.step().await;
        let abort = |error| {
            task.log(format!("ERROR: migration aborted: {error}"));
            failure!("migration aborted")
        };
        let moved = begun.and_then(|()| {
            task.with(|site| site.change_guest(call, |site, guest| relocate(site, guest, &task, target).map_err(abort)))
        });
        if moved.is_ok() {
            // The configuration is on the target, and still locked.
            task.reach(Phase::Copied).await;
            task.step().await;
        }
        task.with(|site| {
            let mut guest = site.edit(call.vmid())?.clone();
            guest.config.remove("lock");
            let outcome = moved.and_then(|()| restart(site, &mut guest, &task));
            site.put_guest(guest);
            outcome
        })
    })
}

/// A container that does not start on the target stays there, stopped.
fn restart(site: &mut Site, guest: &mut Guest, task: &Task) -> Outcome {
    if guest.kind == Kind::Vm || !guest.running {
        return Ok(());
    }
    guest.running = false;
    power::boot(site, guest).map_err(|error| {
        task.log(format!("ERROR: {error}"));
        task.log("ERROR: migration finished with problems");
        failure!("migration problems")
    })
}

fn local_volumes<'a>(site: &'a Site, guest: &'a Guest) -> impl Iterator<Item = (&'a str, &'static Storage)> {
    guest
        .volumes()
        .filter_map(|(_, volid)| Some((volid, site.storage_of(volid).ok().filter(|storage| !storage.shared)?)))
}

/// Where the request wants the volumes of `source`.
fn destination(site: &Site, call: &Call, source: &'static Storage) -> Outcome<&'static Storage> {
    let pairs = || split_list(call.params.text(call.kind.pick("targetstorage", "target-storage")));
    let mapped = pairs().find_map(|pair| pair.split_once(':').filter(|(from, _)| *from == source.id).map(|(_, to)| to));
    mapped
        .or_else(|| pairs().find(|pair| !pair.contains(':') && *pair != "1"))
        .map_or(Ok(source), |id| site.storage(id))
}

fn obstacle(guest: &Guest, call: &Call, volid: &str) -> Option<String> {
    if owner(volid).is_none() {
        return Some("local cdrom image".to_owned());
    }
    if let Some(base) = base_of(volid) {
        return Some(format!("it's a clone of '{base}'"));
    }
    if guest.is_in_snapshot(volid) {
        return Some("non-migratable snapshot exists".to_owned());
    }
    let live = guest.kind == Kind::Vm && guest.running && !is_cloud_init(volid);
    (live && !call.params.flag("with-local-disks"))
        .then(|| "can't live migrate attached local disks without with-local-disks option".to_owned())
}

fn relocate(site: &mut Site, guest: &mut Guest, task: &Task, target: HostName) -> Outcome {
    let call = &task.call;
    ensure!(
        site.hosts.get(target).is_some_and(|host| host.is_up()),
        "Can't connect to destination address using public key"
    );
    let restarts = guest.kind == Kind::Container && guest.running;
    ensure!(!restarts || call.params.flag("restart"), "lxc live migration is currently not implemented");
    let devices = || guest.config.slots("hostpci").chain(guest.config.slots("usb"));
    if let Some((slot, _)) =
        devices().find(|(_, device)| !device.contains("spice") && (guest.running || !device.contains("mapping=")))
    {
        ensure!(call.params.flag("force"), "can't migrate VM which uses local devices: {slot}");
    }

    if guest.kind == Kind::Vm {
        vm::check_mappings(site, guest, target)?;
        if guest.running {
            guest.config.slots("net").try_for_each(|(_, nic)| site.check_bridge(target, nic))?;
        }
    }

    let mut moving: Vec<_> = local_volumes(site, guest).map(|(volid, storage)| (volid.to_owned(), storage)).collect();
    moving.sort_by(|a, b| a.0.cmp(&b.0));
    moving.dedup_by(|a, b| a.0 == b.0);
    for (volid, _) in &moving {
        if let Some(obstacle) = obstacle(guest, call, volid) {
            task.log(format!("can't migrate local disk '{volid}': {obstacle}"));
            return Err(failure!("can't migrate {} - check log", guest.kind.label()));
        }
        site.volume(guest.host, volid)?;
    }

    let mut renames = Vec::new();
    for (volid, source) in moving {
        let storage = destination(site, call, source)?;
        let mut volume = site.volume(guest.host, &volid)?.clone();
        volume.format = storage.settle_format(&volume.format).to_owned();
        let name = volid.rsplit([':', '/']).next().and_then(|file| file.split('.').next()).unwrap_or_default();
        let same_name = storage.volid(guest.vmid, name, &volume.format);
        let (moved, _) = match site.volume(target, &same_name) {
            Ok(_) => site.allocate(storage, target, guest.vmid, volume)?,
            Err(_) => site.allocate_as(storage, target, same_name, volume)?,
        };
        site.free(guest.host, &volid);
        renames.push((volid, moved));
    }
    for value in guest.config.0.values_mut().chain(guest.pending.0.values_mut()) {
        if let Some((old, new)) = renames.iter().find(|(old, _)| value.split(',').next() == Some(old)) {
            *value = value.replacen(old, new, 1);
        }
    }
    site.replication.follow_migration(guest.vmid, guest.host, target);
    guest.host = target;
    guest.migrations += 1;
    Ok(())
}
