//! Changing record sets: all of a request, or none of it.

use std::collections::HashSet;

use serde_json::Value;

use super::content::{self, is_host_name, is_name};
use super::zone::{Comment, Key, Record, RecordSet, Zone, is_within};
use super::{Refusal, ensure};
use crate::sim::unix_time;

pub fn string<'a>(object: &'a Value, key: &str) -> Result<&'a str, Refusal> {
    object[key].as_str().ok_or_else(|| Refusal::Invalid(format!("Key '{key}' not present or not a String")))
}

pub fn strings(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).map(String::from).collect()
}

pub fn canonical_name(name: &str) -> Result<String, Refusal> {
    ensure!(name.ends_with('.'), "DNS Name '{name}' is not canonical");
    ensure!(is_name(name), "Unable to parse DNS Name '{name}'");
    Ok(name.to_ascii_lowercase())
}

pub fn check_characters(name: &str) -> Result<(), Refusal> {
    let plain = name.strip_prefix("*.").unwrap_or(name);
    ensure!(
        plain.chars().all(|c| c.is_ascii_alphanumeric() || "_/.-".contains(c)),
        "Name '{name}' contains unsupported characters"
    );
    Ok(())
}

fn key_of(rrset: &Value) -> Result<Key, Refusal> {
    let name = canonical_name(string(rrset, "name")?)?;
    check_characters(&name)?;
    let written = string(rrset, "type")?;
    let kind =
        content::record_type(written).map(|kind| kind.name).or(written.eq_ignore_ascii_case("ANY").then_some("ANY"));
    let kind = kind.ok_or_else(|| Refusal::Invalid(format!("RRset {name} IN {written}: unknown type given")))?;
    Ok((name, kind))
}

/// What each touched set held before, oldest first.
type Undo = Vec<(Key, Option<RecordSet>)>;

pub fn patch(zone: &mut Zone, document: &Value) -> Result<(), Refusal> {
    let rrsets =
        document["rrsets"].as_array().ok_or_else(|| Refusal::Invalid("No rrsets given in update request".into()))?;
    let mut undo = Undo::new();
    let mut seen = HashSet::new();
    let outcome = rrsets.iter().try_for_each(|rrset| {
        let change = string(rrset, "changetype")?.to_uppercase();
        let key = key_of(rrset)?;
        ensure!(
            seen.insert((key.clone(), change.clone())),
            "Duplicate RRset {} IN {} with changetype: {change}",
            key.0,
            key.1
        );
        ensure!(matches!(change.as_str(), "DELETE" | "REPLACE"), "Changetype not understood");
        if change == "REPLACE" {
            let set = replacement(zone, &key, rrset)?;
            undo.push((key.clone(), put(zone, key, Some(set))));
            return Ok(());
        }
        if key.1 != "ANY" {
            undo.push((key.clone(), put(zone, key, None)));
            return Ok(());
        }
        // `ANY` matches the records of every type, but the comments of none.
        let emptied = |(kind, set): (_, &RecordSet)| {
            ((key.0.clone(), kind), RecordSet { comments: set.comments.clone(), ..RecordSet::default() })
        };
        for (key, set) in zone.sets_at(&key.0).map(emptied).collect::<Vec<_>>() {
            undo.push((key.clone(), put(zone, key, Some(set))));
        }
        Ok(())
    });
    match outcome {
        Ok(()) => zone.raise_serial(),
        Err(_) => {
            for (key, former) in undo.into_iter().rev() {
                put(zone, key, former);
            }
        }
    }
    outcome
}

/// Adds one of the sets that a zone is created with.
pub fn add_initial(zone: &mut Zone, rrset: &Value) -> Result<(), Refusal> {
    let key = key_of(rrset)?;
    let mut set = replacement(zone, &key, rrset)?;
    if rrset["records"].is_array()
        && let Some(earlier) = zone.sets.get(&key)
    {
        set.records.extend(earlier.records.iter().cloned());
        check_records(zone, &key, &mut set.records)?;
    }
    put(zone, key, Some(set));
    Ok(())
}

