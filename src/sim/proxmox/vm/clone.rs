//! Cloning a virtual machine, in the phases that other callers can observe.

use super::{drives, mapping_of, print_nic};
use crate::sim::proxmox::call::{Call, Reply};
use crate::sim::proxmox::error::{Outcome, ensure, ensure_parameter};
use crate::sim::proxmox::guest::{Guest, Kind, is_attached_volume, volume_of};
use crate::sim::proxmox::properties::{Properties, family, print_size, random_uuid};
use crate::sim::proxmox::schema::vm::OPTIONS;
use crate::sim::proxmox::site::{HostName, Site};
use crate::sim::proxmox::storage::Storage;
use crate::sim::proxmox::tasks::{Phase, Task};
use crate::sim::proxmox::volume::{Volume, is_cloud_init};

struct Plan {
    newid: u32,
    full: bool,
    target: HostName,
    storage: Option<&'static Storage>,
    /// The new configuration, without the drives that have to be copied.
    config: Properties,
    drives: Properties,
    password: Option<String>,
}

pub fn clone(site: &mut Site, call: &Call) -> Outcome<Reply> {
    site.require_allocation(&call.caller, call.params.number("newid").unwrap_or_default(), call.params.get("pool"))?;
    let newid = plan(site, call)?.newid;
    let running = site.guest(call)?.running;
    Ok(call.start_task("qmclone", call.vmid(), |task| async move {
        let call = &task.call;
        let _exclusive = if running { Some(call.lock_guest(call.vmid()).await?) } else { None };
        let _shared = if running { None } else { Some(call.lock_guest_shared(call.vmid()).await?) };
        let plan = task.with(|site| {
            let plan = plan(site, call)?;
            ensure!(
                !site.guests.contains_key(&newid),
                "close (rename) atomic file '/etc/pve/{}' failed: File exists",
                Kind::Vm.config_path(call.host, newid)
            );
            let placeholder = Properties::from_iter([("lock", "clone"), ("description", " qmclone temporary file")]);
            site.put_guest(Guest::new(newid, Kind::Vm, call.host, placeholder));
            Outcome::Ok(plan)
        })?;
        copy(&task, plan).await.map_err(|error| {
            task.with(|site| {
                if let Some(guest) = site.guests.get(&newid).cloned() {
                    site.free_volumes_of(&guest);
                }
                site.remove_guest(newid);
            });
            error.prefixed("clone failed: ")
        })
    }))
}

fn plan(site: &Site, call: &Call) -> Outcome<Plan> {
    let params = &call.params;
    let target = site.host_named(params.get("target").filter(|name| *name != "localhost").unwrap_or(call.host))?;
    let storage = params.get("storage").map(|id| site.storage_on(id, target)).transpose()?;
    if let Some(storage @ Storage { id, .. }) = storage {
        ensure_parameter!(storage.holds("images"), "storage", "storage '{id}' does not support vm images");
        ensure!(storage.shared || target == call.host, "can't clone to non-shared storage '{id}'");
    }
    site.require_quorum()?;
    let source = site.guest(call)?;
    source.check_lock()?;
    let source = &match params.get("snapname") {
        Some(name) => Guest { config: source.snapshot(name)?.config.clone(), ..source.clone() },
        None => source.clone(),
    };
    let full = if params.has("full") { params.flag("full") } else { !source.is_template() };
    for key in ["storage", "format"] {
        ensure!(full || !params.has(key), "parameter '{key}' not allowed for linked clones");
    }
    check_inherited(site, call, source, storage, target)?;
    let newid = params.number("newid").unwrap_or_default();
    ensure!(
        !site.guests.get(&newid).is_some_and(|guest| guest.host == call.host && guest.kind == Kind::Vm),
        "unable to create VM {newid}: config file already exists"
    );

    let is_copied = |key: &str| is_attached_volume(key) && !drives::is_plain_cdrom(source.config.text(key));
    let drives = source.config.filtered(is_copied);
    for (slot, volid) in drives.iter().map(|(slot, drive)| (slot, volume_of(drive))) {
        ensure!(!(source.running && slot == "tpmstate0"), "cannot clone TPM state while VM is running");
        ensure!(
            !is_linked(full, slot, volid) || volid.contains("base-") && source.is_template(),
            "Linked clone feature is not supported for '{volid}' ({slot})"
        );
    }
    let inherited =
        source.config.filtered(|key| !is_copied(key) && !matches!(family(key), "unused" | "template" | "parent"));
    let config = new_identity(inherited, call);
    Ok(Plan { newid, full, target, storage, config, drives, password: source.password.clone() })
}

