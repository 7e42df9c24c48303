//! Cloud-init data that was applied, with its secrets masked, so that a later plan can show a diff against it.
//!
//! The servers do not give that text back. Each file here is named by the fingerprint that a mark has of it, so a text
//! is shown as the earlier one only if it truly is. Nothing is planned from these files, and they may be deleted.

use crate::base::mark::Fingerprint;
use crate::config::HostConfig;
use crate::manifest::Loaded;
use crate::plan::{Action, Change, Entry, Plan, State, Value};
use crate::report::ResourceReport;
use crate::report::redacted::TextChange;
use sha2::{Digest, Sha256};
use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

pub struct TextCache<'a> {
    folder: PathBuf,
    loaded: &'a Loaded,
}

/// A file's name is this, a dot, and the fingerprint.
fn field_name(resource: &str, key: &str) -> String {
    hex::encode(&Sha256::digest(format!("{resource} {key}"))[..16])
}

impl<'a> TextCache<'a> {
    pub fn new(config: &HostConfig, loaded: &'a Loaded) -> Self {
        let project = Fingerprint::of(&loaded.desired.project).to_string();
        Self { folder: config.cache_dir.join("texts").join(project), loaded }
    }

    /// Adds the diffs. There is a report for each entry, in the same order.
    pub fn show(&self, entries: &[Entry], reports: &mut [ResourceReport]) {
        for (entry, report) in entries.iter().zip(reports) {
            for shown in report.changes.iter_mut().filter(|change| change.secret) {
                let change = entry.changes.iter().find(|change| change.key == shown.key);
                if let Some(text) = change.and_then(|change| self.text_change(entry, change)) {
                    shown.text = Some(Box::new(text));
                }
            }
        }
    }

    fn text_change(&self, entry: &Entry, change: &Change) -> Option<TextChange> {
        let Some(after) = self.loaded.redactions.get(&entry.id).and_then(|fields| fields.get(&change.key)) else {
            return TextChange::without_diff(&change.key, None);
        };
        // An entry may have outlived its revision.
        let declared = self.loaded.desired.at(&entry.address)?.fields.iter().find(|field| field.key == change.key)?;
        if change.to.as_ref() != Some(&declared.value) {
            return None;
        }
        match change.applied {
            _ if entry.action == Action::Create => TextChange::new(None, after),
            None if change.from.is_none() => TextChange::new(Some(""), after),
            // The change is under way.
            None => TextChange::new(None, after),
            Some(applied) if declared.value.was_applied_as(applied) => TextChange::new(None, after),
            Some(applied) => {
                let file = self.folder.join(format!("{}.{applied}", field_name(&entry.id, &change.key)));
                match std::fs::read_to_string(file) {
                    Ok(before) => TextChange::new(Some(&before), after),
                    Err(_) => TextChange::whole(after),
                }
            }
        }
    }

    /// Stores what the manifests declare, and removes the texts that no server has any more.
    pub fn update(&self, plan: &Plan) {
        if let Err(error) = self.try_update(plan) {
            tracing::debug!(folder = %self.folder.display(), %error, "the cloud-init data could not be cached, so a later plan may not show it as a diff");
        }
    }

    fn try_update(&self, plan: &Plan) -> io::Result<()> {
        let mut texts = HashMap::new();
        for resource in self.loaded.desired.resources().iter().filter(|resource| resource.guest.is_some()) {
            let id = resource.id.text();
            let Some(redactions) = self.loaded.redactions.get(&id) else { continue };
            for field in resource.fields.iter().filter(|field| is_comparable_secret(&field.value)) {
                if let Some(text) = redactions.get(&*field.key).and_then(|redacted| redacted.text.as_ref()) {
                    texts.insert(format!("{}.{}", field_name(&id, &field.key), field.value.fingerprint()), text);
                }
            }
        }
        // A guest that is not known to be in sync may still have an earlier text.
        let in_sync: HashSet<&String> =
            plan.entries.iter().filter(|entry| entry.state == State::InSync).map(|entry| &entry.id).collect();
        let unsettled: HashSet<String> = (self.loaded.redactions.iter().filter(|(id, _)| !in_sync.contains(id)))
            .flat_map(|(id, fields)| fields.keys().map(move |key| field_name(id, key)))
            .collect();
        for file in std::fs::read_dir(&self.folder).into_iter().flatten() {
            let name = file?.file_name().to_string_lossy().into_owned();
            let is_declared = texts.remove(&name).is_some();
            if !is_declared && !name.split_once('.').is_some_and(|(field, _)| unsettled.contains(field)) {
                std::fs::remove_file(self.folder.join(name))?;
            }
        }
        for (name, text) in texts {
            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(text.as_bytes())?;
            file.persist(self.folder.join(name))?;
        }
        Ok(())
    }
}

/// A secret that could not be read has no fingerprint, and counts as applied whatever a mark says.
fn is_comparable_secret(value: &Value) -> bool {
    matches!(value, Value::Secret(_)) && !value.was_applied_as(Fingerprint::of("no such text"))
}
