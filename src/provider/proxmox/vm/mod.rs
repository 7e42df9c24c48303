//! `ProxmoxVM`.

mod binding;
mod create;
mod effect;
mod kind;
mod manifest;
mod resolve;
mod update;
mod write;

pub use kind::Vm;
pub use manifest::VmManifest;

use crate::plan::Value;
use crate::secret::Secret;
use crate::value::Mac;
use std::collections::BTreeMap;

/// The field for the drive that carries cloud-init data, which is added where a template has none.
const CLOUD_INIT_DRIVE: &str = "cloudInit.drive";
const PASSWORD: &str = "cloudInit.password";

pub struct VmSpec {
    vmid: u32,
    /// Where it is created.
    host: Option<String>,
    /// Where it may be.
    hosts: Vec<String>,
    clone: Option<manifest::CloneSource>,
    /// Every declared field.
    values: BTreeMap<String, Value>,
    password: Option<Secret>,
    /// By slot: what a new disk is created with, besides its fields.
    disk_formats: BTreeMap<String, manifest::DiskFormat>,
    /// By slot: what a new NIC gets.
    macs: BTreeMap<String, Mac>,
    cloud_init_storage: Option<String>,
    /// Whether DNS wants an address that only the guest agent knows.
    pub publishes_lease: bool,
}

impl VmSpec {
    fn text(&self, key: &str) -> Option<&str> {
        if let Some(Value::Text(text)) = self.values.get(key) { Some(text) } else { None }
    }

    /// The declared slots of `disks` or `nics`.
    fn slots(&self, devices: &'static str) -> impl Iterator<Item = &str> {
        self.values
            .keys()
            .filter_map(move |key| device(key).filter(|(kind, _, setting)| *kind == devices && setting.is_empty()))
            .map(|(_, slot, _)| slot)
    }
}

/// Splits a key such as `disks.scsi0.size`. The last part is empty for the device itself.
fn device(key: &str) -> Option<(&str, &str, &str)> {
    let (devices, rest) = key.split_once('.').filter(|(devices, _)| ["disks", "nics"].contains(devices))?;
    let (slot, setting) = rest.split_once('.').unwrap_or((rest, ""));
    Some((devices, slot, setting))
}
