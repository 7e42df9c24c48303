//! A client for libvirt's RPC protocol, which the project declares stable. With it the binary needs no libvirt.so.

mod calls;
mod connection;
mod error;
#[cfg(test)]
mod fuzz;
mod subscription;
mod transport;
mod uri;
mod xdr;

use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::{Semaphore, SemaphorePermit};

pub use calls::*;
pub use connection::{Connection, Upload};
pub use error::{Code, RpcError, Tolerate};
pub use subscription::Subscription;
pub use uri::{Scope, Uri};

/// By default sshd starts to drop logins when ten are under way.
const MAX_CONNECTIONS: usize = 8;

/// Lends connections to one daemon. Each caller has one to itself, so an upload or a slow call delays nobody else.
pub struct Client {
    uri: Uri,
    timeout: Duration,
    idle: Mutex<Vec<Connection>>,
    slots: Semaphore,
}

impl Client {
    /// Connects on first use. `timeout` applies to connecting, to each call and to each piece of an upload.
    pub fn new(uri: Uri, timeout: Duration) -> Self {
        Self { uri, timeout, idle: Mutex::default(), slots: Semaphore::new(MAX_CONNECTIONS) }
    }

    pub fn uri(&self) -> &Uri {
        &self.uri
    }

    /// A connection that has just answered, so a daemon that restarted since the last use fails no call.
    pub async fn connect(&self) -> Result<Loan<'_>, RpcError> {
        let slot = self.slots.acquire().await.expect("the semaphore is never closed");
        let idle = self.idle().pop();
        if let Some(mut connection) = idle {
            if connection.probe().await.is_ok() {
                return Ok(Loan { connection: Some(connection), client: self, _slot: slot });
            }
            // Whatever broke this one broke the others, and each could cost a timeout to find out.
            self.idle().clear();
        }
        let connection = Connection::open(&self.uri, self.timeout).await?;
        Ok(Loan { connection: Some(connection), client: self, _slot: slot })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Connection>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A connection that goes back to its client when dropped.
pub struct Loan<'a> {
    connection: Option<Connection>,
    client: &'a Client,
    _slot: SemaphorePermit<'a>,
}

impl Deref for Loan<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.connection.as_ref().expect("only dropping takes the connection")
    }
}

impl DerefMut for Loan<'_> {
    fn deref_mut(&mut self) -> &mut Connection {
        self.connection.as_mut().expect("only dropping takes the connection")
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.client.idle().extend(self.connection.take().filter(Connection::is_reusable));
    }
}
