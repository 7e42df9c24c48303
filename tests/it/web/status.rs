//! `trueup status`.

use super::{Daemon, TOKEN, with_origin, www};
use crate::support::http::{Server, respond, send};
use crate::support::lab::{Project, Run};
use serde_json::json;

#[test]
fn status_asks_the_daemon_and_then_the_branch_and_exits_as_the_findings_say() {
    let (lab, origin) = with_origin();
    lab.run(&["status"]).exits(2).says("there is no status of `lab`: the branch `trueup/status` has none");
    lab.policy("drift: report");
    let revision = origin.commit();
    let daemon = Daemon::start(&lab);
    daemon.await_pass("inSync");
    // Its user need not be able to read the providers' credentials.
    lab.configure(|config| {
        (config["listen"], config["providers"]["dns"]["apiKey"]) = (json!(daemon.address), json!({"env": "UNSET"}));
    });
    lab.run(&["status"]).exits(0).says("lab: in sync").says(&revision[..8]).says(&daemon.url()).says("2 created");

    lab.dns.api.replace("lab.test", "www.lab.test", "A", "192.0.2.99");
    daemon.await_pass("differs");
    lab.run(&["status"]).exits(1).says("- 192.0.2.99");
    lab.run(&["status", "-o", "markdown"]).exits(1).says("# `lab`: differences remain");
    let asked = lab.run(&["status", "-o", "json"]).exits(1).json();
    let fetched = lab.run(&["status", "--branch", "-o", "json"]).exits(1).json();
    assert!(asked["daemon"].is_object() && fetched["daemon"].is_null());
    assert_eq!((&asked["resources"], &fetched), (&fetched["resources"], &origin.status()));

    lab.declare(www("no-address"));
    origin.commit();
    daemon.await_pass("error");
    lab.run(&["status"]).exits(2).says("lab: revision refused").says("main.yaml:5");

    let stranger = Server::start(false, |_| Some(respond(200, "<html>")));
    lab.configure(|config| config["listen"] = json!(stranger.url.trim_start_matches("http://")));
    lab.run(&["status"]).exits(2).says("lab: revision refused").says("the branch trueup/status");
    lab.run(&["status", "--url", &stranger.url]).exits(2).says("did not answer as trueup does");
}

#[test]
fn a_url_and_a_token_need_no_configuration() {
    let (lab, _origin) = with_origin();
    lab.configure(|config| config["listenToken"] = json!(TOKEN));
    let mut daemon = Daemon::start(&lab);
    daemon.await_pass("inSync");
    let url = daemon.url();
    let ask = |token: &str| {
        Run::of(lab.command(&["status", "--url", &url]).env_remove("TRUEUP_CONFIG").env("TRUEUP_TOKEN", token))
    };
    ask("").exits(2).says("needs a token").says("TRUEUP_TOKEN");
    ask("another").exits(2).says("refused the token");
    ask(TOKEN).exits(0).says("lab: in sync");
    lab.run(&["status", "--url", "lab.test"]).exits(2).says("http://127.0.0.1:9470");
    assert_eq!(daemon.process.terminate(), Some(0));
}

#[test]
fn a_kept_demo_serves_its_page_and_answers_status() {
    let project = Project::new();
    let mut demo = project.spawn(&["demo", "--keep"]);
    demo.wait_for("trueup/status:README.md");
    let log = demo.log();
    let word_after = |text: &str| log.split_once(text).unwrap().1.split_whitespace().next().unwrap();
    let url = word_after("The status page is at ");
    let page = send(hyper::Request::get(url).body(Vec::new()).unwrap());
    assert!(page.body().starts_with(b"<!doctype html>"));
    project.run(&["--config", word_after("trueup --config "), "status"]).exits(0).says(url.trim_end_matches('/'));
    assert_eq!(demo.terminate(), Some(0));
}
