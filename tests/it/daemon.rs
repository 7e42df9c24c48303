//! `trueup run`, against real Git over a path, HTTP, HTTPS and SSH.

use crate::support::dns::Backend;
use crate::support::git::{Origin, PASSWORD, git};
use crate::support::lab::Lab;
use crate::support::process::succeed;
use crate::support::sshd::{Sshd, generate_key};
use crate::support::{manifest, until, vm, zone};
use serde_json::{Value, json};
use std::os::unix::fs::PermissionsExt;

pub fn www(address: &str) -> String {
    zone("lab.test", &format!("records: [{{name: www, type: A, value: {address}}}]"))
}

pub fn with_origin() -> (Lab, Origin) {
    let lab = Lab::new();
    lab.declare(www("192.0.2.1"));
    let origin = Origin::of(&lab);
    (lab, origin)
}

pub fn await_www(lab: &Lab, address: &str) {
    until(address, || {
        !lab.dns.api.zones().is_empty() && lab.dns.api.values("lab.test", "www.lab.test", "A") == [address]
    });
}

pub fn await_correction(lab: &Lab, address: &str) {
    lab.dns.api.replace("lab.test", "www.lab.test", "A", "192.0.2.99");
    await_www(lab, address);
}

/// An idle pass lists the cluster's resources once.
fn passes(lab: &Lab) -> usize {
    lab.proxmox_requests().iter().filter(|request| request["path"] == "/cluster/resources").count()
}

fn await_passes(lab: &Lab, further: usize) {
    let before = passes(lab);
    until("further passes", || passes(lab) > before + further);
}

pub fn set_source(lab: &Lab, keys: Value) {
    lab.configure(|config| config["source"].as_object_mut().unwrap().extend(keys.as_object().unwrap().clone()));
}

pub fn once(lab: &Lab) -> crate::support::lab::Run {
    lab.run(&["run", "--once"])
}

#[test]
#[ignore = "needs git, pdns_server and dig"]
fn a_commit_becomes_a_k3s_cluster_with_its_names_in_powerdns() {
    let lab = Lab::start(Backend::SQLITE, &[]);
    lab.copy("example-repo/k3s");
    let origin = Origin::of(&lab);
    let server = origin.serve(false);
    set_source(&lab, json!({"url": server.url, "username": "bot", "password": PASSWORD}));
    let mut daemon = lab.spawn(&["run", "--log-format", "json"]);
    let status = origin.await_in_sync(&origin.force_push());
    assert_eq!(status["resources"].as_array().unwrap().len(), 24);
    for (vmid, host, memory) in [(201, "pve1", "8192"), (203, "pve3", "8192"), (212, "pve2", "4096")] {
        let guest = lab.guest(vmid);
        assert_eq!(
            (&guest["host"], &guest["running"], &guest["config"]["memory"]),
            (&json!(host), &json!(true), &json!(memory))
        );
    }
    assert_eq!(lab.dns.dig("k3s-worker-2.lab.test", "A"), ["86400 A 192.0.2.22"]);
    assert_eq!(lab.dns.dig("13.2.0.192.in-addr.arpa", "PTR"), ["86400 PTR k3s-cp-3.lab.test."]);
    assert!(origin.status_file("README.md").contains("| `ProxmoxVM/k3s-cp-1` | `201 on pve1` | in sync |"));

    let (commits, writes) = (origin.status_log(), lab.writes());
    await_passes(&lab, 3);
    assert_eq!((origin.status_log(), lab.writes()), (commits, writes), "an idle pass wrote or committed");

    lab.edit("cluster.yaml", "count: 3", "count: 4");
    origin.await_in_sync(&origin.commit());
    assert_eq!(lab.dns.dig("k3s-worker-4.lab.test", "A"), ["86400 A 192.0.2.24"]);
    lab.edit_guest(201, json!({"onboot": "0"}));
    origin.await_status(|status| status["lastApplied"]["resources"][0]["changes"][0]["cause"] == "drift");
    assert_eq!(lab.setting(201, "onboot"), "1");

    assert_eq!(daemon.terminate(), Some(0));
    assert!(
        daemon
            .log()
            .lines()
            .all(|line| serde_json::from_str::<Value>(line).is_ok_and(|event| event["level"].is_string()))
    );
    let secret = lab.guest(201)["password"].as_str().unwrap().to_owned();
    let history = succeed(git(&origin.path).args(["log", "-p", "trueup/status"]));
    assert!(!(history + &daemon.log()).contains(&secret));
}

