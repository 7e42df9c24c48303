//! A PowerDNS Authoritative Server 4.7.3 on SQLite: its HTTP API, and DNS over UDP.

mod api;
mod content;
mod dns;
mod patch;
mod search;
mod zone;

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use serde::Serialize;
use serde_json::json;
use tokio::net::UdpSocket;

use super::net::{self, Hangup, Request, Response, Spawner};
use super::{locked, random_hex};

const MAX_BODY: usize = 2 << 20;

type Zones = BTreeMap<String, zone::Zone>;

/// Only status 422 explains itself.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("Bad Request")]
    BadRequest,
    #[error("Unauthorized")]
    Unauthorized,
    #[error("Not Found")]
    NotFound,
    #[error("Method Not Allowed")]
    MethodNotAllowed,
    #[error("Conflict")]
    Conflict,
    #[error("{0}")]
    Invalid(String),
}

impl Refusal {
    fn status(&self) -> u16 {
        match self {
            Self::BadRequest => 400,
            Self::Unauthorized => 401,
            Self::NotFound => 404,
            Self::MethodNotAllowed => 405,
            Self::Conflict => 409,
            Self::Invalid(_) => 422,
        }
    }
}

/// Returns status 422 unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::sim::powerdns::Refusal::Invalid(format!($($message)+)));
        }
    };
}
use ensure;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Endpoint {
    pub url: String,
    pub api_key: String,
    /// Where DNS queries are answered.
    port: u16,
}

struct Server {
    api_key: String,
    latency: Duration,
    zones: Mutex<Zones>,
}

pub async fn start(latency: Duration, spawner: &Spawner) -> io::Result<Endpoint> {
    let api_key = random_hex(16);
    let server = Arc::new(Server { api_key: api_key.clone(), latency, zones: Mutex::default() });
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let port = socket.local_addr()?.port();
    spawner.spawn(serve_dns(server.clone(), socket));
    let api_port = spawner
        .listen(move |stream| {
            let server = server.clone();
            net::serve(stream, move |request| answer(server.clone(), request))
        })
        .await?;
    Ok(Endpoint { url: format!("http://127.0.0.1:{api_port}"), api_key, port })
}

async fn serve_dns(server: Arc<Server>, socket: UdpSocket) {
    let mut query = [0; 1500];
    loop {
        let Ok((length, client)) = socket.recv_from(&mut query).await else { continue };
        let answer = dns::answer(&locked(&server.zones), &query[..length]);
        if let Some(answer) = answer {
            // A lost datagram is the client's to retry.
            let _ = socket.send_to(&answer, client).await;
        }
    }
}

async fn answer(server: Arc<Server>, request: Request) -> Result<Response, Hangup> {
    let (head, body) = request.into_parts();
    // Moderate excess is read and refused; beyond that the connection breaks.
    let body = Limited::new(body, 3 * MAX_BODY).collect().await.map_err(|_| Hangup)?.to_bytes();
    let outcome = if body.len() > MAX_BODY {
        Err(Refusal::BadRequest)
    } else if net::header(&head.headers, "x-api-key") != Some(&server.api_key) {
        Err(Refusal::Unauthorized)
    } else {
        api::route(&mut locked(&server.zones), head.method.as_str(), &head.uri, &body)
    };
    net::delay(server.latency).await;
    let wants_json = net::header(&head.headers, "accept").is_some_and(|accept| accept.contains("application/json"));
    Ok(net::closing(match outcome {
        Ok((status, body)) => net::response(status, "application/json", body),
        Err(refusal) if wants_json || refusal.status() == 422 => {
            net::response(refusal.status(), "application/json", json!({"error": refusal.to_string()}).to_string())
        }
        Err(refusal) => net::response(refusal.status(), "text/plain; charset=utf-8", refusal.to_string()),
    }))
}
