//! Who changed what, and when: events from the servers, and `trueup history`.

use crate::support::git::{Origin, PASSWORD, git};
use crate::support::lab::Lab;
use crate::support::process::{Background, succeed};
use crate::support::{http, manifest, until, vm, zone};
use serde_json::{Value, json};

/// Someone with a token of their own.
pub struct Operator {
    url: String,
    authorization: String,
}

impl Operator {
    pub fn new(lab: &Lab, id: &str) -> Self {
        let token = lab.cause("tokens", json!({"id": id, "acl": {"/": ["VM.Audit", "VM.PowerMgmt", "VM.Allocate", "VM.Config.Memory", "VM.Config.CPU", "VM.Config.Options"]}}));
        let authorization = format!("PVEAPIToken={}", token["token"].as_str().unwrap());
        Self { url: lab.sim["hosts"]["pve1"]["url"].as_str().unwrap().to_owned(), authorization }
    }

    pub fn send(&self, method: &str, path: &str, body: Value) {
        let url = format!("{}/api2/json/nodes/pve1/{path}", self.url);
        http::call(method, &url, &[("Authorization", &self.authorization)], &body);
    }
}

/// No second survey falls within a test, so whatever is noticed was named by an event.
fn daemon_at_rest(lab: &Lab) -> (Origin, Background) {
    let origin = Origin::of(lab);
    lab.configure(|config| config["source"]["interval"] = json!("1h"));
    let daemon = lab.spawn(&["run"]);
    origin.await_status(|status| status["state"] == "inSync");
    (origin, daemon)
}

fn last_message(origin: &Origin) -> String {
    succeed(git(&origin.path).args(["log", "-1", "--format=%B", "trueup/status"]))
}

#[test]
fn a_hand_edit_is_noticed_between_passes_and_named_and_so_is_its_end() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, "memory: 2GiB, cpu: {cores: 2}, power: stopped"));
    lab.policy("drift: report");
    let (origin, daemon) = daemon_at_rest(&lab);
    let (ops, dev) = (Operator::new(&lab, "ops@pve!cli"), Operator::new(&lab, "dev@pve!cli"));
    lab.edit_guest(204, json!({"cores": "3"}));
    ops.send("PUT", "qemu/204/config", json!({"memory": 1024, "name": "db", "tags": "canary"}));
    let status = origin.await_status(|status| status["drift"].as_array().unwrap().len() >= 2);
    let by = |key: &str| status["drift"].as_array().unwrap().iter().find(|it| it["key"] == key).unwrap()["by"].clone();
    assert_eq!((&by("memory")["user"], by("cpu.cores")), (&json!("ops@pve!cli"), Value::Null));
    let message = last_message(&origin);
    assert!(message.contains("ProxmoxVM/db memory 2 GiB -> 1 GiB, by ops@pve!cli at "), "{message}");
    assert!(!(message + &daemon.log()).contains("canary"));
    lab.run(&["drift"]).exits(1).says("memory 2 GiB -> 1 GiB, by ops@pve!cli at ");

    dev.send("PUT", "qemu/204/config", json!({"memory": 2048}));
    let ended = origin.await_status(|status| status["drift"][0]["ended"].is_object())["drift"][0].clone();
    let story = json!([ended["key"], ended["by"]["user"], ended["ended"]["how"], ended["endedBy"]]);
    assert_eq!(story, json!(["memory", "ops@pve!cli", "undone", "dev@pve!cli"]));
    let message = last_message(&origin);
    assert!(message.contains("first seen at 20") && message.contains("undone by dev@pve!cli at 20"), "{message}");
}

#[test]
fn a_single_run_names_a_user_unless_two_have_sent_the_field() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, "memory: 2GiB, cpu: {cores: 2}, power: stopped"));
    let origin = Origin::of(&lab);
    lab.run(&["run", "--once"]).exits(0);
    let (ops, dev) = (Operator::new(&lab, "ops@pve!cli"), Operator::new(&lab, "dev@pve!cli"));
    ops.send("PUT", "qemu/204/config", json!({"memory": 1024, "cores": 3}));
    dev.send("PUT", "qemu/204/config", json!({"cores": 3}));
    lab.run(&["run", "--once"]).exits(0);
    let message = last_message(&origin);
    assert!(
        message.contains("1 GiB, by ops@pve!cli at ") && message.contains("cpu.cores 2 -> 3; corrected"),
        "{message}"
    );
}

#[test]
fn without_the_privilege_for_the_log_tasks_are_followed() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, "power: running"));
    lab.policy("drift: report");
    lab.converge();
    let acl = json!({"/": ["VM.Audit", "Sys.Audit", "Datastore.Audit", "Mapping.Audit", "Pool.Audit", "SDN.Audit"]});
    let token = lab.cause("tokens", json!({"id": "trueup@pve!few", "acl": acl}))["token"].take();
    lab.configure(|config| config["providers"]["pve"]["token"] = token);
    let (origin, _daemon) = daemon_at_rest(&lab);
    Operator::new(&lab, "ops@pve!cli").send("POST", "qemu/204/status/stop", json!({}));
    origin.await_status(|status| status["drift"][0]["by"]["user"] == "ops@pve!cli");
    assert!(!lab.proxmox_requests().iter().any(|request| request.to_string().contains("cluster/log")));
}

