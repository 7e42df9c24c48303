//! Creating a virtual machine.

use super::{check_balloon, drives, hardware, permissions, requested_options, template};
use crate::sim::proxmox::api::restore::restore;
use crate::sim::proxmox::call::{Call, Reply};
use crate::sim::proxmox::error::Outcome;
use crate::sim::proxmox::guest::{Guest, is_volume};
use crate::sim::proxmox::properties::{Properties, normalise_tags, random_uuid};
use crate::sim::proxmox::schema::vm::BUSES;
use crate::sim::proxmox::site::Site;
use crate::sim::unix_time;

pub fn create(site: &mut Site, call: &Call) -> Outcome<Reply> {
    if let Some(archive) = call.params.get("archive") {
        let overrides = requested_options(site, call)?;
        permissions::check_options(site, call, &overrides)?;
        return restore(site, call, archive, overrides);
    }
    site.check_creation(call)?;
    let options = requested_options(site, call)?;
    permissions::check_options(site, call, &options)?;
    // `VM.Allocate` covers drives, and version 8 does not look at tags.
    for (key, value) in options.iter().filter(|(key, _)| !is_volume(key) && (*key != "tags" || call.version() > 8)) {
        permissions::check_value(site, call, key, value, "set")?;
    }
    check_balloon(&options)?;
    let storages = drives::allocating_storages(site, &options);
    let prefix = format!("unable to create VM {} - ", call.vmid());
    site.check_unused_id(call.vmid()).map_err(|error| error.prefixed(&prefix))?;
    Ok(site.creation_task(call, storages, move |site, call, guest| build(site, call, guest, options)))
}

fn build(site: &mut Site, call: &Call, guest: &mut Guest, mut options: Properties) -> Outcome {
    for (slot, value) in options.0.iter_mut().filter(|(key, _)| is_volume(key)) {
        *value = drives::realise(site, guest, slot, value)?;
        guest.config.set(slot, &value);
    }
    let qemu = hardware::qemu_version(call);
    options.set_default("boot", default_boot_order(&options));
    options.set_default("smbios1", format!("uuid={}", random_uuid()));
    options.set_default("vmgenid", random_uuid());
    options.set("meta", format!("creation-qemu={qemu}.0,ctime={}", unix_time()));
    if let Some(machine) = hardware::pinned_machine(call, options.text("ostype"), options.text("machine")) {
        options.set("machine", machine);
    }
    if call.version() > 8
        && let Some(tags) = options.get("tags")
    {
        options.set("tags", normalise_tags(tags));
    }
    guest.password = options.get("cipassword").map(str::to_owned);
    guest.store_all(&options);
    if guest.is_template() {
        template::convert_to_base(site, guest);
    }
    Ok(())
}

/// The first disk, the first CD drive and the first NIC.
fn default_boot_order(config: &Properties) -> String {
    let slots = || BUSES.iter().flat_map(|(bus, _)| config.slots(bus));
    let disk = slots().find(|(_, drive)| !drives::is_cdrom(drive));
    let cdrom = slots().find(|(_, drive)| drives::is_cdrom(drive));
    let devices = [disk, cdrom, config.slots("net").next()].into_iter().flatten().map(|(slot, _)| slot.to_owned());
    super::update::print_boot_order(&devices.collect::<Vec<_>>())
}
