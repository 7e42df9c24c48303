//! Drift reports, notifications, emergency holds and `capture`.

use crate::support::git::{Origin, PASSWORD, git};
use crate::support::http::{Request, Server, respond};
use crate::support::lab::Lab;
use crate::support::process::succeed;
use crate::support::{until, vm, zone};
use serde_json::{Value, json};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

const WWW: &str = "records: [{name: www, type: A, value: 192.0.2.1}]";

/// Takes notifications.
struct Inbox {
    server: Server,
    received: Arc<Mutex<Vec<Request>>>,
    is_down: Arc<AtomicBool>,
}

impl Inbox {
    fn new() -> Self {
        let (received, is_down) = (Arc::new(Mutex::new(Vec::new())), Arc::new(AtomicBool::new(false)));
        let (kept, down) = (received.clone(), is_down.clone());
        let server = Server::start(false, move |request| {
            (!down.load(Ordering::SeqCst)).then(|| kept.lock().unwrap().push(request)).map(|()| respond(200, ""))
        });
        Self { server, received, is_down }
    }

    fn receiver(&self, style: &str) -> Value {
        json!({"type": style, "url": format!("{}/secret-path/{style}", self.server.url)})
    }

    fn bodies(&self, style: &str) -> Vec<String> {
        let received = self.received.lock().unwrap();
        let own = received.iter().filter(|request| request.uri().path().ends_with(style));
        own.map(|request| String::from_utf8(request.body().clone()).unwrap()).collect()
    }

    fn titles(&self) -> Vec<String> {
        let title = |body: &String| {
            serde_json::from_str::<Value>(body).unwrap()["title"].as_str().unwrap().replace("trueup lab: ", "")
        };
        self.bodies("json").iter().map(title).collect()
    }
}

#[test]
fn drift_is_dated_and_the_status_branch_keeps_the_trail() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, "cpu: {cores: 2}") + &vm("old", 205, "") + &zone("lab.test", WWW));
    let origin = Origin::of(&lab);
    lab.run(&["run", "--once"]).exits(0);
    lab.run(&["drift"]).exits(0).says("No drift.");
    lab.declare(vm("db", 204, "cpu: {cores: 2}") + &zone("lab.test", WWW));
    origin.commit();
    lab.edit_guest(204, json!({"cores": "4"}));
    lab.dns.api.replace("lab.test", "www.lab.test", "A", "192.0.2.99");
    lab.run(&["run", "--once"]).exits(1);

    let message = succeed(git(&origin.path).args(["log", "-1", "--format=%B", "trueup/status"]));
    for line in
        ["values 192.0.2.1 -> 192.0.2.99; corrected", "cpu.cores 2 -> 4; not corrected", "ProxmoxVM/old is orphaned"]
    {
        assert!(message.contains(line), "{message}");
    }
    assert!(origin.status_file("README.md").contains("| `ProxmoxVM/db` | `cpu.cores` | `2` | `4` | 20"));
    let (status, commits) = (origin.status(), origin.status_log());
    std::fs::remove_dir_all(lab.root.path().join("cache")).unwrap();
    lab.run(&["run", "--once"]).exits(1);
    assert_eq!(origin.status_log(), commits, "the dates did not survive a wiped cache");
    assert_eq!(lab.run(&["drift", "-o", "json"]).exits(1).json()["drift"], status["drift"]);
    let dates = regex::Regex::new(r"\d{4}-\S+ \S+ UTC").unwrap();
    insta::assert_snapshot!(dates.replace_all(&lab.run(&["drift"]).exits(1).all(), "TIME"));

    lab.dns.meddle(|_, _| None);
    lab.run(&["drift"]).exits(2).says("? provider dns").says("2 not observed");
}

#[test]
fn an_object_deleted_by_hand_is_drift_too() {
    let lab = Lab::new();
    lab.declare(zone("lab.test", ""));
    let origin = Origin::of(&lab);
    lab.run(&["run", "--once"]).exits(0);
    lab.dns.api.call("DELETE", "/zones/lab.test.", &Value::Null);
    lab.run(&["run", "--once"]).exits(0);
    assert_eq!(origin.status()["drift"][0]["ended"]["corrected"], true);
    lab.run(&["drift"]).exits(0).says("was deleted");
}

