//! Which privileges a project needs, and the commands that grant those that are lacking.

use super::datacenter::Vnet;
use super::file::{self, File};
use super::guest::{self, work::Work};
use super::inventory::Inventory;
use super::register;
use super::section::{self, Extent, Section, section_spec};
use crate::provider::Scope;
use sha2::{Digest, Sha256};
use std::collections::{BTreeMap, BTreeSet};

/// Privileges by ACL path.
pub type Grants = BTreeMap<String, BTreeSet<String>>;

/// To see every guest, storage and pool, so that nothing of ours is missed.
const TO_PLAN: [(&str, &str); 4] =
    [("/", "Sys.Audit"), ("/vms", "VM.Audit"), ("/storage", "Datastore.Audit"), ("/pool", "Pool.Audit")];

pub struct Needs {
    by_path: Grants,
    /// By guest's path: the pool through which it has rights once it is created.
    pools: BTreeMap<String, String>,
    /// The zone of each vnet that is known.
    zones: BTreeMap<String, String>,
    /// The custom CPU models that are to be used. What they take depends on the version; see [`Self::add_cpu_models`].
    pub cpu_models: BTreeSet<String>,
    /// False if something that decides what is needed, such as a template, could not be seen.
    pub is_whole: bool,
}

impl Default for Needs {
    fn default() -> Self {
        Self {
            by_path: Grants::new(),
            pools: BTreeMap::new(),
            zones: BTreeMap::new(),
            cpu_models: BTreeSet::new(),
            is_whole: true,
        }
    }
}

pub fn holds(held: &Grants, path: &str, privilege: &str) -> bool {
    held.get(path).is_some_and(|held| held.contains(privilege))
}

/// False for a project that has nothing to do on this provider.
pub fn needs_register(scope: &Scope) -> bool {
    let policy = &scope.desired.policy;
    !scope.objects.is_empty() || !policy.destroy.is_empty() || !policy.release.is_empty()
}

pub fn needed(scope: &Scope, inventory: Option<&Inventory>, version: &str) -> Needs {
    let mut needs = Needs::default();
    if needs_register(scope) {
        register::add_needs(&scope.desired.project, &mut needs);
    }
    needs.learn_vnets(scope, inventory);
    section::add_needs(scope, inventory, Extent::Everything, &mut needs);
    for (path, privilege) in TO_PLAN.iter() {
        needs.add(*path, privilege);
    }
    for resource in scope.objects.iter().filter_map(|address| scope.desired.at(address)) {
        if let Some(work) = Work::all(resource, inventory) {
            guest::needs_of_work(&work, scope, inventory, &mut needs);
            guest::needs_by_version(&work, scope, inventory, version.starts_with("8."), &mut needs);
        }
        if let Some(spec) = resource.spec::<File>() {
            spec.add_needs(inventory, &mut needs);
        }
    }
    match inventory {
        Some(inventory) => {
            guest::needs_of_listed(scope.desired, inventory, &mut needs);
            file::needs_of_listed(scope.desired, inventory, &mut needs);
        }
        None => needs.is_whole &= scope.desired.policy.destroy.is_empty() && scope.desired.policy.release.is_empty(),
    }
    needs.add_cpu_models(version);
    needs
}

/// Where to grant for one guest or host. A guest's own entries go when it is destroyed, and the next would need its own.
fn wider(path: &str) -> Option<&'static str> {
    ["/vms", "/nodes"].into_iter().find(|parent| path.strip_prefix(parent).is_some_and(|rest| rest.starts_with('/')))
}

fn applies_on(path: &str, privilege: &str) -> bool {
    let families: &[&str] = match path.split('/').nth(1).unwrap_or_default() {
        "vms" => &["VM."],
        "storage" => &["Datastore."],
        "pool" => &["Pool.", "VM.", "Datastore."],
        "nodes" => &["Sys."],
        "sdn" => &["SDN."],
        "mapping" => &["Mapping."],
        "access" => &["Sys.", "User.", "Group.", "Realm."],
        _ => &["Sys."],
    };
    privilege == "Permissions.Modify" || families.iter().any(|family| privilege.starts_with(family))
}

impl Needs {
    pub fn add(&mut self, path: impl Into<String>, privilege: &str) {
        self.by_path.entry(path.into()).or_default().insert(privilege.to_owned());
    }

    pub fn on_storage(&mut self, storage: &str, privilege: &str) {
        self.add(format!("/storage/{storage}"), privilege);
    }

    /// A vnet has its rights under its zone, and a host's own bridge under one that stands for all of those.
    pub fn on_bridge(&mut self, bridge: &str, vlan: Option<&str>) {
        let zone = self.zones.get(bridge).map_or("localnetwork", String::as_str);
        let vlan = vlan.map(|tag| format!("/{tag}")).unwrap_or_default();
        self.add(format!("/sdn/zones/{zone}/{bridge}{vlan}"), "SDN.Use");
    }

