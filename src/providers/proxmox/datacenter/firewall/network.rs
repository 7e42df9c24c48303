//! The addresses at which the hosts must be able to reach each other, and from which trueup comes.

use super::super::super::api::Params;
use super::super::super::client::Proxmox;
use super::super::super::section::{Reader, Row};
use crate::net::Error;
use crate::net::http::Ends;
use ipnet::IpNet;
use std::collections::BTreeMap;
use std::net::IpAddr;

/// Corosync takes this many links.
const LINKS: u8 = 8;

/// One address of a host.
#[derive(Clone)]
pub struct Attachment {
    pub address: IpAddr,
    /// The interface that has it, and its network, where those could be seen.
    pub interface: Option<(String, IpNet)>,
}

#[derive(Clone)]
pub struct Host {
    pub name: String,
    /// That of its name, at which the others reach its API.
    pub main: Attachment,
    /// By link.
    pub corosync: BTreeMap<u8, Attachment>,
    /// By network. Empty unless the cluster runs Ceph.
    pub ceph: BTreeMap<IpNet, Attachment>,
    /// Whether trueup logs in to it over SSH.
    pub takes_ssh: bool,
}

#[derive(Clone)]
pub struct Network {
    pub hosts: Vec<Host>,
    /// Those of trueup. Empty if they are not known.
    pub client_addresses: Vec<IpAddr>,
}

fn attachments(interfaces: &[Row]) -> Vec<Attachment> {
    let mut found = Vec::new();
    for interface in interfaces {
        for network in ["cidr", "cidr6"].iter().filter_map(|key| interface.text(key).parse::<IpNet>().ok()) {
            found.push(Attachment { address: network.addr(), interface: Some((interface.text("iface"), network)) });
        }
    }
    found
}

/// The values of `public_network` and `cluster_network` in `ceph.conf`.
fn ceph_networks(configuration: &str) -> Vec<IpNet> {
    let settings = configuration.lines().filter_map(|line| line.split_once('='));
    let lists =
        settings.filter(|(key, _)| matches!(&*key.trim().replace(' ', "_"), "public_network" | "cluster_network"));
    lists.flat_map(|(_, list)| list.split(',')).filter_map(|network| network.trim().parse().ok()).collect()
}

/// `None` if the cluster runs no Ceph of its own, and empty if its networks are not known.
async fn read_ceph_networks(reader: &Reader<'_>) -> Result<Option<Vec<IpNet>>, Error> {
    let is_own_ceph = |row: &Row| matches!(&*row.text("type"), "rbd" | "cephfs") && row.get("monhost").is_none();
    let hosts = reader.online_hosts().await?;
    let (true, Some(host)) = (reader.rows(&["storage"]).await?.iter().any(is_own_ceph), hosts.first()) else {
        return Ok(None);
    };
    let configuration = reader.get::<String>(&["nodes", host, "ceph", "cfg", "raw"], Params::new()).await;
    Ok(Some(ceph_networks(&configuration.unwrap_or_default())))
}

/// Trueup's own connection to the API, and the addresses by which a guest is known to be the machine that it runs on.
pub struct OwnEnd {
    pub ends: Ends,
    pub addresses: Vec<IpAddr>,
}

async fn read_ends(proxmox: &Proxmox) -> Option<Ends> {
    proxmox.api.endpoints.current().http.endpoint().ends().await
}

pub async fn read_own_end(proxmox: &Proxmox) -> Option<OwnEnd> {
    let ends = read_ends(proxmox).await?;
    let mut addresses = proxmox.client_addresses.clone();
    // Every container reports a loopback address.
    addresses.extend(Some(ends.local).filter(|address| !address.is_loopback()));
    Some(OwnEnd { ends, addresses })
}

pub async fn read_network(reader: &Reader<'_>) -> Result<Network, Error> {
    let proxmox = reader.proxmox;
    let status = reader.rows(&["cluster", "status"]).await?;
    let is_cluster = status.iter().any(|row| row.text("type") == "cluster");
    let members = if is_cluster { reader.rows(&["cluster", "config", "nodes"]).await? } else { Vec::new() };
    let ceph_networks = read_ceph_networks(reader).await?;

    let mut hosts = Vec::new();
    let mut networks: Vec<IpNet> = Vec::new();
    for row in status.iter().filter(|row| row.text("type") == "node") {
        // A host that has been down since the others started has no known address.
        let Ok(main) = row.text("ip").parse::<IpAddr>() else { continue };
        let name = row.text("name").to_ascii_lowercase();
        let interfaces = if row.flag("online") { reader.rows(&["nodes", &name, "network"]).await? } else { Vec::new() };
        let own = attachments(&interfaces);
        networks.extend(own.iter().filter_map(|attachment| Some(attachment.interface.as_ref()?.1)));
        let at = |address: IpAddr| {
            own.iter()
                .find(|known| known.address == address)
                .cloned()
                .unwrap_or(Attachment { address, interface: None })
        };
        let member = members.iter().find(|member| member.text("name").eq_ignore_ascii_case(&name));
        // A link may also be given as the host's name.
        let link = |number: u8| Some((number, at(member?.get(&format!("ring{number}_addr"))?.parse().unwrap_or(main))));
        let carries_ceph = |attachment: &&Attachment| {
            let is_among = |networks: &Vec<IpNet>| networks.iter().any(|network| network.contains(&attachment.address));
            ceph_networks.as_ref().is_some_and(|networks| networks.is_empty() || is_among(networks))
        };
        let ceph =
            own.iter().filter(carries_ceph).filter_map(|it| Some((it.interface.as_ref()?.1.trunc(), it.clone())));
        hosts.push(Host {
            main: at(main),
            corosync: (0..LINKS).filter_map(link).collect(),
            ceph: ceph.collect(),
            takes_ssh: proxmox.hosts.get(&name).is_some_and(|access| access.ssh.is_some()),
            name,
        });
    }
    let mut client_addresses = proxmox.client_addresses.clone();
    if client_addresses.is_empty()
        && let Some(ends) = read_ends(proxmox).await
    {
        client_addresses.extend(as_seen_from(&networks, ends.local));
    }
    Ok(Network { hosts, client_addresses })
}

/// What hosts on these networks see of one of trueup's addresses. Beyond a router, it may be translated on the way.
fn as_seen_from(networks: &[IpNet], own: IpAddr) -> Option<IpAddr> {
    let is_direct = own.is_loopback() || networks.iter().any(|network| network.contains(&own));
    is_direct.then_some(own)
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_address_beyond_a_router_is_not_taken_for_the_one_that_the_hosts_see() {
        let networks = ["192.0.2.1/24".parse().unwrap()];
        let is_known = |address: &str| super::as_seen_from(&networks, address.parse().unwrap()).is_some();
        assert_eq!(
            ["192.0.2.50", "127.0.0.1", "198.51.100.50", "2001:db8::1"].map(is_known),
            [true, true, false, false]
        );
    }

    #[test]
    fn both_of_cephs_networks_are_found_in_either_spelling() {
        let text = "[global]\n\tcluster network = 203.0.113.1/24\n\tmon_host = 192.0.2.1\n\tpublic_network = 198.51.100.0/24, 2001:db8::/64\n";
        let found: Vec<String> = super::ceph_networks(text).iter().map(ToString::to_string).collect();
        assert_eq!(found, ["203.0.113.1/24", "198.51.100.0/24", "2001:db8::/64"]);
    }
}
