//! The next step for a guest that differs: stop, move, grow, configure, start, hand over to HA, in that order.

use super::super::api::{Params, params};
use super::super::datacenter::firewall;
use super::super::description;
use super::super::execute::Operation;
use super::super::inventory::{Inventory, LiveGuest};
use super::super::properties::Properties;
use super::super::vm::Seed;
use super::binding::Uptake;
use super::execute::{Action, Target};
use super::migrate::migrate;
use super::pending::boot_slots;
use super::write::{Writer, cd_drive};
use super::{
    Device, FIRST_BOOT, GuestSpec, GuestType, Next, ROOT_KEYS, addressing, effect, raw_lines, read, replication,
    root_keys, size,
};
use crate::base::document::Problem;
use crate::plan::rollout::{INSTANCE_SUFFIX_NOTE, STARTED_WITH_NOTE};
use crate::plan::{Change, Obstacle, Resource, Step, Update, Value, View, is_within};

/// Fields that have steps of their own, after the configuration. Adding a CD drive rewrites `boot`, even when that
/// is sent along.
const LAST: [&str; 9] =
    ["bootOrder", "pool", raw_lines::FIELD, "power", ROOT_KEYS, FIRST_BOOT, "ha", replication::FIELD, "template"];

/// Any step on a guest that exists. A locked guest takes none.
pub fn step(inventory: &Inventory, live: &LiveGuest, summary: String, action: Action) -> Next {
    if let Some(lock) = live.value("lock") {
        return Err(Obstacle::busy(format!("the guest is locked ({lock})"), inventory.timeouts.lock.0));
    }
    let target = Target {
        guest_type: live.guest_type,
        host: live.host.clone(),
        vmid: live.vmid.clone(),
        pool: live.pool.clone(),
        is_in_ha: live.ha_state.is_some(),
        digest: live.digest().to_owned(),
        pending: live.pending(),
        boot_order: if live.is_being_created() { None } else { live.value("boot").map(str::to_owned) },
    };
    // Any write would make Proxmox try those removals again, whether or not they are still wanted.
    if !live.failed_removals.is_empty() {
        let summary = format!("take back the pending removal of {}", live.failed_removals.join(", "));
        return Ok(Step::new(summary, Operation::Guest(target, take_back_removal(live, &live.failed_removals))));
    }
    let departs = matches!(action, Action::Destroy { .. } | Action::LeaveHa);
    let lane = departs.then(|| super::super::section::departure_lane(&live.vmid));
    Ok(Step::new(summary, Operation::Guest(target, action)).in_lanes(lane))
}

fn take_back_removal(live: &LiveGuest, slots: &[String]) -> Action {
    let mut keys = slots.to_vec();
    // A removal has also taken its device out of the boot order.
    if boot_slots(live.get("boot", View::InForce).unwrap_or_default()).iter().any(|listed| slots.contains(listed)) {
        keys.push("boot".to_owned());
    }
    Action::configure(params([("revert", &keys.join(","))]))
}

