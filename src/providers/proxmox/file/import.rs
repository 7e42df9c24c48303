//! Finds the images and templates on the storages, and describes them as manifests.
//!
//! Nothing says where a file came from, so its manifest has no `url`. Snippets are left out: they often hold secrets.

use super::super::client::Proxmox;
use super::super::inventory::Inventory;
use super::super::names::FileId;
use super::super::section::Reader;
use super::File;
use crate::base::document::Scalar;
use crate::base::mark::Stamp;
use crate::net::Error;
use crate::plan::{Address, Kind};
use crate::provider::import::{Findings, Traits, slug};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const CONTENTS: [&str; 3] = ["iso", "vztmpl", "import"];

/// Every file on the storages. Only an import asks for this.
#[derive(Clone, Default)]
pub struct StoredFiles {
    /// By volume id: the hosts that have it.
    hosts: BTreeMap<String, BTreeSet<String>>,
    /// Each storage that could not be listed, in words, with the cause.
    unread: Vec<(String, Error)>,
}

impl StoredFiles {
    pub fn ids(&self) -> impl Iterator<Item = &String> {
        self.hosts.keys().filter(|id| FileId::parse(id).is_ok())
    }
}

impl Proxmox {
    pub(in super::super) async fn list_all_files(&self, inventory: &Inventory) -> StoredFiles {
        let reader = Reader::new(self);
        let mut found = StoredFiles::default();
        let mut listed_shared = BTreeSet::new();
        for ((host, name), storage) in &inventory.storages {
            let holds_files = storage.content.split(',').any(|content| CONTENTS.contains(&content));
            // One that is turned off or out of reach shows no size.
            if !holds_files || storage.free.is_none() || inventory.check_host(host).is_err() {
                continue;
            }
            if storage.is_shared && !listed_shared.insert(name) {
                continue;
            }
            match reader.rows(&["nodes", host, "storage", name, "content"]).await {
                Ok(rows) => {
                    for row in rows.iter().filter(|row| CONTENTS.contains(&row.text("content").as_str())) {
                        found.hosts.entry(row.text("volid")).or_default().insert(host.clone());
                    }
                }
                Err(error) => found.unread.push((format!("the files in {name} on {host}"), error)),
            }
        }
        found
    }
}

pub fn describe_files(provider: &Arc<str>, inventory: &Inventory, findings: &mut Findings) {
    if !findings.may_select_anything_but_guests() {
        return;
    }
    for (subject, error) in &inventory.stored_files.unread {
        findings.leave_out(subject, error);
    }
    for (id, hosts) in &inventory.stored_files.hosts {
        let subject = format!("the file {id} on provider `{provider}`");
        let file = FileId(id.clone());
        let (storage, content, name) = file.parts();
        if super::super::vm::Seed::is_file(id) || !findings.selects(Traits::named(name)) {
            continue;
        }
        let stamp = match inventory.files.get(id) {
            Some(Ok(live)) => live.as_ref().map_or(&Stamp::Unmarked, |live| &live.stamp),
            Some(Err(problem)) => {
                findings.could_not_read(subject, problem);
                continue;
            }
            None => {
                findings.leave_out(&subject, "a manifest does not take its name");
                continue;
            }
        };
        let address = Address::of::<File>(provider, id);
        if !findings.is_free(&address, &subject, stamp) {
            continue;
        }
        let mut draft = findings.draft(File::NAME, provider, &slug(name), storage);
        draft.file.1 = "files".into();
        draft.essential = &["content", "storage", "fileName", "hosts"];
        draft.set("content", content);
        draft.set("storage", storage);
        draft.set("fileName", name);
        if !inventory.is_shared(storage) {
            draft.set("hosts", json!(hosts));
        }
        findings.add(address, draft);
    }
}
