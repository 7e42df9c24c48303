//! Spares the server from rectifying a new zone after each of the many requests that fill it.
//!
//! Rectifying goes over the whole zone, so a fill would otherwise cost the square of its size. A note in the zone's
//! metadata stands for as long as rectifying may be off, so that whoever comes next turns it on again.

use super::api::{Metadata, ZoneBody};
use super::client::{PowerDns, zone_stamp};
use super::inventory::ZoneRef;
use super::marks::BEING_FILLED;
use crate::base::value::Domain;
use crate::net::Error;
use reqwest::Method;
use serde_json::json;

/// With fewer, the pause saves too little to be worth the setting that it leaves behind.
pub const MIN_REQUESTS: usize = 3;

/// An unrectified zone denies names that merely lead to others, and a signed one cannot prove a denial. Neither matters
/// in an unsigned zone that serves nothing yet.
pub fn may_pause(zone: &Domain, body: &ZoneBody) -> bool {
    let holds_zone_up = |name: &str, rtype: &str| Domain::from_server(name) == *zone && ["SOA", "NS"].contains(&rtype);
    !body.dnssec && body.rrsets.iter().all(|rrset| holds_zone_up(&rrset.name, &rrset.rtype))
}

pub fn is_paused(metadata: &[Metadata]) -> bool {
    metadata.iter().any(|entry| entry.kind == BEING_FILLED)
}

impl PowerDns {
    /// Does nothing, and says so, unless the zone is the project's and the server is known to rectify it.
    pub(super) async fn pause_rectifying(&self, zone: &ZoneRef, project: &str) -> Result<bool, Error> {
        let metadata = self.api.metadata(&zone.id).await?;
        let is_on = match metadata.iter().find(|entry| entry.kind == "API-RECTIFY") {
            Some(entry) => entry.metadata == ["1"],
            None => self.api.setting("default-api-rectify").await?.as_deref() == Some("yes"),
        };
        if !is_on || zone_stamp(&metadata, &zone.name).mark().is_none_or(|mark| mark.project != project) {
            return Ok(false);
        }
        self.set_metadata(zone, BEING_FILLED, Some("1".into())).await?;
        match self.set_rectifying(zone, false).await {
            // A proxy may allow records and metadata, but not a zone's settings.
            Err(Error::Rejected(_)) => self.set_metadata(zone, BEING_FILLED, None).await.map(|()| false),
            result => result.map(|()| true),
        }
    }

    pub(super) async fn set_rectifying(&self, zone: &ZoneRef, is_on: bool) -> Result<(), Error> {
        self.api.write(Method::PUT, &["zones", &zone.id], Some(json!({"api_rectify": is_on}).to_string())).await
    }

    /// After a fill that was broken off.
    pub(super) async fn resume_rectifying(&self, zone: &ZoneRef) -> Result<(), Error> {
        self.set_rectifying(zone, true).await?;
        self.api.write(Method::PUT, &["zones", &zone.id, "rectify"], None).await?;
        self.set_metadata(zone, BEING_FILLED, None).await
    }
}
