//! A network's XML: the value of each key in it, and the edit that gives a key its declared value.

use super::manifest::{Mode, NetworkManifest, Range, Reservation, Subnet};
use crate::base::document::{Problem, Scalar};
use crate::base::mark::Mark;
use crate::base::value::{Domain, Ip, Mac};
use crate::plan::Value;
use crate::providers::libvirt::marks;
use crate::providers::libvirt::rpc::{Edit, Section};
use crate::providers::libvirt::side_effects::SideEffects;
use crate::providers::libvirt::xml::Element;
use ipnet::IpNet;

/// The keys that a new definition starts with, besides reservations.
pub const KEYS: [&str; 6] = ["mode", "bridge", "cidr", "cidr6", "dhcp", "domain"];

/// In the metadata of a network with several DHCP ranges: the one that `dhcpRange` stands for.
const RANGE_ENTRY: &str = "dhcpRange";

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

fn range_of(element: &Element) -> Option<Range> {
    Some(Range { start: parsed(element, "start")?, end: parsed(element, "end")? })
}

fn ranges(network: &Element) -> impl Iterator<Item = Range> {
    dhcp_entries(network, "dhcp/range").filter_map(range_of)
}

/// The range that `dhcpRange` stands for: the declared one, else what has become of the one that was last applied,
/// else the first. `stored` is the network's stored definition, which may be `network` itself.
pub fn managed_range(network: &Element, stored: &Element, spec: &NetworkManifest) -> Option<Range> {
    if let Some(declared) = ranges(network).find(|range| spec.dhcp_range == Some(*range)) {
        return Some(declared);
    }
    let Some(applied) = marks::entries(stored, RANGE_ENTRY).next().and_then(range_of) else {
        return ranges(network).next();
    };
    let overlaps = |range: &Range| range.start <= applied.end && applied.start <= range.end;
    ranges(network).find(|range| *range == applied).or_else(|| ranges(network).find(overlaps))
}

/// A mark forgets a value as its change begins, so the range that it vouches for is written down beside it.
pub fn remember_range(stored: &mut Element, mark: &Mark) {
    let applied = ranges(stored).find(|range| Value::text(range).is_applied_in(mark, "dhcpRange"));
    if let Some(range) = applied {
        note_range(stored, range);
    }
}

fn note_range(network: &mut Element, Range { start, end }: Range) {
    let has_others = ranges(network).count() > 1;
    if has_others || marks::entries(network, RANGE_ENTRY).next().is_some() {
        let entry = Element::new(RANGE_ENTRY).with("start", start).with("end", end);
        marks::set_entries(network, RANGE_ENTRY, has_others.then_some(entry));
    }
}

/// `dhcpRange` reads as the first range here; see [`managed_range`].
pub fn read(network: &Element, key: &str) -> Option<Value> {
    let range = || ranges(network).next();
    Some(match key {
        "mode" => Value::text(
            network.find("forward").map_or("isolated", |forward| forward.attribute("mode").unwrap_or("nat")),
        ),
        "bridge" => Value::text(network.get("bridge", "name")?),
        "cidr" | "cidr6" => Value::text(subnet_of(network.elements().find(|ip| is_subnet(ip, key == "cidr6"))?)?),
        "dhcp" => Value::text(range().is_some()),
        "dhcpRange" => Value::text(range()?),
        "domain" => Value::text(Domain::from_server(network.get("domain", "name")?)),
        _ => {
            let name = key.strip_prefix("reservations.")?;
            let host = dhcp_entries(network, "dhcp/host").find(|host| host.attribute("name") == Some(name))?;
            Value::text(Reservation { mac: parsed(host, "mac")?, address: parsed(host, "ip")? })
        }
    })
}

/// The edit of one definition: the stored one, or a copy of the running one.
pub struct Editor<'a> {
    pub network: Element,
    pub effects: SideEffects,
    spec: &'a NetworkManifest,
    /// The range that `dhcpRange` stands for.
    range: Option<Range>,
}

impl<'a> Editor<'a> {
    pub fn new(network: &Element, stored: &Element, spec: &'a NetworkManifest) -> Self {
        let range = managed_range(network, stored, spec);
        Self { network: network.clone(), effects: SideEffects::default(), spec, range }
    }

    /// Gives the key its declared value. The error says why the rest of the definition forbids that.
    pub fn write(&mut self, key: &str) -> Result<(), Problem> {
        let spec = self.spec;
        match key {
            "mode" => self.write_mode(),
            "bridge" => self.write_bridge(),
            "cidr" => self.write_subnet(spec.cidr, false)?,
            "cidr6" => self.write_subnet(spec.cidr6, true)?,
            "dhcp" | "dhcpRange" if spec.serves_dhcp() => self.write_range(),
            "dhcp" | "dhcpRange" => {
                self.remove_other_ranges(|_| true);
                if let Some(dhcp) = dhcp(&mut self.network) {
                    dhcp.remove("range");
                }
            }
            "domain" => match &spec.domain {
                Some(domain) => {
                    self.network.ensure_where(|child| child.name == "domain", local_domain).set("name", domain);
                }
                None => _ = self.network.remove("domain"),
            },
            _ => {
                if let Some(name) = key.strip_prefix("reservations.") {
                    write_reservation(&mut self.network, name, spec.reservations.get(name));
                }
            }
        }
        Ok(())
    }

    fn write_bridge(&mut self) {
        if let Some(name) = &self.spec.bridge {
            self.network.ensure("bridge").set("name", name);
        }
    }

