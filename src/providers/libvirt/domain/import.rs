//! Describes a domain as a manifest.

use super::definition::mac_of;
use super::manifest::CpuMode;
use super::spec::{Class, DeviceKey, DomainSpec, ON_BOOT};
use super::{Domain, LiveDomain, devices, hardware, seed, settings, sizes};
use crate::base::document::Problem;
use crate::base::value::Size;
use crate::plan::Value;
use crate::provider::import;
use crate::provider::import::Draft;
use crate::providers::libvirt::config::Permission;
use crate::providers::libvirt::import::Site;
use crate::providers::libvirt::volume::VolumeFile;
use crate::providers::libvirt::xml::Element;
use crate::providers::libvirt::{Network, Pool};
use serde_json::json;

const UNMANAGED: [&str; 8] =
    ["cputune", "numatune", "memoryBacking", "memtune", "maxMemory", "cpu/numa", "cpu/feature", "iothreads"];
const UNMANAGED_DEVICES: [&str; 7] = ["hostdev", "filesystem", "tpm", "shmem", "vsock", "smartcard", "memory"];
/// Of disks and NICs.
const UNMANAGED_SETTINGS: [&str; 7] =
    ["iotune", "encryption", "blockio", "bandwidth", "vlan", "filterref", "virtualport"];
const NO_WORD: &str = "a manifest cannot express it";

/// Whether a file is one of the guest's disks or seeds, and so no resource of its own.
pub fn is_part_of(live: &LiveDomain, file: &VolumeFile) -> bool {
    let is_disk = live.definitions.both().any(|definition| {
        let mut disks = definition.xml.all("devices/disk").filter(|disk| disk.attribute("device") != Some("cdrom"));
        disks.any(|disk| definition.file_of(disk) == Some(&file.path))
    });
    is_disk || live.stem.part_of(&file.reference.name).is_some()
}

pub fn describe(site: &mut Site, live: &LiveDomain) -> Result<Draft, Problem> {
    if live.is_transient {
        return Err(Problem::new("it is transient, and writing an ownership mark would make it persistent")
            .hint("run `virsh define` first"));
    }
    let stored = &live.definitions.stored;
    let mut draft = site.draft::<Domain>(&live.reference().name);
    if live.autostarts {
        draft.set(ON_BOOT, true);
    }
    general(site, &mut draft, live);
    for (class, slot, position) in stored.slots() {
        let Some(device) = stored.devices().nth(position) else { continue };
        for name in UNMANAGED_SETTINGS.into_iter().filter(|name| device.find(name).is_some()) {
            draft.omit(format!("<{name}> of {slot}"), NO_WORD);
        }
        match class {
            Class::Disk if slot == seed::SLOT => {
                draft.omit(slot, "this slot is for cloud-init data, which cannot be read back")
            }
            Class::Disk => disk(site, &mut draft, live, &slot, device),
            Class::Cdrom => cdrom(site, &mut draft, &slot, stored.file_of(device), device),
            Class::Nic => nic(site, &mut draft, &slot, device),
        }
    }
    for path in UNMANAGED.into_iter().filter(|path| stored.xml.find(path).is_some()) {
        draft.omit(format!("<{}>", path.trim_start_matches("cpu/")), NO_WORD);
    }
    let has_word = |device: &Element| hardware::is_emulated_tpm(device) || hardware::pci_address(device).is_some();
    for name in UNMANAGED_DEVICES {
        if stored.devices().any(|device| device.name == name && !has_word(device)) {
            draft.omit(format!("<{name}>"), NO_WORD);
        }
    }
    Ok(draft)
}

