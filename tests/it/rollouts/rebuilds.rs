//! Generations. A volume's serial in the simulator stands for its data.

use super::{Power, QUICK, cluster, volumes_of};
use crate::support::lab::Lab;
use crate::support::{manifest, vm};
use serde_json::{Value, json};

const DISKS: &str = "disks: {scsi0: {size: 8GiB, discard: true}, scsi1: {storage: local-lvm, size: 1GiB}}";

fn serial(lab: &Lab, vmid: u32, slot: &str) -> Value {
    Some(lab.guest(vmid)["disks"][slot]["serial"].take()).filter(|serial| !serial.is_null()).expect("a disk")
}

fn add_template(lab: &Lab, storage: &str) {
    let disk = format!(
        "{storage}:{}base-9001-disk-0{},size=3G",
        if storage == "shared" { "9001/" } else { "" },
        if storage == "shared" { ".qcow2" } else { "" }
    );
    let config = json!({"name": "debian-13", "template": "1", "scsi0": disk, "boot": "order=scsi0"});
    lab.cause("guests", json!([{"vmid": 9001, "host": "pve2", "type": "qemu", "running": false, "config": config}]));
}

#[test]
fn a_new_template_leaves_nodes_behind_and_a_new_generation_replaces_only_their_boot_disks() {
    let lab = Lab::new();
    add_template(&lab, "shared");
    lab.declare(cluster(2, &format!("{DISKS}, lifecycle: {{generation: 1}}"), QUICK, ""));
    lab.converge();
    let kept = |vmid| {
        (serial(&lab, vmid, "scsi1"), lab.setting(vmid, "net0"), lab.setting(vmid, "ipconfig0"), volumes_of(&lab, vmid))
    };
    let (before, old_disk, mut power) = ([201, 202].map(kept), serial(&lab, 201, "scsi0"), Power::of(&lab));

    lab.edit("main.yaml", "debian-12-cloud", "debian-13");
    lab.apply_without_writes()
        .exits(0)
        .says("= lab-cp-1, lab-cp-2")
        .says("built from debian-12-cloud")
        .says("2 behind");
    lab.edit("main.yaml", "count: 2", "count: 3");
    lab.converge().says("2 behind");
    assert!(lab.guest(203)["disks"]["scsi0"]["origin"].as_str().unwrap().contains("9001"));
    power.events();

    lab.edit("main.yaml", "generation: 1", "generation: 2");
    lab.edit("main.yaml", "size: 8GiB", "size: 6GiB");
    lab.policy("maxDeletes: 2, drift: report");
    lab.apply_without_writes().exits(1).says("3 deletions are more than `maxDeletes`");
    lab.policy("drift: report");
    lab.plan().exits(1).says("this destroys its 8 GiB disk scsi0").says("3 to rebuild");
    lab.converge().says("Applied: 3 rebuilt.");
    // The template is on pve2, so the other two are given a copy of it first.
    assert_eq!(power.events(), "-201 x900000201 +201 -202 +202 -203 x900000203 +203");
    assert!(lab.guest(202)["disks"]["scsi0"]["origin"].as_str().unwrap().contains("9001"));
    assert!(lab.guest(900_000_201).is_null() && volumes_of(&lab, 900_000_201) == 0);
    assert_eq!([201, 202].map(kept), before);
    let disk = lab.guest(201)["disks"]["scsi0"].take();
    assert!(
        disk["serial"] != old_disk
            && disk["origin"].as_str().unwrap().contains("900000201")
            && disk["size"] == 6u64 << 30
    );
    assert!(lab.setting(201, "scsi0").contains("discard=on"));
    lab.plan().exits(0).omits("behind");

    // Lowering it, and raising it back, rebuilds nothing.
    lab.edit("main.yaml", "generation: 2", "generation: 1");
    lab.apply_without_writes().exits(0);
    lab.edit("main.yaml", "generation: 1", "generation: 2");
    lab.apply_without_writes().exits(0);
}

