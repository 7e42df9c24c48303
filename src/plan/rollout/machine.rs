//! What a kind of guest offers to rollouts. Everything here is pure.

use super::{BackupOrder, FormerValues};
use crate::base::document::Problem;
use crate::base::mark::Mark;
use crate::plan::{Change, Kind, Next, Obstacle, Resource, Scene, StaticAddress, View};
use std::net::IpAddr;
use std::time::Duration;

/// A rebuild of several steps may note in the mark what it replaces. That is kept until the rebuild ends or is withdrawn.
pub const REPLACED_NOTE: &str = "old";

/// What a provider has added to the guest's cloud-init instance id, so that it takes new addresses. It is kept for good.
pub const INSTANCE_SUFFIX_NOTE: &str = "renewal";

/// The addresses that a running guest started with, where its server cannot tell. See [`Machine::started_with_note`].
pub const STARTED_WITH_NOTE: &str = "started";

#[derive(Clone, Debug, Default)]
pub struct Vitals {
    pub is_running: bool,
    pub host: Option<String>,
    /// That of its first NIC, as in force or as leased.
    pub address: Option<IpAddr>,
    /// The same for every NIC and family, in the order of the NICs.
    pub addresses: Vec<IpAddr>,
    pub agent_answers: bool,
}

/// What a field of a guest means to the planner, which knows no field by its name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Aspect {
    Power,
    Host,
    /// A whole NIC.
    Nic,
    /// A setting of a NIC that decides what the guest is connected to, such as its bridge.
    Link,
    Address,
    Gateway,
    DiskSize,
    #[default]
    Other,
}

impl Aspect {
    pub fn is_of_network(self) -> bool {
        matches!(self, Self::Nic | Self::Link | Self::Address | Self::Gateway)
    }
}

/// What a rebuild would do away with.
pub struct Replacement {
    /// The fields that it makes anew, so that no change to them is refused or made beforehand.
    pub fields: Vec<String>,
    /// As in `its 20 GiB disk scsi0`.
    pub loss: String,
}

/// The marks that a rebuild may write.
pub struct Marks<'a> {
    /// The one that the guest has.
    pub present: &'a Mark,
    /// For when the boot disk has been replaced.
    pub done: Mark,
    /// For a guest that has to be created again.
    pub anew: Mark,
    /// The old boot disk is not destroyed, and `done` gets its name under [`super::KEPT_NOTE`].
    pub keeps_old: bool,
}

/// What a kind of guest offers to rollbacks.
pub trait Undo<K: Kind>: Sync {
    /// Whether [`Self::spec_with`] can give this key its former value.
    fn can_undo(&self, _key: &str) -> bool {
        true
    }

    fn spec_with(&self, spec: &K::Spec, values: &FormerValues) -> K::Spec;

    /// What putting the kept boot disk back would do away with.
    fn replacement_by_kept(&self, spec: &K::Spec, live: &K::Live) -> Result<Replacement, Obstacle>;

    /// The next step of that, for a stopped guest. The first names the new disk under [`super::UNDOING_NOTE`], and the
    /// last writes `done`.
    fn put_back(&self, scene: &Scene<K>, spec: &K::Spec, live: &K::Live, present: &Mark, done: &Mark) -> Next<K>;

    /// Destroys the kept boot disk, if there still is one.
    fn discard_kept(&self, scene: &Scene<K>, live: &K::Live) -> Option<Next<K>>;
}

/// How a kind of guest is backed up before it loses data.
pub trait Backups<K: Kind>: Sync {
    fn work_while_running(&self) -> bool;

    fn check(&self, scene: &Scene<K>, live: &K::Live, order: &BackupOrder) -> Result<(), Obstacle>;

    /// Why this storage takes no backup of the guest. `None` too for one that the project has yet to make.
    fn storage_problem(&self, scene: &Scene<K>, live: &K::Live, storage: &str) -> Option<Problem>;

    /// What is about to be destroyed and would not be in the backup, as a note for the plan.
    fn omission(&self, _live: &K::Live, _order: &BackupOrder) -> Option<String> {
        None
    }

    /// Makes the backup, and then writes the mark that [`super::with_backup`] gives.
    fn back_up(&self, scene: &Scene<K>, live: &K::Live, order: &BackupOrder) -> Next<K>;

    fn how_to_restore(&self, live: &K::Live, backup: &str) -> String;

    /// Whether all that is about to be lost was excluded from backups, so that one would save none of it.
    fn would_hold_nothing(&self, _live: &K::Live, _order: &BackupOrder) -> bool {
        false
    }

    fn restores_whole_guest(&self) -> bool {
        false
    }
}

pub trait Machine<K: Kind>: Sync {
    fn vitals(&self, live: &K::Live) -> Vitals;

