//! A network's XML: the value of each key in it, and the edit that gives a key its declared value.

use super::manifest::{Mode, NetworkManifest, Range, Reservation, Subnet};
use crate::document::Scalar;
use crate::plan::Value;
use crate::provider::libvirt::rpc::{Edit, Section};
use crate::provider::libvirt::xml::Element;
use crate::value::{Domain, Ip, Mac};
use ipnet::IpNet;

/// The keys that a new definition starts with, besides reservations.
pub const KEYS: [&str; 6] = ["mode", "bridge", "cidr", "cidr6", "dhcp", "domain"];

pub fn is_dhcp_key(key: &str) -> bool {
    key.starts_with("dhcp") || key.starts_with("reservations.")
}

fn is_subnet(element: &Element, ipv6: bool) -> bool {
    element.name == "ip" && (element.attribute("family") == Some("ipv6")) == ipv6
}

fn subnet_of(ip: &Element) -> Option<Subnet> {
    let address = ip.attribute("address")?.parse().ok()?;
    match ip.attribute("netmask") {
        Some(mask) => IpNet::with_netmask(address, mask.parse().ok()?).ok(),
        None => IpNet::new(address, ip.attribute("prefix")?.parse().ok()?).ok(),
    }
    .map(Subnet)
}

pub fn subnets(network: &Element) -> impl Iterator<Item = IpNet> {
    network.all("ip").filter_map(subnet_of).map(|subnet| subnet.0.trunc())
}

/// The ranges or hosts of the first IPv4 subnet.
pub fn dhcp_entries<'a>(network: &'a Element, path: &'a str) -> impl Iterator<Item = &'a Element> {
    network.elements().find(|ip| is_subnet(ip, false)).into_iter().flat_map(move |ip| ip.all(path))
}

fn parsed<T: Scalar>(element: &Element, attribute: &str) -> Option<T> {
    T::parse(element.attribute(attribute)?).ok()
}

pub fn read(network: &Element, key: &str) -> Option<Value> {
    let range = || dhcp_entries(network, "dhcp/range").next();
    Some(match key {
        "mode" => Value::text(
            network.find("forward").map_or("isolated", |forward| forward.attribute("mode").unwrap_or("nat")),
        ),
        "bridge" => Value::text(network.get("bridge", "name")?),
        "cidr" | "cidr6" => Value::text(subnet_of(network.elements().find(|ip| is_subnet(ip, key == "cidr6"))?)?),
        "dhcp" => Value::text(range().is_some()),
        "dhcpRange" => Value::text(Range { start: parsed(range()?, "start")?, end: parsed(range()?, "end")? }),
        "domain" => Value::text(Domain::from_server(network.get("domain", "name")?)),
        _ => {
            let name = key.strip_prefix("reservations.")?;
            let host = dhcp_entries(network, "dhcp/host").find(|host| host.attribute("name") == Some(name))?;
            Value::text(Reservation { mac: parsed(host, "mac")?, address: parsed(host, "ip")? })
        }
    })
}

pub fn write(network: &mut Element, spec: &NetworkManifest, key: &str) {
    match key {
        "mode" => write_mode(network, spec),
        "bridge" => {
            if let Some(name) = &spec.bridge {
                network.ensure("bridge").set("name", name);
            }
        }
        "cidr" | "cidr6" => {
            let ipv6 = key == "cidr6";
            let Some(Subnet(net)) = (if ipv6 { spec.cidr6 } else { spec.cidr }) else {
                network.remove_where(|ip| is_subnet(ip, ipv6));
                return;
            };
            let make = || Element::new("ip").with("family", if ipv6 { "ipv6" } else { "ipv4" });
            network
                .ensure_where(|ip| is_subnet(ip, ipv6), make)
                .unset("netmask")
                .set("address", net.addr())
                .set("prefix", net.prefix_len());
            let lies_inside = |range: &Element| {
                ["start", "end"].iter().all(|end| parsed(range, end).is_some_and(|Ip(end)| net.contains(&end)))
            };
            if !ipv6 && !dhcp_entries(network, "dhcp/range").all(lies_inside) {
                write_range(network, spec.dhcp_range.or_else(|| Subnet(net).default_range()));
            }
        }
        "dhcp" | "dhcpRange" => {
            write_range(network, spec.dhcp_range.or_else(|| spec.cidr?.default_range()).filter(|_| spec.serves_dhcp()));
        }
        "domain" => match &spec.domain {
            Some(domain) => _ = network.ensure_where(|child| child.name == "domain", local_domain).set("name", domain),
            None => _ = network.remove("domain"),
        },
        _ => key
            .strip_prefix("reservations.")
            .into_iter()
            .for_each(|name| write_reservation(network, name, spec.reservations.get(name))),
    }
}

