//! Promises 9 and 10: a consent is used once, and lost data is not covered up. A volume's serial in the simulator stands for its data.

mod adoption;
mod destruction;
mod generations;
mod missing;
mod recovery;
mod storage;
mod zones;

use crate::support::action::delete_by_hand;
use crate::support::lab::Lab;
use crate::support::manifest;
use serde_json::{Value, json};

const TEMPLATE: &str = "shared:vztmpl/alpine.tar.xz";

fn with(manifests: impl AsRef<[u8]>) -> Lab {
    let lab = Lab::new();
    lab.cause("volumes", json!({"volid": TEMPLATE, "size": 1024}));
    lab.declare(manifests);
    lab.converge();
    lab
}

fn container(name: &str, vmid: u32, more: &str) -> String {
    let parts = format!("osTemplate: {{volume: \"{TEMPLATE}\"}}, rootfs: {{storage: shared, size: 1GiB}}");
    manifest("ProxmoxContainer", name, &format!("vmid: {vmid}, host: pve1, {parts}, {more}"))
}

/// `lab-cp-1` and on, with the ids 201 and on. `more` goes into the Cluster's spec.
fn cluster(count: u32, more: &str) -> String {
    let template = "template: {kind: ProxmoxVM, spec: {clone: {from: debian-12-cloud}, memory: 1GiB}}";
    let groups = format!("groups: [{{name: cp, count: {count}, first: {{vmid: 201}}, hosts: [pve2]}}]");
    manifest("Cluster", "lab", &format!("{template}, rollout: {{soak: 0s, timeout: 2s}}, {groups}, {more}"))
}

fn generation(number: u32) -> String {
    format!("lifecycle: {{generation: {number}}}")
}

/// What stands for the data on a guest's boot disk.
#[track_caller]
fn data(lab: &Lab, vmid: u32) -> u64 {
    let disks = lab.guest(vmid)["disks"].take();
    disks["scsi0"]["serial"].as_u64().or(disks["rootfs"]["serial"].as_u64()).expect("a guest with a boot disk")
}

pub fn back_up(lab: &Lab, vmid: u32) {
    lab.cause(&format!("guests/{vmid}/backup"), json!({}));
}

pub fn restore(lab: &Lab, vmid: u32) {
    lab.cause(&format!("guests/{vmid}/restore"), json!({}));
}

fn delete_register(lab: &Lab) {
    lab.control("DELETE", "mappings/usb/trueup-lab", Value::Null);
}

/// The JSON plan's entry whose id begins like this.
#[track_caller]
fn planned(lab: &Lab, id: &str) -> Value {
    let plan = lab.run(&["plan", "-o", "json"]).json();
    let found =
        plan["resources"].as_array().unwrap().iter().find(|found| found["id"].as_str().unwrap().starts_with(id));
    found.unwrap_or_else(|| panic!("no {id} in {plan:#}")).clone()
}
