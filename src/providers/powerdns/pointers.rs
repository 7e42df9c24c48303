//! PTR records that follow from A and AAAA records.

use super::declared_zones::DeclaredZones;
use super::inventory::record_key;
use super::rdata::RecordType;
use super::record::RecordSpec;
use super::records::Target;
use super::{Record, Zone, reverse};
use crate::base::document::{Problem, Span};
use crate::base::value::{Domain, Ttl};
use crate::manifest::Resolver;
use crate::plan::{Address, Derivation, Desired, Need, Obstacle, Resource, ResourceId, Rules, Until, World};
use std::net::IpAddr;
use std::sync::Arc;

/// One address of a name.
pub struct Forward {
    pub address: IpAddr,
    pub name: Domain,
    pub ttl: Ttl,
}

/// Finds the reverse zone for the addresses of one forward zone.
pub struct Pointers {
    /// That of the forward zone.
    provider: Arc<str>,
    declared: Arc<[(Arc<str>, Domain)]>,
}

impl Forward {
    fn pointer(&self, zone: Domain, name: Domain, values: Vec<String>) -> RecordSpec {
        RecordSpec { zone, name, rtype: RecordType::Ptr, ttl: self.ttl, values, is_glue: false }
    }
}

impl Pointers {
    pub fn new(resolver: &Resolver, provider: &Arc<str>) -> Self {
        Self { provider: provider.clone(), declared: DeclaredZones::of(resolver).reverse_zones.as_slice().into() }
    }

    /// The most specific zone wins; among equals a declared one, and then one on the forward zone's server.
    fn place(&self, forward: &Forward, on_server: &[Domain]) -> Option<(Arc<str>, RecordSpec)> {
        let declared = self.declared.iter().map(|(provider, zone)| (true, provider, zone));
        let candidates = declared.chain(on_server.iter().map(|zone| (false, &self.provider, zone)));
        let covering = candidates.filter_map(|(is_declared, provider, zone)| {
            Some((is_declared, provider, reverse::name_in(zone, forward.address)?, zone))
        });
        let (_, provider, name, zone) = covering.max_by_key(|(is_declared, provider, _, zone)| {
            (zone.as_str().split('.').count(), *is_declared, **provider == self.provider)
        })?;
        Some((provider.clone(), forward.pointer(zone.clone(), name, vec![forward.name.absolute()])))
    }

    /// Checks that nothing else declares the record, if its zone is declared.
    pub fn claim(&self, resolver: &mut Resolver, pointer: &str, forward: &Forward) {
        if let Some((provider, record)) = self.place(forward, &[]) {
            Target::new(resolver, provider, record.zone.clone()).claim(resolver, pointer, &record);
        }
    }

    /// The reverse zones that take records on the forward zone's server.
    pub fn on_server(&self, world: &World) -> Vec<Domain> {
        let Ok(inventory) = world.inventory::<Zone>(&self.provider) else { return Vec::new() };
        let names = inventory.zones.keys().filter(|name| name.ends_with(".arpa") && !inventory.copies.contains(*name));
        names.map(|name| Domain::from_server(name)).collect()
    }

    /// `record` is the address of the forward record. The caller says who owns the result.
    pub fn resource(&self, desired: &Desired, on_server: &[Domain], forward: &Forward, record: Address) -> Resource {
        let mut resource = match self.place(forward, on_server) {
            Some((provider, pointer)) => {
                let is_owned = desired.spec::<Zone>(&provider, pointer.zone.as_str()).is_some();
                pointer.into_resource(&provider, is_owned, None)
            }
            None => self.homeless(forward),
        };
        // It must not point at a name that does not resolve.
        resource.needs.push(Need { address: record, until: Until::Settled });
        resource
    }

    fn homeless(&self, forward: &Forward) -> Resource {
        let address = forward.address;
        let name = reverse::reverse_name(address);
        let usual: Vec<&str> = name.as_str().split('.').skip(if address.is_ipv4() { 1 } else { 16 }).collect();
        let usual = Domain::from_server(&usual.join("."));
        let problem = Problem::new(format!("no reverse zone covers {address}"))
            .hint(format!("declare a DnsZone such as {usual}, or unset `ptr`"));
        let resource = forward.pointer(usual, name, Vec::new()).into_resource(&self.provider, false, None);
        Resource { undetermined: Some(Box::new(Obstacle::Conflict(problem))), ..resource }
    }
}

/// Those for the records of one manifest that have `ptr: true`.
pub struct PlainPointers {
    pointers: Pointers,
    owner: ResourceId,
    rules: Arc<Rules>,
    /// Each with the address of its record, and the place of its `ptr`.
    forwards: Vec<(Forward, Address, Span)>,
}

impl PlainPointers {
    pub fn new(pointers: Pointers, owner: &ResourceId, rules: &Arc<Rules>) -> Self {
        Self { pointers, owner: owner.clone(), rules: rules.clone(), forwards: Vec::new() }
    }

    pub fn add(&mut self, resolver: &mut Resolver, pointer: &str, record: &RecordSpec) {
        if !matches!(record.rtype, RecordType::A | RecordType::Aaaa) || record.name.as_str().starts_with('*') {
            let problem = Problem::new("`ptr` is only for A and AAAA records, and not for wildcards");
            return resolver.error(pointer, problem.hint("remove it"));
        }
        let key = record_key(&record.zone, &record.name, &record.rtype.to_string());
        for address in record.values.iter().filter_map(|value| value.parse().ok()) {
            let forward = Forward { address, name: record.name.clone(), ttl: record.ttl };
            self.pointers.claim(resolver, pointer, &forward);
            self.forwards.push((forward, Address::of::<Record>(&self.pointers.provider, &key), resolver.span(pointer)));
        }
    }
}

impl Derivation for PlainPointers {
    fn derive(&self, desired: &Desired, world: &World) -> Vec<Resource> {
        let on_server = self.pointers.on_server(world);
        let resource = |(forward, record, origin): &(Forward, Address, Span)| Resource {
            owner: self.owner.clone(),
            rules: self.rules.clone(),
            origin: Some(*origin),
            ..self.pointers.resource(desired, &on_server, forward, record.clone())
        };
        self.forwards.iter().map(resource).collect()
    }
}
