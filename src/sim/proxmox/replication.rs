//! Replication jobs, and what they mean for their guests. No data is copied.

use std::collections::BTreeMap;
use std::time::Instant;

use super::error::{Outcome, ensure, failure};
use super::guest::{Guest, is_volume, volume_of};
use super::properties::Properties;
use super::sections::Sections;
use super::site::Site;
use super::storage::Storage;
use super::vm::drives;
use super::volume::{is_cloud_init, owner};

/// The real scheduler looks once a minute, which is six rounds of the HA manager, so this is the usual wait.
const ROUNDS_TO_REMOVE: u32 = 3;

#[derive(Default)]
pub struct Replication {
    pub jobs: Sections,
    /// When the scheduler first saw each job marked for removal.
    removals: BTreeMap<String, Instant>,
}

impl Replication {
    pub fn jobs_of(&self, vmid: u32) -> impl Iterator<Item = (&String, &Properties)> {
        self.jobs.iter().filter(move |(_, job)| job.number("guest") == Some(vmid))
    }

    pub fn purge(&mut self, vmid: u32) {
        self.jobs.retain(|_, job| job.number("guest") != Some(vmid));
    }

    /// A job whose target the guest moves to is turned around.
    pub fn follow_migration(&mut self, vmid: u32, from: &str, to: &str) {
        for job in self.jobs.values_mut().filter(|job| job.number("guest") == Some(vmid)) {
            if job.text("target") == to {
                job.set("target", from);
            }
            job.set("source", to);
        }
    }
}

fn can_replicate(storage: &Storage) -> bool {
    storage.plugin == "zfspool"
}

fn is_excluded(value: &str) -> bool {
    drives::is_cdrom(value) || value.split(',').any(|part| part == "replicate=0")
}

impl Site {
    /// Drops the jobs that have been marked for removal long enough. Their source host does that, so it must be up.
    pub fn run_replication_scheduler(&mut self) {
        let Replication { jobs, removals } = &mut self.replication;
        let wait = self.ha_manager.round.saturating_mul(ROUNDS_TO_REMOVE);
        jobs.retain(|id, job| {
            if !job.has("remove_job") {
                return true;
            }
            let is_due = removals.entry(id.clone()).or_insert_with(Instant::now).elapsed() >= wait;
            !is_due || self.hosts.get(job.text("source")).is_some_and(|host| !host.is_up())
        });
        removals.retain(|id, _| jobs.get(id).is_some_and(|job| job.has("remove_job")));
    }

    /// A new job needs a volume to replicate, and no local one that it cannot.
    pub fn check_replicable(&self, guest: &Guest) -> Outcome {
        let mut count = 0;
        for (_, value) in guest.config.iter().filter(|(key, value)| is_volume(key) && !is_excluded(value)) {
            let volid = volume_of(value);
            ensure!(!volid.starts_with('/'), "unable to replicate local file/device '{volid}'");
            let storage = self.storage_of(volid)?;
            if !storage.shared && owner(volid) == Some(guest.vmid) {
                ensure!(can_replicate(storage), "missing replicate feature on volume '{volid}'");
                count += 1;
            }
        }
        ensure!(count > 0, "No replicatable volumes found");
        Ok(())
    }

    /// Whether the guest's jobs, if it has any, could go on with a volume on this storage.
    pub fn suits_replication(&self, vmid: u32, storage: &Storage, value: &str) -> bool {
        storage.shared || can_replicate(storage) || is_excluded(value) || self.replication.jobs_of(vmid).count() == 0
    }

    /// Checks the drives and mount points that an update sets.
    pub fn check_added_volumes(&self, vmid: u32, options: &Properties) -> Outcome {
        for (_, value) in options.iter().filter(|(key, value)| is_volume(key) && !is_cloud_init(volume_of(value))) {
            if let Ok(storage) = self.storage_of(volume_of(value)) {
                ensure!(
                    self.suits_replication(vmid, storage, value),
                    "cannot add non-replicatable volume to a replicated VM"
                );
            }
        }
        Ok(())
    }

    pub fn check_not_replicated(&self, vmid: u32) -> Outcome {
        match self.replication.jobs_of(vmid).next() {
            Some((id, _)) => {
                Err(failure!("There is a replication job '{id}' for guest '{vmid}' - Please remove that first."))
            }
            None => Ok(()),
        }
    }
}
