//! Restoring a guest from a backup, in the phases that other callers can observe.

use std::sync::Arc;

use super::power;
use crate::sim::proxmox::backup::Archive;
use crate::sim::proxmox::call::{Call, Reply};
use crate::sim::proxmox::error::{Outcome, ensure, ensure_parameter};
use crate::sim::proxmox::guest::{Guest, Kind, is_attached_volume, is_volume, mac_of, volume_of};
use crate::sim::proxmox::properties::{MIB, Properties, family, parse_size, random_mac, random_uuid};
use crate::sim::proxmox::site::Site;
use crate::sim::proxmox::storage::{LOCAL, Storage};
use crate::sim::proxmox::tasks::Task;
use crate::sim::proxmox::vm::{drives, template};
use crate::sim::proxmox::volume::{Volume, base_of, is_cloud_init, owner};

#[derive(Clone, Copy)]
pub enum Placement {
    /// Every volume goes to this storage, under its first free name.
    On(&'static Storage),
    /// Every volume goes to the storage that it came from, under its first free name.
    OwnStorage,
    /// Every volume gets its former name, if that is free.
    OwnName,
}

pub struct Restore {
    pub archive: Arc<Archive>,
    pub placement: Placement,
    /// Settings of the request, which win over those of the archive.
    pub overrides: Properties,
}

/// Serves a create call that names a backup. `overrides` are its configuration keys.
pub fn restore(site: &mut Site, call: &Call, volid: &str, overrides: Properties) -> Outcome<Reply> {
    let vmid = call.vmid();
    let overwrites = call.params.flag("force") && site.guest(call).is_ok();
    site.require_quorum()?;
    if !overwrites || site.require_on_guest(&call.caller, vmid, None, "VM.Backup").is_err() {
        site.check_creation(call)?;
    }
    site.require_volume(&call.caller, volid)?;
    let archive = site.backup(call.host, volid)?.archive.clone();
    ensure!(archive.guest.kind == call.kind, "unable to use volume {volid} - it is a backup of another type of guest");
    ensure!(!overrides.keys().any(is_volume), "the simulator cannot restore with drives or mount points given");

    let placement = match (call.params.get("storage"), call.kind) {
        (Some(storage), _) => Placement::On(site.storage(storage)?),
        (None, Kind::Vm) => Placement::OwnStorage,
        (None, Kind::Container) => Placement::On(site.storage(LOCAL.id)?),
    };
    let restore = Restore { archive, placement, overrides };
    for storage in restore.storages(site)? {
        let (content, purpose) = call.kind.pick(("images", "vm images"), ("rootdir", "container directories"));
        ensure_parameter!(storage.holds(content), "storage", "storage '{}' does not support {purpose}", storage.id);
        site.require_on_storage(&call.caller, storage.id, "Datastore.AllocateSpace")?;
    }
    if !overwrites {
        site.check_unused_id(vmid).map_err(|error| error.prefixed(&refusal(call)))?;
    } else if call.kind == Kind::Container {
        site.guest(call)?.check_protection(&format!("unable to restore CT {vmid}"))?;
    }
    restore.start(site, call)
}

fn refusal(call: &Call) -> String {
    format!("unable to restore {} {} - ", call.kind.label(), call.vmid())
}

impl Restore {
    /// Locks the guest, or reserves its id, and leaves the rest to a task.
    pub fn start(self, site: &mut Site, call: &Call) -> Outcome<Reply> {
        let storages = self.storages(site)?;
        let vmid = call.vmid();
        let former = site.guests.get(&vmid).cloned();
        let is_new = former.is_none();
        let mut locked = former.unwrap_or_else(|| Guest::new(vmid, call.kind, call.host, Properties::default()));
        locked.check_lock().map_err(|error| error.prefixed(&refusal(call)))?;
        locked.config.set("lock", "create");
        site.put_guest(locked);
        Ok(call.start_task(call.kind.pick("qmrestore", "vzrestore"), vmid, |task| async move {
            let outcome = self.run(&task, &storages).await;
            if outcome.is_err() {
                task.with(|site| unlock(site, vmid, is_new));
            }
            outcome.map_err(|error| error.prefixed(&refusal(&task.call)))
        }))
    }

    async fn run(&self, task: &Task, storages: &[&Storage]) -> Outcome {
        let call = &task.call;
        let _file_lock = call.lock_guest(call.vmid()).await?;
        let restored = task.allocating(storages, |site| self.make_room(site, call)).await?;
        if let Err(error) = task.begin_work().await {
            task.with(|site| {
                site.free_volumes_of(&restored);
                if call.kind == Kind::Container {
                    site.remove_guest(call.vmid());
                    site.firewalls.remove(&call.vmid());
                }
            });
            return Err(error);
        }
        task.step().await;
        task.with(|site| self.finish(site, task, restored))
    }

    /// Trades the old volumes for new ones, and leaves a stub. Returns the guest as it will be.
    fn make_room(&self, site: &mut Site, call: &Call) -> Outcome<Guest> {
        let former = site.guest(call)?.clone();
        ensure!(!former.config.flag("protection"), "- protection mode enabled");
        ensure!(!former.running, "{}", call.kind.pick("vm is running", "can't overwrite running container"));

        if call.kind == Kind::Vm {
            for (slot, volid) in former.volumes().filter(|(_, volid)| owner(volid) == Some(former.vmid)) {
                if self.archive.disks.contains_key(slot) || is_cloud_init(volid) {
                    site.free(former.host, volid);
                }
            }
        }
        let mut restored = self.guest(call);
        self.allocate(site, &mut restored)?;
        if call.kind == Kind::Container {
            site.free_volumes_of(&former);
        }
        let stub = Properties::from_iter([call.kind.pick(("memory", "128"), ("lock", "create"))]);
        site.put_guest(Guest { pool: former.pool, ..Guest::new(former.vmid, call.kind, call.host, stub) });
        Ok(restored)
    }

