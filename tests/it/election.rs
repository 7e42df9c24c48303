//! Replicas that elect their writer through a real etcd.

use crate::daemon::{await_correction, await_www, once, set_source, with_origin, www};
use crate::support::authority::Authority;
use crate::support::etcd::Etcd;
use crate::support::git::{Origin, PASSWORD, backend};
use crate::support::http::{Request, Server};
use crate::support::lab::Lab;
use crate::support::process::Background;
use crate::support::{manifest, until, vm, zone};
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

const KEY: &str = "/trueup/lab/leader";

fn elect_through(lab: &Lab, etcd: &Etcd, ttl: &str) {
    lab.configure(|config| config["election"] = json!({"etcd": {"endpoints": etcd.urls, "ttl": ttl}}));
}

/// With a cache of its own, as on another machine.
fn replica(lab: &Lab, name: &str, becomes: &str) -> Background {
    lab.configure(|config| config["cacheDir"] = json!(name));
    let daemon = lab.spawn(&["run"]);
    daemon.wait_for(becomes);
    daemon
}

fn leader(etcd: &Etcd) -> Value {
    serde_json::from_str(&etcd.ctl(&["get", KEY, "--print-value-only"])).unwrap_or_default()
}

fn await_lease_end(etcd: &Etcd, of: &Value) {
    until("the lease to end", || leader(etcd) != *of);
}

/// Keeps one request waiting until the test lets it go.
#[derive(Clone, Default)]
struct Trap(Arc<(AtomicBool, AtomicBool)>);

impl Trap {
    fn catch(&self) {
        self.0.0.store(true, SeqCst);
        until("the release", || self.0.1.load(SeqCst));
    }

    /// The daemon wakes to the answer that it was waiting for, and to a lease that is someone else's.
    fn freeze_past_the_lease(&self, daemon: &Background, etcd: &Etcd) {
        until("the request", || self.0.0.load(SeqCst));
        daemon.signal("STOP");
        self.0.1.store(true, SeqCst);
        until("the lease to end", || leader(etcd).is_null());
        etcd.ctl(&["put", KEY, "someone else"]);
        daemon.signal("CONT");
        daemon.wait_for("standing by");
    }
}

#[test]
#[ignore = "needs etcd and git"]
fn the_standby_finishes_what_a_killed_or_frozen_leader_began() {
    for signal in ["KILL", "STOP"] {
        let (etcd, (lab, origin)) = (Etcd::start(), with_origin());
        elect_through(&lab, &etcd, "5s");
        let first = replica(&lab, "first", "elected");
        let mut second = replica(&lab, "second", "standing by");
        lab.cause("hold", json!({"type": "qmclone"}));
        lab.declare(www("192.0.2.2") + &vm("db", 204, "") + &vm("web", 205, ""));
        let revision = origin.commit();
        until("a clone", || !lab.guest(204).is_null() || !lab.guest(205).is_null());
        assert!(!second.log().contains("elected"));

        lab.run(&["doctor"]).says("holds the lease").omits("nobody holds");
        let holder = leader(&etcd);
        first.signal(signal);
        lab.cause("release", json!({"type": "qmclone"}));
        await_lease_end(&etcd, &holder);
        let ended = Instant::now();
        origin.await_in_sync(&revision);
        assert!(ended.elapsed() < Duration::from_secs(15), "it took {:?}", ended.elapsed());
        for vmid in [204, 205] {
            assert_eq!(lab.state()["history"][vmid.to_string()]["creates"], 1);
            assert_eq!(lab.guest(vmid)["running"], true);
        }

        if signal == "STOP" {
            let before = (lab.writes(), origin.status_log());
            first.signal("CONT");
            first.wait_for("standing by");
            assert_eq!((lab.writes(), origin.status_log()), before);
            assert_eq!(second.terminate(), Some(0));
            await_correction(&lab, "192.0.2.2");
        }
    }
}

