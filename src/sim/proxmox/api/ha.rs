//! High availability: calls file a request, and the manager acts on it in a task of its own.

use std::time::Instant;

use serde_json::{Value, json};
use sha1::{Digest, Sha1};

use super::{migrate, power};
use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{Outcome, ensure, failure};
use crate::sim::proxmox::guest::{Guest, MODIFIED};
use crate::sim::proxmox::ha_manager::State;
use crate::sim::proxmox::properties::{Properties, among, split_list};
use crate::sim::proxmox::site::{HostName, Site};

const SETTINGS: &str = "comment failback group max_relocate max_restart state";

pub fn status(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let (quorate, verdict) = if site.is_quorate() { (1, "OK") } else { (0, "No quorum on node") };
    let mut rows =
        vec![json!({"id": "quorum", "type": "quorum", "node": call.host, "quorate": quorate, "status": verdict})];
    for guest in site.ha_resources.keys().filter_map(|vmid| site.guests.get(vmid)) {
        let state = site.ha_state(guest);
        let shown = match state {
            None => "ignored",
            Some(State::Queued) => "queued",
            Some(State::RequestStop) => "stopping",
            Some(State::RequestStart) => "starting",
            Some(State::Started) if !guest.running => "starting",
            Some(state) => state.name().unwrap_or_default(),
        };
        let sid = sid(guest);
        let mut row = json!({
            "id": format!("service:{sid}"),
            "type": "service",
            "sid": sid,
            "node": guest.host,
            "state": shown,
            "request_state": site.requested_ha_state(guest.vmid),
            "status": format!("{sid} ({}, {shown})", guest.host),
        });
        if let Some(name) = state.and_then(State::name) {
            row["crm_state"] = name.into();
        }
        rows.push(row);
    }
    reply(rows)
}

pub fn list(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let rows = site.ha_resources.keys().filter_map(|vmid| site.guests.get(vmid)).map(|guest| row(site, guest));
    reply(rows.filter(|row| call.params.get("type").is_none_or(|kind| row["type"] == kind)).collect::<Value>())
}

pub fn read(site: &mut Site, call: &Call) -> Outcome<Reply> {
    reply(row(site, managed(site, call)?))
}

pub fn create(site: &mut Site, call: &Call) -> Outcome<Reply> {
    site.require_quorum()?;
    let name = call.params.text("sid");
    let guest = named(site, call).map_err(|_| failure!("resource '{name}' does not exist in cluster"))?;
    let vmid = guest.vmid;
    ensure!(
        !site.ha_resources.contains_key(&vmid),
        "create resource failed: resource ID '{}' already defined",
        sid(guest)
    );
    ensure!(!guest.is_template(), "unable to add a template to HA");
    configure(site, call, vmid)?;
    Ok(Reply::nothing())
}

pub fn update(site: &mut Site, call: &Call) -> Outcome<Reply> {
    site.require_quorum()?;
    let vmid = managed(site, call)?.vmid;
    ensure!(
        call.params.get("digest").is_none_or(|sent| sent == digest(site)),
        "update resources config failed: {MODIFIED}"
    );
    configure(site, call, vmid)?;
    Ok(Reply::nothing())
}

pub fn delete(site: &mut Site, call: &Call) -> Outcome<Reply> {
    site.require_quorum()?;
    let name = call.params.text("sid");
    let guest = managed(site, call).map_err(|_| failure!("cannot delete service '{name}', not HA managed!"))?;
    let (vmid, sid) = (guest.vmid, sid(guest));
    site.ha_resources.remove(&vmid);
    if call.params.get("purge") != Some("0") {
        site.purge_from_ha_rules(&sid);
    }
    Ok(Reply::nothing())
}

pub fn relocate(site: &mut Site, call: &Call) -> Outcome<Reply> {
    site.require_quorum()?;
    let guest = managed(site, call)?.clone();
    let target = site.host_named(call.params.text("node"))?;
    order_move(site, call, &guest, target);
    Ok(Reply::nothing())
}

pub fn request_state(call: &Call, task_type: &str, state: &'static str) -> Reply {
    call.guest_task(task_type, move |site, task| {
        site.require_quorum()?;
        enrol(site, &task.call, task.call.vmid(), state);
        Ok(())
    })
}

