//! What the daemon does not wait for, and what it does not ask again.

use crate::daemon::await_www;
use crate::pulls::webhook_url;
use crate::support::forge::{Forge, Product};
use crate::support::git::{Origin, git};
use crate::support::lab::Lab;
use crate::support::process::succeed;
use crate::support::{http, manifest, until, vm, zone};
use serde_json::{Value, json};

fn record(name: &str, rtype: &str, value: &str) -> String {
    format!("{{name: {name}, type: {rtype}, value: {value}}},")
}

fn zones(www: &str, more: &str) -> String {
    let of = |name: &str, more: &str| zone(name, &format!("records: [{}{more}]", record("www", "A", www)));
    of("lab.test", more)
        + &of("other.test", "")
        + &vm("db", 204, "dns: {zone: lab.test}, nics: {net0: {bridge: vmbr0, address: 192.0.2.4/24}}")
}

#[test]
fn changed_records_go_first_and_the_rest_waits_for_the_whole_survey() {
    let lab = Lab::new();
    lab.declare(zones("192.0.2.1", &(record("old", "A", "192.0.2.8") + &record("alias", "A", "192.0.2.9"))));
    let forge = Forge::of(&lab, Product::GitLab);
    lab.run(&["run", "--once"]).exits(0);
    lab.configure(|config| {
        (config["listen"], config["forge"]["webhookSecret"]) = (json!("127.0.0.1:0"), json!("hook-secret"));
        config["source"]["interval"] = json!("1h");
        config["providers"]["pve"]["timeouts"] = json!({"request": "1h"});
    });
    let daemon = lab.spawn(&["run"]);
    let url = webhook_url(&daemon);
    daemon.wait_for("pass finished");
    let deliver = || {
        let request = hyper::Request::post(&url).header("X-Gitlab-Event", "Push Hook");
        let body = json!({"ref": "refs/heads/main"}).to_string();
        assert_eq!(
            http::send(request.header("X-Gitlab-Token", "hook-secret").body(body.into()).unwrap()).status(),
            202
        );
    };
    lab.cause("faults", json!({"path": "^/cluster/status$", "action": "hang"}));
    let await_survey = |number: u64| {
        until("the survey", || lab.control("GET", "faults", Value::Null)[0]["applied"] == number);
    };
    let values = |name: &str, rtype| lab.dns.api.values("lab.test", &format!("{name}.lab.test"), rtype);
    let late = format!(
        "zone: lab.test, lifecycle: {{dependsOn: [ProxmoxVM/db]}}, records: [{}]",
        record("late", "A", "192.0.2.7")
    );
    let (late, alias) = (manifest("DnsRecords", "late", &late), record("alias", "CNAME", "www"));

    // The second commit arrives while the survey of the first hangs.
    let mut revision = String::new();
    for (number, address) in [(1, "192.0.2.2"), (2, "192.0.2.3")] {
        lab.declare(zones(address, &alias) + &late);
        revision = forge.origin.commit();
        deliver();
        await_www(&lab, address);
        await_survey(number);
        until("the other zone", || lab.dns.api.values("other.test", "www.other.test", "A") == [address]);
        assert_eq!(
            [values("old", "A"), values("alias", "A"), values("db", "A")],
            [["192.0.2.8"], ["192.0.2.9"], ["192.0.2.4"]]
        );
        assert!(values("late", "A").is_empty() && values("alias", "CNAME").is_empty());
    }

    lab.control("DELETE", "faults", Value::Null);
    deliver();
    let status = forge.origin.await_in_sync(&revision);
    assert_eq!([values("late", "A"), values("alias", "CNAME")], [["192.0.2.7"], ["www.lab.test."]]);
    assert!(values("old", "A").is_empty());
    let applied = status["lastApplied"]["resources"].as_array().unwrap();
    assert!(applied.iter().any(|resource| resource["id"] == "DnsRecord/www.lab.test/A"), "{status}");
    let reported = succeed(git(&forge.origin.path).args(["log", "-p", "trueup/status"])) + &daemon.log();
    assert!(!reported.contains("surveyed") && !reported.contains("unknown"), "{reported}");
}

fn requests_to(lab: &Lab, path: &str) -> usize {
    lab.proxmox_requests().iter().filter(|request| request["path"] == path).count()
}

/// Only a survey lists the guests of a host.
fn surveys(lab: &Lab) -> usize {
    requests_to(lab, "/nodes/pve2/qemu")
}

fn nodes(count: u32, spec: &str) -> String {
    let template = format!("template: {{kind: ProxmoxVM, spec: {{clone: {{from: debian-12-cloud}}, {spec}}}}}");
    let groups = format!("groups: [{{name: node, count: {count}, first: {{vmid: 201}}, hosts: [pve2]}}]");
    manifest("Cluster", "lab", &format!("{template}, {groups}, rollout: {{soak: 0s}}"))
}

