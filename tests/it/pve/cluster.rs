//! Forming a cluster through the API.

use super::{await_held_task, set, standalone, writes_to};
use crate::support::lab::Lab;
use crate::support::{manifest, until};
use serde_json::{Value, json};

fn example() -> Lab {
    let lab = standalone();
    lab.copy("example-repo/hosts");
    lab
}

#[test]
fn only_confirmed_hosts_join_and_guests_wait_for_all_of_them() {
    let lab = example();
    lab.edit("cluster.yaml", "[pve2, pve3]", "[pve2]");
    lab.declare(
        manifest("ProxmoxVM", "db", "vmid: 204, host: pve3")
            + &super::file("a", "content: iso, storage: local, hosts: [pve3], url: 'https://images.test/a.iso'"),
    );
    lab.apply().exits(1).says("list pve3 under `confirmJoin`").says("waits for ProxmoxCluster/lab");
    assert_eq!(writes_to(&lab, "/config/join").len(), 1);
    lab.edit("cluster.yaml", "[pve2]", "[pve3]");
    lab.converge().omits(lab.sim["rootPassword"].as_str().unwrap());
    assert_eq!(lab.guest(204)["host"], "pve3");
    assert!(writes_to(&lab, "/config/join").iter().all(|request| request["params"].get("force").is_none()));
}

#[test]
fn a_host_with_guests_or_no_way_to_it_stops_everything_before_the_first_write() {
    let lab = example();
    lab.cause(
        "guests?host=pve3",
        json!([{"vmid": 100, "host": "pve3", "type": "qemu", "running": false, "config": {}}]),
    );
    lab.apply_without_writes().exits(2).says("pve3 cannot join, since it holds guests: 100");
    set(&lab, "hosts", Value::Null);
    lab.apply_without_writes().exits(2).says("no way to make pve2 join");
}

#[test]
fn a_join_that_proxmox_refuses_says_why() {
    let lab = example();
    lab.edit("cluster.yaml", "192.0.2.102", "192.0.2.77");
    lab.apply().exits(2).says("cannot use IP '192.0.2.77'");
    assert_eq!(writes_to(&lab, "/config/join").len(), 1);
}

#[test]
fn leaving_and_renaming_are_refused_and_a_member_has_nothing_to_do() {
    let lab = Lab::new();
    let declare = |name: &str, members: &str| {
        lab.declare(manifest("ProxmoxCluster", name, &format!("primary: pve1, members: {{{members}}}")))
    };
    declare("lab", "pve1: , pve2: , pve3: ");
    lab.apply_without_writes().exits(0);
    declare("lab", "pve1: , pve2: ");
    lab.apply_without_writes().exits(2).says("lacks pve3").says("reinstalled");
    declare("other", "pve1: , pve2: , pve3: ");
    lab.apply_without_writes().exits(2).says("cannot be renamed");
}

#[test]
fn a_run_that_is_killed_during_a_join_joins_nobody_twice() {
    let lab = example();
    lab.cause("hold", json!({"type": "clusterjoin", "phase": "enlisted"}));
    let run = lab.spawn(&["apply", "--yes"]);
    await_held_task(&lab);
    drop(run);
    lab.apply_without_writes().exits(2).says("no quorum");
    lab.cause("release", json!({"type": "clusterjoin"}));
    until("quorum", || lab.state()["quorate"] == true);
    lab.converge();
    assert_eq!(writes_to(&lab, "/config/join").len(), 2);
}
