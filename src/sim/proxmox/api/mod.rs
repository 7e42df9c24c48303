//! Handlers, apart from the configuration of each kind of guest, which is in `vm` and `container`.

pub mod acl;
pub mod addresses;
mod create;
pub mod destroy;
pub mod disks;
pub mod downloads;
pub mod files;
pub mod guests;
pub mod ha;
pub mod inventory;
pub mod login;
pub mod mappings;
pub mod membership;
pub mod migrate;
pub mod pools;
pub mod power;
pub mod restore;
pub mod snapshots;
pub mod tasks;
pub mod vzdump;
