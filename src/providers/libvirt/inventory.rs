//! What was seen on one libvirt host.

use super::config::Settings;
use super::domain::{Domain, LiveDomain};
use super::network::{LiveNetwork, Network};
use super::pool::LivePool;
use super::rpc::DomainRef;
use super::volume::LiveVolume;
use crate::base::document::Problem;
use crate::plan::register::{RegisterSight, WHOLE_SERVER};
use crate::plan::{self, Address, Kind, Need, Observation, Obstacle, Scene, Until};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// The objects of one kind that were looked at, by key.
#[derive(Clone)]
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

    fn unknown(&self) -> impl Iterator<Item = (&str, &Obstacle)> {
        self.0.iter().filter_map(|(key, seen)| match seen {
            Observation::Unknown(obstacle) => Some((key.as_str(), obstacle)),
            _ => None,
        })
    }

    fn has_unknown(&self) -> bool {
        self.unknown().next().is_some()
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

/// What the host lists, whoever it belongs to and whether or not it can be read.
#[derive(Clone)]
pub struct Listing {
    pub domains: Vec<DomainRef>,
    /// The paths of the volumes in running pools.
    pub files: BTreeSet<String>,
}

#[derive(Clone)]
pub struct Inventory {
    pub settings: Arc<Settings>,
    pub pools: Shelf<LivePool>,
    /// Absent to a manifest. Without one each is an orphan, so that its mark secret gets removed.
    pub gone_pools: Shelf<LivePool>,
    pub volumes: Shelf<LiveVolume>,
    pub networks: Shelf<LiveNetwork>,
    pub domains: Shelf<LiveDomain>,
    /// `None` in a look at no domain.
    pub listing: Option<Listing>,
    /// The names of the host's network interfaces. `None` if libvirt does not tell, and in a look that needs none.
    pub interfaces: Option<BTreeSet<String>>,
    /// `None` in a look that did not ask for it.
    pub register: Option<RegisterSight>,
}

impl plan::Inventory for Inventory {
    fn absorb(&mut self, newer: Self) {
        self.pools.0.extend(newer.pools.0);
        self.gone_pools.0.extend(newer.gone_pools.0);
        self.volumes.0.extend(newer.volumes.0);
        self.networks.0.extend(newer.networks.0);
        self.domains.0.extend(newer.domains.0);
        if newer.listing.is_some() {
            self.listing = newer.listing;
        }
        if newer.interfaces.is_some() {
            self.interfaces = newer.interfaces;
        }
        if newer.register.is_some() {
            self.register = newer.register;
        }
    }

    fn registers(&self) -> Vec<(&str, &RegisterSight)> {
        self.register.iter().map(|sight| (WHOLE_SERVER, sight)).collect()
    }

    fn is_fully_seen(&self, kind: &str) -> bool {
        match kind {
            Domain::NAME => !self.domains.has_unknown(),
            Network::NAME => !self.networks.has_unknown(),
            _ => !self.pools.has_unknown() && !self.volumes.has_unknown(),
        }
    }

    fn warnings(&self) -> Vec<String> {
        let warning = |(name, obstacle): (&str, &Obstacle)| match obstacle {
            Obstacle::Unknown(problem) => Some(format!("the domain {name} cannot be read: {problem}")),
            _ => None,
        };
        self.domains.unknown().filter_map(warning).collect()
    }
}

impl Inventory {
    pub fn listed_domains(&self) -> impl Iterator<Item = &DomainRef> {
        self.listing.iter().flat_map(|listing| &listing.domains)
    }

    pub fn listed_files(&self) -> impl Iterator<Item = &str> {
        self.listing.iter().flat_map(|listing| &listing.files).map(String::as_str)
    }

    /// Nothing is deleted that a domain which cannot be read might be using.
    pub fn check_domains_known(&self) -> Result<(), Obstacle> {
        let Some((name, _)) = self.domains.unknown().next() else { return Ok(()) };
        let problem = Problem::new(format!("the domain {name} cannot be read, and may be using what would be deleted"));
        Err(Obstacle::Held(problem.hint("the deletion goes ahead once that domain can be read or is gone")))
    }

    /// Whether the host is known to have no interface, such as a bridge, of this name.
    pub fn lacks_interface(&self, name: &str) -> bool {
        self.interfaces.as_ref().is_some_and(|names| !names.contains(name))
    }
}

/// Lets an object be destroyed once no domain uses it. The project's orphans may be on their way out; others are not.
pub fn await_unused<K>(scene: &Scene<K>, uses: impl Fn(&LiveDomain) -> bool) -> Result<(), Obstacle>
where
    K: Kind<Inventory = Inventory>,
{
    scene.inventory.check_domains_known()?;
    let mut needs = Vec::new();
    for (key, user) in scene.inventory.domains.present().filter(|(_, domain)| uses(domain)) {
        let address = Address::of::<Domain>(scene.provider, key);
        let is_ours = scene.desired.owns(&user.stamp);
        if !is_ours || scene.desired.at(&address).is_some() {
            let problem = Problem::new(format!("the domain {} still uses it", user.reference().name));
            return Err(Obstacle::Held(problem.hint("it is deleted once no domain uses it")));
        }
        needs.push(Need { address, until: Until::Gone });
    }
    if needs.is_empty() { Ok(()) } else { Err(Obstacle::After(needs)) }
}