pub fn update(inventory: &Inventory, resource: &Resource, spec: &GuestSpec, live: &LiveGuest, update: &Update) -> Next {
    let change_of = |key: &str| update.changes.iter().copied().find(|change| change.key == key);
    // Declaring it privileged is what asks the host configuration for permission.
    if live.guest_type == GuestType::Container
        && !live.flag("unprivileged")
        && spec.text("unprivileged") != Some("false")
    {
        let problem = Problem::new("the container is privileged, so changing it can reach its host");
        return Err(Obstacle::Conflict(problem.hint("declare `unprivileged: false`")));
    }
    // It is lifted first and by itself, since Proxmox judges a change to a volume by the protection that it finds.
    if change_of("protection").is_some() && live.flag("protection") {
        return step(
            inventory,
            live,
            "lift its protection".into(),
            Action::configure(params([("delete", "protection")])),
        );
    }
    let wanted = update.changes.iter().filter(|change| !change.reset).filter_map(|change| Device::parse(&change.key));
    if let Some(slot) = wanted.map(|device| device.slot).find(|slot| live.is_being_removed(slot)) {
        let summary = format!("take back the removal of {slot}");
        return step(inventory, live, summary, take_back_removal(live, &[slot.to_owned()]));
    }
    if change_of("power").is_some() && live.running {
        return step(inventory, live, "shut down".into(), Action::Shutdown);
    }
    if change_of("host").is_some()
        && let Some(host) = &spec.host
    {
        let online = std::iter::once(host).chain(&spec.hosts).find(|host| inventory.check_host(host).is_ok());
        let target = if live.is_being_created() { host } else { online.unwrap_or(host) };
        return migrate(inventory, resource, spec, live, target);
    }
    if let Some(next) = change_volume(inventory, spec, live, update.changes) {
        return next;
    }
    let renews_instance = update.changes.iter().any(|change| addressing::needs_new_instance(spec, live, change));
    if renews_instance || update.changes.iter().any(|change| Seed::holds(&change.key)) {
        return replace_seed(inventory, resource, spec, live, update, renews_instance);
    }
    let (of_firewall, mut settings): (Vec<&Change>, Vec<&Change>) = update
        .changes
        .iter()
        .filter(|change| !LAST.iter().any(|last| is_within(&change.key, last)))
        .partition(|change| firewall::guest::holds(&change.key));
    // New rules are whole before a NIC is filtered by them, and a NIC that is no longer to be filtered never meets them.
    let stops_filtering =
        |change: &&Change| change.key.ends_with(".firewall") && change.from == Some(Value::text(true));
    if !of_firewall.is_empty() && settings.iter().any(stops_filtering) {
        settings.retain(stops_filtering);
    } else if !of_firewall.is_empty() {
        let fields: Vec<&str> = of_firewall.iter().map(|change| change.key.as_str()).collect();
        let action = Action::Outside(firewall::guest::actions(spec, live, &fields)?);
        return step(inventory, live, "set its firewall".into(), action);
    }
    // Protection would make Proxmox refuse changes to volumes that are still to be sent.
    if settings.len() > 1 {
        settings.retain(|change| change.key != "protection");
    }
    if settings.is_empty() {
        settings.extend(change_of("bootOrder"));
    }
    if !settings.is_empty() {
        return configure(inventory, spec, live, &settings, update);
    }
    let (summary, action) = match LAST.into_iter().find(|key| change_of(key).is_some()) {
        Some("pool") => match spec.text("pool") {
            Some(pool) => {
                (format!("put in the pool {pool}"), Action::Pool(params([("poolid", pool), ("allow-move", "1")])))
            }
            None => {
                let pool = live.pool.as_deref().unwrap_or_default();
                (format!("take out of the pool {pool}"), Action::Pool(params([("poolid", pool), ("delete", "1")])))
            }
        },
        Some(raw_lines::FIELD) => {
            let lines = spec.text(raw_lines::FIELD).unwrap_or_default();
            ("set its raw `lxc.*` lines".into(), Action::RawLines(lines.to_owned()))
        }
        Some(ROOT_KEYS) => ("replace root's SSH keys".into(), root_keys::action(spec, update)),
        Some(FIRST_BOOT) => ("run the first-boot commands".into(), first_boot(spec, update)),
        // A new HA resource is started unless it says otherwise.
        Some("ha") if live.ha_state.is_none() => ("hand over to HA".into(), Action::JoinHa { running: live.running }),
        Some("ha") => ("take out of HA".into(), Action::LeaveHa),
        Some(replication::FIELD) => {
            ("set its replication".into(), Action::Outside(replication::actions(inventory, spec, live)?))
        }
        Some("template") if live.running => ("shut down".into(), Action::Shutdown),
        Some("template") => ("convert to a template".into(), Action::MakeTemplate),
        _ => ("start".into(), Action::Start),
    };
    step(inventory, live, summary, action)
}

