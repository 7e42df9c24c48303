//! `ProxmoxSdnZone`: how a group of vnets is carried between the hosts.

use super::super::super::names::{HostName, Identifier};
use super::super::super::permission::Permission;
use super::super::super::section::{
    Behaviour, Declaration, Edit, Found, Import, LiveObject, Number, Parameter, Reader, Section, Setting, Staging,
    Subject, Surroundings, Table, Written,
};
use super::super::check_keys_of_type;
use super::{MANAGED_WITH, NAMES, SEEN_WITH, Vnet, kinds, list_staged, other_changes, subnets, vnet};
use crate::base::document::{OneOrMany, Problem, choices};
use crate::base::value::Ip;
use crate::manifest::Resolver;
use crate::net::Error;
use crate::plan::Obstacle;
use async_trait::async_trait;

pub struct SdnZone;

choices! {
    ZoneType { Simple = "simple", Vlan = "vlan", QinQ = "qinq", Vxlan = "vxlan" }
    VlanProtocol { Dot1Q = "802.1q", Dot1Ad = "802.1ad" }
    DhcpServer { Dnsmasq = "dnsmasq" }
}

impl Parameter for ZoneType {}
impl Parameter for VlanProtocol {}
impl Parameter for DhcpServer {}

const FOR_EVERY_TYPE: &str = "type hosts mtu ipam";

impl ZoneType {
    /// Its required and its optional keys, each as words with spaces between them.
    fn keys(self) -> (&'static str, &'static str) {
        match self {
            Self::Simple => ("", "dhcp"),
            Self::Vlan => ("bridge", ""),
            Self::QinQ => ("bridge tag", "vlanProtocol"),
            Self::Vxlan => ("peers", "port"),
        }
    }
}

impl Section for SdnZone {
    const TABLE: &'static Table = &Table {
        kind: kinds::SDN_ZONE,
        noun: "SDN zone",
        about: "A zone of Proxmox's software-defined network, which says how its vnets are carried between the hosts.",
        file: "sdn",
        path: &["cluster", "sdn", "zones"],
        id_parameter: "zone",
        names: Some(NAMES),
        keys: &[
            &Setting::<ZoneType>::new("type", "type", "How its vnets are carried.").required().fixed(),
            &Setting::<Identifier>::new("bridge", "bridge", "vlan, qinq: the bridge that each host has for it."),
            &Setting::<Number<1, 4094>>::new("tag", "tag", "qinq: the outer VLAN tag."),
            &Setting::<VlanProtocol>::new("vlanProtocol", "vlan-protocol", "qinq: the protocol of the outer tag.")
                .unset_means("802.1q"),
            &Setting::<OneOrMany<Ip>>::new("peers", "peers", "vxlan: the address of each host."),
            &Setting::<Number<1, 65535>>::new("port", "vxlan-port", "vxlan: the UDP port.").unset_means("4789"),
            &Setting::<DhcpServer>::new("dhcp", "dhcp", "simple: have each host serve its subnets' `dhcpRanges`."),
            &Setting::<Identifier>::new("ipam", "ipam", "Where its addresses are recorded, such as `pve`."),
            &Setting::<Number<68, 65520>>::new("mtu", "mtu", "The largest packet on its vnets, in bytes."),
            &Setting::<OneOrMany<HostName>>::new("hosts", "nodes", "The hosts that have it. Default: all."),
        ],
        permission: Some(Permission::Sdn),
        seen_with: Some(("/sdn/zones/{id}", SEEN_WITH)),
        managed_with: MANAGED_WITH,
        also_reads: &[kinds::VNET],
        is_staged: true,
        behaviour: &SdnZone,
        ..Table::USUAL
    };
}

