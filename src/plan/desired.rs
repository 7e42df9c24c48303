//! What one revision of the manifests asks for.

use super::rollout::{Cluster, GuestRules, Window};
use super::{Field, IdRange, Ids, Kind, Obstacle, World};
use crate::base::document::Span;
use crate::base::mark::{Mark, Stamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::any::Any;
use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::{Arc, OnceLock};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ResourceId {
    pub kind: &'static str,
    pub name: String,
}

impl ResourceId {
    /// As it is displayed, in one allocation.
    pub fn text(&self) -> String {
        [self.kind, "/", &self.name].concat()
    }
}

impl fmt::Display for ResourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// Where an object lives: a server, and the key by which that server knows it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address {
    pub provider: Arc<str>,
    pub kind: &'static str,
    pub key: Arc<str>,
}

impl Address {
    pub fn of<K: Kind>(provider: &Arc<str>, key: &str) -> Self {
        Self { provider: provider.clone(), kind: K::NAME, key: key.into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    /// The other object exists and is ours. Only creation and adoption wait for this.
    Exists,
    /// It also has no work left that could go ahead. Correcting drift does not wait for this.
    Settled,
    /// The other guest exists, and has the addresses that its manifest gives. Correcting drift does not wait for this.
    Addressed,
    /// The other guest gives up an address. The need is there only for as long as it has not.
    Vacated,
    /// The undeclared object at that address is destroyed or released.
    Gone,
    /// As `Gone`, but its deletion may go out in the same batch.
    Displaced,
}

#[derive(Clone, Debug)]
pub struct Need {
    pub address: Address,
    pub until: Until,
}

impl Need {
    /// What an object needs of one that it is built on.
    pub fn in_place(address: &Address) -> [Self; 2] {
        [Until::Exists, Until::Settled].map(|until| Self { address: address.clone(), until })
    }
}

/// The part of `lifecycle` that the planner acts on.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub ignore: Vec<String>,
    /// The value of `adopt`, where `true` is 1.
    pub adopt: Option<u32>,
    /// `Kind/name` for each former name.
    pub renamed_from: Vec<String>,
}

/// One object that should exist.
#[derive(Clone)]
pub struct Resource {
    pub id: ResourceId,
    /// The manifest that declares it. For a record that is its zone, record list or guest.
    pub owner: ResourceId,
    pub address: Address,
    pub fields: Vec<Field>,
    pub rules: Arc<Rules>,
    pub needs: Vec<Need>,
    /// Kept in the mark. Few resources have any, and then one or two.
    pub notes: Vec<(&'static str, String)>,
    pub origin: Option<Span>,
    /// Why the fields cannot be worked out yet. What exists is left as it is.
    pub undetermined: Option<Box<Obstacle>>,
    pub guest: Option<Box<GuestRules>>,
    pub spec: Arc<dyn Any + Send + Sync>,
}

impl Resource {
    pub fn new<K: Kind>(name: String, address: Address, spec: K::Spec, fields: Vec<Field>) -> Self {
        let id = ResourceId { kind: K::NAME, name };
        Self {
            owner: id.clone(),
            id,
            address,
            fields,
            rules: Arc::default(),
            needs: Vec::new(),
            notes: Vec::new(),
            origin: None,
            undetermined: None,
            guest: None,
            spec: Arc::new(spec),
        }
    }

    /// Its `Kind/name`, then each former one.
    pub fn names(&self) -> impl Iterator<Item = String> {
        std::iter::once(self.id.text()).chain(self.rules.renamed_from.iter().cloned())
    }

    /// Whether this is its `Kind/name`, or was.
    pub fn is_named(&self, name: &str) -> bool {
        let is_present_name = name.split_once('/') == Some((self.id.kind, &self.id.name));
        is_present_name || self.rules.renamed_from.iter().any(|former| former == name)
    }

    fn asks_the_same_as(&self, other: &Self) -> bool {
        let generation = |resource: &Self| resource.guest.as_ref().map(|guest| guest.generation);
        let is_same = |(one, other): (&Field, &Field)| one.key == other.key && one.value == other.value;
        generation(self) == generation(other)
            && self.fields.len() == other.fields.len()
            && self.fields.iter().zip(&other.fields).all(is_same)
    }

    pub fn spec<K: Kind>(&self) -> Option<&K::Spec> {
        if self.address.kind != K::NAME {
            return None;
        }
        self.spec.downcast_ref()
    }
}

/// Resources that depend on what is observed, such as the records for a leased address.
pub trait Derivation: Send + Sync {
    fn derive(&self, desired: &Desired, world: &World) -> Vec<Resource>;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum DriftPolicy {
    Report,
    #[default]
    Correct,
    Enforce,
}

/// An entry of a list in `trueup.yaml`.
#[derive(Clone, Debug)]
pub struct Listed {
    pub name: String,
    pub span: Span,
}

impl Listed {
    /// The entries of a list, by the `Kind/name` that each begins with.
    pub fn by_id(list: &[Self]) -> HashMap<&str, Vec<&Self>> {
        let mut sorted: HashMap<&str, Vec<&Self>> = HashMap::new();
        for listed in list {
            // The first separator is the slash after the kind.
            let end = listed.name.match_indices(['/', '@']).nth(1).map_or(listed.name.len(), |(at, _)| at);
            sorted.entry(&listed.name[..end]).or_default().push(listed);
        }
        sorted
    }

