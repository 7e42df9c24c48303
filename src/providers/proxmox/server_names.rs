//! What a cluster is known by, whichever of its hosts a configuration names.

use super::api::Loose;
use super::client::Proxmox;
use super::login::Login;
use crate::net::Error;
use reqwest::Method;
use serde::Deserialize;
use uuid::Uuid;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Host {
    node: Loose,
    ssl_fingerprint: Loose,
}

impl Proxmox {
    /// Its addresses, and the token. Proxmox draws a token's secret at random, so only one cluster has it.
    pub(super) fn names_in_configuration(&self) -> Vec<String> {
        let endpoints = self.api.endpoints.in_turn();
        let mut names: Vec<String> =
            endpoints.iter().map(|(_, endpoint)| endpoint.http.endpoint().to_string()).collect();
        if let Login::Token { header, .. } = &self.api.login {
            let secret = header.to_str().ok().and_then(|token| token.rsplit('=').next());
            // Anything else is a placeholder, which unrelated configurations may share.
            let drawn = secret.and_then(|secret| Uuid::try_parse(secret).ok()).filter(|secret| !secret.is_nil());
            names.extend(drawn.map(|secret| format!("token {secret}")));
        }
        names
    }

    /// Each host with its certificate. Every host lists them all, to any user.
    pub(super) async fn names_of_hosts(&self) -> Result<Vec<String>, Error> {
        let mut failure = None;
        for (_, endpoint) in self.api.endpoints.in_turn() {
            match self.api.send_through::<Vec<Host>>(endpoint, Method::GET, &["nodes"], |request| request).await {
                Ok(hosts) => {
                    let certified = hosts.iter().filter(|host| !host.ssl_fingerprint.0.is_empty());
                    return Ok(certified.map(|host| format!("{} {}", host.node.0, host.ssl_fingerprint.0)).collect());
                }
                Err(refusal) => failure = failure.or(Some(refusal.error)),
            }
        }
        Err(failure.unwrap_or_else(|| Error::Transient("no endpoint answered".into())))
    }
}
