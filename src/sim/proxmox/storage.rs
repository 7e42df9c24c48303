//! Storages and the volumes on them.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::backup::backup_owner;
use super::error::{Outcome, ensure, failure};
use super::properties::{GIB, MIB, TIB, among, split_list};
use super::site::{HostName, Site};
use super::volume::{Volume, Volumes, base_of, owner};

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
pub const SHARED: &Storage = &Storage {
    id: "shared",
    plugin: "nfs",
    content: "images,import,iso,rootdir,snippets,vztmpl",
    shared: true,
    capacity: 4 * TIB,
};

const LVM_EXTENT: u64 = 4 * MIB;
const LARGEST_VOLUME: u64 = 1024 * TIB;

impl Storage {
    pub fn holds(&self, content: &str) -> bool {
        split_list(self.content).any(|held| held == content)
    }

    pub fn has_files(&self) -> bool {
        among(self.plugin, "cifs dir nfs")
    }

    /// Whether the storage itself takes snapshots, so that a raw volume can have them.
    pub fn has_snapshots(&self) -> bool {
        among(self.plugin, "lvmthin rbd zfspool")
    }

    pub fn supports(&self, format: &str) -> bool {
        format == "raw"
            || self.has_files() && among(format, "qcow2 vmdk")
            || self.plugin == "zfspool" && format == "subvol"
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

impl Site {
    /// The content type, judged by the name alone.
    pub fn content_of(&self, volid: &str) -> Outcome<&'static str> {
        let storage = self.storage_of(volid)?;
        let name = &volid[storage.id.len() + 1..];
        if owner(volid).is_some() && name.contains('/') == storage.has_files() {
            return Ok("images");
        }
        if storage.plugin == "pbs" && backup_owner(volid).is_some() {
            return Ok("backup");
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

    /// Always below the simulator's own folder, whatever path the definition names.
    pub fn folder(&self, storage: &Storage, host: HostName) -> PathBuf {
        if !storage.shared {
            self.dir.join("hosts").join(host).join(storage.id)
        } else if storage.id == SHARED.id {
            self.dir.join(storage.id)
        } else {
            self.dir.join("storages").join(storage.id)
        }
    }

    /// Where the bytes of a snippet or an uploaded file are.
    pub fn file_path(&self, host: HostName, volid: &str) -> Outcome<PathBuf> {
        let folder = match self.content_of(volid)? {
            "iso" => "template/iso",
            "vztmpl" => "template/cache",
            "backup" => "dump",
            other => other,
        };
        Ok(self.folder(self.storage_of(volid)?, host).join(folder).join(volid.rsplit('/').next().unwrap_or_default()))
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
        self.content_of(volid)?;
        self.shelf(self.storage_of(volid)?, host).get(volid).ok_or_else(|| failure!("volume {volid} does not exist"))
    }

    pub fn resize_volume(&mut self, host: HostName, volid: &str, size: u64) -> Outcome {
        ensure!(size <= LARGEST_VOLUME, "the size is too large for this storage");
        let volume = self.shelf_mut(self.storage_of(volid)?, host).get_mut(volid);
        volume.ok_or_else(|| failure!("volume {volid} does not exist"))?.size = size;
        Ok(())
    }

    /// The first disk name that `vmid` does not use on the storage, in any format.
    pub fn free_disk_name(&self, storage: &Storage, host: HostName, vmid: u32, base: Option<&str>) -> String {
        let shelf = self.shelf(storage, host);
        let taken = |index: &u32| {
            let linked = base.map(|base| format!("{base}/{vmid}/vm-{vmid}-disk-{index}.qcow2"));
            let names = ["vm", "base", "subvol"].map(|prefix| format!("{prefix}-{vmid}-disk-{index}"));
            let volids = names
                .iter()
                .flat_map(|name| ["raw", "qcow2", "vmdk", "subvol"].map(|format| storage.volid(vmid, name, format)));
            volids.chain(linked).any(|volid| shelf.contains_key(&volid))
        };
        format!("vm-{vmid}-disk-{}", (0..u32::MAX).find(|index| !taken(index)).unwrap_or_default())
    }

    /// Adds a disk under its first free name, and returns its id and real size.
    pub fn allocate(
        &mut self,
        storage: &Storage,
        host: HostName,
        vmid: u32,
        mut volume: Volume,
    ) -> Outcome<(String, u64)> {
        // Linked clones use up numbers too, but are filed under their base.
        let linked = self.guests.get(&vmid).and_then(|guest| guest.volumes().find_map(|(_, volid)| base_of(volid)));
        let mut name = self.free_disk_name(storage, host, vmid, linked);
        // On ZFS a container gets a file system of its own, and no disk. Among files, a size of 0 gives it a folder.
        if volume.content == "rootdir" && (storage.plugin == "zfspool" || storage.has_files() && volume.size == 0) {
            name = name.replacen("vm", "subvol", 1);
            "subvol".clone_into(&mut volume.format);
        }
        self.allocate_as(storage, host, storage.volid(vmid, &name, &volume.format), volume)
    }

    pub fn allocate_as(
        &mut self,
        storage: &Storage,
        host: HostName,
        volid: String,
        mut volume: Volume,
    ) -> Outcome<(String, u64)> {
        self.storage_on(storage.id, host)?;
        let is_unlimited = volume.format == "subvol" && volume.size == 0 && !storage.plugin.starts_with("lvm");
        ensure!(is_unlimited || storage.supports(&volume.format), "unsupported format '{}'", volume.format);
        ensure!(is_unlimited || (1..=LARGEST_VOLUME).contains(&volume.size), "unable to create image: invalid size");
        if storage.plugin.starts_with("lvm") {
            volume.size = volume.size.next_multiple_of(LVM_EXTENT);
        }
        let shelf = self.shelf_mut(storage, host);
        ensure!(!shelf.contains_key(&volid), "disk image '{}' already exists", storage.path_of(&volid));
        let size = volume.size;
        shelf.insert(volid.clone(), volume);
        Ok((volid, size))
    }

    pub fn free(&mut self, host: HostName, volid: &str) -> Option<Volume> {
        self.shelf_mut(self.storage_of(volid).ok()?, host).remove(volid)
    }

    pub fn has_linked_clones(&self, host: HostName, volid: &str) -> bool {
        let below = format!("{volid}/")..format!("{volid}0");
        self.storage_of(volid).is_ok_and(|storage| self.shelf(storage, host).range(below).next().is_some())
    }

    pub fn check_hook_script(&self, host: HostName, volid: &str) -> Outcome {
        ensure!(self.content_of(volid)? == "snippets", "'{volid}' is not in the snippets directory");
        let file = self.file_path(host, volid)?.metadata().ok().filter(|file| file.is_file());
        let file = file.ok_or_else(|| failure!("script '{volid}' does not exist"))?;
        ensure!(file.permissions().mode() & 0o111 != 0, "script '{volid}' is not executable");
        Ok(())
    }
}
