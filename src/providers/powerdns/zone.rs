//! Zones, as the planner sees them.

use super::client::Operation;
use super::inventory::{Inventory, LiveZone};
use super::manifest::{Primary, RecordPattern};
use super::zone_change::{SoaField, ZoneChange};
use super::{DEFAULT_TTL, WRITE_LANE, catch_up, marks, parent, signing, transfer};
use crate::base::document::{Problem, Scalar};
use crate::base::mark::{Mark, Stamp, storing};
use crate::base::value::{Domain, Ttl};
use crate::plan::register::Traces;
use crate::plan::{
    Address, Cause, Change, Data, Effect, HOLD, Hold, Kind, LOST_PART_NOTE, Next, Observation, Obstacle, Outlook,
    Scene, Step, Update, Upkeep, Value, View,
};
use serde_json::json;
use std::collections::BTreeMap;

/// In the order of the record's fields, without the serial, and then its time to live.
pub const SOA_KEYS: [&str; 7] =
    ["soa.primary", "soa.contact", "soa.refresh", "soa.retry", "soa.expire", "soa.minimum", "soa.ttl"];

pub const NAMESERVER_TTL: &str = "nameserverTtl";
pub const CATALOG: &str = "catalog";
const PRODUCER: &str = "producer";
/// The server sets a catalog's serial to the time whenever its members change. After the usual `YYYYMMDD01` that would be
/// a step back, which no consumer follows.
const PRODUCER_SERIALS: &str = "EPOCH";
const DNSSEC: &str = "dnssec";

pub struct Zone;

pub struct ZoneSpec {
    pub name: Domain,
    pub values: BTreeMap<String, Value>,
    pub first_nameserver: Option<String>,
    /// For an exclusive zone: the unmarked records that may stay.
    pub spared: Option<Vec<RecordPattern>>,
    /// That of records which give none.
    pub record_ttl: Ttl,
    pub is_delegated: bool,
    /// For a secondary: its primary, if that is declared too.
    pub source: Option<Address>,
}

impl ZoneSpec {
    pub fn is_signed(&self) -> bool {
        self.values.get(DNSSEC) == Some(&Value::Present)
    }

    pub fn is_copy(&self) -> bool {
        is_copy(self.values.get("kind"))
    }

    fn declared_or_default(&self, key: &str) -> Option<Value> {
        self.values.get(key).cloned().or_else(|| Zone::default(self, key))
    }
}

fn is_copy(kind: Option<&Value>) -> bool {
    matches!(kind, Some(Value::Text(kind)) if ["secondary", "consumer"].contains(&kind.as_str()))
}

fn text(value: Option<Value>) -> String {
    if let Some(Value::Text(text)) = value { text } else { String::new() }
}

fn items(value: Option<&Value>) -> Vec<String> {
    if let Some(Value::Set(items)) = value { items.clone() } else { Vec::new() }
}

/// The old words, which every version of PowerDNS takes.
fn server_kind(kind: &str) -> &'static str {
    match kind {
        "primary" => "Master",
        "secondary" => "Slave",
        "producer" => "Producer",
        "consumer" => "Consumer",
        _ => "Native",
    }
}

fn covers_keys(mark: Option<&Mark>) -> bool {
    mark.is_some_and(|mark| mark.keys.contains_key(DNSSEC))
}

pub(super) fn step(summary: &str, live: &LiveZone, change: ZoneChange) -> Step<Operation> {
    let operation = Operation::Zone { zone: live.zone.clone(), expected: live.stamp.mark().cloned(), change };
    Step::new(summary, operation).in_lanes([WRITE_LANE.to_owned()])
}

/// The `account` to set along with this mark, unless it is that already or someone else's.
fn new_account(live: &LiveZone, mark: Option<&Mark>) -> Option<String> {
    let present = live.head.account.as_deref().unwrap_or_default();
    let wanted = mark.map_or_else(String::new, |mark| marks::account(&mark.project, &live.zone.name));
    let is_free = present.is_empty() || present.starts_with(marks::ACCOUNT_PREFIX);
    Some(wanted).filter(|wanted| is_free && wanted != present)
}

