//! Works out whether the hosts' firewall lets trueup and the cluster's own traffic through. Pure.
//!
//! Where it cannot tell whether a rule matches, it takes the worse case: a rule that accepts does not, and one that
//! blocks does.

use super::ip_set::Entry;
use super::kinds;
use super::macros::cluster_ports;
use super::network::{Attachment, Host, Network};
use super::peer::Peer;
use super::rule::Rule;
use super::usage::{HostRules, LOCAL_NETWORK, named_by};
use crate::base::document::Problem;
use ipnet::IpNet;
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

const API: u16 = 8006;
const SSH: u16 = 22;
const COROSYNC: u16 = 5405;
const CEPH: [u16; 3] = [3300, 6789, 6800];
/// Proxmox lets this set reach the API and SSH without a rule, and drops all that comes from the other.
pub const MANAGEMENT: &str = "management";
const BLACKLIST: &str = "blacklist";

/// What decides the traffic of the hosts.
#[derive(Clone, Default)]
pub struct HostFirewall {
    pub is_enabled: bool,
    pub accepts_in: bool,
    pub blocks_out: bool,
    pub rules: Vec<Rule>,
    pub host_rules: HostRules,
    pub groups: BTreeMap<String, Vec<Rule>>,
    pub sets: BTreeMap<String, Vec<Entry>>,
    pub aliases: BTreeMap<String, IpNet>,
}

/// One connection, as one host's firewall meets it.
#[derive(Clone, Copy)]
struct Flow<'a> {
    host: &'a Host,
    /// The host's own end.
    local: &'a Attachment,
    is_inbound: bool,
    /// The address at the other end.
    remote: IpAddr,
    /// Whether that is another host's.
    is_internal: bool,
    port: u16,
}

impl Flow<'_> {
    fn protocol(&self) -> [&'static str; 2] {
        if self.port == COROSYNC { ["udp", "17"] } else { ["tcp", "6"] }
    }
}

/// `None` is "perhaps".
type Answer = Option<bool>;

fn all(answers: impl IntoIterator<Item = Answer>) -> Answer {
    let answers: Vec<Answer> = answers.into_iter().collect();
    if answers.contains(&Some(false)) {
        Some(false)
    } else {
        answers.into_iter().collect::<Option<Vec<_>>>().map(|_| true)
    }
}

fn any(answers: impl IntoIterator<Item = Answer>) -> Answer {
    all(answers.into_iter().map(|answer| answer.map(|yes| !yes))).map(|none| !none)
}

fn has_port(item: &str, port: u16) -> Answer {
    let (first, last) = item.split_once(':').unwrap_or((item, item));
    match (first.parse::<u16>(), last.parse::<u16>()) {
        (Ok(first), Ok(last)) => Some((first..=last).contains(&port)),
        // No other port that matters here has a name in `/etc/services`.
        _ => Some(item == "ssh" && port == SSH),
    }
}

impl HostFirewall {
    fn network_of(&self, peer: &Peer) -> Option<IpNet> {
        match peer {
            Peer::Network(network) => Some(*network),
            Peer::Alias(alias) => self.aliases.get(alias.in_cluster()?).copied(),
            Peer::Range(..) | Peer::IpSet(_) => None,
        }
    }

    /// The narrowest entry that covers the address decides.
    fn is_in_set(&self, name: &str, address: IpAddr) -> bool {
        let entries = self.sets.get(name).into_iter().flatten();
        let covering =
            entries.filter_map(|entry| Some((self.network_of(&entry.peer).filter(|it| it.contains(&address))?, entry)));
        covering.max_by_key(|(network, _)| network.prefix_len()).is_some_and(|(_, entry)| !entry.is_exception)
    }

    fn is_local(&self, flow: &Flow, address: IpAddr) -> bool {
        let own = flow.host.main.interface.as_ref().map(|(_, network)| network);
        match self.aliases.get(LOCAL_NETWORK).or(own) {
            Some(network) => network.contains(&address),
            None => flow.is_internal,
        }
    }

    fn is_management(&self, flow: &Flow, address: IpAddr) -> bool {
        self.is_local(flow, address) || self.is_in_set(MANAGEMENT, address)
    }

    fn covers(&self, peer: Option<Peer>, flow: &Flow, address: IpAddr) -> Answer {
        let peer = peer?;
        match (&peer, named_by(&peer)) {
            (Peer::Range(first, last), _) => Some((*first..=*last).contains(&address)),
            (Peer::Network(network), _) => Some(network.contains(&address)),
            (_, Some((kinds::IP_SET, MANAGEMENT))) => Some(self.is_management(flow, address)),
            (_, Some((kinds::IP_SET, name))) => Some(self.is_in_set(name, address)),
            (_, Some(_)) => Some(self.network_of(&peer).is_some_and(|network| network.contains(&address))),
            (_, None) => None,
        }
    }

