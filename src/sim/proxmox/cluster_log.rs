//! The cluster's log: edits of VMs, and the start and end of each task. Edits of containers leave no line.

use serde::Serialize;

use super::call::{Call, Reply, reply};
use super::error::Outcome;
use super::site::{HostName, Site};
use crate::sim::{locked, unix_time};

/// About as many short lines as the real ring holds.
const CAPACITY: usize = 1200;
const DEFAULT_ROWS: usize = 50;
/// Lines of tasks are numbered from here, so that they share no `uid` with the others.
const FIRST_TASK_UID: usize = 1 << 24;

#[derive(Clone, Serialize)]
pub struct LogLine {
    time: i64,
    node: HostName,
    uid: usize,
    user: String,
    tag: &'static str,
    msg: String,
}

/// Every key that was sent, changed or not.
pub fn note_edit(call: &Call) {
    let sent = call.params.iter().filter(|(key, _)| !["node", "vmid", "digest", "background_delay"].contains(key));
    let arguments: String =
        sent.map(|(key, value)| format!(" -{key} {}", if key == "cipassword" { "<hidden>" } else { value })).collect();
    let mut logged = locked(&call.simulator.tasks.logged);
    let uid = logged.back().map_or(1, |last| last.uid + 1);
    let (user, msg) = (call.caller.id.clone(), format!("update VM {}:{arguments}", call.vmid()));
    logged.push_back(LogLine { time: unix_time(), node: call.host, uid, user, tag: "pvedaemon", msg });
    if logged.len() > CAPACITY {
        logged.pop_front();
    }
}

pub fn list(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let mut lines: Vec<LogLine> = locked(&call.simulator.tasks.logged).iter().cloned().collect();
    for task in locked(&call.simulator.tasks.records).values().rev().take(CAPACITY) {
        let line = |time, offset: usize, msg| {
            let uid = FIRST_TASK_UID + 2 * task.pid + offset;
            LogLine { time, node: task.node, uid, user: task.user.clone(), tag: "pvedaemon", msg }
        };
        lines.push(line(task.starttime, 0, format!("starting task {}", task.upid)));
        let end = task.endtime.zip(task.exitstatus.as_ref());
        lines.extend(end.map(|(time, status)| line(time, 1, format!("end task {} {status}", task.upid))));
    }
    let sees_all = site.allows(&call.caller, "/", "Sys.Syslog");
    lines.retain(|line| site.hosts.contains_key(line.node) && (sees_all || line.user == call.caller.id));
    lines.sort_by_key(|line| std::cmp::Reverse((line.time, line.uid)));
    lines.truncate(call.params.number("max").unwrap_or(DEFAULT_ROWS));
    reply(serde_json::json!(lines))
}
