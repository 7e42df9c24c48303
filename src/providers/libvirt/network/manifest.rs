//! A network as it is written.

use super::Network;
use crate::base::document::{Problem, Scalar, scalar};
use crate::base::value::{Domain, Ip, Mac, Name};
use crate::manifest::{Claim, Lifecycle, Manifest, Resolver};
use crate::plan::Identity;
use crate::plan::{Address, Field, Value};
use crate::providers::libvirt::names::{BridgeName, HostedName, check_same_host, claim_address, hosted_name};
use crate::providers::libvirt::service;
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

/// libvirt refuses a larger DHCP range.
const MAX_RANGE: u32 = 65_535;

/// A libvirt network.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NetworkManifest {
    /// The libvirt provider. Default: the only one, or the default one.
    provider: Option<String>,
    /// The network's name on the host. Default: `metadata.name`.
    name: Option<HostedName>,
    /// In place of the other keys: plug guests into the network that already has this name, and never mark or change it.
    existing: Option<bool>,
    /// How guests reach the outside: by `nat`, by `route`, not at all (`isolated`), or through a `bridge` that the
    /// host already has. Default: `nat`.
    pub mode: Option<Mode>,
    /// In mode `bridge`, the host's bridge. Otherwise the name of the one to make. Default: libvirt picks one.
    pub bridge: Option<BridgeName>,
    /// The IPv4 subnet, as in `198.51.100.0/24`. The host takes the first address, or the one that is written.
    pub cidr: Option<Subnet>,
    /// The IPv6 subnet, which is announced to guests and never translated.
    pub cidr6: Option<Subnet>,
    /// Hand out IPv4 addresses. Default: true if there is a `dhcpRange`, else false.
    pub dhcp: Option<bool>,
    /// The addresses to hand out. Default: all that follow the host's, or all before it if it has the last.
    pub dhcp_range: Option<Range>,
    /// Fixed DHCP addresses, by host name. Those made by others are left alone.
    #[serde(default)]
    #[schemars(extend("propertyNames" = {
        "pattern": "^[A-Za-z][A-Za-z0-9-]*$",
        "patternErrorMessage": "a host name starts with a letter, and has letters, digits and hyphens"
    }))]
    pub reservations: BTreeMap<String, Reservation>,
    /// The DNS domain in which the network's own resolver serves the guests' names.
    pub domain: Option<Domain>,
    /// Start the network when the host starts. Default: true.
    pub autostart: Option<bool>,
    /// How the network is taken over, renamed and ordered.
    #[serde(default)]
    lifecycle: Lifecycle,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Mode {
    Nat,
    Route,
    Isolated,
    Bridge,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Range {
    /// The first address.
    pub start: Ip,
    /// The last address.
    pub end: Ip,
}

#[derive(Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reservation {
    /// The guest's MAC address.
    pub mac: Mac,
    /// The IPv4 address that it gets.
    pub address: Ip,
}

/// The host's address in a subnet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Subnet(pub IpNet);

impl Subnet {
    fn first_host(net: IpNet) -> Option<IpAddr> {
        net.hosts().find(|address| *address != net.network())
    }

    fn has_room_for(self, address: IpAddr) -> bool {
        self.0.contains(&address) && ![self.0.network(), self.0.addr(), self.0.broadcast()].contains(&address)
    }

    pub fn default_range(self) -> Option<Range> {
        let IpNet::V4(net) = self.0 else { return None };
        let [below, host, above] = [net.network(), net.addr(), net.broadcast()].map(Ipv4Addr::to_bits);
        let (start, end) = if host + 1 == above { (below + 1, host - 1) } else { (host + 1, above - 1) };
        let [start, end] =
            [start, end.min(start.saturating_add(MAX_RANGE - 1))].map(|bits| Ip(Ipv4Addr::from(bits).into()));
        Some(Range { start, end })
    }
}

impl Scalar for Subnet {
    const FORMAT: &'static str = "subnet";

