//! Reads a few names of a large zone, just before they are written and just after.
//!
//! Before 5.0 a filtered `GET` hides disabled records and sends every comment of the zone, so this uses the search.
//! Wherever the search cannot tell all that the whole zone would, there is no answer, and the caller reads the zone.

use super::api::{Comment, Content, RrSet};
use super::client::PowerDns;
use super::inventory::{NameLookup, ZoneRef, read_records};
use super::marks::{MarkStore, is_mark_record};
use super::patch::RecordWrite;
use crate::base::mark::{PREFIX, Stamp};
use crate::base::value::Domain;
use futures_util::future::{join, join_all};
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};

/// A search costs the server about a thirtieth of what a zone costs, if that zone is most of its database.
const MAX_NAMES: usize = 8;
const MIN_RECORD_SETS: usize = 1000;
/// A reply of this many may have been cut short.
const MAX_HITS: usize = 1000;

#[derive(Deserialize)]
struct Hit {
    object_type: String,
    zone_id: String,
    name: String,
    #[serde(rename = "type")]
    rtype: Option<String>,
    content: Option<String>,
    ttl: Option<u32>,
    disabled: Option<bool>,
}

/// A search scans every zone, so on a server with many it is no saving. Marks in records stand under other names.
pub fn is_worth_it(zone: &Domain, rrsets: &[RrSet], zones_on_server: usize) -> bool {
    let holds_mark = |rrset: &RrSet| rrset.rtype == "TXT" && is_mark_record(zone, &Domain::from_server(&rrset.name));
    rrsets.len() >= MIN_RECORD_SETS.max(100 * zones_on_server) && !rrsets.iter().any(holds_mark)
}

impl PowerDns {
    /// Every record set at the names that these writes are to.
    pub(super) async fn look_up_names(&self, writes: &[&RecordWrite]) -> Option<NameLookup> {
        let zone = &writes.first()?.zone;
        let names: BTreeSet<&Domain> = writes.iter().map(|write| &write.name).collect();
        // Another project may have adopted it meanwhile, and keep its marks in records.
        let was_unmarked = writes.iter().any(|write| write.expected == Some(Stamp::Unmarked));
        if !zone.is_searched || names.len() > MAX_NAMES || was_unmarked {
            return None;
        }
        if self.mark_store().await.ok()? == MarkStore::Records {
            return None;
        }
        let searches: Vec<_> = names.iter().map(|name| self.search(zone, name)).collect();
        let (apex, found) = join(self.search(zone, &zone.name), join_all(searches)).await;
        // A backend that cannot search finds nothing, which must not read as absence.
        apex?.iter().find(|hit| hit.object_type == "record" && hit.rtype.as_deref() == Some("SOA"))?;
        let hits = found.into_iter().collect::<Option<Vec<_>>>()?;
        let records = read_records(zone, record_sets(hits.into_iter().flatten())?);
        Some(NameLookup { zone: zone.name.clone(), names: names.into_iter().cloned().collect(), records })
    }

    async fn search(&self, zone: &ZoneRef, name: &Domain) -> Option<Vec<Hit>> {
        if name.as_str().contains('\\') {
            return None;
        }
        let pattern = name.as_str().replace(|c: char| !c.is_ascii_alphanumeric() && !".-".contains(c), "?");
        let query = [("q", pattern.as_str()), ("max", &MAX_HITS.to_string())];
        let mut hits = self.api.get::<Vec<Hit>>(&["search-data"], &query).await.ok()?;
        if hits.len() >= MAX_HITS {
            return None;
        }
        hits.retain(|hit| hit.zone_id == zone.id && Domain::from_server(&hit.name) == *name);
        Some(hits)
    }
}

fn record_sets(hits: impl Iterator<Item = Hit>) -> Option<Vec<RrSet>> {
    let mut sets = BTreeMap::new();
    for hit in hits.filter(|hit| hit.object_type != "zone") {
        let (name, rtype, content) = (hit.name.to_ascii_lowercase(), hit.rtype?, hit.content?);
        let set = sets.entry((name.clone(), rtype.clone())).or_insert_with(|| RrSet {
            name,
            rtype,
            ttl: 0,
            records: Vec::new(),
            comments: Vec::new(),
        });
        match hit.object_type.as_str() {
            "record" => {
                set.ttl = if set.records.is_empty() { hit.ttl? } else { set.ttl.min(hit.ttl?) };
                set.records.push(Content { content, disabled: hit.disabled? });
            }
            "comment" if content.starts_with(PREFIX) => {
                set.comments.push(Comment { content, account: String::new(), modified_at: None });
            }
            // Other people's comments are sent back with their account and date, which the search leaves out.
            _ => return None,
        }
    }
    Some(sets.into_values().collect())
}
