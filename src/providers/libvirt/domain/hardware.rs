//! The devices of a domain that have no slot: its display adapter, its TPM and the host's PCI devices.

use super::definition::Definition;
use crate::base::document::Problem;
use crate::plan::Value;
use crate::providers::libvirt::side_effects::SideEffects;
use crate::providers::libvirt::xml::Element;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const VIDEO: &str = "video";
pub const TPM: &str = "tpm.version";
pub const PCI_DEVICES: &str = "pciDevices";
const PCI_PARTS: [&str; 4] = ["domain", "bus", "slot", "function"];

/// A device's address as `lspci` shows it.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct PciAddress(
    #[schemars(extend(
        "pattern" = "^([0-9a-fA-F]{4}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\\.[0-7]$",
        "patternErrorMessage" = "write it as `lspci` does, as in 0000:03:00.0"
    ))]
    String,
);

impl PciAddress {
    /// With its domain, in lower case.
    pub fn in_full(&self) -> String {
        let domain = if self.0.matches(':').count() == 1 { "0000:" } else { "" };
        format!("{domain}{}", self.0.to_lowercase())
    }
}

pub fn pci_address(device: &Element) -> Option<String> {
    if device.name != "hostdev" || device.attribute("type") != Some("pci") {
        return None;
    }
    let part = |name| u32::from_str_radix(device.get("source/address", name)?.trim_start_matches("0x"), 16).ok();
    let [domain, bus, slot, function] = PCI_PARTS.map(part);
    Some(format!("{:04x}:{:02x}:{:02x}.{:x}", domain?, bus?, slot?, function?))
}

pub fn is_emulated_tpm(device: &Element) -> bool {
    device.name == "tpm" && device.get("backend", "type") == Some("emulator")
}

pub fn read(definition: &Definition, key: &str) -> Option<Value> {
    Some(match key {
        VIDEO => Value::text(definition.xml.get("devices/video/model", "type").unwrap_or("none")),
        TPM => {
            let tpm = definition.devices().find(|device| is_emulated_tpm(device))?;
            Value::text(format!("v{}", tpm.get("backend", "version").unwrap_or("1.2")))
        }
        _ => Value::set(definition.devices().filter_map(pci_address)),
    })
}

/// Only the first adapter is looked after. libvirt works out its memory anew.
pub fn write_video(devices: &mut Element, model: &str, effects: &mut SideEffects) -> Result<(), Problem> {
    if model == "none" && devices.all("video").count() > 1 {
        return Err(Problem::new("it has several display adapters").hint("remove the others with `virsh edit`"));
    }
    let video = devices.ensure("video");
    if video.get("model", "type") != Some(model) {
        effects.remove_named(video, &["driver"]);
        effects.remove(video.ensure("model"), |_| true);
        video.remove("model").remove("address").ensure("model").set("type", model);
    }
    Ok(())
}

/// `version` is empty to have none.
pub fn write_tpm(devices: &mut Element, version: &str, effects: &mut SideEffects) -> Result<(), Problem> {
    let version = version.trim_start_matches('v');
    match devices.find("tpm") {
        Some(tpm) if version.is_empty() && is_emulated_tpm(tpm) => {
            effects.add("takes from the guest every key that its TPM holds");
            devices.remove_where(is_emulated_tpm);
        }
        _ if version.is_empty() => {}
        Some(tpm) if !is_emulated_tpm(tpm) => {
            return Err(Problem::new("it uses the host's own TPM")
                .hint("take `tpm` out of the manifest, or remove the host's TPM with `virsh edit`"));
        }
        Some(tpm) if tpm.get("backend", "version").unwrap_or("1.2") != version => {
            let problem = Problem::new("a TPM of another version would not have the guest's keys");
            return Err(problem.hint("put `version` back, or take `tpm` out, apply that, and add it again"));
        }
        Some(_) => {}
        None => {
            let backend = Element::new("backend").with("type", "emulator").with("version", version);
            devices.push(Element::new("tpm").with("model", "tpm-tis").with_child(backend));
        }
    }
    Ok(())
}

/// Devices that stay keep their ROM settings and their address in the guest.
pub fn write_pci_devices(devices: &mut Element, wanted: &[String]) {
    devices.remove_where(|device| pci_address(device).is_some_and(|address| !wanted.contains(&address)));
    for address in wanted {
        let make = || {
            let mut device =
                Element::new("hostdev").with("mode", "subsystem").with("type", "pci").with("managed", "yes");
            for (name, digits) in PCI_PARTS.into_iter().zip(address.split([':', '.'])) {
                device.ensure("source/address").set(name, format!("0x{digits}"));
            }
            device
        };
        devices.ensure_where(|device| pci_address(device).as_ref() == Some(address), make);
    }
}
