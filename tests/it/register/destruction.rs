//! An entry under `destroy` acts on one object, once.

use super::{back_up, container, data, planned, restore, with};
use crate::support::{until, vm};
use serde_json::{Value, json};

#[test]
fn a_revert_does_not_destroy_the_next_guest_of_that_name() {
    let lab = with(vm("db", 204, ""));
    let destroy = |name: &str| {
        lab.declare("");
        lab.policy(&format!("destroy: [{name}]"));
    };
    let declare_again = || {
        lab.declare(vm("db", 305, ""));
        lab.policy("");
        lab.converge();
    };
    destroy("ProxmoxVM/db");
    lab.converge();
    lab.plan().omits("warning");
    declare_again();

    for spent in ["ProxmoxVM/db", "ProxmoxVM/db@305"] {
        destroy(spent);
        lab.apply_without_writes().exits(1).says("ProxmoxVM/db@305+1").says("has been used").omits("warning");
    }
    destroy("ProxmoxVM/db@305+1");
    lab.converge();
    assert!(lab.guest(305).is_null());

    // Not even with the same id.
    declare_again();
    destroy("ProxmoxVM/db@305+1");
    lab.apply_without_writes().exits(1).says("ProxmoxVM/db@305+2");
}

#[test]
fn a_restored_container_is_not_destroyed_again() {
    let lab = with(container("ct", 400, ""));
    back_up(&lab, 400);
    lab.declare("");
    lab.policy("destroy: [ProxmoxContainer/ct]");
    lab.converge();
    restore(&lab, 400);
    let restored = data(&lab, 400);
    lab.apply().exits(1).says("ProxmoxContainer/ct@400+1");
    assert_eq!(data(&lab, 400), restored);
}

#[test]
fn nor_is_one_that_is_restored_before_trueup_has_seen_it_go() {
    let lab = with(container("ct", 400, ""));
    back_up(&lab, 400);
    lab.declare("");
    lab.policy("destroy: [ProxmoxContainer/ct]");
    lab.cause("faults", json!({"method": "DELETE", "path": "/lxc/400$", "action": "hang-after"}));
    let killed = lab.spawn(&["apply", "--yes"]);
    until("the container to go", || lab.guest(400).is_null());
    drop(killed);
    lab.control("DELETE", "faults", Value::Null);
    restore(&lab, 400);
    lab.apply().exits(1).says("ProxmoxContainer/ct@400+1");
    assert!(!lab.guest(400).is_null());
}

#[test]
fn a_revert_does_not_destroy_the_next_disk_in_that_slot() {
    let with_disk = vm("db", 204, "disks: {scsi1: {storage: shared, size: 1GiB}}");
    let lab = with(&with_disk);
    let destroy = |name: &str| {
        lab.declare(vm("db", 204, ""));
        lab.policy(&format!("destroy: [{name}]"));
    };
    destroy("ProxmoxVM/db/disks/scsi1");
    lab.converge();
    assert!(!lab.setting(204, "description").contains("destroying"));
    lab.declare(&with_disk);
    lab.policy("");
    lab.converge();

    destroy("ProxmoxVM/db/disks/scsi1");
    lab.apply().exits(1).says("ProxmoxVM/db@204+1/disks/scsi1");
    assert_ne!(lab.setting(204, "scsi1"), "");
    destroy("ProxmoxVM/db@204+1/disks/scsi1");
    lab.converge();
    assert_eq!(lab.setting(204, "scsi1"), "");
}

#[test]
fn a_destroyed_disk_is_forgotten_whichever_write_to_the_register_fails() {
    let with_disk = vm("db", 204, "disks: {scsi1: {storage: shared, size: 1GiB}}");
    for skip in 0..4 {
        let lab = with(&with_disk);
        lab.declare(vm("db", 204, ""));
        lab.policy("destroy: [ProxmoxVM/db/disks/scsi1]");
        let refusal =
            json!({"method": "PUT", "path": "/mapping/usb/", "skip": skip, "action": "status", "status": 400});
        lab.cause("faults", refusal);
        lab.apply();
        lab.control("DELETE", "faults", Value::Null);
        lab.converge();
        lab.declare(&with_disk);
        lab.policy("");
        lab.converge();
        assert_ne!(lab.setting(204, "scsi1"), "", "write {skip}");
    }
}

