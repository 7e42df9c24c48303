//! PowerDNS's HTTP API.

use crate::base::value::Domain;
use crate::net::Error;
use crate::net::http::Http;
use hyper::body::Bytes;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderValue, TRANSFER_ENCODING};
use reqwest::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Given a length, PowerDNS copies all that it has received after each read, which takes the square of the size.
const CHUNKED_FROM: usize = 256 << 10;
/// What a proxy answers that takes no chunked request, or that passes one on without its body.
const UNWELCOME: [StatusCode; 4] =
    [StatusCode::BAD_REQUEST, StatusCode::FORBIDDEN, StatusCode::LENGTH_REQUIRED, StatusCode::NOT_IMPLEMENTED];

pub struct Api {
    pub http: Http,
    pub key: HeaderValue,
    pub server_id: String,
    /// Set once a chunked request has been refused or has got no reply.
    pub shuns_chunks: AtomicBool,
}

#[derive(Clone, Debug, Deserialize)]
pub struct ZoneHead {
    pub id: String,
    pub name: String,
    pub kind: String,
    #[serde(default)]
    pub masters: Vec<String>,
    pub account: Option<String>,
    /// The catalog zone that it is a member of.
    pub catalog: Option<String>,
    /// For a secondary: when it last found itself up to date, in seconds since 1970.
    #[serde(default)]
    pub last_check: i64,
}

impl ZoneHead {
    /// In a manifest's words.
    pub fn kind(&self) -> String {
        self.kind.to_ascii_lowercase().replace("master", "primary").replace("slave", "secondary")
    }

    /// Whether it gets its content by transfer.
    pub fn is_copy(&self) -> bool {
        ["secondary", "consumer"].contains(&self.kind().as_str())
    }
}

#[derive(Deserialize)]
pub struct ZoneBody {
    #[serde(default)]
    pub dnssec: bool,
    #[serde(default)]
    pub soa_edit_api: String,
    /// PowerDNS 4.7 leaves it out of the list of zones.
    pub catalog: Option<String>,
    /// Not optional: a reply without it must not read as an empty zone.
    pub rrsets: Vec<RrSet>,
}

