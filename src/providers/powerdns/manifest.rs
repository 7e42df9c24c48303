//! `kind: DnsZone`.

use super::DEFAULT_TTL;
use super::declared_zones::DeclaredZones;
use super::delegation::Delegation;
use super::rdata::{self, RecordType, mailbox};
use super::records::{RecordEntry, Target};
use super::transfer::Transfer;
use super::zone::{CATALOG, NAMESERVER_TTL, SOA_KEYS, Zone, ZoneSpec};
use crate::base::document::{Problem, Scalar, scalar};
use crate::base::value::{Domain, Name, Ttl};
use crate::manifest::{Claim, Lifecycle, Manifest, Resolver};
use crate::plan::{Address, Field, Need, Until, Value};
use globset::{Glob, GlobMatcher};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::{IpAddr, SocketAddr};

/// A zone that the project owns, with its records.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ZoneManifest {
    /// The PowerDNS provider in the host configuration. Default: the only one, or the default one.
    pub(super) provider: Option<String>,
    /// The zone's name on the server, if it is not `metadata.name`.
    name: Option<Name>,
    /// `native` is replicated by the database, `primary` notifies secondaries, `secondary` is transferred from `primaries`. `producer` and `consumer` are the two sides of a catalog zone. Default: `native`.
    pub(super) kind: Option<ZoneKind>,
    /// For a secondary zone: the addresses to transfer it from, each with an optional port.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    primaries: Vec<Primary>,
    /// Who may transfer the zone and is notified, or the key with which a secondary asks for it.
    transfer: Option<Transfer>,
    /// For a primary zone: the `producer` zone that lists it, so that secondaries pick it up by themselves.
    catalog: Option<Name>,
    /// The NS records at the apex.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    nameservers: Vec<String>,
    /// Their time to live. Default: 3600.
    nameserver_ttl: Option<Ttl>,
    /// Keep the zone's NS, glue and DS records in its parent zone, on whichever configured server has that.
    delegate: Option<bool>,
    /// Fields of the SOA record. The serial is the server's.
    #[serde(default)]
    soa: Soa,
    /// Sign the zone. Its keys are destroyed only when `DnsZone/NAME/dnssec` is listed under `destroy`.
    dnssec: Option<bool>,
    /// The time to live of records that give none. Default: 3600.
    pub(super) ttl: Option<Ttl>,
    /// Delete records that no project has marked. The SOA and the apex NS are spared.
    exclusive: Option<bool>,
    /// With `exclusive`: records to spare, as `NAME` or `NAME/TYPE`, where `*` matches anything, as in `_acme-challenge*/TXT`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    ignore: Vec<RecordPattern>,
    /// The zone's records.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    records: Vec<RecordEntry>,
    /// Adoption, renaming, ignored keys and dependencies.
    #[serde(default)]
    lifecycle: Lifecycle,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ZoneKind {
    Native,
    Primary,
    Secondary,
    Producer,
    Consumer,
}

impl ZoneKind {
    /// Whether it gets its content by transfer.
    pub(super) fn is_copy(self) -> bool {
        matches!(self, Self::Secondary | Self::Consumer)
    }
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Soa {
    /// The primary name server. Default: the first of `nameservers`.
    primary: Option<String>,
    /// Who is responsible, as an email address or a name. Default: `hostmaster` in the zone.
    contact: Option<String>,
    /// How often secondaries check the serial. Default: 10800.
    refresh: Option<Ttl>,
    /// How soon a secondary tries again after a failure. Default: 3600.
    retry: Option<Ttl>,
    /// How long a secondary serves the zone without contact. Default: 604800.
    expire: Option<Ttl>,
    /// How long resolvers remember that a name does not exist. Default: 3600.
    minimum: Option<Ttl>,
    /// The time to live of the SOA record. Default: 3600.
    ttl: Option<Ttl>,
}

impl ZoneManifest {
    pub(super) fn zone_name<'a>(&'a self, metadata_name: &'a Name) -> &'a Domain {
        &self.name.as_ref().unwrap_or(metadata_name).0
    }

    fn is_copy(&self) -> bool {
        self.kind.is_some_and(ZoneKind::is_copy)
    }

