//! The access control list, and the roles that it gives out.

use serde_json::{Value, json};

use crate::sim::proxmox::access::{Privileges, ROOT, all_privileges};
use crate::sim::proxmox::acl::{Grant, Holder, NO_ACCESS, is_built_in};
use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{ApiError, Outcome, ensure, ensure_parameter, failure};
use crate::sim::proxmox::properties::split_list;
use crate::sim::proxmox::schema::Pattern;
use crate::sim::proxmox::site::Site;

static ACL_PATH: Pattern = Pattern::new(concat!(
    r"/|/access(/(groups|realm)(/[\w.-]+)?)?|/(nodes|storage)(/[\w.-]+)?|/pool(/[\w.-]+){0,3}|/mapping(/[\w.-]+){0,2}",
    r"|/vms(/[1-9][0-9]{2,})?|/sdn(/(controllers|dns|fabrics|ipams)(/[\w-]+)?)?",
    r"|/sdn/zones(/[\w.-]+(/[\w.-]+(/[1-9][0-9]{0,3})?)?)?",
));

/// Who may allocate an object may also give out rights on it.
pub fn require_delegation(site: &Site, call: &Call, path: &str) -> Outcome {
    let privileges = match path.split('/').collect::<Vec<_>>()[..] {
        ["", "vms", _, ..] => "Permissions.Modify|VM.Allocate",
        ["", "storage", _, ..] => "Permissions.Modify|Datastore.Allocate",
        ["", "pool", _, ..] => "Permissions.Modify|Pool.Allocate",
        _ => "Permissions.Modify",
    };
    site.require(&call.caller, path, privileges)
}

/// Silently leaves out the entries that the caller could not change, unless it may audit `/access`.
pub fn list(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let sees_all = site.allows(&call.caller, "/access", "Sys.Audit");
    let mut rows = Vec::new();
    for (grant, propagates) in &site.accounts.acl.grants {
        if sees_all || require_delegation(site, call, &grant.path).is_ok() {
            let mut row = json!(grant);
            row["propagate"] = u8::from(*propagates).into();
            rows.push(row);
        }
    }
    reply(rows)
}

pub fn update(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let params = &call.params;
    let parts: Vec<_> = params.text("path").split('/').filter(|part| !part.is_empty()).collect();
    let path = format!("/{}", parts.join("/"));
    require_delegation(site, call, &path)?;
    let kinds = [("users", Holder::User), ("groups", Holder::Group), ("tokens", Holder::Token)];
    let holders: Vec<_> =
        kinds.iter().flat_map(|(key, holder)| split_list(params.text(key)).map(|ugid| (*holder, ugid))).collect();
    ensure_parameter!(!holders.is_empty(), "users", "either 'users', 'groups' or 'tokens' is required.");
    ensure_parameter!(params.flag("delete") || ACL_PATH.matches(&path), "path", "invalid ACL path '{path}'");
    site.require_quorum()?;

    let mut grants = Vec::new();
    for role in split_list(params.text("roles")) {
        check_role(site, call, &path, role)?;
        for (holder, ugid) in holders.iter().copied() {
            let (label, exists) = match holder {
                Holder::User => ("user", site.accounts.has_user(ugid)),
                Holder::Group => ("group", site.accounts.acl.groups.contains_key(ugid)),
                Holder::Token => ("token", site.accounts.has_token(ugid)),
            };
            ensure!(exists, "ACL update failed: {label} '{ugid}' does not exist");
            grants.push(Grant { path: path.clone(), holder, ugid: ugid.to_owned(), roleid: role.to_owned() });
        }
    }
    for grant in grants.into_iter().filter(|grant| grant.ugid != ROOT) {
        if params.flag("delete") {
            site.accounts.acl.grants.remove(&grant);
        } else {
            site.accounts.acl.grants.insert(grant, params.get("propagate") != Some("0"));
        }
    }
    Ok(Reply::nothing())
}

/// Without `Permissions.Modify`, callers can pass on only what they have.
fn check_role(site: &Site, call: &Call, path: &str, role: &str) -> Outcome {
    let privileges = named_role(site, role).map_err(|error| error.prefixed("ACL update failed: "))?;
    let holds = |privilege: &str| site.allows(&call.caller, path, privilege);
    let verb = if call.params.flag("delete") { "remove" } else { "add" };
    ensure_parameter!(
        holds("Permissions.Modify") || role != NO_ACCESS && privileges.iter().all(|privilege| holds(privilege)),
        "role",
        "Cannot {verb} role '{role}' - requires 'Permissions.Modify' or superset of privileges."
    );
    Ok(())
}

fn named_role<'a>(site: &'a Site, role: &str) -> Outcome<&'a Privileges> {
    site.accounts.acl.roles.get(role).ok_or_else(|| failure!("role '{role}' does not exist"))
}

fn sent_privileges(call: &Call) -> Outcome<Privileges> {
    let known = all_privileges(call.version());
    let unknown = |name| ApiError::parameter("privs", format!("invalid format - invalid privilege '{name}'\n"));
    split_list(call.params.text("privs")).map(|name| known.get(name).copied().ok_or_else(|| unknown(name))).collect()
}

pub fn list_roles(site: &mut Site, _: &Call) -> Outcome<Reply> {
    let row = |(role, privileges): (&String, &Privileges)| {
        let privileges = Vec::from_iter(privileges.iter().copied()).join(",");
        json!({"roleid": role, "privs": privileges, "special": u8::from(is_built_in(role))})
    };
    reply(site.accounts.acl.roles.iter().map(row).collect::<Value>())
}

pub fn read_role(site: &mut Site, call: &Call) -> Outcome<Reply> {
    reply(named_role(site, call.params.text("roleid"))?.iter().map(|privilege| (*privilege, 1)).collect::<Value>())
}

pub fn create_role(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let role = call.params.text("roleid");
    let privileges = sent_privileges(call)?;
    ensure_parameter!(
        !role.to_uppercase().starts_with("PVE"),
        "roleid",
        "cannot use role ID starting with the (case-insensitive) 'PVE' namespace"
    );
    site.require_quorum()?;
    ensure!(named_role(site, role).is_err(), "create role failed: role '{role}' already exists");
    site.accounts.acl.roles.insert(role.to_owned(), privileges);
    Ok(Reply::nothing())
}

pub fn update_role(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let role = call.params.text("roleid");
    let mut privileges = sent_privileges(call)?;
    ensure!(!is_built_in(role), "auto-generated role '{role}' cannot be modified");
    site.require_quorum()?;
    let former = named_role(site, role).map_err(|error| error.prefixed("update role failed: "))?;
    if call.params.flag("append") {
        privileges.extend(former);
    }
    site.accounts.acl.roles.insert(role.to_owned(), privileges);
    Ok(Reply::nothing())
}

pub fn delete_role(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let role = call.params.text("roleid");
    ensure!(!is_built_in(role), "auto-generated role '{role}' cannot be deleted");
    site.require_quorum()?;
    named_role(site, role).map_err(|error| error.prefixed("delete role failed: "))?;
    site.accounts.acl.roles.remove(role);
    site.accounts.acl.grants.retain(|grant, _| grant.roleid != role);
    Ok(Reply::nothing())
}
