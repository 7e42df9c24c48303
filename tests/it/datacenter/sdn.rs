//! Staged changes, and reloads that fail.

use super::{by_hand, lines};
use crate::support::lab::Lab;
use crate::support::{manifest, vm};
use serde_json::{Value, json};

fn network(tags: &[u16]) -> String {
    let vnets = tags.iter().map(|tag| manifest("ProxmoxVnet", &format!("net{tag}"), &format!("zone: lab, tag: {tag}")));
    vnets.collect::<String>() + &manifest("ProxmoxSdnZone", "lab", "type: vlan, bridge: vmbr0")
}

#[test]
fn it_is_held_while_someone_else_has_changes_pending_and_so_is_a_guest_that_needs_it() {
    let lab = Lab::new();
    lab.declare(network(&[10]) + &vm("db", 204, "power: stopped, nics: {net0: {bridge: net10}}"));
    lab.converge();
    by_hand(&lab, "POST /cluster/sdn/zones", json!({"zone": "theirs", "type": "simple"}));
    let before = lab.state()["sdn"].take();
    lab.declare(network(&[10, 20, 30]) + &vm("db", 204, "power: stopped, nics: {net0: {bridge: net20}}"));
    lab.apply().exits(1).says("someone else has changes pending to SDN zone theirs");
    assert_eq!(lab.state()["sdn"], before);
    assert!(lab.setting(204, "net0").contains("bridge=net10"));

    by_hand(&lab, "DELETE /cluster/sdn/zones/theirs", Value::Null);
    lab.converge();
    assert_eq!(lab.state()["sdn"]["applies"], 2);

    // A change to one of its own objects is not trueup's for that.
    by_hand(&lab, "PUT /cluster/sdn/vnets/net10", json!({"tag": 11}));
    lab.apply().exits(1).says("someone else has changes pending to vnet net10");
    assert_eq!(lines(&lab, "sdn.vnets.net10.tag="), ["10"]);
}

#[test]
fn a_host_whose_reload_failed_is_reported_although_the_task_ended_well() {
    let lab = Lab::new();
    lab.cause("hosts/pve2", json!({"reloadFails": true}));
    lab.declare(network(&[10]));
    lab.apply().exits(1).says("pve2 could not bring it up");
    lab.apply_without_writes().exits(1);
}

#[test]
fn a_zones_ipam_changes_only_once_its_subnets_have_gone() {
    let lab = Lab::new();
    let network = |zone: &str, vnet: &str| {
        manifest("ProxmoxSdnZone", "lab", &format!("type: simple, {zone}"))
            + &manifest("ProxmoxVnet", "net", &format!("zone: lab, {vnet}"))
    };
    lab.declare(network("ipam: pve", "subnets: {192.0.2.0/24: {}}"));
    lab.converge();
    lab.declare(network("", "subnets: {192.0.2.0/24: {}}"));
    lab.plan().says("cannot change `ipam` while the vnet net has subnets");
    lab.declare(network("", ""));
    lab.converge().omits("failed");
}

#[test]
fn a_reload_that_failed_after_the_changes_were_committed_is_made_again() {
    let lab = Lab::new();
    lab.cause("faults", json!({"method": "PUT", "path": "^/cluster/sdn$", "action": "fail-task", "times": 1}));
    lab.declare(network(&[10]) + &vm("db", 204, "nics: {net0: {bridge: net10}}"));
    lab.apply().exits(2).says("simulated failure");
    lab.apply().exits(0);
    assert_eq!(lab.guest(204)["running"], true);
}