#[test]
#[ignore = "needs etcd and git"]
fn each_node_restarts_once_though_the_leader_is_reloaded_frozen_or_killed() {
    let (etcd, lab) = (Etcd::start(), Lab::new());
    let declare = |memory: u32| {
        let template = format!("{{kind: ProxmoxVM, spec: {{clone: {{from: debian-12-cloud}}, memory: {memory}}}}}");
        let groups = "[{name: cp, count: 2, first: {vmid: 201}, hosts: [pve1]}]";
        lab.declare(manifest(
            "Cluster",
            "lab",
            &format!("template: {template}, rollout: {{soak: 0s}}, groups: {groups}"),
        ));
    };
    declare(1024);
    lab.converge();
    let origin = Origin::of(&lab);
    elect_through(&lab, &etcd, "5s");
    let first = replica(&lab, "first", "elected");
    let second = replica(&lab, "second", "standing by");
    for (daemon, signal, memory) in [(&first, "HUP", 2048), (&first, "STOP", 3072), (&second, "KILL", 4096)] {
        lab.cause("hold", json!({"type": "qmshutdown"}));
        declare(memory);
        let (earlier, revision) = (lab.proxmox_writes().len(), origin.commit());
        until("a shutdown", || {
            lab.state()["tasks"]
                .as_array()
                .unwrap()
                .iter()
                .any(|task| task["held"] == true && task["exitstatus"].is_null())
        });
        let holder = leader(&etcd);
        daemon.signal(signal);
        lab.cause("release", json!({"type": "qmshutdown"}));
        if signal != "HUP" {
            await_lease_end(&etcd, &holder);
        }
        let ended = Instant::now();
        origin.await_in_sync(&revision);
        assert!(signal == "HUP" || ended.elapsed() < Duration::from_secs(15), "it took {:?}", ended.elapsed());
        if signal == "STOP" {
            daemon.signal("CONT");
            daemon.wait_for("standing by");
        }
        let writes = lab.proxmox_writes().split_off(earlier);
        let paths = writes.iter().filter_map(|write| write["path"].as_str()?.strip_prefix("/nodes/pve1/qemu/"));
        let power: Vec<_> =
            paths.filter(|path| path.contains("/status/")).map(|path| path.replace("/status/", " ")).collect();
        assert_eq!(power, ["201 shutdown", "201 start", "202 shutdown", "202 start"], "after SIG{signal}");
        assert_eq!([201, 202].map(|vmid| lab.setting(vmid, "memory")), [memory, memory].map(|size| size.to_string()));
    }
}

#[test]
#[ignore = "needs etcd and git"]
fn a_leader_that_freezes_between_its_last_look_and_a_deletion_deletes_nothing() {
    let (etcd, lab) = (Etcd::start(), Lab::new());
    lab.declare(zone("lab.test", ""));
    lab.converge();
    lab.declare("");
    lab.policy("destroy: [DnsZone/lab.test]");
    let _origin = Origin::of(&lab);
    elect_through(&lab, &etcd, "3s");
    let (trap, looks) = (Trap::default(), AtomicUsize::new(0));
    let set = trap.clone();
    lab.dns.meddle(move |request, pass_on| {
        // The first is the survey's, and the second the step's own.
        if request.uri().path().ends_with("/metadata") && looks.fetch_add(1, SeqCst) == 1 {
            set.catch();
        }
        Some(pass_on(request))
    });
    let before = lab.writes();
    let daemon = lab.spawn(&["run"]);
    trap.freeze_past_the_lease(&daemon, &etcd);
    daemon.wait_for("no longer holds the project's lease");
    assert_eq!(lab.writes(), before);
    etcd.ctl(&["del", KEY]);
    until("the deletion", || lab.dns.api.zones().is_empty());
}

