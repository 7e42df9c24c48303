//! Reading the configuration and live status of guests.

use serde::Serialize;
use serde_json::{Value, json};

use super::inventory::may_see;
use super::snapshots;
use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::Outcome;
use crate::sim::proxmox::guest::{Guest, Kind};
use crate::sim::proxmox::ha_manager::State;
use crate::sim::proxmox::site::Site;
use crate::sim::proxmox::vm;
use crate::sim::unix_time;

#[derive(Serialize)]
struct LiveStatus<'a> {
    vmid: u32,
    name: String,
    status: &'static str,
    cpus: u64,
    maxmem: u64,
    uptime: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<u32>,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    kind: Option<Kind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    template: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tags: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lock: Option<&'a str>,
}

fn live_status(guest: &Guest) -> LiveStatus<'_> {
    LiveStatus {
        vmid: guest.vmid,
        name: guest.name(),
        status: guest.status(),
        cpus: guest.cpus(),
        maxmem: guest.memory(),
        uptime: if guest.running { unix_time() - guest.started } else { 0 },
        pid: guest.running.then_some(guest.pid),
        kind: guest.kind.pick(None, Some(guest.kind)),
        template: guest.is_template().then_some(1),
        tags: guest.config.get("tags"),
        lock: guest.config.get("lock"),
    }
}

pub fn list(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let here = site.guests.values().filter(|guest| guest.host == call.host && guest.kind == call.kind);
    reply(here.filter(|guest| may_see(site, call, guest)).map(live_status).collect::<Vec<_>>())
}

pub fn status(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let guest = site.guest(call)?;
    let mut status = json!(live_status(guest));
    status["maxdisk"] = guest.boot_disk_size().into();
    status["ha"] = json!({"managed": u8::from(site.ha_resources.contains_key(&guest.vmid))});
    if let Some(state) = site.ha_state(guest).and_then(State::name) {
        status["ha"]["state"] = state.into();
    }
    if guest.kind == Kind::Vm {
        status["qmpstatus"] = guest.status().into();
        if vm::has_agent(guest) {
            status["agent"] = 1.into();
        }
    }
    reply(status)
}

pub fn config(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let guest = site.guest(call)?;
    if let Some(name) = call.params.get("snapshot") {
        let mut settings = snapshots::settings(guest, name)?;
        settings["digest"] = guest.digest().into();
        return reply(settings);
    }
    let config = if call.params.flag("current") { &guest.config } else { &guest.merged() };
    let values = config.iter().map(|(key, value)| (key, guest.typed(key, value)));
    let raw_lines = (!guest.raw_lines.is_empty()).then(|| ("lxc", json!(guest.raw_lines)));
    reply(values.chain(raw_lines).chain([("digest", guest.digest().into())]).collect::<Value>())
}

pub fn pending(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let guest = site.guest(call)?;
    let row = |key: &str| {
        let mut row = json!({"key": key});
        if let Some(value) = guest.config.get(key) {
            row["value"] = guest.typed(key, value);
        }
        if let Some(value) = guest.pending.get(key) {
            row["pending"] = guest.typed(key, value);
        }
        if let Some(forced) = guest.pending_deletes.get(key) {
            row["delete"] = json!(1 + u8::from(*forced));
        }
        row
    };
    let keys = guest.config.keys().chain(guest.pending.keys().filter(|key| !guest.config.has(key)));
    reply(keys.map(row).chain([json!({"key": "digest", "value": guest.digest()})]).collect::<Value>())
}
