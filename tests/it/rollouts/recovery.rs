//! A node that trueup stopped is brought back, whatever has gone wrong by the time that it starts again.

use super::{Power, QUICK, cluster};
use crate::support::git::Origin;
use crate::support::lab::Lab;
use crate::support::{until, vm};
use serde_json::{Value, json};

/// Kills the daemon while the first node is down. The nodes use the secret `nodes`, and one other guest uses `db`.
fn interrupted_turn() -> (Lab, Origin) {
    let lab = Lab::new();
    lab.configure(|config| config["secrets"] = json!({"nodes": {"file": "nodes"}, "db": {"file": "db"}}));
    lab.write("../nodes", "for the nodes");
    lab.write("../db", "for the database");
    lab.declare(cluster(2, "memory: 1GiB, cloudInit: {password: {secret: nodes}}", QUICK, ""));
    lab.write("db.yaml", vm("db", 204, "cloudInit: {password: {secret: db}}") + &vm("off", 205, "power: stopped"));
    lab.converge();
    lab.edit("main.yaml", "memory: 1GiB", "memory: 2GiB");
    let origin = Origin::of(&lab);
    lab.cause("faults", json!({"method": "POST", "path": "/status/start$", "action": "hang"}));
    let mut power = Power::of(&lab);
    let daemon = lab.spawn(&["run"]);
    until("the start that never arrives", || power.events().contains("+201"));
    drop(daemon);
    lab.control("DELETE", "faults", Value::Null);
    assert_eq!(lab.guest(201)["running"], false);
    (lab, origin)
}

fn remove(lab: &Lab, name: &str) {
    let path = lab.root.path().join(name);
    std::fs::remove_dir_all(&path).or_else(|_| std::fs::remove_file(&path)).unwrap();
}

#[test]
fn another_guests_missing_secret_does_not_hold_the_rollout() {
    let (lab, _origin) = interrupted_turn();
    let mut power = Power::of(&lab);
    remove(&lab, "db");
    lab.run(&["run", "--once"]).exits(2).says("ProxmoxVM/db");
    assert_eq!(power.events(), "+201 -202 +202");
}

#[test]
fn a_node_whose_own_secret_is_missing_is_started_and_no_other_is_stopped() {
    let (lab, _origin) = interrupted_turn();
    let mut power = Power::of(&lab);
    remove(&lab, "nodes");
    lab.run(&["run", "--once"]).exits(2).says("secret `nodes`");
    assert_eq!((power.events(), lab.guest(201)["password"].take()), ("+201".into(), json!("for the nodes")));
}

#[test]
fn with_an_invalid_head_and_no_cache_the_daemon_only_starts_it() {
    let (lab, origin) = interrupted_turn();
    let mut power = Power::of(&lab);
    lab.write("broken.yaml", "kind: [");
    let head = origin.commit();
    remove(&lab, "cache");
    lab.apply_without_writes().exits(2);
    let _daemon = lab.spawn(&["run"]);
    let status = origin.await_status(|status| status["refused"]["revision"] == head.as_str());
    assert_eq!([&status["revision"], &status["resources"]], [&Value::Null, &json!([])]);
    until("the node", || lab.guest(201)["running"] == true);
    assert_eq!(power.events(), "+201");

    lab.write("broken.yaml", "");
    origin.await_in_sync(&origin.commit());
    assert_eq!(power.events(), "-202 +202");
}

#[test]
fn with_git_down_and_no_cache_one_run_starts_it() {
    let (lab, _origin) = interrupted_turn();
    let mut power = Power::of(&lab);
    remove(&lab, "cache");
    remove(&lab, "origin.git");
    lab.run(&["run", "--once"]).exits(2).omits("orphan");
    assert_eq!((power.events(), lab.guest(201)["running"].take()), ("+201".into(), json!(true)));
}
