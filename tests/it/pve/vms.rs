//! VMs from images, templates, mapped devices, pools and custom cloud-init data.

use super::{api, bare_vm, file, places, writes_to};
use crate::support::lab::Lab;
use crate::support::process::succeed;
use crate::support::{manifest, vm};
use serde_json::json;
use std::process::Command;

#[test]
fn an_imported_image_becomes_a_template_that_is_cloned_in_the_same_pass() {
    let lab = Lab::new();
    let declare = |url: &str| {
        lab.declare(
            file("debian", &format!("content: import, storage: shared, url: '{url}', sha256: {}", "ab".repeat(32)))
                + &manifest("ProxmoxVM", "base", "vmid: 8000, host: pve2, template: true, disks: {scsi0: {storage: shared, size: 5GiB, image: {ref: debian}}}")
                + &bare_vm("clone: {from: base}"),
        );
    };
    declare("https://images.test/debian.qcow2");
    lab.plan().exits(1);
    lab.converge();
    assert_eq!((lab.setting(8000, "template"), &lab.guest(8000)["boots"]), ("1".into(), &json!(0)));
    assert!(lab.setting(204, "scsi0").contains("size=5G") && lab.guest(204)["running"] == true);

    let disk = lab.guest(8000)["disks"]["scsi0"].clone();
    declare("https://images.test/debian-2.qcow2");
    lab.apply().exits(1).says("1 behind").says("no longer declared");
    assert_eq!(lab.guest(8000)["disks"]["scsi0"], disk);
}

#[test]
fn mapped_devices_and_pools_come_and_go() {
    let lab = Lab::new();
    lab.declare(bare_vm("pool: one"));
    lab.apply().exits(2).says("create it in Proxmox first");
    for pool in ["one", "two"] {
        api(&lab, "POST", "/pools", json!({"poolid": pool}));
        lab.declare(bare_vm(&format!("pool: {pool}, power: stopped, pci: {{hostpci0: {{mapping: gpu, pcie: true}}}}, usb: {{usb1: {{mapping: dongle}}}}")));
        lab.converge();
        assert_eq!(lab.guest(204)["pool"], pool);
    }
    assert_eq!([lab.setting(204, "hostpci0"), lab.setting(204, "usb1")], ["mapping=gpu,pcie=1", "mapping=dongle"]);
    lab.declare(bare_vm(""));
    lab.converge();
    assert!(lab.guest(204)["pool"].is_null() && lab.setting(204, "hostpci0").is_empty());
}

#[test]
fn a_new_cd_drive_does_not_get_into_the_declared_boot_order() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, "power: stopped, cdroms: {ide0: empty}, bootOrder: [net0, scsi0]"));
    lab.converge();
    assert_eq!(lab.setting(204, "boot"), "order=net0;scsi0");
    lab.declare(vm("db", 204, "cdroms: {scsi0: empty}"));
    lab.apply_without_writes().exits(2).says("holds a disk");
}

#[test]
#[ignore = "needs bsdtar and blkid"]
fn custom_cloud_init_data_is_an_iso_that_follows_its_guest() {
    let lab = Lab::new();
    lab.configure(|config| config["secrets"]["join"] = json!("s3cret-token"));
    lab.write("user.j2", "#cloud-config\nruncmd: [join {{ name }} {{ vars.token }}]\n");
    lab.declare(vm(
        "db",
        204,
        "vars: {token: {secret: join}}, cloudInit: {userData: {template: user.j2}, vendorData: x}",
    ));
    lab.converge().omits("s3cret");
    let image = |host: &str| {
        let name = lab.setting(204, "ide2").split(['/', ',']).nth(1).unwrap().to_owned();
        lab.root.path().join(format!("sim/hosts/{host}/local/template/iso/{name}"))
    };
    let read = |host: &str, name: &str| succeed(Command::new("bsdtar").arg("-xOf").arg(image(host)).arg(name));
    assert_eq!(read("pve1", "user-data"), "#cloud-config\nruncmd: [join db s3cret-token]\n");
    assert!(read("pve1", "meta-data").contains("local-hostname: \"db\""));
    let probed = succeed(Command::new("/usr/sbin/blkid").arg("-p").arg(image("pve1")));
    assert!(probed.contains("LABEL=\"cidata\"") && probed.contains("iso9660"), "{probed}");
    assert!(places(&lab, "vm-204-cloudinit").is_empty());

    lab.edit("user.j2", "join", "rejoin");
    lab.converge().says("not restarted");
    assert!(read("pve1", "user-data").contains("rejoin"));
    lab.edit("main.yaml", ", vendorData: x", "");
    lab.converge();
    assert_eq!(succeed(Command::new("bsdtar").arg("-tf").arg(image("pve1"))), ".\nmeta-data\nuser-data\n");
    assert_eq!(writes_to(&lab, "/upload").len(), 3);

    lab.edit("main.yaml", "pve1", "pve3");
    lab.converge();
    assert_eq!(
        (places(&lab, "iso/trueup-seed-204-a51146d3.iso"), &lab.guest(204)["boots"]),
        (vec!["pve3".into()], &json!(1))
    );
    assert!(read("pve3", "user-data").contains("rejoin"));

    lab.declare("");
    lab.policy("destroy: [ProxmoxVM/db]");
    lab.apply().exits(0).says("trueup-seed");
    assert!(places(&lab, "trueup-seed").is_empty());
}

#[test]
fn custom_data_that_is_removed_takes_its_iso_along_and_never_mixes_with_generated_data() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, "cloudInit: {userData: x, user: ops}, nics: {net0: {address: 192.0.2.5/24}}"));
    lab.run(&["validate"]).exits(2).says("`cloudInit.user` has no effect").says("networkConfig");
    lab.declare(vm("db", 204, "power: stopped, cloudInit: {userData: x}"));
    lab.converge();
    lab.declare(vm("db", 204, "power: stopped, cloudInit: {user: ops}"));
    lab.converge();
    assert!(places(&lab, "trueup-seed").is_empty() && places(&lab, "vm-204-cloudinit").len() == 1);
}
