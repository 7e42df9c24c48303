//! The step that takes a guest to another host.

use super::super::api::params;
use super::super::inventory::{Inventory, LiveGuest, Volume};
use super::super::vm::Seed;
use super::ejection::{Ejection, Medium};
use super::execute::Action;
use super::update::step;
use super::work::manages;
use super::{GuestSpec, GuestType, Next, target_storage};
use crate::base::document::Problem;
use crate::plan::{Obstacle, Resource, View};

pub fn migrate(inventory: &Inventory, resource: &Resource, spec: &GuestSpec, live: &LiveGuest, host: &str) -> Next {
    inventory.check_host(host)?;
    spec.mounted_files().try_for_each(|(_, file)| file.check(inventory, host))?;
    let ejection = ejection(inventory, resource, spec, live).map_err(Obstacle::Conflict)?;
    let storages = target_storage::for_migration(inventory, spec, live, host).map_err(Obstacle::Conflict)?;

    let mut request = params([("target", host)]);
    if !storages.is_empty() {
        let pairs: Vec<String> = storages.iter().map(|(from, to)| format!("{from}:{to}")).collect();
        request.insert(live.guest_type.pick("targetstorage", "target-storage").into(), pairs.join(","));
    }
    match live.guest_type {
        _ if !live.running => {}
        GuestType::Vm => request.extend(params([("online", "1"), ("with-local-disks", "1")])),
        GuestType::Container => request.extend(params([("restart", "1")])),
    }
    let volumes = live.volumes(View::Configured);
    let copied = volumes.iter().filter(|volume| !volume.is_cdrom || volume.is_cloud_init());
    let local = copied.filter_map(Volume::storage).filter(|storage| !inventory.is_shared(storage));
    let lanes = local.map(|storage| inventory.lane(host, storages.get(storage).map_or(storage, String::as_str)));
    let action = Action::Migrate { to: host.to_owned(), request, is_under_ha: live.is_ha_managed(), ejection };
    Ok(step(inventory, live, format!("migrate to {host}"), action)?.in_lanes(lanes))
}

/// The images in its CD drives that are on local storage. Any of them blocks a migration.
pub fn local_images(inventory: &Inventory, live: &LiveGuest) -> Vec<Volume> {
    let mut images = live.volumes(View::Configured);
    images.retain(|volume| {
        volume.is_cdrom && !volume.is_cloud_init() && volume.storage().is_some_and(|name| !inventory.is_shared(name))
    });
    images
}

fn is_seed(live: &LiveGuest, image: &Volume) -> bool {
    Seed::attached(live, View::Configured).is_some_and(|seed| seed.slot == image.slot)
}

/// The fields that say what is in an image's drive, and are looked after or still to be undone.
fn fields_of(resource: &Resource, live: &LiveGuest, image: &Volume) -> Vec<String> {
    let (is_seed, drive) = (is_seed(live, image), format!("cdroms.{}", image.slot));
    let declared = resource.fields.iter().map(|field| &*field.key).filter(|key| manages(resource, key));
    let own_mark = if *live.vmid == *resource.address.key { live.stamp.mark() } else { None };
    let marked = own_mark.into_iter().flat_map(|mark| mark.keys.keys()).map(String::as_str);
    let is_about = |key: &&str| if is_seed { Seed::holds(key) } else { *key == drive };
    declared.chain(marked).filter(is_about).map(str::to_owned).collect()
}

/// Only an image that the manifest looks after is taken out, since nothing else would be put in again.
pub fn may_eject(resource: &Resource, live: &LiveGuest, image: &Volume) -> bool {
    !fields_of(resource, live, image).is_empty()
}

pub fn holds_undeclared_image(image: &Volume) -> Problem {
    Problem::new(format!("it cannot migrate while {} holds {}, which is on local storage", image.slot, image.id))
        .hint(format!("eject it, or declare `cdroms.{}` so that trueup can", image.slot))
}

fn ejection(
    inventory: &Inventory,
    resource: &Resource,
    spec: &GuestSpec,
    live: &LiveGuest,
) -> Result<Option<Box<Ejection>>, Problem> {
    let images = local_images(inventory, live);
    if images.is_empty() {
        return Ok(None);
    }
    let Some(mark) = live.stamp.mark() else { return Ok(None) };
    let mut ejection = Ejection { media: Vec::new(), while_out: mark.clone(), when_back: mark.clone() };
    for image in &images {
        let fields = fields_of(resource, live, image);
        if fields.is_empty() {
            return Err(holds_undeclared_image(image));
        }
        ejection.while_out.keys.extend(fields.iter().map(|field| (field.clone(), None)));
        let stored = live.value(&image.slot).unwrap_or_default().to_owned();
        if !is_seed(live, image) {
            ejection.media.push(Medium::Image { slot: image.slot.clone(), stored });
            continue;
        }
        // A seed cannot be read back, so what returns after a failure is the declared one. Where that is newer than
        // the mark, the mark must not vouch for the old one.
        for field in fields {
            if !spec.values.get(&field).is_some_and(|value| value.is_applied_in(mark, &field)) {
                ejection.when_back.keys.insert(field, None);
            }
        }
        let declared = super::addressing::seed_for(resource, spec, live, mark);
        ejection.media.push(Medium::Seed {
            slot: image.slot.clone(),
            stored,
            file: image.id.clone(),
            declared: declared.map(Box::new),
        });
    }
    Ok(Some(Box::new(ejection)))
}
