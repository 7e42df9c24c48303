//! `ProxmoxFile`: ISOs, container templates, disk images and snippets.
//!
//! A file can carry no mark, so each project keeps a register of its files.

mod execute;
mod format;
mod import;
mod kind;
mod manifest;
mod observe;
mod privileges;
mod reference;
mod register;
mod transfer;

pub use execute::Operation;
pub use import::{StoredFiles, describe_files};
pub use kind::File;
pub use manifest::{Content, FileManifest};
pub use privileges::{lacks_a_copy, needs_of_listed};
pub use reference::{FileRef, UsedFile};
pub use register::{is_register_pool, size_in_user_config};

use super::inventory::Inventory;
use super::names::FileId;
use crate::base::document::Problem;
use crate::base::mark::Stamp;
use crate::base::value::Compression;
use crate::plan::Value;
use std::collections::BTreeMap;

/// The field of a file that lists no hosts, and the place of any file on shared storage.
const SHARED: &str = "shared";

pub struct FileSpec {
    id: FileId,
    /// `None` for a file that was put there by other means.
    source: Option<Source>,
    values: BTreeMap<String, Value>,
}

#[derive(Clone)]
pub enum Source {
    Download(Download),
    Snippet { text: String, mode: String },
}

#[derive(Clone)]
pub struct Download {
    url: url::Url,
    /// Of the file as it is published, with the algorithm's name.
    checksum: Option<(&'static str, String)>,
    /// Set if it is to be unpacked.
    compression: Option<Compression>,
    /// If not, trueup fetches and unpacks it, and uploads the result.
    is_fetched_by_host: bool,
}

#[derive(Clone)]
pub struct LiveFile {
    id: FileId,
    is_shared: bool,
    stamp: Stamp,
    /// The register that lists it.
    listed_in: Option<register::Store>,
    /// Whether that is another than the project's own mapping, which could take its record.
    should_move: bool,
    /// Whether it is only the record of a first download that failed, and the manifests have since named another file.
    never_existed: bool,
    /// By place, which is a host or [`SHARED`]. A place that is not here was not looked at.
    copies: BTreeMap<String, Copy>,
    /// The places whose size the register lacks, as after a run that ended during a download.
    unmeasured: Vec<String>,
}

#[derive(Clone)]
pub enum Copy {
    Missing,
    Unknown(Problem),
    /// A file of that name that trueup did not put there.
    Foreign(Facts),
    Ours(Facts),
}

#[derive(Clone)]
pub struct Facts {
    /// The host through which it was seen.
    host: String,
    size: u64,
    /// Of a snippet: its mode and its SHA-256.
    snippet: Option<(String, String)>,
}

impl LiveFile {
    fn place<'a>(&self, host: &'a str) -> &'a str {
        if self.is_shared { SHARED } else { host }
    }

    /// The copy that a field such as `hosts.pve1` stands for.
    fn copy_for(&self, key: &str) -> Option<&Copy> {
        self.copies.get(self.place(key.trim_start_matches("hosts.")))
    }

    /// Until its size is entered, any file that takes a copy's place would pass for ours.
    fn sizes_to_enter(&self) -> impl Iterator<Item = (String, Option<u64>)> {
        let unmeasured = self.own_copies().filter(|(place, _)| self.unmeasured.iter().any(|other| other == place));
        unmeasured.map(|(place, facts)| (place.to_owned(), Some(facts.size)))
    }

    fn own_copies(&self) -> impl Iterator<Item = (&str, &Facts)> {
        self.copies
            .iter()
            .filter_map(|(place, copy)| if let Copy::Ours(facts) = copy { Some((place.as_str(), facts)) } else { None })
    }
}

impl Inventory {
    /// The hosts that are online and have this storage.
    fn hosts_with<'a>(&'a self, storage: &'a str) -> impl Iterator<Item = &'a str> {
        let online = self.hosts.iter().filter(move |(host, online)| **online && self.may_have_storage(host, storage));
        online.map(|(host, _)| host.as_str())
    }
}

/// What a plan shows of a snippet's text.
fn content_value(sha256: &str) -> Value {
    Value::text(format!("text with the SHA-256 {}", sha256.get(..16).unwrap_or(sha256)))
}
