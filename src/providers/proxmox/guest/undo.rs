//! Takes a guest back in a rollback. A VM's former boot disk is kept among its unused disks.

use super::super::api::params;
use super::super::description;
use super::super::inventory::{Inventory, LiveGuest, Volume};
use super::super::properties::family;
use super::execute::Action;
use super::machine::ProxmoxMachine;
use super::rebuild::{boot_disk, describe};
use super::update::step;
use super::{GuestKind, GuestSpec, Next, Technology};
use crate::base::document::Problem;
use crate::base::mark::Mark;
use crate::plan::rollout::{FormerValues, KEPT_NOTE, Replacement, UNDOING_NOTE, Undo};
use crate::plan::{Obstacle, Scene, View};

/// A migration renames local volumes, after which another may have the name. So the note has the host too.
pub(super) fn kept_note(inventory: &Inventory, live: &LiveGuest, volume: &Volume) -> String {
    let is_shared = volume.storage().is_some_and(|storage| inventory.is_shared(storage));
    if is_shared { volume.id.clone() } else { format!("{} {}", volume.id, live.host) }
}

fn kept_id(live: &LiveGuest) -> Option<&str> {
    let note = live.stamp.mark()?.note(KEPT_NOTE)?;
    let (id, host) = note.split_once(' ').unwrap_or((note, &live.host));
    (host == live.host).then_some(id)
}

fn unused(live: &LiveGuest, id: &str) -> Option<Volume> {
    live.volumes(View::Configured).into_iter().find(|volume| volume.id == id && family(&volume.slot) == "unused")
}

/// The disk that it boots from now, and the id of the kept one, which is the same once that is back in its place.
fn disks(live: &LiveGuest) -> Result<(Volume, &str), Obstacle> {
    let found = boot_disk(live).zip(kept_id(live));
    found.filter(|(present, kept)| present.id == *kept || unused(live, kept).is_some()).ok_or_else(|| {
        let problem = Problem::new("its former boot disk is no longer among its unused disks");
        Obstacle::Held(problem.hint("to rebuild it from a good image, raise `lifecycle.generation`"))
    })
}

impl<T: Technology> Undo<GuestKind<T>> for ProxmoxMachine {
    fn spec_with(&self, spec: &GuestSpec, values: &FormerValues) -> GuestSpec {
        let mut spec = GuestSpec { is_taken_back: true, ..spec.clone() };
        for (key, value) in values {
            spec.files.remove(key);
            match value {
                Some(value) => spec.values.insert(key.clone(), value.clone()),
                None => spec.values.remove(key),
            };
        }
        if values.contains_key("host") {
            spec.host = spec.text("host").map(String::from);
            spec.hosts = Vec::from_iter(spec.host.clone());
        }
        spec
    }

    fn replacement_by_kept(&self, _: &GuestSpec, live: &LiveGuest) -> Result<Replacement, Obstacle> {
        let (present, kept) = disks(live)?;
        let loss = if present.id == kept {
            "the disk that its rebuild has made".to_owned()
        } else {
            format!("{}, and puts {kept} back in its place", describe(&present))
        };
        Ok(Replacement { fields: vec![format!("disks.{}", present.slot)], loss })
    }

    fn put_back(&self, scene: &Scene<GuestKind<T>>, _: &GuestSpec, live: &LiveGuest, mark: &Mark, done: &Mark) -> Next {
        let take = |summary: &str, action| step(scene.inventory, live, summary.into(), action);
        let write = |summary, mark: &Mark| {
            take(
                summary,
                Action::configure(params([("description", &description::join(&live.description, Some(mark)))])),
            )
        };
        let (present, kept) = disks(live)?;
        match mark.note(UNDOING_NOTE) {
            None if present.id != kept => {
                let mut noted = mark.clone();
                noted.notes.insert(UNDOING_NOTE.into(), present.id);
                write("record the new boot disk", &noted)
            }
            // Proxmox detaches the new volume in the same write.
            Some(_) if present.id != kept => {
                let mut drive = live.properties(&present.slot);
                drive.set("file", Some(kept.to_owned()));
                drive.set("size", None);
                drive.set("format", None);
                take("put the former boot disk back", Action::configure(params([(&present.slot, &drive.to_string())])))
            }
            new => match new.and_then(|id| unused(live, id)) {
                Some(volume) => take("destroy the new boot disk", Action::DestroyVolume(volume.slot)),
                None => write("record that it has its former boot disk", done),
            },
        }
    }

    fn discard_kept(&self, scene: &Scene<GuestKind<T>>, live: &LiveGuest) -> Option<Next> {
        let volume = unused(live, kept_id(live)?)?;
        Some(step(scene.inventory, live, "destroy the former boot disk".into(), Action::DestroyVolume(volume.slot)))
    }
}
