//! The state of the simulated hosts.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Instant;

use indexmap::IndexMap;
use serde::Serialize;

use super::accounts::Accounts;
use super::api::downloads::Served;
use super::call::Call;
use super::certificates::{Authority, Identity};
use super::error::{Outcome, ensure, failure};
use super::firewall::Firewall;
use super::guest::Guest;
use super::ha_manager::Manager;
use super::mappings::MappingFile;
use super::properties::Properties;
use super::replication::Replication;
use super::sdn::Sdn;
use super::sections::Sections;
use super::statistics::Statistics;
use super::storage_config::Definition;
use super::volume::Volumes;

pub type HostName = &'static str;

/// Every host belongs to exactly one site.
pub struct World {
    pub sites: Vec<Site>,
}

impl World {
    pub fn site_of(&mut self, host: HostName) -> &mut Site {
        let index = self.sites.iter().position(|site| site.hosts.contains_key(host)).unwrap_or_default();
        &mut self.sites[index]
    }
}

pub struct Host {
    pub address: String,
    pub identity: Identity,
    pub down_since: Option<Instant>,
    pub memory: u64,
    pub bridges: BTreeSet<String>,
    /// By bridge, for those whose configuration states one.
    pub mtus: BTreeMap<String, u32>,
    /// The volumes on this host's own storages.
    pub volumes: Volumes,
}

impl Host {
    pub fn is_up(&self) -> bool {
        self.down_since.is_none()
    }
}

pub struct Member {
    pub id: u32,
    pub address: String,
    pub links: Properties,
}

/// The corosync configuration. A host is listed here before it arrives.
pub struct Membership {
    pub name: String,
    pub members: BTreeMap<String, Member>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct History {
    pub creates: u32,
    pub destroys: u32,
}

/// One `/etc/pve`: that of a cluster, or of a standalone host.
pub struct Site {
    pub dir: PathBuf,
    pub authority: Authority,
    pub hosts: BTreeMap<HostName, Host>,
    pub membership: Option<Membership>,
    pub quorum_lost: bool,
    pub accounts: Accounts,
    pub guests: BTreeMap<u32, Guest>,
    pub shared_volumes: Volumes,
    /// The comment of each pool.
    pub pools: BTreeMap<String, String>,
    /// Ids that were put in a pool while no guest had them.
    pub pooled_ids: BTreeMap<u32, String>,
    /// Pairs of a pool and a storage in it.
    pub pooled_storages: BTreeSet<(String, String)>,
    pub ha_resources: BTreeMap<u32, Properties>,
    pub ha_groups: Sections,
    /// In the order of their making.
    pub ha_rules: IndexMap<String, Properties>,
    pub ha_manager: Manager,
    pub backup_jobs: Sections,
    pub replication: Replication,
    pub sdn: Sdn,
    /// Those of `/cluster/options`.
    pub options: Properties,
    /// The names of the custom CPU models.
    pub cpu_models: BTreeSet<String>,
    /// By URL.
    pub downloads: HashMap<String, Served>,
    pub pci_mappings: MappingFile,
    pub usb_mappings: MappingFile,
    pub dir_mappings: MappingFile,
    pub statistics: Statistics,
    pub history: BTreeMap<u32, History>,
    /// Values put back after every write; `None` removes the key.
    pub forced: BTreeMap<u32, BTreeMap<String, Option<String>>>,
    /// By vmid, whether or not a guest has it.
    pub firewalls: BTreeMap<u32, Firewall>,
    pub cluster_firewall: Firewall,
    pub storages: BTreeMap<String, Definition>,
    pub leases: HashMap<String, Ipv4Addr>,
}

impl Site {
    pub fn is_quorate(&self) -> bool {
        let online = self.hosts.values().filter(|host| host.is_up()).count();
        !self.quorum_lost && self.membership.as_ref().is_none_or(|cluster| online * 2 > cluster.members.len())
    }

    pub fn require_quorum(&self) -> Outcome {
        ensure!(self.is_quorate(), "cluster not ready - no quorum?");
        Ok(())
    }

