//! Versions, hosts and the cluster-wide list of resources.

use serde::Serialize;
use serde_json::{Value, json};

use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{Outcome, ensure_parameter};
use crate::sim::proxmox::guest::{Guest, Kind};
use crate::sim::proxmox::properties::GIB;
use crate::sim::proxmox::site::{HostName, Site};
use crate::sim::proxmox::statistics::Sample;
use crate::sim::proxmox::storage::{LOCAL, Storage};

const HOST_CPUS: u32 = 16;
const HOST_OWN_MEMORY: u64 = 2 * GIB;

#[derive(Serialize)]
pub struct GuestRow<'a> {
    id: String,
    #[serde(rename = "type")]
    kind: Kind,
    vmid: u32,
    node: HostName,
    #[serde(skip_serializing_if = "Option::is_none")]
    tags: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lock: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pool: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hastate: Option<&'a str>,
    /// Only without a sample, which has its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<&'static str>,
    #[serde(flatten)]
    sample: Option<&'a Sample>,
}

impl GuestRow<'_> {
    /// The row as a pool lists it.
    pub fn brief(self) -> Self {
        Self { tags: None, lock: None, pool: None, hastate: None, ..self }
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum Resource<'a> {
    Guest(GuestRow<'a>),
    Other(Value),
}

fn release(call: &Call) -> (&'static str, &'static str) {
    if call.version() == 8 { ("8.4", "8.4.21") } else { ("9.2", "9.2.11") }
}

pub fn version(_: &mut Site, call: &Call) -> Outcome<Reply> {
    let (release, version) = release(call);
    reply(json!({"version": version, "release": release, "repoid": "0000000000000000"}))
}

pub fn nodes(site: &mut Site, call: &Call) -> Outcome<Reply> {
    reply(node_rows(site, call))
}

pub fn node_status(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let total = site.hosts[call.host].memory;
    let used = used_memory(site, call.host);
    reply(json!({
        "pveversion": format!("pve-manager/{}/0000000000000000", release(call).1),
        "cpuinfo": {"cpus": HOST_CPUS, "cores": HOST_CPUS, "sockets": 1, "model": "Simulated CPU"},
        "memory": {"total": total, "used": used, "free": total - used},
        "cpu": 0,
        "uptime": 3600,
    }))
}

pub fn certificates(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let identity = &site.hosts[call.host].identity;
    reply(json!([{"filename": "pve-ssl.pem", "fingerprint": identity.fingerprint, "pem": identity.pem}]))
}

pub fn resources(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let wanted = |kind: &str| call.params.get("type").is_none_or(|only| only == kind);
    let mut rows = Vec::new();
    if wanted("vm") {
        let visible = site.guests.values().filter(|guest| may_see(site, call, guest));
        rows.extend(visible.map(|guest| Resource::Guest(guest_row(site, call, guest))));
    }
    if wanted("node") {
        rows.extend(node_rows(site, call).into_iter().map(Resource::Other));
    }
    if wanted("storage") {
        rows.extend(storage_rows(site, call).into_iter().map(Resource::Other));
    }
    reply(rows)
}

pub fn next_id(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let is_free = |vmid: &u32| !site.guests.contains_key(vmid);
    let vmid = call.params.number("vmid").or_else(|| (100..1_000_000).find(is_free)).unwrap_or_default();
    ensure_parameter!(is_free(&vmid), "vmid", "VM {vmid} already exists");
    reply(vmid.to_string())
}

pub fn may_see(site: &Site, call: &Call, guest: &Guest) -> bool {
    site.allows(&call.caller, &format!("/vms/{}", guest.vmid), "VM.Audit")
}

pub fn guest_row<'a>(site: &'a Site, call: &Call, guest: &'a Guest) -> GuestRow<'a> {
    let sample = site.sample_of(guest);
    GuestRow {
        id: format!("{}/{}", guest.kind.pick("qemu", "lxc"), guest.vmid),
        kind: guest.kind,
        vmid: guest.vmid,
        node: guest.host,
        tags: guest.config.get("tags"),
        lock: guest.config.get("lock"),
        pool: guest.pool.as_deref().filter(|pool| site.allows(&call.caller, &format!("/pool/{pool}"), "Pool.Audit")),
        hastate: site.listed_ha_state(guest),
        status: sample.is_none().then_some("unknown"),
        sample,
    }
}

fn used_memory(site: &Site, host: HostName) -> u64 {
    let running = site.guests.values().filter(|guest| guest.running && guest.host == host);
    running.fold(HOST_OWN_MEMORY, |sum, guest| sum.saturating_add(guest.memory())).min(site.hosts[host].memory)
}

fn node_rows(site: &Site, call: &Call) -> Vec<Value> {
    let row = |name: &str| {
        let mut row = json!({"id": format!("node/{name}"), "type": "node", "node": name, "status": "offline"});
        let Some((name, host)) = site.hosts.get_key_value(name) else { return row };
        row["ssl_fingerprint"] = json!(host.identity.fingerprint);
        if site.is_online(name, call.host) {
            row["status"] = json!("online");
            if site.allows(&call.caller, &format!("/nodes/{name}"), "Sys.Audit") {
                row["maxmem"] = json!(host.memory);
                row["mem"] = json!(used_memory(site, name));
                row["maxdisk"] = json!(LOCAL.capacity);
                row["disk"] = json!(site.used_space(LOCAL, name));
                row["maxcpu"] = json!(HOST_CPUS);
                row["cpu"] = json!(0);
                row["uptime"] = json!(3600);
            }
        }
        row
    };
    match &site.membership {
        Some(cluster) => cluster.members.keys().map(|name| row(name)).collect(),
        None => vec![row(call.host)],
    }
}

fn storage_rows(site: &Site, call: &Call) -> Vec<Value> {
    let mut rows = Vec::new();
    for storage in site.all_storages() {
        if site.require_on_storage(&call.caller, storage.id, "Datastore.Audit").is_ok() {
            let hosts = site.hosts.keys().filter(|host| site.storage_on(storage.id, host).is_ok());
            rows.extend(hosts.map(|host| storage_row(site, storage, host)));
        }
    }
    rows
}

pub fn storage_row(site: &Site, storage: &Storage, host: HostName) -> Value {
    let is_known = site.hosts[host].is_up() && site.definition(storage.id).is_ok_and(|it| it.is_sampled);
    let mut row = json!({
        "id": format!("storage/{host}/{}", storage.id),
        "type": "storage",
        "storage": storage.id,
        "node": host,
        "plugintype": storage.plugin,
        "content": storage.content,
        "shared": u8::from(storage.shared),
        "status": if is_known { "available" } else { "unknown" },
    });
    if is_known {
        row["maxdisk"] = storage.capacity.into();
        row["disk"] = site.used_space(storage, host).into();
    }
    row
}
