//! `/access/users`.

use serde_json::{Value, json};

use super::tokens;
use crate::sim::proxmox::access::ROOT;
use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{ApiError, Outcome, ensure, failure};
use crate::sim::proxmox::properties::{among, split_list};
use crate::sim::proxmox::sections::{settle, typed, write};
use crate::sim::proxmox::site::Site;
use crate::sim::proxmox::users::User;

const SETTINGS: &str = "comment email enable expire firstname keys lastname";
const NUMERIC: &str = "enable expire";
const REALMS: &str = "pam pve";
const TO_READ: &str = "User.Modify|Sys.Audit";

/// Groups and tokens come only with `full`, and the groups then as one string.
pub fn list(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let mut rows = Vec::new();
    for (id, user) in &site.accounts.users {
        let is_visible = *id == call.caller.id || manages(site, call, user, TO_READ);
        let is_wanted = call.params.get("enabled").is_none_or(|enabled| enabled == user.settings.text("enable"));
        if !is_visible || !is_wanted {
            continue;
        }
        let mut row = typed(&user.settings, NUMERIC);
        row["userid"] = json!(id);
        if among(realm_of(id), REALMS) {
            row["realm-type"] = realm_of(id).into();
        }
        if call.params.flag("full") {
            let tokens = tokens::rows(site, id);
            row["groups"] = user.group_list().into();
            row["tokens"] = if tokens.is_empty() { Value::Null } else { tokens.into() };
        }
        rows.push(row);
    }
    reply(rows)
}

pub fn read(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let user = managed(site, call, TO_READ)?;
    let tokens: Vec<_> =
        site.accounts.tokens_of(call.params.text("userid")).map(|(name, token)| (name, tokens::row(token))).collect();
    let mut row = typed(&user.settings, NUMERIC);
    row["groups"] = json!(user.groups);
    row["tokens"] = if tokens.is_empty() { Value::Null } else { tokens.into_iter().collect() };
    reply(row)
}

/// The realm need not exist, unless it is to keep a password.
pub fn create(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let id = call.params.text("userid");
    require_realm(site, call)?;
    require_sent_groups(site, call)?;
    write(site, "create user failed: ", |site| {
        ensure!(!site.accounts.has_user(id), "user '{id}' already exists");
        let password = call.params.get("password").map(str::to_owned);
        if password.is_some() {
            let (name, realm) = id.rsplit_once('@').unwrap_or_default();
            ensure!(among(realm, REALMS), "auth domain '{realm}' does not exist");
            // The hosts have no system account but root's.
            ensure!(realm != "pam", "change password failed: user '{name}' does not exist");
        }
        store(site, call, User { password, ..User::default() })
    })
}

pub fn update(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let user = managed(site, call, "User.Modify")?.clone();
    require_sent_groups(site, call)?;
    write(site, "update user failed: ", |site| store(site, call, user))
}

/// Root can be deleted too, and is back at once with nothing set.
pub fn delete(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let id = call.params.text("userid");
    require_realm(site, call)?;
    managed(site, call, "User.Modify")?;
    site.require_quorum()?;
    site.accounts.remove_user(id);
    if id == ROOT {
        site.accounts.users.entry(ROOT.to_owned()).or_default().settings.remove("expire");
    }
    Ok(Reply::nothing())
}

fn store(site: &mut Site, call: &Call, mut user: User) -> Outcome {
    if call.params.has("groups") && !call.params.flag("append") {
        user.groups.clear();
    }
    for group in split_list(call.params.text("groups")) {
        ensure!(site.accounts.acl.groups.contains_key(group), "no such group '{group}'");
        user.groups.insert(group.to_owned());
    }
    user.settings.0.extend(call.params.filtered(|key| among(key, SETTINGS)).0);
    settle(&mut user.settings);
    site.accounts.users.insert(call.params.text("userid").to_owned(), user);
    Ok(())
}

fn realm_of(user: &str) -> &str {
    user.rsplit('@').next().unwrap_or_default()
}

fn require_realm(site: &Site, call: &Call) -> Outcome {
    let realm = realm_of(call.params.text("userid"));
    site.require(&call.caller, &format!("/access/realm/{realm}"), "Realm.AllocateUser")
}

/// Who may not manage all users must name groups, and only such as they may manage.
fn require_sent_groups(site: &Site, call: &Call) -> Outcome {
    let on_all = site.require(&call.caller, "/access/groups", "User.Modify");
    if on_all.is_ok() || call.params.text("groups").is_empty() {
        return on_all;
    }
    split_list(call.params.text("groups"))
        .try_for_each(|group| site.require(&call.caller, &format!("/access/groups/{group}"), "User.Modify"))
}

/// A right on a group reaches its members.
fn manages(site: &Site, call: &Call, user: &User, privileges: &str) -> bool {
    let holds = |path: &str| site.require(&call.caller, path, privileges).is_ok();
    holds("/access/groups") || user.groups.iter().any(|group| holds(&format!("/access/groups/{group}")))
}

/// The user that the call names, if the caller has one of the privileges over it.
pub fn managed<'a>(site: &'a Site, call: &Call, privileges: &str) -> Outcome<&'a User> {
    let id = call.params.text("userid");
    let user = site.accounts.users.get(id).ok_or_else(|| failure!("no such user ('{id}')"))?;
    if !manages(site, call, user, privileges) {
        return Err(ApiError::forbidden_without_reason());
    }
    Ok(user)
}
