//! From what a request says about a drive to a volume and a stored value.

use crate::sim::proxmox::access::Caller;
use crate::sim::proxmox::call::Call;
use crate::sim::proxmox::error::{Outcome, ensure, ensure_parameter, failure};
use crate::sim::proxmox::guest::{Guest, Kind, is_attached_volume, is_volume, volume_of};
use crate::sim::proxmox::properties::{GIB, KIB, MIB, Properties, family, parse_decimal, print_size};
use crate::sim::proxmox::schema::vm::OPTIONS;
use crate::sim::proxmox::site::{HostName, Site};
use crate::sim::proxmox::storage::Storage;
use crate::sim::proxmox::volume::{Volume, is_cloud_init, owner};

enum Source<'a> {
    /// An empty or physical CD drive.
    NoVolume,
    CloudInit(&'a str),
    /// A storage, which `storage` in a create call may supply, and a size in GiB.
    New(&'a str, f64),
    Existing(&'a str),
}

fn source(file: &str) -> Source<'_> {
    match file.split_once(':') {
        _ if matches!(file, "none" | "cdrom") => Source::NoVolume,
        Some((storage, "cloudinit")) => Source::CloudInit(storage),
        Some((storage, size)) if let Some(size) = parse_decimal(size) => Source::New(storage, size),
        _ => Source::Existing(file),
    }
}

pub fn parse(value: &str) -> Properties {
    Properties::read(value, "file")
}

pub fn is_cdrom(value: &str) -> bool {
    value.split(',').any(|part| part == "media=cdrom")
}

/// A CD drive other than the cloud-init one.
pub fn is_plain_cdrom(value: &str) -> bool {
    is_cdrom(value) && !is_cloud_init(volume_of(value))
}

pub fn respell(site: &Site, slot: &str, value: &str) -> Outcome<String> {
    let mut drive = OPTIONS.properties_of(slot, value);
    let file = drive.text("file");
    if drive.has("import-from") {
        ensure_parameter!(
            matches!(source(file), Source::New(_, 0.0)),
            slot,
            "'import-from' requires special syntax - use <storage ID>:0,import-from=<source>"
        );
    }
    let is_disc = drive.text("media") == "cdrom";
    let unfit_for_disc = drive.has("format") || drive.flag("snapshot") || family(slot) == "virtio";
    ensure_parameter!(!(is_disc && unfit_for_disc) && throttles_agree(&drive), slot, "unable to parse drive options");
    let is_iso = site.content_of(file).is_ok_and(|content| content == "iso");
    ensure_parameter!(is_disc || !is_iso, slot, "explicit 'media=cdrom' is required for iso images");
    if matches!(source(file), Source::NoVolume) {
        drive.set_default("media", "cdrom");
    }
    Ok(Kind::Vm.print_volume(&drive))
}

/// A total limit excludes those for reading and writing, and a burst rate needs its base rate.
fn throttles_agree(drive: &Properties) -> bool {
    let overlaps =
        |total: &str| drive.has(total) && ["rd", "wr"].iter().any(|way| drive.has(&format!("{total}_{way}")));
    let baseless = |rate: &str| drive.has(&format!("{rate}_max")) && !drive.has(rate);
    !["mbps", "iops"].into_iter().any(overlaps) && !["mbps", "mbps_rd", "mbps_wr"].into_iter().any(baseless)
}

pub fn check_access(site: &Site, call: &Call, slot: &str, value: &str) -> Outcome {
    let drive = parse(value);
    match source(drive.text("file")) {
        Source::NoVolume => {}
        Source::CloudInit(storage) | Source::New(storage, _) => {
            site.require_on_storage(&call.caller, storage, "Datastore.AllocateSpace")?;
            ensure_parameter!(
                site.storage_on(storage, call.host)?.holds("images"),
                "storage",
                "storage '{storage}' does not support vm images"
            );
        }
        Source::Existing(volid) => site.require_volume(&call.caller, volid)?,
    }
    if let Some(image) = drive.get("import-from") {
        site.require_volume(&call.caller, image)?;
        let content = if image.starts_with('/') { "images" } else { site.content_of(image)? };
        ensure_parameter!(
            matches!(content, "images" | "import"),
            slot,
            "{image} has wrong type '{content}' - needs to be 'images' or 'import'"
        );
    }
    Ok(())
}

/// The storages on which these options allocate.
pub fn allocating_storages(site: &Site, options: &Properties) -> Vec<&'static Storage> {
    let storage = |(_, value)| match source(volume_of(value)) {
        Source::CloudInit(storage) | Source::New(storage, _) => site.storage(storage).ok(),
        _ => None,
    };
    options.iter().filter(|(key, _)| is_volume(key)).filter_map(storage).collect()
}

