//! Storages and the volumes on them.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::Serialize;

use super::access::Caller;
use super::backup::{Backup, backup_owner};
use super::error::{Outcome, ensure, failure};
use super::properties::{GIB, MIB, Properties, TIB, among, split_list};
use super::site::{HostName, Site};
use crate::sim::unix_time;

pub struct Storage {
    pub id: &'static str,
    pub plugin: &'static str,
    pub content: &'static str,
    pub shared: bool,
    pub capacity: u64,
}

pub const LOCAL: &Storage = &Storage {
    id: "local",
    plugin: "dir",
    content: "backup,import,iso,snippets,vztmpl",
    shared: false,
    capacity: 100 * GIB,
};
const LOCAL_LVM: &Storage =
    &Storage { id: "local-lvm", plugin: "lvmthin", content: "images,rootdir", shared: false, capacity: TIB };
pub const SHARED: &Storage = &Storage {
    id: "shared",
    plugin: "nfs",
    content: "images,import,iso,rootdir,snippets,vztmpl",
    shared: true,
    capacity: 4 * TIB,
};
pub const STORAGES: [&Storage; 3] = [LOCAL, LOCAL_LVM, SHARED];

const LVM_EXTENT: u64 = 4 * MIB;
const LARGEST_VOLUME: u64 = 1024 * TIB;

impl Storage {
    pub fn named(id: &str) -> Outcome<&'static Self> {
        STORAGES.into_iter().find(|storage| storage.id == id).ok_or_else(|| failure!("storage '{id}' does not exist"))
    }

    pub fn of(volid: &str) -> Outcome<&'static Self> {
        Self::named(volid.split_once(':').ok_or_else(|| failure!("unable to parse volume ID '{volid}'"))?.0)
    }

    pub fn holds(&self, content: &str) -> bool {
        split_list(self.content).any(|held| held == content)
    }

    pub fn has_files(&self) -> bool {
        self.plugin != "lvmthin"
    }

    pub fn supports(&self, format: &str) -> bool {
        format == "raw" || self.has_files() && among(format, "qcow2 vmdk")
    }

    /// The format that a copy really gets: one that the storage cannot hold is replaced silently.
    pub fn settle_format<'a>(&self, wanted: &'a str) -> &'a str {
        if self.supports(wanted) { wanted } else { "raw" }
    }

    /// Where a real host has the volume, for messages that name it.
    pub fn path_of(&self, volid: &str) -> String {
        let name = volid.split_once(':').map_or(volid, |(_, name)| name);
        let root = if self.shared { format!("/mnt/pve/{}", self.id) } else { "/var/lib/vz".to_owned() };
        match name.split('/').next() {
            _ if !self.has_files() => format!("/dev/pve/{name}"),
            Some("iso") => format!("{root}/template/{name}"),
            Some("vztmpl") => format!("{root}/template/{}", name.replacen("vztmpl", "cache", 1)),
            _ if owner(volid).is_some() => format!("{root}/images/{name}"),
            _ => format!("{root}/{name}"),
        }
    }

    pub fn volid(&self, vmid: u32, name: &str, format: &str) -> String {
        if self.has_files() { format!("{}:{vmid}/{name}.{format}", self.id) } else { format!("{}:{name}", self.id) }
    }
}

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
    name.strip_prefix("vm-").or(name.strip_prefix("base-"))?.split_once('-')?.0.parse().ok()
}

/// The base volume that the id of a linked clone names.
pub fn base_of(volid: &str) -> Option<&str> {
    volid.rmatch_indices('/').nth(1).map(|(index, _)| &volid[..index]).filter(|base| base.contains("/base-"))
}

pub fn is_cloud_init(volid: &str) -> bool {
    volid.ends_with(":cloudinit") || owner(volid).is_some() && volid.contains("-cloudinit")
}

/// The content type, judged by the name alone.
pub fn content_of(volid: &str) -> Outcome<&'static str> {
    let storage = Storage::of(volid)?;
    let name = &volid[storage.id.len() + 1..];
    if owner(volid).is_some() && name.contains('/') == storage.has_files() {
        return Ok("images");
    }
    ensure!(storage.has_files(), "unable to parse lvm volume name '{name}'");
    let (folder, file) = name.split_once('/').unwrap_or_default();
    let content = ["iso", "vztmpl", "import", "snippets", "backup"].into_iter().find(|content| *content == folder);
    let is_file_name = !matches!(file, "" | "." | "..") && !file.contains('/');
    match content {
        Some(content) if is_file_name => Ok(content),
        _ => Err(failure!("unable to parse directory volume name '{name}'")),
    }
}

impl Site {
    pub fn folder(&self, storage: &Storage, host: HostName) -> PathBuf {
        if storage.shared { self.dir.join(storage.id) } else { self.dir.join("hosts").join(host).join(storage.id) }
    }

    pub fn storage_settings(&self, storage: &Storage) -> Properties {
        self.storage_settings.get(storage.id).cloned().unwrap_or_default()
    }

    /// Where the bytes of a snippet or an uploaded file are.
    pub fn file_path(&self, host: HostName, volid: &str) -> Outcome<PathBuf> {
        let folder = match content_of(volid)? {
            "iso" => "template/iso",
            "vztmpl" => "template/cache",
            "backup" => "dump",
            other => other,
        };
        Ok(self.folder(Storage::of(volid)?, host).join(folder).join(volid.rsplit('/').next().unwrap_or_default()))
    }

    fn shelf(&self, storage: &Storage, host: HostName) -> &Volumes {
        match self.hosts.get(host) {
            Some(host) if !storage.shared => &host.volumes,
            _ => &self.shared_volumes,
        }
    }

