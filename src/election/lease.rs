//! A lease that this process holds: it is renewed in the background, and keeps the fence open.

use super::Election;
use super::etcd::{Etcd, LeaseId};
use crate::net::{Stop, fence};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::sleep;

const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub struct Lease {
    id: LeaseId,
    etcd: watch::Sender<Arc<Etcd>>,
    /// Set once the lease is lost.
    pub lost: Stop,
    renewals: JoinHandle<()>,
}

/// Counted from before the request, so never later than etcd counts. The last third is for writes under way to land.
fn deadline(asked_at: Duration, ttl: Duration) -> Duration {
    asked_at + ttl * 2 / 3
}

impl Lease {
    pub(super) fn keep(election: &Election, id: LeaseId, asked_at: Duration) -> Self {
        fence::open_until(deadline(asked_at, election.ttl));
        let (etcd, current) = watch::channel(election.etcd.clone());
        let mut renewer = Renewer { etcd: current, key: election.key.clone(), id: id.clone(), last_error: None };
        let (lost, ttl) = (Stop::default(), election.ttl);
        let alarm = lost.clone();
        let renewals = tokio::spawn(async move {
            let why = tokio::select! {
                biased;
                _ = fence::closing() => "it was not renewed in time",
                why = renewer.renew_until_lost(ttl) => why,
            };
            fence::close();
            tracing::error!(key = renewer.key, why, error = renewer.last_error, "lost the lease");
            alarm.set();
        });
        Self { id, etcd, lost, renewals }
    }

    /// Goes on with other endpoints or credentials.
    pub fn renew_through(&self, election: &Election) {
        self.etcd.send_replace(election.etcd.clone());
    }

    /// Lets the next writer start at once. A lost lease is left to run out, since writes may still be on their way.
    pub async fn release(mut self) {
        self.renewals.abort();
        let _ = (&mut self.renewals).await;
        let is_held = fence::check().is_ok();
        fence::close();
        let etcd = self.etcd.borrow().clone();
        if is_held && let Err(error) = etcd.revoke(&self.id).await {
            tracing::warn!(error, "the lease was not handed back, and will run out");
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.renewals.abort();
        fence::close();
    }
}

struct Renewer {
    etcd: watch::Receiver<Arc<Etcd>>,
    key: String,
    id: LeaseId,
    last_error: Option<String>,
}

impl Renewer {
    async fn renew_until_lost(&mut self, ttl: Duration) -> &'static str {
        loop {
            sleep(if self.last_error.is_some() { RETRY_PAUSE } else { ttl / 6 }).await;
            let asked_at = fence::now();
            match self.renew().await {
                Ok(false) => return "etcd no longer has it",
                // Steps may have been cut off meanwhile, so a fence that has closed stays closed.
                Ok(true) if fence::check().is_err() => return "it was not renewed in time",
                Ok(true) => {
                    fence::open_until(deadline(asked_at, ttl));
                    self.last_error = None;
                }
                Err(error) => {
                    if self.last_error.is_none() {
                        tracing::warn!(error, "the lease was not renewed; trying again");
                    }
                    self.last_error = Some(error);
                }
            }
        }
    }

    /// etcd renews without a quorum, and even if someone has deleted the key. Reading the key rules out both.
    async fn renew(&self) -> Result<bool, String> {
        let etcd = self.etcd.borrow().clone();
        let is_ours = |entry: super::etcd::Entry| entry.lease.as_ref() == Some(&self.id);
        Ok(etcd.renew(&self.id).await? && etcd.get(&self.key).await?.is_some_and(is_ours))
    }
}
