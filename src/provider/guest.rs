//! What guests have in common, whichever provider runs them.

use crate::base::document::{Problem, Scalar, choices, scalar};
use crate::base::mark::{Mark, Stamp};
use crate::base::value::{Domain, Ip, Mac, NicAddress, Size};
use crate::manifest::{
    Claim, GuestDns, GuestLayout, GuestLifecycle, Lease, PublishedGuest, Resolver, Restart, WhenMissing,
};
use crate::plan::rollout::{Aspect, GuestRules};
use crate::plan::{Address, Identity, Kind, Observation, Resource, StaticAddress, Value, World};
use base64::Engine;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::IpAddr;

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
}

impl GuestLifecycle {
    pub fn apply_to(&self, resource: &mut Resource, traits: Traits) {
        if self.stop_on_destroy == Some(true) {
            resource.notes.push((STOP_ON_DESTROY_NOTE, "1".into()));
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

/// One line of `authorized_keys`.
#[derive(Clone, Debug)]
pub struct SshKey {
    /// With single blanks, which is the form that is compared.
    tidied: String,
    written: String,
}

impl SshKey {
    /// Blanks matter inside an option such as `command="..."`.
    pub fn as_written(&self) -> &str {
        &self.written
    }
}

impl Scalar for SshKey {
    const FORMAT: &'static str = "ssh-public-key";

    fn parse(text: &str) -> Result<Self, Problem> {
        if crate::base::private_keys::is_in(text) {
            return Err(Problem::new("this is a private key; if it was committed, replace it")
                .hint("paste the line from the `.pub` file beside it, as in `ssh-ed25519 AAAA... name`"));
        }
        let words: Vec<&str> = text.split_whitespace().collect();
        // The encoded part starts with the key's type, after that name's length.
        let is_key = |pair: &[&str]| {
            let bytes = base64::engine::general_purpose::STANDARD.decode(pair[1]).unwrap_or_default();
            bytes.len() >= 51 && bytes[4..].starts_with(pair[0].as_bytes())
        };
        if text.trim().contains('\n') || !words.windows(2).any(is_key) {
            return Err(Problem::new("this is not one SSH public key")
                .hint("paste the line from a `.pub` file, as in `ssh-ed25519 AAAA... name`"));
        }
        Ok(Self { tidied: words.join(" "), written: text.trim().to_owned() })
    }
}

impl fmt::Display for SshKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.tidied)
    }
}

scalar!(SshKey);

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
    configured
        .into_iter()
        .flat_map(static_addresses)
        .next()
        .or_else(|| seen.filter(is_reachable).min_by_key(IpAddr::is_ipv6))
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
}

impl Addressing<'_> {
    /// Checks and claims. `pointer` leads to the NIC.
    pub fn check(&self, resolver: &mut Resolver, pointer: &str) {
        let one_per_family =
            |what| Problem::new(format!("a NIC takes one {what} of each family")).hint("remove one, or add a NIC");
        for (index, address) in self.addresses.iter().enumerate() {
            let pointer = format!("{pointer}/address/{index}");
            if self.addresses[..index].iter().any(|earlier| earlier.is_ipv4() == address.is_ipv4()) {
                resolver.error(&pointer, one_per_family("address"));
            } else if let Some(net) = address.fixed() {
                resolver.claim(
                    &pointer,
                    Claim::new(&self.network, Identity::Address(net.addr()).to_string()),
                    "give each guest its own address",
                );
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
                    Problem::new(format!("the gateway {gateway} has no static address of its family beside it"))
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
                Some(net) => resolver.error(
                    &pointer,
                    Problem::new(format!("the gateway {gateway} lies outside the subnet {}", net.trunc()))
                        .hint("use a gateway in the subnet, or correct the address or its prefix length"),
                ),
            }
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
