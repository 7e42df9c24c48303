//! Servers that send trueup somewhere else.

use super::{Witness, asking_for_login, redirect, with_header};
use crate::daemon::{once, set_source, with_origin, www};
use crate::support::authority::Authority;
use crate::support::etcd::Etcd;
use crate::support::forge::{Forge, Product};
use crate::support::git::{PASSWORD, backend};
use crate::support::http::{Request, Response, Server, respond};
use crate::support::lab::{Lab, Run};
use crate::support::proxy::Proxy;
use serde_json::json;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

const REFUSED: &str = "credentials go only to the configured server";

fn has_login(request: &Request) -> bool {
    request.headers().contains_key("authorization")
}

#[track_caller]
fn assert_no_login(witness: &Witness) {
    let heard = witness.take_heard();
    assert!(!heard.iter().any(|request| request.contains("authorization")), "{heard:#?}");
}

fn follow(lab: &Lab, server: &str) {
    set_source(lab, json!({"url": format!("{server}/origin.git"), "username": "bot", "password": PASSWORD}));
}

#[test]
fn another_host_port_or_scheme_gets_no_password_at_any_stage() {
    type Rule = fn(&Request, &str) -> Option<Response>;
    let rules: [(&str, Rule); 5] = [
        ("at once", |request, other| Some(redirect(request, other))),
        ("after the login", |request, other| has_login(request).then(|| redirect(request, other))),
        ("with a challenge", |request, other| has_login(request).then(|| asking_for_login(redirect(request, other)))),
        ("for a push", |request, other| request.uri().query()?.contains("receive").then(|| redirect(request, other))),
        ("for the pack", |request, other| {
            (request.method() == "POST").then(|| asking_for_login(redirect(request, other)))
        }),
    ];
    let (lab, origin) = with_origin();
    let plain = Witness::start(false, |_| asking_for_login(respond(401, "")));
    let secure = Witness::start(true, |_| asking_for_login(respond(401, "")));
    lab.write("../ca.pem", secure.server.certificate.as_ref().unwrap());
    set_source(&lab, json!({"caFile": "ca.pem"}));
    let by_name = plain.url().replace("127.0.0.1", "localhost");
    for (other, witness) in [(plain.url(), &plain), (by_name.as_str(), &plain), (secure.url(), &secure)] {
        for (stage, rule) in rules {
            origin.commit();
            let root = lab.root.path().to_owned();
            let elsewhere = other.to_owned();
            let server = Server::start(false, move |request| {
                Some(rule(&request, &elsewhere).unwrap_or_else(|| backend(&root, &request)))
            });
            follow(&lab, &server.url);
            let run = once(&lab);
            assert_no_login(witness);
            assert!(run.code == 2 && run.all().contains("redirect"), "{other} {stage}: {}", run.all());
            lab.run(&["doctor"]);
            assert_no_login(witness);
        }
    }
}

#[test]
#[ignore = "needs git and openssl"]
fn a_redirect_inside_a_tunnel_gets_no_password_either() {
    let (lab, _origin) = with_origin();
    let proxy = Proxy::start();
    let authority = Authority::new();
    let other = Witness::start(false, |_| asking_for_login(respond(401, "")));
    proxy.publish("other.lab.test", other.url(), &authority);
    let server = Server::start(false, |request| {
        let reply = if has_login(&request) { redirect(&request, "https://other.lab.test") } else { respond(401, "") };
        Some(asking_for_login(reply))
    });
    follow(&lab, proxy.publish("git.lab.test", &server.url, &authority).trim_end_matches('/'));
    set_source(&lab, json!({"caFile": authority.file}));
    Run::of(lab.command(&["run", "--once"]).env("HTTPS_PROXY", &proxy.url))
        .exits(2)
        .says("to 'other.lab.test'")
        .says("change `source.url`");
    assert_no_login(&other);
}

#[test]
fn the_fetch_of_pull_requests_keeps_the_password_too() {
    let lab = Lab::new();
    lab.declare(www("192.0.2.1"));
    let forge = Forge::of(&lab, Product::GitHub);
    lab.declare(www("192.0.2.2"));
    forge.open(false);
    let other = Witness::start(false, |_| asking_for_login(respond(401, "")));
    let root = lab.root.path().to_owned();
    let elsewhere = other.url().to_owned();
    let fetches = Arc::new(AtomicUsize::new(0));
    let server = Server::start(false, move |request| {
        let begins_fetch = !has_login(&request) && request.uri().query() == Some("service=git-upload-pack");
        // The first fetch is that of the branch.
        let is_moved = begins_fetch && fetches.fetch_add(1, SeqCst) > 0;
        Some(if is_moved { redirect(&request, &elsewhere) } else { backend(&root, &request) })
    });
    follow(&lab, &server.url);
    once(&lab).exits(2).says(REFUSED);
    assert_eq!(lab.dns.api.values("lab.test", "www.lab.test", "A"), ["192.0.2.1"]);
    assert_no_login(&other);
}

#[test]
fn a_renamed_repository_and_a_public_one_that_has_moved_are_followed() {
    let (lab, origin) = with_origin();
    let root = lab.root.path().to_owned();
    let renaming = Server::start(false, move |request| match request.uri().to_string().strip_prefix("/old.git") {
        Some(_) if !has_login(&request) => Some(asking_for_login(respond(401, ""))),
        Some(rest) => Some(with_header(respond(301, ""), "location", &format!("/origin.git{rest}"))),
        None => Some(backend(&root, &request)),
    });
    follow(&lab, &renaming.url);
    set_source(&lab, json!({"url": format!("{}/old.git", renaming.url)}));
    once(&lab).exits(0);

    let root = lab.root.path().to_owned();
    let public = Witness::start(false, move |request| {
        let mut let_in = request.clone();
        let_in.headers_mut().insert("authorization", "Basic Ym90OmdpdC1wYXNzL3dvcmQ=".parse().unwrap());
        backend(&root, &let_in)
    });
    let elsewhere = public.url().to_owned();
    let moved = Server::start(false, move |request| Some(redirect(&request, &elsewhere)));
    follow(&lab, &moved.url);
    let revision = origin.commit();
    once(&lab).exits(0);
    assert_eq!(origin.status()["revision"], revision);
    assert_no_login(&public);
}

#[test]
#[ignore = "needs etcd and git"]
fn no_api_client_follows_a_redirect() {
    let lab = Lab::new();
    lab.declare(www("192.0.2.1"));
    let _forge = Forge::of(&lab, Product::GitLab);
    let other = Witness::start(false, |_| respond(200, "{}"));
    let elsewhere = other.url().to_owned();
    let moved = Witness::start(false, move |request| redirect(request, &elsewhere));
    let etcd = Etcd::start();
    lab.configure(|config| {
        config["providers"]["dns"]["url"] = json!(moved.url());
        config["forge"]["url"] = json!(moved.url());
        config["notifications"] = json!([{"type": "json", "url": format!("{}/hook", moved.url()), "token": "t"}]);
        config["election"] = json!({"etcd": {"endpoints": [moved.url(), etcd.urls[0]]}});
    });
    once(&lab).exits(2);
    Run::of(lab.command(&["status", "--url", moved.url()]).env("TRUEUP_TOKEN", "t")).exits(2);
    let heard = moved.take_heard().join("\n");
    for path in ["/api/v1/servers", "/api/v4/", "/hook", "/v3/", "/api/v1/status"] {
        assert!(heard.contains(path), "no {path} in {heard}");
    }
    assert_eq!(other.take_heard(), [""; 0]);
}
