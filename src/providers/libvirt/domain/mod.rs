//! `LibvirtDomain`: a virtual machine, with the disks and the cloud-init seed that are made for it.

mod addressing;
mod backup;
mod creation;
mod definition;
mod devices;
mod effect;
mod execute;
mod fat;
mod graphics;
mod hardware;
mod import;
mod kind;
mod limits;
mod links;
mod machine;
mod manifest;
mod naming;
mod observe;
mod resolve;
mod roster;
mod seed;
mod settings;
mod sizes;
mod spec;
mod storage;
mod surroundings;
mod traces;
mod undo;
mod update;

pub use definition::Definitions;
pub use execute::Operation;
pub use import::{describe, is_part_of};
pub use kind::Domain;
pub use manifest::DomainManifest;
pub use observe::{LiveDomain, ask_agents, observe};
pub use roster::Roster;
