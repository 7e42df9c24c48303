//! Changes that wait for a restart, and those that do not.

use serde_json::{Value, json};

use crate::harness::{Sim, VM, row, text};

#[tokio::test]
async fn the_config_shows_pending_values_as_if_applied() {
    let sim = Sim::with_running_vm("cores=1 vga=std ide0=local-lvm:1 boot=c cipassword=secret").await;
    sim.api.set(VM, "cores=2 sockets=2 delete=vga").await;
    let merged = sim.api.set(VM, "delete=ide0 force=1").await;
    assert_eq!((&merged["cores"], merged.get("vga")), (&json!(2), None));
    assert_eq!(sim.api.get(&format!("{VM}/config?current=1")).await["cores"], 1);

    let pending = sim.api.get(&format!("{VM}/pending")).await;
    assert_eq!(row(&pending, "key", "cores"), json!({"key": "cores", "value": 1, "pending": 2}));
    assert_eq!(row(&pending, "key", "sockets"), json!({"key": "sockets", "pending": 2}));
    assert_eq!(row(&pending, "key", "vga"), json!({"key": "vga", "value": "std", "delete": 1}));
    assert_eq!(row(&pending, "key", "ide0")["delete"], 2);
    assert_eq!(row(&pending, "key", "cipassword")["value"], "**********");
    assert_eq!(row(&pending, "key", "digest")["value"], merged["digest"]);

    sim.api.set(VM, "revert=sockets,vga,ide0 cores=1").await;
    let guest = sim.guest(100).await;
    assert_eq!([&guest["pending"], &guest["pendingDeletes"]], [&json!({}); 2]);
}

#[tokio::test]
async fn only_some_changes_reach_a_running_vm() {
    let sim = Sim::with_running_vm("scsi0=local-lvm:1 scsi2=local-lvm:1 net0=virtio,bridge=vmbr0 agent=1").await;
    let immediate = "name=web tags=a onboot=1 cpulimit=2 balloon=256 ciuser=ops scsi1=local-lvm:1 net1=virtio,bridge=vmbr0 \
                     agent=1,fstrim_cloned_disks=1 scsi2=local-lvm:vm-100-disk-1,mbps=10";
    sim.api.set(VM, immediate).await;
    assert_eq!(sim.guest(100).await["pending"], json!({}));

    sim.api.set(VM, "memory=1024 bios=ovmf sata0=local-lvm:1 scsi0=local-lvm:vm-100-disk-0,cache=none agent=0").await;
    let waiting = sim.guest(100).await["pending"].take();
    assert_eq!(Vec::from_iter(waiting.as_object().unwrap().keys()), ["agent", "bios", "memory", "sata0", "scsi0"]);
}

#[tokio::test]
async fn a_reboot_applies_pending_values_and_a_reset_does_not() {
    let sim = Sim::with_running_vm("cores=1").await;
    sim.api.set(VM, "cores=2").await;
    sim.api.run("POST", &format!("{VM}/status/reset"), "").await;
    assert_eq!(sim.guest(100).await["config"]["cores"], "1");

    sim.hold("qmstart", "start").await;
    sim.api.run("POST", &format!("{VM}/status/reboot"), "").await;
    assert_eq!(sim.guest(100).await["running"], false, "the reboot task ends while the VM is down");
    sim.release("qmstart").await;
    sim.until_idle().await;
    let guest = sim.guest(100).await;
    assert_eq!([&guest["running"], &guest["config"]["cores"], &guest["boots"]], [&json!(true), &json!("2"), &json!(3)]);
}

#[tokio::test]
async fn a_failed_update_leaves_keys_pending_for_the_next_write() {
    let sim = Sim::with_vm("").await;
    assert_eq!(sim.api.update(VM, "cores=2 scsi0=local-lvm:vm-100-disk-9").await.status, 500);
    assert_eq!(sim.guest(100).await["pending"], json!({"cores": "2"}));
    sim.api.set(VM, "name=web").await;
    assert_eq!(sim.guest(100).await["config"]["cores"], "2");
}

#[tokio::test]
async fn a_failed_hot_plug_is_400_and_stays_pending() {
    let sim = Sim::with_running_vm("scsi1=local-lvm:1").await;
    sim.api
        .update(VM, "net0=virtio,bridge=vmbr9")
        .await
        .rejects("net0", "hotplug problem - VM 100 qmp command 'netdev_add' failed");
    sim.control("guests/100", json!({"refusesUnplug": true})).await;
    sim.api.update(VM, "delete=scsi1").await.rejects("scsi1", "hotplug problem - ");
    let guest = sim.guest(100).await;
    assert!(text(&guest["pending"]["net0"]).ends_with("vmbr9"));
    assert_eq!(guest["pendingDeletes"], json!({"scsi1": false}));
}

#[tokio::test]
async fn a_posted_update_is_a_task_unless_it_ends_within_the_delay() {
    let sim = Sim::with_vm("").await;
    let config = format!("{VM}/config");
    assert_eq!(
        sim.api.task("POST", &config, "scsi0=local-lvm:vm-100-disk-9").await,
        "volume local-lvm:vm-100-disk-9 does not exist"
    );
    assert_eq!(sim.api.post(&config, "cores=2 background_delay=30").await.data(), Value::Null);
    assert_eq!(sim.guest(100).await["config"]["cores"], "2");
}

#[tokio::test]
async fn cloud_init_changes_are_never_pending_but_wait_for_a_rebuild_and_a_boot() {
    let sim = Sim::with_running_vm("ide2=local-lvm:cloudinit ciuser=old ipconfig0=ip=192.0.2.4/24").await;
    let cloud_init = format!("{VM}/cloudinit");
    sim.api.set(VM, "ciuser=new ipconfig0=ip=192.0.2.5/24").await;
    assert_eq!(sim.guest(100).await["pending"], json!({}));
    assert_eq!(sim.api.get(&cloud_init).await, json!([{"key": "ciuser", "value": "old", "pending": "new"}]));
    sim.api.call("PUT", &cloud_init, "").await.succeeded();
    assert_eq!(sim.api.get(&cloud_init).await, json!([{"key": "ciuser", "value": "new"}]));
    assert_eq!(sim.guest(100).await["firstBoots"], 1);
    for _ in 0..2 {
        sim.api.run("POST", &format!("{VM}/status/reset"), "").await;
        assert_eq!(sim.guest(100).await["firstBoots"], 2);
    }
}
