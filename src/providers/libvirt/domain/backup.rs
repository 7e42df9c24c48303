//! Copies a domain's own disks into a pool before it loses data. Each copy is whole, and needs no backing file.

use super::execute::Action;
use super::machine::LibvirtMachine;
use super::observe::LiveDomain;
use super::spec::DeviceKey;
use super::{Domain, storage};
use crate::base::document::Problem;
use crate::base::value::Size;
use crate::net::Error;
use crate::plan::rollout::{BackupOrder, Backups, with_backup};
use crate::plan::{Address, Next, Obstacle, Scene};
use crate::providers::libvirt::rpc::{Connection, PoolRef};
use crate::providers::libvirt::volume::{Format, NewVolume, VolumeFile};
use crate::providers::libvirt::{Pool, pool};

pub struct Copies {
    pool: PoolRef,
    volumes: Vec<(VolumeFile, NewVolume)>,
}

/// Each with its slot and format. trueup destroys no other disks, and the seed is made from the manifest.
fn disks<'a>(live: &'a LiveDomain, order: &BackupOrder) -> Vec<(&'a str, Format, &'a VolumeFile)> {
    let only = order.part.and_then(DeviceKey::parse).map(|key| key.slot);
    let own = live.own_volumes.iter().filter(|(part, file)| {
        !storage::is_seed(part) && only.is_none_or(|slot| slot == part) && live.kept_disk() != Some(&file.path)
    });
    own.filter_map(|(part, file)| Some((part.as_str(), live.stem.recognise(&file.path)?.1, file))).collect()
}

impl Backups<Domain> for LibvirtMachine {
    fn work_while_running(&self) -> bool {
        false
    }

    fn check(&self, scene: &Scene<Domain>, live: &LiveDomain, order: &BackupOrder) -> Result<(), Obstacle> {
        pool::usable(scene.inventory, order.storage).map_err(|obstacle| match obstacle {
            Obstacle::Conflict(problem) => Obstacle::Held(Problem {
                message: format!("it cannot be backed up, since {}", problem.message),
                ..problem
            }),
            other => other,
        })?;
        // libvirt copies a file as what it looks like, and a guest can write a header that names a file of the host.
        match disks(live, order).into_iter().find(|(_, format, file)| file.apparent_driver() != format.driver()) {
            Some((slot, ..)) => Err(Obstacle::Held(
                Problem::new(format!(
                    "libvirt takes its disk {slot} for another format, and would not copy it as it is"
                ))
                .hint("copy that disk by hand, and set `lifecycle.backup: {storage: none}`"),
            )),
            None => Ok(()),
        }
    }

    fn storage_problem(&self, scene: &Scene<Domain>, _: &LiveDomain, storage: &str) -> Option<Problem> {
        let is_declared = scene.desired.at(&Address::of::<Pool>(scene.provider, storage)).is_some();
        match pool::usable(scene.inventory, storage) {
            Err(Obstacle::Conflict(problem)) if !is_declared => {
                Some(problem.hint("correct `lifecycle.backup`, or declare a LibvirtPool of that name"))
            }
            _ => None,
        }
    }

    fn back_up(&self, scene: &Scene<Domain>, live: &LiveDomain, order: &BackupOrder) -> Next<Domain> {
        let pool = pool::usable(scene.inventory, order.storage)?;
        let time = order.now.format("%Y%m%dT%H%M%S%.3fZ");
        let copy = |(slot, format, file): (&str, Format, &VolumeFile)| {
            let name = format!("{}-{slot}-backup-{time}.{format}", live.stem.name);
            (file.clone(), NewVolume { name, format, size: Some(Size(file.capacity(format))), base: None })
        };
        let volumes: Vec<_> = disks(live, order).into_iter().map(copy).collect();
        let paths: Vec<String> = volumes.iter().map(|(_, copy)| pool.path_of(&copy.name)).collect();
        let name =
            if paths.is_empty() { "nothing, since it has no disk of its own".to_owned() } else { paths.join(", ") };
        let mut definition = live.definitions.stored.xml.clone();
        live.embed(&mut definition, Some(&with_backup(order.mark, order.now, &name)));
        let copies = Copies { pool: pool.reference.clone(), volumes };
        let step = live.step(format!("back up to {}", order.storage), Action::BackUp(copies, definition))?;
        Ok(step.in_lanes([format!("backups in {}", order.storage)]))
    }

    fn how_to_restore(&self, live: &LiveDomain, _: &str) -> String {
        format!(
            "to restore it, declare the guest with `power: stopped`, and copy each file over the disk that `virsh domblklist {}` \
             lists for its slot",
            live.reference().name
        )
    }
}

impl Copies {
    /// Makes all or none, so that a step that keeps failing does not fill the pool.
    pub(super) async fn make(&self, daemon: &mut Connection) -> Result<(), Error> {
        let mut made = Vec::new();
        for (original, copy) in &self.volumes {
            match copy.copy_from(daemon, &self.pool, original).await {
                Ok(volume) => made.push(volume),
                Err(error) => {
                    for volume in &made {
                        // The failure to report is that of the copy.
                        let _ = daemon.delete_volume(volume).await;
                    }
                    return Err(error);
                }
            }
        }
        Ok(())
    }
}
