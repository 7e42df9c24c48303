//! HTTP as the providers need it: verified TLS, timeouts, a limit on concurrent requests, and classed errors.

mod download;

pub use download::Download;

use super::Error;
use super::proxy::{Payload, Route, is_loopback};
use super::tls::{self, Pin};
use super::traffic::{self, Answer};
use crate::base::document::{Problem, Scalar, scalar};
use reqwest::{Certificate, Client, Identity, Method, RequestBuilder, StatusCode};
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::time::Duration;
use tokio::sync::Semaphore;
use url::Url;

const TRUST_KEYS: &str = "`caFile` or `fingerprint`";
/// How far a reply is believed about its length.
const MAX_RESERVED_BYTES: u64 = 32 << 20;
const MAX_REPLY_BYTES: usize = 1 << 30;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Proxmox and PowerDNS close idle connections after five seconds.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);
const READ_RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(400)];

/// The address of an API.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint(Url);

/// The two ends of a connection from this machine.
#[derive(Clone, Copy)]
pub struct Ends {
    pub local: IpAddr,
    pub remote: SocketAddr,
}

impl Endpoint {
    /// Whether what is sent to it can be read on the way.
    pub fn is_exposed(&self) -> bool {
        self.0.scheme() == "http" && !is_loopback(&self.0)
    }

    /// Connecting a UDP socket finds the route and sends nothing.
    pub async fn ends(&self) -> Option<Ends> {
        let name = format!("{}:{}", self.0.host_str()?, self.0.port_or_known_default()?);
        let remote = tokio::time::timeout(CONNECT_TIMEOUT, tokio::net::lookup_host(name)).await.ok()?.ok()?.next()?;
        let socket = tokio::net::UdpSocket::bind(if remote.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).await.ok()?;
        socket.connect(remote).await.ok()?;
        Some(Ends { local: socket.local_addr().ok()?.ip(), remote })
    }

    /// The URL of a path below `root`, which people may or may not have written as part of the endpoint.
    pub fn url<'a>(&self, root: &str, segments: impl IntoIterator<Item = &'a str>) -> Url {
        let mut url = self.0.clone();
        url.set_path(&format!("{}{root}", self.0.path().trim_end_matches('/').trim_end_matches(root)));
        if let Ok(mut path) = url.path_segments_mut() {
            path.extend(segments);
        }
        url
    }
}

impl Scalar for Endpoint {
    const FORMAT: &'static str = "endpoint";

    fn parse(text: &str) -> Result<Self, Problem> {
        match Url::parse(text.trim()) {
            Ok(url) if !url.username().is_empty() || url.password().is_some() => {
                Err(Problem::new("this URL holds credentials").hint("give them under their own keys"))
            }
            Ok(mut url) if ["http", "https"].contains(&url.scheme()) => {
                url.set_query(None);
                url.set_fragment(None);
                Ok(Self(url))
            }
            _ => {
                Err(Problem::new("this is not an HTTP or HTTPS URL")
                    .hint("write it as in `https://pve1.example.com:8006`"))
            }
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str().trim_end_matches('/'))
    }
}

scalar!(Endpoint);

pub struct Settings<'a> {
    pub endpoint: &'a Endpoint,
    pub pins: &'a [Pin],
    pub ca_file: Option<&'a Path>,
    pub timeout: Duration,
    pub concurrency: usize,
}

pub struct Reply {
    pub status: StatusCode,
    /// The reason phrase, where the server chose its own.
    pub reason: Option<String>,
    pub headers: reqwest::header::HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    /// The APIs give their refusals in JSON. Any other 403 or 407 comes from a proxy or a firewall on the way, and says
    /// nothing about the credentials.
    pub fn is_blocked_on_the_way(&self) -> bool {
        matches!(self.status, StatusCode::FORBIDDEN | StatusCode::PROXY_AUTHENTICATION_REQUIRED)
            && serde_json::from_slice::<serde::de::IgnoredAny>(&self.body).is_err()
    }
}

pub fn client_for(route: &Route) -> reqwest::ClientBuilder {
    // After a redirect, a `Referer` would tell the next server the query of the last one.
    let builder = Client::builder().user_agent(concat!("trueup/", env!("CARGO_PKG_VERSION"))).referer(false);
    match route {
        // reqwest finds the same proxy in the environment.
        Route::Through(_) => builder,
        Route::Direct | Route::Around(_) => builder.no_proxy(),
    }
}

pub struct Http {
    client: Client,
    slots: Semaphore,
    endpoint: Endpoint,
    route: Route,
    logs_paths: bool,
    is_fenced: bool,
    /// The keys of the configuration with which a server can be trusted.
    trust_keys: &'static str,
}

