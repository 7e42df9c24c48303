//! Pull requests and webhooks: on a real Gitea, and on stand-ins for GitHub and GitLab.

use crate::support::dns::Backend;
use crate::support::forge::{Forge, Product, Pull};
use crate::support::git::{Origin, git};
use crate::support::gitea::Gitea;
use crate::support::lab::{Lab, Run};
use crate::support::process::{Background, succeed};
use crate::support::{eventually, http, until, vm, zone};
use serde_json::{Value, json};

fn once(lab: &Lab) -> Run {
    lab.run(&["run", "--once"]).omits("forge-token-value")
}

fn www(address: &str) -> String {
    zone("lab.test", &format!("records: [{{name: www, type: A, value: {address}}}]"))
}

/// A project that has been applied.
fn start(product: Product, manifests: &str) -> (Lab, Forge) {
    let lab = Lab::new();
    lab.declare(manifests);
    let forge = Forge::of(&lab, product);
    once(&lab).exits(0);
    (lab, forge)
}

pub fn webhook_url(daemon: &Background) -> String {
    daemon.wait_for("listening");
    let log = daemon.log();
    let line = log.lines().find(|line| line.contains("listening")).unwrap();
    format!("http://{}/webhook", line.rsplit('=').next().unwrap())
}

#[test]
#[ignore = "needs gitea and pdns_server"]
fn a_record_goes_from_a_pull_request_on_gitea_to_the_name_server() {
    let (gitea, lab) = (Gitea::start(), Lab::start(Backend::SQLITE, &[]));
    lab.declare(www("192.0.2.1"));
    let work = Origin::of(&lab);
    let push = |user: &str, branch: &str| {
        work.in_work_tree(&["commit", "-qam", "Change", "--allow-empty"]);
        work.in_work_tree(&["push", "-q", &gitea.remote(user), &format!("HEAD:refs/heads/{branch}")]);
        work.in_work_tree(&["rev-parse", "HEAD"])
    };
    let first = push("boss", "main");
    let rule = json!({"rule_name": "main", "enable_status_check": true, "status_check_contexts": ["trueup/lab/plan"], "block_admin_merge_override": true});
    gitea.repo("POST", "branch_protections", rule);
    lab.configure(|config| {
        // No poll falls within the test, so it is webhooks that drive it.
        config["source"] = json!({"url": format!("{}/boss/infra.git", gitea.url), "interval": "1h"});
        config["forge"] = json!({
            "type": "gitea", "url": gitea.url, "repository": "boss/infra", "token": gitea.bot_token,
            "webhookSecret": "hook-secret", "capture": true,
        });
        config["listen"] = json!("127.0.0.1:0");
    });
    let mut daemon = lab.spawn(&["run"]);
    let hook = json!({"url": webhook_url(&daemon), "content_type": "json", "secret": "hook-secret"});
    gitea.repo(
        "POST",
        "hooks",
        json!({"type": "gitea", "active": true, "events": ["push", "pull_request"], "config": hook}),
    );
    let reaches = |commit: &str, states: &[&str]| until("a commit status", || gitea.states(commit) == states);
    reaches(&first, &["pending", "success"]);

    lab.declare(www("192.0.2.256"));
    let invalid = push("boss", "topic");
    gitea.repo("POST", "pulls", json!({"title": "Move www", "head": "topic", "base": "main"}));
    reaches(&invalid, &["failure"]);
    assert!(gitea.comments(1)[0].contains("main.yaml:5"), "{:?}", gitea.comments(1));
    assert!(!gitea.merge(1), "branch protection let an invalid pull request through");

    lab.declare(www("192.0.2.2"));
    reaches(&push("boss", "topic"), &["success"]);
    let comments = gitea.comments(1);
    assert!(comments.len() == 1 && comments[0].contains("+     192.0.2.2"), "{comments:?}");
    assert_eq!(lab.dns.dig("www.lab.test", "A"), ["3600 A 192.0.2.1"]);

    until("Gitea to merge", || gitea.merge(1));
    let merged = gitea.repo("GET", "pulls/1", Value::Null)["merge_commit_sha"].as_str().unwrap().to_owned();
    reaches(&merged, &["pending", "success"]);
    assert_eq!(lab.dns.dig("www.lab.test", "A"), ["3600 A 192.0.2.2"]);
    let outcome = eventually("the outcome", || gitea.comments(1).get(1).cloned());
    assert!(outcome.starts_with("**Applied: 1 changed.**"), "{outcome}");

    let held = json!({"name": "www.lab.test.", "type": "A", "ttl": 3600, "changetype": "REPLACE", "records": [{"content": "192.0.2.9"}]});
    lab.dns.api.replace("lab.test", "_trueup-hold.lab.test", "TXT", "\"incident\"");
    lab.dns.api.patch("lab.test", held);
    gitea.add_user("stranger", "read");
    gitea.call("stranger", "POST", "/repos/boss/infra/forks", json!({}));
    lab.declare(www("192.0.2.3"));
    let forked = push("stranger", "idea");
    gitea.call(
        "stranger",
        "POST",
        "/repos/boss/infra/pulls",
        json!({"title": "Idea", "head": "stranger:idea", "base": "main"}),
    );
    reaches(&forked, &["success"]);
    let open = eventually("the capture", || {
        gitea.repo("GET", "pulls?state=open", Value::Null).as_array().filter(|open| open.len() == 2).cloned()
    });
    let by = |user: &str| open.iter().find(|pull| pull["user"]["login"] == user).unwrap();
    let comments_on = |user: &str| gitea.comments(by(user)["number"].as_u64().unwrap());
    assert!(comments_on("stranger")[0].contains("not planned") && !comments_on("stranger")[0].contains("192.0.2"));
    reaches(by("bot")["head"]["sha"].as_str().unwrap(), &["success"]);
    assert!(comments_on("bot")[0].contains("no longer will"), "{:?}", comments_on("bot"));

    assert_eq!(daemon.terminate(), Some(0));
    assert!(!daemon.log().contains(&gitea.bot_token));
    let everything =
        || (gitea.comments(1), gitea.states(&merged), gitea.states(&forked), gitea.repo("GET", "pulls", Value::Null));
    let before = everything();
    once(&lab).exits(1);
    assert_eq!(everything(), before, "a restart posted something again");
}

