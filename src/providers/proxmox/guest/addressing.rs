//! A guest's static addresses, as declared and as in force.
//!
//! A container takes a new address at once. A VM gets it from cloud-init when it next starts, although Proxmox does not
//! list the change as pending. It lists it under `GET .../cloudinit`, until the cloud-init drive is rebuilt. A VM with
//! a seed of its own data has no such list, and takes a new address only as a new instance.

use super::super::inventory::{ConfigRow, LiveGuest};
use super::super::properties::family;
use super::binding::binding;
use super::{Device, Group, GuestSpec, GuestType};
use crate::base::mark::{Fingerprint, Mark};
use crate::plan::rollout::INSTANCE_SUFFIX_NOTE;
use crate::plan::{Cause, Change, StaticAddress, Value, View};
use crate::provider::guest::addresses_on;
use std::collections::BTreeMap;

/// Stands for an `ipconfigN` that was deleted, of which Proxmox does not give the old value.
const UNTOLD: &str = "ip=unknown";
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

/// Whether Proxmox keeps track of the addresses that the VM started with. With `hotplug: cloudinit` it rebuilds the
/// drive at every change, and so forgets them.
pub fn is_tracked(spec: &GuestSpec, live: &LiveGuest) -> bool {
    live.guest_type == GuestType::Container || spec.seed.is_none() && !live.hot_plugs("cloudinit")
}

/// Whether the VM may run with other addresses than it is configured with, so that asking is worth a request.
/// The mark has the fingerprint of an address only once that was seen to be in force.
pub fn may_be_outdated(spec: &GuestSpec, live: &LiveGuest) -> bool {
    let marked = live.stamp.mark().map(|mark| &mark.keys);
    let is_vouched_for = |key: &String| {
        let applied = marked.and_then(|keys| keys.get(key)).copied().flatten();
        applied.is_some() && applied == read(live, key, View::Configured).map(|value| value.fingerprint())
    };
    let keys = spec.values.keys().chain(marked.into_iter().flat_map(|keys| keys.keys()));
    live.running
        && keys.filter(|key| is_key(key)).any(|key| !is_vouched_for(key))
        && live.has_cloud_init_drive(View::InForce)
}

/// See [`LiveGuest::started_with`].
pub fn started_with(rows: Vec<ConfigRow>) -> BTreeMap<String, Option<String>> {
    let mut former = BTreeMap::new();
    for row in rows.into_iter().filter(|row| family(&row.key) == "ipconfig") {
        if row.pending.is_some() {
            former.insert(row.key, row.value.map(|value| value.0));
        } else if row.delete.is_some() {
            former.insert(row.key, Some(row.value.map_or(UNTOLD.to_owned(), |value| value.0)));
        }
    }
    former
}

/// Takes the fingerprints of changing addresses out of the mark, which matters where drift is corrected: the mark has
/// the right ones already. Says whether the guest is left with an address that is not in force.
pub fn note_outstanding(spec: &GuestSpec, live: &LiveGuest, changes: &[&Change], mark: &mut Mark) -> bool {
    let mut is_outstanding = !live.started_with.is_empty();
    for change in changes.iter().filter(|change| awaits_restart(spec, live, &change.key)) {
        is_outstanding = true;
        if let Some(applied) = mark.keys.get_mut(&change.key) {
            *applied = None;
        }
    }
    is_outstanding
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
        && spec.seed.is_some()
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
