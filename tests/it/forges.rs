//! What only one forge has, and credentials that change: on stand-ins for GitHub and GitLab.

use crate::support::forge::{Forge, Product};
use crate::support::git::{Origin, PASSWORD};
use crate::support::lab::Lab;
use crate::support::process::succeed;
use crate::support::{until, zone};
use serde_json::json;
use std::process::Command;

fn www(address: &str) -> String {
    zone("lab.test", &format!("records: [{{name: www, type: A, value: {address}}}]"))
}

/// With one pull request open.
fn start(product: Product, is_fork: bool) -> (Lab, Forge) {
    let lab = Lab::new();
    lab.declare(www("192.0.2.1"));
    let forge = Forge::of(&lab, product);
    lab.declare(www("192.0.2.2"));
    forge.open(is_fork);
    (lab, forge)
}

fn count_requests(forge: &Forge, ending: &str) -> usize {
    forge.data().requests.iter().filter(|request| request.ends_with(ending)).count()
}

#[test]
fn each_entry_of_a_merge_queue_gets_the_status_of_its_own_plan_and_no_comment() {
    let (lab, forge) = start(Product::GitHub, false);
    let enqueue = |number: usize, address: &str| {
        lab.declare(www(address));
        let git = |arguments: &[&str]| forge.origin.in_work_tree(arguments);
        git(&["commit", "-qam", "Merge in the queue"]);
        let target = format!("HEAD:refs/heads/gh-readonly-queue/main/pr-{number}-{}", git(&["rev-parse", "HEAD~"]));
        git(&["push", "-q", forge.origin.path.to_str().unwrap(), &target]);
        git(&["rev-parse", "HEAD"])
    };
    let (valid, invalid) = (enqueue(1, "192.0.2.2"), enqueue(2, "192.0.2.256"));
    lab.run(&["run", "--once"]).exits(0);
    assert_eq!([forge.states(&valid), forge.states(&invalid)], [["success"], ["failure"]]);
    assert_eq!((forge.head_states(1), forge.comments(1).len()), (vec!["success".to_owned()], 1));
    assert!(!forge.comments(1)[0].contains(&valid[..8]));
}

#[test]
fn on_gitlab_the_status_goes_to_the_pipeline_of_the_merge_request_and_never_under_main() {
    let (lab, forge) = start(Product::GitLab, true);
    let head = forge.data().pulls[0].head.clone();
    forge.data().pulls[0].branch = "main".into();
    let last_place = || {
        lab.run(&["run", "--once"]).exits(0);
        let data = forge.data();
        let status = data.statuses.iter().rfind(|status| status["name"] == "trueup/lab/plan").unwrap();
        json!([status["sha"], status["ref"], status["pipeline_id"]])
    };
    assert_eq!(last_place(), json!([head, "refs/merge-requests/1/head", null]));
    let merged = "7".repeat(40);
    for (id, sha, name) in [(71, &head, "main"), (72, &merged, "refs/merge-requests/1/merge")] {
        let project = if id == 71 { 8 } else { 7 };
        forge.data().pulls[0].pipeline = json!({"id": id, "sha": sha, "ref": name, "project_id": project});
        let wanted = if id == 71 { json!([head, "refs/merge-requests/1/head", null]) } else { json!([sha, name, id]) };
        assert_eq!(last_place(), wanted);
    }
}

#[test]
fn a_pipeline_that_starts_after_the_review_gets_the_status_too() {
    let (lab, forge) = start(Product::GitLab, false);
    lab.configure(|config| config["source"]["interval"] = json!("2s"));
    let _daemon = lab.spawn(&["run"]);
    until("the first status", || !forge.head_states(1).is_empty());
    let head = forge.data().pulls[0].head.clone();
    forge.data().pulls[0].pipeline =
        json!({"id": 71, "sha": head, "ref": "refs/merge-requests/1/head", "project_id": 7});
    until("a status in the pipeline", || forge.data().statuses.iter().any(|status| status["pipeline_id"] == 71));
}

