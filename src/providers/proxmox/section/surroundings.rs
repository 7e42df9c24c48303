//! What a section's checks may ask about the rest of the cluster.

use super::super::cluster::{self, HostCluster};
use super::super::inventory::{Inventory, LiveGuest};
use super::privileges::is_applied;
use super::{Datacenter, LiveObject, SectionSpec, Table, section_spec};
use crate::base::document::{Problem, did_you_mean};
use crate::plan::{Address, Desired, Obstacle};
use std::sync::Arc;

#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub desired: &'a Desired,
    pub provider: &'a Arc<str>,
    pub inventory: &'a Inventory,
}

impl<'a> Surroundings<'a> {
    pub fn datacenter(&self) -> &'a Datacenter {
        &self.inventory.datacenter
    }

    pub fn declared(&self, kind: &'static str, id: &str) -> Option<&'a SectionSpec> {
        self.desired.at(&Address { provider: self.provider.clone(), kind, key: id.into() }).and_then(section_spec)
    }

    /// This goes through the whole project, so it is not for each object of a kind that can have many.
    pub fn all_declared(&self) -> impl Iterator<Item = &'a SectionSpec> + use<'a> {
        let provider = self.provider;
        self.desired
            .resources()
            .iter()
            .filter(move |resource| resource.address.provider == *provider)
            .filter_map(section_spec)
    }

    /// For a check that must not pass merely because the objects could not be read.
    pub fn all_of(&self, table: &'static Table) -> Result<impl Iterator<Item = &'a LiveObject> + use<'a>, Obstacle> {
        match self.datacenter().listings.get(table.kind) {
            Some(Err(error)) => {
                Err(Obstacle::Unknown(Problem::new(format!("the {}s could not be read: {error}", table.noun))))
            }
            _ => Ok(self.datacenter().objects(table.kind)),
        }
    }

    /// Fails if the object is neither declared nor there. What could not be read is left for the step to find.
    pub fn check_exists(&self, table: &'static Table, id: &str) -> Result<(), Obstacle> {
        let datacenter = self.datacenter();
        let is_absent = datacenter.is_read(table.kind) && datacenter.object(table.kind, id).is_none();
        if !is_absent || self.declared(table.kind, id).is_some() {
            return Ok(());
        }
        let guess = did_you_mean(id, datacenter.objects(table.kind).map(|live| live.id.as_str()));
        let hint = guess.unwrap_or_else(|| "declare it, or create it in Proxmox first".into());
        Err(Obstacle::Conflict(Problem::new(format!("there is no {} {id}", table.noun)).hint(hint)))
    }

    /// Whether the object is declared, and is yet to be made or to be changed as Git asks.
    pub fn is_outstanding(&self, table: &'static Table, id: &str) -> bool {
        let live = self.datacenter().object(table.kind, id);
        self.declared(table.kind, id).is_some_and(|spec| !live.is_some_and(|live| is_applied(spec, live)))
    }

    /// Whether the project declares a cluster that some of its hosts have yet to join.
    pub fn is_cluster_forming(&self) -> bool {
        let cluster = self.desired.spec::<HostCluster>(self.provider, cluster::KEY);
        cluster.is_some_and(|cluster| cluster.hosts().any(|host| !self.inventory.hosts.contains_key(host)))
    }

    /// Fails if one of these is no host of the cluster. Proxmox itself seldom checks that.
    pub fn check_hosts<'h>(&self, hosts: impl IntoIterator<Item = &'h str>) -> Result<(), Obstacle> {
        match hosts.into_iter().find(|host| !self.inventory.hosts.contains_key(*host)) {
            Some(unknown) if !self.is_cluster_forming() => self.inventory.check_host(unknown),
            _ => Ok(()),
        }
    }

    /// Each as in `guest 201`. Fails if a guest cannot be read, since it may be one of them.
    pub fn guests_that(&self, uses_it: impl Fn(&LiveGuest) -> bool) -> Result<Vec<String>, Obstacle> {
        let users = self.inventory.live_guests().filter(|guest| uses_it(guest));
        let users: Vec<String> = users.map(|guest| format!("guest {}", guest.vmid)).collect();
        match self.inventory.unreadable().next() {
            Some((vmid, _)) if users.is_empty() => {
                Err(Obstacle::Waiting(format!("guest {vmid} cannot be read, and may still use it"), None))
            }
            _ => Ok(users),
        }
    }
}
