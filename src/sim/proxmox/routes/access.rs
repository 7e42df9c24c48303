//! The calls on the access control list, roles, users, tokens and groups.

use super::Permission::{On, User};
use super::{Route, route};
use crate::sim::proxmox::api::{acl, groups, tokens, users};
use crate::sim::proxmox::schema::{Table, boolean, format, integer, pattern, table, text};

pub fn all() -> Vec<Route> {
    [of_acl(), of_users(), of_tokens(), of_groups()].into_iter().flatten().collect()
}

fn of_acl() -> Vec<Route> {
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
    let on_roles = || On("/access", "Sys.Modify");
    vec![
        route("GET /access/acl", User, acl::list, table! {}),
        route("PUT /access/acl", User, acl::update, entry),
        route("GET /access/roles", User, acl::list_roles, table! {}),
        route("POST /access/roles", on_roles(), acl::create_role, new_role()),
        route("GET /access/roles/{roleid}", User, acl::read_role, role()),
        route("PUT /access/roles/{roleid}", on_roles(), acl::update_role, changed_role),
        route("DELETE /access/roles/{roleid}", on_roles(), acl::delete_role, role()),
    ]
}

fn user() -> Table {
    table! { "userid" => format("pve-userid").max_length(64).required() }
}

fn of_users() -> Vec<Route> {
    let settings = user().and(&table! {
        "comment" => text().max_length(2048),
        "email" => format("email-opt").max_length(254),
        "enable" => boolean(),
        "expire" => integer().min(0),
        "firstname lastname" => text().max_length(1024),
        "groups" => format("pve-groupid-list"),
        "keys" => pattern("[0-9a-zA-Z!=]*"),
    });
    let new = settings.clone().with("password", text().min_length(8).max_length(64));
    let changes = settings.with("append", boolean().requires("groups"));
    vec![
        route("GET /access/users", User, users::list, table! { "enabled full" => boolean() }),
        route("POST /access/users", User, users::create, new),
        route("GET /access/users/{userid}", User, users::read, user()),
        route("PUT /access/users/{userid}", User, users::update, changes),
        route("DELETE /access/users/{userid}", User, users::delete, user()),
    ]
}

fn of_tokens() -> Vec<Route> {
    let token = || user().with("tokenid", pattern("[A-Za-z][A-Za-z0-9._-]+").required());
    let settings = token().and(&table! { "comment" => text(), "expire" => integer().min(0), "privsep" => boolean() });
    let changes = settings.clone().and(&table! {
        "delete" => format("pve-configid-list").only_in(9),
        "regenerate" => boolean().only_in(9),
    });
    vec![
        route("GET /access/users/{userid}/token", User, tokens::list, user()),
        route("GET /access/users/{userid}/token/{tokenid}", User, tokens::read, token()),
        route("POST /access/users/{userid}/token/{tokenid}", User, tokens::create, settings),
        route("PUT /access/users/{userid}/token/{tokenid}", User, tokens::update, changes),
        route("DELETE /access/users/{userid}/token/{tokenid}", User, tokens::delete, token()),
    ]
}

fn of_groups() -> Vec<Route> {
    let group = || table! { "groupid" => format("pve-groupid").required() };
    let settings = || group().with("comment", text());
    let manage = || On("/access/groups", "Group.Allocate");
    vec![
        route("GET /access/groups", User, groups::list, table! {}),
        route("POST /access/groups", manage(), groups::create, settings()),
        route("GET /access/groups/{groupid}", On("/access/groups", "Sys.Audit|Group.Allocate"), groups::read, group()),
        route("PUT /access/groups/{groupid}", manage(), groups::update, settings()),
        route("DELETE /access/groups/{groupid}", manage(), groups::delete, group()),
    ]
}
