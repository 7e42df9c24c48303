//! What was seen on a Proxmox cluster.

use super::api::Loose;
use super::cluster::LiveCluster;
use super::config::Timeouts;
use super::description;
use super::file::{LiveFile, StoredFiles};
use super::guest::{Belongings, GuestType, Unmet};
use super::names::VolumeSize;
use super::preflight::Preflight;
use super::properties::{Properties, family, is_drive, is_true};
use super::restores::Restores;
use super::section::{Datacenter, Row, Stored};
use crate::base::document::{Problem, Scalar};
use crate::base::mark::Stamp;
use crate::base::value::{Mac, Size};
use crate::net::Error;
use crate::plan::register::{RegisterSight, WHOLE_SERVER};
use crate::plan::rollout::has_turn;
use crate::plan::{self, Obstacle, View};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::OnceLock;

#[derive(Clone)]
pub struct Inventory {
    /// Whether each host is online.
    pub hosts: BTreeMap<String, bool>,
    pub cluster: LiveCluster,
    /// False in a look that did not list the cluster's resources, and so knows no free memory and no storages.
    pub has_listing: bool,
    /// In bytes, for each host that tells.
    pub free_memory: BTreeMap<String, u64>,
    /// By host and name. Only those that the credentials may see.
    pub storages: BTreeMap<(String, String), Storage>,
    /// By vmid. An id that is not here has not been asked about.
    pub guests: BTreeMap<String, Sight>,
    /// By vmid: the host that the cluster lists each guest on, if that is in maintenance.
    pub listed_hosts: BTreeMap<String, String>,
    /// By volume id, likewise. A file that is known not to exist is `None`.
    pub files: BTreeMap<String, Result<Option<LiveFile>, Problem>>,
    pub stored_files: StoredFiles,
    /// Why the project's undeclared files are not known.
    pub register_fault: Option<Problem>,
    pub datacenter: Datacenter,
    /// `None` if this look did not ask for it.
    pub register: Option<RegisterSight>,
    /// Whether the records of files can be written to the project's USB mapping. `None` if this look did not tell.
    pub is_mapping_writable: Option<bool>,
    pub restores: Restores,
    /// What the last survey found to be in the way of steps.
    pub preflight: Preflight,
    /// Its name, and its former names.
    pub project_names: Vec<String>,
    pub timeouts: Timeouts,
    pub index: OnceLock<Index>,
}

/// The vmids of the few guests that every creation asks about. Made at the first question, and again when one changes.
#[derive(Clone)]
pub struct Index {
    templates: Vec<String>,
    unreadable: Vec<String>,
}

#[derive(Clone)]
pub struct Storage {
    pub is_shared: bool,
    /// What it may hold, as in `images,rootdir`.
    pub content: String,
    /// Its type, such as `lvmthin`.
    pub plugin: String,
    pub free: Option<u64>,
}

impl Storage {
    /// True also if Proxmox did not say.
    fn may_hold(&self, content: &str) -> bool {
        self.content.is_empty() || self.content.split(',').any(|held| held == content)
    }
}

#[derive(Clone)]
pub enum Sight {
    Free,
    Guest(Box<LiveGuest>),
    /// With the name that the cluster last listed it under.
    Unreadable {
        obstacle: Obstacle,
        name: String,
    },
}

#[derive(Clone)]
pub struct LiveGuest {
    pub guest_type: GuestType,
    pub vmid: String,
    pub host: String,
    /// As the cluster listed it, which lags behind its configuration.
    pub listed_name: String,
    pub running: bool,
    /// The id of its process on its host. Every start gives it another.
    pub process: Option<String>,
    pub pool: Option<String>,
    /// What HA is asked to keep it in, if it is a resource there.
    pub ha_state: Option<String>,
    /// With pending values as if they were applied.
    config: BTreeMap<String, String>,
    /// For keys with a pending change: the value in force.
    superseded: BTreeMap<String, Option<String>>,
    /// For each `ipconfigN` that has changed since the VM started: the value that it started with.
    pub started_with: BTreeMap<String, Option<String>>,
    /// Slots whose volume Proxmox will destroy once it can apply their pending removal.
    doomed: Vec<String>,
    /// Those of them whose removal has failed or was put off. They count as attached, and the next step takes the removal back.
    pub failed_removals: Vec<String>,
    /// Without the mark.
    pub description: String,
    pub stamp: Stamp,
    /// What the guest reports, if it was asked and answered.
    pub interfaces: Vec<(Mac, Vec<IpAddr>)>,
    /// Read only for a container that may be about to be rebuilt.
    pub belongings: Option<Belongings>,
    /// Its firewall's options and rules. `None` if they were not asked for.
    pub firewall: Option<Result<Stored, Error>>,
    /// Its replication jobs, likewise.
    pub replication: Option<Vec<Row>>,
    /// A container's raw `lxc.*` lines, likewise.
    pub raw_lines: Option<String>,
    /// Its part of [`Inventory::preflight`].
    pub unmet: Unmet,
}

