//! `LibvirtDomain`: a virtual machine, with the disks and the cloud-init seed that are made for it.

mod definition;
mod devices;
mod effect;
mod execute;
mod fat;
mod import;
mod kind;
mod machine;
mod manifest;
mod observe;
mod resolve;
mod seed;
mod settings;
mod spec;
mod storage;
mod update;

pub use definition::{Definitions, all_definitions};
pub use execute::Operation;
pub use import::{describe, is_part_of};
pub use kind::Domain;
pub use manifest::DomainManifest;
pub use observe::{LiveDomain, ask_agents, observe};
