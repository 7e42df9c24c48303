//! Tokens, and trueup's own rights.

use super::{by_hand, lines};
use crate::support::lab::Lab;
use crate::support::{http, manifest, until};
use serde_json::{Value, json};

fn user(tokens: &str) -> String {
    manifest("ProxmoxUser", "ci", &format!("permissions: {{path: /, role: PVEAuditor}}, tokens: {{{tokens}}}"))
}

/// The command runs in the folder of the host configuration.
fn deliver_with(lab: &Lab, script: &str) {
    lab.configure(|config| config["commands"]["keep"] = json!({"run": ["sh", "-c", script]}));
}

fn delivered(lab: &Lab) -> Vec<String> {
    std::fs::read_to_string(lab.root.path().join("tokens")).unwrap_or_default().lines().map(String::from).collect()
}

fn works(lab: &Lab, token: &str) -> bool {
    let url = format!("{}/api2/json/version", lab.sim["hosts"]["pve1"]["url"].as_str().unwrap());
    let request = hyper::Request::get(url).header("Authorization", format!("PVEAPIToken={token}"));
    http::send(request.body(Vec::new()).unwrap()).status().is_success()
}

#[test]
fn a_new_token_goes_to_its_command_and_nowhere_else_and_is_orphaned_when_it_leaves() {
    let lab = Lab::new();
    deliver_with(&lab, "tee -a tokens | tee /dev/stderr");
    lab.declare(user("deploy: {deliver: keep}"));
    let run = lab.run(&["apply", "--yes", "--log-level", "trace"]).exits(0);
    let [token] = &delivered(&lab)[..] else { panic!("{:?}", delivered(&lab)) };
    let secret = token.strip_prefix("ci@pve!deploy=").unwrap();
    assert!(works(&lab, token));
    run.omits(secret);
    assert!(!json!(lab.proxmox_requests()).to_string().contains(secret));
    lab.apply_without_writes().exits(0);

    lab.declare(user(""));
    lab.apply().exits(1).says("ProxmoxUser/ci/tokens/deploy");
    assert!(works(&lab, token));
    lab.policy("destroy: [ProxmoxUser/ci/tokens/deploy]");
    lab.converge();
    assert!(!works(&lab, token));
}

#[test]
fn a_token_whose_delivery_fails_or_is_cut_off_is_made_again() {
    let lab = Lab::new();
    deliver_with(&lab, "cat >>tokens; exit 3");
    lab.declare(user("deploy: {deliver: keep}"));
    lab.apply().exits(2).says("was not delivered").says("exited with 3");
    assert_eq!(lines(&lab, "users.ci@pve.tokens"), [""; 0]);

    deliver_with(&lab, "cat >>tokens; sleep 100");
    let before = delivered(&lab).len();
    let applying = lab.spawn(&["apply", "--yes"]);
    until("the delivery", || delivered(&lab).len() > before);
    drop(applying);

    deliver_with(&lab, "cat >>tokens");
    lab.converge();
    let working: Vec<bool> = delivered(&lab)[before..].iter().map(|token| works(&lab, token)).collect();
    assert_eq!(working, [false, true]);
}

#[test]
fn its_own_user_group_and_role_and_root_are_never_changed() {
    let lab = Lab::new();
    by_hand(&lab, "POST /access/groups", json!({"groupid": "robots"}));
    by_hand(&lab, "POST /access/users", json!({"userid": "robot@pve", "groups": "robots"}));
    by_hand(&lab, "POST /access/roles", json!({"roleid": "extra", "privs": "VM.Audit"}));
    for role in ["Administrator", "extra"] {
        by_hand(&lab, "PUT /access/acl", json!({"path": "/", "groups": "robots", "roles": role}));
    }
    let made: Value = by_hand(&lab, "POST /access/users/robot@pve/token/git", json!({"privsep": 0}));
    let token = format!("robot@pve!git={}", made["value"].as_str().unwrap());
    lab.configure(|config| config["providers"]["pve"]["token"] = json!(token));
    let before = lines(&lab, "");

    let adopted =
        |kind: &str, name: &str, more: &str| manifest(kind, name, &format!("lifecycle: {{adopt: true}}, {more}"));
    let cases = [
        (adopted("ProxmoxUser", "robot", "enabled: false"), "never changes its own rights"),
        (adopted("ProxmoxUser", "other", "name: robot@pve, permissions: []"), "never changes its own rights"),
        (adopted("ProxmoxUser", "root", "realm: pam"), "never changes root@pam"),
        (
            adopted("ProxmoxGroup", "robots", "permissions: []") + &adopted("ProxmoxRole", "extra", "privileges: []"),
            "is in this group",
        ),
        (String::new(), "has this role"),
    ];
    for (manifests, why) in cases {
        lab.declare(manifests);
        lab.apply().exits(2).says(why);
        assert_eq!(lines(&lab, ""), before);
    }
}

#[test]
fn a_privilege_or_role_that_proxmox_lacks_is_named_in_the_plan() {
    let lab = Lab::new();
    lab.declare(
        manifest("ProxmoxRole", "ops", "privileges: [VM.Audti]")
            + &manifest("ProxmoxGroup", "ops", "permissions: {path: /, role: PVEAudtior}"),
    );
    lab.apply().exits(2).says("no privilege `VM.Audti`").says("`VM.Audit`").says("there is no role PVEAudtior");
    assert_eq!([lines(&lab, "roles"), lines(&lab, "groups")].concat(), [""; 0]);
}