#[test]
fn notifications_fire_on_changes_of_state_only() {
    let (lab, inbox) = (Lab::new(), Inbox::new());
    lab.declare(vm("db", 204, "description: Fine"));
    lab.policy("drift: report");
    let origin = Origin::of(&lab);
    let mut ntfy = inbox.receiver("ntfy");
    (ntfy["events"], ntfy["token"]) = (json!(["refused"]), json!("tk_value"));
    lab.configure(|config| config["notifications"] = json!([inbox.receiver("json"), inbox.receiver("slack"), ntfy]));
    let two_passes =
        || (0..2).for_each(|_| drop(lab.run(&["run", "--once", "--log-level", "trace"]).omits("secret-path")));
    two_passes();
    let description = lab.setting(204, "description");
    lab.edit_guest(204, json!({"description": description.replace("Fine", "``` <!channel>")}));
    two_passes();
    lab.write("broken.yaml", zone("lab.test", "typo: 1"));
    origin.commit();
    two_passes();
    lab.write("broken.yaml", "");
    lab.edit_guest(204, json!({"description": description}));
    origin.commit();
    two_passes();

    assert_eq!(inbox.titles(), ["applied", "drift", "refused", "resolved"]);
    assert!(inbox.bodies("slack")[1].contains("''' &lt;!channel&gt;"), "{:?}", inbox.bodies("slack"));
    assert!(matches!(&inbox.bodies("ntfy")[..], [only] if only.contains("broken.yaml:5")));
    let received = inbox.received.lock().unwrap();
    let headers = received.iter().find(|request| request.uri().path().ends_with("ntfy")).unwrap().headers();
    assert_eq!(
        ["title", "priority", "authorization"].map(|name| &headers[name]),
        ["trueup lab: refused", "high", "Bearer tk_value"]
    );
}

#[test]
fn a_notification_and_a_digest_wait_for_their_receiver() {
    let (lab, inbox) = (Lab::new(), Inbox::new());
    lab.declare(zone("lab.test", WWW));
    Origin::of(&lab);
    lab.configure(|config| {
        (config["notifications"], config["digest"]) =
            (json!([inbox.receiver("json")]), json!({"schedule": "0 8 1 4 *"}));
        config["source"]["interval"] = json!("1h");
    });
    let mut outbox: Value = serde_json::from_str(include_str!("../formats/outbox/v1.json")).unwrap();
    outbox["queues"] = json!([]);
    lab.write("../cache/lab.outbox.json", outbox.to_string());
    inbox.is_down.store(true, Ordering::SeqCst);
    let daemon = lab.spawn(&["run"]);
    daemon.wait_for("a notification could not be sent");
    inbox.is_down.store(false, Ordering::SeqCst);
    until("the digest", || inbox.titles().len() >= 2);
    assert_eq!(inbox.titles()[..2], ["applied", "digest"]);
    assert!(inbox.bodies("json")[1].contains("No drift.") && !daemon.log().contains("secret-path"));
}

#[test]
fn a_digest_starts_no_pass_outside_the_schedule() {
    let (lab, inbox) = (Lab::new(), Inbox::new());
    lab.declare(zone("lab.test", WWW));
    let origin = Origin::of(&lab);
    lab.configure(|config| {
        config["notifications"] = json!([inbox.receiver("json")]);
        config["digest"] = json!({"schedule": "* * * * *"});
        config["source"].as_object_mut().unwrap().remove("interval");
        config["source"]["schedule"] = json!("0 0 29 2 *");
    });
    let _daemon = lab.spawn(&["run"]);
    origin.await_status(|status| status["state"] == "inSync");
    lab.dns.api.patch("lab.test", json!({"name": "www.lab.test.", "type": "A", "changetype": "DELETE"}));
    let digests = || inbox.titles().iter().filter(|title| *title == "digest").count();
    let before = digests();
    until("the digest", || digests() > before);
    assert_eq!(lab.dns.dig("www.lab.test", "A"), [""; 0]);
}

