//! Renames, moves, restores and adoption, and the policies that hold changes back.

use crate::support::lab::Lab;
use crate::support::{manifest, vm, zone};
use serde_json::json;

const ADDRESSED: &str = "nics: {net0: {address: 192.0.2.5/24}}";

fn with(manifests: String) -> Lab {
    let lab = Lab::new();
    lab.declare(manifests);
    lab.converge();
    lab
}

#[track_caller]
fn was_never_recreated(lab: &Lab, vmid: u32) {
    assert_eq!(lab.state()["history"][vmid.to_string()], json!({"creates": 1, "destroys": 0}));
    assert_eq!(lab.guest(vmid)["boots"], 1);
}

#[test]
fn a_renamed_guest_is_held_until_it_says_so_and_then_keeps_its_machine() {
    let published = |name, vmid, more: &str| {
        zone("lab.test", "") + &vm(name, vmid, &format!("{ADDRESSED}, dns: {{zone: lab.test}}, {more}"))
    };
    let lab = with(published("db", 204, ""));
    let mac = lab.setting(204, "net0");
    for (vmid, shared) in [(204, "the id 204"), (205, "the address 192.0.2.5")] {
        lab.declare(published("postgres", vmid, ""));
        lab.apply_without_writes()
            .exits(1)
            .says(&format!("shares {shared} with the orphan ProxmoxVM/db"))
            .says("renamedFrom: db")
            .omits("to destroy it");
    }
    lab.declare(published("postgres", 204, "lifecycle: {renamedFrom: db}"));
    lab.converge().says("renamed from ProxmoxVM/db");
    was_never_recreated(&lab, 204);
    assert_eq!((lab.setting(204, "name"), lab.setting(204, "net0")), ("postgres".into(), mac));
    assert!(lab.dns.api.values("lab.test", "db.lab.test", "A").is_empty());
    assert_eq!(lab.dns.api.values("lab.test", "postgres.lab.test", "A"), ["192.0.2.5"]);
}

#[test]
fn a_new_guest_takes_an_orphans_id_once_that_is_destroyed() {
    let lab = with(vm("db", 204, ""));
    lab.declare(vm("web", 204, ""));
    lab.policy("destroy: [ProxmoxVM/db]");
    lab.converge().says("1 created, 1 destroyed");
    assert_eq!(lab.state()["history"]["204"], json!({"creates": 2, "destroys": 1}));
}

#[test]
fn a_renamed_group_or_cluster_keeps_its_nodes() {
    let cluster = |name, more: &str, group: &str| {
        let template = "template: {kind: ProxmoxVM, spec: {clone: {from: debian-12-cloud}}}";
        manifest("Cluster", name, &format!("{template}, groups: [{{{group}, count: 2, first: {{vmid: 211}}}}], {more}"))
    };
    let lab = with(cluster("k3s", "", "name: worker"));
    lab.declare(cluster("k3s", "", "name: agent, renamedFrom: worker"));
    lab.converge().says("2 renamed");
    lab.declare(cluster("kube", "lifecycle: {renamedFrom: k3s}", "name: agent"));
    lab.converge().says("2 renamed");
    was_never_recreated(&lab, 212);
    assert_eq!(lab.setting(212, "name"), "kube-agent-2");
}

#[test]
fn a_renamed_project_rewrites_its_marks_and_nothing_else() {
    let lab = with(
        zone("lab.test", "records: [{name: a, type: A, value: 192.0.2.1}]")
            + &vm("db", 204, "cloudInit: {password: {secret: node-password}}"),
    );
    lab.write("trueup.yaml", manifest("Project", "prod", ""));
    lab.apply_without_writes().exits(2).says("of project `lab`");
    lab.write("trueup.yaml", manifest("Project", "prod", "lifecycle: {renamedFrom: lab}"));
    let before = lab.proxmox_writes().len();
    lab.converge().says("3 renamed");
    assert!(
        lab.proxmox_writes()[before..].iter().all(|write| write["params"]
            .as_object()
            .unwrap()
            .keys()
            .eq(["description", "digest"]))
    );
    lab.write("trueup.yaml", manifest("Project", "prod", ""));
    lab.apply_without_writes().exits(0);
}