#[test]
fn a_restore_a_new_group_and_an_adoption_each_set_a_new_base() {
    let lab = Lab::new();
    let declare = |group: &str, generation: u32| {
        let template = "{kind: ProxmoxVM, spec: {clone: {from: debian-12-cloud}}}";
        let group = format!(
            "{{name: {group}, nodes: {{db: {{vmid: 301}}}}, spec: {{lifecycle: {{generation: {generation}, adopt: true}}}}}}"
        );
        lab.declare(manifest(
            "Cluster",
            "lab",
            &format!("template: {template}, rollout: {{{QUICK}}}, groups: [{group}]"),
        ));
    };
    let rebuilds = || {
        let before = serial(&lab, 301, "scsi0");
        lab.converge();
        serial(&lab, 301, "scsi0") != before
    };
    declare("a", 1);
    lab.converge();
    lab.cause("guests/301/backup", json!({}));
    declare("a", 2);
    assert!(rebuilds());

    lab.cause("guests/301/restore", json!({}));
    lab.plan().exits(1).says("it was restored from a backup, so it is not rebuilt");
    assert!(!rebuilds());
    declare("b", 7);
    lab.plan().exits(1).says("it has moved to another group");
    assert!(!rebuilds());
    lab.edit_guest(301, json!({"description": null}));
    declare("b", 9);
    assert!(!rebuilds());
    declare("b", 10);
    assert!(rebuilds());
    assert_eq!(lab.guest(301)["running"], true);
}

#[test]
fn a_rebuild_that_cannot_be_made_is_held_before_the_guest_stops() {
    let lab = Lab::new();
    add_template(&lab, "local-lvm");
    let bare = |more: &str| {
        manifest(
            "ProxmoxVM",
            "bare",
            &format!("vmid: 302, disks: {{scsi0: {{storage: local-lvm, size: 1GiB}}}}, {more}"),
        )
    };
    lab.declare(vm("db", 301, "") + &bare(""));
    lab.converge();
    let next = "lifecycle: {generation: 1}";
    let holds = |manifests: String, why: &str| {
        lab.declare(manifests);
        lab.apply_without_writes().exits(1).says("it cannot be rebuilt").says(why);
    };
    holds(vm("db", 301, "") + &bare(next), "the manifest does not say what its new disk is to be made from");
    holds(vm("db", 301, next).replace("debian-12-cloud", "debian-14") + &bare(""), "there is no template `debian-14`");
    holds(
        vm("db", 301, next).replace("debian-12-cloud", "debian-13") + &bare(""),
        "its template is on storage that only pve2 has",
    );
    lab.edit_guest(301, json!({"parent": "before-upgrade"}));
    holds(vm("db", 301, next) + &bare(""), "it has snapshots");
    lab.edit_guest(301, json!({"parent": null, "protection": "1"}));
    holds(vm("db", 301, next) + &bare(""), "it is protected");
}

#[test]
fn a_vm_that_installs_itself_gets_an_empty_disk() {
    let lab = Lab::new();
    lab.copy("example-repo/talos");
    lab.converge();
    let (disk, efi) = (serial(&lab, 303, "virtio0"), serial(&lab, 303, "efidisk0"));
    lab.edit(
        "cluster.yaml",
        "  name: talos\nspec:\n",
        "  name: talos\nspec:\n  lifecycle: {generation: 1}\n  rollout: {soak: 0s, maxUnavailable: 100%}\n",
    );
    lab.converge();
    assert!(serial(&lab, 303, "virtio0") != disk && serial(&lab, 303, "efidisk0") == efi);
    assert_eq!(lab.setting(303, "boot"), "order=virtio0;ide2");
}

#[test]
fn a_mistyped_source_is_a_warning_although_no_guest_needs_it_yet() {
    let lab = Lab::new();
    for name in ["alpine-1", "alpine-2"] {
        lab.cause("volumes", json!({"volid": format!("shared:vztmpl/{name}.tar.xz"), "size": 1024}));
    }
    let root = "osTemplate: {volume: 'shared:vztmpl/alpine-1.tar.xz'}, rootfs: {storage: shared, size: 1GiB}";
    lab.declare(cluster(2, DISKS, QUICK, "") + &manifest("ProxmoxContainer", "ct", &format!("vmid: 400, {root}")));
    lab.converge();

    lab.edit("main.yaml", "debian-12-cloud", "debian-12-clod");
    lab.edit("main.yaml", "alpine-1", "alpin-2");
    let plan = lab.plan().exits(0).says("3 behind").says("did you mean `debian-12-cloud`");
    assert_eq!(plan.all().matches("there is no template `debian-12-clod`").count(), 1, "{}", plan.all());
    plan.says("there is no file shared:vztmpl/alpin-2.tar.xz");

    add_template(&lab, "shared");
    lab.edit("main.yaml", "debian-12-clod", "debian-13");
    lab.edit("main.yaml", "alpin-2", "alpine-2");
    lab.plan().exits(0).says("3 behind").omits("warning");
}