    fn write_mode(&mut self) {
        let mode = self.spec.mode.unwrap_or(Mode::Nat);
        if (mode == Mode::Bridge) != (self.network.get("forward", "mode") == Some("bridge")) {
            // The host's bridge must not become the name of one to make, nor the other way round.
            self.effects.remove_named(&mut self.network, &["bridge", "mac", "ip", "dns", "domain", "route", "mtu"]);
            self.write_bridge();
        }
        let forward = self.network.ensure("forward").set("mode", mode);
        match mode {
            Mode::Nat => {}
            Mode::Route | Mode::Bridge => self.effects.remove_named(forward, &["nat"]),
            Mode::Isolated => {
                self.effects.unset(forward, |name| name != "mode");
                self.effects.remove(forward, |_| true);
                self.network.remove("forward");
            }
        }
    }

    fn write_subnet(&mut self, subnet: Option<Subnet>, ipv6: bool) -> Result<(), Problem> {
        let Some(Subnet(net)) = subnet else {
            let count = self.network.elements().filter(|ip| is_subnet(ip, ipv6)).count();
            if count > 1 {
                self.effects.add(format!("removes all {count} `<ip>` subnets of that family"));
            }
            for ip in self.network.elements_mut().filter(|ip| is_subnet(ip, ipv6)) {
                self.effects.remove(ip, |_| true);
            }
            self.network.remove_where(|ip| is_subnet(ip, ipv6));
            return self.check_routes();
        };
        let make = || Element::new("ip").with("family", if ipv6 { "ipv6" } else { "ipv4" });
        let ip = self.network.ensure_where(|ip| is_subnet(ip, ipv6), make);
        ip.unset("netmask").set("address", net.addr()).set("prefix", net.prefix_len());
        // A reverse zone ends at a dot. libvirt would take the definition, and then fail to start the network.
        let bits_per_label = if ipv6 { 4 } else { 8 };
        if ip.attribute("localPtr") == Some("yes") && !net.prefix_len().is_multiple_of(bits_per_label) {
            let problem =
                Problem::new(format!("its `localPtr` needs a prefix length that is a multiple of {bits_per_label}"));
            return Err(problem.hint("use such a subnet, or remove `localPtr` with `virsh net-edit`"));
        }
        // libvirt refuses a range that lies outside its subnet.
        let is_outside = |range: Range| !net.contains(&range.start.0) || !net.contains(&range.end.0);
        if ipv6 {
            if let Some(dhcp) = ip.find_mut("dhcp") {
                self.effects.remove(dhcp, |entry| entry.name == "range" && range_of(entry).is_some_and(is_outside));
            }
        } else {
            self.remove_other_ranges(is_outside);
            if self.range.is_some_and(is_outside) {
                self.write_range();
                if let Some(range) = self.range.filter(|range| Some(*range) != self.spec.dhcp_range) {
                    self.effects.add(format!("moves its DHCP `<range>` to {range}"));
                }
            }
        }
        self.check_routes()
    }

    /// libvirt refuses a route whose gateway is in none of the subnets.
    fn check_routes(&self) -> Result<(), Problem> {
        let mut gateways = self.network.all("route").filter_map(|route| parsed::<Ip>(route, "gateway"));
        match gateways.find(|Ip(gateway)| !subnets(&self.network).any(|net| net.contains(gateway))) {
            Some(gateway) => {
                Err(Problem::new(format!("its route by way of {gateway} would be in none of its subnets"))
                    .hint("change or remove that route with `virsh net-edit`"))
            }
            None => Ok(()),
        }
    }

    fn remove_other_ranges(&mut self, goes: impl Fn(Range) -> bool) {
        let going: Vec<Range> =
            ranges(&self.network).filter(|range| Some(*range) != self.range && goes(*range)).collect();
        let Some(dhcp) = dhcp(&mut self.network) else { return };
        for range in going {
            dhcp.remove_where(|entry| entry.name == "range" && range_of(entry) == Some(range));
            self.effects.add(format!("removes the DHCP `<range>` {range}"));
        }
    }

    /// In place, so that it keeps its lease time.
    fn write_range(&mut self) {
        let Some(wanted) = self.spec.dhcp_range.or_else(|| self.spec.cidr?.default_range()) else { return };
        let Some(dhcp) = dhcp(&mut self.network) else { return };
        let is_managed = |entry: &Element| entry.name == "range" && range_of(entry) == self.range;
        dhcp.ensure_where(is_managed, || Element::new("range")).set("start", wanted.start).set("end", wanted.end);
        self.range = Some(wanted);
        note_range(&mut self.network, wanted);
    }
}

/// Queries for unknown names in it are not passed upstream, from where they might come back.
fn local_domain() -> Element {
    Element::new("domain").with("localOnly", "yes")
}

fn dhcp(network: &mut Element) -> Option<&mut Element> {
    Some(network.elements_mut().find(|ip| is_subnet(ip, false))?.ensure("dhcp"))
}

/// The names of the host entries that have this MAC. An entry may have no name.
pub fn hosts_with(network: &Element, mac: Mac) -> impl Iterator<Item = Option<&str>> {
    let hosts = dhcp_entries(network, "dhcp/host").filter(move |host| parsed(host, "mac") == Some(mac));
    hosts.map(|host| host.attribute("name"))
}

/// In place, so that it keeps its lease time.
fn write_reservation(network: &mut Element, name: &str, reservation: Option<&Reservation>) {
    let Some(dhcp) = dhcp(network) else { return };
    let is_named = |host: &Element| host.name == "host" && host.attribute("name") == Some(name);
    let Some(Reservation { mac, address }) = reservation else {
        dhcp.remove_where(is_named);
        return;
    };
    dhcp.remove_where(|host| host.name == "host" && !is_named(host) && parsed::<Mac>(host, "mac") == Some(*mac));
    let host = dhcp.ensure_where(is_named, || Element::new("host"));
    host.set("mac", mac.to_string().to_lowercase()).set("name", name).set("ip", address);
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
