//! Whatever trueup can create, it can import: random manifests are applied, released and imported into a new project.
//!
//! `TRUEUP_SEED` picks other estates.

use super::{KEY, adoptions, leave, list, specs, text};
use crate::support::dns::Backend;
use crate::support::lab::Lab;
use fastrand::Rng;
use serde_json::{Value, json};

/// What no server shows, and what import leaves to people.
const UNSEEN: [&str; 3] = ["osTemplate", "clone", "power"];
const TEXTS: [&str; 9] =
    ["yes", "1e3", "a: b # c", "say \"hi\" \\ 'there'", "two\n\n  lines", "{{ x }}", "ünï ✓", "* <b>&", "0755"];

/// Each key with the values that it may take. None is a default, so each must come back.
fn some_of(rng: &mut Rng, mut spec: Value, choices: Value) -> Value {
    for (key, values) in choices.as_object().unwrap() {
        if rng.bool() {
            let place = key.split('.').fold(&mut spec, |place, step| &mut place[step]);
            *place = rng.choice(values.as_array().unwrap()).unwrap().clone();
        }
    }
    spec
}

fn document(kind: &str, name: &str, spec: Value) -> String {
    format!("---\n{}\n", json!({"apiVersion": "trueup/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}))
}

fn link(rng: &mut Rng, number: u32, slot: u32) -> Value {
    let mut link = json!({"bridge": "vmbr0", "mac": format!("02:00:00:00:{slot:02}:{number:02}")});
    if rng.bool() {
        let host = 10 + number * 2 + slot;
        link["address"] = json!([format!("192.0.2.{host}/24"), format!("2001:db8::{host}/64")]);
        link["gateway"] = json!("192.0.2.1");
    }
    some_of(rng, link, json!({"vlan": [7, 4094], "mtu": [1400], "firewall": [true]}))
}

fn guest(rng: &mut Rng, number: u32) -> Value {
    let spec = json!({"vmid": 100 + number, "host": rng.choice(["pve1", "pve2", "pve3"]), "nics": {"net0": link(rng, number, 0)}});
    let choices = json!({
        "description": TEXTS, "tags": [["a"], ["1", "no", "x-y"]], "onBoot": [true], "protection": [true],
        "power": ["running", "stopped"], "memory": ["1GiB", "1500MiB"], "startup.order": [0, 3], "startup.up": ["90s"],
        "startup.down": ["5s"], "cpu.cores": [2, 6], "cpu.limit": [1], "nics.net1": [link(rng, number, 1)], "options.cpuunits": [50],
    });
    some_of(rng, spec, choices)
}

fn vm(rng: &mut Rng, number: u32) -> String {
    let disk = |rng: &mut Rng| {
        let choices =
            json!({"discard": [true], "ioThread": [true], "cache": ["writeback", "unsafe"], "backup": [false]});
        let spec =
            json!({"storage": rng.choice(["local-lvm", "shared"]), "size": rng.choice(["4GiB", "4100MiB", "10GiB"])});
        some_of(rng, spec, choices)
    };
    let mut spec = guest(rng, number);
    spec["disks"]["scsi0"] = disk(rng);
    let choices = json!({
        "clone": [{"from": "debian-12-cloud"}], "disks.virtio10": [disk(rng)], "disks.scsi0.ssd": [true], "osType": ["l26", "win11"],
        "bios": ["ovmf"], "efiDisk": [{"storage": "shared"}, {"storage": "local-lvm", "type": "2m"}, {"storage": "shared", "preEnrolledKeys": true}],
        "tpm": [{"storage": "local-lvm"}, {"storage": "local-lvm", "version": "v1.2"}], "machine": ["pc-q35-8.1"], "cpu.sockets": [2],
        "cpu.type": ["host", "x86-64-v2-AES"], "cpu.numa": [true], "balloon": [{"enabled": false}, {"minimum": "256MiB"}],
        "agent.enabled": [true], "agent.trim": [true], "scsiController": ["virtio-scsi-single"], "nics.net0.model": ["e1000"],
        "cdroms.sata1": ["empty"], "serials.serial0": ["socket"], "pci.hostpci0": [{"mapping": "gpu", "romBar": false}],
        "usb.usb0": [{"mapping": "dongle", "usb3": true}], "bootOrder": [["net0", "scsi0"]], "cloudInit.user": ["ops"],
        "cloudInit.sshKeys": [[KEY]], "cloudInit.nameservers": [["192.0.2.53", "2001:db8::53"]], "cloudInit.searchDomains": [["lab.test"]],
        "cloudInit.upgrade": [false], "options.vga": ["qxl,memory=32"], "options.tablet": [0], "options.keyboard": ["no"],
    });
    document("ProxmoxVM", &format!("vm{number}"), some_of(rng, spec, choices))
}

fn container(rng: &mut Rng, number: u32) -> String {
    let mut spec = guest(rng, number);
    spec["osTemplate"] = json!({"volume": "shared:vztmpl/alpine.tar.xz"});
    spec["rootfs"] = json!({"storage": "local-lvm", "size": "2GiB"});
    let mount = some_of(
        rng,
        json!({"path": "/srv/a b", "storage": "shared", "size": "1GiB"}),
        json!({"backup": [true], "readOnly": [true]}),
    );
    let choices = json!({
        "swap": ["0", "2GiB"], "mounts.mp0": [mount], "nics.net0.name": ["lan"], "nameservers": [["192.0.2.53"]],
        "searchDomains": [["a.test", "b.test"]], "features.nesting": [true], "features.keyctl": [true], "features.mount": [["nfs", "cifs"]],
        "unprivileged": [false], "bindMounts.mp3": [{"hostPath": "/srv/share", "path": "/share"}], "options.timezone": ["UTC"],
    });
    document("ProxmoxContainer", &format!("ct{number}"), some_of(rng, spec, choices))
}

fn zone(rng: &mut Rng, number: u32) -> String {
    let long = "k".repeat(300);
    let choices = json!({
        "A": [["192.0.2.1"], ["192.0.2.1", "192.0.2.2"]], "AAAA": [["2001:db8::1"]], "MX": [["0 ."], ["10 mail.example.test."]],
        "TXT": [TEXTS, [long], [""]], "SRV": [["0 5 443 api.example.test."]], "CAA": [["0 issue \"ca.test; a=b\""]], "PTR": [["a.test."]],
        "SSHFP": [[format!("4 2 {}", "1e".repeat(32))]], "TLSA": [[format!("3 1 1 {}", "12".repeat(32))]],
        "NAPTR": [["1 2 \"s\" \"SIP+D2U\" \"\" _sip._udp.a.test."]], "HTTPS": [["1 . alpn=h2,h3 port=8443"]], "URI": [["1 1 \"https://a.test/\""]],
    });
    let mut records = vec![json!({"name": "alias", "type": "CNAME", "values": ["www.example.test."]})];
    for name in ["@", "*.apps", "1", "no", &format!("twice.z{number}.test.z{number}.test.")] {
        for (rtype, values) in some_of(rng, json!({}), choices.clone()).as_object().unwrap() {
            records.push(some_of(
                rng,
                json!({"name": name, "type": rtype, "values": values}),
                json!({"ttl": [0, 60, 60]}),
            ));
        }
    }
    let spec = json!({"nameservers": ["ns1.lab.test.", "ns2.lab.test."], "records": records});
    let choices = json!({
        "kind": ["primary"], "dnssec": [true], "soa.primary": ["hidden.lab.test."], "soa.contact": ["first.last@lab.test"],
        "soa.refresh": [600], "soa.retry": [60], "soa.expire": [86400], "soa.minimum": [30], "soa.ttl": [90],
    });
    document("DnsZone", &format!("z{number}.test"), some_of(rng, spec, choices))
}

fn libvirt(rng: &mut Rng, number: u32) -> String {
    let (pool, network) = (format!("pool{number}"), format!("net{number}"));
    let pool_spec = some_of(rng, json!({"path": format!("/var/lib/libvirt/{pool}")}), json!({"autostart": [false]}));
    let at = |host: u32| format!("198.51.100.{}", number * 32 + host);
    let choices = json!({
        "mode": ["route", "isolated"], "bridge": [format!("lab{number}")], "domain": ["lan.test"], "autostart": [false],
        "dhcpRange": [{"start": at(10), "end": at(20)}], "reservations.db": [{"mac": "52:54:00:00:00:01", "address": at(5)}],
    });
    let network_spec = some_of(rng, json!({"cidr": format!("{}/27", at(0))}), choices);
    let volume = some_of(rng, json!({"pool": pool, "size": "3MiB"}), json!({"format": ["raw"]}));
    let disk = |rng: &mut Rng| {
        some_of(rng, json!({"pool": pool, "size": "2MiB"}), json!({"format": ["raw"], "discard": [true]}))
    };
    let spec = json!({
        "type": "qemu", "power": "stopped", "disks": {"vda": disk(rng)},
        "nics": {"net0": {"network": network, "mac": format!("52:54:00:00:01:{number:02}")}},
    });
    let choices = json!({
        "description": TEXTS, "onBoot": [true], "cpu.cores": [3], "cpu.type": ["Nehalem"], "memory": ["200MiB"], "machine": ["pc"],
        "bios": ["ovmf"], "consoles": [[], ["serial", "virtio"]], "graphics": ["vnc"], "agent.enabled": [true], "disks.sdb": [disk(rng)],
        "nics.net0.model": ["e1000"], "nics.net4": [{"bridge": "br0", "mac": format!("52:54:00:00:02:{number:02}")}], "bootOrder": [["net0", "vda"]],
    });
    document("LibvirtPool", &pool, pool_spec)
        + &document("LibvirtNetwork", &network, network_spec)
        + &document("LibvirtVolume", &format!("spare{number}"), volume)
        + &document("LibvirtDomain", &format!("dom{number}"), some_of(rng, spec, choices))
}

#[track_caller]
fn assert_holds(copy: &Value, original: &Value, path: &str) {
    match original.as_object() {
        Some(keys) => {
            for (key, value) in keys.iter().filter(|(key, _)| !UNSEEN.contains(&key.as_str()) && *key != "records") {
                assert_holds(&copy[key], value, &format!("{path}.{key}"));
            }
        }
        None => assert_eq!(copy, original, "{path}"),
    }
}

fn round_trip(lab: &Lab, seed: u64, generate: impl Fn(&mut Rng) -> String) {
    let seed = seed + std::env::var("TRUEUP_SEED").map_or(0, |seed| seed.parse::<u64>().unwrap() * 10);
    eprintln!("seed {seed}");
    lab.declare(generate(&mut Rng::with_seed(seed)));
    lab.apply().exits(0);
    let original = specs(lab, ".");
    let plan = lab.run(&["plan", "-o", "json"]).exits(0).json();
    leave(lab);

    let report = lab.run(&["import", "../copy", "-o", "json"]).exits(0).json();
    assert_eq!(report["omissions"], json!([]));
    let adopted = adoptions(lab, "../copy");
    for resource in list(&plan["resources"]) {
        assert!(adopted.iter().any(|id| id == text(&resource["id"])), "{} is missing", resource["id"]);
    }
    assert_holds(&specs(lab, "../copy"), &original, "");
    lab.run(&["apply", "../copy", "--yes"]).exits(0);
    lab.run(&["plan", "../copy"]).exits(0).says("Nothing to do");
}

#[test]
fn any_guests_and_zones_come_back_as_they_were_declared() {
    for (seed, version) in [(1, "8"), (2, "9")] {
        let lab = Lab::start(Backend::Simulated, &["--pve", version]);
        lab.cause("volumes", json!({"volid": "shared:vztmpl/alpine.tar.xz", "size": 1024}));
        let allowed = json!(["bindMounts", "containerFeatures", "privilegedContainers", "storage", "mappings"]);
        lab.configure(|config| config["providers"]["pve"]["allow"] = allowed);
        round_trip(&lab, seed, |rng| {
            (0..24).map(|number| [vm, vm, container, zone][number as usize % 4](rng, number)).collect()
        });
    }
}

#[test]
#[ignore = "needs libvirt and PowerDNS"]
fn any_libvirt_host_and_real_zones_come_back_as_they_were_declared() {
    let lab = Lab::start(Backend::LMDB, &["--standalone"]).with_libvirt(&[]);
    round_trip(&lab, 3, |rng| (0..5).map(|number| libvirt(rng, number) + &zone(rng, number)).collect());
}
