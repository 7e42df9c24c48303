//! The questions that the page answers, in a browser: about one guest, one host, the past, and whether all is well.

use super::browser::Browser;
use super::{Daemon, with_origin};
use crate::history::Operator;
use crate::support::git::Origin;
use crate::support::http::{self, Server};
use crate::support::lab::Lab;
use crate::support::{manifest, until, vm};
use serde_json::json;

fn await_title(page: &Browser, title: &str) {
    until(title, || page.evaluate("document.title") == title);
}

fn cluster(web_cores: u32, more: &str) -> String {
    let template =
        "{kind: ProxmoxVM, spec: {clone: {from: debian-12-cloud}, memory: 1GiB, nics: {net0: {bridge: vmbr0}}}}";
    let group = |name: &str, first: u32, cores: u32| {
        let first = format!("{{vmid: 2{first}, address: 192.0.2.{first}/24}}");
        format!(
            "{{name: {name}, count: 3, first: {first}, hosts: [pve1, pve2, pve3], spec: {{cpu: {{cores: {cores}}}}}}}"
        )
    };
    let groups = [group("db", 11, 1), group("web", 21, web_cores)].join(", ");
    manifest("Cluster", "shop", &format!("template: {template}, groups: [{groups}], {more}"))
}

#[test]
#[ignore = "needs git and chromium"]
fn a_guest_is_found_by_address_or_file_and_shown_with_its_past_behind_a_proxy_s_subpath() {
    let lab = Lab::new();
    lab.declare(cluster(1, ""));
    lab.write("apps/lone.yaml", vm("lone", 300, "memory: 2GiB, power: stopped"));
    lab.policy("drift: report");
    let _origin = Origin::of(&lab);
    let daemon = Daemon::start(&lab);
    daemon.await_pass("inSync");
    let behind = daemon.url();
    let proxy = Server::start(false, move |request| {
        let path = request.uri().path_and_query()?.as_str().strip_prefix("/infra/trueup")?;
        let mut reply = http::send(hyper::Request::get(format!("{behind}{path}")).body(Vec::new()).unwrap());
        let is = |ending: &str| request.uri().path().ends_with(ending);
        let kinds = [(".js", "text/javascript"), (".css", "text/css"), (".svg", "image/svg+xml"), ("/", "text/html")];
        let kind = kinds.iter().find(|(ending, _)| is(ending)).map_or("application/json", |(_, kind)| kind);
        reply.headers_mut().insert("content-type", kind.parse().unwrap());
        Some(reply)
    });
    let page = Browser::open(&format!("{}/infra/trueup/", proxy.url));
    page.await_text("#history", "7 created");
    page.await_text(".by-host", "2 of 2 running");
    page.inspect("overview");

    page.look_like(360, "dark");
    page.press("#search", "192.0.2.22");
    for fact in ["shop-web-2", "running", "pve2", "192.0.2.22", "1 GiB", "Disk scsi0", "main.yaml:"] {
        page.await_text(".detail", fact);
    }
    page.await_text("main .history", "1 created");
    page.inspect("guest-on-a-phone");

    page.look_like(1280, "light");
    page.press("#search", "\u{e00c}");
    page.press("#search", "apps/lone");
    page.await_text(".detail", "apps/lone.yaml:");
    Operator::new(&lab, "ops@pve!cli").send("PUT", "qemu/300/config", json!({"memory": 1024}));
    page.await_text(".drift", "changed by ops@pve!cli");
    Operator::new(&lab, "dev@pve!cli").send("PUT", "qemu/300/config", json!({"memory": 2048}));
    page.await_text(".drift", "undone by dev@pve!cli");
    page.await_text(".drift", "changed by ops@pve!cli");
    page.await_text("main .history", "Drift ended");
    page.inspect("guest");
}

