//! Objects as an earlier release left them: marks in each of their places, and the names that it derived.

use super::{lab, restore};
use crate::support::action::{Action, files, read};
use crate::support::dns::Backend;
use crate::support::lab::Lab;
use crate::support::{manifest, vm};
use serde_json::{Value, json};

/// Each resource's `id` and the value of one key, for those that are not in sync.
fn findings(lab: &Lab, key: &str) -> Vec<String> {
    let plan = lab.run(&["plan", "-o", "json"]).json();
    let found = plan["resources"].as_array().unwrap().iter().filter(|found| found["state"] != "inSync");
    let line = |found: &Value| format!("{} {}", found["id"].as_str().unwrap(), found[key].as_str().unwrap());
    let mut lines: Vec<_> = found.map(line).collect();
    lines.sort();
    lines
}

/// The first apply finds nothing to do, and writes only marks and registers. The second writes nothing.
#[track_caller]
fn take_up(lab: &Lab) {
    let first = lab.apply().exits(0).says("Nothing to do");
    for step in first.stderr.lines().filter(|line| line.trim_start().starts_with("done")) {
        assert!(step.ends_with("write the ownership mark") || step.to_lowercase().contains("register"), "{step}");
    }
    lab.apply_without_writes().exits(0);
}

#[test]
#[ignore = "needs pdns_server"]
fn guests_files_zones_and_records_are_still_ours_and_in_sync() {
    let varying = regex::Regex::new(r"password:[^, ]+|sum=\w+").unwrap();
    for (backend, marks) in [(Backend::SQLITE, "powerdns-comments"), (Backend::LMDB, "powerdns-records")] {
        let lab = lab(backend);
        restore(&lab, "proxmox");
        restore(&lab, marks);
        let marks = || [201, 204].map(|vmid| lab.setting(vmid, "description"));
        let frozen = marks();
        take_up(&lab);
        // Every fingerprint but the password's is the one that would be written today.
        let steady = |mark: String| varying.replace_all(&mark, "").into_owned();
        assert_eq!(marks().map(steady), frozen.map(steady));
        assert!(!marks()[1].contains("password:6ce1548a"));

        lab.edit_guest(204, json!({"memory": "512"}));
        lab.dns.api.replace("lab.test", "ns1.lab.test", "A", "192.0.2.99");
        lab.run(&["drift"]).exits(1).says("ProxmoxVM/db").says("ns1.lab.test");

        ["cluster", "dns", "proxmox"].into_iter().for_each(|file| lab.write(&format!("{file}.yaml"), ""));
        let left = findings(&lab, "state").join("\n");
        for id in ["DnsZone/lab.test", "ProxmoxFile/alpine", "ProxmoxContainer/ct", "ProxmoxVM/db", "ProxmoxVM/cp-1"] {
            assert!(left.contains(&format!("{id} orphaned")), "{left}");
        }
        assert!(findings(&lab, "action").contains(&"DnsRecord/www.shared.test/AAAA delete".into()), "{left}");

        // Its manifest has gone, so only the mark says that its power is to be cut.
        lab.copy("tests/formats/manifests/v1");
        ["cluster", "libvirt"].into_iter().for_each(|file| lab.write(&format!("{file}.yaml"), ""));
        lab.policy("destroy: [ProxmoxVM/cp-1]");
        lab.apply().exits(1);
        assert!(lab.proxmox_writes().iter().any(|write| write["path"] == "/nodes/pve1/qemu/201/status/stop"));
        let addresses =
            ["first", "k8s-worker-2"].map(|name| lab.dns.api.values("lab.test", &format!("{name}.lab.test"), "A"));
        assert_eq!(addresses.concat(), ["192.0.2.22"]);
    }
}

#[test]
#[ignore = "needs libvirt"]
fn pools_volumes_networks_and_domains_are_still_ours_and_in_sync() {
    let lab = lab(Backend::Simulated).with_libvirt(&[]);
    lab.copy("tests/formats/manifests/v1");
    ["cluster", "dns", "proxmox"].into_iter().for_each(|file| lab.write(&format!("{file}.yaml"), ""));
    restore(&lab, "libvirt");
    take_up(&lab);
    assert!(!lab.kvm().virsh("dumpxml vm").contains("password:6ce1548a"));

    lab.write("libvirt.yaml", "");
    let ids = ["LibvirtDomain/vm", "LibvirtNetwork/lan", "LibvirtPool/store", "LibvirtVolume/data"];
    assert_eq!(findings(&lab, "state"), ids.map(|id| format!("{id} orphaned")));
    // The pool goes only if the domain's disk and seed are known by their names.
    lab.policy(&format!("destroy: [{}]", ids.join(", ")));
    lab.converge();
    assert_eq!(lab.kvm().virsh("list --all; net-list --all; pool-list --all"), "");
    assert_eq!(lab.kvm().records(), [""; 0]);
}

