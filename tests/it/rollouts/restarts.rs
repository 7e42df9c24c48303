//! The order of turns, and what takes one.

use super::{Power, QUICK, cluster, memories, with_cluster};
use crate::support::lab::Lab;
use crate::support::{manifest, vm};
use serde_json::json;

const WORKERS: &str =
    "{name: worker, count: 4, first: {vmid: 211, address: 127.0.0.21/8}, rollout: {maxUnavailable: 50%}}";

#[test]
fn groups_roll_in_order_and_in_the_waves_that_the_plan_showed() {
    let lab = Lab::new();
    lab.declare(cluster(2, "memory: 1GiB", "soak: 100ms", WORKERS));
    lab.converge();
    let mut power = Power::of(&lab);
    lab.edit("main.yaml", "memory: 1GiB", "memory: 2GiB");
    insta::assert_snapshot!(lab.plan().exits(1).stdout);
    let waves = lab.run(&["plan", "-o", "json"]).json()["rollouts"][0]["waves"].take();
    assert_eq!(waves[3]["nodes"], json!(["lab-worker-3", "lab-worker-4"]));

    lab.converge().says("Applied: 6 changed.").says("lab-cp-2 is healthy, and must stay so for 100ms");
    let events = power.events();
    let mut waves: Vec<Vec<&str>> = events.split(' ').collect::<Vec<_>>().chunks(4).map(Vec::from).collect();
    waves[1..].iter_mut().for_each(|wave| wave.sort_unstable());
    let expected =
        [["-201", "+201", "-202", "+202"], ["+211", "+212", "-211", "-212"], ["+213", "+214", "-213", "-214"]];
    assert_eq!(waves, expected);
    for vmid in [201, 202, 211, 214] {
        let guest = lab.guest(vmid);
        assert_eq!((&guest["config"]["memory"], &guest["pending"]), (&json!("2048"), &json!({})));
        assert!(!lab.setting(vmid, "description").contains("turn="));
    }
    lab.apply_without_writes().exits(0);
}

#[test]
fn a_lone_guest_is_restarted_only_if_it_says_so_and_a_node_unless_it_says_otherwise() {
    let lab = Lab::new();
    let declare = |memory: &str| {
        let lone = vm("db", 301, memory) + &vm("web", 302, &format!("{memory}, lifecycle: {{restart: auto}}"));
        lab.declare(lone + &cluster(1, &format!("{memory}, lifecycle: {{restart: manual}}"), "", ""));
    };
    declare("memory: 1GiB");
    lab.converge();
    let mut power = Power::of(&lab);
    declare("memory: 2GiB");
    let plan = lab.run(&["plan", "-o", "json"]).json();
    let note =
        |id: &str| plan["resources"].as_array().unwrap().iter().find(|it| it["id"] == id).unwrap()["notes"].to_string();
    assert!(note("ProxmoxVM/web").contains("trueup restarts it"));
    assert!(["ProxmoxVM/db", "ProxmoxVM/lab-cp-1"].iter().all(|id| note(id).contains("leaves the restart to you")));
    lab.apply().exits(1).says("takes effect at the next restart");
    assert_eq!(power.events(), "-302 +302");
    assert_eq!([201, 301].map(|vmid| lab.guest(vmid)["pending"]["memory"].take()), ["2048", "2048"]);

    // What was only stored is brought into force once trueup may.
    lab.edit("main.yaml", "restart: manual", "restart: auto");
    lab.edit("main.yaml", "rollout: {", &format!("rollout: {{{QUICK}"));
    lab.apply().exits(1);
    assert_eq!((power.events(), lab.setting(201, "memory")), ("-201 +201".into(), "2048".into()));
}

#[test]
fn drift_restarts_a_node_only_under_enforce() {
    let lab = with_cluster(3, QUICK);
    let mut power = Power::of(&lab);
    lab.edit_guest(202, json!({"memory": "4096"}));
    lab.apply_without_writes().exits(1).says("only with `drift: enforce`");
    lab.policy("drift: enforce");
    lab.converge();
    assert_eq!((power.events(), memories(&lab)), ("-202 +202".into(), ["1024", "1024", "1024"].map(String::from)));
}

#[test]
fn containers_take_turns_too() {
    let lab = Lab::new();
    let spec = "osTemplate: {ref: alpine}, rootfs: {storage: local-lvm, size: 1GiB}, nameservers: [192.0.2.53]";
    let group = "{name: ct, count: 2, first: {vmid: 401}, hosts: [pve1]}";
    let keys =
        format!("template: {{kind: ProxmoxContainer, spec: {{{spec}}}}}, rollout: {{{QUICK}}}, groups: [{group}]");
    let file = "content: vztmpl, storage: shared, url: 'https://images.test/alpine.tar.xz'";
    lab.declare(manifest("ProxmoxFile", "alpine", file) + &manifest("Cluster", "lab", &keys));
    lab.converge();
    let mut power = Power::of(&lab);
    lab.edit("main.yaml", "192.0.2.53", "192.0.2.54");
    lab.converge();
    assert_eq!((power.events(), lab.setting(402, "nameserver")), ("-401 +401 -402 +402".into(), "192.0.2.54".into()));
    lab.edit("main.yaml", "hosts: [pve1]", "hosts: [pve3]");
    lab.converge().says("record that it will restart");
    assert_eq!((power.events(), lab.guest(402)["host"].take()), (">401 >402".into(), json!("pve3")));
}