#[test]
#[ignore = "needs git and chromium"]
fn the_header_and_the_tab_do_not_look_well_while_something_is_stopped_suspended_dead_or_silent() {
    let lab = Lab::new();
    lab.declare(cluster(1, ""));
    let origin = Origin::of(&lab);
    let daemon = Daemon::start(&lab);
    let page = Browser::open(&daemon.url());
    let well = || await_title(&page, "✓ lab: in sync");
    well();

    lab.cause("guests/211", json!({"running": false}));
    await_title(&page, "! lab: 1 guest stopped");
    page.await_text("h1 .warn", "1 guest stopped");
    lab.cause("guests/211", json!({"running": true}));
    well();

    lab.policy("suspend: true");
    origin.commit();
    await_title(&page, "! lab: suspended");
    lab.policy("");
    origin.commit();
    well();

    lab.cause("hosts/pve2", json!({"up": false}));
    await_title(&page, "✕ lab: pve2 offline");
    page.await_text("#alerts", "The host pve2 is offline");
    page.press("#search", "pve2");
    assert_eq!(page.texts(".inventory .name"), ["ProxmoxVM/shop-db-2", "ProxmoxVM/shop-web-2"]);
    page.inspect("dead-host");
    lab.cause("hosts/pve2", json!({"up": true}));
    well();

    lab.configure(|config| config["source"]["interval"] = json!("1h"));
    daemon.process.signal("HUP");
    daemon.process.wait_for("reloaded");
    daemon.await_status(|status| status["daemon"]["busySince"].is_null());
    lab.cause("faults", json!({"path": ".", "action": "hang"}));
    await_title(&page, "! lab: out of date");
    page.await_text("#alerts", "Provider pve has not answered");
}

#[test]
#[ignore = "needs git and chromium"]
fn a_rollout_counts_only_the_nodes_that_it_changes() {
    let lab = Lab::new();
    lab.declare(cluster(1, ""));
    let origin = Origin::of(&lab);
    let daemon = Daemon::start(&lab);
    let page = Browser::open(&daemon.url());
    page.await_text("h1", "in sync");
    lab.declare(cluster(2, "rollout: {soak: 5s}"));
    origin.commit();
    page.await_text(".rollout summary", "0 of 3 done");
    page.await_text(".rollout summary", "1 of 3 done");
}

#[test]
#[ignore = "needs git and chromium"]
fn on_a_phone_a_refusal_is_wrapped_and_the_legend_has_the_shapes_of_the_map() {
    let (lab, origin) = with_origin();
    let template = "{kind: ProxmoxVM, spec: {memory: 16MiB, power: stopped}}";
    let group = "{name: web, count: 50, first: {vmid: 201}, hosts: [pve1, pve2, pve3]}";
    lab.declare(manifest("Cluster", "shop", &format!("template: {template}, groups: [{group}]")));
    let revision = origin.commit();
    let daemon = Daemon::start(&lab);
    daemon.await_status(|status| status["revision"] == revision && status["state"] == "inSync");
    lab.cause("hosts/pve2", json!({"up": false}));
    lab.declare(vm("db", 300, "unheardOf: 1"));
    origin.commit();
    let page = Browser::open(&daemon.url());
    page.look_like(360, "light");
    page.await_text("#alerts pre", "the keys here are");
    page.await_text(".legend", "unknown");
    let all_fit = "[...document.querySelectorAll('pre')].every((pre) => pre.scrollWidth <= pre.clientWidth)";
    assert_eq!(page.evaluate(all_fit), true);
    let shape =
        |selector: &str| page.evaluate(&format!("getComputedStyle(document.querySelector('{selector}')).borderRadius"));
    assert_eq!([shape(".swatch.bad"), shape(".swatch:not(.bad)")], [shape(".node.bad"), shape(".node:not(.bad)")]);
    assert_ne!(shape(".swatch.bad"), shape(".swatch:not(.bad)"));
    page.inspect("dense-on-a-phone");
}

#[test]
#[ignore = "needs chromium and libvirt"]
fn a_libvirt_domain_is_shown_under_its_provider_with_its_sizes() {
    let lab = Lab::new().with_libvirt(&[]);
    let domain = "type: qemu, power: stopped, memory: 256MiB, disks: {vda: {pool: store, size: 1GiB}}";
    lab.declare(
        manifest("LibvirtPool", "store", "path: /var/lib/libvirt/store") + &manifest("LibvirtDomain", "web", domain),
    );
    let _origin = Origin::of(&lab);
    let daemon = Daemon::start(&lab);
    let page = Browser::open(&daemon.url());
    page.await_text("h1", "in sync");
    page.await_text(".by-host", "0 of 1 running");
    page.look_like(1280, "dark");
    page.inspect("libvirt");
    page.click("[data-key='row LibvirtDomain/web']");
    for fact in ["stopped", "256 MiB", "Disk vda", "1 GiB"] {
        page.await_text(".detail", fact);
    }
}
