//! `ProxmoxVM`: what only VMs have.

mod clone;
mod cloud_init;
mod disks;
mod iso;
mod manifest;
mod resolve;
mod seed;

pub use clone::{clone, find_template};
pub use manifest::{CloneSource, VmManifest};
pub use seed::{NETWORK_CONFIG, Seed};

use super::guest::{GuestKind, GuestType, Technology};

pub struct Qemu;

impl Technology for Qemu {
    const KIND: &'static str = "ProxmoxVM";
    const TYPE: GuestType = GuestType::Vm;
}

pub type Vm = GuestKind<Qemu>;
