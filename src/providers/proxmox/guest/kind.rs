//! Guests, as the planner sees them.

use super::super::datacenter::firewall;
use super::super::execute::Operation;
use super::super::inventory::{Inventory, LiveGuest, Sight, Volume};
use super::super::properties::family;
use super::super::section::Surroundings;
use super::super::vm::{NETWORK_CONFIG, Seed};
use super::super::{api::params, description};
use super::binding::binding;
use super::execute::Action;
use super::update::step;
use super::{Device, Group, GuestSpec, GuestType, Next, raw_lines, replication};
use crate::base::document::{Problem, Scalar};
use crate::base::mark::{Fingerprint, Mark, Stamp, storing};
use crate::base::value::Mac;
use crate::manifest::Lease;
use crate::plan::register::Traces;
use crate::plan::rollout::{Machine, has_turn};
use crate::plan::{
    Address, Change, Data, Effect, HOLD, Hold, Identities, Identity, Kind, Observation, Obstacle, Scene, Update, Value,
    View,
};
use crate::provider::guest::{self, Guest};
use std::marker::PhantomData;

pub trait Technology: 'static {
    const KIND: &'static str;
    const TYPE: GuestType;
}

pub struct GuestKind<T>(PhantomData<T>);

impl<T: Technology> Kind for GuestKind<T> {
    const NAME: &'static str = T::KIND;
    const PROVIDER: &'static str = super::super::PROVIDER;
    const MACHINE: Option<&'static dyn Machine<Self>> = Some(&super::machine::ProxmoxMachine);
    const DATA: &'static dyn Data<Self> = &GuestKind(PhantomData);
    const IDENTITIES: &'static dyn Identities<Self> = &GuestKind(PhantomData);
    type Spec = GuestSpec;
    type Live = LiveGuest;
    type Inventory = Inventory;
    type Operation = Operation;

