//! Builds the configuration keys that a set of changes needs, and no others.
//!
//! A device is always rewritten from its present value. Built afresh, a disk would be replaced by an empty one and a
//! NIC would get a new MAC address.

use super::super::api::Params;
use super::super::inventory::LiveGuest;
use super::super::permission::Permission;
use super::super::properties::Properties;
use super::binding::{Codec, binding, ip_config};
use super::cicustom::{self, Override};
use super::pending::with_volume_of;
use super::{CLOUD_INIT_DRIVE, Device, EMPTY_DRIVE, Group, GuestSpec, PASSWORD, size, smbios};
use crate::base::document::Problem;
use crate::plan::{Value, View};
use std::collections::{BTreeMap, BTreeSet};

pub struct Writer<'a> {
    spec: &'a GuestSpec,
    /// `None` for a guest that is being created.
    live: Option<&'a LiveGuest>,
    /// `None` deletes the key.
    keys: BTreeMap<String, Option<String>>,
    /// Those on which volumes will be allocated.
    pub storages: BTreeSet<String>,
}

/// The value for a CD drive with this file in it, or none. Of `stored`, it keeps all that is not about the old medium.
pub fn cd_drive(slot: &str, stored: Option<&str>, file: Option<&str>) -> String {
    let mut drive = Properties::parse(slot, stored.unwrap_or_default());
    drive.set("file", Some(file.unwrap_or("none").to_owned()));
    drive.set("media", Some("cdrom".to_owned()));
    drive.set("size", None);
    drive.set("format", None);
    drive.to_string()
}

impl<'a> Writer<'a> {
    pub fn new(spec: &'a GuestSpec, live: Option<&'a LiveGuest>) -> Self {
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
        let spec = self.spec;
        self.clear_inherited_snippet(field);
        match (Device::parse(field), field.strip_prefix("cdroms.")) {
            (Some(device), _) if device.setting.is_empty() && value.is_none() => self.remove_device(device.slot),
            (Some(device), _) if self.live.is_none_or(|live| live.value(device.slot).is_none()) => {
                self.add_device(&device)?
            }
            (_, Some(slot)) => {
                let file = spec.text(field).filter(|file| *file != EMPTY_DRIVE);
                self.put(slot, value.map(|_| cd_drive(slot, self.stored(slot), file)));
            }
            _ if field == PASSWORD => {
                self.put("cipassword", value.and(spec.password.as_ref()).map(|password| password.expose().to_owned()));
            }
            _ if field == CLOUD_INIT_DRIVE => self.add_cloud_init_drive()?,
            _ => self.set_bound(field, value),
        }
        Ok(())
    }

    fn set_bound(&mut self, field: &str, value: Option<&Value>) {
        let Some(binding) = binding(self.spec.guest_type, field) else { return };
        let stored = self.stored(&binding.key);
        let written = match (binding.codec, value) {
            // Sizes, storages and formats have calls of their own. What differs after those is a pending text that still
            // describes the volume as it was.
            (Codec::DriveSize | Codec::Storage | Codec::Format, _) => {
                let in_force = self.live.and_then(|live| live.get(&binding.key, View::InForce));
                match (stored, in_force) {
                    (Some(stored), Some(in_force)) => Some(with_volume_of(&binding.key, stored, in_force)),
                    _ => stored.map(str::to_owned),
                }
            }
            (codec, Some(Value::Set(items))) => {
                let present = codec.items(stored.unwrap_or_default());
                binding.write(stored, Some(&Value::Set(self.spell(items, &present))))
            }
            _ if binding.key == smbios::KEY => smbios::with_uuid(binding.write(stored, value).as_deref(), stored),
            _ => binding.write(stored, value),
        };
        // Another field that shares the key has just set it.
        if written.is_some()
            || !binding.properties.is_empty()
            || self.keys.get(&binding.key).is_none_or(Option::is_none)
        {
            self.put(&binding.key, written);
        }
    }

    /// Items that stay keep their order and spelling, unless the manifest has a spelling of its own. New ones follow.
    fn spell(&self, items: &[String], present: &[(String, String)]) -> Vec<String> {
        let kept = present.iter().filter(|(item, _)| items.contains(item)).map(|(item, stored)| (item, stored));
        let added =
            items.iter().filter(|item| present.iter().all(|(other, _)| other != *item)).map(|item| (item, item));
        kept.chain(added).map(|(item, text)| self.spec.spellings.get(item).unwrap_or(text).clone()).collect()
    }

