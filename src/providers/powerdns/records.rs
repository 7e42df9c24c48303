//! `kind: DnsRecords`, and the records of any manifest.

use super::client::PowerDns;
use super::declared_zones::DeclaredZones;
use super::manifest::ZoneManifest;
use super::pointers::{PlainPointers, Pointers};
use super::rdata::{self, RecordType};
use super::record::RecordSpec;
use super::{DEFAULT_TTL, Zone, marks, reverse};
use crate::base::document::Problem;
use crate::base::value::{Domain, Name, Ttl};
use crate::manifest::{Claim, Lifecycle, Manifest, Resolver};
use crate::plan::{Resource, Rules};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

/// Records in any zone, whether the project owns it or not.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RecordsManifest {
    /// The name of a DnsZone, or of a zone that is already on the server.
    zone: Name,
    /// The PowerDNS provider, for a zone that is not a DnsZone of this project. Default: the only one, or the default
    /// one.
    provider: Option<String>,
    /// The time to live of records that give none. Default: the DnsZone's, or else 3600.
    ttl: Option<Ttl>,
    /// The records.
    #[serde(default)]
    records: Vec<RecordEntry>,
    /// Adoption, ignored keys and dependencies.
    #[serde(default)]
    lifecycle: Lifecycle,
}

/// All the records of one name and type.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RecordEntry {
    /// Relative to the zone, unless it ends in the zone's name or a dot. `"@"` is the zone itself.
    name: String,
    /// The record type, such as `A`, `CNAME` or `TXT`. One that PowerDNS has no name for is written as in `TYPE65280`.
    #[serde(rename = "type")]
    rtype: RecordType,
    /// The time to live, in seconds or with a unit.
    ttl: Option<Ttl>,
    /// The one value, as in a zone file. TXT is plain text, without quotes.
    value: Option<RecordValue>,
    /// Several values.
    values: Option<Vec<RecordValue>>,
    /// For A and AAAA: also keep a PTR record for each address, in the reverse zone that covers it.
    ptr: Option<bool>,
}

#[derive(Deserialize, Serialize)]
#[serde(untagged)]
enum RecordValue {
    Text(String),
    Strings { strings: Vec<String> },
}

impl JsonSchema for RecordValue {
    fn schema_name() -> Cow<'static, str> {
        "RecordValue".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let about = "For TXT: a value that is served as several separate strings, as DNS-SD needs.";
        json_schema!({
            "type": ["string", "object"],
            "properties": {"strings": {"type": "array", "items": {"type": "string"}, "description": about}},
            "additionalProperties": false,
            "minProperties": 1
        })
    }
}

impl RecordValue {
    fn normalise(&self, rtype: RecordType, zone: &Domain) -> Result<String, Problem> {
        match self {
            Self::Text(text) => rtype.normalise(text, zone),
            Self::Strings { strings } if rtype.is_text() => rdata::normalise_strings(strings),
            Self::Strings { .. } => {
                Err(Problem::new(format!("{rtype} records take no `strings`"))
                    .hint("write the value as in a zone file"))
            }
        }
    }

    fn is_quoted(&self) -> bool {
        matches!(self, Self::Text(text) if text.len() > 1 && text.starts_with('"') && text.ends_with('"'))
    }
}

/// Why no server would serve such a record at this name.
pub fn misplacement(zone: &Domain, name: &Domain, rtype: RecordType) -> Option<Problem> {
    let (message, hint) = match rtype {
        _ if marks::is_mark_record(zone, name) => ("names below `_trueup` hold ownership marks", "use another name"),
        RecordType::Cname if name == zone => {
            ("a CNAME cannot stand at the apex, beside the SOA", "use A and AAAA, or ALIAS")
        }
        RecordType::Ds if name == zone => (
            "a zone's DS records belong in its parent zone",
            "set `delegate: true` on the DnsZone, or give them to whoever runs the parent",
        ),
        RecordType::Dnskey if name != zone => ("a DNSKEY record stands only at the apex", "give it the name `\"@\"`"),
        RecordType::Ptr => return reverse::misnamed(zone, name),
        _ => return None,
    };
    Some(Problem::new(message).hint(hint))
}

impl Manifest for RecordsManifest {
    const KIND: &'static str = "DnsRecords";

