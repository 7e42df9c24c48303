//! VMs, as the planner sees them.

use super::super::execute::{Action, Operation};
use super::super::inventory::{Inventory, LiveVm, Sight, Volume};
use super::super::properties::{Properties, family};
use super::super::{api::params, description};
use super::binding::{Unset, binding};
use super::update::step;
use super::{CLOUD_INIT_DRIVE, PASSWORD, VmSpec, device};
use crate::document::{Problem, Scalar};
use crate::mark::{Fingerprint, Mark, Stamp};
use crate::plan::{Change, Effect, HOLD, Hold, Kind, Next, Observation, Obstacle, Scene, Update, Value, View};
use crate::provider::guest::{self, Guest, Lease, Power, STOP_ON_DESTROY_NOTE};
use crate::value::{Mac, Size};

/// LVM rounds a volume up to whole extents.
const EXTENT: u64 = 4 << 20;

pub struct Vm;

impl Kind for Vm {
    const NAME: &'static str = "ProxmoxVM";
    const PROVIDER: &'static str = super::super::PROVIDER;
    type Spec = VmSpec;
    type Live = LiveVm;
    type Inventory = Inventory;
    type Operation = Operation;

    fn find<'a>(inventory: &'a Inventory, vmid: &str) -> Observation<&'a LiveVm> {
        match inventory.guests.get(vmid) {
            None => Observation::NotLooked,
            Some(Sight::Free) => Observation::Absent,
            Some(Sight::Vm(vm)) => Observation::Present(vm),
            Some(Sight::Unreadable { obstacle, .. }) => Observation::Unknown(obstacle.clone()),
            Some(Sight::Container) => Observation::Unknown(Obstacle::Conflict(
                Problem::new(format!("the id {vmid} is taken by a container")).hint("use another vmid"),
            )),
        }
    }

    fn all(inventory: &Inventory) -> impl Iterator<Item = (&str, &LiveVm)> {
        inventory.vms().map(|vm| (vm.vmid.as_str(), vm))
    }

    fn stamp(live: &LiveVm) -> &Stamp {
        &live.stamp
    }

    fn hold(inventory: &Inventory, vmid: &str) -> Option<Hold> {
        let Observation::Present(live) = Self::find(inventory, vmid) else { return None };
        live.value("tags").is_some_and(Hold::is_in).then(|| Hold::by(format!("its tag `{HOLD}`")))
    }

    fn read(spec: &VmSpec, live: &LiveVm, key: &str, view: View) -> Option<Value> {
        let declared = spec.values.get(key);
        if let Some((devices, slot, setting)) = device(key) {
            let stored = live.get(slot, view)?;
            if devices == "disks" && Properties::parse(slot, stored).get("media") == Some("cdrom") {
                return None;
            } else if setting.is_empty() {
                return Some(Value::Present);
            }
        }
        match key {
            "host" => declared
                .map(|declared| if is_well_placed(spec, live) { declared.clone() } else { Value::text(&live.host) }),
            "power" => declared.map(|_| Value::text(if live.running { Power::Running } else { Power::Stopped })),
            "description" => Some(Value::text(&live.description)),
            PASSWORD => live.value("cipassword").map(|_| Value::Present),
            CLOUD_INIT_DRIVE => declared.filter(|_| live.volumes(view).iter().any(Volume::is_cloud_init)).cloned(),
            _ => {
                let binding =
                    binding(key).filter(|binding| declared.is_some() || !matches!(binding.unset, Unset::Impossible))?;
                let seen = binding.read(live.get(&binding.key, view));
                let is_rounded_up = || {
                    key.ends_with(".size")
                        && size(declared)
                            .zip(size(seen.as_ref()))
                            .is_some_and(|(wanted, seen)| (wanted.0..wanted.0 + EXTENT).contains(&seen.0))
                };
                if is_rounded_up() { declared.cloned() } else { seen }
            }
        }
    }

    fn default(_: &VmSpec, key: &str) -> Option<Value> {
        if key == "description" { Some(Value::text("")) } else { binding(key)?.default() }
    }

    fn effect(spec: &VmSpec, live: &LiveVm, change: &Change) -> Effect {
        super::effect::effect(spec, live, change)
    }

    fn create(scene: &Scene<Self>, spec: &VmSpec, mark: &Mark) -> Next<Self> {
        super::create::create(scene.inventory, spec, mark)
    }

    fn update(scene: &Scene<Self>, spec: &VmSpec, live: &LiveVm, update: &Update) -> Next<Self> {
        super::update::update(scene.inventory, spec, live, update)
    }

    fn write_mark(scene: &Scene<Self>, live: &LiveVm, mark: Option<&Mark>) -> Next<Self> {
        let request = match description::join(&live.description, mark).as_str() {
            "" => params([("delete", "description")]),
            whole => params([("description", whole)]),
        };
        step(scene.inventory, live, "write the ownership mark".into(), Action::configure(request))
    }

    fn destroy(scene: &Scene<Self>, live: &LiveVm, part: Option<&str>) -> Next<Self> {
        if live.flag("protection") {
            let hint = "turn `protection` off first, in Proxmox or by declaring the guest with `protection: false`";
            return Err(Obstacle::Conflict(Problem::new("the guest is protected").hint(hint)));
        }
        let cuts_power = live.stamp.mark().is_some_and(|mark| mark.note(STOP_ON_DESTROY_NOTE).is_some());
        let (summary, action) = match part.and_then(device) {
            Some((_, slot, _)) => {
                let params = params([("delete", slot), ("force", "1")]);
                (
                    format!("destroy the disk {slot}"),
                    Action::Configure { params, as_task: true, confirm: None, rebuild_cloud_init: false },
                )
            }
            None if live.running && cuts_power => ("cut the power".into(), Action::Stop),
            None if live.running => ("shut down".into(), Action::Shutdown),
            None => ("destroy the guest".into(), Action::Destroy),
        };
        step(scene.inventory, live, summary, action)
    }

    fn loss(live: &LiveVm, part: Option<&str>) -> String {
        let slot = part.and_then(device).map(|(_, slot, _)| slot);
        let mut volumes = live.volumes(View::Configured);
        let detaching = live.volumes(View::InForce).into_iter().filter(|volume| live.value(&volume.slot).is_none());
        volumes.extend(detaching);
        let goes =
            |volume: &&Volume| slot.map_or(!volume.is_cdrom || volume.is_cloud_init(), |slot| volume.slot == slot);
        let describe = |volume: &Volume| match volume.size {
            _ if volume.is_cloud_init() => format!("its cloud-init drive ({})", volume.id),
            Some(size) => format!("its {size} disk {} ({})", volume.slot, volume.id),
            None => format!("its disk {} ({})", volume.slot, volume.id),
        };
        volumes.sort_by_key(|volume| volume.is_cdrom);
        let things: Vec<String> =
            slot.is_none().then(|| "it".into()).into_iter().chain(volumes.iter().filter(goes).map(describe)).collect();
        guest::in_words(things).unwrap_or_else(|| "it".into())
    }

    fn is_part(key: &str) -> bool {
        matches!(device(key), Some(("disks", _, "")))
    }

    fn as_orphan(live: &LiveVm) -> &'static str {
        if live.running { "it keeps running" } else { "it stays, stopped" }
    }

    fn whereabouts(spec: Option<&VmSpec>, live: Option<&LiveVm>) -> Option<String> {
        match (live, spec) {
            (Some(live), _) => Some(format!("{} on {}", live.vmid, live.host)),
            (None, Some(VmSpec { vmid, host: Some(host), .. })) => Some(format!("{vmid} on {host}")),
            (None, spec) => spec.map(|spec| spec.vmid.to_string()),
        }
    }

    fn instance(live: &LiveVm) -> Option<String> {
        live.value("vmgenid").map(|id| Fingerprint::of(id).to_string())
    }

    fn wants(spec: &VmSpec) -> Vec<String> {
        let addresses = spec.slots("nics").filter_map(|slot| spec.values.get(&format!("nics.{slot}.address")));
        addresses.flat_map(guest::holds_addresses).chain(spec.macs.values().copied().map(guest::holds_mac)).collect()
    }

    fn holds(live: &LiveVm) -> Vec<String> {
        let of_nic = |slot: &str| {
            let addresses =
                binding(&format!("nics.{slot}.address")).and_then(|binding| binding.read(live.value(&binding.key)));
            addresses
                .iter()
                .flat_map(guest::holds_addresses)
                .chain(mac(live, slot).map(guest::holds_mac))
                .collect::<Vec<_>>()
        };
        live.keys().filter(|key| family(key) == "net").flat_map(of_nic).collect()
    }
}