#[test]
fn a_guest_that_is_stopped_by_hand_is_named_by_plan_and_status() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, ""));
    let (origin, _daemon) = daemon_at_rest(&lab);
    Operator::new(&lab, "ops@pve!cli").send("POST", "qemu/204/status/stop", json!({}));
    origin.await_status(|status| status["summary"] == "Nothing to do, 1 unchanged; 1 stopped.");
    lab.run(&["status", "--branch"]).exits(0).says("lab: 1 guest stopped").says("= ProxmoxVM/db");
    lab.plan().exits(0).says("= ProxmoxVM/db").says("power: running");
}

#[test]
#[ignore = "needs libvirt"]
fn a_change_with_virsh_is_noticed_between_passes_and_names_nobody() {
    let lab = Lab::new().with_libvirt(&[]);
    lab.declare(manifest("LibvirtDomain", "web", "type: qemu, power: stopped, memory: 256MiB"));
    let (origin, _daemon) = daemon_at_rest(&lab);
    lab.kvm().virsh("setmaxmem web 128MiB --config");
    let status = origin.await_status(|status| status["drift"][0]["ended"]["corrected"] == true);
    assert_eq!(status["drift"][0]["by"], Value::Null);
    assert_eq!(status["resources"][0]["guest"]["sizes"]["memory"], "256 MiB");
    assert_eq!(lab.kvm().info("dominfo web", "Max memory"), "262144 KiB");
}

fn commit_as(origin: &Origin, author: &str, subject: &str) -> String {
    origin.in_work_tree(&["commit", "-qam", subject, "--author", &format!("{author} <ops@lab.test>")]);
    origin.force_push()
}

#[test]
fn a_rollout_of_many_passes_stands_whole_under_its_commit_even_after_a_restart() {
    let cluster = |cores: u32| {
        let template =
            format!("{{kind: ProxmoxVM, spec: {{clone: {{from: debian-12-cloud}}, cpu: {{cores: {cores}}}}}}}");
        let group = "{name: web, count: 3, first: {vmid: 201}, hosts: [pve1, pve2, pve3]}";
        manifest("Cluster", "shop", &format!("template: {template}, groups: [{group}], rollout: {{soak: 1s}}"))
    };
    let lab = Lab::new();
    lab.declare(cluster(1));
    let origin = Origin::of(&lab);
    let mut daemon = lab.spawn(&["run"]);
    origin.await_status(|status| status["state"] == "inSync");
    lab.declare(cluster(2));
    let revision = commit_as(&origin, "Ops Team", "Double the cores (#12)");
    let status = origin.await_in_sync(&revision);
    assert!(origin.status_log().len() > 3);
    assert_eq!(status["lastApplied"]["resources"].as_array().unwrap().len(), 3);
    assert!(last_message(&origin).contains("Double the cores (# 12), by Ops Team, in pull request 12"));
    daemon.terminate();
    let address = format!("127.0.0.1:{}", crate::support::process::free_port());
    lab.configure(|config| config["listen"] = json!(address));
    let _again = lab.spawn(&["run"]);
    until("findings", || lab.run(&["status"]).all().contains("the daemon at"));
    lab.run(&["status"]).says(": 3 changed");

    let history = lab.run(&["history", "-o", "json"]).exits(0).json();
    let outline = |entry: &Value| {
        let resources = entry["resources"].as_array().unwrap().len();
        json!([entry["cause"], entry["revision"], entry["author"], entry["subject"], entry["pullRequest"], resources])
    };
    assert_eq!(history["entries"].as_array().unwrap().len(), 2);
    assert_eq!(
        outline(&history["entries"][0]),
        json!(["commit", revision, "Ops Team", "Double the cores (#12)", 12, 3])
    );
    lab.run(&["history", "ProxmoxVM/shop-web-2"]).exits(0).says("1 changed").says("1 -> 2").omits("shop-web-1");
}

