//! Addresses, as rules, IP sets and aliases name them.

use super::super::super::section::SectionManifest;
use super::super::selector::Selector;
use super::{Alias, IpSet};
use crate::base::document::{Problem, checked_text};
use crate::base::value::Name;
use crate::manifest::Resolver;
use crate::plan::Need;
use ipnet::IpNet;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

checked_text! {
    /// That of an IP set, an alias or a security group. Proxmox ignores its case.
    FirewallName, "firewall-name", "a name that the firewall takes",
    "use two or more letters, digits, `-` and `_`, beginning with a letter",
    |text| is_name(text).then(|| text.to_ascii_lowercase());
}

pub fn is_name(text: &str) -> bool {
    (2..=64).contains(&text.len())
        && text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

/// One item of a rule's `source` or `dest`, or one entry of an IP set.
#[derive(Clone, Debug, PartialEq)]
pub enum Peer {
    Network(IpNet),
    Range(IpAddr, IpAddr),
    IpSet(Reference),
    Alias(Reference),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    /// `dc`, `guest` or `sdn`. Without one, a guest's own comes before the cluster's.
    scope: Option<String>,
    name: String,
}

impl Reference {
    fn parse(text: &str) -> Option<Self> {
        let (scope, name) = text.split_once('/').map_or((None, text), |(scope, name)| (Some(scope), name));
        let is_valid = is_name(name) && scope.is_none_or(|scope| ["dc", "guest", "sdn"].contains(&scope));
        is_valid.then(|| Self { scope: scope.map(String::from), name: name.to_ascii_lowercase() })
    }

    fn of_cluster(name: &FirewallName) -> Self {
        Self { scope: Some("dc".into()), name: name.0.clone() }
    }

    /// Its name, if it may be one of the cluster's.
    pub fn in_cluster(&self) -> Option<&str> {
        self.scope.as_deref().is_none_or(|scope| scope == "dc").then_some(&self.name)
    }

    pub fn is_scoped(&self) -> bool {
        self.scope.is_some()
    }
}

impl std::fmt::Display for Reference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.scope {
            Some(scope) => write!(f, "{scope}/{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

pub fn network(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

/// Proxmox writes a single address without its prefix length.
pub fn spell(network: &IpNet) -> String {
    if network.prefix_len() == network.max_prefix_len() { network.addr().to_string() } else { network.to_string() }
}

impl Peer {
    /// From Proxmox's spelling.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let range = || {
            let (first, last) = text.split_once('-')?;
            let (first, last): (IpAddr, IpAddr) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
            (first <= last && first.is_ipv4() == last.is_ipv4()).then_some(Self::Range(first, last))
        };
        match text.strip_prefix('+') {
            Some(set) => Reference::parse(set).map(Self::IpSet),
            None => network(text).map(Self::Network).or_else(range).or_else(|| Reference::parse(text).map(Self::Alias)),
        }
    }

    pub fn is_ipv4(&self) -> Option<bool> {
        match self {
            Self::Network(network) => Some(network.addr().is_ipv4()),
            Self::Range(first, _) => Some(first.is_ipv4()),
            Self::IpSet(_) | Self::Alias(_) => None,
        }
    }

    /// As a manifest has it.
    pub fn written(&self) -> Json {
        match self {
            Self::IpSet(set) if set.scope.as_deref() == Some("dc") => json!({"ipSet": set.name}),
            Self::Alias(alias) if alias.scope.as_deref() == Some("dc") => json!({"alias": alias.name}),
            other => json!(other.to_string()),
        }
    }

    /// That the set or alias which it names is in place, if the project declares it.
    pub fn needs(&self, resolver: &mut Resolver, provider: &Arc<str>, pointer: &str) -> Vec<Need> {
        match self {
            Self::IpSet(set) => set
                .in_cluster()
                .map(|name| SectionManifest::<IpSet>::need(resolver, provider, pointer, name))
                .unwrap_or_default(),
            Self::Alias(alias) => {
                alias.in_cluster().map(|name| Alias::need(resolver, provider, name)).unwrap_or_default()
            }
            Self::Network(_) | Self::Range(..) => Vec::new(),
        }
    }
}

/// As Proxmox spells it.
impl std::fmt::Display for Peer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Network(network) => f.write_str(&spell(network)),
            Self::Range(first, last) => write!(f, "{first}-{last}"),
            Self::IpSet(set) => write!(f, "+{set}"),
            Self::Alias(alias) => alias.fmt(f),
        }
    }
}

