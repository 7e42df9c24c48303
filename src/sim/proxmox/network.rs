//! The bridges of a host, and what a NIC must fit on them.

use serde_json::{Value, json};

use super::call::{Call, Reply, reply};
use super::error::{Outcome, ensure};
use super::properties::Properties;
use super::site::{HostName, Site};

const DEFAULT_MTU: u32 = 1500;

impl Site {
    pub fn check_bridge(&self, host: HostName, nic: &str) -> Outcome {
        if let Some(bridge) = Properties::read(nic, "model").get("bridge") {
            let exists = self.hosts.get(host).is_some_and(|host| host.bridges.contains(bridge));
            ensure!(exists || self.has_vnet(host, bridge), "bridge '{bridge}' does not exist");
        }
        Ok(())
    }

    /// The MTU of the NIC and that of its bridge, if the bridge cannot carry it.
    pub fn excessive_mtu(&self, host: HostName, nic: &str) -> Option<(u32, u32)> {
        let nic = Properties::read(nic, "model");
        let bridge = nic.text("bridge");
        let stated = self.hosts.get(host)?.mtus.get(bridge).copied().or_else(|| self.vnet_mtu(host, bridge));
        let most = stated.unwrap_or(DEFAULT_MTU);
        nic.number("mtu").filter(|mtu| *mtu > most).map(|mtu| (mtu, most))
    }
}

/// Checked when the device is made: at a start, and when it is hot-plugged.
pub fn check_vm_mtu(site: &Site, host: HostName, slot: &str, nic: &str) -> Outcome {
    if let Some((mtu, most)) = site.excessive_mtu(host, nic) {
        ensure!(
            !nic.starts_with("virtio="),
            "netdev {slot}: MTU '{mtu}' is bigger than the bridge MTU '{most}' - adjust the MTU for the network \
             device in the VM configuration, while ensuring that the bridge is configured as desired."
        );
    }
    Ok(())
}

/// Silently leaves out the bridges on which the caller has no right, not even for one VLAN.
pub fn interfaces(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let host = &site.hosts[call.host];
    let wanted =
        matches!(call.params.get("type"), None | Some("bridge" | "any_bridge" | "any_local_bridge" | "include_sdn"));
    let is_visible = |bridge: &&String| wanted && may_see(site, call, "localnetwork", bridge);
    let row = |bridge: &String| {
        let mut row = json!({"iface": bridge, "type": "bridge", "active": 1, "autostart": 1});
        if let Some(mtu) = host.mtus.get(bridge) {
            row["mtu"] = json!(mtu.to_string());
        }
        if bridge == "vmbr0" {
            row["address"] = json!(host.address);
            row["cidr"] = json!(format!("{}/24", host.address));
        }
        row
    };
    let mut rows: Vec<Value> = host.bridges.iter().filter(is_visible).map(row).collect();
    if matches!(call.params.text("type"), "any_bridge" | "include_sdn" | "vnet") {
        for (id, vnet, zone) in site.applied_vnets(call.host) {
            if may_see(site, call, vnet.text("zone"), id) {
                rows.push(json!({
                    "iface": id,
                    "type": "vnet",
                    "active": "1",
                    "ipam": u8::from(zone.has("ipam")),
                    "vlanaware": u8::from(vnet.flag("vlanaware")),
                    "comments": vnet.get("alias"),
                }));
            }
        }
    }
    reply(rows)
}

fn may_see(site: &Site, call: &Call, zone: &str, bridge: &str) -> bool {
    let path = format!("/sdn/zones/{zone}/{bridge}");
    let vlans = call.caller.inherited.keys().filter(|below| below.starts_with(&format!("{path}/")));
    vlans.chain([&path]).any(|path| site.require(&call.caller, path, "SDN.Audit|SDN.Use").is_ok())
}

/// Every host has the same.
pub fn resolver(_: &mut Site, _: &Call) -> Outcome<Reply> {
    reply(json!({"search": "sim.test", "dns1": "192.0.2.53"}))
}
