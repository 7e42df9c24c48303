//! Proxmox's HTTP API: requests, lenient replies, and what each failure means.

use super::login::Login;
use crate::net::Error;
use crate::net::http::{Http, Reply};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

pub const API_ROOT: &str = "/api2/json";

pub type Params = BTreeMap<String, String>;

pub fn params<const N: usize>(pairs: [(&str, &str); N]) -> Params {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// One host's API.
pub struct ApiEndpoint {
    pub http: Http,
}

/// The API endpoints of one cluster. Requests go to the one that last proved to be part of the cluster.
pub struct ApiEndpoints {
    first: ApiEndpoint,
    others: Vec<ApiEndpoint>,
    current: AtomicUsize,
    /// Host names are lower case everywhere else, but Proxmox takes only its own spelling of each.
    spellings: Mutex<BTreeMap<String, String>>,
}

impl ApiEndpoints {
    pub fn new(first: ApiEndpoint, others: Vec<ApiEndpoint>) -> Arc<Self> {
        Arc::new(Self { first, others, current: AtomicUsize::new(0), spellings: Mutex::default() })
    }

    pub fn first(&self) -> &ApiEndpoint {
        &self.first
    }

    pub fn count(&self) -> usize {
        1 + self.others.len()
    }

    fn at(&self, position: usize) -> &ApiEndpoint {
        position.checked_sub(1).and_then(|index| self.others.get(index)).unwrap_or(&self.first)
    }

    pub fn current(&self) -> &ApiEndpoint {
        self.at(self.current.load(Ordering::Relaxed))
    }

    /// Each with its position, the current one first.
    pub fn in_turn(&self) -> Vec<(usize, &ApiEndpoint)> {
        let start = self.current.load(Ordering::Relaxed);
        (start..self.count()).chain(0..start).map(|position| (position, self.at(position))).collect()
    }

    /// Remembers how the cluster spells a host's name, and lowers it.
    pub fn learn(&self, host: &mut String) {
        let spelt = std::mem::replace(host, host.to_ascii_lowercase());
        self.spellings.lock().unwrap_or_else(PoisonError::into_inner).insert(host.clone(), spelt);
    }

    fn spell(&self, host: &str) -> String {
        self.spellings.lock().unwrap_or_else(PoisonError::into_inner).get(host).map_or(host, String::as_str).to_owned()
    }

    /// A parameter's value, with the cluster's own spelling of each host that it names.
    pub fn spell_in(&self, parameter: &str, value: &str) -> String {
        let spell_item = |item: &str| match parameter {
            "map" => item.strip_prefix("node=").map_or(item.to_owned(), |host| format!("node={}", self.spell(host))),
            // An HA rule has a priority after each.
            "node" | "nodes" | "target" => match item.split_once(':') {
                Some((host, priority)) => format!("{}:{priority}", self.spell(host)),
                None => self.spell(item),
            },
            _ => item.to_owned(),
        };
        value.split(',').map(spell_item).collect::<Vec<_>>().join(",")
    }

    pub fn choose(&self, position: usize) {
        self.current.store(position, Ordering::Relaxed);
    }
}

pub struct Api {
    pub endpoints: Arc<ApiEndpoints>,
    pub login: Login,
}

pub struct Failure {
    /// `None` when no reply came.
    pub status: Option<StatusCode>,
    pub error: Error,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { status: None, error }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

/// A scalar, which Proxmox sends as text or as a number depending on how Perl last used it.
#[derive(Clone, Debug, Default)]
pub struct Loose(pub String);

impl Loose {
    pub fn number(&self) -> Option<u64> {
        self.0.parse().ok()
    }

    pub fn is_true(&self) -> bool {
        self.0 == "1" || self.0 == "true"
    }
}

impl<'de> Deserialize<'de> for Loose {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(match Value::deserialize(deserializer)? {
            Value::String(text) => text,
            Value::Null => String::new(),
            other => other.to_string(),
        }))
    }
}

#[derive(Deserialize)]
struct Success<T> {
    data: T,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Refusal {
    message: Loose,
    errors: BTreeMap<String, Loose>,
}

impl Api {
    pub async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &Params) -> Result<T, Failure> {
        self.call(Method::GET, path, query).await
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        params: &Params,
    ) -> Result<T, Failure> {
        let in_query = method == Method::GET || method == Method::DELETE;
        let mut params = params.clone();
        params.entry("target".into()).and_modify(|host| *host = self.endpoints.spell(host));
        self.send(method, path, |request| if in_query { request.query(&params) } else { request.form(&params) }).await
    }

    pub async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<T, Failure> {
        self.send_through(self.endpoints.current(), method, path, fill).await
    }

