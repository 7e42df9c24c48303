//! Backups: what an archive holds, and which archives a storage keeps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chrono::DateTime;
use serde::Serialize;

use super::error::{Outcome, failure};
use super::firewall::Firewall;
use super::guest::{Guest, Kind, is_attached_volume, volume_of};
use super::properties::{MIB, Properties, family};
use super::site::{HostName, Site};
use super::storage::Storage;
use super::vm::drives;
use super::volume::{Volume, is_cloud_init};
use crate::sim::unix_time;

/// Each retention option, and the date format under which backups of the same period look alike.
const PERIODS: [(&str, &str); 6] = [
    ("keep-last", "%s"),
    ("keep-hourly", "%F %H"),
    ("keep-daily", "%F"),
    ("keep-weekly", "%G %V"),
    ("keep-monthly", "%Y %m"),
    ("keep-yearly", "%Y"),
];

/// What makes a volume a backup.
#[derive(Clone, Serialize)]
pub struct Backup {
    pub notes: String,
    pub protected: bool,
    #[serde(flatten)]
    pub archive: Arc<Archive>,
}

#[derive(Serialize)]
pub struct Archive {
    /// With the configuration as the archive has it.
    pub guest: Guest,
    /// The volumes whose data is in the archive, by slot.
    pub disks: BTreeMap<String, Volume>,
    #[serde(skip)]
    pub firewall: Option<Firewall>,
}

impl Archive {
    pub fn of(site: &Site, guest: &Guest) -> Outcome<Self> {
        let mut saved = guest.clone();
        saved.config = guest.config.filtered(|key| !matches!(family(key), "unused" | "parent" | "lock"));
        saved.pending = Properties::default();
        saved.pending_deletes.clear();
        saved.snapshots.clear();
        let mut disks = BTreeMap::new();
        for (slot, value) in guest.config.iter().filter(|(slot, _)| is_attached_volume(slot)) {
            let wanted = Properties::read(value, guest.kind.volume_key());
            let is_included = match guest.kind {
                Kind::Vm => !drives::is_cdrom(value) && wanted.get("backup") != Some("0"),
                Kind::Container => slot == "rootfs" || wanted.flag("backup"),
            };
            if is_included && !value.starts_with('/') {
                disks.insert(slot.to_owned(), site.volume(guest.host, volume_of(value))?.clone());
            }
        }
        Ok(Self { guest: saved, disks, firewall: site.firewalls.get(&guest.vmid).cloned() })
    }

    /// Whether a restore allocates a volume for the slot.
    pub fn needs_volume(&self, slot: &str, value: &str) -> bool {
        match self.guest.kind {
            Kind::Vm => self.disks.contains_key(slot) || is_attached_volume(slot) && is_cloud_init(volume_of(value)),
            Kind::Container => is_attached_volume(slot) && !value.starts_with('/'),
        }
    }
}

impl Site {
    pub fn backup(&self, host: HostName, volid: &str) -> Outcome<&Backup> {
        let volume = self.volume(host, volid)?;
        volume.backup.as_ref().ok_or_else(|| failure!("unable to use volume {volid} - it is not a backup"))
    }

    /// Newest first.
    pub fn backups_of(&self, storage: &Storage, host: HostName, vmid: u32) -> Vec<(&String, &Volume, &Backup)> {
        let all =
            self.volumes_on(storage, host).filter_map(|(volid, volume)| Some((volid, volume, volume.backup.as_ref()?)));
        let mut backups: Vec<_> = all.filter(|(_, _, backup)| backup.archive.guest.vmid == vmid).collect();
        backups.sort_by_key(|(_, volume, _)| -volume.ctime);
        backups
    }

