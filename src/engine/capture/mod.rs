//! Turns hand edits into the smallest change to the manifests.
//!
//! It knows no kind. A field's key is its path in the spec, which gives a few plausible edits to the text. Each is
//! tried by loading the result, and the first that declares what was found, and changes nothing else, is kept.

mod candidates;
mod scan;
mod yaml;

use crate::base::document::Faults;
use crate::config::HostConfig;
use crate::manifest::tree::{Overlay, Tree};
use crate::manifest::{Loaded, Loader};
use crate::plan::Shown;
use crate::plan::{
    Action, Address, Cause, Change, Desired, Entry, Ids, Listing, Plan, Resource, State, Trust, Value, is_within,
};
use serde::Serialize;
use std::collections::{BTreeMap, HashSet};

const SUPERSEDED: &str =
    "the drift has been corrected, and the guest keeps the edited value only until its next restart";
const MISSING: &str = "it is missing; restore it or, if it was deleted on purpose, remove it from the manifests";
const DELETED: &str = "it was deleted; if that was on purpose, remove it from the manifests";
const MAY_HOLD_SECRET: &str = "it may hold a password or a key, which must not go into Git; edit the manifest by hand";
const DERIVED: &str = "its value comes from a selector, which a fixed value would replace; edit the manifest by hand";
const COMPUTED: &str =
    "its value comes from an expression, which a fixed value would replace; edit the manifest or its `vars` by hand";
const ABSENT_ON_HOLD: &str = "it is not on its server, and is created when the hold ends; if it was deleted on purpose, remove it from the manifests";

/// One field that was changed outside Git.
pub struct HandEdit {
    resource: String,
    address: Address,
    key: String,
    found: Option<Value>,
    /// Why it cannot be kept, if that is known without trying.
    obstacle: Option<&'static str>,
    /// Set if the whole object is new.
    listing: Option<Listing>,
}

#[derive(Default, Serialize)]
pub struct Patch {
    #[serde(skip)]
    pub files: Vec<ChangedFile>,
    pub kept: Vec<Kept>,
    pub skipped: Vec<Skipped>,
}

pub struct ChangedFile {
    pub path: String,
    pub before: String,
    pub after: String,
}

#[derive(Serialize)]
pub struct Kept {
    pub resource: String,
    pub key: String,
    pub found: Option<Shown>,
}

#[derive(Serialize)]
pub struct Skipped {
    pub resource: String,
    pub key: String,
    pub reason: String,
}

/// Why an object that is not on its server is not simply taken out of the manifests, if that calls for a word.
fn left_absent(entry: &Entry) -> Option<&'static str> {
    let has_drift = entry.changes.iter().any(|change| change.cause == Cause::Drift);
    // A record is an item in its owner's list. Taking out a whole manifest is a person's decision.
    let is_list_item = entry.owner.as_ref().is_some_and(|owner| !entry.id.starts_with(owner));
    match entry.action {
        _ if entry.state == State::Missing => Some(MISSING),
        Action::Create if has_drift && !is_list_item => Some(DELETED),
        Action::Create if entry.on_hold && !has_drift => Some(ABSENT_ON_HOLD),
        _ => None,
    }
}

fn obstacle_to(change: &Change) -> Option<&'static str> {
    if change.written {
        Some(SUPERSEDED)
    } else if change.from.as_ref().is_some_and(|found| found.may_hold_secret(&change.key)) {
        Some(MAY_HOLD_SECRET)
    } else {
        None
    }
}

pub fn hand_edits(plan: &Plan) -> Vec<HandEdit> {
    let mut edits = Vec::new();
    for entry in &plan.entries {
        if let Some(reason) = left_absent(entry) {
            edits.push(HandEdit {
                resource: entry.id.clone(),
                address: entry.address.clone(),
                key: "*".into(),
                found: None,
                obstacle: Some(reason),
                listing: None,
            });
            continue;
        }
        edits.extend(entry.changes.iter().filter(|change| change.cause == Cause::Drift).map(|change| HandEdit {
            resource: entry.id.clone(),
            address: entry.address.clone(),
            key: change.key.clone(),
            found: change.from.clone(),
            obstacle: obstacle_to(change),
            listing: entry.listing.as_deref().cloned(),
        }));
    }
    edits
}

struct Capture<'a> {
    tree: Overlay<'a>,
    config: &'a HostConfig,
    edits: &'a [HandEdit],
    /// The tree as it stands with the edits kept so far.
    loaded: Loaded,
    originals: BTreeMap<String, String>,
}

/// No secret is needed to see what a text declares, so none is read.
fn load(tree: &dyn Tree, config: &HostConfig, ids: &Ids) -> Result<Loaded, Faults> {
    Loader { ids: Some(ids), ..config.loader(Trust::Untrusted) }.load(tree)
}

