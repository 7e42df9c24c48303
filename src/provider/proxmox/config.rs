//! A Proxmox provider in the host configuration.

use super::api::Api;
use super::client::Proxmox;
use super::login::Login;
use crate::config::{Credential, ProviderConfig};
use crate::document::{OneOrMany, Problem};
use crate::provider::http::{Endpoint, Http, Settings};
use crate::provider::tls::Pin;
use crate::value::Interval;
use schemars::JsonSchema;
use serde::Deserialize;
use std::path::{Path, PathBuf};

/// A Proxmox VE host or cluster.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    /// The address of any one host, such as `https://pve1.example.com:8006`.
    url: Endpoint,
    /// An API token, as `user@realm!id=secret`.
    token: Option<Credential>,
    /// A user and password, instead of a token.
    login: Option<LoginConfig>,
    /// The SHA-256 fingerprints of the certificates to accept, instead of checking them against authorities.
    #[serde(default)]
    fingerprint: OneOrMany<Pin>,
    /// A PEM file with the certificate authorities to trust, such as a copy of `/etc/pve/pve-root-ca.pem`.
    ca_file: Option<PathBuf>,
    /// How many requests may be under way at once. Default: 4.
    #[schemars(range(min = 1, max = 64))]
    concurrency: Option<u32>,
    /// How long things may take.
    #[serde(default)]
    timeouts: Timeouts,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LoginConfig {
    /// The user with its realm, such as `root@pam`.
    user: String,
    /// The user's password. A second factor is not supported.
    password: Credential,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Timeouts {
    /// One request.
    pub request: Interval,
    /// A task that copies no disks.
    pub task: Interval,
    /// A task that copies disks: a clone, a migration or a move.
    pub copy: Interval,
    /// A guest's shutdown. After that the step fails, and the guest keeps running.
    pub shutdown: Interval,
    /// How long `apply` and `run --once` wait for a locked guest.
    pub lock: Interval,
    /// How long `apply` and `run --once` wait for a guest agent to report an address.
    pub address: Interval,
}

impl Default for Timeouts {
    fn default() -> Self {
        let seconds = Interval::seconds;
        Self {
            request: seconds(45),
            task: seconds(300),
            copy: seconds(3600),
            shutdown: seconds(180),
            lock: seconds(60),
            address: seconds(120),
        }
    }
}

impl ProviderConfig for Config {
    type Provider = Proxmox;

    fn connect(self, folder: &Path) -> Result<Proxmox, (&'static str, Problem)> {
        let login = match (self.token, self.login) {
            (Some(token), None) => {
                token.read(folder).and_then(|token| Login::token(&token)).map_err(|problem| ("token", problem))?
            }
            (None, Some(LoginConfig { user, .. })) if !user.contains('@') => {
                return Err(("login/user", Problem::new("the user has no realm").hint("write it as in `root@pam`")));
            }
            (None, Some(LoginConfig { user, password })) => {
                Login::password(user, password.read(folder).map_err(|problem| ("login/password", problem))?)
            }
            (Some(_), Some(_)) => {
                return Err(("login", Problem::new("both `token` and `login` are set").hint("keep one")));
            }
            (None, None) => {
                return Err(("token", Problem::new("the provider has no credentials").hint("set `token` or `login`")));
            }
        };
        let http = Http::new(&Settings {
            endpoint: &self.url,
            pins: &self.fingerprint.0,
            ca_file: self.ca_file.map(|path| folder.join(path)).as_deref(),
            timeout: self.timeouts.request.0,
            concurrency: self.concurrency.unwrap_or(4) as usize,
        })
        .map_err(|problem| ("url", problem))?;
        Ok(Proxmox { api: Api { http, endpoint: self.url, login }, timeouts: self.timeouts })
    }
}
