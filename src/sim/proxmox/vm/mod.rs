//! The configuration of virtual machines.

pub mod clone;
pub mod cloud_init;
pub mod create;
pub mod drives;
mod hardware;
pub mod pending;
mod permissions;
pub mod template;
pub mod update;

pub use hardware::check_topology;

use super::call::Call;
use super::error::{ApiError, Outcome, ensure};
use super::guest::{Guest, capped_cpu_units, is_volume, memory_mib};
use super::mappings::Bus;
use super::properties::{Properties, family, random_mac, random_uuid};
use super::schema::formats::check_ssh_keys;
use super::schema::vm::OPTIONS;
use super::site::Site;
use crate::sim::net::percent_decode;

pub fn has_agent(guest: &Guest) -> bool {
    Properties::read(guest.config.text("agent"), "enabled").flag("enabled")
}

pub fn start_warnings(guest: &Guest) -> Vec<&'static str> {
    let config = &guest.config;
    let mut warnings = Vec::new();
    if config.text("bios") == "ovmf" && !config.has("efidisk0") {
        warnings.push("no efidisk configured! Using temporary efivars disk.");
    }
    if config.text("scsihw") != "virtio-scsi-single"
        && config.slots("scsi").any(|(_, drive)| drive.contains("iothread=1"))
    {
        warnings.push("iothread is only valid with virtio disk or virtio-scsi-single controller, ignoring");
    }
    warnings
}

/// A mapping is looked up only when the device is needed.
pub fn check_mappings(site: &Site, guest: &Guest, host: &str) -> Outcome {
    guest.config.iter().try_for_each(|(slot, device)| check_mapping(site, host, slot, device))
}

fn check_mapping(site: &Site, host: &str, slot: &str, device: &str) -> Outcome {
    if let Some((bus, id)) = mapping_of(slot, device) {
        let is_mapped = site.mappings(bus).0.get(&id).is_some_and(|mapping| !mapping.devices_on(host).is_empty());
        ensure!(is_mapped, "{} device mapping not found for '{id}'", bus.name().to_uppercase());
    }
    Ok(())
}

fn mapping_of(slot: &str, device: &str) -> Option<(Bus, String)> {
    let bus = match family(slot) {
        "hostpci" => Bus::Pci,
        "usb" => Bus::Usb,
        _ => return None,
    };
    Some((bus, Properties::read(device, "host").remove("mapping")?))
}

fn print_nic(mut nic: Properties) -> String {
    let model = nic.remove("model").unwrap_or_default();
    let mac = nic.remove("macaddr").unwrap_or_else(random_mac);
    nic.set("model", format!("{model}={mac}"));
    nic.print("model", &[])
}

/// The configuration keys of a create or update call, as Proxmox respells them before storing.
fn requested_options(site: &Site, call: &Call) -> Outcome<Properties> {
    let mut options = call.params.filtered(|key| OPTIONS.rule(key, call.version()).is_some());
    if let Some(cdrom) = options.remove("cdrom") {
        options.set("ide2", if cdrom.contains("media=") { cdrom } else { cdrom + ",media=cdrom" });
    }
    for (key, value) in &mut options.0 {
        match family(key) {
            "net" => *value = print_nic(OPTIONS.properties_of(key, value)),
            "cpu" => hardware::check_cpu(site, call, value)?,
            "cpuunits" => *value = capped_cpu_units(value),
            "machine" => hardware::check_machine(value)?,
            "sshkeys" => check_ssh_keys(&percent_decode(value))?,
            "vmgenid" if value == "1" => *value = random_uuid(),
            "hookscript" => {
                site.check_hook_script(call.host, value)
                    .map_err(|error| ApiError::parameter(key, error.to_string()))?;
            }
            _ if is_volume(key) => *value = drives::respell(site, key, value)?,
            _ => {}
        }
    }
    Ok(options)
}

fn check_balloon(config: &Properties) -> Outcome {
    ensure!(
        config.number("balloon").is_none_or(|balloon: u64| balloon <= memory_mib(config.get("memory"))),
        "balloon value too large (must be smaller than assigned memory)"
    );
    Ok(())
}
