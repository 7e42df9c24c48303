//! `/cluster/ha/groups`. Version 9 still has these calls, and refuses them all.

use serde_json::Value;

use super::ha::sid;
use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{Outcome, ensure, failure};
use crate::sim::proxmox::properties::Properties;
use crate::sim::proxmox::sections::{Keys, check_digest, digest, sent_values, sort_list, typed, unordered, write};
use crate::sim::proxmox::site::Site;

const KEYS: Keys = Keys { required: "nodes", optional: "comment nofailback restricted", fixed: "" };

pub fn list(site: &mut Site, call: &Call) -> Outcome<Reply> {
    check_version(call, "index groups")?;
    reply(site.ha_groups.iter().map(|(id, group)| row(site, id, group)).collect::<Value>())
}

pub fn read(site: &mut Site, call: &Call) -> Outcome<Reply> {
    check_version(call, "read group")?;
    reply(row(site, call.params.text("group"), existing(site, call)?))
}

/// The hosts need not exist.
pub fn create(site: &mut Site, call: &Call) -> Outcome<Reply> {
    check_version(call, "create group")?;
    let id = call.params.text("group");
    let mut group = KEYS.create(sent_settings(call))?;
    group.set("type", "group");
    write(site, "create ha group failed: ", |site| {
        ensure!(!site.ha_groups.contains_key(id), "ha group ID '{id}' already defined");
        site.ha_groups.insert(id.to_owned(), group);
        Ok(())
    })
}

pub fn update(site: &mut Site, call: &Call) -> Outcome<Reply> {
    check_version(call, "update group")?;
    write(site, "update ha group failed: ", |site| {
        check_digest(call, &site.ha_groups)?;
        let mut group = existing(site, call)?.clone();
        KEYS.update(&mut group, sent_settings(call), call)?;
        site.ha_groups.insert(call.params.text("group").to_owned(), group);
        Ok(())
    })
}

/// Succeeds for a group that does not exist.
pub fn delete(site: &mut Site, call: &Call) -> Outcome<Reply> {
    check_version(call, "delete group")?;
    let id = call.params.text("group");
    write(site, "delete ha group failed: ", |site| {
        let mut members = site.ha_resources.iter().filter(|(_, resource)| resource.text("group") == id);
        if let Some(guest) = members.find_map(|(vmid, _)| site.guests.get(vmid)) {
            return Err(failure!("ha group is used by service '{}'", sid(guest)));
        }
        site.ha_groups.remove(id);
        Ok(())
    })
}

fn check_version(call: &Call, action: &str) -> Outcome {
    ensure!(call.version() == 8, "cannot {action}: ha groups have been migrated to rules");
    Ok(())
}

fn sent_settings(call: &Call) -> Properties {
    let mut sent = sent_values(call, "group type");
    sort_list(&mut sent, "nodes");
    sent
}

fn existing<'a>(site: &'a Site, call: &Call) -> Outcome<&'a Properties> {
    let id = call.params.text("group");
    site.ha_groups.get(id).ok_or_else(|| failure!("no such ha group '{id}'"))
}

fn row(site: &Site, id: &str, group: &Properties) -> Value {
    let mut row = typed(group, "nofailback restricted");
    row["group"] = id.into();
    row["nodes"] = unordered(group.text("nodes")).into();
    row["digest"] = digest(&site.ha_groups).into();
    row
}
