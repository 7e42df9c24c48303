//! Living with HA, other tools and failing hosts.

use super::{await_held_task, bare_vm, places, set, standalone, writes_to};
use crate::support::lab::Lab;
use crate::support::{until, vm};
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
    lab.apply_without_writes().exits(2).says("is not in a cluster");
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

#[test]
fn an_endpoint_that_refuses_or_is_not_trusted_is_passed_over() {
    let lab = Lab::new();
    use_every_endpoint(&lab);
    set(&lab, "fingerprint", lab.sim["hosts"]["pve3"]["fingerprint"].clone());
    lab.declare(vm("db", 204, ""));
    lab.converge();
}

#[test]
fn a_value_that_cannot_be_plugged_in_fails_and_is_not_left_for_the_next_start() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, "nics: {net0: {bridge: vmbr0}}"));
    lab.converge();
    lab.edit("main.yaml", "vmbr0", "vmbr9");
    // Otherwise the plan would find that there is no such bridge.
    lab.cause("faults", json!({"path": "/network$", "action": "status", "status": 503}));
    for _ in 0..2 {
        lab.apply().exits(2).says("vmbr9");
        assert_eq!(lab.guest(204)["pending"], json!({}));
    }
}

#[test]
fn a_task_that_cannot_be_followed_is_given_up_and_the_guest_is_looked_at_instead() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, ""));
    lab.cause("faults", json!({"path": "qmclone.*/status$", "action": "status", "status": 595}));
    lab.converge().says("can no longer be followed");
    assert_eq!(lab.state()["history"]["204"]["creates"], 1);
}

#[test]
fn a_privileged_container_is_not_changed_unless_it_is_declared_so() {
    let lab = Lab::new();
    lab.declare(super::container(""));
    lab.converge();
    lab.edit_guest(400, json!({"unprivileged": null}));
    lab.declare(super::container("onBoot: true"));
    lab.apply_without_writes().exits(2).says("declare `unprivileged: false`");
}

#[test]
fn a_protected_container_gets_its_bind_mount_first() {
    let lab = Lab::new();
    set(&lab, "allow", json!(["bindMounts"]));
    lab.declare(super::container("protection: true, bindMounts: {mp0: {hostPath: /srv, path: /mnt}}"));
    lab.converge();
    assert_eq!(lab.setting(400, "protection"), "1");
}

#[test]
fn a_file_is_not_deleted_where_it_was_released_or_while_a_guest_cannot_be_read() {
    let lab = Lab::new();
    let iso = |hosts: &str| {
        super::file(
            "iso",
            &format!(
                "content: iso, storage: local, hosts: [{hosts}], url: 'https://images.test/a.iso', fileName: a.iso"
            ),
        )
    };
    lab.declare(iso("pve1, pve3"));
    lab.converge();
    lab.declare(iso("pve1"));
    lab.policy("release: [ProxmoxFile/iso/hosts/pve3]");
    lab.converge();
    lab.declare("");
    lab.policy("destroy: [ProxmoxFile/iso]");
    lab.cause("hosts/pve2", json!({"up": false}));
    lab.apply_without_writes().says("guest 9000 cannot be read");
    lab.cause("hosts/pve2", json!({"up": true}));
    lab.converge();
    assert_eq!(super::places(&lab, "a.iso"), ["pve3"]);
}

#[test]
fn a_guest_in_use_is_not_turned_into_a_template() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, ""));
    lab.converge();
    lab.declare(vm("db", 204, "template: true"));
    lab.apply_without_writes().exits(2).says("cannot be undone");
}

#[test]
fn a_renumbered_mount_does_not_hide_its_data_under_an_empty_volume() {
    let lab = Lab::new();
    lab.declare(super::container("mounts: {mp0: {storage: local-lvm, size: 1GiB, path: /data}}"));
    lab.converge();
    lab.edit("main.yaml", "mp0", "mp1");
    lab.apply_without_writes().exits(2).says("mp0 is already mounted at /data");
}

#[test]
fn a_shutdown_that_an_earlier_run_began_is_waited_for() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, ""));
    lab.converge();
    lab.declare(vm("db", 204, "power: stopped"));
    lab.cause("hold", json!({"type": "qmshutdown"}));
    let first = lab.spawn(&["apply", "--yes"]);
    await_held_task(&lab);
    drop(first);
    let looks =
        || lab.proxmox_requests().iter().filter(|request| request["params"]["typefilter"] == "qmshutdown").count();
    let mut second = lab.spawn(&["apply", "--yes"]);
    until("the second run to find the task", || looks() > 1);
    lab.cause("release", json!({"type": "qmshutdown"}));
    assert_eq!((second.exit_code(), writes_to(&lab, "/shutdown").len()), (Some(0), 1));
}
