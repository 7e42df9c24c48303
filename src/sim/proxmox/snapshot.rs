//! A guest's snapshots, and what taking, deleting and returning to one does to it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::error::{Outcome, ensure, failure};
use super::guest::{Guest, Kind, is_attached_volume, volume_of};
use super::properties::{Properties, family, random_uuid};
use super::site::Site;
use super::storage::Storage;
use super::vm::drives;
use super::volume::{Volume, owner};
use crate::sim::unix_time;

#[derive(Clone, Serialize)]
pub struct Snapshot {
    /// The guest's settings, with `parent`, and without its description and unused disks.
    pub config: Properties,
    pub description: String,
    pub time: i64,
    /// Whether it holds the memory of a running VM.
    pub vmstate: bool,
    /// Each volume as it was, by id.
    pub volumes: BTreeMap<String, Volume>,
}

/// A rollback leaves these keys as they are.
fn stays_current(key: &str) -> bool {
    matches!(family(key), "description" | "unused")
}

impl Guest {
    pub fn snapshot(&self, name: &str) -> Outcome<&Snapshot> {
        self.snapshots.get(name).ok_or_else(|| failure!("snapshot '{name}' does not exist"))
    }

    pub fn is_in_snapshot(&self, volid: &str) -> bool {
        self.snapshots.values().any(|snapshot| snapshot.volumes.contains_key(volid))
    }

    /// The disks and mount points in force. CD drives have nothing to snapshot.
    fn writable_volumes(&self) -> Vec<String> {
        let disks = self.config.iter().filter(|(slot, value)| is_attached_volume(slot) && !drives::is_cdrom(value));
        disks.map(|(_, value)| volume_of(value).to_owned()).collect()
    }

    pub fn can_snapshot(&self, site: &Site) -> bool {
        self.writable_volumes().iter().all(|volid| {
            let is_thin = site.storage_of(volid).is_ok_and(Storage::has_snapshots);
            is_thin || self.kind == Kind::Vm && site.volume(self.host, volid).is_ok_and(|disk| disk.format == "qcow2")
        })
    }

    pub fn take_snapshot(&mut self, site: &Site, name: &str, vmstate: bool) -> Outcome {
        let mut volumes = BTreeMap::new();
        for volid in self.writable_volumes() {
            let volume = site.volume(self.host, &volid)?.clone();
            volumes.insert(volid, volume);
        }
        let config = self.config.filtered(|key| !stays_current(key));
        let snapshot = Snapshot { config, description: String::new(), time: unix_time(), vmstate, volumes };
        self.snapshots.insert(name.to_owned(), snapshot);
        self.config.set("parent", name);
        Ok(())
    }

    pub fn describe_snapshot(&mut self, name: &str, description: &str) -> Outcome {
        let snapshot = self.snapshots.get_mut(name).ok_or_else(|| failure!("snapshot '{name}' does not exist"))?;
        snapshot.description = description.trim_end().to_owned();
        if self.kind == Kind::Container && !snapshot.description.is_empty() {
            snapshot.description.push('\n');
        }
        Ok(())
    }

    pub fn delete_snapshot(&mut self, name: &str) -> Outcome {
        let deleted = self.snapshot(name)?.clone();
        self.snapshots.remove(name);
        let snapshots = self.snapshots.values_mut().map(|snapshot| &mut snapshot.config);
        for config in snapshots.chain([&mut self.config]).filter(|config| config.text("parent") == name) {
            config.remove("parent");
            config.0.extend(deleted.config.filtered(|key| key == "parent").0);
        }
        self.keep_as_unused(deleted.volumes.into_keys());
        Ok(())
    }

    /// Takes no notice of `protection`, and drops what is pending.
    pub fn roll_back(&mut self, site: &mut Site, name: &str) -> Outcome {
        let snapshot = self.snapshot(name)?.clone();
        for (volid, saved) in &snapshot.volumes {
            let volume = site.shelf_mut(site.storage_of(volid)?, self.host).get_mut(volid);
            ensure!(volume.is_some(), "volume '{volid}' does not exist");
            if let Some(volume) = volume {
                volume.data = saved.data;
                volume.size = saved.size;
            }
        }
        let newer = self.writable_volumes();
        self.config = self.config.filtered(stays_current);
        for (key, value) in snapshot.config.iter() {
            self.store(key, value);
        }
        self.config.set("parent", name);
        if self.config.get("vmgenid").is_some_and(|id| id != "0") {
            self.config.set("vmgenid", random_uuid());
        }
        self.pending = Properties::default();
        self.pending_deletes.clear();
        self.keep_as_unused(newer);
        Ok(())
    }

    fn keep_as_unused(&mut self, volids: impl IntoIterator<Item = String>) {
        for volid in volids {
            if owner(&volid) == Some(self.vmid) && self.volumes().all(|(_, used)| used != volid) {
                self.add_unused(&volid);
            }
        }
    }
}
