//! Describes a network as a manifest.

use super::definition::{dhcp_entries, read};
use super::manifest::Subnet;
use super::{LiveNetwork, Network};
use crate::base::document::{Problem, Scalar};
use crate::plan::{HOLD, Value};
use crate::provider::import::Draft;
use crate::providers::libvirt::import::Site;
use serde_json::json;

const UNMANAGED: [&str; 6] = ["dns", "route", "portgroup", "bandwidth", "vlan", "mtu"];

pub fn describe(site: &mut Site, live: &LiveNetwork) -> Result<Draft, Problem> {
    let xml = &live.stored;
    let text = |key| if let Some(Value::Text(text)) = read(xml, key) { Some(text) } else { None };
    let mode = text("mode").unwrap_or_default();
    if !["nat", "route", "isolated", "bridge"].contains(&&*mode) || text("bridge").is_none() {
        return Err(Problem::new(format!("a manifest cannot express this kind of network (mode `{mode}`)")));
    }
    if live.is_transient {
        return Err(Problem::new("it is transient, and writing an ownership mark would make it persistent")
            .hint("run `virsh net-define` first"));
    }
    live.service.check_adoptable(xml.all("portgroup").any(|group| group.attribute("name") == Some(HOLD)))?;

    let mut draft = site.draft::<Network>(&live.reference.name);
    let is_default = |key: &str, value: &str| match key {
        "mode" => value == "nat",
        "bridge" => mode != "bridge" && value.starts_with("virbr"),
        _ => false,
    };
    for key in ["mode", "bridge", "cidr", "cidr6", "domain"] {
        if let Some(value) = text(key)
            && !is_default(key, &value)
        {
            draft.set(key, value);
        }
    }
    let usual = text("cidr").and_then(|cidr| Subnet::parse(&cidr).ok()?.default_range()).map(|range| range.to_string());
    match text("dhcpRange").as_ref().and_then(|range| Some((range, range.split_once(" to ")?))) {
        Some((range, _)) if Some(range) == usual.as_ref() => draft.set("dhcp", true),
        Some((_, (start, end))) => draft.set("dhcpRange", json!({"start": start, "end": end})),
        None => {}
    }
    let mut reservations = serde_json::Map::new();
    for host in dhcp_entries(xml, "dhcp/host") {
        match ["name", "mac", "ip"].map(|name| host.attribute(name)) {
            [Some(name), Some(mac), Some(address)] if !name.contains('.') && !reservations.contains_key(name) => {
                reservations.insert(name.to_owned(), json!({"mac": mac, "address": address}));
            }
            _ => draft.omit(host.to_string(), "a reservation needs a MAC, an address and a short name of its own"),
        }
    }
    if !reservations.is_empty() {
        draft.set("reservations", reservations);
    }
    if !live.service.autostarts {
        draft.set("autostart", false);
    }
    let subnets = ["cidr", "cidr6"].into_iter().filter_map(text).count();
    if xml.all("ip").count() > subnets || dhcp_entries(xml, "dhcp/range").count() > 1 {
        draft.omit("<ip>", "a manifest has one subnet of each family, and one DHCP range");
    }
    for name in UNMANAGED.into_iter().filter(|name| xml.find(name).is_some()) {
        draft.omit(format!("<{name}>"), "a manifest cannot express it");
    }
    Ok(draft)
}
