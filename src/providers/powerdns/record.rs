//! Record sets, as the planner sees them.

use super::client::Operation;
use super::inventory::{Inventory, LiveRecord, record_key, zone_of};
use super::patch::{Data, RecordWrite};
use super::rdata::{self, RecordType};
use super::{WRITE_LANE, Zone, marks};
use crate::base::document::{Problem, Span};
use crate::base::mark::{Mark, Stamp, storing};
use crate::base::value::{Domain, Ttl};
use crate::plan::{
    Address, Contained, Field, HOLD, Hold, Kind, Listing, Need, Next, Observation, Obstacle, Resource, Scene, Step,
    Until, Update, Value, View,
};
use std::sync::Arc;

pub struct Record;

pub struct RecordSpec {
    pub zone: Domain,
    pub name: Domain,
    pub rtype: RecordType,
    pub ttl: Ttl,
    /// In normal form and sorted.
    pub values: Vec<String>,
    /// The address of a name server that the zone delegates to.
    pub is_glue: bool,
}

impl RecordSpec {
    pub fn into_resource(self, provider: &Arc<str>, zone_is_owned: bool, origin: Option<Span>) -> Resource {
        let address = Address::of::<Record>(provider, &record_key(&self.zone, &self.name, &self.rtype.to_string()));
        let needs = vec![Need { address: Address::of::<Zone>(provider, self.zone.as_str()), until: Until::Exists }];
        let fields = [Field::new("values", Value::Set(self.values.clone())), Field::new("ttl", Value::text(self.ttl))];
        let fields = fields.map(|field| Field { span: origin, ..field }).into();
        let mut resource = Resource::new::<Record>(Record::CONTAINED.name(&address.key), address, self, fields);
        resource.needs = needs;
        resource.origin = origin;
        if !zone_is_owned {
            resource.notes.push((marks::SHARED_ZONE_NOTE.0, marks::SHARED_ZONE_NOTE.1.into()));
        }
        resource
    }

    /// Whether a zone below this record's own would answer in its place.
    pub fn is_shadowed_by(&self, child: &Domain) -> bool {
        let delegates = self.name == *child && matches!(self.rtype, RecordType::Ns | RecordType::Ds);
        self.name.is_in(child) && !delegates && !self.is_glue
    }

    pub fn has_automatic_hint(&self) -> bool {
        matches!(self.rtype, RecordType::Https | RecordType::Svcb)
            && self.values.iter().any(|value| rdata::has_automatic_hint(value))
    }

    fn contents(&self, inventory: &Inventory) -> Result<Vec<String>, Obstacle> {
        if inventory.loses_automatic_hints && self.has_automatic_hint() {
            let problem =
                Problem::new("PowerDNS before 5.1 could no longer read the zone if an `auto` hint were stored in LMDB");
            return Err(Obstacle::Conflict(problem.hint("list the addresses in the hint")));
        }
        Ok(self.values.iter().map(|value| self.rtype.spell(value)).collect())
    }

    /// A plain text may be cut anywhere, unless the manifest itself gave the strings that are served.
    fn as_declared(&self, live: &LiveRecord) -> Value {
        let (values, exact) = (&live.values, Value::Set(live.values.clone()));
        let applied = live.stamp.mark().and_then(|mark| mark.keys.get("values"));
        if !self.rtype.is_text() || applied.is_some_and(|applied| *applied == Some(exact.fingerprint())) {
            return exact;
        }
        let is_declared = |value: &String| self.values.contains(value);
        let joined =
            |value: &String| rdata::separate_strings(value).map(|strings| strings.concat()).filter(is_declared);
        let mut values: Vec<_> =
            values.iter().map(|value| joined(value).filter(|_| !is_declared(value)).unwrap_or(value.clone())).collect();
        values.sort();
        Value::Set(values)
    }
}

