//! A forge's HTTP API: paging, conditional requests and rate limits.

use super::Error;
use super::dialect::{Call, Dialect};
use super::login::{InstallationToken, Login, jwt};
use crate::base::document::{Problem, Scalar};
use crate::base::secret::Secret;
use crate::base::value::Interval;
use crate::config::ForgeConfig;
use crate::net::http::{Endpoint, Http, Reply, Settings, secret_header};
use reqwest::StatusCode;
use reqwest::header::{ACCEPT, AUTHORIZATION, ETAG, HeaderValue, IF_NONE_MATCH};
use serde_json::Value;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use tokio::time::Instant;
use url::Url;

/// Only a faulty server has more.
const MAX_PAGES: usize = 200;
const MAX_CACHED_PAGES: usize = 256;
/// When a forge limits us without saying for how long, and at most.
const PAUSES: (u64, u64) = (60, 3600);

#[derive(Clone)]
struct Page {
    json: Value,
    has_next: bool,
}

pub struct Api {
    http: Http,
    endpoint: Endpoint,
    root: &'static str,
    page_size: (&'static str, &'static str),
    dialect: Dialect,
    login: Login,
    folder: PathBuf,
    installation_token: Option<InstallationToken>,
    /// Until when the forge has asked to be left alone.
    pub rate_limit: Arc<Mutex<Option<Instant>>>,
    /// By ETag. GitHub does not count a request that it answers with 304.
    cache: HashMap<Url, (HeaderValue, Page)>,
}

impl Api {
    pub fn new(config: &ForgeConfig, dialect: &Dialect, folder: &Path) -> Result<Self, Problem> {
        let (server, root) = dialect.api(&config.url);
        let endpoint = Endpoint::parse(&server)?;
        let login = Login::of(config, folder)?;
        let http = Http::new(&Settings {
            endpoint: &endpoint,
            pins: &config.fingerprint.0,
            ca_file: config.ca_file.as_ref().map(|path| folder.join(path)).as_deref(),
            timeout: config.timeout.unwrap_or(Interval::seconds(30)).0,
            concurrency: 1,
        });
        Ok(Self {
            http: http.map_err(|problem| problem.under("forge"))?,
            dialect: dialect.clone(),
            login,
            folder: folder.to_owned(),
            installation_token: None,
            endpoint,
            root,
            page_size: dialect.page_size(),
            rate_limit: Arc::default(),
            cache: HashMap::new(),
        })
    }

    pub fn limited_until(&self) -> Option<Instant> {
        self.rate_limit.lock().unwrap_or_else(PoisonError::into_inner).filter(|until| Instant::now() < *until)
    }

    pub async fn send(&mut self, call: &Call) -> Result<Value, Error> {
        Ok(self.exchange(call, &[]).await?.json)
    }

    /// Counts the pages up for as long as `Link` says there are more. Its address is not used: the token would go there.
    pub async fn list(&mut self, call: &Call, pages: usize) -> Result<Vec<Value>, Error> {
        let mut all = Vec::new();
        for number in 1..=MAX_PAGES {
            let page = self.exchange(call, &[self.page_size, ("page", &number.to_string())]).await?;
            match page.json {
                Value::Array(items) => all.extend(items),
                Value::Null => {}
                _ => return Err(self.not_a_forge()),
            }
            if !page.has_next || number == pages {
                return Ok(all);
            }
        }
        Err(Error::Refused(format!("{} has more than {MAX_PAGES} pages", call.path.join("/"))))
    }

    /// `None` for a login that is no GitHub App.
    pub async fn send_as_app(&mut self, call: &Call) -> Result<Option<Value>, Error> {
        let Login::App(app) = &self.login else { return Ok(None) };
        let jwt = jwt(app, &self.folder).map_err(unavailable)?;
        match self.exchange_as(&jwt, call, &[]).await {
            Ok(page) => Ok(Some(page.json)),
            Err(Error::Refused(why)) => Err(Error::Unavailable(format!("{why}; is the App installed there?"))),
            Err(error) => Err(error),
        }
    }

    pub async fn installation_token(&mut self) -> Result<InstallationToken, Error> {
        if let Some(token) = self.installation_token.clone().filter(InstallationToken::is_fresh) {
            return Ok(token);
        }
        let installation = self.send_as_app(&self.dialect.installation()).await?;
        let id = installation.and_then(|found| found["id"].as_u64()).ok_or_else(|| self.not_a_forge())?;
        let issued = self.send_as_app(&self.dialect.issue_token(id)).await?;
        let token = issued.as_ref().and_then(InstallationToken::read).ok_or_else(|| self.not_a_forge())?;
        Ok(self.installation_token.insert(token).clone())
    }

    async fn exchange(&mut self, call: &Call, paging: &[(&str, &str)]) -> Result<Page, Error> {
        let token = match &self.login {
            Login::Token(token) => token.read_as("forge.token", &self.folder).map_err(unavailable)?,
            Login::App(_) => self.installation_token().await?.secret,
        };
        self.exchange_as(&token, call, paging).await
    }

