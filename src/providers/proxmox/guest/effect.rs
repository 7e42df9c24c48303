//! What a change to a guest costs, and which changes are refused or held.

use super::super::inventory::LiveGuest;
use super::super::properties::{Properties, family};
use super::super::vm::{NETWORK_CONFIG, Seed};
use super::binding::{Uptake, binding, ip_config};
use super::cicustom::Override;
use super::read::{foreign_volume, is_fixed, medium};
use super::{
    CLOUD_INIT_DRIVE, Device, FIRST_BOOT, Group, GuestSpec, GuestType, PASSWORD, ROOT_KEYS, addressing, raw_lines,
    read, root_keys, size, sizing,
};
use crate::base::document::Problem;
use crate::plan::register::REGISTERED_NOTE;
use crate::plan::{Change, Disruption, Effect, Value, View};
use crate::provider::guest::{in_words, refuse_shrinking};

const NEXT_BOOT: &str = "the guest is not restarted; at its next boot cloud-init runs again as for a new instance, \
                         which by default replaces its SSH host keys";
const NEW_ADDRESS: &str = "the guest takes the address when it restarts; cloud-init then runs again as for a new \
                           instance, which by default replaces its SSH host keys";
const NEW_NETWORK: &str = "the guest takes the new network configuration when it next boots; cloud-init then runs again \
                           as for a new instance, which by default replaces its SSH host keys";
const NEW_SEED: &str = "the guest is not restarted; at its next boot cloud-init reads the new data, and repeats its \
                        first-boot work only if the `instance-id` in `metaData` has changed";

pub fn effect(spec: &GuestSpec, live: &LiveGuest, change: &Change) -> Effect {
    let uptake = uptake(spec, live, change);
    let device = Device::parse(&change.key);
    let moves_volume =
        change.from.is_some() && device.is_some_and(|device| ["storage", "format"].contains(&device.setting));
    let is_running_container = live.running && live.guest_type == GuestType::Container;
    let disruption = match uptake {
        _ if change.key == "host" && is_running_container => Disruption::Restart,
        _ if change.key == "host" || moves_volume => Disruption::Migrate,
        _ if !live.running => Disruption::None,
        _ if change.key == "power" => Disruption::Stop,
        _ if addressing::awaits_restart(spec, live, &change.key) => Disruption::Restart,
        Uptake::Restart => Disruption::Restart,
        Uptake::HotPlug(feature) if !live.hot_plugs(feature) => Disruption::Restart,
        _ => Disruption::None,
    };
    let changes_instance = uptake == Uptake::NextBoot || change.key.ends_with(".mac") && change.from.is_some();
    let note = match change.key.as_str() {
        _ if live.is_being_created() || live.flag("template") => None,
        "host" if is_running_container => Some("a container cannot migrate live, so it is stopped, moved and started"),
        "osType" if pins_machine(live, change) => Some("for Windows, Proxmox pins the version of the VM's `machine`"),
        NETWORK_CONFIG if spec.seed.as_ref().is_some_and(Seed::follows_network) => Some(NEW_NETWORK),
        key if Seed::holds(key) => Some(NEW_SEED),
        // The change of the network configuration that goes with it has the note.
        key if addressing::is_key(key) && spec.seed.as_ref().is_some_and(Seed::follows_network) => None,
        key if addressing::awaits_restart(spec, live, key) => Some(NEW_ADDRESS),
        _ => (changes_instance && live.has_cloud_init_drive(View::Configured)).then_some(NEXT_BOOT),
    };
    let note = side_effect(spec, live, change).or(note.map(Into::into));
    let stays_running = live.running && spec.text("power") != Some("stopped");
    let will_start = spec.text("power") == Some("running") && live.is_being_created();
    let hold = needs_rebuild(live, change).or_else(|| overridden(spec, live, change));
    let hold = hold.or_else(|| spec.cannot_move.clone().filter(|_| change.key == "host"));
    let hold = hold.or_else(|| addressing::unrenewable(spec, live, change));
    let hold = hold.or_else(|| format_from_first_release(live, change));
    let hold = hold.or_else(|| sizing::hold(spec, live, &change.key));
    let hold = hold.or_else(|| awaits_attachment(spec, live, change)).or_else(|| match change.key.as_str() {
        FIRST_BOOT if !live.running && !will_start => {
            Some("`firstBoot` runs once the container has been started".into())
        }
        ROOT_KEYS => root_keys::hold(spec, live, will_start),
        _ if !moves_volume || !stays_running => None,
        _ if is_running_container => {
            Some("a container's volume moves only while it is stopped; set `power: stopped`".into())
        }
        "tpm.storage" => Some("a TPM's state moves only while the VM is stopped; set `power: stopped`".into()),
        _ => None,
    });
    Effect { disruption, refusal: refusal(spec, live, change), hold, note }
}