/// A row of `GET .../pending`, which gives both views of the configuration in one request.
#[derive(Deserialize)]
pub struct ConfigRow {
    pub key: String,
    pub value: Option<Loose>,
    pub pending: Option<Loose>,
    pub delete: Option<Loose>,
}

pub struct Volume {
    pub slot: String,
    pub id: String,
    pub size: Option<Size>,
    pub is_cdrom: bool,
}

impl Volume {
    pub fn storage(&self) -> Option<&str> {
        // A path on the host may have a colon too.
        self.id.split_once(':').map(|(storage, _)| storage).filter(|storage| !storage.starts_with('/'))
    }

    /// The guest whose id is in the volume's name. Proxmox frees a volume only with that guest.
    pub fn owner(&self) -> Option<&str> {
        let name = self.id.split_once(':')?.1.rsplit('/').next()?;
        let rest = ["vm-", "base-", "subvol-", "basevol-"].iter().find_map(|prefix| name.strip_prefix(prefix))?;
        rest.split('-').next().filter(|vmid| vmid.parse::<u32>().is_ok())
    }

    /// Whether its id names the template's volume that it is an overlay of.
    pub fn is_linked_clone(&self) -> bool {
        let path = self.id.split_once(':').map_or("", |(_, path)| path);
        path.split('/').rev().skip(1).any(|part| part.starts_with("base-") || part.starts_with("basevol-"))
    }

    pub fn is_cloud_init(&self) -> bool {
        self.is_cdrom && self.id.contains("cloudinit") && !self.id.contains(":iso/")
    }
}

/// A size as a drive's property gives it, where no unit means bytes.
pub fn drive_size(text: &str) -> Option<Size> {
    text.parse().map(Size).ok().or_else(|| VolumeSize::parse(text).ok().map(|size| size.0))
}

impl LiveGuest {
    pub fn new(guest_type: GuestType, vmid: String, host: String, rows: Vec<ConfigRow>) -> Self {
        let (mut config, mut superseded) = (BTreeMap::new(), BTreeMap::new());
        let mut doomed = Vec::new();
        for ConfigRow { key, value, pending, delete } in rows {
            let delete = delete.unwrap_or_default().0;
            let is_deleted = !["", "0"].contains(&delete.as_str());
            // A removal is forced if it is 2. That of an unused volume always destroys it.
            if is_deleted && is_drive(&key) && (delete == "2" || family(&key) == "unused") {
                doomed.push(key.clone());
            }
            if is_deleted || pending.is_some() {
                superseded.insert(key.clone(), value.clone().map(|value| value.0));
            }
            if !is_deleted && let Some(value) = pending.or(value) {
                config.insert(key, value.0);
            }
        }
        let (description, stamp) = description::split(&config.remove("description").unwrap_or_default(), &vmid);
        Self {
            guest_type,
            vmid,
            host,
            listed_name: String::new(),
            running: false,
            process: None,
            pool: None,
            ha_state: None,
            config,
            superseded,
            description,
            stamp,
            started_with: BTreeMap::new(),
            doomed,
            failed_removals: Vec::new(),
            interfaces: Vec::new(),
            belongings: None,
            firewall: None,
            replication: None,
            raw_lines: None,
            unmet: Unmet::new(),
        }
    }

    /// A stopped guest has nothing pending unless Proxmox failed to apply it, or a turn has only just stopped it.
    pub fn set_running(&mut self, running: bool) {
        self.running = running;
        if running || self.stamp.mark().is_some_and(has_turn) {
            return;
        }
        self.keep_doomed(|_| true);
    }