/// The task that applies SDN ends well even where a host's reload fails, so each host is asked.
async fn add_failures(reader: &Reader<'_>, found: &mut Found) -> Result<(), Error> {
    for host in reader.online_hosts().await? {
        // A host that does not answer says nothing against the zone.
        let rows = reader.rows(&["nodes", &host, "sdn", "zones"]).await.unwrap_or_default();
        for row in rows.iter().filter(|row| row.text("status") == "error") {
            let problem = Problem::new(format!("it is applied, but {host} could not bring it up"))
                .hint(format!("`ifreload -a` on {host} prints the cause"));
            if let Some(zone) = found.objects.get_mut(&row.text("zone")) {
                zone.trouble.get_or_insert(problem);
            }
        }
    }
    Ok(())
}

fn check_has_no_subnet(around: &Surroundings, zone: &str) -> Result<(), Obstacle> {
    let mut vnets = around.all_of(Vnet::TABLE)?.filter(|vnet| vnet.stored().row.text("zone") == zone);
    let Some(vnet) = vnets.find(|vnet| !vnet.stored().list(subnets::LIST).is_empty()) else { return Ok(()) };
    let problem = Problem::new(format!("Proxmox cannot change `ipam` while the vnet {} has subnets", vnet.id));
    // Held rather than waiting, so that the vnet, which needs its zone, may still change.
    Err(Obstacle::Held(problem.hint("take them out, and put them back in a later commit")))
}

#[async_trait]
impl Behaviour for SdnZone {
    fn check(&self, _: &str, written: &Written, resolver: &mut Resolver, declaration: &mut Declaration) {
        let Some(zone_type) = declaration.declared.text("type").and_then(ZoneType::receive) else { return };
        let (required, optional) = zone_type.keys();
        let what = format!("a zone of `type: {zone_type}`");
        check_keys_of_type(&what, written, required, &[optional, FOR_EVERY_TYPE].join(" "), resolver);
    }

    async fn list(&self, table: &Table, reader: &Reader<'_>) -> Result<Found, Error> {
        let mut found = list_staged(reader, table.path, table.id_parameter).await?;
        if !found.objects.is_empty() {
            add_failures(reader, &mut found).await?;
        }
        found.extras.put(other_changes(reader).await?);
        Ok(found)
    }

    fn review(&self, subject: &Subject, around: &Surroundings, _: &[&str], edit: &mut Edit) -> Result<(), Obstacle> {
        let hosts = subject.declared.items("hosts");
        around.check_hosts(hosts.iter().map(String::as_str))?;
        if !subject.is_new && edit.new_value("ipam").is_some() {
            check_has_no_subnet(around, subject.id)?;
        }
        if edit.new_value("nodes").is_none_or(str::is_empty) {
            return Ok(());
        }
        for vnet in around.all_of(Vnet::TABLE)?.filter(|vnet| vnet.stored().row.text("zone") == subject.id) {
            let mut guests = around.inventory.live_guests();
            if let Some(guest) = guests.find(|guest| !hosts.contains(&guest.host) && vnet::is_used_by(guest, &vnet.id))
            {
                let why = format!(
                    "after this change, the vnet {} would no longer be available to guest {} on {}",
                    vnet.id, guest.vmid, guest.host
                );
                return Err(Obstacle::Held(Problem::new(why).hint("move the guest first, or keep its host")));
            }
        }
        Ok(())
    }

    /// A vnet that is deleted in the same batch does not count.
    fn users(&self, subject: &Subject, around: &Surroundings) -> Result<Vec<String>, Obstacle> {
        let mut users = Vec::new();
        for vnet in around.all_of(Vnet::TABLE)?.filter(|vnet| vnet.stored().row.text("zone") == subject.id) {
            let is_leaving = around.desired.owns(&vnet.stamp) && around.declared(kinds::VNET, &vnet.id).is_none();
            let goes = is_leaving && around.guests_that(|guest| vnet::is_used_by(guest, &vnet.id))?.is_empty();
            if !goes && vnet.object.staging() != Some(Staging::Deleted) {
                users.push(format!("vnet {}", vnet.id));
            }
        }
        Ok(users)
    }

    fn import(&self, live: &LiveObject, _: &Surroundings) -> Import {
        match ZoneType::receive(&live.stored().row.text("type")) {
            Some(_) => Import::Wanted,
            None => Import::LeftOut("a manifest cannot express its type"),
        }
    }
}