    fn find<'a>(inventory: &'a Inventory, vmid: &str) -> Observation<&'a LiveGuest> {
        match inventory.guests.get(vmid) {
            None => Observation::NotLooked,
            Some(Sight::Free) => Observation::Absent,
            Some(Sight::Guest(guest)) if guest.guest_type == T::TYPE => Observation::Present(guest),
            Some(Sight::Unreadable { obstacle, .. }) => Observation::Unknown(obstacle.clone()),
            Some(Sight::Guest(_)) => Observation::Unknown(Obstacle::Conflict(
                Problem::new(format!("the id {vmid} is taken by a {}", T::TYPE.pick("container", "VM")))
                    .hint("use another vmid"),
            )),
        }
    }

    fn all(inventory: &Inventory) -> impl Iterator<Item = (&str, &LiveGuest)> {
        inventory
            .live_guests()
            .filter(|guest| guest.guest_type == T::TYPE && !super::scratch::is_in_use(inventory, guest))
            .map(|guest| (guest.vmid.as_str(), guest))
    }

    fn stamp(live: &LiveGuest) -> &Stamp {
        &live.stamp
    }

    fn hold(inventory: &Inventory, vmid: &str) -> Option<Hold> {
        let Observation::Present(live) = Self::find(inventory, vmid) else { return None };
        live.value("tags").is_some_and(Hold::is_in).then(|| Hold::by(format!("its tag `{HOLD}`")))
    }

    fn read(spec: &GuestSpec, live: &LiveGuest, key: &str, view: View) -> Option<Value> {
        super::read(spec, live, key, view)
    }

    fn default(_: &GuestSpec, key: &str) -> Option<Value> {
        match key {
            "description" | raw_lines::FIELD => Some(Value::text("")),
            "ha" => Some(Value::text(false)),
            replication::FIELD => Some(Value::Set(Vec::new())),
            _ if firewall::guest::holds(key) => firewall::guest::default(key),
            _ => binding(T::TYPE, key)?.default(),
        }
    }

    fn wanted(scene: &Scene<Self>, spec: &GuestSpec, live: &LiveGuest, key: &str) -> Option<Value> {
        if key != NETWORK_CONFIG {
            return None;
        }
        let resource = scene.desired.at(&Address::of::<Self>(scene.provider, &live.vmid))?;
        super::addressing::network_config_for(resource, spec, live)
    }

    fn effect(spec: &GuestSpec, live: &LiveGuest, change: &Change) -> Effect {
        super::effect::effect(spec, live, change)
    }

    fn create(scene: &Scene<Self>, spec: &GuestSpec, mark: &Mark) -> Next {
        let creation = super::create::create(scene.inventory, spec, mark)?;
        match super::scratch::left_by(scene.inventory, &spec.vmid.to_string()) {
            Some(left) => super::scratch::remove(scene.inventory, left),
            None => Ok(creation),
        }
    }

    fn update(scene: &Scene<Self>, spec: &GuestSpec, live: &LiveGuest, update: &Update) -> Next {
        let around = Surroundings { desired: scene.desired, provider: scene.provider, inventory: scene.inventory };
        firewall::guest::check_changes(&around, &live.vmid, update.changes)?;
        let resource = scene.desired.at(&Address::of::<Self>(scene.provider, &live.vmid));
        let resource = resource.ok_or_else(|| Obstacle::Unknown(Problem::new("it is no longer declared")))?;
        super::update::update(scene.inventory, resource, spec, live, update)
    }

    fn write_mark(scene: &Scene<Self>, live: &LiveGuest, mark: Option<&Mark>) -> Next {
        let whole = description::join(&live.description, mark);
        let begins_turn = mark.is_some_and(has_turn) && !live.stamp.mark().is_some_and(has_turn);
        let spare =
            if begins_turn { room_for_turn(scene.desired.spec::<Self>(scene.provider, &live.vmid), mark) } else { 0 };
        description::check_room(&whole, spare).map_err(Obstacle::Conflict)?;
        let request =
            if whole.is_empty() { params([("delete", "description")]) } else { params([("description", &whole)]) };
        step(scene.inventory, live, storing(mark).into(), Action::configure(request))
    }

    fn is_mark_incomplete(live: &LiveGuest) -> bool {
        // Any step takes those back first.
        !live.failed_removals.is_empty()
    }

    fn destroy(scene: &Scene<Self>, live: &LiveGuest, part: Option<&str>) -> Next {
        if live.flag("protection") {
            let hint = "turn `protection` off first, in Proxmox or by declaring the guest with `protection: false`";
            return Err(Obstacle::Conflict(Problem::new("the guest is protected").hint(hint)));
        }
        scene.inventory.check_restores_known(live)?;
        let cuts_power = guest::cuts_power(&live.stamp);
        let (summary, action) = match part.and_then(Device::parse) {
            // The removal would stay pending, and then leave the volume behind.
            Some(volume) if live.running && volume.group == Group::Mounts => {
                let problem = Problem::new("a mount point cannot be removed from a running container");
                return Err(Obstacle::Held(problem.hint("stop it first, as with `power: stopped`")));
            }
            // The removal would stay pending, and the next stop would destroy the disk whatever Git says by then.
            Some(Device { slot, .. }) if live.running && !live.can_unplug_disk(slot) => {
                let problem = Problem::new(format!("{slot} cannot be removed while the VM runs"));
                return Err(Obstacle::Held(problem.hint("stop it first, as with `power: stopped`")));
            }
            Some(Device { slot, .. }) => (format!("destroy the disk {slot}"), Action::DestroyVolume(slot.to_owned())),
            None if live.running && cuts_power => ("cut the power".into(), Action::Stop),
            None if live.running => ("shut down".into(), Action::Shutdown),
            None => {
                let seed = Seed::attached(live, View::Configured).map(|volume| volume.id);
                ("destroy the guest".into(), Action::Destroy { seed })
            }
        };
        step(scene.inventory, live, summary, action)
    }

    fn whereabouts(spec: Option<&GuestSpec>, live: Option<&LiveGuest>) -> Option<String> {
        match (live, spec) {
            (Some(live), _) => Some(format!("{} on {}", live.vmid, live.host)),
            (None, Some(GuestSpec { vmid, host: Some(host), .. })) => Some(format!("{vmid} on {host}")),
            (None, spec) => spec.map(|spec| spec.vmid.to_string()),
        }
    }

    fn warnings(scene: &Scene<Self>) -> Vec<(String, Problem)> {
        let mut warnings = super::capacity::shortages(scene.desired, scene.provider, scene.inventory, T::TYPE);
        let around = Surroundings { desired: scene.desired, provider: scene.provider, inventory: scene.inventory };
        warnings.extend(super::super::placement::warnings(scene.desired, scene.provider, scene.inventory, T::TYPE));
        warnings.extend(firewall::guest::warnings(&around, T::KIND));
        warnings
    }
}

impl<T: Technology> Data<Self> for GuestKind<T> {
    fn is_by_product(&self, scene: &Scene<Self>, live: &LiveGuest) -> bool {
        super::scratch::served(live).is_some_and(|vmid| {
            let left = super::scratch::left_by(scene.inventory, vmid);
            scene.desired.spec::<Self>(scene.provider, vmid).is_some()
                && left.is_some_and(|left| left.vmid == live.vmid)
        })
    }

