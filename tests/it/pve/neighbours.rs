//! Editing one key keeps every neighbour. A guest that is dense with settings that trueup has no key for is adopted,
//! each managed key is set and then removed in a random order, and all else is compared before and after.

use super::{KEY, api, bare_vm, writes_to};
use crate::support::action::put;
use crate::support::lab::Lab;
use crate::support::vm;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::collections::{BTreeMap, BTreeSet};

const UUID: &str = "uuid=0b1c2d3e-4f50-4a6b-8c7d-9e0f1a2b3c4d";

/// A path in the spec, its new value, and the settings that it stands for.
type Edit = (&'static str, Value, &'static [&'static str]);

/// Every setting with pending changes applied, as `key` or `key.property`. The mark is left out.
fn settings(lab: &Lab, vmid: u32) -> BTreeMap<String, String> {
    let guest = lab.guest(vmid);
    let mut config = guest["config"].as_object().unwrap().clone();
    config.extend(guest["pending"].as_object().unwrap().clone());
    let deletes = &guest["pendingDeletes"];
    config.retain(|key, _| {
        deletes.get(key).is_none() && deletes.as_array().is_none_or(|keys| !keys.contains(&json!(key)))
    });
    let mut settings = BTreeMap::new();
    for (key, value) in config {
        let text = value.as_str().unwrap();
        if key == "description" {
            settings.insert(key, text.split("<!-- trueup").next().unwrap().trim().to_owned());
            continue;
        }
        for part in text.split(',') {
            match part.split_once('=') {
                // The name of a VM's NIC model has its MAC address for a value.
                Some((model @ ("virtio" | "e1000"), mac)) => {
                    settings.insert(format!("{key}.model"), model.to_owned());
                    settings.insert(format!("{key}.mac"), mac.to_owned())
                }
                Some((name, value)) => settings.insert(format!("{key}.{name}"), value.to_owned()),
                None => settings.insert(key.clone(), part.to_owned()),
            };
        }
    }
    settings
}

/// Applies the spec, and gives the settings that this changed.
fn changed_by(lab: &Lab, kind: &str, vmid: u32, spec: &Value) -> BTreeSet<String> {
    let before = settings(lab, vmid);
    lab.declare(
        json!({"apiVersion": "trueup/v1", "kind": kind, "metadata": {"name": "dense"}, "spec": spec}).to_string(),
    );
    let run = lab.apply();
    // A running guest keeps some changes for its next restart.
    assert!(run.code == 0 || (run.code == 1 && run.all().contains("next restart")), "{spec}\n{}", run.all());
    let after = settings(lab, vmid);
    before.keys().chain(after.keys()).filter(|key| before.get(*key) != after.get(*key)).cloned().collect()
}

fn each_key_changes_only_itself(kind: &str, guest: Value, base: Value, edits: &[Edit], stays: &[&str]) {
    let seed = std::env::var("TRUEUP_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut rng = fastrand::Rng::with_seed(seed);
    for running in [false, true] {
        let lab = Lab::new();
        lab.cause("settings", json!({"bridges": ["vmbr0", "vmbr1"]}));
        lab.cause("volumes", json!({"volid": "shared:iso/tools.iso", "size": 1024}));
        let mut guest = guest.clone();
        guest["running"] = json!(running);
        lab.cause("guests", json!([guest]));
        let vmid = u32::try_from(guest["vmid"].as_u64().unwrap()).unwrap();
        let mut spec = base.clone();
        assert_eq!(changed_by(&lab, kind, vmid, &spec), BTreeSet::new(), "adopting it");

        let mut edits = edits.to_vec();
        rng.shuffle(&mut edits);
        for (path, value, own) in &edits {
            put(&mut spec, path, value.clone());
            let own: BTreeSet<String> = own.iter().map(ToString::to_string).collect();
            assert_eq!(changed_by(&lab, kind, vmid, &spec), own, "setting {path}; running: {running}; seed {seed}");
        }
        rng.shuffle(&mut edits);
        for (path, _, own) in edits.iter().filter(|(path, ..)| !stays.iter().any(|end| path.ends_with(end))) {
            put(&mut spec, path, Value::Null);
            let changed = changed_by(&lab, kind, vmid, &spec);
            let is_own = |key: &String| own.contains(&key.as_str());
            assert!(changed.iter().all(is_own), "removing {path} changed {changed:?}; running: {running}; seed {seed}");
        }
    }
}

#[test]
fn each_key_of_a_vm_changes_only_itself() {
    let config = json!({
        "name": "dense", "description": "Ask Kim first.\n\n  * indented", "tags": "old",
        "cores": "1", "cpu": "kvm64,flags=+aes;-pcid,hidden=1", "cpuunits": "50", "memory": "2048", "shares": "500",
        "machine": "q35,viommu=virtio", "agent": "0,type=isa", "startup": "up=30,down=60", "vga": "qxl,memory=32",
        "smbios1": UUID, "boot": "order=scsi0;net0", "rng0": "source=/dev/urandom", "watchdog": "i6300esb,action=reset",
        "scsi0": "local-lvm:vm-204-disk-0,aio=native,mbps_rd=50,replicate=0,serial=ABC,size=4G",
        "scsi1": "local-lvm:vm-204-disk-1,iops=900,wwn=0x5000c50015ea71ad,size=1G",
        "ide2": "local-lvm:vm-204-cloudinit,media=cdrom", "citype": "nocloud", "searchdomain": "lab.test",
        "net0": "virtio=BC:24:11:00:02:04,bridge=vmbr0,link_down=1,queues=4,rate=12.5,trunks=10;20",
        "ipconfig0": "ip=192.0.2.4/24,gw=192.0.2.1,ip6=manual",
        "hostpci0": "mapping=gpu,vendor-id=0x10de",
    });
    let base = json!({
        "vmid": 204, "lifecycle": {"adopt": true}, "disks": {"scsi0": {}, "scsi1": {}}, "nics": {"net0": {}},
        "pci": {"hostpci0": {"mapping": "gpu"}},
    });
    let edits: &[Edit] = &[
        ("name", json!("other"), &["name"]),
        ("description", json!("New notes"), &["description"]),
        ("tags", json!(["new"]), &["tags"]),
        ("onBoot", json!(true), &["onboot"]),
        ("startup.order", json!(3), &["startup"]),
        ("cpu.cores", json!(2), &["cores"]),
        ("cpu.sockets", json!(2), &["sockets"]),
        ("cpu.type", json!("host"), &["cpu"]),
        ("cpu.numa", json!(true), &["numa"]),
        ("cpu.limit", json!(1), &["cpulimit"]),
        ("memory", json!("4GiB"), &["memory"]),
        ("balloon.minimum", json!("256MiB"), &["balloon"]),
        ("machine", json!("pc-q35-8.1"), &["machine"]),
        ("osType", json!("l26"), &["ostype"]),
        ("agent.enabled", json!(true), &["agent"]),
        ("agent.trim", json!(true), &["agent.fstrim_cloned_disks"]),
        ("scsiController", json!("virtio-scsi-single"), &["scsihw"]),
        ("disks.scsi0.discard", json!(true), &["scsi0.discard"]),
        ("disks.scsi0.ssd", json!(true), &["scsi0.ssd"]),
        ("disks.scsi0.cache", json!("directsync"), &["scsi0.cache"]),
        ("disks.scsi0.backup", json!(false), &["scsi0.backup"]),
        ("disks.scsi0.size", json!("6GiB"), &["scsi0.size"]),
        ("disks.scsi1.ioThread", json!(true), &["scsi1.iothread"]),
        ("disks.scsi1.discard", json!(true), &["scsi1.discard"]),
        ("disks.scsi1.storage", json!("shared"), &["scsi1"]),
        ("cdroms.ide0", json!("empty"), &["ide0", "ide0.media"]),
        ("serials.serial0", json!("socket"), &["serial0"]),
        ("pci.hostpci0.romBar", json!(false), &["hostpci0.rombar"]),
        ("nics.net0.bridge", json!("vmbr1"), &["net0.bridge"]),
        ("nics.net0.model", json!("e1000"), &["net0.model"]),
        ("nics.net0.mac", json!("BC:24:11:00:02:05"), &["net0.mac"]),
        ("nics.net0.vlan", json!(7), &["net0.tag"]),
        ("nics.net0.firewall", json!(true), &["net0.firewall"]),
        ("nics.net0.address", json!("192.0.2.5/24"), &["ipconfig0.ip"]),
        ("cloudInit.user", json!("ops"), &["ciuser"]),
        ("cloudInit.sshKeys", json!([KEY]), &["sshkeys"]),
        ("cloudInit.nameservers", json!(["192.0.2.53"]), &["nameserver"]),
        ("options.smbios1", json!("serial=x"), &["smbios1.serial"]),
    ];
    let guest = json!({"vmid": 204, "host": "pve1", "type": "qemu", "config": config});
    // Proxmox takes no gateway without an address.
    each_key_changes_only_itself("ProxmoxVM", guest, base, edits, &["name", "address"]);
}

#[test]
fn each_key_of_a_container_changes_only_itself() {
    let config = json!({
        "hostname": "dense", "description": "Ask Kim first.", "unprivileged": "1", "ostype": "alpine", "arch": "amd64",
        "memory": "256", "swap": "128", "cpuunits": "50", "cmode": "shell", "tty": "4", "timezone": "host",
        "startup": "up=30,down=60", "features": "nesting=0", "searchdomain": "lab.test",
        "rootfs": "local-lvm:vm-400-disk-0,mountoptions=noatime,replicate=0,size=1G",
        "mp0": "local-lvm:vm-400-disk-1,mp=/srv,acl=1,mountoptions=nosuid,size=1G",
        "net0": "name=lan,bridge=vmbr0,gw=192.0.2.1,hwaddr=BC:24:11:00:04:00,ip=192.0.2.4/24,ip6=manual,rate=5,trunks=10,type=veth",
    });
    let base = json!({
        "vmid": 400, "lifecycle": {"adopt": true}, "rootfs": {"storage": "local-lvm", "size": "1GiB"},
        "mounts": {"mp0": {"storage": "local-lvm", "size": "1GiB", "path": "/srv"}}, "nics": {"net0": {"bridge": "vmbr0"}},
    });
    let edits: &[Edit] = &[
        ("hostname", json!("other"), &["hostname"]),
        ("description", json!("New notes"), &["description"]),
        ("tags", json!(["new"]), &["tags"]),
        ("onBoot", json!(true), &["onboot"]),
        ("startup.order", json!(3), &["startup"]),
        ("cpu.cores", json!(2), &["cores"]),
        ("cpu.limit", json!(1), &["cpulimit"]),
        ("memory", json!("1GiB"), &["memory"]),
        ("swap", json!("256MiB"), &["swap"]),
        ("nameservers", json!(["192.0.2.53"]), &["nameserver"]),
        ("features.nesting", json!(true), &["features.nesting"]),
        ("rootfs.size", json!("2GiB"), &["rootfs.size"]),
        ("mounts.mp0.backup", json!(true), &["mp0.backup"]),
        ("mounts.mp0.readOnly", json!(true), &["mp0.ro"]),
        ("mounts.mp0.path", json!("/data"), &["mp0.mp"]),
        ("mounts.mp0.size", json!("2GiB"), &["mp0.size"]),
        ("nics.net0.bridge", json!("vmbr1"), &["net0.bridge"]),
        ("nics.net0.name", json!("eth1"), &["net0.name"]),
        ("nics.net0.mac", json!("BC:24:11:00:04:01"), &["net0.hwaddr"]),
        ("nics.net0.vlan", json!(7), &["net0.tag"]),
        ("nics.net0.mtu", json!(1400), &["net0.mtu"]),
        ("nics.net0.firewall", json!(true), &["net0.firewall"]),
        ("nics.net0.address", json!("192.0.2.5/24"), &["net0.ip"]),
    ];
    let guest = json!({"vmid": 400, "host": "pve1", "type": "lxc", "config": config});
    let stays = ["hostname", "size", "path", "bridge", "address"];
    each_key_changes_only_itself("ProxmoxContainer", guest, base, edits, &stays);
}

#[test]
fn tags_and_keys_keep_peoples_spelling() {
    let lab = Lab::new();
    let restricted = format!("command=\"echo  two\" {KEY} backup");
    let stored = restricted.replace(' ', "%20").replace('"', "%22").replace('=', "%3D");
    lab.declare(vm("db", 204, "power: stopped"));
    lab.converge();
    lab.edit_guest(204, json!({"tags": "Prod", "sshkeys": stored}));
    let tidied = restricted.replace("  ", " ");
    let new = format!("command=\"a  b\" {KEY} new");
    let keys = format!("power: stopped, tags: [prod, Web], cloudInit: {{sshKeys: ['{tidied}', '{new}']}}");
    lab.declare(vm("db", 204, &keys));
    lab.converge();
    let sent = writes_to(&lab, "/204/config").into_iter().find(|write| write["params"]["tags"].is_string()).unwrap();
    assert_eq!(sent["params"]["tags"], "Prod;Web");
    let written = lab.setting(204, "sshkeys");
    assert_eq!(percent_encoding::percent_decode_str(&written).decode_utf8().unwrap(), format!("{restricted}\n{new}"));
}

#[test]
fn a_declared_uuid_is_set_and_outlives_its_key() {
    let lab = Lab::new();
    lab.declare(bare_vm(&format!("power: stopped, options: {{smbios1: '{UUID},serial=x'}}")));
    lab.converge();
    assert!(lab.setting(204, "smbios1").contains(UUID));
    lab.declare(bare_vm("power: stopped"));
    lab.converge();
    assert_eq!(lab.setting(204, "smbios1"), UUID);
}

#[test]
fn a_snippet_that_would_win_is_removed_from_a_new_clone_and_named_on_an_old_one() {
    let lab = Lab::new();
    for name in ["user", "vendor"] {
        std::fs::write(lab.root.path().join(format!("sim/shared/snippets/{name}.yaml")), "#cloud-config\n").unwrap();
    }
    let snippets = "user=shared:snippets/user.yaml,vendor=shared:snippets/vendor.yaml";
    lab.edit_guest(9000, json!({"cicustom": snippets}));
    lab.declare(vm("db", 204, "cloudInit: {user: ops}") + &vm("plain", 205, ""));
    lab.converge();
    assert_eq!(lab.setting(204, "cicustom"), "vendor=shared:snippets/vendor.yaml");
    assert_eq!(lab.setting(205, "cicustom"), snippets);

    lab.declare(vm("db", 204, "cloudInit: {user: ops}") + &vm("plain", 205, "cloudInit: {user: ops}"));
    lab.apply().exits(1).says("`cloudInit.user` has no effect").says("shared:snippets/user.yaml");
    assert_eq!(lab.setting(205, "cicustom"), snippets);
    api(&lab, "PUT", "/nodes/pve1/qemu/205/config", json!({"delete": "cicustom"}));
    lab.converge();
    assert_eq!(lab.setting(205, "ciuser"), "ops");
}

#[test]
fn a_cd_drive_keeps_its_properties_when_its_medium_changes() {
    let lab = Lab::new();
    lab.cause("volumes", json!({"volid": "shared:iso/tools.iso", "size": 1024}));
    lab.declare(bare_vm("cdroms: {ide2: empty}"));
    lab.converge();
    lab.edit_guest(204, json!({"ide2": "none,media=cdrom,serial=ABC"}));
    lab.declare(bare_vm("cdroms: {ide2: {volume: 'shared:iso/tools.iso'}}"));
    lab.converge();
    assert_eq!(lab.setting(204, "ide2"), "shared:iso/tools.iso,media=cdrom,serial=ABC,size=1K");
    lab.declare(bare_vm("cdroms: {ide2: empty}"));
    lab.converge();
    assert_eq!(lab.setting(204, "ide2"), "none,media=cdrom,serial=ABC");
}

#[test]
fn the_plan_shows_what_goes_with_a_removed_device() {
    let lab = Lab::new();
    let rest = "power: stopped, disks: {scsi0: {storage: local-lvm, size: 1GiB}}";
    lab.declare(bare_vm(&format!("{rest}, nics: {{net0: {{bridge: vmbr0}}}}, bootOrder: [scsi0, net0]")));
    lab.converge();
    lab.edit_guest(204, json!({"ipconfig0": "ip=dhcp"}));
    lab.declare(bare_vm(&format!("{rest}, lifecycle: {{adopt: true}}, bootOrder: [scsi0, net0]")));
    lab.apply_without_writes().exits(2).says("`bootOrder` names net0, which is to be removed");
    lab.declare(bare_vm(&format!("{rest}, bootOrder: [scsi0]")));
    lab.plan().says("removing net0 also takes it out of the boot order and deletes its `ipconfig0` (ip=dhcp)");
    lab.converge();
}

#[test]
fn a_new_format_converts_the_disk_where_the_storage_offers_a_choice() {
    let lab = Lab::new();
    let disks = |format: &str| {
        let of_both = format!("size: 1GiB, discard: true, format: {format}");
        bare_vm(&format!("disks: {{scsi0: {{storage: shared, {of_both}}}, scsi1: {{storage: local-lvm, {of_both}}}}}"))
    };
    lab.declare(disks("raw"));
    lab.converge();
    let before = lab.guest(204);
    lab.declare(disks("qcow2"));
    lab.plan().exits(1).says("disks.scsi0.format").omits("disks.scsi1.format");
    lab.converge();
    assert!(lab.setting(204, "scsi0").ends_with(".qcow2,discard=on,size=1G"));
    assert_eq!(lab.guest(204)["disks"]["scsi0"]["data"], before["disks"]["scsi0"]["data"]);
    assert_eq!(lab.setting(204, "unused0"), "");
}

#[test]
fn a_format_that_the_first_release_never_compared_converts_no_disk() {
    let lab = Lab::new();
    let disk = |more: &str| bare_vm(&format!("disks: {{scsi0: {{storage: shared, size: 1GiB, {more}}}}}"));
    lab.declare(disk(""));
    lab.converge();
    // That release wrote neither this note nor a key for the format.
    let notes = lab.setting(204, "description").replace(" registered=1", "");
    let body = notes.trim_start_matches("<!-- ").split(" sum=").next().unwrap();
    let sum = &hex::encode(Sha256::digest(body))[..8];
    lab.edit_guest(204, json!({"description": format!("<!-- {body} sum={sum} -->")}));

    lab.declare(disk("format: qcow2"));
    lab.apply().exits(1).says("declare `format: raw`");
    assert!(lab.setting(204, "scsi0").contains(".raw"));
    for format in ["raw", "qcow2"] {
        lab.declare(disk(&format!("format: {format}")));
        lab.converge();
    }
    assert!(lab.setting(204, "scsi0").contains(".qcow2"));
}

#[test]
fn memory_and_cores_change_only_together_with_what_divides_them_up() {
    let lab = Lab::new();
    let sized = |memory: u32, cores: u32, more: &str| {
        bare_vm(&format!("power: stopped, memory: {memory}MiB, cpu: {{cores: {cores}, numa: true}}, {more}"))
    };
    lab.declare(sized(2048, 4, ""));
    lab.converge();
    lab.edit_guest(204, json!({"numa0": "cpus=0-3,memory=2048", "vcpus": "3"}));
    let cases = [(4096, 4, "add up to 2048 MiB"), (2048, 3, "`numa0` names CPU 3"), (2048, 2, "`vcpus` is 3")];
    for (memory, cores, cause) in cases {
        lab.declare(sized(memory, cores, ""));
        lab.apply().exits(1).says(cause);
        assert_eq!([lab.setting(204, "memory"), lab.setting(204, "cores")], ["2048", "4"]);
    }
    lab.declare(sized(4096, 8, "options: {numa0: 'cpus=0-7,memory=4096'}").replace("stopped", "running"));
    lab.converge().says("use only 3 of these 8 CPUs");
}
