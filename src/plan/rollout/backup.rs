//! The backup that `lifecycle.backup` asks for before a guest, one of its disks or its boot disk is destroyed.

use super::rules::CLUSTER_NOTE;
use super::turn::Turn;
use super::{Backups, has_turn};
use crate::base::document::Problem;
use crate::base::mark::Mark;
use crate::plan::register::has_any_ticket;
use crate::plan::{Desired, Entry, Kind, Next, Obstacle, Resource, Scene};
use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

/// The guest's own `lifecycle.backup`, which is needed after its manifest has gone. Empty if that turns backups off.
pub const BACKUP_TO_NOTE: &str = "backupTo";
/// Once the backup has succeeded: when it was begun, and its name.
const BACKUP_NOTE: &str = "backup";
/// A destruction that was held up for longer than this gets a new backup. A shorter time would fill the storage while a
/// step keeps failing.
const GOOD_FOR: TimeDelta = TimeDelta::days(1);

/// One that was made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backup {
    pub name: String,
    /// How to restore it.
    pub restore: String,
}

pub struct BackupOrder<'a> {
    pub storage: &'a str,
    /// The field of the one disk that is to be destroyed. `None` for the whole guest, and for a rebuild.
    pub part: Option<&'a str>,
    /// Whether the whole guest is to be destroyed, as it also is when it is rebuilt by creating it again.
    pub loses_all: bool,
    pub mark: &'a Mark,
    pub now: DateTime<Utc>,
}

/// The mark for a guest whose backup has succeeded.
pub fn with_backup(mark: &Mark, begun: DateTime<Utc>, name: &str) -> Mark {
    let mut mark = mark.clone();
    mark.notes.insert(BACKUP_NOTE.into(), format!("{}.{name}", begun.timestamp_millis()));
    mark
}

fn noted(mark: &Mark) -> Option<(DateTime<Utc>, &str)> {
    let (time, name) = mark.note(BACKUP_NOTE)?.split_once('.')?;
    Some((DateTime::from_timestamp_millis(time.parse().ok()?)?, name))
}

/// The note lasts for as long as the consent or the turn that it was made for.
pub(super) fn carry(from: &Mark, to: &mut Mark) {
    if let Some(text) = from.note(BACKUP_NOTE).filter(|_| has_turn(from) || has_any_ticket(from)) {
        to.notes.insert(BACKUP_NOTE.into(), text.to_owned());
    }
}

pub(super) fn end_turn(mark: &mut Mark) {
    if !has_any_ticket(mark) {
        mark.notes.remove(BACKUP_NOTE);
    }
}

/// A guest that is backed up before it loses data.
pub struct Precaution<'a, K: Kind> {
    scene: &'a Scene<'a, K>,
    live: &'a K::Live,
    backups: &'static dyn Backups<K>,
    order: BackupOrder<'a>,
}

fn of_cluster<'d>(desired: &'d Desired, mark: &Mark) -> Option<&'d str> {
    let name = mark.note(CLUSTER_NOTE)?;
    desired.clusters.iter().find(|cluster| cluster.names.iter().any(|known| known == name))?.backup.as_deref()
}

impl<'a, K: Kind> Precaution<'a, K> {
    /// For destroying the whole guest. `resource` is its manifest's, if it has one. `None` if no backup is asked for.
    pub fn new(
        scene: &'a Scene<'a, K>,
        resource: Option<&'a Resource>,
        live: &'a K::Live,
        mark: &'a Mark,
        now: DateTime<Utc>,
    ) -> Option<Self> {
        let own = match resource {
            Some(resource) => resource.notes.iter().find(|(name, _)| *name == BACKUP_TO_NOTE).map(|(_, to)| &**to),
            None => mark.note(BACKUP_TO_NOTE).or_else(|| of_cluster(scene.desired, mark)),
        };
        let storage = own.or(scene.desired.policy.backup.as_deref()).filter(|storage| !storage.is_empty())?;
        let order = BackupOrder { storage, part: None, loses_all: true, mark, now };
        Some(Self { scene, live, backups: K::MACHINE?.backups()?, order })
    }

    /// `None` for a part that was excluded from backups.
    pub fn for_part(mut self, part: &'a str) -> Option<Self> {
        self.order.part = Some(part);
        self.order.loses_all = false;
        (!self.backups.would_hold_nothing(self.live, &self.order)).then_some(self)
    }

    pub(super) fn for_rebuild(mut self) -> Self {
        self.order.loses_all = K::MACHINE.is_some_and(|machine| machine.rebuilds_by_creating());
        self
    }

    fn is_done(&self) -> bool {
        let booted = Turn::read(self.order.mark).and_then(|turn| turn.booted);
        noted(self.order.mark).is_some_and(|(time, _)| self.order.now - time < GOOD_FOR && booted < Some(time))
    }

    fn must_stop_first(&self) -> bool {
        !self.backups.work_while_running() && K::MACHINE.is_some_and(|machine| machine.vitals(self.live).is_running)
    }

    pub(super) fn storage_problem(&self) -> Option<Problem> {
        self.backups.storage_problem(self.scene, self.live, self.order.storage)
    }

    /// Finds, before the guest is disturbed, whatever would keep it from being backed up.
    pub(super) fn check(&self) -> Result<(), Obstacle> {
        if self.is_done() { Ok(()) } else { self.backups.check(self.scene, self.live, &self.order) }
    }

    /// `None` once the backup has been made, and while it waits for the guest to be shut down.
    pub(super) fn step(&self) -> Option<Next<K>> {
        match self.check() {
            Err(obstacle) => Some(Err(obstacle)),
            Ok(()) if self.is_done() => None,
            Ok(()) if self.must_stop_first() && self.order.part.is_some() => {
                let problem = Problem::new("the disk cannot be backed up while its guest runs");
                Some(Err(Obstacle::Held(problem.hint("stop it first, as with `power: stopped`"))))
            }
            Ok(()) if self.must_stop_first() => None,
            Ok(()) => Some(self.backups.back_up(self.scene, self.live, &self.order)),
        }
    }

    pub(super) fn made(&self) -> Option<Box<Backup>> {
        let (_, name) = noted(self.order.mark)?;
        let mut restore = self.backups.how_to_restore(self.live, name);
        if self.order.part.is_some() && self.backups.restores_whole_guest() {
            restore += ", which puts the whole guest back as it was";
        }
        restore.extend(self.backups.omission(self.live, &self.order).map(|omission| format!("; {omission}")));
        Some(Box::new(Backup { name: name.to_owned(), restore }))
    }

    pub fn show(&self, entry: &mut Entry) {
        if self.is_done() {
            entry.backup = self.made();
        } else {
            entry.notes.push(format!("before that, it is backed up to {}", self.order.storage));
            entry.notes.extend(self.backups.omission(self.live, &self.order));
        }
    }
}

/// The next step of a destruction, with the backup in front of it.
pub fn destroy<K: Kind>(
    precaution: Option<&Precaution<K>>,
    scene: &Scene<K>,
    live: &K::Live,
    part: Option<&str>,
) -> Next<K> {
    let destruction = K::destroy(scene, live, part)?;
    precaution.and_then(Precaution::step).unwrap_or(Ok(destruction))
}
