//! Runs each kind in turn, then the guards over the whole.

use super::addresses::AddressQueue;
use super::consent::{Consent, Consents};
use super::register::{self, Memory};
use super::rollout::{self, Closed, Generations, Occasion};
use super::{Address, AnyKind, Desired, Entry, History, Kind, Plan, Resource, Scene, World, guards, order};
use crate::base::document::{Diagnostic, Problem};
use chrono::{DateTime, Utc};
use indexmap::IndexMap;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

/// In the mark of a derived object: its owner's key, by which the owner can be looked up after its manifest has gone.
pub const OWNER_KEY_NOTE: &str = "of";
/// In a mark: see [`Data::instance`].
pub const INSTANCE_NOTE: &str = "instance";

pub struct Planner<'a> {
    pub(super) kinds: &'a [&'a dyn AnyKind],
    pub(super) desired: &'a Desired,
    pub(super) world: &'a World,
    pub(super) occasion: Occasion<'a>,
    pub(super) derived: &'a IndexMap<Address, Resource>,
    /// Declared objects that hold data, under their present and former `Kind/name`.
    pub(super) by_name: HashMap<String, &'a Resource>,
    /// Owners of which not every derived object is known.
    pub(super) undetermined: HashSet<String>,
    pub(super) consents: Consents<'a>,
    /// The short names of what each list could name: orphans, and what is missing.
    pub(super) candidates: Mutex<HashSet<(Consent, String)>>,
    /// The `Kind/name` of objects that may have orphaned parts which this plan has not come to.
    pub(super) uncompared: Mutex<HashSet<String>>,
    pub(super) memory: &'a Memory<'a>,
    pub(super) generations: Generations,
    /// Worked out when the first guest needs it, which none does in an idle pass.
    pub(super) address_queue: OnceLock<AddressQueue>,
    pub(super) entries: Vec<Entry>,
    /// The entries of orphans, by `Kind/name` and by address.
    pub(super) orphans_by_name: HashMap<String, usize>,
    pub(super) orphans_by_address: HashMap<Address, usize>,
    /// While a kind without data is planned: what is still to be created. A step that waits for one is not worked out.
    pub(super) uncreated: HashSet<Address>,
    pub(super) lookups: Mutex<BTreeSet<Address>>,
    pub(super) warnings: Vec<Diagnostic>,
}

pub fn plan(kinds: &[&dyn AnyKind], desired: &Desired, world: &World, history: &History, now: DateTime<Utc>) -> Plan {
    let closed = Closed::at(&desired.policy.windows, now);
    let occasion = Occasion { now, closed, history };
    let mut warnings: Vec<_> = world.warnings().map(|text| Diagnostic::warning(None, Problem::new(text))).collect();
    let derived = derive(desired, world, &mut warnings);
    let named = desired.resources().iter().filter(|resource| resource.id == resource.owner);
    let by_name = named.flat_map(|resource| {
        let names = resource.rules.renamed_from.iter().cloned().chain([resource.id.to_string()]);
        names.map(move |name| (name, resource))
    });
    let undetermined = derived.values().filter(|resource| resource.undetermined.is_some());
    let memory = Memory::new(kinds, desired, world, history, now);
    let mut planner = Planner {
        kinds,
        desired,
        world,
        occasion,
        derived: &derived,
        by_name: by_name.collect(),
        undetermined: undetermined.map(|resource| resource.owner.to_string()).collect(),
        consents: Consents::new(&desired.policy),
        candidates: Mutex::default(),
        uncompared: Mutex::default(),
        memory: &memory,
        generations: Generations::new(&desired.clusters, &memory),
        address_queue: OnceLock::new(),
        entries: Vec::new(),
        orphans_by_name: HashMap::new(),
        orphans_by_address: HashMap::new(),
        uncreated: HashSet::new(),
        lookups: Mutex::default(),
        warnings,
    };
    // What holds no data follows the fate of its owner, which must be known by then.
    for with_data in [true, false] {
        kinds.iter().filter(|kind| kind.holds_data() == with_data).for_each(|kind| kind.plan(&mut planner));
    }
    planner.review_unmatched();
    let Planner { mut entries, mut warnings, lookups, generations, .. } = planner;
    warnings.extend(generations.into_warnings());
    let outages: Vec<_> = world.outages().map(|(name, why)| (name.to_owned(), why.to_owned())).collect();
    guards::apply(&mut entries, &desired.policy, history, closed);
    let lookups = lookups.into_inner().unwrap_or_else(PoisonError::into_inner).into_iter().collect();
    let reopens = closed.and_then(|closed| closed.until);
    let mut plan = Plan { entries: order::resolve(entries), outages, warnings, lookups, reopens, ..Plan::default() };
    for kind in kinds {
        plan.partly_seen.extend(world.all_partly_unseen(*kind).map(|provider| (provider.to_string(), kind.name())));
    }
    rollout::guard(&mut plan, world, occasion);
    let awaiting_register = register::hold_back(&mut plan.entries);
    rollout::bring_back(&mut plan.entries, history);
    history.selection.iter().for_each(|selection| selection.narrow(&mut plan));
    memory.plan_writes(desired, &awaiting_register, &mut plan);
    plan
}

fn derive(desired: &Desired, world: &World, warnings: &mut Vec<Diagnostic>) -> IndexMap<Address, Resource> {
    let mut derived: IndexMap<Address, Resource> = IndexMap::new();
    for resource in desired.derivations.iter().flat_map(|derivation| derivation.derive(desired, world)) {
        match desired.at(&resource.address).or_else(|| derived.get(&resource.address)) {
            Some(first) => {
                let message =
                    format!("{} would also declare {}; {} keeps it", resource.owner, resource.id, first.owner);
                warnings.push(Diagnostic::warning(resource.origin, Problem::new(message)));
            }
            None => drop(derived.insert(resource.address.clone(), resource)),
        }
    }
    derived
}

impl<'a> Planner<'a> {
    pub(super) fn resources(&self) -> impl Iterator<Item = &'a Resource> + use<'a> {
        self.desired.resources().iter().chain(self.derived.values())
    }

    pub(super) fn declared_at(&self, address: &Address) -> Option<&'a Resource> {
        self.desired.at(address).or_else(|| self.derived.get(address))
    }

    pub(super) fn look_up(&self, address: Address) {
        self.lookups.lock().unwrap_or_else(PoisonError::into_inner).insert(address);
    }

    pub(super) fn note_uncompared(&self, id: String) {
        self.uncompared.lock().unwrap_or_else(PoisonError::into_inner).insert(id);
    }

    pub(super) fn warn_of_shortages<K: Kind>(&mut self) {
        for provider in self.world.providers_of(K::PROVIDER) {
            for (key, problem) in self.scene::<K>(provider).iter().flat_map(K::shortages) {
                let origin = self.desired.at(&Address::of::<K>(provider, &key)).and_then(|resource| resource.origin);
                self.warnings.push(Diagnostic::warning(origin, problem));
            }
        }
    }

    pub(super) fn scene<K: Kind>(&self, provider: &'a Arc<str>) -> Option<Scene<'a, K>> {
        Some(Scene { desired: self.desired, provider, inventory: self.world.inventory::<K>(provider).ok()? })
    }
}
