//! What a change to a domain costs, and which changes are refused.

use super::observe::LiveDomain;
use super::spec::{Class, DeviceKey, DomainSpec, ON_BOOT, POWER, STATE};
use super::{addressing, devices, seed, settings, sizes};
use crate::base::document::Problem;
use crate::base::value::Size;
use crate::plan::{Cause, Change, Disruption, Effect};
use crate::provider::guest::refuse_shrinking;
use crate::providers::libvirt::side_effects::SideEffects;
use crate::providers::libvirt::xml::Element;

const HOT_PLUG_BUSES: [&str; 2] = ["virtio", "scsi"];

const SAME_INSTANCE: &str = "the guest is not restarted; it gets the new seed at its next start, but cloud-init applies most \
                             of it only to a new instance: change `cloudInit.instanceId` to have it run again";
const NEW_INSTANCE: &str = "the guest is not restarted; with a new instance id, cloud-init runs again at its next start, \
                            which by default replaces its SSH host keys";

const NEW_ADDRESS: &str = "the guest takes the new address at its next start: it gets a new instance id, so cloud-init runs \
                           again, which by default replaces its SSH host keys";

pub fn effect(spec: &DomainSpec, live: &LiveDomain, change: &Change) -> Effect {
    let device = DeviceKey::parse(&change.key);
    let readdresses = addressing::readdresses(spec, live, &change.key);
    let disruption = match (change.key.as_str(), device) {
        _ if live.is_running() && readdresses => Disruption::Restart,
        _ if !live.is_running() || seed::holds(&change.key) => Disruption::None,
        (POWER, _) => Disruption::Stop,
        (ON_BOOT | STATE | "description" | settings::BOOT_ORDER, _) => Disruption::None,
        (_, Some(device)) if applies_live(spec, live, device) => Disruption::None,
        _ => Disruption::Restart,
    };
    let has_booted = live.stamp.mark().is_none_or(|mark| !mark.creating);
    let note = (has_booted && seed::holds(&change.key) && spec.seed.is_some()).then(|| {
        if readdresses {
            NEW_ADDRESS
        } else if ["cloudInit.instanceId", "cloudInit.metaData"].contains(&change.key.as_str()) {
            NEW_INSTANCE
        } else {
            SAME_INSTANCE
        }
    });
    let rehearsal = rehearse(spec, live, change);
    Effect {
        hold: rehearsal.as_ref().err().map(Problem::to_string),
        disruption,
        refusal: device.and_then(|device| refusal(spec, live, device, change)),
        note: note.map(String::from).or_else(|| rehearsal.ok()?.note(&change.key)),
    }
}

/// Makes the edit on a copy of the definition, to learn what else it touches or why it cannot be made.
fn rehearse(spec: &DomainSpec, live: &LiveDomain, change: &Change) -> Result<SideEffects, Problem> {
    let stored = &live.definitions.stored;
    if change.cause == Cause::Drift
        && let Some(problem) = sizes::declares_maximum(stored, spec, &change.key)
    {
        return Err(problem);
    }
    if addressing::readdresses(spec, live, &change.key) {
        addressing::check_renewable(spec, live)?;
    }
    if seed::holds(&change.key) && spec.seed.is_some() {
        seed::check_none_other(live)?;
    }
    let mut effects = SideEffects::default();
    match DeviceKey::parse(&change.key) {
        Some(key) => {
            if let Some(device) = stored.device(key.class, key.slot) {
                devices::write(&mut device.clone(), spec, key, &mut effects);
            }
        }
        None => settings::write(&mut stored.clone(), spec, &change.key, &mut effects)?,
    }
    Ok(effects)
}

pub fn can_hot_plug(device: &Element) -> bool {
    device.name == "interface" || device.get("target", "bus").is_some_and(|bus| HOT_PLUG_BUSES.contains(&bus))
}

fn applies_live(spec: &DomainSpec, live: &LiveDomain, key: DeviceKey) -> bool {
    match (live.definitions.running_device(key.class, key.slot), key.setting) {
        (None, _) if key.class == Class::Nic => true,
        (None, _) => HOT_PLUG_BUSES.contains(&spec.text(&key.sibling("bus")).unwrap_or(devices::usual_bus(key.slot))),
        (Some(device), "") => can_hot_plug(device),
        (Some(_), "ref") => key.class == Class::Cdrom,
        (Some(_), setting) => !devices::AT_START.contains(&setting),
    }
}

fn refusal(spec: &DomainSpec, live: &LiveDomain, key: DeviceKey, change: &Change) -> Option<Problem> {
    let (stored, slot) = (&live.definitions.stored, key.slot);
    let attached = stored.device(key.class, slot);
    let file = attached.and_then(|disk| stored.file_of(disk));
    let capacity = live.drives.get(slot).and_then(|drive| drive.capacity);
    let another_slot = "put the new disk in another slot; the old one then becomes an orphan";
    match (key.class, key.setting) {
        (Class::Disk, "size") => refuse_shrinking(&format!("the disk {slot}"), Size(capacity?), spec.size(slot)?),
        (Class::Disk, "format") if attached.is_some() => Some(
            Problem::new(format!("the format of the disk {slot} cannot change"))
                .hint(format!("put `format` back, or {another_slot}")),
        ),
        (Class::Disk, "pool") if live.drives.get(slot).is_some_and(|drive| drive.pool.is_none()) => Some(
            Problem::new(format!("the disk {slot}, {}, is in no pool", file.unwrap_or("which is not local")))
                .hint("define a pool for its folder, or take `pool` out of the disk's manifest"),
        ),
        (Class::Disk, "pool") if change.from.is_some() => {
            Some(Problem::new(format!("the disk {slot} cannot move to another pool")).hint(another_slot))
        }
        (Class::Disk, "ref")
            if attached.is_some() && (change.reset || file.is_some_and(|file| live.own_volume(file).is_some())) =>
        {
            Some(
                Problem::new(format!("the disk {slot} cannot switch between `ref` and a volume of its own"))
                    .hint(another_slot),
            )
        }
        // What the guest has written since would be lost to it.
        (Class::Disk, "ref") if attached.is_some() && change.cause == Cause::Drift => Some(
            Problem::new(format!(
                "the disk {slot} was given another file outside Git, {}",
                file.unwrap_or("which is not local")
            ))
            .hint("attach the declared volume by hand, or adopt that file as a LibvirtVolume and point `ref` at it"),
        ),
        (_, "") if change.reset => None,
        // An empty disk in its place would pass for the old one.
        (Class::Disk, "") if attached.is_some() => Some(
            Problem::new(format!("the file of the disk {slot}, {}, is gone", file.unwrap_or("which is not local")))
                .hint(
                    "restore it, or take the disk out of the manifest, `destroy` it, and add it back for an empty one",
                ),
        ),
        (Class::Disk | Class::Cdrom, "") if live.drives.contains_key(slot) => Some(
            Problem::new(format!("the slot {slot} holds another kind of drive"))
                .hint("use another slot, or free this one first"),
        ),
        _ => None,
    }
}
