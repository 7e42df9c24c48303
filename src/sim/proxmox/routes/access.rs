//! The calls on the access control list, roles, users and groups.

use super::Permission::{On, User};
use super::{Route, route};
use crate::sim::proxmox::api::acl;
use crate::sim::proxmox::schema::{boolean, format, table, text};

pub fn all() -> Vec<Route> {
    let entry = table! {
        "path" => text().required(),
        "roles" => format("pve-roleid-list").required(),
        "users" => format("pve-userid-list"),
        "groups" => format("pve-groupid-list"),
        "tokens" => format("pve-tokenid-list"),
        "delete propagate" => boolean(),
    };
    let role = || table! { "roleid" => format("pve-roleid").required() };
    let new_role = || role().with("privs", format("pve-priv-list"));
    let changed_role = new_role().with("append", boolean().requires("privs"));
    let user = || table! { "userid" => format("pve-userid").max_length(64).required() };
    let new_user = user().with("password", text().min_length(8).max_length(64));
    let group = table! { "groupid" => format("pve-groupid").required() };
    let on_roles = || On("/access", "Sys.Modify");
    let on_users = |privileges| On("/access/groups", privileges);
    vec![
        route("GET /access/acl", User, acl::list, table! {}),
        route("PUT /access/acl", User, acl::update, entry),
        route("POST /access/roles", on_roles(), acl::create_role, new_role()),
        route("GET /access/roles/{roleid}", User, acl::read_role, role()),
        route("PUT /access/roles/{roleid}", on_roles(), acl::update_role, changed_role),
        route("DELETE /access/roles/{roleid}", on_roles(), acl::delete_role, role()),
        route("POST /access/users", on_users("User.Modify"), acl::create_user, new_user),
        route("GET /access/users/{userid}", on_users("User.Modify|Sys.Audit"), acl::read_user, user()),
        route("DELETE /access/users/{userid}", on_users("User.Modify"), acl::delete_user, user()),
        route("POST /access/groups", on_users("Group.Allocate"), acl::create_group, group),
    ]
}
