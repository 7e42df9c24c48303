//! Keeps a guest off a static address for as long as another guest runs with it.
//!
//! Loading the manifests makes sure that no two guests declare one address. But a guest keeps its old address until it
//! has restarted, so when addresses move along a group, each guest has to wait for the one ahead of it.

use super::planner::Planner;
use super::rollout::Aspect;
use super::{Address, Cause, Change, Entry, Kind, Need, Obstacle, Resource, Until};
use crate::base::document::Problem;
use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

#[derive(Clone, Debug)]
pub struct StaticAddress {
    pub ip: IpAddr,
    /// What the NIC is attached to, in terms that only its own provider can compare. `None` if that is not declared.
    pub network: Option<String>,
}

/// A running guest that has an address.
#[derive(Clone)]
struct Holder {
    object: Address,
    network: Option<String>,
    /// The `Kind/name` in its mark, if it is the project's.
    resource: Option<String>,
}

/// Who has which static address, and who is declared to have it.
#[derive(Default)]
pub struct Census {
    in_use: HashMap<IpAddr, Vec<Holder>>,
    declared: HashMap<Address, Vec<StaticAddress>>,
}

/// An address that a declared guest cannot have yet.
struct Clash {
    ip: IpAddr,
    holder: Holder,
    /// Whether the holder is declared with another address, and so can be expected to give this one up.
    is_moving: bool,
}

/// The guests that wait for an address.
pub struct AddressQueue {
    clashes: HashMap<Address, Clash>,
    /// How many guests must move before each one can. `None` if they wait for each other in a ring.
    guests_ahead: HashMap<Address, Option<usize>>,
}

/// Whether the manifest gives the guest an address that is not in force yet.
pub fn is_readdressed(changes: &[Change]) -> bool {
    changes.iter().any(|change| change.aspect == Aspect::Address && change.cause == Cause::Manifest)
}

impl Census {
    pub(super) fn count<K: Kind>(&mut self, planner: &Planner) {
        let Some(machine) = K::MACHINE else { return };
        for resource in planner.desired.resources().iter().filter(|resource| resource.address.kind == K::NAME) {
            if let Some(spec) = resource.spec::<K>() {
                self.declared.insert(resource.address.clone(), machine.declared_addresses(spec));
            }
        }
        for provider in planner.world.providers_of(K::PROVIDER) {
            for (key, live) in planner.world.inventory::<K>(provider).into_iter().flat_map(K::all) {
                let resource = planner.desired.own_mark(K::stamp(live)).map(|mark| &mark.resource);
                for StaticAddress { ip, network } in machine.addresses_in_use(live) {
                    let holder =
                        Holder { object: Address::of::<K>(provider, key), network, resource: resource.cloned() };
                    self.in_use.entry(ip).or_default().push(holder);
                }
            }
        }
    }

    fn clash(&self, planner: &Planner, guest: &Resource, wanted: &StaticAddress) -> Option<Clash> {
        let holders = self.in_use.get(&wanted.ip)?;
        if holders.iter().any(|holder| holder.object == guest.address) {
            return None;
        }
        holders.iter().find_map(|holder| {
            let is_same_provider = holder.object.provider == guest.address.provider;
            let is_same_network = match (&holder.network, &wanted.network) {
                (Some(one), Some(other)) if is_same_provider => Some(one == other),
                _ => None,
            };
            let owner = holder.resource.as_ref().and_then(|name| planner.desired.named(name));
            let is_in_the_way = match owner {
                // An earlier copy of the guest itself is dealt with as its twin.
                Some(owner) if owner.address == guest.address => false,
                // Both declare it, which loading allows only on separate networks.
                Some(owner) if self.declares(&owner.address, wanted.ip) => false,
                _ if holder.resource.is_some() => is_same_network != Some(false),
                // Other people's networks may well use the same addresses.
                _ => is_same_network == Some(true),
            };
            let is_moving = owner.is_some_and(|owner| owner.address == holder.object);
            is_in_the_way.then(|| Clash { ip: wanted.ip, holder: holder.clone(), is_moving })
        })
    }

