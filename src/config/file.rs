//! The keys of the host configuration.

use super::{DigestConfig, ForgeConfig, ListenAddress, NotificationConfig};
use crate::base::document::{Diagnostic, Node, OneOrMany, Problem};
use crate::base::mark::KeyId;
use crate::base::schedule::{Crontab, TimeZone};
use crate::base::value::{Interval, Name};
use crate::net::Credential;
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use url::Url;

/// Where trueup finds its manifests and servers, and the credentials for them.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ConfigFile {
    /// The name of the one Project that may be applied with this configuration. The daemon requires it.
    pub project: Option<Name>,
    /// The Git repository that the daemon follows.
    pub source: Option<GitConfig>,
    /// How the daemon commits status back.
    #[serde(default)]
    pub status: StatusConfig,
    /// The forge on which the daemon comments on pull requests and sets commit statuses.
    pub forge: Option<ForgeConfig>,
    /// The address on which the daemon serves its status page, metrics and webhook, or `off`. Default: `127.0.0.1:9470`.
    pub listen: Option<ListenAddress>,
    /// What readers of the status page, the API and the metrics must present. Without it, only loopback may read them.
    pub listen_token: Option<Credential>,
    /// Where the daemon reports changes of state.
    #[serde(default)]
    pub notifications: Vec<NotificationConfig>,
    /// A regular summary of drift, sent to `notifications`.
    pub digest: Option<DigestConfig>,
    /// Lets several replicas elect the one that writes.
    pub election: Option<super::ElectionConfig>,
    /// The servers, by a name that manifests can use as `provider`.
    #[serde(default, rename = "providers")]
    _providers: BTreeMap<String, serde_json::Map<String, serde_json::Value>>,
    /// Values that manifests can use as `{secret: NAME}`.
    #[serde(default)]
    pub secrets: BTreeMap<String, Credential>,
    /// The key with which secrets are fingerprinted in ownership marks: 64 hex digits, as `trueup secret --new-key`
    /// prints them. Every writer of the project needs the same.
    pub secret_key: Option<Credential>,
    /// The keys that `secretKey` replaces. Their fingerprints are renewed, and no secret is set again.
    #[serde(default)]
    pub former_secret_keys: OneOrMany<Credential>,
    /// The ids of earlier keys that nobody has any more. The secrets that were applied under them count as unchanged.
    #[serde(default)]
    pub lost_secret_keys: OneOrMany<KeyId>,
    /// The private keys that decrypt `{age: ...}` values, as in `{file: age.key}` for a file that `age-keygen` wrote.
    #[serde(default)]
    pub age_keys: OneOrMany<Credential>,
    /// Programs that rollouts can name as health checks and hooks.
    #[serde(default)]
    pub commands: BTreeMap<String, super::commands::CommandConfig>,
    /// Where the daemon keeps its copy of the repository. Safe to wipe. Default: `trueup` in the user's cache folder.
    pub cache_dir: Option<PathBuf>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GitConfig {
    /// An HTTPS or SSH URL, or a local path.
    pub url: Credential,
    /// The branch to follow. Default: `main`.
    pub branch: Option<String>,
    /// The folder in the repository that holds `trueup.yaml`. Default: its root.
    pub path: Option<String>,
    /// The time from the end of one pass to the start of the next. Default: `1m`.
    pub interval: Option<Interval>,
    /// A crontab line that says when passes start, instead of `interval`.
    pub schedule: Option<Crontab>,
    /// The time zone of `schedule`, such as `Europe/Berlin`. Default: `UTC`.
    pub time_zone: Option<TimeZone>,
    /// The user name for HTTPS or SSH, if the URL has none. Default: `git`.
    pub username: Option<String>,
    /// The forge whose GitHub App gives the password.
    #[serde(skip)]
    pub app_on: Option<Box<ForgeConfig>>,
    /// The password or access token for HTTPS. A file is read again for each use. Default: the forge's token, if the URL is on the forge.
    pub password: Option<Credential>,
    /// A PEM file with further certificate authorities to trust for HTTPS. Default: `forge.caFile`, if the URL is on the forge.
    pub ca_file: Option<PathBuf>,
    /// Keys for SSH.
    #[serde(default)]
    pub ssh: SshConfig,
    /// How long the Git server may stay silent. Default: `30s`.
    pub timeout: Option<Interval>,
    /// Refuse a head that none of these keys has signed.
    pub signers: Option<SignersConfig>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SignersConfig {
    /// An allowed-signers file, as `ssh-keygen` and Git take it.
    pub ssh: Option<PathBuf>,
    /// A file of OpenPGP public keys, as `gpg --export` writes it.
    pub openpgp: Option<PathBuf>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SshConfig {
    /// The private key. Default: the SSH agent, then the usual files in `~/.ssh`.
    pub key_file: Option<PathBuf>,
    /// The passphrase of the private key.
    pub passphrase: Option<Credential>,
    /// The server's public keys, as in `ssh-ed25519 AAAA...` or `SHA256:...`. Default: `~/.ssh/known_hosts`.
    #[serde(default)]
    pub host_keys: OneOrMany<String>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct StatusConfig {
    /// Whether to push status at all. Turn it off for read-only access to the repository.
    pub enabled: bool,
    /// The branch that takes the status commits.
    pub branch: String,
    /// The author's name on status commits.
    pub author_name: String,
    /// The author's email address on status commits.
    pub author_email: String,
    /// A private SSH key, without a passphrase, that signs the daemon's commits.
    pub signing_key: Option<PathBuf>,
}

impl Default for StatusConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            branch: "trueup/status".into(),
            author_name: "trueup".into(),
            author_email: "trueup@localhost".into(),
            signing_key: None,
        }
    }
}

