//! What trueup is in the middle of when a fault strikes. The examples lose the nodes that only repeat another.

use super::stage::Stage;
use crate::support::dns::Backend;
use crate::support::lab::Lab;
use crate::support::libvirt::guest_image;
use crate::support::{manifest, vm, zone};
use sha2::{Digest, Sha256};

pub struct Story {
    pub name: &'static str,
    pub dns: Backend,
    pub simulator_flags: &'static [&'static str],
    pub has_libvirt: bool,
    /// Builds what exists beforehand, and leaves the manifests that are to be applied.
    pub prepare: fn(&Stage),
    /// The exit code once all is done. An orphan that stays makes it 1.
    pub exit_code: i32,
    /// A guest that is destroyed, or made anew, takes hand edits with it.
    pub destroys_guests: bool,
    /// A guest whose rebuild fails is started again, and so boots more often than in the undisturbed run.
    pub rebuilds_guests: bool,
    /// The vmid of the node that is to fail its check, and so have the change rolled back.
    pub failing_node: Option<&'static str>,
    /// Patterns that a line of the undisturbed run's snapshot must match, or with `!` that none may.
    pub outcome: &'static [&'static str],
}

const PLAIN: Story = Story {
    name: "",
    dns: Backend::SQLITE,
    simulator_flags: &[],
    has_libvirt: false,
    prepare: |_| {},
    exit_code: 0,
    destroys_guests: false,
    rebuilds_guests: false,
    failing_node: None,
    outcome: &[],
};

