//! `/cluster/sdn/vnets`.

use serde_json::Value;

use super::{Networks, stage};
use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{ApiError, Outcome, ensure, ensure_parameter, failure};
use crate::sim::proxmox::properties::Properties;
use crate::sim::proxmox::sections::{Keys, check_digest, sent_values};
use crate::sim::proxmox::site::Site;

pub const TO_READ: &str = "SDN.Audit|SDN.Allocate";
const KEYS: Keys = Keys { required: "zone", optional: "alias isolate-ports tag vlanaware", fixed: "" };
const HIGHEST_VLAN: u64 = 4096;

pub fn list(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let is_visible = |(id, row): &(String, Value)| {
        let zone = row["zone"].as_str().or(row["pending"]["zone"].as_str()).unwrap_or_default();
        site.require(&call.caller, &format!("/sdn/zones/{zone}/{id}"), TO_READ).is_ok()
    };
    reply(site.sdn.view(call, |networks| &networks.vnets).into_iter().filter(is_visible).map(named).collect::<Value>())
}

pub fn read(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let id = call.params.text("vnet");
    accessible(site, call, TO_READ)?;
    let found = site.sdn.view(call, |networks| &networks.vnets).remove_entry(id);
    reply(named(found.ok_or_else(|| failure!("sdn vnet '{id}' does not exist"))?))
}

pub fn create(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let id = call.params.text("vnet");
    stage(site, call, "create sdn vnet", |networks| {
        let mut vnet = KEYS.create(sent_values(call, "lock-token type vnet"))?;
        vnet.set("type", "vnet");
        ensure!(!networks.vnets.contains_key(id), "sdn vnet object ID '{id}' already defined");
        store(networks, id, vnet)
    })
}

pub fn update(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let id = call.params.text("vnet");
    let former = accessible(site, call, "SDN.Allocate")?;
    stage(site, call, "update sdn vnet", |networks| {
        check_digest(call, &networks.vnets)?;
        let mut vnet = former.clone();
        KEYS.update(&mut vnet, sent_values(call, "lock-token vnet"), call)?;
        let keeps_zone = vnet.get("zone") == former.get("zone");
        ensure_parameter!(keeps_zone || !has_subnets(networks, id), "zone", "can't change zone if subnets exist");
        store(networks, id, vnet)
    })
}

/// Succeeds while guests use the vnet.
pub fn delete(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let id = call.params.text("vnet");
    accessible(site, call, "SDN.Allocate")?;
    stage(site, call, "delete sdn vnet", |networks| {
        ensure_parameter!(!has_subnets(networks, id), "vnet", "Can't delete vnet if subnets exists");
        networks.vnets.remove(id);
        Ok(())
    })
}

/// The staged vnet that the call names. Rights follow from its zone, so once its deletion is staged no view of it or of
/// its subnets can be read singly.
pub fn accessible(site: &Site, call: &Call, privileges: &str) -> Outcome<Properties> {
    let id = call.params.text("vnet");
    let vnet = site.sdn.staged.vnets.get(id).ok_or_else(|| failure!("sdn vnet '{id}' does not exist"))?;
    site.require(&call.caller, &format!("/sdn/zones/{}/{id}", vnet.text("zone")), privileges)?;
    Ok(vnet.clone())
}

fn has_subnets(networks: &Networks, id: &str) -> bool {
    networks.subnets.values().any(|subnet| subnet.text("vnet") == id)
}

fn store(networks: &mut Networks, id: &str, vnet: Properties) -> Outcome {
    check_tag(networks, id, &vnet)?;
    ensure_parameter!(
        !vnet.flag("vlanaware") || !has_subnets(networks, id),
        "vlanaware",
        "vlanaware vnet is not compatible with subnets"
    );
    networks.vnets.insert(id.to_owned(), vnet);
    Ok(())
}

/// A VLAN tag is unique in its zone, and a VXLAN tag in the cluster.
fn check_tag(networks: &Networks, id: &str, vnet: &Properties) -> Outcome {
    let type_of = |vnet: &Properties| networks.zones.get(vnet.text("zone")).map(|zone| zone.text("type"));
    let kind = type_of(vnet).ok_or_else(|| failure!("cannot lookup undefined type!"))?;
    let (zone, tag) = (vnet.text("zone"), vnet.text("tag"));
    if kind == "simple" {
        ensure_parameter!(tag.is_empty(), "tag", "vlan tag is not allowed on simple zone");
        return Ok(());
    }
    ensure_parameter!(kind == "qinq" || !tag.is_empty(), "tag", "missing {kind} tag");
    let is_vxlan = kind == "vxlan";
    let fits_vlan = vnet.number::<u64>("tag").is_none_or(|tag| tag <= HIGHEST_VLAN);
    ensure_parameter!(is_vxlan || fits_vlan, "tag", "vlan tag max value is {HIGHEST_VLAN}");
    for (name, other) in networks.vnets.iter().filter(|(name, _)| *name != id) {
        let competes = if is_vxlan { type_of(other) == Some("vxlan") } else { other.text("zone") == zone };
        if competes && other.text("tag") == tag {
            ensure_parameter!(!tag.is_empty(), "tag", "tag-less vnet already exists in zone {zone} vnet {name}");
            return Err(ApiError::parameter("tag", format!("tag {tag} already exist in vnet {name}")));
        }
    }
    Ok(())
}

fn named((id, mut row): (String, Value)) -> Value {
    row["vnet"] = id.into();
    row
}