#[test]
fn a_container_is_made_anew_unless_it_would_lose_more_than_its_root() {
    let lab = Lab::new();
    let declare = |image: &str, more: &str| {
        let file = |name| {
            manifest(
                "ProxmoxFile",
                name,
                &format!("content: vztmpl, storage: shared, url: 'https://images.test/{name}.tar.xz'"),
            )
        };
        let root = "rootfs: {storage: local-lvm, size: 1GiB}, nics: {net0: {bridge: vmbr0, address: 192.0.2.7/24}}";
        lab.declare(
            file("old")
                + &file("new")
                + &manifest(
                    "ProxmoxContainer",
                    "ct",
                    &format!("vmid: 400, host: pve3, osTemplate: {{ref: {image}}}, {root}, {more}"),
                ),
        );
    };
    declare("old", "password: first-one");
    lab.converge();
    let (root, nic) = (serial(&lab, 400, "rootfs"), lab.setting(400, "net0"));
    declare("new", "password: first-one");
    lab.converge().says("1 behind");
    assert_eq!(serial(&lab, 400, "rootfs"), root);
    declare("new", "password: second-one, lifecycle: {generation: 1}");
    lab.converge().says("1 rebuilt");
    let guest = lab.guest(400);
    assert!(serial(&lab, 400, "rootfs") != root && guest["osTemplate"].as_str().unwrap().contains("new"));
    assert_eq!(
        (lab.setting(400, "net0"), &guest["password"], &guest["running"]),
        (nic, &json!("second-one"), &json!(true))
    );

    let data = "password: second-one, mounts: {mp0: {storage: local-lvm, size: 1GiB, path: /srv}}";
    declare("new", &format!("{data}, lifecycle: {{generation: 2}}"));
    lab.apply().exits(1).says("which would lose mp0");
    assert_eq!(lab.state()["history"]["400"]["destroys"], 1);
}

#[test]
fn a_boot_order_that_was_changed_by_hand_does_not_turn_a_rebuild_on_a_data_disk() {
    let lab = Lab::new();
    let disks = "disks: {virtio0: {storage: local-lvm, size: 1GiB}, scsi1: {storage: local-lvm, size: 2GiB}}";
    let declare = |generation: u32| {
        let lifecycle = format!("lifecycle: {{ignore: [bootOrder], generation: {generation}}}");
        let keys =
            format!("vmid: 302, {disks}, nics: {{net0: {{bridge: vmbr0}}}}, bootOrder: [virtio0, net0], {lifecycle}");
        lab.declare(manifest("ProxmoxVM", "pxe", &keys));
    };
    declare(0);
    lab.converge();
    lab.edit_guest(302, json!({"boot": "order=scsi1;virtio0"}));
    declare(1);
    lab.apply_without_writes().exits(1).says("it boots from scsi1, but its manifest makes virtio0 the boot disk");
}

/// A VM whose rebuild has failed after the swap, with the old disk still there.
fn half_rebuilt() -> Lab {
    let lab = Lab::new();
    lab.declare(vm("db", 301, DISKS));
    lab.converge();
    lab.cause(
        "faults",
        json!({"method": "DELETE", "path": "/qemu/900000301$", "action": "status", "status": 403, "times": 1}),
    );
    lab.declare(vm("db", 301, &format!("{DISKS}, lifecycle: {{generation: 1}}")));
    lab.apply().exits(2).omits("orphaned");
    lab
}

#[test]
fn a_guest_that_is_started_in_the_middle_of_its_rebuild_is_not_rebuilt_twice() {
    let lab = half_rebuilt();
    let new_disk = serial(&lab, 301, "scsi0");
    lab.policy("suspend: true");
    lab.apply().exits(1);
    assert_eq!(lab.guest(301)["running"], true);
    lab.policy("");
    lab.converge();
    assert_eq!((serial(&lab, 301, "scsi0"), lab.setting(301, "unused0")), (new_disk, String::new()));
    assert!(lab.guest(900_000_301).is_null());
}

