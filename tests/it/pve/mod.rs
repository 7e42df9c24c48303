//! Proxmox beyond cloned VMs: containers, files, devices, cluster forming, and what happens to guests later.

mod cluster;
mod containers;
mod day_two;
mod files;
mod foresight;
mod lessons;
mod migrations;
mod neighbours;
mod pending;
mod permissions;
mod rebuilds;
mod register;
mod restarts;
mod restores;
pub mod ssh;
mod table;
mod unusual;
mod vms;

use crate::support::action::proxmox as api;
use crate::support::dns::Backend;
use crate::support::lab::Lab;
use crate::support::manifest;
use serde_json::{Value, json};

pub const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIDomeksoLbEe3cfTCZy1OVUuo7n2aylaJElvXvuwz7AD";

fn file(name: &str, spec: &str) -> String {
    manifest("ProxmoxFile", name, spec)
}

/// A container on `pve1`, with its template.
fn container(more: &str) -> String {
    let spec = format!(
        "vmid: 400, host: pve1, osTemplate: {{ref: alpine}}, rootfs: {{storage: local-lvm, size: 1GiB}}, {more}"
    );
    file("alpine", "content: vztmpl, storage: shared, url: 'https://images.test/alpine.tar.xz'")
        + &manifest("ProxmoxContainer", "ct", &spec)
}

/// A VM on `pve1` that is no clone.
fn bare_vm(more: &str) -> String {
    manifest("ProxmoxVM", "db", &format!("vmid: 204, host: pve1, {more}"))
}

fn standalone() -> Lab {
    Lab::start(Backend::Simulated, &["--standalone"])
}

fn set(lab: &Lab, key: &str, value: Value) {
    lab.configure(|config| match value {
        Value::Null => drop(config["providers"]["pve"].as_object_mut().unwrap().remove(key)),
        value => config["providers"]["pve"][key] = value,
    });
}

/// The hosts that have a volume whose id holds this text. Shared storage counts as `shared`.
fn places(lab: &Lab, part: &str) -> Vec<String> {
    let state = lab.state();
    let found =
        state["volumes"].as_array().unwrap().iter().filter(|volume| volume["volid"].as_str().unwrap().contains(part));
    let mut places: Vec<_> = found.map(|volume| volume["host"].as_str().unwrap_or("shared").to_owned()).collect();
    places.sort();
    places
}

fn writes_to(lab: &Lab, suffix: &str) -> Vec<Value> {
    lab.proxmox_writes().into_iter().filter(|request| request["path"].as_str().unwrap().ends_with(suffix)).collect()
}

fn await_held_task(lab: &Lab) {
    let is_held =
        || lab.control("GET", "tasks", Value::Null).as_array().unwrap().iter().any(|task| task["held"] == true);
    crate::support::until("a task to be held", is_held);
}

fn await_tasks(lab: &Lab) {
    let has_ended = |task: &Value| !task["exitstatus"].is_null();
    crate::support::until("the tasks to end", || {
        lab.control("GET", "tasks", Value::Null).as_array().unwrap().iter().all(has_ended)
    });
}

#[test]
fn the_examples_converge_on_both_versions() {
    for version in ["8", "9"] {
        let run = |example: &str, flags: &[&str]| {
            let lab = Lab::start(Backend::Simulated, &[&["--pve", version], flags].concat());
            lab.copy(&format!("example-repo/{example}"));
            lab.converge();
            lab.apply_without_writes().exits(0);
            lab
        };
        let talos = run("talos", &[]);
        assert_eq!(places(&talos, "talos-1.11"), ["pve1", "pve2", "pve3"]);
        assert_eq!(talos.setting(303, "boot"), "order=virtio0;ide2");
        assert!(talos.setting(303, "efidisk0").contains("efitype=4m") && talos.guest(303)["running"] == true);

        let containers = run("containers", &[]);
        assert_eq!(containers.setting(502, "hookscript"), "local:snippets/log-phase.sh");
        assert_eq!(containers.setting(410, "unprivileged"), "1");
        let leased = containers.guest(410)["interfaces"][0]["addresses"][0].as_str().unwrap().replace("/24", "");
        assert_eq!(containers.dns.api.values("kube.test", "kube-master-0.kube.test", "A"), [leased]);

        let hosts = run("hosts", &["--standalone"]).state();
        assert_eq!((&hosts["cluster"], &hosts["quorate"]), (&json!("lab"), &json!(true)));
    }
}
