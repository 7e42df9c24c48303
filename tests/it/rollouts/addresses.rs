//! A new address takes a turn, its records follow it, and nobody takes an address that is in use.

use super::{Power, QUICK, cluster};
use crate::support::lab::Lab;
use crate::support::{manifest, vm, zone};
use serde_json::json;

fn at(host: u8) -> String {
    format!("nics: {{net0: {{bridge: vmbr0, address: 192.0.2.{host}/24}}}}, dns: {{zone: lab.test}}")
}

fn with(manifests: &str) -> Lab {
    let lab = Lab::new();
    lab.declare(zone("lab.test", "") + manifests);
    lab.converge();
    lab
}

fn published(lab: &Lab, name: &str) -> String {
    lab.dns.api.values("lab.test", &format!("{name}.lab.test"), "A").concat()
}

/// The `ipconfig0` that a VM last started with.
fn in_force(lab: &Lab, vmid: u32) -> String {
    lab.guest(vmid)["bootedWith"]["ipconfig0"].as_str().unwrap().to_owned()
}

/// Each node has an id of its own, and takes its address from its place in the group.
fn group_of(nodes: &[(&str, u32)]) -> String {
    let spec = "clone: {from: debian-12-cloud}, nics: {net0: {bridge: vmbr0}}, dns: {zone: lab.test}";
    let node =
        |(host, (name, vmid)): (u8, &(&str, u32))| format!("{name}: {{vmid: {vmid}, address: 192.0.2.{host}/24}}");
    let nodes = (11..).zip(nodes).map(node).collect::<Vec<_>>().join(", ");
    let group = format!("{{name: w, hosts: [pve2], nodes: {{{nodes}}}}}");
    let template = format!("{{kind: ProxmoxVM, spec: {{{spec}}}}}");
    manifest("Cluster", "lab", &format!("template: {template}, rollout: {{{QUICK}}}, groups: [{group}]"))
}

#[test]
fn a_node_in_front_of_a_group_waits_until_the_others_have_moved_up() {
    let lab = with(&group_of(&[("b", 202), ("c", 203)]));
    let mut power = Power::of(&lab);
    lab.declare(zone("lab.test", "") + &group_of(&[("a", 201), ("b", 202), ("c", 203)]));

    lab.policy("windows: [{schedule: 0 3 29 2 *, duration: 1m}]");
    lab.apply().exits(1).says("192.0.2.11 is in use by ProxmoxVM/b");
    assert!(lab.guest(201).is_null());
    assert_eq!(["a", "b", "c"].map(|name| published(&lab, name)), ["", "192.0.2.11", "192.0.2.12"]);

    lab.policy("");
    let plan = lab.run(&["plan", "-o", "json"]).json();
    let waves: Vec<_> = plan["rollouts"][0]["waves"].as_array().unwrap().iter().map(|wave| &wave["nodes"]).collect();
    assert_eq!(waves, [&json!(["c"]), &json!(["b"])]);
    lab.converge();
    let events = power.events();
    assert!(["-203 +203 -202 +202 +201", "-203 +203 -202 +201 +202"].contains(&events.as_str()), "{events}");
    assert_eq!([201, 202, 203].map(|vmid| in_force(&lab, vmid)), [11, 12, 13].map(|n| format!("ip=192.0.2.{n}/24")));
    assert_eq!(["a", "b", "c"].map(|name| published(&lab, name)), [11, 12, 13].map(|n| format!("192.0.2.{n}")));
}

#[test]
fn a_group_that_grows_into_a_later_group_lets_that_one_move_first() {
    let workers = |host: u8| format!("{{name: w, count: 1, first: {{vmid: 301, address: 127.0.0.{host}/8}}}}");
    let declare =
        |count, host| cluster(count, "host: pve2", QUICK, &workers(host)).replace(", hosts: [pve1, pve2, pve3]", "");
    let lab = with(&declare(1, 12));
    let mut power = Power::of(&lab);
    lab.declare(zone("lab.test", "") + &declare(2, 20));
    lab.converge();
    assert!(power.events().starts_with("-301 "));
    assert_eq!([202, 301].map(|vmid| in_force(&lab, vmid)), ["ip=127.0.0.12/8", "ip=127.0.0.20/8"]);
}