/// `ids` are those that the edits were found with.
pub fn capture(tree: &dyn Tree, config: &HostConfig, ids: &Ids, edits: &[HandEdit]) -> Result<Patch, Faults> {
    let mut patch = Patch::default();
    let (loaded, originals) = (load(tree, config, ids)?, BTreeMap::new());
    let declared: HashSet<Address> =
        loaded.desired.resources().iter().map(|resource| resource.address.clone()).collect();
    let mut capture = Capture { tree: Overlay::on(tree), config, edits, loaded, originals };
    let mut attempt =
        |edit: &HandEdit| match (edit.obstacle, declared.contains(&edit.address) || edit.listing.is_some()) {
            (Some(reason), _) => Err(reason.to_owned()),
            (_, false) => Err("its value comes from another resource; edit that resource's manifest by hand".into()),
            _ => capture.keep(edit),
        };
    let results: Vec<_> = edits.iter().map(&mut attempt).collect();
    let kept = edits.iter().zip(&results).filter(|(_, result)| result.is_ok());
    let edited: HashSet<_> = kept.map(|(edit, _)| &edit.address).collect();
    for (edit, result) in edits.iter().zip(results) {
        let (resource, key) = (edit.resource.clone(), edit.key.clone());
        // One edit can make room for another, as removing `dhcpRange` does for `dhcp: false`.
        let result = if result.is_err() && edited.contains(&edit.address) { attempt(edit) } else { result };
        match result {
            Ok(()) => patch.kept.push(Kept { resource, key, found: edit.found.as_ref().and_then(Shown::of) }),
            Err(reason) => patch.skipped.push(Skipped { resource, key, reason }),
        }
    }
    for (path, before) in capture.originals {
        patch.files.extend(capture.tree.files.remove(&path).map(|after| ChangedFile { path, before, after }));
    }
    Ok(patch)
}

fn managed<'a>(resource: Option<&'a Resource>, key: &str) -> Option<&'a Value> {
    let field = resource?.fields.iter().find(|field| field.key == key && !field.initial)?;
    Some(&field.value).filter(|value| **value != Value::Absent)
}

impl HandEdit {
    fn is_declared_in(&self, desired: &Desired) -> bool {
        managed(desired.at(&self.address), &self.key) == self.found.as_ref()
    }
}

impl Capture<'_> {
    fn keep(&mut self, edit: &HandEdit) -> Result<(), String> {
        // Removing a device or a record also removes its settings.
        if edit.is_declared_in(&self.loaded.desired) {
            return Ok(());
        }
        let by_hand =
            || "writing it into the manifest would change other values too; edit the manifest by hand".to_owned();
        let declaring = edit.listing.as_ref().map_or(&edit.address, |listing| &listing.container);
        let resource = self.loaded.desired.at(declaring).ok_or_else(by_hand)?;
        if resource.fields.iter().any(|field| field.key == edit.key && field.is_derived) {
            return Err(DERIVED.to_owned());
        }
        let origin = self.loaded.sources.place(resource.origin.ok_or_else(by_hand)?);
        let written_at = resource.fields.iter().find(|field| field.key == edit.key).and_then(|field| field.span);
        if let Some(profile) = resource.origin.and_then(|span| self.loaded.profile_at(span)) {
            return Err(format!("it is listed in Profile/{profile}, which others may share; edit that by hand"));
        }
        let profile = written_at.and_then(|span| self.loaded.profile_at(span)).map(String::from);
        let bytes = self.tree.read(&origin.file).map_err(|problem| format!("{} {problem}", origin.file))?;
        let before = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        let before = before.ok_or_else(|| format!("{} is not UTF-8; save it as UTF-8 first", origin.file))?;
        let text = before.trim_start_matches('\u{feff}');
        if candidates::replaces_expression(resource, text, edit) {
            return Err(COMPUTED.to_owned());
        }
        let mut reason = None;
        let candidates = match &edit.listing {
            Some(listing) => candidates::additions(resource, text, listing),
            None => {
                candidates::candidates(&self.config.builtins.registry.guest_layout, &self.loaded, resource, text, edit)
            }
        };
        for after in candidates {
            self.tree.files.insert(origin.file.clone(), format!("{}{after}", &before[..before.len() - text.len()]));
            match load(&self.tree, self.config, &self.loaded.desired.ids) {
                Ok(loaded) if edit.is_declared_in(&loaded.desired) && self.changes_nothing_else(&loaded.desired) => {
                    self.loaded = loaded;
                    self.originals.entry(origin.file).or_insert(before);
                    return Ok(());
                }
                Ok(_) => {}
                Err(faults) => {
                    reason.get_or_insert_with(|| {
                        format!("the manifest would not be valid with it: {}", crate::base::faults::first(&faults))
                    });
                }
            }
        }
        self.tree.files.insert(origin.file, before);
        let shared = profile.map(|profile| {
            format!("it comes from Profile/{profile}, and there is no place for a value of its own; edit the manifest by hand")
        });
        Err(reason.or(shared).unwrap_or_else(by_hand))
    }

    /// An anchor or a template can carry an edit further than it was meant to go.
    fn changes_nothing_else(&self, after: &Desired) -> bool {
        let before = &*self.loaded.desired;
        let is_meant = |address: &Address, key: &str| {
            self.edits.iter().filter(|edit| edit.address == *address).any(|edit| match &edit.found {
                None => is_within(key, &edit.key) && managed(after.at(address), key).is_none(),
                Some(_) => (edit.key == key || edit.listing.is_some()) && edit.is_declared_in(after),
            })
        };
        before.resources().iter().chain(after.resources()).all(|Resource { address, fields, .. }| {
            let (old, new) = (before.at(address), after.at(address));
            fields
                .iter()
                .all(|field| managed(old, &field.key) == managed(new, &field.key) || is_meant(address, &field.key))
        })
    }
}