    fn parse(text: &str) -> Result<Self, Problem> {
        let invalid = |hint| Problem::new(format!("`{text}` is not a subnet with room for guests")).hint(hint);
        let net: IpNet =
            text.trim().parse().map_err(|_| invalid("write it as in `198.51.100.0/24` or `2001:db8::/64`"))?;
        if net.prefix_len() == 0 || net.prefix_len() + 2 > net.max_prefix_len() || net.addr() == net.broadcast() {
            return Err(invalid("use one of at least four addresses, as in `198.51.100.0/24`"));
        }
        let host = if net.addr() == net.network() { Self::first_host(net).unwrap_or(net.addr()) } else { net.addr() };
        Ok(Self(IpNet::new(host, net.prefix_len()).unwrap_or(net)))
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if Self::first_host(self.0) == Some(self.0.addr()) { self.0.trunc().fmt(f) } else { self.0.fmt(f) }
    }
}

scalar!(Subnet);

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.start, self.end)
    }
}

impl fmt::Display for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} for {}", self.address, self.mac)
    }
}

pub struct NetworkSpec {
    pub name: String,
    pub written: NetworkManifest,
}

impl NetworkSpec {
    /// Whether libvirt makes a bridge of this name when it starts the network.
    pub fn makes_bridge(&self, name: &str) -> bool {
        let is_named = self.written.bridge.as_ref().is_some_and(|bridge| bridge.to_string() == name);
        is_named && self.written.mode != Some(Mode::Bridge)
    }
}

/// The network that the manifest of the object at `from` names.
pub fn refer_to_network(resolver: &mut Resolver, pointer: &str, name: &Name, from: &Address) -> Option<Address> {
    let network = resolver.refer::<NetworkManifest>(pointer, name)?;
    let provider = resolver.find_provider::<Network>(network.provider.as_deref()).unwrap_or_default();
    let address = Address::of::<Network>(&provider, &hosted_name(network.name.as_ref(), name));
    check_same_host(resolver, pointer, from, &address);
    Some(address)
}

impl NetworkManifest {
    pub fn serves_dhcp(&self) -> bool {
        self.dhcp.unwrap_or(self.dhcp_range.is_some())
    }

    /// A network that trueup did not make may have DHCP that the manifest does not mention.
    pub fn may_lease(&self) -> bool {
        let is_foreign = self.lifecycle.adopts() || self.existing == Some(true);
        self.serves_dhcp() || !self.reservations.is_empty() || self.dhcp.is_none() && is_foreign
    }

    fn check_mode(&self, resolver: &mut Resolver) {
        let mode = self.mode.unwrap_or(Mode::Nat);
        let dhcp_keys = [("dhcp", self.serves_dhcp()), ("reservations", !self.reservations.is_empty())];
        if mode == Mode::Bridge {
            if self.bridge.is_none() {
                resolver.missing(
                    "/mode",
                    Problem::new("the network names no `bridge`").hint("add the host's, as in `bridge: br0`"),
                );
            }
            let own =
                [("cidr", self.cidr.is_some()), ("cidr6", self.cidr6.is_some()), ("domain", self.domain.is_some())];
            for (key, _) in own.into_iter().chain(dhcp_keys).filter(|(_, is_set)| *is_set) {
                let problem =
                    Problem::new(format!("a bridged network has no addresses of its own, so it takes no `{key}`"));
                resolver.error(&format!("/{key}"), problem.hint("remove it; the guests use the LAN's DHCP and DNS"));
            }
        } else if self.cidr.is_none() {
            let needs_subnet = mode != Mode::Isolated && self.cidr6.is_none() && !self.lifecycle.adopts();
            if needs_subnet || dhcp_keys.iter().any(|(_, is_set)| *is_set) {
                resolver.missing(
                    "",
                    Problem::new("the network has no `cidr`").hint("add one, as in `cidr: 198.51.100.0/24`"),
                );
            }
        }
        if self.dhcp == Some(false) && self.dhcp_range.is_some() {
            resolver
                .error("/dhcpRange", Problem::new("there is a `dhcpRange`, but `dhcp` is false").hint("remove one"));
        }
    }

