//! A node that trueup has stopped comes back, whatever the next revision says.

use super::{cluster, data, generation, with};
use crate::support::lab::Lab;
use crate::support::{manifest, until};
use serde_json::{Value, json};

fn with_node_down_for_its_turn() -> Lab {
    let lab = with(cluster(2, ""));
    lab.edit("main.yaml", "memory: 1GiB", "memory: 2GiB");
    lab.cause("faults", json!({"method": "POST", "path": "/201/status/shutdown$", "action": "hang-after"}));
    let killed = lab.spawn(&["apply", "--yes"]);
    until("the node to stop", || lab.guest(201)["running"] == false);
    drop(killed);
    lab.control("DELETE", "faults", Value::Null);
    lab
}

#[test]
fn when_it_has_left_the_manifests_but_not_when_it_is_stopped_by_hand_later() {
    let lab = with_node_down_for_its_turn();
    lab.declare("");
    lab.apply().exits(1).says("and so starts it again");
    assert_eq!(lab.guest(201)["running"], true);
    lab.cause("guests/201", json!({"running": false}));
    lab.apply_without_writes().exits(1);
}

#[test]
fn when_its_manifest_asks_for_what_cannot_be() {
    let lab = with_node_down_for_its_turn();
    lab.edit("main.yaml", "memory: 2GiB", "memory: 2GiB, disks: {scsi9: {discard: true}}");
    lab.apply().exits(2);
    assert_eq!([201, 202].map(|vmid| lab.guest(vmid)["running"].take()), [true, true]);

    lab.edit("main.yaml", ", disks: {scsi9: {discard: true}}", "");
    lab.converge();
    assert_eq!([201, 202].map(|vmid| lab.setting(vmid, "memory")), ["2048", "2048"]);
}

#[test]
fn when_it_depends_on_something_that_is_stuck() {
    let lab = with_node_down_for_its_turn();
    let stuck = manifest("ProxmoxVM", "stuck", "vmid: 300, clone: {from: no-such-template}");
    let changed = cluster(2, "lifecycle: {dependsOn: [ProxmoxVM/stuck]}").replace("memory: 1GiB", "memory: 3GiB");
    lab.declare(changed + &stuck);
    lab.apply().exits(2);
    assert_eq!(lab.guest(201)["running"], true);
}

#[test]
fn before_it_is_released() {
    let lab = with_node_down_for_its_turn();
    lab.declare("");
    lab.policy("release: [ProxmoxVM/lab-cp-1, ProxmoxVM/lab-cp-2]");
    lab.converge();
    assert_eq!(lab.guest(201)["running"], true);
    assert!(!lab.guest(201)["config"].to_string().contains("trueup:v1"));
}

#[test]
fn when_its_new_boot_disk_cannot_be_made_and_the_rollout_stays_halted() {
    let lab = with(cluster(2, ""));
    let before = [201, 202].map(|vmid| data(&lab, vmid));
    lab.declare(cluster(2, &generation(1)));
    lab.cause("faults", json!({"method": "POST", "path": "/201/config$", "action": "status", "status": 400}));
    lab.apply().exits(2).says("could not replace scsi0");
    assert_eq!([201, 202].map(|vmid| lab.guest(vmid)["running"].take()), [true, true]);
    assert_eq!([201, 202].map(|vmid| data(&lab, vmid)), before);
    lab.plan().exits(2).says("could not replace scsi0");

    lab.control("DELETE", "faults", Value::Null);
    lab.converge().says("2 rebuilt");
}

#[test]
fn when_its_mark_cannot_be_written() {
    let lab = with_node_down_for_its_turn();
    lab.cause("faults", json!({"method": "PUT", "path": "/qemu/201/config$", "action": "status"}));
    lab.apply().exits(2);
    assert_eq!(lab.guest(201)["running"], true);
}

#[test]
fn when_it_cannot_be_destroyed_and_then_it_does_not_count_as_destroyed() {
    let lab = with(cluster(2, ""));
    lab.cause("faults", json!({"method": "DELETE", "path": "/qemu/202$", "action": "fail-task"}));
    lab.declare(cluster(1, ""));
    lab.policy("destroy: [ProxmoxVM/lab-cp-2]");
    lab.apply().exits(2).omits("1 destroyed");
    assert_eq!(lab.guest(202)["running"], true);
}
