//! The calls on the firewalls of the cluster and of its guests.

use super::Permission::{self, On, User};
use super::{Route, on_guest, route};
use crate::sim::proxmox::call::reply;
use crate::sim::proxmox::firewall::{self, addresses, groups, rules};
use crate::sim::proxmox::schema::{Rule, Table, boolean, choice, format, integer, pattern, properties, table, text};
use serde_json::json;

const LOG_LEVELS: &str = "emerg alert crit err warning notice info debug nolog";

fn name(longest: usize) -> Rule {
    pattern(r"[A-Za-z][A-Za-z0-9\-_]+").min_length(2).max_length(longest)
}

fn guarded(table: Table) -> Table {
    table.with("digest", text().max_length(64))
}

/// Where a firewall is, and what it takes to read and to write it.
struct Place {
    path: String,
    to_read: Permission,
    to_write: Permission,
}

impl Place {
    fn route(&self, call: &str, handler: super::Handler, parameters: Table) -> Route {
        let (method, path) = call.split_once(' ').unwrap_or_default();
        let permission = if method == "GET" { self.to_read } else { self.to_write };
        route(&format!("{method} {}/{path}", self.path), permission, handler, parameters)
    }
}

pub fn of_guest(guest: &str) -> Vec<Route> {
    let place = Place {
        path: format!("{guest}/firewall"),
        to_read: on_guest("VM.Audit"),
        to_write: on_guest("VM.Config.Network"),
    };
    let options = table! {
        "dhcp enable ipfilter macfilter ndp radv" => boolean(),
        "log_level_in log_level_out" => choice(LOG_LEVELS),
    };
    common(&place, options)
}

pub fn of_cluster() -> Vec<Route> {
    let place =
        Place { path: "/cluster/firewall".to_owned(), to_read: On("/", "Sys.Audit"), to_write: On("/", "Sys.Modify") };
    let rate_limit = table! {
        "enable" => boolean().default_key().required(),
        "burst" => integer().min(0),
        "rate" => pattern("[1-9][0-9]*/(second|minute|hour|day)"),
    };
    let options = table! {
        "ebtables" => boolean(),
        "enable" => integer().min(0),
        "log_ratelimit" => properties(rate_limit),
        "policy_forward" => choice("ACCEPT DROP"),
    };
    let group = table! { "group" => name(18).required() };
    let new_group = guarded(group.clone()).with("comment", text()).with("rename", name(18));
    let mut routes = common(&place, options);
    routes.extend(of_rules(&place, "groups/{group}", &group));
    routes.extend([
        route("GET /cluster/firewall/groups", User, groups::list, table! {}),
        // A host's own rules cannot be set here, so it never has any.
        route("GET /nodes/{node}/firewall/rules", On("/nodes/{node}", "Sys.Audit"), |_, _| reply(json!([])), table! {}),
        place.route("POST groups", groups::create, new_group),
        place.route("DELETE groups/{group}", groups::delete, group),
    ]);
    routes
}

fn common(place: &Place, options: Table) -> Vec<Route> {
    let options = guarded(options).and(&table! {
        "policy_in policy_out" => choice("ACCEPT REJECT DROP"),
        "delete" => format("pve-configid-list"),
    });
    let named = || table! { "name" => name(64).required() };
    let alias = || named().with("cidr", format("IPorCIDR").required()).with("comment", text());
    let set = guarded(named()).with("comment", text()).with("rename", name(64));
    let address = || named().with("cidr", format("IPorCIDRorAlias").required());
    let entry = || address().with("comment", text()).with("nomatch", boolean());
    let mut routes = of_rules(place, "rules", &table! {});
    routes.extend([
        place.route("GET options", firewall::options, table! {}),
        place.route("PUT options", firewall::set_options, options),
        place.route("GET aliases", addresses::aliases, table! {}),
        place.route("POST aliases", addresses::create_alias, alias()),
        place.route("GET aliases/{name}", addresses::read_alias, named()),
        place.route("PUT aliases/{name}", addresses::update_alias, guarded(alias()).with("rename", name(64))),
        place.route("DELETE aliases/{name}", addresses::delete_alias, guarded(named())),
        place.route("GET ipset", addresses::sets, table! {}),
        place.route("POST ipset", addresses::create_set, set),
        place.route("DELETE ipset/{name}", addresses::delete_set, named().with("force", boolean())),
        place.route("GET ipset/{name}", addresses::entries, named()),
        place.route("POST ipset/{name}", addresses::create_entry, entry()),
        place.route("GET ipset/{name}/{cidr}", addresses::read_entry, address()),
        place.route("PUT ipset/{name}/{cidr}", addresses::update_entry, guarded(entry())),
        place.route("DELETE ipset/{name}/{cidr}", addresses::delete_entry, guarded(address())),
    ]);
    routes
}

/// `owner` has the parameters in the path of the list.
fn of_rules(place: &Place, list: &str, owner: &Table) -> Vec<Route> {
    let direction = || choice("in out forward group");
    let position = || owner.clone().with("pos", integer().min(0));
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
    let new = rule.clone().with("action", name(20).required()).with("type", direction().required());
    let changes = rule.with("moveto", integer().min(0)).with("delete", format("pve-configid-list"));
    vec![
        place.route(&format!("GET {list}"), rules::list, owner.clone()),
        place.route(&format!("POST {list}"), rules::create, new),
        place.route(&format!("GET {list}/{{pos}}"), rules::get, position()),
        place.route(&format!("PUT {list}/{{pos}}"), rules::update, changes),
        place.route(&format!("DELETE {list}/{{pos}}"), rules::delete, guarded(position())),
    ]
}
