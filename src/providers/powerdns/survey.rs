//! Finds the zones that concern a project, and reads them.

use super::api::{Metadata, ZoneBody, ZoneHead, values_of};
use super::client::PowerDns;
use super::inventory::{Inventory, LiveZone, Sight};
use super::marks::{self, MarkStore};
use super::{Record, register};
use crate::base::mark::{Mark, Stamp};
use crate::base::value::Domain;
use crate::net::Error;
use crate::plan::{Desired, Kind};
use crate::provider::Scope;
use crate::provider::checkup::too_old;
use futures_util::future::{join, join_all, try_join_all};
use serde::Deserialize;
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

/// Why a zone's records are read.
#[derive(Clone, Copy, PartialEq)]
enum Interest {
    Wanted,
    /// Only if its metadata has the project's mark, or says that it holds marks as records.
    IfMarked,
    /// Also if the project's register there tells of records, which stands in for a search that is not allowed.
    IfRegistered,
}

pub(super) fn zone_stamp(metadata: &[Metadata], zone: &Domain) -> Stamp {
    Stamp::read(values_of(metadata, marks::ZONE_MARK), zone.as_str())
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
    pub(super) async fn read_zones(&self, scope: &Scope<'_>, mut wanted: BTreeSet<String>) -> Result<Inventory, Error> {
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
        let copies = heads.iter().filter(|head| head.is_copy());
        let copies = copies.map(|head| Domain::from_server(&head.name).to_string()).collect();
        let earlier = scope.earlier::<Inventory>();
        let look = async |head: ZoneHead, interest: Interest| {
            let name = Domain::from_server(&head.name).to_string();
            // An own zone usually has an `account`, but other tools clear that. So every zone is asked now and then.
            let is_likely = uses_mark_records || head.account.as_deref().is_some_and(|account| !account.is_empty());
            let is_stranger = earlier.is_some_and(|earlier| matches!(earlier.zones.get(&name), Some(Sight::Listed)));
            if interest != Interest::Wanted && (!scope.everything || is_stranger && !is_likely) {
                return (name, Sight::Listed, None);
            }
            let metadata = self.api.metadata(&head.id).await;
            let sight = match &metadata {
                Ok(metadata) => self.read_zone(scope, head, metadata, interest, zones_on_server).await,
                Err(failure) if failure.is_forbidden() && interest != Interest::Wanted && !is_likely => {
                    Ok(Sight::Listed)
                }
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
        let read_named = join_all(named.into_iter().map(|head| look(head, Interest::Wanted)));
        let (mut seen, shared) = join(read_named, search).await;
        let otherwise = match shared {
            Ok(shared) => {
                wanted.extend(shared);
                Interest::IfMarked
            }
            Err(Error::Rejected(_)) => Interest::IfRegistered,
            Err(error) => return Err(error),
        };
        let look_if_shared = |head: ZoneHead| {
            let is_shared = wanted.contains(Domain::from_server(&head.name).as_str());
            look(head, if is_shared { Interest::Wanted } else { otherwise })
        };
        seen.extend(join_all(others.into_iter().map(look_if_shared)).await);

        let mut inventory = Inventory { copies, ..Inventory::default() };
        for (name, sight, register) in seen {
            if let Some(register) = register {
                inventory.registers.insert(name.clone(), register);
            }
            inventory.zones.insert(name, sight);
        }
        inventory.asked_about = wanted.into_iter().collect();
        Ok(inventory)
    }

    async fn read_zone(
        &self,
        scope: &Scope<'_>,
        head: ZoneHead,
        metadata: &[Metadata],
        interest: Interest,
        zones_on_server: usize,
    ) -> Result<Sight, Error> {
        let name = Domain::from_server(&head.name);
        let stamp = match zone_stamp(metadata, &name) {
            Stamp::Unmarked => stamp_by_account(scope, &head, &name),
            stamp => stamp,
        };
        let is_ours = scope.desired.owns(&stamp);
        let is_wanted = match interest {
            Interest::Wanted => true,
            Interest::IfMarked => false,
            Interest::IfRegistered => register::tells_of_records(scope.desired, metadata, name.as_str()),
        };
        if !(is_wanted || is_ours || metadata.iter().any(|entry| entry.kind == marks::HOLDS_MARK_RECORDS)) {
            return Ok(Sight::Listed);
        }
        let body: ZoneBody = self.api.get(&["zones", &head.id], &[]).await?;
        let is_managed = is_ours || scope.desired.spec::<super::Zone>(scope.provider, name.as_str()).is_some();
        let signing = self.api.signing(&head.id, metadata, body.dnssec, is_managed).await?;
        Ok(Sight::Read(Box::new(LiveZone::new(head, stamp, signing, metadata, body, zones_on_server))))
    }

    /// Whether a declared record asks for automatic hints, on a server that could never read its zone again afterwards.
    pub(super) async fn loses_automatic_hints(&self, scope: &Scope<'_>) -> Result<bool, Error> {
        let here = scope.desired.resources().iter().filter(|resource| resource.address.provider == *scope.provider);
        let mut records = here.filter_map(|resource| resource.spec::<Record>());
        if !records.any(|record| record.has_automatic_hint()) {
            return Ok(false);
        }
        let backends = self.api.setting("launch").await?;
        let is_lmdb = backends.map_or(self.marks == Some(MarkStore::Records), |backends| backends.contains("lmdb"));
        let server: serde_json::Value = self.api.get(&[], &[]).await?;
        Ok(is_lmdb && too_old(server["version"].as_str().unwrap_or_default(), [5, 1]).is_some())
    }
}
