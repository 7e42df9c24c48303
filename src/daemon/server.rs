//! The daemon's HTTP listener.

use crate::document::Problem;
use crate::forge::webhook::Delivery;
use crate::secret::Secret;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::sync::{Notify, Semaphore};

const MAX_BODY_BYTES: usize = 2 << 20;
const MAX_CONNECTIONS: usize = 32;
/// For a whole exchange, so that slow clients cannot keep the connections.
const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Routes {
    pub webhook_secret: Option<Secret>,
    pub branch: String,
    pub wake: Arc<Notify>,
}

/// Serves until the runtime ends.
pub async fn listen(address: SocketAddr, routes: Routes) -> Result<(), Problem> {
    let listener = TcpListener::bind(address).await.map_err(|error| {
        Problem::new(format!("cannot listen on {address}: {error}")).hint("set `listen` to a free port of this host")
    })?;
    tracing::info!(address = %listener.local_addr().unwrap_or(address), "listening");
    let (routes, slots) = (Arc::new(routes), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    tokio::spawn(async move {
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let routes = routes.clone();
            tokio::spawn(async move {
                let service = service_fn(|request| routes.answer(request));
                let connection =
                    http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
                // A connection that breaks concerns only its client.
                let _ = tokio::time::timeout(TIMEOUT, connection).await;
                drop(slot);
            });
        }
    });
    Ok(())
}

impl Routes {
    async fn answer(&self, request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
        let (status, text) = match (request.uri().path(), request.method()) {
            ("/webhook", &Method::POST) => self.webhook(request).await,
            ("/webhook", _) => (StatusCode::METHOD_NOT_ALLOWED, "a webhook is a POST"),
            _ => (StatusCode::NOT_FOUND, "there is nothing at this path"),
        };
        let mut response = Response::new(Full::from(format!("{text}\n")));
        *response.status_mut() = status;
        Ok(response)
    }

    async fn webhook(&self, request: Request<Incoming>) -> (StatusCode, &'static str) {
        const TOO_LARGE: (StatusCode, &str) = (StatusCode::PAYLOAD_TOO_LARGE, "the body is larger than 2 MiB");
        let Some(secret) = &self.webhook_secret else {
            return (StatusCode::FORBIDDEN, "webhooks need `forge.webhookSecret` in the host configuration");
        };
        let (head, body) = request.into_parts();
        if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
            return TOO_LARGE;
        }
        let body = match Limited::new(body, MAX_BODY_BYTES).collect().await {
            Ok(body) => body.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => return TOO_LARGE,
            Err(_) => return (StatusCode::BAD_REQUEST, "the body was cut short"),
        };
        let delivery = Delivery { headers: &head.headers, body: &body };
        if !delivery.is_authentic(secret) {
            (StatusCode::UNAUTHORIZED, "the signature does not match `forge.webhookSecret`")
        } else if delivery.is_news(&self.branch) {
            self.wake.notify_one();
            (StatusCode::ACCEPTED, "a pass will follow")
        } else {
            (StatusCode::OK, "this needs no pass")
        }
    }
}
