//! Files, which carry no mark and must keep the promises all the same.

use super::{api, await_held_task, bare_vm, container, file, places, writes_to};
use crate::support::lab::Lab;
use crate::support::until;
use serde_json::{Value, json};

fn iso(more: &str) -> String {
    file("boot", &format!("content: iso, url: 'https://images.test/boot.iso', {more}"))
}

const NAMED: &str = "storage: local, fileName: boot.iso";

#[test]
fn shared_storage_gets_one_download_and_local_storage_needs_hosts() {
    let lab = Lab::new();
    lab.declare(iso("storage: local"));
    lab.apply_without_writes().exits(2).says("under `hosts`");
    lab.declare(iso("storage: shared, hosts: [pve1, pve2]"));
    lab.converge();
    lab.declare(iso("storage: shared"));
    lab.converge();
    assert_eq!((places(&lab, "iso/boot-"), writes_to(&lab, "download-url").len()), (vec!["shared".into()], 1));
}

#[test]
fn copies_and_files_go_only_by_name_and_not_from_under_a_guest() {
    let lab = Lab::new();
    lab.declare(iso(&format!("{NAMED}, hosts: [pve1, pve2]")));
    lab.converge();
    let user = bare_vm("power: stopped, cdroms: {ide2: {volume: 'local:iso/boot.iso'}}");
    lab.declare(iso(&format!("{NAMED}, hosts: [pve1]")) + &user);
    lab.apply().exits(1).says("ProxmoxFile/boot/hosts/pve2");
    lab.policy("destroy: [ProxmoxFile/boot/hosts/pve2]");
    lab.converge();
    assert_eq!(places(&lab, "boot.iso"), ["pve1"]);

    lab.declare(&user);
    lab.policy("destroy: [ProxmoxFile/boot]");
    lab.apply_without_writes().exits(1).says("guest 204 still uses it");
    lab.declare(bare_vm(""));
    lab.converge();
    assert!(places(&lab, "boot.iso").is_empty());
    assert_eq!(api(&lab, "GET", "/pools", Value::Null), json!([]));
}

#[test]
fn someone_elses_file_is_never_taken_or_deleted_unasked() {
    let lab = Lab::new();
    lab.cause("volumes?host=pve2", json!({"volid": "local:iso/boot.iso", "size": 7}));
    lab.declare(iso(&format!("{NAMED}, hosts: [pve1, pve2]")));
    lab.apply_without_writes().exits(2).says("lifecycle.adopt");
    lab.declare(iso(&format!("{NAMED}, hosts: [pve1]")));
    lab.converge();
    lab.declare(iso(&format!("{NAMED}, hosts: [pve1, pve2]")));
    lab.apply_without_writes().exits(2).says("was not put there by trueup");
    lab.declare("");
    lab.policy("destroy: [ProxmoxFile/boot]");
    lab.converge();
    assert_eq!(places(&lab, "boot.iso"), ["pve2"]);

    lab.policy("");
    lab.declare(iso(&format!("{NAMED}, hosts: [pve1, pve2], lifecycle: {{adopt: true}}")));
    lab.converge();
    lab.declare("");
    lab.policy("release: [ProxmoxFile/boot]");
    lab.converge();
    assert_eq!(places(&lab, "boot.iso"), ["pve1", "pve2"]);
}

#[test]
fn another_source_is_another_file() {
    let lab = Lab::new();
    lab.declare(iso("storage: shared") + &bare_vm("cdroms: {ide2: {ref: boot}}"));
    lab.converge();
    let first = lab.setting(204, "ide2");
    lab.edit("main.yaml", "boot.iso", "boot-2.iso");
    lab.apply().exits(1).says("no longer declared");
    assert!(places(&lab, "iso/boot-").len() == 2 && lab.setting(204, "ide2") != first);

    let lab = Lab::new();
    lab.declare(iso("storage: shared, fileName: fixed.iso"));
    lab.converge();
    lab.edit("main.yaml", "boot.iso", "boot-2.iso");
    lab.apply_without_writes().exits(2).says("another `fileName`");
}

#[test]
fn a_failed_download_can_be_corrected_and_a_lost_copy_comes_back() {
    let lab = Lab::new();
    lab.cause("faults", json!({"path": "download-url", "times": 1, "action": "fail-task", "message": "404 Not Found"}));
    lab.declare(iso(&format!("{NAMED}, hosts: [pve1]")));
    lab.apply().exits(2).says("404");
    lab.edit("main.yaml", "images.test", "mirror.test");
    lab.converge();
    api(&lab, "DELETE", "/nodes/pve1/storage/local/content/local:iso/boot.iso", Value::Null);
    until("the file to go", || places(&lab, "boot.iso").is_empty());
    lab.converge().says("drift");
    assert_eq!(places(&lab, "boot.iso"), ["pve1"]);
}

