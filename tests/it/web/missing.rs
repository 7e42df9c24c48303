//! A missing guest, a restored one and a deleted record, wherever trueup reports.

use super::Daemon;
use super::browser::Browser;
use super::endpoints::metric;
use crate::formats::sample::still_holds;
use crate::register::{back_up, restore};
use crate::support::action::delete_by_hand;
use crate::support::forge::{Forge, Product};
use crate::support::git::{Origin, git};
use crate::support::http::{Server, respond};
use crate::support::lab::Lab;
use crate::support::process::succeed;
use crate::support::{manifest, vm, zone};
use serde_json::{Value, json};
use std::sync::{Arc, Mutex};

fn estate() -> Lab {
    let lab = Lab::new();
    lab.policy("drift: report");
    let template = "template: {kind: ProxmoxVM, spec: {clone: {from: debian-12-cloud}}}";
    let groups = "groups: [{name: cp, count: 3, first: {vmid: 201}, hosts: [pve1]}]";
    let www = zone("lab.test", "records: [{name: www, type: A, value: 192.0.2.1}]");
    lab.declare(manifest("Cluster", "k", &format!("{template}, {groups}")) + &www);
    lab.converge();
    lab
}

/// `k-cp-1` goes missing and `k-cp-2` is restored.
fn disturb(lab: &Lab) {
    back_up(lab, 201);
    delete_by_hand(lab, 201);
    back_up(lab, 202);
    restore(lab, 202);
    lab.cause("guests/202", json!({"running": true}));
    lab.dns.api.patch("lab.test", json!({"name": "www.lab.test.", "type": "A", "changetype": "DELETE"}));
}

#[test]
fn the_verbs_tell_of_what_is_missing_and_restored() {
    let lab = estate();
    disturb(&lab);
    for verb in ["plan", "drift"] {
        for format in ["text", "markdown"] {
            let run = lab.run(&[verb, "-o", format]).exits(1).says("1 missing").says("1 restored");
            run.says("! ProxmoxVM/k-cp-1").says("under `recreate`").says("= ProxmoxVM/k-cp-2");
        }
    }
    lab.run(&["capture"]).exits(1).says("it is missing").says("-spec: {nameservers").omits("Cluster");
    still_holds("plan-missing", &lab.run(&["plan", "-o", "json"]).json());
    still_holds("drift-missing", &lab.run(&["drift", "-o", "json"]).json());

    restore(&lab, 201);
    lab.policy("");
    lab.apply().exits(0);
    lab.plan().exits(0).says("2 restored; 1 stopped.");
    lab.run(&["drift"]).exits(0).says("= ProxmoxVM/k-cp-2");
}

#[test]
fn drift_on_a_guest_that_has_gone_missing_says_why_it_is_not_corrected() {
    let lab = estate();
    let origin = Origin::of(&lab);
    lab.edit_guest(201, json!({"name": "other"}));
    lab.run(&["run", "--once"]).exits(1);
    delete_by_hand(&lab, 201);
    lab.run(&["run", "--once"]).exits(1);
    assert_eq!(origin.status()["drift"][0]["held"], "it is missing");
}

#[test]
fn the_daemon_tells_of_each_once() {
    let lab = estate();
    let forge = Forge::of(&lab, Product::GitHub);
    let received: Arc<Mutex<Vec<Value>>> = Arc::default();
    let inbox = received.clone();
    let receiver = Server::start(false, move |request| {
        inbox.lock().unwrap().push(serde_json::from_slice(request.body()).unwrap());
        Some(respond(200, ""))
    });
    lab.configure(|config| config["notifications"] = json!([{"type": "json", "url": receiver.url}]));
    let once = || lab.run(&["run", "--once"]);
    once().exits(0);
    disturb(&lab);
    lab.write("more.yaml", vm("new", 300, ""));
    forge.open(false);
    once().exits(1);
    once().exits(1);
    let [message] = &received.lock().unwrap().clone()[..] else { panic!("{:?}", received.lock().unwrap()) };
    assert_eq!(message["title"], "trueup lab: drift, missing, restored");
    still_holds("notification-missing", message);
    still_holds("status-missing", &forge.origin.status());
    let readme = forge.origin.status_file("README.md");
    assert!(readme.contains("| missing |") && readme.contains("| in sync, restored |"), "{readme}");
    let comment = forge.comments(1).remove(0);
    let (caused, anyway) = comment.split_once("<details>").unwrap();
    assert!(
        !caused.contains("k-cp") && anyway.contains("! ProxmoxVM/k-cp-1") && anyway.contains("= ProxmoxVM/k-cp-2"),
        "{comment}"
    );

    forge.merge(1);
    once().exits(1);
    let outcome = forge.comments(1).remove(1);
    assert!(outcome.starts_with("**Not finished: 1 created, 1 missing, 1 restored.**"), "{outcome}");
}

#[test]
fn an_orphan_in_a_zone_that_cannot_be_read_has_not_ended() {
    let lab = Lab::new();
    lab.declare(zone("old.test", ""));
    lab.converge();
    lab.declare("");
    let origin = Origin::of(&lab);
    let once = || lab.run(&["run", "--once"]);
    once().exits(1);
    lab.dns.meddle(|request, pass_on| {
        Some(if request.uri().path().ends_with("/zones/old.test.") { respond(500, "") } else { pass_on(request) })
    });
    once();
    assert_eq!(origin.status()["lastSeen"][0]["id"], "DnsZone/old.test");
    lab.dns.stop_meddling();
    once().exits(1);
    let log = succeed(git(&origin.path).args(["log", "trueup/status"]));
    assert!(log.matches("old.test is orphaned").count() == 1 && !log.contains("no longer"), "{log}");
}

#[test]
#[ignore = "needs git and chromium"]
fn the_page_and_the_metrics_show_them() {
    let lab = estate();
    disturb(&lab);
    let _origin = Origin::of(&lab);
    let daemon = Daemon::start(&lab);
    daemon.await_pass("differs");
    assert_eq!(metric(&daemon, "resources", &["pve", "missing"]), 1.0);
    assert_eq!(metric(&daemon, "restored_resources", &[]), 1.0);
    let page = Browser::open(&daemon.url());
    page.await_text("h1", "1 missing");
    page.await_text(".attention", "under recreate");
    page.await_text(".restored", "k-cp-2");
    page.await_text(".drift", "was deleted");
    assert_eq!(page.texts(".node small"), ["restored", "running", "missing"]);
    page.inspect("missing");

    // Two cards whose hints end in the same commands.
    let held = |name: &str| {
        let problem = json!({"message": name, "hint": "run this:\npveum role add `x` <b>\npveum acl modify /"});
        json!({"id": name, "state": "held", "action": "destroy", "problem": problem, "tags": "", "remarks": [], "diff": []})
    };
    let draw = "const [resources, done] = arguments; import('./page/resources.js').then((page) => {
        document.querySelector('footer').append(page.attention(resources, [])); done(); })";
    page.post("execute/async", json!({"script": draw, "args": [[held("A/a"), held("A/b")]]}));
    assert_eq!(page.texts(".commands"), ["pveum role add `x` <b>\npveum acl modify /"]);
    page.look_like(360, "dark");
    page.inspect("missing-phone");
}
