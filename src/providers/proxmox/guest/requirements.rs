//! What must be there for the work on a guest to succeed. This is pure; `preflight` asks the server about it.

use super::super::inventory::{Inventory, LiveGuest};
use super::super::names::FileId;
use super::super::properties::{Properties, family, is_true};
use super::super::vm::find_template;
use super::work::{Work, may_be_rebuilt};
use super::{CLOUD_INIT_DRIVE, Device, Group, Source, read};
use crate::base::document::{Problem, Scalar};
use crate::plan::View;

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
    Storage {
        host: String,
        name: String,
    },
    Bridge {
        host: String,
        name: String,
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
    /// Known not to be met, with no need to ask.
    Impossible(Problem),
}

/// Each with the field that calls for it.
pub fn requirements(work: &Work, inventory: &Inventory) -> Vec<(String, Requirement)> {
    let Work { spec, live, .. } = *work;
    let template = match (&spec.source, live) {
        (Source::Clone(source), None) => find_template(inventory, &source.from).ok(),
        _ => None,
    };
    let is_moving = live.is_some_and(|live| {
        work.touches("host") && read(spec, live, "host", View::Configured).as_ref() != spec.values.get("host")
    });
    let present_host = live.or(template).map(|guest| guest.host.as_str());
    let host = match live {
        Some(_) if !is_moving => present_host,
        _ => spec.host.as_deref().or(present_host).or_else(|| inventory.first_online_host()),
    };
    // A host that is offline, or has yet to join, holds the guest back by itself.
    let Some(host) = host.filter(|host| inventory.check_host(host).is_ok()) else { return Vec::new() };

    let mut found = Vec::new();
    for field in &work.fields {
        found.extend(of_field(work, field, host).into_iter().map(|requirement| ((*field).to_owned(), requirement)));
    }
    if work.touches("bootOrder") && (live.is_some() || template.is_some()) {
        found.extend(of_boot_order(work, live.or(template)).map(|requirement| ("bootOrder".to_owned(), requirement)));
    }
    let mut of_host = Vec::new();
    if let Some(template) = template {
        // What the manifest replaces never reaches the host.
        let is_replaced = |slot: &str| {
            spec.devices().filter(|device| device.slot == slot).any(|device| {
                ["bridge", "mapping"].iter().any(|setting| spec.values.contains_key(&device.key(setting)))
            })
        };
        let inherited = template.keys().filter(|slot| !is_replaced(slot));
        of_host.extend(inherited.filter_map(|slot| of_device(slot, &template.properties(slot), host)));
        of_host.extend(spec.clone_storage().map(|name| Requirement::Storage { host: host.into(), name: name.into() }));
    } else if let Some(live) = live
        && is_moving
    {
        let moves_running = live.running && spec.text("power") != Some("stopped");
        // A guest that moves while it is stopped gets its declared bridges before it starts there.
        let slots =
            live.keys().filter(|slot| moves_running || family(slot) != "net" || !work.touches(&format!("nics.{slot}")));
        of_host.extend(slots.filter_map(|slot| of_device(slot, &live.properties(slot), host)));
        // An image on local storage is ejected for the move, and must be there to be put in again.
        let mounted = spec.values.keys().filter(|field| *field == "hookScript" || field.starts_with("cdroms."));
        of_host.extend(mounted.flat_map(|field| of_field(work, field, host)));
        of_host.extend(of_migration(inventory, live, moves_running));
    }
    found.extend(of_host.into_iter().map(|requirement| ("host".to_owned(), requirement)));
    if spec.text("template") == Some("true") {
        // A template never runs, and its clones may be meant for other hosts.
        found.retain(|(_, requirement)| !matches!(requirement, Requirement::Bridge { .. }));
    }
    found
}

fn of_field(work: &Work, field: &str, host: &str) -> Vec<Requirement> {
    let Some(value) = work.spec.text(field) else { return Vec::new() };
    let device = Device::parse(field);
    let setting = device.map_or("", |device| device.setting);
    // An image is read only when its disk is made.
    let makes_volume = work.live.is_none_or(|live| {
        may_be_rebuilt(work.resource, live) || device.is_some_and(|device| live.value(device.slot).is_none())
    });
    let names_file = field == "hookScript"
        || field.starts_with("cdroms.")
        || (makes_volume && (field == "osTemplate" || setting == "image"));
    let host = host.to_owned();
    let name = value.to_owned();
    match setting {
        "storage" => vec![Requirement::Storage { host, name }],
        "bridge" => vec![Requirement::Bridge { host, name }],
        "mapping" => {
            let is_usb = device.is_some_and(|device| device.group == Group::Usb);
            vec![Requirement::Mapping { host, bus: if is_usb { Bus::Usb } else { Bus::Pci }, id: name }]
        }
        _ if field == "pool" => vec![Requirement::Pool(name)],
        // The guest waits for a file that the project declares.
        _ if names_file && !work.spec.files.contains_key(field) => match FileId::parse(value) {
            Ok(id) => {
                let storage = Requirement::Storage { host: host.clone(), name: id.parts().0.to_owned() };
                vec![storage, Requirement::File { host, id }]
            }
            Err(_) => Vec::new(),
        },
        _ => {
            let key = field.strip_prefix("options.");
            key.and_then(|key| of_device(key, &Properties::parse(key, value), &host)).into_iter().collect()
        }
    }
}

fn of_device(slot: &str, device: &Properties, host: &str) -> Option<Requirement> {
    let host = host.to_owned();
    match family(slot) {
        "net" => Some(Requirement::Bridge { host, name: device.get("bridge")?.to_owned() }),
        "hostpci" => Some(Requirement::Mapping { host, bus: Bus::Pci, id: device.get("mapping")?.to_owned() }),
        "usb" => Some(Requirement::Mapping { host, bus: Bus::Usb, id: device.get("mapping")?.to_owned() }),
        _ => None,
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

fn of_migration(inventory: &Inventory, live: &LiveGuest, is_running: bool) -> Vec<Requirement> {
    let mut found = Vec::new();
    let bound_to_host = |slot: &str, what: &str| {
        let problem = Problem::new(format!("it cannot leave {}, since {slot} is {what}", live.host));
        Requirement::Impossible(problem.hint(format!("remove {slot} in an earlier commit, or put `host` back")))
    };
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
                found.push(bound_to_host(slot, "a device of that host"))
            }
            _ => {}
        }
    }
    for volume in live.volumes(View::Configured) {
        let is_marked_shared = live.properties(&volume.slot).get("shared").is_some_and(is_true);
        match volume.storage() {
            _ if volume.id.starts_with('/') && !is_marked_shared => {
                found.push(bound_to_host(&volume.slot, &format!("{} on that host", volume.id)))
            }
            Some(storage) if volume.is_linked_clone() && !inventory.is_shared(storage) => {
                let problem = Problem::new(format!(
                    "it cannot leave {}, since {} is a linked clone there",
                    live.host, volume.slot
                ));
                found.push(Requirement::Impossible(
                    problem.hint("move that disk to another storage in an earlier commit"),
                ));
            }
            _ => {}
        }
    }
    found
}

pub fn cannot_move_live(slot: &str) -> Problem {
    Problem::new(format!("it cannot migrate while it runs, since it uses the host's device in {slot}"))
        .hint("declare `power: stopped` along with the new `host`, and start it in the next commit")
}
