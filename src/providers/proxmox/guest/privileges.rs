//! The privileges that it takes to bring a guest to its manifest and keep it there.

use super::super::Vm;
use super::super::datacenter::firewall;
use super::super::inventory::{Inventory, LiveGuest, Sight, Volume};
use super::super::permission::Permission;
use super::super::privileges::Needs;
use super::super::properties::{Properties, family, is_drive};
use super::super::vm::{CloneSource, Seed, find_template};
use super::options::home;
use super::rebuild::boot_disk;
use super::work::{Work, may_be_rebuilt};
use super::{CLOUD_INIT_DRIVE, Device, GuestSpec, GuestType, PASSWORD, Source, read, replication};
use crate::plan::rollout::{BACKUP_TO_NOTE, CLUSTER};
use crate::plan::{Desired, Listed, Resource, View};
use crate::provider::Scope;

const SPACE: &str = "Datastore.AllocateSpace";
const OPTIONS: &str = "VM.Config.Options";
const DISK: &str = "VM.Config.Disk";
const CDROM: &str = "VM.Config.CDROM";
const CLOUD_INIT: &str = "VM.Config.Cloudinit";
const POWER: &str = "VM.PowerMgmt";
const MIGRATE: &str = "VM.Migrate";
const ALLOCATE: &str = "VM.Allocate";

/// What Proxmox asks for a key of the configuration.
fn for_key(guest_type: GuestType, key: &str) -> &'static str {
    match (family(key), guest_type) {
        _ if is_drive(key) => DISK,
        ("cores" | "cpu" | "cpulimit" | "cpuunits" | "numa" | "smp" | "sockets" | "vcpus", _) => "VM.Config.CPU",
        ("allow-ksm" | "balloon" | "memory" | "shares" | "swap", _) => "VM.Config.Memory",
        ("net", _) | ("hostname" | "nameserver" | "searchdomain", GuestType::Container) => "VM.Config.Network",
        ("features", _) => ALLOCATE,
        (_, GuestType::Container) => OPTIONS,
        ("boot" | "bootdisk" | "vmstatestorage", _) => DISK,
        ("cicustom" | "cipassword" | "citype" | "ciupgrade" | "ciuser", _) => CLOUD_INIT,
        ("ipconfig" | "nameserver" | "searchdomain" | "sshkeys", _) => CLOUD_INIT,
        ("acpi" | "audio" | "hostpci" | "hotplug" | "kvm" | "machine" | "rng" | "scsihw" | "serial", _)
        | ("smbios" | "tablet" | "usb" | "vga" | "virtiofs" | "watchdog", _) => "VM.Config.HWType",
        _ => OPTIONS,
    }
}

/// A guest that cannot be seen is taken to be new, unless it is to be adopted.
fn is_new(work: &Work, inventory: Option<&Inventory>) -> bool {
    let is_free =
        matches!(inventory.and_then(|inventory| inventory.guests.get(&*work.resource.address.key)), Some(Sight::Free));
    work.live.map_or(is_free || work.resource.rules.adopt.is_none(), LiveGuest::is_being_created)
}

/// Whether a VM has a guest agent or will have one, by its own manifest or from its template.
fn has_agent(work: &Work, scope: &Scope, inventory: Option<&Inventory>) -> bool {
    let Work { spec, live, .. } = *work;
    if let Some(declared) = spec.text("agent.enabled") {
        return declared == "true";
    }
    match (live, &spec.source) {
        (Some(live), _) => live.has_agent(),
        (None, Source::Clone(source)) => {
            let declared = scope.desired.spec::<Vm>(scope.provider, &source.from);
            let seen =
                inventory.and_then(|inventory| find_template(inventory, &source.from, spec.host.as_deref()).ok());
            declared.is_some_and(|template| template.text("agent.enabled") == Some("true"))
                || seen.is_some_and(LiveGuest::has_agent)
        }
        (None, Source::Nothing) => false,
    }
}

