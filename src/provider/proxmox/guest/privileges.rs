//! The privileges that it takes to bring a guest to its manifest and keep it there.

use super::super::inventory::{Inventory, LiveGuest, Sight, Volume};
use super::super::permission::Permission;
use super::super::privileges::Needs;
use super::super::properties::{Properties, family, is_drive};
use super::super::vm::{CloneSource, Seed, find_template};
use super::options::home;
use super::rebuild::boot_disk;
use super::{CLOUD_INIT_DRIVE, GuestSpec, GuestType, PASSWORD, Source};
use crate::plan::{Desired, Listed, Resource, View};

const SPACE: &str = "Datastore.AllocateSpace";
const OPTIONS: &str = "VM.Config.Options";
const DISK: &str = "VM.Config.Disk";
const CDROM: &str = "VM.Config.CDROM";
const CLOUD_INIT: &str = "VM.Config.Cloudinit";
const POWER: &str = "VM.PowerMgmt";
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
pub fn needs_of_declared(
    spec: &GuestSpec,
    resource: &Resource,
    inventory: Option<&Inventory>,
    is_version_8: bool,
    needs: &mut Needs,
) {
    let path = format!("/vms/{}", spec.vmid);
    let sight = inventory.and_then(|inventory| inventory.guests.get(&spec.vmid.to_string()));
    let live = if let Some(Sight::Guest(live)) = sight { Some(&**live) } else { None };
    let mut own = vec!["VM.Audit", OPTIONS];
    for field in spec.values.keys() {
        own.extend(for_field(spec, field));
    }
    let rollout = resource.guest.as_deref();
    let is_checked = rollout.and_then(|guest| guest.place.as_ref()).is_some_and(|place| place.rules.asks_guests());
    if (spec.publishes_lease || is_checked) && spec.guest_type == GuestType::Vm {
        own.push(if is_version_8 { "VM.Monitor" } else { "VM.GuestAgent.Audit" });
    }
    let mut template = None;
    let is_free = matches!(sight, Some(Sight::Free));
    needs.is_whole &= is_free || live.is_some();
    if live.map_or(is_free || resource.rules.adopt.is_none(), LiveGuest::is_being_created) {
        own.push(ALLOCATE);
        if spec.text("unprivileged") == Some("false") && !is_version_8 {
            needs.add("/", "Sys.Modify");
        }
        if let Source::Clone(source) = &spec.source {
            template = inventory.and_then(|inventory| find_template(inventory, &source.from).ok());
            of_cloning(spec, source, template, needs);
        }
    }
    let is_behind = |live: &&LiveGuest| {
        live.stamp.mark().zip(rollout).is_some_and(|(mark, guest)| mark.generation < guest.generation)
    };
    if let Some((live, inventory)) = live.filter(is_behind).zip(inventory) {
        own.push(spec.guest_type.pick(DISK, ALLOCATE));
        of_rebuilding(spec, live, inventory, needs);
        let is_remote =
            |source: &CloneSource| find_template(inventory, &source.from).is_ok_and(|found| found.host != live.host);
        if spec.guest_type == GuestType::Container || matches!(&spec.source, Source::Clone(source) if is_remote(source))
        {
            let scratch = format!("/vms/{}", super::scratch::id_for(&live.vmid));
            let copying = spec.guest_type.pick(&["VM.Clone"][..], &[]);
            own.iter().chain(&[ALLOCATE]).chain(copying).for_each(|privilege| needs.add(&scratch, privilege));
            spec.text("pool").into_iter().for_each(|pool| needs.in_pool(&scratch, pool));
        }
    }
    let is_misplaced = |host: &String| !spec.hosts.is_empty() && !spec.hosts.contains(host);
    let is_shared = |storage: &str| inventory.is_some_and(|inventory| inventory.is_shared(storage));
    let is_cloned_elsewhere = |template: &LiveGuest| {
        let volumes = template.volumes(View::Configured);
        spec.host.as_ref().is_some_and(|host| *host != template.host)
            && !volumes.iter().filter_map(Volume::storage).chain(spec.clone_storage()).all(is_shared)
    };
    if live.is_some_and(|live| is_misplaced(&live.host)) || template.is_some_and(is_cloned_elsewhere) {
        own.push("VM.Migrate");
    }
    own.into_iter().for_each(|privilege| needs.add(&path, privilege));
    spec.text("pool").into_iter().for_each(|pool| needs.in_pool(&path, pool));
    if spec.text("ha").is_some_and(|wanted| wanted == "true" || live.is_some_and(|live| live.ha_state.is_some())) {
        needs.add("/", "Sys.Console");
    }
    let starts_in_order = |key: &String| key.starts_with("startup.") || key == "options.startup";
    if spec.guest_type == GuestType::Vm && spec.values.keys().any(starts_in_order) {
        needs.add("/", "Sys.Modify");
    }
    of_devices(spec, live.or(template), needs);
}

