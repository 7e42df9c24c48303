//! One cluster that depends on another.

use super::{Power, TOO_LITTLE};
use crate::support::lab::Lab;
use crate::support::manifest;

/// Staging has the ids 201 and 202, and production 301 and 302.
fn declare(lab: &Lab, staging: &str, production: &str, on_failure: &str) {
    let cluster = |name: &str, vmid: u32, size: &str, more: &str| {
        let template = format!("{{kind: ProxmoxVM, spec: {{clone: {{from: debian-12-cloud}}, {size}}}}}");
        let rollout = format!("{{soak: 1s, timeout: 2s, health: [{{agent: true}}], onFailure: {on_failure}}}");
        let groups = format!("[{{name: cp, count: 2, first: {{vmid: {vmid}}}, hosts: [pve1, pve2]}}]");
        manifest("Cluster", name, &format!("template: {template}, rollout: {rollout}, groups: {groups}, {more}"))
    };
    let dependency = "lifecycle: {dependsOn: [Cluster/staging]}";
    lab.declare(cluster("production", 301, production, dependency) + &cluster("staging", 201, staging, ""));
}

#[test]
fn production_begins_when_staging_has_finished_and_not_at_all_if_it_has_failed() {
    for on_failure in ["rollback", "halt"] {
        let lab = Lab::new();
        declare(&lab, "memory: 1GiB", "memory: 1GiB", on_failure);
        lab.converge();
        let mut power = Power::of(&lab);

        declare(&lab, "memory: 2GiB", "memory: 2GiB", on_failure);
        lab.plan().exits(1).says("it waits for Cluster/staging to finish");
        let log = lab.converge().stderr;
        assert_eq!(power.events(), "-201 +201 -202 +202 -301 +301 -302 +302");
        assert!(log.find("staging-cp-2: end its turn").unwrap() < log.find("production-cp-1").unwrap(), "{log}");

        declare(&lab, TOO_LITTLE, "memory: 3GiB", on_failure);
        lab.apply().exits(2);
        lab.apply_without_writes().exits(2).says("Cluster/staging");
        assert!(!power.events().contains("30"));
        assert_eq!(lab.guest(301)["pending"], serde_json::json!({}));
    }
}
