//! A messy estate that trueup never saw is imported, adopted and released, and compared with what it was.

use super::{KEY, adoptions, imported, leave, list, specs, text};
use crate::support::dns::Backend;
use crate::support::lab::Lab;
use crate::support::register::METADATA_PREFIX;
use crate::support::{datacenter, register};
use crate::support::{http, until};
use serde_json::{Value, json};
use std::collections::BTreeMap;

fn pve(lab: &Lab, method: &str, path: &str, body: Value) {
    let host = &lab.sim["hosts"]["pve1"];
    let token = format!("PVEAPIToken={}", text(&host["token"]));
    http::call(method, &format!("{}/api2/json{path}", text(&host["url"])), &[("Authorization", &token)], &body);
    until("the tasks", || list(&lab.control("GET", "tasks", Value::Null)).all(|task| !task["exitstatus"].is_null()));
}

fn build_proxmox(lab: &Lab) {
    for volid in ["shared:vztmpl/alpine.tar.xz", "shared:iso/rescue.iso"] {
        lab.cause("volumes", json!({"volid": volid, "size": 1024}));
    }
    pve(lab, "POST", "/pools", json!({"poolid": "prod"}));
    pve(lab, "POST", "/nodes/pve2/qemu/9000/clone", json!({"newid": 100, "name": "web", "pool": "prod"}));
    let keys = KEY.replace(' ', "%20");
    let web = json!({
        "memory": 4096, "cores": 2, "cpu": "host,flags=+aes", "tags": "Prod;web", "onboot": 1, "ciuser": "ops", "cipassword": "canary-password",
        "sshkeys": keys, "ipconfig0": "ip=192.0.2.10/24,gw=192.0.2.1", "description": "# Shop\n\nAsk \"ops\": first", "tablet": 1,
        "net0": "virtio=BC:24:11:00:01:00,bridge=vmbr0,tag=20,rate=10",
    });
    pve(lab, "PUT", "/nodes/pve2/qemu/100/config", web);
    let twin = json!({
        "vmid": 101, "name": "web", "net0": "e1000=BC:24:11:00:01:00,bridge=vmbr0", "ide2": "shared:iso/rescue.iso,media=cdrom",
        "sata0": "local-lvm:8,aio=native", "sata1": "local-lvm:1", "cpulimit": 1.5, "vga": "qxl", "ciuser": "idle",
    });
    pve(lab, "POST", "/nodes/pve1/qemu", twin);
    pve(lab, "PUT", "/nodes/pve1/qemu/101/config", json!({"delete": "sata1", "boot": "cdn", "bootdisk": "sata0"}));
    let windows = json!({"vmid": 102, "name": "WIN-DC01", "ostype": "win11", "bios": "ovmf", "efidisk0": "shared:1", "memory": 2048, "sata0": "shared:32"});
    pve(lab, "POST", "/nodes/pve3/qemu", windows);
    pve(lab, "POST", "/nodes/pve1/qemu", json!({"vmid": 103}));
    lab.edit_guest(103, json!({"args": "-no-hpet", "scsi1": "/dev/disk/by-id/ata-X,size=1T"}));
    let container = json!({
        "vmid": 200, "hostname": "Cache", "ostemplate": "shared:vztmpl/alpine.tar.xz", "unprivileged": 1, "rootfs": "local-lvm:2",
        "mp0": "shared:1,mp=/var/cache,backup=1", "net0": "name=eth0,bridge=vmbr0,ip=dhcp,hwaddr=BC:24:11:00:02:00", "features": "nesting=1",
    });
    pve(lab, "POST", "/nodes/pve1/lxc", container);
    lab.edit_guest(200, json!({"mp1": "/srv/media,mp=/media"}));
    let privileged = json!({"vmid": 201, "hostname": "nas", "ostemplate": "shared:vztmpl/alpine.tar.xz", "unprivileged": 1, "rootfs": "local-lvm:2"});
    pve(lab, "POST", "/nodes/pve1/lxc", privileged);
    lab.edit_guest(201, json!({"unprivileged": null}));
    for guest in ["pve2/qemu/100", "pve3/qemu/102", "pve1/lxc/200"] {
        pve(lab, "POST", &format!("/nodes/{guest}/status/start"), json!({}));
    }
    pve(lab, "PUT", "/nodes/pve3/qemu/102/config", json!({"memory": 8192, "sata2": "shared:1"}));
}

