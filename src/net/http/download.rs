//! Fetching a file from wherever its URL leads.

use super::{CONNECT_TIMEOUT, cause, client_for};
use crate::net::proxy::{Payload, Route};
use std::time::Duration;
use url::Url;

const MAX_REDIRECTS: usize = 10;

/// A public file of any size, read a piece at a time. Failures are reasons that are fit to show.
pub struct Download(reqwest::Response);

impl Download {
    /// Follows redirects. It may take any time, but may not stall for longer than `stall`.
    pub async fn start(url: &Url, stall: Duration) -> Result<Self, String> {
        // The query of a signed link is a credential, and a redirect may repeat it.
        let is_signed = url.query().is_some();
        let mut url = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let payload = if is_signed && url.query().is_some() { Payload::Credentials } else { Payload::Public };
            let route = Route::to(&url, payload);
            let response = Self::get(&url, &route, stall).await?;
            let status = response.status();
            let location = response.headers().get(reqwest::header::LOCATION);
            match location.and_then(|location| url.join(str::from_utf8(location.as_bytes()).ok()?).ok()) {
                _ if status.is_success() => return Ok(Self(response)),
                Some(next) if status.is_redirection() => url = next,
                // Without TLS, a proxy's own answer looks like the server's.
                _ if url.scheme() == "http" && matches!(route, Route::Through(_)) => {
                    return Err(format!("the server or the proxy answered {status} to a request{route}"));
                }
                _ => return Err(format!("the server answered {status}")),
            }
        }
        Err(format!("the server redirects more than {MAX_REDIRECTS} times"))
    }

    /// Each server of a redirect has its own route, so reqwest is not left to follow them.
    async fn get(url: &Url, route: &Route, stall: Duration) -> Result<reqwest::Response, String> {
        let builder = || {
            let builder = client_for(route).redirect(reqwest::redirect::Policy::none());
            builder.connect_timeout(CONNECT_TIMEOUT.min(stall)).read_timeout(stall)
        };
        // Plain HTTP must work on a machine with no CA certificates.
        let client = builder().build().or_else(|_| builder().tls_certs_only([]).build());
        let error = match client.map_err(|error| cause(&error))?.get(url.clone()).send().await {
            Ok(response) => return Ok(response),
            Err(error) => error.without_url(),
        };
        let why = route.tunnel_refusal(url, &error).await.unwrap_or_else(|| cause(&error));
        Err(match route {
            Route::Direct => why,
            _ => format!("cannot reach the server{route}: {why}"),
        })
    }

    pub fn length(&self) -> Option<u64> {
        self.0.content_length()
    }

    /// Appends the next piece. False at the end.
    pub async fn read(&mut self, buffer: &mut Vec<u8>) -> Result<bool, String> {
        let piece = self.0.chunk().await.map_err(|error| format!("the download broke off: {}", cause(&error)))?;
        Ok(piece.map(|piece| buffer.extend_from_slice(&piece)).is_some())
    }
}
