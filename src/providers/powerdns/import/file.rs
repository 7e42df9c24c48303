//! What the readers of zone files share: gathering records into sets, and faults with their places.

use super::super::Zone;
use super::super::rdata::{self, RecordType};
use super::{Contents, RecordSet, inexpressible};
use crate::base::document::{self, Diagnostic, Faults, Problem, Sources, Span};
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
    /// As in a zone file, with names in full. TXT is plain text.
    pub value: String,
}

#[derive(Default)]
pub(super) struct Reading {
    pub sources: Sources,
    pub records: Vec<Record>,
    faults: Vec<Diagnostic>,
    omitted: Vec<(String, String)>,
    /// Sets that lack a value. Declaring the rest would delete that one from a server that has it.
    incomplete: HashSet<(Domain, String)>,
}

impl Reading {
    /// The file's text and its start.
    pub fn open(&mut self, path: &Path) -> Result<(String, Span), Problem> {
        let shown = path.display().to_string();
        let text = crate::net::read_file(path).and_then(document::decode_text);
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

    pub fn finish(mut self, zone: Domain) -> Result<ZoneFile, Faults> {
        let mut contents = Contents::new(zone.clone());
        let mut sets: IndexMap<(Domain, String), (Span, RecordSet)> = IndexMap::new();
        let mut seen = HashSet::new();
        for Record { span, name, rtype, ttl, value } in std::mem::take(&mut self.records) {
            let label = format!("{}/{rtype}", contents.short(&Domain::from_server(&name)));
            let reason = match inexpressible(&rtype, std::slice::from_ref(&value)) {
                _ if name.contains('\\') => Some("a manifest has no escapes in names".into()),
                _ if name.is_ascii() && !Domain::from_server(&name).is_in(&zone) => {
                    Some(format!("it lies outside the zone {zone}"))
                }
                reason => reason,
            };
            if let Some(reason) = reason {
                self.omit(span, label, &reason);
                self.incomplete.insert((Domain::from_server(&name), rtype));
                continue;
            }
            let value =
                RecordType::from_server(&rtype).map_or(Ok(value.clone()), |rtype| rtype.normalise(&value, &zone));
            match rdata::owner(&name, &zone).and_then(|name| Ok((name, value?))) {
                Err(problem) => self.fault(Diagnostic::error(span, problem)),
                Ok((name, value)) => {
                    let new =
                        || (span, RecordSet { name: name.clone(), rtype: rtype.clone(), ttl, values: Vec::new() });
                    let (_, set) = sets.entry((name.clone(), rtype.clone())).or_insert_with(new);
                    set.values.extend(seen.insert((name, rtype, value.clone())).then_some(value));
                    if set.ttl != ttl {
                        self.omit(
                            span,
                            format!("{label} ttl"),
                            &format!("a set has one, and keeps its first: {}", set.ttl),
                        );
                    }
                }
            }
        }
        for ((name, rtype), (span, set)) in &sets {
            let alias = sets.get(&(name.clone(), "CNAME".to_owned())).map(|(span, _)| *span);
            if let Some(alias) = alias
                && (rtype != "CNAME" || set.values.len() > 1)
            {
                let problem = Problem::new(format!("{name} has a CNAME beside other records")).hint("keep one of them");
                self.fault(Diagnostic {
                    first: Some(alias).filter(|alias| alias != span),
                    ..Diagnostic::error(*span, problem)
                });
            }
        }
        self.check()?;
        sets.retain(|key, _| !self.incomplete.contains(key));
        if !sets.contains_key(&(zone, "NS".to_owned())) {
            self.omitted.push((
                super::NAMESERVERS.into(),
                "the file has none; add them unless the zone is on the server".into(),
            ));
        }
        contents.sets = sets.into_values().map(|(_, set)| set).collect();
        contents.omitted = self.omitted;
        Ok(ZoneFile(contents))
    }
}