/// Those that Proxmox 8 and 9 differ in.
pub fn needs_by_version(
    work: &Work,
    scope: &Scope,
    inventory: Option<&Inventory>,
    is_version_8: bool,
    needs: &mut Needs,
) {
    let Work { resource, spec, live, .. } = *work;
    let is_checked = scope.desired.is_checked(&resource.address);
    of_backup(scope.desired, spec.vmid, backup_target(resource), needs);
    if !scope.desired.policy.maintenance.is_empty() {
        needs.add(format!("/vms/{}", spec.vmid), MIGRATE);
    }
    // Hooks and the inventory need the address, which only its agent knows.
    let is_asked_for_address = resource.guest.as_deref().is_some_and(|guest| {
        guest.should_run
            && guest.address.is_none()
            && (!guest.created_hooks.is_empty() || has_agent(work, scope, inventory))
    });
    if (spec.publishes_lease || is_checked || is_asked_for_address) && spec.guest_type == GuestType::Vm {
        needs.add(format!("/vms/{}", spec.vmid), if is_version_8 { "VM.Monitor" } else { "VM.GuestAgent.Audit" });
    }
    if work.touches(replication::FIELD) && is_version_8 {
        needs.add("/storage", "Datastore.Allocate");
    } else if work.touches(replication::FIELD) {
        needs.add(format!("/vms/{}", spec.vmid), "VM.Replicate");
    }
    let is_made = live.map_or(resource.rules.adopt.is_none(), |live| may_be_rebuilt(resource, live));
    if is_made && spec.text("unprivileged") == Some("false") && !is_version_8 {
        needs.add("/", "Sys.Modify");
    }
}

pub fn needs_of_work(work: &Work, scope: &Scope, inventory: Option<&Inventory>, needs: &mut Needs) {
    let Work { resource, spec, live, .. } = *work;
    let path = format!("/vms/{}", spec.vmid);
    let mut own = vec!["VM.Audit", OPTIONS];
    for field in &work.fields {
        own.extend(for_field(spec, field));
    }
    if work.restarts_guest() {
        own.push(POWER);
    }
    let sight = inventory.and_then(|inventory| inventory.guests.get(&*resource.address.key));
    needs.is_whole &= matches!(sight, Some(Sight::Free | Sight::Guest(_)));
    let mut template = None;
    if is_new(work, inventory) {
        own.push(ALLOCATE);
        if let Source::Clone(source) = &spec.source {
            template =
                inventory.and_then(|inventory| find_template(inventory, &source.from, spec.host.as_deref()).ok());
            of_cloning(spec, source, template, needs);
            let declared = scope.desired.spec::<Vm>(scope.provider, &source.from);
            if live.is_none() && is_cloned_elsewhere(spec, template, declared, inventory) {
                own.push(MIGRATE);
                // The migration puts it on its storage if the template's host lacks that.
                if let (Some(template), Some(storage), Some(inventory)) = (template, spec.clone_storage(), inventory)
                    && !inventory.may_have_storage(&template.host, storage)
                {
                    own.push(DISK);
                }
            }
        }
    }
    if let Some((live, inventory)) = live.filter(|live| may_be_rebuilt(resource, live)).zip(inventory) {
        // For a container this also shows who has permissions on it.
        own.push(spec.guest_type.pick(DISK, ALLOCATE));
        of_rebuilding(spec, live, inventory, needs);
        of_backup(scope.desired, spec.vmid, backup_target(resource), needs);
        let is_remote = |source: &CloneSource| {
            find_template(inventory, &source.from, Some(&live.host)).is_ok_and(|found| found.host != live.host)
        };
        if spec.guest_type == GuestType::Container || matches!(&spec.source, Source::Clone(source) if is_remote(source))
        {
            let scratch = format!("/vms/{}", super::scratch::id_for(&live.vmid));
            let copying = spec.guest_type.pick(&["VM.Clone"][..], &[]);
            for privilege in own.iter().chain(&[ALLOCATE]).chain(copying) {
                needs.add(&scratch, privilege);
            }
            if let Some(pool) = spec.text("pool") {
                needs.in_pool(&scratch, pool);
            }
        }
    }
    if let Some(live) = live
        && work.touches("host")
        && read(spec, live, "host", View::Configured).as_ref() != spec.values.get("host")
    {
        own.push(MIGRATE);
    }
    for privilege in own {
        needs.add(&path, privilege);
    }
    if work.touches("pool") {
        of_pool(work, &path, needs);
    }
    if work.touches("ha") && (spec.text("ha") == Some("true") || live.is_some_and(|live| live.ha_state.is_some())) {
        needs.add("/", "Sys.Console");
    }
    if spec.guest_type == GuestType::Vm && (work.touches("startup") || work.touches("options.startup")) {
        needs.add("/", "Sys.Modify");
    }
    of_devices(work, live.or(template), needs);
    for field in ["cpu.type", "options.cpu"].into_iter().filter(|field| work.touches(field)) {
        let declared = Properties::parse("cpu", spec.text(field).unwrap_or_default());
        let present = live.map(|live| live.properties("cpu"));
        if present.is_none_or(|present| present.get("cputype") != declared.get("cputype")) {
            of_cpu(&declared, needs);
        }
    }
}

