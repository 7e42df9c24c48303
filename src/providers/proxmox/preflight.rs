//! Finds, during a survey, what would make a step fail: things that are not there, and privileges that are lacking.
//!
//! Nothing is asked while every guest is in sync and none is behind. What cannot be read is taken to be in order, and
//! left to the step.

use super::access::Rights;
use super::api::{Loose, Params, params};
use super::checkup::version;
use super::client::Proxmox;
use super::datacenter::{firewall, is_on_its_way};
use super::file::{self, File};
use super::guest::requirements::{
    Bus, GuestPlace, Requirement, cannot_move_live, for_new_guests, for_restart, requirements,
};
use super::guest::work::{Work, spec_of};
use super::guest::{self, Unmet};
use super::inventory::Inventory;
use super::placement::{Placement, Placements, placed};
use super::privileges::Needs;
use super::properties::{Properties, family, is_drive};
use super::section::{self, Extent, Surroundings};
use super::vm::Seed;
use crate::base::document::{Problem, did_you_mean};
use crate::plan::{Address, Obstacle, View};
use crate::provider::Scope;
use futures_util::future::{BoxFuture, join_all};
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};

/// That of an interface which states none.
const ETHERNET_MTU: u64 = 1500;

#[derive(Clone, Default)]
pub struct Preflight {
    pub placements: Placements,
    /// By vmid.
    pub unmet: BTreeMap<String, Unmet>,
    /// By vmid: why a running guest that is due for a restart would stay down.
    pub cannot_start: BTreeMap<String, Problem>,
    /// By vmid, for a guest that is behind: why the file that its manifest now names cannot be used.
    pub missing_sources: BTreeMap<String, Problem>,
    /// It does not stop the plan, which may well be made with credentials that can only read.
    pub lacking_privileges: Option<String>,
}

/// A list that the API gives.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum List {
    Pools,
    Bridges {
        host: String,
    },
    Interfaces {
        host: String,
    },
    Mappings(Bus),
    /// The volumes that a guest's snapshots hold.
    SnapshotVolumes(GuestPlace),
    Files {
        host: String,
        storage: String,
        content: String,
    },
}

/// A row of any of those.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Row {
    poolid: Loose,
    iface: Loose,
    mtu: Loose,
    name: Loose,
    id: Loose,
    volid: Loose,
    map: Vec<Loose>,
    #[serde(rename = "live-migration-capable")]
    can_migrate_live: Loose,
}

impl List {
    fn for_requirement(requirement: &Requirement) -> Option<Self> {
        match requirement {
            Requirement::Pool(_) => Some(Self::Pools),
            Requirement::Bridge { host, .. } => Some(Self::Bridges { host: host.clone() }),
            Requirement::Mtu { host, .. } => Some(Self::Interfaces { host: host.clone() }),
            Requirement::NoSnapshot { guest, .. } => Some(Self::SnapshotVolumes(guest.clone())),
            Requirement::Mapping { bus, .. } => Some(Self::Mappings(*bus)),
            Requirement::LiveMigration { .. } => Some(Self::Mappings(Bus::Pci)),
            Requirement::File { host, id } => {
                let (storage, content, _) = id.parts();
                Some(Self::Files { host: host.clone(), storage: storage.into(), content: content.into() })
            }
            Requirement::Storage { .. } | Requirement::Impossible(_) => None,
        }
    }
}

/// Each list leaves out what the credentials may not see, so something is absent only if they would have seen it.
pub(super) struct Evidence<'a> {
    inventory: &'a Inventory,
    rights: &'a Rights,
    lists: BTreeMap<List, Vec<Row>>,
}

