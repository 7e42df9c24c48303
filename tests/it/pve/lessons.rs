//! Bugs that other tools for Proxmox have shipped, one test for each.

use super::{KEY, bare_vm, container, places, set, writes_to};
use crate::support::lab::Lab;
use crate::support::{vm, zone};
use serde_json::{Value, json};

fn converged(manifests: impl AsRef<[u8]>) -> Lab {
    let lab = Lab::new();
    lab.declare(manifests);
    lab.converge();
    lab
}

/// Goes from one spec of a clone to another, and checks that its disk is the same one.
fn changed(before: &str, after: &str) -> Lab {
    let lab = converged(vm("db", 204, before));
    let data = lab.guest(204)["disks"]["scsi0"]["serial"].clone();
    lab.declare(vm("db", 204, after));
    lab.converge();
    assert!(
        !data.is_null() && lab.guest(204)["disks"]["scsi0"]["serial"] == data && lab.setting(204, "unused0").is_empty()
    );
    lab
}

#[test]
fn a_guest_that_was_migrated_by_hand_is_found_and_not_made_again() {
    let lab = converged(vm("db", 204, ""));
    lab.cause("guests/204", json!({"host": "pve3"}));
    lab.apply_without_writes().exits(1).says("204 on pve3").says("drift");
}

#[test]
fn a_failover_by_ha_is_no_difference_even_under_enforce() {
    let lab = converged(vm("db", 204, "ha: true"));
    lab.cause("guests/204", json!({"host": "pve3"}));
    lab.policy("drift: enforce");
    lab.apply_without_writes().exits(0);
}

#[test]
fn a_guest_that_has_not_arrived_yet_is_looked_up_again() {
    let lab = converged(vm("db", 204, ""));
    let message = "Configuration file 'nodes/pve3/qemu-server/204.conf' does not exist";
    lab.cause(
        "faults",
        json!({"path": "pve3/qemu/204/(config|pending)", "times": 3, "action": "status", "message": message}),
    );
    lab.edit("main.yaml", "pve1", "pve3");
    lab.converge();
    assert_eq!(lab.guest(204)["migrations"], 1);
}

#[test]
fn new_ssh_keys_keep_the_guest() {
    let lab =
        changed(&format!("cloudInit: {{sshKeys: ['{KEY} old']}}"), &format!("cloudInit: {{sshKeys: ['{KEY} new']}}"));
    assert!(lab.setting(204, "sshkeys").ends_with("new"));
}

#[test]
fn a_new_disk_keeps_the_guest() {
    assert!(changed("", "disks: {scsi1: {storage: shared, size: 1GiB}}").setting(204, "scsi1").contains("size=1G"));
}

#[test]
fn every_disk_that_goes_with_a_guest_is_named_first() {
    let lab = converged(vm("db", 204, "disks: {scsi1: {storage: local-lvm, size: 7GiB}}"));
    lab.declare("");
    lab.apply_without_writes().exits(1).says("7 GiB disk scsi1").says("3 GiB disk scsi0");
}

#[test]
fn changing_a_disks_option_does_not_detach_it() {
    let lab = changed(
        "disks: {scsi0: {storage: shared, size: 3GiB}}",
        "disks: {scsi0: {storage: shared, size: 3GiB, backup: false}}",
    );
    assert!(lab.setting(204, "scsi0").contains("backup=0"));
}

#[test]
fn a_disk_that_would_not_go_is_no_success() {
    let lab = converged(vm("db", 204, "disks: {scsi1: {storage: local-lvm, size: 1GiB}}"));
    lab.cause("guests/204", json!({"refusesUnplug": true}));
    lab.declare(vm("db", 204, ""));
    lab.policy("destroy: [ProxmoxVM/db/disks/scsi1]");
    assert_ne!(lab.apply().code, 0);
    assert_ne!(lab.plan().code, 0);
    assert_eq!(places(&lab, "local-lvm:vm-204"), ["pve1"]);
}

#[test]
fn pending_options_do_not_bring_an_old_size_back() {
    let lab = converged(vm("db", 204, ""));
    lab.declare(vm("db", 204, "disks: {scsi0: {size: 9GiB, discard: true}}"));
    lab.apply().exits(1);
    assert!(lab.guest(204)["pending"]["scsi0"].as_str().unwrap().contains("size=9G"));
}