/// Choosing a custom model takes a right to it, and so does cloning a VM that has one.
fn of_cpu(cpu: &Properties, needs: &mut Needs) {
    if let Some(name) = cpu.get("cputype").and_then(|model| model.strip_prefix("custom-")) {
        needs.cpu_models.insert(name.to_owned());
    }
}

/// Whether a clone is made beside its template and then migrated. `declared` is a template that may not exist yet.
fn is_cloned_elsewhere(
    spec: &GuestSpec,
    template: Option<&LiveGuest>,
    declared: Option<&GuestSpec>,
    inventory: Option<&Inventory>,
) -> bool {
    let Some(host) = spec.host.as_deref() else { return false };
    let is_shared =
        |storage: Option<&str>| inventory.zip(storage).is_some_and(|(seen, storage)| seen.is_shared(storage));
    let (template_host, is_all_shared) = match (template, declared) {
        (Some(template), _) => {
            let volumes = template.volumes(View::Configured);
            (Some(template.host.as_str()), volumes.iter().all(|volume| is_shared(volume.storage())))
        }
        (None, Some(declared)) => {
            let mut storages: Vec<Option<&str>> =
                declared.volumes().map(|volume| declared.storage_of(&volume)).collect();
            storages.extend(declared.cloud_init_storage.as_deref().map(Some));
            if matches!(declared.source, Source::Clone(_)) {
                storages.push(declared.clone_storage());
            }
            let host = declared.host.as_deref().or_else(|| inventory?.first_online_host());
            (host, storages.into_iter().all(is_shared))
        }
        (None, None) => return false,
    };
    template_host != Some(host)
        && !(is_all_shared && spec.clone_storage().is_none_or(|storage| is_shared(Some(storage))))
}

fn of_pool(work: &Work, path: &str, needs: &mut Needs) {
    let wanted = work.spec.text("pool");
    match work.live {
        // A pool's rights reach a guest only once it is in there, so these must be held on the guest itself.
        Some(live) if live.pool.as_deref() != wanted => {
            needs.add(path, ALLOCATE);
            for pool in wanted.into_iter().chain(live.pool.as_deref()) {
                needs.add(format!("/pool/{pool}"), "Pool.Allocate");
            }
        }
        _ => {
            if let Some(pool) = wanted {
                needs.in_pool(path, pool);
            }
        }
    }
}

fn for_field(spec: &GuestSpec, field: &str) -> Vec<&'static str> {
    match field {
        "power" => vec![POWER],
        "template" if spec.text(field) == Some("true") => vec![ALLOCATE],
        "host" | "pool" | "ha" => Vec::new(),
        _ if replication::holds(field) => Vec::new(),
        _ if firewall::guest::holds(field) => vec!["VM.Config.Network"],
        PASSWORD => vec![CLOUD_INIT],
        CLOUD_INIT_DRIVE => vec![CLOUD_INIT, CDROM],
        // A seed takes the place of the cloud-init drive that a template has.
        _ if Seed::holds(field) && matches!(spec.source, Source::Clone(_)) => vec![CLOUD_INIT, CDROM],
        _ if Seed::holds(field) || field.starts_with("cdroms.") => vec![CDROM],
        _ => {
            let as_root = |key: &String| {
                let value = spec.text(field).unwrap_or_default();
                field.starts_with("options.") && Permission::for_key(spec.guest_type, key, value).is_some()
            };
            let key = home(spec.guest_type, field).filter(|key| !as_root(key));
            key.map(|key| for_key(spec.guest_type, &key)).into_iter().collect()
        }
    }
}

