//! What must be there for the work on a guest to succeed. This is pure; `preflight` asks the server about it.

mod migration;
mod start;

pub use migration::cannot_move_live;
pub use start::{check_start, for_restart};

use super::super::inventory::{Inventory, LiveGuest};
use super::super::names::FileId;
use super::super::properties::{Properties, family};
use super::super::vm::{Seed, find_template};
use super::binding::{Unset, binding};
use super::work::{Work, may_be_rebuilt};
use super::{CLOUD_INIT_DRIVE, Device, GuestSpec, GuestType, Source, read, replication};
use crate::base::document::{Problem, Scalar};
use crate::plan::View;
use crate::plan::rollout::{SOURCE_NOTE, has_turn};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bus {
    Pci,
    Usb,
}

impl Bus {
    /// Its part in the paths of the API and of ACLs.
    pub fn path(self) -> &'static str {
        match self {
            Self::Pci => "pci",
            Self::Usb => "usb",
        }
    }
}

pub enum Requirement {
    Pool(String),
    /// `content` is the type that the storage must have enabled, such as `images`.
    Storage {
        host: String,
        name: String,
        content: String,
    },
    Bridge {
        host: String,
        name: String,
    },
    /// The bridge must carry packets as large as those of the NIC in this slot.
    Mtu {
        host: String,
        bridge: String,
        slot: String,
        mtu: u64,
    },
    Mapping {
        host: String,
        bus: Bus,
        id: String,
    },
    File {
        host: String,
        id: FileId,
    },
    /// The PCI mapping in this slot must be one whose device can move while it is in use.
    LiveMigration {
        slot: String,
        id: String,
    },
    /// No snapshot of the guest may hold this volume. `problem` is what to say if one does.
    NoSnapshot {
        guest: GuestPlace,
        volume: String,
        problem: Problem,
    },
    /// Known not to be met, with no need to ask.
    Impossible(Problem),
}

/// Where the API has a guest.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct GuestPlace {
    pub host: String,
    pub guest_type: GuestType,
    pub vmid: String,
}

impl Requirement {
    pub(super) fn storage(host: &str, name: &str, content: &str) -> Self {
        Self::Storage { host: host.to_owned(), name: name.to_owned(), content: content.to_owned() }
    }

    /// A storage that is to hold a guest's own volumes.
    fn volume_storage(host: &str, name: &str, guest_type: GuestType) -> Self {
        Self::storage(host, name, guest_type.pick("images", "rootdir"))
    }

    /// The file with this volume id, and its storage. Nothing for what is no file, such as an empty drive.
    fn file(host: &str, volume: &str) -> Vec<Self> {
        let Ok(id) = FileId::parse(volume) else { return Vec::new() };
        let (storage, content, _) = id.parts();
        vec![Self::storage(host, storage, content), Self::File { host: host.to_owned(), id }]
    }

    /// `None` for a guest without snapshots, so that it costs no request.
    fn no_snapshot(live: &LiveGuest, volume: &str, problem: Problem) -> Option<Self> {
        live.value("parent")?;
        let guest = GuestPlace { host: live.host.clone(), guest_type: live.guest_type, vmid: live.vmid.clone() };
        Some(Self::NoSnapshot { guest, volume: volume.to_owned(), problem })
    }
}

fn is_moving(work: &Work, live: &LiveGuest) -> bool {
    work.touches("host") && read(work.spec, live, "host", View::Configured).as_ref() != work.spec.values.get("host")
}

/// The host that the guest will be on. `None` if that is offline or has yet to join, which holds the guest back by itself.
fn future_host<'a>(work: &Work<'a>, template: Option<&'a LiveGuest>, inventory: &'a Inventory) -> Option<&'a str> {
    let present_host = work.live.or(template).map(|guest| guest.host.as_str());
    let host = match work.live {
        Some(live) if !is_moving(work, live) => present_host,
        _ => work.spec.host.as_deref().or(present_host).or_else(|| inventory.first_online_host()),
    };
    host.filter(|host| inventory.check_host(host).is_ok())
}

