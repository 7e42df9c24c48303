//! `ProxmoxContainer`: what only containers have.

mod manifest;
mod resolve;

pub use manifest::ContainerManifest;

use super::guest::{GuestKind, GuestType, Technology};

pub struct Lxc;

impl Technology for Lxc {
    const KIND: &'static str = "ProxmoxContainer";
    const TYPE: GuestType = GuestType::Container;
}

pub type Container = GuestKind<Lxc>;
