//! Observes a PowerDNS server and carries out steps on it.

use super::api::{Api, ZoneHead};
use super::inventory::{Inventory, ZoneRef, zone_of};
use super::marks::MarkStore;
use super::patch::RecordWrite;
use super::register::Refusals;
use super::tsig::{KeyChange, TsigKey};
use super::zone_change::ZoneChange;
use crate::base::mark::Mark;
use crate::net::Error;
use crate::plan::register::{REGISTER, RegisterWrite};
use crate::plan::{Inventory as _, Kind};
use crate::provider::checkup::{Finding, reach, too_old};
use crate::provider::{Provider, Scope};
use async_trait::async_trait;
use futures_util::future::{OptionFuture, join};
use reqwest::Method;
use serde_json::Value;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

pub struct PowerDns {
    pub(super) api: Api,
    pub(super) marks: Option<MarkStore>,
    /// Lowered when the server, or a proxy in front of it, refuses a request for its size.
    pub(super) max_body: AtomicUsize,
    pub(super) allows_lua: bool,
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
    Key(KeyChange),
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
            } else if address.kind != TsigKey::NAME {
                wanted.insert(zone_of(&address.key));
            }
        }
        let names = wanted.iter().map(|zone| zone.to_string()).collect();
        let zones = OptionFuture::from((scope.everything || !wanted.is_empty()).then(|| self.read_zones(scope, names)));
        let wants_keys = scope.everything || scope.objects.iter().any(|address| address.kind == TsigKey::NAME);
        let (zones, keys) = join(zones, OptionFuture::from(wants_keys.then(|| self.read_keys(scope)))).await;
        let mut inventory = Inventory { keys, ..zones.transpose()?.unwrap_or_default() };
        if scope.everything {
            inventory.loses_automatic_hints = self.loses_automatic_hints(scope).await?;
        }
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
        let objects: Vec<_> =
            scope.objects.iter().filter(|address| address.kind != super::Record::NAME).cloned().collect();
        if !objects.is_empty() {
            survey.absorb(self.observe(&Scope { objects: &objects, ..*scope }).await?);
        }
        survey.loses_automatic_hints = self.loses_automatic_hints(scope).await?;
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
                Operation::Key(change) => Some(self.change_key(change).await),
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

impl PowerDns {
    pub(super) async fn mark_store(&self) -> Result<MarkStore, Error> {
        if let Some(chosen) = self.marks {
            return Ok(chosen);
        }
        let is_lmdb = self.api.setting("launch").await?.is_some_and(|backends| backends.contains("lmdb"));
        Ok(if is_lmdb { MarkStore::Records } else { MarkStore::Comments })
    }

    pub(super) async fn set_metadata(&self, zone: &ZoneRef, kind: &str, text: Option<String>) -> Result<(), Error> {
        Ok(self.api.set_metadata(&zone.id, kind, text.as_slice()).await?)
    }
}
