//! `/cluster/sdn/zones`.

use serde_json::Value;

use super::{Networks, stage};
use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{Outcome, ensure, ensure_parameter, failure};
use crate::sim::proxmox::properties::Properties;
use crate::sim::proxmox::sections::{Keys, check_digest, sent_values, sort_list};
use crate::sim::proxmox::site::Site;

pub fn list(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let is_listed = |(id, row): &(String, Value)| {
        call.params.get("type").is_none_or(|kind| row["type"] == kind)
            && site.require(&call.caller, &format!("/sdn/zones/{id}"), "SDN.Audit|SDN.Allocate").is_ok()
    };
    reply(site.sdn.view(call, |networks| &networks.zones).into_iter().filter(is_listed).map(named).collect::<Value>())
}

pub fn read(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let id = call.params.text("zone");
    let found = site.sdn.view(call, |networks| &networks.zones).remove_entry(id);
    reply(named(found.ok_or_else(|| failure!("sdn '{id}' does not exist"))?))
}

/// Neither the bridge nor the hosts need exist.
pub fn create(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let (id, kind) = (call.params.text("zone"), call.params.text("type"));
    let mut zone = keys(call, kind)?.create(sent_settings(call))?;
    zone.set("type", kind);
    stage(site, call, "create sdn zone", |networks| {
        ensure!(!networks.zones.contains_key(id), "sdn zone object ID '{id}' already defined");
        store(networks, call, zone)
    })
}

pub fn update(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let prefix = format!("{}-", call.params.text("zone"));
    stage(site, call, "update sdn zone", |networks| {
        check_digest(call, &networks.zones)?;
        let former = existing(networks, call)?;
        let mut zone = former.clone();
        keys(call, former.text("type"))?.update(&mut zone, sent_settings(call), call)?;
        ensure_parameter!(
            zone.get("ipam") == former.get("ipam") || !networks.subnets.keys().any(|id| id.starts_with(&prefix)),
            "ipam",
            "can't change ipam if a subnet is already defined in this zone"
        );
        store(networks, call, zone)
    })
}

pub fn delete(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let id = call.params.text("zone");
    stage(site, call, "delete sdn zone", |networks| {
        existing(networks, call)?;
        if let Some((vnet, _)) = networks.vnets.iter().find(|(_, vnet)| vnet.text("zone") == id) {
            let source = "/usr/share/perl5/PVE/Network/SDN/Zones/Plugin.pm";
            return Err(failure!("zone {id} is used by vnet {vnet} at {source} line 149."));
        }
        networks.zones.remove(id);
        Ok(())
    })
}

fn keys(call: &Call, kind: &str) -> Outcome<Keys> {
    let (required, optional) = match kind {
        "simple" => ("", "dhcp dns dnszone ipam mtu nodes reversedns"),
        "vlan" => ("bridge", "bridge-disable-mac-learning dns dnszone ipam mtu nodes reversedns"),
        "qinq" => ("bridge tag", "bridge-disable-mac-learning dns dnszone ipam mtu nodes reversedns vlan-protocol"),
        "vxlan" if call.version() == 8 => ("peers", "dns dnszone ipam mtu nodes reversedns vxlan-port"),
        "vxlan" => ("", "dns dnszone ipam mtu nodes peers reversedns vxlan-port"),
        _ => return Err(failure!("the simulator has no zone of type '{kind}'")),
    };
    Ok(Keys { required, optional, fixed: "" })
}

fn sent_settings(call: &Call) -> Properties {
    let mut sent = sent_values(call, "lock-token type zone");
    sort_list(&mut sent, "nodes");
    sent
}

/// The cluster has the built-in IPAM, no DNS plugin and no fabric.
fn store(networks: &mut Networks, call: &Call, zone: Properties) -> Outcome {
    for key in ["dns", "reversedns"] {
        ensure_parameter!(!zone.has(key), key, "{} don't exist", zone.text(key));
    }
    ensure_parameter!(!zone.has("dnszone"), "dnszone", "missing dns server");
    ensure_parameter!(matches!(zone.text("ipam"), "" | "pve"), "ipam", "{} not existing", zone.text("ipam"));
    ensure_parameter!(
        zone.text("type") != "vxlan" || zone.has("peers"),
        "peers",
        "must have exactly one of peers / fabric defined"
    );
    networks.zones.insert(call.params.text("zone").to_owned(), zone);
    Ok(())
}

fn existing<'a>(networks: &'a Networks, call: &Call) -> Outcome<&'a Properties> {
    let id = call.params.text("zone");
    networks.zones.get(id).ok_or_else(|| failure!("sdn '{id}' does not exist"))
}

fn named((id, mut row): (String, Value)) -> Value {
    row["zone"] = id.into();
    row
}
