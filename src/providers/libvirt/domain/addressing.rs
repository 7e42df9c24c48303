//! Changes to a guest's static addresses.
//!
//! cloud-init configures the network only for a new instance. So a seed with other addresses gets another instance id,
//! and the addresses are in force once the guest has started with that seed.

use super::definition::{Definition, Definitions};
use super::observe::LiveDomain;
use super::spec::{Class, DeviceKey, DomainSpec};
use crate::base::document::Problem;
use crate::base::mark::Fingerprint;
use crate::base::value::NicAddress;
use crate::plan::{StaticAddress, Value};
use crate::provider::guest::addresses_on;
use crate::providers::libvirt::marks;
use crate::providers::libvirt::xml::Element;

/// In the metadata, once the addresses have changed: their fingerprint. If that is added to the instance id, a colon
/// and the `instanceId` that it is added to follow.
const RENEWAL_ENTRY: &str = "renewal";
const INSTANCE_ID: &str = "cloudInit.instanceId";
const META_DATA: &str = "cloudInit.metaData";

pub fn is_key(key: &str) -> bool {
    DeviceKey::parse(key).is_some_and(|key| key.class == Class::Nic && ["address", "gateway"].contains(&key.setting))
}

pub fn declared(spec: &DomainSpec) -> Vec<StaticAddress> {
    let of_nic = |slot: &String| {
        let key = |setting: &str| format!("nics.{slot}.{setting}");
        let network = spec.text(&key("network")).or_else(|| spec.text(&key("bridge")));
        addresses_on(network.map(str::to_owned), spec.values.get(&key("address")))
    };
    spec.macs.keys().flat_map(of_nic).collect()
}

/// Only a seed of trueup's tells what address a guest has.
pub fn in_use(live: &LiveDomain) -> Vec<StaticAddress> {
    let mut found = Vec::new();
    if live.is_running() {
        for definition in live.definitions.both() {
            for (_, slot, _) in definition.slots() {
                let Some(nic) = definition.device(Class::Nic, &slot) else { continue };
                let network = nic.get("source", "network").or_else(|| nic.get("source", "bridge"));
                let addresses = definition.seed_value(&format!("nics.{slot}.address"));
                found.extend(addresses_on(network.map(str::to_owned), addresses.as_ref()));
            }
        }
    }
    found
}

pub fn renewal(definition: &Definition) -> Option<String> {
    marks::entries(&definition.xml, RENEWAL_ENTRY).next().map(Element::text)
}

pub fn set_renewal(definition: &mut Definition, renewal: Option<String>) {
    let entry = renewal.map(|text| Element::new(RENEWAL_ENTRY).with_text(text));
    marks::set_entries(&mut definition.xml, RENEWAL_ENTRY, entry);
}

/// What is added to the instance id. A new `instanceId` makes a new instance by itself.
pub fn instance_suffix(definition: &Definition, spec: &DomainSpec) -> Option<String> {
    let renewal = renewal(definition)?;
    let (fingerprint, added_to) = renewal.split_once(':')?;
    (added_to == spec.text(INSTANCE_ID).unwrap_or_default()).then(|| fingerprint.to_owned())
}

/// Whether setting this key gives a guest that may have booted another address or gateway.
pub fn readdresses(spec: &DomainSpec, live: &LiveDomain, key: &str) -> bool {
    if !is_key(key) || spec.seed.is_none() || live.stamp.mark().is_some_and(|mark| mark.creating) {
        return false;
    }
    // A NIC that nothing configures uses DHCP.
    let dhcp = Value::text(NicAddress::Dhcp);
    let stored = &live.definitions.stored;
    let old = stored.seed_value(key);
    let is_adopted_as_it_is = !stored.remembers_seed()
        && spec.values.get(key).is_some_and(|value| marks::vouches_for(&live.stamp, key, value));
    !is_adopted_as_it_is && old.as_ref().unwrap_or(&dhcp) != spec.values.get(key).unwrap_or(&dhcp)
}

/// A whole `meta-data` file has its own instance id, which trueup cannot change.
pub fn check_renewable(spec: &DomainSpec, live: &LiveDomain) -> Result<(), Problem> {
    if spec.values.get(META_DATA).is_some_and(|file| marks::vouches_for(&live.stamp, META_DATA, file)) {
        let problem = Problem::new("cloud-init would ignore the new address, since the instance id stays the same");
        return Err(problem.hint("change `instance-id` in `cloudInit.metaData` along with it"));
    }
    Ok(())
}

/// Notes in the edited definition that its next seed has other addresses.
pub fn renew(edited: &mut Definition, spec: &DomainSpec, live: &LiveDomain, keys: &[&str]) {
    let declared = || spec.values.iter().filter(|(key, _)| is_key(key));
    // Taking back a change that never came into force makes no new instance.
    if let Some(running) = &live.definitions.running
        && running.remembers_seed()
        && keys.iter().filter(|key| is_key(key)).all(|key| running.seed_value(key).as_ref() == spec.values.get(*key))
        && declared().all(|(key, value)| running.seed_value(key).as_ref() == Some(value))
    {
        return set_renewal(edited, renewal(running));
    }
    let addresses: Vec<String> = declared().map(|(key, value)| format!("{key}={}", value.fingerprint())).collect();
    let fingerprint = Fingerprint::of(addresses.join(" "));
    let text = if keys.contains(&INSTANCE_ID) {
        fingerprint.to_string()
    } else {
        format!("{fingerprint}:{}", spec.text(INSTANCE_ID).unwrap_or_default())
    };
    set_renewal(edited, Some(text));
}

impl Definitions {
    /// The running definition, if the guest was started before its addresses last changed.
    pub fn with_old_addresses(&self) -> Option<&Definition> {
        self.running.as_ref().filter(|running| renewal(running) != renewal(&self.stored))
    }
}