    /// Makes these of the volumes that await their destruction count as attached. See [`Self::failed_removals`].
    pub fn keep_doomed(&mut self, is_kept: impl Fn(&str) -> bool) {
        let (kept, others): (Vec<_>, _) = std::mem::take(&mut self.doomed).into_iter().partition(|slot| is_kept(slot));
        self.doomed = others;
        for slot in kept {
            if let Some(Some(in_force)) = self.superseded.remove(&slot) {
                self.config.insert(slot.clone(), in_force);
                self.failed_removals.push(slot);
            }
        }
    }

    /// For each key with a pending change: its new value, or `None` if it is to be removed.
    pub fn pending(&self) -> BTreeMap<String, Option<String>> {
        self.superseded.keys().map(|key| (key.clone(), self.config.get(key).cloned())).collect()
    }

    /// Whether it is still in use, and goes at the next restart.
    pub fn is_being_removed(&self, key: &str) -> bool {
        self.value(key).is_none() && self.get(key, View::InForce).is_some()
    }

    /// A stopped guest takes up its pending values when it starts, so for it the two views are one.
    pub fn get(&self, key: &str, view: View) -> Option<&str> {
        match self.superseded.get(key).or_else(|| self.started_with.get(key)) {
            Some(in_force) if view == View::InForce && self.running => in_force.as_deref(),
            _ => self.config.get(key).map(String::as_str),
        }
    }

    pub fn value(&self, key: &str) -> Option<&str> {
        self.get(key, View::Configured)
    }

    pub fn flag(&self, key: &str) -> bool {
        self.value(key).is_some_and(is_true)
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.config.keys().map(String::as_str)
    }

    pub fn properties(&self, key: &str) -> Properties {
        Properties::parse(key, self.value(key).unwrap_or_default())
    }

    pub fn digest(&self) -> &str {
        self.value("digest").unwrap_or_default()
    }

    pub fn is_ha_managed(&self) -> bool {
        self.ha_state.as_ref().is_some_and(|state| state != "ignored")
    }

    pub fn is_being_created(&self) -> bool {
        self.stamp.mark().is_some_and(|mark| mark.creating)
    }

    pub fn has_agent(&self) -> bool {
        Properties::parse("agent", self.get("agent", View::InForce).unwrap_or_default())
            .get("enabled")
            .is_some_and(is_true)
    }

    pub fn has_cloud_init_drive(&self, view: View) -> bool {
        self.volumes(view).iter().any(Volume::is_cloud_init)
    }

    pub fn hot_plugs(&self, feature: &str) -> bool {
        let features =
            self.get("hotplug", View::InForce).filter(|features| *features != "1").unwrap_or("network,disk,usb");
        features.split([',', ';', ' ']).any(|enabled| enabled == feature)
    }

    pub fn can_unplug_disk(&self, slot: &str) -> bool {
        ["scsi", "virtio"].contains(&family(slot)) && self.hot_plugs("disk")
    }

    pub fn boots_from(&self, slot: &str) -> bool {
        self.properties("boot").get("order").is_some_and(|order| order.split(';').any(|listed| listed == slot))
    }

    /// Every volume that the configuration names in either view, detached ones included.
    pub fn volumes(&self, view: View) -> Vec<Volume> {
        let slots: std::collections::BTreeSet<&String> =
            self.config.keys().chain(self.superseded.keys()).filter(|key| is_drive(key)).collect();
        let volume = |slot: &String| {
            let drive = Properties::parse(slot, self.get(slot, view)?);
            let id = drive.get("file").filter(|id| !["none", "cdrom"].contains(id))?.to_owned();
            Some(Volume {
                slot: slot.clone(),
                id,
                size: drive.get("size").and_then(drive_size),
                is_cdrom: drive.get("media") == Some("cdrom"),
            })
        };
        slots.into_iter().filter_map(volume).collect()
    }
}

/// The planner weighs a change with nothing but the guest in hand.
fn hand_out_unmet(preflight: &Preflight, sight: &mut Sight) {
    if let Sight::Guest(guest) = sight {
        guest.unmet = preflight.unmet.get(&guest.vmid).cloned().unwrap_or_default();
    }
}

