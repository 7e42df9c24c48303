//! A guest that could not start again is not stopped.

use super::{api, await_tasks, bare_vm, file, set, writes_to};
use crate::support::lab::Lab;
use crate::support::manifest;
use serde_json::{Value, json};

/// One node, 201, on pve1.
fn cluster(more: &str) -> String {
    let template = format!("{{kind: ProxmoxVM, spec: {{host: pve1, clone: {{from: debian-12-cloud}}, {more}}}}}");
    let groups = "[{name: cp, count: 1, first: {vmid: 201}}]";
    manifest("Cluster", "lab", &format!("template: {template}, rollout: {{soak: 0s}}, groups: {groups}"))
}

#[test]
fn a_node_whose_unchanged_configuration_names_what_has_gone_gets_no_turn() {
    let lab = Lab::new();
    lab.declare(cluster("memory: 1GiB"));
    lab.converge();
    lab.declare(cluster("memory: 2GiB"));
    let cases = [
        ("ide0", "local:iso/gone.iso,media=cdrom", "there is no file local:iso/gone.iso on pve1"),
        ("hookscript", "local:snippets/gone.sh", "there is no file local:snippets/gone.sh on pve1"),
        ("cicustom", "vendor=local:snippets/gone.yaml", "there is no file local:snippets/gone.yaml on pve1"),
        ("hostpci0", "mapping=tpu", "there is no PCI mapping tpu"),
        ("scsi5", "gone:vm-201-disk-0,size=1G", "the storage gone is not on pve1"),
        ("net1", "virtio=BC:24:11:00:02:01,bridge=vmbr0,mtu=9000", "net1 has an MTU of 9000"),
        ("vcpus", "4", "its `vcpus` is 4"),
    ];
    for (key, value, cause) in cases {
        lab.edit_guest(201, json!({key: value}));
        let run = lab.apply().says(cause);
        assert!(run.code != 0 && lab.guest(201)["boots"] == 1 && lab.guest(201)["running"] == true, "{key}");
        lab.edit_guest(201, json!({key: null}));
    }
    assert_eq!(writes_to(&lab, "/shutdown").len(), 0);
    lab.converge();
    assert_eq!(lab.setting(201, "memory"), "2048");
}

#[test]
fn the_change_that_replaces_what_has_gone_is_not_held_by_it() {
    let lab = Lab::new();
    lab.declare(cluster("memory: 1GiB, cdroms: {ide0: empty}"));
    lab.converge();
    lab.edit_guest(201, json!({"ide0": "local:iso/gone.iso,media=cdrom"}));
    lab.cause("volumes", json!({"volid": "shared:iso/tools.iso", "size": 1024}));
    lab.declare(cluster("memory: 2GiB, cdroms: {ide0: {volume: 'shared:iso/tools.iso'}}"));
    lab.converge();
    assert_eq!(lab.guest(201)["boots"], 2);
}

#[test]
fn a_change_that_needs_no_restart_goes_ahead_and_enforced_drift_does_not() {
    let lab = Lab::new();
    lab.declare(cluster("memory: 1GiB"));
    lab.converge();
    lab.edit_guest(201, json!({"ide0": "local:iso/gone.iso,media=cdrom"}));
    lab.declare(cluster("memory: 1GiB, tags: [web]"));
    lab.converge();
    lab.edit_guest(201, json!({"memory": "4096"}));
    lab.policy("drift: enforce");
    lab.apply_without_writes().exits(2).says("it would not start again, since there is no file local:iso/gone.iso");
}

#[test]
fn a_restart_waits_for_a_declared_image_that_is_fetched_again() {
    let lab = Lab::new();
    let url = "https://images.test/a.iso";
    let image = file("boot", &format!("content: iso, storage: shared, fileName: a.iso, url: '{url}'"));
    lab.declare(image + &cluster("memory: 1GiB, cdroms: {ide0: {ref: boot}}"));
    lab.converge();
    api(&lab, "DELETE", "/nodes/pve1/storage/shared/content/shared:iso%2Fa.iso", Value::Null);
    await_tasks(&lab);
    lab.cause("downloads", json!({"url": url, "status": 404}));
    lab.edit("main.yaml", "1GiB", "2GiB");
    lab.apply().exits(2);
    assert_eq!(writes_to(&lab, "/shutdown").len(), 0);
    lab.cause("downloads", json!({"url": url}));
    lab.converge();
}

#[test]
fn a_start_that_git_asks_for_is_checked_too() {
    let lab = Lab::new();
    lab.declare(bare_vm("power: stopped, nics: {net0: {bridge: vmbr0}}"));
    lab.converge();
    lab.cause("hosts/pve1", json!({"bridges": ["vmbr1"]}));
    lab.edit("main.yaml", "stopped", "running");
    lab.apply_without_writes().exits(2).says("there is no bridge vmbr0 on pve1");
    lab.edit("main.yaml", "vmbr0", "vmbr1");
    lab.converge();
}

#[test]
fn a_rolling_restart_asks_for_the_right_to_stop_and_start() {
    let lab = Lab::new();
    lab.declare(cluster("memory: 1GiB"));
    lab.converge();
    let acl = json!({"/": ["Sys.Audit", "VM.Audit", "VM.Config.*", "Datastore.Audit", "Mapping.*"]});
    set(&lab, "token", lab.cause("tokens", json!({"id": "ops@pve!few", "acl": acl}))["token"].take());
    lab.declare(cluster("memory: 1GiB, tags: [web]"));
    lab.plan().exits(1).omits("lacks");
    lab.declare(cluster("memory: 2GiB"));
    lab.plan().exits(1).says("lacks VM.PowerMgmt on /vms");
    lab.run(&["doctor"]).says("VM.PowerMgmt");
}
