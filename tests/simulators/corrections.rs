//! What Proxmox does across hosts, under HA and to callers with few rights, which the recordings cannot show.

use serde_json::{Value, json};

use crate::harness::{Sim, VM, assert_contains, eventually, row};

const HA: &str = "/cluster/ha/resources";

async fn ha_state(sim: &Sim) -> Value {
    row(&sim.api.get("/cluster/ha/status/current").await, "sid", "vm:100")["crm_state"].take()
}

#[tokio::test]
async fn ha_drops_a_migration_that_is_asked_for_while_the_resource_changes_state() {
    let sim = Sim::with_running_vm("scsi0=shared:1").await;
    let set_round = async |millis: u64| sim.control("settings", json!({"haRoundMillis": millis})).await;
    let migrate = async || {
        sim.api.run("POST", &format!("{VM}/migrate"), "target=pve2 online=1").await;
        sim.until_idle().await;
        sim.guest(100).await["host"].take()
    };
    set_round(3_600_000).await;
    sim.api.post(HA, "sid=vm:100 state=started").await.succeeded();
    assert_eq!(ha_state(&sim).await, Value::Null);
    assert_eq!(row(&sim.api.get("/cluster/resources").await, "vmid", 100)["hastate"], "started");
    assert_eq!(migrate().await, "pve1");

    sim.api.run("POST", &format!("{VM}/status/shutdown"), "").await;
    sim.until_idle().await;
    assert_eq!(ha_state(&sim).await, "request_stop");
    assert_eq!(migrate().await, "pve1");

    set_round(0).await;
    assert_eq!(ha_state(&sim).await, "stopped");
    assert_eq!(migrate().await, "pve2");
}

#[tokio::test]
async fn a_migrating_guest_reaches_the_target_before_its_lock_goes() {
    let sim = Sim::with_vm("").await;
    sim.hold("qmigrate", "copied").await;
    sim.api.post(&format!("{VM}/migrate"), "target=pve2").await.succeeded();
    sim.until_held().await;
    assert_eq!(sim.api.config("/nodes/pve2/qemu/100").await["lock"], "migrate");
    sim.release("qmigrate").await;
    sim.until_idle().await;
    assert_eq!(sim.api.config("/nodes/pve2/qemu/100").await["lock"], Value::Null);
}

#[tokio::test]
async fn a_slow_cleanup_keeps_a_vm_from_starting_straight_after_its_shutdown() {
    let sim = Sim::with_running_vm("").await;
    sim.control("guests/100", json!({"slowCleanup": true})).await;
    sim.hold("qmstart", "start").await;
    let start = sim.api.post(&format!("{VM}/status/start"), "").await.data();
    sim.api.run("POST", &format!("{VM}/status/shutdown"), "").await;
    sim.release("qmstart").await;
    assert_contains(&sim.api.finish(&start).await, "can't lock file");
    let starts = async || (sim.api.task("POST", &format!("{VM}/status/start"), "").await == "OK").then_some(());
    eventually("the cleanup to end", starts).await;
}

#[tokio::test]
async fn destroying_a_disk_without_the_right_to_its_storage_stays_pending() {
    let sim = Sim::with_vm("scsi1=local-lvm:1").await;
    let editor = sim.token("ops@pve!editor", json!({"/vms": ["VM.*"]})).await;
    editor.update(VM, "delete=scsi1 force=1").await.rejects("scsi1", "Datastore.AllocateSpace");
    assert_eq!(sim.guest(100).await["pendingDeletes"], json!({"scsi1": true}));
    sim.api.set(VM, "tags=a").await;
    assert_eq!(sim.volume("local-lvm:vm-100-disk-0").await, Value::Null);
}

#[tokio::test]
async fn only_the_log_says_why_a_download_or_a_containers_migration_failed() {
    let sim = Sim::start().await;
    sim.control("downloads", json!({"url": "https://images.test/a.iso", "status": 404})).await;
    let params = "content=iso filename=a.iso url=https://images.test/a.iso";
    let download = sim.api.post("/nodes/pve1/storage/local/download-url", params).await.data();
    assert_eq!(sim.api.finish(&download).await, "download failed: exit code 8");
    assert_contains(&sim.api.task_log(&download).await, "ERROR 404: Not Found.");

    let config = json!({"rootfs": "shared:200/vm-200-disk-0.raw,size=1G", "net0": "name=eth0,bridge=vmbr0"});
    sim.control("guests", json!([{"vmid": 200, "type": "lxc", "running": true, "config": config}])).await;
    sim.control("hosts/pve2", json!({"bridges": ["vmbr1"]})).await;
    let migration = sim.api.post("/nodes/pve1/lxc/200/migrate", "target=pve2 restart=1").await.data();
    assert_eq!(sim.api.finish(&migration).await, "migration problems");
    assert_contains(&sim.api.task_log(&migration).await, "bridge 'vmbr0' does not exist");
    let guest = sim.guest(200).await;
    assert_eq!([&guest["host"], &guest["running"]], [&json!("pve2"), &json!(false)]);
}

#[tokio::test]
async fn a_host_lists_only_the_bridges_on_which_the_caller_has_a_right() {
    let sim = Sim::start().await;
    sim.control("hosts/pve1", json!({"bridges": ["vmbr0", "vmbr1"]})).await;
    let user = sim.token("ops@pve!vlan", json!({"/sdn/zones/localnetwork/vmbr1/5": ["SDN.Use"]})).await;
    let bridges = user.get("/nodes/pve1/network").await;
    assert_eq!([&bridges[0]["iface"], &bridges[1]], [&json!("vmbr1"), &Value::Null]);
    assert_eq!(user.get("/nodes/pve2/network").await, json!([]));
}

#[tokio::test]
async fn a_custom_cpu_model_needs_a_right_of_its_own() {
    let sim = Sim::with_vm("").await;
    sim.control("settings", json!({"cpuModels": ["fast"]})).await;
    let editor = sim.token("ops@pve!editor", json!({"/vms": ["VM.*"]})).await;
    editor.update(VM, "cpu=custom-fast").await.is(403, "Permission check failed (/mapping/cpu/fast, Mapping.Use)");
    assert_eq!(sim.api.set(VM, "cpu=custom-fast").await["cpu"], "custom-fast");
}
