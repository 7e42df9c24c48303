//! What was seen on a PowerDNS server.

use super::api::{Comment, Content, Metadata, RrSet, ZoneBody, ZoneHead};
use super::catch_up::Asked;
use super::parent::DsNote;
use super::rdata::RecordType;
use super::signing::Signing;
use super::transfer::LiveTransfer;
use super::tsig::Keys;
use super::{marks, name_lookup, rectify};
use crate::base::mark::{PREFIX, Stamp};
use crate::base::value::Domain;
use crate::plan::register::RegisterSight;
use crate::plan::{self, HOLD, Hold, Observation};
use indexmap::IndexMap;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Clone, Default)]
pub struct Inventory {
    /// By name. A zone that is not here does not exist.
    pub zones: BTreeMap<String, Sight>,
    /// By zone, for those that were read or should have been.
    pub registers: BTreeMap<String, RegisterSight>,
    /// The zones that were asked about by name. A partial look may also have seen the registers of others.
    pub asked_about: Vec<String>,
    /// For a look at some names only, which says nothing of any zone.
    pub lookup: Option<NameLookup>,
    /// The zones that get their content by transfer, as of the survey.
    pub copies: BTreeSet<String>,
    /// `None` if they were not asked for. An error says why they could not be read.
    pub keys: Option<Result<Keys, String>>,
    /// See [`super::client::PowerDns::loses_automatic_hints`].
    pub loses_automatic_hints: bool,
}

/// By [`record_key`], and sorted by it.
pub type Records = IndexMap<String, LiveRecord>;

/// All the record sets at some names of a zone.
#[derive(Clone)]
pub struct NameLookup {
    pub zone: Domain,
    pub names: Vec<Domain>,
    pub records: Records,
}

#[derive(Clone)]
pub enum Sight {
    Listed,
    Read(Box<LiveZone>),
    Failed(String),
}

/// How to address a zone.
#[derive(Clone, Debug)]
pub struct ZoneRef {
    pub id: String,
    pub name: Domain,
    /// Whether a few of its names are read faster by a search than with the whole zone.
    pub is_searched: bool,
}

#[derive(Clone)]
pub struct LiveZone {
    pub zone: Arc<ZoneRef>,
    pub head: ZoneHead,
    pub stamp: Stamp,
    pub signing: Signing,
    /// Whether changes through the API raise the serial.
    pub raises_serial: bool,
    /// See [`marks::BEING_FILLED`].
    pub is_being_filled: bool,
    /// In a manifest's words.
    pub kind: String,
    pub transfer: LiveTransfer,
    pub asked: Option<Asked>,
    pub ds_note: Option<DsNote>,
    pub records: Records,
    /// Of the record set that would put it on hold. Each of its records asks.
    hold_key: String,
}

#[derive(Clone)]
pub struct LiveRecord {
    pub zone: Arc<ZoneRef>,
    pub name: Domain,
    pub rtype: String,
    pub ttl: u32,
    /// In normal form and sorted. Empty when only the mark is left.
    pub values: Vec<String>,
    /// The records as the server spells them, unless `values` does just that.
    spelling: Vec<Content>,
    pub stamp: Stamp,
    /// Other people's.
    pub comments: Vec<Comment>,
    pub has_mark_record: bool,
}

impl LiveRecord {
    /// What to send so that the records stay as they are, disabled ones and separate strings included.
    pub fn contents(&self) -> Vec<Content> {
        let mut contents = self.spelling.clone();
        if contents.is_empty() {
            contents.extend(self.values.iter().map(|value| Content { content: value.clone(), disabled: false }));
        }
        // PowerDNS prints some of these in a form that it does not take.
        if self.rtype == "AAAA" {
            for record in &mut contents {
                record.content = RecordType::Aaaa.spell(&record.content);
            }
        }
        contents
    }

    pub fn is_held(&self) -> bool {
        self.comments.iter().any(|comment| Hold::is_in(&comment.content))
    }
}

pub fn record_key(zone: &Domain, name: &Domain, rtype: &str) -> String {
    [zone.as_str(), name.as_str(), rtype].join(" ")
}

