//! What each path answers.

use super::access::{Access, Denial};
use super::{assets, inventory, metrics};
use crate::daemon::blocking;
use crate::daemon::shared_status::{Posted, SharedStatus};
use crate::git::forge::webhook::Delivery;
use crate::report::history::History;
use crate::report::overview::Overview;
use crate::report::page;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError};
use tokio::sync::{Notify, Semaphore, watch};

const MAX_BODY_BYTES: usize = 2 << 20;
const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";
/// The page may load its own files and nothing else, and no text can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

type Reply = Response<Full<Bytes>>;
/// Up to a commit of the status branch. It is read only once a page asks.
type KnownHistory = Mutex<Option<(git2::Oid, History)>>;

pub struct Routes {
    pub access: watch::Sender<Arc<Access>>,
    shared_status: SharedStatus,
    wake: Arc<Notify>,
    is_on_loopback: bool,
    /// Readers of a large status get one core between them.
    rendering: Arc<Semaphore>,
    history: Arc<KnownHistory>,
}

fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()));
    *reply.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    headers.into_iter().fold(reply, |reply, (name, value)| with_header(reply, name, value))
}

fn with_header(mut reply: Reply, name: HeaderName, value: &'static str) -> Reply {
    reply.headers_mut().insert(name, HeaderValue::from_static(value));
    reply
}

fn say(status: StatusCode, text: &str) -> Reply {
    reply(status, TEXT, format!("{text}\n"))
}

fn only(methods: &'static str) -> Reply {
    with_header(say(StatusCode::METHOD_NOT_ALLOWED, &format!("this path takes {methods}")), header::ALLOW, methods)
}

fn deny(denial: Denial) -> Reply {
    match denial {
        Denial::WrongToken => with_header(
            say(StatusCode::UNAUTHORIZED, "send `listenToken` as a bearer token, or as the password of any user name"),
            header::WWW_AUTHENTICATE,
            "Basic realm=\"trueup\"",
        ),
        Denial::NotLocal => say(
            StatusCode::FORBIDDEN,
            "beyond loopback, under a name other than localhost, or through a proxy, this needs a token; \
             set `listenToken` in the host configuration",
        ),
    }
}

fn json(value: &impl serde::Serialize) -> Reply {
    match serde_json::to_vec(value) {
        Ok(body) => reply(StatusCode::OK, JSON, body),
        Err(error) => say(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
    }
}

fn list_guests(posted: &Posted, query: &inventory::Query) -> Reply {
    match inventory::answer(posted, query) {
        Ok(text) => reply(StatusCode::OK, if query.is_json() { JSON } else { TEXT }, text),
        Err(why) => say(StatusCode::SERVICE_UNAVAILABLE, &why),
    }
}

fn list_history(posted: &Posted, known: &KnownHistory, resource: Option<&str>) -> Reply {
    let Some(branch) = &posted.status_branch else { return json(&page::history(&[])) };
    let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
    match branch.recent_history(known.take()) {
        Ok(history) => json(&page::history(&known.insert((branch.head, history)).1.entries(resource))),
        Err(error) => say(StatusCode::SERVICE_UNAVAILABLE, &error.to_string()),
    }
}

impl Routes {
    pub fn new(shared_status: SharedStatus, wake: Arc<Notify>, access: Access, is_on_loopback: bool) -> Self {
        let access = watch::Sender::new(Arc::new(access));
        Self {
            access,
            shared_status,
            wake,
            is_on_loopback,
            rendering: Arc::new(Semaphore::new(1)),
            history: Arc::default(),
        }
    }

    pub async fn answer(&self, request: Request<Incoming>) -> Result<Reply, Infallible> {
        let access = self.access.borrow().clone();
        Ok(match request.uri().path() {
            "/webhook" if request.method() == Method::POST => self.webhook(request, &access).await,
            "/webhook" => only("POST"),
            _ if !matches!(*request.method(), Method::GET | Method::HEAD) => only("GET, HEAD"),
            "/healthz" => say(StatusCode::OK, "alive"),
            "/readyz" => match self.shared_status.read().readiness() {
                Ok(text) => say(StatusCode::OK, text),
                Err(text) => say(StatusCode::SERVICE_UNAVAILABLE, text),
            },
            path => match access.admit(request.headers(), self.is_on_loopback) {
                Ok(()) => self.guarded(path, request.uri().query().unwrap_or_default()).await,
                Err(denial) => deny(denial),
            },
        })
    }

    async fn guarded(&self, path: &str, query: &str) -> Reply {
        match path {
            "/metrics" => self.render(|posted| reply(StatusCode::OK, metrics::FORMAT, metrics::text(&posted))).await,
            "/api/v1/status" => {
                self.render(|posted| {
                    json(&Overview { status: (*posted.status).clone(), daemon: Some(posted.activity) })
                })
                .await
            }
            "/api/v1/inventory" => match inventory::Query::parse(query) {
                Ok(query) => self.render(move |posted| list_guests(&posted, &query)).await,
                Err(why) => say(StatusCode::BAD_REQUEST, why),
            },
            "/page/findings" => self.render(|posted| json(&page::findings(&posted.status, &posted.places))).await,
            "/page/activity" => {
                let Posted { activity, edition, status_branch, unanswered, .. } = self.shared_status.read();
                let history = status_branch.map(|branch| branch.head.to_string());
                json(&page::Pulse { activity, edition, history, unanswered, now: chrono::Utc::now() })
            }
            "/page/history" => {
                let resource = url::form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "resource");
                let (resource, known) = (resource.map(|(_, id)| id.into_owned()), self.history.clone());
                self.render(move |posted| list_history(&posted, &known, resource.as_deref())).await
            }
            _ => match assets::find(path) {
                Some((content_type, content)) => reply(StatusCode::OK, content_type, content),
                None => say(StatusCode::NOT_FOUND, "there is nothing at this path"),
            },
        }
    }

    /// Off the listener's thread, which has to stay free for health checks.
    async fn render(&self, render: impl FnOnce(Posted) -> Reply + Send + 'static) -> Reply {
        let turn = self.rendering.clone().acquire_owned().await;
        let posted = self.shared_status.read();
        blocking(move || {
            let _turn = turn;
            render(posted)
        })
        .await
    }

    async fn webhook(&self, request: Request<Incoming>, access: &Access) -> Reply {
        let too_large = || say(StatusCode::PAYLOAD_TOO_LARGE, "the body is larger than 2 MiB");
        let Some(secret) = &access.webhook_secret else {
            return say(StatusCode::FORBIDDEN, "webhooks need `forge.webhookSecret` in the host configuration");
        };
        let (head, body) = request.into_parts();
        if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
            return too_large();
        }
        let body = match Limited::new(body, MAX_BODY_BYTES).collect().await {
            Ok(body) => body.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => return too_large(),
            Err(_) => return say(StatusCode::BAD_REQUEST, "the body was cut short"),
        };
        let delivery = Delivery { headers: &head.headers, body: &body };
        if !delivery.is_authentic(secret) {
            say(StatusCode::UNAUTHORIZED, "the signature does not match `forge.webhookSecret`")
        } else if delivery.is_news(&access.branch) {
            self.wake.notify_one();
            say(StatusCode::ACCEPTED, "a pass will follow")
        } else {
            say(StatusCode::OK, "this needs no pass")
        }
    }
}
