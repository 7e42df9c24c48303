//! The servers of one case, with the tap in front of them and other people's things on them.

use super::stories::Story;
use super::tap::{self, Tap};
use crate::support::http;
use crate::support::lab::Lab;
use crate::support::libvirt::Libvirtd;
use crate::support::process::Background;
use crate::support::until;
use serde_json::{Value, json};
use std::cell::OnceCell;
use std::sync::Arc;
use tempfile::TempDir;

/// A libvirtd takes seconds to start, so each worker keeps one and empties it between cases.
#[derive(Default)]
pub struct Hypervisor(OnceCell<(Libvirtd, TempDir)>);

impl Hypervisor {
    fn emptied(&self) -> &Libvirtd {
        let (kvm, _) = self.0.get_or_init(|| {
            let folder = tempfile::tempdir().unwrap();
            (Libvirtd::start(folder.path().join("kvm"), &[]), folder)
        });
        let (lists, verbs): (Vec<_>, Vec<_>) = [
            ("list --name", "destroy"),
            ("list --all --name", "undefine"),
            ("net-list --name", "net-destroy"),
            ("net-list --all --name", "net-undefine"),
            ("pool-list --name", "pool-destroy"),
            ("pool-list --all --name", "pool-undefine"),
            ("secret-list", "secret-undefine"),
        ]
        .into_iter()
        .unzip();
        let found = virsh_each(kvm, &lists);
        let removals =
            verbs.iter().zip(&found).flat_map(|(verb, list)| names(list).map(move |name| format!("{verb} {name}")));
        virsh_each(kvm, &removals.collect::<Vec<_>>());
        for pool in POOLS.map(|pool| kvm.file(pool)).iter().filter(|folder| folder.exists()) {
            std::fs::remove_dir_all(pool).unwrap();
        }
        kvm
    }
}

/// What each command prints. They share one `virsh`, since starting that is most of what a case costs.
pub fn virsh_each(kvm: &Libvirtd, commands: &[impl AsRef<str>]) -> Vec<String> {
    let line: String = commands.iter().map(|command| format!("{}; echo END-OF-OUTPUT; ", command.as_ref())).collect();
    kvm.virsh(&format!("{line} echo")).split_terminator("END-OF-OUTPUT").map(String::from).collect()
}

pub fn names(list: &str) -> impl Iterator<Item = &str> {
    list.lines().filter_map(|line| line.split_whitespace().next())
}

/// The folders of all libvirt pools that a story may have.
pub const POOLS: [&str; 2] = ["k8s", "theirs"];

pub struct Stage<'a> {
    pub story: &'static Story,
    pub lab: Lab,
    pub kvm: Option<&'a Libvirtd>,
    pub tap: Arc<Tap>,
    _proxmox_fronts: Vec<http::Server>,
    _libvirt_front: Option<tap::libvirt::Front>,
}

impl<'a> Stage<'a> {
    /// Everything up to the run that is to be disturbed.
    pub fn set(story: &'static Story, hypervisor: &'a Hypervisor) -> Self {
        let (lab, tap) = (Lab::start(story.dns, story.simulator_flags), Arc::<Tap>::default());
        lab.cause("settings", json!({"stepMillis": 1}));
        // Marks are compared between labs, and have fingerprints under this key.
        lab.configure(|config| config["secretKey"] = json!("5a".repeat(32)));
        tap::dns::attach(&tap, &lab.dns);
        let hosts = lab.sim["hosts"].as_object().unwrap();
        let fronts: Vec<_> =
            hosts.iter().map(|(name, host)| tap::proxmox::front(&tap, name, host["url"].as_str().unwrap())).collect();
        let kvm = story.has_libvirt.then(|| hypervisor.emptied());
        let libvirt_front = kvm.map(|kvm| {
            tap::libvirt::Front::start(&tap, lab.root.path().join("libvirt"), &kvm.folder.join("run/libvirt-sock"))
        });
        lab.configure(|config| {
            let lead_to = |entry: &mut Value, front: &http::Server| {
                entry["url"] = json!(front.url);
                entry.as_object_mut().unwrap().remove("fingerprint");
            };
            let pve = &mut config["providers"]["pve"];
            lead_to(pve, &fronts[0]);
            hosts.keys().zip(&fronts).for_each(|(name, front)| lead_to(&mut pve["hosts"][name], front));
            config["secrets"]["node-password"] = json!("the same in every case");
            if let Some(front) = &libvirt_front {
                let uri = format!("qemu:///system?socket={}", front.socket.display());
                config["providers"]["kvm"] =
                    json!({"type": "libvirt", "uri": uri, "allowFiles": [env!("CARGO_TARGET_TMPDIR")]});
                config["providers"].as_object_mut().unwrap().remove("pve");
            }
        });
        let stage = Self { story, lab, kvm, tap, _proxmox_fronts: fronts, _libvirt_front: libvirt_front };
        stage.plant_their_things();
        (story.prepare)(&stage);
        stage.await_tasks();
        stage.tap.state().writes.clear();
        stage.tap.state().tally.clear();
        stage
    }

    /// All of these have `theirs` in their subject, or are among `snapshot::THEIR_GUESTS`.
    fn plant_their_things(&self) {
        let Self { lab, .. } = self;
        let vm = json!({"name": "theirs", "scsi0": "local-lvm:vm-100-disk-0,size=1G"});
        let container = json!({"hostname": "theirs", "rootfs": "local-lvm:vm-101-disk-0,size=1G"});
        lab.cause(
            "guests",
            json!([{"vmid": 100, "running": true, "config": vm}, {"vmid": 101, "type": "lxc", "config": container}]),
        );
        lab.cause("volumes", json!({"volid": "local:iso/theirs.iso", "size": 1024}));
        lab.dns.api.create_zone("theirs.test");
        lab.dns.api.replace("theirs.test", "www.theirs.test", "A", "192.0.2.200");
        if let Some(kvm) = self.kvm {
            kvm.virsh(
                "pool-define-as theirs dir --target /var/lib/libvirt/theirs; pool-start theirs --build; vol-create-as theirs data 1M",
            );
            kvm.virsh_with("net-define", "<network><name>theirs</name></network>");
            kvm.virsh_with(
                "define",
                "<domain type='qemu'><name>theirs</name><memory>65536</memory><os><type machine='pc'>hvm</type></os></domain>",
            );
        }
    }

    /// With no cache, as on another machine.
    pub fn start_apply(&self) -> Background {
        let cache = self.lab.root.path().join("cache");
        if cache.exists() {
            std::fs::remove_dir_all(cache).unwrap();
        }
        self.lab.spawn(&["apply", "--yes"])
    }

    /// `None` restores the defaults.
    pub fn limit_requests(&self, limit: Option<&str>) {
        self.lab.configure(|config| {
            for (name, provider) in config["providers"].as_object_mut().unwrap() {
                let (key, value) = match name.as_str() {
                    "pve" => ("timeouts", json!({"request": limit})),
                    _ => ("timeout", json!(limit)),
                };
                provider[key] = value;
                provider.as_object_mut().unwrap().retain(|kept, _| kept != key || limit.is_some());
            }
        });
    }

    pub fn await_tasks(&self) {
        let has_ended = |task: &Value| !task["exitstatus"].is_null();
        until("the tasks to end", || {
            self.lab.control("GET", "tasks", Value::Null).as_array().unwrap().iter().all(has_ended)
        });
    }
}