    pub fn learn_vnets(&mut self, scope: &Scope, inventory: Option<&Inventory>) {
        let kind = Vnet::TABLE.kind;
        for vnet in inventory.into_iter().flat_map(|inventory| inventory.datacenter.objects(kind)) {
            self.zones.insert(vnet.id.clone(), vnet.stored().row.text("zone"));
        }
        let declared = scope.objects.iter().filter(|address| address.kind == kind);
        for vnet in declared.filter_map(|address| scope.desired.at(address)).filter_map(section_spec) {
            self.zones.insert(vnet.id.clone(), vnet.declared.text("zone").unwrap_or_default().to_owned());
        }
    }

    /// Before 9.2 a custom CPU model has no path of its own, so nothing could be granted there.
    pub fn add_cpu_models(&mut self, version: &str) {
        let numbers: Vec<u32> = version.split(['.', '-']).map_while(|number| number.parse().ok()).collect();
        if numbers[..] >= [9, 2][..] {
            for name in std::mem::take(&mut self.cpu_models) {
                self.add(format!("/mapping/cpu/{name}"), "Mapping.Use");
            }
        }
    }

    pub fn in_pool(&mut self, guest: &str, pool: &str) {
        self.pools.insert(guest.to_owned(), format!("/pool/{pool}"));
        self.add(format!("/pool/{pool}"), "Pool.Allocate");
    }

    /// Those on which it matters what is held.
    pub fn paths(&self) -> BTreeSet<String> {
        self.by_path.keys().flat_map(|path| wider(path).map(String::from).into_iter().chain([path.clone()])).collect()
    }

    /// By the path on which to grant them.
    pub fn lacking(&self, held: &Grants) -> Grants {
        let holds = |path: &str, privilege: &str| holds(held, path, privilege);
        let holds_alike = |one: &str, other: &str| held.get(one) == held.get(other);
        let mut lacking = Grants::new();
        for (path, privileges) in &self.by_path {
            let has = |privilege: &str| {
                holds(path, privilege)
                    || self.pools.get(path).is_some_and(|pool| holds(pool, privilege))
                    || privilege == "Sys.AccessNetwork" && holds("/", "Sys.Audit") && holds("/", "Sys.Modify")
            };
            // Rights that differ from the parent's come from an entry of its own, which hides the parent's.
            let place = wider(path).filter(|parent| holds_alike(parent, path)).unwrap_or(path);
            // What is granted on all pools reaches each. An entry on a pool itself would stand in the way of deleting it.
            let comes_from_above = |privilege: &str| {
                ["/pool", "/storage"].into_iter().any(|parent| {
                    let is_below = path.strip_prefix(parent).is_some_and(|rest| rest.starts_with('/'));
                    is_below
                        && holds_alike(parent, path)
                        && self.by_path.get(parent).is_some_and(|all| all.contains(privilege))
                })
            };
            for privilege in privileges.iter().filter(|privilege| !has(privilege) && !comes_from_above(privilege)) {
                lacking.entry(place.to_owned()).or_default().insert(privilege.clone());
            }
        }
        lacking
    }

    /// An entry replaces what its path would inherit, so each role repeats that.
    pub fn roles(&self, lacking: &Grants, held: &Grants) -> Grants {
        let role = |(path, privileges): (&String, &BTreeSet<String>)| {
            let is_above =
                |other: &str| other == "/" || path.strip_prefix(other).is_some_and(|rest| rest.starts_with('/'));
            let above = lacking.iter().filter(|(other, _)| is_above(other)).flat_map(|(_, privileges)| privileges);
            let inherited = above.chain(held.get(path).into_iter().flatten());
            let inherited = inherited.filter(|privilege| applies_on(path, privilege));
            (path.clone(), privileges.iter().chain(inherited).cloned().collect())
        };
        lacking.iter().map(role).collect()
    }
}

/// A token has no more rights than its user, so both get them. A role is named after its privileges.
pub fn pveum(id: &str, roles: &Grants) -> Vec<String> {
    let quote = |word: &str| shlex::try_quote(word).unwrap_or_default().into_owned();
    let holders = match id.split_once('!') {
        Some(("root@pam", _)) => format!("--tokens {}", quote(id)),
        Some((user, _)) => format!("--users {} --tokens {}", quote(user), quote(id)),
        None => format!("--users {}", quote(id)),
    };
    let (mut definitions, mut entries) = (BTreeSet::new(), Vec::new());
    for (path, privileges) in roles {
        let list = privileges.iter().map(String::as_str).collect::<Vec<_>>().join(",");
        let role = format!("trueup-{}", hex::encode(&Sha256::digest(&list)[..3]));
        definitions.insert(format!("pveum role add {role} --privs {}", quote(&list)));
        entries.push(format!("pveum acl modify {} --roles {role} {holders}", quote(path)));
    }
    definitions.into_iter().chain(entries).collect()
}