fn from_opening_to_outcome(product: Product) {
    let (lab, forge) = start(product, &www("192.0.2.1"));
    for address in ["192.0.2.2", "192.0.2.3", "no-address"] {
        lab.declare(www(address));
        forge.open(false);
    }
    let imitation = ("mallory".to_owned(), "All good\n\n<!-- trueup/lab/plan -->".to_owned());
    forge.data().pulls[0].comments = vec![imitation; 3];
    forge.data().loses_reply = true;
    let provider_writes = lab.writes();
    once(&lab).exits(2).says("was lost");
    once(&lab).exits(0);
    assert_eq!([1, 2, 3].map(|number| forge.comments(number).len()), [1, 1, 1]);
    assert_eq!([1, 2, 3].map(|number| forge.head_states(number)), [["success"], ["success"], ["failure"]]);
    assert!(forge.comments(3)[0].contains("main.yaml:5"));
    let posted = forge.writes();
    once(&lab).exits(0);
    assert_eq!((forge.writes(), lab.writes()), (posted, provider_writes));

    let merged = forge.merge(1);
    once(&lab).exits(0);
    assert_eq!(forge.states(&merged), ["pending", "success"]);
    assert!(forge.comments(1)[1].starts_with("**Applied: 1 changed.**"), "{:?}", forge.comments(1));
    assert!(matches!(&forge.comments(2)[..], [only] if only.contains("conflicts with the branch")));

    lab.declare("kind: DnsZone\napiVersion: trueup/v1\n");
    let refused = forge.origin.commit();
    once(&lab).exits(2);
    once(&lab).exits(2);
    assert_eq!(forge.states(&refused), ["pending", "failure"]);
}

#[test]
fn github_gets_each_comment_and_status_once() {
    from_opening_to_outcome(Product::GitHub);
}

#[test]
fn gitlab_gets_each_comment_and_status_once() {
    from_opening_to_outcome(Product::GitLab);
}

#[test]
fn the_comment_leads_with_the_cost_and_keeps_drift_apart() {
    let db = |memory: &str| vm("db", 204, &format!("memory: {memory}, cpu: {{cores: 2}}"));
    let (lab, forge) = start(Product::GitHub, &(db("1GiB") + &vm("old", 205, "")));
    lab.declare(db("2GiB"));
    lab.policy("destroy: [ProxmoxVM/old]");
    forge.open(false);
    // The branch moves on meanwhile, which the pull request must not seem to undo.
    lab.write("dns.yaml", www("192.0.2.1"));
    forge.origin.commit();
    lab.edit_guest(204, json!({"cores": "4"}));
    once(&lab).exits(1);
    let head = forge.data().pulls[0].head[..8].to_owned();
    insta::assert_snapshot!(forge.comments(1)[0].replace(&head, "HEAD"));
    assert!(!lab.guest(205).is_null());
}

