//! What `render` and templates make of a spec.

use crate::support::lab::{Lab, Project};
use crate::support::manifest;
use serde_json::json;

#[test]
fn what_is_declared_by_its_name_alone_is_rendered() {
    let project = Project::new();
    let domain = "lifecycle: {adopt: true}, disks: {vda: {}}, nics: {net0: {}}";
    project.declare(
        manifest("ProxmoxCluster", "lab", "primary: pve3, members: {Alpha: {}, beta: null, pve3: {}}")
            + &manifest("LibvirtDomain", "vm", domain),
    );
    let rendered = project.run(&["render", "-o", "json"]).exits(0).json();
    let [cluster, domain] = [0, 1].map(|index| &rendered["resources"][index]["spec"]);
    assert_eq!(cluster["members"], json!({"alpha": {}, "beta": {}, "pve3": {}}));
    assert_eq!(
        [&domain["disks"], &domain["nics"], &domain["cpu"]],
        [&json!({"vda": {}}), &json!({"net0": {}}), &json!(null)]
    );
}

#[test]
fn a_template_knows_the_host_only_where_that_is_fixed() {
    let lab = Lab::new();
    lab.write("notes.j2", "On {{ host | default('any') }}.");
    let declare = |group: &str| {
        let template = "{kind: ProxmoxVM, spec: {description: {template: notes.j2}, power: stopped}}";
        let groups = format!("[{{name: w, count: 2, first: {{vmid: 201}}, {group}}}]");
        lab.declare(manifest("Cluster", "lab", &format!("template: {template}, groups: {groups}")));
    };
    for (group, cause) in [
        ("hosts: [pve1, pve2]", "any of its `hosts`"),
        ("spec: {host: pve1, hosts: [pve1, pve2]}", "any of its `hosts`"),
        ("hosts: [pve1], spec: {ha: true}", "HA may move it"),
        ("hosts: [pve1], spec: {lifecycle: {ignore: [host]}}", "`lifecycle.ignore`"),
    ] {
        declare(group);
        lab.run(&["validate"]).exits(2).says("notes.j2 uses `host`").says(cause);
    }
    declare("spec: {hosts: [pve2]}, nodes: {lab-w-2: {host: pve3}}");
    lab.converge();
    for (vmid, host) in [(201, "pve2"), (202, "pve3")] {
        assert!(
            lab.guest(vmid)["host"] == host && lab.setting(vmid, "description").starts_with(&format!("On {host}."))
        );
    }
}
