//! Declared and observed values in one normal form, so that comparing them is all the same.

use super::WriteOnly;
use crate::base::document::Span;
use crate::base::mark::{Fingerprint, Mark};
use crate::base::{clear_secrets, private_keys};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    /// The text is what a plan shows and what the mark fingerprints.
    Text(String),
    /// Sorted, with no repeats.
    Set(Vec<String>),
    /// A device or feature that is there, or a write-only value that is set.
    Present,
    /// A device or feature that is declared not to be there.
    Absent,
    /// A write-only value, which may or may not hold a secret.
    Secret(Arc<WriteOnly>),
}

impl Value {
    pub fn text(value: impl ToString) -> Self {
        Self::Text(value.to_string())
    }

    pub fn set<T: ToString>(items: impl IntoIterator<Item = T>) -> Self {
        let mut items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
        items.sort();
        items.dedup();
        Self::Set(items)
    }

    pub fn fingerprint(&self) -> Fingerprint {
        match self {
            Self::Text(text) => Fingerprint::of(text),
            Self::Set(items) if items.len() == 1 => Fingerprint::of(&items[0]),
            Self::Set(items) => Fingerprint::of(items.join("\0")),
            Self::Secret(value) => value.fingerprint(),
            Self::Present | Self::Absent => Fingerprint::of(""),
        }
    }

    /// Whether someone may have typed a password or a private key into it. Such a value must not be copied into Git.
    pub fn may_hold_secret(&self, key: &str) -> bool {
        match self {
            Self::Text(text) if is_free_text(key) && clear_secrets::may_be_in_notes(text) => true,
            Self::Text(text) => Shown::of_field(key, self) != Some(Shown::Text(text.clone())),
            Self::Set(items) => Shown::of(self) != Some(Shown::Set(items.clone())),
            Self::Present | Self::Absent | Self::Secret(_) => false,
        }
    }

    /// Whether the mark says that this very value was applied to the key.
    pub fn is_applied_in(&self, mark: &Mark, key: &str) -> bool {
        matches!(mark.keys.get(key), Some(Some(applied)) if self.was_applied_as(*applied))
    }

    /// Whether a mark with this fingerprint says that this very value was applied. A secret that cannot be compared
    /// passes.
    pub fn was_applied_as(&self, applied: Fingerprint) -> bool {
        match self {
            Self::Secret(value) => !value.differs_from(applied),
            _ => self.fingerprint() == applied,
        }
    }
}

/// A value as reports have it, with nothing secret in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Shown {
    Text(String),
    Set(Vec<String>),
    /// A device that is there, or a secret that is set.
    Present(bool),
}

impl Shown {
    pub fn of(value: &Value) -> Option<Self> {
        match value {
            Value::Text(text) => Some(Self::Text(private_keys::starred_out(text).into_owned())),
            Value::Set(items) => {
                Some(Self::Set(items.iter().map(|item| private_keys::starred_out(item).into_owned()).collect()))
            }
            Value::Present | Value::Secret(_) => Some(Self::Present(true)),
            Value::Absent => None,
        }
    }

    /// Some fields take free text, into which people type credentials.
    pub fn of_field(key: &str, value: &Value) -> Option<Self> {
        let Value::Text(text) = value else { return Self::of(value) };
        let shown = if key == "url" {
            clear_secrets::with_query_masked(text)
        } else if is_free_text(key) {
            let text = private_keys::starred_out(text);
            clear_secrets::masked(&text, &clear_secrets::in_text(&text))
        } else if key == "firstBoot" {
            text.clone()
        } else {
            return Self::of(value);
        };
        Some(Self::Text(shown))
    }
}

fn is_free_text(key: &str) -> bool {
    is_within(key, "description") || is_within(key, "options")
}

#[derive(Clone, Debug)]
pub struct Field {
    /// The path in the spec, such as `disks.scsi0.size`.
    pub key: Cow<'static, str>,
    pub value: Value,
    /// Set at creation and left alone afterwards.
    pub initial: bool,
    /// Worked out from other resources, as by a selector. `capture` must not replace that with its present result.
    pub is_derived: bool,
    pub span: Option<Span>,
}

impl Field {
    pub fn new(key: impl Into<Cow<'static, str>>, value: Value) -> Self {
        Self { key: key.into(), value, initial: false, is_derived: false, span: None }
    }

    pub fn derived(self) -> Self {
        Self { is_derived: true, ..self }
    }

    pub fn initial(self) -> Self {
        Self { initial: true, ..self }
    }
}

/// A resource's fields as they are gathered. `None` is undeclared.
#[derive(Default)]
pub struct Fields(pub Vec<Field>);

impl Fields {
    pub fn add(&mut self, key: impl Into<String>, value: Option<Value>) {
        if let Some(value) = value {
            self.0.push(Field::new(key.into(), value));
        }
    }

    pub fn text(&mut self, key: impl Into<String>, value: Option<impl ToString>) {
        self.add(key, value.map(Value::text));
    }

    /// A list whose order matters. Empty is undeclared.
    pub fn list(&mut self, key: impl Into<String>, items: &[impl ToString]) {
        self.text(
            key,
            (!items.is_empty()).then(|| items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")),
        );
    }
}

/// Whether `key` is `parent` or lies below it.
pub fn is_within(key: &str, parent: &str) -> bool {
    key.strip_prefix(parent).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
