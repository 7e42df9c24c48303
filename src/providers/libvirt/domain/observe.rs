//! Reads domains, with their disks and their addresses.

use super::definition::{Definition, Definitions, mac_of};
use super::naming::{self, Naming};
use super::roster::Roster;
use super::spec::Class;
use super::storage::{self, Stem};
use super::surroundings::Surroundings;
use crate::base::document::{Problem, Scalar};
use crate::base::mark::{Mark, Stamp};
use crate::base::value::Mac;
use crate::net::Error;
use crate::plan::{Observation, Obstacle};
use crate::provider::Scope;
use crate::providers::libvirt::inventory::{Listing, Shelf};
use crate::providers::libvirt::marks;
use crate::providers::libvirt::pool::{self, LivePool};
use crate::providers::libvirt::rpc::{Client, Code, Connection, DomainRef, RpcError, Tolerate};
use crate::providers::libvirt::survey::Wanted;
use crate::providers::libvirt::volume::{Format, VolumeFile};
use crate::providers::libvirt::xml::Element;
use futures_util::future::join_all;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

/// In the metadata: a slot whose disk was released, so that its name no longer makes it the domain's own.
const RELEASED_ENTRY: &str = "released";
/// An agent is the guest's to run, and may never answer.
const AGENT_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct LiveDomain {
    pub key: String,
    pub definitions: Definitions,
    pub stamp: Stamp,
    pub stem: Stem,
    /// Whether it has been renamed by hand since its mark was written.
    pub is_mark_outdated: bool,
    /// The rest is read only for domains that are the project's or that it declares.
    pub autostarts: bool,
    pub is_transient: bool,
    /// By slot.
    pub drives: BTreeMap<String, Drive>,
    /// With the part that each was made for. Some may not be attached.
    pub own_volumes: Vec<(String, VolumeFile)>,
    /// The newest first.
    pub addresses: Vec<(Mac, IpAddr)>,
    /// The NICs that lost their link when their network was stopped under the running guest.
    pub unplugged: Vec<Mac>,
}

#[derive(Clone, Default)]
pub struct Drive {
    /// The pool whose folder the file is in. It may be one that is declared and that the host does not have yet.
    pub pool: Option<String>,
    /// `None` if the file cannot be opened.
    pub capacity: Option<u64>,
    backing: Option<String>,
}

pub fn set_released(definition: &mut Element, slots: impl IntoIterator<Item = String>) {
    let entries = slots.into_iter().map(|slot| Element::new(RELEASED_ENTRY).with_text(slot));
    marks::set_entries(definition, RELEASED_ENTRY, entries);
}

impl LiveDomain {
    fn new(definitions: Definitions, scope: &Scope) -> Self {
        let Naming { key, stamp, stem, is_mark_outdated } = Naming::of(&definitions, scope);
        Self {
            key,
            definitions,
            stamp,
            stem,
            is_mark_outdated,
            autostarts: false,
            is_transient: false,
            drives: BTreeMap::new(),
            own_volumes: Vec::new(),
            addresses: Vec::new(),
            unplugged: Vec::new(),
        }
    }

    pub fn reference(&self) -> &DomainRef {
        &self.definitions.reference
    }

    pub fn is_running(&self) -> bool {
        self.definitions.running.is_some()
    }

    pub fn embed(&self, definition: &mut Element, mark: Option<&Mark>) {
        naming::embed(definition, &self.reference().name, &self.key, &self.stem, mark);
    }

