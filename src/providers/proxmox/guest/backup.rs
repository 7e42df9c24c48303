//! Backs a guest up with `vzdump` before it loses data.

use super::super::api::{Loose, Params, params};
use super::super::datacenter::is_on_its_way;
use super::super::inventory::{Inventory, LiveGuest, Volume};
use super::super::properties::{family, is_true};
use super::super::section::Surroundings;
use super::execute::{Action, Guest};
use super::machine::ProxmoxMachine;
use super::rebuild::boot_disk;
use super::requirements::Requirement;
use super::update::step;
use super::{Device, GuestKind, GuestType, Next, Technology};
use crate::base::document::Problem;
use crate::base::mark::Mark;
use crate::net::Error;
use crate::plan::rollout::{BackupOrder, Backups, with_backup};
use crate::plan::{Obstacle, Scene, View};
use crate::provider::guest::in_words;
use chrono::{DateTime, SecondsFormat, Utc};
use reqwest::{Method, StatusCode};
use serde::Deserialize;

pub struct Dump {
    storage: String,
    mark: Mark,
    begun: DateTime<Utc>,
}

#[derive(Deserialize)]
struct Archive {
    volid: Loose,
    #[serde(default)]
    notes: Loose,
}

/// The volumes that are about to be destroyed, each with its `backup` flag.
fn doomed(live: &LiveGuest, order: &BackupOrder) -> Vec<(String, Option<bool>)> {
    let holds_data =
        |volume: &Volume| !volume.is_cdrom && volume.storage().is_some() && family(&volume.slot) != "unused";
    let slots: Vec<String> = match order.part.and_then(Device::parse) {
        Some(device) => vec![device.slot.to_owned()],
        None if order.loses_all => {
            live.volumes(View::Configured).into_iter().filter(holds_data).map(|it| it.slot).collect()
        }
        None => Vec::from_iter(boot_disk(live).map(|disk| disk.slot)),
    };
    slots.into_iter().map(|slot| (slot.clone(), live.properties(&slot).get("backup").map(is_true))).collect()
}

fn unfit_storage(inventory: &Inventory, live: &LiveGuest, storage: &str) -> Option<Problem> {
    let has_it = |host: &String| inventory.check_content(host, storage, "backup").is_ok();
    if has_it(&live.host) {
        return None;
    }
    let place = if inventory.hosts.keys().any(has_it) { &live.host } else { "Proxmox" };
    let problem = Problem::new(format!("{place} shows no storage {storage} that takes backups"));
    Some(problem.hint("correct `lifecycle.backup`, or grant Datastore.Audit on that storage"))
}

impl<T: Technology> Backups<GuestKind<T>> for ProxmoxMachine {
    fn work_while_running(&self) -> bool {
        true
    }

    fn check(&self, scene: &Scene<GuestKind<T>>, live: &LiveGuest, order: &BackupOrder) -> Result<(), Obstacle> {
        let hold = |message: String, hint: &str| Err(Obstacle::Held(Problem::new(message).hint(hint)));
        if let Some(problem) = unfit_storage(scene.inventory, live, order.storage) {
            return Err(Obstacle::Held(problem));
        }
        // Nobody has chosen to leave it out. That is only Proxmox's default for a mount point.
        match doomed(live, order).into_iter().find(|(slot, flag)| family(slot) == "mp" && flag.is_none()) {
            Some((slot, _)) => hold(
                format!("its backup would not hold the mount point {slot}"),
                "set `backup` on that mount point, in the manifest or in Proxmox: true to include it, false to give it up",
            ),
            None => Ok(()),
        }
    }

    fn storage_problem(&self, scene: &Scene<GuestKind<T>>, live: &LiveGuest, storage: &str) -> Option<Problem> {
        let problem = unfit_storage(scene.inventory, live, storage)?;
        let around = Surroundings { desired: scene.desired, provider: scene.provider, inventory: scene.inventory };
        (!is_on_its_way(&around, &Requirement::storage(&live.host, storage, "backup"))).then_some(problem)
    }

    fn would_hold_nothing(&self, live: &LiveGuest, order: &BackupOrder) -> bool {
        order.part.is_some() && doomed(live, order).iter().all(|(_, flag)| *flag == Some(false))
    }

    fn restores_whole_guest(&self) -> bool {
        true
    }

    fn omission(&self, live: &LiveGuest, order: &BackupOrder) -> Option<String> {
        let excluded = doomed(live, order).into_iter().filter(|(_, flag)| *flag == Some(false));
        let slots = in_words(excluded.map(|(slot, _)| slot).collect())?;
        Some(format!("the backup leaves out {slots}, where `backup` is off"))
    }

    fn back_up(&self, scene: &Scene<GuestKind<T>>, live: &LiveGuest, order: &BackupOrder) -> Next {
        let dump = Dump { storage: order.storage.to_owned(), mark: order.mark.clone(), begun: order.now };
        let step =
            step(scene.inventory, live, format!("back up to {}", order.storage), Action::BackUp(Box::new(dump)))?;
        // A host makes one backup at a time, and the others would use up their time in waiting for it.
        Ok(step.in_lanes([format!("backups on {}", live.host)]))
    }

    fn how_to_restore(&self, live: &LiveGuest, backup: &str) -> String {
        let LiveGuest { vmid, host, .. } = live;
        let command = match live.guest_type {
            GuestType::Vm => format!("qmrestore {backup} {vmid} --force"),
            GuestType::Container => {
                let root = live.volumes(View::Configured).into_iter().find(|volume| volume.slot == "rootfs");
                let storage = root.as_ref().and_then(Volume::storage).unwrap_or("local");
                format!("pct restore {vmid} {backup} --force --storage {storage}")
            }
        };
        format!("to restore it, stop guest {vmid} if it exists, and run `{command}` on {host}")
    }
}

impl Guest<'_> {
    pub(super) async fn back_up(&self, Dump { storage, mark, begun }: &Dump) -> Result<(), Error> {
        let (api, host, vmid) = (&self.proxmox.api, self.target.host.as_str(), self.target.vmid.as_str());
        // The task does not name its archive, so that is found by its notes.
        let notes = format!(
            "trueup made this before it destroyed data, {}",
            begun.to_rfc3339_opts(SecondsFormat::Millis, true)
        );
        let mut request: Params = params([
            ("vmid", vmid),
            ("storage", storage),
            ("mode", "snapshot"),
            ("compress", "zstd"),
            ("notes-template", &notes),
            ("remove", "0"),
            ("prune-backups", "keep-all=1"),
        ]);
        let path = ["nodes", host, "vzdump"];
        let mut started = api.call::<Loose>(Method::POST, &path, &request).await;
        // Overriding the retention takes Datastore.Allocate. Without it the backup fails at the limit, and still prunes none.
        if started.as_ref().is_err_and(|failure| failure.status == Some(StatusCode::FORBIDDEN)) {
            request.remove("prune-backups");
            started = api.call(Method::POST, &path, &request).await;
        }
        api.finish(&started?.0, ("copy", self.proxmox.timeouts.copy)).await?;

        let query = params([("content", "backup"), ("vmid", vmid)]);
        let archives: Vec<Archive> = api.get(&["nodes", host, "storage", storage, "content"], &query).await?;
        match archives.iter().find(|archive| archive.notes.0.trim() == notes) {
            Some(archive) => self.confirm(&with_backup(mark, *begun, &archive.volid.0)).await,
            None => {
                Err(Error::Rejected(format!("Proxmox reported no failure, but {storage} does not list the backup")))
            }
        }
    }
}
