//! The status page, in a browser, on a running daemon.

use super::browser::Browser;
use super::endpoints::metric;
use super::{Daemon, TOKEN, with_origin};
use crate::support::etcd::Etcd;
use crate::support::git::Origin;
use crate::support::lab::Lab;
use crate::support::{eventually, manifest, until, vm, zone};
use serde_json::json;
use std::net::TcpListener;

const ESCAPE: &str = "\u{e00c}";

#[test]
#[ignore = "needs git and chromium"]
fn the_page_follows_the_daemon_filters_and_says_when_it_has_lost_contact() {
    let lab = Lab::new();
    lab.copy("example-repo/k3s");
    lab.declare(vm("db", 300, "memory: 2GiB") + &vm("old", 301, ""));
    let origin = Origin::of(&lab);
    lab.configure(|config| config["listenToken"] = json!(TOKEN));
    let mut daemon = Daemon::start(&lab);
    let revision = daemon.await_pass("inSync")["revision"].as_str().unwrap().to_owned();
    let page = Browser::open(&format!("http://anyone:{TOKEN}@{}/", daemon.address));
    page.await_text("h1", "in sync");
    page.await_text("#pulse", &revision[..8]);
    page.await_text("#passes", "26 created");
    let on_pve2 = page.texts(".host").into_iter().filter(|host| host.starts_with("pve2")).collect::<Vec<_>>();
    assert!(
        on_pve2.len() == 2 && on_pve2[0].contains("k3s-cp-2") && on_pve2[1].contains("k3s-worker-2"),
        "{on_pve2:?}"
    );

    lab.dns.api.replace("lab.test", "api.lab.test", "A", "192.0.2.99");
    page.await_text(".drift .removed", "192.0.2.99");
    page.await_text(".drift", "corrected");
    lab.declare(vm("db", 300, "memory: 4GiB"));
    origin.commit();
    page.await_text(".attention .diff", "2 GiB -> 4 GiB");
    page.await_text(".attention", "list it under destroy");
    page.await_text("h1", "differences remain");
    page.inspect("desktop");
    let background = || page.evaluate("getComputedStyle(document.body).backgroundColor");
    let light = background();
    page.look_like(360, "dark");
    assert_ne!(background(), light);
    page.inspect("phone");

    let listed = || page.texts(".inventory .name");
    page.press("body", "/");
    page.press(":focus", "PVE2 worker");
    assert_eq!(listed(), ["ProxmoxVM/k3s-worker-2"]);
    page.press(":focus", ESCAPE);
    page.click("[data-key='state orphaned']");
    page.post("refresh", json!({}));
    until("the filter to outlast a reload", || listed() == ["ProxmoxVM/old"]);
    page.post("back", json!({}));
    until("the filter to go", || listed().len() == 26);
    page.click(".node");
    assert_eq!(listed(), ["ProxmoxVM/k3s-cp-1"]);

    daemon.process.terminate();
    page.await_text("#contact:not([hidden])", "The daemon does not answer. This is how things stood");
    assert_eq!(page.evaluate("document.title"), "? k3s-lab: no contact");
    lab.configure(|config| config["listen"] = json!(daemon.address));
    let _again = Daemon::start(&lab);
    until("contact", || page.evaluate("document.title") == "! k3s-lab: differences remain");
}

