//! What other programs read: JSON from each verb and from the daemon, metrics, and the lease in etcd.

use super::lab;
use super::sample::{self, still_holds};
use crate::support::action::read;
use crate::support::dns::Backend;
use crate::support::etcd::Etcd;
use crate::support::git::Origin;
use crate::support::http::{self, Server, respond};
use crate::support::lab::{Lab, Project};
use crate::support::process::free_port;
use crate::support::{eventually, until, vm};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

#[track_caller]
fn prints(project: &Project, name: &str, arguments: &str) {
    let arguments: Vec<_> = arguments.split(' ').chain(["-o", "json"]).collect();
    still_holds(name, &project.run(&arguments).json());
}

#[test]
fn the_manifests_mean_what_they_meant_and_the_offline_verbs_print_what_they_printed() {
    let project = Project::new();
    project.copy("tests/formats/manifests/v1");
    prints(&project, "validate", "validate");
    prints(&project, "render", "render");
    prints(&project, "explain", "explain ProxmoxVM.spec.startup");
    prints(&project, "init", "init ../new --name new");
    let recipient = age::pq::Identity::generate().to_public().to_string();
    let input = std::fs::File::open(project.dir().join("notes.j2")).unwrap();
    let mut encrypt = project.command(&["encrypt", "-o", "json", "-r", &recipient]);
    still_holds("encrypt", &crate::support::lab::Run::of(encrypt.stdin(input)).json());
    project.declare(vm("db", 205, ""));
    prints(&project, "faults", "validate");
}

/// Leaves a rollout to do, drift, an orphan, and a guest that is behind its template.
fn disturb(lab: &Lab) {
    lab.edit("cluster.yaml", "memory: 1GiB", "memory: 2GiB");
    lab.edit("proxmox.yaml", "  disks: {scsi1: {storage: shared, size: 2GiB, discard: true}}\n", "");
    lab.edit("proxmox.yaml", "alpine.tar.xz", "newer.tar.xz");
    lab.edit("trueup.yaml", "drift: correct", "drift: report");
    lab.edit_guest(204, json!({"tags": "theirs"}));
}

#[test]
fn the_verbs_that_ask_the_servers_print_what_they_printed() {
    let lab = lab(Backend::Simulated);
    prints(&lab, "apply", "apply --yes");
    prints(&lab, "doctor", "doctor");
    disturb(&lab);
    prints(&lab, "plan", "plan");
    prints(&lab, "drift", "drift");
    prints(&lab, "capture", "capture");
    let disabled = json!({
        "name": "theirs.shared.test.", "type": "HINFO", "ttl": 60, "changetype": "REPLACE",
        "records": [{"content": "\"a\" \"b\"", "disabled": true}],
    });
    lab.dns.api.call("PATCH", "/zones/shared.test.", &json!({"rrsets": [disabled]}));
    prints(&lab, "import", "import");
    lab.cause("faults", json!({"path": ".", "action": "status", "status": 403}));
    prints(&lab, "outage", "plan");
}

/// Each series as its name and the names of its labels, and each `# TYPE` line.
fn metric_names(text: &str) -> Value {
    let (value, word) = (regex::Regex::new(r#"="[^"]*"| \S+$"#).unwrap(), regex::Regex::new(r"\w+").unwrap());
    let name = |line: &str| match line.strip_prefix("# TYPE ") {
        Some(declaration) => Some(json!({"declared": declaration}).to_string()),
        None if line.starts_with('#') => None,
        None => {
            let bare = value.replace_all(line, "");
            let words: Vec<_> = word.find_iter(&bare).map(|word| word.as_str()).collect();
            Some(json!({"series": words[0], "labels": words[1..]}).to_string())
        }
    };
    let names: BTreeSet<_> = text.lines().filter_map(name).collect();
    names.iter().map(|name| serde_json::from_str::<Value>(name).unwrap()).collect()
}

#[test]
fn the_daemon_publishes_what_it_published_and_reads_an_old_status() {
    let lab = lab(Backend::Simulated);
    lab.converge();
    disturb(&lab);
    let (origin, port) = (Origin::of(&lab), free_port());
    let received: Arc<Mutex<Vec<Value>>> = Arc::default();
    let inbox = received.clone();
    let receiver = Server::start(false, move |request| {
        inbox.lock().unwrap().push(serde_json::from_slice(request.body()).unwrap());
        Some(respond(200, ""))
    });
    lab.configure(|config| {
        config["listen"] = json!(format!("127.0.0.1:{port}"));
        config["source"]["interval"] = json!("1h");
        config["notifications"] = json!([{"type": "json", "url": receiver.url}]);
    });
    prints(&lab, "run-once", "run --once");
    still_holds("status", &origin.status());
    still_holds("notification", &received.lock().unwrap()[0]);

    let mut daemon = lab.spawn(&["run"]);
    daemon.wait_for(&port.to_string());
    let get = |path: &str| {
        let request = hyper::Request::get(format!("http://127.0.0.1:{port}/{path}")).body(Vec::new()).unwrap();
        String::from_utf8(http::send(request).into_body()).unwrap()
    };
    let is_idle = |status: &Value| status["daemon"]["passes"][0].is_object() && status["daemon"]["busySince"].is_null();
    still_holds("api", &eventually("a pass", || serde_json::from_str(&get("api/v1/status")).ok().filter(is_idle)));
    still_holds("metrics", &metric_names(&get("metrics")));
    daemon.terminate();

    origin.in_work_tree(&["checkout", "-q", "--orphan", "old"]);
    lab.write("status.json", read::<Value>(sample::path("status")).to_string());
    origin.in_work_tree(&["add", "-A"]);
    origin.in_work_tree(&["commit", "-q", "-m", "Status"]);
    origin.in_work_tree(&["push", "-q", "--force", origin.path.to_str().unwrap(), "old:refs/heads/trueup/status"]);
    let shown = lab.run(&["status", "--branch", "-o", "json"]).exits(1).json();
    assert_eq!(shown["revision"], read::<Value>(sample::path("status"))["revision"]);
    still_holds("status", &shown);
}

/// During an upgrade, replicas of two releases must keep each other out.
#[test]
#[ignore = "needs etcd and git"]
fn the_lease_is_where_it_was() {
    const KEY: &str = "/trueup/lab/leader";
    let (lab, etcd) = (Lab::new(), Etcd::start());
    let _origin = Origin::of(&lab);
    lab.configure(|config| config["election"] = json!({"etcd": {"endpoints": etcd.urls, "ttl": "3s"}}));
    etcd.ctl(&["put", KEY, &read::<Value>(sample::path("lease")).to_string()]);
    let daemon = lab.spawn(&["run"]);
    daemon.wait_for("`trueup run` on ops1 (pid 4711)");
    etcd.ctl(&["del", KEY]);
    let holder = || etcd.ctl(&["get", KEY, "--print-value-only"]);
    until("the election", || holder().contains('{'));
    still_holds("lease", &serde_json::from_str(&holder()).unwrap());
}
