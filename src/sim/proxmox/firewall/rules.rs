//! Firewall rules, which have no id but their position.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::addresses::ip_version;
use super::{Firewall, check_digest, comment, digest, edit, read, row};
use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{ApiError, Outcome, ensure};
use crate::sim::proxmox::properties::{Properties, among, family, split_list};
use crate::sim::proxmox::site::Site;

const FIELDS: &str = "action comment dest dport enable icmp-type iface log macro proto source sport type";
const MACROS: &str = "Amanda Auth BGP BitTorrent BitTorrent32 CVS Ceph Citrix DAAP DCC DHCPfwd DHCPv6 DNS Distcc FTP \
    Finger GNUnet GRE Git HKP HTTP HTTPS ICPV2 ICQ IMAP IMAPS IPIP IPsec IPsecah IPsecnat IRC Jetdirect L2TP LDAP LDAPS \
    MDNS MSNP MSSQL Mail Munin MySQL NNTP NNTPS NTP NeighborDiscovery OSPF OpenVPN PCA PMG POP3 POP3S PPtP Ping \
    PostgreSQL Printer RDP RIP RNDC Razor Rdate Rsync SANE SMB SMBswat SMTP SMTPS SNMP SPAMD SPICEproxy SSH SVN SixXS \
    Squid Submission Syslog TFTP Telnet Telnets Time Trcrt VNC VNCL Web Webcache Webmin Whois";

pub fn list(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let firewall = read(site, call);
    reply((0..firewall.rules.len()).map(|position| describe(&firewall, position)).collect::<Value>())
}

pub fn get(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let firewall = read(site, call);
    let mut rule = describe(&firewall, position(&firewall, call)?);
    // Here it is the text from the path, and in the list a number.
    rule["pos"] = call.params.text("pos").into();
    reply(rule)
}

/// Takes no notice of `pos` and `digest`: the rule goes to the top.
pub fn create(site: &mut Site, call: &Call) -> Outcome<Reply> {
    edit(site, call, |firewall| {
        let rule = merge(firewall, Properties::default(), call)?;
        firewall.rules.insert(0, rule);
        Ok(())
    })
}

pub fn update(site: &mut Site, call: &Call) -> Outcome<Reply> {
    edit(site, call, |firewall| {
        check_digest(call, &firewall.rules)?;
        let position = position(firewall, call)?;
        match call.params.number::<usize>("moveto") {
            // The rule goes before the one that is now at the target, and other fields of the call are lost.
            Some(target) if target != position => {
                let rule = firewall.rules.remove(position);
                let target = if target > position { target - 1 } else { target };
                firewall.rules.insert(target.min(firewall.rules.len()), rule);
            }
            _ => firewall.rules[position] = merge(firewall, firewall.rules[position].clone(), call)?,
        }
        Ok(())
    })
}

pub fn delete(site: &mut Site, call: &Call) -> Outcome<Reply> {
    edit(site, call, |firewall| {
        check_digest(call, &firewall.rules)?;
        let position = position(firewall, call)?;
        firewall.rules.remove(position);
        Ok(())
    })
}

fn position(firewall: &Firewall, call: &Call) -> Outcome<usize> {
    let position = call.params.number("pos").unwrap_or(usize::MAX);
    ensure!(position < firewall.rules.len(), "no rule at position {}", call.params.text("pos"));
    Ok(position)
}

fn merge(firewall: &Firewall, mut rule: Properties, call: &Call) -> Outcome<Properties> {
    rule.0.extend(call.params.filtered(|key| among(key, FIELDS)).0);
    if call.params.has("comment") {
        rule.set("comment", comment(call));
    }
    for key in split_list(call.params.text("delete")) {
        ensure!(among(key, FIELDS), "no such property ('{key}')");
        ensure!(!among(key, "action type"), "unable to delete required property '{key}'");
        rule.remove(key);
    }
    rule.0.retain(|_, value| !value.is_empty());
    rule.set("enable", u8::from(rule.number::<u64>("enable").is_some_and(|enable| enable > 0)));
    if let Some(name) = MACROS.split_whitespace().find(|name| name.eq_ignore_ascii_case(rule.text("macro"))) {
        rule.set("macro", name);
    }
    match Inspection::of(firewall, &rule).problems.into_iter().next() {
        Some((key, problem)) => Err(ApiError::parameter(key, problem)),
        None => Ok(rule),
    }
}

fn describe(firewall: &Firewall, position: usize) -> Value {
    let rule = &firewall.rules[position];
    let mut row = row(rule, &digest(&firewall.rules));
    row["pos"] = position.into();
    let inspection = Inspection::of(firewall, rule);
    if let Some(version) = inspection.ip_version {
        row["ipversion"] = version.into();
    }
    if !inspection.problems.is_empty() {
        row["errors"] = json!(inspection.problems);
    }
    row
}

/// What Proxmox works out about a rule, both when it is written and whenever it is read.
#[derive(Default)]
struct Inspection {
    ip_version: Option<u8>,
    problems: BTreeMap<&'static str, String>,
}

impl Inspection {
    fn of(firewall: &Firewall, rule: &Properties) -> Self {
        let mut found = Self::default();
        if rule.text("type") != "group" && !among(rule.text("action"), "ACCEPT DROP REJECT") {
            found.problems.insert("action", format!("unknown action '{}'", rule.text("action")));
        }
        if rule.get("iface").is_some_and(|iface| family(iface) != "net" || iface == "net") {
            found.problems.insert("iface", r"value does not match the regex pattern 'net\d+'".to_owned());
        }
        if let Some(name) = rule.get("macro").filter(|name| !among(name, MACROS)) {
            found.problems.insert("macro", format!("unknown macro '{name}'"));
        }
        for key in ["sport", "dport"] {
            if rule.has(key) && !rule.has("proto") {
                found.problems.insert("proto", format!("missing property - '{key}' requires this property"));
            }
        }
        for key in ["source", "dest"] {
            if let Some(Err(problem)) = rule.get(key).map(|address| found.add_address(firewall, address)) {
                found.problems.insert(key, problem);
            }
        }
        found
    }

    /// The cluster's own firewall is empty, so no name in the scope `dc/` exists.
    fn add_address(&mut self, firewall: &Firewall, address: &str) -> Result<(), String> {
        let own_name = |name: &str| name.strip_prefix("guest/").unwrap_or(name).to_lowercase();
        if let Some(set) = address.strip_prefix('+') {
            let exists = firewall.ipsets.contains_key(&own_name(set));
            return if exists { Ok(()) } else { Err(format!("no such ipset '{}'", set.trim_start_matches("guest/"))) };
        }
        let first = address.split([',', '-']).next().unwrap_or_default();
        let of_alias = || firewall.aliases.get(&own_name(address))?.number("ipversion");
        let version = ip_version(first).or_else(of_alias).ok_or_else(|| format!("no such alias '{address}'"))?;
        if *self.ip_version.get_or_insert(version) != version {
            return Err("detected mixed ipv4/ipv6 addresses in rule".to_owned());
        }
        Ok(())
    }
}