pub const STORIES: &[Story] = &[
    Story {
        name: "k3s",
        prepare: |stage| k3s(&stage.lab),
        outcome: &["guest 202: running true", "12.2.0.192.in-addr.arpa. PTR: .*k3s-cp-2", "api.lab.test. A: created"],
        ..PLAIN
    },
    Story {
        name: "talos",
        prepare: |stage| talos(&stage.lab),
        outcome: &["guest 302: ide2 .*talos-1.11", "guest 300: scsi1 ", "download.* 1 times"],
        ..PLAIN
    },
    Story {
        name: "containers",
        dns: Backend::LMDB,
        prepare: |stage| containers(&stage.lab),
        outcome: &["guest 500: hookscript", "kube-worker-0.kube.test. A: .*198.51.100"],
        ..PLAIN
    },
    Story {
        name: "hosts",
        simulator_flags: &["--standalone"],
        prepare: |stage| stage.lab.copy("example-repo/hosts"),
        outcome: &["cluster: \"lab\"", "hosts: pve2", "hosts: pve3"],
        ..PLAIN
    },
    Story {
        name: "rollout",
        prepare: |stage| rollout(&stage.lab),
        outcome: &["guest 201: memory \"2048\"", "guest 202: boots 2", "most VMs down at once: 1"],
        ..PLAIN
    },
    Story {
        name: "rebuild-vm",
        rebuilds_guests: true,
        prepare: |stage| rebuild_vm(&stage.lab, "pve2"),
        outcome: &[r"guest 301: volume .*base-9000.*\(new\)", r"guest 301: volume .*local-lvm.*\(kept\)"],
        ..PLAIN
    },
    Story {
        name: "rebuild-container",
        rebuilds_guests: true,
        prepare: |stage| rebuild_container(&stage.lab),
        destroys_guests: true,
        outcome: &[r"guest 400: volume .*\(new\)", "guest 400: running true", "register .* guest 400: generation=2"],
        ..PLAIN
    },
    Story {
        name: "teardown",
        prepare: |stage| teardown(&stage.lab),
        destroys_guests: true,
        exit_code: 1,
        outcome: &[
            "!guest (202|400): volume",
            "!file .*alpine",
            "!register .* guest (202|400)",
            "register on Proxmox, counters: destroy ProxmoxVM/web 1",
            "register .*: destroy DnsZone/old.test 1",
            "zone old.test old.test. SOA: deleted",
            "web.lab.test. A: deleted",
            "!guest 301: scsi1",
            r"guest 301: volume .*local-lvm.*\(kept\)",
            "guest 302: running true",
            "unlisted.lab.test. A: .*192.0.2.32",
        ],
        ..PLAIN
    },
    Story {
        name: "libvirt",
        has_libvirt: true,
        prepare: |stage| libvirt(&stage.lab),
        outcome: &["domain k8s-cp-1: State: +running", "k8s-cp-1.kvm.test. A: .*198.51.100"],
        ..PLAIN
    },
    Story {
        name: "libvirt-rebuild",
        has_libvirt: true,
        prepare: |stage| libvirt_rebuild(&stage.lab),
        outcome: &[r"^volume k8s/.*vda.*\(new\)", r"^volume k8s/.*vdb.*\(kept\)"],
        ..PLAIN
    },
    Story {
        name: "libvirt-teardown",
        has_libvirt: true,
        prepare: |stage| libvirt_teardown(&stage.lab),
        destroys_guests: true,
        exit_code: 1,
        outcome: &[
            "!^(domain vm|network lan|pool k8s|volume k8s)",
            "^domain unlisted",
            "register .*: destroy LibvirtDomain/vm 1",
        ],
        ..PLAIN
    },
    Story {
        name: "rebuild-vm-elsewhere",
        rebuilds_guests: true,
        prepare: |stage| rebuild_vm(&stage.lab, "pve3"),
        outcome: &[r"guest 301: volume .*shared.*\(new\)", r#"guest 900000301: .*"destroys":1"#],
        ..PLAIN
    },
    Story {
        name: "rollback",
        failing_node: Some("202"),
        prepare: |stage| rollback(&stage.lab, "memory: 2GiB"),
        exit_code: 2,
        outcome: &[
            "guest 201: boots 3",
            "guest 202: boots 3",
            r#"!guest 20.: memory "(64|2048)""#,
            "most VMs down at once: 1",
        ],
        ..PLAIN
    },
    Story {
        name: "rollback-rebuild",
        failing_node: Some("202"),
        rebuilds_guests: true,
        prepare: |stage| rollback(&stage.lab, "memory: 1GiB, lifecycle: {generation: 1}"),
        exit_code: 2,
        outcome: &["guest 201: boots 3", "guest 202: boots 3", r"!guest 20.: volume .*disk.*\(new\)"],
        ..PLAIN
    },
    Story {
        name: "maintenance",
        prepare: |stage| maintenance(&stage.lab),
        outcome: &["guest 201: host \"pve3\"", "guest 201: boots 1", "guest 201: description .*home=pve2"],
        ..PLAIN
    },
    Story {
        name: "hand-over",
        prepare: |stage| hand_over(&stage.lab),
        outcome: &["commands: join lab-cp-2", "commands: found lab-cp-1", "commands: fetch lab-cp-1", "!out of order"],
        ..PLAIN
    },
    Story {
        name: "datacenter",
        prepare: |stage| datacenter(&stage.lab),
        outcome: &[
            "datacenter: users.kubernetes@pve.tokens.csi.privsep=0",
            "datacenter: firewalls.601.rules.1 .*source=.dc/k8s-nodes",
            "datacenter: sdn.subnets.*gateway=192.0.2.1",
            "datacenter: haRules.*resources=vm:601,vm:602",
            "SDN has changes pending: false",
        ],
        ..PLAIN
    },
    Story {
        name: "datacenter-teardown",
        prepare: |stage| datacenter_teardown(&stage.lab),
        outcome: &[
            "!datacenter: (sdn|clusterFirewall|roles|haRules|backupJobs|pools|storages.backups)",
            "!datacenter marks",
        ],
        ..PLAIN
    },
];

/// Drops the lines that hold any of these texts.
fn without(lab: &Lab, file: &str, texts: &[&str]) {
    let whole = std::fs::read_to_string(lab.dir().join(file)).unwrap();
    let kept = whole.split_inclusive('\n').filter(|line| !texts.iter().any(|text| line.contains(text)));
    lab.write(file, kept.collect::<String>());
}

fn k3s(lab: &Lab) {
    lab.copy("example-repo/k3s");
    without(lab, "cluster.yaml", &["k3s-cp-1:", "k3s-cp-3:"]);
    lab.edit("cluster.yaml", "count: 3", "count: 0");
}

fn talos(lab: &Lab) {
    lab.copy("example-repo/talos");
    let whole = std::fs::read_to_string(lab.dir().join("cluster.yaml")).unwrap();
    lab.write("cluster.yaml", whole.split_once("        talos-3:").unwrap().0);
    without(lab, "cluster.yaml", &["talos-1:"]);
    lab.edit("cluster.yaml", "[pve1, pve2, pve3]", "[pve2, pve3]");
}

fn containers(lab: &Lab) {
    lab.copy("example-repo/containers");
    lab.edit("cluster.yaml", "count: 2", "count: 0");
    lab.edit("cluster.yaml", "count: 3", "count: 1");
}

fn datacenter(lab: &Lab) {
    lab.copy("example-repo/datacenter");
    lab.edit("cluster.yaml", "count: 2", "count: 0");
    lab.edit("cluster.yaml", "count: 3", "count: 2");
}

/// All but the guests goes.
fn datacenter_teardown(lab: &Lab) {
    let guest = |name: &str, vmid: u32, more: &str| vm(name, vmid, &format!("ha: true, power: stopped, {more}"));
    lab.copy("example-repo/datacenter");
    lab.policy("");
    lab.edit("network.yaml", "{cluster: k8s}", "192.0.2.11");
    lab.write(
        "cluster.yaml",
        guest("one", 601, "pool: k8s, firewall: {rules: [{group: k8s-api}]}")
            + &manifest("ProxmoxPool", "k8s", "")
            + &manifest("ProxmoxHaRule", "home", "guests: {name: one}, hosts: [pve1]")
            + &manifest("ProxmoxStorage", "backups", "type: dir, path: /srv/backups, content: backup")
            + &manifest("ProxmoxBackupJob", "nightly", "guests: {name: one}, schedule: daily, storage: backups"),
    );
    lab.apply().exits(0);
    lab.write("access.yaml", "");
    lab.write("network.yaml", "");
    lab.write("cluster.yaml", guest("one", 601, ""));
    lab.policy("maxDeletes: 20, destroy: [ProxmoxUser/kubernetes, ProxmoxStorage/backups, ProxmoxBackupJob/nightly]");
}

fn rollout(lab: &Lab) {
    let template = "{kind: ProxmoxVM, spec: {clone: {from: debian-12-cloud}, memory: 1GiB}}";
    let group = "{name: cp, count: 2, first: {vmid: 201}, hosts: [pve2, pve3]}";
    lab.declare(manifest("Cluster", "lab", &format!("template: {template}, rollout: {{soak: 0s}}, groups: [{group}]")));
    lab.apply().exits(0);
    lab.edit("main.yaml", "memory: 1GiB", "memory: 2GiB");
}

/// The first node passes with the change. The second gets too little memory as well, and its agent never answers.
fn rollback(lab: &Lab, change: &str) {
    let template = "{kind: ProxmoxVM, spec: {clone: {from: debian-12-cloud}, memory: 1GiB}}";
    let group = "{name: cp, count: 2, first: {vmid: 201}, hosts: [pve2]}";
    let rollout = "{soak: 0s, timeout: 3s, health: [{agent: true}], onFailure: rollback}";
    lab.declare(manifest("Cluster", "lab", &format!("template: {template}, rollout: {rollout}, groups: [{group}]")));
    lab.apply().exits(0);
    lab.edit("main.yaml", "memory: 1GiB", change);
    lab.edit("main.yaml", "hosts:", "nodes: {lab-cp-2: {spec: {memory: 64MiB}}}, hosts:");
}

fn maintenance(lab: &Lab) {
    rollout(lab);
    lab.edit("main.yaml", "memory: 2GiB", "memory: 1GiB");
    lab.policy("maintenance: [pve2]");
}

/// Each command leaves a line, and says if the command before it has left none.
fn hand_over(lab: &Lab) {
    let script = r#"line="$0 $TRUEUP_NODE_NAME"
        [ -z "$1" ] || grep -q "^$1" commands.log || line="$line out of order"
        echo "$line" >>commands.log"#;
    lab.configure(|config| {
        for (name, after) in [("join", ""), ("found", "join lab-cp-2"), ("fetch", "found")] {
            config["commands"][name] = serde_json::json!({"run": ["sh", "-c", script, name, after]});
        }
    });
    let template = "{kind: ProxmoxVM, spec: {clone: {from: debian-12-cloud}, nics: {net0: {bridge: vmbr0}}}}";
    let group = "{name: cp, count: 2, first: {vmid: 201, address: 192.0.2.11/24}, hosts: [pve2]}";
    let commands = "lifecycle: {hooks: {created: [join]}}, bootstrap: [found, fetch]";
    lab.declare(manifest("Cluster", "lab", &format!("template: {template}, groups: [{group}], {commands}")));
}

fn raise_generation(lab: &Lab, manifests: String) {
    lab.declare(manifests);
    lab.apply().exits(0);
    lab.edit("main.yaml", "generation: 1", "generation: 2");
}

/// The template is on `pve2`. On any other host the rebuild needs a scratch guest.
fn rebuild_vm(lab: &Lab, host: &str) {
    let disks = "disks: {scsi0: {size: 8GiB, discard: true}, scsi1: {storage: local-lvm, size: 1GiB}}";
    raise_generation(lab, vm("db", 301, &format!("{disks}, lifecycle: {{generation: 1}}")).replace("pve1", host));
}

fn container(more: &str) -> String {
    let spec = "vmid: 400, host: pve3, osTemplate: {ref: alpine}, rootfs: {storage: local-lvm, size: 1GiB}";
    manifest("ProxmoxFile", "alpine", "content: vztmpl, storage: shared, url: 'https://images.test/alpine.tar.xz'")
        + &manifest("ProxmoxContainer", "ct", &format!("{spec}, nics: {{net0: {{bridge: vmbr0}}}}, {more}"))
}

fn rebuild_container(lab: &Lab) {
    raise_generation(lab, container("lifecycle: {generation: 1}"));
}

/// A VM with its record, a container with its template, a zone and a disk go. Another VM and another disk only leave.
fn teardown(lab: &Lab) {
    let named =
        |host: u8| format!("nics: {{net0: {{bridge: vmbr0, address: 192.0.2.{host}/24}}}}, dns: {{zone: lab.test}}");
    let disks = "disks: {scsi1: {storage: shared, size: 1GiB}, scsi2: {storage: local-lvm, size: 1GiB}}";
    lab.declare(
        zone("lab.test", "")
            + &zone("old.test", "records: [{name: www, type: A, value: 192.0.2.80}]")
            + &vm("web", 202, &named(22)).replace("pve1", "pve2")
            + &vm("db", 301, disks)
            + &vm("unlisted", 302, &named(32))
            + &container(""),
    );
    lab.apply().exits(0);
    lab.dns.api.replace("lab.test", "theirs.lab.test", "A", "192.0.2.201");
    lab.declare(zone("lab.test", "") + &vm("db", 301, ""));
    lab.policy(
        "destroy: [ProxmoxVM/web, ProxmoxVM/db/disks/scsi1, ProxmoxContainer/ct, ProxmoxFile/alpine, DnsZone/old.test]",
    );
}

fn libvirt(lab: &Lab) {
    let image = guest_image("tiny-guest");
    lab.copy("example-repo/libvirt");
    let url = "url: https://images.example.com/debian-12-genericcloud-amd64.qcow2";
    lab.edit("host.yaml", url, &format!("file: {}", image.display()));
    lab.edit("host.yaml", &"ba5e".repeat(16), &hex::encode(Sha256::digest(std::fs::read(image).unwrap())));
    for (old, new) in
        [("type: kvm", "type: qemu"), ("4GiB", "192MiB"), ("cores: 2", "cores: 1"), ("count: 1", "count: 0")]
    {
        lab.edit("cluster.yaml", old, new);
    }
}

/// A domain with two disks and a seed, and what it stands on.
fn libvirt_estate(more: &str) -> String {
    let devices = "disks: {vda: {pool: k8s, base: data}, vdb: {pool: k8s, size: 8MiB}}, nics: {net0: {network: lan}}";
    manifest("LibvirtPool", "k8s", "path: /var/lib/libvirt/k8s")
        + &manifest("LibvirtNetwork", "lan", "cidr: 198.51.100.0/24")
        + &manifest("LibvirtVolume", "data", "pool: k8s, size: 1MiB")
        + &stopped_domain("vm", &format!("{devices}, cloudInit: {{user: a}}, {more}"))
}

fn stopped_domain(name: &str, more: &str) -> String {
    manifest("LibvirtDomain", name, &format!("type: qemu, machine: pc, power: stopped, {more}"))
}

fn libvirt_rebuild(lab: &Lab) {
    raise_generation(lab, libvirt_estate("lifecycle: {generation: 1}"));
}

fn libvirt_teardown(lab: &Lab) {
    lab.declare(libvirt_estate("") + &stopped_domain("unlisted", ""));
    lab.apply().exits(0);
    lab.declare("");
    lab.policy("destroy: [LibvirtDomain/vm, LibvirtVolume/data, LibvirtNetwork/lan, LibvirtPool/k8s]");
}
