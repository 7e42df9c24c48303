//! What a register holds. This is a stored format: `docs/ownership.md` describes it.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Register {
    /// Raised by every write.
    pub serial: u64,
}

/// What tells an object from others that have had its id, and from earlier copies of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Traces {
    /// What no other object has, and what a backup of this one keeps, such as a UUID. Keep it short: a fingerprint
    /// will do. Without one, an object that has lost its mark cannot be proved to be the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<String>,
    /// When the server last restored it or rolled it back, in seconds by the server's clock, if the server tells.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restored_at: Option<i64>,
    /// What its kind needs to know once it has vanished, such as where its disks lay.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub facts: BTreeMap<String, String>,
}
