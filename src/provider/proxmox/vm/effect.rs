//! What a change to a VM costs, and which changes are refused.

use super::super::inventory::{LiveVm, Volume};
use super::super::properties::family;
use super::binding::{Uptake, binding};
use super::kind::size;
use super::{CLOUD_INIT_DRIVE, PASSWORD, VmSpec, device};
use crate::document::Problem;
use crate::plan::{Cause, Change, Disruption, Effect, Value, View};

const NEXT_BOOT: &str = "the guest is not restarted; at its next boot cloud-init runs again as for a new instance, \
                         which by default replaces its SSH host keys";

pub fn effect(spec: &VmSpec, live: &LiveVm, change: &Change) -> Effect {
    let uptake = uptake(live, change);
    let moves =
        change.key == "host" || matches!(device(&change.key), Some(("disks", _, "storage"))) && change.from.is_some();
    let disruption = match uptake {
        _ if moves => Disruption::Migrate,
        _ if !live.running => Disruption::None,
        _ if change.key == "power" => Disruption::Stop,
        Uptake::Restart => Disruption::Restart,
        Uptake::HotPlug(feature) if !live.hot_plugs(feature) => Disruption::Restart,
        _ => Disruption::None,
    };
    let has_booted = live.stamp.mark().is_none_or(|mark| !mark.creating);
    let changes_instance = uptake == Uptake::NextBoot || change.key.ends_with(".mac") && change.from.is_some();
    let uses_cloud_init = live.volumes(View::Configured).iter().any(Volume::is_cloud_init);
    let note = (has_booted && changes_instance && uses_cloud_init).then(|| NEXT_BOOT.to_owned());
    Effect { disruption, refusal: refusal(spec, live, change), note }
}

pub fn uptake(live: &LiveVm, change: &Change) -> Uptake {
    let bound = binding(&change.key).map(|binding| binding.uptake);
    match device(&change.key) {
        // The settings of a new device come and go with it.
        Some((devices, slot, setting))
            if (setting.is_empty() || live.value(slot).is_none()) && bound != Some(Uptake::NextBoot) =>
        {
            match family(slot) {
                _ if devices == "nics" => Uptake::HotPlug("network"),
                "scsi" | "virtio" => Uptake::HotPlug("disk"),
                _ => Uptake::Restart,
            }
        }
        _ if change.key == PASSWORD => Uptake::NextBoot,
        _ if change.key == CLOUD_INIT_DRIVE => Uptake::Restart,
        _ => bound.unwrap_or(Uptake::AtOnce),
    }
}

fn refusal(spec: &VmSpec, live: &LiveVm, change: &Change) -> Option<Problem> {
    let (devices, slot, setting) = device(&change.key).filter(|_| !change.reset)?;
    let volumes = live.volumes(View::Configured);
    let is_attached = volumes.iter().any(|volume| volume.slot == slot && !volume.is_cdrom);
    let detached = volumes.iter().find(|volume| family(&volume.slot) == "unused");
    match (devices, setting) {
        ("disks", "size") if is_attached => shrinks(slot, change.from.as_ref(), change.to.as_ref()),
        ("disks", _) if is_attached => None,
        ("disks", _) if live.value(slot).is_some() => {
            Some(Problem::new(format!("the slot {slot} holds a CD drive")).hint("put the disk in another slot"))
        }
        // An empty disk in its place would pass for the old one.
        ("disks", _) if change.cause == Cause::Drift => {
            Some(Problem::new(format!("the disk {slot} was removed outside Git")).hint(match detached {
                Some(volume) => format!(
                    "attach it again ({} is detached), or take it out of the manifest and add it back for an empty one",
                    volume.id
                ),
                None => "restore it, or take it out of the manifest and add it back for an empty one".to_owned(),
            }))
        }
        _ if live.value(slot).is_none() => incomplete(spec, devices, slot),
        _ => None,
    }
}

pub fn shrinks(slot: &str, from: Option<&Value>, to: Option<&Value>) -> Option<Problem> {
    let (from, to) = size(from).zip(size(to)).filter(|(from, to)| to < from)?;
    Some(
        Problem::new(format!("the disk {slot} has {from} and cannot shrink to {to}"))
            .hint(format!("set its `size` to at least {from}")),
    )
}

/// What a device lacks to be created from nothing.
pub fn incomplete(spec: &VmSpec, devices: &str, slot: &str) -> Option<Problem> {
    let is_lacking = |setting: &&str| match *setting {
        "storage" => spec.new_disk_storage(slot).is_none(),
        setting => spec.text(&format!("{devices}.{slot}.{setting}")).is_none(),
    };
    let lacking =
        if devices == "disks" { &["size", "storage"][..] } else { &["bridge"] }.iter().copied().find(is_lacking)?;
    Some(
        Problem::new(format!("{slot} does not exist yet and has no `{lacking}`"))
            .hint(format!("set `{devices}.{slot}.{lacking}`")),
    )
}
