//! The keys that `ProxmoxVM` and `ProxmoxContainer` share.

use super::super::datacenter::firewall::guest::GuestFirewall;
use super::super::file::FileRef;
use super::super::names::{HostName, Identifier, PoolName, Tag};
use super::replication::Job;
use crate::base::document::OneOrMany;
use crate::base::value::{Interval, Ip, Mac, Memory, NicAddress};
use crate::manifest::{GuestDns, GuestLifecycle, RolloutSpec, Text};
use crate::provider::guest::Power;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Number;
use std::collections::BTreeMap;

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Common {
    /// The Proxmox provider in the host configuration. Default: the only one, or the default one.
    pub provider: Option<String>,
    /// The guest's id, unique in the Proxmox cluster. Default: a free one of the project's `vmids`, which it keeps.
    #[schemars(range(min = 100, max = 999_999_999))]
    pub vmid: Option<u32>,
    /// The Proxmox host that it runs on. Changing it migrates the guest. Default: its template's, or the first one.
    pub host: Option<HostName>,
    /// Hosts on any of which it may run. It is created on `host`, or on one of these chosen by its id.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<HostName>,
    /// The notes that Proxmox shows, in Markdown.
    pub description: Option<Text>,
    /// Its whole set of tags.
    pub tags: Option<Vec<Tag>>,
    /// The resource pool that it belongs to: a `ProxmoxPool`, or one that exists.
    pub pool: Option<PoolName>,
    /// Keep it running or stopped. Without this it is started once, when it is created.
    pub power: Option<Power>,
    /// Start it when its host boots.
    pub on_boot: Option<bool>,
    /// Its place in the order in which a host starts and stops its guests.
    #[serde(default)]
    pub startup: Startup,
    /// Have Proxmox refuse to destroy it or to remove its disks.
    pub protection: Option<bool>,
    /// Make it a resource of Proxmox's HA manager, which then decides where it runs.
    pub ha: Option<bool>,
    /// Its memory, as in `4GiB`. A number without a unit means MiB.
    pub memory: Option<Memory>,
    /// A snippet that the host runs as root when the guest starts and stops. The provider must allow `hookScripts`.
    pub hook_script: Option<FileRef>,
    /// Its own firewall. It filters the NICs that have `firewall: true`, while the cluster's firewall is enabled.
    pub firewall: Option<GuestFirewall>,
    /// All the jobs that copy its ZFS volumes to other hosts.
    pub replication: Option<OneOrMany<Job>>,
    /// Further keys of Proxmox's configuration, under Proxmox's own names.
    #[serde(default)]
    #[schemars(extend("additionalProperties" = {"type": ["string", "integer", "number", "boolean"]}, "propertyNames" = {
        "pattern": "^[a-z][a-z0-9_-]*$", "patternErrorMessage": "write Proxmox's own key, as in `vga` or `cpuunits`"
    }))]
    pub options: BTreeMap<String, serde_json::Value>,
    /// Publish its addresses in PowerDNS.
    pub dns: Option<GuestDns>,
    /// Checks, hooks and rollback for its turns, as a cluster has them. With this, trueup restarts it by default.
    pub rollout: Option<RolloutSpec>,
    /// Values for templates and expressions. They override those of the project.
    pub vars: Option<serde_json::Map<String, serde_json::Value>>,
    /// Adoption, renaming, ignored keys, dependencies, restarts, rebuilds and how it is destroyed.
    #[serde(default)]
    pub lifecycle: GuestLifecycle,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Startup {
    /// Lower numbers start first and stop last.
    pub order: Option<u32>,
    /// How long the host waits after starting it, before it starts the next.
    pub up: Option<Interval>,
    /// How long the host waits for it to shut down.
    pub down: Option<Interval>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Link {
    /// The host's bridge that it is plugged into. A NIC that does not come from a template needs one.
    pub bridge: Option<Identifier>,
    /// Its MAC address. Default: derived at creation from the project, the guest's name and the slot.
    pub mac: Option<Mac>,
    /// The VLAN tag.
    #[schemars(range(min = 1, max = 4094))]
    pub vlan: Option<u32>,
    /// The largest packet, in bytes. On a VM, 1 means the bridge's.
    #[schemars(range(min = 1, max = 65520))]
    pub mtu: Option<u32>,
    /// The most that it may carry, in megabytes a second, as in `12.5`.
    #[schemars(range(min = 0))]
    pub rate: Option<Number>,
    /// Filter it through the Proxmox firewall.
    pub firewall: Option<bool>,
    /// One for each family: an address with its prefix length, `dhcp`, `dhcp6` or `auto`. A VM gets it from cloud-init.
    #[serde(default, skip_serializing_if = "OneOrMany::is_empty")]
    pub address: OneOrMany<NicAddress>,
    /// The default gateway, one for each family.
    #[serde(default, skip_serializing_if = "OneOrMany::is_empty")]
    pub gateway: OneOrMany<Ip>,
}
