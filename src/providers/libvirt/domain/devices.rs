//! Disks, CD drives and NICs: the value of each key in a device's XML, and the edits that set them.

use super::definition::{ALIAS_PREFIX, Definition, NIC_ENTRY, mac_of};
use super::spec::{Class, DeviceKey, DomainSpec};
use crate::base::value::Mac;
use crate::plan::Value;
use crate::providers::libvirt::marks;
use crate::providers::libvirt::side_effects::SideEffects;
use crate::providers::libvirt::volume::Format;
use crate::providers::libvirt::xml::Element;

/// The settings that a running guest takes only when it starts again.
pub const AT_START: [&str; 11] =
    ["discard", "bus", "cache", "io", "serial", "wwn", "shareable", "model", "mac", "mtu", "portGroup"];

/// The bus that the name of a slot stands for.
pub fn usual_bus(slot: &str) -> &'static str {
    match slot.get(..2) {
        Some("vd") => "virtio",
        Some("hd") => "ide",
        _ => "scsi",
    }
}

pub fn default(key: DeviceKey) -> Option<Value> {
    Some(Value::text(match key.setting {
        "discard" | "shareable" => "false",
        "serial" => key.slot,
        "model" => "virtio",
        "bus" => usual_bus(key.slot),
        _ => return None,
    }))
}

/// The settings that the XML alone can answer.
pub fn read(device: &Element, spec: &DomainSpec, key: DeviceKey) -> Option<Value> {
    match key.setting {
        "discard" => Some(Value::text(device.get("driver", "discard") == Some("unmap"))),
        "bus" => device.get("target", "bus").map(Value::text),
        "cache" | "io" => device.get("driver", key.setting).map(Value::text),
        "serial" => device.text_at("serial").map(Value::text),
        "wwn" => {
            device.text_at("wwn").map(|wwn| Value::text(format!("0x{}", wwn.to_lowercase().trim_start_matches("0x"))))
        }
        "shareable" => Some(Value::text(device.find("shareable").is_some())),
        "mtu" => device.get("mtu", "size").map(Value::text),
        "portGroup" => device.get("source", "portgroup").map(Value::text),
        "model" => device.get("model", "type").map(Value::text),
        // A MAC that is no longer declared stays, and with it the guest's lease.
        "mac" => spec.text(&key.sibling("mac")).and(mac_of(device)).map(Value::text),
        // A running NIC on a network shows that network's bridge too.
        "network" | "bridge" if spec.text(&key.sibling(key.setting)).is_some() => {
            let network = device.get("source", "network");
            if key.setting == "network" {
                network.map(Value::text)
            } else if network.is_none() {
                device.get("source", "bridge").map(Value::text)
            } else {
                None
            }
        }
        _ => None,
    }
}

pub fn is_scsi_controller(device: &Element) -> bool {
    device.name == "controller" && device.attribute("type") == Some("scsi")
}

/// Left to itself libvirt would add an LSI controller, which cloud kernels do not drive.
pub fn scsi_controller() -> Element {
    Element::new("controller").with("type", "scsi").with("model", "virtio-scsi")
}

/// Always by path: AppArmor profiles leave out disks that are given by pool and volume.
pub fn set_file(drive: &mut Element, path: &str, format: Format) {
    let mut source = Element::new("source").with("file", path);
    // These two are about the drive. The rest of a source, such as its encryption, is about the old file.
    if let Some(old) = drive.find("source") {
        if let Some(policy) = old.attribute("startupPolicy") {
            source.set("startupPolicy", policy);
        }
        for label in old.all("seclabel") {
            source.push(label.clone());
        }
    }
    drive.set("type", "file").remove("source").remove("backingStore").push(source);
    drive.ensure("driver").set("name", "qemu").set("type", format.driver());
}

pub fn set_mac(nic: &mut Element, mac: Mac) {
    nic.ensure("mac").set("address", mac.to_string().to_lowercase());
}

