//! Drains and readiness, against a real kube-apiserver. One server serves the whole story, since it is slow to start.

use super::{Power, QUICK, cluster};
use crate::support::kubernetes::Kubernetes;
use crate::support::lab::Lab;
use crate::support::process::Background;
use chrono::Utc;
use serde_json::{Value, json};

fn replica_set() -> Value {
    json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "app", "uid": "2", "controller": true}])
}

/// The metadata of a pod that a controller would bring back.
fn controlled(name: &str) -> Value {
    json!({"name": name, "ownerReferences": replica_set()})
}

/// Waits until trueup has refused the Node's report from before the restart, and gives a new one.
fn come_back(kubernetes: &Kubernetes, apply: &Background, node: &str) {
    apply.wait_for(&format!(
        "{node} is not healthy yet: it fails the check `kubernetes k8s`: its kubelet has not reported"
    ));
    assert_eq!(kubernetes.is_cordoned(node), Some(true));
    // lab-cp-2 has someone else's cordon. A later release knows its own by this name.
    assert_eq!(kubernetes.annotations(node)["trueup/cordoned"].is_string(), node != "lab-cp-2");
    kubernetes.report(node, true, Utc::now());
}

#[test]
#[ignore = "needs kube-apiserver and etcd"]
fn nodes_are_drained_within_budgets_awaited_uncordoned_and_forgotten() {
    let lab = Lab::new();
    lab.configure(|config| config["providers"]["k8s"] = json!({"type": "kubernetes", "kubeconfig": "kubeconfig"}));
    lab.declare(cluster(3, "memory: 1GiB", &format!("{QUICK}, timeout: 2s, kubernetes: k8s"), ""));
    // The cluster is built before its kubeconfig exists.
    lab.converge();
    let (mut kubernetes, mut power) = (Kubernetes::start(lab.root.path()), Power::of(&lab));
    crate::support::until("its rights", || lab.run(&["doctor"]).stdout.contains("it may drain"));
    lab.edit("main.yaml", "memory: 1GiB", "memory: 2GiB");
    lab.apply_without_writes().exits(1).says("there is no Node named lab-cp-1");

    ["lab-cp-1", "lab-cp-2", "lab-cp-3"].into_iter().for_each(|name| kubernetes.add_node(name));
    kubernetes.call("PATCH", "/api/v1/nodes/lab-cp-2", json!({"spec": {"unschedulable": true}}));
    let daemon_set =
        json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "cni", "uid": "1", "controller": true}]);
    kubernetes.add_pod("lab-cp-1", json!({"name": "cni", "ownerReferences": daemon_set}));
    kubernetes.add_pod("lab-cp-1", json!({"name": "static", "annotations": {"kubernetes.io/config.mirror": "1"}}));
    kubernetes.add_pod("lab-cp-1", json!({"name": "db", "labels": {"app": "db"}, "ownerReferences": replica_set()}));
    kubernetes.add_pod("lab-cp-1", controlled("web-1"));
    kubernetes.add_pod("lab-cp-2", controlled("web-2"));
    kubernetes.allow_disruptions(0);
    lab.apply().exits(2).says("a disruption budget keeps the pod default/db on it").says("halted at lab-cp-1");
    assert_eq!(
        (power.events(), kubernetes.pods()),
        (String::new(), ["cni", "db", "static", "web-2"].map(String::from).into())
    );

    // A budget binds a node that fails some other check too.
    lab.edit("main.yaml", "timeout: 2s", "timeout: 2s, health: [{tcp: 1}]");
    lab.apply().exits(2).says("a disruption budget keeps");
    lab.edit("main.yaml", ", health: [{tcp: 1}]", "");

    // A revert gives the Node back.
    lab.edit("main.yaml", "memory: 2GiB", "memory: 1GiB");
    lab.converge();
    assert_eq!((power.events(), kubernetes.is_cordoned("lab-cp-1")), (String::new(), Some(false)));

    lab.edit("main.yaml", "timeout: 2s", "timeout: 2m");
    lab.edit("main.yaml", "memory: 1GiB", "memory: 2GiB");
    let mut apply = lab.spawn(&["apply", "--yes"]);
    apply.wait_for("a disruption budget keeps");
    kubernetes.allow_disruptions(1);
    for (node, events) in [("lab-cp-1", "-201 +201"), ("lab-cp-2", "-202 +202"), ("lab-cp-3", "-203 +203")] {
        apply.wait_for(&format!("{node} is not healthy yet"));
        assert_eq!(power.events(), events);
        come_back(&kubernetes, &apply, node);
    }
    assert_eq!((apply.exit_code(), kubernetes.pods()), (Some(0), ["cni", "static"].map(String::from).into()));
    let cordons = ["lab-cp-1", "lab-cp-2", "lab-cp-3"].map(|node| kubernetes.is_cordoned(node));
    assert_eq!(cordons, [Some(false), Some(true), Some(false)], "someone else's cordon stays");

    kubernetes.add_pod("lab-cp-3", controlled("last"));
    lab.edit("main.yaml", "count: 3", "count: 2");
    lab.policy("destroy: [ProxmoxVM/lab-cp-3]");
    lab.converge();
    assert_eq!(
        (power.events(), kubernetes.is_cordoned("lab-cp-3"), kubernetes.pods().len()),
        ("-203 x203".into(), None, 2)
    );

    // With the API down, nothing that looks healthy is disturbed, and all else goes on.
    kubernetes.stop();
    lab.edit("main.yaml", "timeout: 2m", "timeout: 1s");
    lab.edit("main.yaml", "memory: 2GiB", "memory: 3GiB, tags: [new]");
    lab.apply().exits(1).says("cannot reach Kubernetes");
    assert_eq!((power.events(), lab.setting(202, "tags")), (String::new(), "new".into()));
    // A node that is known to be down is changed without a drain.
    lab.edit("main.yaml", "timeout: 1s", "timeout: 1s, health: [{tcp: 1}]");
    lab.apply().exits(2).says("not drained");
    assert_eq!(power.events(), "-201 +201");
}

