//! Rollouts, with the simulator's request log as the witness and health checks on loopback addresses.

mod addresses;
mod backups;
mod daemon;
mod gates;
mod halts;
mod kubernetes;
mod placement;
mod promotion;
mod rebuilds;
mod recovery;
mod restarts;
mod rollback;

use crate::support::http;
use crate::support::lab::Lab;
use crate::support::manifest;
use serde_json::Value;
use std::collections::HashSet;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

/// A node with this much memory runs, but never serves.
const TOO_LITTLE: &str = "memory: 64MiB";
/// By this a copy is known, wherever it was made.
const SIZE_OF_BAD_IMAGE: u64 = 5 << 30;
const QUICK: &str = "soak: 0s";

/// `lab-cp-1` and on, with the ids 201 and on, at 127.0.0.11 and on. `groups` may add more groups.
fn cluster(count: u32, spec: &str, rollout: &str, groups: &str) -> String {
    let nic = "nics: {net0: {bridge: vmbr0}}";
    let template = format!("{{kind: ProxmoxVM, spec: {{clone: {{from: debian-12-cloud}}, {nic}, {spec}}}}}");
    let first = "first: {vmid: 201, address: 127.0.0.11/8}";
    let groups = format!("[{{name: cp, count: {count}, {first}, hosts: [pve1, pve2, pve3]}}, {groups}]");
    manifest("Cluster", "lab", &format!("template: {template}, rollout: {{{rollout}}}, groups: {groups}"))
}

fn with_cluster(count: u32, rollout: &str) -> Lab {
    let lab = Lab::new();
    lab.declare(cluster(count, "memory: 1GiB", rollout, ""));
    lab.converge();
    lab
}

/// Gives what was done to guests' power since it was last asked, as in `-201 +201`.
struct Power<'a> {
    lab: &'a Lab,
    seen: usize,
}

impl<'a> Power<'a> {
    fn of(lab: &'a Lab) -> Self {
        Self { lab, seen: lab.proxmox_writes().len() }
    }

    fn events(&mut self) -> String {
        let writes = self.lab.proxmox_writes();
        let event = |request: &Value| {
            let path: Vec<&str> = request["path"].as_str().unwrap().split('/').collect();
            let sign = match (request["method"].as_str().unwrap(), &path[..]) {
                (_, [.., "status", "shutdown" | "stop"]) => '-',
                (_, [.., "status", "start"]) => '+',
                (_, [.., "migrate"]) => '>',
                ("DELETE", [_, "nodes", _, _, _]) => 'x',
                _ => return None,
            };
            Some(format!("{sign}{}", path[4]))
        };
        let events: Vec<_> = writes[self.seen..].iter().filter_map(event).collect();
        self.seen = writes.len();
        events.join(" ")
    }
}

/// Answers HTTP for each of the first group's nodes, as its guest in the simulator would.
struct Services {
    port: u16,
    sick: Arc<Mutex<HashSet<u32>>>,
}

impl Services {
    fn start(lab: &Lab, count: u32) -> Self {
        let bind = |port| (11..11 + count).map(move |host| TcpListener::bind((format!("127.0.0.{host}"), port)).ok());
        let (port, listeners) = crate::support::eventually("a port that is free on every address", || {
            let port = crate::support::process::free_port();
            Some((port, bind(port).collect::<Option<Vec<_>>>()?))
        });
        let sick: Arc<Mutex<HashSet<u32>>> = Arc::default();
        let control = lab.sim["control"].as_str().unwrap().trim_end_matches('/').trim_end_matches("/sim").to_owned();
        for (vmid, listener) in (201..).zip(listeners) {
            let (sick, url) = (sick.clone(), format!("{control}/sim/guests/{vmid}"));
            std::thread::spawn(move || {
                for mut stream in listener.incoming().flatten() {
                    let head: Vec<_> = BufReader::new(&stream)
                        .lines()
                        .map_while(Result::ok)
                        .take_while(|line| !line.is_empty())
                        .collect();
                    let guest = http::send(hyper::Request::get(&url).body(Vec::new()).unwrap());
                    let guest: Value = serde_json::from_slice(guest.body()).unwrap();
                    let has_bad_image = guest["disks"]["scsi0"]["size"] == SIZE_OF_BAD_IMAGE;
                    let serves = guest["running"] == true && guest["config"]["memory"] != "64" && !has_bad_image;
                    let status = match head.first().map(String::as_str) {
                        _ if !serves || sick.lock().unwrap().contains(&vmid) => 503,
                        Some("GET /readyz HTTP/1.1") => 200,
                        _ => 404,
                    };
                    let _ = write!(stream, "HTTP/1.1 {status} \r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
                }
            });
        }
        Self { port, sick }
    }

    fn check(&self) -> String {
        format!("health: [{{http: {{port: {}, path: /readyz}}}}]", self.port)
    }

    fn set_sick(&self, vmids: &[u32]) {
        *self.sick.lock().unwrap() = vmids.iter().copied().collect();
    }
}

/// Three nodes whose check gives up after a second.
fn with_checked_cluster() -> (Lab, Services) {
    let lab = Lab::new();
    let services = Services::start(&lab, 3);
    lab.declare(cluster(3, "memory: 1GiB", &format!("{QUICK}, timeout: 1s, {}", services.check()), ""));
    lab.converge();
    (lab, services)
}

fn memories(lab: &Lab) -> [String; 3] {
    [201, 202, 203].map(|vmid| lab.setting(vmid, "memory"))
}

/// Adds the template `bad`, whose clones run and never serve.
fn add_bad_template(lab: &Lab) {
    let disk = "shared:9666/base-9666-disk-0.qcow2,size=5G";
    let config = serde_json::json!({"name": "bad", "template": "1", "scsi0": disk, "boot": "order=scsi0"});
    lab.cause("guests", serde_json::json!([{"vmid": 9666, "host": "pve2", "type": "qemu", "config": config}]));
}

/// Each stands for the data on a node's boot disk.
fn boot_disks(lab: &Lab) -> [Value; 3] {
    [201, 202, 203].map(|vmid| lab.guest(vmid)["disks"]["scsi0"]["serial"].take())
}

fn volumes_of(lab: &Lab, vmid: u32) -> usize {
    let is_disk = |volume: &&Value| volume["vmid"] == vmid && volume["content"] != "backup";
    lab.state()["volumes"].as_array().unwrap().iter().filter(is_disk).count()
}
