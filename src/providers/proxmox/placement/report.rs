//! What an operator should know of where guests run.

use super::super::guest::GuestType;
use super::super::inventory::{Inventory, LiveGuest};
use super::Placement;
use super::wishes::{Declared, declared, group_key, group_of};
use crate::base::document::Problem;
use crate::plan::Desired;
use crate::plan::rollout::{CLUSTER, Evacuation};
use std::collections::BTreeMap;

/// With fewer nodes, no placement lets a majority outlive the loss of one.
const SMALLEST_QUORUM: usize = 3;

pub fn evacuations(desired: &Desired, provider: &str, inventory: &Inventory) -> Vec<Evacuation> {
    let evacuation = |(host, online): (&String, &bool)| {
        let label = |guest: &LiveGuest| match guest.value(guest.guest_type.pick("name", "hostname")) {
            Some(name) => format!("{name} ({})", guest.vmid),
            None => guest.vmid.clone(),
        };
        let guests = inventory.live_guests().filter(|guest| guest.host == *host && !guest.flag("template"));
        let (own, others): (Vec<_>, Vec<_>) = guests.partition(|guest| desired.owns(&guest.stamp));
        let mut remaining: Vec<String> = own.into_iter().map(label).collect();
        let mut others: Vec<String> = others.into_iter().map(label).collect();
        for (vmid, name) in inventory.unreadable().filter(|(vmid, _)| inventory.listed_hosts.get(*vmid) == Some(host)) {
            // On a host that is up, whoever's it is could not be told.
            let may_be_own = *online || desired.resources().iter().any(|resource| *resource.address.key == *vmid);
            if may_be_own { &mut remaining } else { &mut others }.push(format!("{name} ({vmid})").trim().to_owned());
        }
        let (host, provider) = (host.clone(), provider.to_owned());
        Evacuation { host, provider, online: *online, empty: remaining.is_empty(), remaining, others }
    };
    inventory.hosts.iter().filter(|(host, _)| desired.policy.is_in_maintenance(host)).map(evacuation).collect()
}

/// For groups whose nodes will share a host once this plan has been applied. Each has the vmid of one of the nodes.
pub fn warnings(desired: &Desired, provider: &str, inventory: &Inventory, wanted: GuestType) -> Vec<(String, Problem)> {
    if desired.clusters.is_empty() || inventory.hosts.len() < 2 {
        return Vec::new();
    }
    let mut sizes: BTreeMap<_, usize> = BTreeMap::new();
    for key in desired.resources().iter().filter_map(group_key) {
        *sizes.entry(key).or_default() += 1;
    }
    let guests = declared(desired, provider, inventory);
    let mut groups: BTreeMap<_, Vec<&Declared>> = BTreeMap::new();
    for guest in guests.iter().filter(|guest| guest.spec.guest_type == wanted) {
        if let Some(key) = group_key(guest.resource) {
            groups.entry(key).or_default().push(guest);
        }
    }
    // Of a group that is not seen whole, it is not known how its nodes lie.
    let whole = groups.iter().filter(|(key, nodes)| sizes.get(*key) == Some(&nodes.len()));
    whole
        .filter_map(|(_, nodes)| Some((nodes[0].spec.vmid.to_string(), crowding(desired, inventory, nodes)?)))
        .collect()
}

fn crowding(desired: &Desired, inventory: &Inventory, nodes: &[&Declared]) -> Option<Problem> {
    let place = group_of(nodes[0].resource)?;
    let mut by_host: BTreeMap<&str, usize> = BTreeMap::new();
    for node in nodes {
        let placed = inventory.preflight.placements.get(&node.spec.vmid.to_string()).and_then(Placement::host);
        let present = node.host(inventory).filter(|host| super::allows(node.spec, host));
        *by_host.entry(placed.or(present).or(node.spec.host.as_deref())?).or_default() += 1;
    }
    let (host, most) = by_host.iter().max_by_key(|(_, number)| **number).filter(|(_, number)| **number > 1)?;
    let is_free = |host: &&String| {
        !by_host.contains_key(host.as_str())
            && inventory.check_host(host).is_ok()
            && !desired.policy.is_in_maintenance(host)
    };
    let free = nodes.iter().flat_map(|node| &node.spec.hosts).find(is_free);
    let there_now = nodes.iter().filter(|node| node.host(inventory) == Some(host)).count();
    let run = if there_now == *most { "run" } else { "will run" };
    let crowded = format!(
        "{most} of the {} nodes of the group `{}` of {CLUSTER}/{} {run} on {host}",
        nodes.len(),
        place.group,
        place.cluster
    );
    // A cluster's first group is its control plane. Others have no quorum that trueup could know of.
    let has_quorum = (place.position == 0 || place.is_spread_strictly) && nodes.len() >= SMALLEST_QUORUM;
    let message = match free {
        _ if has_quorum && most * 2 >= nodes.len() => {
            format!("{crowded}, so the group loses its quorum if that host fails")
        }
        Some(free) => format!("{crowded}, while {free} has none"),
        None => return None,
    };
    Some(Problem::new(message).hint(match free {
        Some(free) if place.is_spread_strictly => {
            format!("none of them can move to {free} at present; make room there")
        }
        Some(_) => "to have trueup move them apart, set `spread: strict` on the group".to_owned(),
        None if !desired.policy.maintenance.is_empty() => "keep the maintenance short".to_owned(),
        None => "give the group more `hosts`".to_owned(),
    }))
}
