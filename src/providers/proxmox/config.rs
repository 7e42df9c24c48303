//! A Proxmox provider in the host configuration.

use super::api::{Api, ApiEndpoint, ApiEndpoints};
use super::client::{HostAccess, Proxmox};
use super::login::Login;
use super::permission::Permission;
use super::shell::Ssh;
use crate::base::document::{OneOrMany, Problem};
use crate::base::secret::Secret;
use crate::base::value::{Interval, Ip};
use crate::net::Credential;
use crate::net::http::{Endpoint, Http, Settings};
use crate::net::tls::Pin;
use crate::provider::config::ProviderConfig;
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// A Proxmox VE host or cluster.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    /// The address of any one host, such as `https://pve1.example.com:8006`, or of several hosts to fail over between.
    url: OneOrMany<Endpoint>,
    /// An API token, as `user@realm!id=secret`.
    token: Option<Credential>,
    /// A user and password, instead of a token.
    login: Option<LoginConfig>,
    /// The password of `root@pam`. It is used only for what Proxmox keeps for root, and to form a cluster.
    root_password: Option<Credential>,
    /// What manifests may do that amounts to being root on a host. Default: none of it.
    #[serde(default)]
    allow: Vec<Permission>,
    /// The addresses that trueup's connections come from, as the hosts see them. No change to the firewall may shut
    /// them out. Default: this machine's own, if it is on a network of the hosts. Otherwise a change that might shut
    /// trueup out is refused until this is set.
    #[serde(default)]
    client_address: OneOrMany<Ip>,
    /// How to log in to the hosts that have an `address` under `hosts`.
    ssh: Option<SshConfig>,
    /// Direct access to single hosts, by name: for snippets, `firstBoot` and joining a cluster.
    #[serde(default)]
    hosts: BTreeMap<String, HostConfig>,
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

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct SshConfig {
    /// The user to log in as. Default: `root`.
    user: Option<String>,
    /// A private key with no passphrase.
    key_file: PathBuf,
    /// The hosts' keys, in OpenSSH's format. A host that is not in it is refused.
    known_hosts_file: PathBuf,
    /// Run commands through `sudo`, which must ask for no password.
    #[serde(default)]
    sudo: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct HostConfig {
    /// Its name or address for SSH.
    address: Option<String>,
    /// Its SSH port. Default: 22.
    #[schemars(range(min = 1, max = 65535))]
    ssh_port: Option<u32>,
    /// By storage: its `snippets` folder, where the machine that trueup runs on has that. It is used instead of SSH.
    #[serde(default)]
    snippet_folders: BTreeMap<String, PathBuf>,
    /// Its own API, through which it is told to join a cluster.
    url: Option<Endpoint>,
    /// The fingerprint of the certificate that it has before it joins. Default: the provider's trust.
    fingerprint: Option<Pin>,
    /// Its password for `root@pam`. Default: the provider's `rootPassword`.
    root_password: Option<Credential>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Timeouts {
    /// One request.
    pub request: Interval,
    /// A task that copies no disks.
    pub task: Interval,
    /// A task that copies disks: a clone, an import, a download, a migration or a move.
    pub copy: Interval,
    /// A guest's shutdown. After that the step fails, and the guest keeps running.
    pub shutdown: Interval,
    /// How long `apply` and `run --once` wait for a locked guest.
    pub lock: Interval,
    /// How long `apply` and `run --once` wait for a guest agent to report an address.
    pub address: Interval,
    /// One `firstBoot` command.
    pub command: Interval,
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
            command: seconds(900),
        }
    }
}

const ROOT: &str = "root@pam";

