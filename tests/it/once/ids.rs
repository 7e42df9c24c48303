//! Automatic ids.

use super::vmid_of;
use crate::daemon::{once, with_origin};
use crate::support::lab::Lab;
use crate::support::manifest;
use serde_json::json;

fn guest(name: &str, more: &str) -> String {
    manifest("ProxmoxVM", name, &format!("host: pve2, power: stopped, {more}"))
}

#[test]
fn a_guest_gets_a_free_id_and_keeps_it_through_a_rename_and_another_range() {
    let lab = Lab::new();
    lab.policy("vmids: 1000-1003");
    lab.cause("guests", json!([{"vmid": 1001, "host": "pve1", "type": "qemu", "config": {"name": "theirs"}}]));
    let fixed = guest("fixed", "vmid: 1002");
    lab.declare(fixed.clone() + &guest("a", "") + &guest("b", ""));
    lab.converge();
    let ids = ["a", "b"].map(|name| vmid_of(&lab, name).unwrap());
    assert!(ids == [1000, 1003] || ids == [1003, 1000], "{ids:?}");

    lab.declare(fixed.clone() + &guest("a", "") + &guest("b", "") + &guest("c", ""));
    lab.apply_without_writes().says("1000-1003");

    lab.policy("vmids: 2000-2999");
    lab.declare(fixed + &guest("a", "") + &guest("renamed", "lifecycle: {renamedFrom: [b]}"));
    lab.converge();
    assert_eq!(["a", "renamed"].map(|name| vmid_of(&lab, name).unwrap()), ids);
}

#[test]
fn no_id_is_given_while_a_guest_could_be_hidden() {
    let lab = Lab::new();
    lab.policy("vmids: 1000-1999");
    lab.declare(guest("a", ""));
    lab.converge();
    lab.cause("hosts/pve2", json!({"up": false}));
    lab.declare(guest("a", "") + &manifest("ProxmoxVM", "b", "host: pve1, power: stopped"));
    lab.apply();
    lab.cause("hosts/pve2", json!({"up": true}));
    lab.converge();
    assert_eq!(lab.state()["guests"].as_object().unwrap().len(), 3, "a, b and the template");
}

#[test]
fn a_guest_that_has_vanished_is_missing_under_its_id() {
    let lab = Lab::new();
    lab.policy("vmids: 1000-1999");
    lab.declare(guest("a", "disks: {scsi0: {storage: shared, size: 1GiB}}"));
    lab.converge();
    let vmid = vmid_of(&lab, "a").unwrap();
    crate::datacenter::by_hand(&lab, &format!("DELETE /nodes/pve2/qemu/{vmid}"), json!(null));
    crate::support::until("it to go", || lab.guest(vmid).is_null());
    lab.apply_without_writes().exits(1).says("missing").says(&vmid.to_string());
}

#[test]
#[ignore = "needs git"]
fn the_daemon_and_the_command_line_agree_on_them() {
    let (lab, origin) = with_origin();
    lab.policy("vmids: 1000-1999");
    lab.declare(
        guest("a", "") + &manifest("ProxmoxBackupJob", "all", "storage: local, schedule: daily, guests: [{name: a}]"),
    );
    let planned = lab.plan().stdout;
    origin.commit();
    once(&lab).exits(0);
    assert!(planned.contains(&format!("({} on pve2)", vmid_of(&lab, "a").unwrap())), "{planned}");
    lab.plan().exits(0);
}
