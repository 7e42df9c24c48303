//! `/cluster/ha/rules`, which version 9 has. Rules are checked against each other, and move no guest.

use serde_json::{Value, json};

use super::ha::sid;
use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{Outcome, ensure, ensure_parameter, failure};
use crate::sim::proxmox::ha_conflicts::Conflicts;
use crate::sim::proxmox::properties::{Properties, split_list};
use crate::sim::proxmox::schema::{MISSING, UNKNOWN};
use crate::sim::proxmox::sections::{Keys, check_digest, digest, sent_values, sort_list, typed, write};
use crate::sim::proxmox::site::Site;

const NODE_AFFINITY: Keys = Keys { required: "nodes resources", optional: "comment disable strict", fixed: "" };
const RESOURCE_AFFINITY: Keys = Keys { required: "affinity resources", optional: "comment disable", fixed: "" };

pub fn list(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let is_wanted = |row: &Value| {
        let resources = row["resources"].as_str().unwrap_or_default();
        call.params.get("type").is_none_or(|kind| row["type"] == kind)
            && call.params.get("resource").is_none_or(|wanted| split_list(resources).any(|sid| sid == wanted))
    };
    reply(rows(site).into_iter().filter(is_wanted).collect::<Value>())
}

pub fn read(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let id = call.params.text("rule");
    reply(rows(site).into_iter().find(|row| row["rule"] == id).ok_or_else(|| failure!("no such ha rule '{id}'"))?)
}

pub fn create(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let (id, kind) = (call.params.text("rule"), call.params.text("type"));
    let sent = sent_settings(call)?;
    for key in keys(kind).required.split_whitespace() {
        ensure_parameter!(sent.has(key), key, "{MISSING}");
    }
    let mut rule = keys(kind).create(sent)?;
    rule.set("type", kind);
    write(site, "create ha rule failed: ", |site| {
        ensure!(!site.ha_rules.contains_key(id), "HA rule '{id}' already defined");
        store(site, call, rule)
    })
}

pub fn update(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let id = call.params.text("rule");
    let sent = sent_settings(call)?;
    write(site, "update HA rules failed: ", |site| {
        check_digest(call, &site.ha_rules)?;
        let mut rule = site.ha_rules.get(id).cloned().ok_or_else(|| failure!("HA rule '{id}' does not exist"))?;
        keys(rule.text("type")).update(&mut rule, sent, call)?;
        store(site, call, rule)
    })
}

/// Succeeds for a rule that does not exist.
pub fn delete(site: &mut Site, call: &Call) -> Outcome<Reply> {
    site.require_quorum()?;
    site.ha_rules.shift_remove(call.params.text("rule"));
    Ok(Reply::nothing())
}

impl Site {
    /// A rule that named only this resource goes with it. One that is left with too few stays, and has `errors`.
    pub fn purge_from_ha_rules(&mut self, sid: &str) {
        self.ha_rules.retain(|_, rule| {
            let others = split_list(rule.text("resources")).filter(|other| *other != sid).collect::<Vec<_>>().join(",");
            rule.set("resources", &others);
            !others.is_empty()
        });
    }
}

fn keys(kind: &str) -> Keys {
    if kind == "node-affinity" { NODE_AFFINITY } else { RESOURCE_AFFINITY }
}

fn sent_settings(call: &Call) -> Outcome<Properties> {
    let mut sent = sent_values(call, "rule type");
    for key in sent.keys() {
        ensure_parameter!(keys(call.params.text("type")).has(key), key, "{UNKNOWN}");
    }
    // So `disable=0` leaves a disabled rule as it is.
    if !sent.flag("disable") {
        sent.remove("disable");
    }
    if let Some(nodes) = sent.get("nodes") {
        let mut nodes: Vec<_> = split_list(nodes).map(|node| node.strip_suffix(":0").unwrap_or(node)).collect();
        nodes.sort_by_key(|node| node.split(':').next());
        let nodes = nodes.join(",");
        sent.set("nodes", nodes);
    }
    sort_list(&mut sent, "resources");
    Ok(sent)
}

/// Only the resources and hosts that the call names must exist, and only this rule must be free of conflicts.
fn store(site: &mut Site, call: &Call, rule: Properties) -> Outcome {
    ensure!(rule.has("resources"), "no resources were specified");
    ensure!(rule.has("nodes") || rule.has("affinity"), "no nodes were specified");
    let managed: Vec<_> = site.ha_resources.keys().filter_map(|vmid| site.guests.get(vmid)).map(sid).collect();
    let resources = split_list(call.params.text("resources"));
    let unmanaged: Vec<_> = resources.filter(|sent| !managed.iter().any(|sid| sid == sent)).collect();
    ensure!(unmanaged.is_empty(), "cannot use unmanaged resource(s) {}.", unmanaged.join(", "));
    let nodes = split_list(call.params.text("nodes")).filter_map(|node| node.split(':').next());
    let unknown: Vec<_> = nodes.filter(|node| site.host_named(node).is_err()).collect();
    ensure!(unknown.is_empty(), "cannot use non-existent node(s) {}.", unknown.join(", "));

    let id = call.params.text("rule");
    let mut rules = site.ha_rules.clone();
    rules.insert(id.to_owned(), rule);
    if let Some(problems) = Conflicts::among(&rules, site.hosts_known_to_ha()).0.get(id) {
        return Err(failure!("400 Rule '{id}' is invalid.\nresources: {}", problems.join(", ")));
    }
    site.ha_rules = rules;
    Ok(())
}

fn rows(site: &Site) -> Vec<Value> {
    let conflicts = Conflicts::among(&site.ha_rules, site.hosts_known_to_ha());
    let digest = digest(&site.ha_rules);
    let mut rows = Vec::new();
    for (index, (id, rule)) in site.ha_rules.iter().enumerate() {
        let mut row = typed(rule, "disable strict");
        row["rule"] = json!(id);
        row["order"] = json!(index + 1);
        row["digest"] = json!(digest);
        if let Some(problems) = conflicts.0.get(id) {
            row["errors"] = json!({"resources": problems});
        }
        rows.push(row);
    }
    rows
}
