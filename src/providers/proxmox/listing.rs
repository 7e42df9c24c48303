//! The cluster's lists of hosts, storages and guests.

use super::api::Loose;
use super::guest::GuestType;
use serde::Deserialize;

/// A row of any of the lists that are read.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Row {
    pub r#type: Loose,
    pub name: Loose,
    pub vmid: Loose,
    pub local: Loose,
    pub online: Loose,
    pub quorate: Loose,
    pub node: Loose,
    pub storage: Loose,
    pub shared: Loose,
    pub content: Loose,
    pub plugintype: Loose,
    pub pool: Loose,
    pub hastate: Loose,
    pub status: Loose,
    pub pid: Loose,
    pub mem: Loose,
    pub maxmem: Loose,
    pub disk: Loose,
    pub maxdisk: Loose,
}

impl Row {
    pub fn is_running(&self) -> bool {
        self.status.0 == "running"
    }

    pub fn guest_type(&self) -> GuestType {
        if self.r#type.0 == "lxc" { GuestType::Container } else { GuestType::Vm }
    }
}