/// A clone needs the right to all that it inherits.
fn of_cloning(spec: &GuestSpec, source: &CloneSource, template: Option<&LiveGuest>, needs: &mut Needs) {
    let vmid = template.map(|template| &template.vmid).or(source.from.parse::<u32>().is_ok().then_some(&source.from));
    needs.add(vmid.map_or("/vms".to_owned(), |vmid| format!("/vms/{vmid}")), "VM.Clone");
    if let Some(storage) = spec.clone_storage() {
        needs.on_storage(storage, SPACE);
    }
    let Some(template) = template else {
        needs.is_whole = false;
        return;
    };
    let volumes = template.volumes(View::Configured);
    if source.storage.is_none() {
        let copied = volumes.iter().filter(|volume| !volume.is_cdrom || volume.is_cloud_init());
        for storage in copied.filter_map(Volume::storage) {
            needs.on_storage(storage, SPACE);
        }
    }
    of_cpu(&template.properties("cpu"), needs);
    for key in template.keys() {
        let device = template.properties(key);
        of_device(key, |name| device.get(name), needs);
    }
}

/// A VM's new boot disk goes beside the old one, and is copied from its template's.
fn backup_target(resource: &Resource) -> Option<&str> {
    resource.notes.iter().find(|(name, _)| *name == BACKUP_TO_NOTE).map(|(_, storage)| storage.as_str())
}

/// `own` is what the guest's manifest or mark says.
fn of_backup(desired: &Desired, vmid: impl std::fmt::Display, own: Option<&str>, needs: &mut Needs) {
    if let Some(storage) = own.or(desired.policy.backup.as_deref()).filter(|storage| !storage.is_empty()) {
        needs.add(format!("/vms/{vmid}"), "VM.Backup");
        needs.on_storage(storage, SPACE);
        needs.on_storage(storage, "Datastore.Allocate");
    }
}

fn of_rebuilding(spec: &GuestSpec, live: &LiveGuest, inventory: &Inventory, needs: &mut Needs) {
    for storage in boot_disk(live).iter().filter_map(Volume::storage) {
        needs.on_storage(storage, SPACE);
    }
    if let Source::Clone(source) = &spec.source
        && let Ok(template) = find_template(inventory, &source.from, Some(&live.host))
    {
        for privilege in ["VM.Clone", DISK] {
            needs.add(format!("/vms/{}", template.vmid), privilege);
        }
        if template.host != live.host {
            of_cpu(&template.properties("cpu"), needs);
        }
    }
}