#[test]
#[ignore = "needs etcd and git"]
fn a_leader_that_freezes_in_a_push_pushes_nothing() {
    let (etcd, (lab, origin)) = (Etcd::start(), with_origin());
    elect_through(&lab, &etcd, "3s");
    let (trap, pushes) = (Trap::default(), Arc::new(AtomicUsize::new(0)));
    let (set, counted, root) = (trap.clone(), pushes.clone(), lab.root.path().to_owned());
    let server = Server::start(false, move |request: Request| {
        if request.uri().query() == Some("service=git-receive-pack") {
            set.catch();
        }
        counted.fetch_add(usize::from(request.uri().path().ends_with("/git-receive-pack")), SeqCst);
        Some(backend(&root, &request))
    });
    set_source(&lab, json!({"url": format!("{}/origin.git", server.url), "username": "bot", "password": PASSWORD}));
    let daemon = lab.spawn(&["run"]);
    trap.freeze_past_the_lease(&daemon, &etcd);
    // A reload waits for the push to end.
    daemon.signal("HUP");
    daemon.wait_for("reloaded the configuration");
    assert_eq!((pushes.load(SeqCst), origin.status()), (0, Value::Null));
    etcd.ctl(&["del", KEY]);
    origin.await_in_sync(&origin.force_push());
}

#[test]
#[ignore = "needs etcd and git"]
fn without_etcd_nobody_writes_until_it_is_back() {
    let (mut etcd, (lab, origin)) = (Etcd::start(), with_origin());
    elect_through(&lab, &etcd, "3s");
    let first = replica(&lab, "first", "elected");
    let _second = replica(&lab, "second", "standing by");
    origin.await_in_sync(&origin.force_push());
    etcd.stop_member(0);
    first.wait_for("lost the lease");
    first.wait_for("cannot take part in the election");
    lab.declare(www("192.0.2.2") + &vm("db", 204, ""));
    let revision = origin.commit();
    lab.apply_without_writes().exits(2).says("cannot take the lease").says(&etcd.urls[0]);
    lab.plan().exits(1);
    etcd.start_member(0);
    origin.await_in_sync(&revision);
    assert_eq!(lab.state()["history"]["204"]["creates"], 1);
}

#[test]
#[ignore = "needs etcd and git"]
fn a_former_leader_does_not_fall_back_on_a_revision_that_others_have_left_behind() {
    let (etcd, (lab, origin)) = (Etcd::start(), with_origin());
    elect_through(&lab, &etcd, "10m");
    let once_in = |cache: &str| {
        lab.configure(|config| config["cacheDir"] = json!(cache));
        once(&lab)
    };
    once_in("first").exits(0);
    once_in("second").exits(0);
    lab.declare(www("192.0.2.2"));
    origin.commit();
    once_in("third").exits(0);
    lab.declare(www("not-an-address"));
    origin.commit();
    let before = lab.writes();

    let mut daemon = replica(&lab, "first", "elected");
    let status = origin.await_status(|status| status["refused"].is_object());
    assert_eq!((&status["revision"], lab.writes()), (&Value::Null, before.clone()));
    // Within a term it does fall back, also across a reload.
    lab.declare(www("192.0.2.3"));
    origin.await_in_sync(&origin.commit());
    lab.declare(www("not-an-address"));
    origin.commit();
    daemon.wait_for_times("the revision is not valid", 2);
    daemon.signal("HUP");
    daemon.wait_for_times("the revision is not valid", 3);
    await_correction(&lab, "192.0.2.3");
    assert_eq!(daemon.terminate(), Some(0));

    let before = lab.writes();
    once_in("second").exits(2);
    assert_eq!(lab.writes(), before);
}

