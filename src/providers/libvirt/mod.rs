//! libvirt: storage pools, volumes, networks and domains.
//!
//! Each kind has a folder. Its `manifest` checks what was written, its `kind` compares and picks the next step, and
//! only its `host` talks to the daemon.

mod client;
mod config;
mod domain;
mod events;
#[cfg(test)]
mod fuzz;
mod import;
mod inventory;
mod marks;
mod names;
mod network;
mod pool;
mod register;
mod rpc;
mod server_names;
mod service;
mod side_effects;
mod survey;
mod volume;
mod xml;

pub use config::Config;
pub use domain::{Domain, DomainManifest};
pub use import::Host;
pub use network::{Network, NetworkManifest};
pub use pool::{Pool, PoolManifest};
pub use volume::{Volume, VolumeManifest};

const PROVIDER: &str = "libvirt";