#[test]
#[ignore = "needs git and chromium"]
fn a_rollout_shows_on_the_page_and_in_the_metrics_until_it_halts() {
    let first = TcpListener::bind("127.0.0.11:0").unwrap();
    let port = first.local_addr().unwrap().port();
    let _others = ["127.0.0.12", "127.0.0.13"].map(|address| TcpListener::bind((address, port)).unwrap());
    let cluster = |cores: u32| {
        let spec =
            format!("clone: {{from: debian-12-cloud}}, cpu: {{cores: {cores}}}, nics: {{net0: {{bridge: vmbr0}}}}");
        let group = "{name: web, count: 3, first: {vmid: 201, address: 127.0.0.11/8}, hosts: [pve1, pve2, pve3]}";
        let rollout = format!("rollout: {{soak: 1h, timeout: 10s, health: [{{tcp: {port}}}]}}");
        manifest(
            "Cluster",
            "shop",
            &format!("template: {{kind: ProxmoxVM, spec: {{{spec}}}}}, groups: [{group}], {rollout}"),
        )
    };
    let lab = Lab::new();
    lab.declare(cluster(1));
    let origin = Origin::of(&lab);
    let daemon = Daemon::start(&lab);
    let page = Browser::open(&daemon.url());
    page.await_text("h1", "in sync");
    page.await_text(".cluster", "3 of 3 running");
    let rollout = |state: &str| metric(&daemon, "rollout_state", &[r#"cluster="shop""#, state]);
    assert_eq!((rollout("idle"), metric(&daemon, "cluster_nodes", &["running"])), (1.0, 3.0));

    lab.declare(cluster(2));
    origin.commit();
    page.await_text(".node small", "soaking");
    page.await_text("h1", "rolling out");
    page.click(".rollout summary");
    page.await_text(".rollout .entry", "shop-web-3");
    assert_eq!(page.texts(".node small"), ["soaking", "queued", "queued"]);
    assert_eq!([201, 202].map(|vmid| lab.setting(vmid, "cores")), ["2", "1"]);
    assert_eq!((rollout("progressing"), metric(&daemon, "rollout_nodes_left", &[])), (1.0, 3.0));
    page.inspect("rollout");

    drop(first);
    page.await_text("h1", "rollout halted");
    page.await_text(".node.bad", "shop-web-1");
    assert_eq!((rollout("halted"), rollout("progressing")), (1.0, 0.0));
    assert_eq!(page.texts(".rollout details[open]").len(), 1);
    page.look_like(1280, "dark");
    page.inspect("halted");
}

#[test]
#[ignore = "needs git, etcd and chromium"]
fn a_standby_is_ready_and_shows_no_findings_until_it_leads() {
    let (mut etcd, (lab, origin)) = (Etcd::start(), with_origin());
    lab.configure(|config| config["election"] = json!({"etcd": {"endpoints": etcd.urls, "ttl": "5s"}}));
    let mut leader = Daemon::start(&lab);
    leader.await_pass("inSync");
    origin.await_status(|status| status["state"] == "inSync");
    lab.configure(|config| config["cacheDir"] = json!("second"));
    let standby = Daemon::start(&lab);
    assert_eq!(standby.get("/readyz"), (200, "standing by\n".into()));
    assert_eq!([&leader, &standby].map(|replica| metric(replica, "leader", &[])), [1.0, 0.0]);
    assert!(!standby.get("/metrics").1.contains("trueup_resources"));
    lab.configure(|config| config["listen"] = json!(standby.address));
    lab.run(&["status"]).exits(0).says("lab: in sync").says("the branch");
    lab.run(&["status", "--url", &standby.url()]).exits(2).says("lab: no findings").says("standby");
    let page = Browser::open(&standby.url());
    page.await_text("h1", "standing by");
    page.inspect("standby");

    leader.process.terminate();
    page.await_text("#pulse", "leader");
    page.await_text(".inventory", "www.lab.test");

    etcd.stop_member(0);
    page.await_text("h1", "no election");
    assert_eq!(standby.get("/readyz").0, 503);
    lab.run(&["status"]).exits(2).says("cannot take part in the election");
}

#[test]
#[ignore = "needs git and chromium"]
fn what_a_manifest_says_stays_text() {
    const MARKUP: &str = "</div><img src=x onerror=alert(1)><script>alert(2)</script>&amp;";
    let (lab, origin) = with_origin();
    let note = |text: &str| zone("lab.test", &format!("records: [{{name: note, type: TXT, value: '{text}'}}]"));
    lab.policy("drift: report");
    lab.declare("");
    lab.write("<img src=x>\u{202e}.yaml", note(&format!("{MARKUP}{}", "w".repeat(600))));
    origin.commit();
    let daemon = Daemon::start(&lab);
    daemon.await_pass("inSync");
    lab.dns.api.replace("lab.test", "note.lab.test", "TXT", "\"<b>found</b>\"");
    daemon.await_pass("differs");
    lab.declare(vm("db", 300, &format!("'{MARKUP}': 1")));
    origin.commit();

    let page = Browser::open(&format!("{}/#q=note", daemon.url()));
    page.await_text("#alerts pre", MARKUP);
    page.await_text(".attention .added", MARKUP);
    page.await_text(".attention .place", "<img src=x>\\u{202e}.yaml");
    page.await_text(".drift .removed", "<b>found</b>");
    assert_eq!(page.texts("body img, body script, .diff b"), [""; 0]);
    page.inspect("markup");
    page.look_like(360, "light");
    page.inspect("markup-phone");
    let origins = "[...new Set(performance.getEntriesByType('resource').map(({name}) => new URL(name).origin))]";
    assert_eq!(page.evaluate(origins), json!([daemon.url()]));
    let as_markup = "(() => { try { document.body.innerHTML = '<i>'; } catch (error) { return error.name; } })()";
    assert_eq!(page.evaluate(as_markup), "TypeError");
}

#[test]
#[ignore = "needs git and chromium"]
fn a_thousand_guests_make_a_small_page_that_is_fetched_once() {
    let lab = Lab::new();
    let template = "template: {kind: ProxmoxVM, spec: {clone: {from: debian-12-cloud}, memory: 128}}";
    let groups = "groups: [{name: worker, count: 1000, first: {vmid: 1000}, hosts: [pve1, pve2, pve3]}]";
    lab.policy("suspend: true");
    lab.declare(manifest("Cluster", "big", &format!("{template}, {groups}")));
    let _origin = Origin::of(&lab);
    let daemon = Daemon::start(&lab);
    let page = Browser::open(&daemon.url());
    page.await_text("#states", "1,000 held");
    assert_eq!((page.texts(".node").len(), page.texts(".mention").len()), (1000, 6));
    assert!(page.evaluate("document.querySelectorAll('*').length").as_u64() < Some(2000));
    page.inspect("thousand");

    page.click(".attention .more");
    let asked =
        |what: &str| page.evaluate(&format!("performance.getEntriesByName('{}/page/{what}').length", daemon.url()));
    let before = (asked("activity").as_u64().unwrap(), asked("findings"));
    eventually("two more polls", || asked("activity").as_u64().filter(|polls| *polls > before.0 + 1));
    assert_eq!((asked("findings"), page.texts(".mention").len()), (before.1, 12));
    page.press("#search", "worker-777");
    assert_eq!((page.texts(".node:not(.aside)").len(), page.texts(".inventory .row").len()), (1, 1));
    page.click(".attention summary");
    page.await_text(".attention details[open]", "128 MiB");
}