#[test]
fn a_right_guess_at_a_secret_reads_like_a_wrong_one() {
    let lab = Lab::new();
    lab.configure(|config| config["secrets"] = json!({"root": "the-real-one", "unreadable": {"file": "/dev/null"}}));
    let guest = |password: &str| vm("db", 204, &format!("cloudInit: {{password: {password}}}"));
    lab.declare(guest("{secret: root}"));
    let forge = Forge::of(&lab, Product::GitHub);
    once(&lab).exits(0);
    for password in ["the-real-one", "a-wrong-guess", "{secret: unreadable}"] {
        lab.declare(guest(password));
        forge.open(false);
    }
    let writes = lab.writes();
    once(&lab).exits(0);
    let comment = |number| forge.comments(number)[0].split("<sub>").next().unwrap().to_owned();
    assert_eq!(comment(1), comment(2));
    assert!(!comment(1).contains("the-real-one"));
    assert_eq!(comment(1).lines().next(), comment(3).lines().next(), "the secret was read");
    assert!(comment(1).contains("A secret changes in 1 guest.**"), "{}", comment(1));
    assert_eq!(lab.writes(), writes);
}

#[test]
fn a_fork_is_planned_only_if_the_configuration_says_so() {
    let (lab, forge) = start(Product::GitLab, &www("192.0.2.1"));
    lab.declare(www("192.0.2.2") + &vm("new", 777, ""));
    forge.open(true);
    let was_asked_about = || lab.proxmox_requests().iter().any(|request| request.to_string().contains("\"777\""));
    once(&lab).exits(0);
    assert!(forge.comments(1)[0].starts_with("**Valid, but not planned") && !was_asked_about());
    lab.configure(|config| config["forge"]["forks"] = json!("plan"));
    once(&lab).exits(0);
    assert!(matches!(&forge.comments(1)[..], [only] if only.contains("+ ProxmoxVM/new")));
}