#[test]
#[ignore = "needs libvirt"]
fn a_renamed_domain_is_still_known_and_its_released_disk_still_spared() {
    let lab = Lab::new().with_libvirt(&[]);
    restore(&lab, "libvirt-renamed");
    lab.declare(manifest("LibvirtDomain", "new", "type: qemu"));
    lab.plan().exits(1).says("LibvirtDomain/new/disks/vda").omits("+ LibvirtDomain").omits("conflict");
    lab.declare("");
    lab.policy("destroy: [LibvirtDomain/new]");
    lab.converge();
    assert_eq!(lab.kvm().list("vol-list store"), ["old-vdb-0a1b2c3d.raw"]);
}

/// Each sample is a node at one moment of its creation, or of its rebuild from generation 1 to 2.
#[test]
fn work_that_was_under_way_is_finished() {
    let samples = files("tests/formats/marks/v1/unfinished");
    assert!(!samples.is_empty());
    for sample in samples {
        let name = sample.file_stem().unwrap().to_str().unwrap();
        eprintln!("sample: {name}");
        let lab = Lab::new();
        restore(&lab, &format!("unfinished/{name}"));
        let plan = lab.run(&["plan", "-o", "json"]).json();
        let phases: Value = read("tests/formats/marks/v1/phases.yaml");
        assert_eq!(plan["resources"][0]["node"]["phase"], phases[name]);

        let data = lab.guest(201)["disks"]["scsi1"].take();
        lab.converge();
        let (state, guest) = (lab.state(), lab.guest(201));
        assert_eq!((state["guests"].as_object().unwrap().len(), &guest["running"]), (2, &json!(true)));
        assert!(data.is_null() || guest["disks"]["scsi1"] == data);
        // The boot disk, the data disk and the cloud-init drive.
        assert_eq!(state["volumes"].as_array().unwrap().iter().filter(|volume| volume["vmid"] == 201).count(), 3);
        let has_cloned = lab.proxmox_writes().iter().any(|write| write["path"].as_str().unwrap().ends_with("/clone"));
        assert!(name != "scratch" || !has_cloned, "the scratch guest was not known again");
        let mark = lab.setting(201, "description");
        assert!(
            mark.contains(" gen=2 ")
                && ["turn=", "old=", "failed=", "creating"].iter().all(|word| !mark.contains(word))
        );
    }
}

#[test]
fn a_register_still_holds_back_what_it_did_and_its_begun_work_is_finished() {
    let lab = Lab::new();
    read::<Vec<Action>>("tests/formats/registers/v1/proxmox.yaml").iter().for_each(|action| action.perform(&lab));
    lab.apply().exits(1).says("1 created").says("1 destroyed").omits("restored");
    let left = ["ProxmoxVM/db/disks/scsi1 missing", "ProxmoxVM/gone missing", "ProxmoxVM/old@201+1 orphaned"];
    assert_eq!(findings(&lab, "state"), left);
    assert!(lab.guest(204).is_null());
}

#[test]
#[ignore = "needs pdns_server"]
fn a_destroy_entry_from_before_the_register_is_used_up_by_the_upgrade() {
    let lab = lab(Backend::SQLITE);
    restore(&lab, "proxmox");
    restore(&lab, "powerdns-comments");
    lab.policy("destroy: [ProxmoxVM/earlier]");
    take_up(&lab);
    lab.plan().omits("matches no orphan");

    lab.policy("");
    lab.declare(vm("earlier", 305, ""));
    lab.converge();
    lab.declare("");
    lab.policy("destroy: [ProxmoxVM/earlier]");
    lab.apply().exits(1).says("ProxmoxVM/earlier@305+1");
    assert!(!lab.guest(305).is_null());
}

/// The first node has been rebuilt and keeps its old disk. The second has failed, and is about to go back.
#[test]
fn a_rollback_is_finished_and_a_guest_still_knows_its_home_and_its_backup_storage() {
    let lab = Lab::new();
    restore(&lab, "rollback");
    lab.apply().exits(2).says("was rolled back");
    for vmid in [201, 202] {
        assert!(lab.setting(vmid, "scsi0").contains("disk-0") && lab.setting(vmid, "memory") == "1024");
    }
    lab.policy("");
    lab.apply().exits(2);
    assert_eq!(lab.guest(204)["host"], "pve1");
    lab.write("db.yaml", "");
    lab.policy("destroy: [ProxmoxVM/db]");
    lab.apply().says("qmrestore local:backup/");
}
