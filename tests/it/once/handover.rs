//! `created` hooks, `bootstrap`, and the destruction of a whole cluster.

use super::{define, take_log};
use crate::support::action::{Action, read};
use crate::support::lab::Lab;
use crate::support::{manifest, until, vm};

const NIC: &str = "nics: {net0: {bridge: vmbr0, address: dhcp}}, agent: {enabled: true}";
const WHOLE: [&str; 5] = [
    "join lab-cp-1 192.0.2.11",
    "join lab-cp-2 192.0.2.12",
    "found lab-cp-1 192.0.2.11",
    "fetch lab-cp-1 192.0.2.11",
    "join lab-worker-1 192.0.2.21",
];

fn cluster(more: &str) -> String {
    let template = "{kind: ProxmoxVM, spec: {clone: {from: debian-12-cloud}, nics: {net0: {bridge: vmbr0}}}}";
    let groups = "{name: cp, count: 2, first: {vmid: 201, address: 192.0.2.11/24}}, \
                  {name: worker, count: 1, first: {vmid: 211, address: 192.0.2.21/24}}";
    manifest("Cluster", "lab", &format!("template: {template}, groups: [{groups}], rollout: {{soak: 0s}}, {more}"))
}

fn lab() -> Lab {
    let lab = Lab::new();
    define(&lab, &["join", "found", "fetch"]);
    lab.declare(cluster("lifecycle: {hooks: {created: [join]}}, bootstrap: [found, fetch]"));
    lab
}

fn sorted<S: ToString>(lines: &[S]) -> Vec<String> {
    let mut lines: Vec<String> = lines.iter().map(S::to_string).collect();
    lines.sort();
    lines
}

#[test]
fn each_command_runs_once_in_its_order_and_again_only_after_all_was_destroyed() {
    let lab = lab();
    lab.plan().says("bootstraps the cluster with `found`, `fetch`");
    lab.converge();
    let log = take_log(&lab);
    assert_eq!(sorted(&log), sorted(&WHOLE));
    let place = |line: usize| log.iter().position(|found| found == WHOLE[line]);
    assert!(place(0).max(place(1)) < place(2) && place(2) < place(3), "{log:?}");

    lab.edit("main.yaml", "lifecycle: {", "lifecycle: {generation: 2, ");
    lab.converge();
    assert_eq!(take_log(&lab), [WHOLE[0], WHOLE[1], WHOLE[4]]);

    let manifests = std::fs::read_to_string(lab.dir().join("main.yaml")).unwrap();
    lab.declare("");
    lab.policy("destroy: [Cluster/lab]");
    lab.converge().says("- ProxmoxVM/lab-cp-2").says("- ProxmoxVM/lab-worker-1").says("3 destroyed");
    lab.declare(manifests);
    lab.converge();
    assert_eq!(sorted(&take_log(&lab)), sorted(&WHOLE));

    // The entry has been used.
    lab.declare("");
    lab.apply_without_writes().exits(1).says("3 orphaned");
}

#[test]
fn an_entry_that_was_applied_before_its_cluster_left_is_used_up_and_the_plan_says_so() {
    let lab = lab();
    lab.converge();
    lab.policy("destroy: [Cluster/lab]");
    lab.apply().exits(0).says("that cluster is still declared");
    lab.declare("");
    lab.apply_without_writes().exits(1).says("and so is used up").says("`Cluster/lab+1`");
}

#[test]
fn the_entry_for_a_cluster_takes_only_its_orphans() {
    let lab = lab();
    lab.converge();
    lab.edit("main.yaml", "count: 2", "count: 1");
    lab.policy("destroy: [Cluster/lab]");
    lab.converge().says("1 destroyed");
    assert_eq!([201, 202, 211].map(|vmid| lab.guest(vmid).is_null()), [false, true, false]);
}

