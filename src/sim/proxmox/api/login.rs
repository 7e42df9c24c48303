//! `/access`.

use serde_json::{Map, Value, json};

use crate::sim::proxmox::access::all_privileges;
use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::Outcome;
use crate::sim::proxmox::site::Site;

const STANDARD_PATHS: [&str; 8] = ["/", "/access", "/access/groups", "/nodes", "/pool", "/sdn", "/storage", "/vms"];

pub fn ticket(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let user = match (call.params.text("username"), call.params.get("realm")) {
        (name, Some(realm)) if !name.contains('@') => format!("{name}@{realm}"),
        (name, _) => name.to_owned(),
    };
    let (ticket, csrf_token) =
        site.accounts.log_in(&user, call.params.text("password"), &call.simulator.root_password)?;
    reply(json!({"username": user, "ticket": ticket, "CSRFPreventionToken": csrf_token, "cap": {}}))
}

pub fn permissions(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let caller = match call.params.get("userid") {
        Some(other) if other != call.caller.id => {
            site.require(&call.caller, "/access", "Sys.Audit")?;
            site.accounts.caller(other)
        }
        _ => call.caller.clone(),
    };
    let privileges = all_privileges(call.version());
    let held_on = |path: &str| -> Map<String, Value> {
        let held = privileges.iter().filter(|privilege| site.allows(&caller, path, privilege));
        held.map(|privilege| ((*privilege).to_owned(), u8::from(caller.propagates(path, privilege)).into())).collect()
    };
    if let Some(path) = call.params.get("path") {
        return reply(json!({path: held_on(path)}));
    }
    let pooled = site.guests.values().filter(|guest| guest.pool.is_some()).map(|guest| format!("/vms/{}", guest.vmid));
    let paths = STANDARD_PATHS
        .map(String::from)
        .into_iter()
        .chain(site.accounts.acl.grants.keys().map(|grant| grant.path.clone()))
        .chain(pooled);
    reply(
        paths
            .map(|path| (held_on(&path), path))
            .filter(|(held, _)| !held.is_empty())
            .map(|(held, path)| (path, held))
            .collect::<Value>(),
    )
}
