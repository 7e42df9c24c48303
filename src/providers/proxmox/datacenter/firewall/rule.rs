//! One firewall rule, as a manifest writes it and as Proxmox keeps it.

use super::super::super::names::Identifier;
use super::super::super::section::{Declaration, FirewallComment, Parameter, Row, SectionManifest};
use super::macros::Macro;
use super::peer::{FirewallName, Peer, WrittenPeer, without_keys};
use super::{LogLevel, SecurityGroup, Verdict};
use crate::base::document::{OneOrMany, Problem, Scalar, checked_text, choices, flow, scalar};
use crate::manifest::Resolver;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};
use std::collections::BTreeMap;
use std::fmt;

const MAX_ADDRESS_LIST: usize = 512;
/// A range counts as two.
const MAX_PORTS: usize = 15;
const WITH_PORTS: [&str; 10] = ["tcp", "udp", "sctp", "dccp", "udplite", "6", "17", "33", "132", "136"];
const ICMP: [&str; 3] = ["icmp", "icmpv6", "ipv6-icmp"];

/// Proxmox's parameters with a manifest's keys, in the order in which a plan shows them.
const KEYS: [(&str, &str); 12] = [
    ("type", "direction"),
    ("action", "action"),
    ("macro", "macro"),
    ("proto", "protocol"),
    ("dport", "port"),
    ("sport", "sourcePort"),
    ("icmp-type", "icmpType"),
    ("source", "source"),
    ("dest", "destination"),
    ("iface", "interface"),
    ("log", "log"),
    ("comment", "description"),
];

/// Whose rule it is.
#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    Cluster,
    SecurityGroup,
    Guest,
}

choices! {
    Direction { In = "in", Out = "out", Forward = "forward" }
}

checked_text! {
    Protocol, "firewall-protocol", "a protocol", "write it as in `tcp`, `udp`, `icmp` or `112`",
    |text| (!text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c)))
        .then(|| text.to_ascii_lowercase());
}

/// Ports, ranges or services' names, with commas between them.
#[derive(Clone)]
pub struct Ports(String);

impl Scalar for Ports {
    const FORMAT: &'static str = "firewall-port";
    const NUMERIC: bool = true;