#[test]
fn a_pull_request_with_exactly_one_page_of_comments_gets_one_plan() {
    let (lab, forge) = start(Product::GitHub, false);
    forge.data().has_full_pages = true;
    forge.data().pulls[0].comments = vec![("ops".into(), "Looks fine".into()); 100];
    let daemon = lab.spawn(&["run"]);
    daemon.wait_for("pull request checked");
    lab.write("other.yaml", zone("other.test", ""));
    forge.origin.commit();
    daemon.wait_for_times("pull request checked", 2);
    assert_eq!(forge.comments(1).len(), 1);
}

#[test]
fn a_token_in_a_rotated_file_is_read_again() {
    let (lab, forge) = start(Product::GitHub, false);
    let rotate = |token: &str| {
        lab.write("../token", token);
        forge.data().token = Some(token.into());
    };
    rotate("first-token");
    lab.configure(|config| config["forge"]["token"] = json!({"file": "token"}));
    let daemon = lab.spawn(&["run"]);
    daemon.wait_for("pull request checked");
    rotate("second-token");
    let merge = forge.merge(1);
    until("the outcome", || forge.states(&merge).last().is_some_and(|state| state == "success"));
}

#[test]
fn a_git_password_in_a_rotated_file_is_read_again() {
    let lab = Lab::new();
    lab.declare(www("192.0.2.1"));
    let origin = Origin::of(&lab);
    let server = origin.serve(false);
    lab.write("../password", "expired");
    lab.configure(|config| {
        config["source"] = json!({"url": server.url, "username": "bot", "password": {"file": "password"}});
    });
    let daemon = lab.spawn(&["run"]);
    daemon.wait_for("accepted no credentials");
    lab.write("../password", PASSWORD);
    origin.await_status(|status| status["state"] == "inSync");
}

/// Configures a GitHub App beside the token, and returns its public key.
fn add_app(lab: &Lab) -> Vec<u8> {
    let openssl = |line: &str| succeed(Command::new("openssl").args(line.split(' ')).current_dir(lab.root.path()));
    openssl("genrsa -traditional -out app.pem 2048");
    openssl("rsa -in app.pem -RSAPublicKey_out -outform DER -out app.der");
    lab.configure(|config| config["forge"]["app"] = json!({"id": 1234, "privateKey": {"file": "app.pem"}}));
    std::fs::read(lab.root.path().join("app.der")).unwrap()
}

#[test]
#[ignore = "needs openssl"]
fn git_uses_the_token_of_a_github_app_and_gets_another_once_it_is_revoked() {
    let (lab, forge) = start(Product::GitHub, false);
    forge.data().app = Some((add_app(&lab), 3600));
    lab.configure(|config| {
        config["forge"].as_object_mut().unwrap().remove("token");
        config["source"]["url"] = format!("{}/origin.git", config["forge"]["url"].as_str().unwrap()).into();
    });
    let _daemon = lab.spawn(&["run"]);
    forge.origin.await_in_sync(&forge.origin.in_work_tree(&["rev-parse", "HEAD"]));

    forge.data().issued.clear();
    lab.declare(www("192.0.2.3"));
    forge.origin.await_in_sync(&forge.origin.commit());
}

#[test]
#[ignore = "needs openssl"]
fn a_github_app_gets_its_tokens_and_renews_them_before_they_expire() {
    let (lab, forge) = start(Product::GitHub, false);
    let key = add_app(&lab);
    lab.run(&["run", "--once"]).exits(2).says("both `token` and `app`");
    lab.configure(|config| _ = config["forge"].as_object_mut().unwrap().remove("token"));

    forge.data().app = Some((key.clone(), 3600));
    lab.run(&["run", "--once"]).exits(0).omits("ghs_");
    // One for the reviews, and one for the rest.
    assert_eq!((count_requests(&forge, "access_tokens"), forge.comments(1).len()), (2, 1));
    forge.data().app = Some((key, 60));
    lab.run(&["run", "--once"]).exits(0);
    assert!(count_requests(&forge, "access_tokens") > 4);
    assert_eq!(forge.comments(1).len(), 1, "it did not know its own comment");

    lab.write("../app.pem", "not a key");
    lab.run(&["run", "--once"]).exits(2).says("is not an RSA private key");
}