impl Evidence<'_> {
    pub(super) fn objection(&self, requirement: &Requirement) -> Option<Problem> {
        let rows: &[Row] = match List::for_requirement(requirement) {
            Some(list) => self.lists.get(&list)?,
            None => &[],
        };
        match requirement {
            Requirement::Impossible(problem) => Some(problem.clone()),
            Requirement::Pool(name) => self.missing_pool(rows, name),
            Requirement::Storage { host, name, content } => {
                self.missing_storage(host, name).or_else(|| self.inventory.content_problem(name, content))
            }
            Requirement::Mtu { host, bridge, slot, mtu } => {
                let most = bridge_mtu(rows, bridge).filter(|most| most < mtu)?;
                let problem = Problem::new(format!(
                    "{slot} has an MTU of {mtu}, and the bridge {bridge} on {host} carries {most}"
                ));
                Some(problem.hint("lower it, or raise the bridge's in Proxmox first"))
            }
            Requirement::NoSnapshot { volume, problem, .. } => {
                rows.iter().any(|row| row.volid.0 == *volume).then(|| problem.clone())
            }
            Requirement::Bridge { host, name } => self.missing_bridge(rows, host, name),
            Requirement::Mapping { host, bus, id } => self.missing_mapping(rows, host, *bus, id),
            Requirement::LiveMigration { slot, id } => {
                let mapping = rows.iter().find(|row| row.id.0 == *id)?;
                (!mapping.can_migrate_live.is_true()).then(|| cannot_move_live(slot))
            }
            Requirement::File { host, id } => {
                let (storage, content, _) = id.parts();
                // Listing any other content takes a privilege that the call itself checks.
                let is_hidden = content == "snippets"
                    && !self.rights.has_any(&format!("/storage/{storage}"), &["Datastore.Allocate"]);
                if is_hidden || rows.iter().any(|row| row.volid.0 == id.0) {
                    return None;
                }
                let hint = if Seed::is_file(&id.0) {
                    "eject it in Proxmox, and trueup uploads the cloud-init data again".into()
                } else {
                    let guess = did_you_mean(&id.0, rows.iter().map(|row| row.volid.0.as_str()));
                    guess.unwrap_or_else(|| "put it there, or declare it as a `ProxmoxFile`".into())
                };
                Some(Problem::new(format!("there is no file {id} on {host}")).hint(hint))
            }
        }
    }

    fn missing_pool(&self, rows: &[Row], name: &str) -> Option<Problem> {
        if rows.iter().any(|row| row.poolid.0 == name)
            || !self.rights.has_any(&format!("/pool/{name}"), &["Pool.Audit"])
        {
            return None;
        }
        Some(
            Problem::new(format!("there is no pool {name}"))
                .hint("declare it as a `ProxmoxPool`, or create it in Proxmox first"),
        )
    }

    fn missing_storage(&self, host: &str, name: &str) -> Option<Problem> {
        let is_listed = self.inventory.storages.contains_key(&(host.to_owned(), name.to_owned()));
        if is_listed || !self.rights.has_any(&format!("/storage/{name}"), &["Datastore.Audit"]) {
            return None;
        }
        Some(Problem::new(format!("the storage {name} is not on {host}")).hint("use another storage or host"))
    }

    fn missing_bridge(&self, rows: &[Row], host: &str, name: &str) -> Option<Problem> {
        let path = format!("/sdn/zones/localnetwork/{name}");
        if rows.iter().any(|row| row.iface.0 == name) || !self.rights.has_any(&path, &["SDN.Audit", "SDN.Use"]) {
            return None;
        }
        // Proxmox does not list a bridge that was made behind its back, but a guest that runs on one proves it.
        if !self.nics_on(host, name).is_empty() {
            return None;
        }
        let guess = did_you_mean(name, rows.iter().map(|row| row.iface.0.as_str()));
        let hint = guess.unwrap_or_else(|| "add it to that host's network in Proxmox first".into());
        Some(Problem::new(format!("there is no bridge {name} on {host}")).hint(hint))
    }

    /// The NICs of running guests that are plugged into a bridge.
    fn nics_on(&self, host: &str, bridge: &str) -> Vec<Properties> {
        let mut nics = Vec::new();
        for guest in self.inventory.live_guests().filter(|guest| guest.running && guest.host == host) {
            let own = guest.keys().filter(|key| family(key) == "net").filter_map(|key| guest.get(key, View::InForce));
            nics.extend(own.map(|nic| Properties::parse("net0", nic)).filter(|nic| nic.get("bridge") == Some(bridge)));
        }
        nics
    }

    fn missing_mapping(&self, rows: &[Row], host: &str, bus: Bus, id: &str) -> Option<Problem> {
        let kind = bus.path().to_ascii_uppercase();
        let is_for_host = |entry: &Loose| {
            Properties::parse("map", &entry.0).get("node").is_some_and(|node| node.eq_ignore_ascii_case(host))
        };
        let path = format!("/mapping/{}/{id}", bus.path());
        match rows.iter().find(|row| row.id.0 == id) {
            Some(mapping) if mapping.map.iter().any(is_for_host) => None,
            Some(_) => {
                let problem = Problem::new(format!("the {kind} mapping {id} has no device on {host}"));
                Some(problem.hint("add one in Proxmox, or use another host"))
            }
            None if self.rights.has_any(&path, &["Mapping.Audit", "Mapping.Use", "Mapping.Modify"]) => {
                Some(Problem::new(format!("there is no {kind} mapping {id}")).hint("create it in Proxmox first"))
            }
            None => None,
        }
    }
}

