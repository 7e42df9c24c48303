//! How a manifest names guests, wherever guests or their addresses are meant.

use super::super::guest::GuestType;
use super::super::guest::manifest::{Common, Link};
use super::super::{Container, ContainerManifest, Vm, VmManifest};
use crate::base::document::{Problem, did_you_mean};
use crate::base::value::Name;
use crate::manifest::{CLUSTER_LABEL, GROUP_LABEL, Manifest, Resolver};
use crate::plan::{Address, Need};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Selector {
    /// The nodes of this `Cluster`.
    pub cluster: Option<Name>,
    /// Only those of this group of the cluster.
    pub group: Option<Name>,
    /// The guests that have all these labels.
    pub labels: Option<BTreeMap<String, String>>,
    /// The guest with this `metadata.name`.
    pub name: Option<Name>,
    /// The guest with this id, which need not be the project's.
    #[schemars(range(min = 100, max = 999_999_999))]
    pub vmid: Option<u32>,
}

/// A guest that a selector names.
#[derive(Clone)]
pub struct Chosen {
    pub vmid: u32,
    /// `None` for a guest that the project does not declare.
    pub declared: Option<Arc<DeclaredGuest>>,
}

pub struct DeclaredGuest {
    pub name: Name,
    pub guest_type: GuestType,
    /// Those that its manifest fixes.
    pub addresses: Vec<IpAddr>,
    pub is_in_ha: bool,
    vmid: u32,
    provider: Arc<str>,
    labels: BTreeMap<String, String>,
    is_template: bool,
}

/// Every guest of the project.
#[derive(Default)]
struct Guests {
    by_name: HashMap<String, Vec<Arc<DeclaredGuest>>>,
    by_vmid: HashMap<u32, Vec<Arc<DeclaredGuest>>>,
    by_label: HashMap<(String, String), Vec<Arc<DeclaredGuest>>>,
}

impl DeclaredGuest {
    fn new<'m, M: Manifest>(
        resolver: &Resolver,
        name: &Name,
        guest_type: GuestType,
        common: &Common,
        nics: impl Iterator<Item = &'m Link>,
    ) -> Self {
        let addresses = nics.flat_map(|nic| &nic.address.0).filter_map(|address| address.fixed());
        Self {
            name: name.clone(),
            guest_type,
            addresses: addresses.map(|address| address.addr()).collect(),
            is_in_ha: common.ha == Some(true),
            vmid: common.id::<M>(resolver, name),
            provider: resolver.find_provider::<Vm>(common.provider.as_deref()).unwrap_or_default(),
            labels: resolver.labels_of::<M>(name).cloned().unwrap_or_default(),
            is_template: false,
        }
    }

    /// What an object needs that can be made only once this guest is there.
    pub fn need(&self, resolver: &mut Resolver, pointer: &str) -> [Need; 2] {
        let vmid = self.vmid.to_string();
        let address = if self.guest_type == GuestType::Vm {
            resolver.refer::<VmManifest>(pointer, &self.name);
            Address::of::<Vm>(&self.provider, &vmid)
        } else {
            resolver.refer::<ContainerManifest>(pointer, &self.name);
            Address::of::<Container>(&self.provider, &vmid)
        };
        Need::in_place(&address)
    }
}

impl Guests {
    fn of(resolver: &Resolver) -> Self {
        let mut guests = Self::default();
        for (name, vm) in resolver.all::<VmManifest>() {
            let nics = vm.nics.values().map(|nic| &nic.link);
            let guest = DeclaredGuest::new::<VmManifest>(resolver, name, GuestType::Vm, &vm.common, nics);
            guests.add(DeclaredGuest { is_template: vm.template == Some(true), ..guest });
        }
        for (name, container) in resolver.all::<ContainerManifest>() {
            let nics = container.nics.values().map(|nic| &nic.link);
            let common = &container.common;
            guests.add(DeclaredGuest::new::<ContainerManifest>(resolver, name, GuestType::Container, common, nics));
        }
        guests
    }

    fn add(&mut self, guest: DeclaredGuest) {
        let guest = Arc::new(guest);
        self.by_name.entry(guest.name.to_string()).or_default().push(guest.clone());
        self.by_vmid.entry(guest.vmid).or_default().push(guest.clone());
        for (label, value) in &guest.labels {
            self.by_label.entry((label.clone(), value.clone())).or_default().push(guest.clone());
        }
    }

    /// A template never runs, so it has no address, no place in HA and no new data to back up.
    fn with_labels(&self, labels: &BTreeMap<String, String>) -> Vec<Arc<DeclaredGuest>> {
        let with_one = |(label, value): (&String, &String)| {
            self.by_label.get(&(label.clone(), value.clone())).map_or(&[][..], Vec::as_slice)
        };
        let fewest = labels.iter().map(with_one).min_by_key(|guests| guests.len()).unwrap_or_default();
        let has_all =
            |guest: &DeclaredGuest| labels.iter().all(|(label, value)| guest.labels.get(label) == Some(value));
        fewest.iter().filter(|guest| has_all(guest) && !guest.is_template).cloned().collect()
    }
}

impl Selector {
    pub fn is_empty(&self) -> bool {
        self.ways() == 0 && self.group.is_none()
    }