#[test]
fn a_guest_is_read_back_from_its_host_and_not_looked_up_in_the_whole_cluster() {
    let lab = Lab::new();
    lab.declare(nodes(40, "tags: [a]"));
    lab.apply().exits(0).says("40 created");
    let listings = requests_to(&lab, "/cluster/resources");
    assert!(listings < 10, "{listings}");
    lab.plan().exits(0);
}

#[test]
fn a_rollout_reads_no_node_again_that_keeps_running() {
    let lab = Lab::new();
    lab.declare(nodes(4, "memory: 1GiB"));
    lab.converge();
    let before = lab.proxmox_requests().len();
    lab.declare(nodes(4, "memory: 2GiB"));
    lab.apply().exits(0).says("4 changed");
    let requests = lab.proxmox_requests().split_off(before);
    let at = |path: &str| requests.iter().rposition(|request| request["path"] == path).unwrap();
    // The last node's checks cover the whole group, but the first node's turn has long ended.
    assert!(at("/nodes/pve2/qemu/201/pending") < at("/nodes/pve2/qemu/203/status/start"));
}

#[test]
fn an_idle_pass_reads_other_peoples_guests_once_and_still_finds_one_that_is_restored() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, "") + &vm("web", 205, ""));
    lab.converge();
    crate::register::back_up(&lab, 205);
    lab.declare(vm("db", 204, ""));
    lab.policy("destroy: [ProxmoxVM/web]");
    lab.converge();
    lab.cause("guests", json!([{"vmid": 700, "host": "pve1", "type": "qemu", "config": {"name": "theirs"}}]));
    lab.cause("statistics", json!({}));
    let origin = Origin::of(&lab);
    let _daemon = lab.spawn(&["run"]);
    let before = surveys(&lab);
    until("five passes", || surveys(&lab) >= before + 5);
    assert_eq!(requests_to(&lab, "/nodes/pve1/qemu/700/pending"), 1);

    crate::register::restore(&lab, 205);
    origin.await_status(|status| status["resources"].to_string().contains("orphaned"));
}

#[test]
fn failed_steps_are_retried_and_pull_requests_planned_with_no_further_survey() {
    let lab = Lab::new();
    lab.declare(nodes(2, "tags: [a]"));
    lab.converge();
    lab.declare(nodes(2, "tags: [b]"));
    let forge = Forge::of(&lab, Product::GitHub);
    lab.declare(nodes(3, "tags: [c]"));
    let pull = forge.open(false);
    lab.configure(|config| config["source"]["interval"] = json!("1h"));
    lab.cause("faults", json!({"method": "PUT", "path": "/config$", "action": "status", "status": 400}));

    let before = surveys(&lab);
    let _daemon = lab.spawn(&["run"]);
    forge.origin.await_status(|status| status["resources"][0]["state"] == "failed");
    until("the review", || forge.comments(pull).iter().any(|comment| comment.contains("lab-node-3")));
    lab.control("DELETE", "faults", Value::Null);
    forge.origin.await_status(|status| status["state"] == "inSync");
    assert_eq!(surveys(&lab), before + 1);
}

#[test]
fn a_pull_request_that_spells_ten_million_files_is_refused_unmerged() {
    let lab = Lab::new();
    lab.declare(zone("lab.test", ""));
    let forge = Forge::of(&lab, Product::GitHub);
    let number = forge.open(true);
    let in_origin = |arguments: &str, input: &str| {
        let script = format!("printf '{input}' | git {arguments}");
        succeed(git(&forge.origin.path).args(["-c", &format!("alias.run=!{script}"), "run"])).trim().to_owned()
    };
    let mut entry = format!("100644 blob {}", in_origin("hash-object -w --stdin", ""));
    let mut tree = String::new();
    for _ in 0..7 {
        tree = in_origin("mktree", &(0..10).map(|name| format!("{entry}\t{name}\n")).collect::<String>());
        entry = format!("040000 tree {tree}");
    }
    let head = in_origin(&format!("commit-tree -p main {tree}"), "Many files");
    in_origin(&format!("update-ref refs/pull/{number}/head {head}"), "");
    forge.data().pulls[number - 1].head = head;

    lab.run(&["run", "--once"]).exits(0);
    assert!(forge.comments(number)[0].contains("more than 1000000 files"));
    assert_eq!(forge.head_states(number), ["failure"]);
}

#[test]
fn a_fork_cannot_make_a_small_project_load_thirty_thousand_nodes() {
    let lab = Lab::new();
    lab.declare(zone("lab.test", ""));
    let forge = Forge::of(&lab, Product::GitHub);
    lab.declare(nodes(30_000, ""));
    let number = forge.open(true);
    lab.run(&["run", "--once"]).exits(0);
    assert!(forge.comments(number)[0].contains("past its limit of 10000 cluster nodes"));
}