/// The zone that a key is about, whether it is a zone's or a record set's.
pub fn zone_of(key: &str) -> &str {
    key.split(' ').next().unwrap_or(key)
}

impl Inventory {
    pub fn zone(&self, name: &str) -> Observation<&LiveZone> {
        match self.zones.get(name) {
            None if self.lookup.is_some() => Observation::NotLooked,
            None => Observation::Absent,
            Some(Sight::Listed) => Observation::NotLooked,
            Some(Sight::Read(zone)) => Observation::Present(zone),
            Some(Sight::Failed(why)) => Observation::unknown(format!("the zone {name} could not be read: {why}")),
        }
    }

    pub fn read_zones(&self) -> impl Iterator<Item = (&str, &LiveZone)> {
        self.zones.iter().filter_map(
            |(name, sight)| if let Sight::Read(zone) = sight { Some((name.as_str(), &**zone)) } else { None },
        )
    }
}

impl plan::Inventory for Inventory {
    fn absorb(&mut self, mut newer: Self) {
        if let Some(lookup) = newer.lookup {
            if let Some(Sight::Read(zone)) = self.zones.get_mut(lookup.zone.as_str()) {
                zone.records.retain(|_, live| !lookup.names.contains(&live.name));
                for (key, live) in lookup.records {
                    zone.records.insert_sorted(key, live);
                }
            }
            return;
        }
        for name in newer.asked_about {
            self.registers.remove(&name);
            match newer.zones.remove(&name) {
                Some(sight) => self.zones.insert(name, sight),
                None => self.zones.remove(&name),
            };
        }
        // `append` would rebuild the whole map after every step.
        self.registers.extend(newer.registers);
        if newer.keys.is_some() {
            self.keys = newer.keys;
        }
    }

    fn registers(&self) -> Vec<(&str, &RegisterSight)> {
        self.registers.iter().map(|(zone, sight)| (zone.as_str(), sight)).collect()
    }

    fn is_fully_seen(&self, kind: &str) -> bool {
        kind == <super::TsigKey as plan::Kind>::NAME
            || !self.zones.values().any(|sight| matches!(sight, Sight::Failed(_)))
    }

    fn warnings(&self) -> Vec<String> {
        let warning = |(name, sight): (&String, &Sight)| match sight {
            Sight::Failed(why) => Some(format!("the zone {name} could not be read: {why}")),
            Sight::Read(zone) if zone.is_being_filled => Some(format!(
                "an earlier run was cut off while it wrote the records of {name}, so the zone may not be \
                 rectified; `apply --yes` or the daemon finishes that, unless the zone is an orphan or on hold"
            )),
            // A zone of the project's own reports its hold itself.
            Sight::Read(zone) if zone.stamp == Stamp::Unmarked && zone.hold().is_some() => {
                Some(format!("the zone {name} is on hold, so its records are left alone"))
            }
            Sight::Read(zone) if zone.kind == "primary" && !zone.raises_serial => Some(format!(
                "changes to {name} do not raise its serial, so its secondaries will miss them; run `pdnsutil set-meta {name} SOA-EDIT-API DEFAULT`"
            )),
            _ => None,
        };
        self.zones.iter().filter_map(warning).collect()
    }
}

impl LiveZone {
    pub fn new(
        head: ZoneHead,
        stamp: Stamp,
        signing: Signing,
        metadata: &[Metadata],
        body: ZoneBody,
        zones_on_server: usize,
    ) -> Self {
        let head = ZoneHead { catalog: body.catalog, ..head };
        let name = Domain::from_server(&head.name);
        let is_searched = name_lookup::is_worth_it(&name, &body.rrsets, zones_on_server);
        let zone = Arc::new(ZoneRef { id: head.id.clone(), name, is_searched });
        let raises_serial = !["", "OFF"].contains(&body.soa_edit_api.as_str());
        let hold_key = record_key(&zone.name, &Domain::from_server(&format!("_{HOLD}.{}", zone.name)), "TXT");
        let records = read_records(&zone, body.rrsets);
        Self {
            kind: head.kind(),
            is_being_filled: rectify::is_paused(metadata),
            transfer: LiveTransfer::new(metadata),
            asked: Asked::find(metadata),
            ds_note: DsNote::find(metadata),
            records,
            zone,
            head,
            stamp,
            signing,
            raises_serial,
            hold_key,
        }
    }