/// Each with the field that calls for it.
pub fn requirements(work: &Work, inventory: &Inventory) -> Vec<(String, Requirement)> {
    let Work { spec, live, .. } = *work;
    let template = match (&spec.source, live) {
        (Source::Clone(source), None) => find_template(inventory, &source.from, spec.host.as_deref()).ok(),
        _ => None,
    };
    let Some(host) = future_host(work, template, inventory) else { return Vec::new() };
    let present = live.or(template);

    let mut found = Vec::new();
    let mut add = |field: &str, requirements: Vec<Requirement>| {
        found.extend(requirements.into_iter().map(|requirement| (field.to_owned(), requirement)));
    };
    for field in &work.fields {
        add(field, of_field(work, present, field, host));
    }
    if work.touches("bootOrder") && present.is_some() {
        add("bootOrder", Vec::from_iter(of_boot_order(work, present)));
    }
    if work.touches(replication::FIELD) {
        add(
            replication::FIELD,
            Vec::from_iter(replication::objection(work, present, host, inventory).map(Requirement::Impossible)),
        );
    }
    match (template, live) {
        (Some(template), _) => add("host", of_template(work, template, host, inventory)),
        (_, Some(live)) if is_moving(work, live) => add("host", migration::of_guest(work, live, host, inventory)),
        _ => {}
    }
    if let Some(live) = live
        && is_to_be_started(work, live)
    {
        add("power", start::of_guest(work, live, host));
    }
    if spec.text("template") == Some("true") {
        // A template never runs, and its clones may be meant for other hosts.
        found.retain(|(_, requirement)| !matches!(requirement, Requirement::Bridge { .. } | Requirement::Mtu { .. }));
    }
    found
}

/// For a guest that is behind: the file that new guests are made from, unless the project declares it.
pub fn for_new_guests(spec: &GuestSpec, live: &LiveGuest) -> Vec<Requirement> {
    let Some(field) = spec.image_field().filter(|field| !spec.files.contains_key(*field)) else { return Vec::new() };
    let built_from = live.stamp.mark().and_then(|mark| mark.note(SOURCE_NOTE));
    match spec.text(field).zip(built_from) {
        Some((declared, built_from)) if declared != built_from => Requirement::file(&live.host, declared),
        _ => Vec::new(),
    }
}

/// Whether Git asks for a stopped guest to run. A creation and a turn have made their own checks.
fn is_to_be_started(work: &Work, live: &LiveGuest) -> bool {
    work.touches("power")
        && work.spec.text("power") == Some("running")
        && !live.running
        && live.stamp.mark().is_some_and(|mark| !mark.creating && !has_turn(mark))
        && !may_be_rebuilt(work.resource, live)
}

/// What a clone inherits, and where its disks go.
fn of_template(work: &Work, template: &LiveGuest, host: &str, inventory: &Inventory) -> Vec<Requirement> {
    let mut found = Vec::new();
    for slot in template.keys() {
        found.extend(of_device(GuestType::Vm, slot, &future_device(work, Some(template), slot), host));
    }
    if let Some(name) = work.spec.clone_storage() {
        found.push(Requirement::volume_storage(host, name, GuestType::Vm));
    }
    if host != template.host {
        found.extend(migration::of_local_images(work, template, inventory));
    }
    found
}

/// `present` is the guest, or the template whose devices it will have.
fn of_field(work: &Work, present: Option<&LiveGuest>, field: &str, host: &str) -> Vec<Requirement> {
    let spec = work.spec;
    if !spec.values.contains_key(field) {
        return Vec::from_iter(of_removal(work, field));
    }
    if let Some(seed) = &spec.seed
        && Seed::holds(field)
    {
        return vec![Requirement::storage(host, seed.file.parts().0, "iso")];
    }
    if field == CLOUD_INIT_DRIVE && !present.is_some_and(|guest| guest.has_cloud_init_drive(View::Configured)) {
        let storage = spec.cloud_init_storage.as_deref();
        return Vec::from_iter(storage.map(|name| Requirement::volume_storage(host, name, GuestType::Vm)));
    }
    let Some(value) = spec.text(field) else { return Vec::new() };
    let device = Device::parse(field);
    // An image is read only when its disk is made.
    let makes_volume = work.live.is_none_or(|live| {
        may_be_rebuilt(work.resource, live) || device.is_some_and(|device| live.value(device.slot).is_none())
    });
    let is_image = field == "osTemplate" || device.is_some_and(|device| device.setting == "image");
    let names_file = field == "hookScript" || field.starts_with("cdroms.") || (makes_volume && is_image);
    match device.map(|device| (device, device.setting)) {
        Some((device, "storage")) => {
            let mut found = vec![Requirement::volume_storage(host, value, spec.guest_type)];
            found.extend(of_copying(work, field, device.slot));
            found
        }
        Some((device, "format")) => Vec::from_iter(of_copying(work, field, device.slot)),
        Some((device, "bridge" | "mtu" | "model" | "mapping")) => {
            of_device(spec.guest_type, device.slot, &future_device(work, present, device.slot), host)
        }
        _ if field == "pool" => vec![Requirement::Pool(value.to_owned())],
        // The guest waits for a file that the project declares.
        _ if names_file && !spec.files.contains_key(field) => Requirement::file(host, value),
        _ => match field.strip_prefix("options.") {
            Some(key) => of_device(spec.guest_type, key, &Properties::parse(key, value), host),
            None => Vec::new(),
        },
    }
}

