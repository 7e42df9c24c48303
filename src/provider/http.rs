//! HTTP as the providers need it: verified TLS, timeouts, a limit on concurrent requests, and classed errors.

use super::Error;
use super::proxy::{Proxy, is_loopback};
use super::tls::{self, Pin};
use super::traffic::{self, Answer};
use crate::document::{Problem, Scalar, scalar};
use reqwest::{Certificate, Client, Identity, Method, RequestBuilder, StatusCode};
use std::fmt;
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

impl Endpoint {
    /// Whether what is sent to it can be read on the way.
    pub fn is_exposed(&self) -> bool {
        self.0.scheme() == "http" && !is_loopback(&self.0)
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

/// It takes the environment's proxy, except to loopback.
pub fn client_for(url: &Url) -> reqwest::ClientBuilder {
    let builder = Client::builder().user_agent(concat!("trueup/", env!("CARGO_PKG_VERSION")));
    if is_loopback(url) { builder.no_proxy() } else { builder }
}

pub struct Http {
    client: Client,
    slots: Semaphore,
    endpoint: Endpoint,
    logs_paths: bool,
    is_fenced: bool,
    /// The keys of the configuration with which a server can be trusted.
    trust_keys: &'static str,
}

impl Http {
    pub fn new(settings: &Settings) -> Result<Self, Problem> {
        Self::with_identity(settings, None)
    }

    /// With a client certificate.
    pub fn with_identity(settings: &Settings, identity: Option<Identity>) -> Result<Self, Problem> {
        // Redirects are not followed, since they would carry credentials elsewhere.
        let builder = client_for(&settings.endpoint.0)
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
        let (url, seen) = (Some(&self.endpoint.0).filter(|url| url.scheme() == "https")?, std::sync::Arc::default());
        let refusing = tls::witnessed(Vec::new(), std::sync::Arc::clone(&seen)).ok()?;
        let builder = client_for(url).timeout(CONNECT_TIMEOUT).tls_backend_preconfigured(refusing);
        let _ = builder.build().ok()?.head(url.clone()).send().await;
        seen.get().copied()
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
                    Err(error) if error.is_timeout() || error.is_connect() => return Err(self.class(&error, is_read)),
                    Ok(Some(reply)) if !matches!(reply.status.as_u16(), 502..=504 | 596 | 597) => return Ok(reply),
                    _ => tokio::time::sleep(pause).await,
                }
            }
        }
        let exchange = self.exchange(request);
        let reply = if self.is_fenced && !is_read { crate::fence::guard(exchange).await? } else { exchange.await };
        let reply = reply.map_err(|error| self.class(&error, is_read))?;
        reply.ok_or_else(|| Error::Rejected(format!("{} sent a reply of more than 1 GiB", self.endpoint)))
    }

    async fn exchange(&self, request: reqwest::Request) -> Result<Option<Reply>, reqwest::Error> {
        let _slot = self.slots.acquire().await;
        let (method, path) = (request.method().clone(), self.logs_paths.then(|| request.url().path().to_owned()));
        let mut response = self.client.execute(request).await.inspect_err(|_| traffic::request(Answer::Missing))?;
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

    fn class(&self, error: &reqwest::Error, is_read: bool) -> Error {
        let cause = if error.is_timeout() { "no answer in time".to_owned() } else { cause(error) };
        let endpoint = format!("{}{}", self.endpoint, Proxy::mention(Proxy::for_url(&self.endpoint.0).as_ref()));
        if cause.contains("alert") && cause.contains("Certificate") {
            Error::Rejected(format!("{endpoint} wants a client certificate that it trusts: {cause}"))
        } else if cause.contains("fingerprint") {
            Error::Rejected(format!("{endpoint} is not trusted: {cause}; if it was renewed, update `fingerprint`"))
        } else if cause.contains("certificate") {
            Error::Rejected(format!("{endpoint} is not trusted: {cause}; set {}", self.trust_keys))
        } else if is_read || error.is_connect() {
            Error::Transient(format!("cannot reach {endpoint}: {cause}"))
        } else {
            Error::OutcomeUnknown(format!("the reply from {endpoint} was lost: {cause}"))
        }
    }
}

/// A public file of any size, read a piece at a time. Failures are reasons that are fit to show.
pub struct Download(reqwest::Response);

impl Download {
    /// Follows redirects. It may take any time, but may not stall for longer than `stall`.
    pub async fn start(url: &Url, stall: Duration) -> Result<Self, String> {
        let builder = || client_for(url).connect_timeout(CONNECT_TIMEOUT.min(stall)).read_timeout(stall);
        // Plain HTTP must work on a machine with no CA certificates.
        let client = builder().build().or_else(|_| builder().tls_certs_only([]).build());
        let response = async { client?.get(url.clone()).send().await }.await.map_err(|error| cause(&error))?;
        if response.status().is_success() {
            Ok(Self(response))
        } else {
            Err(format!("the server answered {}", response.status()))
        }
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

pub fn read_authorities(path: &Path) -> Result<Vec<Certificate>, Problem> {
    let unusable =
        |why: String| Problem::new(format!("cannot use {}: {why}", path.display())).hint("`caFile` names a PEM file");
    let pem = std::fs::read(path).map_err(|error| unusable(error.to_string()))?;
    let found = Certificate::from_pem_bundle(&pem).map_err(|error| unusable(cause(&error)))?;
    if found.is_empty() { Err(unusable("it holds no certificate".into())) } else { Ok(found) }
}

pub fn read_identity(certificate: &Path, key: &Path) -> Result<Identity, Problem> {
    let unusable = |path: &Path, why: String| {
        Problem::new(format!("cannot use {}: {why}", path.display()))
            .hint("`certFile` and `keyFile` name PEM files, and the key has no passphrase")
    };
    let read = |path: &Path| std::fs::read(path).map_err(|error| unusable(path, error.to_string()));
    let pem = [read(certificate)?, read(key)?].join(&b'\n');
    // The parser's own error may quote the key.
    Identity::from_pem(&pem).map_err(|_| unusable(certificate, format!("it makes no pair with {}", key.display())))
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