fn first_boot(spec: &GuestSpec, update: &Update) -> Action {
    let mut confirm = update.mark.clone();
    if let Some(value) = spec.values.get(FIRST_BOOT) {
        confirm.keys.insert(FIRST_BOOT.to_owned(), Some(value.fingerprint()));
    }
    let mut addresses = spec.devices().filter_map(|device| spec.text(&device.key("address")));
    let awaits_lease = addresses.any(|list| list.split(", ").any(|address| address == "dhcp"));
    Action::FirstBoot { commands: spec.first_boot.clone(), awaits_lease, confirm }
}

/// Moves, converts or grows a volume.
fn change_volume(inventory: &Inventory, spec: &GuestSpec, live: &LiveGuest, changes: &[&Change]) -> Option<Next> {
    let to = |wanted: &'static str| {
        changes.iter().filter_map(move |change| {
            let device = Device::parse(&change.key).filter(|device| device.setting == wanted)?;
            live.value(device.slot).map(|_| (device.slot, *change))
        })
    };
    let mut misplaced = to("storage").filter(|(_, change)| read(spec, live, &change.key, View::InForce) != change.to);
    if let Some((slot, storage)) = misplaced.find_map(|(slot, change)| Some((slot, spec.text(&change.key)?))) {
        let mut request =
            params([(live.guest_type.pick("disk", "volume"), slot), ("storage", storage), ("delete", "1")]);
        if let Some(format) = spec.format_of(slot) {
            request.insert("format".into(), format.into());
        }
        let action = Action::MoveVolume { slot: slot.to_owned(), request };
        let step = step(inventory, live, format!("move {slot} to {storage}"), action);
        return Some(step.map(|step| step.in_lanes([inventory.lane(&live.host, storage)])));
    }
    let mut unconverted = to("format").filter(|(_, change)| read(spec, live, &change.key, View::InForce) != change.to);
    if let Some((slot, format)) = unconverted.find_map(|(slot, change)| Some((slot, spec.text(&change.key)?))) {
        return Some(convert(inventory, live, slot, format));
    }
    let is_smaller =
        |change: &Change| size(read(spec, live, &change.key, View::InForce).as_ref()) < size(change.to.as_ref());
    let (slot, size) = to("size")
        .filter(|(_, change)| is_smaller(change))
        .find_map(|(slot, change)| Some((slot, size(change.to.as_ref())?)))?;
    let may_be_stale = live.guest_type == GuestType::Vm && !live.is_being_created();
    let action = Action::Resize { slot: slot.to_owned(), size, may_be_stale };
    Some(step(inventory, live, format!("grow {slot} to {size}"), action))
}

/// Proxmox converts a disk by moving it to the storage that it is on.
fn convert(inventory: &Inventory, live: &LiveGuest, slot: &str, format: &str) -> Next {
    let drive = Properties::parse(slot, live.get(slot, View::InForce).unwrap_or_default());
    let (storage, _) = drive.get("file").and_then(|file| file.split_once(':')).unwrap_or_default();
    // Its volumes end in `.raw`, and Proxmox would answer each try with another raw copy.
    if inventory.storages.get(&(live.host.clone(), storage.to_owned())).is_some_and(|seen| seen.plugin == "btrfs") {
        let problem = Problem::new(format!("the storage {storage} holds only raw disks"));
        return Err(Obstacle::Conflict(problem.hint(format!("remove the `format` of {slot}"))));
    }
    let request = params([("disk", slot), ("storage", storage), ("format", format), ("delete", "1")]);
    let action = Action::MoveVolume { slot: slot.to_owned(), request };
    let step = step(inventory, live, format!("convert {slot} to {format}"), action)?;
    Ok(step.in_lanes([inventory.lane(&live.host, storage)]))
}