    pub fn shelf_mut(&mut self, storage: &Storage, host: HostName) -> &mut Volumes {
        match self.hosts.get_mut(host) {
            Some(host) if !storage.shared => &mut host.volumes,
            _ => &mut self.shared_volumes,
        }
    }

    pub fn volumes_on(&self, storage: &Storage, host: HostName) -> impl Iterator<Item = (&String, &Volume)> {
        // `;` follows `:` in ASCII.
        self.shelf(storage, host).range(format!("{}:", storage.id)..format!("{};", storage.id))
    }

    pub fn used_space(&self, storage: &Storage, host: HostName) -> u64 {
        self.volumes_on(storage, host).fold(0, |sum, (_, volume)| storage.capacity.min(volume.size.saturating_add(sum)))
    }

    pub fn volume(&self, host: HostName, volid: &str) -> Outcome<&Volume> {
        content_of(volid)?;
        self.shelf(Storage::of(volid)?, host).get(volid).ok_or_else(|| failure!("volume {volid} does not exist"))
    }

    pub fn resize_volume(&mut self, host: HostName, volid: &str, size: u64) -> Outcome {
        ensure!(size <= LARGEST_VOLUME, "the size is too large for this storage");
        let volume = self.shelf_mut(Storage::of(volid)?, host).get_mut(volid);
        volume.ok_or_else(|| failure!("volume {volid} does not exist"))?.size = size;
        Ok(())
    }

    /// The first disk name that `vmid` does not use on the storage, in any format.
    pub fn free_disk_name(&self, storage: &Storage, host: HostName, vmid: u32, base: Option<&str>) -> String {
        let shelf = self.shelf(storage, host);
        let taken = |index: &u32| {
            let linked = base.map(|base| format!("{base}/{vmid}/vm-{vmid}-disk-{index}.qcow2"));
            let names = ["vm", "base"].map(|prefix| format!("{prefix}-{vmid}-disk-{index}"));
            let volids =
                names.iter().flat_map(|name| ["raw", "qcow2", "vmdk"].map(|format| storage.volid(vmid, name, format)));
            volids.chain(linked).any(|volid| shelf.contains_key(&volid))
        };
        format!("vm-{vmid}-disk-{}", (0..u32::MAX).find(|index| !taken(index)).unwrap_or_default())
    }

    /// Adds a disk under its first free name, and returns its id and real size.
    pub fn allocate(&mut self, storage: &Storage, host: HostName, vmid: u32, volume: Volume) -> Outcome<(String, u64)> {
        // Linked clones use up numbers too, but are filed under their base.
        let linked = self.guests.get(&vmid).and_then(|guest| guest.volumes().find_map(|(_, volid)| base_of(volid)));
        let name = self.free_disk_name(storage, host, vmid, linked);
        self.allocate_as(storage, host, storage.volid(vmid, &name, &volume.format), volume)
    }

    pub fn allocate_as(
        &mut self,
        storage: &Storage,
        host: HostName,
        volid: String,
        mut volume: Volume,
    ) -> Outcome<(String, u64)> {
        ensure!(storage.supports(&volume.format), "unsupported format '{}'", volume.format);
        ensure!((1..=LARGEST_VOLUME).contains(&volume.size), "unable to create image: invalid size");
        if !storage.has_files() {
            volume.size = volume.size.next_multiple_of(LVM_EXTENT);
        }
        let shelf = self.shelf_mut(storage, host);
        ensure!(!shelf.contains_key(&volid), "disk image '{}' already exists", storage.path_of(&volid));
        let size = volume.size;
        shelf.insert(volid.clone(), volume);
        Ok((volid, size))
    }

    pub fn free(&mut self, host: HostName, volid: &str) -> Option<Volume> {
        self.shelf_mut(Storage::of(volid).ok()?, host).remove(volid)
    }

    pub fn has_linked_clones(&self, host: HostName, volid: &str) -> bool {
        let below = format!("{volid}/")..format!("{volid}0");
        Storage::of(volid).is_ok_and(|storage| self.shelf(storage, host).range(below).next().is_some())
    }

    /// Checks the right to use or see an existing volume.
    pub fn require_volume(&self, caller: &Caller, volid: &str) -> Outcome {
        if volid.starts_with('/') {
            ensure!(caller.is_root(), "Only root can pass arbitrary filesystem paths.");
            return Ok(());
        }
        let storage = Storage::of(volid)?.id;
        let content = content_of(volid)?;
        let as_administrator = self.require_on_storage(caller, storage, "Datastore.Allocate");
        match (content, owner(volid)) {
            _ if as_administrator.is_ok() => Ok(()),
            ("iso" | "vztmpl" | "import", _) => {
                self.require_on_storage(caller, storage, "Datastore.AllocateSpace|Datastore.Audit")
            }
            ("backup", _) if let Some(owner) = backup_owner(volid) => {
                self.require_on_storage(caller, storage, "Datastore.AllocateSpace")?;
                self.require_on_guest(caller, owner, None, "VM.Backup")
            }
            (_, Some(owner)) => self.require_on_guest(caller, owner, None, "VM.Config.Disk"),
            _ => as_administrator,
        }
    }

    pub fn check_hook_script(&self, host: HostName, volid: &str) -> Outcome {
        ensure!(content_of(volid)? == "snippets", "'{volid}' is not in the snippets directory");
        let file = self.file_path(host, volid)?.metadata().ok().filter(|file| file.is_file());
        let file = file.ok_or_else(|| failure!("script '{volid}' does not exist"))?;
        ensure!(file.permissions().mode() & 0o111 != 0, "script '{volid}' is not executable");
        Ok(())
    }
}
