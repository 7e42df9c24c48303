//! The simulator as a tool: its files, its faults and its hand on the guests.

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Answer, Sim, VM, eventually};

#[tokio::test]
async fn the_configuration_matches_the_description_and_a_signal_ends_cleanly() {
    for signal in ["TERM", "INT"] {
        let mut sim = Sim::start().await;
        let config: Value = serde_yaml::from_slice(&std::fs::read(sim.path("config.yaml")).unwrap()).unwrap();
        let (pve, dns) = (&sim.description["hosts"]["pve1"], &sim.description["dns"]);
        for key in ["url", "token", "fingerprint"] {
            assert_eq!(config["providers"]["pve"][key], pve[key]);
        }
        assert_eq!(config["providers"]["dns"]["apiKey"], dns["apiKey"]);
        assert!(config["secrets"]["node-password"].is_string());

        Command::new("sh").args(["-c", &format!("kill -{signal} {}", sim.process.0.id())]).status().unwrap();
        assert!(eventually("the exit", async || sim.process.0.try_wait().unwrap()).await.success());
    }
}

#[tokio::test]
async fn requests_are_logged_without_passwords_and_control_calls_not_at_all() {
    let sim = Sim::start().await;
    sim.control("guests", json!([{"vmid": 100}])).await;
    sim.api.update(VM, "cipassword=secret").await.succeeded();
    let params = json!({"cipassword": "**********"});
    assert_eq!(sim.log(), [json!({"method": "PUT", "path": format!("{VM}/config"), "params": params, "status": 200})]);
}

#[tokio::test]
async fn a_rule_skips_applies_and_wears_out() {
    let sim = Sim::with_vm("").await;
    let rule = json!({"method": "PUT", "path": "/config$", "skip": 1, "times": 2, "action": "status", "status": 503});
    sim.control("faults", rule).await;
    for (cores, status, stored) in [(1, 200, 1), (2, 503, 1), (3, 503, 1), (4, 200, 4)] {
        assert_eq!(sim.api.update(VM, &format!("cores={cores}")).await.status, status);
        assert_eq!(sim.api.config(VM).await["cores"], stored);
    }
    assert_eq!(sim.look("faults").await[0]["applied"], 2);
}

#[tokio::test]
async fn a_lost_answer_says_nothing_about_the_outcome() {
    let sim = Sim::with_vm("name=before").await;
    for (action, name) in [("hang", "before"), ("drop", "drop"), ("timeout", "timeout"), ("hang-after", "hang-after")] {
        sim.control("faults", json!({"method": "PUT", "path": "", "times": 1, "action": action})).await;
        let sent = tokio::spawn(sim.api.request("PUT", &format!("{VM}/config?name={action}")).send());
        eventually("the request", async || (sim.log().last()?["fault"] == action).then_some(())).await;
        assert_eq!(sim.guest(100).await["config"]["name"], name);
        match action {
            "drop" => assert!(sent.await.unwrap().is_err()),
            "timeout" => assert_eq!(sent.await.unwrap().unwrap().status(), 596),
            _ => assert!(tokio::time::timeout(Duration::from_millis(50), sent).await.is_err()),
        }
    }
}

#[tokio::test]
async fn a_failed_clone_cleans_up_and_a_killed_one_does_not() {
    let sim = Sim::start().await;
    for (vmid, action, status) in [
        (100, "fail-task", "clone failed: disk full"),
        (101, "kill-task", "unexpected status"),
        (102, "warn-task", "WARNINGS: 1"),
    ] {
        sim.control("faults", json!({"path": "/clone$", "times": 1, "action": action, "message": "disk full"})).await;
        assert_eq!(sim.api.task("POST", "/nodes/pve2/qemu/9000/clone", &format!("newid={vmid}")).await, status);
    }
    let state = sim.look("state").await;
    assert_eq!([&state["guests"]["100"], &state["guests"]["101"]["config"]["lock"]], [&Value::Null, &json!("clone")]);
    assert_eq!(state["history"], json!({"102": {"creates": 1, "destroys": 0}}));
}

#[tokio::test]
async fn a_restore_brings_back_the_old_config_with_a_new_generation_id() {
    let sim = Sim::with_vm("description=old scsi0=local-lvm:2").await;
    let before = sim.guest(100).await;
    sim.control("guests/100/backup", json!({})).await;
    sim.api.run("DELETE", VM, "").await;
    sim.control("guests/100/restore", json!({})).await;
    let after = sim.guest(100).await;
    assert_eq!(
        [&after["config"]["description"], &after["disks"]["scsi0"]["size"]],
        [&json!("old"), &before["disks"]["scsi0"]["size"]]
    );
    assert_ne!(after["config"]["vmgenid"], before["config"]["vmgenid"]);
    assert_ne!(after["disks"]["scsi0"]["serial"], before["disks"]["scsi0"]["serial"]);
}

#[tokio::test]
async fn a_forced_key_never_settles() {
    let sim = Sim::with_vm("").await;
    sim.control("guests/100/force", json!({"cores": "2", "tags": null})).await;
    let config = sim.api.set(VM, "cores=4 tags=a").await;
    assert_eq!([&config["cores"], &config["tags"]], [&json!(2), &Value::Null]);
    Answer::to(sim.control_request("DELETE", "guests/100/force")).await.succeeded();
    assert_eq!(sim.api.set(VM, "cores=4").await["cores"], 4);
}

#[tokio::test]
async fn a_guest_can_be_moved_behind_the_api() {
    let sim = Sim::with_running_vm("scsi0=local-lvm:1").await;
    sim.control("guests/100", json!({"host": "pve3"})).await;
    assert_eq!(sim.api.call("GET", &format!("{VM}/config"), "").await.status, 500);
    assert_eq!(sim.api.get("/nodes/pve3/qemu/100/status/current").await["status"], "running");
    assert_eq!(sim.volume("local-lvm:vm-100-disk-0").await["host"], "pve3");
}

#[tokio::test]
async fn a_mistyped_control_call_is_refused() {
    let sim = Sim::start().await;
    for (path, body, status) in [
        ("guests/9000", json!({"lokc": "backup"}), 400),
        ("guests/100", json!({}), 404),
        ("faults", json!({"path": "(", "action": "drop"}), 400),
        ("tokens", json!({"id": "a@pve!b", "acl": {"/": ["VM.Monitor"]}}), 400),
    ] {
        assert_eq!(Answer::to(sim.control_request("POST", path).json(&body)).await.status, status, "{path}");
    }
}
