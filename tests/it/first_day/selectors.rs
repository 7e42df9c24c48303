//! `--only` and `--label`.

use crate::support::lab::{Lab, Run};
use crate::support::{manifest, vm, zone};
use serde_json::json;

fn apply(lab: &Lab, selector: &str) -> Run {
    lab.run(&[&["apply", "--yes"][..], &selector.split(' ').collect::<Vec<_>>()].concat())
}

fn records(names: &[&str]) -> String {
    let records: Vec<_> = names.iter().map(|name| format!("{{name: {name}, type: A, value: 192.0.2.1}}")).collect();
    zone("lab.test", &format!("records: [{}]", records.join(", ")))
}

#[test]
fn what_is_not_selected_is_neither_changed_nor_orphaned_nor_deleted() {
    let lab = Lab::new();
    let published = "nics: {net0: {address: 192.0.2.5/24}}, dns: {zone: lab.test}, lifecycle: {restart: auto}";
    lab.declare(
        vm("db", 204, published) + &vm("app", 205, "onBoot: true") + &vm("old", 206, "") + &records(&["a", "b"]),
    );
    lab.converge();
    let moved = published.replace(".5/", ".6/");
    lab.declare(vm("db", 204, &moved) + &vm("app", 205, "onBoot: true") + &vm("new", 207, "") + &records(&["a"]));
    lab.policy("destroy: [ProxmoxVM/old]");
    lab.edit_guest(205, json!({"onboot": "0"}));
    let address = |name: &str| lab.dns.api.values("lab.test", &format!("{name}.lab.test"), "A");

    let plan = lab.run(&["plan", "--only", "proxmoxvm/DB", "-o", "json"]).exits(1).json();
    let ids: Vec<_> = plan["resources"].as_array().unwrap().iter().map(|resource| &resource["id"]).collect();
    assert_eq!(json!(ids), json!(["ProxmoxVM/db", "DnsRecord/db.lab.test/A"]));
    apply(&lab, "--only ProxmoxVM/db").exits(0).says("The selected resources match").says("not selected");
    assert_eq!((address("db"), address("b").len()), (vec!["192.0.2.6".into()], 1));
    assert!(lab.setting(205, "onboot") == "0" && !lab.guest(206).is_null() && lab.guest(207).is_null());

    apply(&lab, "--only DnsZone").exits(0);
    assert!(address("b").is_empty() && address("db").len() == 1 && !lab.guest(206).is_null());
    apply(&lab, "--only ProxmoxVM/ol* --only ProxmoxVM/new").exits(0);
    assert!(lab.guest(206).is_null() && !lab.guest(207).is_null() && lab.setting(205, "onboot") == "0");
}

#[test]
fn clusters_and_labels_select_nodes_and_an_unselected_dependency_is_waited_for() {
    let lab = Lab::new();
    let groups = "[{name: a, count: 1, first: {vmid: 201}}, {name: b, count: 1, first: {vmid: 202}}]";
    let cluster = format!("template: {{kind: ProxmoxVM, spec: {{host: pve1}}}}, groups: {groups}");
    lab.declare(manifest("Cluster", "k", &cluster) + &vm("app", 205, "lifecycle: {dependsOn: Cluster/k}"));
    apply(&lab, "--only ProxmoxVM/app").exits(1).says("ProxmoxVM/k-a-1 is not selected");
    assert_eq!(lab.writes(), [""; 0]);
    apply(&lab, "--only Cluster/k --label trueup/group=b").exits(0);
    assert!(lab.guest(201).is_null() && !lab.guest(202).is_null());
    apply(&lab, "--only Cluster/k").exits(0);
    assert!(!lab.guest(201).is_null() && lab.guest(205).is_null());

    lab.dns.meddle(|_, _| None);
    lab.run(&["plan", "--only", "Cluster"]).exits(0);
    lab.run(&["plan", "--only", "DnsZone"]).exits(2).says("out of reach");
}

#[test]
fn a_selector_that_matches_nothing_is_an_error() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, ""));
    apply(&lab, "--only ProxmoxVM/db --only ProxmoxVM/bd").exits(2).says("did you mean `ProxmoxVM/db`");
    apply(&lab, "--only db").exits(2).says("not a kind");
    apply(&lab, "--label a=b").exits(2).says("nothing has these labels");
    assert_eq!(lab.writes(), [""; 0]);
}
