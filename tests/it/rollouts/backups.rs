//! `lifecycle.backup` on Proxmox.

use super::{Power, QUICK, boot_disks, cluster};
use crate::support::lab::Lab;
use crate::support::{manifest, vm};
use serde_json::{Value, json};

fn backups(lab: &Lab, vmid: u32) -> Vec<Value> {
    let volumes = lab.state()["volumes"].take();
    let is_wanted =
        |volume: &&Value| volume["content"] == "backup" && volume["volid"].to_string().contains(&format!("-{vmid}-"));
    volumes.as_array().unwrap().iter().filter(is_wanted).cloned().collect()
}

#[test]
fn a_guest_is_backed_up_before_it_is_destroyed_and_a_failed_backup_holds_that() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, "lifecycle: {backup: {storage: local}}"));
    lab.converge();
    lab.cause("guests/204/backup", json!({}));
    lab.cause("guests/204/write", json!({}));
    let data = lab.guest(204)["disks"]["scsi0"]["data"].take();

    // The manifest that asked for the backup is gone by now.
    lab.declare("");
    lab.policy("destroy: [ProxmoxVM/db]");
    lab.plan().exits(1).says("backed up to local");
    lab.cause("faults", json!({"path": "/vzdump$", "action": "fail-task", "message": "no space left on device"}));
    lab.apply().exits(2).says("no space left on device");
    assert!(!lab.guest(204).is_null());

    lab.control("DELETE", "faults", Value::Null);
    let run = lab.converge();
    let kept = backups(&lab, 204);
    let own = kept.iter().find(|backup| backup["backup"]["notes"].to_string().contains("trueup")).unwrap();
    let name = own["volid"].as_str().unwrap();
    run.says(name).says(&format!("qmrestore {name} 204"));
    assert!(kept.len() == 2 && lab.guest(204).is_null());
    lab.cause("guests/204/restore", json!({"archive": name}));
    assert_eq!(lab.guest(204)["disks"]["scsi0"]["data"], data);
}

#[test]
fn each_node_is_backed_up_once_before_its_rebuild_and_a_restart_needs_none() {
    let lab = Lab::new();
    lab.policy("lifecycle: {backup: {storage: local}}");
    let exempt = "{name: cache, count: 1, first: {vmid: 211}, spec: {lifecycle: {backup: {storage: none}}}}";
    lab.declare(cluster(3, "memory: 1GiB, lifecycle: {generation: 1}", QUICK, exempt));
    lab.converge();
    lab.edit("main.yaml", "1GiB", "2GiB");
    lab.converge();
    assert!(backups(&lab, 201).is_empty());

    let (disks, mut power) = (boot_disks(&lab), Power::of(&lab));
    lab.edit("main.yaml", "generation: 1", "generation: 2");
    lab.cause("faults", json!({"path": "/vzdump$", "action": "fail-task", "times": 1}));
    lab.apply().exits(2);
    assert!(boot_disks(&lab) == disks && !power.events().contains("-201"));
    lab.converge().says("qmrestore");
    assert_eq!([201, 202, 203, 211].map(|vmid| backups(&lab, vmid).len()), [1, 1, 1, 0]);
}

#[test]
fn a_backup_that_could_not_be_made_or_would_lack_data_holds_the_step_in_the_plan() {
    let lab = Lab::new();
    lab.cause("volumes", json!({"volid": "shared:vztmpl/a.tar.xz", "size": 1024}));
    let root = "osTemplate: {volume: 'shared:vztmpl/a.tar.xz'}, rootfs: {storage: shared, size: 1GiB}";
    let mounts = "mounts: {mp0: {path: /data, storage: shared, size: 1GiB}}";
    lab.declare(
        manifest("ProxmoxContainer", "ct", &format!("vmid: 400, host: pve1, {root}, {mounts}")) + &vm("db", 204, ""),
    );
    lab.converge();
    lab.edit_guest(400, json!({"mp0": lab.setting(400, "mp0").replace(",backup=1", "")}));
    lab.declare("");
    lab.policy("destroy: [ProxmoxVM/db], lifecycle: {backup: {storage: local-lvm}}");
    lab.apply().says("no storage local-lvm that takes backups");
    lab.policy("destroy: [ProxmoxContainer/ct], lifecycle: {backup: {storage: local}}");
    lab.apply().says("would not hold the mount point mp0");
    assert_eq!([204, 400].map(|vmid| lab.guest(vmid)["running"].take()), [true, true]);
}

#[test]
fn a_storage_that_takes_no_backups_is_a_warning_long_before_one_is_needed() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, ""));
    lab.policy("lifecycle: {backup: {storage: local-lvm}}");
    lab.converge();
    lab.plan().exits(0).says("no storage local-lvm that takes backups, so whatever needs a backup first will be held");
    lab.policy("lifecycle: {backup: {storage: local}}");
    lab.plan().exits(0).omits("warning");
}

#[test]
fn a_disk_is_backed_up_with_its_guest_before_it_is_destroyed() {
    let lab = Lab::new();
    lab.policy("lifecycle: {backup: {storage: local}}");
    lab.declare(vm("db", 204, "disks: {scsi1: {storage: shared, size: 1GiB}}"));
    lab.converge();
    lab.declare(vm("db", 204, ""));
    lab.policy("destroy: [ProxmoxVM/db/disks/scsi1], lifecycle: {backup: {storage: local}}");
    lab.converge().says("qmrestore");
    assert!(backups(&lab, 204)[0]["backup"]["disks"].to_string().contains("scsi1"));
    assert_eq!(lab.setting(204, "scsi1"), "");
}

#[test]
fn no_backup_is_claimed_for_a_disk_that_backups_leave_out() {
    let lab = Lab::new();
    let excluded = "disks: {scsi1: {storage: shared, size: 1GiB, backup: false}}";
    lab.policy("lifecycle: {backup: {storage: local}}");
    lab.declare(vm("db", 204, excluded) + &vm("web", 205, excluded));
    lab.converge();
    lab.declare(vm("db", 204, ""));
    lab.policy("destroy: [ProxmoxVM/db/disks/scsi1, ProxmoxVM/web], lifecycle: {backup: {storage: local}}");
    lab.converge().omits("scsi1 was backed up").says("205 --force` on pve1; the backup leaves out scsi1");
    assert_eq!([204, 205].map(|vmid| backups(&lab, vmid).len()), [0, 1]);
}
