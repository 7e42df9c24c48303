//! Reads domains, with their disks and their addresses.

use super::definition::{Definition, Definitions, mac_of};
use super::spec::Class;
use super::{Domain, storage};
use crate::document::Scalar;
use crate::mark::{Mark, Stamp};
use crate::plan::{Observation, Resource};
use crate::provider::libvirt::inventory::Shelf;
use crate::provider::libvirt::marks;
use crate::provider::libvirt::pool::LivePool;
use crate::provider::libvirt::rpc::{Client, Code, Connection, DomainRef, Lease, Tolerate, VolumeRef};
use crate::provider::libvirt::survey::{Wanted, observation};
use crate::provider::libvirt::volume::{Format, VolumeFile};
use crate::provider::libvirt::xml::Element;
use crate::provider::{Error, Scope};
use crate::value::Mac;
use futures_util::future::join_all;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

/// In the metadata of a renamed domain: the key that it goes by, since libvirt cannot rename one that is running.
const KEY_ENTRY: &str = "key";
/// In the metadata: a slot whose disk was released, so that its name no longer makes it the domain's own.
pub const RELEASED_ENTRY: &str = "released";
/// An agent is the guest's to run, and may never answer.
const AGENT_PATIENCE: Duration = Duration::from_secs(5);

pub struct LiveDomain {
    pub key: String,
    pub definitions: Definitions,
    pub stamp: Stamp,
    /// The rest is read only for domains that are the project's or that it declares.
    pub autostarts: bool,
    pub is_transient: bool,
    /// By slot.
    pub drives: BTreeMap<String, Drive>,
    /// With the part that each was made for. Some may not be attached.
    pub own_volumes: Vec<(String, VolumeFile)>,
    /// The newest first.
    pub addresses: Vec<(Mac, IpAddr)>,
}

#[derive(Default)]
pub struct Drive {
    /// The pool whose folder the file is in.
    pub pool: Option<String>,
    /// `None` if the file cannot be opened.
    pub capacity: Option<u64>,
    backing: Option<String>,
}

/// A project's domain goes by the key of the resource that took it over with `renamedFrom`. Others go by their name.
fn key_of(definitions: &Definitions, stamp: &Stamp, scope: &Scope) -> String {
    let name = &definitions.reference.name;
    let Some(mark) = scope.desired.own_mark(stamp) else { return name.clone() };
    let here = || scope.desired.resources().iter().filter(|resource| resource.address.provider == *scope.provider);
    let is_heir = |resource: &&Resource| resource.rules.renamed_from.contains(&mark.resource);
    match here().find(|resource| resource.id.to_string() == mark.resource || is_heir(resource)) {
        Some(owner) if *owner.address.key == **name => name.clone(),
        Some(owner) if is_heir(&owner) && owner.spec::<Domain>().is_some_and(|spec| !spec.is_name_fixed) => {
            owner.address.key.to_string()
        }
        _ => marks::entries(&definitions.stored.xml, KEY_ENTRY).next().map_or_else(|| name.clone(), Element::text),
    }
}

impl LiveDomain {
    fn new(definitions: Definitions, scope: &Scope) -> Self {
        let mut stamp = marks::embedded_stamp(&definitions.stored.xml, &definitions.reference.name);
        let key = key_of(&definitions, &stamp, scope);
        if let Stamp::Marked(mark) = &mut stamp {
            mark.object = Mark::object_id(&key);
        }
        let (drives, own_volumes, addresses) = Default::default();
        Self { key, definitions, stamp, autostarts: false, is_transient: false, drives, own_volumes, addresses }
    }

    pub fn reference(&self) -> &DomainRef {
        &self.definitions.reference
    }

    pub fn is_running(&self) -> bool {
        self.definitions.running.is_some()
    }

    /// On the host a mark names the domain itself, so that a clone does not inherit it.
    pub fn embed(&self, definition: &mut Element, mark: Option<&Mark>) {
        let name = &self.reference().name;
        marks::set_entries(
            definition,
            KEY_ENTRY,
            (self.key != *name).then(|| Element::new(KEY_ENTRY).with_text(&self.key)),
        );
        marks::embed(definition, mark.map(|mark| Mark { object: Mark::object_id(name), ..mark.clone() }).as_ref());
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
        definition.chain(disk).skip(1).chain(drive.filter(|_| is_stored).and_then(|drive| drive.backing.as_deref()))
    }

