//! A domain with its references resolved, as the planner holds it.

use super::seed::SeedSpec;
use crate::base::document::Scalar;
use crate::base::value::{Mac, Size};
use crate::plan::Value;
use crate::provider::guest::Power;
use crate::providers::libvirt::volume::{Format, VolumeId};
use std::collections::BTreeMap;

pub const POWER: &str = "power";
/// `defined`, or `transient` for a guest that was undefined while it ran and vanishes when it stops.
pub const STATE: &str = "state";
pub const DEFINED: &str = "defined";
pub const ON_BOOT: &str = "onBoot";
pub const WAIT_FOR_LEASE: &str = "waitForLease";

#[derive(Clone, Default)]
pub struct DomainSpec {
    pub name: String,
    /// Whether `spec.name` says so, rather than the name following the resource's.
    pub is_name_fixed: bool,
    /// Every field, by key.
    pub values: BTreeMap<String, Value>,
    /// What is in each disk and CD drive, by slot.
    pub drives: BTreeMap<String, Medium>,
    /// The MAC that each NIC gets when it is made.
    pub macs: BTreeMap<String, Mac>,
    pub seed: Option<SeedSpec>,
}

#[derive(Clone)]
pub enum Medium {
    /// A volume that is made for this guest.
    Own { pool: String, format: Format, size: Option<Size>, base: Option<VolumeId> },
    /// A LibvirtVolume.
    Shared(VolumeId),
}

impl DomainSpec {
    pub fn text(&self, key: &str) -> Option<&str> {
        if let Value::Text(text) = self.values.get(key)? { Some(text) } else { None }
    }

    /// Whether it is started when it is created.
    pub fn starts(&self) -> bool {
        self.values.get(POWER) != Some(&Value::text(Power::Stopped))
    }

    pub fn size(&self, slot: &str) -> Option<Size> {
        Size::parse(self.text(&format!("disks.{slot}.size"))?).ok()
    }

    pub fn shares(&self, slot: &str) -> bool {
        self.text(&format!("disks.{slot}.shareable")) == Some("true")
    }

    /// Whether the volume is one of its disks, as opposed to a CD or the base of a disk.
    pub fn writes_to(&self, volume: &VolumeId) -> bool {
        self.drives.iter().any(|(slot, medium)| {
            let is_it = matches!(medium, Medium::Shared(id) if id.pool == volume.pool && id.name == volume.name);
            is_it && self.values.contains_key(&format!("disks.{slot}"))
        })
    }

    pub fn pools(&self) -> impl Iterator<Item = &str> {
        self.drives.values().map(Medium::pool).chain(self.seed.iter().map(|seed| seed.pool.as_str()))
    }
}

impl Medium {
    pub fn pool(&self) -> &str {
        match self {
            Self::Own { pool, .. } | Self::Shared(VolumeId { pool, .. }) => pool,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Disk,
    Cdrom,
    Nic,
}

/// A key such as `disks.vda` or `nics.net0.mac`.
#[derive(Clone, Copy, Debug)]
pub struct DeviceKey<'a> {
    pub class: Class,
    pub slot: &'a str,
    /// Empty for the device itself.
    pub setting: &'a str,
}

impl<'a> DeviceKey<'a> {
    pub fn parse(key: &'a str) -> Option<Self> {
        let mut parts = key.splitn(3, '.');
        let class = match parts.next()? {
            "disks" => Class::Disk,
            "cdroms" => Class::Cdrom,
            "nics" => Class::Nic,
            _ => return None,
        };
        Some(Self { class, slot: parts.next()?, setting: parts.next().unwrap_or_default() })
    }

    /// The key of another setting of the same device.
    pub fn sibling(self, setting: &str) -> String {
        let devices = match self.class {
            Class::Disk => "disks",
            Class::Cdrom => "cdroms",
            Class::Nic => "nics",
        };
        format!("{devices}.{}.{setting}", self.slot).trim_end_matches('.').to_owned()
    }
}