/// Addresses, as a manifest writes them.
#[derive(Clone, Deserialize, Serialize)]
#[serde(untagged)]
pub enum WrittenPeer {
    Text(String),
    Named(Named),
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Named {
    /// The addresses in this IP set of the cluster.
    ip_set: Option<FirewallName>,
    /// The address that has this name among the cluster's `aliases`.
    alias: Option<FirewallName>,
    /// The fixed addresses of the nodes of this `Cluster`.
    cluster: Option<Name>,
    /// Only those of this group of the cluster.
    group: Option<Name>,
    /// The fixed addresses of the guests that have all these labels.
    labels: Option<BTreeMap<String, String>>,
    /// The fixed addresses of the guest with this `metadata.name`.
    name: Option<Name>,
}

impl JsonSchema for WrittenPeer {
    fn schema_name() -> Cow<'static, str> {
        "FirewallPeer".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = Named::json_schema(generator);
        schema.insert("type".into(), json!(["string", "object"]));
        schema
    }
}

/// The same in an IP set, which cannot hold another set.
#[derive(Deserialize, Serialize, JsonSchema)]
#[schemars(transform = without_keys(&["ipSet"]))]
pub struct WrittenMember(WrittenPeer);

pub fn without_keys(keys: &'static [&'static str]) -> impl FnMut(&mut Schema) {
    move |schema| {
        if let Some(Json::Object(properties)) = schema.get_mut("properties") {
            properties.retain(|key, _| !keys.contains(&key.as_str()));
        }
    }
}

/// One address or name, with the guest that has it if a selector gave it.
pub struct Resolved {
    pub peer: Peer,
    pub vmid: Option<u32>,
}

impl WrittenPeer {
    pub fn is_selector(&self) -> bool {
        matches!(self, Self::Named(named) if named.ip_set.is_none() && named.alias.is_none())
    }

    /// `None` if it is faulty, which is reported.
    pub fn resolve(&self, resolver: &mut Resolver, provider: &str, pointer: &str) -> Option<Vec<Resolved>> {
        let plain = |peer: Peer| Resolved { peer, vmid: None };
        let named = match self {
            Self::Text(text) => {
                return resolver.check(pointer, parse_list(text)).map(|list| list.into_iter().map(plain).collect());
            }
            Self::Named(named) => named.clone(),
        };
        let Named { ip_set, alias, cluster, group, labels, name } = named;
        let selector = Selector { cluster, group, labels, name, vmid: None };
        match (ip_set, alias) {
            (Some(set), None) if selector.is_empty() => Some(vec![plain(Peer::IpSet(Reference::of_cluster(&set)))]),
            (None, Some(alias)) if selector.is_empty() => Some(vec![plain(Peer::Alias(Reference::of_cluster(&alias)))]),
            (None, None) => {
                let mut found = Vec::new();
                for guest in selector.choose(resolver, pointer, provider)? {
                    let peers =
                        guest.addresses(resolver, pointer).iter().map(|address| Peer::Network((*address).into()));
                    found.extend(peers.map(|peer| Resolved { peer, vmid: Some(guest.vmid) }));
                }
                Some(found)
            }
            _ => {
                let problem = Problem::new("`ipSet` and `alias` cannot be combined with other keys");
                resolver.error(pointer, problem.hint("keep one key"));
                None
            }
        }
    }
}

fn parse_list(text: &str) -> Result<Vec<Peer>, Problem> {
    if ["any", "all", "*"].contains(&text.trim().to_ascii_lowercase().as_str()) {
        return Err(
            Problem::new(format!("`{text}` is not an address")).hint("a rule without this key matches every address")
        );
    }
    let parse = |item: &str| {
        Peer::parse(item).ok_or_else(|| {
            Problem::new(format!("`{}` is not an address, a network or a range", item.trim()))
                .hint("write it as in `192.0.2.7`, `192.0.2.0/24` or `192.0.2.10-192.0.2.19`, or as `{ipSet: NAME}`")
        })
    };
    text.split(',').map(parse).collect()
}
