//! Takes guests through changes that disturb them, a few healthy ones at a time.
//!
//! A guest is disturbed only during its *turn*, whose phase stands in its mark. `course` and `departure` give one
//! guest's next step and name the gate before it; `gates` looks at a whole cluster and lets some of those steps pass.

mod adjustment;
mod backup;
mod boot_disk;
mod bootstrap;
mod course;
mod departure;
mod failure;
mod former;
mod gates;
mod generation;
mod halt;
mod handover;
mod health;
mod machine;
mod member;
mod progress;
mod recovery;
mod rollback;
mod rules;
mod steps;
mod turn;
mod window;

pub(super) use adjustment::{adjusted, halts};
pub use backup::{BACKUP_TO_NOTE, Backup, BackupOrder, with_backup};
pub(super) use backup::{Precaution, destroy};
pub use boot_disk::{BOOT_DISK, GENERATION, SOURCE_NOTE, has_unproven_disk};
pub(super) use bootstrap::{Bootstrap, Bootstraps};
pub(super) use course::{Course, Findings};
pub(super) use failure::failure_prefix;
pub use former::{FormerValues, KEPT_NOTE, UNDOING_NOTE};
pub(super) use gates::guard;
pub(super) use generation::{Generations, Renewal};
pub use halt::{Halt, Halts, attempt};
pub(super) use handover::{announce_commands, owe_commands};
pub use health::{Checkup, Health, Probe};
pub use machine::{
    Aspect, Backups, INSTANCE_SUFFIX_NOTE, Machine, Marks, REPLACED_NOTE, Replacement, STARTED_WITH_NOTE, Undo, Vitals,
};
use member::Position;
pub use member::{Behind, Chore, Member, NodeFacts, Work};
pub use progress::{Evacuation, NodePhase, Rollback, Rollout, RolloutState, Wave};
pub(super) use recovery::{bring_back, started_anew, way_back};
pub use rules::{
    Allowance, CLUSTER, CLUSTER_NOTE, Check, Cluster, GuestRules, HttpCheck, OnFailure, Place, RolloutRules,
};
pub use turn::{has_turn, phase_began};
pub use window::{Closed, Window};

/// What decides a rollout's next steps besides the manifests and the servers.
#[derive(Clone, Copy)]
pub struct Occasion<'a> {
    pub now: chrono::DateTime<chrono::Utc>,
    pub closed: Option<Closed>,
    pub history: &'a super::History,
}
