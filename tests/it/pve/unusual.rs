//! Images and guests as people really have them.

use super::ssh::over_ssh;
use super::{KEY, bare_vm, container, file, places, set, writes_to};
use crate::support::http::{Server, respond};
use crate::support::lab::Lab;
use crate::support::{manifest, packed, vm};
use serde_json::json;
use sha2::{Digest, Sha256};

#[test]
#[ignore = "needs gzip, bzip2, xz and zstd"]
fn what_proxmox_cannot_unpack_is_unpacked_checked_and_uploaded() {
    let lab = Lab::new();
    let image = vec![7; 3 << 20];
    let served = image.clone();
    let mirror = Server::start(false, move |request| {
        let path = request.uri().path();
        let content: &[u8] = if path.starts_with("/qcow") { b"QFI\xfb" } else { &served };
        let mut bytes = packed(content, path.rsplit('.').next().unwrap());
        if path.starts_with("/cut") {
            bytes.truncate(bytes.len() - 9);
        }
        Some(respond(200, bytes))
    });
    let from = |name: &str, content: &str, more: &str| {
        file(
            &name.replace('.', "-"),
            &format!("content: {content}, storage: shared, url: '{}/{name}', {more}", mirror.url),
        )
    };
    let sum = hex::encode(Sha256::digest(packed(&image, "xz")));
    for (manifests, message) in [
        (from("cut.raw.xz", "import", ""), "xz"),
        (from("a.raw.xz", "import", &format!("sha256: '{}'", "ab".repeat(32))), &sum),
        (from("a.img.gz", "import", ""), "does not say which format"),
        (from("qcow.img.gz", "import", "format: raw"), "it is a qcow2 image"),
        (from("a.vhd", "import", ""), "cannot use a `.vhd` file"),
    ] {
        lab.declare(manifests);
        lab.apply().exits(2).says(message);
        assert_eq!(places(&lab, ":import/"), [""; 0]);
    }
    lab.declare(
        from("a.raw.xz", "import", &format!("sha256: '{sum}'"))
            + &from("b.img.gz", "import", "format: raw")
            + &from("c.raw.zst", "import", "")
            + &from("d.iso.bz2", "iso", "")
            + &from("e.iso.gz", "iso", ""),
    );
    lab.apply();
    let state = lab.state();
    let sized = state["volumes"].as_array().unwrap().iter().filter(|volume| volume["size"] == image.len());
    assert_eq!(sized.count(), 4, "{:#}", state["volumes"]);
    let downloads = writes_to(&lab, "/download-url");
    assert_eq!((downloads.len(), &downloads[0]["params"]["compression"]), (1, &json!("gz")));
}

#[test]
fn each_host_clones_its_own_template_of_the_same_name() {
    let lab = Lab::new();
    let template = |vmid: u32, host: &str| {
        let config = json!({"name": "golden", "template": "1", "scsi0": format!("local-lvm:base-{vmid}-disk-0,size=2G"), "cores": (vmid - 9100).to_string()});
        json!({"vmid": vmid, "host": host, "type": "qemu", "config": config})
    };
    lab.cause("guests", json!([template(9101, "pve1"), template(9102, "pve2")]));
    let clone = |vmid: u32, host: &str| {
        manifest("ProxmoxVM", host, &format!("vmid: {vmid}, host: {host}, clone: {{from: golden}}"))
    };
    lab.declare(clone(201, "pve1") + &clone(202, "pve2"));
    lab.converge();
    assert_eq!([201, 202].map(|vmid| lab.setting(vmid, "cores")), ["1", "2"]);
}

#[test]
fn what_is_merely_unusual_draws_a_warning_and_is_made() {
    let lab = Lab::new();
    lab.cause("settings", json!({"bridges": ["vmbr0", "vmbr1"]}));
    let nic =
        |bridge: &str| format!("nics: {{net0: {{bridge: {bridge}, address: 192.0.2.5/32, gateway: 198.51.100.1}}}}");
    let keys = format!("cloudInit: {{sshKeys: [\"{KEY} one\\n{KEY} two\"]}}");
    lab.declare(vm("a", 201, &format!("{}, {keys}", nic("vmbr0"))) + &vm("b", 202, &nic("vmbr1")));
    lab.converge().says("warning").says("198.51.100.1");
    assert_eq!(lab.setting(202, "ipconfig0"), "ip=192.0.2.5/32,gw=198.51.100.1");
    assert_eq!(lab.setting(201, "sshkeys").replace("%2D", "-").matches("ssh-ed25519").count(), 2);

    let lab = Lab::new();
    lab.cause("volumes", json!({"volid": "shared:iso/Windows 11 (x64).iso", "size": 1024}));
    lab.declare(bare_vm("cdroms: {ide2: {volume: 'shared:iso/Windows 11 (x64).iso'}}"));
    lab.converge();
    assert!(lab.setting(204, "ide2").starts_with("shared:iso/Windows 11 (x64).iso"));
}

#[test]
fn what_reaches_into_the_host_needs_its_permission() {
    let lab = Lab::new();
    set(&lab, "allow", json!([]));
    for (manifests, permission) in [
        (bare_vm("hostDisks: {scsi1: {hostPath: /dev/disk/by-id/one}}"), "rawDevices"),
        (container("devices: {dev0: {path: /dev/fuse}}"), "rawDevices"),
        (container("lxc: 'lxc.apparmor.profile: unconfined'"), "rawLxc"),
    ] {
        lab.declare(manifests);
        lab.apply_without_writes().exits(2).says(&format!("add `{permission}` to `allow`"));
    }
}

