//! Describes zones as manifests, whether they come from a server or from a file.

mod bind;
mod file;
#[cfg(test)]
mod fuzz;
mod octodns;
mod octodns_files;
mod server;

pub use file::ZoneFile;
pub use server::Zones;

use super::inventory::record_key;
use super::rdata::{self, RecordType};
use super::zone::{NAMESERVER_TTL, SOA_KEYS, ZoneSpec};
use super::{DEFAULT_TTL, Record, RecordsManifest, Zone};
use crate::base::document::Scalar;
use crate::base::value::Domain;
use crate::manifest::Manifest;
use crate::plan::{Address, Kind, Value};
use crate::provider::import::{COMMENTS, Draft, Findings};
use serde_json::json;
use std::collections::BTreeMap;
use std::sync::Arc;

const NAMESERVERS: &str = "nameservers";

struct RecordSet {
    name: Domain,
    rtype: String,
    ttl: u32,
    /// In normal form.
    values: Vec<String>,
    /// Those of the file that it comes from.
    comments: Vec<String>,
}

/// What a zone holds that nobody owns.
struct Contents {
    zone: Domain,
    /// Keys of the spec that do not come from records.
    settings: Vec<(&'static str, serde_json::Value)>,
    sets: Vec<RecordSet>,
    /// Each with the reason.
    omitted: Vec<(String, String)>,
    /// Whether it comes from a file with signatures, for which the keys are elsewhere.
    lacks_keys: bool,
}

impl Contents {
    fn new(zone: Domain) -> Self {
        Self { zone, settings: Vec::new(), sets: Vec::new(), omitted: Vec::new(), lacks_keys: false }
    }

    /// In full only where the short form would be misread.
    fn short(&self, name: &Domain) -> String {
        match name.relative_to(&self.zone) {
            Some("") => "@".into(),
            Some(relative) if rdata::owner(relative, &self.zone).as_ref() == Ok(name) => relative.into(),
            _ => name.absolute(),
        }
    }

    fn omit(&mut self, name: &Domain, rtype: &str, reason: impl Into<String>) {
        self.omitted.push((format!("{}/{rtype}", self.short(name)), reason.into()));
    }

    fn take_apex(&mut self, rtype: &str) -> Option<RecordSet> {
        let position = self.sets.iter().position(|set| set.name == self.zone && set.rtype == rtype)?;
        Some(self.sets.remove(position))
    }

    /// A DnsZone or, if the project has that already, a DnsRecords with the records that it lacks.
    fn describe(mut self, provider: &Arc<str>, findings: &mut Findings) {
        let (soa, nameservers) = (self.take_apex("SOA"), self.take_apex("NS"));
        let (zone, address) = (self.zone.clone(), Address::of::<Zone>(provider, self.zone.as_str()));
        let is_declared = |set: &RecordSet| {
            findings.is_declared(&Address::of::<Record>(provider, &record_key(&zone, &set.name, &set.rtype)))
        };
        let declared: Vec<RecordSet> = self.sets.extract_if(.., |set| is_declared(set)).collect();
        for set in declared {
            let address = Address::of::<Record>(provider, &record_key(&zone, &set.name, &set.rtype));
            let mut fields = findings.desired().at(&address).into_iter().flat_map(|resource| &resource.fields);
            if fields.any(|field| field.key == "values" && field.value != Value::set(&set.values)) {
                let subject = format!("{}/{}/{}", Record::NAME, set.name, set.rtype);
                findings.leave_out(&subject, "the manifests declare it already, with other values");
            }
        }

        let desired = findings.desired();
        let mut draft;
        // Other manifests' records follow a zone's `ttl`, so a zone that has any keeps the default.
        let mut may_set_ttl = true;
        if let Some(name) = findings.name_of(&address) {
            findings.count_as_declared();
            if self.sets.is_empty() {
                return;
            }
            draft = findings.draft(RecordsManifest::KIND, provider, &name, "imported");
            self.omitted.retain(|(key, _)| key != NAMESERVERS);
            draft.essential = &["records"];
            draft.set("zone", name);
        } else {
            draft = findings.draft(Zone::NAME, provider, zone.as_str(), provider);
            if draft.name != zone.as_str() {
                draft.set("name", zone.as_str());
            }
            for (key, value) in self.settings.drain(..) {
                draft.set(key, value);
            }
            draft.comments.extend(soa.iter().chain(&nameservers).flat_map(|set| set.comments.iter().cloned()));
            if let Some(set) = &nameservers {
                draft.set(NAMESERVERS, set.values.clone());
                if set.ttl != DEFAULT_TTL.0 {
                    draft.set(NAMESERVER_TTL, set.ttl);
                }
            }
            if let Some(soa) = soa {
                describe_soa(&mut draft, &soa, nameservers.as_ref().and_then(|set| set.values.first()));
            }
            may_set_ttl = desired.derivations.is_empty()
                && desired
                    .resources()
                    .iter()
                    .filter_map(|resource| resource.spec::<Record>())
                    .all(|record| record.zone != zone);
        }
        self.describe_records(&mut draft, may_set_ttl);
        findings.add(address, draft);
    }