    /// If it names this `Kind/name`: the part that it names, which is empty for the whole.
    pub fn part_of(&self, id: &str) -> Option<&str> {
        let rest = self.name.strip_prefix(id).filter(|rest| rest.is_empty() || rest.starts_with(['/', '@']))?;
        Some(rest.split_once('/').map_or("", |(_, part)| part))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub destroy: Vec<Listed>,
    pub release: Vec<Listed>,
    pub recreate: Vec<Listed>,
    pub max_deletes: usize,
    pub drift: DriftPolicy,
    pub windows: Vec<Window>,
    pub suspend: bool,
    /// For guests whose manifests give none.
    pub ids: Option<IdRange>,
    /// The hosts that are to be emptied.
    pub maintenance: Vec<Listed>,
    /// The storage for backups, where a guest's manifest does not say.
    pub backup: Option<String>,
}

impl Policy {
    pub fn is_in_maintenance(&self, host: &str) -> bool {
        self.maintenance.iter().any(|listed| listed.name == host)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Trust {
    /// Merged, or in the operator's own folder.
    #[default]
    Trusted,
    /// A pull request. It is only ever observed and planned, and its secrets are placeholders. Neither resolving nor
    /// observing may dial an address that it names, or compare a secret with anything.
    Untrusted,
}

#[derive(Default)]
pub struct Desired {
    pub trust: Trust,
    /// Set for `import`. Its survey reads other people's objects too, and its plans ask what an adoption would change,
    /// not whether one is allowed yet.
    pub is_import_trial: bool,
    pub project: String,
    pub former_projects: Vec<String>,
    pub policy: Policy,
    pub clusters: Vec<Cluster>,
    /// Those that trueup has chosen.
    pub ids: Ids,
    pub derivations: Vec<Box<dyn Derivation>>,
    resources: Vec<Resource>,
    by_address: HashMap<Address, usize>,
    /// Made at the first question.
    by_name: OnceLock<HashMap<String, usize>>,
}

impl Desired {
    pub fn new(project: String, former_projects: Vec<String>, policy: Policy) -> Self {
        Self { project, former_projects, policy, ..Self::default() }
    }

    /// For when there is no valid revision. A pass with it does nothing but start the guests that are down for a turn.
    pub fn for_recovery(project: &str) -> Self {
        Self::new(project.to_owned(), Vec::new(), Policy { suspend: true, ..Policy::default() })
    }

    pub fn reserve(&mut self, more: usize) {
        self.resources.reserve(more);
        self.by_address.reserve(more);
    }

    pub fn add(&mut self, resource: Resource) {
        self.by_address.entry(resource.address.clone()).or_insert(self.resources.len());
        self.resources.push(resource);
        self.by_name.take();
    }

    pub fn resources(&self) -> &[Resource] {
        &self.resources
    }

    pub fn resources_mut(&mut self) -> &mut [Resource] {
        self.by_name.take();
        &mut self.resources
    }

    pub fn at(&self, address: &Address) -> Option<&Resource> {
        self.by_address.get(address).map(|index| &self.resources[*index])
    }

    /// The resource with a manifest of its own that has this `Kind/name`, or had it before it was renamed.
    pub fn named(&self, name: &str) -> Option<&Resource> {
        let by_name = self.by_name.get_or_init(|| {
            let mut by_name = HashMap::new();
            for (index, resource) in self.resources.iter().enumerate() {
                if resource.id == resource.owner {
                    by_name.extend(resource.names().map(|name| (name, index)));
                }
            }
            by_name
        });
        by_name.get(name).map(|index| &self.resources[*index])
    }

    pub fn on_provider(&self, provider: &str) -> Vec<Address> {
        let addresses = self.resources.iter().map(|resource| &resource.address);
        addresses.filter(|address| *address.provider == *provider).cloned().collect()
    }

    pub fn guest_providers(&self) -> BTreeSet<String> {
        let guests = self.resources.iter().filter(|resource| resource.guest.is_some());
        guests.map(|guest| guest.address.provider.to_string()).collect()
    }

    /// The objects that `earlier` does not declare, or declares otherwise.
    pub fn changed_from(&self, earlier: &Self) -> Vec<Address> {
        let is_changed = |now: &&Resource| !earlier.at(&now.address).is_some_and(|before| before.asks_the_same_as(now));
        self.resources.iter().filter(is_changed).map(|resource| resource.address.clone()).collect()
    }

    /// Whether a rollout may want to know what only the running guest at this address can tell.
    pub fn is_checked(&self, address: &Address) -> bool {
        match self.at(address) {
            Some(resource) => {
                resource.guest.as_ref().and_then(|guest| guest.rollout_rules()).is_some_and(|rules| rules.asks_guests())
            }
            // An undeclared guest may be a node that is leaving its cluster, so the rules of every group count.
            None => {
                self.clusters.iter().flat_map(|cluster| &cluster.groups).any(|(place, _)| place.rules.asks_guests())
            }
        }
    }

    pub fn spec<K: Kind>(&self, provider: &Arc<str>, key: &str) -> Option<&K::Spec> {
        self.at(&Address::of::<K>(provider, key))?.spec::<K>()
    }

    /// The project's name, then its former names.
    pub fn project_names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.project).chain(&self.former_projects).map(String::as_str)
    }

    pub fn is_us(&self, project: &str) -> bool {
        self.project_names().any(|name| name == project)
    }

    /// The mark, if it is this project's.
    pub fn own_mark<'s>(&self, stamp: &'s Stamp) -> Option<&'s Mark> {
        stamp.mark().filter(|mark| self.is_us(&mark.project))
    }

    pub fn owns(&self, stamp: &Stamp) -> bool {
        self.own_mark(stamp).is_some()
    }
}
