//! For each type of server: its kinds, their manifests and pure rules, and its client. None imports another.

pub mod kubernetes;
pub mod libvirt;
pub mod powerdns;
pub mod proxmox;
