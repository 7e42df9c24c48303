//! The daemon's HTTP listener. It has a thread of its own, so that neither it nor the loop can hold up the other.

mod access;
mod assets;
mod inventory;
mod metrics;
mod routes;

pub use access::{Access, read_token};

use super::shared_status::SharedStatus;
use crate::base::document::Problem;
use crate::config::{HostConfig, ListenAddress};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use routes::Routes;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::AbortHandle;

/// Keeps file descriptors and memory for the loop.
const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 32 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(30);

/// It serves until the process ends.
#[derive(Clone)]
pub struct Listener {
    pub address: SocketAddr,
    routes: Arc<Routes>,
}

impl Listener {
    /// `None` if it is turned off, or if the default port is taken, as by another project's daemon.
    pub fn start(config: &HostConfig, shared_status: SharedStatus, wake: Arc<Notify>) -> Result<Option<Self>, Problem> {
        let ListenAddress::At(address) = config.listen.unwrap_or_default() else { return Ok(None) };
        let access = Access::read(config)?;
        let failed = |error: std::io::Error| {
            Problem::new(format!("cannot listen on {address}: {error}"))
                .hint("set `listen` to a free port of this host, or to `off`")
        };
        let socket = match std::net::TcpListener::bind(address).map_err(failed) {
            Err(problem) if config.listen.is_none() => {
                tracing::warn!("there is no status page: {problem}");
                return Ok(None);
            }
            bound => bound?,
        };
        let is_on_loopback = address.ip().to_canonical().is_loopback();
        if !is_on_loopback && !access.has_token() {
            tracing::warn!("only health checks and webhooks are served beyond loopback until `listenToken` is set");
        }
        let address = socket.local_addr().map_err(failed)?;
        let routes = Arc::new(Routes::new(shared_status, wake, access, is_on_loopback));
        spawn(socket, routes.clone()).map_err(failed)?;
        tracing::info!(%address, "listening");
        Ok(Some(Self { address, routes }))
    }

    /// Holds from the next request on.
    pub fn set_access(&self, access: Access) {
        self.routes.access.send_replace(Arc::new(access));
    }
}

fn spawn(socket: std::net::TcpListener, routes: Arc<Routes>) -> std::io::Result<()> {
    socket.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let registered = {
        let _context = runtime.enter();
        TcpListener::from_std(socket)
    };
    match registered {
        Ok(socket) => {
            let thread = std::thread::Builder::new().name("listener".into());
            thread.spawn(move || runtime.block_on(accept(socket, routes))).map(drop)
        }
        Err(error) => {
            runtime.shutdown_background();
            Err(error)
        }
    }
}

/// A full house turns nobody away, or idle connections could shut out a health check. It drops an old one instead.
async fn accept(socket: TcpListener, routes: Arc<Routes>) {
    let mut open: Vec<(IpAddr, AbortHandle)> = Vec::new();
    loop {
        let Ok((stream, peer)) = socket.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        open.retain(|(_, task)| !task.is_finished());
        if open.len() >= MAX_CONNECTIONS {
            let peers: Vec<_> = open.iter().map(|(peer, _)| *peer).collect();
            open.remove(oldest_of_the_greediest(&peers)).1.abort();
        }
        open.push((peer.ip(), tokio::spawn(serve(stream, routes.clone())).abort_handle()));
        // A request that has arrived is answered before a burst of newer connections can push it out.
        tokio::task::yield_now().await;
    }
}

fn oldest_of_the_greediest(peers: &[IpAddr]) -> usize {
    let share = |position: &usize| peers.iter().filter(|peer| **peer == peers[*position]).count();
    (0..peers.len()).rev().max_by_key(share).unwrap_or_default()
}

async fn serve(stream: TcpStream, routes: Arc<Routes>) {
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_header_size(MAX_HEAD_BYTES)
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .serve_connection(TokioIo::new(stream), service_fn(|request| routes.answer(request)));
    // A connection that breaks concerns only its client.
    let _ = tokio::time::timeout(EXCHANGE_TIMEOUT, connection).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_client_with_most_connections_loses_its_oldest() {
        assert_eq!(oldest_of_the_greediest(&[1, 2, 3, 2, 2].map(|last| IpAddr::from([192, 0, 2, last]))), 1);
    }
}