#[test]
fn a_notification_that_waits_outlasts_the_process_and_is_sent_once() {
    let (lab, inbox) = (Lab::new(), Inbox::new());
    lab.declare(zone("lab.test", WWW));
    Origin::of(&lab);
    lab.configure(|config| config["notifications"] = json!([inbox.receiver("json")]));
    inbox.is_down.store(true, Ordering::SeqCst);
    lab.run(&["run", "--once"]).exits(2).says("a notification could not be sent");
    let kept = std::fs::read_to_string(lab.root.path().join("cache/lab.outbox.json")).unwrap();
    assert!(!kept.contains("secret-path"), "{kept}");
    inbox.is_down.store(false, Ordering::SeqCst);
    for _ in 0..2 {
        lab.run(&["run", "--once"]).exits(0);
        assert_eq!(inbox.titles(), ["applied"]);
    }
}

#[test]
fn the_frozen_outbox_is_sent_and_a_digest_that_was_missed_is_made_up_for() {
    let (lab, inbox) = (Lab::new(), Inbox::new());
    Origin::of(&lab);
    lab.configure(|config| {
        config["notifications"] = json!([inbox.receiver("json")]);
        config["digest"] = json!({"schedule": "0 8 1 4 *"});
    });
    lab.write("../cache/lab.outbox.json", include_str!("../formats/outbox/v1.json"));
    for _ in 0..2 {
        lab.run(&["run", "--once"]).exits(0);
        assert_eq!(inbox.titles(), ["drift", "digest"]);
    }
}

#[test]
fn a_hold_works_while_git_is_down_and_ends_with_its_tag() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, "onBoot: true, tags: [db]") + &zone("lab.test", WWW));
    let origin = Origin::of(&lab);
    let server = origin.serve(false);
    lab.configure(|config| {
        config["source"] = json!({"url": server.url, "username": "bot", "password": PASSWORD, "interval": "200ms"});
    });
    let daemon = lab.spawn(&["run"]);
    origin.await_status(|status| status["state"] == "inSync");
    server.set_down(true);
    daemon.wait_for("cannot fetch");
    lab.edit_guest(204, json!({"tags": "db;trueup-hold", "onboot": "0"}));
    daemon.wait_for("it is on hold");
    lab.dns.api.replace("lab.test", "www.lab.test", "A", "192.0.2.99");
    daemon.wait_for("drift corrected");
    assert_eq!(lab.setting(204, "onboot"), "0");
    for verb in ["plan", "drift"] {
        lab.run(&[verb]).exits(1).says("on hold").says("remove its tag `trueup-hold`").omits("tags");
    }
    server.set_down(false);
    until("the report", || origin.status_file("README.md").contains("| on hold |"));
    lab.edit_guest(204, json!({"tags": "db"}));
    until("the correction", || lab.setting(204, "onboot") == "1");
}

#[test]
fn what_is_on_hold_is_neither_changed_nor_destroyed() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, "") + &zone("lab.test", WWW) + &zone("other.test", "exclusive: true"));
    lab.converge();
    lab.edit_guest(204, json!({"tags": "trueup-hold"}));
    lab.plan().exits(1).says("1 held");
    let mut record = lab.dns.api.rrset("lab.test", "www.lab.test", "A");
    record["comments"].as_array_mut().unwrap().push(json!({"content": "trueup-hold: failover", "account": "ops"}));
    record["changetype"] = json!("REPLACE");
    lab.dns.api.patch("lab.test", record);
    lab.dns.api.replace("other.test", "_trueup-hold.other.test", "TXT", "\"migration\"");
    lab.declare(zone("lab.test", "") + &zone("other.test", &format!("exclusive: true, {WWW}")));
    lab.policy("destroy: [ProxmoxVM/db]");
    lab.apply_without_writes().exits(1).says("4 held");
    lab.declare(vm("db", 204, "tags: [trueup-hold]"));
    lab.run(&["validate"]).exits(2).says("is set by hand");
}

