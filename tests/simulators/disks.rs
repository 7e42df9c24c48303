//! The ways in which disks grow, move and get lost.

use serde_json::{Value, json};

use crate::harness::{GIB, Sim, VM, assert_contains};

const DISK: &str = "local-lvm:vm-100-disk-0";

#[tokio::test]
async fn allocating_on_an_occupied_slot_swaps_in_an_empty_disk_despite_protection() {
    let sim = Sim::with_vm("virtio0=local-lvm:32 protection=1").await;
    let original = sim.guest(100).await["disks"]["virtio0"]["serial"].take();
    let config = sim.api.set(VM, "virtio0=local-lvm:32").await;
    assert_eq!([&config["virtio0"], &config["unused0"]], ["local-lvm:vm-100-disk-1,size=32G", DISK]);
    assert_ne!(sim.guest(100).await["disks"]["virtio0"]["serial"], original);

    assert_eq!(sim.api.set(VM, &format!("virtio1={DISK}")).await.get("unused0"), None);
    assert_eq!(sim.guest(100).await["disks"]["virtio1"]["serial"], original);
    sim.api.update(VM, "delete=virtio1").await.is(500, "can't remove drive 'virtio1' - protection mode enabled");
}

#[tokio::test]
async fn deleting_detaches_and_deleting_again_or_by_force_destroys() {
    let sim = Sim::with_vm("scsi0=local-lvm:1 scsi1=local-lvm:1 ide2=local-lvm:cloudinit").await;
    assert_eq!(sim.api.set(VM, "delete=scsi0").await["unused0"], DISK);
    assert_eq!(sim.volume(DISK).await["size"], GIB);
    for (params, volid) in [
        ("delete=unused0", DISK),
        ("delete=scsi1 force=1", "local-lvm:vm-100-disk-1"),
        ("delete=ide2", "local-lvm:vm-100-cloudinit"),
    ] {
        assert_ne!(sim.volume(volid).await, Value::Null);
        assert_eq!(sim.api.set(VM, params).await.get("unused0"), None);
        assert_eq!(sim.volume(volid).await, Value::Null);
    }
}

#[tokio::test]
async fn resizing_grows_or_does_nothing_and_fails_inside_the_task() {
    let sim = Sim::with_running_vm("scsi0=local-lvm:2").await;
    for (size, status) in [("4G", "OK"), ("4G", "OK"), ("+2G", "OK"), ("8", "shrinking disks is not supported")] {
        assert_eq!(sim.api.task("PUT", &format!("{VM}/resize"), &format!("disk=scsi0 size={size}")).await, status);
    }
    assert_eq!(sim.api.config(VM).await["scsi0"], format!("{DISK},size=6G"));
}

#[tokio::test]
async fn a_pending_option_brings_back_the_old_size_text() {
    let sim = Sim::with_running_vm("scsi0=local-lvm:2").await;
    sim.api.set(VM, &format!("scsi0={DISK},discard=on")).await;
    sim.api.run("PUT", &format!("{VM}/resize"), "disk=scsi0 size=4G").await;
    sim.api.run("POST", &format!("{VM}/status/reboot"), "").await;
    sim.until_idle().await;
    assert_eq!(sim.api.config(VM).await["scsi0"], format!("{DISK},discard=on,size=2G"));
    assert_eq!(sim.volume(DISK).await["size"], 4 * GIB);
}

#[tokio::test]
async fn a_move_keeps_the_data_and_by_default_the_source() {
    let sim = Sim::with_running_vm("scsi0=local-lvm:1 ide2=none,media=cdrom").await;
    let (path, serial) = (format!("{VM}/move_disk"), sim.volume(DISK).await["serial"].take());
    sim.api
        .post(&path, "disk=scsi0 storage=local-lvm")
        .await
        .is(500, "you can't move to the same storage with same format");
    sim.api.post(&path, "disk=ide2 storage=shared").await.is(500, "you can't move a cdrom");
    sim.api.run("POST", &path, "disk=scsi0 storage=shared format=qcow2").await;
    let guest = sim.guest(100).await;
    assert_eq!(
        [&guest["config"]["scsi0"], &guest["config"]["unused0"]],
        ["shared:100/vm-100-disk-0.qcow2,size=1G", DISK]
    );
    assert_eq!(guest["disks"]["scsi0"]["serial"], serial);
    sim.api.run("POST", &path, "disk=scsi0 storage=local-lvm delete=1").await;
    assert_eq!(sim.volume("shared:100/vm-100-disk-0.qcow2").await, Value::Null);
}

#[tokio::test]
async fn a_disk_can_be_given_to_another_vm() {
    let sim = Sim::with_vm("scsi0=local-lvm:1").await;
    let serial = sim.volume(DISK).await["serial"].take();
    sim.api.run("POST", "/nodes/pve1/qemu", "vmid=101").await;
    sim.api.run("POST", &format!("{VM}/move_disk"), "disk=scsi0 target-vmid=101 target-disk=scsi3").await;
    let disk = sim.guest(101).await["disks"]["scsi3"].take();
    assert_eq!([&disk["volid"], &disk["serial"]], [&json!("local-lvm:vm-101-disk-0"), &serial]);
    assert_eq!(sim.guest(100).await["disks"], json!({}));
}

