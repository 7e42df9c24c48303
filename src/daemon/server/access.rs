//! Who may read the status. Health checks need no leave, and webhooks carry their own proof.

use crate::base::document::Problem;
use crate::base::secret::Secret;
use crate::config::HostConfig;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HOST};
use url::{Host, Url};

/// Guesses are not slowed down, so the token itself must outlast them.
const SHORTEST_TOKEN: usize = 16;
const PROXY_HEADERS: [&str; 5] = ["forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via"];

/// All that a reload may change while the listener stays up.
pub struct Access {
    token: Option<Secret>,
    pub(super) webhook_secret: Option<Secret>,
    /// Pushes to it are worth a pass.
    pub(super) branch: String,
}

#[derive(Debug, PartialEq)]
pub(super) enum Denial {
    WrongToken,
    /// It comes from afar, and there is no token that it could show.
    NotLocal,
}

impl Access {
    pub fn read(config: &HostConfig) -> Result<Self, Problem> {
        let secret = config.forge.as_ref().and_then(|forge| forge.webhook_secret.as_ref());
        Ok(Self {
            token: read_token(config)?,
            webhook_secret: secret.map(|secret| secret.read_as("forge.webhookSecret", &config.folder)).transpose()?,
            branch: config.source.as_ref().map(|source| source.branch().to_owned()).unwrap_or_default(),
        })
    }

    pub(super) fn has_token(&self) -> bool {
        self.token.is_some()
    }

    pub(super) fn admit(&self, headers: &HeaderMap, is_on_loopback: bool) -> Result<(), Denial> {
        match &self.token {
            Some(token) if presented(headers).is_some_and(|shown| token.is(shown.trim())) => Ok(()),
            Some(_) => Err(Denial::WrongToken),
            None if is_on_loopback && is_local(headers) => Ok(()),
            None => Err(Denial::NotLocal),
        }
    }
}

pub fn read_token(config: &HostConfig) -> Result<Option<Secret>, Problem> {
    let Some(credential) = &config.listen_token else { return Ok(None) };
    let token = credential.read_as("listenToken", &config.folder)?;
    let text = token.expose().trim();
    if text.len() < SHORTEST_TOKEN || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
        let message = format!("`listenToken` must be {SHORTEST_TOKEN} or more ASCII characters, with no spaces");
        return Err(Problem::new(message).hint("make one with `openssl rand -hex 24`"));
    }
    Ok(Some(Secret::new(text)))
}

/// Programs send a bearer token. A browser asks its user, and sends the token as the password of any name.
fn presented(headers: &HeaderMap) -> Option<String> {
    let (scheme, value) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(value.to_owned()),
        "basic" => Some(String::from_utf8(STANDARD.decode(value.trim()).ok()?).ok()?.split_once(':')?.1.to_owned()),
        _ => None,
    }
}

/// A web site can point its own name at 127.0.0.1 and read us through a visitor's browser, which then sends that name.
/// A proxy that was set up for webhooks would pass on the whole network.
fn is_local(headers: &HeaderMap) -> bool {
    let named = headers.get(HOST).and_then(|host| Url::parse(&format!("http://{}", host.to_str().ok()?)).ok());
    let names_loopback = match named.as_ref().and_then(Url::host) {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    names_loopback && !PROXY_HEADERS.iter().any(|name| headers.contains_key(*name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admit(token: Option<&str>, is_on_loopback: bool, headers: &[(&str, &str)]) -> Result<(), Denial> {
        let access = Access { token: token.map(Secret::new), webhook_secret: None, branch: String::new() };
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        access.admit(&headers, is_on_loopback)
    }

    #[test]
    fn without_a_token_only_loopback_under_its_own_name_is_let_in() {
        for host in ["localhost", "LOCALHOST:9470", "127.0.0.1:8000", "[::1]:9470"] {
            assert_eq!(admit(None, true, &[("host", host)]), Ok(()), "{host}");
            assert_eq!(admit(None, false, &[("host", host)]), Err(Denial::NotLocal), "{host}");
        }
        for host in ["lab.test", "localhost.lab.test", "127.0.0.1.lab.test:9470", "192.0.2.1", "localhost@lab.test", ""]
        {
            assert_eq!(admit(None, true, &[("host", host)]), Err(Denial::NotLocal), "{host}");
        }
        assert_eq!(admit(None, true, &[]), Err(Denial::NotLocal));
        assert_eq!(
            admit(None, true, &[("host", "localhost"), ("x-forwarded-for", "192.0.2.1")]),
            Err(Denial::NotLocal)
        );
    }

    #[test]
    fn a_token_is_needed_even_on_loopback_and_comes_as_bearer_or_password() {
        let with = |value: &str| admit(Some("to:ken"), true, &[("host", "localhost"), ("authorization", value)]);
        let basic = |pair: &str| format!("Basic {}", STANDARD.encode(pair));
        for good in ["Bearer to:ken", "bearer  to:ken", &basic("me:to:ken"), &basic(":to:ken")] {
            assert_eq!(with(good), Ok(()), "{good}");
        }
        for bad in ["", "Bearer ", "Bearer to:ke", "Bearer to:kens", "to:ken", "Basic to:ken", &basic("to:ken")] {
            assert_eq!(with(bad), Err(Denial::WrongToken), "{bad}");
        }
    }
}
