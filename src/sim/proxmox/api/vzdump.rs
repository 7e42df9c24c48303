//! Making backups, and looking after them.

use std::sync::Arc;

use serde_json::json;

use super::files::named_volume;
use super::power;
use crate::sim::proxmox::backup::{Archive, Backup, Retention, backup_owner};
use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{ApiError, Outcome, ensure, failure};
use crate::sim::proxmox::guest::Guest;
use crate::sim::proxmox::properties::{among, split_list};
use crate::sim::proxmox::site::Site;
use crate::sim::proxmox::storage::{LOCAL, Storage};
use crate::sim::proxmox::tasks::Task;

/// For callers who lack `Datastore.Allocate`, on a storage that sets no limit.
const DEFAULT_PROTECTED_LIMIT: usize = 5;
const NOTE_VARIABLES: &str = "cluster guestname node vmid";

pub fn vzdump(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let params = &call.params;
    let storage = params.get("storage").unwrap_or(LOCAL.id).to_owned();
    if params.has("prune-backups") {
        site.require_on_storage(&call.caller, &storage, "Datastore.Allocate")?;
    }
    check_notes(params.text("notes-template"))?;
    if !params.has("vmid") {
        return Err(ApiError::parameter("vmid", "property is missing"));
    }
    // An id that no guest has counts as local, and fails in the task.
    let is_local = |vmid: &u32| site.guests.get(vmid).is_none_or(|guest| guest.host == call.host);
    let named = split_list(params.text("vmid")).filter_map(|vmid| vmid.parse().ok());
    let vmids: Vec<u32> = named.filter(is_local).collect();
    if vmids.is_empty() {
        return reply("OK");
    }
    site.require_on_storage(&call.caller, &storage, "Datastore.AllocateSpace")?;
    let id = if let [only] = vmids[..] { only.to_string() } else { String::new() };
    Ok(call.start_task("vzdump", id, |task| async move {
        let prefix = format!("could not get storage information for '{storage}': ");
        let storage = task.with(|site| site.storage_on(&storage, task.call.host));
        let storage = storage.map_err(|error| error.prefixed(&prefix))?;
        ensure!(storage.holds("backup"), "{prefix}can't use storage '{}' for backups - wrong content type", storage.id);
        for vmid in &vmids {
            task.with(|site| site.require_on_guest(&task.call.caller, *vmid, None, "VM.Backup"))?;
        }
        let mut failures = 0;
        for vmid in vmids {
            if let Err(error) = back_up(&task, storage, vmid).await {
                task.log(format!("ERROR: Backup of VM {vmid} failed - {error}"));
                failures += 1;
            }
        }
        ensure!(failures == 0, "job errors");
        Ok(())
    }))
}

async fn back_up(task: &Task, storage: &Storage, vmid: u32) -> Outcome {
    let call = &task.call;
    let archive = task.with(|site| {
        let guest = site.guests.get(&vmid).ok_or_else(|| failure!("unable to find VM '{vmid}'"))?;
        check_room(site, call, storage, vmid)?;
        guest.check_lock()?;
        let archive = Archive::of(site, guest)?;
        site.edit(vmid)?.config.set("lock", "backup");
        Outcome::Ok(archive)
    })?;
    let begun = task.begin_work().await;
    task.step().await;
    task.with(|site| {
        let mut guest = site.edit(vmid)?.clone();
        guest.config.remove("lock");
        let restarts = guest.running && call.params.text("mode") == "stop";
        let restarted = if restarts { power::boot(site, &mut guest) } else { Ok(()) };
        site.put_guest(guest);
        begun.and(restarted)?;

        let compression = match call.params.text("compress") {
            "zstd" => ".zst",
            "gzip" => ".gz",
            "1" | "lzo" => ".lzo",
            _ => "",
        };
        let notes = fill_notes(site, call.params.text("notes-template"), &archive.guest);
        let backup = Backup { notes, protected: call.params.flag("protected"), archive: Arc::new(archive) };
        site.store_backup(storage, call.host, backup, compression);
        if prunes(call) {
            for volid in site.surplus_backups(storage, call.host, vmid, &retention(site, call, storage)) {
                task.log(format!("INFO: removing backup '{volid}'"));
                site.free(call.host, &volid);
            }
        }
        Ok(())
    })
}

