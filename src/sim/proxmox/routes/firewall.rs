//! The calls on a guest's firewall.

use super::{Route, on_guest, route};
use crate::sim::proxmox::firewall::{self, addresses, rules};
use crate::sim::proxmox::schema::{Rule, Table, boolean, choice, format, integer, pattern, table, text};

const LOG_LEVELS: &str = "emerg alert crit err warning notice info debug nolog";

fn name(longest: usize) -> Rule {
    pattern(r"[A-Za-z][A-Za-z0-9\-_]+").min_length(2).max_length(longest)
}

fn guarded(table: Table) -> Table {
    table.with("digest", text().max_length(64))
}

pub fn of(guest: &str) -> Vec<Route> {
    let get = |path: &str, handler, table| {
        route(&format!("GET {guest}/firewall/{path}"), on_guest("VM.Audit"), handler, table)
    };
    let write = |method: &str, path: &str, handler, table| {
        route(&format!("{method} {guest}/firewall/{path}"), on_guest("VM.Config.Network"), handler, table)
    };
    let options = table! {
        "dhcp enable ipfilter macfilter ndp radv" => boolean(),
        "log_level_in log_level_out" => choice(LOG_LEVELS),
        "policy_in policy_out" => choice("ACCEPT REJECT DROP"),
        "delete" => format("pve-configid-list"),
    };
    let direction = || choice("in out forward group");
    let position = || table! { "pos" => integer().min(0) };
    let rule = guarded(position()).and(&table! {
        "action" => name(20),
        "type" => direction(),
        "comment" => text(),
        "source dest" => format("pve-fw-addr-spec").max_length(512),
        "dport" => format("pve-fw-dport-spec"),
        "sport" => format("pve-fw-sport-spec"),
        "proto" => format("pve-fw-protocol-spec"),
        "icmp-type" => format("pve-fw-icmp-type-spec"),
        "enable" => integer().min(0),
        "iface" => format("pve-iface").min_length(2).max_length(20),
        "log" => choice(LOG_LEVELS),
        "macro" => text().max_length(128),
    });
    let new_rule = rule.clone().with("action", name(20).required()).with("type", direction().required());
    let changed_rule = rule.with("moveto", integer().min(0)).with("delete", format("pve-configid-list"));
    let named = || table! { "name" => name(64).required() };
    let alias = || named().with("cidr", format("IPorCIDR").required()).with("comment", text());
    let set = guarded(named()).with("comment", text()).with("rename", name(64));
    let address = || named().with("cidr", format("IPorCIDRorAlias").required());
    let entry = || address().with("comment", text()).with("nomatch", boolean());
    vec![
        get("options", firewall::options, table! {}),
        write("PUT", "options", firewall::set_options, guarded(options)),
        get("rules", rules::list, table! {}),
        get("rules/{pos}", rules::get, position()),
        write("POST", "rules", rules::create, new_rule),
        write("PUT", "rules/{pos}", rules::update, changed_rule),
        write("DELETE", "rules/{pos}", rules::delete, guarded(position())),
        get("aliases", addresses::aliases, table! {}),
        write("POST", "aliases", addresses::create_alias, alias()),
        write("PUT", "aliases/{name}", addresses::update_alias, guarded(alias()).with("rename", name(64))),
        write("DELETE", "aliases/{name}", addresses::delete_alias, guarded(named())),
        get("ipset", addresses::sets, table! {}),
        write("POST", "ipset", addresses::create_set, set),
        write("DELETE", "ipset/{name}", addresses::delete_set, named().with("force", boolean())),
        get("ipset/{name}", addresses::entries, named()),
        write("POST", "ipset/{name}", addresses::create_entry, entry()),
        write("PUT", "ipset/{name}/{cidr}", addresses::update_entry, guarded(entry())),
        write("DELETE", "ipset/{name}/{cidr}", addresses::delete_entry, guarded(address())),
    ]
}
