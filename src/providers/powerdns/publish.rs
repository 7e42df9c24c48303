//! A guest's `dns` key: its A, AAAA and PTR records.

use super::Zone;
use super::pointers::{Forward, Pointers};
use super::rdata::{self, RecordType};
use super::record::RecordSpec;
use super::records::Target;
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
    /// If PTR records are wanted.
    pointers: Option<Pointers>,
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
        pointers: (dns.ptr == Some(true)).then(|| Pointers::new(resolver, &target.provider)),
        slot: dns.nic().to_owned(),
        addresses: addresses.to_vec(),
        lease: guest.lease,
    };
    for (index, address) in addresses.iter().enumerate() {
        if addresses[..index].iter().all(|earlier| earlier.is_ipv4() != address.is_ipv4()) {
            target.claim(resolver, "/dns", &publication.forward(*address, &[]));
        }
        if let Some((pointers, net)) = publication.pointers.as_ref().zip(address.fixed()) {
            pointers.claim(resolver, "/dns/ptr", &publication.pointing_back(net.addr()));
        }
    }
    resolver.derive(publication);
}

impl Publication {
    fn forward(&self, declared: NicAddress, addresses: &[IpAddr]) -> RecordSpec {
        let rtype = if declared.is_ipv4() { RecordType::A } else { RecordType::Aaaa };
        let values = addresses.iter().map(IpAddr::to_string).collect();
        RecordSpec { zone: self.zone.clone(), name: self.name.clone(), rtype, ttl: self.ttl, values, is_glue: false }
    }

    fn pointing_back(&self, address: IpAddr) -> Forward {
        Forward { address, name: self.name.clone(), ttl: self.ttl }
    }

    /// Makes a record the guest's.
    fn own(&self, mut resource: Resource) -> Resource {
        // An address that is not known yet is no surprise while the guest is still to be created.
        let is_awaited = matches!(resource.undetermined.as_deref(), Some(Obstacle::Waiting(..)));
        let until = if is_awaited { Until::Exists } else { Until::Addressed };
        resource.needs.insert(1, Need { address: self.guest.clone(), until });
        resource.notes.push((OWNER_KEY_NOTE, self.guest.key.to_string()));
        for field in &mut resource.fields {
            field.span = Some(self.origin);
        }
        Resource { owner: self.owner.clone(), rules: self.rules.clone(), origin: Some(self.origin), ..resource }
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
            let is_owned = desired.spec::<Zone>(&self.provider, self.zone.as_str()).is_some();
            let forward = self.forward(*declared, address.as_slice()).into_resource(&self.provider, is_owned, None);
            let pointer = self.pointers.as_ref().zip(address).map(|(pointers, address)| {
                let on_server = pointers.on_server(world);
                pointers.resource(desired, &on_server, &self.pointing_back(address), forward.address.clone())
            });
            let forward = Resource { undetermined: undetermined.map(Box::new), ..forward };
            resources.extend([forward].into_iter().chain(pointer).map(|resource| self.own(resource)));
        }
        resources
    }
}