#[test]
fn an_invalid_head_is_reported_while_the_last_accepted_revision_is_enforced_across_a_restart() {
    let (lab, origin) = with_origin();
    let good = origin.force_push();
    once(&lab).exits(0);
    lab.declare(www("192.0.2.2") + &vm("db", 204, "memroy: 1G"));
    let bad = origin.commit();
    let daemon = lab.spawn(&["run"]);
    let status = origin.await_status(|status| status["refused"]["revision"] == bad);
    assert_eq!(
        (&status["revision"], &status["refused"]["faults"][0]["at"]["file"]),
        (&json!(good), &json!("main.yaml"))
    );
    await_correction(&lab, "192.0.2.1");
    drop(daemon);

    std::fs::remove_dir_all(lab.root.path().join("cache")).unwrap();
    let before = lab.writes();
    once(&lab).exits(2).says("memroy").says("nothing is enforced");
    assert_eq!(lab.writes(), before);
}

#[test]
fn it_follows_a_force_push_and_restores_a_deleted_status_branch() {
    let (lab, origin) = with_origin();
    let _daemon = lab.spawn(&["run"]);
    origin.await_in_sync(&origin.force_push());
    lab.declare(www("192.0.2.2"));
    origin.in_work_tree(&["commit", "-qa", "--amend", "-m", "Rewritten"]);
    let rewritten = origin.force_push();
    origin.await_in_sync(&rewritten);
    await_www(&lab, "192.0.2.2");
    succeed(git(&origin.path).args(["branch", "-D", "trueup/status"]));
    origin.await_in_sync(&rewritten);
}

#[test]
fn drift_is_corrected_while_the_git_server_is_down_and_reported_afterwards() {
    let (lab, origin) = with_origin();
    let server = origin.serve(false);
    set_source(&lab, json!({"url": server.url, "username": "bot", "password": PASSWORD}));
    let first = lab.spawn(&["run"]);
    origin.await_in_sync(&origin.force_push());
    server.set_down(true);
    first.wait_for("cannot fetch");
    await_correction(&lab, "192.0.2.1");
    drop(first);
    let _second = lab.spawn(&["run"]);
    await_correction(&lab, "192.0.2.1");
    server.set_down(false);
    until("the report", || origin.status_log()[0].contains("1 corrected"));
}

#[test]
fn a_refused_push_neither_blocks_nor_repeats_an_apply() {
    let (lab, origin) = with_origin();
    let hook = origin.path.join("hooks/update");
    std::fs::create_dir_all(hook.parent().unwrap()).unwrap();
    std::fs::write(&hook, "#!/bin/sh\n[ \"$1\" = refs/heads/main ] || { echo no bots here; exit 1; }\n").unwrap();
    std::fs::set_permissions(&hook, PermissionsExt::from_mode(0o755)).unwrap();
    let server = origin.serve(false);
    set_source(&lab, json!({"url": server.url, "username": "bot", "password": PASSWORD}));
    once(&lab).exits(2).says("no bots here");
    let daemon = lab.spawn(&["run"]);
    lab.declare(www("192.0.2.2"));
    let revision = origin.commit();
    await_www(&lab, "192.0.2.2");
    daemon.wait_for("no bots here");
    let writes = lab.writes();
    std::fs::remove_file(hook).unwrap();
    assert_eq!(origin.await_in_sync(&revision)["lastApplied"]["revision"], revision);
    assert_eq!(lab.writes(), writes);
}

