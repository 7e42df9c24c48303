//! `ProxmoxVnet`: a network in an SDN zone, which guests use as a bridge.

use super::super::super::inventory::LiveGuest;
use super::super::super::names::Identifier;
use super::super::super::permission::Permission;
use super::super::super::properties::{Properties, family};
use super::super::super::section::{
    Behaviour, Declaration, Edit, Found, Keys, Number, Object, Parameter, Pending, Reader, Row, Section,
    SectionManifest, Setting, Staging, Subject, Surroundings, Table, Written, description,
};
use super::subnets::{self, Subnets};
use super::{MANAGED_WITH, NAMES, SEEN_WITH, SdnZone, kinds, list_staged};
use crate::base::document::{Problem, checked_text};
use crate::manifest::Resolver;
use crate::net::Error;
use crate::plan::{Obstacle, View};
use async_trait::async_trait;
use serde_json::Value as Json;

const MAX_VLAN: u32 = 4094;

pub struct Vnet;

checked_text! {
    VnetAlias, "vnet-alias", "a text that Proxmox takes for a vnet", "use at most 256 letters, digits, spaces and `()-_.,:/`",
    |text| (text.len() <= 256 && text.chars().all(|c| c.is_ascii_alphanumeric() || c == ' ' || ('('..='_').contains(&c)))
        .then(|| text.to_owned());
}

impl Parameter for VnetAlias {}

impl Section for Vnet {
    const TABLE: &'static Table = &Table {
        kind: kinds::VNET,
        noun: "vnet",
        about: "A network in an SDN zone. Guests name it as their `bridge`.",
        file: "sdn",
        path: &["cluster", "sdn", "vnets"],
        id_parameter: "vnet",
        names: Some(NAMES),
        keys: &[
            &Setting::<Identifier>::new("zone", "zone", "The zone that carries it.").required().fixed(),
            &Setting::<Number<1, 16_777_215>>::new("tag", "tag", "Its VLAN or VXLAN id. A `simple` zone takes none."),
            &Setting::<bool>::new("vlanAware", "vlanaware", "Let guests use VLANs inside it.").unset_means("0"),
            &Setting::<bool>::new("isolatePorts", "isolate-ports", "Keep the guests on one host from each other.")
                .unset_means("0"),
            &description::<VnetAlias>("alias"),
            &Subnets,
        ],
        permission: Some(Permission::Sdn),
        seen_with: Some(("/sdn/zones", SEEN_WITH)),
        managed_with: MANAGED_WITH,
        also_reads: &[kinds::SDN_ZONE],
        has_details: true,
        is_staged: true,
        behaviour: &Vnet,
        ..Table::USUAL
    };
}

pub fn is_used_by(guest: &LiveGuest, id: &str) -> bool {
    let slots = guest.keys().filter(|key| family(key) == "net");
    let mut nics = slots.flat_map(|slot| [guest.get(slot, View::Configured), guest.get(slot, View::InForce)]).flatten();
    nics.any(|nic| Properties::parse("net0", nic).get("bridge") == Some(id))
}

fn tag_problem(zone_type: &str, tag: Option<u32>) -> Option<Problem> {
    let zone = format!("a zone of `type: {zone_type}`");
    match (zone_type, tag) {
        ("simple", Some(_)) => Some(Problem::new(format!("a vnet in {zone} takes no `tag`")).hint("remove it")),
        ("vlan" | "vxlan" | "evpn", None) => {
            Some(Problem::new(format!("a vnet in {zone} needs a `tag`")).hint("add it"))
        }
        ("vlan" | "qinq", Some(tag)) if tag > MAX_VLAN => {
            Some(Problem::new(format!("{tag} is not a VLAN id")).hint(format!("use one up to {MAX_VLAN}")))
        }
        _ => None,
    }
}

#[async_trait]
impl Behaviour for Vnet {
    /// It does not wait for a declared zone, since both are staged in one batch.
    fn check(&self, _: &str, _: &Written, resolver: &mut Resolver, declaration: &mut Declaration) {
        let Declaration { declared, provider, .. } = declaration;
        let zone =
            declared.text("zone").and_then(|zone| SectionManifest::<SdnZone>::declaring(resolver, provider, zone));
        let zone_type = zone.and_then(|(_, zone)| zone.written.get("type").and_then(Json::as_str));
        let tag = declared.text("tag").and_then(|tag| tag.parse().ok());
        if let Some(problem) = zone_type.and_then(|zone_type| tag_problem(zone_type, tag)) {
            resolver.missing("/tag", problem);
        }
    }

    async fn list(&self, table: &Table, reader: &Reader<'_>) -> Result<Found, Error> {
        list_staged(reader, table.path, table.id_parameter).await
    }

    async fn add_details(&self, reader: &Reader<'_>, id: &str, vnet: &mut Object) -> Result<(), Error> {
        if vnet.staging() == Some(Staging::Deleted) {
            return Ok(());
        }
        let found = list_staged(reader, &["cluster", "sdn", "vnets", id, "subnets"], "subnet").await?;
        let (mut staged, mut in_force): (Vec<Row>, Vec<Row>) = Default::default();
        for subnet in found.objects.values() {
            if subnet.staging() != Some(Staging::Deleted) {
                staged.push(subnet.stored.row.clone());
            }
            match &subnet.pending {
                Some(pending) if pending.staging == Staging::New => {}
                Some(pending) => in_force.push(pending.in_force.row.clone()),
                None => in_force.push(subnet.stored.row.clone()),
            }
        }
        if vnet.pending.is_none() && found.objects.values().any(|subnet| subnet.pending.is_some()) {
            vnet.pending = Some(Pending { staging: Staging::Changed, in_force: vnet.stored.clone() });
        }
        if let Some(pending) = &mut vnet.pending {
            pending.in_force.lists.insert(subnets::LIST, in_force);
        }
        vnet.stored.lists.insert(subnets::LIST, staged);
        Ok(())
    }

    fn review(&self, subject: &Subject, around: &Surroundings, _: &[&str], _: &mut Edit) -> Result<(), Obstacle> {
        let zone = subject.declared.text("zone").unwrap_or_default();
        around.check_exists(SdnZone::TABLE, zone)?;
        let zone_type = around.datacenter().object(kinds::SDN_ZONE, zone).map(|zone| zone.stored().row.text("type"));
        let tag = subject.declared.text("tag").and_then(|tag| tag.parse().ok());
        let problem = zone_type.filter(|_| subject.is_new).and_then(|zone_type| tag_problem(&zone_type, tag));
        problem.map_or(Ok(()), |problem| Err(Obstacle::Conflict(problem)))
    }

    fn users(&self, subject: &Subject, around: &Surroundings) -> Result<Vec<String>, Obstacle> {
        around.guests_that(|guest| is_used_by(guest, subject.id))
    }

    fn remove(&self, table: &Table, subject: &Subject, _: &Surroundings, edit: &mut Edit) -> Result<(), Obstacle> {
        Keys(table.keys).write(&["subnets"], subject, edit)?;
        edit.delete_object();
        Ok(())
    }
}
