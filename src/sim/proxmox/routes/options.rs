//! The calls on the cluster's options.

use super::Permission::{On, User};
use super::{Route, bandwidth_limits, route};
use crate::sim::proxmox::api::options;
use crate::sim::proxmox::schema::{boolean, choice, format, integer, pattern, properties, table, text};

const TAGS: &str = "(?i)[a-z0-9_][a-z0-9_+.-]*(;[a-z0-9_][a-z0-9_+.-]*)*";
const COLOURS: &str = "(?i)([a-z0-9_][a-z0-9_+.-]*(:[0-9a-f]{6}){1,2}(;|$))+";
const KEYBOARDS: &str =
    "de de-ch da en-gb en-us es fi fr fr-be fr-ca fr-ch hu is it ja lt mk nl no pl pt pt-br sv sl tr";

pub fn all() -> Vec<Route> {
    let migration =
        table! { "type" => choice("secure insecure").default_key().required(), "network" => format("CIDR") };
    let tag_style = table! {
        "case-sensitive" => boolean(),
        "color-map" => pattern(COLOURS),
        "ordering" => choice("config alphabetical"),
        "shape" => choice("full circle dense none"),
    };
    let tag_access = table! { "user-allow" => choice("none list existing free"), "user-allow-list" => pattern(TAGS) };
    let settings = table! {
        "bwlimit" => bandwidth_limits(),
        "console" => choice("applet vv html5 xtermjs"),
        "delete" => format("pve-configid-list"),
        "description" => text().max_length(65536),
        "email_from" => format("email-opt"),
        "ha" => properties(table! { "shutdown_policy" => choice("freeze failover conditional migrate").required() }),
        "http_proxy" => pattern("http://.*"),
        "keyboard" => choice(KEYBOARDS),
        "mac_prefix" => format("mac-prefix"),
        "max_workers" => integer().min(1),
        "migration" => properties(migration),
        "next-id" => properties(table! { "lower upper" => integer() }),
        "registered-tags" => pattern(TAGS),
        "tag-style" => properties(tag_style),
        "user-tag-access" => properties(tag_access),
    };
    vec![
        route("GET /cluster/options", User, options::read, table! {}),
        route("PUT /cluster/options", On("/", "Sys.Modify"), options::update, settings),
    ]
}