/// Gives a setting its declared value, or else its default. Files are set by [`set_file`].
pub fn write(device: &mut Element, spec: &DomainSpec, key: DeviceKey, effects: &mut SideEffects) {
    let declared = spec.text(&key.sibling(key.setting));
    match (key.setting, declared) {
        ("discard", Some("true")) => _ = device.ensure("driver").set("discard", "unmap"),
        ("discard", _) => _ = device.ensure("driver").unset("discard"),
        ("bus", bus) => _ = device.remove("address").ensure("target").set("bus", bus.unwrap_or(usual_bus(key.slot))),
        ("cache" | "io", Some(mode)) => _ = device.ensure("driver").set(key.setting, mode),
        ("cache" | "io", None) => _ = device.ensure("driver").unset(key.setting),
        // The guest numbers its disks as it finds them; this gives each a lasting name in /dev/disk/by-id.
        ("serial", serial) => _ = device.ensure("serial").set_text(serial.unwrap_or(key.slot)),
        ("wwn", Some(wwn)) => _ = device.ensure("wwn").set_text(wwn),
        ("shareable", Some("true")) => _ = device.ensure("shareable"),
        ("mtu", Some(size)) => _ = device.ensure("mtu").set("size", size),
        ("wwn" | "shareable" | "mtu", _) => _ = device.remove(key.setting),
        ("portGroup", Some(group)) => _ = device.ensure("source").set("portgroup", group),
        ("portGroup", None) => {
            if let Some(source) = device.find_mut("source") {
                source.unset("portgroup");
            }
        }
        // It keeps its PCI address, from which the guest derives its name. Only virtio has driver settings.
        ("model", model) => {
            effects.remove_named(device, &["driver"]);
            device.ensure("model").set("type", model.unwrap_or("virtio"));
        }
        ("mac", _) => {
            if let Some(mac) = spec.macs.get(key.slot) {
                set_mac(device, *mac);
            }
        }
        ("network" | "bridge", Some(name)) => {
            let source = device.set("type", key.setting).ensure("source");
            if source.attribute(key.setting) != Some(name) {
                // The rest, such as a port group, belongs to what it was plugged into.
                source.unset("network").unset("bridge");
                let group = spec.text(&key.sibling("portGroup"));
                effects.unset(source, |attribute| attribute != "portgroup" || group.is_none());
                effects.remove(source, |_| true);
                source.set(key.setting, name);
                if let Some(group) = group {
                    source.set("portgroup", group);
                }
            }
        }
        _ => {}
    }
}

/// A device with all its settings but its file.
pub fn new_device(spec: &DomainSpec, class: Class, slot: &str) -> Element {
    let (mut device, settings) = match class {
        Class::Nic => (Element::new("interface"), &["network", "bridge", "portGroup", "mtu", "mac", "model"][..]),
        Class::Cdrom => {
            (Element::new("disk").with("device", "cdrom").with_child(Element::new("readonly")), &["bus"][..])
        }
        Class::Disk => (
            Element::new("disk").with("device", "disk"),
            &["discard", "bus", "cache", "io", "serial", "wwn", "shareable"][..],
        ),
    };
    match class {
        Class::Nic => _ = device.ensure("alias").set("name", format!("{ALIAS_PREFIX}{slot}")),
        Class::Cdrom | Class::Disk => _ = device.ensure("target").set("dev", slot),
    }
    for setting in settings {
        write(&mut device, spec, DeviceKey { class, slot, setting }, &mut SideEffects::default());
    }
    device
}

impl Definition {
    pub fn device_mut(&mut self, class: Class, slot: &str) -> Option<&mut Element> {
        let position = self.position(class, slot)?;
        self.xml.ensure("devices").elements_mut().nth(position)
    }

    pub fn replace_device(&mut self, class: Class, slot: &str, device: Element) {
        let slots = self.slots();
        if let Some(old) = self.device_mut(class, slot) {
            *old = device;
        }
        // The NIC may be known by a MAC that it no longer has.
        if marks::entries(&self.xml, NIC_ENTRY).next().is_some() {
            self.label_nics_as(slots);
        }
    }

    pub fn add_device(&mut self, device: Element) {
        self.label_nics();
        self.xml.ensure("devices").push(device);
    }

    pub fn remove_device(&mut self, class: Class, slot: &str) {
        self.label_nics();
        if let Some(device) = self.device(class, slot).cloned() {
            self.xml.ensure("devices").remove_where(|other| *other == device);
        }
    }

    pub fn add_missing_controller(&mut self) {
        if self.devices().any(|device| device.name == "disk" && device.get("target", "bus") == Some("scsi")) {
            self.xml.ensure("devices").ensure_where(is_scsi_controller, scsi_controller);
        }
    }

    /// Writes down the slots that NICs have by their position, before that changes.
    fn label_nics(&mut self) {
        self.label_nics_as(self.slots());
    }

    fn label_nics_as(&mut self, slots: Vec<(Class, String, usize)>) {
        let mut entries = Vec::new();
        for (_, slot, position) in slots.into_iter().filter(|(class, ..)| *class == Class::Nic) {
            let Some(nic) = self.xml.ensure("devices").elements_mut().nth(position) else { continue };
            let alias = format!("{ALIAS_PREFIX}{slot}");
            if nic.find("alias").is_none() {
                nic.ensure("alias").set("name", alias);
            } else if nic.get("alias", "name") != Some(&alias)
                && let Some(mac) = mac_of(nic)
            {
                entries.push(Element::new(NIC_ENTRY).with("slot", &slot).with("mac", mac));
            }
        }
        marks::set_entries(&mut self.xml, NIC_ENTRY, entries);
    }
}