/// A problem, with the key that has it.
type Fault = (&'static str, Problem);

impl Config {
    fn login(&self, folder: &Path) -> Result<Login, Fault> {
        match (&self.token, &self.login) {
            (Some(token), None) => {
                token.read(folder).and_then(|token| Login::token(&token)).map_err(|problem| ("token", problem))
            }
            (None, Some(LoginConfig { user, .. })) if !user.contains('@') => {
                Err(("login/user", Problem::new("the user has no realm").hint("write it as in `root@pam`")))
            }
            (None, Some(LoginConfig { user, password })) => {
                Ok(Login::password(user.clone(), password.read(folder).map_err(|problem| ("login/password", problem))?))
            }
            (Some(_), Some(_)) => Err(("login", Problem::new("both `token` and `login` are set").hint("keep one"))),
            (None, None) => {
                Err(("token", Problem::new("the provider has no credentials").hint("set `token` or `login`")))
            }
        }
    }

    fn api_endpoint(&self, endpoint: &Endpoint, own_pin: Option<&Pin>, folder: &Path) -> Result<ApiEndpoint, Problem> {
        let ca_file = if own_pin.is_none() { self.ca_file.as_ref() } else { None };
        let http = Http::new(&Settings {
            endpoint,
            pins: own_pin.map_or(&self.fingerprint.0, std::slice::from_ref),
            ca_file: ca_file.map(|path| folder.join(path)).as_deref(),
            timeout: self.timeouts.request.0,
            concurrency: self.concurrency.unwrap_or(4) as usize,
        })?;
        Ok(ApiEndpoint { http })
    }

    fn access(&self, host: &HostConfig, root_password: Option<&Secret>, folder: &Path) -> Result<HostAccess, Problem> {
        let own_password = host.root_password.as_ref().map(|password| password.read(folder)).transpose()?;
        let root_password = own_password.or_else(|| root_password.cloned());
        let endpoint =
            host.url.as_ref().map(|url| self.api_endpoint(url, host.fingerprint.as_ref(), folder)).transpose()?;
        let api = endpoint.zip(root_password.clone()).map(|(endpoint, password)| Api {
            endpoints: ApiEndpoints::new(endpoint, Vec::new()),
            login: Login::password(ROOT.into(), password),
        });
        let ssh = match (&host.address, &self.ssh) {
            (None, _) => None,
            (Some(_), None) => {
                return Err(Problem::new("it has an `address` for SSH, but the provider has no `ssh`")
                    .hint("set `ssh.keyFile` and `ssh.knownHostsFile`"));
            }
            (Some(address), Some(ssh)) => Some(Ssh {
                address: address.clone(),
                port: host.ssh_port.and_then(|port| port.try_into().ok()).unwrap_or(22),
                user: ssh.user.clone().unwrap_or_else(|| "root".into()),
                key_file: folder.join(&ssh.key_file),
                known_hosts_file: folder.join(&ssh.known_hosts_file),
                sudo: ssh.sudo,
            }),
        };
        let folders = host.snippet_folders.iter().map(|(storage, path)| (storage.clone(), folder.join(path)));
        Ok(HostAccess { api, root_password, ssh, snippet_folders: folders.collect() })
    }
}

impl ProviderConfig for Config {
    type Provider = Proxmox;

    fn connect(self, folder: &Path) -> Result<Proxmox, Fault> {
        let login = self.login(folder)?;
        let of_login = self.login.as_ref().filter(|login| login.user == ROOT).map(|login| &login.password);
        let root_password = self.root_password.as_ref().or(of_login).map(|password| password.read(folder));
        let root_password = root_password.transpose().map_err(|problem| ("rootPassword", problem))?;
        let mut endpoints =
            self.url.0.iter().map(|url| self.api_endpoint(url, None, folder).map_err(|problem| ("url", problem)));
        let first = endpoints
            .next()
            .ok_or_else(|| ("url", Problem::new("`url` is empty").hint("name at least one host")))??;
        let endpoints = ApiEndpoints::new(first, endpoints.collect::<Result<_, _>>()?);
        let access = |(name, host): (&String, &HostConfig)| match self.access(host, root_password.as_ref(), folder) {
            Ok(access) => Ok((name.to_ascii_lowercase(), access)),
            Err(problem) => Err(("hosts", Problem { message: format!("host {name}: {}", problem.message), ..problem })),
        };
        let as_root = |password: &Secret| Api {
            endpoints: endpoints.clone(),
            login: Login::password(ROOT.into(), password.clone()),
        };
        Ok(Proxmox {
            hosts: self.hosts.iter().map(access).collect::<Result<_, _>>()?,
            root: root_password.as_ref().map(as_root),
            root_password,
            api: Api { endpoints, login },
            allowed: self.allow,
            client_addresses: self.client_address.0.iter().map(|address| address.0).collect(),
            timeouts: self.timeouts,
            register: tokio::sync::Mutex::default(),
        })
    }
}
