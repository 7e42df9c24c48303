//! What the readers of zone files share: gathering records into sets, and faults with their places.

use super::super::Zone;
use super::super::rdata::{self, RecordType};
use super::super::records::misplacement;
use super::{Contents, RecordSet, inexpressible};
use crate::base::document::{Diagnostic, Faults, Problem, Scalar, Sources, Span};
use crate::base::value::Domain;
use crate::provider::import::Findings;
use indexmap::IndexMap;
use std::collections::HashSet;
use std::path::Path;

const MAX_FAULTS: usize = 50;
pub(super) const MAX_RECORDS: usize = 1_000_000;

/// A zone that was read from a file.
pub struct ZoneFile(pub(super) Contents);

impl ZoneFile {
    /// A zone file has no private keys. Served without them, the zone would not match the DS record in its parent.
    pub fn check_unsigned(&self) -> Result<(), Problem> {
        let zone = &self.0.zone;
        if !self.0.lacks_keys {
            return Ok(());
        }
        let problem = Problem::new(format!(
            "the zone {zone} is signed, and resolvers would reject it if it were served without its keys"
        ));
        Err(problem.hint(format!(
            "load it with `pdnsutil load-zone`, add its keys with `pdnsutil import-zone-key`, and run `trueup import \
             --zone {zone}`; or remove its DS record from the parent, and pass `--without-dnssec`"
        )))
    }

    pub fn describe(self, provider: Option<&str>, findings: &mut Findings) {
        let is_it =
            |resource: &&crate::plan::Resource| resource.spec::<Zone>().is_some_and(|spec| spec.name == self.0.zone);
        let declared =
            findings.desired().resources().iter().find(is_it).map(|resource| resource.address.provider.clone());
        // Offline, a zone that names no provider may be on any.
        let declared = declared.filter(|theirs| theirs.is_empty() || provider.is_none());
        self.0.describe(&declared.unwrap_or_else(|| provider.unwrap_or_default().into()), findings);
    }
}

pub(super) struct Record {
    pub span: Span,
    /// In full.
    pub name: String,
    pub rtype: String,
    pub ttl: u32,
    /// As in a zone file, with names in full. TXT is in its normal form.
    pub value: String,
}

type Decoder = fn(Vec<u8>) -> Result<String, Problem>;

#[derive(Default)]
pub(super) struct Reading {
    pub sources: Sources,
    pub records: Vec<Record>,
    /// Each at the start of its line.
    pub comments: Vec<(Span, String)>,
    faults: Vec<Diagnostic>,
    omitted: Vec<(String, String)>,
    /// Sets that lack a value. Declaring the rest would delete that one from a server that has it.
    incomplete: HashSet<(Domain, String)>,
}

impl Reading {
    /// The file's text and its start.
    pub fn open(&mut self, path: &Path, decode: Decoder) -> Result<(String, Span), Problem> {
        let shown = path.display().to_string();
        let text = crate::net::read_file(path).and_then(decode);
        let text = text.map_err(|problem| Problem { message: format!("{shown} {}", problem.message), ..problem })?;
        Ok((text.clone(), self.sources.add(&shown, text)))
    }

    pub fn fault(&mut self, fault: Diagnostic) {
        self.faults.extend((self.faults.len() < MAX_FAULTS).then_some(fault));
    }

    pub fn omit(&mut self, span: Span, what: String, reason: &str) {
        let place = self.sources.place(span);
        self.omitted.push((what, format!("{reason} ({}:{})", place.file, place.line)));
    }

    /// Leaves out a value, and with it the whole of its set.
    pub fn omit_set(&mut self, span: Span, name: &str, rtype: &str, reason: &str) {
        if self.incomplete.insert((Domain::from_server(name), rtype.to_owned())) {
            self.omit(span, format!("{}/{rtype}", name.trim_end_matches('.')), reason);
        }
    }

    pub fn check(&mut self) -> Result<(), Faults> {
        if self.faults.is_empty() {
            Ok(())
        } else {
            Err(Faults::collect(std::mem::take(&mut self.faults), &self.sources))
        }
    }

