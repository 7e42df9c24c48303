//! Snapshots, and what a rollback does and does not bring back.

use serde_json::{Value, json};

use crate::harness::{Sim, VM, assert_contains, row};

#[tokio::test]
async fn a_rollback_brings_back_data_and_settings_but_not_the_description() {
    let sim = Sim::with_running_vm("description=old tags=old scsi0=local-lvm:2").await;
    sim.api.run("POST", &format!("{VM}/snapshot"), "snapname=before").await;
    let before = sim.guest(100).await;
    sim.control("guests/100/write", json!({})).await;
    sim.api.set(VM, "description=new tags=new protection=1 cores=2 scsi1=local-lvm:1").await;
    assert_ne!(sim.guest(100).await["disks"]["scsi0"]["data"], before["disks"]["scsi0"]["data"]);

    sim.hold("qmrollback", "work").await;
    let task = sim.api.post(&format!("{VM}/snapshot/before/rollback"), "").await.data();
    sim.until_held().await;
    assert_eq!(sim.api.config(VM).await["lock"], "rollback");
    sim.release("qmrollback").await;
    assert_eq!(sim.api.finish(&task).await, "OK");

    let after = sim.guest(100).await;
    assert_eq!(after["disks"]["scsi0"], before["disks"]["scsi0"]);
    assert_eq!([&after["running"], &after["pending"]], [&json!(false), &json!({})]);
    let mut expected = before["config"].clone();
    expected["description"] = json!("new");
    expected["unused0"] = json!("local-lvm:vm-100-disk-1");
    assert_ne!(after["config"]["vmgenid"], expected["vmgenid"]);
    expected["vmgenid"] = after["config"]["vmgenid"].clone();
    assert_eq!(after["config"], expected);
}

#[tokio::test]
async fn a_snapshot_keeps_a_disk_from_moving_and_is_not_cloned() {
    let sim = Sim::with_vm("scsi0=local-lvm:2").await;
    sim.api.run("POST", &format!("{VM}/snapshot"), "snapname=before").await;
    let moved = sim.api.post(&format!("{VM}/move_disk"), "disk=scsi0 storage=shared delete=1").await;
    assert_contains(&moved.reason, "with snapshots");
    assert_eq!(sim.api.task("POST", &format!("{VM}/migrate"), "target=pve2").await, "migration aborted");

    sim.api.run("POST", &format!("{VM}/clone"), "newid=101").await;
    assert_eq!(sim.guest(101).await["config"]["parent"], Value::Null);
    assert_eq!(row(&sim.api.get("/nodes/pve1/qemu/101/snapshot").await, "name", "before"), Value::Null);
}