fn build_dns(lab: &Lab) {
    let api = &lab.dns.api;
    api.call("POST", "/zones", &json!({"name": "shop.test.", "kind": "Master", "dnssec": true, "account": "billing", "nameservers": ["ns1.lab.test."]}));
    // As if it had been transferred.
    api.create_zone("copy.test");
    api.call("PUT", "/zones/copy.test.", &json!({"kind": "Slave", "masters": ["127.0.0.1:5300"]}));
    api.create_zone("0/26.2.0.192.in-addr.arpa");
    let split = format!("\"v=DKIM1; p={}\" \"tail\"", "k".repeat(100));
    let sets: [(&str, &str, u32, &[&str]); 9] = [
        ("", "MX", 300, &["10 Mail.shop.test.", "20 mx.example.test."]),
        ("WWW.", "A", 300, &["192.0.2.10", "192.0.2.11"]),
        ("*.apps.", "CNAME", 60, &["www.shop.test."]),
        ("s1._domainkey.", "TXT", 300, &[&split]),
        ("odd.", "TXT", 300, &["\"say \\\"no\\\" \\195\\169\""]),
        ("bytes.", "TXT", 300, &["\"\\255\""]),
        ("office.", "HINFO", 300, &["\"PC\" \"Linux\""]),
        ("_acme-challenge.", "TXT", 10, &["\"token\""]),
        ("sub.", "NS", 86400, &["ns.example.test."]),
    ];
    for (name, rtype, ttl, values) in sets {
        let records: Vec<_> = values.iter().map(|value| json!({"content": value})).collect();
        let comments = json!([{"content": "ticket 7", "account": "ops"}]);
        let name = format!("{name}shop.test.");
        api.patch("shop.test", json!({"name": name, "type": rtype, "ttl": ttl, "changetype": "REPLACE", "records": records, "comments": comments}));
    }
    let records = json!([{"content": "192.0.2.20"}, {"content": "192.0.2.21", "disabled": true}]);
    api.patch(
        "shop.test",
        json!({"name": "old.shop.test.", "type": "A", "ttl": 300, "changetype": "REPLACE", "records": records}),
    );
}

fn build_libvirt(lab: &Lab) {
    let kvm = lab.kvm();
    kvm.virsh(
        "pool-define-as Images dir --target /var/lib/libvirt/images; pool-start Images --build; \
         pool-define-as idle dir --target /var/lib/libvirt/idle; vol-create-as Images base.qcow2 8M --format qcow2; \
         vol-create-as Images db.qcow2 8M --format qcow2 --backing-vol base.qcow2 --backing-vol-format qcow2; \
         vol-create-as Images data.img 3M; vol-create-as Images old.img 1M; vol-create-as Images tools.iso 1M; \
         vol-create-as Images spare.vmdk 1M --format vmdk",
    );
    kvm.virsh_with(
        "net-define",
        "<network><name>lan</name><forward/><dns><host ip='198.51.100.9'><hostname>gw</hostname></host></dns>\
         <ip address='198.51.100.254' netmask='255.255.255.0'><dhcp><range start='198.51.100.100' end='198.51.100.150'/>\
         <host mac='52:54:00:00:00:01' name='db' ip='198.51.100.10'/><host mac='52:54:00:00:00:02' ip='198.51.100.11'/></dhcp></ip></network>",
    );
    kvm.virsh_with("net-define", "<network><name>dormant</name></network>");
    kvm.virsh_with("net-create", "<network><name>fleeting</name></network>");
    let drive = |device: &str, file: &str, format: &str, slot: &str, bus: &str| {
        format!(
            "<disk type='file' device='{device}'><driver name='qemu' type='{format}'/>\
             <source file='/var/lib/libvirt/images/{file}'/><target dev='{slot}' bus='{bus}'/></disk>"
        )
    };
    let domain = |name: &str, machine: &str, more: &str, devices: &str| {
        format!(
            "<domain type='qemu'><name>{name}</name><memory unit='MiB'>64</memory><vcpu>2</vcpu>{more}\
             <os><type machine='{machine}'>hvm</type></os><devices>{devices}</devices></domain>"
        )
    };
    let nic = |network: &str, last: u8| {
        format!(
            "<interface type='network'><source network='{network}'/><mac address='52:54:00:00:00:0{last}'/><model type='virtio'/></interface>"
        )
    };
    let devices = drive("disk", "db.qcow2", "qcow2", "vda", "virtio")
        + "<disk type='volume'><driver type='raw'/><source pool='Images' volume='data.img'/><target dev='vdb'/></disk>"
        + &drive("cdrom", "tools.iso", "raw", "sda", "sata")
        + &nic("lan", 1)
        + "<graphics type='vnc' passwd='canary'><listen type='none'/></graphics>";
    let theirs =
        "<description>Orders &amp; stock</description><metadata><app:x xmlns:app='urn:app'>keep</app:x></metadata>";
    kvm.virsh_with("define", &domain("DB_Main", "q35", theirs, &devices));
    let devices = drive("disk", "old.img", "raw", "hda", "ide") + &nic("dormant", 3) + "<interface type='user'/>";
    kvm.virsh_with("define", &domain("legacy", "pc", "<cputune><shares>512</shares></cputune>", &devices));
    kvm.virsh("net-start lan; start DB_Main; autostart DB_Main; setvcpus DB_Main 4 --config --maximum; setvcpus DB_Main 4 --config");
    kvm.virsh_with("create", &domain("scratch", "pc", "", ""));
}