impl Kind for Zone {
    const NAME: &'static str = "DnsZone";
    const PROVIDER: &'static str = super::PROVIDER;
    const DATA: &'static dyn Data<Self> = &Self;
    type Spec = ZoneSpec;
    type Live = LiveZone;
    type Inventory = Inventory;
    type Operation = Operation;

    fn find<'a>(inventory: &'a Inventory, key: &str) -> Observation<&'a LiveZone> {
        inventory.zone(key)
    }

    fn all(inventory: &Inventory) -> impl Iterator<Item = (&str, &LiveZone)> {
        inventory.read_zones()
    }

    fn stamp(live: &LiveZone) -> &Stamp {
        &live.stamp
    }

    fn register_scope(key: &str) -> &str {
        key
    }

    fn hold(inventory: &Inventory, key: &str) -> Option<Hold> {
        if let Observation::Present(zone) = inventory.zone(key) { zone.hold() } else { None }
    }

    fn read(spec: &ZoneSpec, live: &LiveZone, key: &str, _: View) -> Option<Value> {
        match key {
            "kind" => Some(Value::text(&live.kind)),
            "primaries" if !live.head.masters.is_empty() => Some(Value::set(
                live.head
                    .masters
                    .iter()
                    .map(|text| Primary::parse(text).map_or(text.clone(), |primary| primary.to_string())),
            )),
            // A zone needs its name servers, so no longer declaring them leaves them as they are.
            "nameservers" if spec.values.contains_key(key) => {
                live.apex("NS").map(|record| Value::Set(record.values.clone()))
            }
            NAMESERVER_TTL => live.apex("NS").map(|record| Value::text(record.ttl)),
            CATALOG => live
                .head
                .catalog
                .as_deref()
                .filter(|name| !name.is_empty())
                .map(|name| Value::text(Domain::from_server(name))),
            _ if key.starts_with("transfer.") => live
                .transfer
                .fields(live.head.is_copy())
                .find(|(known, _)| *known == key)
                .map(|(_, items)| Value::set(items)),
            DNSSEC if !live.signing.is_signed => None,
            DNSSEC if live.signing.has_lost_keys() => Some(Value::Text(live.signing.substitute())),
            DNSSEC => Some(Value::Present),
            "soa.primary" if spec.declared_or_default(key).is_none() => None,
            "soa.ttl" => live.apex("SOA").map(|soa| Value::text(soa.ttl)),
            _ => {
                let position = SOA_KEYS.iter().position(|known| *known == key)?;
                let field = live.apex("SOA")?.values.first()?.split(' ').nth(if position < 2 {
                    position
                } else {
                    position + 1
                })?;
                Some(Value::Text(field.to_ascii_lowercase()))
            }
        }
    }

    fn default(spec: &ZoneSpec, key: &str) -> Option<Value> {
        Some(Value::Text(match key {
            "kind" => "native".into(),
            "soa.primary" => spec.first_nameserver.clone()?,
            "soa.contact" => format!("hostmaster.{}", spec.name.absolute()),
            "soa.refresh" => "10800".into(),
            "soa.expire" => "604800".into(),
            "soa.retry" | "soa.minimum" | "soa.ttl" | NAMESERVER_TTL => "3600".into(),
            _ => return None,
        }))
    }

    fn upkeep(outlook: &Outlook, spec: &ZoneSpec, live: &LiveZone) -> Vec<Upkeep<Self>> {
        if live.head.is_copy() { catch_up::upkeep(outlook, spec, live) } else { parent::upkeep(outlook, spec, live) }
    }

    fn effect(spec: &ZoneSpec, live: &LiveZone, change: &Change) -> Effect {
        if change.key == DNSSEC && (change.cause == Cause::Drift || live.signing.has_lost_keys()) {
            return Effect { hold: Some(live.signing.loss(&live.zone.name).to_string()), ..Effect::default() };
        }
        let refusal = (change.key == "kind" && is_copy(change.to.as_ref())).then(|| {
            Problem::new("making the zone a secondary would let a transfer overwrite its records")
                .hint("to do so, remove it from the manifests, list it under `destroy`, and then declare it anew")
        });
        let note = (change.key == DNSSEC && !spec.is_delegated)
            .then(|| "the parent zone needs a DS record for the new key".to_owned());
        Effect { refusal, note, ..Effect::default() }
    }

    fn create(_: &Scene<Self>, spec: &ZoneSpec, mark: &Mark) -> Next<Self> {
        let kind = text(spec.declared_or_default("kind"));
        let name = spec.name.absolute();
        let mut body =
            json!({"name": name, "kind": server_kind(&kind), "account": marks::account(&mark.project, &spec.name)});
        if kind == PRODUCER {
            body["soa_edit_api"] = PRODUCER_SERIALS.into();
        }
        if spec.is_copy() {
            body["masters"] = items(spec.values.get("primaries")).into();
        } else if spec.first_nameserver.is_none() {
            return Err(Obstacle::Conflict(
                Problem::new("there is no such zone to adopt").hint("to create it, list its `nameservers`"),
            ));
        } else {
            let [primary, contact, refresh, retry, expire, minimum, ttl] =
                SOA_KEYS.map(|key| text(spec.declared_or_default(key)));
            // How a server reads escapes can be asked only once the zone is there. The next step sets such a contact.
            let contact = if contact.contains('\\') { text(Self::default(spec, "soa.contact")) } else { contact };
            let nameserver_ttl = text(spec.declared_or_default(NAMESERVER_TTL)).parse().unwrap_or(DEFAULT_TTL.0);
            let soa = format!("{primary} {contact} 0 {refresh} {retry} {expire} {minimum}");
            let nameservers: Vec<_> =
                items(spec.values.get("nameservers")).iter().map(|name| json!({"content": name})).collect();
            body["rrsets"] = json!([
                {"name": name, "type": "SOA", "ttl": ttl.parse().unwrap_or(DEFAULT_TTL.0), "records": [{"content": soa}]},
                {"name": name, "type": "NS", "ttl": nameserver_ttl, "records": nameservers},
            ]);
            if spec.is_signed() {
                body["dnssec"] = true.into();
            }
        }
        Ok(Step::new("create the zone", Operation::CreateZone(body)).in_lanes([WRITE_LANE.to_owned()]))
    }

    /// A zone that was lost whole is created again, and then the parent still has the DS record of the old key.
    fn note_on_creation(spec: &ZoneSpec) -> Option<&'static str> {
        (spec.is_signed() && !spec.is_delegated)
            .then_some("it gets a new key, so the parent zone needs a DS record for that in place of any it has")
    }

    fn update(_: &Scene<Self>, spec: &ZoneSpec, live: &LiveZone, update: &Update) -> Next<Self> {
        let change = |key: &str| update.changes.iter().find(|change| change.key == key);
        let mut settings = serde_json::Map::new();
        settings.extend(change("kind").map(|change| ("kind".into(), server_kind(&text(change.to.clone())).into())));
        settings.extend(change("primaries").map(|change| ("masters".into(), items(change.to.as_ref()).into())));
        settings.extend(change(DNSSEC).map(|_| ("dnssec".into(), true.into())));
        if let Some(change) = change(CATALOG) {
            let catalog = change.to.clone().map_or_else(String::new, |name| text(Some(name)) + ".");
            settings.insert("catalog".into(), catalog.into());
        }
        if let Some(change) = change(transfer::KEYS) {
            let ids: Vec<String> = items(change.to.as_ref()).into_iter().map(|name| name + ".").collect();
            settings
                .insert(if spec.is_copy() { "slave_tsig_key_ids" } else { "master_tsig_key_ids" }.into(), ids.into());
        }
        if !settings.is_empty() {
            return Ok(step("change the zone's settings", live, ZoneChange::Settings(settings.into())));
        }
        for (key, kind) in transfer::LISTS {
            if let Some(change) = change(key) {
                return Ok(step(&format!("set {key}"), live, ZoneChange::Metadata(kind, items(change.to.as_ref()))));
            }
        }
        let names = change("nameservers").map(|change| items(change.to.as_ref()));
        let ttl = change(NAMESERVER_TTL).and_then(|change| text(change.to.clone()).parse().ok());
        if names.is_some() || ttl.is_some() {
            return Ok(step("set the name servers", live, ZoneChange::Nameservers { names, ttl }));
        }
        let field = |key: &str| match change(key) {
            Some(change) => SoaField::Set(text(change.to.clone())),
            None => SoaField::Keep { otherwise: text(spec.declared_or_default(key)) },
        };
        Ok(step("set the SOA record", live, ZoneChange::Soa(Box::new(SOA_KEYS.map(field)))))
    }

    fn write_mark(scene: &Scene<Self>, live: &LiveZone, mark: Option<&Mark>) -> Next<Self> {
        let account = new_account(live, mark);
        // A zone that is adopted again has no keys in its mark yet, and must not forget those that it lost.
        let spec = scene.desired.spec::<Self>(scene.provider, live.zone.name.as_str());
        let wants_keys = mark.is_some() && spec.is_some_and(ZoneSpec::is_signed);
        let known_keys = if mark.is_some_and(|mark| mark.note(LOST_PART_NOTE).is_some()) {
            Some(vec![signing::LOST_WITH_ZONE.to_owned()])
        } else {
            live.signing.new_note(wants_keys || covers_keys(mark))
        };
        Ok(step(storing(mark), live, ZoneChange::Mark { mark: mark.cloned(), account, known_keys }))
    }

    fn is_mark_incomplete(live: &LiveZone) -> bool {
        live.is_being_filled || covers_keys(live.stamp.mark()) && live.signing.new_note(true).is_some()
    }

    fn before_destruction(outlook: &Outlook, live: &LiveZone) -> Vec<Upkeep<Self>> {
        super::parent::before_destruction(outlook, live)
    }

    fn destroy(_: &Scene<Self>, live: &LiveZone, part: Option<&str>) -> Next<Self> {
        match (part, live.records.values().find(|record| record.is_held())) {
            (Some(_), _) => match &live.ds_note {
                Some(note) => Err(note.obstacle(&live.zone.name)),
                None => Ok(step("destroy the DNSSEC keys", live, ZoneChange::Settings(json!({"dnssec": false})))),
            },
            (None, Some(held)) => Err(Obstacle::Held(
                Problem::new(format!("its record set {} {} is on hold, and would go with it", held.name, held.rtype))
                    .hint(format!("to end the hold, remove that record set's comment `{HOLD}`")),
            )),
            (None, None) => Ok(step("destroy the zone", live, ZoneChange::Delete)),
        }
    }
}

impl Data<Self> for Zone {
    /// The register lies in the zone, so a zone that has it is the one that it tells of.
    fn traces(&self, _: &Inventory, _: &LiveZone) -> Traces {
        Traces { identity: Some("zone".into()), ..Traces::default() }
    }

    fn loss(&self, live: &LiveZone, part: Option<&str>) -> String {
        let foreign = live.records.values().filter(|record| {
            record.stamp.mark().is_some_and(|mark| live.stamp.mark().is_some_and(|own| own.project != mark.project))
        });
        match (part, live.records.len(), foreign.count()) {
            (Some(_), ..) if live.ds_note.is_some() => "the zone's DNSSEC keys".into(),
            (Some(_), ..) => "the zone's DNSSEC keys (remove its DS record from the parent first)".into(),
            (None, count, 0) => format!("the zone and its {count} record sets"),
            (None, count, foreign) => format!("the zone and its {count} record sets ({foreign} of other projects)"),
        }
    }

    fn is_part(&self, key: &str) -> bool {
        key == DNSSEC
    }

    fn as_orphan(&self, _: &LiveZone) -> &'static str {
        "it keeps its records"
    }
}
