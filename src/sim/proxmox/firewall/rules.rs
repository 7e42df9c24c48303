//! Firewall rules, which have no id but their position.

use serde_json::{Value, json};

use super::inspection::{Inspection, MACROS};
use super::{Scope, comment, edit, read, row};
use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{ApiError, Outcome, ensure};
use crate::sim::proxmox::properties::{Properties, among, split_list};
use crate::sim::proxmox::sections::{check_digest, digest};
use crate::sim::proxmox::site::Site;

const FIELDS: &str = "action comment dest dport enable icmp-type iface log macro proto source sport type";

pub fn list(site: &mut Site, call: &Call) -> Outcome<Reply> {
    reply(rows(site, call)?)
}

pub fn get(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let mut rows = rows(site, call)?;
    let mut rule = rows.swap_remove(position(rows.len(), call)?);
    // Here it is the text from the path, and in the list a number.
    rule["pos"] = call.params.text("pos").into();
    reply(rule)
}

/// Takes no notice of `pos` and `digest`: the rule goes to the top.
pub fn create(site: &mut Site, call: &Call) -> Outcome<Reply> {
    edit(site, call, |firewall, scope| {
        let rules = firewall.rules_of(call)?;
        rules.insert(0, merge(Properties::default(), scope, call)?);
        Ok(())
    })
}

pub fn update(site: &mut Site, call: &Call) -> Outcome<Reply> {
    edit(site, call, |firewall, scope| {
        let rules = firewall.rules_of(call)?;
        check_digest(call, rules)?;
        let position = position(rules.len(), call)?;
        match call.params.number::<usize>("moveto") {
            // The rule goes before the one that is now at the target, and other fields of the call are lost.
            Some(target) if target != position => {
                let rule = rules.remove(position);
                let target = if target > position { target - 1 } else { target };
                rules.insert(target.min(rules.len()), rule);
            }
            _ => rules[position] = merge(rules[position].clone(), scope, call)?,
        }
        Ok(())
    })
}

pub fn delete(site: &mut Site, call: &Call) -> Outcome<Reply> {
    edit(site, call, |firewall, _| {
        let rules = firewall.rules_of(call)?;
        check_digest(call, rules)?;
        rules.remove(position(rules.len(), call)?);
        Ok(())
    })
}

fn position(count: usize, call: &Call) -> Outcome<usize> {
    let position = call.params.number("pos").unwrap_or(usize::MAX);
    ensure!(position < count, "no rule at position {}", call.params.text("pos"));
    Ok(position)
}

fn merge(mut rule: Properties, scope: Scope, call: &Call) -> Outcome<Properties> {
    rule.0.extend(call.params.filtered(|key| among(key, FIELDS)).0);
    if call.params.has("comment") {
        rule.set("comment", comment(call));
    }
    for key in split_list(call.params.text("delete")) {
        ensure!(among(key, FIELDS), "no such property ('{key}')");
        ensure!(!among(key, "action type"), "unable to delete required property '{key}'");
        rule.remove(key);
    }
    rule.0.retain(|_, value| !value.is_empty());
    rule.set("enable", u8::from(rule.number::<u64>("enable").is_some_and(|enable| enable > 0)));
    if let Some(name) = MACROS.split_whitespace().find(|name| name.eq_ignore_ascii_case(rule.text("macro"))) {
        rule.set("macro", name);
    }
    match Inspection::of(&rule, scope, call).problems.into_iter().next() {
        Some((key, problem)) => Err(ApiError::parameter(key, problem)),
        None => Ok(rule),
    }
}

fn rows(site: &Site, call: &Call) -> Outcome<Vec<Value>> {
    let mut firewall = read(site, call).into_owned();
    let rules = firewall.rules_of(call)?;
    let digest = digest(rules);
    let mut rows = Vec::new();
    for (position, rule) in rules.iter().enumerate() {
        let mut row = row(rule, &digest);
        row["pos"] = position.into();
        let inspection = Inspection::of(rule, Scope::of(site, call), call);
        if let Some(version) = inspection.ip_version {
            row["ipversion"] = version.into();
        }
        if !inspection.problems.is_empty() {
            row["errors"] = json!(inspection.problems);
        }
        rows.push(row);
    }
    Ok(rows)
}