/// The caller must be allowed everything that the clone inherits, and the target must be able to reach it.
fn check_inherited(site: &Site, call: &Call, source: &Guest, storage: Option<&Storage>, target: HostName) -> Outcome {
    for (key, value) in source.config.iter() {
        if family(key) == "net" {
            site.require_bridge(&call.caller, value)?;
        } else if let Some((bus, id)) = mapping_of(key, value) {
            site.require(&call.caller, &bus.acl_path(&id), "Mapping.Use")?;
        } else if is_attached_volume(key) && value.contains(':') {
            let origin = site.storage_of(volume_of(value))?;
            if drives::is_plain_cdrom(value) {
                site.require_volume(&call.caller, volume_of(value))?;
            } else {
                site.require_on_storage(&call.caller, storage.unwrap_or(origin).id, "Datastore.AllocateSpace")?;
            }
            ensure!(origin.shared || target == call.host, "can't clone VM to node '{target}' (VM uses local storage)");
        }
    }
    Ok(())
}

fn new_identity(mut config: Properties, call: &Call) -> Properties {
    for (slot, value) in config.0.iter_mut().filter(|(key, _)| family(key) == "net") {
        *value = print_nic(OPTIONS.properties_of(slot, value).filtered(|key| key != "macaddr"));
    }
    let mut smbios = Properties::read(config.text("smbios1"), "uuid");
    smbios.set("uuid", random_uuid());
    config.set("smbios1", smbios.print("", &[]));
    if config.get("vmgenid").is_some_and(|id| id != "0") {
        config.set("vmgenid", random_uuid());
    }
    let default_name = format!("Copy-of-VM-{}", config.get("name").unwrap_or(call.params.text("vmid")));
    config.set("name", call.params.get("name").unwrap_or(&default_name));
    if let Some(description) = call.params.get("description").filter(|text| !text.is_empty()) {
        config.set("description", description);
    }
    config.set("lock", "clone");
    config
}

fn is_linked(full: bool, slot: &str, volid: &str) -> bool {
    !full && slot != "tpmstate0" && !is_cloud_init(volid)
}

async fn copy(task: &Task, mut plan: Plan) -> Outcome {
    let _file_lock = task.call.lock_guest(plan.newid).await?;
    task.begin_work().await?;
    for (index, (slot, drive)) in plan.drives.clone().iter().enumerate() {
        let storage = plan.storage.map_or_else(|| task.with(|site| site.storage_of(volume_of(drive))), Ok)?;
        let copy_and_record = |site: &mut Site| {
            let copied = copy_drive(site, task, &plan, storage, slot, drive)?;
            plan.config.set(slot, copied);
            site.edit(plan.newid).map(|guest| guest.store_all(&plan.config))
        };
        task.allocating(&[storage], copy_and_record).await?;
        if index == 0 {
            task.reach(Phase::Copied).await;
        }
    }
    plan.config.remove("lock");
    task.with(|site| {
        let guest = site.edit(plan.newid)?;
        guest.store_all(&plan.config);
        guest.host = plan.target;
        guest.password = plan.password;
        if let Some(firewall) = site.firewalls.get(&task.call.vmid()).cloned() {
            site.firewalls.insert(plan.newid, firewall);
        }
        site.finish_creation(plan.newid, task.call.params.get("pool"))
    })
}

fn copy_drive(
    site: &mut Site,
    task: &Task,
    plan: &Plan,
    storage: &Storage,
    slot: &str,
    value: &str,
) -> Outcome<String> {
    let (host, newid, origin) = (task.call.host, plan.newid, volume_of(value));
    let source = site.volume(host, origin)?.clone();
    let wanted = task.call.params.get("format").unwrap_or(&source.format);
    let format = storage.settle_format(wanted);
    if format != wanted {
        task.log(format!("format '{wanted}' is not supported by the target storage - using '{format}' instead"));
    }
    let copy = |format| Volume::new("images", format, source.size).copied_from(origin);
    let (volid, size) = if is_cloud_init(origin) {
        (drives::allocate_cloud_init(site, storage, host, newid, Some(format))?, source.size)
    } else if is_linked(plan.full, slot, origin) && storage.has_files() {
        let name = site.free_disk_name(storage, host, newid, Some(origin));
        site.allocate_as(storage, host, format!("{origin}/{newid}/{name}.qcow2"), copy("qcow2"))?
    } else {
        site.allocate(storage, host, newid, copy(format))?
    };
    let mut drive = drives::parse(value).filtered(|key| key != "format");
    drive.set("file", volid);
    drive.set("size", print_size(size));
    Ok(Kind::Vm.print_volume(&drive))
}