/// A move or a conversion deletes the old volume, which Proxmox refuses while a snapshot needs it.
fn of_copying(work: &Work, field: &str, slot: &str) -> Option<Requirement> {
    let live = work.live?;
    if read(work.spec, live, field, View::InForce).as_ref() == work.spec.values.get(field) {
        return None;
    }
    let volume = live.volumes(View::InForce).into_iter().find(|volume| volume.slot == slot)?;
    let problem = Problem::new(format!("{slot} cannot be moved or converted, since a snapshot holds it"))
        .hint(format!("delete the guest's snapshots in Proxmox, or put `{field}` back"));
    Requirement::no_snapshot(live, &volume.id, problem)
}

/// Proxmox takes a removed device out of the boot order, which could then never be as declared again.
fn of_removal(work: &Work, field: &str) -> Option<Requirement> {
    let device = Device::parse(field).filter(|device| device.setting.is_empty());
    let slot = device.map(|device| device.slot).or(field.strip_prefix("cdroms."))?;
    let boots_from_it = work.spec.text("bootOrder")?.split(", ").any(|listed| listed == slot);
    if !boots_from_it || !work.manages("bootOrder") || work.spec.declares_slot(slot) {
        return None;
    }
    let problem = Problem::new(format!("`bootOrder` names {slot}, which is to be removed"));
    Some(Requirement::Impossible(problem.hint("take it out of `bootOrder` too")))
}

/// What the slot of a NIC or of a host's device will say once the work is done. Empty if the device goes.
fn future_device(work: &Work, present: Option<&LiveGuest>, slot: &str) -> Properties {
    let spec = work.spec;
    let mut device = present.and_then(|guest| guest.value(slot)).map(str::to_owned);
    for field in &work.fields {
        let is_whole_device = Device::parse(field).is_some_and(|own| own.slot == slot && own.setting.is_empty());
        if is_whole_device && !spec.values.contains_key(*field) {
            return Properties::parse(slot, "");
        }
        let Some(binding) = binding(spec.guest_type, field).filter(|binding| binding.key == slot) else { continue };
        let value = spec.values.get(*field);
        if value.is_some() || !matches!(binding.unset, Unset::Impossible) {
            device = binding.write(device.as_deref(), value);
        }
    }
    Properties::parse(slot, device.as_deref().unwrap_or_default())
}

/// What the device in a slot needs of its host.
fn of_device(guest_type: GuestType, slot: &str, device: &Properties, host: &str) -> Vec<Requirement> {
    let host = host.to_owned();
    match (family(slot), device.get("bridge"), device.get("mapping")) {
        ("net", Some(bridge), _) => {
            let mut found = vec![Requirement::Bridge { host: host.clone(), name: bridge.to_owned() }];
            // Proxmox ignores the MTU of an emulated card. A new NIC is virtio, and a container's has no model.
            let is_checked = guest_type == GuestType::Container || device.get("model").is_none_or(|it| it == "virtio");
            if let Some(mtu) = device.get("mtu").and_then(|mtu| mtu.parse().ok())
                && is_checked
            {
                found.push(Requirement::Mtu { host, bridge: bridge.to_owned(), slot: slot.to_owned(), mtu });
            }
            found
        }
        ("hostpci", _, Some(id)) => vec![Requirement::Mapping { host, bus: Bus::Pci, id: id.to_owned() }],
        ("usb", _, Some(id)) => vec![Requirement::Mapping { host, bus: Bus::Usb, id: id.to_owned() }],
        _ => Vec::new(),
    }
}

/// `present` is the guest, or the template whose devices it will have.
fn of_boot_order(work: &Work, present: Option<&LiveGuest>) -> Option<Requirement> {
    let spec = work.spec;
    let adds_cd_drive = spec.seed.is_some() || spec.values.contains_key(CLOUD_INIT_DRIVE);
    let will_exist = |slot: &str| {
        spec.declares_slot(slot)
            || spec.values.contains_key(&format!("options.{slot}"))
            || present.is_some_and(|guest| guest.value(slot).is_some())
            || (adds_cd_drive && family(slot) == "ide")
    };
    let slot = spec.text("bootOrder")?.split(", ").find(|slot| !will_exist(slot))?;
    let problem = Problem::new(format!("`bootOrder` names {slot}, and the guest has no such device"));
    Some(Requirement::Impossible(problem.hint("declare the device, or take it out of `bootOrder`")))
}
