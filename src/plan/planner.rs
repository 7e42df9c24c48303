//! Runs each kind in turn, then the guards over the whole.

use super::consent::{Consent, Consents};
use super::follow_up::Groundwork;
use super::register::{self, Memory};
use super::rollout::{self, Bootstraps, Closed, Generations, Occasion};
use super::{Address, AnyKind, Desired, Entry, History, Kind, Plan, Resource, Scene, World, guards, ids, order};
use crate::base::document::{Diagnostic, Problem};
use chrono::{DateTime, Utc};
use indexmap::IndexMap;
use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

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
    /// Owners of which not every derived object is known.
    pub(super) undetermined: HashSet<String>,
    pub(super) consents: Consents<'a>,
    /// The short names of what each list could name: orphans, and what is missing.
    pub(super) candidates: RefCell<HashSet<(Consent, String)>>,
    /// The `Kind/name` of objects that may have orphaned parts which this plan has not come to.
    pub(super) uncompared: RefCell<HashSet<String>>,
    pub(super) memory: &'a Memory,
    pub(super) generations: Generations,
    pub(super) groundwork: &'a Groundwork,
    pub(super) entries: Vec<Entry>,
    /// The entries of orphans, by `Kind/name` and by address.
    pub(super) orphans_by_name: HashMap<String, usize>,
    pub(super) orphans_by_address: HashMap<Address, usize>,
    /// While a kind without data is planned: what is still to be created. A step that waits for one is not worked out.
    pub(super) uncreated: HashSet<Address>,
    pub(super) lookups: RefCell<BTreeSet<Address>>,
    pub(super) warnings: Vec<Diagnostic>,
    /// Warnings that come up while one object is planned.
    pub(super) advice: RefCell<Vec<Diagnostic>>,
    /// See [`Self::warn_once`].
    warned_of: RefCell<HashSet<Problem>>,
}

pub fn plan(kinds: &[&dyn AnyKind], desired: &Desired, world: &World, history: &History, now: DateTime<Utc>) -> Plan {
    let closed = Closed::at(&desired.policy.windows, now);
    let occasion = Occasion { now, closed, history };
    let mut warnings: Vec<_> = world.warnings().map(|text| Diagnostic::warning(None, Problem::new(text))).collect();
    let derived = derive(desired, world, &mut warnings);
    let memory = Memory::new(kinds, desired, world, history, now);
    let bootstraps = Bootstraps::new(kinds, desired, world, &memory, &mut warnings);
    let groundwork = Arc::new(Groundwork::new(kinds, desired, world, memory, bootstraps));
    let consents = Consents::new(&desired.policy);
    let mut planner = Planner::new(kinds, desired, world, occasion, &derived, consents, &groundwork);
    planner.warnings = warnings;
    // What holds no data follows the fate of its owner, which must be known by then.
    for with_data in [true, false] {
        for kind in kinds.iter().filter(|kind| kind.holds_data() == with_data) {
            kind.plan(&mut planner);
        }
    }
    planner.review_unmatched();
    let Planner { mut entries, mut warnings, advice, lookups, generations, .. } = planner;
    warnings.extend(advice.into_inner());
    warnings.extend(generations.into_warnings());
    let outages: Vec<_> = world.outages().map(|(name, why)| (name.to_owned(), why.to_owned())).collect();
    guards::apply(&mut entries, &desired.policy, history, closed);
    let lookups = lookups.into_inner().into_iter().collect();
    let reopens = closed.and_then(|closed| closed.until);
    let mut plan = Plan { entries: order::resolve(entries), outages, warnings, lookups, reopens, ..Plan::default() };
    for kind in kinds {
        plan.partly_seen.extend(world.all_partly_unseen(*kind).map(|provider| (provider.to_string(), kind.name())));
    }
    note_evacuations(desired, world, &mut plan);
    plan.offline_hosts = world.offline_hosts(&plan.entries);
    rollout::guard(&mut plan, world, &groundwork.halts, occasion);
    let awaiting_register = register::hold_back(&mut plan.entries);
    rollout::bring_back(&mut plan.entries, history);
    if let Some(selection) = &history.selection {
        selection.narrow(&mut plan);
    }
    if let Some(guest) = ids::misplaced(kinds, desired, world, &groundwork.memory) {
        ids::hold_all(&mut plan.entries, guest);
        return plan;
    }
    groundwork.memory.plan_writes(desired, &awaiting_register, &mut plan);
    plan.groundwork = Some(groundwork);
    plan
}