    /// Every file that it is known to need.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.definitions.files().chain(self.drives.values().filter_map(|drive| drive.backing.as_deref()))
    }

    /// The files below a disk's own. A stopped guest's XML may not have them, and then only the first is known.
    pub fn backing_files<'a>(&'a self, definition: &'a Definition, disk: &'a Element) -> impl Iterator<Item = &'a str> {
        let drive = disk.get("target", "dev").and_then(|slot| self.drives.get(slot));
        let is_stored =
            definition.file_of(disk).is_some_and(|path| self.definitions.stored.slot_of_file(path).is_some());
        let stored_backing = if is_stored { drive.and_then(|drive| drive.backing.as_deref()) } else { None };
        definition.chain(disk).skip(1).chain(stored_backing)
    }

    pub fn released_slots(&self) -> impl Iterator<Item = String> {
        marks::entries(&self.definitions.stored.xml, RELEASED_ENTRY).map(Element::text)
    }

    pub fn is_unplugged(&self, slot: &str) -> bool {
        let mac = self.definitions.running_device(Class::Nic, slot).and_then(mac_of);
        mac.is_some_and(|mac| self.unplugged.contains(&mac))
    }

    pub fn own_volume(&self, path: &str) -> Option<&VolumeFile> {
        self.own_volumes.iter().map(|(_, file)| file).find(|file| file.path == path)
    }

    pub fn addresses_of(&self, slot: &str) -> impl Iterator<Item = IpAddr> {
        let nic = self
            .definitions
            .running_device(Class::Nic, slot)
            .or_else(|| self.definitions.stored.device(Class::Nic, slot));
        let mac = nic.and_then(mac_of);
        self.addresses.iter().filter(move |(seen, _)| Some(*seen) == mac).map(|(_, address)| *address)
    }

    async fn read_details(
        mut self,
        daemon: &mut Connection,
        scope: &Scope<'_>,
        host: &Surroundings<'_>,
    ) -> Result<Self, Error> {
        let Definitions { reference, stored, .. } = &self.definitions;
        self.autostarts = daemon.domain_autostarts(reference).await?;
        self.is_transient = self.is_running() && !daemon.domain_is_persistent(reference).await?;
        for volume in &host.volumes {
            if let Some(part) = self.stem.part_of(&volume.name)
                && self.released_slots().all(|slot| slot != part)
                && let Some(file) = VolumeFile::read(daemon, volume.clone()).await?
            {
                self.own_volumes.push((part.to_owned(), file));
            }
        }
        self.own_volumes
            .sort_by(|(one, _), (other, _)| (storage::is_seed(one), one).cmp(&(storage::is_seed(other), other)));
        for disk in stored.xml.all("devices/disk") {
            let Some(slot) = disk.get("target", "dev") else { continue };
            let path = stored.file_of(disk);
            let pool = path.and_then(|path| host.pools.present().find(|(_, pool)| pool.holds(path)));
            let mut drive = Drive { pool: pool.map(|(name, _)| name.to_owned()), ..Drive::default() };
            if pool.is_none() {
                let declared = path.and_then(|path| pool::declared_for(scope.desired, scope.provider, path));
                drive.pool = declared.map(|address| address.key.to_string());
            }
            let volume = host.volumes.iter().find(|volume| Some(volume.key.as_str()) == path);
            if let Some(volume) = volume
                && let Some(file) = VolumeFile::read(daemon, volume.clone()).await?
            {
                let format = if disk.get("driver", "type") == Some("raw") { Format::Raw } else { Format::Qcow2 };
                drive.capacity = Some(file.capacity(format));
                drive.backing = if format == Format::Raw { None } else { file.backing };
            } else if pool.is_none_or(|(_, pool)| !pool.service.is_active) {
                drive.capacity = daemon.disk_size(reference, slot).await.attempt()?.ok().map(|(_, capacity)| capacity);
            }
            self.drives.insert(slot.to_owned(), drive);
        }
        // A lease outlives a move to another network, so only that of the NIC's present one counts.
        let plugged = self.definitions.running.as_ref().unwrap_or(stored).xml.all("devices/interface");
        for (mac, network) in plugged.filter_map(|nic| Some((mac_of(nic)?, nic.get("source", "network")?))) {
            let leases = host.leases.get(network).into_iter().flatten();
            let own = leases.filter(|lease| lease.mac.as_deref().and_then(|text| Mac::parse(text).ok()) == Some(mac));
            self.addresses.extend(own.filter_map(|lease| Some((mac, lease.address.parse().ok()?))));
        }
        for nic in self.definitions.running.iter().flat_map(|running| running.xml.all("devices/interface")) {
            if host.is_unplugged(nic) {
                self.unplugged.extend(mac_of(nic));
            }
        }
        Ok(self)
    }
}

/// The wanted domains alone, if each has the wanted name. Which domain goes by a key that is not its name can only be
/// told by reading them all.
async fn read_wanted(daemon: &mut Connection, scope: &Scope<'_>, wanted: &Wanted<'_>) -> Result<Roster, Error> {
    let mut roster = Roster::default();
    for key in &wanted.keys {
        if let Ok(reference) = daemon.domain(key).await.attempt()? {
            roster.add(daemon, reference).await?;
        }
    }
    let goes_by_its_name = |domain: &&Definitions| {
        let naming = Naming::of(domain, scope);
        naming.key == domain.reference.name && scope.desired.owns(&naming.stamp)
    };
    if roster.readable.iter().filter(goes_by_its_name).count() == wanted.keys.len() {
        return Ok(roster);
    }
    Roster::read(daemon).await
}

