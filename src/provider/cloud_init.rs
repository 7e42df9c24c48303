//! The keys under `cloudInit` that every kind of VM has, and that stand in for whole files.

use super::ssh_keys::{self, SshKey};
use crate::base::secret::Secret;
use crate::base::value::{Domain, Ip, Mac, NicAddress, Word};
use crate::manifest::{Password, Resolver, Text};
use crate::plan::{Fields, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, json};
use std::collections::BTreeMap;

pub const PASSWORD: &str = "cloudInit.password";

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Shorthand {
    /// The user that gets the password and the keys. Default: the image's own.
    pub user: Option<Word>,
    /// That user's password, best given as `{secret: NAME}` or `{age: ...}`.
    pub password: Option<Password>,
    /// That user's SSH public keys. An item may hold several, one on each line, or name a `{file: PATH}` that does.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ssh_keys: Vec<Text>,
    /// DNS servers. Default: the host's on Proxmox, none on libvirt.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nameservers: Vec<Ip>,
    /// DNS search domains. Default: the host's on Proxmox, none on libvirt.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub search_domains: Vec<Domain>,
    /// Upgrade the guest's packages at first boot. Default: true on Proxmox, false on libvirt.
    pub upgrade: Option<bool>,
}

impl Shorthand {
    /// Gives the password, of which the field has only a fingerprint, and the keys.
    pub fn add_fields(&self, resolver: &mut Resolver, fields: &mut Fields) -> (Option<Secret>, Vec<SshKey>) {
        let keys = ssh_keys::resolve(resolver, "/cloudInit/sshKeys", &self.ssh_keys);
        let (password, hidden) =
            self.password.as_ref().and_then(|password| resolver.password("/cloudInit/password", password)).unzip();
        fields.text("cloudInit.user", self.user.as_ref());
        fields.add(PASSWORD, hidden);
        fields.add("cloudInit.sshKeys", (!self.ssh_keys.is_empty()).then(|| Value::set(&keys)));
        fields.list("cloudInit.nameservers", &self.nameservers);
        fields.list("cloudInit.searchDomains", &self.search_domains);
        fields.text("cloudInit.upgrade", self.upgrade);
        (password, keys)
    }
}

/// What a `network-config` is made from, where the manifest has none of its own.
#[derive(Clone)]
pub struct Network {
    /// By slot.
    pub links: BTreeMap<String, Link>,
    pub nameservers: Vec<Ip>,
    pub search_domains: Vec<Domain>,
}

#[derive(Clone)]
pub struct Link {
    pub addresses: Vec<NicAddress>,
    pub gateways: Vec<Ip>,
}

impl Network {
    /// `mac_of` gives the MAC that the NIC in a slot really has.
    pub fn config(&self, mac_of: &dyn Fn(&str) -> Option<Mac>) -> String {
        let has_resolver = !self.nameservers.is_empty() || !self.search_domains.is_empty();
        let ethernet = |(slot, link): (&String, &Link)| {
            let fixed: Vec<String> =
                link.addresses.iter().filter_map(|address| Some(address.fixed()?.to_string())).collect();
            let flag = |address| link.addresses.contains(&address).then_some(json!(true));
            let route = |Ip(via): &Ip| {
                let is_in_subnet =
                    link.addresses.iter().filter_map(|address| address.fixed()).any(|net| net.contains(via));
                let to = if via.is_ipv4() { "0.0.0.0/0" } else { "::/0" };
                object([
                    ("to", Some(json!(to))),
                    ("via", Some(json!(via))),
                    ("on-link", (!is_in_subnet).then_some(json!(true))),
                ])
            };
            let name = slot.replace("net", "eth");
            let keys = [
                ("match", Some(json!({"macaddress": mac_of(slot)?.to_string().to_lowercase()}))),
                ("set-name", Some(json!(name))),
                ("dhcp4", flag(NicAddress::Dhcp)),
                ("dhcp6", flag(NicAddress::Dhcp6)),
                ("accept-ra", flag(NicAddress::Auto)),
                ("addresses", (!fixed.is_empty()).then(|| json!(fixed))),
                ("routes", (!link.gateways.is_empty()).then(|| link.gateways.iter().map(route).collect())),
                (
                    "nameservers",
                    has_resolver.then(|| json!({"addresses": self.nameservers, "search": self.search_domains})),
                ),
            ];
            Some((name, object(keys)))
        };
        format!(
            "{:#}\n",
            json!({"version": 2, "ethernets": self.links.iter().filter_map(ethernet).collect::<Map<_, _>>()})
        )
    }
}

/// Without the keys that have no value.
pub fn object<const N: usize>(keys: [(&str, Option<serde_json::Value>); N]) -> serde_json::Value {
    keys.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}
