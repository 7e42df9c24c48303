//! What guests have in common, whichever provider runs them.

use crate::base::document::{Problem, Scalar, choices};
use crate::base::mark::{Mark, Stamp};
use crate::base::value::{Domain, Ip, Mac, NicAddress, Size};
use crate::manifest::{
    Claim, GuestDns, GuestLayout, GuestLifecycle, Lease, PublishedGuest, Resolver, Restart, RolloutSpec, WhenMissing,
};
use crate::plan::rollout::{Aspect, BACKUP_TO_NOTE, GuestRules};
use crate::plan::{Address, Identity, Kind, Observation, Resource, StaticAddress, Value, View, World};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

/// Every kind of guest has these keys in the same places, so that one `Cluster` format serves them all.
pub const LAYOUT: GuestLayout = GuestLayout {
    id: "vmid",
    host: "host",
    hosts: "hosts",
    nics: "nics",
    first_nic: "net0",
    nic_address: "address",
    nic_mac: "mac",
};

/// In a guest's mark, since the manifest is gone by the time that it matters.
const STOP_ON_DESTROY_NOTE: &str = "stop";
const POWER: &str = "power";

/// Whether a guest that is to be destroyed loses its power, rather than being asked to shut down.
pub fn cuts_power(stamp: &Stamp) -> bool {
    stamp.mark().is_some_and(|mark| mark.note(STOP_ON_DESTROY_NOTE).is_some())
}

pub trait Guest: Kind {
    /// The addresses that the NIC in this slot was seen to have.
    fn lease(inventory: &Self::Inventory, live: &Self::Live, slot: &str) -> Lease;
}

/// Declares the records for a guest's `dns` key. `addresses` are those declared for [`GuestDns::nic`].
pub fn publish<G: Guest>(
    resolver: &mut Resolver,
    dns: &GuestDns,
    address: &Address,
    hostname: &Domain,
    addresses: &[NicAddress],
) {
    resolver.publish(dns, &PublishedGuest { address, hostname, addresses, lease: lease_of::<G> });
}

fn lease_of<G: Guest>(world: &World, guest: &Address, slot: &str) -> Lease {
    match (world.find::<G>(guest), world.inventory::<G>(&guest.provider)) {
        (Observation::Present(live), Ok(inventory)) => G::lease(inventory, live, slot),
        _ => Lease { why_not: "the guest has not been seen".into(), ..Lease::default() },
    }
}

/// What a provider knows of a guest that rollouts need.
pub struct Traits<'a> {
    pub hostname: String,
    /// Of its first NIC.
    pub addresses: Option<&'a Value>,
    pub should_run: bool,
    pub source: Option<String>,
    pub rollout: Option<&'a RolloutSpec>,
}

impl GuestLifecycle {
    pub fn apply_to(&self, resolver: &mut Resolver, resource: &mut Resource, traits: Traits) {
        for (index, command) in self.hooks.created.0.iter().enumerate() {
            resolver.check_command(&format!("/lifecycle/hooks/created/{index}"), command);
        }
        let field = |key: &str| resource.fields.iter().find(|field| field.key == key).map(|field| &field.value);
        let tags = if let Some(Value::Set(tags)) = field("tags") { tags.clone() } else { Vec::new() };
        let user = if let Some(Value::Text(user)) = field("cloudInit.user") { Some(user.clone()) } else { None };
        if self.stop_on_destroy == Some(true) {
            resource.notes.push((STOP_ON_DESTROY_NOTE, "1".into()));
        }
        if let Some(backup) = &self.backup {
            resource.notes.push((BACKUP_TO_NOTE, backup.target().to_owned()));
        }
        resource.guest = Some(Box::new(GuestRules {
            generation: self.generation.unwrap_or(0),
            has_own_generation: false,
            is_disposable: self.when_missing == Some(WhenMissing::Recreate),
            restarts: self.restart.map(|restart| restart == Restart::Auto),
            hostname: traits.hostname,
            address: own_address(traits.addresses, std::iter::empty()),
            should_run: traits.should_run,
            source: traits.source,
            place: None,
            own_rules: traits.rollout.map(|rollout| rollout.of_guest(resolver)),
            created_hooks: self.hooks.created.0.clone(),
            tags,
            user,
        }));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Power {
    Running,
    Stopped,
}

impl fmt::Display for Power {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Running { "running" } else { "stopped" })
    }
}

choices! {
    NicModel { Virtio = "virtio", E1000 = "e1000", E1000e = "e1000e", Vmxnet3 = "vmxnet3", Rtl8139 = "rtl8139" }
}

/// Every provider names these fields of a guest alike.
pub fn aspect(key: &str) -> Aspect {
    match key.split('.').collect::<Vec<_>>()[..] {
        [POWER] => Aspect::Power,
        ["host"] => Aspect::Host,
        ["nics", _] => Aspect::Nic,
        ["nics", _, "bridge" | "network" | "vlan" | "mtu" | "model" | "mac" | "firewall" | "name"] => Aspect::Link,
        ["nics", _, "address"] => Aspect::Address,
        ["nics", _, "gateway"] => Aspect::Gateway,
        [_, .., "size"] => Aspect::DiskSize,
        _ => Aspect::Other,
    }
}

