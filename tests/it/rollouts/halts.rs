//! What must not get round a halt or a gate, and what must not start one again.

use super::{
    Power, QUICK, Services, TOO_LITTLE, add_bad_template, boot_disks, cluster, memories, with_checked_cluster,
};
use crate::support::git::Origin;
use crate::support::lab::Lab;
use crate::support::{manifest, until, zone};
use serde_json::json;

#[test]
fn a_node_with_an_unmet_dependency_waits_untouched_and_names_it() {
    let lab = Lab::new();
    lab.configure(|config| config["commands"] = json!({"pre": {"run": ["touch", "ran"]}}));
    lab.declare(cluster(2, "memory: 1GiB", &format!("{QUICK}, before: [pre]"), ""));
    lab.converge();
    lab.dns.api.create_zone("theirs.test");
    lab.write("dns.yaml", zone("theirs.test", ""));
    lab.edit("main.yaml", "memory: 1GiB", "memory: 2GiB");
    lab.edit("main.yaml", "groups:", "lifecycle: {dependsOn: [DnsZone/theirs.test]}, groups:");
    lab.apply_without_writes().says("waits for DnsZone/theirs.test");
    assert!(!lab.root.path().join("ran").exists());
}

#[test]
fn reverting_a_bad_image_mends_its_node_and_spares_the_others() {
    let (lab, _services) = with_checked_cluster();
    add_bad_template(&lab);
    let (good, disks) = (std::fs::read(lab.dir().join("main.yaml")).unwrap(), boot_disks(&lab));
    lab.edit("main.yaml", "debian-12-cloud}", "bad}, lifecycle: {generation: 1}");
    lab.apply().exits(2).says("halted at lab-cp-1");
    lab.declare(good);
    lab.plan().says("ProxmoxVM/lab-cp-1").says("this destroys");
    lab.converge();
    assert_eq!(boot_disks(&lab)[1..], disks[1..]);
    assert_ne!(lab.guest(201)["disks"]["scsi0"]["size"], super::SIZE_OF_BAD_IMAGE);
}

#[test]
fn workers_wait_while_the_control_plane_fails_its_check() {
    let lab = Lab::new();
    let services = Services::start(&lab, 3);
    let workers = "{name: worker, count: 1, first: {vmid: 211}, spec: {memory: 2GiB}, rollout: {health: []}}";
    lab.declare(cluster(3, "", &format!("{QUICK}, timeout: 1s, {}", services.check()), workers));
    lab.converge();
    lab.edit("main.yaml", "2GiB", "3GiB");
    services.set_sick(&[201, 202, 203]);
    lab.apply_without_writes().exits(1).says("the rollout waits for lab-cp-1").says("fails the check");
    services.set_sick(&[]);
    lab.converge();
}

#[test]
fn commits_during_a_soak_do_not_start_it_again() {
    let lab = Lab::new();
    lab.declare(cluster(2, "memory: 1GiB", "soak: 6s", ""));
    lab.converge();
    lab.edit("main.yaml", "memory: 1GiB", "memory: 2GiB");
    let origin = Origin::of(&lab);
    let _daemon = lab.spawn(&["run"]);
    let mut number = 0;
    until("the second turn", || {
        number += 1;
        lab.write("README.md", format!("{number}"));
        let revision = origin.commit();
        origin.await_status(|status| status["revision"] == revision.as_str());
        lab.setting(202, "memory") == "2048"
    });
    assert!(number > 1);
}

#[test]
fn the_halt_outlasts_its_node() {
    for way_out in ["skip: [1], hosts:", "nodes: {lab-cp-1: {spec: {power: stopped}}}, hosts:"] {
        let (lab, _services) = with_checked_cluster();
        lab.edit("main.yaml", "memory: 1GiB", TOO_LITTLE);
        lab.apply().exits(2).says("halted at lab-cp-1");
        lab.edit("main.yaml", "hosts:", way_out);
        lab.apply().exits(2).says("lab-cp-1");
        if way_out.starts_with("skip") {
            lab.policy("destroy: [ProxmoxVM/lab-cp-1]");
            lab.apply().exits(2);
        }
        lab.apply().exits(2);
        assert_eq!(memories(&lab)[1..], ["1024", "1024"]);

        lab.edit("main.yaml", TOO_LITTLE, "memory: 2GiB");
        lab.converge();
        assert_eq!(memories(&lab)[1..], ["2048", "2048"]);
    }
}

#[test]
fn a_rebuilt_container_that_could_not_be_created_at_first_still_soaks_and_runs_its_last_hook() {
    let lab = Lab::new();
    lab.cause("volumes", json!({"volid": "shared:vztmpl/a.tar.xz", "size": 1024}));
    lab.configure(|config| {
        for name in ["check", "post"] {
            config["commands"][name] = json!({"run": ["sh", "-c", "echo $0 $TRUEUP_NODE_ID >>log", name]});
        }
    });
    let spec = "osTemplate: {volume: 'shared:vztmpl/a.tar.xz'}, rootfs: {storage: shared, size: 1GiB}";
    let keys = format!(
        "template: {{kind: ProxmoxContainer, spec: {{{spec}}}}}, lifecycle: {{generation: 1}}, \
         rollout: {{soak: 1s, health: [{{command: check}}], after: [post]}}, \
         groups: [{{name: cp, count: 1, first: {{vmid: 401}}, hosts: [pve1]}}]"
    );
    lab.declare(manifest("Cluster", "lab", &keys));
    lab.converge();
    lab.edit("main.yaml", "generation: 1", "generation: 2");
    // The first creation is the trial on a scratch guest.
    lab.cause("faults", json!({"method": "POST", "path": "/lxc$", "action": "fail-task", "skip": 1, "times": 1}));
    let mut power = Power::of(&lab);
    lab.apply().exits(2);
    assert!(power.events().contains("x401") && lab.guest(401).is_null());
    lab.write("../log", "");
    lab.converge();
    let log = std::fs::read_to_string(lab.root.path().join("log")).unwrap();
    assert!(log.starts_with("check 401\ncheck 401\n") && log.ends_with("post 401\n"), "{log}");
}
