//! A volume, and what its id tells.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::Serialize;

use super::backup::Backup;
use crate::sim::unix_time;

#[derive(Clone, Serialize)]
pub struct Volume {
    pub content: &'static str,
    pub format: String,
    pub size: u64,
    /// Tells volumes apart: it follows a move, and no two allocations share one.
    pub serial: u64,
    /// Stands for what is on it. It starts as the serial, and a restore or rollback brings an earlier value back.
    pub data: u64,
    /// The volume or URL that the data came from.
    pub origin: Option<String>,
    pub checksum: Option<String>,
    pub ctime: i64,
    /// For an image whose file is smaller than the disk in it.
    #[serde(skip)]
    pub disk_size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup: Option<Backup>,
}

pub fn next_serial() -> u64 {
    static NEXT_SERIAL: AtomicU64 = AtomicU64::new(1);
    NEXT_SERIAL.fetch_add(1, Ordering::Relaxed)
}

impl Volume {
    pub fn new(content: &'static str, format: &str, size: u64) -> Self {
        let serial = next_serial();
        Self {
            content,
            format: format.to_owned(),
            size,
            serial,
            data: serial,
            origin: None,
            checksum: None,
            ctime: unix_time(),
            disk_size: None,
            backup: None,
        }
    }

    /// The size that QEMU reports, in whole sectors.
    pub fn virtual_size(&self) -> u64 {
        self.disk_size.unwrap_or(self.size).div_ceil(512).saturating_mul(512)
    }

    pub fn copied_from(self, origin: &str) -> Self {
        Self { origin: Some(origin.to_owned()), ..self }
    }
}

pub type Volumes = BTreeMap<String, Volume>;

/// The guest whose id is in the name of the volume.
pub fn owner(volid: &str) -> Option<u32> {
    let (_, name) = volid.split_once(':')?;
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) && name.contains('/') {
        return None;
    }
    let name = name.rsplit('/').next()?;
    ["vm-", "base-", "subvol-"].iter().find_map(|prefix| name.strip_prefix(prefix))?.split_once('-')?.0.parse().ok()
}

/// The base volume that the id of a linked clone names.
pub fn base_of(volid: &str) -> Option<&str> {
    volid.rmatch_indices('/').nth(1).map(|(index, _)| &volid[..index]).filter(|base| base.contains("/base-"))
}

pub fn is_cloud_init(volid: &str) -> bool {
    volid.ends_with(":cloudinit") || owner(volid).is_some() && volid.contains("-cloudinit")
}
