//! Resource pools.

use serde_json::{Value, json};

use super::acl::require_delegation;
use super::inventory::{guest_row, storage_row};
use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{Outcome, ensure};
use crate::sim::proxmox::guest::Guest;
use crate::sim::proxmox::properties::split_list;
use crate::sim::proxmox::site::Site;
use crate::sim::proxmox::storage::Storage;

/// Asking for one pool by name needs no right on it.
pub fn list(site: &mut Site, call: &Call) -> Outcome<Reply> {
    if call.params.has("poolid") {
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
    let (parent, name) = pool.rsplit_once('/').unwrap_or(("", pool));
    ensure!(
        parent.is_empty() || site.pools.contains_key(parent),
        "create pool failed: parent '{parent}' of pool '{pool}' does not exist"
    );
    ensure!(
        call.version() == 8 || name.starts_with(|first: char| first.is_ascii_alphabetic()),
        "create pool failed: pool name must start with a letter"
    );
    site.pools.insert(pool.to_owned(), comment(call));
    Ok(Reply::nothing())
}

/// One member that cannot be added or removed fails the whole call.
pub fn update(site: &mut Site, call: &Call) -> Outcome<Reply> {
    site.require_quorum()?;
    let pool = existing(site, call).map_err(|error| error.prefixed("update pools failed: "))?;
    let leaving = call.params.flag("delete");
    let vmids: Vec<u32> = split_list(call.params.text("vms")).filter_map(|vmid| vmid.parse().ok()).collect();
    for vmid in &vmids {
        require_delegation(site, call, &format!("/vms/{vmid}"))?;
        let current = site.pool_of(*vmid);
        check_membership(&format!("VM {vmid}"), current == Some(pool), leaving)?;
        if let Some(other) = current.filter(|other| *other != pool) {
            ensure!(
                call.params.flag("allow-move"),
                "update pools failed: VM {vmid} belongs already to pool '{other}' and 'allow-move' is not set"
            );
            site.require(&call.caller, &format!("/pool/{other}"), "Pool.Allocate")?;
        }
    }
    let storages: Vec<_> = split_list(call.params.text("storage")).map(|id| (pool.to_owned(), id.to_owned())).collect();
    for member @ (_, id) in &storages {
        require_delegation(site, call, &format!("/storage/{id}"))?;
        check_membership(&format!("Storage '{id}'"), site.pooled_storages.contains(member), leaving)?;
    }

    for vmid in vmids {
        site.pooled_ids.remove(&vmid);
        if let Ok(guest) = site.edit(vmid) {
            guest.pool = (!leaving).then(|| pool.to_owned());
        } else if !leaving {
            site.pooled_ids.insert(vmid, pool.to_owned());
        }
    }
    if leaving {
        site.pooled_storages.retain(|member| !storages.contains(member));
    } else {
        site.pooled_storages.extend(storages);
    }
    if call.params.has("comment") {
        site.pools.insert(pool.to_owned(), comment(call));
    }
    Ok(Reply::nothing())
}

/// The entries in the ACL for the pool go with it, and so does any right to make it again that they gave.
pub fn delete(site: &mut Site, call: &Call) -> Outcome<Reply> {
    site.require_quorum()?;
    let pool = existing(site, call).map_err(|error| error.prefixed("delete pool failed: "))?;
    let prefix = format!("{pool}/");
    let children = site.pools.keys().filter(|other| other.starts_with(&prefix)).map(|child| format!("pool '{child}'"));
    let guests = guests(site, pool).map(|guest| format!("VM {}", guest.vmid));
    let storages = storages(site, pool).map(|storage| format!("storage '{}'", storage.id));
    let member = children.chain(guests).chain(storages).next().unwrap_or_default();
    ensure!(member.is_empty(), "delete pool failed: pool '{pool}' is not empty (contains {member})");
    site.pools.remove(pool);
    site.pooled_ids.retain(|_, other| other != pool);
    site.pooled_storages.retain(|(other, _)| other != pool);
    site.accounts.acl.forget_path(&format!("/pool/{pool}"));
    Ok(Reply::nothing())
}

fn check_membership(member: &str, is_member: bool, leaving: bool) -> Outcome {
    ensure!(is_member || !leaving, "update pools failed: {member} is not a pool member");
    ensure!(!is_member || leaving, "update pools failed: {member} is already a pool member");
    Ok(())
}

/// Perl takes `0` for nothing.
fn comment(call: &Call) -> String {
    match call.params.text("comment").trim() {
        "0" => String::new(),
        comment => comment.to_owned(),
    }
}

fn existing<'a>(site: &Site, call: &'a Call) -> Outcome<&'a str> {
    let pool = call.params.text("poolid");
    ensure!(site.pools.contains_key(pool), "pool '{pool}' does not exist");
    Ok(pool)
}

fn guests<'a>(site: &'a Site, pool: &'a str) -> impl Iterator<Item = &'a Guest> {
    site.guests.values().filter(move |guest| guest.pool.as_deref() == Some(pool))
}

fn storages<'a>(site: &'a Site, pool: &'a str) -> impl Iterator<Item = &'static Storage> + 'a {
    let members = site.pooled_storages.iter().filter(move |(other, _)| other == pool);
    members.filter_map(|(_, id)| site.storage(id).ok())
}

fn row(pool: &str, comment: &str) -> Value {
    if comment.is_empty() { json!({"poolid": pool}) } else { json!({"poolid": pool, "comment": comment}) }
}

fn with_members(site: &Site, call: &Call) -> Outcome<Value> {
    let pool = existing(site, call)?;
    let guests = guests(site, pool).map(|guest| json!(guest_row(site, call, guest).brief()));
    let storages = storages(site, pool).map(|storage| storage_row(site, storage, call.host));
    let wanted = |member: &Value| call.params.get("type").is_none_or(|kind| member["type"] == kind);
    let mut row = row(pool, &site.pools[pool]);
    row["members"] = guests.chain(storages).filter(wanted).collect();
    Ok(row)
}