#[test]
fn a_changed_vmid_is_a_conflict_and_never_a_twin() {
    let lab = with(vm("db", 204, ""));
    lab.declare(vm("db", 205, ""));
    lab.apply_without_writes().exits(2).says("already exists as 204").says("`ProxmoxVM/db@204`");
    lab.policy("destroy: [ProxmoxVM/db@204]");
    lab.converge();
    assert!(lab.guest(204).is_null() && !lab.guest(205).is_null());
}

#[test]
fn a_changed_provider_is_a_conflict_but_a_renamed_or_doubled_one_is_nothing() {
    let manifests = |provider: &str| {
        vm("db", 204, &format!("provider: {provider}"))
            + &zone("lab.test", &format!("provider: {provider}-dns, records: [{{name: a, type: A, value: 192.0.2.1}}]"))
    };
    let (lab, elsewhere) = (Lab::new(), Lab::new());
    let mut other = json!(null);
    elsewhere.configure(|config| other = config["providers"].take());
    lab.configure(|config| {
        let own = config["providers"].take();
        config["providers"] = json!({"a": own["pve"], "a-dns": own["dns"], "alias": own["pve"], "alias-dns": own["dns"], "b": other["pve"], "b-dns": other["dns"]});
    });
    lab.declare(manifests("a"));
    lab.converge();
    lab.declare(manifests("alias"));
    lab.apply_without_writes().exits(0);
    lab.declare(manifests("b"));
    lab.apply_without_writes().exits(2).says("it already exists on provider `a");
    assert_eq!(elsewhere.writes(), [""; 0]);
}

#[test]
fn two_projects_share_servers_and_a_zone_without_touching_each_other() {
    let lab = with(zone("lab.test", "exclusive: true") + &vm("db", 204, ""));
    lab.write("../other/trueup.yaml", manifest("Project", "other", "destroy: [ProxmoxVM/db]"));
    lab.write(
        "../other/main.yaml",
        manifest("DnsRecords", "web", "zone: lab.test, records: [{name: www, type: A, value: 192.0.2.1}]"),
    );
    lab.run(&["apply", "--yes", "../other"]).exits(0).says("1 created");
    lab.apply_without_writes().exits(0);
    lab.write("../other/main.yaml", vm("mine", 204, "lifecycle: {adopt: true}"));
    lab.run(&["plan", "../other"]).exits(2).says("belongs to ProxmoxVM/db of project `lab`");
}

#[test]
fn a_disk_or_dnssec_that_leaves_is_an_orphan() {
    let lab = with(
        vm("db", 204, "disks: {scsi1: {storage: shared, size: 8GiB, backup: false}}")
            + &zone("lab.test", "dnssec: true"),
    );
    let disk = lab.setting(204, "scsi1");
    for dnssec in ["", "dnssec: false"] {
        lab.declare(vm("db", 204, "") + &zone("lab.test", dnssec));
        lab.apply()
            .exits(1)
            .says("! ProxmoxVM/db/disks/scsi1")
            .says("its 8 GiB disk")
            .says("! DnsZone/lab.test/dnssec");
        assert_eq!((lab.setting(204, "scsi1"), &lab.dns.api.zone("lab.test")["dnssec"]), (disk.clone(), &json!(true)));
    }
    lab.policy("release: [ProxmoxVM/db/disks/scsi1], destroy: [DnsZone/lab.test/dnssec]");
    lab.converge();
    assert_eq!((lab.setting(204, "scsi1"), &lab.dns.api.zone("lab.test")["dnssec"]), (disk, &json!(false)));
}

#[test]
fn an_ignored_key_is_set_at_creation_and_then_neither_corrected_nor_undone() {
    let lab = with(vm("db", 204, "tags: [first], onBoot: true, lifecycle: {ignore: [tags]}"));
    assert_eq!(lab.setting(204, "tags"), "first");
    lab.edit_guest(204, json!({"tags": "by-hand"}));
    lab.apply_without_writes().exits(0);
    lab.declare(vm("db", 204, "lifecycle: {ignore: [tags, onBoot]}"));
    lab.converge();
    assert_eq!([lab.setting(204, "tags"), lab.setting(204, "onboot")], ["by-hand", "1"]);
}