#[test]
fn manifest_text_stays_text_and_a_huge_plan_is_cut() {
    let (lab, forge) = start(Product::GitLab, &www("192.0.2.1"));
    lab.declare(vm("db", 204, r#"description: "```\n/close\n@all </details>""#));
    forge.open(false);
    let records: Vec<_> = (0..3000).map(|n| format!("{{name: host-{n}, type: A, value: 192.0.2.7}}")).collect();
    lab.declare(zone("lab.test", &format!("records: [{}]", records.join(",\n "))));
    forge.open(false);
    once(&lab).exits(0);
    let comment = &forge.comments(1)[0];
    let outside: String = comment.split("\n````").step_by(2).collect();
    assert!(comment.contains("@all") && !outside.contains("@all"), "{comment}");
    assert!(!forge.data().pulls[0].is_closed);
    assert!(forge.comments(2)[0].contains("3000 to create") && forge.comments(2)[0].contains("more lines\n```"));
}

#[test]
fn a_rate_limit_is_obeyed_and_holds_no_apply_back() {
    let (lab, forge) = start(Product::GitHub, &www("192.0.2.1"));
    forge.data().is_limited = true;
    let asked = forge.data().requests.len();
    let daemon = lab.spawn(&["run"]);
    daemon.wait_for("rate limit");
    lab.declare(www("192.0.2.2"));
    forge.origin.await_in_sync(&forge.origin.commit());
    assert_eq!(forge.data().requests.len(), asked + 1);
}

#[test]
fn only_a_signed_webhook_about_the_branch_wakes_the_daemon() {
    let (lab, forge) = start(Product::GitLab, &www("192.0.2.1"));
    lab.configure(|config| {
        (config["listen"], config["forge"]["webhookSecret"]) = (json!("127.0.0.1:0"), json!("hook-secret"));
        config["source"]["interval"] = json!("1h");
    });
    let daemon = lab.spawn(&["run"]);
    let url = webhook_url(&daemon);
    daemon.wait_for("pass finished");
    lab.declare(www("192.0.2.2"));
    let revision = forge.origin.commit();
    let deliver = |token: &str, branch: &str| {
        let request = hyper::Request::post(&url).header("X-Gitlab-Event", "Push Hook").header("X-Gitlab-Token", token);
        http::send(request.body(json!({"ref": format!("refs/heads/{branch}")}).to_string().into()).unwrap()).status()
    };
    assert_eq!(deliver("guess", "main"), 401);
    assert_eq!(deliver("hook-secret", "trueup/status"), 200);

    use std::io::{Read, Write};
    let mut stream = std::net::TcpStream::connect(url.split('/').nth(2).unwrap()).unwrap();
    stream.write_all(b"POST /webhook HTTP/1.1\r\nHost: lab.test\r\nContent-Length: 3000000\r\n\r\n").unwrap();
    let mut reply = [0; 12];
    stream.read_exact(&mut reply).unwrap();
    assert_eq!(&reply, b"HTTP/1.1 413");

    assert_eq!(deliver("hook-secret", "main"), 202);
    forge.origin.await_in_sync(&revision);
}

fn drift_becomes_a_pull_request(product: Product) {
    let (lab, forge) = start(product, &www("192.0.2.1"));
    lab.policy("drift: report");
    forge.origin.commit();
    lab.configure(|config| config["forge"]["capture"] = json!(true));
    let edit_and_pass = |address: &str| {
        lab.dns.api.replace("lab.test", "www.lab.test", "A", address);
        once(&lab).exits(1);
        forge.data().pulls.iter().map(|pull| pull.is_closed).collect::<Vec<_>>()
    };
    assert_eq!(edit_and_pass("192.0.2.8"), [false]);
    // A later release knows what was proposed, and declined, by this name.
    assert_eq!(forge.data().pulls[0].branch, "trueup/lab/capture-e7413456");
    assert_eq!(edit_and_pass("192.0.2.8"), [false]);
    forge.data().pulls[0].is_closed = true;
    assert_eq!(edit_and_pass("192.0.2.8"), [true], "a declined pull request came back");
    assert_eq!(edit_and_pass("192.0.2.9"), [true, false]);
    assert_eq!(edit_and_pass("192.0.2.10"), [true, true, false]);
    let imitation = Pull { is_fork: true, comments: Vec::new(), ..forge.data().pulls[1].clone() };
    forge.data().pulls.push(imitation);
    assert_eq!(edit_and_pass("192.0.2.9"), [true, true, true, true, false], "neither was a person's refusal");
    forge.merge(5);
    once(&lab).exits(0);
    assert_eq!(std::fs::read_to_string(lab.dir().join("main.yaml")).unwrap(), www("192.0.2.9"));
}

#[test]
fn drift_becomes_a_pull_request_on_github() {
    drift_becomes_a_pull_request(Product::GitHub);
}

#[test]
fn drift_becomes_a_merge_request_on_gitlab() {
    drift_becomes_a_pull_request(Product::GitLab);
}

#[test]
fn destroying_what_cannot_be_seen_is_not_called_harmless() {
    let (lab, forge) = start(Product::GitHub, &vm("old", 205, ""));
    lab.declare("");
    forge.origin.commit();
    lab.policy("destroy: [ProxmoxVM/old]");
    forge.open(false);
    lab.cause("faults", json!({"path": "/cluster/", "action": "drop"}));
    once(&lab).exits(2);
    assert!(forge.comments(1)[0].starts_with("**1 changed resource could not be observed"), "{:?}", forge.comments(1));
    assert_eq!(forge.head_states(1), ["pending"]);
}

#[test]
fn a_fork_with_the_same_head_does_not_replace_a_planned_verdict() {
    let (lab, forge) = start(Product::GitHub, &www("192.0.2.1"));
    // Valid offline, where secrets are not looked up.
    lab.declare(www("192.0.2.1") + &vm("db", 204, "cloudInit: {password: {secret: unheard-of}}"));
    forge.open(false);
    let twin = Pull { is_fork: true, ..forge.data().pulls[0].clone() };
    succeed(git(&forge.origin.path).args(["update-ref", "refs/pull/2/head", &twin.head]));
    forge.data().pulls.push(twin);
    once(&lab).exits(0);
    assert!(forge.comments(2)[0].starts_with("**Valid, but not planned"));
    assert_eq!(forge.head_states(1), ["failure"]);
}

#[test]
fn an_outage_ends_the_round_but_one_pull_requests_fault_does_not() {
    let (lab, forge) = start(Product::GitHub, &www("192.0.2.1"));
    for _ in 0..3 {
        forge.open(false);
    }
    forge.data().pulls.iter_mut().for_each(|pull| pull.fails_with = Some(504));
    once(&lab).exits(2);
    let was_asked =
        |number: &usize| forge.data().requests.iter().any(|sent| sent.ends_with(&format!("/{number}/comments")));
    assert_eq!(Vec::from_iter((1..=3).filter(was_asked)), [3]);

    forge.data().pulls[0].fails_with = None;
    forge.data().pulls[1].head = "1".repeat(40);
    forge.data().pulls[2].fails_with = Some(500);
    once(&lab)
        .exits(2)
        .says("pull request 2 was not checked")
        .says("pull request 3 was not checked")
        .omits("on the forge could not be updated");
    assert_eq!(forge.head_states(1), ["success"]);
}

#[test]
fn a_pull_request_that_always_times_out_goes_last() {
    let (lab, forge) = start(Product::GitHub, &www("192.0.2.1"));
    forge.open(false);
    forge.open(false);
    forge.data().pulls[1].fails_with = Some(504);
    let _daemon = lab.spawn(&["run"]);
    until("the other's status", || forge.head_states(1) == ["success"]);
    forge.data().pulls[1].fails_with = None;
    until("the retry", || forge.head_states(2) == ["success"]);
}