    fn describe_records(mut self, draft: &mut Draft, may_set_ttl: bool) {
        let mut uses: BTreeMap<u32, usize> = BTreeMap::new();
        for set in &self.sets {
            *uses.entry(set.ttl).or_default() += 1;
        }
        let commonest = uses.into_iter().max_by_key(|(ttl, uses)| (*uses, *ttl == DEFAULT_TTL.0));
        let usual = match commonest {
            Some((ttl, _)) if may_set_ttl => ttl,
            _ => DEFAULT_TTL.0,
        };
        if usual != DEFAULT_TTL.0 || draft.kind == RecordsManifest::KIND {
            draft.set("ttl", usual);
        }
        self.sets.sort_by_cached_key(|set| {
            (set.name.as_str().rsplit('.').map(String::from).collect::<Vec<_>>(), set.rtype.clone())
        });
        let record = |set: &RecordSet| {
            let mut record = json!({"name": self.short(&set.name), "type": set.rtype});
            if set.ttl != usual {
                record["ttl"] = json!(set.ttl);
            }
            let is_text = RecordType::from_server(&set.rtype).is_some_and(RecordType::is_text);
            let written = |value: &String| match rdata::separate_strings(value).filter(|_| is_text) {
                Some(strings) => json!({"strings": strings}),
                None => json!(value),
            };
            match &set.values[..] {
                [value] => record["value"] = written(value),
                values => record["values"] = values.iter().map(written).collect(),
            }
            if !set.comments.is_empty() {
                record[COMMENTS] = json!(set.comments);
            }
            record
        };
        if !self.sets.is_empty() {
            draft.set("records", self.sets.iter().map(record).collect::<Vec<_>>());
        }
        for (key, reason) in self.omitted {
            draft.omit(key, reason);
        }
    }
}

fn describe_soa(draft: &mut Draft, soa: &RecordSet, first_nameserver: Option<&String>) {
    let spec = ZoneSpec {
        name: soa.name.clone(),
        values: BTreeMap::new(),
        first_nameserver: first_nameserver.cloned(),
        spared: None,
        record_ttl: DEFAULT_TTL,
        is_delegated: false,
        source: None,
    };
    let words = soa.values.iter().take(1).flat_map(|value| value.split(' ')).map(str::to_ascii_lowercase);
    let without_serial = words.enumerate().filter(|(position, _)| *position != 2).map(|(_, word)| word);
    for (key, word) in SOA_KEYS.into_iter().zip(without_serial.take(6).chain([soa.ttl.to_string()])) {
        match word.parse::<u32>() {
            _ if Zone::default(&spec, key) == Some(Value::text(&word)) => {}
            Ok(seconds) => draft.set(key, seconds),
            Err(_) if key == "soa.contact" => draft.set(key, email(&word)),
            Err(_) => draft.set(key, word),
        }
    }
}

/// The first dot that is not escaped stands for the `@`.
fn email(mailbox: &str) -> String {
    let dot = mailbox.match_indices('.').map(|(at, _)| at).find(|at| !mailbox[..*at].ends_with('\\'));
    match dot.map(|at| (&mailbox[..at], mailbox[at + 1..].trim_end_matches('.'))) {
        Some((user, domain)) if !domain.is_empty() => format!("{}@{domain}", user.replace("\\.", ".")),
        _ => mailbox.to_owned(),
    }
}

/// Why a manifest cannot hold these values.
fn inexpressible(rtype: &str, values: &[String]) -> Option<String> {
    if rtype != "SOA"
        && let Err(problem) = RecordType::parse(rtype)
    {
        return Some(problem.message);
    }
    values.iter().any(|value| value.contains(char::REPLACEMENT_CHARACTER)).then(|| "its text is not UTF-8".into())
}