    fn is_on_interface(rule: &Rule, flow: &Flow) -> Answer {
        match rule.get("iface") {
            Some(name) => flow.local.interface.as_ref().map(|(own, _)| own == name),
            None => Some(true),
        }
    }

    fn matches(&self, rule: &Rule, flow: &Flow) -> Answer {
        let (source, destination) =
            if flow.is_inbound { (flow.remote, flow.local.address) } else { (flow.local.address, flow.remote) };
        let under = |parameter: &str, address: IpAddr| match rule.get(parameter) {
            Some(_) => any(rule.peers_under(parameter).map(|peer| self.covers(peer, flow, address))),
            None => Some(true),
        };
        let is_in_macro = |name: &str| cluster_ports(name).iter().any(|ports| ports.contains(&flow.port));
        all([
            Some(rule.is_enabled && rule.get("type") == Some(if flow.is_inbound { "in" } else { "out" })),
            Some(rule.get("macro").is_none_or(is_in_macro)),
            Some(rule.get("proto").is_none_or(|protocol| flow.protocol().contains(&protocol))),
            rule.get("dport").map_or(Some(true), |ports| any(ports.split(',').map(|item| has_port(item, flow.port)))),
            rule.get("sport").map_or(Some(true), |_| None),
            Self::is_on_interface(rule, flow),
            under("source", source),
            under("dest", destination),
        ])
    }

    /// Whether the first rule that matches accepts. `None` if none matches.
    fn verdict_of_rules(&self, flow: &Flow) -> Option<bool> {
        let own = self.host_rules.0.get(&flow.host.name).into_iter().flatten();
        for listed in own.chain(&self.rules).filter(|rule| rule.is_enabled) {
            let rules = match listed.group() {
                Some(group) => self.groups.get(group).map_or(&[][..], Vec::as_slice),
                None => std::slice::from_ref(listed),
            };
            for rule in rules {
                let accepts = rule.get("action") == Some("ACCEPT");
                if all([Self::is_on_interface(listed, flow), self.matches(rule, flow)]).unwrap_or(!accepts) {
                    return Some(accepts);
                }
            }
        }
        None
    }

    fn passes(&self, flow: &Flow) -> bool {
        if !self.is_enabled {
            return true;
        }
        if self.is_in_set(BLACKLIST, flow.remote) && flow.is_inbound {
            return false;
        }
        let is_always_open = match flow.port {
            COROSYNC => true,
            API | SSH if flow.is_inbound => self.is_management(flow, flow.remote),
            API | SSH => self.is_local(flow, flow.remote),
            _ => false,
        };
        let policy = if flow.is_inbound { self.accepts_in } else { !self.blocks_out };
        self.verdict_of_rules(flow).unwrap_or(is_always_open || policy)
    }

    /// Whether a guest whose firewall has these rules, and this policy, can open that connection. It shares the
    /// cluster's groups, sets and aliases.
    pub fn lets_guest_out(&self, rules: Vec<Rule>, blocks_out: bool, from: IpAddr, to: SocketAddr) -> bool {
        let firewall = Self { rules, host_rules: HostRules::default(), ..self.clone() };
        let local = Attachment { address: from, interface: None };
        let guest = Host {
            name: String::new(),
            main: local.clone(),
            corosync: BTreeMap::new(),
            ceph: BTreeMap::new(),
            takes_ssh: false,
        };
        let flow = Flow {
            host: &guest,
            local: &local,
            is_inbound: false,
            remote: to.ip(),
            is_internal: false,
            port: to.port(),
        };
        !self.is_enabled || firewall.verdict_of_rules(&flow).unwrap_or(!blocks_out)
    }

    fn listed_rules(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter().chain(self.host_rules.0.values().flatten())
    }

    /// Whether the hosts' traffic depends on this set, alias or group.
    pub fn uses(&self, kind: &str, id: &str) -> bool {
        let groups: Vec<&str> = self.listed_rules().filter_map(Rule::group).collect();
        let rules = self.listed_rules().chain(groups.iter().filter_map(|group| self.groups.get(*group)).flatten());
        let mut peers: Vec<Peer> = rules.flat_map(Rule::peers).collect();
        let mut sets: BTreeSet<String> = [MANAGEMENT, BLACKLIST].map(String::from).into();
        sets.extend(
            peers
                .iter()
                .filter_map(named_by)
                .filter(|(kind, _)| *kind == kinds::IP_SET)
                .map(|(_, name)| name.to_owned()),
        );
        peers.extend(sets.iter().filter_map(|set| self.sets.get(set)).flatten().map(|entry| entry.peer.clone()));
        match kind {
            kinds::SECURITY_GROUP => groups.contains(&id),
            kinds::IP_SET => sets.contains(id),
            kinds::ALIAS => id == LOCAL_NETWORK || peers.iter().any(|peer| named_by(peer) == Some((kind, id))),
            _ => true,
        }
    }

