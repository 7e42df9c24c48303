//! What was seen on one libvirt host.

use super::config::Settings;
use super::domain::{Domain, LiveDomain};
use super::network::LiveNetwork;
use super::pool::LivePool;
use super::volume::LiveVolume;
use crate::document::Problem;
use crate::plan::register::{RegisterSight, WHOLE_SERVER};
use crate::plan::{self, Address, Kind, Need, Observation, Obstacle, Scene, Until};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The objects of one kind that were looked at, by key.
pub struct Shelf<T>(BTreeMap<String, Observation<T>>);

impl<T> Default for Shelf<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Shelf<T> {
    pub fn put(&mut self, key: &str, seen: Observation<T>) {
        self.0.insert(key.to_owned(), seen);
    }

    pub fn find(&self, key: &str) -> Observation<&T> {
        match self.0.get(key) {
            Some(Observation::Present(live)) => Observation::Present(live),
            Some(Observation::Absent) => Observation::Absent,
            Some(Observation::Unknown(obstacle)) => Observation::Unknown(obstacle.clone()),
            Some(Observation::NotLooked) | None => Observation::NotLooked,
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn present(&self) -> impl Iterator<Item = (&str, &T)> {
        self.0
            .iter()
            .filter_map(|(key, seen)| if let Observation::Present(live) = seen { Some((&**key, live)) } else { None })
    }

    pub fn present_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.values_mut().filter_map(|seen| if let Observation::Present(live) = seen { Some(live) } else { None })
    }

    fn has_unknown(&self) -> bool {
        self.0.values().any(|seen| matches!(seen, Observation::Unknown(_)))
    }

    pub fn only(mut self, keep: impl Fn(&str) -> bool) -> Self {
        self.0.retain(|key, _| keep(key));
        self
    }

    /// An object that a step cannot do without. `missing` says what is wrong if it is not there.
    pub fn require(&self, key: &str, missing: impl FnOnce() -> Problem) -> Result<&T, Obstacle> {
        match self.find(key) {
            Observation::Present(live) => Ok(live),
            Observation::Unknown(obstacle) => Err(obstacle),
            Observation::Absent | Observation::NotLooked => Err(Obstacle::Conflict(missing())),
        }
    }
}

pub struct Inventory {
    pub settings: Arc<Settings>,
    /// Whether the whole host was looked at.
    pub complete: bool,
    pub pools: Shelf<LivePool>,
    /// Absent to a manifest. Without one each is an orphan, so that its record gets removed.
    pub gone_pools: Shelf<LivePool>,
    pub volumes: Shelf<LiveVolume>,
    pub networks: Shelf<LiveNetwork>,
    pub domains: Shelf<LiveDomain>,
    /// `None` in a look that did not ask for it.
    pub register: Option<RegisterSight>,
}

impl plan::Inventory for Inventory {
    fn absorb(&mut self, newer: Self) {
        if newer.complete {
            *self = newer;
            return;
        }
        self.pools.0.extend(newer.pools.0);
        self.gone_pools.0.extend(newer.gone_pools.0);
        self.volumes.0.extend(newer.volumes.0);
        self.networks.0.extend(newer.networks.0);
        self.domains.0.extend(newer.domains.0);
        if newer.register.is_some() {
            self.register = newer.register;
        }
    }

    fn registers(&self) -> Vec<(&str, &RegisterSight)> {
        self.register.iter().map(|sight| (WHOLE_SERVER, sight)).collect()
    }

    fn is_fully_seen(&self, _: &str) -> bool {
        !(self.pools.has_unknown()
            || self.volumes.has_unknown()
            || self.networks.has_unknown()
            || self.domains.has_unknown())
    }
}

/// Lets an object be destroyed once no domain uses it. The project's orphans may be on their way out; others are not.
pub fn await_unused<K>(scene: &Scene<K>, uses: impl Fn(&LiveDomain) -> bool) -> Result<(), Obstacle>
where
    K: Kind<Inventory = Inventory>,
{
    let mut needs = Vec::new();
    for (key, user) in scene.inventory.domains.present().filter(|(_, domain)| uses(domain)) {
        let address = Address::of::<Domain>(scene.provider, key);
        let is_ours = scene.desired.owns(&user.stamp);
        if !is_ours || scene.desired.at(&address).is_some() {
            let problem = Problem::new(format!("the domain {} still uses it", user.reference().name));
            return Err(Obstacle::Held(problem.hint("it goes once no domain does")));
        }
        needs.push(Need { address, until: Until::Gone });
    }
    if needs.is_empty() { Ok(()) } else { Err(Obstacle::After(needs)) }
}