fn for_field(spec: &GuestSpec, field: &str) -> Vec<&'static str> {
    match field {
        "power" => vec![POWER],
        "template" if spec.text(field) == Some("true") => vec![ALLOCATE],
        "host" | "pool" | "ha" => Vec::new(),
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
    spec.clone_storage().into_iter().for_each(|storage| needs.on_storage(storage, SPACE));
    let Some(template) = template else {
        needs.is_whole = false;
        return;
    };
    let volumes = template.volumes(View::Configured);
    let copied = volumes.iter().filter(|volume| !volume.is_cdrom || volume.is_cloud_init());
    for storage in copied.filter_map(Volume::storage).filter(|_| source.storage.is_none()) {
        needs.on_storage(storage, SPACE);
    }
    for key in template.keys() {
        let device = template.properties(key);
        of_device(key, |name| device.get(name), needs);
    }
}

/// A VM's new boot disk goes beside the old one, and is copied from its template's.
fn of_rebuilding(spec: &GuestSpec, live: &LiveGuest, inventory: &Inventory, needs: &mut Needs) {
    boot_disk(live).iter().filter_map(Volume::storage).for_each(|storage| needs.on_storage(storage, SPACE));
    if let Source::Clone(source) = &spec.source
        && let Ok(template) = find_template(inventory, &source.from)
    {
        ["VM.Clone", DISK].into_iter().for_each(|privilege| needs.add(format!("/vms/{}", template.vmid), privilege));
    }
}

/// `present` is the guest, or the template whose devices it will have.
fn of_devices(spec: &GuestSpec, present: Option<&LiveGuest>, needs: &mut Needs) {
    let volumes = present.map(|guest| guest.volumes(View::Configured)).unwrap_or_default();
    for device in spec.devices() {
        let stored = present.map(|guest| guest.properties(device.slot));
        let stored = |name: &str| stored.as_ref()?.get(name);
        let declared = |name: &str| spec.text(&device.key(if name == "tag" { "vlan" } else { name }));
        of_device(device.slot, |name| declared(name).or_else(|| stored(name)), needs);
        // Rewriting a NIC takes the right to the network that it leaves, too.
        of_device(device.slot, stored, needs);
        let own = volumes.iter().find(|volume| volume.slot == device.slot).and_then(Volume::storage);
        let storage = spec.storage_of(&device).or(own).filter(|_| device.group.holds_data());
        storage.into_iter().for_each(|storage| needs.on_storage(storage, SPACE));
    }
    for (key, value) in spec.values.keys().filter_map(|field| field.strip_prefix("options.").zip(spec.text(field))) {
        let device = Properties::parse(key, value);
        of_device(key, |name| device.get(name), needs);
    }
    if let Some(seed) = &spec.seed {
        needs.on_storage(seed.file.parts().0, "Datastore.AllocateTemplate");
        needs.on_storage(seed.file.parts().0, "Datastore.Allocate");
    } else if spec.values.contains_key(CLOUD_INIT_DRIVE) && !volumes.iter().any(Volume::is_cloud_init) {
        let beside = volumes.iter().filter(|volume| !volume.is_cdrom).find_map(Volume::storage);
        let storage = spec.cloud_init_storage.as_deref().or(spec.clone_storage()).or(beside);
        storage.into_iter().for_each(|storage| needs.on_storage(storage, SPACE));
    }
}

/// The network or mapping that a device uses.
fn of_device<'a>(slot: &str, property: impl Fn(&str) -> Option<&'a str>, needs: &mut Needs) {
    match (family(slot), property("bridge"), property("mapping")) {
        ("net", Some(bridge), _) => {
            let vlan = property("tag").map(|tag| format!("/{tag}")).unwrap_or_default();
            needs.add(format!("/sdn/zones/localnetwork/{bridge}{vlan}"), "SDN.Use");
        }
        ("hostpci", _, Some(mapping)) => needs.add(format!("/mapping/pci/{mapping}"), "Mapping.Use"),
        ("usb", _, Some(mapping)) => needs.add(format!("/mapping/usb/{mapping}"), "Mapping.Use"),
        _ => {}
    }
}

/// For the guests and disks under `destroy` and `release`.
pub fn needs_of_listed(desired: &Desired, inventory: &Inventory, needs: &mut Needs) {
    for live in inventory.live_guests() {
        let Some(mark) = desired.own_mark(&live.stamp) else { continue };
        let path = format!("/vms/{}", live.vmid);
        let naming = |listed: &Listed| listed.part_of(&mark.resource).map(|part| !part.is_empty());
        if desired.policy.release.iter().any(|listed| naming(listed).is_some()) {
            needs.add(&path, OPTIONS);
        }
        for is_part in desired.policy.destroy.iter().filter_map(naming) {
            needs.add(&path, if is_part { DISK } else { ALLOCATE });
            if is_part {
                continue;
            }
            live.running.then(|| needs.add(&path, POWER));
            live.ha_state.is_some().then(|| needs.add("/", "Sys.Console"));
            let seed = Seed::attached(live, View::Configured);
            seed.iter().filter_map(Volume::storage).for_each(|storage| needs.on_storage(storage, "Datastore.Allocate"));
        }
    }
}
