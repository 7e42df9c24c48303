//! Maintenance, and where guests go.

use super::{Power, QUICK, cluster, with_cluster};
use crate::support::lab::Lab;
use crate::support::{manifest, vm};
use serde_json::json;

const GIB: u64 = 1 << 30;

fn hosts<const N: usize>(lab: &Lab, vmids: [u32; N]) -> [String; N] {
    vmids.map(|vmid| lab.guest(vmid)["host"].as_str().unwrap().to_owned())
}

#[test]
fn a_host_is_emptied_of_our_guests_which_keep_running_and_return() {
    let lab = with_cluster(3, QUICK);
    lab.write("db.yaml", vm("db", 204, "") + &vm("off", 205, "power: stopped"));
    lab.converge();
    lab.cause("guests", json!([{"vmid": 100, "host": "pve1", "running": true, "config": {"name": "theirs"}}]));
    let mut power = Power::of(&lab);

    lab.policy("maintenance: [pve1]");
    let host = |code| lab.run(&["plan", "-o", "json"]).exits(code).json()["maintenance"][0].take();
    assert_eq!((host(1)["empty"].take(), host(1)["remaining"].as_array().unwrap().len()), (json!(false), 3));
    lab.plan().says("of Cluster/lab will run on");
    lab.apply().exits(0);
    assert!(hosts(&lab, [201, 204, 205]).iter().all(|host| host != "pve1"));
    assert!(power.events().split(' ').all(|event| event.starts_with('>')));
    assert_eq!([&host(0)["empty"], &host(0)["others"]], [&json!(true), &json!(["theirs (100)"])]);
    lab.apply_without_writes().exits(0).says("theirs (100)").says("the group loses its quorum if that host fails");
    lab.plan().says("of Cluster/lab run on");

    // The host is patched and restarted, and a guest that is added meanwhile does not land on it.
    lab.cause("hosts/pve1", json!({"up": true}));
    lab.write("new.yaml", vm("new", 206, ""));
    lab.apply().exits(0);
    assert_ne!(hosts(&lab, [206]), ["pve1"]);

    lab.policy("");
    lab.converge();
    assert_eq!(
        hosts(&lab, [201, 202, 203, 204, 205, 206, 100]),
        ["pve1", "pve2", "pve3", "pve1", "pve1", "pve1", "pve1"]
    );
    assert_eq!(lab.guest(201)["boots"], 1);
    assert!(!lab.setting(201, "description").contains("home="));
}

#[test]
fn nodes_leave_within_their_budget_and_a_container_restarts() {
    let lab = Lab::new();
    lab.cause("volumes", json!({"volid": "shared:vztmpl/a.tar.xz", "size": 1024}));
    let spec = "osTemplate: {volume: 'shared:vztmpl/a.tar.xz'}, rootfs: {storage: shared, size: 1GiB}";
    let groups = "[{name: cp, count: 3, first: {vmid: 401}, hosts: [pve1, pve2]}]";
    let keys = format!(
        "template: {{kind: ProxmoxContainer, spec: {{{spec}}}}}, rollout: {{{QUICK}, timeout: 1s}}, groups: {groups}"
    );
    lab.declare(manifest("Cluster", "lab", &keys));
    lab.converge();
    lab.cause("guests/402", json!({"running": false}));
    lab.policy("maintenance: [pve1], drift: report");
    lab.apply().exits(1).says("the rollout waits for lab-cp-2");
    assert_eq!(hosts(&lab, [401, 403]), ["pve1", "pve1"]);
    lab.cause("guests/402", json!({"running": true}));
    lab.apply().exits(0);
    assert_eq!(hosts(&lab, [401, 402, 403]), ["pve2", "pve2", "pve2"]);
    assert_eq!([401, 403].map(|vmid| lab.guest(vmid)["running"].take()), [true, true]);
}

#[test]
fn a_guest_goes_where_memory_is_free_and_is_held_if_there_is_none() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, "memory: 16GiB"));
    lab.converge();
    ["pve2", "pve3"].iter().for_each(|host| drop(lab.cause(&format!("hosts/{host}"), json!({"memory": 8 * GIB}))));
    lab.cause("statistics", json!({}));
    lab.policy("maintenance: [pve1]");
    lab.apply_without_writes().exits(1).says("none of the hosts that it may run on has enough free memory");
    lab.cause("hosts/pve3", json!({"memory": 64 * GIB}));
    lab.cause("statistics", json!({}));
    lab.apply().exits(0);
    assert_eq!(hosts(&lab, [204]), ["pve3"]);

    lab.policy("");
    lab.write("cluster.yaml", cluster(2, "memory: 12GiB", QUICK, ""));
    lab.converge();
    assert_eq!(hosts(&lab, [201, 202]), ["pve1", "pve3"]);
}

#[test]
fn a_guest_that_cannot_move_is_held_and_a_mistyped_host_is_named() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, "pci: {hostpci0: {mapping: gpu}}"));
    lab.converge();
    lab.policy("maintenance: [pve1]");
    lab.apply_without_writes().exits(1).says("pve1 is in maintenance, and the guest cannot leave it");
    lab.policy("maintenance: [pve11]");
    lab.apply_without_writes().exits(2).says("error: `maintenance` lists pve11, but no provider has a host");
}

#[test]
fn the_rules_of_ha_are_respected() {
    let lab = Lab::new();
    let rule = |more: &str| manifest("ProxmoxHaRule", "home", &format!("guests: {{name: db}}, {more}"));
    lab.declare(vm("db", 204, "ha: true") + &rule("hosts: [pve1], strict: true"));
    lab.converge();
    lab.policy("maintenance: [pve1]");
    lab.apply_without_writes().exits(1).says("the HA rule home does not allow");
    lab.edit("main.yaml", "hosts: [pve1]", "hosts: [pve1, pve3]");
    // Hosts are chosen by the rules that are in force, so the guest moves in the pass after the rule has changed.
    lab.apply().exits(1);
    lab.apply().exits(0);
    assert_eq!(hosts(&lab, [204]), ["pve3"]);
}

#[test]
fn nodes_that_share_a_host_are_named_and_a_strict_spread_moves_them_apart() {
    let lab = with_cluster(3, QUICK);
    lab.edit("main.yaml", "[pve1, pve2, pve3]", "[pve1, pve2]");
    lab.apply().exits(0);
    lab.edit("main.yaml", "[pve1, pve2]", "[pve1, pve2, pve3]");
    lab.apply().exits(0);
    lab.plan().exits(0).says("2 of the 3 nodes of the group `cp`").says("set `spread: strict`");
    lab.edit("main.yaml", "hosts:", "spread: strict, hosts:");
    lab.converge();
    assert_eq!(hosts(&lab, [201, 202, 203]), ["pve1", "pve2", "pve3"]);
    lab.plan().omits("quorum");
}