    pub fn released_slots(&self) -> impl Iterator<Item = String> {
        marks::entries(&self.definitions.stored.xml, RELEASED_ENTRY).map(Element::text)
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

    async fn read_details(mut self, daemon: &mut Connection, host: &Surroundings<'_>) -> Result<Option<Self>, Error> {
        let Definitions { reference, stored, .. } = &self.definitions;
        self.autostarts = daemon.domain_autostarts(reference).await?;
        self.is_transient = self.is_running() && !daemon.domain_is_persistent(reference).await?;
        for volume in &host.volumes {
            if let Some(part) = storage::part_of(reference, &volume.name)
                && self.released_slots().all(|slot| slot != part)
            {
                self.own_volumes
                    .extend(VolumeFile::read(daemon, volume.clone()).await?.map(|file| (part.to_owned(), file)));
            }
        }
        self.own_volumes
            .sort_by(|(one, _), (other, _)| (storage::is_seed(one), one).cmp(&(storage::is_seed(other), other)));
        for disk in stored.xml.all("devices/disk") {
            let (Some(slot), path) = (disk.get("target", "dev"), stored.file_of(disk)) else { continue };
            let pool = path.and_then(|path| host.pools.present().find(|(_, pool)| pool.holds(path)));
            let mut drive = Drive { pool: pool.map(|(name, _)| name.to_owned()), ..Drive::default() };
            let volume = host.volumes.iter().find(|volume| Some(volume.key.as_str()) == path);
            if let Some(volume) = volume
                && let Some(file) = VolumeFile::read(daemon, volume.clone()).await?
            {
                let format = if disk.get("driver", "type") == Some("raw") { Format::Raw } else { Format::Qcow2 };
                (drive.capacity, drive.backing) =
                    (Some(file.capacity(format)), file.backing.filter(|_| format != Format::Raw));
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
        Ok(Some(self))
    }
}

/// What all domains of one survey share.
struct Surroundings<'a> {
    pools: &'a Shelf<LivePool>,
    volumes: Vec<VolumeRef>,
    /// By network, the newest first.
    leases: BTreeMap<String, Vec<Lease>>,
}

impl<'a> Surroundings<'a> {
    async fn read(daemon: &mut Connection, pools: &'a Shelf<LivePool>) -> Result<Self, Error> {
        let mut host = Self { pools, volumes: Vec::new(), leases: BTreeMap::new() };
        for pool in pools.present().map(|(_, pool)| pool).filter(|pool| pool.service.is_active).collect::<Vec<_>>() {
            let listed = daemon.volumes(&pool.reference).await.tolerate(Code::WrongState).tolerate(Code::NotFound)?;
            host.volumes.extend(listed.flatten().into_iter().flatten());
        }
        for network in daemon.networks().await? {
            let mut leases = daemon.leases(&network).await.attempt()?.unwrap_or_default();
            // Zero is a lease that never ends.
            leases.sort_by_key(|lease| Reverse(if lease.expires == 0 { i64::MAX } else { lease.expires }));
            host.leases.insert(network.name, leases);
        }
        Ok(host)
    }
}

pub async fn observe(
    daemon: &mut Connection,
    scope: &Scope<'_>,
    pools: &Shelf<LivePool>,
    wanted: &Wanted<'_>,
) -> Result<Shelf<LiveDomain>, Error> {
    let mut shelf = Shelf::default();
    if wanted.is_empty() {
        return Ok(shelf);
    }
    let listed: Vec<String> = daemon.domains().await?.into_iter().map(|domain| domain.name).collect();
    // Which domain has a key that is no domain's name can only be told by reading them all.
    let everything = wanted.everything || wanted.keys.iter().any(|key| listed.iter().all(|name| name != key));
    let host = Surroundings::read(daemon, pools).await?;
    let mut renamed = Vec::new();
    for name in (Wanted { keys: wanted.keys.clone(), everything }).with_listed(listed) {
        let read = Definitions::named(daemon, &name)
            .await
            .map(|found| found.map(|definitions| LiveDomain::new(definitions, scope)));
        let key = read.as_ref().ok().and_then(Option::as_ref).map_or(&name, |live| &live.key).clone();
        let is_ours = |live: &LiveDomain| scope.desired.owns(&live.stamp);
        let seen = observation(match read {
            Ok(Some(live)) if wanted.keys.contains(&*key) || wanted.everything && is_ours(&live) => {
                live.read_details(daemon, &host).await
            }
            other => other,
        })?;
        if key == name {
            shelf.put(&name, seen);
        } else {
            shelf.put(&name, Observation::Absent);
            renamed.push((key, seen));
        }
    }
    renamed.into_iter().for_each(|(key, seen)| shelf.put(&key, seen));
    Ok(shelf.only(|key| wanted.includes(key)))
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
