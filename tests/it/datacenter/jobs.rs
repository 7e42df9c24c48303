//! Backup jobs, replication and HA rules.

use super::{by_hand, lines, nodes, on_version, writes};
use crate::support::lab::Lab;
use crate::support::{manifest, vm};
use serde_json::json;

#[test]
fn reports_name_the_guests_that_no_running_job_covers_and_a_job_that_leaves_goes_on() {
    let lab = Lab::new();
    let job = |more: &str| {
        nodes(3) + &manifest("ProxmoxBackupJob", "nightly", &format!("schedule: daily, storage: local, {more}"))
    };
    lab.declare(job("all: true, except: {name: k8s-node-2}"));
    lab.converge().says("no backup job covers k8s-node-2 (602)\n");
    lab.declare(job("all: true, enabled: false"));
    lab.converge().says("no backup job covers k8s-node-1 (601), k8s-node-2 (602), k8s-node-3 (603)");
    by_hand(&lab, "POST /cluster/backup", json!({"id": "theirs", "schedule": "daily", "vmid": "602,603"}));
    lab.declare(job("guests: {vmid: 601}"));
    lab.converge().omits("no backup job");
    lab.declare(job("guests: {vmid: 601}, notes: alone"));
    lab.converge();

    lab.declare(nodes(3));
    lab.apply().exits(1).says("ProxmoxBackupJob/nightly").says("orphan");
    assert_eq!(lines(&lab, "backupJobs.nightly.vmid="), ["601"]);
}

#[test]
fn what_ha_cannot_do_is_refused_in_the_plan() {
    let apart =
        |count: u32| nodes(count) + &manifest("ProxmoxHaRule", "apart", "guests: {cluster: k8s}, affinity: apart");
    let old = on_version("8");
    old.declare(apart(2));
    old.plan().exits(2).says("Proxmox 8 cannot keep guests together or apart");
    let lab = Lab::new();
    lab.declare(apart(4));
    lab.plan().exits(2).says("4 guests cannot be kept apart on 3 hosts");
    lab.declare(nodes(1) + &manifest("ProxmoxHaRule", "home", "guests: {cluster: k8s}, hosts: pve9"));
    lab.plan().exits(2).says("there is no host pve9");

    let homes = |first: u8, second: u8| {
        let rule = |host: &str, node: u8| {
            manifest("ProxmoxHaRule", host, &format!("guests: {{name: k8s-node-{node}}}, hosts: {host}"))
        };
        nodes(3) + &rule("pve1", first) + &rule("pve2", second)
    };
    for (first, second) in [(1, 2), (2, 3)] {
        lab.declare(homes(first, second));
        lab.converge().omits("failed");
    }
    lab.declare(homes(3, 2));
    lab.plan().exits(2).says("swaps guests with the HA rule");
}

#[test]
fn replication_needs_zfs_and_follows_a_guest_that_moves_to_its_target() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, "replication: {target: pve2}, disks: {scsi1: {storage: local-lvm, size: 1GiB}}"));
    lab.apply().exits(2).says("cannot replicate a volume on local-lvm");
    assert!(lab.guest(204).is_null());

    let guest = |host: &str| {
        let spec =
            "vmid: 204, power: stopped, disks: {scsi0: {storage: tank, size: 1GiB}}, replication: {target: pve2}";
        manifest("ProxmoxStorage", "tank", "type: zfspool, pool: tank")
            + &manifest("ProxmoxVM", "db", &format!("host: {host}, {spec}"))
    };
    lab.declare(guest("pve1"));
    lab.converge();
    assert_eq!(lines(&lab, "replication.204-0.target="), ["pve2"]);
    lab.declare(guest("pve2"));
    lab.converge();
    assert_eq!(lines(&lab, "replication.204-0.target="), ["pve1"]);

    // A job whose target is taken out is not taken for one that was turned round.
    let targets = |list: &str| guest("pve2").replace("{target: pve2}", list);
    lab.declare(targets("[{target: pve1}, {target: pve2}, {target: pve3}]"));
    lab.converge();
    lab.declare(targets("[{target: pve1}, {target: pve2}]"));
    lab.converge().says("- {target: pve3}");
    let deleted: Vec<String> = writes(&lab).into_iter().filter(|write| write.starts_with("DELETE")).collect();
    assert_eq!(deleted, ["DELETE /cluster/replication/204-1"]);
}