    /// An address from each network that it names.
    fn named_addresses(&self) -> impl Iterator<Item = IpAddr> {
        let rules = self.listed_rules().chain(self.groups.values().flatten());
        let peers = rules.flat_map(Rule::peers).chain(self.sets.values().flatten().map(|entry| entry.peer.clone()));
        let addresses = peers.filter_map(|peer| match peer {
            Peer::Range(first, _) => Some(first),
            other => self.network_of(&other).map(|network| network.addr()),
        });
        addresses.chain(self.aliases.values().map(IpNet::addr))
    }
}

/// Fails if a connection that must work does so before the change, and would not after it.
pub fn check(before: &HostFirewall, after: &HostFirewall, network: &Network) -> Result<(), Problem> {
    check_trueup(before, after, network)?;
    for host in &network.hosts {
        for other in network.hosts.iter().filter(|other| other.name != host.name) {
            if let Some(flow) =
                flows_between(host, other).iter().find(|flow| before.passes(flow) && !after.passes(flow))
            {
                return Err(cut_between_hosts(flow, &other.name));
            }
        }
    }
    Ok(())
}

/// The cluster's own traffic with another host, in both directions, as the first host's firewall meets it.
fn flows_between<'a>(host: &'a Host, other: &Host) -> Vec<Flow<'a>> {
    let mut routes: Vec<(&Attachment, Option<&Attachment>, &[u16])> =
        vec![(&host.main, Some(&other.main), &[API, SSH])];
    routes.extend(host.corosync.iter().map(|(link, local)| (local, other.corosync.get(link), &[COROSYNC][..])));
    routes.extend(host.ceph.iter().map(|(network, local)| (local, other.ceph.get(network), &CEPH[..])));
    let mut flows = Vec::new();
    for (local, remote, ports) in routes {
        let Some(remote) = remote.map(|remote| remote.address) else { continue };
        for port in ports {
            flows.extend([true, false].map(|is_inbound| Flow {
                host,
                local,
                is_inbound,
                remote,
                is_internal: true,
                port: *port,
            }));
        }
    }
    flows
}

fn cut_between_hosts(flow: &Flow, other: &str) -> Problem {
    let (from, to) = if flow.is_inbound { (other, &*flow.host.name) } else { (&*flow.host.name, other) };
    let (service, matching) = match flow.port {
        API => ("the API", "protocol: tcp, port: 8006"),
        SSH => ("SSH", "macro: SSH"),
        COROSYNC => ("corosync", "protocol: udp, port: 5405-5412"),
        _ => ("Ceph", "macro: Ceph"),
    };
    let network = flow.local.interface.as_ref().map_or(IpNet::from(flow.remote), |(_, network)| network.trunc());
    let (direction, side) = if flow.is_inbound { ("in", "source") } else { ("out", "destination") };
    Problem::new(format!("this would shut the cluster's own traffic out: {from} could not reach {service} on {to}"))
        .hint(format!("put `{{direction: {direction}, action: accept, {matching}, {side}: {network}}}` before any rule that blocks it"))
}

fn check_trueup<'a>(before: &HostFirewall, after: &HostFirewall, network: &'a Network) -> Result<(), Problem> {
    let flow = |host: &'a Host, remote, port| Flow {
        host,
        local: &host.main,
        is_inbound: true,
        remote,
        is_internal: false,
        port,
    };
    let gets_in = |address: &IpAddr| network.hosts.iter().any(|host| before.passes(&flow(host, *address, API)));
    // If none of its addresses could get in although it does, it comes from another, which may be any that gets in.
    let is_known = network.client_addresses.iter().any(gets_in);
    let mut addresses: BTreeSet<IpAddr> = network.client_addresses.iter().copied().collect();
    if !is_known {
        addresses.extend([IpAddr::from(Ipv4Addr::BROADCAST), Ipv6Addr::from_bits(u128::MAX).into()]);
        addresses.extend(before.named_addresses().chain(after.named_addresses()));
        addresses.extend(network.hosts.iter().map(|host| host.main.address));
    }
    for host in &network.hosts {
        let ports: &[u16] = if host.takes_ssh { &[API, SSH] } else { &[API] };
        let mut flows = addresses.iter().flat_map(|address| ports.iter().map(|port| flow(host, *address, *port)));
        let Some(Flow { remote, port, .. }) = flows.find(|flow| before.passes(flow) && !after.passes(flow)) else {
            continue;
        };
        let name = &host.name;
        return Err(if is_known {
            Problem::new(format!("this would shut trueup out: port {port} on {name} would be closed to {remote}")).hint(format!(
                "put `{{direction: in, action: accept, protocol: tcp, port: {port}, source: {remote}}}` before any rule that \
                 blocks it; if the hosts see trueup under another address, set `clientAddress` on the provider"
            ))
        } else {
            Problem::new(format!("this closes port {port} on {name} to some addresses, and so might shut trueup out"))
                .hint("set `clientAddress` on the provider to the address under which the hosts see trueup")
        });
    }
    Ok(())
}
