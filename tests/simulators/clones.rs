//! Templates and clones.

use serde_json::{Value, json};

use crate::harness::{Sim, VM, assert_contains, eventually, row, text};

const TEMPLATE: &str = "/nodes/pve2/qemu/9000";
const CLONE: &str = "/nodes/pve2/qemu/9000/clone";

#[tokio::test]
async fn a_clone_appears_in_phases_on_the_source_host() {
    let sim = Sim::start().await;
    sim.hold("qmclone", "start").await;
    let upid = sim.api.post(CLONE, "newid=100 full=1 target=pve1 name=web description=ours").await.data();
    assert!(text(&upid).starts_with("UPID:pve2:") && text(&upid).ends_with(":qmclone:9000:trueup@pve!sim:"));
    assert_eq!(sim.api.get("/cluster/nextid?vmid=100").await, "100");

    for (phase, description, name) in
        [("work", " qmclone temporary file", Value::Null), ("copied", "ours", json!("web"))]
    {
        sim.hold("qmclone", phase).await;
        let reached = async || {
            Some(sim.look("state").await["guests"]["100"].take())
                .filter(|guest| guest["config"]["description"] == description)
        };
        eventually(phase, reached).await;
        let config = sim.api.config("/nodes/pve2/qemu/100").await;
        assert_eq!([&config["lock"], &config["name"], &config["scsi0"]], [&json!("clone"), &name, &Value::Null]);
    }
    sim.release("qmclone").await;
    assert_eq!(sim.api.finish(&upid).await, "OK");
    let config = sim.api.config(VM).await;
    assert_eq!([&config["lock"], &config["scsi0"]], [&Value::Null, &json!("shared:100/vm-100-disk-0.qcow2,size=3G")]);
}

#[tokio::test]
async fn a_clone_inherits_everything_but_identity() {
    let sim = Sim::start().await;
    let template = sim.api.set(TEMPLATE, "tags=base description=theirs protection=1 ciuser=ops").await;
    sim.api.run("POST", CLONE, "newid=100 target=pve1").await;
    let clone = sim.api.config(VM).await;
    for key in ["tags", "description", "protection", "ciuser"] {
        assert_eq!(clone[key], template[key]);
    }
    for key in ["net0", "smbios1", "vmgenid", "template"] {
        assert_ne!(clone[key], template[key]);
    }
    assert_eq!(clone["name"], "Copy-of-VM-debian-12-cloud");
    assert_eq!(clone["scsi0"], "shared:9000/base-9000-disk-0.qcow2/100/vm-100-disk-0.qcow2,size=3G");
    assert_eq!(sim.api.set(VM, "scsi1=shared:1").await["scsi1"], "shared:100/vm-100-disk-1.raw,size=1G");

    sim.api.set(TEMPLATE, "protection=0").await;
    assert_contains(&sim.api.task("DELETE", TEMPLATE, "").await, "still in use by linked clone");
}

#[tokio::test]
async fn impossible_clones_are_refused_at_once() {
    let sim = Sim::with_vm("scsi0=local-lvm:1").await;
    let local = format!("{VM}/clone");
    for (path, params, refusal) in [
        (CLONE, "newid=101 storage=shared", "parameter 'storage' not allowed for linked clones"),
        (CLONE, "newid=101 format=raw", "parameter 'format' not allowed for linked clones"),
        (CLONE, "newid=101 full=1 storage=local-lvm target=pve1", "can't clone to non-shared storage 'local-lvm'"),
        (CLONE, "newid=9000", "unable to create VM 9000: config file already exists"),
        (&local, "newid=101 target=pve2", "can't clone VM to node 'pve2' (VM uses local storage)"),
        (&local, "newid=101 full=0", "Linked clone feature is not supported for 'local-lvm:vm-100-disk-0' (scsi0)"),
    ] {
        sim.api.post(path, params).await.is(500, refusal);
    }
    sim.api.post(CLONE, "newid=101 tags=a").await.rejects("tags", "not defined in schema");

    assert_contains(&sim.api.task("POST", CLONE, "newid=100").await, "File exists");
    assert_eq!(
        sim.guest(100).await["host"],
        "pve1",
        "a clash on another host fails only in the task, and harms nothing"
    );
}

#[tokio::test]
async fn a_format_that_the_storage_cannot_hold_is_replaced_silently() {
    let sim = Sim::start().await;
    sim.api.run("POST", CLONE, "newid=100 full=1 storage=local-lvm format=qcow2").await;
    sim.api.run("POST", "/nodes/pve2/qemu/100/migrate", "target=pve1").await;
    let config = sim.api.config(VM).await;
    assert_eq!(
        [&config["scsi0"], &config["ide2"]],
        ["local-lvm:vm-100-disk-0,size=3G", "local-lvm:vm-100-cloudinit,media=cdrom,size=4M"]
    );
    assert_eq!(sim.volume("local-lvm:vm-100-disk-0").await["host"], "pve1");
}

#[tokio::test]
async fn a_template_has_base_disks_and_does_not_start() {
    let sim = Sim::with_vm("scsi0=local-lvm:1").await;
    sim.api.run("POST", &format!("{VM}/template"), "").await;
    assert_eq!(sim.api.config(VM).await["scsi0"], "local-lvm:base-100-disk-0,size=1G");
    assert_eq!(
        sim.api.task("POST", &format!("{VM}/status/start"), "").await,
        "you can't start a vm if it's a template"
    );
    sim.api.run("POST", &format!("{VM}/clone"), "newid=101").await;
    assert_eq!(sim.guest(101).await["config"]["scsi0"], "local-lvm:vm-101-disk-0,size=1G");
}

#[tokio::test]
async fn a_crowd_of_clones_runs_into_the_storage_lock_and_the_losers_leave_nothing() {
    let sim = Sim::start().await;
    sim.hold("qmclone", "work").await;
    for vmid in 100..140 {
        sim.api.post(CLONE, &format!("newid={vmid} full=1")).await.succeeded();
    }
    sim.release("qmclone").await;
    sim.until_idle().await;
    let state = sim.look("state").await;
    let timeout = "clone failed: cfs-lock 'storage-shared' error: got lock request timeout";
    assert_ne!(row(&state["tasks"], "exitstatus", timeout), Value::Null);
    assert_eq!(state["volumes"].as_array().unwrap().len(), 2 * state["guests"].as_object().unwrap().len());
}
