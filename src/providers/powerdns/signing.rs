//! A zone's DNSSEC keys, held against those that it was last seen with.
//!
//! The parent zone's DS record names a key. If the zone stops signing with that key, validating resolvers reject the
//! whole zone, and a new key does not mend that. So the DS records of the keys are noted in the zone's metadata.

use super::api::{Api, Metadata, values_of};
use super::marks::KNOWN_KEYS;
use crate::base::document::Problem;
use crate::base::value::Domain;
use crate::net::Error;
use serde::Deserialize;
use std::collections::BTreeSet;

/// The digest type of the DS records that are noted.
const SHA_256: &str = "2";

/// Noted in place of the DS records where a signed zone was deleted by hand, and has been made again with a new key.
pub const LOST_WITH_ZONE: &str = "lost";

/// From the list of a zone's keys, which has no private parts.
#[derive(Deserialize)]
struct Cryptokey {
    active: bool,
    published: Option<bool>,
    /// Only a key that signs the zone's keys has any.
    #[serde(default)]
    ds: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Signing {
    /// Whether the server signs the zone with any key.
    pub is_signed: bool,
    /// The DS records that would validate the zone now. `None` if the keys were not read.
    serving: Option<BTreeSet<String>>,
    noted: BTreeSet<String>,
}

impl Api {
    /// The keys are read only if `is_managed`, since that takes a request.
    pub async fn signing(
        &self,
        id: &str,
        metadata: &[Metadata],
        is_signed: bool,
        is_managed: bool,
    ) -> Result<Signing, Error> {
        let noted: BTreeSet<String> = values_of(metadata, KNOWN_KEYS).map(String::from).collect();
        let mut signing = Signing { is_signed, serving: (!is_signed).then(BTreeSet::new), noted };
        if !is_managed || !is_signed && signing.noted.is_empty() {
            return Ok(signing);
        }
        let keys: Vec<Cryptokey> = match self.get(&["zones", id, "cryptokeys"], &[]).await {
            Ok(keys) => keys,
            // Proxies in front of the API often hide the keys.
            Err(Error::Rejected(_) | Error::Conflict(_)) => return Ok(signing),
            Err(error) => return Err(error),
        };
        // The zone's own flag comes from a cache, which is up to 30 seconds behind `pdnsutil`. It stands only for a
        // zone that was signed elsewhere, and so never had keys here.
        if !keys.is_empty() || !signing.noted.is_empty() {
            signing.is_signed = keys.iter().any(|key| key.active);
        }
        signing.serving = Some(serving(keys));
        Ok(signing)
    }
}

fn serving(keys: Vec<Cryptokey>) -> BTreeSet<String> {
    let in_use = keys.into_iter().filter(|key| key.active && key.published != Some(false));
    in_use.flat_map(|key| key.ds).filter(|ds| ds.split(' ').nth(2) == Some(SHA_256)).collect()
}

fn tags(records: &BTreeSet<String>) -> String {
    records.iter().filter_map(|ds| ds.split(' ').next()).collect::<Vec<_>>().join(", ")
}

impl Signing {
    /// Whether none of the noted keys signs the zone any more. In a rollover the old and the new overlap.
    pub fn has_lost_keys(&self) -> bool {
        !self.noted.is_empty() && self.serving.as_ref().is_some_and(|serving| serving.is_disjoint(&self.noted))
    }

    /// Those that would validate the zone now, if its keys could be read.
    pub fn ds_records(&self) -> Option<&BTreeSet<String>> {
        self.serving.as_ref()
    }

    /// What a signed zone has in place of the keys that it lost.
    pub fn substitute(&self) -> String {
        match &self.serving {
            Some(serving) if !serving.is_empty() => format!("signed with another key ({})", tags(serving)),
            _ => "signed with no published key".to_owned(),
        }
    }

    /// What the note has to become, if it has to change. `is_declared` if the manifests ask for the keys or left them.
    pub fn new_note(&self, is_declared: bool) -> Option<Vec<String>> {
        if !is_declared {
            return (!self.noted.is_empty()).then(Vec::new);
        }
        let serving = self.serving.as_ref()?;
        if self.has_lost_keys() || *serving == self.noted {
            return None;
        }
        Some(serving.iter().cloned().collect())
    }

    /// Why no key is made in place of those that are lost.
    pub fn loss(&self, zone: &Domain) -> Problem {
        let key = if self.noted.contains(LOST_WITH_ZONE) {
            "the key that it had before it was deleted".to_owned()
        } else if self.noted.is_empty() {
            "its key".to_owned()
        } else {
            format!("the key {}", tags(&self.noted))
        };
        if self.is_signed {
            return Problem::new(format!(
                "the zone is no longer signed with {key}, so the DS record in its parent may be wrong"
            ))
            .hint(format!(
                "bring that key back; or give the parent the DS record from `pdnsutil export-zone-ds {zone}`, \
                 and then accept the new key with `pdnsutil set-meta {zone} {KNOWN_KEYS}`"
            ));
        }
        Problem::new(format!(
            "the zone is no longer signed with {key}, which was removed or deactivated, and a new key would not match \
             the DS record in its parent"
        ))
        .hint(
            "activate that key, or import it from a backup; or, for a new key, remove the DS record from the parent, \
             take `dnssec` out of the manifest, apply, and put it back",
        )
    }
}
