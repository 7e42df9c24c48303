//! `/cluster/sdn/vnets/{vnet}/subnets`. No address is ever handed out of one.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::vnets::{TO_READ, accessible};
use super::{Networks, stage};
use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{Outcome, ensure, ensure_parameter, failure};
use crate::sim::proxmox::properties::Properties;
use crate::sim::proxmox::sections::{Keys, check_digest, sent_values, settle};
use crate::sim::proxmox::site::Site;

/// Kept as one range a line.
const RANGES: &str = "dhcp-range";
const KEYS: Keys =
    Keys { required: "vnet", optional: "dhcp-dns-server dhcp-range dnszoneprefix gateway snat", fixed: "" };

pub fn list(site: &mut Site, call: &Call) -> Outcome<Reply> {
    accessible(site, call, TO_READ)?;
    let all = site.sdn.view(call, |networks| &networks.subnets).into_iter();
    let of_vnet = all.filter(|(_, row)| row["vnet"] == call.params.text("vnet"));
    reply(of_vnet.map(|(id, row)| describe(call, &id, row)).collect::<Value>())
}

pub fn read(site: &mut Site, call: &Call) -> Outcome<Reply> {
    accessible(site, call, TO_READ)?;
    let id = call.params.text("subnet");
    let row = site.sdn.view(call, |networks| &networks.subnets).remove(id);
    let row = row.ok_or_else(|| failure!("sdn subnet '{id}' does not exist"))?;
    ensure_parameter!(row["vnet"] == call.params.text("vnet"), "vnet", "wrong vnet");
    reply(describe(call, id, row))
}

/// Here `subnet` is a network. Everywhere else it is the id that is made from that.
pub fn create(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let vnet = accessible(site, call, "SDN.Allocate")?;
    let id = format!("{}-{}", vnet.text("zone"), call.params.text("subnet").replace('/', "-"));
    stage(site, call, "create sdn subnet", |networks| {
        let mut subnet = KEYS.create(sent_values(call, "lock-token subnet type"))?;
        subnet.set("type", "subnet");
        ensure!(!networks.subnets.contains_key(&id), "sdn subnet object ID '{id}' already defined");
        ensure_parameter!(!vnet.flag("vlanaware"), "vnet", "you can't add a subnet on a vlanaware vnet");
        store(networks, call, &id, subnet)
    })
}

pub fn update(site: &mut Site, call: &Call) -> Outcome<Reply> {
    accessible(site, call, "SDN.Allocate")?;
    let id = call.params.text("subnet");
    stage(site, call, "update sdn subnet", |networks| {
        let mut subnet =
            networks.subnets.get(id).cloned().ok_or_else(|| failure!("sdn subnet '{id}' does not exist"))?;
        check_digest(call, &networks.subnets)?;
        KEYS.update(&mut subnet, sent_values(call, "lock-token subnet"), call)?;
        store(networks, call, id, subnet)
    })
}

pub fn delete(site: &mut Site, call: &Call) -> Outcome<Reply> {
    accessible(site, call, "SDN.Allocate")?;
    stage(site, call, "delete sdn subnet", |networks| {
        networks.subnets.remove(call.params.text("subnet"));
        Ok(())
    })
}

/// The zone, address and prefix length in an id.
fn parts(id: &str) -> [&str; 3] {
    let mut parts = id.splitn(3, '-');
    [(); 3].map(|()| parts.next().unwrap_or_default())
}

fn store(networks: &mut Networks, call: &Call, id: &str, mut subnet: Properties) -> Outcome {
    if call.params.has(RANGES) {
        subnet.set(RANGES, call.list(RANGES).join("\n"));
        settle(&mut subnet);
    }
    let [_, address, length] = parts(id);
    let cidr = format!("{address}/{length}");
    let network: IpNet = cidr.parse().map_err(|_| failure!("value does not look like a valid CIDR network"))?;
    if let Some(gateway) = subnet.number::<IpAddr>("gateway") {
        let is_point_to_point = gateway.is_ipv4() && network.prefix_len() == 32;
        ensure_parameter!(
            network.contains(&gateway) || is_point_to_point,
            "gateway",
            "{gateway} is not in subnet {cidr}"
        );
    }
    check_ranges(&subnet, network)?;
    networks.subnets.insert(id.to_owned(), subnet);
    Ok(())
}

fn check_ranges(subnet: &Properties, network: IpNet) -> Outcome {
    let mut earlier: Vec<(IpAddr, IpAddr)> = Vec::new();
    for range in subnet.text(RANGES).lines().map(|range| Properties::read(range, "start-address")) {
        let bounds = range.number::<IpAddr>("start-address").zip(range.number::<IpAddr>("end-address"));
        let (start, end) = bounds.ok_or_else(|| failure!("unable to parse the range"))?;
        ensure_parameter!(start <= end, RANGES, "start-address {start} must be smaller than end-address {end}");
        ensure_parameter!(network.contains(&start), RANGES, "start-address {start} is not in subnet {network}");
        ensure_parameter!(network.contains(&end), RANGES, "end-address {end} is not in subnet {network}");
        let overlaps = earlier.iter().any(|(first, last)| start <= *last && *first <= end);
        ensure_parameter!(!overlaps, RANGES, "dhcp ranges must not overlap");
        earlier.push((start, end));
    }
    Ok(())
}

/// Ranges read as objects, except under `pending`: there they are strings, which version 8 joins into one.
fn describe(call: &Call, id: &str, mut row: Value) -> Value {
    let [zone, address, length] = parts(id);
    row["id"] = id.into();
    row["subnet"] = id.into();
    row["zone"] = zone.into();
    row["cidr"] = format!("{address}/{length}").into();
    row["network"] = address.into();
    row["mask"] = length.into();
    let ranges = row[RANGES].as_str().unwrap_or_default().lines();
    row[RANGES] = ranges.map(|range| json!(Properties::read(range, "start-address"))).collect();
    if let Some(pending) = row["pending"][RANGES].as_str().filter(|pending| *pending != "deleted") {
        let ranges: Vec<_> = pending.lines().collect();
        let shown = if call.version() == 8 { json!(ranges.join(",")) } else { json!(ranges) };
        row["pending"][RANGES] = shown;
    }
    row
}
