//! What each host has made of the running configuration: which vnets are bridges there, and the status of the zones.

use serde_json::{Value, json};

use super::Networks;
use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{Outcome, ensure};
use crate::sim::proxmox::properties::{Properties, split_list};
use crate::sim::proxmox::site::{HostName, Site};

/// VXLAN's header takes 50 bytes of the usual 1500.
const VXLAN_MTU: u32 = 1450;

#[derive(Default)]
pub struct Loaded {
    /// The apply that the host last wrote its interfaces file from.
    apply: u32,
    /// What it last brought up.
    networks: Networks,
}

fn includes(zone: &Properties, host: &str) -> bool {
    zone.get("nodes").is_none_or(|nodes| split_list(nodes).any(|node| node == host))
}

impl Networks {
    /// The vnet and its zone, if that includes the host.
    fn vnet_on(&self, host: &str, id: &str) -> Option<(&Properties, &Properties)> {
        let vnet = self.vnets.get(id)?;
        let zone = self.zones.get(vnet.text("zone"))?;
        includes(zone, host).then_some((vnet, zone))
    }
}

impl Site {
    pub(super) fn reload_network(&mut self, host: HostName) -> Outcome {
        ensure!(self.hosts.get(host).is_some_and(|host| host.is_up()), "No route to host");
        let loaded = self.sdn.loaded.entry(host).or_default();
        loaded.apply = self.sdn.applies;
        ensure!(!self.sdn.failing_hosts.contains(host), "command 'ifreload -a' failed: exit code 1");
        loaded.networks = self.sdn.running.clone();
        Ok(())
    }

    /// The vnet and its zone as the host has them up. A zone whose bridge the host lacks brings up none.
    fn live_vnet(&self, host: &str, id: &str) -> Option<(&Properties, &Properties)> {
        let (vnet, zone) = self.sdn.loaded.get(host)?.networks.vnet_on(host, id)?;
        let bridges = &self.hosts.get(host)?.bridges;
        zone.get("bridge").is_none_or(|bridge| bridges.contains(bridge)).then_some((vnet, zone))
    }

    pub fn has_vnet(&self, host: HostName, id: &str) -> bool {
        self.live_vnet(host, id).is_some()
    }

    pub fn vnet_mtu(&self, host: HostName, id: &str) -> Option<u32> {
        let (_, zone) = self.live_vnet(host, id)?;
        zone.number("mtu").or((zone.text("type") == "vxlan").then_some(VXLAN_MTU))
    }

    /// The zone under which the rights to a bridge are given. Proxmox looks that up in the staged configuration.
    pub fn zone_of_bridge(&self, bridge: &str) -> &str {
        self.sdn.staged.vnets.get(bridge).map_or("localnetwork", |vnet| vnet.text("zone"))
    }

    /// The vnets that the running configuration gives the host, whether or not they came up there.
    pub fn applied_vnets(&self, host: HostName) -> impl Iterator<Item = (&String, &Properties, &Properties)> {
        let running = &self.sdn.running;
        running.vnets.keys().filter_map(move |id| running.vnet_on(host, id).map(|(vnet, zone)| (id, vnet, zone)))
    }

    fn is_behind(&self, host: HostName) -> bool {
        self.sdn.loaded.get(host).map_or(0, |loaded| loaded.apply) < self.sdn.applies
    }

    /// The status of each of the zone's vnets on the host.
    fn vnet_statuses(&self, host: HostName, zone_id: &str) -> Vec<(&String, &'static str)> {
        let mut statuses = Vec::new();
        for (id, vnet, zone) in self.applied_vnets(host).filter(|(_, vnet, _)| vnet.text("zone") == zone_id) {
            let status = if self.is_behind(host) {
                "pending"
            } else if self.live_vnet(host, id) == Some((vnet, zone)) {
                "available"
            } else {
                "error"
            };
            statuses.push((id, status));
        }
        statuses
    }
}

/// Needs no privilege. Only its vnets can put a zone in error, so an empty one is available after a failed reload too.
pub fn zone_statuses(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let mut rows = Vec::new();
    for (id, _) in site.sdn.running.zones.iter().filter(|(_, zone)| includes(zone, call.host)) {
        let status = if site.is_behind(call.host) {
            "pending"
        } else if site.vnet_statuses(call.host, id).iter().any(|(_, status)| *status == "error") {
            "error"
        } else {
            "available"
        };
        rows.push(json!({"zone": id, "status": status}));
    }
    reply(rows)
}

pub fn zone_content(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let row = |(id, status): (&String, &str)| {
        let message = match status {
            "pending" => Some("local sdn network configuration is too old, please reload".to_owned()),
            "error" => Some(format!("error iface {id}")),
            _ => None,
        };
        json!({"vnet": id, "status": status, "statusmsg": message})
    };
    reply(site.vnet_statuses(call.host, call.params.text("zone")).into_iter().map(row).collect::<Value>())
}