#[test]
fn a_provider_outage_is_reported_backed_off_from_and_recovered_from() {
    let (lab, origin) = with_origin();
    lab.dns.meddle(|_, _| Some(crate::support::http::respond(500, "")));
    let _daemon = lab.spawn(&["run"]);
    origin.await_status(|status| status["outages"][0]["provider"] == "dns");
    until("passes that leave the provider alone", || passes(&lab) >= lab.dns.requests().len() + 3);
    assert_eq!(origin.status_log().len(), 1);
    lab.dns.stop_meddling();
    origin.await_in_sync(&origin.force_push());
}

#[test]
fn a_field_that_will_not_settle_is_not_rewritten_on_every_pass() {
    let (lab, origin) = with_origin();
    lab.declare(vm("db", 204, ""));
    lab.converge();
    lab.cause("guests/204/force", json!({"onboot": null}));
    lab.declare(vm("db", 204, "onBoot: true"));
    origin.commit();
    let _daemon = lab.spawn(&["run"]);
    origin.await_status(|status| status["resources"][0]["state"] == "failed");
    let writes = lab.writes();
    await_passes(&lab, 5);
    assert_eq!((lab.writes(), origin.status_log().len()), (writes, 1));
}

#[test]
fn a_second_writer_is_refused_even_with_another_cache_until_the_first_has_gone() {
    let (lab, origin) = with_origin();
    let daemon = lab.spawn(&["run"]);
    origin.await_in_sync(&origin.force_push());
    lab.configure(|config| config["cacheDir"] = json!("another"));
    once(&lab).exits(2).says("another trueup");
    lab.apply().exits(2).says("another trueup");
    lab.plan().exits(0);
    drop(daemon);
    once(&lab).exits(0);
}

#[test]
fn sigterm_stops_it_in_the_middle_of_a_clone_and_the_next_run_finishes() {
    let (lab, origin) = with_origin();
    lab.declare(vm("db", 204, ""));
    origin.commit();
    lab.cause("hold", json!({"type": "qmclone"}));
    let mut daemon = lab.spawn(&["run"]);
    until("the clone", || !lab.guest(204).is_null());
    assert_eq!(daemon.terminate(), Some(0));
    lab.cause("release", json!({"type": "qmclone"}));
    once(&lab).exits(0);
    assert_eq!(lab.state()["history"]["204"]["creates"], 1);
}

#[test]
fn on_a_crontab_schedule_it_runs_at_the_start_and_not_again_before_it_is_due() {
    let (lab, origin) = with_origin();
    lab.configure(|config| {
        config["source"] = json!({"url": origin.path, "schedule": "0 3 29 2 *", "timeZone": "Europe/Berlin"})
    });
    let mut daemon = lab.spawn(&["run"]);
    origin.await_in_sync(&origin.force_push());
    daemon.wait_for("pass finished");
    assert_eq!((daemon.terminate(), passes(&lab)), (Some(0), 1));
}

#[test]
fn https_is_verified_and_credentials_in_the_url_are_never_printed() {
    let (lab, origin) = with_origin();
    let server = origin.serve(true);
    let with_password =
        |password: &str| server.url.replace("://", &format!("://bot:{}@", password.replace('/', "%2F")));
    let traced = || lab.run(&["run", "--once", "--log-level", "trace"]).omits("git-pass");
    set_source(&lab, json!({"url": with_password(PASSWORD)}));
    traced().exits(2).says("source.caFile");
    std::fs::write(lab.root.path().join("ca.pem"), server.server.certificate.as_ref().unwrap()).unwrap();
    set_source(&lab, json!({"url": with_password("git-pass-wrong"), "caFile": "ca.pem"}));
    traced().exits(2).says("accepted no credentials");
    set_source(&lab, json!({"url": with_password(PASSWORD)}));
    traced().exits(0);
    assert_eq!(origin.status()["state"], "inSync");
}