#[test]
fn a_rebuild_that_is_withdrawn_halfway_destroys_nothing_more_and_reports_its_copy() {
    let lab = half_rebuilt();
    lab.declare(vm("db", 301, DISKS));
    lab.apply();
    lab.plan().exits(1).says("ProxmoxVM/db-scratch  is no longer declared");
    assert!(lab.guest(301)["running"] == true && !lab.setting(301, "unused0").is_empty());
}

#[test]
fn a_guest_that_is_destroyed_in_the_middle_of_its_rebuild_comes_back_without_its_copy() {
    let lab = half_rebuilt();
    assert!(!lab.guest(900_000_301).is_null());
    crate::support::action::delete_by_hand(&lab, 301);
    lab.policy("recreate: [ProxmoxVM/db]");
    lab.converge().omits("no longer declared");
    assert!(lab.guest(900_000_301).is_null() && lab.guest(301)["running"] == true);
}

#[test]
fn a_group_that_cannot_be_rebuilt_keeps_the_next_one_waiting() {
    let lab = Lab::new();
    let spec = "osTemplate: {ref: alpine}, host: pve1, rootfs: {storage: local-lvm, size: 1GiB}";
    let groups = "[{name: a, count: 1, first: {vmid: 401}}, {name: b, count: 1, first: {vmid: 402}}]";
    let keys = format!(
        "template: {{kind: ProxmoxContainer, spec: {{{spec}}}}}, rollout: {{{QUICK}}}, lifecycle: {{generation: 1}}, groups: {groups}"
    );
    let file = "content: vztmpl, storage: shared, url: 'https://images.test/alpine.tar.xz'";
    lab.declare(manifest("ProxmoxFile", "alpine", file) + &manifest("Cluster", "lab", &keys));
    lab.converge();
    lab.edit("main.yaml", "generation: 1", "generation: 2");
    lab.edit("main.yaml", "local-lvm", "local");
    lab.apply_without_writes().exits(2).says("no storage local with the content `rootdir`");
    lab.edit("main.yaml", "storage: local,", "storage: local-lvm,");

    lab.edit_guest(401, json!({"protection": "1"}));
    lab.apply_without_writes().exits(1).says("the rollout waits for lab-a-1: it cannot be rebuilt");
    lab.edit_guest(401, json!({"protection": null}));
    lab.edit("main.yaml", "{ref: alpine}", "{volume: 'local:vztmpl/typo.tar.xz'}");
    lab.apply().exits(1).says("there is no file local:vztmpl/typo.tar.xz");
    lab.cause("faults", json!({"path": "/storage/local/content$", "action": "status", "status": 503}));
    lab.apply().exits(2).says("could not try out the new container").says("halted at lab-a-1");
    assert!(lab.guest(401)["running"] == true && lab.state()["history"]["401"]["destroys"] == 0);
    lab.edit("main.yaml", "{volume: 'local:vztmpl/typo.tar.xz'}", "{ref: alpine}");
    lab.cause(
        "faults",
        json!({"method": "POST", "path": "/lxc$", "skip": 1, "action": "fail-task", "message": "no space"}),
    );
    lab.apply().exits(2).says("the rollout waits for lab-a-1");
    assert_eq!(lab.state()["history"]["402"]["destroys"], 0);
    lab.control("DELETE", "faults", Value::Null);
    lab.converge();
}

#[test]
fn a_rebuild_that_is_broken_off_is_not_reported_as_done() {
    let lab = Lab::new();
    lab.declare(vm("db", 301, DISKS));
    lab.converge();
    let disk = serial(&lab, 301, "scsi0");
    lab.cause("hold", json!({"type": "qmshutdown", "phase": "end"}));
    lab.declare(vm("db", 301, &format!("{DISKS}, lifecycle: {{generation: 1}}")));
    let mut apply = lab.spawn(&["apply", "--yes"]);
    crate::support::until("the shutdown", || lab.guest(301)["running"] == false);
    lab.edit_guest(301, json!({"protection": "1"}));
    lab.cause("release", json!({"type": "qmshutdown"}));
    assert_eq!(apply.exit_code(), Some(1));
    assert!(apply.log().contains("it is protected") && !apply.log().contains("1 rebuilt"), "{}", apply.log());
    assert_eq!((serial(&lab, 301, "scsi0"), lab.guest(301)["running"].take()), (disk, json!(true)));
}
