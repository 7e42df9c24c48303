//! A guest's static addresses, as declared and as in force.
//!
//! A container takes a new address at once. A VM gets it from cloud-init when it next starts, and no call of Proxmox's
//! tells that a changed `ipconfigN` is still waiting for that. So the write that changes one also notes in the mark what
//! the VM started with, and under which process. A VM with a seed of its own data takes a new address only as a new
//! instance, and is stopped for that first.

use super::super::inventory::LiveGuest;
use super::super::properties::family;
use super::super::vm::Seed;
use super::binding::binding;
use super::{Device, Group, GuestSpec};
use crate::base::mark::{Fingerprint, Mark};
use crate::base::secret::Secret;
use crate::base::value::Mac;
use crate::plan::rollout::{INSTANCE_SUFFIX_NOTE, STARTED_WITH_NOTE};
use crate::plan::{Basis, Cause, Change, Identity, Resource, StaticAddress, Value, View, WriteOnly};
use crate::provider::guest::{address_identities, addresses_on, in_order};
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

const META_DATA: &str = "cloudInit.metaData";

pub fn is_key(key: &str) -> bool {
    Device::parse(key).is_some_and(|key| key.group == Group::Nics && ["address", "gateway"].contains(&key.setting))
}

fn read(live: &LiveGuest, key: &str, view: View) -> Option<Value> {
    let binding = binding(live.guest_type, key)?;
    binding.read(live.get(&binding.key, view))
}

pub fn addresses(live: &LiveGuest, slot: &str, view: View) -> Option<Value> {
    read(live, &format!("nics.{slot}.address"), view)
}

/// Their slots by number.
pub fn nics(live: &LiveGuest) -> Vec<&str> {
    in_order(live.keys().filter(|key| family(key) == "net"))
}

/// Whether only the guest itself can tell where it is reached.
pub fn is_leased(live: &LiveGuest) -> bool {
    let has_static =
        |slot: &str| addresses(live, slot, View::InForce).is_some_and(|value| !address_identities(&value).is_empty());
    nics(live).first().is_some_and(|slot| !has_static(slot))
}

/// Its static addresses on every NIC, also those that it gives up when it restarts.
pub fn all_of(live: &LiveGuest) -> Vec<IpAddr> {
    let nics = live.keys().filter(|key| family(key) == "net");
    let values =
        nics.flat_map(|slot| [View::Configured, View::InForce].map(|view| addresses(live, slot, view))).flatten();
    let identities = values.flat_map(|value| address_identities(&value).into_iter().collect::<Vec<_>>());
    identities
        .filter_map(|identity| if let Identity::Address(address) = identity { Some(address) } else { None })
        .collect()
}

fn network(bridge: Option<&str>, vlan: Option<&str>) -> Option<String> {
    Some(format!("{} {}", bridge?, vlan.unwrap_or_default()))
}

pub fn declared(spec: &GuestSpec) -> Vec<StaticAddress> {
    let of_nic = |nic: Device| {
        let network = network(spec.text(&nic.key("bridge")), spec.text(&nic.key("vlan")));
        addresses_on(network, spec.values.get(&nic.key("address")))
    };
    spec.devices().filter(|device| device.group == Group::Nics).flat_map(of_nic).collect()
}

pub fn in_use(live: &LiveGuest) -> Vec<StaticAddress> {
    let mut found = Vec::new();
    if live.running {
        for slot in live.keys().filter(|key| family(key) == "net") {
            let nic = live.properties(slot);
            for view in [View::InForce, View::Configured] {
                found.extend(addresses_on(
                    network(nic.get("bridge"), nic.get("tag")),
                    addresses(live, slot, view).as_ref(),
                ));
            }
        }
    }
    found
}

/// Whether setting this key leaves the guest on its old address until it restarts.
pub fn awaits_restart(spec: &GuestSpec, live: &LiveGuest, key: &str) -> bool {
    is_key(key) && live.running && (spec.seed.is_some() || live.has_cloud_init_drive(View::InForce))
}

/// See [`LiveGuest::started_with`]. The note reads as in `pve1 4711 ipconfig0=ip=192.0.2.4/24 ipconfig1=`.
pub fn started_with(live: &LiveGuest) -> BTreeMap<String, Option<String>> {
    let note = live.stamp.mark().and_then(|mark| mark.note(STARTED_WITH_NOTE));
    let mut words = note.unwrap_or_default().split(' ');
    let (Some(host), Some(process)) = (words.next(), words.next()) else { return BTreeMap::new() };
    // A live migration gives it a new process too. The next mark notes that one.
    let has_restarted = host == live.host && live.process.as_deref() != Some(process);
    if !live.running || has_restarted {
        return BTreeMap::new();
    }
    let mut former = BTreeMap::new();
    for (key, value) in words.filter_map(|word| word.split_once('=')) {
        let value = (!value.is_empty()).then_some(value);
        if value != live.value(key) {
            former.insert(key.to_owned(), value.map(String::from));
        }
    }
    former
}