/// The seed takes the place of Proxmox's own cloud-init drive, since the guest could not tell the two apart.
fn replace_seed(
    inventory: &Inventory,
    resource: &Resource,
    spec: &GuestSpec,
    live: &LiveGuest,
    update: &Update,
    renews_instance: bool,
) -> Next {
    let slot = match Seed::drive(spec, live) {
        Some(slot) => slot,
        None => Writer::new(spec, Some(live)).free_cd_slot().map_err(Obstacle::Conflict)?.to_owned(),
    };
    let file = spec.seed.as_ref().map(|seed| seed.file.0.as_str());
    let old = Seed::attached(live, View::Configured).map(|volume| volume.id);
    let is_in_place = old.as_deref() == file;
    // A file that was taken out of the seed has nothing to read back.
    let mut confirm = update.mark.clone();
    confirm.keys.retain(|key, _| Seed::holds(key) && spec.values.contains_key(key));
    // Other write-only values are not sent with the seed, so they stay as they were.
    let others = live.stamp.mark().into_iter().flat_map(|mark| &mark.keys).filter(|(key, _)| !Seed::holds(key));
    confirm.keys.extend(others.map(|(key, applied)| (key.clone(), *applied)));
    if renews_instance {
        confirm.notes.insert(INSTANCE_SUFFIX_NOTE.into(), addressing::instance_suffix(spec));
    }
    // A running VM frees Proxmox's own drive when it is ejected, but not when an image is put in its place.
    let holds_own_drive =
        live.volumes(View::Configured).iter().any(|volume| volume.slot == slot && volume.is_cloud_init());
    let with_medium = |file| params([(&slot, &cd_drive(&slot, live.value(&slot), file))]);
    let action = Action::ChangeMedium {
        upload: addressing::seed_for(resource, spec, live, &confirm).map(Box::new),
        eject: (live.running && holds_own_drive && file.is_some()).then(|| with_medium(None)),
        request: if is_in_place { Params::new() } else { with_medium(file) },
        discard: if is_in_place { None } else { old },
        confirm,
    };
    step(inventory, live, format!("{} the cloud-init data", if file.is_some() { "upload" } else { "remove" }), action)
}

fn configure(inventory: &Inventory, spec: &GuestSpec, live: &LiveGuest, changes: &[&Change], update: &Update) -> Next {
    let mut writer = Writer::new(spec, Some(live));
    let mut new_description = None;
    for change in changes {
        spec.files.get(&change.key).map_or(Ok(()), |file| file.check(inventory, &live.host))?;
        if change.key == "description" {
            let declared = if change.reset { None } else { spec.text("description") };
            new_description = Some(declared.unwrap_or_default());
        } else {
            let value = if change.reset { None } else { change.to.as_ref() };
            writer.set(&change.key, value).map_err(Obstacle::Conflict)?;
        }
    }
    let (mut present, mut confirm) = (live.stamp.mark().cloned(), update.mark.clone());
    let started_with = addressing::started_with_note(live, &addressing::outstanding_keys(spec, live, changes));
    if let Some(note) = &started_with {
        for mark in present.iter_mut().chain([&mut confirm]) {
            mark.notes.insert(STARTED_WITH_NOTE.into(), note.clone());
        }
    }
    // In the same write as the address, or a crash could leave a new address that seems to be in force.
    if new_description.is_some() || present.as_ref() != live.stamp.mark() {
        let text = new_description.unwrap_or(&live.description);
        writer.put("description", Some(description::join(text, present.as_ref())));
    }
    let mut keys: Vec<&str> = changes.iter().filter_map(|change| change.key.split('.').next()).collect();
    keys.dedup();
    let lanes: Vec<_> = writer.storages.iter().map(|storage| inventory.lane(&live.host, storage)).collect();
    let (for_root, request) = (writer.take_roots().into_params(), writer.into_params());
    let as_root = request.is_empty();
    let changes_cloud_init = changes.iter().any(|change| effect::uptake(spec, live, change) == Uptake::NextBoot);
    let action = Action::Configure {
        params: if as_root { for_root } else { request },
        as_root,
        as_task: !lanes.is_empty() && live.guest_type == GuestType::Vm,
        confirm: Some(confirm).filter(|mark| Some(mark) != present.as_ref()),
        // Otherwise a reboot from inside the guest would read the old data. But a new address must not come into force
        // that way, out of turn and unseen, so it leaves the drive to the next start.
        rebuild_cloud_init: live.running
            && live.has_cloud_init_drive(View::InForce)
            && changes_cloud_init
            && started_with.is_none(),
    };
    Ok(step(inventory, live, format!("set {}", keys.join(", ")), action)?.in_lanes(lanes))
}