/// The most that a bridge can carry. `None` for one that is not among the host's interfaces, such as an SDN VNet.
fn bridge_mtu(interfaces: &[Row], bridge: &str) -> Option<u64> {
    let stated = interfaces.iter().find(|row| row.iface.0 == bridge)?.mtu.number();
    // A bridge that states none takes that of its ports, which are among the others.
    let of_any_port = || interfaces.iter().filter_map(|row| row.mtu.number()).fold(ETHERNET_MTU, u64::max);
    Some(stated.unwrap_or_else(of_any_port))
}

/// What a requirement is for.
enum Purpose {
    Field(String),
    Restart,
    NewGuests,
}

impl Proxmox {
    pub(super) async fn preflight(&self, scope: &Scope<'_>, inventory: &Inventory) -> Preflight {
        let mut needs = Needs::default();
        let around = Surroundings { desired: scope.desired, provider: scope.provider, inventory };
        needs.learn_vnets(scope, Some(inventory));
        let mut required: Vec<(u32, Purpose, Requirement)> = Vec::new();
        let placements = self.place(scope, inventory).await;
        for resource in scope.objects.iter().filter_map(|address| scope.desired.at(address)) {
            let vmid = &*resource.address.key;
            let placement = placements.get(vmid).filter(|placement| !matches!(placement, Placement::Stuck(_)));
            let placed = placement.and_then(|placement| placed(resource, inventory.guest(vmid), placement));
            let resource = placed.as_ref().unwrap_or(resource);
            if let Some(work) = Work::outstanding(scope.desired, resource, inventory) {
                guest::needs_of_work(&work, scope, Some(inventory), &mut needs);
                for (field, requirement) in requirements(&work, inventory) {
                    required.push((work.spec.vmid, Purpose::Field(field), requirement));
                }
                if work.touches("firewall.rules")
                    && let Err(Obstacle::Conflict(problem)) = firewall::guest::check_references(&around, work.spec)
                {
                    let field = Purpose::Field("firewall.rules".into());
                    required.push((work.spec.vmid, field, Requirement::Impossible(problem)));
                }
                for requirement in for_restart(&work, inventory) {
                    required.push((work.spec.vmid, Purpose::Restart, requirement));
                }
            }
            if let Some((spec, live)) = spec_of(resource).zip(inventory.guest(vmid)) {
                for requirement in for_new_guests(spec, live) {
                    required.push((spec.vmid, Purpose::NewGuests, requirement));
                }
            }
            if let Some(spec) = resource.spec::<File>()
                && file::lacks_a_copy(inventory, &resource.address.key)
            {
                spec.add_needs(Some(inventory), &mut needs);
            }
        }
        guest::needs_of_listed(scope.desired, inventory, &mut needs);
        section::add_needs(scope, Some(inventory), Extent::Outstanding, &mut needs);
        if needs.paths().is_empty() && !required.iter().any(|(_, purpose, _)| matches!(purpose, Purpose::NewGuests)) {
            return Preflight { placements, ..Preflight::default() };
        }
        // A file that is declared, although the guest names it by its volume, may be made in this very pass.
        required.retain(|(_, _, requirement)| match requirement {
            Requirement::File { id, .. } => scope.desired.at(&Address::of::<File>(scope.provider, &id.0)).is_none(),
            _ => true,
        });
        required.retain(|(_, _, requirement)| !is_on_its_way(&around, requirement));
        if !needs.cpu_models.is_empty()
            && let Ok(version) = version(&self.api, self.api.endpoints.current()).await
        {
            needs.add_cpu_models(&version);
        }
        let rights = self.all_rights().await;
        let lacking_privileges = rights.as_ref().ok().and_then(|rights| self.shortfall_in_words(&needs, rights));
        let rights = rights.unwrap_or_default();
        let evidence = self.evidence(inventory, &rights, required.iter().map(|(.., requirement)| requirement)).await;
        let mut found = Preflight { placements, lacking_privileges, ..Preflight::default() };
        for (vmid, purpose, requirement) in required {
            let Some(problem) = evidence.objection(&requirement) else { continue };
            match purpose {
                Purpose::Field(field) => {
                    found.unmet.entry(vmid.to_string()).or_default().entry(field).or_insert(problem)
                }
                Purpose::Restart => found.cannot_start.entry(vmid.to_string()).or_insert(problem),
                Purpose::NewGuests => found.missing_sources.entry(vmid.to_string()).or_insert(problem),
            };
        }
        found
    }