fn prunes(call: &Call) -> bool {
    call.params.get("remove") != Some("0")
}

fn retention(site: &Site, call: &Call, storage: &Storage) -> Retention {
    let configured = site.storage_settings(storage);
    Retention::parse(call.params.get("prune-backups").unwrap_or(configured.text("prune-backups")))
}

/// A protected backup is held to the limit on those alone.
fn check_room(site: &Site, call: &Call, storage: &Storage, vmid: u32) -> Outcome {
    if call.params.flag("protected") {
        return check_protected_room(site, call, storage, vmid);
    }
    let count = site.backups_of(storage, call.host, vmid).iter().filter(|(_, _, backup)| !backup.protected).count();
    if let Some(limit) = retention(site, call, storage).limit() {
        ensure!(prunes(call) || count < limit, "There is a max backup limit of {limit} enforced by the target storage");
    }
    Ok(())
}

fn check_protected_room(site: &Site, call: &Call, storage: &Storage, vmid: u32) -> Outcome {
    let count = site.backups_of(storage, call.host, vmid).iter().filter(|(_, _, backup)| backup.protected).count();
    let limit = match site.storage_settings(storage).get("max-protected-backups") {
        // -1 lifts the limit.
        Some(configured) => configured.parse().unwrap_or(usize::MAX),
        None if site.require_on_storage(&call.caller, storage.id, "Datastore.Allocate").is_ok() => usize::MAX,
        None => DEFAULT_PROTECTED_LIMIT,
    };
    ensure!(
        count < limit,
        "The number of protected backups per guest is limited to {limit} on storage '{}'",
        storage.id
    );
    Ok(())
}

pub fn check_notes(template: &str) -> Outcome {
    for (start, _) in template.match_indices("{{") {
        let Some((name, _)) = template[start + 2..].split_once("}}") else { continue };
        if !among(name, NOTE_VARIABLES) {
            let problem = format!("found unknown: variable '{name}' at char {}\n", start + name.len());
            return Err(ApiError::parameter("notes-template", problem));
        }
    }
    Ok(())
}

fn fill_notes(site: &Site, template: &str, guest: &Guest) -> String {
    let cluster = site.membership.as_ref().map_or("standalone node", |cluster| &cluster.name);
    template
        .replace("{{cluster}}", cluster)
        .replace("{{guestname}}", &guest.name())
        .replace("{{node}}", guest.host)
        .replace("{{vmid}}", &guest.vmid.to_string())
        .replace("\\n", "\n")
}

pub fn update_attributes(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let volid = named_volume(site, call)?;
    site.require_volume(&call.caller, &volid)?;
    let storage = site.storage_of(&volid)?;
    let mut backup = site.backup(call.host, &volid)?.clone();
    if call.params.flag("protected") && !backup.protected {
        check_protected_room(site, call, storage, backup.archive.guest.vmid)?;
    }
    if call.params.has("protected") {
        backup.protected = call.params.flag("protected");
    }
    if let Some(notes) = call.params.get("notes") {
        notes.clone_into(&mut backup.notes);
    }
    if let Some(volume) = site.shelf_mut(storage, call.host).get_mut(&volid) {
        volume.backup = Some(backup);
    }
    Ok(Reply::nothing())
}

/// What pruning would do.
pub fn preview_pruning(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let storage = site.storage(call.params.text("storage"))?;
    let retention = retention(site, call, storage);
    let mut rows = Vec::new();
    for (volid, volume) in site.volumes_on(storage, call.host) {
        let (Some(backup), Some(vmid)) = (&volume.backup, backup_owner(volid)) else { continue };
        let kind = backup.archive.guest.kind.pick("qemu", "lxc");
        let is_wanted = call.params.number("vmid").is_none_or(|wanted: u32| wanted == vmid)
            && call.params.get("type").is_none_or(|wanted| wanted == kind);
        if !is_wanted {
            continue;
        }
        let mark = if backup.protected {
            "protected"
        } else if site.surplus_backups(storage, call.host, vmid, &retention).contains(volid) {
            "remove"
        } else {
            "keep"
        };
        rows.push(json!({"volid": volid, "vmid": vmid, "type": kind, "ctime": volume.ctime, "mark": mark}));
    }
    reply(rows)
}