#[test]
fn taking_a_host_out_of_a_group_moves_only_its_nodes_and_restarts_none() {
    let lab = with_cluster(5, QUICK);
    let mut power = Power::of(&lab);
    lab.edit("main.yaml", "[pve1, pve2, pve3]", "[pve1, pve3]");
    lab.plan().exits(1).says("2 nodes to go, in 2 waves");
    lab.converge();
    assert_eq!(power.events(), ">202 >205");
    assert!((201..=205).map(|vmid| lab.guest(vmid)).all(|guest| guest["host"] != "pve2" && guest["boots"] == 1));
}

#[test]
fn a_closed_window_holds_what_disrupts_and_says_until_when() {
    let lab = with_cluster(2, QUICK);
    lab.write("more.yaml", vm("db", 301, "") + &vm("old", 302, ""));
    lab.converge();
    let mut power = Power::of(&lab);
    let opening = chrono::Utc::now() + chrono::TimeDelta::days(3);
    let window = format!("schedule: '{}', duration: 1h", opening.format("%M %H %d %m *"));
    lab.policy(&format!("windows: [{{{window}}}], destroy: [ProxmoxVM/old]"));
    lab.edit("main.yaml", "memory: 1GiB", "memory: 2GiB, tags: [new]");
    lab.write("more.yaml", vm("db", 301, "power: stopped") + &vm("new", 303, ""));

    lab.apply().exits(1).says(&opening.format("the next window opens at %Y-%m-%d %H:%M UTC").to_string());
    assert_eq!((power.events(), lab.setting(202, "tags")), ("+303".into(), "new".into()));
    assert_eq!(lab.guest(201)["pending"], json!({}));
    let rollout = lab.run(&["plan", "-o", "json"]).json()["rollouts"][0].take();
    assert_eq!(
        (&rollout["state"], &rollout["until"]),
        (&json!("waiting"), &json!(opening.format("%FT%H:%M:00Z").to_string()))
    );

    lab.policy(&format!("windows: [{{{window}}}, {{schedule: '* * * * *', duration: 5m}}], destroy: [ProxmoxVM/old]"));
    lab.converge();
    assert!(lab.guest(302).is_null() && lab.guest(301)["running"] == false && lab.setting(202, "memory") == "2048");
}

#[test]
fn nodes_are_stopped_and_scaled_down_one_at_a_time_but_a_whole_cluster_just_goes() {
    let lab = with_cluster(5, QUICK);
    let mut power = Power::of(&lab);
    lab.edit("main.yaml", "count: 5", "count: 3");
    lab.apply_without_writes().exits(1).omits("rollout");
    lab.policy("destroy: [ProxmoxVM/lab-cp-4, ProxmoxVM/lab-cp-5]");
    lab.plan().exits(1).says("wave 2  lab-cp-5");
    lab.converge().says("Applied: 2 destroyed.");
    assert_eq!(power.events(), "-204 x204 -205 x205");

    lab.edit("main.yaml", "hosts:", "nodes: {lab-cp-1: {spec: {power: stopped}}}, hosts:");
    lab.edit("main.yaml", "memory: 1GiB", "memory: 2GiB");
    lab.converge();
    assert_eq!(power.events(), "-201 -202 +202 -203 +203");

    lab.declare("");
    lab.policy("destroy: [ProxmoxVM/lab-cp-1, ProxmoxVM/lab-cp-2, ProxmoxVM/lab-cp-3]");
    lab.converge().omits("turn");
}

#[test]
fn mistakes_in_a_rollout_are_refused_with_their_place() {
    let lab = Lab::new();
    let rollout = "maxUnavailable: 0, soak: soon, kubernetes: k3s, after: [notify], \
                   health: [{tcp: 0}, {tcp: 22, agent: true}, {agent: false}, {http: {path: '@evil.test/'}}, {command: etcd}]";
    lab.declare(cluster(1, "", rollout, "").replace(", ", ",\n  "));
    insta::assert_snapshot!(lab.plan().exits(2).stderr);
}

#[test]
fn an_evacuation_avoids_a_host_that_is_down() {
    let lab = with_cluster(2, QUICK);
    lab.cause("hosts/pve3", json!({"up": false}));
    lab.edit("main.yaml", "[pve1, pve2, pve3]", "[pve1, pve3]");
    lab.apply().exits(0);
    assert_eq!(lab.guest(202)["host"], "pve1");
}