    fn resolve(&self, resolver: &mut Resolver) {
        if resolver.get::<ZoneManifest>(&self.zone).is_some() {
            resolver.refer::<ZoneManifest>("/zone", &self.zone);
        }
        Target::named(resolver, "", &self.zone, self.provider.as_deref()).declare(resolver, &self.records, self.ttl);
    }
}

/// The zone that a manifest's records go to.
pub struct Target {
    pub provider: Arc<str>,
    pub zone: Domain,
    pub default_ttl: Ttl,
    /// Of the claims to its names.
    scope: Arc<str>,
    is_secondary: bool,
    is_owned: bool,
    /// Declared zones below it on the same server, which answer for their own names.
    children: Vec<Domain>,
}

impl Target {
    /// `pointer` leads to the map that has the keys `zone` and `provider`.
    pub fn named(resolver: &mut Resolver, pointer: &str, name: &Name, provider: Option<&str>) -> Self {
        let provider_pointer = format!("{pointer}/provider");
        let Some(declared) = resolver.get::<ZoneManifest>(name) else {
            if let Some(guess) = resolver.near_miss::<ZoneManifest>(name)
                && resolver.all::<ZoneManifest>().all(|(_, other)| other.provider.is_none())
            {
                resolver.warn(
                    &format!("{pointer}/zone"),
                    Problem::new(format!(
                        "`{name}` is not a DnsZone of this project, so it must already be on the server"
                    ))
                    .hint(guess),
                );
            }
            let provider = resolver.provider::<Zone>(&provider_pointer, provider);
            return Self::new(resolver, provider, name.0.clone());
        };
        let own = resolver.find_provider::<Zone>(declared.provider.as_deref()).unwrap_or_default();
        if provider.is_some_and(|named| !own.is_empty() && *named != *own) {
            resolver.error(
                &provider_pointer,
                Problem::new(format!("DnsZone/{name} is on provider `{own}`")).hint("leave `provider` out here"),
            );
        }
        Self::new(resolver, own, declared.zone_name(name).clone())
    }

    pub fn new(resolver: &Resolver, provider: Arc<str>, zone: Domain) -> Self {
        let (declared, key) = (DeclaredZones::of(resolver), (provider.clone(), zone.clone()));
        let own = declared.zones.get(&key);
        Self {
            scope: format!("{provider} {zone}").into(),
            provider,
            zone,
            default_ttl: own.map_or(DEFAULT_TTL, |own| own.default_ttl),
            is_secondary: own.is_some_and(|own| own.is_secondary),
            is_owned: own.is_some(),
            children: declared.children.get(&key).cloned().unwrap_or_default(),
        }
    }

    /// Checks that a record set may stand where it is, and that nothing else does.
    pub fn claim(&self, resolver: &mut Resolver, pointer: &str, record: &RecordSpec) -> bool {
        let RecordSpec { name, rtype, .. } = record;
        let forbids_lua = || resolver.client::<PowerDns>(&self.provider).is_some_and(|server| !server.allows_lua);
        let problem = if self.is_secondary {
            Problem::new(format!("{} is a secondary zone, which takes no records", self.zone))
                .hint("add them on its primary")
        } else if let Some(problem) = misplacement(&self.zone, name, *rtype) {
            problem
        } else if *rtype == RecordType::Ns && *name == self.zone {
            Problem::new("the NS records at the apex belong to the zone")
                .hint("list them under `nameservers` in its DnsZone")
        } else if *rtype == RecordType::Lua && forbids_lua() {
            Problem::new("a LUA record runs code on the DNS server").hint(format!(
                "to permit that, add `allow: [luaRecords]` to provider `{}` in the host configuration",
                self.provider
            ))
        } else if let Some(child) = self.children.iter().find(|child| record.is_shadowed_by(child)) {
            Problem::new(format!("{name} lies in the zone {child}, so it would never be served from here"))
                .hint("move it to that zone")
        } else {
            return self.claim_name(resolver, pointer, record);
        };
        resolver.error(pointer, problem);
        false
    }

    fn claim_name(&self, resolver: &mut Resolver, pointer: &str, RecordSpec { name, rtype, .. }: &RecordSpec) -> bool {
        let claim =
            |what, shared: bool| Claim { scope: self.scope.clone(), what, shared_for: shared.then_some("other types") };
        let hint = "keep one, with all the values under `values`";
        let beside = |name: &str| {
            Problem::new(format!("{name} has a CNAME beside other records"))
                .hint("a CNAME must be the only record of its name")
        };
        resolver.claim(pointer, claim(["the ", &rtype.to_string(), " record of ", name.as_str()].concat(), false), hint)
            && resolver.claim_or(pointer, claim(name.as_str().to_owned(), *rtype != RecordType::Cname), beside)
    }