    fn check_kind(&self, resolver: &mut Resolver) {
        if self.is_copy() {
            if self.primaries.is_empty() {
                resolver.missing(
                    "/kind",
                    Problem::new("a secondary zone needs `primaries`").hint("list the addresses to transfer it from"),
                );
            }
            let has_soa =
                serde_json::json!(self.soa).as_object().is_some_and(|soa| soa.values().any(|value| !value.is_null()));
            let own = [
                ("nameservers", !self.nameservers.is_empty()),
                ("nameserverTtl", self.nameserver_ttl.is_some()),
                ("delegate", self.delegate == Some(true)),
                ("soa", has_soa),
                ("dnssec", self.dnssec.is_some()),
                ("exclusive", self.exclusive == Some(true)),
            ];
            for (key, _) in own.into_iter().filter(|(_, is_set)| *is_set) {
                resolver.error(
                    &format!("/{key}"),
                    Problem::new(format!("a secondary zone gets its content by transfer, so it takes no `{key}`"))
                        .hint("set it on the primary"),
                );
            }
        } else if !self.primaries.is_empty() {
            resolver.missing(
                "/primaries",
                Problem::new("only a secondary zone takes `primaries`").hint("add `kind: secondary`"),
            );
        } else if self.nameservers.is_empty() && !self.lifecycle.adopts() && self.kind != Some(ZoneKind::Producer) {
            resolver.missing(
                "",
                Problem::new("the zone has no `nameservers`")
                    .hint("list them, as in `nameservers: [ns1.example.com.]`"),
            );
        }
        if !self.ignore.is_empty() && self.exclusive != Some(true) {
            resolver.warn(
                "/ignore",
                Problem::new("`ignore` has no effect without `exclusive: true`").hint(
                    "without it, records that trueup did not make are left alone anyway; remove `ignore`, or \
                         set `exclusive: true`",
                ),
            );
        }
    }

    /// The name of its catalog on the server.
    pub(super) fn catalog_name(&self, resolver: &Resolver) -> Option<Domain> {
        let name = self.catalog.as_ref()?;
        Some(resolver.get::<Self>(name).map_or(&name.0, |declared| declared.zone_name(name)).clone())
    }

    fn check_catalog(&self, resolver: &mut Resolver, provider: &str) {
        let Some(name) = &self.catalog else { return };
        if self.kind != Some(ZoneKind::Primary) {
            resolver.error("/catalog", Problem::new("a catalog lists only primary zones").hint("add `kind: primary`"));
        }
        let Some(declared) = resolver.get::<Self>(name) else { return };
        let is_here = resolver.find_provider::<Zone>(declared.provider.as_deref()).is_ok_and(|its| *its == *provider);
        if declared.kind != Some(ZoneKind::Producer) || !is_here {
            let problem = Problem::new(format!("DnsZone/{name} is not a catalog zone on this zone's server"));
            resolver
                .error("/catalog", problem.hint("name a DnsZone that has `kind: producer` and the same `provider`"));
        }
    }

    fn soa_fields(&self, resolver: &mut Resolver, zone: &Domain) -> Vec<Field> {
        let Soa { primary, contact, refresh, retry, expire, minimum, ttl } = &self.soa;
        let primary = primary.as_ref().and_then(|name| resolver.check("/soa/primary", rdata::target(name, zone, true)));
        let contact = contact.as_ref().and_then(|contact| resolver.check("/soa/contact", mailbox(contact, zone)));
        let times = [refresh, retry, expire, minimum, ttl].map(|time| time.map(|time| time.to_string()));
        let values = [primary, contact].into_iter().chain(times);
        SOA_KEYS.into_iter().zip(values).filter_map(|(key, value)| Some(Field::new(key, Value::Text(value?)))).collect()
    }
}

impl Manifest for ZoneManifest {
    const KIND: &'static str = "DnsZone";