#[test]
fn a_zone_that_leaves_keeps_its_records() {
    let lab = with(zone("lab.test", "records: [{name: a, type: A, value: 192.0.2.1}]"));
    lab.declare("");
    lab.apply_without_writes().exits(1).says("! DnsZone/lab.test  is no longer declared; it keeps its records");
}

#[test]
fn destroying_a_guest_names_every_volume_declared_or_not() {
    let lab = with(vm("db", 204, "lifecycle: {stopOnDestroy: true}"));
    lab.edit_guest(204, json!({"virtio3": "local-lvm:vm-204-disk-7,size=2T", "unused0": "local-lvm:vm-204-disk-8"}));
    lab.cause("guests/204", json!({"ignoresShutdown": true}));
    lab.declare("");
    lab.policy("destroy: [ProxmoxVM/db]");
    lab.plan().says("3 GiB disk scsi0").says("2 TiB disk virtio3").says("vm-204-disk-8").says("cloud-init drive");
    lab.converge();
}

#[test]
fn earlier_consent_does_not_cover_a_restored_guest() {
    let lab = with(vm("db", 204, ""));
    lab.cause("guests/204/backup", json!({}));
    lab.declare("");
    lab.policy("destroy: [ProxmoxVM/db, ProxmoxVM/db@204]");
    lab.converge();
    lab.cause("guests/204/restore", json!({}));
    lab.apply_without_writes().exits(1).says("restored");
    let name = lab.run(&["plan", "-o", "json"]).json()["resources"][0]["id"].clone();
    lab.policy(&format!("destroy: [{name}]"));
    lab.converge();
    assert!(lab.guest(204).is_null());
}

#[test]
fn earlier_consent_does_not_cover_a_restored_disk() {
    let lab = with(vm("db", 204, "disks: {scsi1: {storage: shared, size: 1GiB}}"));
    lab.cause("guests/204/backup", json!({}));
    lab.declare(vm("db", 204, "tags: [a]"));
    lab.policy("destroy: [ProxmoxVM/db/disks/scsi1]");
    lab.converge();
    lab.cause("guests/204/restore", json!({}));
    for _ in 0..2 {
        lab.apply().exits(1).says("restored");
    }
    assert!(!lab.setting(204, "scsi1").is_empty());
}

#[test]
fn adoption_is_reported_writes_only_marks_and_counts_the_password_as_applied() {
    let lab = Lab::new();
    let config = json!({"name": "db", "description": "Mind the gap.", "cipassword": "old", "ide2": "shared:204/vm-204-cloudinit.qcow2,media=cdrom", "net0": "virtio=BC:24:11:00:00:01,bridge=vmbr0"});
    lab.cause("guests", json!([{"vmid": 204, "host": "pve1", "config": config}]));
    lab.dns.api.create_zone("lab.test");
    lab.dns.api.replace("lab.test", "a.lab.test", "A", "192.0.2.1");
    let adopt = "lifecycle: {adopt: true}";
    let guest = vm("db", 204, &format!("nics: {{net0: {{bridge: vmbr0}}}}, cloudInit: {{password: new}}, {adopt}"));
    lab.declare(guest + &zone("lab.test", &format!("records: [{{name: a, type: A, value: 192.0.2.1}}], {adopt}")));
    lab.converge().says("3 to adopt").says("3 adopted");
    assert_eq!(lab.proxmox_writes().len(), 1);
    assert!(lab.setting(204, "description").starts_with("Mind the gap.") && lab.guest(204)["running"] == false);
}

#[test]
fn changed_cloud_init_data_restarts_nothing_and_says_what_the_next_boot_does() {
    let lab = with(vm("db", 204, "cloudInit: {user: a}"));
    lab.declare(vm("db", 204, "cloudInit: {user: b}"));
    lab.converge().says("at its next boot").says("SSH host keys");
    was_never_recreated(&lab, 204);
}

