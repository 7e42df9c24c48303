//! Security groups: named lists of rules in the cluster's firewall.

use serde_json::Value;

use super::{Firewall, SecurityGroup, comment, edit, row};
use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{ApiError, Outcome, ensure, ensure_parameter};
use crate::sim::proxmox::properties::Properties;
use crate::sim::proxmox::sections::{check_digest, digest};
use crate::sim::proxmox::site::Site;

pub fn list(site: &mut Site, _: &Call) -> Outcome<Reply> {
    let groups = summaries(&site.cluster_firewall);
    let digest = digest(&groups);
    reply(groups.iter().map(|group| row(group, &digest)).collect::<Value>())
}

/// With `rename`, this changes the group of that name, and the rules that name it follow.
pub fn create(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let name = call.params.text("group");
    edit(site, call, |firewall, _| {
        let mut group = SecurityGroup::default();
        if let Some(former) = call.params.get("rename") {
            check_digest(call, &summaries(firewall))?;
            let missing = || ApiError::parameter("group", format!("Security group '{former}' does not exist"));
            group = firewall.groups.remove(former).ok_or_else(missing)?;
        }
        ensure_parameter!(!firewall.groups.contains_key(name), "group", "Security group '{name}' already exists");
        if call.params.has("comment") {
            comment(call).clone_into(&mut group.comment);
        }
        // The name is lower-cased only when the file is read again, so another spelling passes the check above.
        firewall.groups.entry(name.to_lowercase()).or_insert(group);
        Ok(())
    })?;
    if let Some(former) = call.params.get("rename") {
        let of_guests = site.firewalls.iter_mut().filter(|(vmid, _)| site.guests.contains_key(*vmid));
        let firewalls = of_guests.map(|(_, firewall)| firewall).chain([&mut site.cluster_firewall]);
        for rule in firewalls.flat_map(|firewall| &mut firewall.rules) {
            if rule.text("type") == "group" && rule.text("action") == former {
                rule.set("action", name);
            }
        }
    }
    Ok(Reply::nothing())
}

/// Succeeds while rules name the group.
pub fn delete(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let name = call.params.text("group");
    edit(site, call, |firewall, _| {
        ensure!(firewall.rules_of(call)?.is_empty(), "Security group '{name}' is not empty");
        firewall.groups.remove(name);
        Ok(())
    })
}

fn summaries(firewall: &Firewall) -> Vec<Properties> {
    let describe = |(name, group): (&String, &SecurityGroup)| {
        let fields = [("group", name.as_str()), ("comment", group.comment.as_str())];
        fields.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    };
    firewall.groups.iter().map(describe).collect()
}