fn note_evacuations(desired: &Desired, world: &World, plan: &mut Plan) {
    if desired.policy.maintenance.is_empty() {
        return;
    }
    plan.evacuations = world.evacuations(desired);
    for listed in &desired.policy.maintenance {
        if plan.outages.is_empty() && plan.evacuations.iter().all(|known| known.host != listed.name) {
            let problem = Problem::new(format!(
                "`maintenance` lists {}, but no provider has a host of that name, so no guest is moved",
                listed.name
            ));
            // An error, since whoever goes by the exit code would take the host that was meant for empty.
            let hint = "write the host's name as Proxmox shows it, or remove the entry";
            plan.warnings.push(Diagnostic::error(listed.span, problem.hint(hint)));
        }
    }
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
            None => {
                derived.insert(resource.address.clone(), resource);
            }
        }
    }
    derived
}

impl<'a> Planner<'a> {
    pub(super) fn new(
        kinds: &'a [&'a dyn AnyKind],
        desired: &'a Desired,
        world: &'a World,
        occasion: Occasion<'a>,
        derived: &'a IndexMap<Address, Resource>,
        consents: Consents<'a>,
        groundwork: &'a Groundwork,
    ) -> Self {
        let undetermined = derived.values().filter(|resource| resource.undetermined.is_some());
        Self {
            kinds,
            desired,
            world,
            occasion,
            derived,
            undetermined: undetermined.map(|resource| resource.owner.to_string()).collect(),
            consents,
            candidates: RefCell::default(),
            uncompared: RefCell::default(),
            memory: &groundwork.memory,
            generations: Generations::new(&desired.clusters, &groundwork.memory),
            groundwork,
            entries: Vec::new(),
            orphans_by_name: HashMap::new(),
            orphans_by_address: HashMap::new(),
            uncreated: HashSet::new(),
            lookups: RefCell::default(),
            warnings: Vec::new(),
            advice: RefCell::default(),
            warned_of: RefCell::default(),
        }
    }

    pub(super) fn resources(&self) -> impl Iterator<Item = &'a Resource> + use<'a> {
        self.desired.resources().iter().chain(self.derived.values())
    }

    pub(super) fn declared_at(&self, address: &Address) -> Option<&'a Resource> {
        self.desired.at(address).or_else(|| self.derived.get(address))
    }

    pub(super) fn look_up(&self, address: Address) {
        self.lookups.borrow_mut().insert(address);
    }

    pub(super) fn note_uncompared(&self, id: String) {
        self.uncompared.borrow_mut().insert(id);
    }

    /// For a problem that many guests may share. It is given the place of the first.
    pub(super) fn warn_once(&self, entry: &Entry, problem: Problem) {
        if self.warned_of.borrow_mut().insert(problem.clone()) {
            self.advice.borrow_mut().push(Diagnostic::warning(entry.origin, problem));
        }
    }

    pub(super) fn gather_warnings<K: Kind>(&mut self) {
        for provider in self.world.providers_of(K::PROVIDER) {
            for (key, problem) in self.scene::<K>(provider).iter().flat_map(K::warnings) {
                let origin = self.desired.at(&Address::of::<K>(provider, &key)).and_then(|resource| resource.origin);
                self.warnings.push(Diagnostic::warning(origin, problem));
            }
        }
    }

    pub(super) fn scene<K: Kind>(&self, provider: &'a Arc<str>) -> Option<Scene<'a, K>> {
        Some(Scene { desired: self.desired, provider, inventory: self.world.inventory::<K>(provider).ok()? })
    }
}
