//! The keys under `election`.

use crate::base::document::OneOrMany;
use crate::base::value::Interval;
use crate::net::Credential;
use crate::net::http::Endpoint;
use schemars::JsonSchema;
use serde::Deserialize;
use std::path::PathBuf;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ElectionConfig {
    /// The etcd cluster that keeps the lease.
    pub etcd: EtcdConfig,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EtcdConfig {
    /// The client URLs of the members, such as `https://etcd1.example.com:2379`.
    pub endpoints: OneOrMany<Endpoint>,
    /// How long the lease outlives a writer that has gone silent, from `3s` to `10m`. Default: `15s`.
    pub ttl: Option<Interval>,
    /// The lease is kept under `PREFIX/PROJECT/leader`. Default: `/trueup`.
    pub prefix: Option<String>,
    /// A PEM file with the certificate authorities to trust, instead of the system's.
    pub ca_file: Option<PathBuf>,
    /// A PEM file with the client certificate. Needs `keyFile`.
    pub cert_file: Option<PathBuf>,
    /// A PEM file with the private key of the client certificate.
    pub key_file: Option<PathBuf>,
    /// The user, if etcd has authentication turned on. Needs `password`.
    pub username: Option<String>,
    /// That user's password.
    pub password: Option<Credential>,
}