#[test]
fn a_run_that_is_killed_during_a_download_is_finished_without_a_second_one() {
    let lab = Lab::new();
    lab.cause("hold", json!({"type": "download"}));
    lab.declare(iso(&format!("{NAMED}, hosts: [pve1]")));
    let first = lab.spawn(&["apply", "--yes"]);
    await_held_task(&lab);
    drop(first);
    let looks = || lab.proxmox_requests().iter().filter(|request| request["path"] == "/nodes/pve1/tasks").count();
    let mut second = lab.spawn(&["apply", "--yes"]);
    until("the second run to find the task", || looks() > 1);
    lab.cause("release", json!({"type": "download"}));
    until("the second run to end", || second.has_ended());
    lab.plan().exits(0);
    assert_eq!(writes_to(&lab, "download-url").len(), 1);
}

#[test]
fn a_download_that_ended_unseen_is_still_told_from_a_file_that_takes_its_place() {
    let lab = Lab::new();
    lab.cause("hold", json!({"type": "download"}));
    lab.declare(iso(&format!("{NAMED}, hosts: [pve1]")));
    let first = lab.spawn(&["apply", "--yes"]);
    await_held_task(&lab);
    drop(first);
    lab.cause("release", json!({"type": "download"}));
    until("the file", || !places(&lab, "boot.iso").is_empty());
    lab.converge();

    lab.cause("volumes", json!({"volid": "local:iso/boot.iso", "size": 7}));
    lab.declare("");
    lab.policy("destroy: [ProxmoxFile/boot]");
    lab.converge();
    assert_eq!(places(&lab, "boot.iso"), ["pve1"]);
}

#[test]
fn a_corrected_url_leaves_no_orphan_that_never_existed() {
    let lab = Lab::new();
    lab.cause("downloads", json!({"url": "https://images.test/boot.iso", "status": 404}));
    lab.declare(iso("storage: shared"));
    lab.apply().exits(2).says("404");
    lab.edit("main.yaml", "images.test", "mirror.test");
    lab.converge().omits("no longer declared");
}

#[test]
fn a_dead_host_holds_back_only_its_own_copy_and_guests() {
    let lab = Lab::new();
    lab.cause("hosts/pve3", json!({"up": false}));
    lab.copy("example-repo/talos");
    lab.apply().exits(2).says("pve3 is offline");
    assert!(lab.guest(301)["running"] == true && lab.guest(303).is_null());
    lab.cause("hosts/pve3", json!({"up": true}));
    lab.converge();
}

#[test]
fn a_hook_script_is_checked_and_an_edit_on_the_host_is_undone() {
    let lab = Lab::new();
    let declare = |more: &str| {
        let hook = file("hook.sh", &format!("content: snippets, storage: local, hosts: [pve1], {more}"));
        lab.declare(hook + &container("hookScript: {ref: hook.sh}"));
    };
    declare("data: apk add openssh");
    lab.run(&["validate"]).exits(2).says("must be executable").says("`firstBoot`");
    declare("data: 'echo $1', mode: '0755'");
    lab.converge();
    let path = lab.root.path().join("sim/hosts/pve1/local/snippets/hook.sh");
    std::fs::write(&path, "edited by hand").unwrap();
    lab.converge().says("drift");
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "echo $1");
}

#[test]
fn a_listed_file_is_not_taken_for_gone_while_the_register_cannot_be_read() {
    let lab = Lab::new();
    lab.declare(iso("storage: shared"));
    lab.converge();
    lab.declare("");
    lab.policy("destroy: [ProxmoxFile/boot]");
    lab.cause("faults", json!({"method": "GET", "path": "^/pools", "action": "status", "status": 403}));
    lab.apply_without_writes()
        .exits(2)
        .says("the register of files could not be read")
        .says("may be one of the objects");
    lab.policy("destroy: [ProxmoxVM/gone]");
    lab.plan().omits("may be one of the objects");

    lab.control("DELETE", "faults", Value::Null);
    lab.policy("destroy: [ProxmoxFile/boot]");
    let mut entries = lab.state()["usbMappings"]["trueup-lab"]["map"].take();
    entries.as_array_mut().unwrap().push(json!("node=trueup-files,id=0000:0000,description=!"));
    lab.cause("mappings/usb/trueup-lab", json!({"map": entries}));
    lab.apply_without_writes().exits(2).says("is damaged").says("may be one of the objects");
}

#[test]
fn spellings_of_a_url_give_one_file() {
    let lab = Lab::new();
    lab.declare(iso("storage: shared"));
    lab.converge();
    lab.edit("main.yaml", "https://images.test/", "HTTPS://Images.test:443/old/../");
    lab.apply_without_writes().exits(0);
}

#[test]
fn a_renamed_download_is_told_the_file_name_that_keeps_it() {
    let lab = Lab::new();
    let spec = "content: iso, storage: shared, url: 'https://images.test/a.iso'";
    lab.declare(file("old", spec));
    lab.converge();
    let downloaded = writes_to(&lab, "/download-url");
    let keeping = format!("fileName: {}", downloaded[0]["params"]["filename"].as_str().unwrap());
    lab.declare(file("new", &format!("{spec}, lifecycle: {{renamedFrom: old}}")));
    lab.plan().says(&keeping);
    lab.declare(file("new", &format!("{spec}, lifecycle: {{renamedFrom: old}}, {keeping}")));
    lab.converge().omits("warning");
    assert_eq!(writes_to(&lab, "/download-url"), downloaded);
}
