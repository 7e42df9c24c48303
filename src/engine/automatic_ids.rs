//! Asks the servers for the ids of guests whose manifests give none.

use super::Engine;
use crate::base::document::Faults;
use crate::config::HostConfig;
use crate::manifest::tree::Tree;
use crate::manifest::{Loaded, Loader};
use crate::plan::{Desired, Ids, Trust, World, choose_ids};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

impl Engine {
    /// Loads a project in order to plan it. One that gives every id itself takes no request.
    pub async fn load_project(&self, config: &HostConfig, tree: &dyn Tree) -> Result<Loaded, Faults> {
        self.with_ids(config.load_project(Trust::Trusted, tree)?, config, tree).await
    }

    /// For a project that has been loaded without asking the servers.
    pub async fn with_ids(&self, loaded: Loaded, config: &HostConfig, tree: &dyn Tree) -> Result<Loaded, Faults> {
        match self.other_ids(&loaded.desired, &World::default(), &BTreeMap::new()).await {
            Some(ids) => Loader { ids: Some(&ids), ..config.loader(Trust::Trusted) }.load(tree),
            None => Ok(loaded),
        }
    }

    /// The ids with which the manifests must be loaded again, unless they have those already. `earlier` spares a survey
    /// if it has the providers in question. Those in `resting` are not asked.
    pub async fn other_ids(
        &self,
        desired: &Arc<Desired>,
        earlier: &World,
        resting: &BTreeMap<String, String>,
    ) -> Option<Ids> {
        let providers: BTreeSet<&str> = desired.with_automatic_ids().map(|guest| &*guest.address.provider).collect();
        if providers.iter().all(|name| earlier.seen_on(name).is_some()) {
            return self.other_ids_in(desired, earlier);
        }
        let others = self.providers.keys().filter(|name| !providers.contains(&***name));
        let mut skipped: BTreeMap<_, _> =
            others.map(|name| (name.to_string(), "it was not asked".to_owned())).collect();
        skipped.extend(resting.clone());
        self.other_ids_in(desired, &self.survey(desired, &skipped).await)
    }

    pub fn other_ids_in(&self, desired: &Desired, world: &World) -> Option<Ids> {
        if desired.ids.given.is_empty() {
            return None;
        }
        let chosen = choose_ids(self.kinds, desired, world, self.now());
        let is_in_use = chosen.crowded_out == desired.ids.crowded_out
            && chosen.given.iter().all(|(guest, id)| desired.ids.given.get(guest) == Some(id));
        (!is_in_use).then_some(chosen)
    }
}
