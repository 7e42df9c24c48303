//! The project's DnsZones, as the manifests that put records into them need to know them.

use super::manifest::{ZoneKind, ZoneManifest};
use super::{DEFAULT_TTL, Zone};
use crate::base::value::{Domain, Ttl};
use crate::manifest::Resolver;
use crate::plan::Address;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

pub struct DeclaredZone {
    pub is_secondary: bool,
    pub default_ttl: Ttl,
}

/// The maps are by provider and name.
#[derive(Default)]
pub struct DeclaredZones {
    pub zones: HashMap<(Arc<str>, Domain), DeclaredZone>,
    /// The declared zones below a name, whether or not that is a declared zone itself.
    pub children: HashMap<(Arc<str>, Domain), Vec<Domain>>,
    /// Those that take records.
    pub reverse_zones: Vec<(Arc<str>, Domain)>,
    /// By name alone: the providers on which the zone is declared as one that others may transfer.
    pub sources: HashMap<Domain, Vec<Arc<str>>>,
    /// The same for those on which it is transferred.
    pub copies: HashMap<Domain, Vec<Arc<str>>>,
    /// The zones that each catalog lists.
    pub members: HashMap<Address, Vec<Address>>,
}

impl DeclaredZones {
    pub fn of(resolver: &Resolver) -> Rc<Self> {
        resolver.index(|| {
            let mut declared = Self::default();
            for (name, manifest) in resolver.all::<ZoneManifest>() {
                let provider = resolver.find_provider::<Zone>(manifest.provider.as_deref()).unwrap_or_default();
                if let Some(catalog) = manifest.catalog_name(resolver) {
                    let on_server = |zone: &Domain| Address::of::<Zone>(&provider, zone.as_str());
                    declared.members.entry(on_server(&catalog)).or_default().push(on_server(manifest.zone_name(name)));
                }
                declared.add(provider, manifest.zone_name(name), manifest);
            }
            declared
        })
    }

    fn add(&mut self, provider: Arc<str>, name: &Domain, manifest: &ZoneManifest) {
        for (dot, _) in name.as_str().match_indices('.') {
            let parent = Domain::from_server(&name.as_str()[dot + 1..]);
            self.children.entry((provider.clone(), parent)).or_default().push(name.clone());
        }
        let is_secondary = manifest.kind.is_some_and(ZoneKind::is_copy);
        if name.as_str().ends_with(".arpa") && !is_secondary {
            self.reverse_zones.push((provider.clone(), name.clone()));
        }
        if is_secondary {
            self.copies.entry(name.clone()).or_default().push(provider.clone());
        } else if matches!(manifest.kind, Some(ZoneKind::Primary | ZoneKind::Producer)) {
            self.sources.entry(name.clone()).or_default().push(provider.clone());
        }
        let default_ttl = manifest.ttl.unwrap_or(DEFAULT_TTL);
        self.zones.insert((provider, name.clone()), DeclaredZone { is_secondary, default_ttl });
    }
}
