//! The firewalls of the cluster and of its guests, which the same calls serve.
//!
//! That of a guest is a file of its own, outside the configuration and its digest, and needs no guest.

pub mod addresses;
pub mod groups;
mod inspection;
pub mod rules;

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::call::{Call, Reply, reply};
use super::error::{Outcome, ensure_parameter, failure};
use super::properties::{Properties, among, split_list};
use super::sections::{check_digest, digest, typed};
use super::site::Site;

const GUEST_OPTIONS: &str = "dhcp enable ipfilter log_level_in log_level_out macfilter ndp policy_in policy_out radv";
const CLUSTER_OPTIONS: &str = "ebtables enable log_ratelimit policy_forward policy_in policy_out";
const NUMERIC: &str = "dhcp ebtables enable ipfilter ipversion macfilter ndp nomatch radv";

#[derive(Clone, Default, Serialize)]
pub struct Firewall {
    pub options: Properties,
    pub rules: Vec<Properties>,
    /// By their names in lower case.
    pub aliases: BTreeMap<String, Properties>,
    pub ipsets: BTreeMap<String, IpSet>,
    /// Only the cluster has any.
    #[serde(skip)]
    pub groups: BTreeMap<String, SecurityGroup>,
}

#[derive(Clone, Default, Serialize)]
pub struct IpSet {
    comment: String,
    /// By address.
    entries: BTreeMap<String, Properties>,
}

#[derive(Clone, Default, Serialize)]
pub struct SecurityGroup {
    comment: String,
    rules: Vec<Properties>,
}

impl Firewall {
    /// The rules of the security group that the call names, or else the firewall's own.
    fn rules_of(&mut self, call: &Call) -> Outcome<&mut Vec<Properties>> {
        let Some(name) = call.params.get("group") else { return Ok(&mut self.rules) };
        let group = self.groups.get_mut(name).ok_or_else(|| failure!("no such security group '{name}'"))?;
        Ok(&mut group.rules)
    }
}

/// The firewalls in which a rule or an entry of a set can find the names that it uses.
#[derive(Clone, Copy)]
struct Scope<'a> {
    cluster: &'a Firewall,
    guest: Option<&'a Firewall>,
}

impl<'a> Scope<'a> {
    fn of(site: &'a Site, call: &Call) -> Self {
        let guest = call.params.number("vmid").and_then(|vmid| site.firewalls.get(&vmid));
        Self { cluster: &site.cluster_firewall, guest }
    }

    /// `dc/` and `guest/` choose where to look. Without either, the guest's alias hides the cluster's.
    fn alias(self, reference: &str) -> Option<&'a Properties> {
        let (prefix, name) = reference.split_once('/').unwrap_or(("", reference));
        let name = name.to_lowercase();
        let of_guest = self.guest.and_then(|guest| guest.aliases.get(&name));
        match prefix {
            "guest" => of_guest,
            "dc" => self.cluster.aliases.get(&name),
            _ => of_guest.or(self.cluster.aliases.get(&name)),
        }
    }

    fn firewalls(self) -> impl Iterator<Item = &'a Firewall> {
        self.guest.into_iter().chain([self.cluster])
    }
}

pub fn options(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let firewall = read(site, call);
    reply(row(&firewall.options, &digest(&firewall.options)))
}

pub fn set_options(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let known = if is_for_guest(call) { GUEST_OPTIONS } else { CLUSTER_OPTIONS };
    edit(site, call, |firewall, _| {
        check_digest(call, &firewall.options)?;
        for key in split_list(call.params.text("delete")) {
            ensure_parameter!(among(key, known), "delete", "no such option '{key}'");
            firewall.options.remove(key);
        }
        firewall.options.0.extend(call.params.filtered(|key| among(key, known)).0);
        Ok(())
    })
}

fn is_for_guest(call: &Call) -> bool {
    call.params.has("vmid")
}

fn read<'a>(site: &'a Site, call: &Call) -> Cow<'a, Firewall> {
    if !is_for_guest(call) {
        return Cow::Borrowed(&site.cluster_firewall);
    }
    site.firewalls.get(&call.vmid()).map_or_else(Cow::default, Cow::Borrowed)
}

/// `change` gets a copy to edit, and the names as they were before.
fn edit(site: &mut Site, call: &Call, change: impl FnOnce(&mut Firewall, Scope) -> Outcome) -> Outcome<Reply> {
    site.require_quorum()?;
    let mut firewall = read(site, call).into_owned();
    change(&mut firewall, Scope::of(site, call))?;
    if is_for_guest(call) {
        site.firewalls.insert(call.vmid(), firewall);
    } else {
        site.cluster_firewall = firewall;
    }
    Ok(Reply::nothing())
}

/// Each list has a digest of its own, which all its rows carry.
fn row(values: &Properties, digest: &str) -> Value {
    let mut row = typed(values, NUMERIC);
    row["digest"] = digest.into();
    row
}

/// The comment of the call as the file keeps it: the rest of one line.
fn comment(call: &Call) -> &str {
    call.params.text("comment").lines().next().unwrap_or_default().trim()
}
