//! Aliases and IP sets. Either can be deleted while a rule uses it.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};
use serde_json::Value;

use super::{Firewall, IpSet, NUMERIC, comment, edit, read, row};
use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{ApiError, Outcome, ensure, ensure_parameter, failure};
use crate::sim::proxmox::properties::Properties;
use crate::sim::proxmox::sections::{check_digest, digest, typed};
use crate::sim::proxmox::site::Site;

/// Of an address or a network.
pub fn ip_version(text: &str) -> Option<u8> {
    let address = text.parse::<IpAddr>().or_else(|_| text.parse::<IpNet>().map(|network| network.addr())).ok()?;
    Some(if address.is_ipv4() { 4 } else { 6 })
}

fn without_host_prefix(cidr: &str) -> &str {
    cidr.strip_suffix(if ip_version(cidr) == Some(4) { "/32" } else { "/128" }).unwrap_or(cidr)
}

fn name(call: &Call) -> String {
    call.params.text("name").to_lowercase()
}

/// What a write leaves out is cleared.
fn entry(call: &Call, cidr: &str) -> Properties {
    let nomatch = if call.params.flag("nomatch") { "1" } else { "" };
    let fields = [("cidr", cidr), ("comment", comment(call)), ("nomatch", nomatch)];
    fields.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

pub fn aliases(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let firewall = read(site, call);
    let digest = digest(&firewall.aliases);
    reply(firewall.aliases.values().map(|alias| row(alias, &digest)).collect::<Value>())
}

pub fn read_alias(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let firewall = read(site, call);
    let alias = firewall.aliases.get(&name(call)).ok_or_else(|| ApiError::parameter("name", "no such alias"))?;
    reply(typed(alias, NUMERIC))
}

pub fn create_alias(site: &mut Site, call: &Call) -> Outcome<Reply> {
    edit(site, call, |firewall, _| add_alias(firewall, call, call.params.text("name")))
}

pub fn update_alias(site: &mut Site, call: &Call) -> Outcome<Reply> {
    edit(site, call, |firewall, _| {
        check_digest(call, &firewall.aliases)?;
        firewall.aliases.remove(&name(call)).ok_or_else(|| ApiError::parameter("name", "no such alias"))?;
        add_alias(firewall, call, call.params.get("rename").unwrap_or(call.params.text("name")))
    })
}

pub fn delete_alias(site: &mut Site, call: &Call) -> Outcome<Reply> {
    edit(site, call, |firewall, _| {
        check_digest(call, &firewall.aliases)?;
        firewall.aliases.remove(&name(call));
        Ok(())
    })
}

fn add_alias(firewall: &mut Firewall, call: &Call, name: &str) -> Outcome {
    let key = name.to_lowercase();
    ensure_parameter!(!firewall.aliases.contains_key(&key), "name", "alias '{name}' already exists");
    let cidr = without_host_prefix(call.params.text("cidr"));
    let mut alias = entry(call, cidr);
    alias.set("name", name);
    alias.set("ipversion", ip_version(cidr).unwrap_or_default());
    firewall.aliases.insert(key, alias);
    Ok(())
}

fn set_list(firewall: &Firewall) -> Vec<Properties> {
    let describe = |(name, set): (&String, &IpSet)| {
        let fields = [("name", name.as_str()), ("comment", set.comment.as_str())];
        fields.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    };
    firewall.ipsets.iter().map(describe).collect()
}

pub fn sets(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let sets = set_list(&read(site, call));
    let digest = digest(&sets);
    reply(sets.iter().map(|set| row(set, &digest)).collect::<Value>())
}

/// With `rename`, this changes the set of that name. Rules keep the old name.
pub fn create_set(site: &mut Site, call: &Call) -> Outcome<Reply> {
    edit(site, call, |firewall, _| {
        let mut set = IpSet::default();
        if let Some(former) = call.params.get("rename") {
            check_digest(call, &set_list(firewall))?;
            let missing = || ApiError::parameter("name", format!("IPSet '{former}' does not exist"));
            set = firewall.ipsets.remove(&former.to_lowercase()).ok_or_else(missing)?;
        }
        let name = name(call);
        ensure_parameter!(!firewall.ipsets.contains_key(&name), "name", "IPSet '{name}' already exists");
        if call.params.has("comment") {
            comment(call).clone_into(&mut set.comment);
        }
        firewall.ipsets.insert(name, set);
        Ok(())
    })
}

pub fn delete_set(site: &mut Site, call: &Call) -> Outcome<Reply> {
    edit(site, call, |firewall, _| {
        let is_empty = named_set(firewall, call)?.entries.is_empty();
        ensure!(is_empty || call.params.flag("force"), "IPSet '{}' is not empty", name(call));
        firewall.ipsets.remove(&name(call));
        Ok(())
    })
}

/// Unlike an alias, a set is found only by its name in lower case.
fn named_set<'a>(firewall: &'a mut Firewall, call: &Call) -> Outcome<&'a mut IpSet> {
    let name = call.params.text("name");
    firewall.ipsets.get_mut(name).ok_or_else(|| failure!("no such IPSet '{name}'"))
}

pub fn entries(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let mut firewall = read(site, call).into_owned();
    let entries = &named_set(&mut firewall, call)?.entries;
    let digest = digest(entries);
    reply(entries.values().map(|entry| row(entry, &digest)).collect::<Value>())
}

pub fn read_entry(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let mut firewall = read(site, call).into_owned();
    let entries = &named_set(&mut firewall, call)?.entries;
    let entry =
        entries.get(call.params.text("cidr")).ok_or_else(|| ApiError::parameter("cidr", "no such IP/Network"))?;
    reply(row(entry, &digest(entries)))
}

pub fn create_entry(site: &mut Site, call: &Call) -> Outcome<Reply> {
    edit(site, call, |firewall, scope| {
        let sent = call.params.text("cidr");
        ensure_parameter!(!sent.ends_with("/0"), "cidr", "a zero prefix is not allowed in ipset entries");
        ensure!(ip_version(sent).is_some() || scope.alias(sent).is_some(), "no such alias '{sent}'");
        let network = sent.parse::<Ipv4Net>().map_or(sent.to_owned(), |network| network.trunc().to_string());
        let cidr = without_host_prefix(&network);
        let entries = &mut named_set(firewall, call)?.entries;
        ensure_parameter!(!entries.contains_key(cidr), "cidr", "address '{cidr}' already exists");
        entries.insert(cidr.to_owned(), entry(call, cidr));
        Ok(())
    })
}

pub fn update_entry(site: &mut Site, call: &Call) -> Outcome<Reply> {
    edit(site, call, |firewall, _| {
        let cidr = call.params.text("cidr");
        let entries = &mut named_set(firewall, call)?.entries;
        check_digest(call, entries)?;
        ensure_parameter!(entries.contains_key(cidr), "cidr", "no such IP/Network");
        entries.insert(cidr.to_owned(), entry(call, cidr));
        Ok(())
    })
}

pub fn delete_entry(site: &mut Site, call: &Call) -> Outcome<Reply> {
    edit(site, call, |firewall, _| {
        let entries = &mut named_set(firewall, call)?.entries;
        check_digest(call, entries)?;
        entries.remove(call.params.text("cidr"));
        Ok(())
    })
}
