//! The keys that every kind of guest has, whichever provider runs it.

use super::{Lifecycle, Resolver};
use crate::base::document::OneOrMany;
use crate::base::value::{Domain, Name, NicAddress, Ttl};
use crate::plan::{Address, World};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;
use std::time::Duration;

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct GuestLifecycle {
    #[serde(flatten)]
    pub common: Lifecycle,
    /// When the guest is destroyed, cut its power rather than shut it down.
    pub stop_on_destroy: Option<bool>,
    /// Raising this destroys the guest's boot disk and builds it again from its image or template. Default: 0.
    #[schemars(range(max = 4_000_000_000u32))]
    pub generation: Option<u32>,
    /// Whether trueup restarts the guest for a change that needs it. Default: `auto` for a node and for a guest with a `rollout`, otherwise `manual`.
    pub restart: Option<Restart>,
    /// When the guest has vanished: `report` it as missing (the default), or `recreate` it, for one that holds nothing worth keeping.
    pub when_missing: Option<WhenMissing>,
    /// Commands of the host configuration that run at points in the guest's life.
    #[serde(default)]
    pub hooks: Hooks,
    /// A backup that must succeed before the guest or one of its disks is destroyed, and before it is rebuilt. Default: the project's.
    pub backup: Option<BackupSpec>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BackupSpec {
    /// A Proxmox storage that takes backups, or a libvirt pool. `none` turns off a backup that the cluster or the
    /// project asks for.
    #[schemars(extend("pattern" = "^[A-Za-z0-9][A-Za-z0-9._+-]*$", "patternErrorMessage" = "write the name of a storage or a pool"))]
    storage: String,
}

impl BackupSpec {
    /// Empty for no backup.
    pub fn target(&self) -> &str {
        if self.storage == "none" { "" } else { &self.storage }
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Hooks {
    /// They run in order when a new or rebuilt guest is running and has an address. It is not ready until they have succeeded.
    #[serde(default, skip_serializing_if = "OneOrMany::is_empty")]
    pub created: OneOrMany<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Restart {
    Auto,
    Manual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum WhenMissing {
    Report,
    Recreate,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GuestDns {
    /// The name of a DnsZone, or of a zone that is already on the server.
    pub zone: Name,
    /// The PowerDNS provider, for a zone that is not a DnsZone of this project.
    pub provider: Option<String>,
    /// The time to live. Default: the DnsZone's, or else 3600.
    pub ttl: Option<Ttl>,
    /// Also write PTR records, into the most specific reverse zone that is declared or on the same server.
    pub ptr: Option<bool>,
    /// The NIC whose addresses are published. Default: `net0`.
    nic: Option<String>,
}

impl GuestDns {
    /// The slot of the NIC to publish.
    pub fn nic(&self) -> &str {
        self.nic.as_deref().unwrap_or("net0")
    }
}

/// A guest whose addresses are to be published.
pub struct PublishedGuest<'a> {
    pub address: &'a Address,
    pub hostname: &'a Domain,
    /// Those declared for [`GuestDns::nic`].
    pub addresses: &'a [NicAddress],
    /// Finds what the guest at an address has leased for the NIC in a slot.
    pub lease: fn(&World, &Address, &str) -> Lease,
}

pub type Publisher = fn(&mut Resolver, &GuestDns, &PublishedGuest);

#[derive(Clone, Debug, Default)]
pub struct Lease {
    pub addresses: Vec<IpAddr>,
    /// Why an address may be missing.
    pub why_not: String,
    /// How long a missing address is worth waiting for.
    pub patience: Option<Duration>,
}
