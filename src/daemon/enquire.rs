//! Reads a daemon's status from another process: from its listener, or from the branch that it commits to.

use super::history::StatusBranch;
use super::published;
use super::server::read_token;
use crate::base::document::{Problem, Scalar};
use crate::base::secret::Secret;
use crate::config::{HostConfig, ListenAddress};
use crate::git::{self, Mirror, Remote};
use crate::net::http::{Endpoint, Http, Settings, secret_header};
use crate::net::proxy::Payload;
use crate::report::history::History;
use crate::report::overview::Overview;
use crate::report::status::Status;
use chrono::{DateTime, Utc};
use reqwest::header::AUTHORIZATION;
use reqwest::{Method, StatusCode};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(10);

pub enum Unanswered {
    /// No daemon is there.
    Absent(Problem),
    /// One is, and it will not tell.
    Denied(Problem),
}

/// Where the daemon of this configuration would be found from its own machine.
pub fn local_endpoint(config: &HostConfig) -> Option<Endpoint> {
    let ListenAddress::At(mut address) = config.listen.unwrap_or_default() else { return None };
    match address {
        _ if address.port() == 0 => return None,
        SocketAddr::V4(_) if address.ip().is_unspecified() => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        SocketAddr::V6(_) if address.ip().is_unspecified() => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    Endpoint::parse(&format!("http://{address}")).ok()
}

pub async fn ask_local(endpoint: &Endpoint, config: &HostConfig) -> Result<Overview, Unanswered> {
    // The token may be readable only where the daemon runs, and is not missed unless a daemon asks for it.
    match ask(endpoint, None).await {
        Err(Unanswered::Denied(problem)) => match read_token(config).map_err(Unanswered::Denied)? {
            Some(token) => ask(endpoint, Some(&token)).await,
            None => Err(Unanswered::Denied(problem)),
        },
        answer => answer,
    }
}

pub async fn ask(endpoint: &Endpoint, token: Option<&Secret>) -> Result<Overview, Unanswered> {
    let settings = Settings { endpoint, pins: &[], ca_file: None, timeout: TIMEOUT, concurrency: 1 };
    let payload = if token.is_some() { Payload::Credentials } else { Payload::Public };
    let http = Http::carrying(payload, &settings, None).map_err(Unanswered::Denied)?;
    let mut request = http.request(Method::GET, endpoint.url("/api/v1/status", []));
    if let Some(token) = token {
        let bearer = secret_header(&format!("Bearer {}", token.expose())).map_err(Unanswered::Denied)?;
        request = request.header(AUTHORIZATION, bearer);
    }
    let reply = http.send(request).await.map_err(|error| Unanswered::Absent(Problem::new(error.to_string())))?;
    let denied = |why: &str, hint: &str| {
        Err(Unanswered::Denied(Problem::new(format!("the daemon at {endpoint} {why}")).hint(hint)))
    };
    match reply.status {
        StatusCode::UNAUTHORIZED if token.is_some() => {
            denied("refused the token", "use the `listenToken` that the daemon last read")
        }
        StatusCode::UNAUTHORIZED => denied("needs a token", "set TRUEUP_TOKEN to its `listenToken`"),
        // The daemon's own refusal names the key that it lacks.
        _ if reply.is_blocked_on_the_way() && !String::from_utf8_lossy(&reply.body).contains("`listenToken`") => {
            Err(Unanswered::Absent(Problem::new(http.describe_block(&reply))))
        }
        StatusCode::FORBIDDEN => {
            denied("has no token, and so answers only on loopback", "set `listenToken` in its host configuration")
        }
        status => serde_json::from_slice(&reply.body).map_err(|_| {
            let problem = Problem::new(format!("{endpoint} did not answer as trueup does ({status})"));
            Unanswered::Absent(problem.hint("check the address"))
        }),
    }
}

/// Reads branches in a copy of its own, since a daemon may be using the cache.
fn in_scratch_copy<T>(
    config: &HostConfig,
    with_source: bool,
    read: impl FnOnce(&Arc<Mirror>) -> Result<Option<T>, git::Error>,
) -> Result<Option<T>, String> {
    let Some(source) = config.source.as_ref().filter(|_| config.status.enabled) else { return Ok(None) };
    let scratch = tempfile::tempdir().map_err(|error| error.to_string())?;
    let remote = Remote::new(source, &config.folder).map_err(|problem| problem.to_string())?;
    let mirror = Arc::new(Mirror { path: scratch.path().join("status.git"), remote });
    let branches: Vec<&str> =
        [&*config.status.branch].into_iter().chain(with_source.then(|| source.branch())).collect();
    mirror.fetch(&branches).and_then(|()| read(&mirror)).map_err(|error| error.to_string())
}

pub fn fetch_status(config: &HostConfig, project: &str) -> Result<Option<Status>, String> {
    in_scratch_copy(config, false, |mirror| Ok(published(mirror, &config.status, project)))
}

/// The source's branch comes too: older status commits name no author.
pub fn fetch_history(
    config: &HostConfig,
    project: &str,
    since: Option<DateTime<Utc>>,
) -> Result<Option<History>, String> {
    in_scratch_copy(config, true, |mirror| {
        let branch = published(mirror, &config.status, project).and(StatusBranch::of(mirror, config, project));
        branch.map(|branch| branch.history(since)).transpose()
    })
}

/// Why neither of those found anything.
pub fn no_status(config: &HostConfig, project: &str) -> Problem {
    let why = match config.source {
        None => "the host configuration has no `source`".to_owned(),
        Some(_) if !config.status.enabled => "`status.enabled` is false".to_owned(),
        Some(_) => format!("the branch `{}` has none", config.status.branch),
    };
    Problem::new(format!("there is no status of `{project}`: {why}"))
}
