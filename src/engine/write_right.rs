//! The right to write for a project, as a command that a person runs takes it.

use super::WriterLock;
use crate::base::document::Problem;
use crate::config::HostConfig;
use crate::election::{Election, Lease};
use crate::net::Stop;
use std::sync::Arc;

pub struct WriteRight {
    pub lock: Arc<WriterLock>,
    lease: Option<Lease>,
}

impl WriteRight {
    /// Losing the lease later sets `stop`.
    pub async fn take(config: &HostConfig, project: &str, verb: &str, stop: &Stop) -> Result<Self, Problem> {
        let interrupted = || Problem::new("interrupted before anything was changed");
        let lock = Arc::new(stop.unless_set(WriterLock::take(config, project)).await.ok_or_else(interrupted)??);
        let Some(election) = Election::of(config, project)? else { return Ok(Self { lock, lease: None }) };
        let lease = stop.unless_set(election.wait_for_lease(verb)).await.ok_or_else(interrupted)??;
        let (lost, stop) = (lease.lost.clone(), stop.clone());
        tokio::spawn(async move { stop.unless_set(lost.wait()).await.map(|()| stop.set()) });
        Ok(Self { lock, lease: Some(lease) })
    }

    pub fn is_elected(&self) -> bool {
        self.lease.is_some()
    }

    /// Fails if the lease was lost on the way.
    pub async fn end(self) -> Result<(), Problem> {
        let Some(lease) = self.lease else { return Ok(()) };
        let held = crate::net::fence::check();
        lease.release().await;
        held.map_err(|closed| {
            Problem::new(format!("stopped early: {closed}")).hint("check etcd, and run it again to finish")
        })
    }
}