#[test]
fn a_lone_vm_keeps_its_records_and_its_old_address_until_someone_restarts_it() {
    let lab = with(&vm("db", 204, &at(4)));
    let declared = zone("lab.test", "") + &vm("db", 204, &at(5)) + &vm("new", 205, &at(4));
    lab.declare(&declared);
    lab.apply()
        .exits(1)
        .says("takes effect at the next restart")
        .says("waits for ProxmoxVM/db to take its new address");
    // Other cloud-init data must not make trueup forget which address the VM has.
    lab.edit("main.yaml", "vmid: 204", "vmid: 204, cloudInit: {user: ops}");
    lab.apply().exits(1);
    assert_eq!((published(&lab, "db").as_str(), in_force(&lab, 204).as_str()), ("192.0.2.4", "ip=192.0.2.4/24"));
    assert!(lab.guest(205).is_null());

    // A live migration is no restart.
    lab.edit(
        "main.yaml",
        "vmid: 204, cloudInit: {user: ops}, host: pve1",
        "vmid: 204, cloudInit: {user: ops}, host: pve2",
    );
    lab.apply().exits(1).says("takes effect at the next restart");
    assert_eq!(lab.guest(204)["host"], "pve2");

    for running in [false, true] {
        lab.cause("guests/204", json!({"running": running}));
    }
    lab.converge();
    assert_eq!([published(&lab, "db"), published(&lab, "new")], ["192.0.2.5", "192.0.2.4"]);
    assert!(!lab.setting(204, "description").contains("started="));
}

#[test]
fn taking_back_an_address_that_never_came_into_force_needs_no_restart() {
    let lab = with(&vm("db", 204, &at(4)));
    let mut power = Power::of(&lab);
    lab.edit("main.yaml", "192.0.2.4", "192.0.2.5");
    lab.apply().exits(1);
    lab.edit("main.yaml", "192.0.2.5", "192.0.2.4");
    lab.converge();
    assert_eq!(power.events(), "");
}

#[test]
fn guests_that_swap_addresses_are_held_until_one_stands_aside() {
    let pair = |one, other, more: &str| {
        let restarts = "lifecycle: {restart: auto}";
        vm("a", 204, &format!("{}, {restarts}, {more}", at(one))) + &vm("b", 205, &format!("{}, {restarts}", at(other)))
    };
    let lab = with(&pair(4, 5, ""));
    lab.declare(zone("lab.test", "") + &pair(5, 4, ""));
    lab.apply_without_writes().exits(1).says("swap addresses").says("`power: stopped`");
    lab.declare(zone("lab.test", "") + &pair(5, 4, "power: stopped"));
    lab.converge();
    assert_eq!([published(&lab, "a"), published(&lab, "b")], ["192.0.2.5", "192.0.2.4"]);
}

#[test]
fn an_address_that_an_orphan_or_a_stranger_runs_with_is_not_taken() {
    let lab = with(&(vm("db", 204, &at(4)) + &vm("old", 205, &at(5))));
    lab.declare(zone("lab.test", "") + &vm("db", 204, &at(5)));
    lab.apply().exits(1).says("waits for ProxmoxVM/old to go");
    assert_eq!(lab.setting(204, "ipconfig0"), "ip=192.0.2.4/24");

    let theirs = |nic: &str| json!({"net0": format!("virtio=BC:24:11:00:00:09,{nic}"), "ipconfig0": "ip=192.0.2.9/24"});
    lab.cause("guests", json!([{"vmid": 109, "running": true, "config": theirs("bridge=vmbr0")}]));
    lab.declare(zone("lab.test", "") + &vm("db", 204, &at(4)) + &vm("old", 205, &at(5)) + &vm("new", 206, &at(9)));
    lab.apply().exits(1).says("192.0.2.9 is in use by the ProxmoxVM 109");
    lab.edit_guest(109, theirs("bridge=vmbr0,tag=7"));
    lab.converge();
}

#[test]
fn a_vm_with_its_own_data_is_stopped_for_a_new_address_and_boots_as_a_new_instance() {
    let config = "networkConfig: {template: net.j2}";
    let declare = |host, more: &str| vm("db", 204, &format!("{}, cloudInit: {{{config}}}, {more}", at(host)));
    let lab = Lab::new();
    lab.write("net.j2", "version: 2\nethernets: {eth0: {addresses: {{ nics.net0.address }}}}\n");
    lab.declare(zone("lab.test", "") + &declare(4, ""));
    lab.converge();
    let seed = || {
        let image = lab.root.path().join("sim/hosts/pve1/local/template/iso/trueup-seed-204-a51146d3.iso");
        String::from_utf8_lossy(&std::fs::read(image).unwrap()).into_owned()
    };
    assert!(seed().contains("instance-id: trueup-204\n"));

    lab.declare(zone("lab.test", "") + &declare(5, ""));
    lab.apply_without_writes().exits(1).says("only while the guest is stopped");
    let mut power = Power::of(&lab);
    lab.declare(zone("lab.test", "") + &declare(5, "lifecycle: {restart: auto}"));
    lab.converge();
    assert_eq!((power.events().as_str(), published(&lab, "db").as_str()), ("-204 +204", "192.0.2.5"));
    let instance = |seed: String| seed.split("instance-id: ").nth(1).unwrap().lines().next().unwrap().to_owned();
    let renewed = instance(seed());
    assert!(renewed.starts_with("trueup-204-") && seed().contains("192.0.2.5"));

    lab.edit("main.yaml", config, &format!("{config}, userData: \"#cloud-config\\n{{}}\\n# more\\n\""));
    lab.converge();
    assert_eq!(instance(seed()), renewed);
}
