//! Power, locks, destruction and high availability.

use serde_json::json;

use crate::harness::{Sim, VM, assert_contains, row};

fn power(verb: &str) -> String {
    format!("{VM}/status/{verb}")
}

#[tokio::test]
async fn power_calls_that_make_no_sense() {
    let sim = Sim::with_vm("").await;
    sim.api.run("POST", &power("stop"), "").await;
    sim.api.post(&power("reboot"), "").await.is(500, "VM 100 not running");
    sim.api.run("POST", &power("start"), "").await;
    assert_eq!(sim.api.task("POST", &power("start"), "").await, "VM 100 already running");
    assert_eq!(sim.api.get(&power("current")).await["status"], "running");
}

#[tokio::test]
async fn a_start_can_warn_and_a_failed_one_does_not_fail_the_creation() {
    let sim = Sim::with_running_vm("bios=ovmf net0=virtio,bridge=vmbr9").await;
    assert_eq!(sim.guest(100).await["running"], false);
    assert_eq!(sim.api.task("POST", &power("start"), "").await, "bridge 'vmbr9' does not exist");
    sim.control("settings", json!({"bridges": ["vmbr9"]})).await;
    assert_eq!(sim.api.task("POST", &power("start"), "").await, "WARNINGS: 1");
    assert_eq!(sim.guest(100).await["running"], true);
}

#[tokio::test]
async fn an_ignored_shutdown_times_out_unless_forced() {
    let sim = Sim::with_running_vm("").await;
    sim.control("guests/100", json!({"ignoresShutdown": true})).await;
    assert_eq!(sim.api.task("POST", &power("shutdown"), "timeout=1").await, "VM quit/powerdown failed - got timeout");
    assert_eq!(sim.guest(100).await["running"], true);
    sim.api.run("POST", &power("shutdown"), "timeout=1 forceStop=1").await;
    assert_eq!(sim.guest(100).await["running"], false);
}

#[tokio::test]
async fn a_waiting_shutdown_holds_the_file_lock_until_overruled() {
    let sim = Sim::with_running_vm("").await;
    sim.hold("qmshutdown", "work").await;
    sim.api.post(&power("shutdown"), "").await.succeeded();
    sim.until_held().await;
    let timeout = "can't lock file '/var/lock/qemu-server/lock-100.conf' - got timeout";
    sim.api.update(VM, "cores=2").await.is(500, timeout);
    assert_eq!(sim.api.task("POST", &power("stop"), "").await, timeout);
    sim.api.run("POST", &power("stop"), "overrule-shutdown=1").await;
    assert_eq!(sim.guest(100).await["running"], false);
}

#[tokio::test]
async fn a_config_lock_allows_only_reading() {
    let sim = Sim::with_vm("").await;
    sim.control("guests/100", json!({"lock": "backup"})).await;
    assert_eq!(row(&sim.api.get("/cluster/resources").await, "vmid", 100)["lock"], "backup");
    sim.api.update(VM, "cores=2").await.is(500, "VM is locked (backup)");
    assert_eq!(sim.api.task("POST", &power("start"), "").await, "VM is locked (backup)");
    assert_eq!(sim.api.task("DELETE", VM, "").await, "VM is locked (backup)");
    sim.control("guests/100", json!({"lock": null})).await;
    sim.api.run("DELETE", VM, "").await;
}

#[tokio::test]
async fn destruction_is_refused_for_protected_managed_and_running_vms() {
    let sim = Sim::with_running_vm("protection=1").await;
    sim.api.call("DELETE", VM, "").await.is(500, "can't remove VM 100 - protection mode enabled");
    sim.api.set(VM, "delete=protection").await;
    sim.api.post("/cluster/ha/resources", "sid=vm:100").await.succeeded();
    sim.api
        .call("DELETE", VM, "")
        .await
        .is(500, "unable to remove VM 100 - used in HA resources and purge parameter not set.");
    sim.api.call("DELETE", VM, "purge=1").await.is(500, "VM 100 is running - destroy failed");
    sim.api.call("PUT", "/cluster/ha/resources/vm:100", "state=stopped").await.succeeded();
    sim.until_idle().await;
    sim.api.run("DELETE", VM, "purge=1").await;
    assert_eq!(sim.api.get("/cluster/ha/resources").await, json!([]));
}

#[tokio::test]
async fn calls_on_an_ha_guest_only_file_requests() {
    let sim = Sim::with_vm("").await;
    sim.control("settings", json!({"haRoundMillis": 0})).await;
    sim.api.post("/cluster/ha/resources", "sid=100").await.succeeded();
    sim.until_idle().await;
    assert_eq!(sim.guest(100).await["running"], true, "HA starts what it is given");

    for (path, params, request, work, field, before, after) in [
        (
            format!("{VM}/migrate"),
            "target=pve2 online=1",
            ":hamigrate:",
            "qmigrate",
            "host",
            json!("pve1"),
            json!("pve2"),
        ),
        (
            "/nodes/pve2/qemu/100/status/shutdown".to_owned(),
            "",
            ":hastop:",
            "qmstop",
            "running",
            json!(true),
            json!(false),
        ),
    ] {
        sim.hold(work, "start").await;
        let upid = sim.api.post(&path, params).await.data();
        assert_contains(&upid.to_string(), request);
        assert_eq!(sim.api.finish(&upid).await, "OK");
        assert_eq!(sim.guest(100).await[field], before);
        sim.release(work).await;
        sim.until_idle().await;
        assert_eq!(sim.guest(100).await[field], after);
    }
    assert_eq!(sim.api.get("/cluster/ha/resources/vm:100").await["state"], "stopped");
}

#[tokio::test]
async fn numa_nodes_and_vcpus_that_do_not_fit_are_stored_and_fail_the_start() {
    let sim = Sim::with_vm("memory=1024 numa=1 numa0=cpus=0,memory=512").await;
    let start = power("start");
    assert_contains(&sim.api.task("POST", &start, "").await, "total memory for NUMA nodes");
    sim.api.set(VM, "memory=512 vcpus=2").await;
    assert_contains(&sim.api.task("POST", &start, "").await, "QEMU exited");
    sim.api.set(VM, "cores=2").await;
    assert_eq!(sim.api.task("POST", &start, "").await, "OK");
}
