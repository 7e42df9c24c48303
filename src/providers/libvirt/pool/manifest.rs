//! A pool as it is written.

use super::Pool;
use super::kind::PoolSpec;
use crate::base::document::Problem;
use crate::base::value::Name;
use crate::manifest::{Claim, Lifecycle, Manifest, Resolver};
use crate::plan::{Address, Field, Value};
use crate::providers::libvirt::names::{AbsolutePath, HostedName, check_same_host, claim_address, hosted_name};
use crate::providers::libvirt::service;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A libvirt storage pool: a folder that trueup looks after, or a pool that is already on the host.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PoolManifest {
    /// The libvirt provider. Default: the only one, or the default one.
    provider: Option<String>,
    /// The pool's name on the host. Default: `metadata.name`.
    name: Option<HostedName>,
    /// The folder on the host. It is made if it is missing, and cannot change afterwards.
    path: Option<AbsolutePath>,
    /// Instead of `path`: put volumes into the pool that already has this name, and never mark, change or remove it.
    existing: Option<bool>,
    /// Start the pool when the host starts. Default: true.
    autostart: Option<bool>,
    /// How the pool is taken over, renamed and ordered.
    #[serde(default)]
    lifecycle: Lifecycle,
}

impl PoolManifest {
    /// With `find_provider`, since a wrong provider is this manifest's fault to report.
    pub fn address(&self, resolver: &Resolver, name: &Name) -> Address {
        let provider = resolver.find_provider::<Pool>(self.provider.as_deref()).unwrap_or_default();
        Address::of::<Pool>(&provider, &hosted_name(self.name.as_ref(), name))
    }
}

/// The address of the pool that the manifest of the object at `from` names.
pub fn refer_to_pool(resolver: &mut Resolver, pointer: &str, name: &Name, from: &Address) -> Option<Address> {
    let address = resolver.refer::<PoolManifest>(pointer, name)?.address(resolver, name);
    check_same_host(resolver, pointer, from, &address);
    Some(address)
}

impl Manifest for PoolManifest {
    const KIND: &'static str = "LibvirtPool";

    fn resolve(&self, resolver: &mut Resolver) {
        let name = hosted_name(self.name.as_ref(), resolver.name());
        let address = claim_address::<Pool>(resolver, self.provider.as_deref(), &name);
        let path = self.path.as_ref().map(|path| Field::new("path", Value::text(path)));
        let fields: Vec<Field> = path.into_iter().chain(service::fields(self.autostart)).collect();
        if self.existing == Some(true) {
            return service::refuse_changes(resolver, &fields);
        }
        let Some(AbsolutePath(path)) = &self.path else {
            let hint = format!("add `path: /var/lib/libvirt/{name}`, or `existing: true` for a pool that the host has");
            return resolver.missing("", Problem::new("the pool has no `path`").hint(hint));
        };
        resolver.claim(
            "/path",
            Claim::new(&*address.provider, format!("the folder {path}")),
            "two pools cannot share one",
        );
        let spec = PoolSpec { name, path: path.clone(), autostart: self.autostart };
        resolver.declare(resolver.resource::<Pool>(address, spec, fields));
    }
}