#[test]
fn a_change_that_needs_a_restart_is_stored_and_shown_until_the_restart() {
    let lab = with(vm("db", 204, "memory: 8GiB"));
    lab.declare(vm("db", 204, "memory: 12GiB"));
    let expected = "\
~ ProxmoxVM/db  (204 on pve1)                           restart
    memory  8 GiB -> 12 GiB                             main.yaml:5
    trueup stores the change, and leaves the restart to you

1 to change (1 restart), 0 unchanged.
";
    assert_eq!(lab.plan().exits(1).stdout, expected);
    lab.apply().exits(1);
    assert_eq!((lab.setting(204, "memory").as_str(), &lab.guest(204)["pending"]["memory"]), ("8192", &json!("12288")));
    lab.apply_without_writes().exits(1).says("8 GiB -> 12 GiB").says("next restart");
    for running in [false, true] {
        lab.cause("guests/204", json!({"running": running}));
    }
    lab.converge();
}

#[test]
fn reverting_a_change_that_waits_for_a_restart_needs_none() {
    let lab = with(vm("db", 204, "memory: 8GiB"));
    lab.declare(vm("db", 204, "memory: 12GiB"));
    lab.apply().exits(1);
    lab.declare(vm("db", 204, "memory: 8GiB"));
    lab.converge().omits("restart");
}

#[test]
fn each_drift_policy_corrects_what_it_says() {
    let lab = with(vm("db", 204, "memory: 8GiB, onBoot: true"));
    lab.cause("guests/204", json!({"config": {"memory": "4096", "onboot": "0"}, "host": "pve2"}));
    lab.policy("drift: report");
    lab.apply_without_writes().exits(1).says("drift");
    lab.policy("drift: correct");
    lab.apply().exits(1).says("drift: enforce");
    let guest = lab.guest(204);
    assert_eq!(
        (&guest["config"]["onboot"], &guest["pending"], &guest["host"]),
        (&json!("1"), &json!({}), &json!("pve2"))
    );
    lab.policy("drift: enforce");
    lab.apply().exits(1);
    let guest = lab.guest(204);
    assert_eq!((&guest["pending"]["memory"], &guest["host"]), (&json!("8192"), &json!("pve1")));
}

#[test]
fn a_change_in_git_goes_ahead_while_drift_beside_it_is_only_reported() {
    let lab = with(
        vm("db", 204, "onBoot: true, tags: [a]") + &zone("lab.test", "records: [{name: a, type: A, value: 192.0.2.1}]"),
    );
    lab.policy("drift: report");
    lab.edit_guest(204, json!({"onboot": "0"}));
    lab.dns.api.replace("lab.test", "a.lab.test", "A", "192.0.2.99");
    lab.declare(
        vm("db", 204, "onBoot: true, tags: [b]")
            + &zone("lab.test", "records: [{name: a, type: A, ttl: 5, value: 192.0.2.1}]"),
    );
    lab.apply().exits(1);
    lab.apply_without_writes().exits(1).says("2 held");
    assert_eq!([lab.setting(204, "tags"), lab.setting(204, "onboot")], ["b", "0"]);
    let record = lab.dns.api.rrset("lab.test", "a.lab.test", "A");
    assert_eq!((&record["ttl"], &record["records"][0]["content"]), (&json!(5), &json!("192.0.2.99")));
}

#[test]
fn a_suspended_project_is_only_observed() {
    let lab = with(vm("db", 204, "onBoot: true") + &vm("old", 205, ""));
    lab.edit_guest(204, json!({"onboot": "0"}));
    lab.declare(
        vm("db", 204, "onBoot: true, protection: false")
            + &zone("lab.test", "records: [{name: a, type: A, value: 192.0.2.1}]"),
    );
    lab.policy("suspend: true, destroy: [ProxmoxVM/old]");
    lab.apply_without_writes().exits(1).says("suspended").says("4 held");
}

#[test]
fn old_records_stay_until_their_replacements_are_there() {
    let manifests = |in_zone: &str, more: &str| {
        let list = format!("zone: {in_zone}, records: [{{name: www, type: A, value: 192.0.2.1}}]");
        let guest = vm("db", 204, &format!("{ADDRESSED}, dns: {{zone: {in_zone}}}, {more}"));
        zone("lab.test", "") + &manifest("DnsRecords", "web", &list) + &guest
    };
    let lab = with(manifests("lab.test", ""));
    lab.declare(manifests("lab.tset", ""));
    lab.apply_without_writes().exits(2).says("there is no zone lab.tset");
    lab.declare(manifests("lab.test", "hostname: new, disks: {scsi0: {size: 1GiB}}"));
    lab.apply_without_writes().exits(2).says("cannot shrink");
    lab.declare(manifests("new.test", "") + &zone("new.test", ""));
    lab.converge().says("3 created, 2 deleted");
}