/// The [`crate::plan::rollout::Machine::sizes`] of its processors and its memory.
pub fn sizes<G: Kind>(spec: &G::Spec, live: &G::Live) -> Vec<(String, String)> {
    let read = |key: &str| match G::read(spec, live, key, View::InForce)? {
        Value::Text(size) => Some((key.to_owned(), size)),
        _ => None,
    };
    ["cpu.sockets", "cpu.cores", "memory"].into_iter().filter_map(read).collect()
}

/// See [`crate::plan::rollout::Machine::was_to_stop`].
pub fn was_to_stop(mark: &Mark) -> bool {
    mark.keys.contains_key(POWER) && !Value::text(Power::Running).is_applied_in(mark, POWER)
}

/// The static ones in a field that lists addresses, as in `192.0.2.1/24, dhcp6`.
pub fn address_identities(value: &Value) -> Vec<Identity> {
    static_addresses(value).map(Identity::Address).collect()
}

/// The static addresses in a NIC's field, on the network that it is attached to.
pub fn addresses_on(network: Option<String>, value: Option<&Value>) -> Vec<StaticAddress> {
    value.into_iter().flat_map(static_addresses).map(|ip| StaticAddress { ip, network: network.clone() }).collect()
}

fn static_addresses(value: &Value) -> impl Iterator<Item = IpAddr> {
    let list = if let Value::Text(list) = value { list.as_str() } else { "" };
    list.split(", ").filter_map(|text| Some(NicAddress::parse(text).ok()?.fixed()?.addr()))
}

/// Of slots such as `net2` and `net10`, the one with the lowest number.
pub fn first_slot<S: AsRef<str> + Ord>(slots: impl Iterator<Item = S>) -> Option<S> {
    slots.map(|slot| (slot.as_ref().len(), slot)).min().map(|(_, slot)| slot)
}

/// Where a NIC is reached: at its static address, or else at the first that it was seen with, IPv4 before IPv6.
pub fn own_address(configured: Option<&Value>, seen: impl Iterator<Item = IpAddr>) -> Option<IpAddr> {
    own_addresses(configured, seen).first().copied()
}

/// One for each family. Any further ones that it was seen with, such as a cluster's virtual address, come and go.
pub fn own_addresses(configured: Option<&Value>, seen: impl Iterator<Item = IpAddr>) -> Vec<IpAddr> {
    let mut addresses: Vec<IpAddr> = configured.into_iter().flat_map(static_addresses).collect();
    let mut seen: Vec<IpAddr> = seen.filter(is_reachable).collect();
    seen.sort_by_key(IpAddr::is_ipv6);
    for address in seen {
        if addresses.iter().all(|known| known.is_ipv6() != address.is_ipv6()) {
            addresses.push(address);
        }
    }
    addresses
}

/// Slots such as `net2` and `net10` by their numbers.
pub fn in_order<S: AsRef<str> + Ord>(slots: impl Iterator<Item = S>) -> Vec<S> {
    let mut slots: Vec<S> = slots.collect();
    slots.sort_by(|one, other| (one.as_ref().len(), one).cmp(&(other.as_ref().len(), other)));
    slots
}

/// See [`crate::plan::rollout::Machine::why_no_address`].
pub fn why_no_address<G: Guest>(
    inventory: &G::Inventory,
    live: &G::Live,
    slot: Option<&str>,
) -> (String, Option<Duration>) {
    let lease = slot.map(|slot| G::lease(inventory, live, slot));
    lease.map_or(("it has no NIC".into(), None), |lease| (lease.why_not, lease.patience))
}

pub fn is_reachable(address: &IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => !address.is_link_local() && !address.is_loopback(),
        IpAddr::V6(address) => !address.is_unicast_link_local() && !address.is_loopback(),
    }
}

/// As in `a, b and c`.
pub fn in_words(mut things: Vec<String>) -> Option<String> {
    let last = things.pop()?;
    Some(if things.is_empty() { last } else { format!("{} and {last}", things.join(", ")) })
}

pub fn check_host_name(resolver: &mut Resolver, pointer: &str, name: &Domain) {
    if !name.is_host_name() {
        let problem = Problem::new(format!("`{name}` cannot be a guest's name"))
            .hint("use letters, digits, dots and inner hyphens");
        resolver.error(pointer, problem);
    }
}

