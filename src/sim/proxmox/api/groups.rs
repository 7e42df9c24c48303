//! `/access/groups`. A group's members are set on the users.

use serde_json::json;

use crate::sim::proxmox::acl::Holder;
use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{Outcome, ensure, failure};
use crate::sim::proxmox::properties::Properties;
use crate::sim::proxmox::sections::{settle, write};
use crate::sim::proxmox::site::Site;

pub fn list(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let mut rows = Vec::new();
    for (id, group) in &site.accounts.acl.groups {
        if site.require(&call.caller, &format!("/access/groups/{id}"), "User.Modify|Sys.Audit|Group.Allocate").is_ok() {
            let mut row = json!(group);
            row["groupid"] = json!(id);
            row["users"] = site.accounts.members_of(id).join(",").into();
            rows.push(row);
        }
    }
    reply(rows)
}

pub fn read(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let mut row = json!(existing(site, call)?);
    row["members"] = site.accounts.members_of(call.params.text("groupid")).into();
    reply(row)
}

pub fn create(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let id = call.params.text("groupid");
    write(site, "create group failed: ", |site| {
        ensure!(!site.accounts.acl.groups.contains_key(id), "group '{id}' already exists");
        store(site, call, Properties::default());
        Ok(())
    })
}

pub fn update(site: &mut Site, call: &Call) -> Outcome<Reply> {
    write(site, "update group failed: ", |site| {
        let group = existing(site, call)?.clone();
        store(site, call, group);
        Ok(())
    })
}

pub fn delete(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let id = call.params.text("groupid");
    write(site, "delete group failed: ", |site| {
        existing(site, call)?;
        let accounts = &mut site.accounts;
        accounts.acl.groups.remove(id);
        accounts.acl.grants.retain(|grant, _| grant.holder != Holder::Group || grant.ugid != id);
        for user in accounts.users.values_mut() {
            user.groups.remove(id);
        }
        Ok(())
    })
}

fn store(site: &mut Site, call: &Call, mut group: Properties) {
    group.0.extend(call.params.filtered(|key| key == "comment").0);
    settle(&mut group);
    site.accounts.acl.groups.insert(call.params.text("groupid").to_owned(), group);
}

fn existing<'a>(site: &'a Site, call: &Call) -> Outcome<&'a Properties> {
    let id = call.params.text("groupid");
    site.accounts.acl.groups.get(id).ok_or_else(|| failure!("group '{id}' does not exist"))
}
