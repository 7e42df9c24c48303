//! Writes a batch of record sets to one zone: in one transaction where it fits, and never half a name.

use super::api::{Comment, Content, ZoneBody};
use super::client::PowerDns;
use super::inventory::{LiveRecord, Records, ZoneRef, read_records, record_key};
use super::marks::{self, MarkStore};
use super::rdata::RecordType;
use crate::base::mark::{Mark, Stamp};
use crate::base::value::Domain;
use crate::net::Error;
use indexmap::IndexMap;
use reqwest::Method;
use serde::Serialize;
use std::sync::Arc;

pub struct RecordWrite {
    pub zone: Arc<ZoneRef>,
    pub name: Domain,
    pub rtype: String,
    /// The mark that the record set was seen with. `None` if it was absent.
    pub expected: Option<Stamp>,
    pub data: Data,
    pub mark: Option<Mark>,
}

pub enum Data {
    Keep,
    /// PowerDNS takes only both together. One that is `None` is sent as the last look before the write finds it, so
    /// that an edit made since the plan is kept.
    Replace {
        ttl: Option<u32>,
        contents: Option<Vec<String>>,
    },
    Delete,
}

#[derive(Serialize)]
struct Item {
    name: String,
    #[serde(rename = "type")]
    rtype: String,
    changetype: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    ttl: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    records: Option<Vec<Content>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    comments: Option<Vec<Comment>>,
}

impl Item {
    fn new(name: String, rtype: &str, changetype: &'static str) -> Self {
        Self { name, rtype: rtype.to_owned(), changetype, ttl: None, records: None, comments: None }
    }
}

/// All the changes to one name.
#[derive(Default)]
struct NameChange {
    name: String,
    /// Positions in the batch.
    writes: Vec<usize>,
    /// Deletions first, or a CNAME could not take an address's place.
    items: Vec<String>,
    adds: bool,
}

impl NameChange {
    fn bytes(&self) -> usize {
        self.items.iter().map(|item| item.len() + 1).sum()
    }

    fn take_in(&mut self, mut items: Vec<String>, deletions: usize) {
        if self.items.is_empty() {
            self.items = items;
        } else {
            self.items.splice(..0, items.drain(..deletions));
            self.items.append(&mut items);
        }
    }
}

/// One write, ready to be sent, and what the last look at its record set found.
struct Encoded {
    name: String,
    items: Vec<String>,
    /// How many of the items delete. They come first.
    deletions: usize,
    is_overtaken: bool,
    /// Whether its mark is kept in a record.
    as_record: bool,
    had_mark_record: bool,
}

fn encode(write: &RecordWrite, live: &Records, store: MarkStore) -> Result<Encoded, Error> {
    let found = live.get(&record_key(&write.zone.name, &write.name, &write.rtype));
    let had_mark_record = found.is_some_and(|found| found.has_mark_record);
    let as_record = store == MarkStore::Records || had_mark_record;
    let keeps_a_part = matches!(write.data, Data::Replace { ttl: None, .. } | Data::Replace { contents: None, .. });
    let has_lost_kept_part = keeps_a_part && found.is_none_or(|found| found.values.is_empty());
    let mut items = items(write, found, as_record);
    items.sort_by_key(|item| item.changetype != "DELETE");
    let mut texts = Vec::with_capacity(items.len());
    for item in &items {
        texts.push(serde_json::to_string(item).map_err(|error| Error::Rejected(error.to_string()))?);
    }
    Ok(Encoded {
        name: write.name.absolute(),
        items: texts,
        deletions: items.partition_point(|item| item.changetype == "DELETE"),
        is_overtaken: found.map(|found| &found.stamp) != write.expected.as_ref() || has_lost_kept_part,
        as_record,
        had_mark_record,
    })
}

