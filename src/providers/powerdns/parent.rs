//! A signed zone and the DS record in its parent.
//!
//! Resolvers reject a zone whose parent has a DS record for a key that is gone, and they keep that record for its time to
//! live. So a note in the zone's metadata follows the record, from before it is published until no cache can have it.
//! The keys are not destroyed while the note is there.

use super::api::{Metadata, values_of};
use super::inventory::{LiveZone, record_key};
use super::marks::DS_IN_PARENT;
use super::zone::{Zone, ZoneSpec, step};
use super::zone_change::ZoneChange;
use super::{DEFAULT_TTL, PROVIDER, Record};
use crate::base::document::Problem;
use crate::base::value::{Domain, Ttl};
use crate::plan::{Address, Desired, GOES_FIRST_NOTE, Observation, Obstacle, Outlook, Upkeep, World};
use chrono::{DateTime, TimeDelta, Utc};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// Enough for `apply` to see a very short time to live through.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq)]
pub struct Parent {
    pub provider: Arc<str>,
    pub zone: Domain,
}

impl Parent {
    /// The nearest zone above that takes records. Among equals, that on the child's server, and then a declared one.
    pub fn find(desired: &Desired, world: &World, provider: &str, child: &Domain) -> Option<Self> {
        let mut above = child.as_str().match_indices('.').map(|(dot, _)| &child.as_str()[dot + 1..]);
        above.find_map(|name| {
            let has_it = |server: &&Arc<str>| match desired.spec::<Zone>(server, name) {
                Some(spec) => !spec.is_copy(),
                None => world
                    .inventory::<Zone>(server)
                    .is_ok_and(|seen| seen.zones.contains_key(name) && !seen.copies.contains(name)),
            };
            let rank = |server: &&Arc<str>| (***server == *provider, desired.spec::<Zone>(server, name).is_some());
            let server = world.providers_of(PROVIDER).filter(has_it).max_by_key(rank)?;
            Some(Self { provider: server.clone(), zone: Domain::from_server(name) })
        })
    }

    /// That of its records, where they give none.
    pub fn ttl(&self, desired: &Desired) -> Ttl {
        desired.spec::<Zone>(&self.provider, self.zone.as_str()).map_or(DEFAULT_TTL, |spec| spec.record_ttl)
    }

    fn ds_of(&self, child: &Domain) -> Address {
        Address::of::<Record>(&self.provider, &record_key(&self.zone, child, "DS"))
    }
}

#[derive(Clone, PartialEq)]
pub enum DsNote {
    /// The parent has a DS record with this time to live, or is about to.
    Published(Parent, u32),
    /// It has gone from the parent, and by this time from every cache.
    CachedUntil(DateTime<Utc>),
}

impl fmt::Display for DsNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Published(Parent { provider, zone }, ttl) => write!(f, "in {zone} {ttl} {provider}"),
            Self::CachedUntil(time) => write!(f, "until {}", time.timestamp()),
        }
    }
}

impl DsNote {
    pub fn find(metadata: &[Metadata]) -> Option<Self> {
        match values_of(metadata, DS_IN_PARENT).next()?.splitn(4, ' ').collect::<Vec<_>>()[..] {
            ["in", zone, ttl, provider] => {
                let parent = Parent { provider: provider.into(), zone: Domain::from_server(zone) };
                Some(Self::Published(parent, ttl.parse().ok()?))
            }
            ["until", time] => Some(Self::CachedUntil(DateTime::from_timestamp(time.parse().ok()?, 0)?)),
            _ => None,
        }
    }

    fn cached_from(now: DateTime<Utc>, ttl: u32) -> Self {
        // The note counts whole seconds.
        Self::CachedUntil(now + TimeDelta::seconds(i64::from(ttl) + 1))
    }

    /// To the destruction of the zone's keys.
    pub fn obstacle(&self, zone: &Domain) -> Obstacle {
        match self {
            Self::Published(Parent { provider, zone: parent }, _) => Obstacle::Held(
                Problem::new(format!("the keys stay while {parent} on provider `{provider}` has a DS record for them")).hint(format!(
                    "trueup removes a DS record of its own first, and any other is for you to remove; if that provider \
                     is gone for good, run `pdnsutil set-meta {zone} {DS_IN_PARENT}`"
                )),
            ),
            Self::CachedUntil(time) => Obstacle::busy(
                format!("the keys stay until {}, since resolvers may still have the DS record", time.format("%Y-%m-%d %H:%M:%S UTC")),
                PATIENCE,
            ),
        }
    }
}