    fn check_addresses(&self, resolver: &mut Resolver, address: &Address) {
        for (key, other, subnet) in [("cidr", "cidr6", self.cidr), ("cidr6", "cidr", self.cidr6)] {
            let Some(Subnet(net)) = subnet else { continue };
            if net.addr().is_ipv4() != (key == "cidr") {
                return resolver.error(
                    &format!("/{key}"),
                    Problem::new(format!("{net} is of the other IP version")).hint(format!("put it under `{other}`")),
                );
            }
            resolver.claim(
                &format!("/{key}"),
                Claim::new(&*address.provider, format!("the subnet {}", net.trunc())),
                "give each network its own",
            );
        }
        let Some(subnet) = self.cidr else { return };
        let check_room = |resolver: &mut Resolver, pointer: &str, Ip(wanted)| {
            if !subnet.has_room_for(wanted) {
                let hint = format!("use an address inside it other than the host's, {}", subnet.0.addr());
                resolver.error(pointer, Problem::new(format!("no guest in {subnet} can have {wanted}")).hint(hint));
            }
        };
        if let Some(Range { start, end }) = self.dhcp_range {
            check_room(resolver, "/dhcpRange/start", start);
            check_room(resolver, "/dhcpRange/end", end);
            if start > end {
                resolver.error(
                    "/dhcpRange",
                    Problem::new("the range ends before it starts").hint("swap `start` and `end`"),
                );
            }
        }
        let scope = format!("reservations of {}", resolver.id());
        for (name, reservation) in &self.reservations {
            let pointer = format!("/reservations/{name}");
            check_room(resolver, &format!("{pointer}/address"), reservation.address);
            for what in [Identity::Mac(reservation.mac).to_string(), format!("the address {}", reservation.address)] {
                resolver.claim(&pointer, Claim::new(&scope, what), "reserve each only once");
            }
        }
    }

    fn fields(&self) -> Vec<Field> {
        let dhcp = self.dhcp.or(self.dhcp_range.map(|_| true));
        let single = [
            ("mode", self.mode.map(Value::text)),
            ("bridge", self.bridge.as_ref().map(Value::text)),
            ("cidr", self.cidr.map(Value::text)),
            ("cidr6", self.cidr6.map(Value::text)),
            ("dhcp", dhcp.map(Value::text)),
            ("dhcpRange", self.dhcp_range.map(Value::text)),
            ("domain", self.domain.as_ref().map(Value::text)),
        ];
        let reservations =
            self.reservations.iter().map(|(name, held)| Field::new(format!("reservations.{name}"), Value::text(held)));
        let single = single.into_iter().filter_map(|(key, value)| Some(Field::new(key, value?)));
        single.chain(reservations).chain(service::fields(self.autostart)).collect()
    }
}

impl Manifest for NetworkManifest {
    const KIND: &'static str = "LibvirtNetwork";

    fn resolve(&self, resolver: &mut Resolver) {
        let name = hosted_name(self.name.as_ref(), resolver.name());
        let address = claim_address::<Network>(resolver, self.provider.as_deref(), &name);
        if self.existing == Some(true) {
            return service::refuse_changes(resolver, &self.fields());
        }
        self.check_mode(resolver);
        self.check_addresses(resolver, &address);
        resolver.declare(resolver.resource::<Network>(
            address,
            NetworkSpec { name, written: self.clone() },
            self.fields(),
        ));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_range_leaves_out_the_host_and_stays_within_libvirts_limit() {
        for (subnet, range) in [
            ("198.51.100.0/24", "198.51.100.2 to 198.51.100.254"),
            ("198.51.100.254/24", "198.51.100.1 to 198.51.100.253"),
            ("198.51.100.4/30", "198.51.100.6 to 198.51.100.6"),
            ("198.18.0.0/15", "198.18.0.2 to 198.19.0.0"),
        ] {
            let parsed = Subnet::parse(subnet).unwrap();
            assert_eq!(
                (parsed.to_string().as_str(), parsed.default_range().unwrap().to_string().as_str()),
                (subnet, range)
            );
        }
    }

    #[test]
    fn a_fuzzed_subnet_reads_back_and_has_room_for_its_default_range() {
        crate::base::fuzz::text(3000, &["198.51.100.0/24", "192.0.2.254/30", "192.0.2.7/2", "2001:db8::/64"], |text| {
            let Ok(subnet) = Subnet::parse(text) else { return false };
            assert!(Subnet::parse(&subnet.to_string()).is_ok_and(|again| again == subnet));
            if let Some(Range { start: Ip(start), end: Ip(end) }) = subnet.default_range() {
                assert!(start <= end && subnet.has_room_for(start) && subnet.has_room_for(end));
                assert!(!(start..=end).contains(&subnet.0.addr()));
            }
            true
        });
    }
}
