//! The keys of `kind: ProxmoxCluster`, and the fields that they give.

use super::super::api::Params;
use super::super::names::HostName;
use super::{ClusterSpec, HostCluster, KEY};
use crate::base::document::Problem;
use crate::base::value::{Ip, Name};
use crate::manifest::{Claim, Lifecycle, Manifest, Resolver};
use crate::plan::Identity;
use crate::plan::{Address, Fields, Kind, Need, Until, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

const MAX_NAME: usize = 15;

/// A cluster of Proxmox VE hosts. Hosts join one at a time, and never leave.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClusterManifest {
    /// The Proxmox provider in the host configuration. Default: the only one, or the default one.
    pub provider: Option<String>,
    /// The cluster's name in Proxmox, which can never change. Default: `metadata.name`.
    pub name: Option<Name>,
    /// The host on which the cluster is created, and which the provider's `url` leads to. It keeps all that it has.
    pub primary: HostName,
    /// Every host of the cluster by name, the primary included.
    #[schemars(extend("minProperties" = 1, "x-bare-keys" = true))]
    pub members: BTreeMap<HostName, Option<Member>>,
    /// The hosts that may join. A join cannot be undone, and wipes the host's users, tokens and storage definitions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub confirm_join: Vec<HostName>,
    /// Its dependencies.
    #[serde(default)]
    pub lifecycle: Lifecycle,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Member {
    /// The host's address for cluster traffic. Used only when it joins. Default: the address of its name.
    pub link0: Option<Ip>,
    /// Its address on a second, redundant network.
    pub link1: Option<Ip>,
}

/// What a guest or a file needs: that the provider's cluster, if one is declared, has all its hosts.
pub fn await_cluster(resolver: &Resolver, provider: &Arc<str>) -> Vec<Need> {
    let is_declared = resolver.all::<ClusterManifest>().next().is_some();
    Vec::from_iter(
        is_declared.then(|| Need { address: Address::of::<HostCluster>(provider, KEY), until: Until::Exists }),
    )
}

impl ClusterManifest {
    fn links(&self, resolver: &mut Resolver) -> BTreeMap<String, Params> {
        let mut members: BTreeMap<String, Params> = BTreeMap::new();
        for (host, member) in &self.members {
            let pointer = format!("/members/{host}");
            if host.0.contains('.') {
                resolver.error(
                    &pointer,
                    Problem::new(format!("`{host}` is not a host's name")).hint("use its short name, as in `pve1`"),
                );
            }
            let mut links = Params::new();
            for (key, address) in member.iter().flat_map(|member| [("link0", &member.link0), ("link1", &member.link1)])
            {
                let Some(Ip(address)) = address else { continue };
                resolver.claim(
                    &format!("{pointer}/{key}"),
                    Claim::new("", Identity::Address(*address).to_string()),
                    "give each its own",
                );
                links.insert(key.into(), address.to_string());
            }
            if let Some((first, _)) = members.iter().next().filter(|(_, theirs)| !theirs.keys().eq(links.keys())) {
                let problem = Problem::new(format!("{host} and {first} do not have the same links"));
                resolver.missing(&pointer, problem.hint("give every member `link0`, and `link1` if any has it"));
            }
            members.insert(host.to_string(), links);
        }
        members
    }
}

impl Manifest for ClusterManifest {
    const KIND: &'static str = HostCluster::NAME;

    fn resolve(&self, resolver: &mut Resolver) {
        let provider = resolver.provider::<HostCluster>("/provider", self.provider.as_deref());
        resolver.claim(
            "",
            Claim::new(&*provider, "this provider's cluster".into()),
            "give each cluster its own `provider`",
        );
        let name = self.name.as_ref().unwrap_or(resolver.name());
        if name.as_str().len() > MAX_NAME || name.as_str().contains('.') || !name.0.is_host_name() {
            let problem = Problem::new(format!("`{name}` cannot be a Proxmox cluster's name"));
            resolver.error("/name", problem.hint(format!("use at most {MAX_NAME} letters, digits and inner hyphens")));
        }
        let confirmed =
            self.confirm_join.iter().enumerate().map(|(index, host)| (format!("/confirmJoin/{index}"), host));
        for (pointer, host) in confirmed.chain([("/primary".to_owned(), &self.primary)]) {
            if !self.members.contains_key(host) {
                resolver.missing(
                    &pointer,
                    Problem::new(format!("{host} is not among `members`")).hint("add it there, or correct the name"),
                );
            }
        }
        let mut fields = Fields::default();
        fields.text("name", Some(name));
        for host in self.members.keys() {
            fields.add(format!("members.{host}"), Some(Value::Present));
        }
        fields.add("hosts", Some(Value::set(self.members.keys())));
        let spec = ClusterSpec {
            name: name.to_string(),
            primary: self.primary.to_string(),
            members: self.links(resolver),
            confirmed: self.confirm_join.iter().map(ToString::to_string).collect(),
        };
        let resource = resolver.resource::<HostCluster>(Address::of::<HostCluster>(&provider, KEY), spec, fields.0);
        resolver.declare(resource);
    }
}
