//! Proxmox VE.

mod api;
mod client;
mod config;
mod description;
mod execute;
mod inventory;
mod login;
mod properties;
mod task;
mod vm;

pub use config::Config;
pub use vm::{Vm, VmManifest};

const PROVIDER: &str = "proxmox";