#[test]
fn a_consent_that_was_held_still_fits_its_guest_until_that_is_declared_again() {
    let with_disk = vm("app", 206, "disks: {scsi1: {storage: shared, size: 1GiB}}");
    let lab = with(vm("db", 204, "") + &vm("web", 205, "") + &with_disk);
    let listed = "destroy: [ProxmoxVM/db, ProxmoxVM/web, ProxmoxVM/app/disks/scsi1]";
    lab.declare(vm("app", 206, ""));
    lab.policy(&format!("{listed}, maxDeletes: 0"));
    lab.apply().exits(1);
    lab.declare(vm("web", 205, "") + &with_disk);
    lab.policy("");
    lab.apply().exits(1);

    lab.declare(vm("app", 206, ""));
    lab.policy(listed);
    lab.apply().exits(1).says("ProxmoxVM/web@205+1").says("ProxmoxVM/app@206+1/disks/scsi1");
    assert!(lab.guest(204).is_null() && !lab.guest(205).is_null());
    assert_ne!(lab.setting(206, "scsi1"), "");
}

#[test]
fn a_guest_that_was_shut_down_in_vain_runs_again_once_it_is_declared_again() {
    let lab = with(vm("db", 204, ""));
    lab.cause("faults", json!({"method": "DELETE", "path": "/qemu/204$", "action": "fail-task"}));
    lab.declare("");
    lab.policy("destroy: [ProxmoxVM/db]");
    lab.apply().exits(2);
    assert_eq!(lab.guest(204)["running"], false);
    lab.control("DELETE", "faults", Value::Null);

    lab.declare(vm("db", 204, ""));
    lab.policy("drift: report");
    lab.plan().exits(1).says("so it is started");
    lab.converge();
    assert_eq!(lab.guest(204)["running"], true);
    lab.cause("guests/204", json!({"running": false}));
    lab.apply_without_writes().exits(0);
}

#[test]
fn a_number_that_was_too_high_is_never_given_to_a_later_guest() {
    let lab = with(vm("db", 204, ""));
    lab.declare("");
    lab.policy("destroy: [ProxmoxVM/db@204+1]");
    lab.apply().exits(1).says("matches no orphan");
    lab.policy("destroy: [ProxmoxVM/db]");
    lab.converge();
    lab.declare(vm("db", 204, ""));
    lab.policy("");
    lab.converge();

    lab.declare("");
    lab.policy("destroy: [ProxmoxVM/db@204+1]");
    lab.apply().exits(1);
    assert_eq!(planned(&lab, "ProxmoxVM/db")["id"], "ProxmoxVM/db@204+2");
}

#[test]
fn an_entry_that_matches_nothing_is_warned_of_and_does_not_lie_in_wait() {
    let lab = with(vm("web", 205, ""));
    lab.policy("destroy: [ProxmoxVM/db]");
    lab.apply().exits(0);
    lab.plan().exits(0).says("`ProxmoxVM/db` matches no orphan");
    lab.policy("");
    lab.declare(vm("web", 205, "") + &vm("db", 204, ""));
    lab.converge();

    lab.declare(vm("web", 205, ""));
    lab.policy("destroy: [ProxmoxVM/db]");
    lab.apply().exits(1);
    assert_eq!(planned(&lab, "ProxmoxVM/db")["id"], "ProxmoxVM/db@204+1");
}

#[test]
fn a_spent_name_can_still_be_released_and_stays_spent() {
    let lab = with(vm("db", 204, ""));
    for (policy, vmid) in [("destroy", 305), ("release", 306)] {
        lab.declare("");
        lab.policy(&format!("{policy}: [ProxmoxVM/db]"));
        lab.converge();
        lab.policy("");
        lab.declare(vm("db", vmid, ""));
        lab.converge();
    }
    assert!(!lab.setting(305, "description").contains("trueup"));
    lab.declare("");
    assert_eq!(planned(&lab, "ProxmoxVM/db")["id"], "ProxmoxVM/db@306+1");
}
