//! Zones on a server.

use super::super::inventory::{LiveRecord, LiveZone};
use super::super::zone::CATALOG;
use super::super::{PROVIDER, Zone};
use super::{Contents, RecordSet, inexpressible};
use crate::base::mark::Stamp;
use crate::base::value::Domain;
use crate::net::Error;
use crate::plan::{Address, HOLD, Observation, World};
use crate::provider::config::NamedProvider;
use crate::provider::import::{Filter, Findings, Importer, Traits};
use async_trait::async_trait;
use serde_json::json;
use std::collections::HashSet;
use std::sync::Arc;

pub struct Zones;

fn traits(zone: &str) -> Traits {
    Traits { is_zone: true, ..Traits::named(zone) }
}

#[async_trait]
impl Importer for Zones {
    fn provider_type(&self) -> &'static str {
        PROVIDER
    }

    fn is_wanted(&self, filter: &Filter) -> bool {
        filter.wants_zones()
    }

    async fn unread(&self, provider: &NamedProvider, world: &World, filter: &Filter) -> Result<Vec<Address>, Error> {
        let zones = world.inventory::<Zone>(&provider.name).into_iter().flat_map(|inventory| inventory.zones.keys());
        Ok(zones
            .filter(|zone| filter.admits(&traits(zone)))
            .map(|zone| Address::of::<Zone>(&provider.name, zone))
            .collect())
    }

    fn describe(&self, provider: &Arc<str>, world: &World, findings: &mut Findings) {
        for zone in world.inventory::<Zone>(provider).into_iter().flat_map(|inventory| inventory.zones.keys()) {
            let (address, subject) =
                (Address::of::<Zone>(provider, zone), format!("zone {zone} on provider `{provider}`"));
            match world.find::<Zone>(&address) {
                _ if !findings.selects(traits(zone)) => {}
                Observation::Unknown(obstacle) => findings.obstructed(subject, &obstacle),
                Observation::Present(live) if live.kind == "secondary" && catalog(live).is_some() => {
                    findings.leave_out(&subject, "the server makes and removes it as its catalog zone says")
                }
                Observation::Present(live)
                    if findings.is_declared(&address) && !is_foreign(live, findings)
                        || findings.is_free(&address, &subject, &live.stamp) =>
                {
                    contents(live, provider, findings).describe(provider, findings)
                }
                _ => {}
            }
        }
    }
}

fn catalog(live: &LiveZone) -> Option<Domain> {
    live.head.catalog.as_deref().filter(|name| !name.is_empty()).map(Domain::from_server)
}

fn is_foreign(live: &LiveZone, findings: &Findings) -> bool {
    live.stamp != Stamp::Unmarked && !findings.desired().owns(&live.stamp)
}

/// The names that external-dns has claimed, each by a TXT record of that name or with the type before it.
fn of_external_dns(live: &LiveZone) -> HashSet<&str> {
    let is_claim = |record: &&LiveRecord| {
        record.rtype == "TXT" && record.values.iter().any(|text| text.starts_with("heritage=external-dns"))
    };
    let claims = live.records.values().filter(is_claim).map(|record| record.name.as_str());
    claims
        .flat_map(|name| ["", "a-", "aaaa-", "cname-"].into_iter().filter_map(|prefix| name.strip_prefix(prefix)))
        .collect()
}

fn contents(live: &LiveZone, provider: &Arc<str>, findings: &Findings) -> Contents {
    let (zone, kind) = (&live.zone.name, live.kind.as_str());
    let mut contents = Contents::new(zone.clone());
    contents.settings.extend((kind != "native").then(|| ("kind", json!(kind))));
    contents.settings.extend(live.transfer.fields(live.head.is_copy()).map(|(key, items)| (key, json!(items))));
    contents.settings.extend(catalog(live).map(|catalog| (CATALOG, json!(catalog.as_str()))));
    if live.head.is_copy() {
        contents.settings.push(("primaries", json!(live.head.masters)));
        return contents;
    }
    contents.settings.extend(live.signing.is_signed.then(|| ("dnssec", json!(true))));

    let spared = findings.desired().spec::<Zone>(provider, zone.as_str()).and_then(|spec| spec.spared.as_deref());
    let external = of_external_dns(live);
    for LiveRecord { name, rtype, ttl, values, stamp, .. } in live.records.values() {
        let is_structure = name == zone && ["SOA", "NS"].contains(&rtype.as_str());
        let reason = match stamp {
            Stamp::Marked(mark) if findings.desired().is_us(&mark.project) => continue,
            Stamp::Marked(mark) => Some(format!("it belongs to project `{}`", mark.project)),
            Stamp::Unreadable(why) => Some(why.clone()),
            _ if spared.into_iter().flatten().any(|pattern| pattern.matches(zone, name, rtype)) => continue,
            _ if name.relative_to(zone) == Some(&format!("_{HOLD}")) => continue,
            _ if values.iter().any(|value| value.ends_with(" (disabled)")) => Some("it has disabled values".into()),
            _ if rtype == "TXT" && name.as_str().starts_with("_acme-challenge.") => {
                Some("it is an ACME client's".into())
            }
            _ if !is_structure && external.contains(name.as_str()) => Some("external-dns looks after it".into()),
            _ => inexpressible(rtype, values),
        };
        match reason {
            Some(reason) => contents.omit(name, rtype, reason),
            None => contents.sets.push(RecordSet {
                name: name.clone(),
                rtype: rtype.clone(),
                ttl: *ttl,
                values: values.clone(),
                comments: Vec::new(),
            }),
        }
    }
    contents
}
