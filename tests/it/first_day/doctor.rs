//! `doctor`.

use crate::support::dns::Backend;
use crate::support::git::{Origin, PASSWORD};
use crate::support::lab::Lab;
use crate::support::{http, manifest, vm};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

const TOKEN: &str = "ops@pve!deploy";

type Acl = BTreeMap<String, BTreeSet<String>>;

fn grant(lab: &Lab, acl: &Acl) {
    let token = lab.cause("tokens", json!({"id": TOKEN, "acl": acl}))["token"].take();
    lab.configure(|config| config["providers"]["pve"]["token"] = token);
}

/// Does what `doctor`'s commands would do on a host, until it is content. Gives the number of rounds.
fn follow_advice(lab: &Lab, acl: &mut Acl) -> usize {
    let mut roles = BTreeMap::new();
    for round in 0..3 {
        grant(lab, acl);
        let run = lab.run(&["doctor"]);
        if run.code == 0 {
            return round;
        }
        for line in run.stdout.lines().filter(|line| line.trim_start().starts_with("pvesh ")) {
            let words = shlex::split(line).unwrap();
            let words: Vec<&str> = words.iter().map(String::as_str).collect();
            let ["create", path, "--id", id, "--map", map, "--description", description] = words[1..] else {
                panic!("no such command: {line}")
            };
            if lab.state()["usbMappings"][id].is_null() {
                assert_eq!(path, "/cluster/mapping/usb");
                lab.cause(&format!("mappings/usb/{id}"), json!({"map": [map], "description": description}));
            }
        }
        for line in run.stdout.lines().filter(|line| line.trim_start().starts_with("pveum ")) {
            let words = shlex::split(line).unwrap();
            match words.iter().map(String::as_str).collect::<Vec<_>>()[1..] {
                ["role", "add", role, "--privs", list] => drop(roles.insert(role.to_owned(), list.to_owned())),
                ["acl", "modify", path, "--roles", role, "--users", "ops@pve", "--tokens", TOKEN] => {
                    acl.entry(path.to_owned()).or_default().extend(roles[role].split(',').map(String::from));
                }
                _ => panic!("no such command: {line}"),
            }
        }
    }
    panic!("doctor is never content:\n{}", lab.run(&["doctor"]).all());
}

#[test]
fn the_examples_apply_with_exactly_what_doctor_asks_for() {
    for (example, version) in [("k3s", "9"), ("talos", "8"), ("containers", "9"), ("datacenter", "9")] {
        let (lab, mut acl) = (Lab::start(Backend::Simulated, &["--pve", version]), Acl::new());
        lab.copy(&format!("example-repo/{example}"));
        assert!(follow_advice(&lab, &mut acl) > 0);
        assert_eq!(lab.writes(), [""; 0]);
        lab.converge();
        assert_eq!(follow_advice(&lab, &mut acl), 0);
        let refused = lab.proxmox_requests().into_iter().filter(|request| request["status"] == 403);
        assert!(refused.into_iter().all(|request| request["path"] == "/cluster/status"), "{example}");
    }
}