fn general(site: &Site, draft: &mut Draft, live: &LiveDomain) {
    let stored = &live.definitions.stored;
    // The default processor depends on the type.
    let values = stored.xml.attribute("type").map(|text| ("type".to_owned(), Value::text(text))).into_iter().collect();
    let spec = DomainSpec { values, ..DomainSpec::default() };
    let has_topology = settings::read(stored, &spec, sizes::SOCKETS).is_some();
    for key in settings::KEYS.into_iter().chain([settings::BOOT_ORDER]) {
        // With a topology, the default for the number of processors is all of them.
        let default = settings::default(&spec, key).filter(|_| key != sizes::CORES || !has_topology);
        match settings::read(stored, &spec, key).filter(|value| Some(value) != default.as_ref()) {
            Some(_) if key == hardware::PCI_DEVICES && !site.inventory.settings.allows(Permission::RawDevices) => {
                draft.omit(key, "the provider does not allow `rawDevices`")
            }
            Some(Value::Set(items)) => draft.set(key, items),
            Some(Value::Text(text)) => match key {
                sizes::CORES | sizes::MAX_CORES | sizes::SOCKETS | sizes::SOCKET_CORES | sizes::THREADS => {
                    draft.set(key, text.parse::<u32>().unwrap_or_default())
                }
                "cpu.mode" if serde_json::from_value::<CpuMode>(json!(text)).is_err() => draft.set("cpu.type", text),
                sizes::MEMORY | sizes::MAX_MEMORY => draft.set(key, import::size(text)),
                "agent.enabled" => draft.set(key, true),
                settings::BOOT_ORDER => draft.set(key, text.split(", ").collect::<Vec<_>>()),
                _ => draft.set(key, text),
            },
            _ => {}
        }
    }
}

fn disk(site: &mut Site, draft: &mut Draft, live: &LiveDomain, slot: &str, device: &Element) {
    let key = |setting: &str| format!("disks.{slot}.{setting}");
    let drive = live.drives.get(slot);
    let Some((pool, capacity)) = drive.and_then(|drive| drive.pool.as_ref().zip(drive.capacity)) else {
        return draft.omit(format!("disks.{slot}"), "it is not a file in any pool");
    };
    draft.set(&key("pool"), site.refer::<Pool>(pool));
    draft.set(&key("size"), import::size(Size(capacity)));
    if device.get("driver", "type") == Some("raw") {
        draft.set(&key("format"), "raw");
    }
    if device.find("shareable").is_some() {
        draft.omit(key("shareable"), "only a LibvirtVolume can be shared");
    }
    copy_settings(draft, device, Class::Disk, slot, &["discard", "bus", "cache", "io", "serial", "wwn"]);
}

/// Those that are not at their default.
fn copy_settings(draft: &mut Draft, device: &Element, class: Class, slot: &str, settings: &[&str]) {
    for setting in settings {
        let key = DeviceKey { class, slot, setting };
        let value = devices::read(device, &DomainSpec::default(), key);
        let Some(Value::Text(text)) = value.filter(|value| Some(value) != devices::default(key).as_ref()) else {
            continue;
        };
        match *setting {
            "discard" => draft.set(&key.sibling(setting), true),
            "mtu" => draft.set(&key.sibling(setting), text.parse::<u32>().unwrap_or_default()),
            _ => draft.set(&key.sibling(setting), text),
        }
    }
}

fn cdrom(site: &mut Site, draft: &mut Draft, slot: &str, path: Option<&str>, device: &Element) {
    let key = format!("cdroms.{slot}");
    match path.map(|path| site.refer_to_volume(path)) {
        None => {}
        Some(Err(problem)) => draft.omit(key, problem),
        Some(Ok(volume)) => {
            draft.set(&format!("{key}.ref"), volume);
            copy_settings(draft, device, Class::Cdrom, slot, &["bus"]);
        }
    }
}

fn nic(site: &mut Site, draft: &mut Draft, slot: &str, device: &Element) {
    let key = |setting: &str| format!("nics.{slot}.{setting}");
    match (device.get("source", "network"), device.get("source", "bridge")) {
        (Some(network), _) => draft.set(&key("network"), site.refer::<Network>(network)),
        (None, Some(bridge)) => draft.set(&key("bridge"), bridge),
        (None, None) => {
            let kind = device.attribute("type").unwrap_or_default();
            return draft.omit(format!("nics.{slot}"), format!("a manifest cannot express a NIC of type `{kind}`"));
        }
    }
    copy_settings(draft, device, Class::Nic, slot, &["portGroup", "mtu", "model"]);
    if let Some(mac) = mac_of(device) {
        draft.set(&key("mac"), mac.to_string());
    }
}