    /// Declares the list under `records`.
    pub fn declare(&self, resolver: &mut Resolver, entries: &[RecordEntry], ttl: Option<Ttl>) {
        let lifecycle = resolver.lifecycle();
        let ignored = lifecycle.ignore.iter().flat_map(|key| match key.as_str() {
            "records" => &["values", "ttl"][..],
            "values" => &["values"],
            "ttl" => &["ttl"],
            _ => &[],
        });
        let rules = Arc::new(Rules {
            ignore: ignored.map(|key| (*key).to_owned()).collect(),
            adopt: lifecycle.adoption(),
            renamed_from: Vec::new(),
        });
        let delegations = entries.iter().filter(|entry| entry.rtype == RecordType::Ns);
        let servers = delegations.flat_map(|entry| entry.value.iter().chain(entry.values.iter().flatten()));
        let glue: HashSet<String> =
            servers.filter_map(|server| server.normalise(RecordType::Ns, &self.zone).ok()).collect();
        resolver.expect(entries.len(), 2);
        let mut pointers: Option<PlainPointers> = None;
        for (index, entry) in entries.iter().enumerate() {
            let pointer = format!("/records/{index}");
            let values = self.values(resolver, &pointer, entry);
            let name = rdata::owner(&entry.name, &self.zone)
                .map_err(|problem| resolver.error(&format!("{pointer}/name"), problem));
            let Ok(name) = name else { continue };
            let is_glue = !glue.is_empty() && glue.contains(&name.absolute());
            let ttl = entry.ttl.or(ttl).unwrap_or(self.default_ttl);
            let record = RecordSpec { zone: self.zone.clone(), name, rtype: entry.rtype, ttl, values, is_glue };
            if self.claim(resolver, &pointer, &record) {
                if entry.ptr == Some(true) {
                    let new = || PlainPointers::new(Pointers::new(resolver, &self.provider), resolver.id(), &rules);
                    pointers.get_or_insert_with(new).add(resolver, &format!("{pointer}/ptr"), &record);
                }
                let origin = Some(resolver.span(&pointer));
                resolver.declare(Resource {
                    rules: rules.clone(),
                    ..record.into_resource(&self.provider, self.is_owned, origin)
                });
            }
        }
        if let Some(pointers) = pointers {
            resolver.derive(pointers);
        }
    }

    fn values(&self, resolver: &mut Resolver, pointer: &str, entry: &RecordEntry) -> Vec<String> {
        let written = match (&entry.value, &entry.values) {
            (Some(value), None) => std::slice::from_ref(value),
            (None, Some(values)) if !values.is_empty() => values.as_slice(),
            (Some(_), Some(_)) => {
                resolver.error(
                    &format!("{pointer}/values"),
                    Problem::new("the record has both `value` and `values`").hint("put them all under `values`"),
                );
                &[]
            }
            _ => {
                resolver.missing(pointer, Problem::new("the record has no value").hint("give it `value` or `values`"));
                &[]
            }
        };
        let pointer_to = |index| {
            if entry.value.is_some() { format!("{pointer}/value") } else { format!("{pointer}/values/{index}") }
        };
        let mut values = std::collections::BTreeSet::new();
        for (index, value) in written.iter().enumerate() {
            if entry.rtype.is_text() && value.is_quoted() {
                resolver.warn(
                    &pointer_to(index),
                    Problem::new("these quotes become part of the text")
                        .hint("write the text plainly, and trueup quotes and splits it; or list separate strings as in `{strings: [a, b]}`"),
                );
            }
            let problem = match value.normalise(entry.rtype, &self.zone).map(|normal| values.insert(normal)) {
                Err(problem) => problem,
                Ok(false) => Problem::new("this value is listed twice").hint("remove one"),
                Ok(true) if index > 0 && entry.rtype.takes_one_value() => {
                    Problem::new(format!("a {} has only one value", entry.rtype)).hint("keep one")
                }
                Ok(true) => continue,
            };
            resolver.error(&pointer_to(index), problem);
        }
        let mut sorted = Vec::with_capacity(values.len());
        sorted.extend(values);
        sorted
    }
}