    fn clear_inherited_snippet(&mut self, field: &str) {
        let Some(live) = self.live.filter(|live| Override::gives_way(self.spec, live)) else { return };
        let Some(overriding) = Override::of(self.spec, live, field) else { return };
        let mut snippets = Properties::parse(cicustom::KEY, self.stored(cicustom::KEY).unwrap_or_default());
        snippets.set(overriding.part, None);
        self.put(cicustom::KEY, (!snippets.is_empty()).then(|| snippets.to_string()));
    }

    fn remove_device(&mut self, slot: &str) {
        self.put(slot, None);
        if self.stored(&ip_config(slot)).is_some() {
            self.put(&ip_config(slot), None);
        }
    }

    /// With all that the manifest says of it, since ignored keys too apply at creation.
    fn add_device(&mut self, device: &Device) -> Result<(), Problem> {
        if self.keys.contains_key(device.slot) {
            return Ok(());
        }
        let spec = self.spec;
        super::incomplete(spec, device).map_or(Ok(()), Err)?;
        let start = match (device.group, spec.storage_of(device)) {
            (group, Some(storage)) if group.holds_data() => {
                self.storages.insert(storage.to_owned());
                let amount = match (spec.text(&device.key("image")), size(spec.values.get(&device.key("size")))) {
                    (Some(image), _) => format!("0,import-from={image}"),
                    (None, Some(size)) => (size.mib() as f64 / 1024.0).to_string(),
                    // Proxmox sizes EFI and TPM disks itself.
                    (None, None) => "1".to_owned(),
                };
                let format = spec.format_of(device.slot).map(|format| format!(",format={format}"));
                format!("{storage}:{amount}{}", format.unwrap_or_default())
            }
            (Group::Nics, _) => spec.guest_type.pick("virtio", "").to_owned(),
            _ => String::new(),
        };
        self.put(device.slot, Some(start));
        let prefix = device.key("");
        let settings = spec.values.iter().filter(|(key, _)| key.starts_with(&prefix));
        for (key, value) in settings {
            self.set_bound(key, Some(value));
        }
        Ok(())
    }

    fn add_cloud_init_drive(&mut self) -> Result<(), Problem> {
        let volumes = self.live.map(|live| live.volumes(View::Configured)).unwrap_or_default();
        let beside_a_disk = volumes.iter().filter(|volume| !volume.is_cdrom).find_map(|volume| volume.storage());
        let beside_a_new_disk = self.spec.volumes().find_map(|volume| self.spec.storage_of(&volume));
        let storage = self.spec.cloud_init_storage.as_deref().or(beside_a_disk).or(beside_a_new_disk);
        let storage = storage.ok_or_else(|| {
            Problem::new(
                "the cloud-init drive goes on the storage of the guest's first disk, and the guest has no disk",
            )
            .hint("set `cloudInit.storage`")
        })?;
        let slot = self.free_cd_slot()?;
        self.storages.insert(storage.to_owned());
        self.put(slot, Some(format!("{storage}:cloudinit")));
        Ok(())
    }

    pub fn free_cd_slot(&self) -> Result<&'static str, Problem> {
        let is_free = |slot: &&str| self.stored(slot).is_none() && !self.spec.declares_slot(slot);
        ["ide2", "ide0", "ide1", "ide3"].into_iter().find(is_free).ok_or_else(|| {
            Problem::new("there is no free slot for the cloud-init drive").hint("free one of ide0 to ide3")
        })
    }

    /// Whether Proxmox takes this key only from root. It looks at the value that goes as well as the one that comes.
    fn is_roots(&self, key: &str, value: Option<&str>) -> bool {
        let values = value.into_iter().chain(self.live.and_then(|live| live.value(key)));
        key == "features" && self.spec.text("unprivileged") == Some("false")
            || values.into_iter().any(|value| Permission::for_key(self.spec.guest_type, key, value).is_some())
    }

    /// Takes out the keys that only root may set, so that nothing else is sent with root's powers.
    pub fn take_roots(&mut self) -> Self {
        let (roots, others) =
            std::mem::take(&mut self.keys).into_iter().partition(|(key, value)| self.is_roots(key, value.as_deref()));
        self.keys = others;
        Self { keys: roots, ..Self::new(self.spec, self.live) }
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