fn items(write: &RecordWrite, live: Option<&LiveRecord>, as_record: bool) -> Vec<Item> {
    let mut item = Item::new(
        write.name.absolute(),
        &write.rtype,
        if matches!(write.data, Data::Delete) { "DELETE" } else { "REPLACE" },
    );
    if let Data::Replace { ttl, contents } = &write.data {
        let enabled = |content: &String| Content { content: content.clone(), disabled: false };
        item.ttl = ttl.or(live.map(|live| live.ttl));
        item.records = match contents {
            Some(contents) => Some(contents.iter().map(enabled).collect()),
            None => live.map(LiveRecord::contents),
        };
    }
    if !as_record {
        let ours = write.mark.iter().map(|mark| Comment {
            content: mark.to_string(),
            account: marks::COMMENT_ACCOUNT.into(),
            modified_at: None,
        });
        let theirs = live.into_iter().flat_map(|live| live.comments.iter().cloned());
        if !matches!(write.data, Data::Delete) {
            item.comments = Some(theirs.chain(ours).collect());
        }
        return vec![item];
    }
    let name = marks::mark_record_name(&write.zone.name, &write.name, &write.rtype);
    let mark = match &write.mark {
        Some(mark) => {
            let content = RecordType::Txt.spell(&format!("{} {} {mark}", write.name, write.rtype));
            Item {
                ttl: Some(0),
                records: Some(vec![Content { content, disabled: true }]),
                ..Item::new(name, "TXT", "REPLACE")
            }
        }
        None => Item::new(name, "TXT", "DELETE"),
    };
    if matches!(write.data, Data::Keep) { vec![mark] } else { vec![item, mark] }
}

const ENVELOPE: [&str; 2] = ["{\"rrsets\":[", "]}"];

/// Names that gain records go before those that only lose some, so that an interruption leaves too much, not too little.
fn split(mut names: Vec<NameChange>, max_body: usize) -> Vec<Vec<NameChange>> {
    names.sort_by_key(|name| !name.adds);
    let room = max_body.saturating_sub(ENVELOPE.concat().len());
    let sizes: Vec<usize> = names.iter().map(NameChange::bytes).collect();
    let (total, largest) = (sizes.iter().sum::<usize>(), sizes.into_iter().max().unwrap_or(0));
    // Of even size, since PowerDNS takes four times as long to receive an unchunked request that is twice as large.
    let room = room.min(total.div_ceil(total.div_ceil(room.max(1)).max(1)) + largest);
    let (mut requests, mut used) = (Vec::<Vec<NameChange>>::new(), 0);
    for name in names {
        used += name.bytes();
        match requests.last_mut() {
            Some(request) if used <= room => request.push(name),
            _ => {
                used = name.bytes();
                requests.push(vec![name]);
            }
        }
    }
    requests
}

impl PowerDns {
    pub(super) async fn write_records(&self, writes: &[&RecordWrite]) -> Vec<Result<(), Error>> {
        let mut results = vec![Ok(()); writes.len()];
        if let Some(first) = writes.first()
            && let Err(error) = self.patch(&first.zone, writes, &mut results).await
        {
            results.fill(Err(error));
        }
        results
    }