/// All that other clients can see, by object. Digests and serials count writes, so they are left out.
fn everything(lab: &Lab) -> BTreeMap<String, String> {
    let mut seen = BTreeMap::new();
    let mut state = lab.state();
    for (vmid, guest) in state["guests"].as_object_mut().unwrap() {
        guest["digest"].take();
        guest["config"].sort_all_objects();
        seen.insert(format!("guest {vmid}"), format!("{guest:#}"));
    }
    seen.extend(
        ["volumes", "history", "pools", "ha", "tasks"].map(|key| (key.to_owned(), format!("{:#}", state[key]))),
    );

    for name in list(&lab.dns.api.call("GET", "/zones", &Value::Null)).map(|zone| text(&zone["id"])) {
        let mut zone = lab.dns.api.call("GET", &format!("/zones/{name}"), &Value::Null);
        for set in list(&zone["rrsets"].take()) {
            let mut records: Vec<String> = list(&set["records"]).map(Value::to_string).collect();
            if set["type"] == "SOA" {
                records =
                    vec![records[0].split(' ').enumerate().filter(|(at, _)| *at != 2).map(|(_, word)| word).collect()];
            }
            records.sort();
            let comments: String = list(&set["comments"]).map(|comment| format!("{comment}\n")).collect();
            seen.insert(
                format!("{name} {} {}", set["name"], set["type"]),
                format!("{} {records:?}\n{comments}", set["ttl"]),
            );
        }
        _ = ["serial", "edited_serial", "notified_serial"].map(|key| zone[key].take());
        seen.insert(format!("zone {name}"), format!("{zone:#}"));
        for part in ["metadata", "cryptokeys"] {
            let items = lab.dns.api.call("GET", &format!("/zones/{name}/{part}"), &Value::Null);
            // The register stays after a release, since it has the names that were used.
            let lines = list(&items).map(|item| format!("{item}\n")).filter(|line| !line.contains(METADATA_PREFIX));
            seen.insert(format!("{part} {name}"), lines.collect());
        }
    }

    let kvm = lab.kvm();
    let mut commands: Vec<String> = [
        "list --all --id --name",
        "list --all --autostart",
        "list --all --persistent",
        "net-list --all",
        "pool-list --all",
        "vol-list Images",
    ]
    .map(String::from)
    .into();
    commands.extend(
        ["DB_Main", "legacy", "scratch"]
            .iter()
            .flat_map(|name| [format!("dumpxml {name}"), format!("dumpxml --inactive --security-info {name}")]),
    );
    commands.extend(
        ["lan", "dormant", "fleeting"]
            .iter()
            .flat_map(|name| [format!("net-dumpxml {name}"), format!("net-dumpxml --inactive {name}")]),
    );
    seen.extend(commands.into_iter().map(|command| (command.clone(), kvm.virsh(&command))));
    for file in std::fs::read_dir(kvm.file("images")).unwrap().map(|entry| entry.unwrap().path()) {
        let facts = file.metadata().unwrap();
        seen.insert(file.display().to_string(), format!("{} {:?}", facts.len(), facts.modified()));
    }
    seen
}