#[test]
fn devices_pools_seeds_moves_rebuilds_and_destruction_each_add_what_they_take() {
    let (lab, mut acl) = (Lab::start(Backend::Simulated, &["--pve", "8"]), Acl::new());
    let host = &lab.sim["hosts"]["pve1"];
    let (pools, admin) =
        (format!("{}/api2/json/pools", host["url"].as_str().unwrap()), host["token"].as_str().unwrap());
    http::call("POST", &pools, &[("Authorization", &format!("PVEAPIToken={admin}"))], &json!({"poolid": "one"}));
    let mut settles = |manifests: String, policy: &str| {
        lab.declare(manifests);
        lab.policy(policy);
        assert!(follow_advice(&lab, &mut acl) > 0, "{policy}");
        lab.converge();
    };
    let bare = |more: &str| manifest("ProxmoxVM", "db", &format!("vmid: 204, host: pve1, power: stopped, {more}"));
    settles(bare(""), "");
    let devices = "pool: one, startup: {order: 1}, pci: {hostpci0: {mapping: gpu}}, options: {cpuunits: 200}, \
        nics: {net0: {bridge: vmbr0, vlan: 7}}, disks: {scsi0: {storage: local-lvm, size: 1G}}, bootOrder: scsi0";
    settles(bare(devices), "");
    let moved = bare(devices).replace("pve1", "pve3");
    settles(moved.clone(), "");
    settles(moved.clone() + &vm("app", 205, "cloudInit: {userData: x}"), "");
    let published = "ha: true, nics: {net0: {address: dhcp}}, dns: {zone: lab.test}";
    let rest = moved + &crate::support::zone("lab.test", "") + &vm("web", 206, published);
    settles(rest.clone() + &vm("app", 205, "cloudInit: {userData: x}"), "");

    acl.clear();
    let old_disk = lab.guest(205)["disks"]["scsi0"].take();
    lab.declare(rest + &vm("app", 205, "cloudInit: {userData: x}, lifecycle: {generation: 1}"));
    follow_advice(&lab, &mut acl);
    lab.converge();
    assert_ne!(lab.guest(205)["disks"]["scsi0"], old_disk);

    acl.clear();
    lab.declare("");
    lab.policy("destroy: [ProxmoxVM/app, ProxmoxVM/db, ProxmoxVM/web, DnsZone/lab.test]");
    follow_advice(&lab, &mut acl);
    lab.apply().exits(0);
    assert!([204, 205, 206].iter().all(|vmid| lab.guest(*vmid).is_null()));
}

/// Each change is made with a token that has only what `doctor` asks for just then.
#[test]
fn what_is_left_or_removed_is_asked_for_too() {
    let lab = Lab::new();
    for pool in ["one", "two"] {
        crate::support::action::proxmox(&lab, "POST", "/pools", json!({"poolid": pool}));
    }
    let settles = |manifests: String, policy: &str| {
        lab.declare(manifests);
        lab.policy(policy);
        follow_advice(&lab, &mut Acl::new());
        lab.converge().omits("lacks");
    };
    let disk = "{storage: local-lvm, size: 1G}";
    let base =
        manifest("ProxmoxVM", "base", &format!("vmid: 8000, host: pve2, template: true, disks: {{scsi0: {disk}}}"));
    let db = |more: &str| {
        base.clone()
            + &manifest(
                "ProxmoxVM",
                "db",
                &format!("vmid: 204, host: pve1, power: stopped, clone: {{from: base}}, {more}"),
            )
    };
    let devices = "cpu: {cores: 2}, startup: {order: 1}, nics: {net0: {bridge: vmbr0}}, usb: {usb0: {mapping: dongle}}";
    settles(db(&format!("{devices}, cdroms: {{ide0: empty}}, ha: true")), "");
    for more in ["", "pool: one", "pool: two", ""] {
        settles(db(more), "");
    }
    settles(db("disks: {scsi1: {storage: shared, size: 1G}}"), "");
    settles(db(""), "destroy: [ProxmoxVM/db/disks/scsi1]");
    assert!(lab.guest(204)["disks"]["scsi1"].is_null() && lab.guest(204)["pool"].is_null());
}

#[test]
fn no_privilege_for_writing_is_asked_for_in_vain() {
    let spec = "memory: 1G, cpu: {cores: 2}, cloudInit: {user: ops}, disks: {scsi0: {size: 4G}}";
    let (lab, mut acl) = (Lab::new(), Acl::new());
    lab.declare(vm("db", 204, spec));
    follow_advice(&lab, &mut acl);
    let all = acl.iter().flat_map(|(path, privileges)| privileges.iter().map(move |privilege| (path, privilege)));
    // Without its register, trueup still creates guests.
    assert!(
        acl["/mapping/usb/trueup-lab"].contains("Mapping.Modify") && !acl["/mapping/usb"].contains("Mapping.Modify")
    );
    let for_writing: Vec<_> =
        all.filter(|(_, privilege)| !privilege.ends_with(".Audit") && !privilege.starts_with("Mapping.")).collect();
    assert_eq!(for_writing.len(), 11, "{acl:?}");
    // Proxmox wants this one only to replace the cloud-init drive, which this template has already.
    for (vmid, (path, privilege)) in (300..).zip(for_writing.into_iter().filter(|(_, it)| *it != "VM.Config.CDROM")) {
        let mut less = acl.clone();
        less.get_mut(path).unwrap().remove(privilege);
        grant(&lab, &less);
        lab.declare(vm(&format!("db{vmid}"), vmid, spec));
        lab.run(&["doctor"]).exits(2).says("lacks 1 privilege").says(&format!("{path}: {privilege}\n"));
        lab.apply().exits(2).says(privilege);
    }
}