    /// Reads the lists that tell whether these requirements are met.
    pub(super) fn evidence<'a, 'r>(
        &'a self,
        inventory: &'a Inventory,
        rights: &'a Rights,
        requirements: impl Iterator<Item = &'r Requirement>,
    ) -> BoxFuture<'a, Evidence<'a>> {
        let wanted: BTreeSet<List> = requirements.filter_map(List::for_requirement).collect();
        let reads: Vec<_> = wanted.into_iter().map(|list| self.read_list(list)).collect();
        Box::pin(
            async move { Evidence { inventory, rights, lists: join_all(reads).await.into_iter().flatten().collect() } },
        )
    }

    async fn read_list(&self, list: List) -> Option<(List, Vec<Row>)> {
        let (path, query): (Vec<&str>, Params) = match &list {
            List::Pools => (vec!["pools"], Params::new()),
            List::Bridges { host } => (vec!["nodes", host, "network"], params([("type", "any_bridge")])),
            List::Interfaces { host } => (vec!["nodes", host, "network"], Params::new()),
            List::SnapshotVolumes(guest) => {
                let rows = self.snapshot_volumes(guest).await?;
                return Some((list, rows));
            }
            List::Mappings(bus) => (vec!["cluster", "mapping", bus.path()], Params::new()),
            List::Files { host, storage, content } => {
                (vec!["nodes", host, "storage", storage, "content"], params([("content", content)]))
            }
        };
        let rows = self.api.get(&path, &query).await.ok()?;
        Some((list, rows))
    }

    async fn snapshot_volumes(&self, guest: &GuestPlace) -> Option<Vec<Row>> {
        let path = ["nodes", &guest.host, guest.guest_type.path(), &guest.vmid, "snapshot"];
        let snapshots: Vec<Row> = self.api.get(&path, &Params::new()).await.ok()?;
        let mut volumes = Vec::new();
        // The list has a row for the present state too.
        for snapshot in snapshots.iter().filter(|snapshot| snapshot.name.0 != "current") {
            let path = [&path[..], &[&snapshot.name.0, "config"]].concat();
            let config: BTreeMap<String, Loose> = self.api.get(&path, &Params::new()).await.ok()?;
            for (slot, drive) in config.iter().filter(|(key, _)| is_drive(key)) {
                let volid = Loose(Properties::parse(slot, &drive.0).get("file").unwrap_or_default().to_owned());
                volumes.push(Row { volid, ..Row::default() });
            }
        }
        Some(volumes)
    }

    fn shortfall_in_words(&self, needs: &Needs, rights: &Rights) -> Option<String> {
        const MOST_PATHS: usize = 6;
        let held = needs.paths().into_iter().map(|path| (path.clone(), rights.on(&path))).collect();
        let lacking = needs.lacking(&held);
        let mut parts = Vec::new();
        for (path, privileges) in lacking.iter().take(MOST_PATHS) {
            parts.push(format!("{} on {path}", privileges.iter().map(String::as_str).collect::<Vec<_>>().join(", ")));
        }
        if lacking.len() > MOST_PATHS {
            parts.push("others".to_owned());
        }
        let list = crate::provider::guest::in_words(parts)?;
        Some(format!(
            "to make these changes, {} lacks {list}; `trueup doctor` prints the lines that grant them",
            self.api.login.id()
        ))
    }
}
