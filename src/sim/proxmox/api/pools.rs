//! Resource pools.

use serde_json::{Value, json};

use super::inventory::guest_row;
use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{Outcome, ensure, failure};
use crate::sim::proxmox::guest::Guest;
use crate::sim::proxmox::properties::split_list;
use crate::sim::proxmox::site::Site;

pub fn list(site: &mut Site, call: &Call) -> Outcome<Reply> {
    if let Some(pool) = call.params.get("poolid") {
        site.require(&call.caller, &format!("/pool/{pool}"), "Pool.Audit")?;
        return reply([with_members(site, call)?]);
    }
    let visible =
        site.pools.iter().filter(|(pool, _)| site.allows(&call.caller, &format!("/pool/{pool}"), "Pool.Audit"));
    reply(visible.map(|(pool, comment)| row(pool, comment)).collect::<Value>())
}

pub fn read(site: &mut Site, call: &Call) -> Outcome<Reply> {
    reply(with_members(site, call)?)
}

pub fn create(site: &mut Site, call: &Call) -> Outcome<Reply> {
    site.require_quorum()?;
    let pool = call.params.text("poolid");
    ensure!(!site.pools.contains_key(pool), "create pool failed: pool '{pool}' already exists");
    site.pools.insert(pool.to_owned(), call.params.text("comment").to_owned());
    Ok(Reply::nothing())
}

pub fn update(site: &mut Site, call: &Call) -> Outcome<Reply> {
    site.require_quorum()?;
    let pool = existing(site, call)?;
    let leaving = call.params.flag("delete");
    let vmids: Vec<u32> = split_list(call.params.text("vms")).filter_map(|vmid| vmid.parse().ok()).collect();
    for vmid in &vmids {
        site.require_on_guest(&call.caller, *vmid, None, "Permissions.Modify|VM.Allocate")?;
        let guest = site.guests.get(vmid).ok_or_else(|| failure!("update pools failed: no such VMID '{vmid}'"))?;
        let is_member = guest.pool.as_deref() == Some(pool);
        ensure!(is_member || !leaving, "update pools failed: VM {vmid} is not a pool member");
        ensure!(!is_member || leaving, "update pools failed: VM {vmid} is already a pool member");
        if let Some(other) = guest.pool.as_ref().filter(|_| !is_member) {
            ensure!(
                call.params.flag("allow-move"),
                "update pools failed: VM {vmid} belongs already to pool '{other}' and 'allow-move' is not set"
            );
            site.require(&call.caller, &format!("/pool/{other}"), "Pool.Allocate")?;
        }
    }
    for vmid in vmids {
        site.edit(vmid)?.pool = (!leaving).then(|| pool.to_owned());
    }
    if let Some(comment) = call.params.get("comment") {
        site.pools.insert(pool.to_owned(), comment.to_owned());
    }
    Ok(Reply::nothing())
}

pub fn delete(site: &mut Site, call: &Call) -> Outcome<Reply> {
    site.require_quorum()?;
    let pool = existing(site, call)?;
    ensure!(members(site, pool).next().is_none(), "delete pool failed: pool '{pool}' is not empty");
    site.pools.remove(pool);
    Ok(Reply::nothing())
}

fn existing<'a>(site: &Site, call: &'a Call) -> Outcome<&'a str> {
    let pool = call.params.text("poolid");
    ensure!(site.pools.contains_key(pool), "pool '{pool}' does not exist");
    Ok(pool)
}

fn members<'a>(site: &'a Site, pool: &'a str) -> impl Iterator<Item = &'a Guest> {
    site.guests.values().filter(move |guest| guest.pool.as_deref() == Some(pool))
}

fn row(pool: &str, comment: &str) -> Value {
    if comment.is_empty() { json!({"poolid": pool}) } else { json!({"poolid": pool, "comment": comment}) }
}

fn with_members(site: &Site, call: &Call) -> Outcome<Value> {
    let pool = existing(site, call)?;
    let wanted = |guest: &&Guest| call.params.get("type").is_none_or(|kind| kind == guest.kind.pick("qemu", "lxc"));
    let mut row = row(pool, &site.pools[pool]);
    row["members"] = members(site, pool).filter(wanted).map(|guest| json!(guest_row(site, call, guest))).collect();
    Ok(row)
}
