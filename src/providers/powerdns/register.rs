//! A project's register in a zone's metadata.
//!
//! PowerDNS replaces the values of a kind by deleting them and inserting the new ones, with no transaction around
//! that. So a register has two kinds, its slots. A write fills the one that is not in use and then clears the other,
//! and a reader takes the later of those that are whole.

use super::WRITE_LANE;
use super::api::{Failure, Metadata, ZoneHead};
use super::client::PowerDns;
use crate::base::document::Problem;
use crate::net::Error;
use crate::plan::register::{Reading, Register, RegisterSight, RegisterWrite};
use crate::plan::{Desired, Kind};
use sha2::{Digest, Sha256};
use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// MySQL holds 65,535 bytes in a value, and cuts or refuses the rest.
const PIECE_BYTES: usize = 60_000;
/// No call says what a key may write. A refusal is believed for this long, and then the write is tried again.
const REFUSAL_LASTS: Duration = Duration::from_secs(10 * 60);

/// The kinds of a project's two slots. They fit the 32 characters that the SQL backends allow.
fn slot_kinds(project: &str) -> [String; 2] {
    let owner = hex::encode_upper(&Sha256::digest(project)[..6]);
    ["A", "B"].map(|slot| format!("X-TRUEUP-REGISTER-{owner}-{slot}"))
}

/// Each piece is `NUMBER/COUNT:TEXT`, since the values of a kind come back in any order.
fn cut(text: &str) -> Vec<String> {
    let pieces = text.as_bytes().chunks(PIECE_BYTES);
    let count = pieces.len();
    (1..).zip(pieces).map(|(number, piece)| format!("{number}/{count}:{}", String::from_utf8_lossy(piece))).collect()
}

/// `None` unless every piece is there exactly once.
fn join(pieces: &[String]) -> Option<String> {
    let mut text = String::new();
    for number in 1..=pieces.len() {
        let label = format!("{number}/{}:", pieces.len());
        text.push_str(pieces.iter().find_map(|piece| piece.strip_prefix(&label))?);
    }
    Some(text)
}

struct Stored {
    reading: Reading,
    /// The kind that the next write fills.
    spare: String,
    /// The kind that the reading came from.
    in_use: Option<String>,
}

fn find(metadata: &[Metadata], project: &str, zone: &str) -> Stored {
    let kinds = slot_kinds(project);
    let mut whole = Vec::new();
    let mut partial = None;
    for (slot, kind) in kinds.iter().enumerate() {
        let Some(entry) = metadata.iter().find(|entry| entry.kind == *kind && !entry.metadata.is_empty()) else {
            continue;
        };
        let place = format!("the metadata {kind} of the zone {zone}");
        match join(&entry.metadata) {
            Some(text) => whole.push((slot, Reading::of(&text, &place))),
            None => partial = Some(place),
        }
    }
    // One that is whole and cannot be understood may be the later one, so it counts as that.
    let latest = whole.into_iter().max_by_key(|(_, reading)| reading.register().map_or(u64::MAX, |it| it.serial));
    if let Some((slot, reading)) = latest {
        return Stored { reading, spare: kinds[1 - slot].clone(), in_use: Some(kinds[slot].clone()) };
    }
    let reading = match partial {
        Some(place) => Reading::Unknown(
            Problem::new(format!("a part of the register in {place} is missing"))
                .hint("restore it, or delete that metadata so that trueup makes a new register from the marks"),
        ),
        None => Reading::NotMade,
    };
    Stored { reading, spare: kinds[0].clone(), in_use: None }
}

/// Whether the project's register in this zone tells of any record.
pub(super) fn tells_of_records(desired: &Desired, metadata: &[Metadata], zone: &str) -> bool {
    let has_records = |register: &Register| !register.records_of(super::Record::NAME).is_empty();
    desired
        .project_names()
        .any(|project| find(metadata, project, zone).reading.register().is_some_and(|it| has_records(it)))
}

fn holds_nothing(register: &Register) -> bool {
    *register == Register { id: register.id.clone(), serial: register.serial, ..Register::default() }
}

fn no_right(zone: &str) -> Problem {
    Problem::new(format!("the API key may not keep the register in the metadata of the zone {zone}"))
        .hint("allow it GET, PUT and DELETE on the zone's `metadata`, in the proxy in front of PowerDNS")
}

/// The zones in which a write to the register was refused, and when.
#[derive(Default)]
pub struct Refusals(Mutex<HashMap<String, Instant>>);

impl Refusals {
    fn note(&self, zone: &str) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(zone.to_owned(), Instant::now());
    }

    fn is_recent(&self, zone: &str) -> bool {
        let refusals = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        refusals.get(zone).is_some_and(|at| at.elapsed() < REFUSAL_LASTS)
    }
}

