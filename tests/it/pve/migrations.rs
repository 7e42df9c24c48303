//! Moves that are blocked or fail.

use super::{bare_vm, container, places};
use crate::support::lab::Lab;
use crate::support::{manifest, vm};
use serde_json::{Value, json};

const TOOLS: &str = "local:iso/tools.iso";

fn lab_with_tools_on_two_hosts() -> Lab {
    let lab = Lab::new();
    for host in ["pve1", "pve2"] {
        lab.cause(&format!("volumes?host={host}"), json!({"volid": TOOLS, "size": 1024}));
    }
    lab
}

#[test]
fn a_local_image_that_is_not_declared_is_named_before_the_turn() {
    let lab = lab_with_tools_on_two_hosts();
    let template = "{kind: ProxmoxVM, spec: {host: pve1, clone: {from: debian-12-cloud}}}";
    let groups = "[{name: cp, count: 1, first: {vmid: 201}}]";
    lab.declare(manifest("Cluster", "lab", &format!("template: {template}, rollout: {{soak: 0s}}, groups: {groups}")));
    lab.converge();
    lab.edit_guest(201, json!({"ide0": format!("{TOOLS},media=cdrom")}));
    lab.edit("main.yaml", "pve1", "pve2");
    lab.apply_without_writes().exits(2).says("it cannot migrate while ide0 holds local:iso/tools.iso");
}

#[test]
fn a_local_image_that_is_declared_along_with_the_move_comes_along() {
    let lab = lab_with_tools_on_two_hosts();
    lab.declare(bare_vm(""));
    lab.converge();
    lab.edit_guest(204, json!({"ide0": format!("{TOOLS},media=cdrom,serial=ABC")}));
    lab.declare(bare_vm(&format!("cdroms: {{ide0: {{volume: '{TOOLS}'}}}}")).replace("pve1", "pve2"));
    lab.converge();
    assert_eq!(lab.setting(204, "ide0"), format!("{TOOLS},media=cdrom,serial=ABC,size=1K"));
}

#[test]
fn a_template_with_a_local_image_is_not_cloned_for_another_host() {
    let lab = lab_with_tools_on_two_hosts();
    lab.edit_guest(9000, json!({"ide0": format!("{TOOLS},media=cdrom")}));
    lab.declare(vm("db", 204, ""));
    lab.plan().exits(2).says("it cannot migrate while ide0 holds");
}

#[test]
fn a_failed_migration_puts_the_image_and_the_seed_back() {
    let lab = lab_with_tools_on_two_hosts();
    let declared = vm("db", 204, &format!("cloudInit: {{userData: x}}, cdroms: {{ide0: {{volume: '{TOOLS}'}}}}"));
    lab.declare(&declared);
    lab.converge();
    let drives = || [lab.setting(204, "ide0"), lab.setting(204, "ide2")];
    let before = drives();
    lab.cause("faults", json!({"path": "/migrate$", "action": "fail-task", "message": "the link went down"}));
    lab.edit("main.yaml", "pve1", "pve2");
    lab.apply().exits(2).says("the link went down");
    assert_eq!((drives(), places(&lab, "trueup-seed-204")), (before.clone(), vec!["pve1".to_owned()]));

    lab.control("DELETE", "faults", Value::Null);
    lab.converge();
    assert_eq!((drives(), places(&lab, "trueup-seed-204")), (before, vec!["pve2".to_owned()]));
}

#[test]
fn a_containers_failed_migration_shows_the_cause_from_the_log() {
    let lab = Lab::new();
    lab.declare(container("nics: {net0: {bridge: vmbr0}}"));
    lab.converge();
    lab.cause("hosts/pve2", json!({"bridges": ["vmbr1"]}));
    // Otherwise the plan would find that there is no such bridge.
    lab.cause("faults", json!({"path": "/network$", "action": "status", "status": 503}));
    lab.edit("main.yaml", "pve1", "pve2");
    lab.apply().exits(2).says("migration problems; ERROR: bridge 'vmbr0' does not exist");
}