#[test]
fn an_edit_to_one_node_becomes_its_override() {
    let lab = Lab::new();
    lab.write("cluster.yaml", CLUSTER);
    lab.write("dns.yaml", RECORDS);
    lab.converge();
    lab.edit_guest(201, json!({"memory": "3072", "tags": "urgent;k8s"}));
    lab.edit_guest(212, json!({"onboot": "0", "nameserver": null}));
    lab.edit_guest(220, json!({"cores": "3", "nameserver": "192.0.2.54 192.0.2.53"}));
    let dns = &lab.dns.api;
    dns.replace("lab.test", "www.lab.test", "A", "192.0.2.99");
    dns.replace("lab.test", "lab.test", "TXT", "\"a, b: c\"");
    let two = json!([{"content": "192.0.2.5"}, {"content": "192.0.2.6"}]);
    dns.patch(
        "lab.test",
        json!({"name": "api.lab.test.", "type": "A", "ttl": 60, "changetype": "REPLACE", "records": two}),
    );
    dns.replace("lab.test", "*.new.lab.test", "CNAME", "www.lab.test.");

    let writes = lab.writes();
    let patch = lab.run(&["capture"]).exits(1);
    insta::assert_snapshot!(patch.all());
    assert_eq!(std::fs::read_to_string(lab.dir().join("cluster.yaml")).unwrap(), CLUSTER);
    lab.write("keep.patch", &patch.stdout);
    succeed(git(&lab.dir()).args(["apply", "--check", "keep.patch"]));
    lab.run(&["capture", "--write", "--only", "ProxmoxVM/lon"]).exits(2).says("did you mean `ProxmoxVM/lone`");
    lab.run(&["capture", "--write", "--only", "ProxmoxVM/lone"]).exits(0).omits("dns.yaml");
    lab.run(&["capture", "--write"]).exits(0).omits("ProxmoxVM/lone");
    assert_eq!(lab.writes(), writes);
    // The new record still lacks its mark.
    lab.plan().exits(1).says("\n1 to adopt, 8 unchanged.");
}

#[test]
fn what_capture_cannot_keep_is_named_and_left() {
    let lab = Lab::new();
    let manifests =
        zone("lab.test", "records: [{name: a, type: A, values: &both [192.0.2.1]}, {name: b, type: A, values: *both}]");
    lab.declare(&manifests);
    lab.converge();
    lab.dns.api.replace("lab.test", "a.lab.test", "A", "192.0.2.2");
    lab.run(&["capture", "--write"]).exits(1).says("not kept DnsRecord/a.lab.test/A");
    assert_eq!(std::fs::read_to_string(lab.dir().join("main.yaml")).unwrap(), manifests);
}

#[test]
fn capture_copies_no_password_into_git() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, "description: The database, onBoot: true"));
    lab.converge();
    let notes = lab.setting(204, "description").replace("The database", "root password is hunter2");
    lab.edit_guest(204, json!({"description": notes, "onboot": "0"}));
    lab.run(&["capture"]).exits(1).says("it may hold a password").says("onBoot: false").omits("hunter2");
}

#[test]
fn a_held_record_set_keeps_its_zone_from_being_destroyed() {
    let lab = Lab::new();
    lab.declare(zone("lab.test", WWW));
    lab.converge();
    let mut free = lab.dns.api.rrset("lab.test", "www.lab.test", "A");
    free["changetype"] = json!("REPLACE");
    let mut held = free.clone();
    held["comments"].as_array_mut().unwrap().push(json!({"content": "trueup-hold", "account": "ops"}));
    lab.dns.api.patch("lab.test", held);
    lab.declare("");
    lab.policy("destroy: [DnsZone/lab.test]");
    lab.apply_without_writes().exits(1).says("www.lab.test A is on hold");
    lab.dns.api.patch("lab.test", free);
    lab.apply().exits(0).says("1 destroyed");
}

#[test]
fn an_outage_neither_ends_nor_repeats_what_stands() {
    let (lab, inbox) = (Lab::new(), Inbox::new());
    lab.declare(zone("lab.test", "exclusive: true") + &zone("old.test", ""));
    lab.converge();
    lab.declare(zone("lab.test", "exclusive: true"));
    lab.policy("drift: report");
    let origin = Origin::of(&lab);
    lab.configure(|config| config["notifications"] = json!([inbox.receiver("json")]));
    lab.dns.api.replace("lab.test", "stray.lab.test", "A", "192.0.2.9");
    lab.run(&["run", "--once"]).exits(1);
    let drift = origin.status()["drift"].clone();
    lab.dns.meddle(|_, _| None);
    lab.run(&["run", "--once"]).exits(2);
    lab.run(&["run", "--once"]).exits(2);
    lab.dns.stop_meddling();
    lab.run(&["run", "--once"]).exits(1);
    assert_eq!(inbox.titles(), ["drift, orphaned", "outage", "resolved"]);
    assert_eq!(origin.status()["drift"], drift);
}