/// The note for a VM that runs with other addresses than it is configured with, or is about to for these keys.
pub fn started_with_note(live: &LiveGuest, changing: &[String]) -> Option<String> {
    let keys: BTreeSet<&String> = live.started_with.keys().chain(changing).collect();
    if keys.is_empty() {
        return None;
    }
    let mut words = vec![live.host.clone(), live.process.clone()?];
    words.extend(keys.iter().map(|key| format!("{key}={}", live.get(key, View::InForce).unwrap_or_default())));
    Some(words.join(" "))
}

/// The `ipconfigN` keys that these changes set, and that a running VM goes on without.
pub fn outstanding_keys(spec: &GuestSpec, live: &LiveGuest, changes: &[&Change]) -> Vec<String> {
    let waiting = changes.iter().filter(|change| awaits_restart(spec, live, &change.key));
    waiting.filter_map(|change| Some(binding(live.guest_type, &change.key)?.key.to_string())).collect()
}

/// What is added to the instance id in the seed of a VM whose addresses have changed.
pub fn instance_suffix(spec: &GuestSpec) -> String {
    let declared = spec.values.iter().filter(|(key, _)| is_key(key));
    let addresses: Vec<String> = declared.map(|(key, value)| format!("{key}={}", value.fingerprint())).collect();
    Fingerprint::of(addresses.join(" ")).to_string()
}

/// Whether the change gives another address to a VM that may have booted, and whose seed was not renewed for it yet.
pub fn needs_new_instance(spec: &GuestSpec, live: &LiveGuest, change: &Change) -> bool {
    let renewed_for = live.stamp.mark().and_then(|mark| mark.note(INSTANCE_SUFFIX_NOTE));
    is_key(&change.key)
        && change.cause == Cause::Manifest
        && spec.seed.as_ref().is_some_and(|seed| !seed.follows_network())
        && !live.is_being_created()
        && renewed_for != Some(&instance_suffix(spec))
}

/// A whole `meta-data` file has its own instance id, which trueup cannot change.
pub fn unrenewable(spec: &GuestSpec, live: &LiveGuest, change: &Change) -> Option<String> {
    let (seed, mark) = spec.seed.as_ref().zip(live.stamp.mark())?;
    let is_unchanged = spec.values.get(META_DATA).is_some_and(|file| file.is_applied_in(mark, META_DATA));
    let would_be_ignored = seed.has_own_meta_data() && is_unchanged && needs_new_instance(spec, live, change);
    would_be_ignored.then(|| {
        format!("cloud-init would ignore the new address; change `instance-id` in `{META_DATA}` along with it")
    })
}

/// By slot: the MACs that the guest will have once it is as declared.
fn macs(resource: &Resource, spec: &GuestSpec, live: &LiveGuest) -> BTreeMap<String, Mac> {
    let mut macs = spec.macs.clone();
    for (slot, mac) in &mut macs {
        // A NIC keeps the MAC that it has, unless the manifest gives one. A clone's is still to be replaced.
        if !live.is_being_created() && !resource.declares(&format!("nics.{slot}.mac")) {
            *mac = super::kind::mac(live, slot).unwrap_or(*mac);
        }
    }
    macs
}

/// The declared seed, with the instance id that the mark asks for and the MACs that the guest really has.
pub fn seed_for(resource: &Resource, spec: &GuestSpec, live: &LiveGuest, mark: &Mark) -> Option<Seed> {
    Some(spec.seed.as_ref()?.for_guest(macs(resource, spec, live), mark.note(INSTANCE_SUFFIX_NOTE)))
}

/// The value of a network configuration that is made from the NICs, where their MACs are not the derived ones. That is
/// so after a rename, an adoption or a change by hand.
pub fn network_config_for(resource: &Resource, spec: &GuestSpec, live: &LiveGuest) -> Option<Value> {
    let macs = macs(resource, spec, live);
    if macs == spec.macs {
        return None;
    }
    let config = spec.seed.as_ref()?.network_config(&macs)?;
    let basis = Basis::Public(Fingerprint::of(&config));
    Some(Value::Secret(Arc::new(WriteOnly { text: Secret::new(config), basis, salts: Vec::new() })))
}
