//! All that the servers hold, as lines of text for the tables' patterns. None of it passes through trueup.

use super::bench::Bench;
use crate::support::action::files;
use crate::support::datacenter;
use crate::support::lab::Lab;
use crate::support::libvirt::Libvirtd;
use crate::support::process::succeed;
use serde_json::Value;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

const TEMPLATE: &str = "9000";

/// The lines of the second servers start with `b/`.
pub fn view(bench: &Bench) -> Vec<String> {
    let of = |lab: &Lab| [proxmox(lab), powerdns(lab), lab.libvirtd.as_ref().map(libvirt).unwrap_or_default()].concat();
    let second = bench.second.iter().flat_map(of).map(|line| format!("b/{line}"));
    of(&bench.lab).into_iter().chain(second).map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn pairs(object: &Value) -> impl Iterator<Item = String> {
    object.as_object().into_iter().flatten().map(|(key, value)| format!("{key}={}", plain(value)))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// `204.memory=1024` for a setting in force, and `204:host=pve1` for what else is known of a guest.
fn proxmox(lab: &Lab) -> Vec<String> {
    let mut state = lab.state();
    // Proxmox lists a job until its copies have been deleted.
    state["replication"].as_object_mut().unwrap().retain(|_, job| job["remove_job"].is_null());
    let mut lines = datacenter::lines(&state);
    for (vmid, guest) in state["guests"].as_object_mut().unwrap().iter_mut().filter(|(vmid, _)| *vmid != TEMPLATE) {
        lines.extend(pairs(&guest["config"].take()).map(|pair| format!("{vmid}.{pair}")));
        lines.extend(pairs(guest).map(|pair| format!("{vmid}:{pair}")));
    }
    lines.extend(
        items(&state["volumes"]).map(|volume| format!("volume {}", pairs(volume).collect::<Vec<_>>().join(" "))),
    );
    lines.extend(["cluster", "ha", "pools", "history"].map(|key| format!("{key}={}", plain(&state[key]))));
    for host in lab.sim["hosts"].as_object().unwrap().keys() {
        lines.push(format!("host {host} {}", state["hosts"][host]));
    }
    let sim = lab.root.path().join("sim");
    let local = files(sim.join("hosts")).into_iter().map(|host| host.join("local"));
    for storage in local.chain([sim.join("shared")]) {
        let place = storage.strip_prefix(&sim).unwrap().display();
        for file in files(storage.join("snippets")) {
            let (name, mode) = (file.file_name().unwrap().display(), file.metadata().unwrap().permissions().mode());
            lines.push(format!(
                "snippet {place} {name} {:o} {}",
                mode & 0o777,
                std::fs::read_to_string(&file).unwrap()
            ));
        }
        for image in files(storage.join("template/iso")) {
            for name in succeed(Command::new("bsdtar").arg("-tf").arg(&image)).lines().filter(|name| *name != ".") {
                let text = succeed(Command::new("bsdtar").arg("-xOf").arg(&image).arg(name));
                lines.push(format!("seed {place} {name} {text}"));
            }
        }
    }
    lines
}

/// `zone lab.test kind=Native`, and `www.lab.test. 300 A 192.0.2.1`.
fn powerdns(lab: &Lab) -> Vec<String> {
    let names = lab.dns.api.zones();
    let mut lines = vec![format!("zones {}", names.join(" "))];
    for name in names.iter().map(|name| name.trim_end_matches('.')) {
        let mut zone = lab.dns.api.zone(name);
        for set in items(&zone["rrsets"].take()) {
            let head = ["name", "ttl", "type"].map(|key| plain(&set[key])).join(" ");
            lines.extend(items(&set["records"]).map(|record| format!("{head} {}", plain(&record["content"]))));
            lines.extend(
                items(&set["comments"]).map(|comment| format!("comment {head} {}", plain(&comment["content"]))),
            );
        }
        lines.extend(pairs(&zone).map(|pair| format!("zone {name} {pair}")));
        let metadata = lab.dns.api.call("GET", &format!("/zones/{name}./metadata"), &Value::Null);
        let settings = items(&metadata).filter(|entry| !plain(&entry["kind"]).starts_with("X-"));
        lines.extend(settings.map(|entry| format!("metadata {name} {}={}", plain(&entry["kind"]), entry["metadata"])));
    }
    for listed in items(&lab.dns.api.call("GET", "/tsigkeys", &Value::Null)) {
        let key = lab.dns.api.call("GET", &format!("/tsigkeys/{}", plain(&listed["id"])), &Value::Null);
        lines.push(format!("key {}", ["name", "algorithm", "key"].map(|part| plain(&key[part])).join(" ")));
    }
    lines
}

/// `domain vm`, `network lan`, `pool store` or `file store/data`, and then what `virsh` says of it.
fn libvirt(kvm: &Libvirtd) -> Vec<String> {
    let mut lines = Vec::new();
    for name in kvm.list("list --all --name") {
        let text = kvm.virsh(&format!("dominfo {name}; dumpxml {name}"));
        if text.contains("dev='vdz'") {
            let names = succeed(Command::new("mdir").args(["-b", "-i"]).arg(kvm.disk(&name, "vdz")));
            let names = names.lines().map(|line| line.trim_start_matches("::/"));
            lines.extend(names.map(|file| format!("seed {name} {file} {}", kvm.seed(&name, file))));
        }
        lines.push(format!("domain {name} {text}"));
    }
    for name in kvm.list("net-list --all --name") {
        lines.push(format!("network {name} {}", kvm.virsh(&format!("net-info {name}; net-dumpxml {name}"))));
    }
    for name in kvm.list("pool-list --name") {
        lines.push(format!("pool {name} {}", kvm.virsh(&format!("pool-info {name}; pool-dumpxml {name}"))));
        for volume in kvm.list(&format!("vol-list {name}")) {
            lines.push(format!("file {name}/{volume} {}", kvm.virsh(&format!("vol-dumpxml --pool {name} {volume}"))));
        }
    }
    for secret in kvm.list("secret-list") {
        lines.push(format!("secret {}", kvm.virsh(&format!("secret-dumpxml {secret}"))));
    }
    lines
}