    fn parse(text: &str) -> Result<Self, Problem> {
        let normal = |item: &str| {
            let item = item.trim();
            let number = |text: &str| text.trim().parse::<u16>().ok();
            if item.starts_with(|c: char| c.is_ascii_alphabetic()) {
                return item.chars().all(|c| c.is_ascii_alphanumeric() || c == '-').then(|| item.to_ascii_lowercase());
            }
            match item.split_once([':', '-']) {
                Some((first, last)) => number(first)
                    .zip(number(last))
                    .filter(|(first, last)| first <= last)
                    .map(|(first, last)| format!("{first}:{last}")),
                None => number(item).map(|port| port.to_string()),
            }
        };
        let items: Option<Vec<String>> = text.split(',').map(normal).collect();
        items.map(|items| Self(items.join(","))).ok_or_else(|| {
            Problem::new(format!("`{text}` is not a port or a range of ports"))
                .hint("write it as in `443`, `8000-8100` or `[80, 443]`, with the protocol under `protocol`")
        })
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

scalar!(Ports);

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct WrittenRule {
    /// Stands for all the rules of this security group. It takes only `interface`, `enabled` and `description` with it.
    group: Option<FirewallName>,
    /// Which way the traffic goes.
    direction: Option<Direction>,
    /// What happens to it. The first rule that matches decides.
    action: Option<Verdict>,
    /// A service that Proxmox knows, such as `SSH`, instead of `protocol` and `port`.
    r#macro: Option<Macro>,
    /// As in `tcp`, `udp` or `icmp`.
    protocol: Option<Protocol>,
    /// The destination ports, as in `443`, `8000-8100` or `[80, 443]`.
    port: Option<OneOrMany<Ports>>,
    /// The source ports.
    source_port: Option<OneOrMany<Ports>>,
    /// As in `echo-request`.
    icmp_type: Option<Protocol>,
    /// Addresses and networks of one family, or one range, IP set or alias. Default: any.
    source: Option<OneOrMany<WrittenPeer>>,
    /// The destination, written in the same way as `source`.
    destination: Option<OneOrMany<WrittenPeer>>,
    /// Only on this interface. For a guest that is the NIC's slot, as in `net0`.
    interface: Option<Identifier>,
    /// The level at which what matches is logged.
    log: Option<LogLevel>,
    /// Whether the rule is in force. Default: true.
    enabled: Option<bool>,
    /// The comment that Proxmox shows.
    description: Option<FirewallComment>,
}

/// A security group's rule, which has no interface and cannot stand for another group.
#[derive(Deserialize, Serialize, JsonSchema)]
#[schemars(transform = without_keys(&["group", "interface"]))]
pub struct RuleInGroup(WrittenRule);

/// In a form in which two rules that mean the same are equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rule {
    parameters: BTreeMap<&'static str, String>,
    pub is_enabled: bool,
}

/// What cannot be parsed stays as it is, and so differs from any declared value.
fn normalised(parameter: &str, text: String) -> Option<String> {
    Some(match parameter {
        _ if text.is_empty() => return None,
        "source" | "dest" => {
            let items = text.split(',').map(|item| Peer::parse(item).map_or(item.to_owned(), |peer| peer.to_string()));
            items.collect::<Vec<_>>().join(",")
        }
        "dport" | "sport" => Ports::parse(&text).map_or(text, |ports| ports.0),
        "proto" | "icmp-type" => text.to_ascii_lowercase(),
        "log" if text == "nolog" => return None,
        _ => text,
    })
}

impl Rule {
    fn new(is_enabled: bool, parameters: impl IntoIterator<Item = (&'static str, Option<String>)>) -> Self {
        let normal = |(name, text): (&'static str, Option<String>)| Some((name, normalised(name, text?)?));
        let mut parameters: BTreeMap<_, _> = parameters.into_iter().filter_map(normal).collect();
        if parameters.get("type").is_some_and(|kind| kind == "group") {
            parameters.entry("action").and_modify(|group| group.make_ascii_lowercase());
        }
        Self { parameters, is_enabled }
    }

    pub fn of(row: &Row) -> Self {
        Self::new(row.flag("enable"), KEYS.map(|(parameter, _)| (parameter, row.get(parameter))))
    }

    pub fn get(&self, parameter: &str) -> Option<&str> {
        self.parameters.get(parameter).map(String::as_str)
    }

    /// The security group that it stands for.
    pub fn group(&self) -> Option<&str> {
        self.get("action").filter(|_| self.get("type") == Some("group"))
    }

    /// Those under `source` or `dest`. `None` stands for one that cannot be parsed.
    pub fn peers_under(&self, parameter: &str) -> impl Iterator<Item = Option<Peer>> {
        self.get(parameter).into_iter().flat_map(|list| list.split(',')).map(Peer::parse)
    }

    pub fn peers(&self) -> impl Iterator<Item = Peer> {
        self.peers_under("source").chain(self.peers_under("dest")).flatten()
    }

    /// The request that adds it, turned off.
    pub fn form(&self) -> Vec<(String, String)> {
        self.parameters.iter().map(|(name, value)| ((*name).to_owned(), value.clone())).collect()
    }

    /// As a manifest would have it.
    pub fn written(&self) -> Json {
        let mut keys = Map::new();
        for (parameter, key) in KEYS {
            let Some(text) = self.get(parameter) else { continue };
            let (key, value) = match parameter {
                "type" if text == "group" => continue,
                "action" if self.group().is_some() => ("group", json!(text)),
                "action" => (key, json!(text.to_ascii_lowercase())),
                "dport" | "sport" => (
                    key,
                    one_or_many(text, |port| port.parse::<u16>().map_or(json!(port.replace(':', "-")), Json::from)),
                ),
                "source" | "dest" => {
                    (key, one_or_many(text, |item| Peer::parse(item).map_or(json!(item), |peer| peer.written())))
                }
                _ => (key, json!(text)),
            };
            keys.insert(key.to_owned(), value);
        }
        if !self.is_enabled {
            keys.insert("enabled".into(), json!(false));
        }
        keys.into()
    }

    pub fn line(&self) -> String {
        flow(&self.written())
    }
}

fn one_or_many(list: &str, written: impl Fn(&str) -> Json) -> Json {
    if list.contains(',') { list.split(',').map(written).collect() } else { written(list) }
}

impl WrittenRule {
    pub fn has_selector(&self) -> bool {
        self.source.iter().chain(&self.destination).flat_map(|peers| &peers.0).any(WrittenPeer::is_selector)
    }

    /// Reports its faults, and adds what it depends on.
    pub fn resolve(&self, owner: Owner, pointer: &str, resolver: &mut Resolver, declaration: &mut Declaration) -> Rule {
        let mut peers = |key: &str, written: &Option<OneOrMany<WrittenPeer>>| {
            resolve_peers(&written.as_ref()?.0, &format!("{pointer}/{key}"), resolver, declaration)
        };
        let (source, destination) = (peers("source", &self.source), peers("destination", &self.destination));
        let text = |value: &dyn ToString| value.to_string();
        let rule = Rule::new(
            self.enabled != Some(false),
            [
                ("type", self.group.as_ref().map(|_| "group".to_owned()).or(self.direction.map(|it| text(&it)))),
                ("action", self.group.as_ref().map(|it| text(it)).or(self.action.map(|it| it.send()))),
                ("macro", self.r#macro.as_ref().map(|it| text(it))),
                ("proto", self.protocol.as_ref().map(|it| text(it))),
                ("dport", self.port.as_ref().map(joined)),
                ("sport", self.source_port.as_ref().map(joined)),
                ("icmp-type", self.icmp_type.as_ref().map(|it| text(it))),
                ("source", source),
                ("dest", destination),
                ("iface", self.interface.as_ref().map(|it| text(it))),
                ("log", self.log.map(|it| text(&it))),
                ("comment", self.description.as_ref().map(|line| line.0.clone())),
            ],
        );
        if let Some(description) = &self.description {
            description.check(resolver, &format!("{pointer}/description"));
        }
        if let Some(group) = &self.group {
            let need = SectionManifest::<SecurityGroup>::need(
                resolver,
                &declaration.provider,
                &format!("{pointer}/group"),
                &group.0,
            );
            declaration.needs.extend(need);
        }
        if let Err((key, problem)) = self.check(owner, &rule) {
            resolver.missing(&format!("{pointer}/{key}"), problem);
        }
        rule
    }

    /// Gives the key that is at fault.
    fn check(&self, owner: Owner, rule: &Rule) -> Result<(), (&'static str, Problem)> {
        let fault = |key, message: &str, hint: &str| Err((key, Problem::new(message).hint(hint)));
        let is_slot = |name: &str| name.strip_prefix("net").is_some_and(|number| number.parse::<u8>().is_ok());
        if owner == Owner::Guest && !rule.get("iface").is_none_or(is_slot) {
            return fault("interface", "a guest's rule names an interface by its slot", "write it as in `net0`");
        }
        for (parameter, key) in KEYS {
            if parameter != "comment" && rule.get(parameter) == Some("0") {
                let hint = "use a name or a range, as in `echo-reply` or `0-1023`, or remove the key";
                return fault(key, "Proxmox drops a value of `0`, so the rule would match all others too", hint);
            }
        }
        if self.group.is_some() {
            let has_more = self.direction.is_some()
                || self.action.is_some()
                || rule.parameters.keys().any(|name| !["type", "action", "iface", "comment"].contains(name));
            let hint = "keep only `interface`, `enabled` and `description` beside it";
            return if has_more {
                fault(
                    "group",
                    "a rule with `group` includes that security group's rules, and cannot match traffic itself",
                    hint,
                )
            } else {
                Ok(())
            };
        }
        match (self.direction, self.action) {
            (None, _) => {
                return fault("direction", "the rule has no `direction`", "add `direction: in` or `direction: out`");
            }
            (_, None) => return fault("action", "the rule has no `action`", "add `accept`, `drop` or `reject`"),
            (Some(Direction::Forward), _) if owner == Owner::Guest => {
                return fault(
                    "direction",
                    "a guest's rule is for `in` or `out`",
                    "`forward` is for the cluster's rules",
                );
            }
            (Some(Direction::Forward), Some(Verdict::Reject)) => {
                return fault("action", "forwarded traffic cannot be rejected", "use `drop`");
            }
            _ => {}
        }
        let protocol = rule.get("proto").unwrap_or_default();
        for (parameter, key, written) in [("dport", "port", &self.port), ("sport", "sourcePort", &self.source_port)] {
            // Proxmox also takes an ICMP type as the port.
            let takes_ports = WITH_PORTS.contains(&protocol) || ICMP.contains(&protocol) && key == "port";
            match rule.get(parameter) {
                None if written.is_some() => {
                    return fault(key, "an empty list would match every port", "remove the key, or the rule");
                }
                Some(_) if !takes_ports => {
                    return fault(
                        key,
                        "a port needs a `protocol` that has ports",
                        "add `protocol: tcp` or `protocol: udp`",
                    );
                }
                Some(ports) if ports.split([',', ':']).count() > MAX_PORTS => {
                    return fault(key, "one rule takes 15 ports, and a range counts as two", "split it into two rules");
                }
                _ => {}
            }
        }
        if self.icmp_type.is_some() && (!ICMP.contains(&protocol) || self.port.is_some()) {
            return fault(
                "icmpType",
                "`icmpType` is for ICMP, which has no ports",
                "set `protocol: icmp` or `protocol: ipv6-icmp`, and no `port`",
            );
        }
        let families: Vec<bool> = rule.peers().filter_map(|peer| peer.is_ipv4()).collect();
        if families.contains(&true) && families.contains(&false) {
            return fault(
                "source",
                "one rule cannot have both IPv4 and IPv6 addresses",
                "use two rules, or a `ProxmoxIpSet`",
            );
        }
        Ok(())
    }
}

fn joined(ports: &OneOrMany<Ports>) -> String {
    ports.0.iter().map(|ports| ports.0.as_str()).collect::<Vec<_>>().join(",")
}

/// As Proxmox takes them.
fn resolve_peers(
    written: &[WrittenPeer],
    pointer: &str,
    resolver: &mut Resolver,
    declaration: &mut Declaration,
) -> Option<String> {
    let mut peers = Vec::new();
    for (index, item) in written.iter().enumerate() {
        let pointer = format!("{pointer}/{index}");
        for resolved in item.resolve(resolver, &declaration.provider, &pointer)? {
            declaration.needs.extend(resolved.peer.needs(resolver, &declaration.provider, &pointer));
            peers.push(resolved.peer);
        }
    }
    let list = peers.iter().map(Peer::to_string).collect::<Vec<_>>().join(",");
    let fault = if peers.is_empty() {
        Some("this gives no address, and a rule without one matches every address")
    } else if peers.len() > 1 && !peers.iter().all(|peer| matches!(peer, Peer::Network(_))) {
        Some("a range, an IP set or an alias cannot be listed with other addresses")
    } else {
        (list.len() > MAX_ADDRESS_LIST).then_some("these are more addresses than one rule takes")
    };
    if let Some(fault) = fault {
        resolver.missing(
            pointer,
            Problem::new(fault).hint("put them in a `ProxmoxIpSet`, and name that with `{ipSet: NAME}`"),
        );
    }
    Some(list)
}
