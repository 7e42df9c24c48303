//! The datacenter's kinds, each described by a [`Table`]. `section` turns those into plans and steps.

mod access;
mod backup;
pub mod firewall;
mod guest_list;
mod ha;
mod mapping;
mod pool;
mod references;
mod retention;
mod schedule;
pub mod sdn;
mod selector;
mod storage;

pub use access::{Group, Role, User};
pub use backup::BackupJob;
pub use firewall::{Alias, Firewall, IpSet, SecurityGroup};
pub use guest_list::name_guests;
pub use ha::{HaRule, read_ha_rules};
pub use mapping::Mapping;
pub use pool::Pool;
pub use references::{is_on_its_way, needs_of_guest};
pub use schedule::Schedule;
pub use sdn::{SdnZone, Vnet};
pub use storage::Storage;

use super::section::{Section, Table, Written};
use crate::base::document::Problem;
use crate::manifest::Resolver;

pub const TABLES: [&Table; 14] = [
    Role::TABLE,
    Group::TABLE,
    User::TABLE,
    Pool::TABLE,
    Storage::TABLE,
    Mapping::TABLE,
    SdnZone::TABLE,
    Vnet::TABLE,
    Alias::TABLE,
    IpSet::TABLE,
    SecurityGroup::TABLE,
    Firewall::TABLE,
    HaRule::TABLE,
    BackupJob::TABLE,
];

/// The kinds' names. Tables name each other by these, since a constant cannot refer to one that refers back to it.
mod kinds {
    pub const ALIAS: &str = "ProxmoxAlias";
    pub const BACKUP_JOB: &str = "ProxmoxBackupJob";
    pub const FIREWALL: &str = "ProxmoxFirewall";
    pub const GROUP: &str = "ProxmoxGroup";
    pub const IP_SET: &str = "ProxmoxIpSet";
    pub const ROLE: &str = "ProxmoxRole";
    pub const SDN_ZONE: &str = "ProxmoxSdnZone";
    pub const SECURITY_GROUP: &str = "ProxmoxSecurityGroup";
    pub const STORAGE: &str = "ProxmoxStorage";
    pub const VNET: &str = "ProxmoxVnet";
}

/// For a kind whose keys depend on its `type`. `what` is as in ``a zone of `type: vlan` ``, and the lists are words with
/// spaces between them.
fn check_keys_of_type(what: &str, written: &Written, required: &str, optional: &str, resolver: &mut Resolver) {
    for key in required.split_whitespace().filter(|key| !written.contains_key(*key)) {
        resolver.missing("/type", Problem::new(format!("{what} needs `{key}`")).hint("add it"));
    }
    let taken: Vec<&str> = required.split_whitespace().chain(optional.split_whitespace()).collect();
    for key in written.keys().filter(|key| !taken.contains(&key.as_str())) {
        let problem = Problem::new(format!("{what} takes no `{key}`"));
        resolver.error(&format!("/{key}"), problem.hint(format!("its keys are {}", taken.join(", "))));
    }
}