#[test]
#[ignore = "needs kube-apiserver and etcd"]
fn a_pod_with_no_controller_halts_the_rollout_unless_the_drain_is_forced() {
    let lab = Lab::new();
    lab.configure(|config| config["providers"]["k8s"] = json!({"type": "kubernetes", "kubeconfig": "kubeconfig"}));
    let declare =
        |memory: &str, more: &str| lab.declare(cluster(1, memory, &format!("{QUICK}, kubernetes: k8s, {more}"), ""));
    declare("memory: 1GiB", "");
    lab.converge();
    let (kubernetes, mut power) = (Kubernetes::start(lab.root.path()), Power::of(&lab));
    crate::support::until("its rights", || lab.run(&["doctor"]).stdout.contains("it may drain"));
    kubernetes.add_node("lab-cp-1");
    let mere_owner = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "c", "uid": "3"}]);
    kubernetes.add_pod_with_volumes("lab-cp-1", controlled("app"), json!([{"name": "scratch", "emptyDir": {}}]));
    kubernetes.add_pod("lab-cp-1", json!({"name": "bare"}));
    kubernetes.add_pod("lab-cp-1", json!({"name": "done"}));
    kubernetes.add_pod("lab-cp-1", json!({"name": "owned", "ownerReferences": mere_owner}));
    kubernetes.call("PATCH", "/api/v1/namespaces/default/pods/done/status", json!({"status": {"phase": "Succeeded"}}));

    // A node that fails a check is changed without a drain that cannot be made, but not at the cost of a pod.
    for more in ["", "drain: {force: false}, health: [{tcp: 1}]"] {
        declare("memory: 2GiB", more);
        lab.apply().exits(2).says("the pods default/bare, default/owned again").says("rollout, halted");
        assert_eq!((power.events(), kubernetes.is_cordoned("lab-cp-1")), (String::new(), Some(false)));
        assert_eq!(kubernetes.pods(), ["app", "bare", "done", "owned"]);
    }
    lab.plan().exits(2).says("default/bare").says("draining a node deletes its pods' emptyDir data");

    declare("memory: 2GiB", "drain: {force: true}");
    let mut apply = lab.spawn(&["apply", "--yes"]);
    come_back(&kubernetes, &apply, "lab-cp-1");
    assert_eq!((apply.exit_code(), power.events()), (Some(0), "-201 +201".into()));
    assert_eq!(kubernetes.pods(), ["done"]);
    let log = apply.log();
    let warnings: Vec<&str> = log.lines().filter(|line| line.contains("emptyDir data goes with it")).collect();
    assert!(matches!(warnings[..], [only] if only.contains("default/app")), "{log}");
}