fn put(zone: &mut Zone, key: Key, set: Option<RecordSet>) -> Option<RecordSet> {
    match set.filter(|set| !set.records.is_empty() || !set.comments.is_empty()) {
        Some(set) => zone.sets.insert(key, set),
        None => zone.sets.remove(&key),
    }
}

fn replacement(zone: &Zone, key: &Key, rrset: &Value) -> Result<RecordSet, Refusal> {
    let (name, kind) = key;
    ensure!(is_within(name, &zone.name), "RRset {name} IN {kind}: Name is out of zone");
    let (records, comments) = (rrset["records"].as_array(), rrset["comments"].as_array());
    ensure!(records.is_some() || comments.is_some(), "No change for RRset {name} IN {kind}");
    let mut set = zone.sets.get(key).cloned().unwrap_or_default();
    if let Some(records) = records {
        set.ttl = ttl(&rrset["ttl"])?;
        set.records = records.iter().map(|record| read_record(key, record)).collect::<Result<_, _>>()?;
        check_records(zone, key, &mut set.records)?;
        if records.is_empty() {
            set = RecordSet::default();
        }
    }
    if let Some(comments) = comments {
        set.comments = comments.iter().map(read_comment).collect::<Result<_, _>>()?;
    }
    Ok(set)
}

/// The server reads a signed 32-bit number and stores it unsigned.
fn ttl(value: &Value) -> Result<u32, Refusal> {
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok());
    let number = number.ok_or_else(|| Refusal::Invalid("Key 'ttl' not an Integer or not present".into()))?;
    Ok(if number > f64::from(i32::MAX) { i32::MIN } else { number as i32 }.cast_unsigned())
}

fn read_record((name, kind): &Key, record: &Value) -> Result<Record, Refusal> {
    let sent = string(record, "content")?;
    let content = content::accept(kind, sent)
        .map_err(|problem| Refusal::Invalid(format!("Record {name}/{kind} '{sent}': {problem}")))?;
    ensure!(
        record["disabled"].is_null() || record["disabled"].is_boolean(),
        "Key 'disabled' not present or not a Bool"
    );
    Ok(Record { content, disabled: record["disabled"] == true })
}

fn read_comment(comment: &Value) -> Result<Comment, Refusal> {
    Ok(Comment {
        content: string(comment, "content")?.to_owned(),
        account: string(comment, "account")?.to_owned(),
        modified_at: comment["modified_at"].as_i64().unwrap_or_else(unix_time),
    })
}

fn check_records(zone: &Zone, (name, kind): &Key, records: &mut [Record]) -> Result<(), Refusal> {
    if records.is_empty() {
        return Ok(());
    }
    records.sort_by(|a, b| a.content.cmp(&b.content));
    ensure!(
        records.len() == 1 || !matches!(*kind, "CNAME" | "DNAME" | "SOA"),
        "RRset {name} IN {kind} has more than one record"
    );
    for pair in records.windows(2) {
        ensure!(
            pair[0].content != pair[1].content,
            "Duplicate record in RRset {name} IN {kind} with content \"{}\"",
            pair[0].content
        );
    }
    ensure!(*kind != "SOA" || *name == zone.name, "Record {name} IN SOA is only allowed at apex");
    ensure!(*kind != "DS" || *name != zone.name, "Record {name} IN DS is not allowed at apex");
    if matches!(*kind, "NS" | "MX" | "SRV") {
        for target in records.iter().filter_map(|record| record.content.rsplit(' ').next()) {
            ensure!(
                is_host_name(target) || target == "." && *kind != "NS",
                "RRset {name} IN {kind} non-hostname content {target}"
            );
        }
    }
    let mut others = zone.sets_at(name).filter(|(other, set)| other != kind && set.served().next().is_some());
    ensure!(
        !others.any(|(other, _)| other == "CNAME" || *kind == "CNAME"),
        "RRset {name} IN {kind}: Conflicts with pre-existing RRset"
    );
    Ok(())
}
