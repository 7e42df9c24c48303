//! The planner: from what is declared and what was seen to what should happen next. Pure and synchronous.

mod addresses;
mod adoption;
mod cluster_consent;
mod compare;
mod consent;
mod declared;
mod desired;
mod entry;
mod field;
mod follow_up;
mod guards;
mod hold;
mod ids;
mod kind;
mod kind_rules;
mod leftovers;
mod made;
mod order;
mod orphans;
mod parts;
mod planner;
mod precautions;
pub mod register;
pub mod rollout;
mod selection;
#[cfg(test)]
mod tests;
mod unmatched;
mod update;
mod upkeep;
mod vanished;
mod world;
mod write_only;

pub use addresses::StaticAddress;
pub use consent::spellings;
pub use desired::{
    Address, Derivation, Desired, DriftPolicy, Listed, Need, Policy, Resource, ResourceId, Rules, Trust, Until,
};
pub use entry::{
    Action, Cause, Change, Disruption, Entry, EntryKey, Obstacle, OfflineHost, Plan, Poll, Restore, Sighting, State,
    Step,
};
pub use field::{Field, Fields, Shown, Value, is_within};
pub use guards::{FailedStep, History};
pub use hold::{HOLD, Hold};
pub use ids::{IdRange, Ids, choose_ids};
pub use kind::{AnyKind, Effect, Kind, Next, Observation, Planned, Scene, Update, View};
pub use kind_rules::{Aftermath, Contained, Data, Identities, Identity, Listing};
pub use parts::LOST_PART_NOTE;
pub use planner::{INSTANCE_NOTE, OWNER_KEY_NOTE, plan};
pub use selection::Selection;
pub use upkeep::{GOES_FIRST_NOTE, Outlook, Upkeep};
pub use world::{Inventory, PartialLook, Survey, World};
pub use write_only::{Basis, WriteOnly};