#[test]
#[ignore = "needs etcd and git"]
fn a_reload_neither_loses_etcd_nor_moves_to_another_cluster() {
    let (mut etcd, other, (lab, origin)) = (Etcd::start(), Etcd::start(), with_origin());
    elect_through(&lab, &etcd, "10m");
    let daemon = replica(&lab, "first", "elected");
    origin.await_in_sync(&origin.force_push());
    let reload = |keys: Value, outcome: &str| {
        lab.configure(|config| config["election"] = json!({"etcd": keys}));
        daemon.signal("HUP");
        until("the reload", || daemon.log().contains(outcome) || daemon.log().contains("reloaded the configuration"));
        assert!(daemon.log().contains(outcome), "no {outcome}");
    };
    reload(
        json!({"endpoints": etcd.urls, "username": "bot", "password": "mistyped"}),
        "cannot be reached with the new settings",
    );
    reload(json!({"endpoints": other.urls}), "another etcd cluster");
    await_correction(&lab, "192.0.2.1");
    assert_eq!((leader(&etcd)["verb"].as_str(), leader(&other)), (Some("run"), Value::Null));
    etcd.stop_member(0);
    reload(json!({"endpoints": other.urls}), "reloaded the configuration");
}

#[test]
#[ignore = "needs etcd and git"]
fn a_write_that_hangs_is_cut_off_when_the_lease_is_lost() {
    let (etcd, (lab, _origin)) = (Etcd::start(), with_origin());
    elect_through(&lab, &etcd, "5s");
    let trap = Trap::default();
    let set = trap.clone();
    lab.dns.meddle(move |request, pass_on| {
        if request.method() != "GET" {
            set.catch();
        }
        Some(pass_on(request))
    });
    let daemon = lab.spawn(&["run"]);
    until("the write", || trap.0.0.load(SeqCst));
    etcd.ctl(&["put", KEY, "someone else"]);
    daemon.wait_for("standing by");
    trap.0.1.store(true, SeqCst);
    assert!(daemon.log().contains("no longer holds the project's lease"), "{}", daemon.log());
}

#[test]
#[ignore = "needs etcd and git"]
fn single_runs_respect_the_lease_and_hand_it_back() {
    let (etcd, (lab, origin)) = (Etcd::start(), with_origin());
    elect_through(&lab, &etcd, "10m");
    let mut daemon = replica(&lab, "first", "elected");
    origin.await_in_sync(&origin.force_push());
    lab.declare(www("192.0.2.2"));
    elect_through(&lab, &etcd, "3s");
    lab.apply_without_writes().exits(2).says("`trueup run` on ").says(KEY);
    lab.configure(|config| config["election"] = Value::Null);
    lab.apply_without_writes().exits(2).says("another trueup on this machine");

    elect_through(&lab, &etcd, "10m");
    assert_eq!(daemon.terminate(), Some(0));
    assert_eq!(leader(&etcd), Value::Null);
    once(&lab).exits(0);
    lab.converge();
    assert_eq!(leader(&etcd), Value::Null);

    elect_through(&lab, &etcd, "3s");
    let mut watcher = lab.spawn(&["apply", "--yes", "--watch"]);
    until("the lease", || leader(&etcd)["verb"] == "apply --watch");
    etcd.ctl(&["del", KEY]);
    assert_eq!(watcher.exit_code(), Some(2));
    assert!(watcher.log().contains("stopped early"), "{}", watcher.log());
}

#[test]
#[ignore = "needs etcd, openssl and git"]
fn the_lease_outlives_a_member_and_a_new_client_certificate() {
    let authority = Authority::new();
    let (mut etcd, (lab, origin)) = (Etcd::cluster(3, Some(&authority)), with_origin());
    elect_through(&lab, &etcd, "3s");
    lab.configure(|config| config["election"]["etcd"]["caFile"] = json!(authority.file));
    lab.apply_without_writes().exits(2).says("cannot take the lease");
    let identify_as = |name| {
        let issued = authority.issue(name);
        lab.configure(|config| {
            let keys = &mut config["election"]["etcd"];
            (keys["certFile"], keys["keyFile"], keys["ttl"]) =
                (json!(issued.certificate), json!(issued.key), json!("15s"));
        });
    };
    identify_as("old.lab.test");
    let daemon = replica(&lab, "first", "elected");
    origin.await_in_sync(&origin.force_push());
    identify_as("new.lab.test");
    daemon.signal("HUP");
    daemon.wait_for("reloaded the configuration");

    let lease = etcd.ctl(&["lease", "list"]).lines().last().unwrap().to_owned();
    etcd.stop_member(0);
    etcd.urls.remove(0);
    let mut least = u64::MAX;
    // Twice, since a new leader among the members renews every lease itself.
    for _ in 0..2 {
        until("a renewal", || {
            let reply: Value = serde_json::from_str(&etcd.ctl(&["lease", "timetolive", &lease, "-w", "json"])).unwrap();
            let left = reply["ttl"].as_u64().expect("the lease has ended");
            left > std::mem::replace(&mut least, left)
        });
    }
    await_correction(&lab, "192.0.2.1");
    assert!(!daemon.log().contains("lost the lease"));
}