impl PowerDns {
    /// What a reading of a zone's metadata says of the project's register there.
    pub(super) fn register_sight(
        &self,
        desired: &Desired,
        zone: &str,
        metadata: &Result<Vec<Metadata>, Failure>,
    ) -> RegisterSight {
        let read = |project: &str| match metadata {
            Ok(metadata) => find(metadata, project, zone).reading,
            Err(failure) if failure.is_forbidden() => Reading::Forbidden,
            Err(failure) => Reading::Unknown(Problem::new(format!(
                "the register in the zone {zone} could not be read: {}",
                failure.error
            ))),
        };
        let own = read(&desired.project);
        let is_read_only = matches!(own, Reading::Forbidden) || self.refused_registers.is_recent(zone);
        RegisterSight {
            former: desired.former_projects.iter().map(|name| (name.clone(), read(name))).collect(),
            read_only: is_read_only.then(|| no_right(zone)),
            lanes: vec![WRITE_LANE.to_owned()],
            ..RegisterSight::new(own)
        }
    }

    pub(super) async fn write_register(&self, write: &RegisterWrite) -> Result<(), Error> {
        let zone = &write.scope;
        let Some(ZoneHead { id, .. }) = self.api.zone_head(zone).await? else {
            return Err(Error::Conflict("the zone is gone".into()));
        };
        let stored = find(&self.api.metadata(&id).await?, &write.project, zone);
        let text = write.text(&stored.reading)?;
        // The project has left the zone, and there is nothing to remember.
        if let Some(in_use) = &stored.in_use
            && Reading::of(&text, zone).register().is_some_and(|register| holds_nothing(register))
        {
            // In this order, no earlier copy is ever the only one.
            self.api.set_metadata(&id, &stored.spare, &[]).await?;
            return Ok(self.api.set_metadata(&id, in_use, &[]).await?);
        }
        if let Err(failure) = self.api.set_metadata(&id, &stored.spare, &cut(&text)).await {
            if failure.is_forbidden() {
                self.refused_registers.note(zone);
                // The next look finds the register read-only, and the plan goes on without it.
                return Err(Error::Conflict(no_right(zone).message));
            }
            return Err(failure.error);
        }
        if let Some(earlier) = &stored.in_use
            && let Err(failure) = self.api.set_metadata(&id, earlier, &[]).await
        {
            // The write has taken effect. Readers pass the earlier copy over, and the next write replaces it.
            tracing::debug!(zone, error = %failure.error, "the earlier copy of the register could not be deleted");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::register::Packing;
    use serde_json::json;

    fn packed(serial: u64, version: u32) -> Vec<String> {
        cut(&Packing { name: "trueup-register", version }.pack(&json!({"serial": serial})))
    }

    fn found(slots: [Vec<String>; 2]) -> Stored {
        let entries = slot_kinds("lab").into_iter().zip(slots).map(|(kind, metadata)| Metadata { kind, metadata });
        find(&entries.collect::<Vec<_>>(), "lab", "lab.test")
    }

    #[test]
    fn a_long_text_fits_every_backend_and_reads_back_in_any_order() {
        let text: String = (0..crate::plan::register::MAX_REGISTER_BYTES).map(|_| fastrand::alphanumeric()).collect();
        let mut pieces = cut(&text);
        assert!(pieces.iter().all(|piece| piece.len() < 64_000));
        pieces.reverse();
        assert_eq!(join(&pieces), Some(text));
        pieces.remove(2);
        assert_eq!(join(&pieces), None);
        assert!(slot_kinds(&"long".repeat(15)).iter().all(|kind| kind.len() <= 32));
    }

    #[test]
    fn a_write_that_broke_off_anywhere_leaves_one_register() {
        let [a, b] = slot_kinds("lab");
        let half = vec!["1/2:trueup-register:v1:eJw".to_owned()];
        let cases = [
            ([packed(1, 1), Vec::new()], 1, &b),
            ([packed(1, 1), half.clone()], 1, &b),
            ([packed(1, 1), packed(2, 1)], 2, &a),
            ([packed(3, 1), packed(2, 1)], 3, &b),
            ([half, packed(2, 1)], 2, &a),
        ];
        for (slots, serial, spare) in cases {
            let stored = found(slots);
            assert_eq!(stored.reading.register().map(|register| register.serial), Some(serial));
            assert_eq!(stored.spare, *spare);
        }
    }

    #[test]
    fn what_cannot_be_understood_is_unknown_and_not_absent() {
        assert!(matches!(found([Vec::new(), Vec::new()]).reading, Reading::NotMade));
        assert!(matches!(found([vec!["2/2:abc".into()], Vec::new()]).reading, Reading::Unknown(_)));
        assert!(matches!(found([packed(1, 1), packed(2, 99)]).reading, Reading::Unknown(_)));
    }
}
