//! The keys that say whom the daemon keeps informed: the forge, and those who get notifications.

use crate::base::document::{OneOrMany, Problem, Scalar, scalar};
use crate::base::schedule::{Crontab, TimeZone};
use crate::base::value::Interval;
use crate::net::Credential;
use crate::net::http::Endpoint;
use crate::net::tls::Pin;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ForgeConfig {
    /// Which software it is.
    #[serde(rename = "type")]
    pub product: Product,
    /// Its address, such as `https://git.example.com`.
    pub url: Endpoint,
    /// The repository that `source.url` leads to, as `owner/name`.
    pub repository: RepositoryPath,
    /// An access token that may comment and set commit statuses. A file is read again for each request.
    pub token: Option<Credential>,
    /// A GitHub App to act as, in place of `token`.
    pub app: Option<AppConfig>,
    /// The token's user name, for a token that may not ask who it is.
    pub user: Option<String>,
    /// What a pull request from a fork gets. A plan shows its author what is on the servers. Default: `validate`.
    #[serde(default)]
    pub forks: Forks,
    /// Open a pull request that writes uncorrected drift into the manifests. Default: `false`.
    #[serde(default)]
    pub capture: bool,
    /// The secret with which the forge signs what it sends to `/webhook`. Needs `listen`.
    pub webhook_secret: Option<Credential>,
    /// The SHA-256 fingerprints of the certificates to accept, instead of checking them against authorities.
    #[serde(default)]
    pub fingerprint: OneOrMany<Pin>,
    /// A PEM file with the certificate authorities to trust, instead of the system's.
    pub ca_file: Option<PathBuf>,
    /// How long one request may take. Default: `30s`.
    pub timeout: Option<Interval>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Product {
    Gitea,
    Forgejo,
    GitHub,
    GitLab,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Forks {
    #[default]
    Validate,
    Plan,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NotificationConfig {
    /// The form of the message: trueup's own JSON, that of Slack's incoming webhooks, or ntfy's.
    #[serde(rename = "type")]
    pub style: Style,
    /// Where to post it. For ntfy, the topic's address. Only its host is ever printed.
    pub url: Credential,
    /// A bearer token to send along.
    pub token: Option<Credential>,
    /// What to send. Default: everything.
    pub events: Option<Vec<Topic>>,
    /// The SHA-256 fingerprints of the certificates to accept, instead of checking them against authorities.
    #[serde(default)]
    pub fingerprint: OneOrMany<Pin>,
    /// A PEM file with the certificate authorities to trust, instead of the system's.
    pub ca_file: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Style {
    Json,
    Slack,
    Ntfy,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DigestConfig {
    /// A crontab line that says when it is sent.
    pub schedule: Crontab,
    /// The time zone of `schedule`, such as `Europe/Berlin`. Default: `UTC`.
    pub time_zone: Option<TimeZone>,
}

#[derive(Clone)]
pub struct RepositoryPath(String);

impl Scalar for RepositoryPath {
    const FORMAT: &'static str = "repository";

    fn parse(text: &str) -> Result<Self, Problem> {
        let path = text.trim().trim_matches('/').trim_end_matches(".git");
        let is_name = |part: &str| {
            !["", ".", ".."].contains(&part) && part.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
        };
        if path.contains('/') && path.split('/').all(is_name) {
            Ok(Self(path.to_owned()))
        } else {
            Err(Problem::new("this is not a repository's path").hint("write it as in `infra/homelab`"))
        }
    }
}

impl fmt::Display for RepositoryPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum ListenAddress {
    Off,
    At(SocketAddr),
}

impl Default for ListenAddress {
    fn default() -> Self {
        Self::At(SocketAddr::from(([127, 0, 0, 1], 9470)))
    }
}

impl Scalar for ListenAddress {
    const FORMAT: &'static str = "listen-address";

    fn parse(text: &str) -> Result<Self, Problem> {
        if text.trim() == "off" {
            return Ok(Self::Off);
        }
        text.trim().replace("localhost:", "127.0.0.1:").parse().map(Self::At).map_err(|_| {
            Problem::new(format!("`{text}` is not an address with a port"))
                .hint("write it as in `127.0.0.1:9470` or `\"[::1]:9470\"`, or write `off`")
        })
    }
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Off => f.write_str("off"),
            Self::At(address) => address.fmt(f),
        }
    }
}

scalar!(RepositoryPath, ListenAddress);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Topic {
    Applied,
    Drift,
    Corrected,
    Refused,
    Failed,
    Outage,
    Held,
    Orphaned,
    Missing,
    Restored,
    Resolved,
    Digest,
}

/// A GitHub App that is installed on the repository. trueup gets its tokens itself, and renews them.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AppConfig {
    /// The App ID on its settings page.
    pub id: u64,
    /// Its private key in PEM, as in `{file: app.pem}`.
    pub private_key: Credential,
}
