//! `LibvirtNetwork`: a virtual switch on the host, with its DHCP and DNS.

mod definition;
mod host;
mod import;
mod kind;
mod manifest;

pub use host::{LiveNetwork, Operation, observe};
pub use import::describe;
pub use kind::Network;
pub use manifest::{NetworkManifest, refer_to_network};
