//! Whether a secondary zone has what its primary has.
//!
//! A secondary that is behind is asked for a transfer, once for each serial and each change to the settings. A note in its
//! metadata says since when, so that every process turns the wait into a failure at the same moment.

use super::TsigKey;
use super::api::{Metadata, values_of};
use super::inventory::LiveZone;
use super::marks::ASKED_FOR_TRANSFER;
use super::zone::{Zone, ZoneSpec, step};
use super::zone_change::ZoneChange;
use crate::base::document::Problem;
use crate::base::mark::Fingerprint;
use crate::plan::{Address, Observation, Outlook, Upkeep};
use chrono::DateTime;
use std::time::Duration;

const PATIENCE_SECONDS: i64 = 60;
/// For a secondary's own schedule, which runs once a minute, and for its clock.
const SLACK_SECONDS: i64 = 600;
const SERIAL: usize = 0;
const REFRESH: usize = 1;
const RETRY: usize = 2;

#[derive(Clone)]
pub struct Asked {
    /// The primary's, or 0 if that is not known.
    serial: u32,
    /// A fingerprint of all that decides whether a transfer is allowed.
    settings: String,
    /// In seconds since 1970.
    since: i64,
}

impl Asked {
    pub fn find(metadata: &[Metadata]) -> Option<Self> {
        let note = values_of(metadata, ASKED_FOR_TRANSFER).next()?;
        let [serial, settings, since] = note.split(' ').collect::<Vec<_>>()[..] else { return None };
        Some(Self { serial: serial.parse().ok()?, settings: settings.to_owned(), since: since.parse().ok()? })
    }
}

/// Serials wrap around (RFC 1982).
fn is_before(serial: u32, other: u32) -> bool {
    other.wrapping_sub(serial).cast_signed() > 0
}

fn settings(outlook: &Outlook, live: &LiveZone, source: Option<(&Address, &LiveZone)>) -> String {
    let providers = [Some(outlook.provider), source.map(|(address, _)| &address.provider)];
    let mut secrets = Vec::new();
    for (provider, key) in providers.into_iter().flatten().zip(live.transfer.own_key.iter().cycle()) {
        if let Observation::Present(key) = outlook.world.find::<TsigKey>(&Address::of::<TsigKey>(provider, key)) {
            secrets.push(key.version());
        }
    }
    let of_source = source.map(|(_, source)| &source.transfer);
    Fingerprint::of(format!("{:?} {:?} {of_source:?} {secrets:?}", live.head.masters, live.transfer.own_key))
        .to_string()
}

fn failure(what: String, live: &LiveZone) -> Upkeep<Zone> {
    Upkeep::Fail(Problem::new(what).hint(format!(
        "check that {} answers and allows this server's address or key, and that this server has `secondary=yes`; \
         its log names the cause",
        live.head.masters.join(" or ")
    )))
}

pub fn upkeep(outlook: &Outlook, spec: &ZoneSpec, live: &LiveZone) -> Vec<Upkeep<Zone>> {
    let source = spec.source.as_ref().and_then(|address| match outlook.world.find::<Zone>(address) {
        Observation::Present(source) => Some((address, source)),
        _ => None,
    });
    let (own, wanted) = (live.soa_number(SERIAL), source.and_then(|(_, source)| source.soa_number(SERIAL)));
    let lag = match own.zip(wanted) {
        Some((own, wanted)) if is_before(own, wanted) => {
            format!("it has the serial {own}, and its primary has {wanted}")
        }
        _ if own.is_none() => "it has not been transferred yet".to_owned(),
        Some(_) => return Vec::new(),
        None => return Vec::from_iter(out_of_touch(outlook, live)),
    };

    let (now, serial, settings) = (outlook.now.timestamp(), wanted.unwrap_or(0), settings(outlook, live, source));
    // A primary that keeps changing must not keep starting the wait again.
    let is_unanswered =
        |asked: &&Asked| asked.settings == settings && own.is_none_or(|own| is_before(own, asked.serial));
    let asked = live.asked.as_ref().filter(is_unanswered);
    let since = asked.map_or(now, |asked| asked.since);
    let mut upkeep = vec![if now.saturating_sub(since) < PATIENCE_SECONDS {
        Upkeep::Wait(
            format!("it waits for a transfer: {lag}"),
            Duration::from_secs(PATIENCE_SECONDS.unsigned_abs() + 5),
        )
    } else {
        failure(format!("its transfers fail: {lag}"), live)
    }];
    if asked.is_none_or(|asked| asked.serial != serial) {
        let summary =
            wanted.map_or("ask for a transfer".to_owned(), |serial| format!("ask for a transfer of {serial}"));
        upkeep.push(Upkeep::Step(step(&summary, live, ZoneChange::Retrieve(format!("{serial} {settings} {since}")))));
    }
    upkeep
}

/// For a secondary whose primary cannot be seen.
fn out_of_touch(outlook: &Outlook, live: &LiveZone) -> Option<Upkeep<Zone>> {
    let allowed = i64::from(live.soa_number(REFRESH)?) + i64::from(live.soa_number(RETRY)?) + SLACK_SECONDS;
    let last = DateTime::from_timestamp(live.head.last_check, 0).filter(|_| live.head.last_check > 0)?;
    let what = format!("it was last up to date with its primary at {}", last.format("%Y-%m-%d %H:%M UTC"));
    ((outlook.now - last).num_seconds() > allowed).then(|| failure(what, live))
}