#[test]
fn an_untrusted_certificate_is_shown_and_gets_no_credentials() {
    let lab = Lab::new();
    let fingerprint = lab.sim["hosts"]["pve1"]["fingerprint"].as_str().unwrap();
    lab.run(&["doctor"]).exits(0).says(fingerprint).says("is Proxmox VE 9").says("3 of 3 hosts online");
    let requests = lab.proxmox_requests().len();
    lab.configure(|config| config["providers"]["pve"]["fingerprint"] = json!("00".repeat(32)));
    lab.run(&["doctor"]).exits(2).says(&format!("set `fingerprint: \"{fingerprint}\"`")).says("is PowerDNS 4.7");
    assert_eq!(lab.proxmox_requests().len(), requests);
}

#[test]
fn one_run_finds_every_kind_of_trouble() {
    let lab = Lab::new();
    lab.declare(vm("db", 99, ""));
    lab.configure(|config| {
        config["providers"]["pve"]["rootPassword"] = json!("canary");
        config["providers"]["dns"]["apiKey"] = json!("canary");
        config["secrets"]["gone"] = json!({"env": "UNSET"});
        config["ageKeys"] = json!("canary");
        config["source"] = json!({"url": "nowhere.git"});
        config["commands"] = json!({"good": {"run": ["sh"]}, "plain-file": {"run": ["./config.yaml"]}});
        config["providers"]["k8s"] = json!({"type": "kubernetes", "kubeconfig": "not-yet"});
    });
    let found = lab.run(&["doctor", "-o", "json"]).exits(2).omits("canary").says("/bin/sh").says("1 warning").json();
    let findings = found["sections"].as_array().unwrap().iter().flat_map(|part| part["findings"].as_array().unwrap());
    let failed: Vec<&Value> = findings.filter(|it| it["grade"] == "failed").map(|it| &it["check"]).collect();
    assert_eq!(
        json!(failed),
        json!(["secrets", "age keys", "command", "manifests", "project", "fetch", "root@pam", "reach"])
    );
}

#[test]
fn git_is_tried_with_the_daemons_credentials_and_left_as_it_was() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, ""));
    let origin = Origin::of(&lab);
    let server = origin.serve(false);
    let doctor = |source: Value| {
        lab.configure(|config| config["source"] = source);
        // From outside the project, so that the manifests come from Git.
        crate::support::lab::Run::of(lab.command(&["doctor"]).current_dir(lab.root.path())).omits(PASSWORD)
    };
    let good = json!({"url": server.url, "username": "bot", "password": PASSWORD});
    doctor(good.clone()).exits(0).says("lets these credentials push").says("lab is valid, with 1 resource");
    assert_eq!(origin.in_work_tree(&["ls-remote", "--heads", origin.path.to_str().unwrap()]).lines().count(), 1);
    doctor(json!({"url": server.url, "username": "bot", "password": "x"})).exits(2).says("accepted no credentials");
    doctor(json!({"url": origin.path, "branch": "master"})).exits(2).says("no branch `master`");
    doctor(json!({"url": origin.path})).exits(0);
    crate::support::process::succeed(crate::support::git::git(&origin.path).args([
        "config",
        "http.receivepack",
        "false",
    ]));
    doctor(good).exits(2).says("`status.enabled: false`");
}

#[test]
#[ignore = "needs libvirtd and pdns_server"]
fn real_servers_tell_their_versions() {
    let lab = Lab::start(Backend::SQLITE, &[]).with_libvirt(&[]);
    let version = lab.kvm().virsh("--version");
    lab.run(&["doctor"]).exits(0).says(&format!("is libvirt {}", version.trim())).says("is PowerDNS 4.");
}
