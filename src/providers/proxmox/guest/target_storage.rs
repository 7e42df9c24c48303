//! Where a migration puts local volumes whose storage the new host lacks. All others stay on their storage.

use super::super::inventory::{Inventory, LiveGuest};
use super::super::properties::family;
use super::GuestSpec;
use crate::base::document::Problem;
use crate::plan::View;
use std::collections::BTreeMap;

/// From a storage on the old host to one on the new. Proxmox maps whole storages, not single volumes.
pub type StorageMap = BTreeMap<String, String>;

struct LocalVolume<'a> {
    slot: &'a str,
    storage: &'a str,
    /// Where the manifest wants it.
    declared: Option<&'a str>,
    /// A cloud-init drive or a detached disk, for which a manifest has no key.
    follows_others: bool,
}

pub fn for_migration(
    inventory: &Inventory,
    spec: &GuestSpec,
    live: &LiveGuest,
    host: &str,
) -> Result<StorageMap, Problem> {
    let all = live.volumes(View::Configured);
    // A new clone could not be put on its storage if the template's host lacks that.
    let of_clone = if live.is_being_created() { spec.clone_storage() } else { None };
    let mut volumes = Vec::new();
    for volume in all.iter().filter(|volume| !volume.is_cdrom || volume.is_cloud_init()) {
        let Some(storage) = volume.storage().filter(|storage| !inventory.is_shared(storage)) else { continue };
        let device = spec.volumes().find(|device| device.slot == volume.slot);
        volumes.push(LocalVolume {
            slot: &volume.slot,
            storage,
            declared: device.and_then(|device| spec.text(&device.key("storage"))),
            follows_others: volume.is_cdrom || family(&volume.slot) == "unused",
        });
    }
    if let Some(wanted) = of_clone {
        let misplaced = volumes.iter().filter(|volume| volume.storage != wanted);
        return Ok(misplaced.map(|volume| (volume.storage.to_owned(), wanted.to_owned())).collect());
    }
    let beside_a_disk = spec.volumes().find_map(|volume| spec.storage_of(&volume));
    let of_cloud_init = if spec.seed.is_none() { spec.cloud_init_storage.as_deref() } else { None };
    let fallback = of_cloud_init.or(beside_a_disk);
    map(&volumes, fallback, |storage| inventory.may_have_storage(host, storage)).map_err(|volume| {
        Problem::new(format!("{} is on the storage {}, which is not on {host}", volume.slot, volume.storage))
            .hint("declare a `storage` for it that the new host has")
    })
}

/// `fallback` takes what follows others and has none to follow. The error is a volume that has nowhere to go.
fn map<'a>(
    volumes: &'a [LocalVolume<'a>],
    fallback: Option<&'a str>,
    is_there: impl Fn(&str) -> bool,
) -> Result<StorageMap, &'a LocalVolume<'a>> {
    let mut stranded: Vec<_> = volumes.iter().filter(|volume| !is_there(volume.storage)).collect();
    stranded.sort_by_key(|volume| volume.follows_others);
    let mut map = StorageMap::new();
    for volume in stranded {
        if volume.follows_others && map.contains_key(volume.storage) {
            continue;
        }
        let wanted = if volume.follows_others { fallback } else { volume.declared };
        let wanted = wanted.filter(|storage| is_there(storage)).ok_or(volume)?;
        // A second disk that wants another storage is moved on from there.
        map.entry(volume.storage.to_owned()).or_insert_with(|| wanted.to_owned());
    }
    Ok(map)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn disk<'a>(slot: &'a str, storage: &'a str, declared: Option<&'a str>) -> LocalVolume<'a> {
        LocalVolume { slot, storage, declared, follows_others: false }
    }

    fn mapped(volumes: &[LocalVolume]) -> Result<Vec<String>, String> {
        match map(volumes, Some("spare"), |storage| !storage.starts_with("old")) {
            Ok(map) => Ok(map.iter().map(|(from, to)| format!("{from}:{to}")).collect()),
            Err(volume) => Err(volume.slot.to_owned()),
        }
    }

    #[test]
    fn a_disk_whose_storage_the_new_host_has_stays_on_it() {
        let volumes =
            [disk("scsi0", "old", Some("fast")), disk("scsi1", "bulk", None), disk("scsi2", "bulk", Some("fast"))];
        assert_eq!(mapped(&volumes), Ok(vec!["old:fast".into()]));
    }

    #[test]
    fn each_lacking_storage_goes_where_its_own_disks_are_declared() {
        let volumes = [disk("scsi0", "old", Some("fast")), disk("scsi1", "older", Some("bulk"))];
        assert_eq!(mapped(&volumes), Ok(vec!["old:fast".into(), "older:bulk".into()]));
    }

    #[test]
    fn a_disk_is_not_taken_to_a_storage_that_the_plan_would_not_show() {
        assert_eq!(mapped(&[disk("scsi0", "old", Some("fast")), disk("scsi1", "old", None)]), Err("scsi1".into()));
        assert_eq!(mapped(&[disk("scsi0", "old", Some("old"))]), Err("scsi0".into()));
    }

    #[test]
    fn the_cloud_init_drive_follows_a_disk_on_its_storage_if_there_is_one() {
        let drive = || LocalVolume { follows_others: true, ..disk("ide2", "old", None) };
        assert_eq!(mapped(&[drive(), disk("scsi0", "old", Some("fast"))]), Ok(vec!["old:fast".into()]));
        assert_eq!(mapped(&[drive(), disk("scsi0", "bulk", None)]), Ok(vec!["old:spare".into()]));
    }
}