/// Allocates what the value asks for, and returns what is stored for it.
pub fn realise(site: &mut Site, guest: &Guest, slot: &str, value: &str) -> Outcome<String> {
    let mut drive = parse(value);
    if is_cloud_init(volume_of(value)) {
        let mut others =
            guest.volumes().filter(|(other, _)| *other != slot && !guest.pending_deletes.contains_key(*other));
        if let Some((other, _)) = others.find(|(_, volid)| is_cloud_init(volid)) {
            return Err(failure!("{slot} - cloud-init drive is already attached at '{other}'"));
        }
    }
    match source(volume_of(value)) {
        Source::NoVolume => {}
        Source::CloudInit(storage) => {
            let wanted = drive.remove("format");
            drive.set(
                "file",
                allocate_cloud_init(site, site.storage(storage)?, guest.host, guest.vmid, wanted.as_deref())?,
            );
            drive.set("media", "cdrom");
        }
        Source::New(storage, gib) => {
            let storage = site.storage(storage)?;
            let format = drive.remove("format").unwrap_or_else(|| "raw".to_owned());
            let volume = match drive.remove("import-from") {
                Some(image) => {
                    if let Some(source) = owner(&image).and_then(|vmid| site.guests.get(&vmid)) {
                        ensure!(source.host == guest.host, "owner VM {} not on local node", source.vmid);
                    }
                    let size =
                        if image.starts_with('/') { GIB } else { site.volume(guest.host, &image)?.virtual_size() };
                    Volume::new("images", storage.settle_format(&format), size).copied_from(&image)
                }
                None => Volume::new("images", &format, new_size(slot, &drive, gib)),
            };
            let (volid, size) = site.allocate(storage, guest.host, guest.vmid, volume)?;
            drive.set("file", volid);
            drive.set("size", print_size(size));
        }
        Source::Existing(volid) if !volid.starts_with('/') => {
            let size = site.volume(guest.host, volid)?.virtual_size();
            if is_attached_volume(slot) {
                drive.set("size", print_size(size));
            }
        }
        Source::Existing(_) => {}
    }
    Ok(Kind::Vm.print_volume(&drive))
}

fn new_size(slot: &str, drive: &Properties, gib: f64) -> u64 {
    match slot {
        "efidisk0" if drive.text("efitype") == "4m" => 528 * KIB,
        "efidisk0" => 128 * KIB,
        "tpmstate0" => 4 * MIB,
        _ => ((gib * (GIB / KIB) as f64).ceil() as u64).saturating_mul(KIB),
    }
}

pub fn allocate_cloud_init(
    site: &mut Site,
    storage: &Storage,
    host: HostName,
    vmid: u32,
    format: Option<&str>,
) -> Outcome<String> {
    let format = storage.settle_format(format.unwrap_or("qcow2"));
    let volid = storage.volid(vmid, &format!("vm-{vmid}-cloudinit"), format);
    Ok(site.allocate_as(storage, host, volid, Volume::new("images", format, 4 * MIB))?.0)
}

/// Lets go of a drive: its own disk becomes unused, and a cloud-init drive is freed.
pub fn detach(site: &mut Site, guest: &mut Guest, value: &str) {
    let volid = volume_of(value);
    if owner(volid) != Some(guest.vmid) {
        return;
    }
    if is_cloud_init(volid) {
        site.free(guest.host, volid);
    } else {
        guest.add_unused(volid);
    }
}

/// Removes a drive or an unused disk, and frees its volume if that is the guest's own.
pub fn destroy(site: &mut Site, guest: &mut Guest, caller: &Caller, slot: &str) -> Outcome {
    let volid = volume_of(guest.config.text(slot));
    if owner(volid) == Some(guest.vmid) {
        site.require_on_storage(caller, site.storage_of(volid)?.id, "Datastore.AllocateSpace")?;
        let is_attached_elsewhere = guest.volumes().any(|(other, used)| other != slot && used == volid);
        ensure!(
            !is_attached_elsewhere && !guest.is_in_snapshot(volid),
            "unable to delete '{volid}' - volume is still in use (snapshot?)"
        );
        site.free(guest.host, volid);
    }
    guest.config.remove(slot);
    Ok(())
}