/// The lines of an object that are no part of a mark.
fn unmarked(object: &str) -> Vec<String> {
    let comment = regex::Regex::new(r"(\\n)*<!-- trueup:v1 [^>]*-->(\\n)?").unwrap();
    let is_mark = |line: &String| {
        ["trueup:", "X-TRUEUP-KEYS", "<mark>", "<metadata", "</metadata>", "\"description\": \"\"", "\"account\": \"\""]
            .iter()
            .any(|sign| line.contains(sign))
    };
    let lines = object.lines().map(|line| comment.replace(line, "").trim_end_matches(',').to_owned());
    lines.filter(|line| !is_mark(line)).collect()
}

#[test]
#[ignore = "needs libvirt and PowerDNS"]
fn a_messy_estate_is_adopted_and_left_with_nothing_changed() {
    let lab = Lab::start(Backend::SQLITE, &[]).with_libvirt(&[]);
    build_proxmox(&lab);
    build_dns(&lab);
    build_libvirt(&lab);
    let (before, writes) = (everything(&lab), lab.writes());

    let reader = lab.cause(
        "tokens",
        json!({"id": "ops@pve!ro", "acl": {"/": ["Sys.Audit", "VM.Audit", "Datastore.Audit", "Pool.Audit"]}}),
    );
    let use_token = |of: &Value| lab.configure(|config| config["providers"]["pve"]["token"] = of["token"].clone());
    use_token(&reader);
    let in_pools = lab.run(&["import", "--dry-run", "--pool", "prod,Images", "--name", "[wd]*", "-o", "json"]);
    let needed = "LibvirtDomain/db_main LibvirtNetwork/lan LibvirtPool/images LibvirtVolume/tools.iso ProxmoxVM/web";
    assert_eq!(imported(&in_pools.exits(0)).join(" "), needed);
    let report = lab.run(&["import"]).exits(0);
    assert_eq!(lab.writes(), writes);
    use_token(&lab.sim["hosts"]["pve1"]);
    let files = report.stdout.lines().filter_map(|line| line.strip_prefix("+ ")?.split(' ').next());
    let files: String =
        files.map(|path| format!("\n==> {path}\n{}", std::fs::read_to_string(lab.dir().join(path)).unwrap())).collect();
    let made_up = regex::Regex::new(r"BC:24:11:[0-9A-F:]{8}|pc-i440fx-[0-9.+pve]+|/\S+/sim/hosts").unwrap();
    insta::assert_snapshot!(made_up.replace_all(&(report.all() + &files), "..."));
    assert_eq!(specs(&lab, ".")["ProxmoxContainer/cache"]["nics"]["net0"]["mac"], "BC:24:11:00:02:00");
    assert!(!files.contains("canary"));

    let adopted = adoptions(&lab, ".");
    let requests = lab.proxmox_writes().len();
    lab.converge();
    let is_in_own_mapping = |request: &&Value| text(&request["path"]).starts_with("/cluster/mapping/usb");
    for request in lab.proxmox_writes()[requests..].iter().filter(|request| !is_in_own_mapping(request)) {
        let keys: Vec<_> = request["params"].as_object().unwrap().keys().filter(|key| *key != "digest").collect();
        assert_eq!(keys, ["description"], "{request}");
    }
    let during = everything(&lab);
    assert!(during.keys().eq(before.keys()));
    during.iter().for_each(|(name, object)| assert_eq!(unmarked(object), unmarked(&before[name]), "{name}"));
    let marks = during.values().filter(|object| object.contains("trueup:v1")).count() + lab.kvm().records().len();
    let files = register::unpack("trueup-files:v2:", &lab.state()["usbMappings"].to_string()).unwrap();
    let marks = marks + datacenter::marks(&lab.state()).len() + files.to_string().matches("ProxmoxFile/").count();
    assert!(marks >= adopted.len() && adopted.len() > 20, "{marks} marks for {adopted:?}");
    use_token(&reader);
    lab.run(&["import"]).exits(0).says("Found nothing to import");
    use_token(&lab.sim["hosts"]["pve1"]);

    leave(&lab);
    everything(&lab).iter().for_each(|(name, object)| assert_eq!(object, &before[name], "{name}"));
    assert_eq!(lab.kvm().records(), [""; 0]);
}
