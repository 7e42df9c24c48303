//! The kinds that a project may declare. Providers define them, so this layer is handed the list.

use super::guest::Publisher;
use super::{AnyManifest, cluster, profiles, project};
use crate::base::document::schema_for;
use crate::plan::AnyKind;
use serde_json::Value;

pub struct Registry {
    /// What a manifest may declare, besides `Project`, `Cluster` and `Profile`.
    pub manifests: &'static [&'static dyn AnyManifest],
    /// What servers hold, in the order that plans show it.
    pub objects: &'static [&'static dyn AnyKind],
    /// Declares the records for a guest's `dns` key.
    pub publisher: Publisher,
    pub guest_layout: GuestLayout,
}

/// The keys under which a guest's spec has what a `Cluster` gives each of its nodes.
pub struct GuestLayout {
    pub id: &'static str,
    pub host: &'static str,
    pub hosts: &'static str,
    pub nics: &'static str,
    /// The slot that a node's `address` and `mac` are for.
    pub first_nic: &'static str,
    pub nic_address: &'static str,
    pub nic_mac: &'static str,
}

impl GuestLayout {
    /// Each key that a node of a `Cluster` can give directly, with its path in the guest's spec.
    pub fn node_keys(&self) -> [(&'static str, Vec<&'static str>); 4] {
        let [id, host, address, mac] = cluster::NODE_KEYS;
        [
            (id, vec![self.id]),
            (host, vec![self.host]),
            (address, vec![self.nics, self.first_nic, self.nic_address]),
            (mac, vec![self.nics, self.first_nic, self.nic_mac]),
        ]
    }
}

impl Registry {
    /// Of every kind of manifest.
    pub(super) fn kind_names(&self) -> impl Iterator<Item = &'static str> + Clone + use<> {
        [project::KIND, cluster::KIND, profiles::KIND].into_iter().chain(self.manifests.iter().map(|kind| kind.name()))
    }

    /// The kinds that a `Cluster` can be made of.
    pub(super) fn guests(&self) -> impl Iterator<Item = &'static dyn AnyManifest> + use<> {
        self.manifests.iter().copied().filter(|kind| kind.is_guest())
    }

    /// Null for a kind that there is not.
    pub(super) fn spec_schema(&self, kind: &str) -> Value {
        match kind {
            project::KIND => schema_for::<project::ProjectSpec>(),
            cluster::KIND => schema_for::<cluster::ClusterSpec>(),
            _ => {
                let known = self.manifests.iter().find(|known| known.name() == kind);
                known.map(|known| known.schema()["properties"]["spec"].take()).unwrap_or_default()
            }
        }
    }

    pub fn object(&self, name: &str) -> Option<&'static dyn AnyKind> {
        self.objects.iter().copied().find(|kind| kind.name() == name)
    }
}
