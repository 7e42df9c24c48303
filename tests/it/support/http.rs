//! A blocking HTTP client, and a server on loopback whose answers a test decides.

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper_util::rt::TokioIo;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::Value;
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;

pub(super) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    #[expect(deprecated, reason = "ring is the only provider that is built")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Runtime::new().unwrap()
});

pub type Request = hyper::Request<Vec<u8>>;
pub type Response = hyper::Response<Vec<u8>>;

pub fn respond(status: u16, body: impl Into<Vec<u8>>) -> Response {
    hyper::Response::builder().status(status).body(body.into()).unwrap()
}

/// Keeps its connections. Accepts any certificate, since it only ever talks to this test's own servers.
pub struct Client(reqwest::Client);

impl Client {
    pub fn new() -> Self {
        let _inside = RUNTIME.enter();
        let client = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true);
        Self(client.timeout(Duration::from_secs(120)).build().unwrap())
    }

    pub fn send(&self, request: Request) -> reqwest::Result<Response> {
        RUNTIME.block_on(async {
            let reply = self.0.execute(request.try_into()?).await?;
            Ok(respond(reply.status().as_u16(), reply.bytes().await?))
        })
    }
}

pub fn send(request: Request) -> Response {
    Client::new().send(request).unwrap()
}

/// A JSON request that must succeed. An empty reply is null.
#[track_caller]
pub fn call(method: &str, url: &str, headers: &[(&str, &str)], body: &Value) -> Value {
    let mut request = hyper::Request::builder().method(method).uri(url).header("Accept", "application/json");
    for (name, value) in headers.iter().chain(&[("Content-Type", "application/json")]) {
        request = request.header(*name, *value);
    }
    let reply = send(request.body(if body.is_null() { Vec::new() } else { body.to_string().into() }).unwrap());
    assert!(
        reply.status().is_success(),
        "{method} {url}: {} {}",
        reply.status(),
        String::from_utf8_lossy(reply.body())
    );
    serde_json::from_slice(reply.body()).unwrap_or_default()
}

pub struct Server {
    pub url: String,
    /// The PEM of its self-signed certificate, if it speaks HTTPS.
    pub certificate: Option<String>,
    task: tokio::task::AbortHandle,
}

impl Server {
    /// The handler may block. If it gives `None`, the connection is closed without a reply.
    pub fn start(https: bool, handler: impl Fn(Request) -> Option<Response> + Send + Sync + 'static) -> Self {
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http{}://{}", if https { "s" } else { "" }, listener.local_addr().unwrap());
        let (certificate, acceptor) = https.then(self_signed).unzip();
        let handler = Arc::new(handler);
        let service = hyper::service::service_fn(move |request: hyper::Request<Incoming>| {
            let handler = handler.clone();
            async move {
                let (head, body) = request.into_parts();
                let request = Request::from_parts(head, body.collect().await.map_err(|_| "cut off")?.to_bytes().into());
                // On a thread of its own, so that the handler can use the blocking client.
                let reply =
                    tokio::task::spawn_blocking(move || std::thread::spawn(move || handler(request)).join()).await;
                reply
                    .ok()
                    .and_then(Result::ok)
                    .flatten()
                    .map(|reply| reply.map(|body| Full::new(Bytes::from(body))))
                    .ok_or("no reply")
            }
        });
        let task = RUNTIME.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (service, acceptor, http) =
                    (service.clone(), acceptor.clone(), hyper::server::conn::http1::Builder::new());
                tokio::spawn(async move {
                    match acceptor {
                        Some(acceptor) => {
                            http.serve_connection(TokioIo::new(acceptor.accept(stream).await.ok()?), service).await.ok()
                        }
                        None => http.serve_connection(TokioIo::new(stream), service).await.ok(),
                    }
                });
            }
        });
        Self { url, certificate, task: task.abort_handle() }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn self_signed() -> (String, TlsAcceptor) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = made.signing_key.serialize_der().try_into().unwrap();
    (made.cert.pem(), Arc::new(server_config(vec![made.cert.der().clone()], key)).into())
}

pub(super) fn server_config(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> rustls::ServerConfig {
    rustls::ServerConfig::builder_with_provider(rustls::crypto::CryptoProvider::get_default().unwrap().clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .unwrap()
}