/// What a change does to settings that have no line of their own in the plan, or what those do to it.
fn side_effect(spec: &GuestSpec, live: &LiveGuest, change: &Change) -> Option<String> {
    if live.guest_type != GuestType::Vm {
        return None;
    }
    if ["cpu.cores", "cpu.sockets"].contains(&change.key.as_str()) {
        return sizing::unused_cpus(spec, live);
    }
    if !change.reset {
        return None;
    }
    let device = Device::parse(&change.key).filter(|device| device.setting.is_empty());
    let slot = match (device, change.key.split_once('.')) {
        (Some(device), _) => device.slot,
        (None, Some(("cdroms" | "options", slot))) => slot,
        _ => return None,
    };
    let mut effects = Vec::new();
    if live.boots_from(slot) {
        effects.push("takes it out of the boot order".to_owned());
    }
    if family(slot) == "net"
        && let Some(addresses) = live.value(&ip_config(slot))
    {
        effects.push(format!("deletes its `{}` ({addresses})", ip_config(slot)));
    }
    in_words(effects).map(|effects| format!("removing {slot} also {effects}"))
}

/// Whether a running guest takes up the work on a field only when it restarts. This is for a survey, which has no
/// changes yet.
pub fn takes_restart(spec: &GuestSpec, live: &LiveGuest, key: &str) -> bool {
    let in_force = read(spec, live, key, View::InForce);
    let waits = match uptake_of(spec, live, key, !spec.values.contains_key(key), in_force.is_none()) {
        Uptake::Restart => true,
        Uptake::HotPlug(feature) => !live.hot_plugs(feature),
        Uptake::AtOnce | Uptake::NextBoot => false,
    };
    waits || addressing::awaits_restart(spec, live, key) || in_force != read(spec, live, key, View::Configured)
}

fn pins_machine(live: &LiveGuest, change: &Change) -> bool {
    let is_windows = |os_type: &str| os_type.starts_with('w');
    live.guest_type == GuestType::Vm
        && matches!(&change.to, Some(Value::Text(os_type)) if is_windows(os_type))
        && !live.value("ostype").is_some_and(is_windows)
        && !live.properties("machine").get("type").is_some_and(|machine| machine.starts_with("pc-"))
}

fn overridden(spec: &GuestSpec, live: &LiveGuest, change: &Change) -> Option<String> {
    let overriding = Override::of(spec, live, &change.key)?;
    (!Override::gives_way(spec, live)).then(|| overriding.explain(&change.key))
}

/// Proxmox moves and grows only the volume that is in use, not one that takes its slot at the next restart.
fn awaits_attachment(spec: &GuestSpec, live: &LiveGuest, change: &Change) -> Option<String> {
    let device = Device::parse(&change.key).filter(|device| ["size", "storage", "format"].contains(&device.setting))?;
    let slot = device.slot;
    let in_use = Properties::parse(slot, live.get(slot, View::InForce).unwrap_or_default());
    // The volume in use is where it should be, and the pending text names the place that it was moved from.
    let has_moved = device.setting != "size" && read(spec, live, &change.key, View::InForce) == change.to;
    if change.reset || has_moved || Properties::parse(slot, live.value(slot)?).get("file") == in_use.get("file") {
        return None;
    }
    Some(format!("the volume in {slot} is attached only at the next restart, and can be changed after that"))
}

/// Version 0.1.0 used `format` only when it made a disk. A difference that it left is no request to convert the disk.
fn format_from_first_release(live: &LiveGuest, change: &Change) -> Option<String> {
    let mark = live.stamp.mark()?;
    let Some(Value::Text(present)) = &change.from else { return None };
    let is_format = Device::parse(&change.key).is_some_and(|device| device.setting == "format");
    let was_never_compared = mark.note(REGISTERED_NOTE).is_none() && !mark.keys.contains_key(&change.key);
    (is_format && was_never_compared && !mark.creating).then(|| {
        format!(
            "the disk has the format {present}, and trueup has not managed its format before; first declare \
             `format: {present}` and apply, and then change it to have the disk converted"
        )
    })
}

fn needs_rebuild(live: &LiveGuest, change: &Change) -> Option<String> {
    let key = &change.key;
    let is_first_time = match Device::parse(key) {
        Some(device) => live.value(device.slot).is_none(),
        None => key == FIRST_BOOT && live.stamp.mark().is_some_and(|mark| mark.awaits(key)),
    };
    let undoes_template = key == "template" && live.flag("template");
    // A VM's rebuild keeps every volume but its boot disk.
    let way = live
        .guest_type
        .pick("put it back, or use a new disk or guest", "to rebuild the guest, raise `lifecycle.generation`");
    (is_fixed(key) && !is_first_time || undoes_template).then(|| format!("`{key}` is set only at creation; {way}"))
}

pub fn uptake(spec: &GuestSpec, live: &LiveGuest, change: &Change) -> Uptake {
    uptake_of(spec, live, &change.key, change.reset, change.from.is_none())
}