#[test]
#[ignore = "needs git and sshd"]
fn ssh_needs_a_known_host_and_the_right_key() {
    let (lab, origin) = with_origin();
    let sshd = Sshd::start(&lab.root.path().join("sshd"), "");
    let other_key = lab.root.path().join("other");
    let other_public = generate_key(&other_key);
    let url = format!("ssh://{}@127.0.0.1:{}{}", sshd.user, sshd.port, origin.path.display());
    let with = |ssh: Value| {
        set_source(&lab, json!({"url": url, "ssh": ssh}));
        once(&lab)
    };
    with(json!({"keyFile": sshd.client_key})).exits(2).says("known_hosts");
    with(json!({"keyFile": sshd.client_key, "hostKeys": other_public}))
        .exits(2)
        .says("is not among `source.ssh.hostKeys`");
    with(json!({"keyFile": other_key, "hostKeys": sshd.host_key})).exits(2).says("accepted no SSH key");
    assert_eq!(lab.writes(), [""; 0]);
    with(json!({"keyFile": sshd.client_key, "hostKeys": sshd.host_key})).exits(0);
    lab.write("../.ssh/known_hosts", sshd.known_host());
    let revision = origin.commit();
    with(json!({"keyFile": sshd.client_key})).exits(0);
    assert_eq!(origin.status()["revision"], revision);
}

#[test]
fn a_missing_branch_or_folder_is_an_error_and_removes_nothing() {
    let (lab, _origin) = with_origin();
    once(&lab).exits(0);
    let before = lab.writes();
    set_source(&lab, json!({"branch": "mian"}));
    once(&lab).exits(2).says("has no branch `mian`");
    set_source(&lab, json!({"branch": "main", "path": "nowhere"}));
    once(&lab).exits(2).says("source.path");
    set_source(&lab, json!({"url": "nowhere.git"}));
    once(&lab).exits(2).says("there is no such folder");
    assert_eq!(lab.writes(), before);
}

#[test]
fn a_damaged_cache_is_fetched_anew() {
    let (lab, origin) = with_origin();
    once(&lab).exits(0);
    let copy = std::fs::read_dir(lab.root.path().join("cache"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .find(|path| path.is_dir())
        .unwrap();
    std::fs::write(copy.join("refs/remotes/origin/main.lock"), "").unwrap();
    let revision = origin.commit();
    once(&lab).exits(0);
    assert_eq!(origin.status()["revision"], revision);
}

#[test]
fn two_projects_in_a_checked_out_repository_each_keep_their_status() {
    let (lab, origin) = with_origin();
    for name in ["one", "two"] {
        lab.write(&format!("{name}/trueup.yaml"), manifest("Project", name, ""));
    }
    origin.commit();
    for name in ["one", "two", "one", "two"] {
        lab.configure(|config| {
            (config["project"], config["source"]) = (json!(name), json!({"url": "project", "path": name}))
        });
        once(&lab).exits(0);
    }
    assert_eq!(origin.in_work_tree(&["rev-list", "--count", "trueup/status"]), "2");
    assert_eq!(
        origin.in_work_tree(&["ls-tree", "-r", "--name-only", "trueup/status"]),
        "README.md\nstatus.json\ntwo/README.md\ntwo/status.json"
    );
}

#[test]
fn a_submodule_or_a_linked_folder_is_refused_rather_than_read_as_empty() {
    let (lab, origin) = with_origin();
    std::os::unix::fs::symlink("main.yaml", lab.dir().join("harmless.txt")).unwrap();
    std::os::unix::fs::symlink("../elsewhere", lab.dir().join("linked")).unwrap();
    let revision = origin.commit();
    once(&lab).exits(2).says("linked is a symbolic link");
    lab.policy("exclude: [linked]");
    origin.commit();
    once(&lab).exits(0);
    origin.in_work_tree(&["update-index", "--add", "--cacheinfo", &format!("160000,{revision},dns")]);
    origin.in_work_tree(&["commit", "-qm", "Add a submodule"]);
    origin.force_push();
    once(&lab).exits(2).says("dns is a submodule");
}