#[tokio::test]
async fn an_import_takes_the_size_of_its_image() {
    let sim = Sim::with_vm("").await;
    sim.add_volume("local:import/debian.qcow2", 3 * GIB).await;
    sim.add_volume("local:iso/debian.img", 3 * GIB).await;
    let from_iso = sim.api.update(VM, "scsi0=local-lvm:0,import-from=local:iso/debian.img").await;
    from_iso.rejects("scsi0", "has wrong type 'iso' - needs to be 'images' or 'import'");
    sim.api
        .update(VM, "scsi0=local-lvm:8,import-from=local:import/debian.qcow2")
        .await
        .rejects("scsi0", "special syntax");
    sim.api.run("POST", &format!("{VM}/config"), "scsi0=local-lvm:0,import-from=local:import/debian.qcow2").await;
    assert_eq!(sim.api.config(VM).await["scsi0"], format!("{DISK},size=3G"));
    assert_eq!(sim.volume(DISK).await["origin"], "local:import/debian.qcow2");
}

#[tokio::test]
async fn a_failed_creation_leaves_nothing() {
    let sim = Sim::start().await;
    sim.hold("qmcreate", "work").await;
    let upid = sim
        .api
        .post("/nodes/pve1/qemu", "vmid=100 name=web scsi0=local-lvm:1 scsi1=local-lvm:1,format=qcow2")
        .await
        .data();
    assert_eq!(sim.guest(100).await["config"], json!({"lock": "create"}));
    sim.release("qmcreate").await;
    assert_eq!(sim.api.finish(&upid).await, "unable to create VM 100 - unsupported format 'qcow2'");
    assert_eq!(sim.api.get("/cluster/nextid").await, "100");
    assert_eq!(sim.volume(DISK).await, Value::Null);
}

#[tokio::test]
async fn destroying_takes_unused_disks_and_spares_those_of_others() {
    let sim = Sim::with_vm("scsi0=local-lvm:1").await;
    let (foreign, stray) = ("local-lvm:vm-9999-data", "local-lvm:vm-100-disk-5");
    sim.api.post("/nodes/pve1/storage/local-lvm/content", "vmid=9999 filename=vm-9999-data size=1G").await.succeeded();
    sim.add_volume(stray, GIB).await;
    sim.api.set(VM, &format!("delete=scsi0 scsi1={foreign}")).await;
    sim.api.run("DELETE", VM, "").await;
    assert_eq!(sim.volume(DISK).await, Value::Null);
    assert_eq!([&sim.volume(foreign).await["size"], &sim.volume(stray).await["size"]], [GIB; 2]);

    sim.api.run("POST", "/nodes/pve1/qemu", "vmid=100").await;
    sim.api.run("DELETE", VM, "destroy-unreferenced-disks=1").await;
    assert_eq!(sim.volume(stray).await, Value::Null);
    assert_eq!(sim.look("state").await["history"]["100"], json!({"creates": 2, "destroys": 2}));
}

#[tokio::test]
async fn migration_carries_local_disks_but_not_a_local_iso() {
    let sim = Sim::with_running_vm("scsi0=local-lvm:1 ide2=none,media=cdrom").await;
    let (path, serial) = (format!("{VM}/migrate"), sim.volume(DISK).await["serial"].take());
    let blocked_by = async |params, obstacle| {
        let upid = sim.api.post(&path, params).await.data();
        assert_eq!(sim.api.finish(&upid).await, "migration aborted");
        let log = sim.api.task_log(&upid).await;
        assert_contains(&log, obstacle);
        assert_contains(&log, "can't migrate VM - check log");
    };
    sim.api.post(&path, "target=pve1").await.rejects("target", "target is local node.");
    sim.api.post(&path, "target=pve2").await.is(500, "can't migrate running VM without --online");
    blocked_by("target=pve2 online=1", "with-local-disks").await;
    sim.add_volume("local:iso/t.iso", GIB).await;
    sim.api.set(VM, "ide2=local:iso/t.iso,media=cdrom").await;
    blocked_by("target=pve2 online=1 with-local-disks=1", "local cdrom image").await;

    sim.api.set(VM, "ide2=none,media=cdrom").await;
    sim.api.run("POST", &path, "target=pve2 online=1 with-local-disks=1 targetstorage=shared").await;
    let guest = sim.guest(100).await;
    assert_eq!(
        [&guest["host"], &guest["boots"], &guest["disks"]["scsi0"]["serial"]],
        [&json!("pve2"), &json!(1), &serial]
    );
    assert_eq!(guest["config"]["scsi0"], "shared:100/vm-100-disk-0.raw,size=1G");
}
