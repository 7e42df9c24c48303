//! The calls on HA resources, groups and rules.

use super::Permission::{self, On};
use super::{Route, editing_section, route};
use crate::sim::proxmox::api::{ha, ha_groups, ha_rules};
use crate::sim::proxmox::schema::{boolean, choice, format, integer, table, text};

const AUDIT: Permission = On("/", "Sys.Audit");
const MANAGE: Permission = On("/", "Sys.Console");

pub fn all(version: u8) -> Vec<Route> {
    let mut routes = of_resources();
    routes.extend(of_groups(version));
    if version > 8 {
        routes.extend(of_rules());
    }
    routes
}

fn of_resources() -> Vec<Route> {
    let settings = table! {
        "comment" => text().max_length(4096),
        "failback" => boolean().only_in(9),
        "group" => format("pve-configid"),
        "max_relocate max_restart" => integer().min(0),
        "state" => choice("started stopped enabled disabled ignored"),
    };
    let typed = table! { "type" => choice("ct vm") };
    let new = settings.clone().and(&typed).with("sid", format("pve-ha-resource-or-vm-id").required());
    let destination = || table! { "node" => format("pve-node").required() };
    vec![
        route("GET /cluster/ha/status/current", AUDIT, ha::status, table! {}),
        route("GET /cluster/ha/resources", AUDIT, ha::list, typed),
        route("POST /cluster/ha/resources", MANAGE, ha::create, new),
        route("GET /cluster/ha/resources/{sid}", AUDIT, ha::read, table! {}),
        route("PUT /cluster/ha/resources/{sid}", MANAGE, ha::update, settings.and(&editing_section())),
        route("DELETE /cluster/ha/resources/{sid}", MANAGE, ha::delete, table! { "purge" => boolean().only_in(9) }),
        route("POST /cluster/ha/resources/{sid}/migrate", MANAGE, ha::relocate, destination()),
        route("POST /cluster/ha/resources/{sid}/relocate", MANAGE, ha::relocate, destination()),
    ]
}

fn of_groups(version: u8) -> Vec<Route> {
    let nodes = format(if version == 8 { "pve-ha-group-node-list" } else { "pve-ha-node-list" });
    let named = || table! { "group" => format("pve-configid").required() };
    let settings = named().and(&table! {
        "comment" => text().max_length(4096),
        "nodes" => nodes.clone(),
        "nofailback restricted" => boolean(),
    });
    let new = settings.clone().with("nodes", nodes.required()).with("type", choice("group"));
    vec![
        route("GET /cluster/ha/groups", AUDIT, ha_groups::list, table! {}),
        route("POST /cluster/ha/groups", MANAGE, ha_groups::create, new),
        route("GET /cluster/ha/groups/{group}", AUDIT, ha_groups::read, named()),
        route("PUT /cluster/ha/groups/{group}", MANAGE, ha_groups::update, settings.and(&editing_section())),
        route("DELETE /cluster/ha/groups/{group}", MANAGE, ha_groups::delete, named()),
    ]
}

fn of_rules() -> Vec<Route> {
    let kind = || choice("node-affinity resource-affinity");
    let named = || table! { "rule" => format("pve-configid").required() };
    let settings = named().and(&table! {
        "type" => kind().required(),
        "affinity" => choice("positive negative"),
        "comment" => text().max_length(4096),
        "disable strict" => boolean(),
        "nodes" => format("pve-ha-node-list"),
        "resources" => format("pve-ha-resource-id-list"),
    });
    let new = settings.clone().with("resources", format("pve-ha-resource-id-list").required());
    vec![
        route("GET /cluster/ha/rules", AUDIT, ha_rules::list, table! { "type" => kind(), "resource" => text() }),
        route("POST /cluster/ha/rules", MANAGE, ha_rules::create, new),
        route("GET /cluster/ha/rules/{rule}", AUDIT, ha_rules::read, named()),
        route("PUT /cluster/ha/rules/{rule}", MANAGE, ha_rules::update, settings.and(&editing_section())),
        route("DELETE /cluster/ha/rules/{rule}", MANAGE, ha_rules::delete, named()),
    ]
}