#[derive(Deserialize)]
pub struct RrSet {
    pub name: String,
    #[serde(rename = "type")]
    pub rtype: String,
    pub ttl: u32,
    pub records: Vec<Content>,
    #[serde(default)]
    pub comments: Vec<Comment>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Content {
    pub content: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub disabled: bool,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Comment {
    pub content: String,
    #[serde(default)]
    pub account: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modified_at: Option<i64>,
}

#[derive(Deserialize)]
pub struct Metadata {
    pub kind: String,
    pub metadata: Vec<String>,
}

/// The values of one kind.
pub fn values_of<'m>(metadata: &'m [Metadata], kind: &'m str) -> impl Iterator<Item = &'m str> {
    metadata.iter().filter(move |entry| entry.kind == kind).flat_map(|entry| &entry.metadata).map(String::as_str)
}

#[derive(Deserialize)]
struct Setting {
    name: String,
    value: serde_json::Value,
}

#[derive(Deserialize)]
struct Refusal {
    error: String,
    /// 5.1 lists each record that it refuses here.
    #[serde(default)]
    errors: Vec<String>,
}

impl Refusal {
    fn first_cause(self) -> String {
        self.errors.into_iter().next().unwrap_or(self.error)
    }
}

/// An error, for callers that treat some answers apart.
pub struct Failure {
    pub error: Error,
    /// `None` if there was no answer.
    pub status: Option<StatusCode>,
}

impl Failure {
    /// PowerDNS has one key for everything, so only a proxy answers in these ways.
    pub fn is_forbidden(&self) -> bool {
        matches!(self.status, Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::METHOD_NOT_ALLOWED))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, status: None }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

impl Api {
    pub async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &[(&str, &str)]) -> Result<T, Error> {
        self.parse(&self.call(Method::GET, path, query, None).await?)
    }

    /// `None` if the server has no zone of this name.
    pub async fn zone_head(&self, name: &str) -> Result<Option<ZoneHead>, Error> {
        let zone = Domain::from_server(name);
        let heads: Vec<ZoneHead> = self.get(&["zones"], &[("dnssec", "false"), ("zone", &zone.absolute())]).await?;
        // A proxy may ignore the filter.
        Ok(heads.into_iter().find(|head| Domain::from_server(&head.name) == zone))
    }

    pub async fn metadata(&self, id: &str) -> Result<Vec<Metadata>, Failure> {
        let body = self.call(Method::GET, &["zones", id, "metadata"], &[], None).await?;
        Ok(self.parse(&body)?)
    }

    /// With no values, removes the kind.
    pub async fn set_metadata(&self, id: &str, kind: &str, values: &[String]) -> Result<(), Failure> {
        let path = ["zones", id, "metadata", kind];
        if values.is_empty() {
            self.call(Method::DELETE, &path, &[], None).await?;
        } else {
            self.call(Method::PUT, &path, &[], Some(serde_json::json!({"metadata": values}).to_string())).await?;
        }
        Ok(())
    }

    /// One of the server's own. Proxies in front of the API often hide them.
    pub async fn setting(&self, name: &str) -> Result<Option<String>, Error> {
        match self.get::<Vec<Setting>>(&["config"], &[]).await {
            Ok(settings) => Ok(settings
                .iter()
                .find(|setting| setting.name == name)
                .and_then(|it| it.value.as_str())
                .map(String::from)),
            Err(Error::Rejected(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn parse<T: DeserializeOwned>(&self, body: &[u8]) -> Result<T, Error> {
        serde_json::from_slice(body).map_err(|error| {
            let at = format!("line {}, column {}", error.line(), error.column());
            Error::Transient(format!(
                "{} did not answer as PowerDNS does (at {at} of its reply); check `url`",
                self.http.endpoint()
            ))
        })
    }

    pub async fn write(&self, method: Method, path: &[&str], body: Option<String>) -> Result<(), Error> {
        Ok(self.attempt(method, path, body).await?)
    }

    pub async fn attempt(&self, method: Method, path: &[&str], body: Option<String>) -> Result<(), Failure> {
        self.call(method, path, &[], body).await?;
        Ok(())
    }

    async fn call(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: Option<String>,
    ) -> Result<Vec<u8>, Failure> {
        let url =
            self.http.endpoint().url("/api/v1", ["servers", &self.server_id].into_iter().chain(path.iter().copied()));
        let body = body.map(Bytes::from);
        let send = async |is_chunked: bool| {
            let request = self.http.request(method.clone(), url.clone()).query(query);
            let mut request = request.header("X-API-Key", &self.key).header(ACCEPT, "application/json");
            if let Some(body) = &body {
                request = request.header(CONTENT_TYPE, "application/json").body(body.clone());
            }
            self.http.send(if is_chunked { request.header(TRANSFER_ENCODING, "chunked") } else { request }).await
        };
        let is_large = body.as_ref().is_some_and(|body| body.len() >= CHUNKED_FROM);
        let is_chunked = is_large && !self.shuns_chunks.load(Relaxed);
        let mut reply = send(is_chunked).await.inspect_err(|error| {
            // A proxy that refuses on seeing the headers may hang up before its answer has been read.
            self.shuns_chunks.fetch_or(is_chunked && matches!(error, Error::OutcomeUnknown(_)), Relaxed);
        })?;
        if is_chunked && UNWELCOME.contains(&reply.status) {
            reply = send(false).await?;
            self.shuns_chunks.fetch_or(reply.status.is_success(), Relaxed);
        }
        if reply.status.is_success() {
            return Ok(reply.body);
        }
        let said = serde_json::from_slice::<Refusal>(&reply.body)
            .map_or_else(|_| reply.status.to_string(), Refusal::first_cause);
        let error = match reply.status {
            _ if reply.is_blocked_on_the_way() => Error::Rejected(self.http.describe_block(&reply)),
            StatusCode::FORBIDDEN => Error::Rejected(format!(
                "the API key may not {method} {}; check `apiKey`, and its rights in the proxy in front of PowerDNS",
                path.join("/")
            )),
            StatusCode::UNAUTHORIZED => Error::Rejected("PowerDNS refused the API key; check `apiKey`".into()),
            StatusCode::NOT_FOUND if path.len() == 1 => Error::Rejected(format!(
                "there is no PowerDNS API at {}; check `url` and `serverId`, and that the server has `api=yes`",
                self.http.endpoint()
            )),
            StatusCode::NOT_FOUND => Error::Conflict("the zone is gone".into()),
            StatusCode::CONFLICT => Error::Conflict("the zone was created by someone else meanwhile".into()),
            StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE => Error::Rejected(format!(
                "PowerDNS answered {said}; if the change is large, set `maxBodySize` to the server's limit"
            )),
            // A write is one transaction, so a failure in the backend has changed nothing.
            StatusCode::INTERNAL_SERVER_ERROR | StatusCode::TOO_MANY_REQUESTS => {
                Error::Transient(format!("PowerDNS answered {said}; its log says why"))
            }
            status if status.is_server_error() => {
                Error::OutcomeUnknown(format!("{} answered {status}", self.http.endpoint()))
            }
            _ => Error::Rejected(format!("PowerDNS refused: {said}")),
        };
        Err(Failure { error, status: Some(reply.status) })
    }
}