fn step(summary: &str, write: RecordWrite) -> Next<Record> {
    let batch = Some(write.zone.name.to_string());
    Ok(Step { batch, ..Step::new(summary, Operation::Record(write)).in_lanes([WRITE_LANE.to_owned()]) })
}

fn rewrite(summary: &str, live: &LiveRecord, data: Data, mark: Option<&Mark>) -> Next<Record> {
    let (zone, name, rtype) = (live.zone.clone(), live.name.clone(), live.rtype.clone());
    step(summary, RecordWrite { zone, name, rtype, expected: Some(live.stamp.clone()), data, mark: mark.cloned() })
}

impl Kind for Record {
    const NAME: &'static str = "DnsRecord";
    const PROVIDER: &'static str = super::PROVIDER;
    const HOLDS_DATA: bool = false;
    const ATOMIC: bool = true;
    // PowerDNS-Admin keeps only as many comments as the set has values.
    const LOSES_MARKS: bool = true;
    const CONTAINED: &'static dyn Contained<Self> = &Self;
    type Spec = RecordSpec;
    type Live = LiveRecord;
    type Inventory = Inventory;
    type Operation = Operation;

    fn find<'a>(inventory: &'a Inventory, key: &str) -> Observation<&'a LiveRecord> {
        match inventory.zone(zone_of(key)) {
            Observation::Present(zone) => zone.records.get(key).map_or(Observation::Absent, Observation::Present),
            Observation::Absent => Observation::Absent,
            Observation::NotLooked => Observation::NotLooked,
            Observation::Unknown(obstacle) => Observation::Unknown(obstacle),
        }
    }

    fn all(inventory: &Inventory) -> impl Iterator<Item = (&str, &LiveRecord)> {
        inventory.read_zones().flat_map(|(_, zone)| zone.records.iter().map(|(key, record)| (key.as_str(), record)))
    }

    fn stamp(live: &LiveRecord) -> &Stamp {
        &live.stamp
    }

    fn register_scope(key: &str) -> &str {
        zone_of(key)
    }

    fn hold(inventory: &Inventory, key: &str) -> Option<Hold> {
        match Self::find(inventory, key) {
            Observation::Present(live) if live.is_held() => Some(Hold::by(format!("its comment `{HOLD}`"))),
            _ => Zone::hold(inventory, zone_of(key)).map(Hold::inherited),
        }
    }

    fn read(spec: &RecordSpec, live: &LiveRecord, key: &str, _: View) -> Option<Value> {
        match key {
            _ if live.values.is_empty() => None,
            "values" => Some(spec.as_declared(live)),
            "ttl" => Some(Value::text(live.ttl)),
            _ => None,
        }
    }

    fn create(scene: &Scene<Self>, spec: &RecordSpec, mark: &Mark) -> Next<Self> {
        let refuse = |message: String, hint: &str| Err(Obstacle::Conflict(Problem::new(message).hint(hint)));
        let Observation::Present(zone) = scene.inventory.zone(spec.zone.as_str()) else {
            return refuse(
                format!("there is no zone {} on provider `{}`", spec.zone, scene.provider),
                "declare it as a DnsZone, or correct the name",
            );
        };
        if zone.head.is_copy() {
            return refuse(
                format!("{} is a secondary zone, which takes no records", spec.zone),
                "add them on its primary",
            );
        }
        let full = spec.name.as_str();
        let above = std::iter::once(full).chain(full.match_indices('.').map(|(at, _)| &full[at + 1..]));
        let mut children = above
            .take_while(|name| *name != spec.zone.as_str())
            .filter(|name| scene.inventory.zones.contains_key(*name));
        if let Some(child) = children.find(|child| spec.is_shadowed_by(&Domain::from_server(child))) {
            return refuse(
                format!("the server has a zone {child}, so this would never be served"),
                "put the record in that zone",
            );
        }
        let data = Data::Replace { ttl: Some(spec.ttl.0), contents: Some(spec.contents(scene.inventory)?) };
        let (zone, name, rtype) = (zone.zone.clone(), spec.name.clone(), spec.rtype.to_string());
        step("create the record", RecordWrite { zone, name, rtype, expected: None, data, mark: Some(mark.clone()) })
    }

    fn update(scene: &Scene<Self>, spec: &RecordSpec, live: &LiveRecord, update: &Update) -> Next<Self> {
        let changes = |key: &str| live.values.is_empty() || update.changes.iter().any(|change| change.key == key);
        let data = Data::Replace {
            ttl: changes("ttl").then_some(spec.ttl.0),
            contents: changes("values").then(|| spec.contents(scene.inventory)).transpose()?,
        };
        rewrite("replace the record", live, data, Some(update.mark))
    }

    fn write_mark(_: &Scene<Self>, live: &LiveRecord, mark: Option<&Mark>) -> Next<Self> {
        rewrite(storing(mark), live, Data::Keep, mark)
    }

    fn is_mark_incomplete(live: &LiveRecord) -> bool {
        live.stamp == Stamp::Unmarked
    }

    fn destroy(_: &Scene<Self>, live: &LiveRecord, _: Option<&str>) -> Next<Self> {
        rewrite("delete the record", live, Data::Delete, None)
    }
}

