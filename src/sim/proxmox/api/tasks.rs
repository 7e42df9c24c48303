//! Reading and stopping tasks.

use serde_json::{Value, json};

use crate::sim::locked;
use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{ApiError, Outcome};
use crate::sim::proxmox::site::Site;
use crate::sim::proxmox::tasks::TaskRecord;

const DEFAULT_PAGE: usize = 50;

pub fn status(site: &mut Site, call: &Call) -> Outcome<Reply> {
    reply(read(site, call, "Sys.Audit", |record| {
        let mut row = summary(record);
        row["status"] = json!(if record.exitstatus.is_some() { "stopped" } else { "running" });
        if let Some(status) = &record.exitstatus {
            row["exitstatus"] = json!(status);
        }
        row
    })?)
}

pub fn log(site: &mut Site, call: &Call) -> Outcome<Reply> {
    reply(read(site, call, "Sys.Audit", |record| {
        page(call, record.log.iter().zip(1..).map(|(line, number)| json!({"n": number, "t": line})))
    })?)
}

pub fn stop(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let upid = read(site, call, "Sys.Modify", |record| record.upid.clone())?;
    call.simulator.tasks.kill(|record| record.upid == upid);
    Ok(Reply::nothing())
}

pub fn list(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let params = &call.params;
    let wanted = |record: &&TaskRecord| {
        let source = if record.exitstatus.is_some() { "archive" } else { "active" };
        record.node == call.host
            && [source, "all"].contains(&params.get("source").unwrap_or("archive"))
            && params.get("vmid").is_none_or(|vmid| vmid == record.id)
            && params.get("typefilter").is_none_or(|kind| kind == record.kind)
            && record.user.contains(params.text("userfilter"))
            && params.number("since").is_none_or(|since| record.starttime >= since)
            && params.number("until").is_none_or(|until| record.starttime <= until)
            && !(params.flag("errors") && record.exitstatus.as_deref() == Some("OK"))
            && authorise(site, call, record, "Sys.Audit").is_ok()
    };
    let records = locked(&call.simulator.tasks.records);
    reply(page(call, records.values().rev().filter(wanted).map(list_row)))
}

pub fn cluster_list(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let visible = |record: &&TaskRecord| {
        site.hosts.contains_key(record.node) && authorise(site, call, record, "Sys.Audit").is_ok()
    };
    let records = locked(&call.simulator.tasks.records);
    reply(page(call, records.values().rev().filter(visible).map(list_row)))
}

fn read<T>(site: &Site, call: &Call, privilege: &str, view: impl FnOnce(&TaskRecord) -> T) -> Outcome<T> {
    let records = locked(&call.simulator.tasks.records);
    let record = records.get(call.params.text("upid")).filter(|record| record.node == call.host);
    let record = record.ok_or_else(|| ApiError::parameter("upid", "no such task"))?;
    authorise(site, call, record, privilege)?;
    Ok(view(record))
}

fn authorise(site: &Site, call: &Call, record: &TaskRecord, privilege: &str) -> Outcome {
    if record.user == call.caller.id {
        return Ok(());
    }
    site.require(&call.caller, &format!("/nodes/{}", record.node), privilege)
}

fn page(call: &Call, rows: impl Iterator<Item = Value>) -> Value {
    let limit = match call.params.number("limit") {
        Some(0) => usize::MAX,
        limit => limit.unwrap_or(DEFAULT_PAGE),
    };
    rows.skip(call.params.number("start").unwrap_or(0)).take(limit).collect()
}

fn summary(record: &TaskRecord) -> Value {
    let (user, token) = record.user.split_once('!').unwrap_or((&record.user, ""));
    let mut row = json!({
        "upid": record.upid,
        "node": record.node,
        "type": record.kind,
        "id": record.id,
        "user": user,
        "pid": record.pid,
        "pstart": record.pid,
        "starttime": record.starttime,
    });
    if !token.is_empty() {
        row["tokenid"] = token.into();
    }
    row
}

fn list_row(record: &TaskRecord) -> Value {
    let mut row = summary(record);
    row["status"] = json!(record.exitstatus.as_deref().unwrap_or("RUNNING"));
    if let Some(endtime) = record.endtime {
        row["endtime"] = endtime.into();
    }
    row
}
