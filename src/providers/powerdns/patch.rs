//! Turns a batch of writes to one zone into the items of a `PATCH`, after a last look at their record sets.

use super::api::{Comment, Content, ZoneBody};
use super::client::PowerDns;
use super::dialect::Dialect;
use super::inventory::{LiveRecord, ZoneRef, read_records, record_key};
use super::marks::{self, MarkStore};
use super::rdata::RecordType;
use super::requests::{NameChange, SetChange, fail};
use crate::base::mark::{Mark, Stamp};
use crate::base::value::Domain;
use crate::net::Error;
use indexmap::IndexMap;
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

async fn encode(mut items: Vec<Item>, dialect: &mut Dialect<'_>) -> Result<Vec<String>, Error> {
    let mut texts = Vec::with_capacity(items.len());
    for item in &mut items {
        for record in item.records.iter_mut().flatten() {
            dialect.respell(&item.rtype, &mut record.content).await?;
        }
        texts.push(serde_json::to_string(item).map_err(|error| Error::Rejected(error.to_string()))?);
    }
    Ok(texts)
}

/// Whether the last look has found the record set otherwise than the plan needs it.
fn is_overtaken(write: &RecordWrite, found: Option<&LiveRecord>) -> bool {
    let keeps_a_part = matches!(write.data, Data::Replace { ttl: None, .. } | Data::Replace { contents: None, .. });
    let has_lost_kept_part = keeps_a_part && found.is_none_or(|found| found.values.is_empty());
    found.map(|found| &found.stamp) != write.expected.as_ref() || has_lost_kept_part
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

impl PowerDns {
    pub(super) async fn write_records(&self, writes: &[&RecordWrite]) -> Vec<Result<(), Error>> {
        let mut results = vec![Ok(()); writes.len()];
        if let Some(first) = writes.first()
            && let Err(error) = self.patch(&first.zone, writes, &mut results).await
        {
            results.fill(Err(error));
        }
        for (write, result) in writes.iter().zip(&mut results) {
            if let Err(Error::Rejected(refusal)) = result
                && let Some(numbered) = RecordType::from_server(&write.rtype).and_then(RecordType::for_older_servers)
            {
                *refusal += &format!(
                    "; if this PowerDNS is too old to know {}, write `type: {numbered}`, and the value as bytes, as in \
                     `\\# 2 0a1b`",
                    write.rtype
                );
            }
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
        let mut dialect = Dialect::new(self, zone);
        let mut names: IndexMap<&Domain, NameChange> = IndexMap::with_capacity(writes.len());
        let mut overtaken = Vec::new();
        let (mut adds_mark_records, mut drops_mark_records, mut mark_records_met) = (false, false, 0);
        for (position, write) in writes.iter().enumerate() {
            let found = live.get(&record_key(&zone.name, &write.name, &write.rtype));
            let had_mark_record = found.is_some_and(|found| found.has_mark_record);
            let as_record = store == MarkStore::Records || had_mark_record;
            let (deletions, replacements) =
                items(write, found, as_record).into_iter().partition(|item| item.changetype == "DELETE");
            let replacements = match encode(replacements, &mut dialect).await {
                Ok(replacements) => replacements,
                Err(error) => {
                    results[position] = Err(error);
                    continue;
                }
            };
            let change = names.entry(&write.name).or_insert_with(|| NameChange::new(write.name.absolute()));
            change.sets.push(SetChange {
                position,
                deletions: encode(deletions, &mut dialect).await?,
                replacements,
                adds: !matches!(write.data, Data::Delete),
                is_cname: write.rtype == "CNAME",
            });
            overtaken.extend(is_overtaken(write, found).then_some(&write.name));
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
        self.send(zone, names.into_values().collect(), results).await;
        let none_left = !adds_mark_records
            && results.iter().all(Result::is_ok)
            && live.values().filter(|record| record.has_mark_record).count() == mark_records_met;
        if drops_mark_records && none_left {
            self.set_metadata(zone, marks::HOLDS_MARK_RECORDS, None).await?;
        }
        Ok(())
    }
}