    /// How large it is, by the keys of a manifest: its processors, its memory and each of its disks.
    fn sizes(&self, _spec: &K::Spec, _live: &K::Live) -> Vec<(String, String)> {
        Vec::new()
    }

    fn undo(&self) -> Option<&'static dyn Undo<K>> {
        None
    }

    fn backups(&self) -> Option<&'static dyn Backups<K>> {
        None
    }

    /// The guest as it is to be planned, where something besides its manifest decides on which host it runs.
    fn placed(&self, _scene: &Scene<K>, _resource: &Resource, _live: Option<&K::Live>) -> Option<Resource> {
        None
    }

    fn aspect(&self, _key: &str) -> Aspect {
        Aspect::Other
    }

    /// Whether the mark shows a change of power, under way or done, that may be the very reason for the guest's turn.
    fn was_to_stop(&self, _mark: &Mark) -> bool {
        false
    }

    /// Whether changing one key sends the write-only value of another again, as when both lie in one cloud-init seed.
    fn writes_along(&self, _changed: &str, _write_only: &str) -> bool {
        false
    }

    /// For a running guest whose [`Vitals::address`] is not known: why, and how long it is worth waiting for.
    fn why_no_address(&self, _scene: &Scene<K>, _live: &K::Live) -> (String, Option<Duration>) {
        ("it has none".into(), None)
    }

    fn declared_addresses(&self, _spec: &K::Spec) -> Vec<StaticAddress> {
        Vec::new()
    }

    /// Those that a running guest has, or takes when it restarts. A stopped guest uses none.
    fn addresses_in_use(&self, _live: &K::Live) -> Vec<StaticAddress> {
        Vec::new()
    }

    /// Whether a NIC's new address is in force at once, rather than from the next boot.
    fn takes_addresses_at_once(&self) -> bool {
        false
    }

    /// Whether a change that takes a restart must be made while the guest is stopped, because the server could not say
    /// afterwards that it is not in force yet.
    fn needs_stopped_guest(&self, _spec: &K::Spec, _live: &K::Live, _change: &Change) -> bool {
        false
    }

    /// What the guest's next mark must say under [`STARTED_WITH_NOTE`], until it has restarted.
    fn started_with_note(&self, _live: &K::Live) -> Option<String> {
        None
    }

    /// Whether `change` must not be made before `later`, as when the server would then refuse that. If `later` waits for a turn, so does that.
    fn bars(&self, _change: &Change, _later: &Change) -> bool {
        false
    }

    /// Whether a rebuild destroys the whole guest and creates it again, so that a crash can leave it absent.
    fn rebuilds_by_creating(&self) -> bool {
        false
    }

    /// For a declared disk whose data the guest no longer has, so that an update would make it anew and empty: how a
    /// person gets that data back, as in `restore it`.
    fn lost_disk(&self, spec: &K::Spec, live: &K::Live, part: &str) -> Option<String> {
        K::read(spec, live, part, View::Configured).is_none().then(|| "restore it".to_owned())
    }

    fn is_template(&self, _live: &K::Live) -> bool {
        false
    }

    /// False while a rebuild has left it without a boot disk.
    fn has_boot_disk(&self, _live: &K::Live) -> bool {
        true
    }

    /// Finds, while the guest still runs, whatever would keep it from starting again.
    fn check_start(&self, _scene: &Scene<K>, _spec: &K::Spec, _live: &K::Live) -> Result<(), Obstacle> {
        Ok(())
    }

    /// Asks the guest to shut down, and waits for that.
    fn shut_down(&self, scene: &Scene<K>, live: &K::Live) -> Next<K>;

    fn start(&self, scene: &Scene<K>, live: &K::Live) -> Next<K>;

    /// Finds, while the guest still runs, whatever would stop a rebuild or make it lose more than the boot disk.
    fn replacement(&self, scene: &Scene<K>, spec: &K::Spec, live: &K::Live) -> Result<Replacement, Obstacle>;

    /// For a guest that is behind: says so if the server lacks what new guests are to be made from. A source that the
    /// project declares is checked when the manifests are loaded.
    fn missing_source(&self, _scene: &Scene<K>, _spec: &K::Spec, _live: &K::Live) -> Option<Problem> {
        None
    }

    /// The next step of a rebuild that can be taken while the guest still runs, if any is left.
    fn prepare(&self, _scene: &Scene<K>, _spec: &K::Spec, _live: &K::Live) -> Option<Next<K>> {
        None
    }

    /// The next step in rebuilding a stopped guest. The last one writes `done` or `anew`.
    fn rebuild(&self, scene: &Scene<K>, spec: &K::Spec, live: &K::Live, marks: &Marks) -> Next<K>;
}