    /// Calls that do not ask about quorum first run into the read-only file system.
    pub fn require_writable(&self, call: &Call) -> Outcome {
        let path = call.kind.config_path(call.host, call.vmid());
        ensure!(self.is_quorate(), "unable to open file '/etc/pve/{path}.tmp.1234' - Permission denied");
        Ok(())
    }

    pub fn host_named(&self, name: &str) -> Outcome<HostName> {
        self.hosts.get_key_value(name).map(|(name, _)| *name).ok_or_else(|| failure!("no such cluster node '{name}'"))
    }

    /// The guest that the call names. One on another host, or of the other type, reads as missing.
    pub fn guest(&self, call: &Call) -> Outcome<&Guest> {
        let found = self.guests.get(&call.vmid()).filter(|guest| guest.host == call.host && guest.kind == call.kind);
        found.ok_or_else(|| {
            failure!("Configuration file '{}' does not exist", call.kind.config_path(call.host, call.vmid()))
        })
    }

    pub fn guest_mut(&mut self, call: &Call) -> Outcome<&mut Guest> {
        self.guest(call)?;
        self.edit(call.vmid())
    }

    pub fn edit(&mut self, vmid: u32) -> Outcome<&mut Guest> {
        self.statistics.outdate(vmid);
        self.guests.get_mut(&vmid).ok_or_else(|| failure!("unable to find configuration file for VM {vmid}"))
    }

    /// Lends out a guest together with the rest of the site. What `change` did before a failure is kept.
    pub fn change_guest<T>(
        &mut self,
        call: &Call,
        change: impl FnOnce(&mut Self, &mut Guest) -> Outcome<T>,
    ) -> Outcome<T> {
        let mut guest = self.guest(call)?.clone();
        let outcome = change(self, &mut guest);
        self.put_guest(guest);
        outcome
    }

    pub fn put_guest(&mut self, guest: Guest) {
        self.statistics.outdate(guest.vmid);
        self.guests.insert(guest.vmid, guest);
    }

    pub fn remove_guest(&mut self, vmid: u32) {
        self.statistics.outdate(vmid);
        self.guests.remove(&vmid);
    }

    pub fn check_unused_id(&self, vmid: u32) -> Outcome {
        match self.guests.get(&vmid) {
            Some(guest) => Err(failure!("{} {vmid} already exists on node '{}'", guest.kind.label(), guest.host)),
            None => Ok(()),
        }
    }

    pub fn pool_of(&self, vmid: u32) -> Option<&str> {
        let of_guest = self.guests.get(&vmid).and_then(|guest| guest.pool.as_ref());
        of_guest.or(self.pooled_ids.get(&vmid)).map(String::as_str)
    }

    /// Ends a successful create or clone.
    pub fn finish_creation(&mut self, vmid: u32, pool: Option<&str>) -> Outcome {
        let assigned = self.pooled_ids.remove(&vmid);
        self.edit(vmid)?.pool = pool.map(str::to_owned).or(assigned);
        self.history.entry(vmid).or_default().creates += 1;
        self.impose_forced_values(vmid);
        Ok(())
    }

    pub fn impose_forced_values(&mut self, vmid: u32) {
        let (Some(values), Some(guest)) = (self.forced.get(&vmid), self.guests.get_mut(&vmid)) else { return };
        for (key, value) in values {
            guest.pending.remove(key);
            guest.pending_deletes.remove(key);
            guest.store(key, value.as_deref().unwrap_or_default());
        }
    }

    /// The address that DHCP gives a MAC, from the two documentation ranges that the hosts do not use.
    pub fn lease(&mut self, mac: &str) -> Ipv4Addr {
        const PER_RANGE: usize = 240;
        let index = self.leases.len() % (2 * PER_RANGE);
        let [a, b, c] = if index < PER_RANGE { [198, 51, 100] } else { [203, 0, 113] };
        *self.leases.entry(mac.to_lowercase()).or_insert(Ipv4Addr::new(a, b, c, 10 + (index % PER_RANGE) as u8))
    }
}
