//! The sockets and HTTP plumbing that both simulators use.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{HeaderMap, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

pub type Request = hyper::Request<Incoming>;
pub type Response = hyper::Response<Full<Bytes>>;

const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// Closes the connection without a reply.
#[derive(Debug, thiserror::Error)]
#[error("the connection was dropped")]
pub struct Hangup;

/// Spawns work that ends when the simulators stop.
#[derive(Clone)]
pub struct Spawner(watch::Receiver<()>);

impl Spawner {
    /// Dropping the sender ends everything that was spawned.
    pub fn new() -> (watch::Sender<()>, Self) {
        let (alive, receiver) = watch::channel(());
        (alive, Self(receiver))
    }

    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let mut alive = self.0.clone();
        let work = Box::pin(work);
        tokio::spawn(async move {
            tokio::select! {
                _ = alive.changed() => {}
                () = work => {}
            }
        });
    }

    /// Accepts connections on a free loopback port, which it returns.
    pub async fn listen<F>(&self, connected: impl Fn(TcpStream) -> F + Send + 'static) -> io::Result<u16>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let port = listener.local_addr()?.port();
        let spawner = self.clone();
        self.spawn(async move {
            loop {
                match listener.accept().await.and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream)) {
                    Ok(stream) => spawner.spawn(connected(stream)),
                    // Out of file descriptors, most likely; some will come free.
                    Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
                }
            }
        });
        Ok(port)
    }
}

pub async fn serve<F>(stream: impl AsyncRead + AsyncWrite + Unpin, answer: impl Fn(Request) -> F)
where
    F: Future<Output = Result<Response, Hangup>>,
{
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).title_case_headers(true);
    // A connection that breaks concerns only its client.
    let _ = builder.serve_connection(TokioIo::new(stream), service_fn(answer)).await;
}

pub fn response(status: u16, content_type: &'static str, body: String) -> Response {
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn closing(mut response: Response) -> Response {
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub fn percent_decode(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

pub async fn delay(duration: Duration) {
    // Even a zero sleep waits for the timer's next millisecond.
    if !duration.is_zero() {
        tokio::time::sleep(duration).await;
    }
}