fn uptake_of(spec: &GuestSpec, live: &LiveGuest, key: &str, is_reset: bool, is_new: bool) -> Uptake {
    let bound = binding(live.guest_type, key).map(|binding| binding.uptake);
    match Device::parse(key) {
        // The settings of a new device come and go with it.
        Some(device)
            if (device.setting.is_empty() || live.value(device.slot).is_none()) && bound != Some(Uptake::NextBoot) =>
        {
            match family(device.slot) {
                "net" => live.guest_type.pick(Uptake::HotPlug("network"), Uptake::AtOnce),
                "scsi" | "virtio" => Uptake::HotPlug("disk"),
                "usb" => Uptake::HotPlug("usb"),
                "mp" if !is_reset => Uptake::AtOnce,
                _ => Uptake::Restart,
            }
        }
        _ if key == PASSWORD => Uptake::NextBoot,
        _ if key == CLOUD_INIT_DRIVE || key == raw_lines::FIELD => Uptake::Restart,
        // Only the medium of a drive that stays can be changed.
        _ if key.starts_with("cdroms.") && (is_reset || is_new) => Uptake::Restart,
        _ if Seed::holds(key) && Seed::drive(spec, live).is_none() => Uptake::Restart,
        _ => bound.unwrap_or(Uptake::AtOnce),
    }
}

fn refusal(spec: &GuestSpec, live: &LiveGuest, change: &Change) -> Option<Problem> {
    let taken =
        |slot: &str, by: &str| Some(Problem::new(format!("the slot {slot} holds {by}")).hint("use another slot"));
    if let Some(problem) = live.unmet.get(&change.key).filter(|_| !spec.is_taken_back) {
        return Some(problem.clone());
    }
    if change.reset {
        return None;
    }
    if change.key == "template" && !live.flag("template") && !live.is_being_created() {
        let problem = Problem::new("turning a guest into a template cannot be undone");
        return Some(problem.hint("declare the template as a new guest, or convert this one in Proxmox first"));
    }
    if let Some(slot) = change.key.strip_prefix("cdroms.") {
        return medium(slot, live.value(slot)?).is_none().then(|| taken(slot, "a disk or the cloud-init drive"))?;
    }
    let device = Device::parse(&change.key)?;
    let slot = device.slot;
    // Its removal is taken back, which brings the very same device back.
    if live.is_being_removed(slot) {
        return None;
    }
    // A second mount on one path would hide the data on the first.
    if let (Some(Value::Text(path)), "path") = (&change.to, device.setting) {
        let mounts_there =
            |other: &&str| *other != slot && family(other) == "mp" && live.properties(other).get("mp") == Some(path);
        if let Some(other) = live.keys().find(mounts_there) {
            let problem = Problem::new(format!("{other} is already mounted at {path}"));
            return Some(problem.hint(format!("keep the slot {other}, or move or destroy that mount first")));
        }
    }
    if let Some(stored) = live.value(slot) {
        return match (device.stranger(stored), foreign_volume(live, &device)) {
            (Some(stranger), _) => taken(slot, stranger),
            (_, Some(volume)) => taken(slot, &format!("{volume}, which someone else attached")),
            _ if device.setting == "size" => shrinks(slot, change.from.as_ref(), change.to.as_ref()),
            _ => None,
        };
    }
    incomplete(spec, &device)
}

pub fn shrinks(slot: &str, from: Option<&Value>, to: Option<&Value>) -> Option<Problem> {
    let (from, to) = (size(from)?, size(to)?);
    if (from.0 == 0) != (to.0 == 0) {
        let problem = Problem::new(format!(
            "the volume {slot} cannot change between a limited and an unlimited size once it exists"
        ));
        return Some(
            problem.hint(format!("put its `size` back to {from}, or use a new volume or rebuild the container")),
        );
    }
    refuse_shrinking(&format!("the disk {slot}"), from, to)
}

/// What a device lacks to be created from nothing.
pub fn incomplete(spec: &GuestSpec, device: &Device) -> Option<Problem> {
    let needed: &[&str] = match device.group {
        Group::Disks if spec.text(&device.key("image")).is_some() => &["storage"],
        Group::Disks | Group::Rootfs | Group::Mounts => &["size", "storage"],
        Group::EfiDisk | Group::Tpm => &["storage"],
        Group::Nics => &["bridge"],
        Group::HostDisks | Group::Devices | Group::BindMounts | Group::Pci | Group::Usb => &[],
    };
    let lacking = needed.iter().find(|setting| match **setting {
        "storage" => spec.storage_of(device).is_none(),
        setting => spec.text(&device.key(setting)).is_none(),
    })?;
    Some(
        Problem::new(format!("{} does not exist yet and has no `{lacking}`", device.slot))
            .hint(format!("set `{}`", device.key(lacking))),
    )
}
