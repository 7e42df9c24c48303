//! Profiles, expressions and included folders.

use crate::daemon::once;
use crate::support::git::Origin;
use crate::support::lab::{Lab, Project};
use crate::support::{manifest, vm, zone};

fn profile(name: &str, spec: &str) -> String {
    manifest("Profile", name, spec)
}

#[test]
fn profiles_lie_in_order_beneath_a_spec_and_null_takes_a_key_away() {
    let lab = Lab::new();
    let profiles = profile("base", "memory: 1GiB, onBoot: true, cpu: {cores: 2}, tags: [base]")
        + &profile("large", "extends: [base], memory: 4GiB, cpu: {sockets: 2}");
    let nodes = "template: {kind: ProxmoxVM, spec: {extends: [large], power: stopped}}, \
                 groups: [{name: a, count: 1, first: {vmid: 301}, spec: {extends: [base]}}]";
    lab.declare(
        profiles + &vm("db", 204, "extends: [large], onBoot: null, tags: [own]") + &manifest("Cluster", "c", nodes),
    );
    lab.converge();
    let settings = |vmid| ["memory", "cores", "sockets", "onboot", "tags"].map(|key| lab.setting(vmid, key));
    assert_eq!(settings(204), ["4096", "2", "2", "", "own"]);
    assert_eq!(settings(301), ["1024", "2", "2", "1", "base"]);
    lab.run(&["render"]).exits(0).says("sockets: 2").omits("extends");
}

#[test]
fn expressions_give_data_in_every_kind_and_plain_text_stays() {
    let lab = Lab::new();
    lab.policy("vars: {token: {secret: node-password}, subnet: 192.0.2, sizes: {db: 2048}, names: [a, b]}");
    let record = "records: [{name: www, type: A, values: {expr: \"[vars.subnet ~ '.7', vars.subnet ~ '.8']\"}}]";
    let guest = "memory: {expr: \"vars['sizes'][name]\"}, tags: {expr: vars.names}, description: 'vars.subnet'";
    lab.declare(zone("lab.test", record) + &vm("db", 204, guest));
    lab.converge();
    assert_eq!(lab.dns.api.values("lab.test", "www.lab.test", "A"), ["192.0.2.7", "192.0.2.8"]);
    assert_eq!([lab.setting(204, "memory"), lab.setting(204, "tags")], ["2048", "a;b"]);
    assert!(lab.setting(204, "description").starts_with("vars.subnet"));
}

#[test]
fn mistakes_are_named_with_their_place() {
    let project = Project::new();
    project.policy("vars: {token: {secret: node-password}, size: 2GiB}");
    let db = |keys: &str| vm("db", 204, keys);
    let cycle = profile("a", "extends: [b]") + &profile("b", "extends: [a]");
    let counted = "template: {kind: ProxmoxVM}, groups: [{name: a, count: {expr: index}, first: {vmid: 301}}]";
    for (manifests, message) in [
        (db("extends: [absent]"), "Profile/absent is not declared"),
        (cycle + &db("extends: [a]"), "profiles extend each other"),
        (profile("a", "") + &profile("a", ""), "Profile/a is declared twice"),
        (profile("a", "memroy: 1GiB") + &db("extends: [a]"), "in Profile/a, used by ProxmoxVM/db at main.yaml:"),
        (db("memory: {expr: vars.sise}"), "`vars.sise`, which is not set"),
        (db("memory: {expr: '1 +'}"), "the expression fails"),
        (db("description: {expr: vars.token}"), "holds a secret"),
        (db("description: {expr: \"vars['token'] | default('none')\"}"), "holds a secret"),
        (db("description: {expr: \"{'file': 'trueup.yaml'}\"}"), "an expression yields data"),
        (db("description: {expr: \"'x' * 90000000\"}"), "the expression"),
        (manifest("Cluster", "c", counted), "`index`, which is not known here"),
    ] {
        project.declare(manifests);
        project.run(&["validate"]).exits(2).says(message).says("main.yaml:");
    }
}

#[test]
fn braces_that_nothing_expands_draw_a_warning_outside_cloud_init_data() {
    let project = Project::new();
    project.declare(vm("db", 204, "description: 'made for {{ name }}'"));
    project.run(&["validate"]).exits(0).says("`{{ name }}` is plain text here");
    project.declare(vm("db", 204, "cloudInit: {userData: \"## template: jinja\\n{{ name }}\"}"));
    project.run(&["validate"]).exits(0).omits("plain text");
}

#[test]
fn drift_points_into_the_profile_and_capture_changes_only_the_guest_that_drifted() {
    let lab = Lab::new();
    lab.policy("vars: {cores: 2}");
    lab.write("profiles.yaml", profile("small", "memory: 1GiB, cpu: {cores: {expr: vars.cores}}, power: stopped"));
    lab.declare(vm("db", 204, "extends: [small]") + &vm("web", 205, "extends: [small], tags: {expr: \"['a']\"}"));
    lab.converge();
    lab.edit_guest(204, serde_json::json!({"memory": "512"}));
    lab.run(&["plan", "-o", "json"]).says("profiles.yaml");
    lab.run(&["capture", "--write"]);
    lab.plan().exits(0);
    assert_eq!([204, 205].map(|vmid| lab.setting(vmid, "memory")), ["512", "1024"]);

    lab.edit_guest(205, serde_json::json!({"tags": "b"}));
    lab.run(&["capture"]).says("expression");
}

#[test]
#[ignore = "needs git"]
fn the_daemon_reads_profiles_and_their_files_from_an_included_folder() {
    let lab = Lab::new();
    lab.write("base/profiles.yaml", profile("noted", "description: {file: notes.txt}"));
    lab.write("base/notes.txt", "from the base");
    lab.write("staging/trueup.yaml", manifest("Project", "lab", "include: [../base]"));
    lab.write("staging/main.yaml", vm("db", 204, "extends: [noted]"));
    let origin = Origin::of(&lab);
    std::fs::remove_file(lab.dir().join("trueup.yaml")).unwrap();
    lab.configure(|config| config["source"]["path"] = "staging".into());
    origin.commit();
    once(&lab).exits(0);
    assert!(lab.setting(204, "description").starts_with("from the base"));
    lab.run(&["plan", "staging"]).exits(0);

    lab.write("staging/trueup.yaml", manifest("Project", "lab", "include: [../..]"));
    lab.run(&["validate", "staging"]).exits(2).says("is not a folder beside the project");
}

#[test]
fn a_generated_secret_depends_on_the_key_and_its_name_alone_and_is_never_shown() {
    let lab = Lab::new();
    let secret = |name: &str| lab.run(&["secret", name]).exits(0).stdout.trim().to_owned();
    let (first, other) = (secret("root"), secret("other"));
    assert!(first.len() >= 32 && first != other);
    lab.declare(vm("db", 204, "cloudInit: {password: {generated: root}}"));
    lab.converge().omits(&first);
    lab.run(&["render"]).omits(&first);
    assert_eq!(lab.guest(204)["password"], first);

    // Clusters have been joined with it, so it may never change.
    lab.configure(|config| config["secretKey"] = "0a1b".repeat(16).into());
    assert_eq!(secret("root"), "7qZoAjKdYsUGRCecRHZqSzuIJocm9kDouJzyeXEtTuI=");

    lab.plan().omits("is being replaced");
    lab.configure(|config| config["formerSecretKeys"] = serde_json::json!(["2c3d".repeat(16)]));
    lab.plan().says("gives each generated secret a new value");
}