fn two_with_one_mark(one: &LiveDomain, other: &LiveDomain) -> Observation<LiveDomain> {
    let problem = Problem::new(format!(
        "the domains {} and {} both carry its ownership mark",
        one.reference().name,
        other.reference().name
    ));
    let hint = "remove the mark from the one that is a copy, with `virsh metadata NAME urn:trueup --remove --config`";
    Observation::Unknown(Obstacle::Conflict(problem.hint(hint)))
}

/// `roster` is that of the whole host, if it has been read already.
pub async fn observe(
    daemon: &mut Connection,
    scope: &Scope<'_>,
    pools: &Shelf<LivePool>,
    wanted: &Wanted<'_>,
    roster: Option<Roster>,
) -> Result<(Shelf<LiveDomain>, Option<Listing>), Error> {
    let mut shelf = Shelf::default();
    if wanted.is_empty() {
        return Ok((shelf, None));
    }
    let mut roster = match roster {
        Some(roster) => roster,
        None => read_wanted(daemon, scope, wanted).await?,
    };
    for key in &wanted.keys {
        shelf.put(key, Observation::Absent);
        if roster.references().any(|reference| reference.name == *key) {
            continue;
        }
        // Access rules hide a domain from lists without a word, but refuse to look it up.
        match daemon.domain(key).await.tolerate(Code::NotFound) {
            Ok(Some(reference)) => roster.add(daemon, reference).await?,
            Ok(None) => {}
            Err(RpcError::Refused { message, .. }) => shelf.put(key, Observation::unknown(message)),
            Err(error) => return Err(error.into()),
        }
    }
    let host = Surroundings::read(daemon, pools).await?;
    let listing = Listing {
        domains: daemon.domains().await?,
        files: host.volumes.iter().map(|volume| volume.key.clone()).collect(),
    };
    for (reference, error) in &roster.unreadable {
        shelf.put(&reference.name, Observation::unknown(error.to_string()));
    }

    // The project's come last, so that they take their key from a stranger that has it for a name.
    let mut domains: Vec<_> = roster.readable.into_iter().map(|domain| LiveDomain::new(domain, scope)).collect();
    domains.retain(|live| wanted.includes(&live.key));
    domains.sort_by_key(|live| scope.desired.owns(&live.stamp));
    for live in domains {
        let key = live.key.clone();
        let is_ours = scope.desired.owns(&live.stamp);
        let seen = match shelf.find(&key) {
            Observation::Unknown(_) => continue,
            Observation::Present(other) if scope.desired.owns(&other.stamp) => two_with_one_mark(other, &live),
            _ if !is_ours && !wanted.keys.contains(&*key) => Observation::Present(live),
            _ => match live.read_details(daemon, scope, &host).await {
                Ok(live) => Observation::Present(live),
                Err(error) => {
                    daemon.recover().await?;
                    Observation::unknown(error.to_string())
                }
            },
        };
        shelf.put(&key, seen);
    }
    // The name of a domain that goes by another key is the key of none.
    if wanted.everything {
        for reference in &listing.domains {
            if matches!(shelf.find(&reference.name), Observation::NotLooked) {
                shelf.put(&reference.name, Observation::Absent);
            }
        }
    }
    Ok((shelf.only(|key| wanted.includes(key)), Some(listing)))
}

/// Adds the addresses that guest agents report, for marked domains that have a NIC with no lease.
pub async fn ask_agents(client: &Client, domains: &mut Shelf<LiveDomain>) {
    let is_worth_asking = |live: &&mut LiveDomain| {
        let lacks_lease = |nic| live.addresses.iter().all(|(mac, _)| mac_of(nic) != Some(*mac));
        let running = live.definitions.running.as_ref().filter(|running| running.is_agent_connected());
        live.stamp.mark().is_some()
            && running.is_some_and(|running| running.xml.all("devices/interface").any(lacks_lease))
    };
    let asking: Vec<_> = domains.present_mut().filter(is_worth_asking).map(|live| ask_agent(client, live)).collect();
    join_all(asking).await;
}

/// No answer means "not yet".
async fn ask_agent(client: &Client, live: &mut LiveDomain) {
    let Ok(mut daemon) = client.connect().await else { return };
    let Ok(Ok(interfaces)) = tokio::time::timeout(AGENT_PATIENCE, daemon.agent_interfaces(live.reference())).await
    else {
        return;
    };
    for (_, mac, addresses) in interfaces {
        let Some(mac) = mac.and_then(|text| Mac::parse(&text).ok()) else { continue };
        live.addresses.extend(addresses.iter().filter_map(|(_, address, _)| Some((mac, address.parse().ok()?))));
    }
}
