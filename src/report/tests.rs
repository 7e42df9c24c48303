//! What takes several passes, or many resources, to show.

use super::status::Status;
use super::{Report, markdown, news, review, text};
use crate::config::Topic;
use serde_json::{Value, json};

fn resource(name: &str, state: &str, more: Value) -> Value {
    let id = format!("ProxmoxVM/{name}");
    let mut resource = json!({"id": id, "provider": "pve", "state": state, "action": "none", "disruption": "none"});
    resource.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    resource
}

fn report(resources: Vec<Value>) -> Report {
    Report { resources: serde_json::from_value(resources.into()).unwrap(), ..Report::of_nothing("lab") }
}

/// The topics that each pass tells of.
fn told(passes: impl IntoIterator<Item = Value>) -> Vec<Vec<Topic>> {
    let mut previous = None;
    let mut topics = Vec::new();
    for pass in passes {
        let mut status = Status::of(report(vec![pass]));
        status.carry_unseen(previous.as_ref(), &[]);
        topics.push(news::events(previous.as_ref(), &status).iter().map(|event| event.topic).collect());
        previous = Some(status);
    }
    topics
}

#[test]
fn each_restore_is_told_once() {
    let restored = |noticed: Option<&str>| {
        resource("db", "inSync", json!({"restored": {"noticed": noticed, "message": "it was restored"}}))
    };
    let passes = [
        (resource("db", "missing", json!({})), vec![Topic::Missing]),
        (resource("db", "missing", json!({})), vec![]),
        (restored(None), vec![Topic::Resolved, Topic::Restored]),
        (restored(Some("2026-03-02T09:00:00Z")), vec![]),
        (resource("db", "unknown", json!({})), vec![Topic::Outage]),
        (restored(Some("2026-03-02T09:00:00Z")), vec![Topic::Resolved]),
        (restored(Some("2026-03-02T11:00:00Z")), vec![Topic::Restored]),
        (resource("db", "inSync", json!({})), vec![]),
    ];
    let (passes, expected): (Vec<_>, Vec<_>) = passes.into_iter().unzip();
    assert_eq!(told(passes), expected);
}

#[test]
fn shared_commands_are_printed_once_and_whole() {
    let long = format!("pveum role add Trueup --privs '{}'", "VM.Audit,".repeat(100));
    let hint = format!("run this as root:\n{long}\npveum acl modify /mapping");
    let held = |name: &&str| {
        resource(
            name,
            "held",
            json!({"action": "destroy", "problem": {"message": format!("{name} waits"), "hint": hint}}),
        )
    };
    let report = report(["a", "b", "c", "d", "e"].iter().map(held).collect());
    let comment = review::outcome(&Status::of(report.clone()), &[]).text;
    for shown in [text::plan(&report), markdown::plan(&report), comment] {
        let commands: Vec<_> = shown.lines().map(str::trim).filter(|line| line.starts_with("pveum")).collect();
        assert_eq!(commands, [long.as_str(), "pveum acl modify /mapping"], "{shown}");
        assert_eq!(shown.matches("the commands are under ProxmoxVM/a").count(), 4);
    }
    let event = &news::events(None, &Status::of(report))[0];
    assert_eq!(event.text, "ProxmoxVM/a is held: a waits; run this as root (`trueup plan` prints the commands)");
}
