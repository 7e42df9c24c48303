//! The kinds that a project may declare. Providers define them, so this layer is handed the list.

use super::guest::Publisher;
use super::{AnyManifest, cluster, project};
use crate::plan::AnyKind;

pub struct Registry {
    /// What a manifest may declare, besides `Project` and `Cluster`.
    pub manifests: &'static [&'static dyn AnyManifest],
    /// What servers hold, in the order that plans show it.
    pub objects: &'static [&'static dyn AnyKind],
    /// Declares the records for a guest's `dns` key.
    pub publisher: Publisher,
}

impl Registry {
    /// Of every kind of manifest.
    pub(super) fn kind_names(&self) -> impl Iterator<Item = &'static str> + Clone + use<> {
        [project::KIND, cluster::KIND].into_iter().chain(self.manifests.iter().map(|kind| kind.name()))
    }

    /// The kinds that a `Cluster` can be made of.
    pub(super) fn guests(&self) -> impl Iterator<Item = &'static dyn AnyManifest> + use<> {
        self.manifests.iter().copied().filter(|kind| kind.is_guest())
    }

    pub fn object(&self, name: &str) -> Option<&'static dyn AnyKind> {
        self.objects.iter().copied().find(|kind| kind.name() == name)
    }
}
