//! `kind: Cluster`: groups of guests made from one template.

use super::rollout::RolloutSpec;
use crate::base::document::{OneOrMany, choices};
use crate::base::value::{Mac, Name, NicAddress};
use crate::manifest::GuestLifecycle;
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeMap;

pub const KIND: &str = crate::plan::rollout::CLUSTER;
/// The keys of a [`ClusterNode`] that stand for one of its guest's.
pub const NODE_KEYS: [&str; 4] = ["vmid", "host", "address", "mac"];

/// Merged as it was written, so that its positions are kept, and checked once it is part of a guest.
type Layer = serde_json::Map<String, serde_json::Value>;

/// Groups of guests made from one template. It expands to guests that could have been written by hand.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClusterSpec {
    /// What every node starts from.
    pub template: Template,
    /// The nodes, in groups.
    pub groups: Vec<Group>,
    /// Values for templates and expressions. They override those of the project. Groups and nodes can override them.
    #[serde(rename = "vars")]
    _vars: Option<Layer>,
    /// Applies to every node. `renamedFrom` is the cluster's former name; the nodes that `count` makes are renamed with
    /// it.
    #[serde(default)]
    pub lifecycle: GuestLifecycle,
    /// Commands of the host configuration that run for the first node of a new cluster, once its first group is ready. They never run for a cluster that existed before.
    #[serde(default)]
    pub bootstrap: OneOrMany<String>,
    /// How changes that disturb nodes are rolled out.
    #[serde(default)]
    pub rollout: RolloutSpec,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Template {
    /// The kind of guest.
    pub kind: String,
    /// The guest's spec. Groups and nodes are merged over it: maps merge, lists replace, null unsets.
    #[serde(rename = "spec")]
    _spec: Option<Layer>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Group {
    /// Unique within the cluster.
    pub name: Name,
    /// The group's former name. The nodes that `count` makes are renamed with it.
    #[serde(default)]
    pub renamed_from: OneOrMany<Name>,
    /// How many nodes to make, including those under `skip`. They are named `<cluster>-<group>-<index>`.
    #[schemars(range(max = 100_000))]
    pub count: Option<u32>,
    /// The index, id and addresses of the first node. They go up by one for each further node.
    pub first: Option<First>,
    /// Indices to leave out. The other nodes keep their names, ids and addresses.
    #[serde(default)]
    pub skip: Vec<u32>,
    /// New nodes are spread over these hosts. Afterwards any of them will do.
    #[serde(default)]
    pub hosts: Vec<String>,
    /// With `strict`, no two nodes share a host while another of the `hosts` has none. Default: `loose`, which moves no node for that.
    pub spread: Option<Spread>,
    /// The nodes by name. With `count`, overrides for some of the counted ones.
    #[serde(default, rename = "nodes")]
    #[schemars(extend("x-bare-keys" = true))]
    _nodes: BTreeMap<String, ClusterNode>,
    /// Merged over the template's spec.
    #[serde(rename = "spec")]
    _spec: Option<Layer>,
    /// Each key replaces that of the cluster's `rollout`.
    #[serde(default)]
    pub rollout: RolloutSpec,
    /// Merged over the cluster's vars.
    #[serde(rename = "vars")]
    _vars: Option<Layer>,
}

choices! {
    Spread { Loose = "loose", Strict = "strict" }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct First {
    /// The first index. Default: 1.
    #[schemars(range(max = 1_000_000))]
    pub index: Option<u32>,
    /// The first Proxmox id.
    #[schemars(range(min = 100, max = 999_999_999))]
    pub vmid: Option<u32>,
    /// The first address of `net0`, or one for each family.
    #[serde(default)]
    pub address: OneOrMany<NicAddress>,
    /// The first MAC address of `net0`.
    pub mac: Option<Mac>,
    /// The same for further NICs, by slot.
    #[serde(default)]
    pub nics: BTreeMap<String, FirstNic>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FirstNic {
    /// The first address, or one for each family.
    #[serde(default)]
    pub address: OneOrMany<NicAddress>,
    /// The first MAC address.
    pub mac: Option<Mac>,
}

/// Every key is copied into the node's guest as it was written.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(description = "One node.")]
pub struct ClusterNode {
    /// The Proxmox id.
    #[serde(rename = "vmid")]
    _vmid: Option<u32>,
    /// The host that the node runs on, instead of any of the group's.
    #[serde(rename = "host")]
    _host: Option<String>,
    /// The address of `net0`, or one for each family.
    #[serde(rename = "address")]
    _address: Option<OneOrMany<NicAddress>>,
    /// The MAC address of `net0`.
    #[serde(rename = "mac")]
    _mac: Option<Mac>,
    /// Merged over the group's spec.
    #[serde(rename = "spec")]
    _spec: Option<Layer>,
    /// Merged over the group's vars.
    #[serde(rename = "vars")]
    _vars: Option<Layer>,
}
