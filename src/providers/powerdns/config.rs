//! A PowerDNS provider in the host configuration.

use super::api::Api;
use super::client::PowerDns;
use super::marks::MarkStore;
use crate::base::document::{OneOrMany, Problem};
use crate::base::value::{Interval, Size};
use crate::net::Credential;
use crate::net::http::{Endpoint, Http, Settings, secret_header};
use crate::net::tls::Pin;
use crate::provider::config::ProviderConfig;
use schemars::JsonSchema;
use serde::Deserialize;
use std::path::{Path, PathBuf};

/// A PowerDNS Authoritative server.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    /// The web server's address, such as `http://127.0.0.1:8081`.
    url: Endpoint,
    /// The server's `api-key`.
    api_key: Credential,
    /// The server's id in the API. Default: `localhost`.
    server_id: Option<String>,
    /// The SHA-256 fingerprints of the certificates to accept, instead of checking them against authorities.
    #[serde(default)]
    fingerprint: OneOrMany<Pin>,
    /// A PEM file with the certificate authorities to trust, instead of the system's.
    ca_file: Option<PathBuf>,
    /// How long one request may take. Default: `60s`.
    timeout: Option<Interval>,
    /// The server's `webserver-max-bodysize`. Larger changes are split. Default: `2MiB`.
    max_body_size: Option<Size>,
    /// Where records keep their ownership marks. Default: `records` on LMDB, which stores no comments, else `comments`.
    marks: Option<MarkStore>,
    /// What manifests may do beyond serving data. Default: nothing.
    #[serde(default)]
    allow: Vec<Allowance>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum Allowance {
    LuaRecords,
}

impl ProviderConfig for Config {
    type Provider = PowerDns;

    fn connect(self, folder: &Path) -> Result<PowerDns, (&'static str, Problem)> {
        let key = self
            .api_key
            .read(folder)
            .and_then(|key| secret_header(key.expose()))
            .map_err(|problem| ("apiKey", problem))?;
        let http = Http::new(&Settings {
            endpoint: &self.url,
            pins: &self.fingerprint.0,
            ca_file: self.ca_file.map(|path| folder.join(path)).as_deref(),
            timeout: self.timeout.unwrap_or(Interval::seconds(60)).0,
            concurrency: 4,
        })
        .map_err(|problem| ("url", problem))?;
        let server_id = self.server_id.unwrap_or_else(|| "localhost".into());
        let api = Api { http, key, server_id, shuns_chunks: false.into() };
        let max_body = self.max_body_size.unwrap_or(Size::from_mib(2));
        Ok(PowerDns {
            api,
            refused_registers: Default::default(),
            zones_on_server: Default::default(),
            marks: self.marks,
            max_body: usize::try_from(max_body.0).unwrap_or(usize::MAX).into(),
            allows_lua: self.allow.contains(&Allowance::LuaRecords),
        })
    }
}
