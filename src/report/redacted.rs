//! Changes to write-only fields, as far as they may be shown.

use super::diff;
use super::{Report, ResourceReport};
use crate::manifest::{Loaded, Redacted, is_shown};
use crate::plan::{Basis, Resource, Value, WriteOnly, is_within};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

/// A change to cloud-init data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TextChange {
    /// Lines that start with `+`, `-` or a blank, with secrets masked.
    pub diff: Vec<String>,
    pub has_secrets: bool,
    /// Known only where two revisions are compared.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub changes_secret: bool,
    /// The earlier text could not be had, so `diff` is all of the new one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_whole: bool,
}

impl TextChange {
    /// `None` if nothing of the new value may be shown. Without an earlier text there is no diff.
    pub fn new(before: Option<&str>, after: &Redacted) -> Option<Self> {
        let text = after.text.as_deref()?;
        let diff = before.map(|before| diff::between(before, text)).unwrap_or_default();
        Some(Self { diff, has_secrets: after.secrets.is_some(), ..Self::default() })
    }

    /// Beside the files that are declared, a seed has those that trueup writes itself. They have no redaction, and
    /// hold no secret.
    pub fn without_diff(key: &str, after: Option<&Redacted>) -> Option<Self> {
        match after {
            Some(after) => Self::new(None, after),
            None => is_shown(key).then(Self::default),
        }
    }

    pub fn whole(after: &Redacted) -> Option<Self> {
        Some(Self { is_whole: true, ..Self::new(Some(""), after)? })
    }
}

/// The write-only fields that a pull request writes otherwise than the enforced revision.
#[derive(Default)]
pub struct Rewritten {
    /// By resource and key: what it was, if anything, and what it becomes.
    fields: BTreeMap<(String, String), (Option<Redacted>, Redacted)>,
}

fn is_managed_secret(resource: &Resource, key: &str) -> bool {
    let is_ignored = resource.rules.ignore.iter().any(|ignored| is_within(key, ignored));
    let field = resource.fields.iter().find(|field| field.key == key);
    !is_ignored && field.is_some_and(|field| !field.initial && matches!(field.value, Value::Secret(_)))
}

impl Rewritten {
    pub fn between(before: Option<&Loaded>, after: &Loaded) -> Self {
        let mut fields = BTreeMap::new();
        for resource in after.desired.resources() {
            let id = resource.id.text();
            let Some(redactions) = after.redactions.get(&id) else { continue };
            // By its address, so that a renamed guest is compared with itself.
            let earlier =
                before.and_then(|before| before.redactions.get(&before.desired.at(&resource.address)?.id.text()));
            for (key, now) in redactions.iter().filter(|(key, _)| is_managed_secret(resource, key)) {
                let was = earlier.and_then(|earlier| earlier.get(key));
                if was != Some(now) {
                    fields.insert((id.clone(), key.clone()), (was.cloned(), now.clone()));
                }
            }
        }
        Self { fields }
    }

    /// A pull request's secrets are compared with nothing, and so count as applied. This makes those that it rewrites
    /// differ from every mark, so that the plan has them as changes, with all that they cost.
    pub fn mark_as_changed(&self, proposed: &mut Loaded) {
        let Some(desired) = Arc::get_mut(&mut proposed.desired) else { return };
        for resource in desired.resources_mut() {
            for field in &mut resource.fields {
                if let Value::Secret(value) = &field.value
                    && matches!(value.basis, Basis::Unread)
                    && self.fields.contains_key(&(resource.id.text(), field.key.to_string()))
                {
                    let rewritten = WriteOnly { text: value.text.clone(), basis: Basis::Rewritten, salts: Vec::new() };
                    field.value = Value::Secret(Arc::new(rewritten));
                }
            }
        }
    }

    pub fn show_in(&self, proposed: &Loaded, report: &mut Report) {
        for ResourceReport { id, changes, .. } in &mut report.resources {
            for change in changes.iter_mut().filter(|change| change.secret) {
                let redacted = proposed.redactions.get(id).and_then(|fields| fields.get(&change.key));
                change.text = TextChange::without_diff(&change.key, redacted).map(Box::new);
                let Some((was, now)) = self.fields.get(&(id.clone(), change.key.clone())) else { continue };
                let before = was.as_ref().map_or(Some(""), |was| was.text.as_deref());
                let text = if before.is_some() { TextChange::new(before, now) } else { TextChange::whole(now) };
                let changes_secret = changes_secret(was.as_ref(), now);
                change.text = text.map(|text| Box::new(TextChange { changes_secret, ..text }));
            }
        }
    }

    /// Whether a secret that this resource has is replaced, or one is added to a text that it has.
    pub fn changes_secret_of(&self, resource: &ResourceReport) -> bool {
        let mut rewritten =
            resource.changes.iter().filter_map(|change| self.fields.get(&(resource.id.clone(), change.key.clone())));
        rewritten.any(|(was, now)| changes_secret(was.as_ref(), now))
    }

    pub fn has(&self, resource: &str, key: &str) -> bool {
        self.fields.contains_key(&(resource.to_owned(), key.to_owned()))
    }
}

fn changes_secret(was: Option<&Redacted>, now: &Redacted) -> bool {
    was.is_some_and(|was| was.secrets != now.secrets)
}