impl Guest for Vm {
    fn lease(inventory: &Inventory, live: &LiveVm, slot: &str) -> Lease {
        let own = live.interfaces.iter().filter(|(seen, _)| Some(*seen) == mac(live, slot));
        let (why_not, patience) = match (live.running, live.has_agent()) {
            (false, _) => ("it is stopped", None),
            (true, false) => ("it has no guest agent; set `agent.enabled`, or give it a static address", None),
            (true, true) => ("its guest agent has reported none", Some(inventory.timeouts.address.0)),
        };
        Lease {
            addresses: own.flat_map(|(_, addresses)| addresses).copied().collect(),
            why_not: why_not.into(),
            patience,
        }
    }
}

/// HA places its guests itself. A guest still being created may be only passing through one of its hosts.
fn is_well_placed(spec: &VmSpec, live: &LiveVm) -> bool {
    let is_creating = live.stamp.mark().is_some_and(|mark| mark.creating) && !live.running;
    live.ha_managed
        || if is_creating { spec.host.as_ref() == Some(&live.host) } else { spec.hosts.contains(&live.host) }
}

pub fn size(value: Option<&Value>) -> Option<Size> {
    if let Some(Value::Text(text)) = value { Size::parse(text).ok() } else { None }
}

fn mac(live: &LiveVm, slot: &str) -> Option<Mac> {
    Mac::parse(live.properties(slot).get("macaddr")?).ok()
}