/// Queries for unknown names in it are not passed upstream, from where they might come back.
fn local_domain() -> Element {
    Element::new("domain").with("localOnly", "yes")
}

fn write_mode(network: &mut Element, spec: &NetworkManifest) {
    let mode = spec.mode.unwrap_or(Mode::Nat);
    // The host's bridge must not become the name of one to make, nor the other way round.
    if (mode == Mode::Bridge) != (network.get("forward", "mode") == Some("bridge")) {
        network.remove_where(|child| {
            ["bridge", "mac", "ip", "dns", "domain", "route", "mtu"].contains(&child.name.as_str())
        });
        write(network, spec, "bridge");
    }
    match mode {
        Mode::Isolated => _ = network.remove("forward"),
        Mode::Nat => _ = network.ensure("forward").set("mode", mode),
        Mode::Route | Mode::Bridge => _ = network.ensure("forward").set("mode", mode).remove("nat"),
    }
}

fn dhcp(network: &mut Element) -> Option<&mut Element> {
    Some(network.elements_mut().find(|ip| is_subnet(ip, false))?.ensure("dhcp"))
}

fn write_range(network: &mut Element, range: Option<Range>) {
    let Some(dhcp) = dhcp(network) else { return };
    dhcp.remove("range");
    range
        .into_iter()
        .for_each(|Range { start, end }| dhcp.push(Element::new("range").with("start", start).with("end", end)));
}

/// The names of the host entries that have this MAC. An entry may have no name.
pub fn hosts_with(network: &Element, mac: Mac) -> impl Iterator<Item = Option<&str>> {
    let hosts = dhcp_entries(network, "dhcp/host").filter(move |host| parsed(host, "mac") == Some(mac));
    hosts.map(|host| host.attribute("name"))
}

fn write_reservation(network: &mut Element, name: &str, reservation: Option<&Reservation>) {
    let Some(dhcp) = dhcp(network) else { return };
    let has_same_mac =
        |host: &Element| reservation.is_some_and(|wanted| parsed::<Mac>(host, "mac") == Some(wanted.mac));
    dhcp.remove_where(|host| host.name == "host" && (host.attribute("name") == Some(name) || has_same_mac(host)));
    if let Some(Reservation { mac, address }) = reservation {
        dhcp.push(
            Element::new("host").with("mac", mac.to_string().to_lowercase()).with("name", name).with("ip", address),
        );
    }
}

/// What turns the DHCP entries of one definition into those of another, deletions first.
pub fn dhcp_edits(from: &Element, to: &Element) -> Vec<(Edit, Section, Element)> {
    let mut edits = Vec::new();
    for (edit, these, those) in [(Edit::Delete, from, to), (Edit::Add, to, from)] {
        for (section, path) in [(Section::DhcpRange, "dhcp/range"), (Section::DhcpHost, "dhcp/host")] {
            let only_here =
                dhcp_entries(these, path).filter(|entry| dhcp_entries(those, path).all(|other| other != *entry));
            edits.extend(only_here.map(|entry| (edit, section, entry.clone())));
        }
    }
    edits
}
