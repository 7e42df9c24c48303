//! A register that is not there yet, cannot be read or cannot be written, and one that follows a renamed project.

use super::{back_up, cluster, container, data, delete_by_hand, delete_register, generation, planned, restore, with};
use crate::support::lab::Lab;
use crate::support::{manifest, vm};
use serde_json::{Value, json};

const REGISTER: &str = "/mapping/usb";

fn grant(lab: &Lab, on_mappings: &[&str]) {
    lab.cause("tokens", json!({"id": "trueup@pve!sim", "acl": {"/": ["*"], "/mapping": on_mappings}}));
}

#[test]
fn one_that_is_made_among_marks_takes_standing_consents_for_spent_and_touches_no_guest() {
    let lab = with(container("ct", 400, "") + &vm("db", 204, "") + &vm("old", 205, "lifecycle: {adopt: true}"));
    back_up(&lab, 400);
    back_up(&lab, 204);
    let declared = |number| container("ct", 400, &generation(number)) + &vm("old", 205, "lifecycle: {adopt: true}");
    lab.declare(declared(1));
    lab.policy("destroy: [ProxmoxVM/db]");
    lab.converge();
    restore(&lab, 400);
    lab.cause("guests/400", json!({"running": true}));
    lab.edit_guest(205, json!({"description": null}));
    delete_register(&lab);

    let (writes, restored) = (lab.proxmox_writes(), data(&lab, 400));
    lab.plan().exits(2).says("apply once").omits("matches no orphan");
    lab.apply().exits(2).says("`lifecycle.generation: 2`").says("`lifecycle.adopt: 2`");
    assert_eq!(lab.proxmox_writes(), writes);
    restore(&lab, 204);
    lab.apply().exits(2);
    assert_eq!(planned(&lab, "ProxmoxVM/db")["id"], "ProxmoxVM/db@204+1");

    lab.declare(declared(2).replace("adopt: true", "adopt: 2"));
    lab.policy("destroy: [ProxmoxVM/db@204+1]");
    lab.converge();
    assert!(data(&lab, 400) != restored && lab.guest(204).is_null());
}

#[test]
fn without_the_right_all_goes_on_but_destruction_rebuilds_and_adoption() {
    let lab = Lab::new();
    grant(&lab, &[]);
    lab.declare(vm("db", 204, "") + &vm("web", 205, ""));
    lab.converge().says("pveum acl modify /mapping/usb");

    lab.cause("guests", json!([{"vmid": 206, "host": "pve1", "config": {"name": "old"}}]));
    let old = manifest("ProxmoxVM", "old", "vmid: 206, lifecycle: {adopt: true}");
    lab.declare(vm("web", 205, &format!("tags: [a], {}", generation(1))) + &old + &vm("new", 207, ""));
    lab.policy("destroy: [ProxmoxVM/db]");
    let before = data(&lab, 205);
    lab.apply().exits(1).says("3 held").says("pveum acl modify /mapping/usb");
    lab.plan().says("once trueup can write its register, this destroys its");
    assert_eq!((data(&lab, 205), lab.setting(205, "tags").as_str()), (before, "a"));
    assert!(!lab.guest(204).is_null() && !lab.guest(207).is_null() && lab.setting(206, "description").is_empty());

    grant(&lab, &["*"]);
    lab.apply().exits(2);
    assert!(lab.guest(204).is_null());
}

#[test]
fn one_that_cannot_be_seen_is_unknown() {
    let lab = with(vm("db", 204, "") + &vm("web", 205, ""));
    delete_by_hand(&lab, 204);
    lab.cause("faults", json!({"method": "GET", "path": REGISTER, "action": "status"}));
    lab.apply_without_writes().exits(2).says("could not be read");
    lab.control("DELETE", "faults", Value::Null);
    grant(&lab, &[]);
    lab.apply_without_writes().exits(2).says("may not read");
    grant(&lab, &["Mapping.Audit"]);
    lab.apply_without_writes().exits(1).says("1 missing");
}

#[test]
fn a_write_that_fails_is_an_error_and_holds_what_needs_it() {
    let lab = with(vm("db", 204, ""));
    lab.declare(vm("web", 205, ""));
    lab.policy("destroy: [ProxmoxVM/db]");
    lab.cause("faults", json!({"method": "PUT", "path": REGISTER, "action": "status", "message": "no room"}));
    lab.apply().exits(2).says("Register/pve").says("no room");
    assert!(!lab.guest(204).is_null() && !lab.guest(205).is_null());
    lab.control("DELETE", "faults", Value::Null);
    lab.converge();
}

#[test]
fn it_follows_a_renamed_project() {
    let lab = with(vm("db", 204, "") + &vm("web", 205, ""));
    lab.declare(vm("web", 205, ""));
    lab.policy("destroy: [ProxmoxVM/db]");
    lab.converge();
    delete_by_hand(&lab, 205);

    let rename = |spec: &str| lab.write("trueup.yaml", manifest("Project", "home", spec));
    lab.declare(vm("db", 204, "") + &vm("web", 205, ""));
    rename("lifecycle: {renamedFrom: lab}");
    lab.apply().exits(1).says("1 missing");
    rename("lifecycle: {renamedFrom: lab}, recreate: [ProxmoxVM/web]");
    lab.converge();
    lab.declare(vm("web", 205, ""));
    rename("destroy: [ProxmoxVM/db]");
    lab.apply().exits(1).says("ProxmoxVM/db@204+1");
}

#[test]
fn it_follows_a_rename_that_is_reverted() {
    let lab = with(vm("web", 205, ""));
    lab.write("trueup.yaml", manifest("Project", "home", "lifecycle: {renamedFrom: lab}"));
    lab.declare(vm("web", 205, "") + &vm("db", 204, ""));
    lab.converge();
    delete_by_hand(&lab, 204);

    lab.write("trueup.yaml", manifest("Project", "lab", ""));
    lab.apply().says("1 missing").says("of project `home`");
    assert!(lab.state()["guests"].get("204").is_none());
}

#[test]
fn new_guests_are_entered_together_and_a_suspended_project_writes_nothing() {
    let lab = with(cluster(12, ""));
    let writes = lab.writes().into_iter().filter(|write| write.contains(REGISTER));
    assert!((2..8).contains(&writes.count()));
    delete_register(&lab);
    lab.policy("suspend: true");
    let before = lab.writes();
    lab.apply().exits(0);
    assert_eq!(lab.writes(), before);
}