#[test]
#[ignore = "needs sshd and curl"]
fn a_containers_keys_change_in_place_and_other_peoples_stay() {
    let lab = Lab::new();
    let _servers = over_ssh(&lab);
    lab.declare(container(&format!("sshKeys: ['{KEY} alice']")));
    lab.converge();
    let path = lab.root.path().join("homes/pve1/400/root/.ssh/authorized_keys");
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    let of_proxmox = |owner: &str| format!("# --- BEGIN PVE ---\n{KEY} {owner}\n# --- END PVE ---\n");
    std::fs::write(&path, of_proxmox("alice") + "theirs\n").unwrap();
    lab.edit("main.yaml", "alice", "bob's $key");
    lab.edit("main.yaml", "bob's", "bob''s");
    lab.converge();
    assert_eq!(std::fs::read_to_string(&path).unwrap(), of_proxmox("bob's $key") + "theirs\n");
    assert_eq!((&lab.guest(400)["boots"], &lab.state()["history"]["400"]["creates"]), (&json!(1), &json!(1)));
}

#[test]
#[ignore = "needs sshd"]
fn import_takes_these_settings_and_adoption_changes_nothing() {
    let lab = Lab::new();
    set(&lab, "allow", json!(["rawDevices", "rawLxc"]));
    let vm = json!({
        "name": "tuned", "cpulimit": "1.5", "cpu": "host,flags=+aes", "smbios1": "base64=1,serial=b25l,uuid=00000000-0000-4000-8000-000000000001",
        "scsi0": "shared:301/vm-301-disk-0.qcow2,aio=threads,mbps_rd=10,serial=one,size=1G", "scsi1": "/dev/disk/by-id/one,size=8G",
        "net0": "virtio=02:00:5E:10:00:01,bridge=vmbr0,queues=4,rate=12.5",
    });
    let container = json!({"hostname": "vpn", "rootfs": "local-lvm:vm-401-disk-0,size=1G", "dev0": "/dev/net/tun,gid=44", "unprivileged": "1"});
    let guests = [(301, "qemu", vm), (401, "lxc", container)];
    lab.cause(
        "guests",
        guests.map(|(vmid, kind, config)| json!({"vmid": vmid, "host": "pve1", "type": kind, "config": config})).into(),
    );
    lab.cause("guests/401/lxc", json!([["lxc.prlimit.nofile", "1000"]]));
    let _servers = over_ssh(&lab);
    lab.run(&["import"]).exits(0);
    let read = |name: &str| std::fs::read_to_string(lab.dir().join(format!("pve/{name}.yaml"))).unwrap();
    let imported = read("tuned") + &read("vpn");
    for text in [
        "limit: 1.5",
        "+aes",
        "serial: one",
        "mbpsRead: 10",
        "by-id/one",
        "queues: 4",
        "rate: 12.5",
        "gid: 44",
        "lxc.prlimit.nofile",
    ] {
        assert!(imported.contains(text), "no `{text}` in:\n{imported}");
    }
    let settings = || {
        [301, 401].map(|vmid| {
            lab.guest(vmid)["config"].as_object().cloned().map(|mut config| (config.remove("description"), config).1)
        })
    };
    let before = settings();
    lab.converge();
    assert_eq!(settings(), before);
}

#[test]
fn a_limit_set_by_hand_gives_way_to_a_declared_one_that_it_clashes_with() {
    let lab = Lab::new();
    lab.policy("drift: enforce");
    lab.declare(bare_vm("power: stopped, disks: {scsi0: {storage: shared, size: 1GiB, throttle: {mbpsRead: 1}}}"));
    lab.converge();
    let declared = lab.setting(204, "scsi0");
    lab.edit_guest(204, json!({"scsi0": declared.replace("mbps_rd=1", "mbps=50")}));
    lab.converge();
    assert_eq!(lab.setting(204, "scsi0"), declared);
}

#[test]
fn a_container_can_have_a_root_with_no_limit() {
    let lab = Lab::new();
    lab.declare(container("").replace("storage: local-lvm, size: 1GiB", "storage: shared, size: 0"));
    lab.converge();
    assert_eq!(lab.setting(400, "rootfs"), "shared:400/subvol-400-disk-0.subvol,size=0");
}

#[test]
fn what_proxmox_takes_is_taken_and_what_it_refuses_is_found_beforehand() {
    let lab = Lab::new();
    let disk = |settings: &str| {
        bare_vm(&format!("power: stopped, disks: {{scsi0: {{storage: shared, size: 1GiB, {settings}}}}}"))
    };
    for (manifest, warning, key, stored) in [
        (disk("throttle: {mbps: 0, mbpsRead: 5}"), "", "scsi0", "mbps_rd=5"),
        (disk("throttle: {iops: 9, iopsBurst: 5}"), "is below `iops`", "scsi0", "iops_max=5"),
        (disk("aio: native, cache: writeback"), "may not start", "scsi0", "aio=native"),
        (disk("serial: größe-0123456789-0123456789"), "", "scsi0", "serial=gr%C3%B6"),
    ] {
        lab.declare(manifest);
        lab.converge().says(warning);
        assert!(lab.setting(204, key).contains(stored), "{}", lab.setting(204, key));
    }
    for (settings, exit_code, message) in [
        ("cpu: {flags: [+aes, -aes]}".to_owned(), 0, "listed twice"),
        ("nics: {net0: {bridge: vmbr0, model: e1000, queues: 2}}".to_owned(), 0, "has no effect"),
        (format!("smbios: {{sku: {0}, family: {0}}}", "x".repeat(200)), 2, "too long for Proxmox"),
    ] {
        lab.declare(bare_vm(&settings));
        lab.run(&["validate"]).exits(exit_code).says(message);
    }
}
