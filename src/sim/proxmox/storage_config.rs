//! Which storages are defined, and on which hosts each can be used.

use std::{fs, io};

use super::error::{Outcome, ensure, failure};
use super::properties::{Properties, TIB, split_list};
use super::site::{HostName, Site};
use super::storage::{LOCAL, SHARED, Storage};
use super::storage_types::StorageType;
use super::volume::Volumes;

#[derive(Clone)]
pub struct Definition {
    pub storage: &'static Storage,
    /// As the API shows them, with `type` and `content`.
    pub settings: Properties,
    /// What Proxmox keeps in files of its own, and never shows.
    pub secrets: Properties,
    /// Whether the hosts have sent statistics since it was made.
    pub is_sampled: bool,
}

impl Site {
    pub fn definition(&self, id: &str) -> Outcome<&Definition> {
        self.storages.get(id).ok_or_else(|| failure!("storage '{id}' does not exist"))
    }

    pub fn storage(&self, id: &str) -> Outcome<&'static Storage> {
        Ok(self.definition(id)?.storage)
    }

    pub fn storage_of(&self, volid: &str) -> Outcome<&'static Storage> {
        self.storage(volid.split_once(':').ok_or_else(|| failure!("unable to parse volume ID '{volid}'"))?.0)
    }

    /// The storage, if it is enabled and `host` is among its nodes.
    pub fn storage_on(&self, id: &str, host: &str) -> Outcome<&'static Storage> {
        let Definition { storage, settings, .. } = self.definition(id)?;
        ensure!(!settings.flag("disable"), "storage '{id}' is disabled");
        ensure!(
            settings.get("nodes").is_none_or(|nodes| split_list(nodes).any(|node| node == host)),
            "storage '{id}' is not available on node '{host}'"
        );
        Ok(storage)
    }

    pub fn all_storages(&self) -> Vec<&'static Storage> {
        self.storages.values().map(|definition| definition.storage).collect()
    }

    pub fn storage_settings(&self, storage: &Storage) -> Properties {
        self.definition(storage.id).map(|definition| definition.settings.clone()).unwrap_or_default()
    }

    /// Adds or replaces a definition. Volumes are filed by the storage's id, so those of a former one are back.
    pub fn define_storage(
        &mut self,
        id: &str,
        kind: &StorageType,
        mut settings: Properties,
        secrets: Properties,
    ) -> io::Result<()> {
        settings.set("type", kind.name);
        settings.set_default("content", kind.default_content);
        if kind.is_always_shared {
            settings.set("shared", 1);
        }
        if id == LOCAL.id {
            settings.remove("nodes");
        }
        let seeded = [LOCAL, SHARED].into_iter().find(|storage| storage.id == id);
        // Leaked, because a task goes on with the storage that it began with, whatever becomes of the definition.
        // That costs some dozens of bytes for each write.
        let storage: &'static Storage = Box::leak(Box::new(Storage {
            id: id.to_owned().leak(),
            plugin: kind.name,
            content: settings.text("content").to_owned().leak(),
            shared: settings.flag("shared"),
            capacity: seeded.map_or(TIB, |storage| storage.capacity),
        }));
        if storage.holds("snippets") {
            for host in self.hosts.keys() {
                fs::create_dir_all(self.folder(storage, host).join("snippets"))?;
            }
        }
        self.refile_volumes(storage);
        let is_sampled = self.storages.get(id).is_some_and(|former| former.is_sampled);
        self.storages.insert(id.to_owned(), Definition { storage, settings, secrets, is_sampled });
        Ok(())
    }

    /// Marking a storage as shared, or no longer so, moves no data: whoever saw a volume before still does.
    fn refile_volumes(&mut self, storage: &Storage) {
        let prefix = format!("{}:", storage.id);
        let take =
            |volumes: &mut Volumes| volumes.extract_if(.., |volid, _| volid.starts_with(&prefix)).collect::<Volumes>();
        if storage.shared {
            for host in self.hosts.values_mut() {
                self.shared_volumes.extend(take(&mut host.volumes));
            }
        } else {
            let volumes = take(&mut self.shared_volumes);
            for host in self.hosts.values_mut() {
                host.volumes.extend(volumes.clone());
            }
        }
    }

    /// Checks that `host` can reach the storage of a volume. Paths and empty drives have none.
    pub fn check_storage_of(&self, host: HostName, volid: &str) -> Outcome {
        match volid.split_once(':') {
            Some((id, _)) if !volid.starts_with('/') => self.storage_on(id, host).map(drop),
            _ => Ok(()),
        }
    }
}
