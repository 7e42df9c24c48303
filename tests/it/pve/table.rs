//! A table of transitions that knows Proxmox only through its API, and so runs against a real cluster too.

use super::{KEY, api};
use crate::support::dns::Backend;
use crate::support::lab::{Lab, Project};
use crate::support::manifest;
use serde_json::{Value, json};
use std::io::Write;
use std::process::{Command, Stdio};

struct Site {
    vmids: [u32; 2],
    host: String,
    storage: String,
    bridge: String,
    /// Without one, containers are left out.
    os_template: Option<String>,
}

/// A spec, and for some keys of the configuration a part of the value. An empty part means that the key is unset.
type Row = (String, Vec<(&'static str, &'static str)>);

fn vm_rows(Site { storage, bridge, .. }: &Site) -> Vec<Row> {
    let base = |disk: &str, more: &str| {
        format!(
            "disks: {{scsi0: {{storage: {storage}, {disk}}}}}, nics: {{net0: {{bridge: {bridge}}}}}, power: stopped, {more}"
        )
    };
    let firmware = format!("bios: ovmf, efiDisk: {{storage: {storage}}}, tpm: {{storage: {storage}}}");
    let settings = format!(
        "{firmware}, machine: q35, memory: 1GiB, balloon: {{minimum: 512}}, cpu: {{cores: 2, numa: true, limit: 1}}, serials: {{serial0: socket}},
         cdroms: {{ide0: empty}}, bootOrder: [scsi0], startup: {{order: 2, up: 1m}}, tags: [b, A], description: 'a=b; c&d',
         options: {{vga: 'serial0,memory=16', tablet: false, cpuunits: 200}}, cloudInit: {{user: ops, sshKeys: ['{KEY} a:b']}}"
    );
    vec![
        (base("size: 1GiB", ""), vec![("scsi0", "size=1G")]),
        (
            base("size: 2GiB, discard: true", &settings),
            vec![
                ("scsi0", "size=2G"),
                ("scsi0", "discard=on"),
                ("efidisk0", "efitype=4m"),
                ("tpmstate0", "v2.0"),
                ("machine", "q35"),
                ("balloon", "512"),
                ("numa", "1"),
                ("serial0", "socket"),
                ("ide0", "none"),
                ("ide2", "cloudinit"),
                ("startup", "up=60"),
                ("vga", "serial0"),
                ("tablet", "0"),
                ("cpuunits", "200"),
                ("tags", "a;b"),
                ("ciuser", "ops"),
            ],
        ),
        (
            base("size: 2GiB", &format!("{firmware}, balloon: {{enabled: false}}, options: {{memory: 768}}")),
            vec![
                ("balloon", "0"),
                ("memory", "768"),
                ("ide0", ""),
                ("serial0", ""),
                ("vga", ""),
                ("startup", ""),
                ("machine", ""),
            ],
        ),
        (
            base("size: 2GiB", &firmware).replace("stopped", "running"),
            vec![("balloon", ""), ("memory", ""), ("unused0", "")],
        ),
    ]
}

fn container_rows(Site { storage, bridge, .. }: &Site, template: &str) -> Vec<Row> {
    let base = |size: u32, nic: &str, more: &str| {
        format!(
            "osTemplate: {{volume: '{template}'}}, rootfs: {{storage: {storage}, size: {size}GiB}}, sshKeys: ['{KEY}'],
             nics: {{net0: {{bridge: {bridge}, {nic}}}}}, power: stopped, {more}"
        )
    };
    let mount = format!("mounts: {{mp0: {{path: /srv/my data, storage: {storage}, size: 1GiB, backup: true}}}}");
    let settings = format!(
        "{mount}, hostname: ct.lab.test, memory: 256, swap: 0, cpu: {{cores: 1}}, features: {{nesting: true, keyctl: false}},
         nameservers: [192.0.2.53], searchDomains: [lab.test], description: notes, startup: {{order: 1}}"
    );
    vec![
        (base(2, "", ""), vec![("unprivileged", "1"), ("net0", "name=eth0"), ("features", "")]),
        (
            base(3, "vlan: 5, address: [192.0.2.5/24, '2001:db8::5/64'], gateway: 192.0.2.1", &settings),
            vec![
                ("rootfs", "size=3G"),
                ("mp0", "mp=/srv/my data"),
                ("hostname", "ct.lab.test"),
                ("memory", "256"),
                ("swap", "0"),
                ("features", "nesting=1"),
                ("net0", "tag=5"),
                ("net0", "ip6=2001:db8::5/64"),
                ("net0", "gw=192.0.2.1"),
                ("nameserver", "192.0.2.53"),
            ],
        ),
        (
            base(3, "", &mount),
            vec![("memory", "512"), ("swap", "512"), ("features", ""), ("cores", ""), ("nameserver", "")],
        ),
    ]
}