    fn loss(&self, live: &LiveGuest, part: Option<&str>) -> String {
        let slot = part.and_then(Device::parse).map(|device| device.slot);
        let seed = Seed::attached(live, View::Configured).map(|volume| volume.id);
        let mut volumes = live.volumes(View::Configured);
        let detaching = live.volumes(View::InForce).into_iter().filter(|volume| live.value(&volume.slot).is_none());
        volumes.extend(detaching);
        volumes.sort_by_key(|volume| volume.is_cdrom);
        let goes = |volume: &&Volume| match slot {
            Some(slot) => volume.slot == slot,
            None if volume.is_cdrom => volume.is_cloud_init() || seed.as_ref() == Some(&volume.id),
            None => volume.storage().is_some() && volume.owner().is_none_or(|owner| owner == live.vmid),
        };
        let describe = |volume: &Volume| match volume.size {
            _ if volume.is_cdrom => format!("its cloud-init drive ({})", volume.id),
            Some(size) => format!("its {size} disk {} ({})", volume.slot, volume.id),
            None => format!("its disk {} ({})", volume.slot, volume.id),
        };
        let things =
            slot.is_none().then(|| "the guest".into()).into_iter().chain(volumes.iter().filter(goes).map(describe));
        let boot_entry = slot.filter(|slot| live.boots_from(slot)).map(|_| "its place in the boot order".to_owned());
        guest::in_words(things.chain(boot_entry).collect()).unwrap_or_else(|| "it".into())
    }

    fn is_part(&self, key: &str) -> bool {
        Device::parse(key).is_some_and(|device| device.setting.is_empty() && device.group.holds_data())
    }

    fn as_orphan(&self, live: &LiveGuest) -> &'static str {
        if live.running { "it keeps running" } else { "it stays, stopped" }
    }

    fn instance(&self, live: &LiveGuest) -> Option<String> {
        live.vmgenid().map(|id| Fingerprint::of(id).to_string())
    }

    fn traces(&self, inventory: &Inventory, live: &LiveGuest) -> Traces {
        Traces {
            identity: identity(live).map(|text| Fingerprint::of(text).to_string()),
            restored_at: inventory.restored_at(live),
            ..Traces::default()
        }
    }
}

impl<T: Technology> Identities<Self> for GuestKind<T> {
    fn declared(&self, spec: &GuestSpec) -> Vec<Identity> {
        let addresses = spec.devices().filter_map(|device| spec.values.get(&device.key("address")));
        addresses.flat_map(guest::address_identities).chain(spec.macs.values().copied().map(Identity::Mac)).collect()
    }

    fn in_use(&self, live: &LiveGuest) -> Vec<Identity> {
        let of_nic = |slot: &str| {
            super::addressing::addresses(live, slot, View::Configured)
                .iter()
                .flat_map(guest::address_identities)
                .chain(mac(live, slot).map(Identity::Mac))
                .collect::<Vec<_>>()
        };
        live.keys().filter(|key| family(key) == "net").flat_map(of_nic).collect()
    }
}

impl<T: Technology> Guest for GuestKind<T> {
    fn lease(inventory: &Inventory, live: &LiveGuest, slot: &str) -> Lease {
        let own = live.interfaces.iter().filter(|(seen, _)| Some(*seen) == mac(live, slot));
        let patience = Some(inventory.timeouts.address.0);
        let (why_not, patience) = match T::TYPE {
            _ if !live.running => ("it is stopped", None),
            GuestType::Container => ("it has none yet", patience),
            GuestType::Vm if live.has_agent() => ("its guest agent has reported none", patience),
            GuestType::Vm => ("it has no guest agent; set `agent.enabled`, or give it a static address", None),
        };
        Lease {
            addresses: own.flat_map(|(_, addresses)| addresses).copied().collect(),
            why_not: why_not.into(),
            patience,
        }
    }
}

/// How much a mark may grow before its turn ends. One that could no longer be written would leave the guest stopped.
fn room_for_turn(spec: Option<&GuestSpec>, mark: Option<&Mark>) -> usize {
    // The times, the old disk and the new one's source, a backup, and the cause of a failure, which may stand twice.
    const NOTES: usize = 1500;
    // The fingerprint and its separators.
    const BESIDE_A_KEY: usize = 10;
    let keys = spec.into_iter().flat_map(|spec| spec.values.keys());
    let unmarked = keys.filter(|key| mark.is_none_or(|mark| !mark.keys.contains_key(*key)));
    NOTES + unmarked.map(|key| key.len() + BESIDE_A_KEY).sum::<usize>()
}

/// What no other guest has. A container has no UUID, and its root volume's name alone recurs with its id.
fn identity(live: &LiveGuest) -> Option<String> {
    if live.guest_type == GuestType::Vm {
        return live.properties("smbios1").get("uuid").map(str::to_ascii_lowercase);
    }
    let nics = live.keys().filter(|key| family(key) == "net");
    let macs: Vec<String> = nics.filter_map(|slot| mac(live, slot)).map(|mac| mac.to_string()).collect();
    if macs.is_empty() {
        return None;
    }
    Some(format!("{} {}", macs.join(" "), live.properties("rootfs").get("file")?))
}

pub(super) fn mac(live: &LiveGuest, slot: &str) -> Option<Mac> {
    Mac::parse(live.properties(slot).get(live.guest_type.pick("macaddr", "hwaddr"))?).ok()
}
