//! The next step in taking a guest to another host.

use super::super::api::params;
use super::super::inventory::{Inventory, LiveGuest, Volume};
use super::super::vm::Seed;
use super::execute::Action;
use super::update::step;
use super::write::cd_drive;
use super::{GuestSpec, GuestType, Next};
use crate::base::document::Problem;
use crate::plan::{Obstacle, View};

pub fn migrate(inventory: &Inventory, spec: &GuestSpec, live: &LiveGuest, host: &str) -> Next {
    inventory.check_host(host)?;
    let mounted = spec.files.iter().filter(|(key, _)| *key == "hookScript" || key.starts_with("cdroms."));
    mounted.into_iter().try_for_each(|(_, file)| file.check(inventory, host))?;
    let mut volumes = live.volumes(View::Configured);
    volumes.retain(|volume| volume.storage().is_some_and(|storage| !inventory.is_shared(storage)));
    if let Some(image) = volumes.iter().find(|volume| volume.is_cdrom && !volume.is_cloud_init()) {
        return eject(inventory, live, image);
    }
    let local: Vec<&str> = volumes.iter().filter_map(Volume::storage).collect();
    let fallback = spec.volumes().find_map(|volume| spec.storage_of(&volume)).or_else(|| spec.clone_storage());
    // A new clone could not be put on its storage if the template's host lacks that.
    let of_clone = spec.clone_storage().filter(|_| live.is_being_created());
    let is_misplaced = |storage: &&str| {
        !inventory.may_have_storage(host, storage) || of_clone.is_some_and(|wanted| wanted != *storage)
    };
    let target_storage = of_clone.or(fallback).filter(|_| local.iter().any(is_misplaced));

    let mut request = params([("target", host)]);
    request.extend(
        target_storage.map(|storage| (live.guest_type.pick("targetstorage", "target-storage").into(), storage.into())),
    );
    match live.guest_type {
        _ if !live.running => {}
        GuestType::Vm => request.extend(params([("online", "1"), ("with-local-disks", "1")])),
        GuestType::Container => request.extend(params([("restart", "1")])),
    }
    let lanes = local.iter().map(|storage| inventory.lane(host, target_storage.unwrap_or(storage)));
    let action = Action::Migrate { to: host.to_owned(), request, is_under_ha: live.is_ha_managed() };
    Ok(step(inventory, live, format!("migrate to {host}"), action)?.in_lanes(lanes))
}

/// An image on local storage blocks migration. One that the manifest put there is taken out, and the mark says that
/// it is still to be put in, which then happens on the new host.
fn eject(inventory: &Inventory, live: &LiveGuest, image: &Volume) -> Next {
    let is_seed = Seed::attached(live, View::Configured).is_some_and(|seed| seed.slot == image.slot);
    let field = format!("cdroms.{}", image.slot);
    let is_about = |key: &str| if is_seed { Seed::holds(key) } else { key == field };
    let Some(mut confirm) = live.stamp.mark().filter(|mark| mark.keys.keys().any(|key| is_about(key))).cloned() else {
        let problem = Problem::new(format!(
            "it cannot migrate while {} holds {}, which is on local storage",
            image.slot, image.id
        ));
        return Err(Obstacle::Conflict(problem.hint(format!("eject it, or declare `{field}` so that trueup can"))));
    };
    confirm.keys.iter_mut().filter(|(key, _)| is_about(key)).for_each(|(_, applied)| *applied = None);
    let request = params([(&image.slot, &cd_drive(None))]);
    let action = Action::ChangeMedium {
        upload: None,
        eject: None,
        request,
        discard: is_seed.then(|| image.id.clone()),
        confirm,
    };
    step(inventory, live, format!("eject {} for the migration", image.slot), action)
}
