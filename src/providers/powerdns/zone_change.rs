//! Changes to a zone itself: its mark, its settings and its apex.

use super::api::{RrSet, ZoneBody, ZoneHead};
use super::client::PowerDns;
use super::dialect::Dialect;
use super::inventory::ZoneRef;
use super::survey::zone_stamp;
use super::{DEFAULT_TTL, marks, rectify};
use crate::base::mark::{Mark, Stamp};
use crate::base::value::Domain;
use crate::net::Error;
use reqwest::Method;
use serde_json::{Value, json};

pub enum ZoneChange {
    Mark {
        mark: Option<Mark>,
        /// Set along with the mark, so that the zone shows in the list as worth reading.
        account: Option<String>,
        /// See [`marks::KNOWN_KEYS`].
        known_keys: Option<Vec<String>>,
    },
    Settings(Value),
    /// With no values, removes the kind.
    Metadata(&'static str, Vec<String>),
    /// Asks a secondary for a transfer, and notes that with this text.
    Retrieve(String),
    /// What is `None` stays as the last look before the write finds it.
    Nameservers {
        names: Option<Vec<String>>,
        ttl: Option<u32>,
    },
    /// In the order of [`super::zone::SOA_KEYS`]. The serial stays the server's.
    Soa(Box<[SoaField; 7]>),
    Delete,
}

pub enum SoaField {
    Set(String),
    /// As the last look before the write finds it. `otherwise` is for a zone that has lost its SOA record.
    Keep {
        otherwise: String,
    },
}

impl SoaField {
    fn value<'a>(&'a self, found: Option<&'a str>) -> &'a str {
        match self {
            Self::Set(value) => value,
            Self::Keep { otherwise } => found.unwrap_or(otherwise),
        }
    }
}

/// The time to live and the content of the record that replaces `found`.
fn new_soa(fields: &[SoaField; 7], found: Option<&RrSet>) -> (u32, String) {
    let [primary, contact, refresh, retry, expire, minimum, ttl] = fields;
    let serial = &SoaField::Keep { otherwise: "0".into() };
    let mut words = found.iter().flat_map(|soa| soa.records.first()).flat_map(|record| record.content.split(' '));
    let content = [primary, contact, serial, refresh, retry, expire, minimum].map(|field| field.value(words.next()));
    let found_ttl = found.map(|soa| soa.ttl.to_string());
    (ttl.value(found_ttl.as_deref()).parse().unwrap_or(DEFAULT_TTL.0), content.join(" "))
}

impl PowerDns {
    async fn read_apex(&self, zone: &ZoneRef, rtype: &str) -> Result<Option<RrSet>, Error> {
        let body: ZoneBody = self.api.get(&["zones", &zone.id], &[]).await?;
        let mut of_type = body.rrsets.into_iter().filter(|rrset| rrset.rtype == rtype && !rrset.records.is_empty());
        Ok(of_type.find(|rrset| Domain::from_server(&rrset.name) == zone.name))
    }

    pub(super) async fn change_zone(
        &self,
        zone: &ZoneRef,
        expected: Option<&Mark>,
        change: &ZoneChange,
    ) -> Result<(), Error> {
        let path = ["zones", zone.id.as_str()];
        let metadata = self.api.metadata(&zone.id).await?;
        let is_as_seen = match (zone_stamp(&metadata, &zone.name), expected) {
            (Stamp::Marked(found), Some(expected)) => found == *expected,
            (Stamp::Unmarked, Some(expected)) if expected.creating => {
                let head: ZoneHead = self.api.get(&path, &[("rrsets", "false")]).await?;
                head.account == Some(marks::account(&expected.project, &zone.name))
            }
            (found, expected) => found == Stamp::Unmarked && expected.is_none(),
        };
        if !is_as_seen {
            return Err(Error::Conflict("the zone's ownership mark changed meanwhile".into()));
        }
        if rectify::is_paused(&metadata) && !matches!(change, ZoneChange::Delete) {
            self.resume_rectifying(zone).await?;
        }
        let put = async |settings: &Value| self.api.write(Method::PUT, &path, Some(settings.to_string())).await;
        let replace_apex = async |rtype: &str, ttl: u32, contents: &[String]| {
            let records: Vec<_> = contents.iter().map(|content| json!({"content": content})).collect();
            let rrset = json!({"name": zone.name.absolute(), "type": rtype, "ttl": ttl, "changetype": "REPLACE", "records": records});
            self.api.write(Method::PATCH, &path, Some(json!({"rrsets": [rrset]}).to_string())).await
        };
        match change {
            ZoneChange::Mark { mark, account, known_keys } => {
                if let Some(known_keys) = known_keys {
                    self.api.set_metadata(&zone.id, marks::KNOWN_KEYS, known_keys).await?;
                }
                // An account alone passes for a zone being created, so it comes after the mark and goes before it.
                if let Some(mark) = mark {
                    self.set_metadata(zone, marks::ZONE_MARK, Some(mark.to_string())).await?;
                }
                if let Some(account) = account {
                    put(&json!({"account": account})).await?;
                }
                if mark.is_none() { self.set_metadata(zone, marks::ZONE_MARK, None).await } else { Ok(()) }
            }
            ZoneChange::Settings(settings) => put(settings).await,
            ZoneChange::Metadata(kind, values) => Ok(self.api.set_metadata(&zone.id, kind, values).await?),
            ZoneChange::Retrieve(note) => {
                self.api.write(Method::PUT, &["zones", &zone.id, "axfr-retrieve"], None).await?;
                self.set_metadata(zone, marks::ASKED_FOR_TRANSFER, Some(note.clone())).await
            }
            ZoneChange::Nameservers { names, ttl } => {
                let found = self.read_apex(zone, "NS").await?;
                let ttl = ttl.or(found.as_ref().map(|found| found.ttl)).unwrap_or(DEFAULT_TTL.0);
                let kept = || found.into_iter().flat_map(|found| found.records).map(|record| record.content).collect();
                replace_apex("NS", ttl, &names.clone().unwrap_or_else(kept)).await
            }
            ZoneChange::Soa(fields) => {
                let (ttl, mut content) = new_soa(fields, self.read_apex(zone, "SOA").await?.as_ref());
                Dialect::new(self, zone).respell("SOA", &mut content).await?;
                replace_apex("SOA", ttl, &[content]).await
            }
            ZoneChange::Delete => self.api.write(Method::DELETE, &path, None).await,
        }
    }
}
