//! The command line: its outputs, the host configuration, `--watch` and the demo.

use crate::support::lab::{Lab, Project};
use crate::support::{until, vm, zone};
use serde_json::json;

#[test]
fn the_demo_shows_a_rollout_a_merge_a_correction_and_the_status_commits() {
    let run = Project::new().run(&["demo"]).exits(0);
    let run = run.says("wave 3  k3s-cp-3").says("8 GiB -> 10 GiB").says("was rolled back");
    run.says("24 created").says("+ ProxmoxVM/k3s-worker-4").says("- 192.0.2.99").says("1 corrected").says("Refuse ");
}

#[test]
fn a_plan_reads_alike_as_text_json_and_markdown() {
    let lab = Lab::new();
    let notes = |last: &str| format!("description: \"one\\ntwo\\nthree\\nfour\\n{last}\"");
    lab.declare(
        vm("db", 204, &notes("five"))
            + &vm("old", 205, "")
            + &zone("lab.test", "records: [{name: api, type: A, value: 192.0.2.10}]"),
    );
    lab.converge();
    lab.declare(
        vm("db", 204, &format!("memory: 12GiB, {}", notes("``` @all \\e[2J")))
            + &zone("lab.test", "records: [{name: api, type: A, value: 192.0.2.10}]"),
    );
    lab.dns.api.replace("lab.test", "api.lab.test", "A", "192.0.2.99");
    for format in ["text", "json", "markdown"] {
        insta::assert_snapshot!(format, lab.run(&["plan", "--output", format]).exits(1).stdout);
    }
}

#[test]
fn apply_gives_one_json_document_with_what_it_did() {
    let lab = Lab::new();
    lab.declare(zone("lab.test", ""));
    let result = lab.run(&["apply", "--yes", "--output", "json"]).exits(0).json();
    assert_eq!(
        (&result["version"], &result["state"], &result["applied"][0]["action"]),
        (&json!(1), &json!("inSync"), &json!("create"))
    );
}

#[test]
fn apply_changes_nothing_without_a_yes() {
    let lab = Lab::new();
    lab.declare(zone("lab.test", ""));
    lab.run(&["apply"]).exits(2).says("+ DnsZone/lab.test").says("--yes");
    assert_eq!(lab.writes(), [""; 0]);
}

#[test]
fn watch_follows_a_folder_through_a_bad_edit() {
    let lab = Lab::new();
    lab.declare(zone("a.test", ""));
    let mut watch = lab.spawn(&["apply", "--yes", "--watch"]);
    watch.wait_for("1 created");
    lab.write("new/more.yaml", zone("b.test", "tll: 5"));
    watch.wait_for("did you mean `ttl`");
    lab.write("new/.more.swp", zone("b.test", "ttl: 5"));
    std::fs::rename(lab.dir().join("new/.more.swp"), lab.dir().join("new/more.yaml")).unwrap();
    until("the second zone", || lab.dns.api.zones().len() == 2);
    assert_eq!(watch.terminate(), Some(0));
}

#[test]
fn credentials_come_from_the_environment_or_a_file() {
    let lab = Lab::new();
    let mut token = json!(null);
    std::fs::write(lab.root.path().join("key"), format!("{}\r\n", lab.dns.api.key)).unwrap();
    lab.configure(|config| {
        token = std::mem::replace(&mut config["providers"]["pve"]["token"], json!({"env": "PVE_TOKEN"}));
        config["providers"]["dns"]["apiKey"] = json!({"file": "key"});
    });
    lab.plan().exits(2).says("PVE_TOKEN is not set");
    assert!(lab.command(&["plan"]).env("PVE_TOKEN", token.as_str().unwrap()).output().unwrap().status.success());
}

#[test]
fn faults_in_the_host_configuration_are_placed_but_never_quoted() {
    let project = Project::new();
    project.run(&["plan"]).exits(2).says("config.yaml does not exist");
    let cases = [
        ("providers: {dns: {type: powerdns, url: 'http://127.0.0.1:1', apikey: canary}}", "did you mean `apiKey`"),
        ("providers: {dns: {type: powerdsn, apiKey: canary}}", "did you mean `powerdns`"),
        ("providers: {pve: {type: proxmox, url: 'https://127.0.0.1:1', token: canary}}", "user@realm!id=secret"),
        ("providers: {pve: {type: proxmox, url: 'https://me:canary@127.0.0.1:1'}}", "holds credentials"),
        ("secrets: {a: [canary]}", "must be text or a map"),
        ("secrets: {a: canary, a: canary}", "given twice"),
        ("secrets: {a: \"canary}", "not valid YAML"),
        ("source: {url: canary, interval: 60}", "write a number and a unit"),
        ("source: {url: canary, schedule: '0 3 * *'}", "not a crontab line"),
        ("source: {url: canary, branch: trueup/status}", "the source branch"),
    ];
    for (config, cause) in cases {
        project.write("../config.yaml", config);
        project.run(&["plan"]).exits(2).says(cause).says("config.yaml:").omits("canary");
    }
    project.write("../config.yaml", "providers: {}");
    project.run(&["run"]).exits(2).says("needs `project`");
    // Before it asks for the lease, which nobody here would give.
    project.write("../config.yaml", "{project: lab, election: {etcd: {endpoints: ['http://127.0.0.1:1']}}}");
    project.run(&["run", "--once"]).exits(2).says("needs `source`");
}
