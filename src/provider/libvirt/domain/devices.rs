//! Disks, CD drives and NICs: the value of each key in a device's XML, and the edits that set them.

use super::definition::{ALIAS_PREFIX, Definition, mac_of};
use super::spec::{Class, DeviceKey, DomainSpec};
use crate::plan::Value;
use crate::provider::libvirt::volume::Format;
use crate::provider::libvirt::xml::Element;

pub fn default(key: DeviceKey) -> Option<Value> {
    Some(Value::text(match key.setting {
        "discard" => "false",
        "model" => "virtio",
        "bus" => "scsi",
        _ => return None,
    }))
}

/// The settings that the XML alone can answer.
pub fn read(device: &Element, spec: &DomainSpec, key: DeviceKey) -> Option<Value> {
    match key.setting {
        "discard" => Some(Value::text(device.get("driver", "discard") == Some("unmap"))),
        "bus" => device.get("target", "bus").map(Value::text),
        "model" => device.get("model", "type").map(Value::text),
        // A MAC that is no longer declared stays, and with it the guest's lease.
        "mac" => spec.text(&key.sibling("mac")).and(mac_of(device)).map(Value::text),
        // A running NIC on a network shows that network's bridge too.
        "network" | "bridge" if spec.text(&key.sibling(key.setting)).is_some() => {
            let network = device.get("source", "network");
            if key.setting == "network" {
                network
            } else {
                device.get("source", "bridge").filter(|_| network.is_none())
            }
            .map(Value::text)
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
    drive.set("type", "file").remove("source").remove("backingStore").ensure("source").set("file", path);
    drive.ensure("driver").set("name", "qemu").set("type", format.driver());
}

/// Gives a setting its declared value, or else its default. Files are set by [`set_file`].
pub fn write(device: &mut Element, spec: &DomainSpec, key: DeviceKey) {
    let declared = spec.text(&key.sibling(key.setting));
    match (key.setting, declared) {
        ("discard", Some("true")) => _ = device.ensure("driver").set("discard", "unmap"),
        ("discard", _) => _ = device.ensure("driver").unset("discard"),
        ("bus", bus) => _ = device.remove("address").ensure("target").set("bus", bus.unwrap_or("scsi")),
        // Another card may need another kind of PCI slot, and has other driver settings.
        ("model", model) => {
            _ = device.remove("address").remove("driver").ensure("model").set("type", model.unwrap_or("virtio"))
        }
        ("mac", _) => {
            if let Some(mac) = spec.macs.get(key.slot) {
                device.ensure("mac").set("address", mac.to_string().to_lowercase());
            }
        }
        ("network" | "bridge", Some(name)) => {
            _ = device.set("type", key.setting).remove("source").ensure("source").set(key.setting, name)
        }
        _ => {}
    }
}

/// A device with all its settings but its file.
pub fn new_device(spec: &DomainSpec, class: Class, slot: &str) -> Element {
    let (mut device, settings) = match class {
        Class::Nic => (Element::new("interface"), &["network", "bridge", "mac", "model"][..]),
        Class::Cdrom => {
            (Element::new("disk").with("device", "cdrom").with_child(Element::new("readonly")), &["bus"][..])
        }
        Class::Disk => (Element::new("disk").with("device", "disk"), &["discard"][..]),
    };
    match class {
        Class::Nic => _ = device.ensure("alias").set("name", format!("{ALIAS_PREFIX}{slot}")),
        Class::Cdrom => _ = device.ensure("target").set("dev", slot),
        Class::Disk => {
            device.ensure("target").set("dev", slot).set("bus", if slot.starts_with("vd") { "virtio" } else { "scsi" });
            // The guest numbers its disks as it finds them; this gives each a lasting name in /dev/disk/by-id.
            device.ensure("serial").set_text(slot);
        }
    }
    settings.iter().for_each(|setting| write(&mut device, spec, DeviceKey { class, slot, setting }));
    device
}

impl Definition {
    pub fn device_mut(&mut self, class: Class, slot: &str) -> Option<&mut Element> {
        let position = self.position(class, slot)?;
        self.xml.ensure("devices").elements_mut().nth(position)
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
        for (_, slot, position) in self.slots().into_iter().filter(|(class, ..)| *class == Class::Nic) {
            if let Some(nic) =
                self.xml.ensure("devices").elements_mut().nth(position).filter(|nic| nic.find("alias").is_none())
            {
                nic.ensure("alias").set("name", format!("{ALIAS_PREFIX}{slot}"));
            }
        }
    }
}
