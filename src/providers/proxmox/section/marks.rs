//! The ownership marks of sections. Few have a comment that could hold one, so the project's USB mapping has them all.

use super::super::client::Proxmox;
use super::super::register::{MappingSection, Mappings, mapping_of};
use super::Table;
use crate::base::document::Problem;
use crate::base::mark::{Mark, Stamp};
use crate::net::Error;
use crate::plan::Desired;
use crate::plan::register::{Packing, UnpackError};
use std::collections::BTreeMap;

const FORMAT: Packing = Packing { name: "trueup-sections", version: 1 };
const MAX_BYTES: usize = 128 << 10;

/// The text of each mark, by kind and id.
type Records = BTreeMap<String, BTreeMap<String, String>>;

#[derive(Clone, PartialEq)]
pub struct StoredMark {
    /// The id of the mapping that has it.
    pub mapping: String,
    pub text: String,
}

fn unpack(text: &str) -> Result<Records, UnpackError> {
    if text.is_empty() { Ok(Records::new()) } else { FORMAT.unpack(text) }
}

fn unreadable(mapping: &str, error: UnpackError) -> Problem {
    let hint = match error {
        UnpackError::Newer(_) => "upgrade trueup",
        UnpackError::Damaged => {
            "restore it, or delete its entries for the host `trueup-sections` and use `lifecycle.adopt`"
        }
    };
    Problem::new(format!("the list of marks in the USB mapping {mapping} {error}")).hint(hint)
}

/// Those of every project that can be seen.
#[derive(Default)]
pub struct Marks {
    /// By mapping: the project's own first, then those of its former names.
    records: Vec<(String, Records)>,
    /// Why an object without a mark may have one all the same.
    pub doubt: Option<Problem>,
    /// Whether that is because the project's own marks are there and cannot be read.
    pub are_own_unreadable: bool,
}

impl Marks {
    pub fn read(mappings: &Result<Mappings, Error>, desired: &Desired) -> Self {
        let mappings = match mappings {
            Ok(mappings) => mappings,
            Err(error) => {
                let doubt = Problem::new(format!("the marks in trueup's register could not be read: {error}"));
                return Self { doubt: Some(doubt), ..Self::default() };
            }
        };
        let own: Vec<String> = desired.project_names().map(mapping_of).collect();
        let mut marks = Self::default();
        for (mapping, text) in mappings.sections(MappingSection::Marks) {
            match unpack(&text) {
                Ok(records) => marks.records.push((mapping.to_owned(), records)),
                Err(error) => {
                    marks.doubt = Some(unreadable(mapping, error));
                    marks.are_own_unreadable |= own.iter().any(|own| own == mapping);
                }
            }
        }
        marks.records.sort_by_key(|(mapping, _)| own.iter().position(|own| own == mapping).unwrap_or(own.len()));
        // An import changes nothing, and the plan that follows it asks for the right.
        if mappings.is_own_hidden() && !desired.is_import_trial {
            let problem = Problem::new("its mark would be in trueup's register, which these credentials may not read");
            marks.doubt = Some(problem.hint("`trueup doctor` prints the lines that grant the right"));
        }
        marks
    }

    fn all_of(&self, kind: &str, id: &str) -> impl Iterator<Item = StoredMark> {
        self.records.iter().filter_map(move |(mapping, records)| {
            Some(StoredMark { mapping: mapping.clone(), text: records.get(kind)?.get(id)?.clone() })
        })
    }

    /// While the project is being renamed, a mark is in two of its mappings. The one that it is leaving counts, so
    /// that the move is finished.
    pub fn of(&self, desired: &Desired, kind: &str, id: &str) -> (Stamp, Option<StoredMark>) {
        let is_own = |stored: &StoredMark| desired.owns(&Stamp::read([stored.text.as_str()], id));
        let (mut own, mut marks): (Vec<_>, Vec<_>) = self.all_of(kind, id).partition(is_own);
        marks.extend(own.pop());
        (Stamp::read(marks.iter().map(|stored| stored.text.as_str()), id), marks.pop())
    }

    /// The ids of one kind that have a mark of this project.
    pub fn own_ids(&self, desired: &Desired, kind: &str) -> Vec<String> {
        let records = self.records.iter().filter_map(|(_, records)| records.get(kind)).flatten();
        let own = records.filter(|(id, text)| desired.owns(&Stamp::read([text.as_str()], id)));
        own.map(|(id, _)| id.clone()).collect()
    }
}

/// Writes one object's mark, and fails if that is no longer the one that was seen.
pub struct MarkWriter<'a> {
    pub proxmox: &'a Proxmox,
    pub project: &'a str,
    pub table: &'static Table,
    pub id: &'a str,
    pub present: Option<StoredMark>,
}

impl MarkWriter<'_> {
    /// `None` removes it.
    pub async fn write(&mut self, mark: Option<&Mark>) -> Result<(), Error> {
        self.write_text(mark.map(ToString::to_string)).await
    }

    pub async fn remove_note(&mut self, note: &str) -> Result<(), Error> {
        let Some(mut mark) = self.present.as_ref().and_then(|stored| Mark::parse(&stored.text).ok()) else {
            return Ok(());
        };
        if mark.notes.remove(note).is_some() { self.write(Some(&mark)).await } else { Ok(()) }
    }

    pub async fn write_text(&mut self, text: Option<String>) -> Result<(), Error> {
        let own = mapping_of(self.project);
        let _sole_writer = self.proxmox.register.lock().await;
        match &self.present {
            Some(former) if former.mapping != own => {
                self.replace(&own, |_| true, text.as_deref()).await?;
                self.replace(&former.mapping, |found| found == Some(&former.text), None).await?;
            }
            present => {
                let expected = present.as_ref().map(|stored| &stored.text);
                self.replace(&own, |found| found == expected, text.as_deref()).await?;
            }
        }
        self.present = text.map(|text| StoredMark { mapping: own, text });
        Ok(())
    }

    async fn replace(
        &self,
        mapping: &str,
        is_expected: impl Fn(Option<&String>) -> bool,
        text: Option<&str>,
    ) -> Result<(), Error> {
        let change = |stored: &str| {
            let mut records =
                unpack(stored).map_err(|error| Error::Rejected(unreadable(mapping, error).to_string()))?;
            let of_kind = records.entry(self.table.kind.to_owned()).or_default();
            if !is_expected(of_kind.get(self.id)) {
                return Err(Error::Conflict("its ownership mark changed meanwhile".into()));
            }
            match text {
                Some(text) => of_kind.insert(self.id.to_owned(), text.to_owned()),
                None => of_kind.remove(self.id),
            };
            records.retain(|_, of_kind| !of_kind.is_empty());
            let packed = if records.is_empty() { String::new() } else { FORMAT.pack(&records) };
            // Only a new mark is refused, so that what has been begun can always be finished.
            if self.present.is_none() && packed.len() > MAX_BYTES {
                return Err(Error::Rejected(format!(
                    "the marks of the project's datacenter objects would pass their limit of {} KiB; split the project in two",
                    MAX_BYTES >> 10
                )));
            }
            Ok(packed)
        };
        self.proxmox.rewrite_section(mapping, MappingSection::Marks, change).await
    }
}