    fn resolve(&self, resolver: &mut Resolver) {
        let zone = self.zone_name(resolver.name());
        let provider = resolver.provider::<Zone>("/provider", self.provider.as_deref());
        if !resolver.claim(
            "/name",
            Claim::new(&*provider, format!("the zone {zone}")),
            "keep one DnsZone, and add further records with DnsRecords",
        ) {
            return;
        }
        self.check_kind(resolver);
        let names = self.nameservers.iter().enumerate();
        let mut nameservers: Vec<String> = names
            .filter_map(|(index, name)| {
                resolver.check(&format!("/nameservers/{index}"), RecordType::Ns.normalise(name, zone))
            })
            .collect();
        if nameservers.is_empty() && self.kind == Some(ZoneKind::Producer) {
            // Nobody queries a catalog, and RFC 9432 gives it this name server.
            nameservers.push("invalid.".into());
        }

        let (mut fields, mut needs) = (Vec::new(), Vec::new());
        fields.extend(self.kind.map(|kind| Field::new("kind", Value::text(kind))));
        fields.extend((!self.primaries.is_empty()).then(|| Field::new("primaries", Value::set(&self.primaries))));
        fields.extend((!nameservers.is_empty()).then(|| Field::new("nameservers", Value::set(&nameservers))));
        fields.extend(self.nameserver_ttl.map(|ttl| Field::new(NAMESERVER_TTL, Value::text(ttl))));
        if let Some(transfer) = &self.transfer {
            fields.extend(transfer.fields(resolver, &provider, self.is_copy(), &mut needs));
        }
        self.check_catalog(resolver, &provider);
        if let Some(catalog) = self.catalog_name(resolver) {
            needs.push(Need { address: Address::of::<Zone>(&provider, catalog.as_str()), until: Until::Exists });
            fields.push(Field::new(CATALOG, Value::text(catalog)));
        }
        fields.extend(self.soa_fields(resolver, zone));
        fields.extend(
            self.dnssec.map(|signed| Field::new("dnssec", if signed { Value::Present } else { Value::Absent })),
        );
        let declared = DeclaredZones::of(resolver);
        let on = |providers: Option<&Vec<_>>| -> Vec<Address> {
            providers.into_iter().flatten().map(|provider| Address::of::<Zone>(provider, zone.as_str())).collect()
        };
        // Of several primaries with one name, as for split views, it is not known which a secondary follows.
        let source =
            Some(on(declared.sources.get(zone))).filter(|sources| sources.len() == 1).and_then(|mut one| one.pop());
        let copies = if source.is_some() { on(declared.copies.get(zone)) } else { Vec::new() };
        let source = source.filter(|_| self.is_copy());
        needs.extend(source.iter().flat_map(Need::in_place));
        // A catalog's serial is the time in seconds. A member that joins it in the second of a transfer leaves the serial
        // as it is, so the consumer would never learn of that member.
        let members = source.iter().filter_map(|catalog| declared.members.get(catalog)).flatten();
        needs.extend(members.map(|member| Need { address: member.clone(), until: Until::Settled }));
        let spec = ZoneSpec {
            name: zone.clone(),
            values: fields.iter().map(|field| (field.key.to_string(), field.value.clone())).collect(),
            first_nameserver: nameservers.into_iter().next(),
            spared: (self.exclusive == Some(true)).then(|| self.ignore.clone()),
            record_ttl: self.ttl.unwrap_or(DEFAULT_TTL),
            is_delegated: self.delegate == Some(true),
            source,
        };
        let mut resource = resolver.resource::<Zone>(Address::of::<Zone>(&provider, zone.as_str()), spec, fields);
        resource.needs.append(&mut needs);
        if self.delegate == Some(true) {
            resolver.derive(Delegation::new(resolver, &resource.address, copies));
        }
        resolver.declare(resource);
        Target::new(resolver, provider, zone.clone()).declare(resolver, &self.records, self.ttl);
    }
}

impl fmt::Display for ZoneKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The address of a primary server, printed as PowerDNS prints it.
pub struct Primary(SocketAddr);

impl Scalar for Primary {
    const FORMAT: &'static str = "server-address";

    fn parse(text: &str) -> Result<Self, Problem> {
        let text = text.trim();
        text.parse().or_else(|_| text.parse::<IpAddr>().map(|address| SocketAddr::new(address, 53))).map(Self).map_err(
            |_| {
                Problem::new(format!("`{text}` is not an address"))
                    .hint("write it as in `192.0.2.1`, `192.0.2.1:5300` or `\"[2001:db8::1]:5300\"`")
            },
        )
    }
}

impl fmt::Display for Primary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.port() == 53 { self.0.ip().fmt(f) } else { self.0.fmt(f) }
    }
}

#[derive(Clone)]
pub struct RecordPattern(GlobMatcher);

impl RecordPattern {
    /// The name may be written in any of the ways that a record's may.
    pub fn matches(&self, zone: &Domain, name: &Domain, rtype: &str) -> bool {
        let relative = name.relative_to(zone).map_or("", |relative| if relative.is_empty() { "@" } else { relative });
        let rtype = rtype.to_ascii_lowercase();
        [relative, name.as_str(), &name.absolute()]
            .iter()
            .any(|name| self.0.is_match(name) || self.0.is_match(format!("{name}/{rtype}")))
    }
}

impl Scalar for RecordPattern {
    const FORMAT: &'static str = "record-pattern";

    fn parse(text: &str) -> Result<Self, Problem> {
        let glob = Glob::new(&text.trim().to_ascii_lowercase());
        glob.map(|glob| Self(glob.compile_matcher())).map_err(|error| {
            Problem::new(format!("`{text}` is not a pattern: {}", error.kind()))
                .hint("write it as in `_acme-challenge*/TXT`")
        })
    }
}

impl fmt::Display for RecordPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.glob().fmt(f)
    }
}

scalar!(Primary, RecordPattern);
