//! What the domains of one look share: the volumes, leases and ports on their host.

use crate::net::Error;
use crate::providers::libvirt::inventory::Shelf;
use crate::providers::libvirt::pool::LivePool;
use crate::providers::libvirt::rpc::{Code, Connection, Lease, NetworkRef, Tolerate, View, VolumeRef};
use crate::providers::libvirt::xml::Element;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

pub struct Surroundings<'a> {
    pub pools: &'a Shelf<LivePool>,
    pub volumes: Vec<VolumeRef>,
    /// By network, the newest first.
    pub leases: BTreeMap<String, Vec<Lease>>,
    /// The ids of the ports of each network whose bridge comes and goes with it.
    ports: BTreeMap<String, BTreeSet<String>>,
}

impl<'a> Surroundings<'a> {
    pub async fn read(daemon: &mut Connection, pools: &'a Shelf<LivePool>) -> Result<Self, Error> {
        let mut host = Self { pools, volumes: Vec::new(), leases: BTreeMap::new(), ports: BTreeMap::new() };
        for pool in pools.present().map(|(_, pool)| pool).filter(|pool| pool.service.is_active).collect::<Vec<_>>() {
            let listed = daemon.volumes(&pool.reference).await.tolerate(Code::WrongState).tolerate(Code::NotFound)?;
            host.volumes.extend(listed.flatten().into_iter().flatten());
        }
        for network in daemon.networks().await? {
            if let Some(ports) = read_ports(daemon, &network).await? {
                host.ports.insert(network.name.clone(), ports);
            }
            let mut leases = daemon.leases(&network).await.attempt()?.unwrap_or_default();
            // Zero is a lease that never ends.
            leases.sort_by_key(|lease| Reverse(if lease.expires == 0 { i64::MAX } else { lease.expires }));
            host.leases.insert(network.name, leases);
        }
        Ok(host)
    }

    /// A running guest's XML goes on naming the port that it lost when the network was stopped.
    pub fn is_unplugged(&self, nic: &Element) -> bool {
        let ports = nic.get("source", "network").and_then(|network| self.ports.get(network));
        ports.zip(nic.get("source", "portid")).is_some_and(|(ports, port)| !ports.contains(port))
    }
}

/// `None` where a missing port says nothing: the network uses a bridge or a device of the host's, or cannot be read.
async fn read_ports(daemon: &mut Connection, network: &NetworkRef) -> Result<Option<BTreeSet<String>>, Error> {
    let Ok(xml) = daemon.network_xml(network, View::Live).await.attempt()? else { return Ok(None) };
    let Ok(definition) = Element::parse(&xml) else { return Ok(None) };
    if !matches!(definition.get("forward", "mode"), None | Some("nat" | "route" | "open")) {
        return Ok(None);
    }
    if daemon.network_is_active(network).await.attempt()? == Ok(false) {
        return Ok(Some(BTreeSet::new()));
    }
    let ports = daemon.ports(network).await.attempt()?.ok();
    Ok(ports.map(|ports| ports.iter().map(|port| port.uuid.to_string()).collect()))
}