/// `is_known` says whether the guest has a device in that slot.
pub fn check_boot_order(resolver: &mut Resolver, order: &[impl ToString], is_known: impl Fn(&str) -> bool) {
    let mut listed = std::collections::HashSet::new();
    for (index, slot) in order.iter().map(ToString::to_string).enumerate() {
        let pointer = format!("/bootOrder/{index}");
        if !listed.insert(slot.clone()) {
            resolver.error(&pointer, Problem::new(format!("`{slot}` is listed twice")).hint("remove one"));
        } else if !is_known(&slot) {
            let problem = Problem::new(format!("the guest has no device `{slot}`"));
            resolver.missing(&pointer, problem.hint("name slots of its `disks`, `cdroms` and `nics`"));
        }
    }
}

/// `what` is as in `the disk scsi0`.
pub fn refuse_shrinking(what: &str, from: Size, to: Size) -> Option<Problem> {
    (to < from).then(|| {
        Problem::new(format!("{what} has {from} and cannot shrink to {to}"))
            .hint(format!("set its `size` to at least {from}"))
    })
}

/// One NIC's part in a network.
pub struct Addressing<'a> {
    pub addresses: &'a [NicAddress],
    pub gateways: &'a [Ip],
    pub mac: Option<Mac>,
    /// Addresses clash only within one network.
    pub network: String,
    /// The host's bridge, if it is on one and says which. Two of those may or may not lead to one network.
    pub bridge: Option<String>,
}

impl Addressing<'_> {
    /// Checks and claims. `pointer` leads to the NIC.
    pub fn check(&self, resolver: &mut Resolver, pointer: &str) {
        let one_per_family = |what| {
            Problem::new(format!("a NIC takes at most one {what} for IPv4 and one for IPv6"))
                .hint("remove one, or add a NIC")
        };
        for (index, address) in self.addresses.iter().enumerate() {
            let pointer = format!("{pointer}/address/{index}");
            if self.addresses[..index].iter().any(|earlier| earlier.is_ipv4() == address.is_ipv4()) {
                resolver.error(&pointer, one_per_family("address"));
            } else if let Some(net) = address.fixed() {
                self.claim(resolver, &pointer, net.addr());
            }
        }
        if let Some(mac) = self.mac {
            resolver.claim(
                &format!("{pointer}/mac"),
                Claim::new("", Identity::Mac(mac).to_string()),
                "give each NIC its own, or leave `mac` out",
            );
        }
        for (index, Ip(gateway)) in self.gateways.iter().enumerate() {
            let pointer = format!("{pointer}/gateway/{index}");
            let subnet = self
                .addresses
                .iter()
                .filter_map(|address| address.fixed())
                .find(|net| net.addr().is_ipv4() == gateway.is_ipv4());
            let is_link_local = matches!(gateway, IpAddr::V6(gateway) if gateway.is_unicast_link_local());
            match subnet {
                _ if self.gateways[..index].iter().any(|earlier| earlier.0.is_ipv4() == gateway.is_ipv4()) => {
                    resolver.error(&pointer, one_per_family("gateway"));
                }
                None => resolver.missing(
                    &pointer,
                    Problem::new(format!(
                        "the NIC has the gateway {gateway}, but no static address of the same IP version"
                    ))
                    .hint("give the NIC one, or unset `gateway`"),
                ),
                Some(net) if net.addr() == *gateway => {
                    resolver.error(
                        &pointer,
                        Problem::new(format!("the gateway {gateway} is a guest's own address"))
                            .hint("change one of them"),
                    );
                }
                // A host route has no subnet; its gateway is reached on the link.
                Some(net) if net.contains(gateway) || is_link_local || net.prefix_len() == net.max_prefix_len() => {}
                Some(net) => resolver.warn(
                    &pointer,
                    Problem::new(format!("the gateway {gateway} lies outside the subnet {}", net.trunc())).hint(
                        "trueup assumes that it is on the same link, as it is at some hosting providers; if it \
                         is not, correct the gateway or the address",
                    ),
                ),
            }
        }
    }

    fn claim(&self, resolver: &mut Resolver, pointer: &str, address: IpAddr) {
        let claim = |scope: &str| Claim::new(scope, Identity::Address(address).to_string());
        let hint = "give each guest its own address";
        // A NIC that takes its bridge from a template may be on any of them.
        let on_any_bridge = Claim { shared_for: self.bridge.is_some().then_some("bridges"), ..claim(&self.network) };
        if resolver.claim(pointer, on_any_bridge, hint)
            && let Some(bridge) = &self.bridge
            && resolver.claim(pointer, claim(&format!("{} on {bridge}", self.network)), hint)
        {
            resolver.warn_if_repeated(
                pointer,
                claim(&self.network),
                "that works only if their bridges lead to separate networks",
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_that_a_guest_gave_itself_is_no_lease() {
        let among = |seen: &[&str]| own_address(None, seen.iter().map(|address| address.parse().unwrap()));
        assert_eq!(among(&["169.254.7.7", "fe80::7", "127.0.0.1", "::1"]), None);
        assert_eq!(among(&["169.254.7.7", "2001:db8::7", "192.0.2.7"]), "192.0.2.7".parse().ok());
    }
}