/// For a zone that is no secondary.
pub fn upkeep(outlook: &Outlook, spec: &ZoneSpec, live: &LiveZone) -> Vec<Upkeep<Zone>> {
    if !live.signing.is_signed && !spec.is_delegated {
        return Vec::new();
    }
    let Outlook { desired, world, provider, now } = *outlook;
    let parent = Parent::find(desired, world, provider, &spec.name);
    let mut upkeep = Vec::from_iter(advice(outlook, spec, live, parent.is_some()));
    if !live.signing.is_signed {
        return upkeep;
    }
    let published = parent.and_then(|parent| {
        let ttl = match world.find::<Record>(&parent.ds_of(&spec.name)) {
            Observation::Present(ds) if !ds.values.is_empty() => ds.ttl,
            _ if spec.is_delegated && spec.is_signed() => parent.ttl(desired).0,
            _ => return None,
        };
        // Resolvers may still have the record from before its time to live was lowered.
        let earlier = if let Some(DsNote::Published(_, earlier)) = live.ds_note { earlier } else { 0 };
        Some(DsNote::Published(parent, ttl.max(earlier)))
    });
    let note = match (published, &live.ds_note) {
        (Some(published), _) => Some(published),
        (None, Some(DsNote::Published(parent, ttl))) => match world.find::<Record>(&parent.ds_of(&spec.name)) {
            Observation::Absent => Some(DsNote::cached_from(now, *ttl)),
            Observation::NotLooked => {
                upkeep.push(Upkeep::LookUp(parent.ds_of(&spec.name)));
                return upkeep;
            }
            _ => return upkeep,
        },
        (None, Some(DsNote::CachedUntil(time))) if *time > now => return upkeep,
        (None, _) => None,
    };
    if note != live.ds_note {
        upkeep.push(store(note, live));
    }
    upkeep
}

fn store(note: Option<DsNote>, live: &LiveZone) -> Upkeep<Zone> {
    let summary = match note {
        Some(DsNote::Published(..)) => "record that its parent has a DS record",
        Some(DsNote::CachedUntil(_)) => "record that its parent has no DS record any more",
        None => "record that no resolver has its DS record any more",
    };
    let change = ZoneChange::Metadata(DS_IN_PARENT, note.iter().map(DsNote::to_string).collect());
    Upkeep::Step(step(summary, live, change))
}

/// A zone takes its keys along, so it too outlives the DS record that trueup has published for it.
pub fn before_destruction(outlook: &Outlook, live: &LiveZone) -> Vec<Upkeep<Zone>> {
    let Outlook { desired, world, now, .. } = *outlook;
    let wait = |why: String| Upkeep::Wait(why, PATIENCE);
    let (parent, ttl) = match &live.ds_note {
        Some(DsNote::Published(parent, ttl)) => (parent, *ttl),
        Some(DsNote::CachedUntil(time)) if *time > now => {
            let time = time.format("%Y-%m-%d %H:%M:%S UTC");
            return vec![wait(format!("it stays until {time}, since resolvers may still have the DS record"))];
        }
        _ => return Vec::new(),
    };
    let (above, ds) = (Address::of::<Zone>(&parent.provider, parent.zone.as_str()), parent.ds_of(&live.zone.name));
    match world.find::<Zone>(&above) {
        Observation::Absent => return Vec::new(),
        // An orphan's records are not touched.
        Observation::Present(zone) if desired.owns(&zone.stamp) && desired.at(&above).is_none() => return Vec::new(),
        _ => {}
    }
    let wait_for_removal = wait(format!("its DS record is first removed from {}", parent.zone));
    match world.find::<Record>(&ds) {
        Observation::Absent => vec![store(Some(DsNote::cached_from(now, ttl)), live)],
        Observation::Present(ds)
            if desired.own_mark(&ds.stamp).is_none_or(|mark| mark.note(GOES_FIRST_NOTE).is_none()) =>
        {
            Vec::new()
        }
        Observation::NotLooked => vec![Upkeep::LookUp(ds), wait_for_removal],
        Observation::Present(_) | Observation::Unknown(_) => vec![wait_for_removal],
    }
}

/// What a person has to give to whoever runs the parent.
fn advice(outlook: &Outlook, spec: &ZoneSpec, live: &LiveZone, has_parent: bool) -> Option<Upkeep<Zone>> {
    let name = spec.name.absolute();
    let ds = live.signing.ds_records().into_iter().flatten().filter(|_| spec.is_signed());
    let ds: Vec<String> = ds.map(|ds| format!("{name} DS {ds}")).collect();
    if !spec.is_delegated {
        return (!ds.is_empty()).then(|| Upkeep::Note(format!("for its parent zone: {}", ds.join(", "))));
    }
    if has_parent || outlook.world.unreachable_providers().any(|(_, of_type)| of_type == PROVIDER) {
        return None;
    }
    let servers = live.apex("NS").into_iter().flat_map(|set| &set.values).map(|server| format!("{name} NS {server}"));
    let records: Vec<String> = servers.chain(ds).collect();
    Some(Upkeep::Warn(
        Problem::new(format!("no configured server has a zone above {}, so trueup cannot delegate it", spec.name))
            .hint(format!("give these records to whoever runs its parent:\n{}", records.join("\n"))),
    ))
}