pub fn request_move(call: &Call, target: HostName) -> Reply {
    call.guest_task("hamigrate", move |site, task| {
        let guest = site.guest(&task.call)?.clone();
        order_move(site, &task.call, &guest, target);
        Ok(())
    })
}

/// Puts a guest under HA, or changes the state that is asked of it.
pub fn enrol(site: &mut Site, call: &Call, vmid: u32, state: &str) {
    change_resource(site, call, vmid, |resource| resource.set("state", state));
}

fn configure(site: &mut Site, call: &Call, vmid: u32) -> Outcome {
    ensure!(
        call.version() == 8 || !call.params.has("group"),
        "invalid parameter 'group': ha groups have been migrated to rules"
    );
    if let Some(group) = call.params.get("group") {
        ensure!(site.ha_groups.contains_key(group), "HA group '{group}' does not exist");
    }
    change_resource(site, call, vmid, |resource| {
        resource.0.extend(call.params.filtered(|key| among(key, SETTINGS)).0);
        for key in split_list(call.params.text("delete")) {
            resource.remove(key);
        }
    });
    Ok(())
}

/// Edits or adds a resource, and has the manager bring its guest to the state that it then asks for.
fn change_resource(site: &mut Site, call: &Call, vmid: u32, change: impl FnOnce(&mut Properties)) {
    let should_run = |site: &Site| site.is_ha_managed(vmid).then(|| site.requested_ha_state(vmid) == Some("started"));
    let before = should_run(site);
    change(site.ha_resources.entry(vmid).or_default());
    if !site.ha_manager.runs {
        return;
    }
    site.ha_manager.first_resource.get_or_insert_with(Instant::now);
    let Some(runs) = should_run(site) else { return };
    match before {
        None => site.ha_manager.enter(vmid, State::Queued),
        Some(ran) if ran == runs => {}
        Some(_) => site.ha_manager.enter(vmid, if runs { State::RequestStart } else { State::RequestStop }),
    }
    let Some(guest) = site.guests.get(&vmid) else { return };
    if runs && !guest.running {
        power::start_task(&as_manager(call, guest));
    } else if !runs && guest.running {
        power::stop_task(&as_manager(call, guest));
    }
}

/// Version 9 silently drops the order when the resource next changes state.
fn order_move(site: &mut Site, call: &Call, guest: &Guest, target: HostName) {
    let is_dropped = call.version() > 8 && !site.ha_state(guest).is_some_and(State::is_settled);
    if guest.host != target && !is_dropped && site.ha_manager.runs {
        site.ha_manager.enter(guest.vmid, State::Migrate);
        migrate::migration_task(&as_manager(call, guest), target);
    }
}

fn as_manager(call: &Call, guest: &Guest) -> Call {
    let params = Properties::from_iter([("vmid", guest.vmid.to_string()), ("restart", "1".to_owned())]);
    Call::internal(&call.simulator, guest.host, guest.kind, params)
}

pub fn sid(guest: &Guest) -> String {
    format!("{}:{}", guest.kind.pick("vm", "ct"), guest.vmid)
}

fn named<'a>(site: &'a Site, call: &Call) -> Outcome<&'a Guest> {
    let name = call.params.text("sid");
    let guest = name.rsplit(':').next().and_then(|vmid| site.guests.get(&vmid.parse().ok()?));
    guest.filter(|guest| !name.contains(':') || sid(guest) == name).ok_or_else(|| failure!("no such resource '{name}'"))
}

fn managed<'a>(site: &'a Site, call: &Call) -> Outcome<&'a Guest> {
    let guest = named(site, call)?;
    ensure!(site.ha_resources.contains_key(&guest.vmid), "no such resource '{}'", sid(guest));
    Ok(guest)
}

fn digest(site: &Site) -> String {
    hex::encode(Sha1::digest(format!("{:?}", site.ha_resources)))
}

fn row(site: &Site, guest: &Guest) -> Value {
    let mut row = json!({"sid": sid(guest), "type": guest.kind.pick("vm", "ct"), "digest": digest(site)});
    for (key, value) in site.ha_resources.get(&guest.vmid).into_iter().flat_map(Properties::iter) {
        row[key] = match value.parse::<u64>() {
            Ok(number) if key != "comment" => number.into(),
            _ => value.into(),
        };
    }
    row
}
