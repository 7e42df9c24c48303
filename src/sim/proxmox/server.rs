//! One host's HTTPS port: connections, injected faults and the shape of replies.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use hyper::ext::ReasonPhrase;
use serde_json::json;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::certificates::Identity;
use super::dispatch::dispatch;
use super::error::ApiError;
use super::faults::Effect;
use super::request::ApiRequest;
use super::site::HostName;
use super::{Simulator, control};
use crate::sim::locked;
use crate::sim::net::{self, Hangup, Request, Response};

const JSON: &str = "application/json;charset=UTF-8";
/// Three seconds on a real host.
const LOGIN_PENALTY: Duration = Duration::from_millis(100);

pub async fn connection(simulator: Arc<Simulator>, host: HostName, stream: TcpStream) {
    let Some(identity) = identity_while_up(&simulator, host) else { return };
    let Ok(stream) = TlsAcceptor::from(identity.tls.clone()).accept(stream).await else { return };
    net::serve(stream, move |request: Request| {
        let simulator = simulator.clone();
        // A connection survives neither a crash nor the restart that brings a new certificate.
        let alive = identity_while_up(&simulator, host).is_some_and(|now| now.fingerprint == identity.fingerprint);
        async move {
            if request.uri().path().starts_with("/sim/") {
                control::answer(simulator, host, request).await
            } else if alive {
                answer(simulator, host, request).await
            } else {
                Err(Hangup)
            }
        }
    })
    .await;
}

fn identity_while_up(simulator: &Simulator, host: HostName) -> Option<Identity> {
    simulator.with(host, |site| site.hosts.get(host).filter(|host| host.is_up()).map(|host| host.identity.clone()))
}

async fn answer(simulator: Arc<Simulator>, host: HostName, request: Request) -> Result<Response, Hangup> {
    let (request, well_formed) = ApiRequest::read(request).await;
    let fault = locked(&simulator.faults).trigger(&request.method, &request.path);
    let effect = fault.as_ref().map(|fault| fault.effect);
    let timed_out = || ApiError::Bare(596, "Connection timed out".to_owned());

    let mut outcome = match (well_formed, fault) {
        (Err(error), _) => Err(error),
        (_, Some(fault)) if fault.effect == Effect::Status => Err(injected(fault.status, fault.message)),
        (_, Some(fault)) if fault.effect == Effect::Hang => Err(timed_out()),
        (_, fault) => dispatch(&simulator, host, &request, fault).await,
    };
    if effect == Some(Effect::Timeout) {
        outcome = Err(timed_out());
    }
    simulator.journal.record(&request, outcome.as_ref().err(), effect);

    net::delay(simulator.latency).await;
    match (effect, outcome) {
        (Some(Effect::Hang | Effect::HangAfter), _) => pending().await,
        (Some(Effect::Drop), _) => Err(Hangup),
        (_, Ok(reply)) => Ok(net::response(200, JSON, reply.body())),
        (_, Err(error)) => {
            if error.status() == 401 {
                net::delay(LOGIN_PENALTY).await;
            }
            Ok(refusal(&error))
        }
    }
}

fn injected(status: u16, message: String) -> ApiError {
    if status == 401 || status > 500 { ApiError::Bare(status, message) } else { ApiError::Status(status, message) }
}

fn refusal(error: &ApiError) -> Response {
    let message = error.to_string();
    let mut response = match error {
        ApiError::Bare(status, _) => net::response(*status, "text/plain", String::new()),
        _ => {
            let mut body = json!({"data": null, "message": format!("{message}\n")});
            if let Some(errors) = error.errors() {
                body["errors"] = json!(errors);
            }
            net::response(error.status(), JSON, body.to_string())
        }
    };
    if let Ok(reason) = ReasonPhrase::try_from(message.lines().next().unwrap_or_default().as_bytes()) {
        response.extensions_mut().insert(reason);
    }
    net::closing(response)
}
