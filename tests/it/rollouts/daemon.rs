//! The daemon during a rollout.

use super::{Power, TOO_LITTLE, memories, with_checked_cluster, with_cluster};
use crate::support::git::Origin;
use crate::support::{until, zone};
use serde_json::{Value, json};

fn rollout_is(status: &Value, state: &str) -> bool {
    status["rollouts"][0]["state"] == state
}

#[test]
fn a_long_turn_blocks_neither_commits_nor_status_nor_drift_correction_and_a_newer_commit_takes_over() {
    let lab = with_cluster(3, "soak: 0s");
    lab.write("dns.yaml", zone("lab.test", "records: [{name: www, type: A, value: 192.0.2.1}]"));
    let (origin, mut power) = (Origin::of(&lab), Power::of(&lab));
    let mut daemon = lab.spawn(&["run"]);
    origin.await_in_sync(&origin.force_push());

    lab.cause("hold", json!({"type": "qmshutdown", "phase": "end"}));
    lab.edit("main.yaml", "memory: 1GiB", "memory: 2GiB");
    let revision = origin.commit();
    let status =
        origin.await_status(|status| status["revision"] == revision.as_str() && rollout_is(status, "progressing"));
    let phases: Vec<_> =
        status["resources"].as_array().unwrap().iter().filter_map(|found| found["node"]["phase"].as_str()).collect();
    assert_eq!(phases, ["changing", "queued", "queued"]);
    assert!(origin.status_file("README.md").contains("wave 3  lab-cp-3"));

    let www = || lab.dns.api.values("lab.test", "www.lab.test", "A");
    lab.dns.api.replace("lab.test", "www.lab.test", "A", "192.0.2.99");
    until("the correction", || www() == ["192.0.2.1"]);
    lab.edit("dns.yaml", "192.0.2.1", "192.0.2.2");
    lab.edit("main.yaml", "memory: 2GiB", "memory: 3GiB");
    let revision = origin.commit();
    until("the newer commit", || www() == ["192.0.2.2"]);
    assert_eq!(power.events(), "-201");

    lab.cause("release", json!({"type": "qmshutdown"}));
    origin.await_in_sync(&revision);
    assert_eq!((power.events(), memories(&lab)), ("+201 -202 +202 -203 +203".into(), ["3072"; 3].map(String::from)));
    assert_eq!(daemon.terminate(), Some(0));
}

#[test]
fn a_halt_is_published_outlives_the_daemon_and_its_cache_and_ends_with_a_revert() {
    let (lab, _services) = with_checked_cluster();
    let (origin, mut power) = (Origin::of(&lab), Power::of(&lab));
    let daemon = lab.spawn(&["run"]);
    lab.edit("main.yaml", "memory: 1GiB", TOO_LITTLE);
    origin.commit();
    let status = origin.await_status(|status| rollout_is(status, "halted"));
    assert!(status["rollouts"][0]["message"].as_str().unwrap().starts_with("lab-cp-1: it did not become healthy"));
    assert_eq!(status["state"], "error");
    assert_eq!(status["lastApplied"]["resources"][0]["changes"][0]["to"], "64 MiB");
    lab.cause("quorum", json!({"quorate": false}));
    assert!(rollout_is(&origin.await_status(|status| status["outages"] != json!([])), "halted"));
    lab.cause("quorum", json!({"quorate": true}));
    origin.await_status(|now| now["resources"] == status["resources"] && now["outages"] == json!([]));

    drop(daemon);
    std::fs::remove_dir_all(lab.root.path().join("cache")).unwrap();
    let (commits, writes) = (origin.status_log().len(), lab.writes());
    let daemon = lab.spawn(&["run", "--log-level", "debug"]);
    until("a few passes", || daemon.log().matches("pass finished").count() > 3);
    assert_eq!((origin.status_log().len(), lab.writes()), (commits, writes));

    origin.in_work_tree(&["revert", "--no-commit", "HEAD"]);
    origin.await_in_sync(&origin.commit());
    assert_eq!((power.events(), memories(&lab)), ("-201 +201 -201 +201".into(), ["1024"; 3].map(String::from)));
}
