//! High availability: calls file a request, and the manager acts on it in a task of its own.

use serde_json::{Value, json};
use sha1::{Digest, Sha1};

use super::{migrate, power};
use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{Outcome, ensure, failure};
use crate::sim::proxmox::guest::Guest;
use crate::sim::proxmox::properties::{Properties, among, split_list};
use crate::sim::proxmox::site::{HostName, Site};

const SETTINGS: &str = "comment failback group max_relocate max_restart state";

impl Site {
    pub fn is_ha_managed(&self, vmid: u32) -> bool {
        self.ha_resources.get(&vmid).is_some_and(|resource| resource.text("state") != "ignored")
    }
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
    let guest = named(site, call)?;
    let vmid = guest.vmid;
    ensure!(!site.ha_resources.contains_key(&vmid), "resource ID '{}' already defined", sid(guest));
    ensure!(!guest.is_template(), "unable to add a template to HA");
    configure(site, call, vmid)?;
    Ok(Reply::nothing())
}

pub fn update(site: &mut Site, call: &Call) -> Outcome<Reply> {
    site.require_quorum()?;
    let vmid = managed(site, call)?.vmid;
    ensure!(
        call.params.get("digest").is_none_or(|sent| sent == digest(site)),
        "detected modified configuration - file changed by other user? Try again."
    );
    configure(site, call, vmid)?;
    Ok(Reply::nothing())
}

pub fn delete(site: &mut Site, call: &Call) -> Outcome<Reply> {
    site.require_quorum()?;
    let vmid = managed(site, call)?.vmid;
    site.ha_resources.remove(&vmid);
    Ok(Reply::nothing())
}

pub fn relocate(site: &mut Site, call: &Call) -> Outcome<Reply> {
    site.require_quorum()?;
    order_move(call, managed(site, call)?, site.host_named(call.params.text("node"))?);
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
        order_move(&task.call, site.guest(&task.call)?, target);
        Ok(())
    })
}

/// Puts a guest under HA, or changes the state that is asked of it.
pub fn enrol(site: &mut Site, call: &Call, vmid: u32, state: &str) {
    site.ha_resources.entry(vmid).or_default().set("state", state);
    enforce(site, call, vmid);
}

fn configure(site: &mut Site, call: &Call, vmid: u32) -> Outcome {
    ensure!(
        call.version() == 8 || !call.params.has("group"),
        "invalid parameter 'group': ha groups have been migrated to rules"
    );
    let resource = site.ha_resources.entry(vmid).or_default();
    resource.0.extend(call.params.filtered(|key| among(key, SETTINGS)).0);
    for key in split_list(call.params.text("delete")) {
        resource.remove(key);
    }
    enforce(site, call, vmid);
    Ok(())
}

/// The default state is `started`, so adding a stopped guest starts it.
fn enforce(site: &Site, call: &Call, vmid: u32) {
    let (Some(resource), Some(guest)) = (site.ha_resources.get(&vmid), site.guests.get(&vmid)) else { return };
    match (resource.get("state").unwrap_or("started"), guest.running) {
        ("started" | "enabled", false) => drop(power::start_task(&as_manager(call, guest))),
        ("stopped" | "disabled", true) => drop(power::stop_task(&as_manager(call, guest))),
        _ => {}
    }
}

fn order_move(call: &Call, guest: &Guest, target: HostName) {
    if guest.host != target {
        migrate::migration_task(&as_manager(call, guest), target);
    }
}

fn as_manager(call: &Call, guest: &Guest) -> Call {
    let params = Properties::from_iter([("vmid", guest.vmid.to_string()), ("restart", "1".to_owned())]);
    Call::internal(&call.simulator, guest.host, guest.kind, params)
}

fn sid(guest: &Guest) -> String {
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
        row[key] = value.parse::<u64>().ok().filter(|_| key != "comment").map_or(value.into(), Value::from);
    }
    row
}