/// `present` is the guest, or the template whose devices it will have.
fn of_devices(work: &Work, present: Option<&LiveGuest>, needs: &mut Needs) {
    let spec = work.spec;
    let volumes = present.map(|guest| guest.volumes(View::Configured)).unwrap_or_default();
    // Among them are those that are to be removed.
    let mut devices: Vec<Device> = work.fields.iter().filter_map(|field| Device::parse(field)).collect();
    devices.dedup_by_key(|device| device.field);
    for device in devices {
        let stored = present.map(|guest| guest.properties(device.slot));
        let stored = |name: &str| stored.as_ref()?.get(name);
        let declared = |name: &str| spec.text(&device.key(if name == "tag" { "vlan" } else { name }));
        of_device(device.slot, |name| declared(name).or_else(|| stored(name)), needs);
        // Rewriting a NIC takes the right to the network that it leaves, too.
        of_device(device.slot, stored, needs);
        let own = volumes.iter().find(|volume| volume.slot == device.slot).and_then(Volume::storage);
        if device.group.holds_data()
            && let Some(storage) = spec.storage_of(&device).or(own)
        {
            needs.on_storage(storage, SPACE);
        }
    }
    for (key, value) in work.fields.iter().filter_map(|field| field.strip_prefix("options.").zip(spec.text(field))) {
        let device = Properties::parse(key, value);
        of_device(key, |name| device.get(name), needs);
    }
    if work.fields.iter().any(|field| Seed::holds(field)) {
        if let Some(seed) = &spec.seed {
            needs.on_storage(seed.file.parts().0, "Datastore.AllocateTemplate");
            needs.on_storage(seed.file.parts().0, "Datastore.Allocate");
        }
        let old = work.live.and_then(|live| Seed::attached(live, View::Configured));
        if let Some(storage) = old.as_ref().and_then(Volume::storage) {
            needs.on_storage(storage, "Datastore.Allocate");
        }
        if volumes.iter().any(Volume::is_cloud_init) {
            needs.add(format!("/vms/{}", spec.vmid), CLOUD_INIT);
        }
    }
    let adds_drive = spec.values.contains_key(CLOUD_INIT_DRIVE) && !volumes.iter().any(Volume::is_cloud_init);
    if adds_drive && work.touches(CLOUD_INIT_DRIVE) {
        let beside = volumes.iter().filter(|volume| !volume.is_cdrom).find_map(Volume::storage);
        let storage = spec.cloud_init_storage.as_deref().or(spec.clone_storage()).or(beside);
        if let Some(storage) = storage {
            needs.on_storage(storage, SPACE);
        }
    }
}

/// The network or mapping that a device uses.
fn of_device<'a>(slot: &str, property: impl Fn(&str) -> Option<&'a str>, needs: &mut Needs) {
    match (family(slot), property("bridge"), property("mapping")) {
        ("net", Some(bridge), _) => needs.on_bridge(bridge, property("tag")),
        ("hostpci", _, Some(mapping)) => needs.add(format!("/mapping/pci/{mapping}"), "Mapping.Use"),
        ("usb", _, Some(mapping)) => needs.add(format!("/mapping/usb/{mapping}"), "Mapping.Use"),
        _ => {}
    }
}

/// For the guests and disks under `destroy` and `release`.
pub fn needs_of_listed(desired: &Desired, inventory: &Inventory, needs: &mut Needs) {
    let released = Listed::by_id(&desired.policy.release);
    let destroyed = Listed::by_id(&desired.policy.destroy);
    let clusters: Vec<&Listed> =
        desired.policy.destroy.iter().filter(|listed| listed.name.starts_with(CLUSTER)).collect();
    for live in inventory.live_guests() {
        let Some(mark) = desired.own_mark(&live.stamp) else { continue };
        let (id, path) = (mark.resource.as_str(), format!("/vms/{}", live.vmid));
        // A release removes the mark, and a destruction is first noted in it.
        let goes_with_cluster =
            desired.named(id).is_none() && clusters.iter().any(|listed| listed.names_cluster_of(mark));
        if released.contains_key(id) || destroyed.contains_key(id) || goes_with_cluster {
            needs.add(&path, OPTIONS);
        }
        let parts = destroyed.get(id).into_iter().flatten().filter_map(|listed| listed.part_of(id));
        for part in parts.chain(goes_with_cluster.then_some("")) {
            of_backup(desired, &live.vmid, mark.note(BACKUP_TO_NOTE), needs);
            if !part.is_empty() {
                let field = part.trim_start_matches('/').replace('/', ".");
                let slot = Device::parse(&field).map(|device| device.slot);
                let volume =
                    live.volumes(View::Configured).into_iter().find(|volume| Some(volume.slot.as_str()) == slot);
                if let Some(storage) = volume.as_ref().and_then(Volume::storage) {
                    needs.add(&path, DISK);
                    needs.on_storage(storage, SPACE);
                }
                continue;
            }
            needs.add(&path, ALLOCATE);
            if live.running {
                needs.add(&path, POWER);
            }
            if live.ha_state.is_some() {
                needs.add("/", "Sys.Console");
            }
            let seed = Seed::attached(live, View::Configured);
            if let Some(storage) = seed.as_ref().and_then(Volume::storage) {
                needs.on_storage(storage, "Datastore.Allocate");
            }
        }
    }
}