impl GitConfig {
    pub fn branch(&self) -> &str {
        self.branch.as_deref().unwrap_or("main")
    }

    /// `path` in its plain form.
    pub fn folder(&self) -> String {
        crate::manifest::tree::inside_tree(self.path.as_deref().unwrap_or_default().trim_start_matches('/'))
            .unwrap_or_default()
    }

    /// One token serves both Git and the API, but it goes to no other server.
    pub(super) fn borrow_token(&mut self, forge: &ForgeConfig, folder: &Path) {
        let own = self.url.read(folder).ok().and_then(|url| Url::parse(url.expose().trim()).ok());
        let is_on_forge =
            own.is_some_and(|url| url.username().is_empty() && url.origin() == forge.url.url("", []).origin());
        if !is_on_forge {
            return;
        }
        if self.ca_file.is_none() {
            self.ca_file.clone_from(&forge.ca_file);
        }
        if self.password.is_none() {
            self.password.clone_from(&forge.token);
            self.app_on = forge.app.is_some().then(|| Box::new(forge.clone()));
        }
    }
}

impl ConfigFile {
    /// What the schema cannot say.
    pub fn cross_check(&self, root: &Node) -> Vec<Diagnostic> {
        let Some(source) = &self.source else { return Vec::new() };
        let is_bad_branch = |branch: &str| !git2::Branch::name_is_valid(branch).unwrap_or(false);
        let leaves_repository =
            source.path.iter().any(|path| crate::manifest::tree::inside_tree(path.trim_start_matches('/')).is_err());
        let rules = [
            (
                source.interval.is_some() && source.schedule.is_some(),
                "/source/schedule",
                "both `interval` and `schedule` are set",
                "keep one",
            ),
            (is_bad_branch(source.branch()), "/source/branch", "this is not a branch name", "write it as in `main`"),
            (
                is_bad_branch(&self.status.branch),
                "/status/branch",
                "this is not a branch name",
                "write it as in `trueup/status`",
            ),
            (
                source.branch() == self.status.branch,
                "/status/branch",
                "status would be committed to the source branch",
                "give status a branch of its own",
            ),
            (
                source.signers.as_ref().is_some_and(|signers| signers.ssh.is_none() && signers.openpgp.is_none()),
                "/source/signers",
                "no signer is allowed, so every commit would be refused",
                "set `ssh` or `openpgp`",
            ),
            (
                self.listen == Some(ListenAddress::Off)
                    && self.forge.as_ref().is_some_and(|forge| forge.webhook_secret.is_some()),
                "/forge/webhookSecret",
                "webhooks cannot arrive, since the daemon does not listen",
                "set `listen`, as in `listen: 127.0.0.1:9470`",
            ),
            (
                self.digest.is_some() && self.notifications.is_empty(),
                "/digest",
                "a digest is configured, but there is no receiver to send it to",
                "add a receiver under `notifications`",
            ),
            (leaves_repository, "/source/path", "this path leaves the repository", "name a folder inside it"),
        ];
        let broken = rules.into_iter().filter(|(is_broken, ..)| *is_broken);
        broken
            .map(|(_, pointer, message, hint)| {
                Diagnostic::error(root.locate(pointer), Problem::new(message).hint(hint))
            })
            .collect()
    }
}