    /// A record's name and value as a manifest has them, or why it can have none.
    fn normalise(record: &Record, zone: &Domain) -> Result<(Domain, String), String> {
        let Record { name, rtype, value, .. } = record;
        if name.contains('\\') {
            return Err("a manifest cannot express a name with escapes".into());
        }
        if name.is_ascii() && !Domain::from_server(name).is_in(zone) {
            return Err(format!("it lies outside the zone {zone}"));
        }
        if let Some(reason) = inexpressible(rtype, std::slice::from_ref(value)) {
            return Err(reason);
        }
        let name = rdata::owner(name, zone).map_err(|problem| problem.to_string())?;
        let Some(rtype) = RecordType::from_server(rtype) else { return Ok((name, value.clone())) };
        if let Some(problem) = misplacement(zone, &name, rtype) {
            return Err(problem.to_string());
        }
        let value = if rtype.is_text() { Ok(value.clone()) } else { rtype.normalise(value, zone) };
        Ok((name, value.map_err(|problem| problem.to_string())?))
    }

    /// Gives each comment to the first record that begins on its line or below, or else to the last.
    fn comments_by_record(&mut self) -> Vec<Vec<String>> {
        let mut order: Vec<usize> = (0..self.records.len()).collect();
        order.sort_by_key(|index| self.records[*index].span);
        let mut comments = vec![Vec::new(); self.records.len()];
        for (span, text) in std::mem::take(&mut self.comments) {
            let next = order.partition_point(|index| self.records[*index].span < span);
            if let Some(index) = order.get(next).or(order.last()) {
                comments[*index].push(text);
            }
        }
        comments
    }

    pub fn finish(mut self, zone: Domain) -> Result<ZoneFile, Faults> {
        self.check()?;
        let mut contents = Contents::new(zone.clone());
        let mut sets: IndexMap<(Domain, String), (Span, RecordSet)> = IndexMap::new();
        let mut seen = HashSet::new();
        let comments = self.comments_by_record();
        for (record, comments) in std::mem::take(&mut self.records).into_iter().zip(comments) {
            let normal = Self::normalise(&record, &zone);
            let Record { span, name, rtype, ttl, .. } = record;
            let label = format!("{}/{rtype}", contents.short(&Domain::from_server(&name)));
            let (name, value) = match normal {
                Ok(normal) => normal,
                Err(reason) => {
                    self.omit(span, label, &reason);
                    self.incomplete
                        .insert((Domain::parse(&name).unwrap_or_else(|_| Domain::from_server(&name)), rtype));
                    continue;
                }
            };
            let new = || RecordSet {
                name: name.clone(),
                rtype: rtype.clone(),
                ttl,
                values: Vec::new(),
                comments: Vec::new(),
            };
            let (_, set) = sets.entry((name.clone(), rtype.clone())).or_insert_with(|| (span, new()));
            set.values.extend(seen.insert((name, rtype, value.clone())).then_some(value));
            set.comments.extend(comments);
            if set.ttl != ttl {
                let reason =
                    format!("all records of a name and type share one time to live, so this one gets {}", set.ttl);
                self.omit(span, format!("{label} ttl"), &reason);
            }
        }
        let is_crowded = |((name, rtype), (_, set)): &(&(Domain, String), &(Span, RecordSet))| {
            sets.contains_key(&(name.clone(), "CNAME".to_owned())) && (rtype != "CNAME" || set.values.len() > 1)
        };
        let crowded: HashSet<&Domain> = sets.iter().filter(is_crowded).map(|((name, _), _)| name).collect();
        for ((name, rtype), (span, _)) in sets.iter().filter(|((name, _), _)| crowded.contains(name)) {
            let reason = "the name has a CNAME beside other records, which PowerDNS does not serve; keep one of them";
            self.omit(*span, format!("{}/{rtype}", contents.short(name)), reason);
            self.incomplete.insert((name.clone(), rtype.clone()));
        }
        sets.retain(|key, _| !self.incomplete.contains(key));
        if !sets.contains_key(&(zone, "NS".to_owned())) {
            self.omitted.push((
                super::NAMESERVERS.into(),
                "the file has no NS records at the apex; add them unless the zone is already on the server".into(),
            ));
        }
        contents.sets = sets.into_values().map(|(_, set)| set).collect();
        contents.omitted = self.omitted;
        Ok(ZoneFile(contents))
    }
}
