//! The calls on SDN zones, vnets and subnets, and those that apply them.

use super::Permission::{On, User};
use super::{Handler, Route, editing_section, route};
use crate::sim::proxmox::call::reply;
use crate::sim::proxmox::schema::{Rule, Table, array, boolean, choice, format, integer, pattern, table, text};
use crate::sim::proxmox::sdn::{apply, hosts, subnets, vnets, zones};
use serde_json::json;

pub fn all(version: u8) -> Vec<Route> {
    [of_zones(version), of_vnets(version), of_subnets(version), of_applying(version)].into_iter().flatten().collect()
}

/// Both versions take the same ids, and word their refusals differently.
fn id(version: u8, named_format: &'static str) -> Rule {
    let rule = if version == 8 {
        format(named_format)
    } else {
        pattern("[a-zA-Z][a-zA-Z0-9]*[a-zA-Z0-9]").min_length(2).max_length(8)
    };
    rule.required()
}

fn viewing(table: Table) -> Table {
    table.with("pending running", boolean())
}

fn writing(table: Table) -> Table {
    table.with("lock-token", text().only_in(9))
}

fn of_zones(version: u8) -> Vec<Route> {
    let kind = || choice("evpn faucet qinq simple vlan vxlan");
    let named = || table! { "zone" => id(version, "pve-sdn-zone-id") };
    let settings = writing(named()).and(&table! {
        "bridge dns ipam reversedns" => text(),
        "bridge-disable-mac-learning" => boolean(),
        "dhcp" => choice("dnsmasq"),
        "dnszone" => format("dns-name"),
        "mtu" => integer(),
        "nodes" => format("pve-node-list"),
        "peers" => format("ip-list"),
        "tag" => integer().min(0),
        "vlan-protocol" => choice("802.1q 802.1ad"),
        "vxlan-port" => integer().range(1, 65536),
    });
    let new = settings.clone().with("type", kind().format("pve-configid").required());
    let (audit, manage) = (On("/sdn/zones/{zone}", "SDN.Audit"), On("/sdn/zones/{zone}", "SDN.Allocate"));
    vec![
        route("GET /cluster/sdn/zones", User, zones::list, viewing(table! { "type" => kind() })),
        route("POST /cluster/sdn/zones", On("/sdn/zones", "SDN.Allocate"), zones::create, new),
        route("GET /cluster/sdn/zones/{zone}", manage, zones::read, viewing(named())),
        route("PUT /cluster/sdn/zones/{zone}", manage, zones::update, settings.and(&editing_section())),
        route("DELETE /cluster/sdn/zones/{zone}", manage, zones::delete, writing(named())),
        route("GET /nodes/{node}/sdn/zones", User, hosts::zone_statuses, table! {}),
        route("GET /nodes/{node}/sdn/zones/{zone}/content", audit, hosts::zone_content, named()),
    ]
}

fn of_vnets(version: u8) -> Vec<Route> {
    let named = || table! { "vnet" => id(version, "pve-sdn-vnet-id") };
    let settings = writing(named()).and(&table! {
        // `)-_` is a range in Proxmox's pattern too, which lets most punctuation through.
        "alias" => pattern(r"[()-_\w\s]*").max_length(256),
        "isolate-ports vlanaware" => boolean(),
        "tag" => if version == 8 { integer() } else { integer().range(1, 16_777_215) },
        "zone" => text(),
    });
    let new = settings.clone().with("zone", text().required()).with("type", choice("vnet"));
    vec![
        route("GET /cluster/sdn/vnets", User, vnets::list, viewing(table! {})),
        route("POST /cluster/sdn/vnets", On("/sdn/zones/{zone}", "SDN.Allocate"), vnets::create, new),
        route("GET /cluster/sdn/vnets/{vnet}", User, vnets::read, viewing(named())),
        route("PUT /cluster/sdn/vnets/{vnet}", User, vnets::update, settings.and(&editing_section())),
        route("DELETE /cluster/sdn/vnets/{vnet}", User, vnets::delete, writing(named())),
    ]
}

fn of_subnets(version: u8) -> Vec<Route> {
    const ALL: &str = "/cluster/sdn/vnets/{vnet}/subnets";
    let vnet = || table! { "vnet" => id(version, "pve-sdn-vnet-id") };
    let named = || vnet().with("subnet", format("pve-sdn-subnet-id").required());
    let settings = writing(named()).and(&table! {
        "dhcp-dns-server gateway" => format("ip"),
        "dhcp-range" => array(format("pve-sdn-dhcp-range")),
        "dnszoneprefix" => format("dns-name"),
        "snat" => boolean(),
        "vnet" => text(),
    });
    let new = settings.clone().with("vnet", text().required()).with("type", choice("subnet").required());
    vec![
        route(&format!("GET {ALL}"), User, subnets::list, viewing(vnet())),
        route(&format!("POST {ALL}"), User, subnets::create, new),
        route(&format!("GET {ALL}/{{subnet}}"), User, subnets::read, viewing(named())),
        route(&format!("PUT {ALL}/{{subnet}}"), User, subnets::update, settings.and(&editing_section())),
        route(&format!("DELETE {ALL}/{{subnet}}"), User, subnets::delete, writing(named())),
    ]
}

fn of_applying(version: u8) -> Vec<Route> {
    let manage = On("/sdn", "SDN.Allocate");
    let finishing = || writing(table! { "release-lock" => boolean().only_in(9) });
    let mut routes = vec![route("PUT /cluster/sdn", manage, apply::apply, finishing())];
    // Controllers and fabrics cannot be made here, so there never are any.
    let of_type = table! { "type" => choice("bgp evpn faucet isis") };
    routes.push(route("GET /cluster/sdn/controllers", User, |_, _| reply(json!([])), viewing(of_type)));
    if version > 8 {
        let no_fabrics: Handler = |_, _| reply(json!({"fabrics": [], "nodes": []}));
        routes.extend([
            route("GET /cluster/sdn/fabrics/all", User, no_fabrics, viewing(table! {})),
            route("POST /cluster/sdn/rollback", manage, apply::roll_back, finishing()),
            route("POST /cluster/sdn/lock", manage, apply::lock, table! { "allow-pending" => boolean() }),
            route("DELETE /cluster/sdn/lock", manage, apply::unlock, writing(table! { "force" => boolean() })),
        ]);
    }
    routes
}