    async fn patch(
        &self,
        zone: &Arc<ZoneRef>,
        writes: &[&RecordWrite],
        results: &mut [Result<(), Error>],
    ) -> Result<(), Error> {
        // PowerDNS has no conditional write, so the marks are read again at the last moment.
        let store = self.mark_store().await?;
        let live = match self.look_up_names(writes).await {
            Some(lookup) => lookup.records,
            None => {
                let body: ZoneBody = self.api.get(&["zones", &zone.id], &[]).await?;
                read_records(zone, body.rrsets)
            }
        };
        let encoded: Vec<_> = writes.iter().map(|write| encode(write, &live, store)).collect();
        let mut names: IndexMap<&Domain, NameChange> = IndexMap::default();
        names.reserve(writes.len());
        let mut overtaken = Vec::new();
        let (mut adds_mark_records, mut drops_mark_records, mut mark_records_met) = (false, false, 0);
        for (position, (write, encoded)) in writes.iter().zip(encoded).enumerate() {
            let Encoded { name, items, deletions, is_overtaken, as_record, had_mark_record } = encoded?;
            let change = names.entry(&write.name).or_insert_with(|| NameChange { name, ..Default::default() });
            change.writes.push(position);
            change.adds |= !matches!(write.data, Data::Delete);
            change.take_in(items, deletions);
            overtaken.extend(is_overtaken.then_some(&write.name));
            adds_mark_records |= as_record && write.mark.is_some();
            drops_mark_records |= as_record && write.mark.is_none();
            mark_records_met += usize::from(had_mark_record);
        }
        for change in overtaken.iter().filter_map(|name| names.swap_remove(name)) {
            fail([&change], &Error::Conflict("someone else changed this name meanwhile".into()), results);
        }
        if adds_mark_records {
            self.set_metadata(zone, marks::HOLDS_MARK_RECORDS, Some("1".into())).await?;
        }
        let requests = split(names.into_values().collect(), self.max_body);
        self.send(zone, requests, results).await;
        let none_left = !adds_mark_records
            && results.iter().all(Result::is_ok)
            && live.values().filter(|record| record.has_mark_record).count() == mark_records_met;
        if drops_mark_records && none_left {
            self.set_metadata(zone, marks::HOLDS_MARK_RECORDS, None).await?;
        }
        Ok(())
    }

    /// A name that the server refuses fails alone; the others are sent again without it. Any other error fails all
    /// that is left.
    async fn send(&self, zone: &ZoneRef, mut requests: Vec<Vec<NameChange>>, results: &mut [Result<(), Error>]) {
        let mut refusals = 0;
        requests.reverse();
        while let Some(mut request) = requests.pop() {
            let items = request.iter().flat_map(|name| &name.items).flat_map(|item| [",", item]).skip(1);
            let body = [ENVELOPE[0]].into_iter().chain(items).chain([ENVELOPE[1]]).collect::<Vec<_>>().concat();
            let Err(error) = self.api.write(Method::PATCH, &["zones", &zone.id], Some(body)).await else { continue };
            refusals += 1;
            let culprit = match &error {
                Error::Rejected(why) if refusals <= MAX_REFUSALS => {
                    let is_named = |name: &NameChange| {
                        why.split([' ', '/', '\'']).any(|word| word.eq_ignore_ascii_case(&name.name))
                    };
                    request.iter().position(is_named)
                }
                _ => None,
            };
            let Some(position) = culprit else {
                fail(request.iter().chain(requests.iter().flatten()), &error, results);
                return;
            };
            fail([&request.remove(position)], &error, results);
            requests.extend(Some(request).filter(|request| !request.is_empty()));
        }
    }
}

fn fail<'n>(names: impl IntoIterator<Item = &'n NameChange>, error: &Error, results: &mut [Result<(), Error>]) {
    for position in names.into_iter().flat_map(|name| &name.writes) {
        results[*position] = Err(error.clone());
    }
}

/// Beyond this many, the fault is not in single names.
const MAX_REFUSALS: usize = 20;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_change_is_split_between_names_with_deletions_last() {
        let name = |name: &str, adds| NameChange {
            name: name.into(),
            writes: Vec::new(),
            items: vec!["x".repeat(19); 2],
            adds,
        };
        let requests = split(vec![name("a", false), name("b", true), name("c", true)], 100);
        let names: Vec<Vec<&str>> =
            requests.iter().map(|request| request.iter().map(|name| name.name.as_str()).collect()).collect();
        assert_eq!(names, [vec!["b", "c"], vec!["a"]]);

        let sizes =
            |max_body| split((0..100).map(|_| name("a", true)).collect(), max_body).into_iter().map(|part| part.len());
        assert!(sizes(4013).eq([100]) && sizes(4012).eq([51, 49]));
    }
}
