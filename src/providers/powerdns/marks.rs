//! Where marks live in PowerDNS.
//!
//! A zone's mark is in its metadata, which every backend has and no transfer overwrites. The call that creates a zone
//! cannot carry metadata, so it sets `account` instead. A record set's mark is a comment or, on a backend without
//! comments, a disabled TXT record that is written in the same transaction and never served.

use crate::base::mark::{Fingerprint, PREFIX};
use crate::base::value::Domain;
use schemars::JsonSchema;
use serde::Deserialize;
use sha2::{Digest, Sha256};

pub const ZONE_MARK: &str = "X-TRUEUP-MARK";
/// Set on a zone that holds marks as records, since those cannot be searched for.
pub const HOLDS_MARK_RECORDS: &str = "X-TRUEUP-RECORDS";
/// Version 0.1.0 set this on a zone while the server may have been told not to rectify it.
pub const BEING_FILLED: &str = "X-TRUEUP-FILLING";
/// The DS records of the keys that a zone with `dnssec` was last seen to be signed with.
pub const KNOWN_KEYS: &str = "X-TRUEUP-KEYS";
/// See [`super::parent`].
pub const DS_IN_PARENT: &str = "X-TRUEUP-DS";
/// See [`super::catch_up`].
pub const ASKED_FOR_TRANSFER: &str = "X-TRUEUP-ASKED";
pub const ACCOUNT_PREFIX: &str = "trueup:";
pub const COMMENT_ACCOUNT: &str = "trueup";
const MARK_LABEL: &str = "_trueup";

/// Noted on records in zones that the project does not own. Only those need to be searched for.
pub const SHARED_ZONE_NOTE: (&str, &str) = ("zone", "shared");

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum MarkStore {
    #[default]
    Comments,
    Records,
}

/// Fits the 40 characters that some backends allow.
pub fn account(project: &str, zone: &Domain) -> String {
    format!("{ACCOUNT_PREFIX}{}{}", Fingerprint::of(project), Fingerprint::of(zone.as_str()))
}

/// `?` stands for the spaces, since PowerDNS does not read `+` in a query as one.
pub fn shared_zone_search(project: &str) -> String {
    format!("{PREFIX}*?{project}?*{}={}*", SHARED_ZONE_NOTE.0, SHARED_ZONE_NOTE.1)
}

/// The name of the TXT record that holds a record set's mark. Its text is `NAME TYPE MARK`.
pub fn mark_record_name(zone: &Domain, name: &Domain, rtype: &str) -> String {
    format!("{}.{MARK_LABEL}.{zone}.", hex::encode(&Sha256::digest(format!("{name} {rtype}"))[..10]))
}

pub fn is_mark_record(zone: &Domain, name: &Domain) -> bool {
    name.relative_to(zone).and_then(|relative| relative.split_once('.')).is_some_and(|(_, parent)| parent == MARK_LABEL)
}
