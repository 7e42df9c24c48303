//! What Proxmox works out about a rule, both when it is written and whenever it is read.

use indexmap::IndexMap;

use super::addresses::ip_version;
use super::{Scope, is_for_guest};
use crate::sim::proxmox::call::Call;
use crate::sim::proxmox::properties::{Properties, among, family};

pub const MACROS: &str = "Amanda Auth BGP BitTorrent BitTorrent32 CVS Ceph Citrix DAAP DCC DHCPfwd DHCPv6 DNS Distcc FTP \
    Finger GNUnet GRE Git HKP HTTP HTTPS ICPV2 ICQ IMAP IMAPS IPIP IPsec IPsecah IPsecnat IRC Jetdirect L2TP LDAP LDAPS \
    MDNS MSNP MSSQL Mail Munin MySQL NNTP NNTPS NTP NeighborDiscovery OSPF OpenVPN PCA PMG POP3 POP3S PPtP Ping \
    PostgreSQL Printer RDP RIP RNDC Razor Rdate Rsync SANE SMB SMBswat SMTP SMTPS SNMP SPAMD SPICEproxy SSH SVN SixXS \
    Squid Submission Syslog TFTP Telnet Telnets Time Trcrt VNC VNCL Web Webcache Webmin Whois";
const PROTOCOLS_WITH_PORTS: &str = "6 17 33 132 136 dccp sctp tcp udp udplite";

#[derive(Default)]
pub struct Inspection {
    pub ip_version: Option<u8>,
    /// In the order in which Proxmox finds them. A write is refused with the first.
    pub problems: IndexMap<&'static str, String>,
}

impl Inspection {
    pub fn of(rule: &Properties, scope: Scope, call: &Call) -> Self {
        let mut found = Self::default();
        found.check_place(rule, call);
        if let Some(name) = rule.get("macro").filter(|name| !among(name, MACROS)) {
            found.add("macro", format!("unknown macro '{name}'"));
        }
        found.check_protocol(rule);
        for key in ["source", "dest"] {
            if let Some(Err(problem)) = rule.get(key).map(|address| found.add_address(scope, address)) {
                found.add(key, problem);
            }
        }
        found
    }

    fn add(&mut self, key: &'static str, problem: impl Into<String>) {
        self.problems.entry(key).or_insert(problem.into());
    }

    /// What a rule may be depends on whether it is a guest's, a security group's or the cluster's.
    fn check_place(&mut self, rule: &Properties, call: &Call) {
        let (place, types) = if is_for_guest(call) {
            (call.kind.pick("vm", "ct"), "in out group")
        } else if call.params.has("group") {
            ("group", "in out forward")
        } else {
            ("cluster", "in out forward group")
        };
        let (kind, action) = (rule.text("type"), rule.text("action"));
        if !among(kind, types) {
            self.add("type", format!("invalid rule type '{kind}' for rule_env '{place}'"));
        }
        if kind == "forward" && action == "REJECT" {
            self.add("action", "cannot define REJECT rules on forward chain");
        }
        if kind != "group" && !among(action, "ACCEPT DROP REJECT") {
            self.add("action", format!("unknown action '{action}'"));
        }
        let Some(iface) = rule.get("iface") else { return };
        if place == "group" {
            self.add("type", "parameter -i not allowed for this rule type");
        }
        if is_for_guest(call) && (family(iface) != "net" || iface == "net") {
            self.add("iface", r"value does not match the regex pattern 'net\d+'");
        }
    }

    fn check_protocol(&mut self, rule: &Properties) {
        let protocol = rule.text("proto");
        self.ip_version = match protocol {
            "icmp" => Some(4),
            "icmpv6" | "ipv6-icmp" => Some(6),
            _ => None,
        };
        let is_icmp = self.ip_version.is_some();
        for key in ["dport", "sport"].into_iter().filter(|key| rule.has(key)) {
            // The ICMP type used to be given as the destination port.
            let has_port = among(protocol, PROTOCOLS_WITH_PORTS) || is_icmp && key == "dport";
            if protocol.is_empty() {
                self.add("proto", format!("missing property - '{key}' requires this property"));
            } else if !has_port {
                self.add(key, format!("protocol '{protocol}' does not support ports"));
            }
        }
        if rule.has("icmp-type") && !is_icmp {
            self.add("proto", "missing property - 'icmp-type' requires this property");
        }
        if rule.has("icmp-type") && rule.has("dport") {
            self.add("icmp-type", "'icmp-type' cannot be specified together with 'dport'");
        }
    }

    /// A name passes if either firewall has it, whichever its prefix names. That of a set must be in lower case.
    fn add_address(&mut self, scope: Scope, address: &str) -> Result<(), String> {
        let name = address.trim_start_matches('+').rsplit('/').next().unwrap_or_default();
        if address.starts_with('+') {
            let exists = scope.firewalls().any(|firewall| firewall.ipsets.contains_key(name));
            return if exists { Ok(()) } else { Err(format!("no such ipset '{name}'")) };
        }
        let literal = ip_version(address.split([',', '-']).next().unwrap_or_default());
        if literal.is_none() && scope.alias(name).is_none() {
            return Err(format!("no such alias '{address}'"));
        }
        let Some(version) = literal.or_else(|| scope.alias(address)?.number("ipversion")) else { return Ok(()) };
        if *self.ip_version.get_or_insert(version) != version {
            return Err("detected mixed ipv4/ipv6 addresses in rule".to_owned());
        }
        Ok(())
    }
}