/// `read` is a GET by other means than trueup's. Only guests that trueup made in this run are changed.
fn run(project: &Project, site: &Site, read: &dyn Fn(&str) -> Value) {
    let name = format!("table-{}", fastrand::u32(..));
    let policy = |spec: &str| project.write("trueup.yaml", manifest("Project", &name, spec));
    let containers = site.os_template.as_ref().map(|template| container_rows(site, template));
    let tables = [("ProxmoxVM", "qemu", Some(vm_rows(site))), ("ProxmoxContainer", "lxc", containers)];
    for ((kind, path, rows), vmid) in tables.into_iter().zip(site.vmids) {
        let Some(rows) = rows else { continue };
        policy("");
        for (spec, expected) in rows {
            let head = format!("vmid: {vmid}, host: {}, lifecycle: {{stopOnDestroy: true}}", site.host);
            project.declare(manifest(kind, "table", &format!("{head}, {spec}")));
            project.run(&["apply", "--yes"]).exits(0);
            let config = read(&format!("/nodes/{}/{path}/{vmid}/config", site.host));
            for (key, part) in expected {
                let value = config.get(key).map(Value::to_string);
                assert!(
                    value.as_ref().map_or(part.is_empty(), |value| !part.is_empty() && value.contains(part)),
                    "{key}: {value:?}, not `{part}`"
                );
            }
            project.run(&["plan"]).exits(0).says("Nothing to do");
        }
        project.declare("");
        policy(&format!("destroy: [{kind}/table]"));
        project.run(&["apply", "--yes"]).exits(0);
        assert!(read("/cluster/resources?type=vm").as_array().unwrap().iter().all(|guest| guest["vmid"] != vmid));
    }
}

#[test]
fn on_the_simulator() {
    for version in ["8", "9"] {
        let lab = Lab::start(Backend::Simulated, &["--pve", version]);
        let template = "local:vztmpl/alpine.tar.xz";
        lab.cause("volumes", json!({"volid": template, "size": 1024}));
        let site = Site {
            vmids: [700, 701],
            host: "pve1".into(),
            storage: "local-lvm".into(),
            bridge: "vmbr0".into(),
            os_template: Some(template.into()),
        };
        run(&lab, &site, &|path| api(&lab, "GET", path, Value::Null));
    }
}

#[test]
#[ignore = "needs curl, and a Proxmox cluster for testing; see docs/dev/testing.md"]
fn on_a_real_cluster_on_request() {
    let optional = |name: &str| std::env::var(format!("TRUEUP_PVE_{name}")).ok();
    let setting = |name: &str| optional(name).unwrap_or_else(|| panic!("set TRUEUP_PVE_{name}"));
    let (url, token, ca) = (setting("URL"), setting("TOKEN"), std::path::absolute(setting("CA")).unwrap());
    let ends: Vec<u32> = setting("VMIDS").split('-').filter_map(|end| end.trim().parse().ok()).collect();
    assert!(ends.len() == 2 && ends[0] < ends[1], "TRUEUP_PVE_VMIDS is a range of spare ids, as in 9900-9909");
    let site = Site {
        vmids: [ends[0], ends[0] + 1],
        host: setting("HOST"),
        storage: optional("STORAGE").unwrap_or("local-lvm".into()),
        bridge: optional("BRIDGE").unwrap_or("vmbr0".into()),
        os_template: optional("OS_TEMPLATE"),
    };
    let project = Project::new();
    let config = json!({"providers": {"pve": {"type": "proxmox", "url": url, "token": token, "caFile": ca}}});
    std::fs::write(project.root.path().join("config.yaml"), config.to_string()).unwrap();
    run(&project, &site, &|path| {
        let mut curl = Command::new("curl");
        curl.args(["-fsS", "--noproxy", "*", "-m", "60", "-H", "@-", "--cacert"])
            .arg(&ca)
            .arg(format!("{url}/api2/json{path}"));
        let mut curl = curl.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        writeln!(curl.stdin.take().unwrap(), "Authorization: PVEAPIToken={token}").unwrap();
        serde_json::from_slice::<Value>(&curl.wait_with_output().unwrap().stdout).unwrap()["data"].take()
    });
}
