//! Reasons not to create or remove an object that lie in other objects.

use super::planner::Planner;
use super::{Address, Identity, Kind, Need, Obstacle, Resource, Scene, State, Until};
use crate::base::document::Problem;
use crate::base::mark::{Mark, Stamp};
use std::collections::HashMap;

/// What objects that are not the project's hold, such as a MAC address, and the key of the one that holds it.
#[derive(Default)]
pub struct Strangers(HashMap<Identity, (String, bool)>);

/// For each owner: of its objects that do not exist yet, one for each container, a blocked one if there is any.
pub struct Successors(HashMap<String, HashMap<Option<Address>, Address>>);

/// For each object that declared ones are built on: the first of those.
pub struct Dependants<'a>(HashMap<&'a Address, &'a Resource>);

impl<'a> Planner<'a> {
    pub(super) fn strangers<K: Kind>(&self) -> Strangers {
        let mut held = HashMap::new();
        let inventories = self.world.providers_of(K::PROVIDER).filter_map(|name| self.world.inventory::<K>(name).ok());
        for (key, live) in inventories.flat_map(K::all) {
            let may_be_ours = match K::stamp(live) {
                Stamp::Marked(mark) if self.desired.is_us(&mark.project) => continue,
                stamp => matches!(stamp, Stamp::Unreadable(_)),
            };
            // Other people's networks may well use the same addresses.
            let holdings = K::IDENTITIES
                .in_use(live)
                .into_iter()
                .filter(|holding| may_be_ours || matches!(holding, Identity::Mac(_)));
            held.extend(holdings.map(|holding| (holding, (key.to_owned(), may_be_ours))));
        }
        Strangers(held)
    }

    /// A second object with the same addresses would take the first off the network.
    pub(super) fn check_no_twin<K: Kind>(&self, spec: &K::Spec, strangers: &Strangers) -> Result<(), Obstacle> {
        let wanted = K::IDENTITIES.declared(spec);
        if let Some((holding, (key, may_be_ours))) = wanted.iter().find_map(|one| strangers.0.get_key_value(one)) {
            return Err(if *may_be_ours {
                Obstacle::Unknown(Problem::new(format!(
                    "{key} has {holding} too, and its ownership mark cannot be read, so it may be this one"
                )))
            } else {
                let hint = "adopt that one, or give this one a `mac` and an address of its own";
                Obstacle::Conflict(
                    Problem::new(format!("{key}, which is not this project's, has {holding}")).hint(hint),
                )
            });
        }
        if wanted.is_empty() {
            return Ok(());
        }
        match self.world.providers_of(K::PROVIDER).find(|name| self.world.inventory::<K>(name).is_err()) {
            Some(name) => Err(Obstacle::Unknown(
                Problem::new(format!("it may already exist on provider `{name}`, which is out of reach"))
                    .hint("if that server is gone for good, take it out of the host configuration"),
            )),
            None => Ok(()),
        }
    }

    pub(super) fn dependants(&self) -> Dependants<'a> {
        let mut first = HashMap::new();
        for resource in self.resources() {
            for need in resource.needs.iter().filter(|need| need.until == Until::Exists) {
                first.entry(&need.address).or_insert(resource);
            }
        }
        Dependants(first)
    }

    /// Destroying an orphan must not take declared objects with it.
    pub(super) fn check_unneeded(&self, address: &Address, dependants: &Dependants) -> Result<(), Obstacle> {
        if self.declared_at(address).is_some() {
            return Ok(());
        }
        match dependants.0.get(address) {
            Some(resource) => Err(Obstacle::Held(
                Problem::new(format!("{} is still declared in it, by {}", resource.id, resource.owner))
                    .hint("take that out of the manifests too, or `release` this instead"),
            )),
            None => Ok(()),
        }
    }

    /// To be called once the kind's declared objects have been planned.
    pub(super) fn successors<K: Kind>(&self) -> Successors {
        let mut missing: Vec<_> =
            self.entries.iter().filter(|entry| entry.address.kind == K::NAME && !entry.exists).collect();
        missing.sort_by_key(|entry| entry.state != State::Pending);
        let mut successors: HashMap<_, HashMap<_, _>> = HashMap::new();
        for resource in missing.iter().filter_map(|entry| self.declared_at(&entry.address)) {
            let scene = self.scene::<K>(&resource.address.provider);
            let container = scene.and_then(|scene| K::CONTAINED.container(&scene, &resource.address.key));
            successors.entry(resource.owner.to_string()).or_default().insert(container, resource.address.clone());
        }
        Successors(successors)
    }

    /// What a deletion waits for, so that a name does not go before what replaces it has come: a guest's old records
    /// for the guest and its new records, and others for their manifest's records in another container.
    pub(super) fn needs_before_deleting<K: Kind>(
        &self,
        scene: &Scene<K>,
        key: &str,
        mark: &Mark,
        successors: &Successors,
    ) -> Vec<Need> {
        let is_derived = mark.note(super::OWNER_KEY_NOTE).is_some();
        let guest = if is_derived { self.desired.named(&mark.resource) } else { None };
        let owner = guest.map_or_else(|| mark.resource.clone(), |guest| guest.id.to_string());
        let own_container = K::CONTAINED.container(scene, key);
        let replacements = successors.0.get(&owner).into_iter().flatten();
        replacements
            .filter(|(container, _)| guest.is_some() || **container != own_container)
            .map(|(_, address)| Need { address: address.clone(), until: Until::Exists })
            .chain(guest.map(|guest| Need { address: guest.address.clone(), until: Until::Addressed }))
            .collect()
    }
}
