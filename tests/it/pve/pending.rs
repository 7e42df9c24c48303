//! Proxmox's pending changes: they are observed, they survive a change of their volume, and a failure leaves none.

use super::{api, await_held_task, await_tasks, bare_vm, places};
use crate::support::lab::Lab;
use crate::support::vm;
use serde_json::{Value, json};

fn disk(settings: &str) -> String {
    bare_vm(&format!("disks: {{scsi0: {{{settings}}}}}"))
}

fn restart(lab: &Lab) {
    for verb in ["stop", "start"] {
        api(lab, "POST", &format!("/nodes/pve1/qemu/204/status/{verb}"), json!({}));
        await_tasks(lab);
    }
    assert_eq!(lab.guest(204)["running"], true);
}

#[track_caller]
fn assert_nothing_pending(lab: &Lab) {
    let rows = api(lab, "GET", "/nodes/pve1/qemu/204/pending", Value::Null);
    let is_pending = |row: &&Value| !row["pending"].is_null() || !row["delete"].is_null();
    assert_eq!(rows.as_array().unwrap().iter().find(is_pending), None);
}

#[test]
fn a_disk_with_pending_options_moves_and_grows_and_the_vm_starts_again() {
    let lab = Lab::new();
    lab.declare(disk("storage: local-lvm, size: 1GiB"));
    lab.converge();
    let data = lab.guest(204)["disks"]["scsi0"]["serial"].take();
    let by_hand = format!("{},aio=native", lab.setting(204, "scsi0"));
    api(&lab, "PUT", "/nodes/pve1/qemu/204/config", json!({"scsi0": by_hand}));
    for settings in ["storage: local-lvm, size: 1GiB", "storage: shared, size: 1GiB", "storage: shared, size: 2GiB"] {
        lab.declare(disk(&format!("{settings}, discard: true")));
        lab.apply().exits(1).says("next restart").omits("failed");
    }
    restart(&lab);
    lab.apply().exits(0);
    let drive = lab.setting(204, "scsi0");
    assert!(["shared:", "aio=native", "discard=on", "size=2G"].iter().all(|part| drive.contains(part)), "{drive}");
    assert_eq!(lab.guest(204)["disks"]["scsi0"]["serial"], data);
    assert_eq!(lab.setting(204, "unused0"), "");
}

#[test]
fn a_pending_text_that_someone_elses_move_or_resize_has_outdated_is_mended() {
    let lab = Lab::new();
    lab.declare(disk("storage: local-lvm, size: 1GiB"));
    lab.converge();
    lab.declare(disk("storage: local-lvm, size: 1GiB, discard: true"));
    lab.apply().exits(1);
    api(&lab, "POST", "/nodes/pve1/qemu/204/move_disk", json!({"disk": "scsi0", "storage": "shared", "delete": 1}));
    await_tasks(&lab);
    api(&lab, "PUT", "/nodes/pve1/qemu/204/resize", json!({"disk": "scsi0", "size": "2G"}));
    await_tasks(&lab);
    lab.declare(disk("storage: shared, size: 2GiB, discard: true"));
    lab.apply().exits(1).says("next restart");
    restart(&lab);
    lab.apply().exits(0);

    // A stop has put an old size in force, under which the volume is as large as ever.
    lab.edit_guest(204, json!({"scsi0": lab.setting(204, "scsi0").replace("size=2G", "size=1G")}));
    lab.converge();
}

/// A stopped VM whose disk `scsi1` has left the manifest, and is held by a snapshot.
fn with_disk_in_a_snapshot() -> Lab {
    let lab = Lab::new();
    lab.declare(bare_vm("power: stopped, disks: {scsi1: {storage: local-lvm, size: 1GiB}}"));
    lab.converge();
    api(&lab, "POST", "/nodes/pve1/qemu/204/snapshot", json!({"snapname": "before"}));
    await_tasks(&lab);
    lab.declare(bare_vm("power: stopped"));
    lab
}

fn the_disk_outlives_its_snapshot_and_a_later_change(lab: &Lab) {
    assert_nothing_pending(lab);
    api(lab, "DELETE", "/nodes/pve1/qemu/204/snapshot/before", Value::Null);
    await_tasks(lab);
    lab.policy("");
    lab.declare(bare_vm("power: stopped, tags: [later]"));
    lab.apply().exits(1).says("ProxmoxVM/db/disks/scsi1");
    assert_eq!(places(lab, "vm-204-disk"), ["pve1"]);
}

#[test]
fn a_disk_that_cannot_be_destroyed_fails_and_is_not_destroyed_later() {
    let lab = with_disk_in_a_snapshot();
    lab.policy("destroy: [ProxmoxVM/db/disks/scsi1]");
    lab.apply().exits(2).says("still in use");
    the_disk_outlives_its_snapshot_and_a_later_change(&lab);
}

#[test]
fn a_failed_removal_that_was_left_pending_is_taken_back() {
    let lab = with_disk_in_a_snapshot();
    api(&lab, "POST", "/nodes/pve1/qemu/204/config", json!({"delete": "scsi1", "force": 1}));
    await_tasks(&lab);
    lab.apply().exits(1).says("ProxmoxVM/db/disks/scsi1");
    the_disk_outlives_its_snapshot_and_a_later_change(&lab);
}