impl Contained<Self> for Record {
    fn displaces(&self, scene: &Scene<Self>, spec: &RecordSpec) -> Vec<String> {
        let Observation::Present(zone) = scene.inventory.zone(spec.zone.as_str()) else { return Vec::new() };
        let clashes = |other: &LiveRecord| {
            (spec.rtype == RecordType::Cname || other.rtype == "CNAME") && !other.values.is_empty()
        };
        zone.at(&spec.name).filter(|(_, other)| clashes(other)).map(|(key, _)| key.clone()).collect()
    }

    fn name(&self, key: &str) -> String {
        key.split_once(' ').map_or(key, |(_, name_and_type)| name_and_type).replace(' ', "/")
    }

    fn container(&self, scene: &Scene<Self>, key: &str) -> Option<Address> {
        Some(Address::of::<Zone>(scene.provider, zone_of(key)))
    }

    fn is_claimed(&self, scene: &Scene<Self>, live: &LiveRecord) -> bool {
        let zone = &live.zone.name;
        let Some(spared) =
            scene.desired.spec::<Zone>(scene.provider, zone.as_str()).and_then(|spec| spec.spared.as_ref())
        else {
            return false;
        };
        let zone_is_ours = matches!(scene.inventory.zone(zone.as_str()), Observation::Present(found) if match &found.stamp {
            Stamp::Marked(mark) => scene.desired.is_us(&mark.project),
            Stamp::Unmarked => scene.desired.at(&Address::of::<Zone>(scene.provider, zone.as_str())).is_some_and(|zone| zone.rules.adopt.is_some()),
            Stamp::Unreadable(_) => false,
        });
        let holds_zone_up = live.name == *zone && ["SOA", "NS"].contains(&live.rtype.as_str());
        let is_hold = live.rtype == "TXT" && live.name.relative_to(zone) == Some(&format!("_{HOLD}"));
        zone_is_ours
            && !holds_zone_up
            && !is_hold
            && !spared.iter().any(|pattern| pattern.matches(zone, &live.name, &live.rtype))
    }

    fn listing(&self, scene: &Scene<Self>, live: &LiveRecord) -> Option<Listing> {
        let name = live.name.relative_to(&live.zone.name)?;
        let keys = vec![
            ("name", Value::text(if name.is_empty() { "@" } else { name })),
            ("type", Value::text(&live.rtype)),
            ("ttl", Value::text(live.ttl)),
            ("values", Value::Set(live.values.clone())),
        ];
        Some(Listing { container: Address::of::<Zone>(scene.provider, live.zone.name.as_str()), list: "records", keys })
    }

    fn contents(&self, live: &LiveRecord) -> Vec<(&'static str, Value)> {
        vec![("values", Value::Set(live.values.clone()))]
    }
}
