//! Reads a field from a live guest.

use super::super::datacenter::firewall;
use super::super::inventory::{LiveGuest, Volume};
use super::super::properties::Properties;
use super::super::vm::Seed;
use super::binding::{Unset, binding, format_in};
use super::cicustom::Override;
use super::options::home;
use super::{
    CLOUD_INIT_DRIVE, Device, EMPTY_DRIVE, FIRST_BOOT, GuestSpec, PASSWORD, ROOT_KEYS, UNSEEN, raw_lines, replication,
    root_keys, size, smbios,
};
use crate::plan::{Value, View};
use crate::provider::guest::Power;

/// LVM rounds a volume up to whole extents.
const EXTENT: u64 = 4 << 20;

pub fn read(spec: &GuestSpec, live: &LiveGuest, key: &str, view: View) -> Option<Value> {
    let declared = spec.values.get(key);
    if Override::of(spec, live, key).is_some() {
        return None;
    }
    if let Some(device) = Device::parse(key) {
        if device.stranger(live.get(device.slot, view)?).is_some() || foreign_volume(live, &device).is_some() {
            return None;
        }
        match device.setting {
            "" => return Some(Value::Present),
            "image" if spec.image_field() == Some(key) => return declared.cloned(),
            "image" => return remembered(live, key, declared?),
            "format" if !offers_formats(live, device.slot, view) => return declared.cloned(),
            // What a volume was made with cannot be undone.
            _ if declared.is_none() && is_fixed(key) => return None,
            _ => {}
        }
    }
    if let Some(slot) = key.strip_prefix("cdroms.") {
        return medium(slot, live.get(slot, view)?).map(Value::text);
    }
    match key {
        "host" => {
            declared.map(
                |declared| {
                    if is_well_placed(spec, live, declared) { declared.clone() } else { Value::text(&live.host) }
                },
            )
        }
        "power" => declared.map(|_| Value::text(if live.running { Power::Running } else { Power::Stopped })),
        "description" => Some(Value::text(&live.description)),
        _ if replication::holds(key) => replication::read(spec, live, key),
        _ if firewall::guest::holds(key) => firewall::guest::read(spec, live, key),
        "pool" => live.pool.as_ref().map(Value::text),
        "ha" => Some(Value::text(live.ha_state.is_some())),
        "template" => declared.map(|_| Value::text(live.flag("template"))),
        PASSWORD => live.value("cipassword").map(|_| Value::Present),
        CLOUD_INIT_DRIVE if declared.is_some() && live.has_cloud_init_drive(view) => declared.cloned(),
        CLOUD_INIT_DRIVE => None,
        FIRST_BOOT if live.stamp.mark().is_some_and(|mark| mark.awaits(key)) => None,
        // Another one is for new guests, and leaves this one behind.
        "osTemplate" => declared.cloned(),
        FIRST_BOOT if has_unmasked_fingerprint(spec, live) => declared.cloned(),
        ROOT_KEYS => root_keys::read(live, declared),
        raw_lines::FIELD => live.raw_lines.as_ref().map(Value::text),
        _ if key == FIRST_BOOT || UNSEEN.contains(&key) => remembered(live, key, declared?),
        _ if Seed::holds(key) => {
            let is_wanted = |file: &Volume| spec.seed.as_ref().is_none_or(|seed| seed.file.0 == file.id);
            Seed::attached(live, view).filter(is_wanted).map(|_| Value::Present)
        }
        "balloon.minimum" if live.get("balloon", view) == Some("0") => None,
        _ if declared.is_none() && has_moved(spec, key) => None,
        _ => {
            let binding = binding(live.guest_type, key);
            let binding =
                binding.filter(|binding| declared.is_some() || !matches!(binding.unset, Unset::Impossible))?;
            let stored = live.get(&binding.key, view);
            let seen = match stored {
                Some(stored) if binding.key == smbios::KEY && binding.properties.is_empty() => {
                    smbios::as_declared(stored, spec.text(key)).map(Value::Text)
                }
                _ => binding.read(stored),
            };
            let is_accepted = declared.zip(seen.as_ref()).is_some_and(|(declared, seen)| accepts(key, declared, seen));
            if is_accepted { declared.cloned() } else { seen }
        }
    }
}

/// Version 0.1.0 marked a container with the fingerprint of its whole `firstBoot`, passwords included.
fn has_unmasked_fingerprint(spec: &GuestSpec, live: &LiveGuest) -> bool {
    live.stamp.mark().is_some_and(|mark| Value::text(spec.first_boot.join("\n")).is_applied_in(mark, FIRST_BOOT))
}

