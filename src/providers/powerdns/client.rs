//! Observes a PowerDNS server and carries out steps on it.

use super::api::{Api, Metadata, ZoneBody, ZoneHead};
use super::inventory::{Inventory, LiveZone, Sight, ZoneRef, zone_of};
use super::marks::{self, MarkStore};
use super::patch::RecordWrite;
use super::rectify;
use super::register::Refusals;
use super::zone_change::ZoneChange;
use crate::base::mark::{Mark, Stamp};
use crate::base::value::Domain;
use crate::net::Error;
use crate::plan::register::{REGISTER, RegisterWrite};
use crate::plan::{Desired, Inventory as _, Kind};
use crate::provider::checkup::{Finding, reach, too_old};
use crate::provider::{Provider, Scope};
use async_trait::async_trait;
use futures_util::future::{join, join_all, try_join_all};
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub struct PowerDns {
    pub(super) api: Api,
    pub(super) marks: Option<MarkStore>,
    pub(super) max_body: usize,
    pub(super) refused_registers: Refusals,
    /// As of the last time that all were listed.
    pub(super) zones_on_server: AtomicUsize,
}

pub enum Operation {
    CreateZone(Value),
    Zone {
        zone: Arc<ZoneRef>,
        /// The mark that the zone had in its metadata when it was seen.
        expected: Option<Mark>,
        change: ZoneChange,
    },
    Record(RecordWrite),
}

#[async_trait]
impl Provider for PowerDns {
    const TYPE: &'static str = super::PROVIDER;
    type Inventory = Inventory;
    type Operation = Operation;

    fn endpoint(&self) -> String {
        self.api.http.endpoint().to_string()
    }

    async fn identify(&self) -> Result<Vec<String>, Error> {
        Ok(crate::provider::server_names::of_endpoint(self.api.http.endpoint(), "/api/v1").await)
    }

    async fn observe(&self, scope: &Scope<'_>) -> Result<Inventory, Error> {
        let mut wanted = BTreeSet::new();
        let mut registers = BTreeSet::new();
        for address in scope.objects {
            if address.kind == REGISTER && !scope.everything {
                registers.insert(&*address.key);
            } else {
                wanted.insert(zone_of(&address.key));
            }
        }
        let mut inventory = if scope.everything || !wanted.is_empty() {
            self.read_zones(scope, wanted.iter().map(|zone| zone.to_string()).collect()).await?
        } else {
            Inventory::default()
        };
        for zone in registers.difference(&wanted) {
            match self.api.zone_head(zone).await? {
                Some(head) => {
                    let metadata = self.api.metadata(&head.id).await;
                    inventory.registers.insert(zone.to_string(), self.register_sight(scope.desired, zone, &metadata));
                }
                // A zone that a look asked about, and that it lacks, is gone.
                None => inventory.asked_about.push(zone.to_string()),
            }
        }
        Ok(inventory)
    }

    async fn read_back(&self, scope: &Scope<'_>, done: &[&Operation]) -> Result<Inventory, Error> {
        let writes = record_writes(done);
        if writes.len() == done.len()
            && let Some(lookup) = self.look_up_names(&writes).await
        {
            return Ok(Inventory { lookup: Some(lookup), ..Inventory::default() });
        }
        self.observe(scope).await
    }

    /// A zone is read whole, so what a manifest says of its records changes nothing in how it is read.
    async fn extend_survey(&self, scope: &Scope<'_>, survey: &mut Inventory) -> Result<(), Error> {
        let zones: Vec<_> = scope.objects.iter().filter(|address| address.kind == super::Zone::NAME).cloned().collect();
        if !zones.is_empty() {
            survey.absorb(self.observe(&Scope { objects: &zones, ..*scope }).await?);
        }
        Ok(())
    }

