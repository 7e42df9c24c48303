//! The keys under `cloudInit` that every kind of VM has, and that stand in for whole files.

use super::guest::SshKey;
use crate::base::secret::Secret;
use crate::base::value::{Domain, Ip, Word};
use crate::manifest::{Password, Resolver};
use crate::plan::{Fields, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const PASSWORD: &str = "cloudInit.password";

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Shorthand {
    /// The user that gets the password and the keys. Default: the image's own.
    pub user: Option<Word>,
    /// That user's password, best given as `{secret: NAME}` or `{age: ...}`.
    pub password: Option<Password>,
    /// That user's SSH public keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ssh_keys: Vec<SshKey>,
    /// DNS servers. Default on Proxmox: the host's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nameservers: Vec<Ip>,
    /// DNS search domains. Default on Proxmox: the host's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub search_domains: Vec<Domain>,
    /// Upgrade the guest's packages at first boot. Default: true on Proxmox, false on libvirt.
    pub upgrade: Option<bool>,
}

impl Shorthand {
    /// Gives the password, of which the field has only a fingerprint.
    pub fn add_fields(&self, resolver: &mut Resolver, fields: &mut Fields) -> Option<Secret> {
        let (password, hidden) =
            self.password.as_ref().and_then(|password| resolver.password("/cloudInit/password", password)).unzip();
        fields.text("cloudInit.user", self.user.as_ref());
        fields.add(PASSWORD, hidden);
        fields.add("cloudInit.sshKeys", (!self.ssh_keys.is_empty()).then(|| Value::set(&self.ssh_keys)));
        fields.list("cloudInit.nameservers", &self.nameservers);
        fields.list("cloudInit.searchDomains", &self.search_domains);
        fields.text("cloudInit.upgrade", self.upgrade);
        password
    }
}
