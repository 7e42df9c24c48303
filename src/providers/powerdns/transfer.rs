//! A zone's `transfer` key: who may copy it, who hears of changes, and the keys that sign for them.

use super::TsigKey;
use super::api::{Metadata, values_of};
use super::manifest::Primary;
use super::tsig::KeyManifest;
use crate::base::document::{OneOrMany, Problem, Scalar, scalar};
use crate::base::value::{Domain, Name};
use crate::manifest::Resolver;
use crate::plan::{Address, Field, Need, Value};
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

pub const KEYS: &str = "transfer.keys";
/// The other fields, each with the kind of metadata that holds it.
pub const LISTS: [(&str, &str); 2] =
    [("transfer.addresses", "ALLOW-AXFR-FROM"), ("transfer.alsoNotify", "ALSO-NOTIFY")];

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Transfer {
    /// The TSIG keys whose holders may transfer the zone, each a DnsTsigKey or a key on the server. On a secondary: the one that it signs with.
    #[serde(default, skip_serializing_if = "OneOrMany::is_empty")]
    keys: OneOrMany<Name>,
    /// Addresses and networks that may transfer it without a key. `AUTO-NS` stands for its name servers.
    #[serde(default, skip_serializing_if = "OneOrMany::is_empty")]
    addresses: OneOrMany<Origin>,
    /// Servers that are notified of changes besides its name servers, each with an optional port.
    #[serde(default, skip_serializing_if = "OneOrMany::is_empty")]
    also_notify: OneOrMany<Primary>,
}

impl Transfer {
    /// Adds the declared keys to `needs`.
    pub fn fields(
        &self,
        resolver: &mut Resolver,
        provider: &Arc<str>,
        is_copy: bool,
        needs: &mut Vec<Need>,
    ) -> Vec<Field> {
        if is_copy && self.keys.0.len() > 1 {
            resolver
                .error("/transfer/keys", Problem::new("a secondary zone can use only one TSIG key").hint("keep one"));
        }
        let mut keys = Vec::new();
        for (index, name) in self.keys.0.iter().enumerate() {
            let pointer = format!("/transfer/keys/{index}");
            let Some(declared) = resolver.get::<KeyManifest>(name) else {
                if let Some(guess) = resolver.near_miss::<KeyManifest>(name) {
                    let message =
                        format!("`{name}` is not a DnsTsigKey of this project, so it must already be on the server");
                    resolver.warn(&pointer, Problem::new(message).hint(guess));
                }
                keys.push(&name.0);
                continue;
            };
            if !declared.is_on(resolver, provider) {
                let problem = Problem::new(format!("DnsTsigKey/{name} is not on provider `{provider}`"));
                resolver.error(&pointer, problem.hint("add that to the key's `providers`"));
            }
            let key = declared.key_name(name);
            needs.extend(Need::in_place(&Address::of::<TsigKey>(provider, key.as_str())));
            keys.push(key);
        }
        let lists = [Value::set(keys), Value::set(&self.addresses.0), Value::set(&self.also_notify.0)];
        let fields = [KEYS, LISTS[0].0, LISTS[1].0].into_iter().zip(lists);
        fields.filter(|(_, list)| *list != Value::Set(Vec::new())).map(|(key, list)| Field::new(key, list)).collect()
    }
}

/// As the server has it, in a manifest's spelling.
#[derive(Clone, Debug)]
pub struct LiveTransfer {
    pub allowed_keys: Vec<String>,
    /// That with which a secondary signs its requests.
    pub own_key: Vec<String>,
    addresses: Vec<String>,
    also_notify: Vec<String>,
}

fn normal<T: Scalar>(text: &str) -> String {
    T::parse(text).map_or(text.to_owned(), |value| value.to_string())
}

impl LiveTransfer {
    pub fn new(metadata: &[Metadata]) -> Self {
        let keys = |kind| values_of(metadata, kind).map(|name| Domain::from_server(name).to_string()).collect();
        Self {
            allowed_keys: keys("TSIG-ALLOW-AXFR"),
            own_key: keys("AXFR-MASTER-TSIG"),
            addresses: values_of(metadata, LISTS[0].1).map(normal::<Origin>).collect(),
            also_notify: values_of(metadata, LISTS[1].1).map(normal::<Primary>).collect(),
        }
    }

    pub fn uses(&self, key: &str) -> bool {
        self.allowed_keys.iter().chain(&self.own_key).any(|used| used == key)
    }

    /// The fields that are set.
    pub fn fields(&self, is_copy: bool) -> impl Iterator<Item = (&'static str, &[String])> {
        let keys = if is_copy { &self.own_key } else { &self.allowed_keys };
        let all = [(KEYS, &keys[..]), (LISTS[0].0, &self.addresses), (LISTS[1].0, &self.also_notify)];
        all.into_iter().filter(|(_, items)| !items.is_empty())
    }
}

enum Origin {
    Network(IpNet),
    NameServers,
}

impl Scalar for Origin {
    const FORMAT: &'static str = "address-or-network";

    fn parse(text: &str) -> Result<Self, Problem> {
        let text = text.trim();
        match text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            Ok(network) => Ok(Self::Network(network.trunc())),
            Err(_) if text.eq_ignore_ascii_case("AUTO-NS") => Ok(Self::NameServers),
            Err(_) => Err(Problem::new(format!("`{text}` is not an address or a network"))
                .hint("write it as in `192.0.2.2` or `192.0.2.0/28`")),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Network(network) if network.prefix_len() == network.max_prefix_len() => network.addr().fmt(f),
            Self::Network(network) => network.fmt(f),
            Self::NameServers => f.write_str("AUTO-NS"),
        }
    }
}

scalar!(Origin);