    /// One of the five numbers of its SOA record, of which the serial is the first.
    pub fn soa_number(&self, position: usize) -> Option<u32> {
        self.apex("SOA")?.values.first()?.split(' ').nth(2 + position)?.parse().ok()
    }

    /// By a record rather than a comment, which not every backend has.
    pub fn hold(&self) -> Option<Hold> {
        let zone = &self.zone.name;
        self.records.contains_key(&self.hold_key).then(|| Hold::by(format!("the TXT record _{HOLD}.{zone}")))
    }

    /// The record sets of one name, with their keys.
    pub fn at(&self, name: &Domain) -> impl Iterator<Item = (&String, &LiveRecord)> {
        let prefix = record_key(&self.zone.name, name, "");
        let first = self.records.partition_point(|key, _| *key < prefix);
        self.records[first..].iter().take_while(move |(key, _)| key.starts_with(&prefix))
    }

    pub fn apex(&self, rtype: &str) -> Option<&LiveRecord> {
        self.records.get(&record_key(&self.zone.name, &self.zone.name, rtype))
    }
}

pub fn read_records(zone: &Arc<ZoneRef>, rrsets: Vec<RrSet>) -> Records {
    let mut records = Records::with_capacity(rrsets.len());
    let mut mark_records = Vec::new();
    for rrset in rrsets {
        let name = Domain::from_server(&rrset.name);
        if rrset.rtype == "TXT" && marks::is_mark_record(&zone.name, &name) {
            mark_records.extend(rrset.records.iter().map(|record| RecordType::Txt.read(&record.content)));
            continue;
        }
        let key = record_key(&zone.name, &name, &rrset.rtype);
        let is_mark = |comment: &&Comment| comment.content.starts_with(PREFIX);
        let stamp = Stamp::read(rrset.comments.iter().filter(is_mark).map(|comment| comment.content.as_str()), &key);
        let comments = rrset.comments.iter().filter(|comment| !is_mark(comment)).cloned().collect();
        let rtype = RecordType::from_server(&rrset.rtype);
        let value = |record: &Content| {
            let value = rtype.map_or_else(|| record.content.clone(), |rtype| rtype.read(&record.content));
            if record.disabled { format!("{value} (disabled)") } else { value }
        };
        let mut values: Vec<String> = rrset.records.iter().map(value).collect();
        let is_plain = values.iter().eq(rrset.records.iter().map(|record| &record.content));
        let spelling = if is_plain { Vec::new() } else { rrset.records };
        values.sort();
        if !values.is_empty() || stamp != Stamp::Unmarked {
            let (zone, ttl) = (zone.clone(), rrset.ttl);
            records.insert(
                key,
                LiveRecord {
                    zone,
                    name,
                    rtype: rrset.rtype,
                    ttl,
                    values,
                    spelling,
                    stamp,
                    comments,
                    has_mark_record: false,
                },
            );
        }
    }
    for text in &mark_records {
        let [name, rtype, mark] = text.splitn(3, ' ').collect::<Vec<_>>()[..] else { continue };
        let name = Domain::from_server(name);
        let key = record_key(&zone.name, &name, rtype);
        let stamp = Stamp::read([mark], &key);
        let record = records.entry(key).or_insert_with(|| LiveRecord {
            zone: zone.clone(),
            name,
            rtype: rtype.to_owned(),
            ttl: 0,
            values: Vec::new(),
            spelling: Vec::new(),
            stamp: Stamp::Unmarked,
            comments: Vec::new(),
            has_mark_record: true,
        });
        record.stamp = stamp;
        record.has_mark_record = true;
    }
    records.sort_unstable_keys();
    records
}