impl Sight {
    fn is_indexed(&self) -> bool {
        match self {
            Self::Free => false,
            Self::Guest(guest) => guest.flag("template"),
            Self::Unreadable { .. } => true,
        }
    }
}

impl Inventory {
    pub fn live_guests(&self) -> impl Iterator<Item = &LiveGuest> {
        self.guests.values().filter_map(|sight| if let Sight::Guest(guest) = sight { Some(&**guest) } else { None })
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let templates = self.live_guests().filter(|guest| guest.flag("template"));
            let unreadable = self.guests.iter().filter(|(_, sight)| matches!(sight, Sight::Unreadable { .. }));
            Index {
                templates: templates.map(|guest| guest.vmid.clone()).collect(),
                unreadable: unreadable.map(|(vmid, _)| vmid.clone()).collect(),
            }
        })
    }

    pub fn guest(&self, vmid: &str) -> Option<&LiveGuest> {
        if let Some(Sight::Guest(guest)) = self.guests.get(vmid) { Some(guest) } else { None }
    }

    pub fn first_online_host(&self) -> Option<&str> {
        self.hosts.iter().find(|(_, online)| **online).map(|(host, _)| host.as_str())
    }

    pub fn set_guests(&mut self, guests: BTreeMap<String, Sight>) {
        for (vmid, mut sight) in guests {
            hand_out_unmet(&self.preflight, &mut sight);
            // Rules that have just been taken out are no longer read, but an IP set may be waiting for just that.
            if let (Sight::Guest(newer), Some(older)) = (&mut sight, self.guest(&vmid))
                && newer.firewall.is_none()
            {
                newer.firewall.clone_from(&older.firewall);
            }
            let has_departed = self.guest(&vmid).is_some_and(|older| match &sight {
                Sight::Guest(newer) => older.ha_state.is_some() && newer.ha_state.is_none(),
                Sight::Free => true,
                Sight::Unreadable { .. } => false,
            });
            if has_departed {
                self.datacenter.note_departure(&vmid);
            }
            let is_indexed = sight.is_indexed();
            let earlier = self.guests.insert(vmid, sight);
            if is_indexed || earlier.is_some_and(|earlier| earlier.is_indexed()) {
                self.index.take();
            }
        }
    }

    pub fn set_preflight(&mut self, preflight: Preflight) {
        for sight in self.guests.values_mut() {
            hand_out_unmet(&preflight, sight);
        }
        self.preflight = preflight;
    }

    pub fn templates(&self) -> impl Iterator<Item = &LiveGuest> {
        self.index().templates.iter().filter_map(|vmid| match self.guests.get(vmid)? {
            Sight::Guest(guest) => Some(&**guest),
            _ => None,
        })
    }

    pub fn check_host(&self, host: &str) -> Result<(), Obstacle> {
        match self.hosts.get(host) {
            Some(true) => Ok(()),
            Some(false) => Err(Obstacle::Unknown(Problem::new(format!("its host {host} is offline")))),
            None => {
                let names: Vec<&str> = self.hosts.keys().map(String::as_str).collect();
                let problem = Problem::new(format!("there is no host {host}"));
                Err(Obstacle::Conflict(problem.hint(format!("the hosts are {}", names.join(", ")))))
            }
        }
    }

    pub fn check_storage(&self, host: &str, storage: &str) -> Result<(), Obstacle> {
        if self.may_have_storage(host, storage) {
            return Ok(());
        }
        let problem = Problem::new(format!("the storage {storage} is not on {host}"));
        Err(Obstacle::Conflict(problem.hint("use another storage or host")))
    }

    /// For what must not fail halfway.
    pub fn check_content(&self, host: &str, storage: &str, content: &str) -> Result<(), Obstacle> {
        let seen = self.storages.get(&(host.to_owned(), storage.to_owned()));
        if seen.is_some_and(|seen| seen.may_hold(content)) {
            return Ok(());
        }
        let problem = Problem::new(format!("{host} shows no storage {storage} with the content `{content}`"));
        Err(Obstacle::Conflict(problem.hint("use another storage, or grant Datastore.Audit on it")))
    }

    /// Only if the storage is known not to have this type of content enabled, which is the same on every host.
    pub fn content_problem(&self, storage: &str, content: &str) -> Option<Problem> {
        let (_, seen) = self.storages.iter().find(|((_, name), _)| name == storage)?;
        if seen.may_hold(content) {
            return None;
        }
        let problem = Problem::new(format!("the storage {storage} does not take the content `{content}`"));
        Some(problem.hint("use another storage, or enable that content on it in Proxmox"))
    }

    /// The vmid and last known name of each guest that is listed but could not be read.
    pub fn unreadable(&self) -> impl Iterator<Item = (&str, &str)> {
        self.index().unreadable.iter().filter_map(|vmid| match self.guests.get(vmid)? {
            Sight::Unreadable { name, .. } => Some((vmid.as_str(), name.as_str())),
            _ => None,
        })
    }

    pub fn is_shared(&self, storage: &str) -> bool {
        self.storages.iter().any(|((_, name), seen)| name == storage && seen.is_shared)
    }

    /// False only where the storage is known, and known not to be on that host.
    pub fn may_have_storage(&self, host: &str, storage: &str) -> bool {
        self.storages.contains_key(&(host.to_owned(), storage.to_owned()))
            || self.storages.keys().all(|(_, name)| name != storage)
    }

    /// Proxmox allocates under a lock for each storage, and gives up on it after ten seconds.
    pub fn lane(&self, host: &str, storage: &str) -> String {
        if self.is_shared(storage) { storage.to_owned() } else { format!("{storage} on {host}") }
    }
}

