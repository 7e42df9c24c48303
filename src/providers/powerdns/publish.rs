//! A guest's `dns` key: its A, AAAA and PTR records.

use super::declared_zones::DeclaredZones;
use super::rdata::{self, RecordType};
use super::record::RecordSpec;
use super::records::Target;
use super::{Zone, reverse};
use crate::base::document::{Problem, Span};
use crate::base::value::{Domain, NicAddress, Ttl};
use crate::manifest::{GuestDns, Lease, PublishedGuest, Resolver};
use crate::plan::{
    Address, Derivation, Desired, Need, OWNER_KEY_NOTE, Obstacle, Poll, Resource, ResourceId, Rules, Until, World,
};
use crate::provider::guest::is_reachable;
use std::net::IpAddr;
use std::sync::Arc;

struct Publication {
    owner: ResourceId,
    guest: Address,
    origin: Span,
    rules: Arc<Rules>,
    provider: Arc<str>,
    zone: Domain,
    name: Domain,
    ttl: Ttl,
    /// The declared reverse zones, if PTR records are wanted.
    reverse_zones: Option<Vec<(Arc<str>, Domain)>>,
    slot: String,
    addresses: Vec<NicAddress>,
    lease: fn(&World, &Address, &str) -> Lease,
}

pub fn publish(resolver: &mut Resolver, dns: &GuestDns, guest: &PublishedGuest) {
    let PublishedGuest { hostname, addresses, .. } = *guest;
    if addresses.is_empty() {
        let problem = Problem::new(format!("`dns` has nothing to publish, since {} has no `address`", dns.nic()));
        return resolver.missing("/dns", problem.hint("give it a static address, or `address: dhcp`"));
    }
    let target = Target::named(resolver, "/dns", &dns.zone, dns.provider.as_deref());
    let Some(name) = resolver.check("/dns", rdata::owner(hostname.as_str(), &target.zone)) else { return };
    let ignores_dns = resolver.lifecycle().ignore.iter().filter_map(|key| match key.as_str() {
        "dns" => Some(&["values", "ttl"][..]),
        "dns.ttl" => Some(&["ttl"][..]),
        _ => None,
    });
    let publication = Publication {
        owner: resolver.id().clone(),
        guest: guest.address.clone(),
        origin: resolver.span("/dns"),
        rules: Arc::new(Rules {
            adopt: resolver.lifecycle().adoption(),
            ignore: ignores_dns.flatten().map(|key| (*key).to_owned()).collect(),
            ..Rules::default()
        }),
        provider: target.provider.clone(),
        zone: target.zone.clone(),
        name,
        ttl: dns.ttl.unwrap_or(target.default_ttl),
        reverse_zones: (dns.ptr == Some(true)).then(|| DeclaredZones::of(resolver).reverse_zones.clone()),
        slot: dns.nic().to_owned(),
        addresses: addresses.to_vec(),
        lease: guest.lease,
    };
    for (index, address) in addresses.iter().enumerate() {
        if addresses[..index].iter().all(|earlier| earlier.is_ipv4() != address.is_ipv4()) {
            target.claim(resolver, "/dns", &publication.forward(*address, &[]));
        }
        if let Some((provider, record)) = address.fixed().and_then(|net| publication.pointer(net.addr(), [])) {
            Target::new(resolver, provider, record.zone.clone()).claim(resolver, "/dns/ptr", &record);
        }
    }
    resolver.derive(publication);
}

impl Publication {
    fn record(&self, zone: Domain, name: Domain, rtype: RecordType, values: Vec<String>) -> RecordSpec {
        RecordSpec { zone, name, rtype, ttl: self.ttl, values, is_glue: false }
    }

    fn forward(&self, declared: NicAddress, addresses: &[IpAddr]) -> RecordSpec {
        let rtype = if declared.is_ipv4() { RecordType::A } else { RecordType::Aaaa };
        self.record(self.zone.clone(), self.name.clone(), rtype, addresses.iter().map(IpAddr::to_string).collect())
    }