fn offers_formats(live: &LiveGuest, slot: &str, view: View) -> bool {
    Properties::parse(slot, live.get(slot, view).unwrap_or_default()).get("file").and_then(format_in).is_some()
}

/// Whether a key has gone from `options` to the rest of the spec or the other way, and so is not to be undone.
fn has_moved(spec: &GuestSpec, key: &str) -> bool {
    let is_option = |key: &str| key.starts_with("options.");
    let mut others = spec.values.keys().filter(|other| is_option(other) != is_option(key));
    home(spec.guest_type, key)
        .is_some_and(|own| others.any(|other| home(spec.guest_type, other).as_ref() == Some(&own)))
}

/// Whether Proxmox's way of keeping a declared value may have made this of it.
fn accepts(key: &str, declared: &Value, seen: &Value) -> bool {
    let (Value::Text(wanted), Value::Text(stored)) = (declared, seen) else { return false };
    match key.split_once('.') {
        Some(("options", option)) => {
            let plain = |text: &str| text.split(',').filter(|part| !part.contains('=')).count();
            plain(wanted).max(plain(stored)) <= 1
                && Properties::parse(option, wanted).agrees_with(&Properties::parse(option, stored))
        }
        Some(_) if key.ends_with(".size") => {
            size(Some(declared)).zip(size(Some(seen))).is_some_and(|(wanted, seen)| {
                wanted.0 > 0 && seen.0.checked_sub(wanted.0).is_some_and(|excess| excess < EXTENT)
            })
        }
        // For Windows, Proxmox pins the version of the machine.
        None if key == "machine" => match wanted.as_str() {
            "q35" => stored.starts_with("pc-q35-"),
            "pc" => stored.starts_with("pc-i440fx-"),
            _ => false,
        },
        _ => false,
    }
}

/// Whether only creating the guest, or the volume that the key belongs to, can set it.
pub fn is_fixed(key: &str) -> bool {
    let of_device = Device::parse(key)
        .is_some_and(|device| ["image", "type", "preEnrolledKeys", "version"].contains(&device.setting));
    of_device || [FIRST_BOOT, "osTemplate", "password", "unprivileged"].contains(&key)
}

/// A value that Proxmox does not show, as far as the mark knows it. On adoption it counts as applied.
fn remembered(live: &LiveGuest, key: &str, declared: &Value) -> Option<Value> {
    let Some(mark) = live.stamp.mark() else { return Some(declared.clone()) };
    match mark.keys.get(key) {
        Some(Some(applied)) if !declared.was_applied_as(*applied) => Some(Value::text("what it was created with")),
        None if !mark.creating => None,
        _ => Some(declared.clone()),
    }
}

/// What is in a CD drive. `None` if the slot holds a disk or the cloud-init drive.
pub fn medium(slot: &str, stored: &str) -> Option<String> {
    let drive = Properties::parse(slot, stored);
    if drive.get("media") != Some("cdrom") {
        return None;
    }
    let file = drive.get("file")?;
    let volume = Volume { slot: String::new(), id: file.to_owned(), size: None, is_cdrom: true };
    (!volume.is_cloud_init()).then(|| if file == "none" { EMPTY_DRIVE.to_owned() } else { volume.id })
}

/// A volume that someone else, such as a CSI driver, attached to one of our guests in a slot that we never managed.
pub fn foreign_volume(live: &LiveGuest, device: &Device) -> Option<String> {
    live.stamp.mark().filter(|mark| device.group.holds_data() && !mark.keys.contains_key(device.field))?;
    let volume = live.volumes(View::Configured).into_iter().find(|volume| volume.slot == device.slot)?;
    volume.owner().is_some_and(|owner| owner != live.vmid).then_some(volume.id)
}

/// HA places its guests itself, so only a change in Git moves one. A guest still being created may be only passing
/// through one of its hosts.
fn is_well_placed(spec: &GuestSpec, live: &LiveGuest, declared: &Value) -> bool {
    let mark = live.stamp.mark().filter(|mark| mark.keys.contains_key("host"));
    let is_new_wish = spec.is_placed || mark.is_some_and(|mark| !declared.is_applied_in(mark, "host"));
    if live.is_ha_managed() && !is_new_wish {
        true
    } else if live.is_being_created() && !live.running {
        spec.host.as_ref() == Some(&live.host)
    } else {
        spec.hosts.contains(&live.host)
    }
}