    /// `compression` is the extension that it adds, with its dot.
    pub fn store_backup(&mut self, storage: &Storage, host: HostName, backup: Backup, compression: &str) {
        let Guest { vmid, kind, .. } = backup.archive.guest;
        // A real backup takes more than the one second that its name can tell apart.
        let newest = self.backups_of(storage, host, vmid).first().map_or(0, |(_, volume, _)| volume.ctime);
        let ctime = unix_time().max(newest + 1);
        let format = format!("{}{compression}", kind.pick("vma", "tar"));
        let time = print_time(ctime, "%Y_%m_%d-%H_%M_%S");
        let volid = format!("{}:backup/vzdump-{}-{vmid}-{time}.{format}", storage.id, kind.pick("qemu", "lxc"));
        // Proxmox Backup Server has snapshots in groups, and no files.
        let (volid, format) = if storage.plugin == "pbs" {
            let (group, time) = (kind.pick("vm", "ct"), print_time(ctime, "%FT%TZ"));
            (format!("{}:backup/{group}/{vmid}/{time}", storage.id), format!("pbs-{group}"))
        } else {
            (volid, format)
        };
        let volume = Volume { ctime, backup: Some(backup), ..Volume::new("backup", &format, 2 * MIB) };
        self.shelf_mut(storage, host).insert(volid, volume);
    }

    /// The guest's backups that `retention` does not keep. Protected ones neither count nor go.
    pub fn surplus_backups(&self, storage: &Storage, host: HostName, vmid: u32, retention: &Retention) -> Vec<String> {
        let mut backups = self.backups_of(storage, host, vmid);
        backups.retain(|(_, _, backup)| !backup.protected);
        let kept = retention.kept(&backups.iter().map(|(_, volume, _)| volume.ctime).collect::<Vec<_>>());
        let surplus = backups.into_iter().filter(|(_, volume, _)| !kept.contains(&volume.ctime));
        surplus.map(|(volid, _, _)| volid.clone()).collect()
    }
}

/// The guest that a backup's name gives.
pub fn backup_owner(volid: &str) -> Option<u32> {
    let (_, name) = volid.split_once(":backup/")?;
    let vmid = match name.strip_prefix("vzdump-") {
        Some(rest) => rest.split('-').nth(1),
        None => name.split('/').nth(1),
    };
    vmid?.parse().ok()
}

/// A `prune-backups` setting.
pub struct Retention(Properties);

impl Retention {
    pub fn parse(text: &str) -> Self {
        Self(Properties::read(text, "keep-all"))
    }

    /// How many backups it keeps at most, unless it keeps all.
    pub fn limit(&self) -> Option<usize> {
        let sum = PERIODS.iter().filter_map(|(option, _)| self.0.number(option)).fold(0, usize::saturating_add);
        (sum > 0 && !self.0.flag("keep-all")).then_some(sum)
    }

    /// Which of these times stay. They are given newest first.
    fn kept(&self, times: &[i64]) -> BTreeSet<i64> {
        if self.limit().is_none() {
            return times.iter().copied().collect();
        }
        let mut kept = BTreeSet::new();
        for (option, format) in PERIODS {
            // A period that an earlier option has covered does not count against this one.
            let mut covered: BTreeSet<_> = kept.iter().map(|time| print_time(*time, format)).collect();
            let firsts = times.iter().filter(|time| covered.insert(print_time(**time, format)));
            kept.extend(firsts.take(self.0.number(option).unwrap_or(0)));
        }
        kept
    }
}

fn print_time(time: i64, format: &str) -> String {
    DateTime::from_timestamp(time, 0).unwrap_or_default().format(format).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_option_keeps_the_newest_of_periods_that_are_not_covered_yet() {
        const DAY: i64 = 86_400;
        let times = [3 * DAY + 2, 3 * DAY + 1, 2 * DAY + 2, 2 * DAY + 1, DAY];
        let kept = |text| Vec::from_iter(Retention::parse(text).kept(&times));
        assert_eq!(kept("keep-last=2"), [3 * DAY + 1, 3 * DAY + 2]);
        assert_eq!(kept("keep-last=1,keep-daily=1"), [2 * DAY + 2, 3 * DAY + 2]);
        assert_eq!(kept("keep-all=1").len(), times.len());
        assert_eq!(kept("").len(), times.len());
    }
}