    /// The most specific zone wins; among equals a declared one, and then one on the forward zone's server.
    fn pointer(&self, address: IpAddr, on_server: impl IntoIterator<Item = Domain>) -> Option<(Arc<str>, RecordSpec)> {
        let declared = self.reverse_zones.as_ref()?.iter().cloned().map(|(provider, zone)| (true, provider, zone));
        let candidates = declared.chain(on_server.into_iter().map(|zone| (false, self.provider.clone(), zone)));
        let covering = candidates.filter_map(|(is_declared, provider, zone)| {
            Some((is_declared, provider, reverse::name_in(&zone, address)?, zone))
        });
        let (_, provider, name, zone) = covering.max_by_key(|(is_declared, provider, _, zone)| {
            (zone.as_str().split('.').count(), *is_declared, *provider == self.provider)
        })?;
        Some((provider, self.record(zone, name, RecordType::Ptr, vec![self.name.absolute()])))
    }

    fn resource(
        &self,
        desired: &Desired,
        provider: &Arc<str>,
        record: RecordSpec,
        undetermined: Option<Obstacle>,
    ) -> Resource {
        let is_owned = desired.spec::<Zone>(provider, record.zone.as_str()).is_some();
        let mut resource = record.into_resource(provider, is_owned, Some(self.origin));
        // An address that is not known yet is no surprise while the guest is still to be created.
        let until = if matches!(undetermined, Some(Obstacle::Waiting(..))) { Until::Exists } else { Until::Addressed };
        resource.needs.push(Need { address: self.guest.clone(), until });
        resource.notes.push((OWNER_KEY_NOTE, self.guest.key.to_string()));
        Resource {
            owner: self.owner.clone(),
            rules: self.rules.clone(),
            undetermined: undetermined.map(Box::new),
            ..resource
        }
    }

    fn pointer_resource(&self, desired: &Desired, world: &World, address: IpAddr) -> Resource {
        let inventory = world.inventory::<Zone>(&self.provider);
        let zones =
            inventory.iter().flat_map(|inventory| inventory.zones.keys()).filter(|name| name.ends_with(".arpa"));
        if let Some((provider, record)) = self.pointer(address, zones.map(|name| Domain::from_server(name))) {
            return self.resource(desired, &provider, record, None);
        }
        let name = reverse::reverse_name(address);
        let usual: Vec<&str> = name.as_str().split('.').skip(if address.is_ipv4() { 1 } else { 16 }).collect();
        let usual = Domain::from_server(&usual.join("."));
        let problem = Problem::new(format!("no reverse zone covers {address}"))
            .hint(format!("declare a DnsZone such as {usual}, or unset `dns.ptr`"));
        self.resource(
            desired,
            &self.provider,
            self.record(usual, name, RecordType::Ptr, Vec::new()),
            Some(Obstacle::Conflict(problem)),
        )
    }
}

impl Derivation for Publication {
    fn derive(&self, desired: &Desired, world: &World) -> Vec<Resource> {
        let mut resources = Vec::new();
        for declared in &self.addresses {
            let lease = match declared.fixed() {
                Some(net) => Lease { addresses: vec![net.addr()], ..Lease::default() },
                None => (self.lease)(world, &self.guest, &self.slot),
            };
            // Only the first, since later ones are often floating addresses that move between guests.
            let usable = |address: &&IpAddr| {
                address.is_ipv4() == declared.is_ipv4() && (declared.fixed().is_some() || is_reachable(address))
            };
            let address = lease.addresses.iter().find(usable).copied();
            let undetermined = address.is_none().then(|| {
                let poll = lease.patience.map(|patience| Poll { other: Some(self.guest.clone()), patience });
                Obstacle::Waiting(format!("the address of {} is not known: {}", self.owner, lease.why_not), poll)
            });
            let forward =
                self.resource(desired, &self.provider, self.forward(*declared, address.as_slice()), undetermined);
            let to_point_from = if self.reverse_zones.is_some() { address } else { None };
            let pointer = to_point_from.map(|address| {
                let mut pointer = self.pointer_resource(desired, world, address);
                // It must not point at a name that does not resolve.
                pointer.needs.push(Need { address: forward.address.clone(), until: Until::Settled });
                pointer
            });
            resources.extend([forward].into_iter().chain(pointer));
        }
        resources
    }
}
