//! The `lifecycle` key that every resource takes.

use crate::base::document::{OneOrMany, Problem, Scalar, scalar};
use crate::base::value::Name;
use crate::plan::ResourceId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct Lifecycle {
    /// Keys of the spec, such as `memory` or `disks.scsi0.size`, that are set at creation and left alone afterwards.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignore: Vec<String>,
    /// Take over an existing object that has no ownership mark, rather than report a conflict. `true` does that once; if another object takes its place, the plan prints the number that allows it again.
    pub adopt: Option<Adopt>,
    /// The resource's former name. Its object is kept and marked anew.
    #[serde(default, skip_serializing_if = "OneOrMany::is_empty")]
    pub renamed_from: OneOrMany<Name>,
    /// Resources, as `Kind/name`, that must be in place before this one is created or changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<Reference>,
}

impl Lifecycle {
    pub fn adopts(&self) -> bool {
        self.adoption().is_some()
    }

    /// Which adoption under this name is allowed, counted from 1.
    pub fn adoption(&self) -> Option<u32> {
        match self.adopt? {
            Adopt::Flag(false) | Adopt::Number(0) => None,
            Adopt::Flag(true) => Some(1),
            Adopt::Number(number) => Some(number),
        }
    }

    /// Each former name, which may have been written with its kind.
    pub fn former_ids(&self, kind: &'static str) -> impl Iterator<Item = ResourceId> {
        let prefix = format!("{}/", kind.to_ascii_lowercase());
        self.renamed_from
            .0
            .iter()
            .map(move |name| ResourceId { kind, name: name.as_str().trim_start_matches(&prefix).to_owned() })
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(untagged)]
pub enum Adopt {
    Flag(bool),
    Number(u32),
}

/// By hand, since a derived `anyOf` would give no useful message for a wrong value.
impl JsonSchema for Adopt {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Adopt".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": ["boolean", "integer"], "minimum": 0, "maximum": 1_000_000})
    }
}

/// `Kind/name`. Its kind is checked once the whole manifest has been read.
#[derive(Clone, Debug)]
pub struct Reference {
    pub kind: String,
    pub name: Name,
}

impl Scalar for Reference {
    const FORMAT: &'static str = "reference";

    fn parse(text: &str) -> Result<Self, Problem> {
        let invalid = |hint: String| Problem::new(format!("`{text}` is not a reference")).hint(hint);
        let (written, name) = text
            .trim()
            .split_once('/')
            .ok_or_else(|| invalid(format!("write the kind too, as in `ProxmoxVM/{text}`")))?;
        Ok(Self { kind: written.to_owned(), name: Name::parse(name)? })
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

scalar!(Reference);
