//! The datacenter's kinds. Their keys are in `keys/cases`, and the example is also a story of the fault sweep.

mod access;
mod faulty;
mod firewall;
mod jobs;
mod sdn;
mod storage;
mod whole;

use crate::support::action::proxmox;
use crate::support::dns::Backend;
use crate::support::lab::Lab;
use crate::support::{datacenter, manifest};
use serde_json::Value;

fn on_version(version: &str) -> Lab {
    Lab::start(Backend::Simulated, &["--pve", version])
}

/// The simulator's lines that begin with this text, without it.
fn lines(lab: &Lab, start: &str) -> Vec<String> {
    datacenter::lines(&lab.state()).iter().filter_map(|line| line.strip_prefix(start)).map(String::from).collect()
}

/// `call` is a method and a path.
pub fn by_hand(lab: &Lab, call: &str, body: Value) -> Value {
    let (method, path) = call.split_once(' ').unwrap();
    proxmox(lab, method, path, body)
}

/// Each write but those to trueup's own mapping, as a method and a path.
fn writes(lab: &Lab) -> Vec<String> {
    let all = lab
        .proxmox_writes()
        .into_iter()
        .map(|write| format!("{} {}", write["method"].as_str().unwrap(), write["path"].as_str().unwrap()));
    all.filter(|write| !write.contains("/mapping/usb/trueup-")).collect()
}

/// `Cluster/k8s`: VMs without disks from 601 and 192.0.2.11 on, under HA.
fn nodes(count: u32) -> String {
    let spec = "ha: true, power: stopped, cloudInit: {storage: shared}, nics: {net0: {bridge: vmbr0}}";
    let group = format!("{{name: node, count: {count}, first: {{vmid: 601, address: 192.0.2.11/24}}}}");
    manifest("Cluster", "k8s", &format!("template: {{kind: ProxmoxVM, spec: {{{spec}}}}}, groups: [{group}]"))
}