    async fn examine(&self, _: &Scope<'_>) -> Vec<Finding> {
        let seen = async {
            let zones: Vec<ZoneHead> = self.api.get(&["zones"], &[("dnssec", "false")]).await?;
            let server: Value = self.api.get(&[], &[]).await?;
            Ok((
                server["version"].as_str().unwrap_or_default().to_owned(),
                crate::base::words::count(zones.len(), "zone"),
            ))
        };
        let seen = seen.await;
        let age = seen.as_ref().ok().and_then(|(version, _)| too_old(version, [4, 7]));
        let answer = seen.map(|(version, zones)| format!("PowerDNS {version}, with {zones}"));
        reach(&self.api.http, answer).await.into_iter().chain(age).collect()
    }

    async fn execute(&self, operations: &[&Operation]) -> Vec<Result<(), Error>> {
        let mut written = self.write_records(&record_writes(operations)).await.into_iter();
        let mut results = Vec::new();
        for operation in operations {
            results.extend(match operation {
                Operation::Record(_) => written.next(),
                Operation::CreateZone(body) => {
                    Some(self.api.write(Method::POST, &["zones"], Some(body.to_string())).await)
                }
                Operation::Zone { zone, expected, change } => {
                    Some(self.change_zone(zone, expected.as_ref(), change).await)
                }
            });
        }
        results
    }

    async fn store_register(&self, write: &RegisterWrite) -> Result<(), Error> {
        self.write_register(write).await
    }
}

fn record_writes<'o>(operations: &[&'o Operation]) -> Vec<&'o RecordWrite> {
    let write = |operation: &&'o Operation| if let Operation::Record(write) = operation { Some(write) } else { None };
    operations.iter().filter_map(write).collect()
}

pub(super) fn zone_stamp(metadata: &[Metadata], zone: &Domain) -> Stamp {
    let texts = metadata.iter().filter(|entry| entry.kind == marks::ZONE_MARK).flat_map(|entry| &entry.metadata);
    Stamp::read(texts.map(String::as_str), zone.as_str())
}

/// The mark that a zone's `account` stands for, between its creation and its first real mark.
fn stamp_by_account(scope: &Scope, head: &ZoneHead, zone: &Domain) -> Stamp {
    let account = head.account.as_deref().unwrap_or_default();
    match scope.desired.project_names().find(|project| marks::account(project, zone) == account) {
        Some(project) => {
            let declared = scope.desired.at(&crate::plan::Address::of::<super::Zone>(scope.provider, zone.as_str()));
            let resource =
                declared.map_or_else(|| format!("{}/{zone}", super::Zone::NAME), |resource| resource.id.to_string());
            Stamp::Marked(Mark { creating: true, ..Mark::new(project, resource, zone.as_str()) })
        }
        None if account.starts_with(marks::ACCOUNT_PREFIX) => {
            Stamp::Unreadable("its `account` says that another project is creating it".into())
        }
        None => Stamp::Unmarked,
    }
}

impl PowerDns {
    pub(super) async fn mark_store(&self) -> Result<MarkStore, Error> {
        if let Some(chosen) = self.marks {
            return Ok(chosen);
        }
        let is_lmdb = self.api.setting("launch").await?.is_some_and(|backends| backends.contains("lmdb"));
        Ok(if is_lmdb { MarkStore::Records } else { MarkStore::Comments })
    }

    /// The zones that are not the project's own but hold records of it.
    async fn shared_zones(&self, desired: &Desired) -> Result<BTreeSet<String>, Error> {
        #[derive(Deserialize)]
        struct Hit {
            zone: Option<String>,
        }
        let search = async |project: &str| {
            let pattern = marks::shared_zone_search(project);
            self.api
                .get::<Vec<Hit>>(&["search-data"], &[("q", &pattern), ("object_type", "comment"), ("max", "10000000")])
                .await
        };
        let searches: Vec<_> = desired.project_names().map(search).collect();
        let hits = try_join_all(searches).await?;
        Ok(hits.iter().flatten().filter_map(|hit| Some(Domain::from_server(hit.zone.as_ref()?).to_string())).collect())
    }