    fn declares(&self, guest: &Address, ip: IpAddr) -> bool {
        self.declared.get(guest).is_some_and(|addresses| addresses.iter().any(|address| address.ip == ip))
    }
}

impl AddressQueue {
    fn new(planner: &Planner) -> Self {
        let mut census = Census::default();
        for kind in planner.kinds {
            kind.count_addresses(planner, &mut census);
        }
        let mut clashes = HashMap::new();
        for resource in planner.desired.resources() {
            // A guest that stays stopped may be given any address.
            if resource.guest.as_ref().is_some_and(|guest| guest.should_run)
                && let Some(wanted) = census.declared.get(&resource.address)
                && let Some(clash) = wanted.iter().find_map(|address| census.clash(planner, resource, address))
            {
                clashes.insert(resource.address.clone(), clash);
            }
        }
        Self { guests_ahead: count_guests_ahead(&clashes), clashes }
    }
}

fn count_guests_ahead(clashes: &HashMap<Address, Clash>) -> HashMap<Address, Option<usize>> {
    let mut counts: HashMap<Address, Option<usize>> = HashMap::new();
    for first in clashes.keys() {
        let mut chain = Vec::new();
        let mut visited = HashSet::new();
        let mut guest = first;
        let mut count = loop {
            if let Some(known) = counts.get(guest) {
                break *known;
            }
            let Some(clash) = clashes.get(guest) else { break Some(0) };
            if !visited.insert(guest) {
                break None;
            }
            chain.push(guest);
            guest = &clash.holder.object;
        };
        for guest in chain.into_iter().rev() {
            count = count.map(|ahead| ahead + 1);
            counts.insert(guest.clone(), count);
        }
    }
    counts
}

impl Clash {
    fn holder_name(&self) -> String {
        let Address { kind, key, .. } = &self.holder.object;
        self.holder.resource.clone().unwrap_or_else(|| format!("the {kind} {key}"))
    }

    fn in_words(&self) -> String {
        format!("the address {} is in use by {}", self.ip, self.holder_name())
    }
}

impl Planner<'_> {
    fn address_queue(&self) -> &AddressQueue {
        self.groundwork.address_queue.get_or_init(|| AddressQueue::new(self))
    }

    /// A guest in its turn must not wait for anything, since it may be down. It ends the turn on the address it has.
    pub(super) fn hold_addresses_in_use(&self, resource: &Resource, changes: &mut [Change]) {
        for change in changes.iter_mut().filter(|change| change.aspect == Aspect::Address && change.goes_ahead()) {
            if let Some(clash) = self.address_queue().clashes.get(&resource.address) {
                change.held = Some(clash.in_words());
            }
        }
    }

    /// For a guest that is about to be created, started or given another address.
    pub(super) fn await_addresses(&self, resource: &Resource, entry: &mut Entry) {
        let queue = self.address_queue();
        let Some(clash) = queue.clashes.get(&resource.address) else { return };
        let guests_ahead = queue.guests_ahead.get(&resource.address).copied().flatten();
        if let Some(member) = &mut entry.member {
            member.guests_ahead = guests_ahead.unwrap_or(usize::MAX);
        }
        let holder = clash.holder.object.clone();
        if guests_ahead.is_none() {
            let problem = Problem::new(format!("{}, and guests that swap addresses cannot all run", clash.in_words()))
                .hint("move one of them to a free address first, or declare one `power: stopped` for the swap");
            entry.obstruct(Obstacle::Held(problem));
        } else if clash.is_moving {
            entry.notes.push(format!("{}, which has to give it up first", clash.in_words()));
            entry.needs.push(Need { address: holder, until: Until::Vacated });
        } else if clash.holder.resource.is_some() {
            entry.notes.push(format!("{}, which has left the manifests", clash.in_words()));
            entry.needs.push(Need { address: holder, until: Until::Gone });
        } else {
            let problem = Problem::new(format!("{}, which is not this project's", clash.in_words()));
            entry.obstruct(Obstacle::Held(problem.hint("use another address, or stop that guest")));
        }
    }
}
