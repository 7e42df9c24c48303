//! The addresses that running guests report.

use ipnet::IpNet;
use serde_json::{Value, json};

use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{Outcome, ensure};
use crate::sim::proxmox::guest::{Guest, Kind, mac_of};
use crate::sim::proxmox::properties::Properties;
use crate::sim::proxmox::site::Site;
use crate::sim::proxmox::vm;

#[derive(serde::Serialize)]
pub struct Interface {
    name: String,
    mac: String,
    #[serde(serialize_with = "as_text")]
    addresses: Vec<IpNet>,
}

fn as_text<S: serde::Serializer>(addresses: &[IpNet], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(addresses.iter().map(IpNet::to_string))
}

impl Interface {
    fn new(name: &str, mac: &str, addresses: &[String]) -> Self {
        let addresses = addresses.iter().filter_map(|address| address.parse().ok()).collect();
        Self { name: name.to_owned(), mac: mac.to_lowercase(), addresses }
    }

    fn describe(&self, kind: Kind) -> Value {
        let mut row = json!({"name": self.name, "hardware-address": self.mac});
        let mut listed = Vec::new();
        for address in &self.addresses {
            let family = if address.addr().is_ipv4() { kind.pick("ipv4", "inet") } else { kind.pick("ipv6", "inet6") };
            listed
                .push(json!({"ip-address": address.addr(), "ip-address-type": family, "prefix": address.prefix_len()}));
            if kind == Kind::Container {
                row["hwaddr"] = json!(self.mac);
                row[family] = json!(address.to_string());
            }
        }
        row["ip-addresses"] = listed.into();
        row
    }
}

/// The NICs of a running guest, with the addresses that it gave them.
pub fn interfaces(site: &mut Site, guest: &Guest) -> Vec<Interface> {
    if !guest.running {
        return Vec::new();
    }
    let nics = guest.config.slots("net");
    nics.map(|(slot, nic)| {
        let index = slot.trim_start_matches("net");
        let at_boot = guest.booted_instance.as_ref().and_then(|instance| instance.get(&format!("ipconfig{index}")));
        let settings = Properties::read(guest.kind.pick(at_boot.unwrap_or("ip=dhcp"), nic), "ip");
        let lease = (settings.text("ip") == "dhcp" || matches!(settings.text("ip6"), "dhcp" | "auto"))
            .then(|| site.lease(mac_of(nic)));
        let ipv4 = match (settings.text("ip"), lease) {
            ("dhcp", Some(lease)) => format!("{lease}/24"),
            (declared, _) => declared.to_owned(),
        };
        let ipv6 = match (settings.text("ip6"), lease.map(|lease| lease.octets())) {
            ("dhcp" | "auto", Some([.., net, host])) => format!("2001:db8::{net}:{host}/64"),
            (declared, _) => declared.to_owned(),
        };
        let link_local = format!("fe80::{:x}:{index}/64", guest.vmid % 0x10000);
        Interface::new(settings.get("name").unwrap_or(&format!("eth{index}")), mac_of(nic), &[ipv4, ipv6, link_local])
    })
    .collect()
}

fn listing(site: &mut Site, call: &Call) -> Outcome<Vec<Value>> {
    let guest = site.guest(call)?.clone();
    let loopback = Interface::new("lo", "00:00:00:00:00:00", &["127.0.0.1/8".into(), "::1/128".into()]);
    Ok([loopback].iter().chain(&interfaces(site, &guest)).map(|interface| interface.describe(call.kind)).collect())
}

/// In MiB. With less, a cloud image's kernel runs out of memory before it has started the agent.
const LEAST_MEMORY_TO_BOOT: u64 = 128;

fn check_agent(guest: &Guest) -> Outcome {
    ensure!(guest.config.has("agent"), "No QEMU guest agent configured");
    ensure!(guest.running, "VM {} is not running", guest.vmid);
    let has_booted = guest.config.number::<u64>("memory").is_none_or(|memory| memory >= LEAST_MEMORY_TO_BOOT);
    ensure!(vm::has_agent(guest) && has_booted && !guest.agent_silent, "QEMU guest agent is not running");
    Ok(())
}

pub fn from_agent(site: &mut Site, call: &Call) -> Outcome<Reply> {
    check_agent(site.guest(call)?)?;
    reply(json!({"result": listing(site, call)?}))
}

pub fn ping(site: &mut Site, call: &Call) -> Outcome<Reply> {
    check_agent(site.guest(call)?)?;
    reply(json!({"result": {}}))
}

pub fn of_container(site: &mut Site, call: &Call) -> Outcome<Reply> {
    if site.guest(call)?.running { reply(listing(site, call)?) } else { Ok(Reply::nothing()) }
}