#[test]
#[ignore = "needs etcd and git"]
fn projects_share_etcd_a_zone_and_a_cluster_each_with_its_own_writer() {
    let (etcd, (lab, origin)) = (Etcd::start(), with_origin());
    for setup in [
        "user add root:root-pass",
        "user grant-role root root",
        "user add bot:etcd-pass",
        "role add trueup",
        "role grant-permission trueup --prefix readwrite /site/",
        "user grant-role bot trueup",
        "auth enable",
    ] {
        etcd.ctl(&setup.split(' ').collect::<Vec<_>>());
    }
    lab.dns.api.create_zone("lab.test");
    let projects = [("one", 204, "www"), ("two", 205, "mail")];
    for (name, vmid, record) in projects {
        let records = format!("zone: lab.test, records: [{{name: {record}, type: A, value: 192.0.2.{vmid}}}]");
        let resources = vm(name, vmid, "") + &manifest("DnsRecords", "names", &records);
        lab.write(&format!("{name}/trueup.yaml"), manifest("Project", name, ""));
        lab.write(&format!("{name}/main.yaml"), resources);
    }
    origin.commit();
    let daemons = projects.map(|(name, ..)| {
        lab.configure(|config| {
            let keys =
                json!({"endpoints": etcd.urls[0], "prefix": "/site", "username": "bot", "password": "etcd-pass"});
            (config["project"], config["source"]["path"]) = (json!(name), json!(name));
            config["election"] = json!({"etcd": keys});
        });
        replica(&lab, "shared-cache", "elected")
    });
    daemons.iter().for_each(|daemon| daemon.wait_for("Nothing to do"));
    await_www(&lab, "192.0.2.204");
    assert_eq!(lab.dns.api.values("lab.test", "mail.lab.test", "A"), ["192.0.2.205"]);
    assert_eq!([204, 205].map(|vmid| lab.state()["history"][vmid.to_string()]["creates"].take()), [1, 1]);
    let keys = etcd.ctl(&["--user", "bot:etcd-pass", "get", "--prefix", "/site/", "--keys-only"]);
    assert_eq!(keys.split_whitespace().collect::<Vec<_>>(), ["/site/one/leader", "/site/two/leader"]);
    assert!(daemons.iter().all(|daemon| !daemon.log().contains("etcd-pass")));
}

#[test]
fn faulty_settings_are_named_before_anything_is_written() {
    let lab = Lab::new();
    lab.declare(www("192.0.2.1"));
    let (plain, secure) = ("http://127.0.0.1:1", "https://127.0.0.1:1");
    for (keys, complaint) in [
        (json!({"endpoints": []}), "`endpoints` is empty"),
        (json!({"endpoints": "127.0.0.1:1"}), "not an HTTP or HTTPS URL"),
        (json!({"endpoints": plain, "ttl": "1s"}), "from `3s` to `10m`"),
        (json!({"endpoints": plain, "username": "bot"}), "`username` and `password`"),
        (json!({"endpoints": secure, "certFile": "a.pem"}), "`certFile` and `keyFile`"),
        (json!({"endpoints": secure, "certFile": "config.yaml", "keyFile": "config.yaml"}), "does not belong with"),
    ] {
        lab.configure(|config| config["election"] = json!({"etcd": keys}));
        lab.apply_without_writes().exits(2).says(complaint);
    }
}
