//! Proxmox VE.

mod access;
mod api;
mod checkup;
mod client;
mod cluster;
mod config;
mod container;
pub mod datacenter;
mod description;
mod events;
mod execute;
mod file;
#[cfg(test)]
mod fuzz;
mod guest;
mod guests;
mod import;
mod inventory;
mod listing;
mod login;
mod names;
mod permission;
mod placement;
mod preflight;
mod privileges;
mod properties;
mod read_back;
mod register;
mod restores;
mod section;
mod server_names;
mod shell;
mod task;
mod vm;

pub use cluster::{ClusterManifest, HostCluster};
pub use config::Config;
pub use container::{Container, ContainerManifest};
pub use file::{File, FileManifest};
pub use import::Estate;
pub use section::{SectionKind, SectionManifest};
pub use vm::{Vm, VmManifest};

const PROVIDER: &str = "proxmox";