    fn ways(&self) -> usize {
        let has_labels = self.labels.as_ref().is_some_and(|labels| !labels.is_empty());
        [self.cluster.is_some(), has_labels, self.name.is_some(), self.vmid.is_some()].iter().filter(|is| **is).count()
    }

    /// The guests on this provider that it names. `None` if it is faulty, which is reported.
    pub fn choose(&self, resolver: &mut Resolver, pointer: &str, provider: &str) -> Option<Vec<Chosen>> {
        if self.ways() != 1 || self.group.is_some() && self.cluster.is_none() {
            let problem = Problem::new("this does not say which guests are meant");
            let hint = "use one of `{cluster: NAME}`, `{cluster: NAME, group: NAME}`, `{labels: {KEY: VALUE}}`, \
                        `{name: NAME}` and `{vmid: ID}`, and a list for several";
            resolver.missing(pointer, problem.hint(hint));
            return None;
        }
        let guests = resolver.index(|| Guests::of(resolver));
        let found = match (&self.cluster, &self.labels, &self.name, self.vmid) {
            (Some(cluster), ..) => guests.with_labels(&self.labels_of_nodes(cluster, resolver, pointer)?),
            (_, _, Some(name), _) => Self::named(&guests, name, resolver, pointer)?,
            (_, _, _, Some(vmid)) => guests.by_vmid.get(&vmid).cloned().unwrap_or_default(),
            (_, labels, ..) => guests.with_labels(labels.as_ref()?),
        };
        // Offline, a provider that is not named may be any of them.
        let is_here = |guest: &Arc<DeclaredGuest>| {
            *guest.provider == *provider || guest.provider.is_empty() || provider.is_empty()
        };
        let (here, elsewhere): (Vec<_>, Vec<_>) = found.into_iter().partition(is_here);
        match (self.vmid, here.is_empty(), elsewhere.first()) {
            (Some(vmid), true, _) => return Some(vec![Chosen { vmid, declared: None }]),
            (_, true, Some(other)) => {
                let problem = Problem::new(format!("{} is on provider `{}`", other.name, other.provider));
                resolver.error(pointer, problem.hint(format!("name guests of provider `{provider}`")));
                return None;
            }
            (_, true, None) if self.cluster.is_none() => {
                resolver.warn(pointer, Problem::new("no guest has these labels").hint("check their spelling"));
            }
            _ => {}
        }
        Some(here.into_iter().map(|guest| Chosen { vmid: guest.vmid, declared: Some(guest) }).collect())
    }

    fn named(guests: &Guests, name: &Name, resolver: &mut Resolver, pointer: &str) -> Option<Vec<Arc<DeclaredGuest>>> {
        let found = guests.by_name.get(name.as_str()).cloned();
        // A manifest too faulty to be read has an error of its own.
        let is_declared = resolver.is_declared::<VmManifest>(name) || resolver.is_declared::<ContainerManifest>(name);
        if !is_declared {
            let hint = did_you_mean(name.as_str(), guests.by_name.keys().map(String::as_str));
            let hint = hint.unwrap_or_else(|| "name a guest that is not the project's by `vmid`".into());
            let problem = Problem::new(format!("the project has no Proxmox guest named `{name}`"));
            resolver.error(&format!("{pointer}/name"), problem.hint(hint));
        }
        found
    }

    fn labels_of_nodes(&self, name: &Name, resolver: &mut Resolver, pointer: &str) -> Option<BTreeMap<String, String>> {
        let clusters = resolver.clusters();
        let fault = match (clusters.iter().find(|cluster| cluster.names[0] == name.as_str()), &self.group) {
            (None, _) => {
                let hint = did_you_mean(name.as_str(), clusters.iter().map(|cluster| cluster.names[0].as_str()));
                let problem = Problem::new(format!("the project has no `Cluster` named `{name}`"));
                Some(("cluster", problem.hint(hint.unwrap_or_else(|| "declare it, or take this out".into()))))
            }
            (Some(cluster), Some(group)) if cluster.groups.iter().all(|(place, _)| place.group != group.as_str()) => {
                let groups: Vec<&str> = cluster.groups.iter().map(|(place, _)| place.group.as_str()).collect();
                let problem = Problem::new(format!("Cluster/{name} has no group `{group}`"));
                Some(("group", problem.hint(format!("its groups are {}", groups.join(", ")))))
            }
            _ => None,
        };
        if let Some((key, problem)) = fault {
            resolver.error(&format!("{pointer}/{key}"), problem);
            return None;
        }
        let group = self.group.iter().map(|group| (GROUP_LABEL.to_owned(), group.to_string()));
        Some(group.chain([(CLUSTER_LABEL.to_owned(), name.to_string())]).collect())
    }
}

impl Chosen {
    /// Warns of a guest that has none.
    pub fn addresses(&self, resolver: &mut Resolver, pointer: &str) -> &[IpAddr] {
        let Some(guest) = &self.declared else {
            let problem =
                Problem::new(format!("the project does not declare guest {}, so its address is not known", self.vmid));
            resolver.error(pointer, problem.hint("write the address itself"));
            return &[];
        };
        if guest.addresses.is_empty() {
            let problem = Problem::new(format!("{} has no fixed address, so it is left out here", guest.name));
            resolver.warn(pointer, problem.hint("give one of its NICs an `address`, or write its network here"));
        }
        &guest.addresses
    }
}
