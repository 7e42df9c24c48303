//! Who uses which set, alias or group. Proxmox deletes one that is in use, and from then on skips each rule that names
//! it, also one that drops.

use super::super::super::section::{Reader, Section, Surroundings};
use super::peer::Peer;
use super::rule::{Owner, Rule};
use super::rules::stored_rules;
use super::{Alias, Firewall, IpSet, SecurityGroup, ip_set, kinds};
use crate::net::Error;
use crate::plan::Obstacle;
use std::collections::BTreeMap;

/// Proxmox has this alias even where nobody has defined it.
pub const LOCAL_NETWORK: &str = "local_network";

/// By host: the rules that it has before the cluster's.
#[derive(Clone, Default)]
pub struct HostRules(pub BTreeMap<String, Vec<Rule>>);

pub async fn read_host_rules(reader: &Reader<'_>) -> Result<HostRules, Error> {
    let mut all = BTreeMap::new();
    for host in reader.online_hosts().await? {
        let rules = reader.rows(&["nodes", &host, "firewall", "rules"]).await?;
        all.insert(host.to_ascii_lowercase(), rules.iter().map(Rule::of).collect());
    }
    Ok(HostRules(all))
}

/// The kind and the name of what a peer names among the cluster's.
pub fn named_by(peer: &Peer) -> Option<(&'static str, &str)> {
    match peer {
        Peer::IpSet(set) => Some((kinds::IP_SET, set.in_cluster()?)),
        Peer::Alias(alias) => Some((kinds::ALIAS, alias.in_cluster()?)),
        Peer::Network(_) | Peer::Range(..) => None,
    }
}

fn any_names(rules: &[Rule], kind: &str, id: &str) -> bool {
    rules.iter().any(|rule| {
        kind == kinds::SECURITY_GROUP && rule.group() == Some(id)
            || rule.peers().any(|peer| named_by(&peer) == Some((kind, id)))
    })
}

pub fn users(around: &Surroundings, kind: &str, id: &str) -> Result<Vec<String>, Obstacle> {
    let mut users = around.guests_that(|guest| {
        guest.firewall.iter().flatten().any(|firewall| any_names(&stored_rules(firewall), kind, id))
    })?;
    for guest in around.inventory.live_guests() {
        if let Some(Err(error)) = &guest.firewall {
            let why = format!("the firewall of guest {} cannot be read, and may still use it: {error}", guest.vmid);
            return Err(Obstacle::Waiting(why, None));
        }
    }
    if around.all_of(Firewall::TABLE)?.any(|firewall| any_names(&stored_rules(firewall.stored()), kind, id)) {
        users.push("the cluster's rules".into());
    }
    let groups =
        around.all_of(SecurityGroup::TABLE)?.filter(|group| any_names(&stored_rules(group.stored()), kind, id));
    users.extend(groups.map(|group| format!("security group {}", group.id)));
    for set in around.all_of(IpSet::TABLE)? {
        if ip_set::stored_entries(set.stored()).iter().any(|entry| named_by(&entry.peer) == Some((kind, id))) {
            users.push(format!("IP set {}", set.id));
        }
    }
    let hosts = around.datacenter().extra::<HostRules>(kinds::FIREWALL).into_iter().flat_map(|hosts| &hosts.0);
    users.extend(hosts.filter(|(_, rules)| any_names(rules, kind, id)).map(|(host, _)| format!("the rules of {host}")));
    Ok(users)
}

pub fn check_peer(around: &Surroundings, peer: &Peer) -> Result<(), Obstacle> {
    match named_by(peer) {
        Some((kinds::IP_SET, name)) => around.check_exists(IpSet::TABLE, name),
        Some((_, name)) => around.check_exists(Alias::TABLE, name),
        None => Ok(()),
    }
}

/// Proxmox takes a rule for a group that does not exist, and skips it.
pub fn check_references(around: &Surroundings, owner: Owner, rules: &[Rule]) -> Result<(), Obstacle> {
    for rule in rules {
        rule.group().map_or(Ok(()), |group| around.check_exists(SecurityGroup::TABLE, group))?;
        for peer in rule.peers() {
            let may_be_its_own = matches!(&peer, Peer::IpSet(name) | Peer::Alias(name) if !name.is_scoped());
            if owner != Owner::Guest || !may_be_its_own {
                check_peer(around, &peer)?;
            }
        }
    }
    Ok(())
}