    /// The guest of the archive, with what its disks remember, and still with the old names of its volumes.
    fn guest(&self, call: &Call) -> Guest {
        let saved = &self.archive.guest;
        let mut guest = Guest {
            password: saved.password.clone(),
            ssh_keys: saved.ssh_keys.clone(),
            os_template: saved.os_template.clone(),
            commands: saved.commands.clone(),
            booted_instance: saved.booted_instance.clone(),
            ..Guest::new(call.vmid(), call.kind, call.host, saved.config.clone())
        };
        // An archive has a drive that it leaves out as a comment, and comments are what a description is made of.
        for (slot, drive) in saved.config.iter().filter(|(slot, _)| is_attached_volume(slot)) {
            if call.kind == Kind::Vm && drives::parse(drive).get("backup") == Some("0") {
                guest.config.remove(slot);
                let line = format!("{slot}: {drive}");
                let description = guest.config.get("description").into_iter().chain([line.as_str()]);
                let description = description.collect::<Vec<_>>().join("\n");
                guest.store("description", &description);
            }
        }
        if guest.config.get("vmgenid").is_some_and(|id| id != "0") {
            guest.config.set("vmgenid", random_uuid());
        }
        if call.params.flag("unique") {
            renew_addresses(&mut guest.config);
        }
        for (key, value) in self.overrides.iter() {
            guest.store(key, value);
        }
        guest
    }

    fn slots(&self) -> Vec<(&str, &str)> {
        let config = self.archive.guest.config.iter();
        let mut slots: Vec<_> = config.filter(|(slot, value)| self.archive.needs_volume(slot, value)).collect();
        slots.sort_by_key(|(slot, _)| *slot != "rootfs");
        slots
    }

    fn storage_for(&self, site: &Site, value: &str) -> Outcome<&'static Storage> {
        match self.placement {
            Placement::On(storage) => Ok(storage),
            Placement::OwnStorage | Placement::OwnName => site.storage_of(value),
        }
    }

    fn storages(&self, site: &Site) -> Outcome<Vec<&'static Storage>> {
        self.slots().into_iter().map(|(_, value)| self.storage_for(site, value)).collect()
    }

    fn allocate(&self, site: &mut Site, guest: &mut Guest) -> Outcome {
        for (slot, value) in self.slots() {
            let (storage, former) = (self.storage_for(site, value)?, volume_of(value));
            let content = guest.kind.pick("images", "rootdir");
            let volume = match self.archive.disks.get(slot) {
                Some(saved) => {
                    let format = storage.settle_format(&saved.format);
                    Volume {
                        data: saved.data,
                        origin: saved.origin.clone(),
                        ..Volume::new(content, format, saved.size)
                    }
                }
                // A mount point that was left out of the backup comes back empty.
                None => {
                    let size = parse_size(Properties::read(value, "volume").text("size"));
                    Volume::new(content, "raw", size.unwrap_or(4 * MIB))
                }
            };
            let keeps_name = matches!(self.placement, Placement::OwnName)
                && owner(former) == Some(guest.vmid)
                && base_of(former).is_none()
                && site.volume(guest.host, former).is_err();
            let volid = if is_cloud_init(former) {
                let format = former.rsplit_once('.').map(|(_, extension)| extension);
                // One that an earlier guest left behind is used again.
                site.shelf_mut(storage, guest.host).retain(|it, _| !is_cloud_init(it) || owner(it) != Some(guest.vmid));
                drives::allocate_cloud_init(site, storage, guest.host, guest.vmid, format)?
            } else if keeps_name {
                site.allocate_as(storage, guest.host, former.to_owned(), volume)?.0
            } else {
                site.allocate(storage, guest.host, guest.vmid, volume)?.0
            };
            guest.config.set(slot, value.replacen(former, &volid, 1));
        }
        Ok(())
    }

    fn finish(&self, site: &mut Site, task: &Task, mut guest: Guest) -> Outcome {
        let call = &task.call;
        guest.pool = call.params.get("pool").map(str::to_owned).or(site.guest(call)?.pool.clone());
        if guest.kind == Kind::Vm {
            let all = site.all_storages().into_iter().flat_map(|storage| site.volumes_on(storage, call.host));
            for (volid, _) in all.filter(|(volid, _)| owner(volid) == Some(call.vmid())) {
                if guest.volumes().all(|(_, used)| used != volid) {
                    guest.add_unused(volid);
                }
            }
            if guest.is_template() {
                template::convert_to_base(site, &mut guest);
            }
        }
        if let Some(firewall) = &self.archive.firewall {
            site.firewalls.insert(guest.vmid, firewall.clone());
        }
        if call.params.flag("start") {
            power::boot(site, &mut guest).unwrap_or_else(|error| task.log(error.to_string()));
        }
        site.put_guest(guest);
        Ok(())
    }
}

/// Undoes the locking, if the task failed before it touched the guest.
fn unlock(site: &mut Site, vmid: u32, is_new: bool) {
    let was_locked = site.edit(vmid).is_ok_and(|guest| guest.config.remove("lock").is_some());
    if was_locked && is_new {
        site.remove_guest(vmid);
    }
}

fn renew_addresses(config: &mut Properties) {
    for (key, value) in &mut config.0 {
        if family(key) == "net" {
            *value = value.replacen(mac_of(value), &random_mac(), 1);
        } else if key == "smbios1" {
            let mut smbios = Properties::read(value, "uuid");
            smbios.set("uuid", random_uuid());
            *value = smbios.print("", &[]);
        }
    }
}
