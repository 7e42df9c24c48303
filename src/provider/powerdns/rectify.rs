//! Finishes the filling of a zone that version 0.1.0 broke off.
//!
//! That version turned rectifying off while it filled a new zone, and kept a note in the zone's metadata meanwhile. A
//! zone that is not rectified denies names that merely lead to others.

use super::api::Metadata;
use super::client::PowerDns;
use super::inventory::ZoneRef;
use super::marks::BEING_FILLED;
use crate::provider::Error;
use reqwest::Method;
use serde_json::json;

pub fn is_paused(metadata: &[Metadata]) -> bool {
    metadata.iter().any(|entry| entry.kind == BEING_FILLED)
}

impl PowerDns {
    /// The note goes last, so that the next pass does all of it again after a failure.
    pub(super) async fn resume_rectifying(&self, zone: &ZoneRef) -> Result<(), Error> {
        self.api.write(Method::PUT, &["zones", &zone.id], Some(json!({"api_rectify": true}).to_string())).await?;
        self.api.write(Method::PUT, &["zones", &zone.id, "rectify"], None).await?;
        self.set_metadata(zone, BEING_FILLED, None).await
    }
}
