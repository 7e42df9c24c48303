//! Living with HA, other tools and failing hosts.

use super::{bare_vm, places, set, standalone};
use crate::support::lab::Lab;
use crate::support::vm;
use serde_json::{Value, json};

#[test]
fn ha_is_joined_without_a_start_moves_for_git_and_is_left() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, "power: stopped, ha: true"));
    lab.converge();
    assert_eq!((&lab.state()["ha"]["204"]["state"], &lab.guest(204)["boots"]), (&json!("stopped"), &json!(0)));
    lab.edit("main.yaml", "pve1", "pve3");
    lab.converge();
    assert_eq!(lab.guest(204)["host"], "pve3");
    lab.edit("main.yaml", ", ha: true", "");
    lab.converge();
    assert!(lab.state()["ha"]["204"].is_null());
}

#[test]
fn a_local_iso_is_ejected_for_a_live_migration_and_put_back() {
    let lab = Lab::new();
    lab.copy("example-repo/talos");
    lab.converge();
    lab.edit("cluster.yaml", "host: pve1", "host: pve2");
    lab.converge();
    assert_eq!((&lab.guest(301)["host"], &lab.guest(301)["boots"]), (&json!("pve2"), &json!(1)));
    assert!(lab.setting(301, "ide2").contains("talos-1.11"));
}

#[test]
fn a_disk_that_someone_else_attached_is_left_alone() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, ""));
    lab.converge();
    let volume = "shared:9999/vm-9999-pvc-1.raw";
    lab.cause("volumes", json!({"volid": volume, "size": 1 << 30}));
    lab.edit_guest(204, json!({"scsi1": format!("{volume},size=1G")}));
    lab.apply_without_writes().exits(0);
    lab.declare(vm("db", 204, "disks: {scsi1: {storage: local-lvm, size: 8GiB}}"));
    lab.apply_without_writes().exits(2).says("someone else attached");
    lab.declare("");
    lab.policy("destroy: [ProxmoxVM/db]");
    lab.converge().omits("pvc-1");
    assert_eq!(places(&lab, "pvc-1"), ["shared"]);
}

fn use_every_endpoint(lab: &Lab) {
    for key in ["url", "fingerprint"] {
        set(lab, key, lab.sim["hosts"].as_object().unwrap().values().map(|host| host[key].clone()).collect::<Value>());
    }
}

#[test]
fn the_next_endpoint_stands_in_for_a_dead_one() {
    let lab = Lab::new();
    use_every_endpoint(&lab);
    lab.cause("hosts/pve1", json!({"up": false}));
    lab.declare(vm("db", 204, "").replace("pve1", "pve3"));
    lab.apply().exits(0).says("pve1 is offline");
    assert_eq!(lab.guest(204)["running"], true);
}

#[test]
fn a_standalone_host_stands_in_for_nobody() {
    let lab = standalone();
    use_every_endpoint(&lab);
    set(&lab, "token", Value::Null);
    set(&lab, "login", json!({"user": "root@pam", "password": lab.sim["rootPassword"]}));
    lab.cause("hosts/pve1", json!({"up": false}));
    lab.declare(crate::support::manifest("ProxmoxVM", "db", "vmid: 204"));
    lab.apply_without_writes().exits(2).says("in no cluster");
}

#[test]
fn the_plan_warns_of_a_host_that_is_too_small() {
    let lab = Lab::new();
    lab.declare(bare_vm("memory: 40GiB, disks: {scsi0: {storage: local-lvm, size: 1GiB}}"));
    lab.plan().exits(1).omits("warning");
    lab.declare(
        bare_vm("memory: 40GiB, disks: {scsi0: {storage: local-lvm, size: 2TiB}}") + &super::container("memory: 30GiB"),
    );
    lab.plan()
        .exits(1)
        .says("70 GiB more memory on pve1, where 62 GiB is free")
        .says("more space in local-lvm on pve1");
}