    /// The wanted zones and, in a survey, all others that concern the project.
    async fn read_zones(&self, scope: &Scope<'_>, mut wanted: BTreeSet<String>) -> Result<Inventory, Error> {
        let heads: Vec<ZoneHead> = match wanted.first() {
            // The list of all zones grows with their number, and most looks follow a step in one of them.
            Some(only) if wanted.len() == 1 && !scope.everything => {
                self.api.zone_head(only).await?.into_iter().collect()
            }
            _ => {
                let all: Vec<ZoneHead> = self.api.get(&["zones"], &[("dnssec", "false")]).await?;
                self.zones_on_server.store(all.len(), Relaxed);
                all
            }
        };
        let uses_mark_records = scope.everything && self.mark_store().await? == MarkStore::Records;
        let zones_on_server = self.zones_on_server.load(Relaxed);
        let look = async |head: ZoneHead, is_wanted: bool| {
            let name = Domain::from_server(&head.name).to_string();
            let may_be_ours = scope.everything
                && (uses_mark_records || head.account.as_deref().is_some_and(|account| !account.is_empty()));
            if !is_wanted && !may_be_ours {
                return (name, Sight::Listed, None);
            }
            let metadata = self.api.metadata(&head.id).await;
            let sight = match &metadata {
                Ok(metadata) => self.read_zone(scope, head, metadata, is_wanted, zones_on_server).await,
                Err(failure) => Err(failure.error.clone()),
            };
            let sight = sight.unwrap_or_else(|error| Sight::Failed(error.to_string()));
            let register = match sight {
                Sight::Listed => None,
                _ => Some(self.register_sight(scope.desired, &name, &metadata)),
            };
            (name, sight, register)
        };

        let (named, others): (Vec<_>, Vec<_>) =
            heads.into_iter().partition(|head| wanted.contains(Domain::from_server(&head.name).as_str()));
        // The search finds every record that the project has in a shared zone, so it can take as long as reading them.
        let needs_search = scope.everything && !uses_mark_records && !others.is_empty();
        let search = async { if needs_search { self.shared_zones(scope.desired).await } else { Ok(BTreeSet::new()) } };
        let (mut seen, shared) = join(join_all(named.into_iter().map(|head| look(head, true))), search).await;
        wanted.extend(shared?);
        let look_if_shared = |head: ZoneHead| {
            let is_shared = wanted.contains(Domain::from_server(&head.name).as_str());
            look(head, is_shared)
        };
        seen.extend(join_all(others.into_iter().map(look_if_shared)).await);

        let mut inventory = Inventory::default();
        for (name, sight, register) in seen {
            if let Some(register) = register {
                inventory.registers.insert(name.clone(), register);
            }
            inventory.zones.insert(name, sight);
        }
        inventory.asked_about = wanted.into_iter().collect();
        Ok(inventory)
    }

    /// Reads the records only if the zone is wanted or its metadata says that it concerns us.
    async fn read_zone(
        &self,
        scope: &Scope<'_>,
        head: ZoneHead,
        metadata: &[Metadata],
        is_wanted: bool,
        zones_on_server: usize,
    ) -> Result<Sight, Error> {
        let name = Domain::from_server(&head.name);
        let stamp = match zone_stamp(metadata, &name) {
            Stamp::Unmarked => stamp_by_account(scope, &head, &name),
            stamp => stamp,
        };
        let is_ours = scope.desired.owns(&stamp);
        if !(is_wanted || is_ours || metadata.iter().any(|entry| entry.kind == marks::HOLDS_MARK_RECORDS)) {
            return Ok(Sight::Listed);
        }
        let body: ZoneBody = self.api.get(&["zones", &head.id], &[]).await?;
        let is_managed = is_ours || scope.desired.spec::<super::Zone>(scope.provider, name.as_str()).is_some();
        let signing = self.api.signing(&head.id, metadata, body.dnssec, is_managed).await?;
        let is_being_filled = rectify::is_paused(metadata);
        Ok(Sight::Read(Box::new(LiveZone::new(head, stamp, signing, is_being_filled, body, zones_on_server))))
    }

    pub(super) async fn set_metadata(&self, zone: &ZoneRef, kind: &str, text: Option<String>) -> Result<(), Error> {
        Ok(self.api.set_metadata(&zone.id, kind, text.as_slice()).await?)
    }
}