#[test]
fn a_record_is_not_released_into_an_exclusive_zone_that_would_delete_it() {
    let lab =
        with(zone("lab.test", "exclusive: true") + &vm("db", 204, &format!("{ADDRESSED}, dns: {{zone: lab.test}}")));
    lab.policy("release: [ProxmoxVM/db]");
    lab.declare(zone("lab.test", "exclusive: true"));
    lab.apply().exits(1).says("add it to the zone's `ignore`");
    lab.declare(zone("lab.test", "exclusive: true, ignore: [db]"));
    lab.converge();
    assert_eq!(lab.dns.api.values("lab.test", "db.lab.test", "A"), ["192.0.2.5"]);
}

#[test]
fn no_twin_is_made_of_a_guest_that_is_released_unreadable_or_out_of_reach() {
    let (lab, elsewhere) = (with(vm("db", 204, ADDRESSED)), Lab::new());
    let mark = lab.setting(204, "description");
    lab.declare(vm("db", 205, ADDRESSED));
    lab.edit_guest(204, json!({"description": mark.replace("trueup:v1", "trueup:v2")}));
    lab.apply_without_writes().exits(2).says("may be this one");
    lab.edit_guest(204, json!({"description": mark}));
    lab.policy("release: [ProxmoxVM/db@204]");
    lab.apply().exits(2).says("when it is released").says("which is not this project's");
    assert!(lab.guest(205).is_null());

    let mut other = json!(null);
    elsewhere.configure(|config| other = config["providers"]["pve"].take());
    lab.configure(|config| config["providers"]["new"] = other);
    lab.cause("quorum", json!({"quorate": false}));
    lab.declare(vm("db", 205, &format!("provider: new, {ADDRESSED}")));
    lab.apply().exits(2).says("may already exist on provider `pve`");
    assert_eq!(elsewhere.writes(), [""; 0]);
}

#[test]
fn ignoring_hosts_or_hostname_protects_placement_and_name() {
    let lab = with(vm("db", 204, "hosts: [pve1], hostname: db, lifecycle: {ignore: [hosts, hostname]}"));
    lab.policy("drift: enforce");
    lab.cause("guests/204", json!({"host": "pve3", "config": {"name": "other"}}));
    lab.apply_without_writes().exits(0);
}

#[test]
fn a_zone_is_not_destroyed_while_records_are_declared_in_it() {
    let records = manifest("DnsRecords", "web", "zone: lab.test, records: [{name: www, type: A, value: 192.0.2.1}]");
    let lab = with(zone("lab.test", "") + &records);
    lab.declare(records);
    lab.policy("destroy: [DnsZone/lab.test]");
    lab.apply().exits(1).says("still declared in it, by DnsRecords/web");
    assert_eq!(lab.dns.api.zones(), ["lab.test."]);
}

#[test]
fn a_pointer_waits_for_the_name_that_it_points_at() {
    let manifests = |more: &str| {
        let guest = vm("db", 204, &format!("{ADDRESSED}, dns: {{zone: lab.test, ptr: true}}"));
        zone("lab.test", more) + &zone("2.0.192.in-addr.arpa", "") + &guest
    };
    let lab = with(manifests(""));
    lab.declare(manifests("name: other.test"));
    lab.apply_without_writes().exits(2).says("already exists as lab.test");
}

#[test]
fn the_records_of_a_guest_that_lost_its_mark_and_its_manifest_are_orphans() {
    let lab = with(zone("lab.test", "") + &vm("db", 204, &format!("{ADDRESSED}, dns: {{zone: lab.test}}")));
    lab.edit_guest(204, json!({"description": "mine now"}));
    lab.declare(zone("lab.test", ""));
    lab.apply_without_writes().exits(1).says("! DnsRecord/db.lab.test/A");
    lab.policy("destroy: [DnsRecord/db.lab.test/A]");
    lab.converge().says("1 deleted");
}