impl Http {
    /// For requests that carry credentials.
    pub fn new(settings: &Settings) -> Result<Self, Problem> {
        Self::carrying(Payload::Credentials, settings, None)
    }

    /// `identity` is a client certificate.
    pub fn carrying(payload: Payload, settings: &Settings, identity: Option<Identity>) -> Result<Self, Problem> {
        let route = Route::to(&settings.endpoint.0, payload);
        // Redirects are not followed, since they would carry credentials elsewhere.
        let builder = client_for(&route)
            .timeout(settings.timeout)
            .connect_timeout(CONNECT_TIMEOUT.min(settings.timeout))
            .pool_idle_timeout(IDLE_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none());
        let is_plain = settings.endpoint.0.scheme() == "http";
        if is_plain && (settings.ca_file.is_some() || identity.is_some() || !settings.pins.is_empty()) {
            return Err(Problem::new("a certificate is configured, but the URL is plain HTTP").hint("use `https://`"));
        }
        let hint = match identity {
            Some(_) => "check that `keyFile` belongs to `certFile`, and set `caFile`".to_owned(),
            None => format!("set {TRUST_KEYS}"),
        };
        let builder = identity.into_iter().fold(builder, reqwest::ClientBuilder::identity);
        let builder = match settings.ca_file {
            Some(_) if !settings.pins.is_empty() => {
                return Err(Problem::new("both `fingerprint` and `caFile` are set").hint("keep one"));
            }
            Some(path) => builder.tls_certs_only(read_authorities(path)?),
            // Plain HTTP trusts nothing, and so works on a machine with no CA certificates.
            None if is_plain || !settings.pins.is_empty() => builder.tls_backend_preconfigured(
                tls::pinned(settings.pins.to_vec()).map_err(|error| Problem::new(error.to_string()))?,
            ),
            None => builder,
        };
        let client = builder.build().map_err(|error| Problem::new(cause(&error)).hint(hint))?;
        Ok(Self {
            client,
            slots: Semaphore::new(settings.concurrency),
            endpoint: settings.endpoint.clone(),
            route,
            logs_paths: true,
            is_fenced: true,
            trust_keys: TRUST_KEYS,
        })
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Of the certificate that the server shows, trusted or not. The handshake is then broken off, so nothing is sent.
    pub async fn fingerprint(&self) -> Option<Pin> {
        let url = &self.endpoint.0;
        if url.scheme() != "https" {
            return None;
        }
        let seen = std::sync::Arc::default();
        let refusing = tls::witnessed(Vec::new(), std::sync::Arc::clone(&seen)).ok()?;
        let builder = client_for(&self.route).timeout(CONNECT_TIMEOUT).tls_backend_preconfigured(refusing);
        let _ = builder.build().ok()?.head(url.clone()).send().await;
        seen.get().copied()
    }

    /// For a reply that [was blocked on the way](Reply::is_blocked_on_the_way).
    pub fn describe_block(&self, reply: &Reply) -> String {
        let Self { endpoint, route, .. } = self;
        format!(
            "a proxy or firewall answered {} to a request for {endpoint}{route}; have it let trueup's requests pass",
            reply.status
        )
    }

    pub fn with_secret_paths(self) -> Self {
        Self { logs_paths: false, ..self }
    }

    /// The requests that take the lease cannot depend on it.
    pub fn for_election(self) -> Self {
        Self { is_fenced: false, trust_keys: "`caFile`", ..self }
    }

    pub fn request(&self, method: Method, url: Url) -> RequestBuilder {
        self.client.request(method, url)
    }

    /// Any status is a reply. A read whose connection breaks is sent again; a write never is.
    pub async fn send(&self, request: RequestBuilder) -> Result<Reply, Error> {
        let request = request.build().map_err(|error| Error::Rejected(cause(&error)))?;
        let is_read = request.method() == Method::GET;
        if is_read {
            for pause in READ_RETRY_PAUSES {
                let Some(copy) = request.try_clone() else { break };
                match self.exchange(copy).await {
                    Err(error) if error.is_timeout() || error.is_connect() => {
                        return Err(self.class(&error, is_read).await);
                    }
                    Ok(Some(reply)) if !matches!(reply.status.as_u16(), 502..=504 | 596 | 597) => return Ok(reply),
                    _ => tokio::time::sleep(pause).await,
                }
            }
        }
        let exchange = self.exchange(request);
        let reply = if self.is_fenced && !is_read { crate::net::fence::guard(exchange).await? } else { exchange.await };
        match reply {
            Ok(Some(reply)) => Ok(reply),
            Ok(None) => Err(Error::Rejected(format!("{} sent a reply of more than 1 GiB", self.endpoint))),
            Err(error) => Err(self.class(&error, is_read).await),
        }
    }

    async fn exchange(&self, request: reqwest::Request) -> Result<Option<Reply>, reqwest::Error> {
        let _slot = self.slots.acquire().await;
        let method = request.method().clone();
        let path = self.logs_paths.then(|| request.url().path().to_owned());
        // A URL's path or query may be a credential, so no error keeps it.
        let response = self.client.execute(request).await.map_err(reqwest::Error::without_url);
        let mut response = response.inspect_err(|_| traffic::request(Answer::Missing))?;
        traffic::request(if response.status().is_success() { Answer::Accepted } else { Answer::Refused });
        let phrase = response.extensions().get::<hyper::ext::ReasonPhrase>();
        let reason = phrase.map(|phrase| String::from_utf8_lossy(phrase.as_bytes()).into_owned());
        let mut body = Vec::with_capacity(response.content_length().unwrap_or(0).min(MAX_RESERVED_BYTES) as usize);
        while let Some(chunk) = response.chunk().await? {
            if body.len() + chunk.len() > MAX_REPLY_BYTES {
                return Ok(None);
            }
            body.extend_from_slice(&chunk);
        }
        tracing::trace!(%method, path, status = response.status().as_u16(), "request");
        Ok(Some(Reply { status: response.status(), reason, headers: std::mem::take(response.headers_mut()), body }))
    }

    async fn class(&self, error: &reqwest::Error, is_read: bool) -> Error {
        let cause = if error.is_timeout() { "no answer in time".to_owned() } else { cause(error) };
        let endpoint = format!("{}{}", self.endpoint, self.route);
        if cause.contains("alert") && cause.contains("Certificate") {
            Error::Rejected(format!("{endpoint} wants a client certificate that it trusts: {cause}"))
        } else if cause.contains("fingerprint") {
            Error::Untrusted(format!("{endpoint} is not trusted: {cause}; if it was renewed, update `fingerprint`"))
        } else if cause.contains("certificate") {
            Error::Untrusted(format!("{endpoint} is not trusted: {cause}; set {}", self.trust_keys))
        } else if is_read || error.is_connect() {
            let cause = self.route.tunnel_refusal(&self.endpoint.0, error).await.unwrap_or(cause);
            Error::Transient(format!("cannot reach {endpoint}: {cause}"))
        } else {
            Error::OutcomeUnknown(format!("the reply from {endpoint} was lost: {cause}"))
        }
    }
}

pub fn read_authorities(path: &Path) -> Result<Vec<Certificate>, Problem> {
    let unusable = |why: String| {
        Problem::new(format!("cannot use {}: {why}", path.display())).hint("`caFile` must name a PEM file")
    };
    let pem = std::fs::read(path).map_err(|error| unusable(error.to_string()))?;
    let found = Certificate::from_pem_bundle(&pem).map_err(|error| unusable(cause(&error)))?;
    if found.is_empty() { Err(unusable("it holds no certificate".into())) } else { Ok(found) }
}

pub fn read_identity(certificate: &Path, key: &Path) -> Result<Identity, Problem> {
    let unusable = |path: &Path, why: String| {
        Problem::new(format!("cannot use {}: {why}", path.display()))
            .hint("`certFile` and `keyFile` must name PEM files, and the key must have no passphrase")
    };
    let read = |path: &Path| std::fs::read(path).map_err(|error| unusable(path, error.to_string()));
    let pem = [read(certificate)?, read(key)?].join(&b'\n');
    // The parser's own error may quote the key.
    Identity::from_pem(&pem).map_err(|_| unusable(certificate, format!("it does not belong with {}", key.display())))
}

/// The innermost cause, which is the one that says something.
pub fn cause(error: &reqwest::Error) -> String {
    let mut innermost: &dyn std::error::Error = error;
    while let Some(source) = innermost.source() {
        innermost = source;
    }
    innermost.to_string().trim_start_matches("unexpected error: ").to_owned()
}

/// A header value that is left out of debug output.
pub fn secret_header(text: &str) -> Result<reqwest::header::HeaderValue, Problem> {
    let invalid =
        |_| Problem::new("this credential holds a character that HTTP cannot carry").hint("check it for line breaks");
    let mut value = reqwest::header::HeaderValue::from_str(text.trim()).map_err(invalid)?;
    value.set_sensitive(true);
    Ok(value)
}
