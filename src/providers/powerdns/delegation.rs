//! `delegate: true`: a zone's NS, glue and DS records in its parent.

use super::inventory::{LiveZone, record_key};
use super::parent::{DsNote, Parent};
use super::rdata::RecordType;
use super::record::RecordSpec;
use super::zone::{NAMESERVER_TTL, ZoneSpec};
use super::{PROVIDER, Record, Zone};
use crate::base::document::{Problem, Scalar, Span};
use crate::base::value::{Domain, Ttl};
use crate::manifest::Resolver;
use crate::plan::{
    Address, Derivation, Desired, Need, OWNER_KEY_NOTE, Observation, Obstacle, Resource, ResourceId, Rules, Until,
    Value, World,
};
use std::sync::Arc;

pub struct Delegation {
    owner: ResourceId,
    child: Address,
    /// Its declared secondaries.
    copies: Vec<Address>,
    origin: Span,
    rules: Arc<Rules>,
}

/// A delegation, with what is known of both zones.
struct Cut<'a> {
    delegation: &'a Delegation,
    desired: &'a Desired,
    parent: Parent,
    spec: &'a ZoneSpec,
    live: Option<&'a LiveZone>,
}

impl Delegation {
    pub fn new(resolver: &Resolver, child: &Address, copies: Vec<Address>) -> Self {
        let rules = Arc::new(Rules { adopt: resolver.lifecycle().adoption(), ..Rules::default() });
        Self { owner: resolver.id().clone(), child: child.clone(), copies, origin: resolver.span("/delegate"), rules }
    }
}

impl Derivation for Delegation {
    fn derive(&self, desired: &Desired, world: &World) -> Vec<Resource> {
        let Some(spec) = desired.spec::<Zone>(&self.child.provider, &self.child.key) else { return Vec::new() };
        let Some(parent) = Parent::find(desired, world, &self.child.provider, &spec.name) else { return Vec::new() };
        let live = if let Observation::Present(live) = world.find::<Zone>(&self.child) { Some(live) } else { None };
        let is_nearest = spec.name.relative_to(&parent.zone).is_some_and(|labels| !labels.contains('.'));
        let unseen = world.unreachable_providers().find(|(_, of_type)| *of_type == PROVIDER && !is_nearest);
        let mut resources = Cut { delegation: self, desired, parent, spec, live }.resources();
        if let Some((provider, _)) = unseen {
            let why = format!("provider `{provider}` is out of reach, and the parent zone may be there");
            for resource in &mut resources {
                resource.undetermined = Some(Box::new(Obstacle::Waiting(why.clone(), None)));
            }
        }
        resources
    }
}

fn after(address: &Address) -> Need {
    Need { address: address.clone(), until: Until::Settled }
}

impl Cut<'_> {
    /// The glue comes first, then the name servers, and the DS record when every server of the child signs.
    fn resources(&self) -> Vec<Resource> {
        let servers = match (self.spec.values.get("nameservers"), self.live.and_then(|live| live.apex("NS"))) {
            (Some(Value::Set(declared)), _) => Ok(declared.clone()),
            (_, Some(found)) => Ok(found.values.clone()),
            _ => Err(Obstacle::Waiting("the zone's name servers are not known".into(), None)),
        };
        let (mut resources, mut lacking) = (Vec::new(), None);
        let inside =
            servers.iter().flatten().map(|name| Domain::from_server(name)).filter(|it| it.is_in(&self.spec.name));
        for server in inside {
            let glue: Vec<Resource> =
                [RecordType::A, RecordType::Aaaa].into_iter().filter_map(|rtype| self.glue(&server, rtype)).collect();
            if glue.is_empty() {
                let why = format!("its name server {server} lies in the zone, and has no address there for glue");
                lacking = Some(Obstacle::Waiting(why, None));
            }
            resources.extend(glue);
        }
        let mut ns = self.record(&self.spec.name, RecordType::Ns, lacking.map_or(servers, Err));
        ns.needs.extend(resources.iter().map(|glue| after(&glue.address)));
        if self.spec.is_signed() {
            let mut ds = self.record(&self.spec.name, RecordType::Ds, self.ds_values());
            ds.needs.extend(self.delegation.copies.iter().chain([&ns.address]).map(after));
            ds.notes.push((crate::plan::GOES_FIRST_NOTE, "1".into()));
            resources.push(ds);
        }
        resources.push(ns);
        resources
    }

    /// From the manifests, or else from the server, where a guest's record is.
    fn glue(&self, server: &Domain, rtype: RecordType) -> Option<Resource> {
        let key = record_key(&self.spec.name, server, &rtype.to_string());
        let declared = self.desired.spec::<Record>(&self.delegation.child.provider, &key).map(|spec| &spec.values);
        let values = declared.or_else(|| Some(&self.live?.records.get(&key)?.values)).filter(|it| !it.is_empty())?;
        Some(self.record(server, rtype, Ok(values.clone())))
    }

    fn ds_values(&self) -> Result<Vec<String>, Obstacle> {
        let Some(live) = self.live.filter(|live| live.signing.is_signed || live.signing.has_lost_keys()) else {
            return Err(Obstacle::After(Vec::new()));
        };
        match live.signing.ds_records() {
            _ if live.signing.has_lost_keys() => {
                Err(Obstacle::Held(Problem::new("the DS record is left as it is, since the zone has lost its keys")))
            }
            Some(records) if !records.is_empty() => match live.ds_note {
                Some(DsNote::Published(..)) => Ok(records.iter().map(|ds| RecordType::Ds.read(ds)).collect()),
                _ => Err(Obstacle::After(Vec::new())),
            },
            _ => Err(Obstacle::Held(
                Problem::new("the server shows no DS record for the zone's keys")
                    .hint("let the API key read the zone's `cryptokeys`"),
            )),
        }
    }

    fn record(&self, name: &Domain, rtype: RecordType, values: Result<Vec<String>, Obstacle>) -> Resource {
        let Delegation { owner, child, origin, rules, .. } = self.delegation;
        let ttl = match self.spec.values.get(NAMESERVER_TTL) {
            Some(Value::Text(ttl)) if rtype != RecordType::Ds => Ttl::parse(ttl).ok(),
            _ => None,
        };
        let (mut values, undetermined) = values.map_or_else(|why| (Vec::new(), Some(why)), |values| (values, None));
        values.sort();
        let record = RecordSpec {
            zone: self.parent.zone.clone(),
            name: name.clone(),
            rtype,
            ttl: ttl.unwrap_or(self.parent.ttl(self.desired)),
            values,
            is_glue: matches!(rtype, RecordType::A | RecordType::Aaaa),
        };
        let is_owned = self.desired.spec::<Zone>(&self.parent.provider, self.parent.zone.as_str()).is_some();
        let mut resource = record.into_resource(&self.parent.provider, is_owned, Some(*origin));
        resource.needs.extend(Need::in_place(child));
        resource.notes.push((OWNER_KEY_NOTE, child.key.to_string()));
        Resource { owner: owner.clone(), rules: rules.clone(), undetermined: undetermined.map(Box::new), ..resource }
    }
}
