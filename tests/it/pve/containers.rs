//! What is particular to containers.

use super::{KEY, container, places};
use crate::support::lab::Lab;
use crate::support::vm;
use serde_json::json;

#[test]
fn a_changed_create_only_value_is_reported_while_the_rest_is_applied() {
    let lab = Lab::new();
    lab.configure(|config| config["secrets"]["root"] = json!("first-password"));
    lab.declare(container(&format!("password: {{secret: root}}, sshKeys: ['{KEY}']")));
    lab.converge().omits("first-password");
    assert_eq!((&lab.guest(400)["password"], &lab.guest(400)["sshKeys"]), (&json!("first-password"), &json!(KEY)));

    lab.configure(|config| config["secrets"]["root"] = json!("second-password"));
    lab.edit("main.yaml", "password:", "memory: 1GiB, password:");
    lab.apply().exits(1).says("`password` is set only at creation").omits("second-password");
    assert_eq!((lab.setting(400, "memory"), &lab.guest(400)["password"]), ("1024".into(), &json!("first-password")));

    lab.declare(container(&format!("sshKeys: ['{KEY} other']")));
    lab.apply().exits(1).says("keys are changed through SSH to its host");
    lab.declare(container(&format!("sshKeys: ['{KEY}']")));
    lab.converge();
    assert_eq!(lab.state()["history"]["400"]["creates"], 1);
}

#[test]
fn a_mount_point_moves_and_is_destroyed_only_while_the_container_is_stopped() {
    let lab = Lab::new();
    lab.declare(container("mounts: {mp0: {path: /srv, storage: local-lvm, size: 1GiB}}"));
    lab.converge();
    let data = lab.guest(400)["disks"]["mp0"]["serial"].clone();
    lab.declare(container("mounts: {mp0: {path: /srv, storage: shared, size: 1GiB}}"));
    lab.apply().exits(1).says("only while it is stopped");
    lab.edit("main.yaml", "mounts:", "power: stopped, mounts:");
    lab.converge();
    assert!(lab.setting(400, "mp0").starts_with("shared:") && lab.guest(400)["disks"]["mp0"]["serial"] == data);

    lab.declare(container("power: running"));
    lab.apply().exits(1).says("ProxmoxContainer/ct/mounts/mp0");
    lab.policy("destroy: [ProxmoxContainer/ct/mounts/mp0]");
    lab.apply().exits(1).says("stop it first");
    lab.declare(container("power: stopped"));
    lab.converge();
    assert_eq!(places(&lab, "vm-400-"), ["pve1"]);
}

#[test]
fn a_running_container_migrates_by_restarting_and_the_plan_says_so() {
    let lab = Lab::new();
    lab.declare(container(""));
    lab.converge();
    lab.edit("main.yaml", "host: pve1", "host: pve2");
    lab.converge().says("cannot migrate live");
    assert_eq!((&lab.guest(400)["host"], &lab.guest(400)["running"]), (&json!("pve2"), &json!(true)));
}

#[test]
fn a_hold_stops_changes_and_a_vm_cannot_take_a_containers_id() {
    let lab = Lab::new();
    lab.declare(container(""));
    lab.converge();
    lab.edit_guest(400, json!({"tags": "trueup-hold"}));
    lab.declare(container("memory: 1GiB"));
    lab.apply_without_writes().exits(1).says("trueup-hold");
    lab.declare(vm("db", 400, ""));
    lab.apply_without_writes().exits(2).says("taken by a container");
}
