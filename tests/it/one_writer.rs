//! The writer lock knows a server whichever way a configuration reaches it.

use crate::support::git::Origin;
use crate::support::lab::{Lab, Run};
use crate::support::process::Background;
use crate::support::{until, vm};
use serde_json::{Value, json};

const REFUSAL: &str = "another trueup on this machine";

/// A configuration that has this one provider, and nothing else in common with the daemon's.
fn write_other_config(lab: &Lab, provider: Value) -> String {
    let path = lab.root.path().join("other.yaml");
    std::fs::write(&path, json!({"providers": {"other": provider}, "cacheDir": "other"}).to_string()).unwrap();
    path.display().to_string()
}

fn apply_through(lab: &Lab, provider: Value) -> Run {
    lab.run(&["apply", "--yes", "--config", &write_other_config(lab, provider)])
}

fn second_host_with_token(lab: &Lab) -> Value {
    let host = &lab.sim["hosts"]["pve2"];
    let token = &lab.sim["hosts"]["pve1"]["token"];
    json!({"type": "proxmox", "url": host["url"], "fingerprint": host["fingerprint"], "token": token})
}

fn second_host_as_root(lab: &Lab) -> Value {
    let host = &lab.sim["hosts"]["pve2"];
    let login = json!({"user": "root@pam", "password": lab.sim["rootPassword"]});
    json!({"type": "proxmox", "url": host["url"], "fingerprint": host["fingerprint"], "login": login})
}

fn set_first_host(lab: &Lab, is_up: bool) {
    lab.cause("hosts/pve1", json!({"up": is_up}));
}

fn running_daemon(lab: &Lab) -> Background {
    let origin = Origin::of(lab);
    let daemon = lab.spawn(&["run"]);
    origin.await_in_sync(&origin.force_push());
    daemon
}

#[test]
fn another_way_to_the_same_server_is_refused_and_an_unrelated_lab_is_not() {
    let lab = Lab::new();
    let mut daemon = running_daemon(&lab);
    let mut dns = lab.dns.provider();
    dns["url"] = json!(format!("{}/api/v1/", dns["url"].as_str().unwrap().replace("127.0.0.1", "localhost")));
    let others = [second_host_with_token(&lab), second_host_as_root(&lab), dns];
    for provider in &others {
        apply_through(&lab, provider.clone()).exits(2).says(REFUSAL);
    }
    Lab::new().apply().exits(0);

    set_first_host(&lab, false);
    daemon.signal("HUP");
    daemon.wait_for("reloaded the configuration");
    for provider in &others {
        apply_through(&lab, provider.clone()).exits(2).says(REFUSAL);
    }
    assert_eq!(daemon.terminate(), Some(0));
    for provider in others {
        apply_through(&lab, provider).omits(REFUSAL);
    }
}

#[test]
fn a_daemon_that_starts_while_its_server_is_down_never_becomes_a_second_writer() {
    let lab = Lab::new();
    let origin = Origin::of(&lab);
    set_first_host(&lab, false);
    let daemon = lab.spawn(&["run"]);
    daemon.wait_for("out of reach");
    apply_through(&lab, second_host_with_token(&lab)).exits(2).says(REFUSAL);

    // Nothing tells yet that this is the same cluster, so it goes first and the daemon waits.
    let other = write_other_config(&lab, second_host_as_root(&lab));
    let mut watcher = lab.spawn(&["apply", "--yes", "--watch", "--config", &other]);
    until("its first plan", || watcher.log().lines().count() > 1);
    set_first_host(&lab, true);
    daemon.wait_for(REFUSAL);
    assert_eq!(watcher.terminate(), Some(0));

    lab.declare(vm("db", 204, ""));
    origin.await_in_sync(&origin.commit());
    apply_through(&lab, second_host_as_root(&lab)).exits(2).says(REFUSAL);
}

#[test]
#[ignore = "needs libvirt"]
fn another_spelling_of_a_libvirt_socket_is_refused() {
    let lab = Lab::new().with_libvirt(&[]);
    let watcher = lab.spawn(&["apply", "--yes", "--watch"]);
    watcher.wait_for("Nothing to do");
    let mut provider = Value::Null;
    lab.configure(|config| {
        let providers = config["providers"].as_object().unwrap();
        provider = providers.values().find(|provider| provider["type"] == "libvirt").unwrap().clone();
    });
    let uri = provider["uri"].as_str().unwrap().to_owned();
    provider["uri"] = json!(uri.replace("socket=/", "socket=/./"));
    assert_ne!(provider["uri"], uri);
    apply_through(&lab, provider).exits(2).says(REFUSAL);
}
