//! `LibvirtPool`: a folder on the host that holds volumes.

mod host;
mod kind;
mod manifest;

pub use host::{LivePool, Operation, observe, refresh, remnants};
pub use kind::{Pool, declared_for, usable};
pub use manifest::{PoolManifest, refer_to_pool};