/// A running VM that boots from `sata0`, which has left the manifest.
fn with_orphaned_sata_disk() -> Lab {
    let lab = Lab::new();
    lab.declare(bare_vm("disks: {sata0: {storage: local-lvm, size: 1GiB}}"));
    lab.converge();
    lab.declare(bare_vm(""));
    lab
}

#[test]
fn a_disk_that_cannot_be_unplugged_is_destroyed_only_once_the_vm_is_stopped() {
    let lab = with_orphaned_sata_disk();
    lab.policy("destroy: [ProxmoxVM/db/disks/sata0]");
    lab.apply().exits(1).says("sata0 cannot be removed while the VM runs");
    assert_nothing_pending(&lab);
    restart(&lab);
    assert_eq!(places(&lab, "vm-204-disk"), ["pve1"]);
    lab.declare(bare_vm("power: stopped"));
    lab.apply().exits(0).says("its place in the boot order");
    assert_eq!(places(&lab, "vm-204-disk"), [""; 0]);
}

#[test]
fn a_destruction_that_proxmox_puts_off_is_taken_back() {
    let lab = with_orphaned_sata_disk();
    lab.cause("guests/204", json!({"running": false}));
    lab.policy("destroy: [ProxmoxVM/db/disks/sata0]");
    lab.cause("hold", json!({"type": "qmconfig"}));
    let mut run = lab.spawn(&["apply", "--yes"]);
    await_held_task(&lab);
    lab.cause("guests/204", json!({"running": true}));
    lab.cause("release", json!({"type": "qmconfig"}));
    assert_ne!(run.exit_code(), Some(0));
    assert_nothing_pending(&lab);
    restart(&lab);
    assert_eq!(places(&lab, "vm-204-disk"), ["pve1"]);
}

#[test]
fn a_destruction_that_was_left_pending_does_not_outlast_its_consent() {
    let with_disk = bare_vm("disks: {sata0: {storage: local-lvm, size: 1GiB}}");
    let ways_back = [
        (bare_vm(""), ""),
        (bare_vm(""), "release: [ProxmoxVM/db/disks/sata0]"),
        (String::new(), "release: [ProxmoxVM/db]"),
        (String::new(), ""),
        (with_disk, ""),
    ];
    for (manifests, policy) in ways_back {
        let lab = with_orphaned_sata_disk();
        let before = lab.guest(204);
        api(&lab, "PUT", "/nodes/pve1/qemu/204/config", json!({"delete": "sata0", "force": 1}));
        lab.declare(&manifests);
        lab.policy(policy);
        lab.apply().omits("failed");
        restart(&lab);
        assert_eq!(lab.guest(204)["disks"], before["disks"], "{manifests} {policy}");
        assert_eq!(lab.setting(204, "boot"), "order=sata0");
    }
}

#[test]
fn a_write_that_fails_halfway_leaves_nothing_pending_and_no_new_volume() {
    let lab = Lab::new();
    lab.declare(bare_vm(""));
    lab.converge();
    // The plan only warns of a disk that is too large for its storage.
    let disks = "scsi0: {storage: local-lvm, size: 1GiB}, scsi1: {storage: shared, size: 2000TiB}";
    lab.declare(bare_vm(&format!("cpu: {{cores: 2}}, disks: {{{disks}}}")));
    for _ in 0..2 {
        lab.apply().exits(2).says("invalid size");
        assert_nothing_pending(&lab);
        assert_eq!(places(&lab, "vm-204-"), [""; 0]);
    }
}

#[test]
fn the_cloud_init_drive_of_a_running_vm_is_freed_when_a_seed_takes_its_place() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, "cloudInit: {user: ops}"));
    lab.converge();
    lab.declare(vm("db", 204, "cloudInit: {userData: x}"));
    lab.converge();
    assert_eq!(places(&lab, "vm-204-cloudinit"), [""; 0]);
    lab.declare(vm("db", 204, "power: stopped, cloudInit: {user: ops}"));
    lab.converge();
    assert_eq!(places(&lab, "vm-204-cloudinit").len(), 1);
}

#[test]
fn a_guest_under_ha_is_stopped_and_moved_in_one_commit() {
    let lab = Lab::new();
    lab.cause("settings", json!({"haRoundMillis": 2000}));
    lab.declare(vm("db", 204, "ha: true"));
    lab.apply().exits(0);
    // The manager has yet to take the guest up.
    lab.declare(vm("db", 204, "ha: true").replace("pve1", "pve2"));
    lab.converge().omits("failed");
    lab.declare(vm("db", 204, "ha: true, power: stopped").replace("pve1", "pve3"));
    lab.converge().omits("failed");
    assert_eq!((&lab.guest(204)["host"], &lab.guest(204)["running"]), (&json!("pve3"), &json!(false)));
}

#[test]
fn the_lock_that_follows_a_stop_is_waited_out_and_is_no_failure() {
    let lab = Lab::new();
    lab.declare(bare_vm("power: stopped"));
    lab.converge();
    let message = "can't lock file '/var/lock/qemu-server/lock-204.conf' - got timeout";
    lab.cause("faults", json!({"path": "/status/start$", "times": 7, "action": "fail-task", "message": message}));
    lab.declare(bare_vm("power: running"));
    lab.converge().omits("failed");
}