    async fn exchange_as(&mut self, token: &Secret, call: &Call, paging: &[(&str, &str)]) -> Result<Page, Error> {
        let authorization = secret_header(&format!("Bearer {}", token.expose().trim()))
            .map_err(|problem| unavailable(problem.under("forge.token")))?;
        let limited = || Error::Unavailable("the forge's rate limit is used up; waiting as long as it asks".into());
        if self.limited_until().is_some() {
            return Err(limited());
        }
        let mut url = self.endpoint.url(self.root, call.path.iter().map(String::as_str));
        for (name, value) in call.query.iter().chain(paging) {
            url.query_pairs_mut().append_pair(name, value);
        }
        let mut request = self.http.request(call.method.clone(), url.clone());
        request = request.header(AUTHORIZATION, authorization).header(ACCEPT, "application/json");
        let cached = if call.body.is_none() { self.cache.get(&url) } else { None };
        if let Some(body) = &call.body {
            request = request.json(body);
        } else if let Some((tag, _)) = cached {
            request = request.header(IF_NONE_MATCH, tag);
        }
        let reply = self.http.send(request).await.map_err(|error| Error::Unavailable(error.to_string()))?;
        if let Some((_, page)) = cached
            && reply.status == StatusCode::NOT_MODIFIED
        {
            return Ok(page.clone());
        }
        if reply.status == StatusCode::UNAUTHORIZED {
            self.installation_token = None;
        }
        if let Some(pause) = pause_asked(&reply, chrono::Utc::now().timestamp()) {
            *self.rate_limit.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now() + pause);
            return Err(limited());
        } else if reply.is_blocked_on_the_way() {
            // A firewall may object to one comment's text alone, which must not pass for an outage.
            return Err(Error::Refused(self.http.describe_block(&reply)));
        } else if !reply.status.is_success() {
            return Err(refusal(call, &reply));
        }
        let json: Value = serde_json::from_slice(&reply.body).map_err(|_| self.not_a_forge())?;
        let has_next = header(&reply, "link").contains("rel=\"next\"") || !header(&reply, "x-next-page").is_empty();
        // A full page keeps its ETag when a further one appears behind it.
        let is_full = json.as_array().is_some_and(|items| items.len().to_string() == self.page_size.1);
        let page = Page { json, has_next };
        if let Some(tag) = reply.headers.get(ETAG)
            && call.body.is_none()
            && (has_next || !is_full)
        {
            if self.cache.len() >= MAX_CACHED_PAGES {
                self.cache.clear();
            }
            self.cache.insert(url, (tag.clone(), page.clone()));
        }
        Ok(page)
    }

    fn not_a_forge(&self) -> Error {
        Error::Unavailable(format!(
            "{} did not answer as a forge does; check `forge.url` and `forge.type`",
            self.endpoint
        ))
    }
}

fn unavailable(problem: Problem) -> Error {
    Error::Unavailable(problem.to_string())
}

fn header<'a>(reply: &'a Reply, name: &str) -> &'a str {
    reply.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().trim()
}

fn pause_asked(reply: &Reply, now: i64) -> Option<Duration> {
    let asked = header(reply, "retry-after").parse::<u64>().ok().or_else(|| {
        let prefix = ["x-", ""].into_iter().find(|x| header(reply, &format!("{x}ratelimit-remaining")) == "0")?;
        let reset: i64 = header(reply, &format!("{prefix}ratelimit-reset")).parse().ok()?;
        Some(reset.saturating_sub(now).max(0).unsigned_abs())
    });
    let is_limit = match reply.status {
        StatusCode::TOO_MANY_REQUESTS => true,
        StatusCode::FORBIDDEN => asked.is_some() || String::from_utf8_lossy(&reply.body).contains("rate limit"),
        _ => false,
    };
    is_limit.then(|| Duration::from_secs(asked.unwrap_or(PAUSES.0).clamp(1, PAUSES.1)))
}

fn refusal(call: &Call, reply: &Reply) -> Error {
    let json: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
    let said = [&json["message"], &json["error"]].into_iter().find(|said| !said.is_null());
    let said: String = said.map(|said| format!(", {said}")).unwrap_or_default().chars().take(300).collect();
    let hint = match reply.status.as_u16() {
        401 => "; check `forge.token`, or `forge.app` and this machine's clock",
        403 => "; check the token's scopes, and its user's access to the repository",
        404 => "; check `forge.repository`, and that the token may see it",
        300..=399 => "; set `forge.url` and `forge.repository` to where it has moved",
        _ => "",
    };
    let message =
        format!("the forge answered {} {} with {}{said}{hint}", call.method, call.path.join("/"), reply.status);
    match reply.status.as_u16() {
        // GitLab answers 409 while another status for the commit is being written.
        409 | 500 => Error::Failed(message),
        401 | 501..=599 => Error::Unavailable(message),
        _ => Error::Refused(message),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_obeyed_however_it_is_announced() {
        let pause = |status, headers: &[(&'static str, &'static str)], body: &str| {
            let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            let reply =
                Reply { status: StatusCode::from_u16(status).unwrap(), reason: None, headers, body: body.into() };
            pause_asked(&reply, 1000).map(|pause| pause.as_secs())
        };
        assert_eq!(pause(429, &[("retry-after", "7")], ""), Some(7));
        assert_eq!(pause(403, &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1090")], ""), Some(90));
        assert_eq!(pause(403, &[], "You have exceeded a secondary rate limit"), Some(60));
        assert_eq!(pause(429, &[("retry-after", "18446744073709551615")], ""), Some(3600));
        assert_eq!(pause(403, &[("x-ratelimit-remaining", "9"), ("x-ratelimit-reset", "1090")], "no access"), None);
    }
}