impl plan::Inventory for Inventory {
    fn absorb(&mut self, newer: Self) {
        self.hosts = newer.hosts;
        if newer.has_listing {
            self.storages = newer.storages;
            self.free_memory = newer.free_memory;
            self.listed_hosts = newer.listed_hosts;
        }
        self.cluster.absorb(newer.cluster);
        self.files.extend(newer.files);
        self.datacenter.absorb(newer.datacenter);
        self.restores.extend(newer.restores);
        self.set_guests(newer.guests);
        self.is_mapping_writable = newer.is_mapping_writable.or(self.is_mapping_writable);
        if newer.register.is_some() {
            self.register = newer.register;
        }
    }

    fn registers(&self) -> Vec<(&str, &RegisterSight)> {
        self.register.iter().map(|sight| (WHOLE_SERVER, sight)).collect()
    }

    fn is_fully_seen(&self, kind: &str) -> bool {
        if kind == <super::File as plan::Kind>::NAME {
            self.register_fault.is_none() && self.files.values().all(Result::is_ok)
        } else if super::datacenter::TABLES.iter().any(|table| table.kind == kind) {
            self.datacenter.is_fully_seen(kind)
        } else {
            self.unreadable().next().is_none()
        }
    }

    fn evacuations(&self, desired: &plan::Desired, provider: &str) -> Vec<plan::rollout::Evacuation> {
        super::placement::evacuations(desired, provider, self)
    }

    fn offline_hosts(&self) -> Vec<(&str, Vec<&str>)> {
        let guests_on = |host: &String| {
            self.listed_hosts.iter().filter(|(_, on)| *on == host).map(|(vmid, _)| vmid.as_str()).collect()
        };
        self.hosts.iter().filter(|(_, online)| !**online).map(|(host, _)| (host.as_str(), guests_on(host))).collect()
    }

    fn warnings(&self) -> Vec<String> {
        let offline = self.hosts.iter().filter(|(_, online)| !**online);
        let mut warnings: Vec<_> = offline.map(|(host, _)| format!("the host {host} is offline")).collect();
        warnings.extend(self.register_fault.iter().map(ToString::to_string));
        warnings.extend(self.datacenter.warnings());
        warnings.extend(self.preflight.lacking_privileges.clone());
        let unread = self
            .guests
            .iter()
            .filter(|(_, sight)| matches!(sight, Sight::Unreadable { obstacle: Obstacle::Unknown(_), .. }));
        let unread: Vec<&str> = unread.map(|(vmid, _)| vmid.as_str()).collect();
        if !unread.is_empty() {
            let more = if unread.len() > 10 { format!(" and {} more", unread.len() - 10) } else { String::new() };
            warnings
                .push(format!("these guests could not be read: {}{more}", unread[..unread.len().min(10)].join(", ")));
        }
        warnings
    }
}