#[test]
fn the_passwords_mask_is_never_written_back() {
    let lab = changed("cloudInit: {password: hunter22}", "cloudInit: {password: hunter22, user: ops}");
    assert_eq!(lab.guest(204)["password"], "hunter22");
}

#[test]
fn a_container_keeps_its_mac() {
    let lab = converged(container("nics: {net0: {bridge: vmbr0}}"));
    let mac = lab.guest(400)["interfaces"][0]["mac"].clone();
    lab.edit("main.yaml", "vmbr0", "vmbr0, vlan: 7");
    lab.converge();
    assert!(mac.is_string() && lab.guest(400)["interfaces"][0]["mac"] == mac);
}

#[test]
fn tags_are_a_set() {
    let lab = converged(vm("db", 204, "tags: [a, b]"));
    lab.edit_guest(204, json!({"tags": "B,a"}));
    lab.apply_without_writes().exits(0);
}

#[test]
fn a_containers_description_settles() {
    converged(container("description: \"notes\\n\\n\"")).apply_without_writes().exits(0);
}

#[test]
fn an_empty_cd_drive_settles_in_any_spelling() {
    let lab = converged(bare_vm("cdroms: {ide2: empty}"));
    lab.edit_guest(204, json!({"ide2": "media=cdrom,file=none"}));
    lab.apply_without_writes().exits(0);
}

#[test]
fn memory_is_read_as_text_and_as_a_number() {
    let lab = converged(bare_vm("memory: 2GiB") + &container("memory: 2GiB"));
    lab.edit_guest(204, json!({"memory": "current=2048"}));
    lab.apply_without_writes().exits(0);
}

#[test]
fn a_colon_in_a_keys_comment_is_encoded() {
    assert!(
        converged(vm("db", 204, &format!("cloudInit: {{sshKeys: ['{KEY} a:b']}}")))
            .setting(204, "sshkeys")
            .ends_with("a%3Ab")
    );
}

#[test]
fn a_task_with_warnings_has_succeeded() {
    let lab = Lab::new();
    lab.cause("faults", json!({"path": "/lxc$", "method": "POST", "action": "warn-task"}));
    lab.declare(container(""));
    lab.converge().omits("WARNINGS");
}

fn several() -> Lab {
    converged((201..206).map(|vmid| vm(&format!("n{vmid}"), vmid, "")).collect::<String>())
}

#[test]
fn parallel_clones_do_not_run_into_the_storages_lock() {
    let tasks = several().control("GET", "tasks", Value::Null);
    assert!(tasks.as_array().unwrap().iter().all(|task| task["exitstatus"] == "OK"), "{tasks}");
}

#[test]
fn ids_are_declared_and_never_drawn() {
    let requests = several().proxmox_requests();
    assert!(
        requests
            .iter()
            .filter(|request| request["path"] == "/cluster/nextid")
            .all(|request| request["params"]["vmid"].is_string())
    );
}

#[test]
fn a_token_is_enough_for_features_that_are_off() {
    let lab = Lab::new();
    set(&lab, "rootPassword", Value::Null);
    lab.declare(container("features: {nesting: true, keyctl: false}"));
    lab.converge();
    assert_eq!(writes_to(&lab, "/lxc")[0]["params"]["features"], "nesting=1");
}

#[test]
fn a_guest_under_ha_is_stopped_and_started_for_real() {
    let lab = changed("ha: true, power: running", "ha: true, power: stopped");
    assert_eq!(lab.guest(204)["running"], false);
    lab.edit("main.yaml", "stopped", "running");
    lab.converge();
    assert_eq!(lab.guest(204)["running"], true);
}

#[test]
fn creating_a_guest_does_not_wait_for_its_agent() {
    let lab = Lab::new();
    lab.cause("faults", json!({"method": "GET", "path": "/agent/", "action": "status", "status": 500}));
    lab.declare(zone("lab.test", "") + &bare_vm("agent: {enabled: true}, nics: {net0: {bridge: vmbr0}}"));
    lab.apply().exits(0).omits("waiting");
    // It is asked for the inventory's sake each time that the running guest is read, and never in a loop.
    let requests = lab.proxmox_requests();
    let asked = requests.iter().filter(|request| request["path"].as_str().unwrap().contains("/agent"));
    assert!(asked.count() <= 2);
}