    pub async fn send_through<T: DeserializeOwned>(
        &self,
        endpoint: &ApiEndpoint,
        method: Method,
        path: &[&str],
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<T, Failure> {
        let is_read = method == Method::GET;
        endpoint.decode(&self.exchange(endpoint, method, path, fill).await?, is_read)
    }

    /// Whether a host's network configuration has been edited and not yet applied. The reply says so beside its data.
    pub async fn has_staged_interfaces(&self, host: &str) -> Result<bool, Failure> {
        #[derive(Default, Deserialize)]
        struct Beside {
            #[serde(default)]
            changes: Loose,
        }
        let endpoint = self.endpoints.current();
        let reply = self.exchange(endpoint, Method::GET, &["nodes", host, "network"], |request| request).await?;
        endpoint.decode::<Loose>(&reply, true)?;
        Ok(!serde_json::from_slice::<Beside>(&reply.body).unwrap_or_default().changes.0.is_empty())
    }

    async fn exchange(
        &self,
        endpoint: &ApiEndpoint,
        method: Method,
        path: &[&str],
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Reply, Failure> {
        let mut path: Vec<String> = path.iter().map(|step| (*step).to_owned()).collect();
        if let [first, host, ..] = &mut path[..]
            && first == "nodes"
        {
            *host = self.endpoints.spell(host);
        }
        let send = |headers| {
            let url = endpoint.http.endpoint().url(API_ROOT, path.iter().map(String::as_str));
            endpoint.http.send(fill(endpoint.http.request(method.clone(), url).headers(headers)))
        };
        let credentials = self.credentials(endpoint, None).await?;
        let mut reply = send(credentials.clone()).await?;
        // A request that was not let in did nothing, so it is safe to send again.
        if reply.status == StatusCode::UNAUTHORIZED {
            reply = send(self.credentials(endpoint, Some(&credentials)).await?).await?;
        }
        Ok(reply)
    }
}

impl ApiEndpoint {
    pub(super) fn decode<T: DeserializeOwned>(&self, reply: &Reply, is_read: bool) -> Result<T, Failure> {
        let unsure = if is_read { Error::Transient } else { Error::OutcomeUnknown };
        let fail = |error| Failure { status: Some(reply.status), error };
        if reply.status.is_success() {
            let success = serde_json::from_slice::<Success<T>>(&reply.body);
            let strange =
                |_| fail(unsure(format!("{} did not answer as Proxmox does; check `url`", self.http.endpoint())));
            return success.map(|success| success.data).map_err(strange);
        }
        let refusal: Refusal = serde_json::from_slice(&reply.body).unwrap_or_default();
        let message = Some(refusal.message.0).filter(|message| !message.is_empty()).or_else(|| reply.reason.clone());
        let details = refusal.errors.iter().map(|(key, why)| format!("{key}: {}", why.0));
        let said = [message.unwrap_or_else(|| reply.status.to_string())]
            .into_iter()
            .chain(details)
            .collect::<Vec<_>>()
            .join(" ");
        let said = said.split_whitespace().collect::<Vec<_>>().join(" ");
        Err(fail(match reply.status.as_u16() {
            // Proxmox may send no body, but then gives its cause as the reason phrase.
            _ if reply.is_blocked_on_the_way() && reply.reason.is_none() => {
                Error::Rejected(self.http.describe_block(reply))
            }
            403 if said.contains("does not exist") => Error::Rejected(format!("{said}; create it in Proxmox first")),
            403 => Error::Rejected(format!("{said}; grant that to the token or user")),
            500 => classify(said),
            429 | 595 => Error::Transient(format!("the host cannot be reached: {said}")),
            502..=599 => unsure(format!("the host did not answer: {said}")),
            _ => Error::Rejected(said),
        }))
    }
}

/// Proxmox has one status for every failure in a handler or a task, so the words must tell them apart.
pub fn classify(said: String) -> Error {
    const PASSING: [&str; 6] = [
        "can't lock file",
        "got no worker upid",
        "got lock request timeout",
        "no quorum",
        "Internal Server Error",
        // HA knows of no host until its manager's first round. A rule that really has too many is refused in the plan.
        "more resources than available nodes",
    ];
    const OVERTAKEN: [&str; 10] = [
        "container is running",
        " not running",
        "file change by other user",
        "file changed by other user",
        "is locked (",
        "already defined",
        "already exists",
        "already running",
        "is running - destroy failed",
        ".conf' does not exist",
    ];
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| said.contains(phrase));
    if says(&PASSING) {
        Error::Transient(said)
    } else if says(&OVERTAKEN) {
        Error::Conflict(said)
    } else {
        Error::Rejected(said)
    }
}

/// Whether something else held a guest's own file lock, so that nothing was done.
pub fn met_guest_lock(error: &Error) -> bool {
    const LOCKS: [&str; 2] = ["can't lock file '/var/lock/qemu-server/", "can't lock file '/run/lock/lxc/"];
    matches!(error, Error::Transient(said) if LOCKS.iter().any(|lock| said.contains(lock)))
}