#[test]
fn history_tells_how_drift_ended_and_is_narrowed_by_time_and_resource() {
    let www = |address: &str| zone("lab.test", &format!("records: [{{name: www, type: A, value: {address}}}]"));
    let lab = Lab::new();
    lab.declare(www("192.0.2.1"));
    lab.policy("drift: report");
    let origin = Origin::of(&lab);
    lab.run(&["history"]).exits(2).says("only `trueup run` records a history");
    lab.run(&["run", "--once"]).exits(0);
    lab.dns.api.replace("lab.test", "www.lab.test", "A", "192.0.2.9");
    lab.run(&["run", "--once"]).exits(1);
    lab.declare(www("192.0.2.9"));
    commit_as(&origin, "Ops Team", "Keep the new address");
    lab.run(&["run", "--once"]).exits(0);

    let text = lab.run(&["history", "--since", "7d"]).exits(0).all();
    let varying = regex::Regex::new(r"\d{4}-\S+ \S+ UTC(  [0-9a-f]{8})?").unwrap();
    insta::assert_snapshot!(varying.replace_all(&text, "TIME"));
    std::thread::sleep(std::time::Duration::from_secs(2));
    lab.run(&["history", "--since", "1s"]).exits(0).says("Nothing happened");
    lab.run(&["history", "--since", "week"]).exits(2).says("as in 7d");
    lab.run(&["history", "www"]).exits(2).says("ProxmoxVM/db");
    lab.run(&["history", "DnsRecord/www.lab.test/A", "-o", "markdown"]).exits(0).says("taken into Git by Ops Team");
}

#[test]
fn a_status_commit_that_names_no_author_gets_one_from_the_source_branch() {
    let lab = Lab::new();
    lab.declare(zone("lab.test", ""));
    let origin = Origin::of(&lab);
    lab.declare(zone("lab.test", "ttl: 60"));
    commit_as(&origin, "Ops Team", "Add the zone");
    lab.run(&["run", "--once"]).exits(0);
    let mut status = origin.status();
    status.as_object_mut().unwrap().remove("commit");
    origin.in_work_tree(&["switch", "-q", "--orphan", "older"]);
    lab.write("status.json", status.to_string());
    origin.in_work_tree(&["add", "-A"]);
    origin.in_work_tree(&["commit", "-qm", "Apply"]);
    origin.in_work_tree(&["push", "-qf", origin.path.to_str().unwrap(), "HEAD:refs/heads/trueup/status"]);
    lab.run(&["history"]).exits(0).says("Add the zone, by Ops Team").says("1 created");
}

#[test]
fn commits_that_were_applied_while_the_status_could_not_be_pushed_keep_their_own_effects() {
    let lab = Lab::new();
    lab.declare(zone("a.test", ""));
    let origin = Origin::of(&lab);
    let server = origin.serve(false);
    let refusal = origin.path.join("hooks/pre-receive");
    lab.configure(|config| {
        config["source"] = json!({"url": server.url, "username": "bot", "password": PASSWORD, "interval": "200ms"});
    });
    let daemon = lab.spawn(&["run"]);
    origin.await_status(|status| status["state"] == "inSync");
    std::fs::create_dir_all(refusal.parent().unwrap()).unwrap();
    std::fs::write(&refusal, "#!/bin/sh\n! grep -q trueup/status\n").unwrap();
    std::fs::set_permissions(&refusal, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let mut revision = String::new();
    for (name, applies) in [("b.test", 2), ("c.test", 3)] {
        lab.write(&format!("{name}.yaml"), zone(name, ""));
        revision = origin.commit();
        daemon.wait_for_times("applied revision", applies);
    }
    std::fs::remove_file(refusal).unwrap();
    origin.await_in_sync(&revision);
    let entries = lab.run(&["history", "-o", "json"]).json()["entries"].take();
    let ids = |entry: &Value| entry["resources"].as_array().unwrap().iter().map(|done| done["id"].clone()).collect();
    let effects: Vec<Value> = entries.as_array().unwrap().iter().map(ids).collect();
    assert_eq!(json!(effects), json!([["DnsZone/c.test"], ["DnsZone/b.test"], ["DnsZone/a.test"]]));
}

#[test]
fn whoever_started_a_guest_is_not_named_for_its_crash() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, "power: running"));
    let origin = Origin::of(&lab);
    lab.run(&["run", "--once"]).exits(0);
    lab.cause("guests/204", json!({"running": false}));
    Operator::new(&lab, "ops@pve!cli").send("POST", "qemu/204/status/start", json!({}));
    until("the start", || lab.guest(204)["running"] == true);
    lab.cause("guests/204", json!({"running": false}));
    lab.run(&["run", "--once"]).exits(0);
    assert!(last_message(&origin).contains("power running -> stopped; corrected"), "{}", last_message(&origin));
}

#[test]
fn whoever_destroyed_a_guest_is_named_for_as_long_as_it_is_missing() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, "power: stopped"));
    let (origin, mut daemon) = daemon_at_rest(&lab);
    Operator::new(&lab, "ops@pve!cli").send("DELETE", "qemu/204", Value::Null);
    origin.await_status(|status| status["resources"][0]["destroyedBy"]["user"] == "ops@pve!cli");
    daemon.terminate();
    lab.run(&["run", "--once"]).exits(1).says("it was destroyed by ops@pve!cli at 20");
    lab.run(&["history"]).says("ProxmoxVM/db is missing (destroyed by ops@pve!cli at 20");
}
