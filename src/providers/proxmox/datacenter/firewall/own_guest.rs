//! Keeps the firewall of the guest in which trueup itself runs from cutting it off from the API. Pure.

use super::super::super::guest::work::spec_of;
use super::super::super::guest::{GuestSpec, addressing};
use super::super::super::inventory::LiveGuest;
use super::super::super::section::Surroundings;
use super::guest::filters_a_nic;
use super::kinds;
use super::lockout::HostFirewall;
use super::network::OwnEnd;
use super::rules::{declared_rules, stored_rules};
use crate::base::document::Problem;
use std::net::{IpAddr, SocketAddr};

/// Fails if trueup gets out now, and would not with the cluster's firewall as `after` and its guest's as declared.
/// With `only`, no guest but the one of that vmid is looked at.
pub fn check(
    around: &Surroundings,
    only: Option<&str>,
    before: &HostFirewall,
    after: &HostFirewall,
) -> Result<(), Problem> {
    let Some(own) = around.datacenter().extra::<OwnEnd>(kinds::FIREWALL) else { return Ok(()) };
    let to = own.ends.remote;
    for resource in around.desired.resources().iter().filter(|it| it.address.provider == *around.provider) {
        let Some((spec, live)) = spec_of(resource).zip(around.inventory.guest(&resource.address.key)) else { continue };
        if only.is_some_and(|vmid| vmid != live.vmid) {
            continue;
        }
        let fixed = addressing::in_use(live).into_iter().map(|address| address.ip);
        let mut addresses = fixed.chain(live.interfaces.iter().flat_map(|(_, addresses)| addresses).copied());
        let Some(from) = addresses.find(|address| live.running && own.addresses.contains(address)) else { continue };
        if gets_out(before, None, live, from, to) && !gets_out(after, Some(spec), live, from, to) {
            let (guest, host, port) = (&resource.id, to.ip(), to.port());
            let message = format!("this would shut trueup out: it runs in {guest}, whose firewall would block {to}");
            return Err(Problem::new(message).hint(format!(
                "put `{{direction: out, action: accept, protocol: tcp, port: {port}, destination: {host}}}` first in that \
                 guest's `firewall.rules`"
            )));
        }
    }
    Ok(())
}

/// With `spec`, what that declares counts in place of what the guest has.
fn gets_out(cluster: &HostFirewall, spec: Option<&GuestSpec>, live: &LiveGuest, from: IpAddr, to: SocketAddr) -> bool {
    let Some(Ok(stored)) = &live.firewall else { return true };
    let declared = spec.and_then(|spec| spec.firewall.as_deref());
    // A key that has left the manifest is about to be undone.
    let is_managed = |field: &str| {
        let is_marked = live.stamp.mark().is_some_and(|mark| mark.keys.contains_key(&format!("firewall.{field}")));
        spec.is_some() && is_marked || declared.is_some_and(|declared| declared.has(field))
    };
    let option = |field: &str, parameter: &str| match is_managed(field) {
        true => declared.and_then(|declared| declared.parameters.get(field).cloned()),
        false => stored.row.get(parameter),
    };
    let rules = match is_managed("rules") {
        true => declared.and_then(declared_rules).unwrap_or_default().to_vec(),
        false => stored_rules(stored),
    };
    let is_enabled = option("enabled", "enable").is_some_and(|flag| flag != "0");
    let blocks_out = option("policyOut", "policy_out").is_some_and(|policy| policy != "ACCEPT");
    !is_enabled || !filters_a_nic(spec, Some(live)) || cluster.lets_guest_out(rules, blocks_out, from, to)
}