#[test]
fn capture_keeps_the_deletion_of_a_record_set_under_a_hold() {
    let lab = Lab::new();
    lab.declare(zone("lab.test", WWW));
    lab.converge();
    lab.dns.api.replace("lab.test", "_trueup-hold.lab.test", "TXT", "\"incident\"");
    lab.dns.api.patch("lab.test", json!({"name": "www.lab.test.", "type": "A", "changetype": "DELETE"}));
    lab.run(&["capture", "--write"]).exits(0).says("kept DnsRecord/www.lab.test/A");
    assert!(!std::fs::read_to_string(lab.dir().join("main.yaml")).unwrap().contains("www"));
}

const CLUSTER: &str = "\
apiVersion: trueup/v1
kind: Cluster
metadata: {name: k}
spec:
  template:
    kind: ProxmoxVM
    spec:
      clone: {from: debian-12-cloud}
      memory: 2GiB  # enough
      onBoot: true
      tags: [k8s]
      cloudInit: {user: ops, nameservers: [192.0.2.53]}
  groups:
    - name: cp
      nodes:
        k-cp-1: {vmid: 201, host: pve1}  # the first
    - name: worker
      count: 2
      first: {vmid: 211}
      hosts: [pve1]
---
apiVersion: trueup/v1
kind: ProxmoxVM
metadata: {name: lone}
spec:
  vmid: 220
  host: pve1
  clone: {from: debian-12-cloud}
  cpu:
    cores: 2  # per socket
  cloudInit:
    nameservers: [192.0.2.53]
";

const RECORDS: &str = "\
apiVersion: trueup/v1
kind: DnsZone
metadata: {name: lab.test}
spec:
  nameservers: [ns1.lab.test.]
  exclusive: true
  records:
    # The web site.
    - {name: www, type: A, value: 192.0.2.1}
    - name: api
      type: A
      value: 192.0.2.5
    - {name: \"@\", type: TXT, value: hello}
";

#[test]
fn an_edit_that_wipes_the_mark_is_not_reported_as_no_drift() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, "memory: 4GiB"));
    lab.converge();
    lab.edit_guest(204, json!({"description": "my note", "memory": "2048"}));
    lab.run(&["drift"]).exits(2).says("1 in conflict").says("ProxmoxVM/db");
}

#[test]
fn captured_text_that_looks_like_a_boolean_is_quoted() {
    let lab = Lab::new();
    lab.declare(zone("lab.test", "records: [{name: t, type: TXT, value: a}]"));
    lab.converge();
    let records = json!([{"content": "\"true\""}, {"content": "\"b\""}]);
    let rrset = json!({"name": "t.lab.test.", "type": "TXT", "ttl": 3600, "changetype": "REPLACE", "records": records});
    lab.dns.api.patch("lab.test", rrset);
    lab.run(&["capture", "--write"]).exits(0);
    lab.plan().exits(0);
}

#[test]
fn thirty_corrections_fit_the_message_that_discord_takes() {
    let (lab, inbox) = (Lab::new(), Inbox::new());
    let records: Vec<_> =
        (0..30).map(|number| json!({"name": format!("r{number}"), "type": "TXT", "value": "<a>"})).collect();
    lab.declare(zone("lab.test", &format!("records: {}", json!(records))));
    let _origin = Origin::of(&lab);
    lab.run(&["run", "--once"]).exits(0);
    (0..30).for_each(|number| lab.dns.api.replace("lab.test", &format!("r{number}.lab.test"), "TXT", "\"<&>\""));
    lab.configure(|config| config["notifications"] = json!([inbox.receiver("slack")]));
    lab.run(&["run", "--once"]).exits(0);
    let message: Value = serde_json::from_str(&inbox.bodies("slack")[0]).unwrap();
    let text = message["text"].as_str().unwrap();
    assert!((1500..=2000).contains(&text.chars().count()) && text.ends_with("more lines\n```"), "{text}");
}
