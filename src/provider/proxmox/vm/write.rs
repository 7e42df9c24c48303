//! Builds the configuration keys that a set of changes needs, and no others.
//!
//! A device is always rewritten from its present value. Built afresh, a disk would be replaced by an empty one and a
//! NIC would get a new MAC address.

use super::super::api::Params;
use super::super::inventory::LiveVm;
use super::binding::{Codec, binding, ip_config};
use super::kind::size;
use super::{CLOUD_INIT_DRIVE, PASSWORD, VmSpec, device};
use crate::document::Problem;
use crate::plan::{Value, View};
use std::collections::{BTreeMap, BTreeSet};

pub struct Writer<'a> {
    spec: &'a VmSpec,
    /// `None` for a guest that is being created.
    live: Option<&'a LiveVm>,
    /// `None` deletes the key.
    keys: BTreeMap<String, Option<String>>,
    /// Those on which volumes will be allocated.
    pub storages: BTreeSet<String>,
}

impl VmSpec {
    pub(super) fn new_disk_storage(&self, slot: &str) -> Option<&str> {
        self.text(&format!("disks.{slot}.storage")).or_else(|| self.clone_storage())
    }

    pub(super) fn clone_storage(&self) -> Option<&str> {
        Some(&self.clone.as_ref()?.storage.as_ref()?.0)
    }
}

impl<'a> Writer<'a> {
    pub fn new(spec: &'a VmSpec, live: Option<&'a LiveVm>) -> Self {
        Self { spec, live, keys: BTreeMap::new(), storages: BTreeSet::new() }
    }

    fn stored(&self, key: &str) -> Option<&str> {
        self.keys.get(key).map_or_else(|| self.live?.value(key), Option::as_deref)
    }

    pub fn put(&mut self, key: &str, value: Option<String>) {
        self.keys.insert(key.to_owned(), value);
    }

    /// `None` returns the field to Proxmox's default.
    pub fn set(&mut self, field: &str, value: Option<&Value>) -> Result<(), Problem> {
        match device(field) {
            Some(("nics", slot, "")) if value.is_none() => self.remove_nic(slot),
            Some((devices, slot, _)) if self.live.is_none_or(|live| live.value(slot).is_none()) => {
                self.add_device(devices, slot)?
            }
            _ if field == PASSWORD => self
                .put("cipassword", value.and(self.spec.password.as_ref()).map(|password| password.expose().to_owned())),
            _ if field == CLOUD_INIT_DRIVE => self.add_cloud_init_drive()?,
            _ => self.set_bound(field, value),
        }
        Ok(())
    }

    fn set_bound(&mut self, field: &str, value: Option<&Value>) {
        let Some(binding) = binding(field) else { return };
        let stored = self.stored(&binding.key);
        // Sizes and storages have calls of their own. Sending the drive again makes Proxmox read its size anew.
        let written = if matches!(binding.codec, Codec::DriveSize | Codec::Storage) {
            stored.map(str::to_owned)
        } else {
            binding.write(stored, value)
        };
        self.put(&binding.key, written);
    }

    fn remove_nic(&mut self, slot: &str) {
        self.put(slot, None);
        if self.stored(&ip_config(slot)).is_some() {
            self.put(&ip_config(slot), None);
        }
    }

    /// With all that the manifest says of it, since ignored keys too apply at creation.
    fn add_device(&mut self, devices: &str, slot: &str) -> Result<(), Problem> {
        if self.keys.contains_key(slot) {
            return Ok(());
        }
        let spec = self.spec;
        super::effect::incomplete(spec, devices, slot).map_or(Ok(()), Err)?;
        let start = match (spec.new_disk_storage(slot), size(spec.values.get(&format!("disks.{slot}.size")))) {
            (Some(storage), Some(size)) => {
                self.storages.insert(storage.to_owned());
                let format = spec.disk_formats.get(slot).map(|format| format!(",format={format}")).unwrap_or_default();
                format!("{storage}:{}{format}", size.mib() as f64 / 1024.0)
            }
            _ => "virtio".to_owned(),
        };
        self.put(slot, Some(start));
        let prefix = format!("{devices}.{slot}.");
        spec.values
            .iter()
            .filter(|(key, _)| key.starts_with(&prefix))
            .for_each(|(key, value)| self.set_bound(key, Some(value)));
        Ok(())
    }

    fn add_cloud_init_drive(&mut self) -> Result<(), Problem> {
        let volumes = self.live.map(|live| live.volumes(View::Configured)).unwrap_or_default();
        let beside_a_disk = volumes.iter().filter(|volume| !volume.is_cdrom).find_map(|volume| volume.storage());
        let beside_a_new_disk = self.spec.slots("disks").find_map(|slot| self.spec.new_disk_storage(slot));
        let storage = self.spec.cloud_init_storage.as_deref().or(beside_a_disk).or(beside_a_new_disk);
        let storage = storage.ok_or_else(|| {
            Problem::new("there is no disk to put the cloud-init drive beside").hint("set `cloudInit.storage`")
        })?;
        let is_free =
            |slot: &&str| self.stored(slot).is_none() && self.spec.slots("disks").all(|declared| declared != *slot);
        let slot = ["ide2", "ide0", "ide1", "ide3"].into_iter().find(is_free);
        let slot = slot.ok_or_else(|| {
            Problem::new("there is no free slot for the cloud-init drive").hint("free one of ide0 to ide3")
        })?;
        self.storages.insert(storage.to_owned());
        self.put(slot, Some(format!("{storage}:cloudinit")));
        Ok(())
    }

    pub fn into_params(self) -> Params {
        let deleted: Vec<&str> = self
            .keys
            .iter()
            .filter(|(_, value)| value.is_none() && self.live.is_some())
            .map(|(key, _)| key.as_str())
            .collect();
        let delete = (!deleted.is_empty()).then(|| ("delete".to_owned(), deleted.join(",")));
        self.keys.into_iter().filter_map(|(key, value)| Some((key, value?))).chain(delete).collect()
    }
}
