//! Credentials that people write into URLs.

use super::Witness;
use crate::daemon::{set_source, with_origin};
use crate::support::git::PASSWORD;
use crate::support::http::respond;
use crate::support::lab::Lab;
use serde_json::json;

const TOKEN: &str = "hunter2";

#[track_caller]
fn assert_no_verb_prints_it(lab: &Lab) {
    for verb in [&["run", "--once"][..], &["doctor"], &["status", "--branch"], &["drift"]] {
        lab.run(&[verb, &["--log-level", "trace"]].concat()).omits(TOKEN);
    }
}

#[test]
fn a_token_in_the_source_url_shows_nowhere() {
    let (lab, origin) = with_origin();
    let git = origin.serve(false);
    let with_query = format!("{}?private_token={TOKEN}#{TOKEN}", git.url);
    set_source(&lab, json!({"url": with_query}));
    lab.run(&["run", "--once"]).exits(2).says("give the token as `source.password`");
    for url in [
        &with_query,
        &git.url.replace("://", &format!("://{TOKEN}@")),
        &git.url.replace("://", &format!("://bot:{TOKEN}/x@")),
        &git.url.replace("://", &format!(":/bot:{TOKEN}@")),
        &git.url.replace("http://", &format!("bot:{TOKEN}@")),
        &format!("missing.git?private_token={TOKEN}"),
    ] {
        set_source(&lab, json!({"url": url}));
        assert_no_verb_prints_it(&lab);
    }

    // A branch that is missing puts the URL into the status and into a notification.
    let receiver = crate::support::http::Server::start(false, |request| {
        let is_clean = !String::from_utf8_lossy(request.body()).contains(TOKEN);
        Some(respond(if is_clean { 200 } else { 400 }, ""))
    });
    lab.configure(|config| config["notifications"] = json!([{"type": "json", "url": receiver.url}]));
    set_source(&lab, json!({"url": with_query, "username": "bot", "password": PASSWORD, "branch": "gone"}));
    lab.run(&["run", "--once"]).exits(2).omits(TOKEN).omits("refused a notification");
    assert!(origin.status()["sourceError"].as_str().unwrap().contains(&git.url));
    assert!(!(origin.status_file("status.json") + &origin.status_file("README.md")).contains(TOKEN));
}

#[test]
fn nor_does_one_in_any_other_url() {
    let (lab, _origin) = with_origin();
    let server = Witness::start(false, |_| respond(404, ""));
    let file = lab.root.path().join("config.yaml");
    let original = std::fs::read(&file).unwrap();
    for url in [
        format!("{}/?token={TOKEN}#{TOKEN}", server.url()),
        server.url().replace("://", &format!("://bot:{TOKEN}@")),
        server.url().replace("http://", &format!("bot:{TOKEN}@")),
    ] {
        let sections = [
            ("forge", json!({"type": "gitea", "url": url, "repository": "infra/lab", "token": "t"})),
            ("notifications", json!([{"type": "ntfy", "url": url}])),
            ("election", json!({"etcd": {"endpoints": [url], "ttl": "3s"}})),
            ("providers", json!({"dns": {"type": "powerdns", "url": url, "apiKey": "k"}})),
        ];
        for (key, section) in sections {
            std::fs::write(&file, &original).unwrap();
            lab.configure(|config| config[key] = section);
            assert_no_verb_prints_it(&lab);
        }
        lab.run(&["status", "--url", &url]).exits(2).omits(TOKEN);
    }
    assert!(!server.take_heard().is_empty());
}