#[test]
fn nothing_runs_for_what_was_there_before() {
    let lab = lab();
    let manifests = std::fs::read_to_string(lab.dir().join("main.yaml")).unwrap();
    lab.declare(cluster("") + &vm("db", 300, NIC));
    lab.converge();
    lab.declare(
        manifests.replace("count: 1", "count: 2")
            + &vm("db", 300, &format!("{NIC}, lifecycle: {{hooks: {{created: [join]}}}}")),
    );
    lab.converge();
    assert_eq!(take_log(&lab), ["join lab-worker-2 192.0.2.22"]);
}

#[test]
fn a_hook_waits_for_a_lease_and_until_it_succeeds_the_guest_is_not_ready() {
    let lab = lab();
    lab.declare(
        vm("db", 300, &format!("{NIC}, lifecycle: {{hooks: {{created: [join]}}}}"))
            + &vm("web", 301, "lifecycle: {dependsOn: [ProxmoxVM/db]}"),
    );
    let failure = lab.root.path().join("fail-join");
    std::fs::write(&failure, "").unwrap();
    lab.apply().exits(2).says("`created` hook `join`");
    assert!(lab.guest(301).is_null());
    std::fs::remove_file(failure).unwrap();
    lab.converge();
    let report = lab.run(&["plan", "-o", "json"]).json();
    let db = report["resources"].as_array().unwrap().iter().find(|found| found["id"] == "ProxmoxVM/db").unwrap();
    assert_eq!(take_log(&lab), [format!("join db {}", db["addresses"][0].as_str().unwrap())]);
}

#[test]
fn a_crash_during_a_command_repeats_that_command_and_none_before_it() {
    for (held, line) in [("found", WHOLE[2]), ("fetch", WHOLE[3])] {
        let lab = lab();
        let hold = lab.root.path().join(format!("hold-{held}"));
        std::fs::write(&hold, "").unwrap();
        let mut run = lab.spawn(&["apply", "--yes"]);
        let log = || std::fs::read_to_string(lab.root.path().join("commands.log")).unwrap_or_default();
        until("the command to begin", || log().contains(line));
        run.signal("KILL");
        until("the end of the run", || run.has_ended());
        std::fs::remove_file(hold).unwrap();
        lab.converge();
        let of_first_group =
            |lines: &[String]| sorted(&lines.iter().filter(|line| line.contains("-cp-")).collect::<Vec<_>>());
        assert_eq!(of_first_group(&take_log(&lab)), sorted(&[&WHOLE[..4], &[line]].concat()));
    }
}

#[test]
fn commands_that_an_earlier_release_left_owing_are_run() {
    let lab = lab();
    read::<Vec<Action>>("tests/formats/marks/v1/handover.yaml").iter().for_each(|action| action.perform(&lab));
    lab.apply().exits(0);
    assert_eq!(take_log(&lab), ["fetch lab-cp-1 192.0.2.11"]);
}

#[test]
fn a_cluster_with_an_adopted_node_is_not_bootstrapped_even_if_its_other_nodes_came_first() {
    let lab = lab();
    let config = serde_json::json!({"name": "lab-cp-1", "ide2": "shared:201/vm-201-cloudinit.qcow2,media=cdrom", "net0": "virtio=02:00:5E:10:00:01,bridge=vmbr0", "ipconfig0": "ip=192.0.2.11/24"});
    lab.cause(
        "guests",
        serde_json::json!([{"vmid": 201, "host": "pve1", "type": "qemu", "running": true, "config": config}]),
    );
    lab.apply().exits(2).says("conflict");
    lab.edit("main.yaml", "lifecycle: {", "lifecycle: {adopt: true, ");
    lab.apply().says("does not run, since ProxmoxVM/lab-cp-1 was adopted");
    lab.apply();
    let log = take_log(&lab);
    assert!(log.contains(&WHOLE[1].to_owned()) && log.iter().all(|line| !line.contains("lab-cp-1")), "{log:?}");
}
