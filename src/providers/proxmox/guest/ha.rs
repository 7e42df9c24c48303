//! Migrations, and waiting for the HA manager. For a guest under HA a task only files a request with that manager,
//! which drops it without a word if the guest changes state meanwhile.

use super::super::api::{Loose, Params, params};
use super::super::client::Proxmox;
use super::execute::{Configuration, Guest, text};
use crate::net::Error;
use crate::provider::poll::poll;
use reqwest::Method;
use serde::Deserialize;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use tokio::time::Instant;

/// The manager takes up requests every ten seconds.
const PATIENCE_WITH_MANAGER: Duration = Duration::from_secs(45);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Listed {
    vmid: Loose,
    hastate: Loose,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    ha: HaStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct HaStatus {
    managed: Loose,
    /// Empty until the manager has taken the guest up. The cluster's list shows the requested state in its place.
    state: Loose,
}

impl HaStatus {
    /// Whether HA has nothing under way for the guest.
    fn is_at_rest(&self) -> bool {
        !self.managed.is_true() || ["started", "stopped", "disabled", "ignored"].contains(&self.state.0.as_str())
    }
}

impl Proxmox {
    /// The cluster's list shows HA's state for a guest until the HA manager's next round.
    pub(super) async fn await_leaving_ha(&self, vmid: &str) -> Result<(), Error> {
        let has_left = || async {
            let rows: Vec<Listed> = self.api.get(&["cluster", "resources"], &params([("type", "vm")])).await.ok()?;
            rows.iter().all(|row| row.vmid.0 != vmid || row.hastate.0.is_empty()).then_some(())
        };
        let limit = self.timeouts.task;
        poll(limit, has_left)
            .await
            .ok_or_else(|| Error::Overdue(format!("HA did not stop managing the guest within {limit}")))
    }
}

impl<'a> Guest<'a> {
    async fn ha_status(&self, host: &'a str) -> Result<HaStatus, Error> {
        let path = [&self.on(host)[..], &["status", "current"]].concat();
        Ok(self.proxmox.api.get::<Status>(&path, &Params::new()).await?.ha)
    }

    async fn await_ha_at_rest(&self, host: &'a str) -> Result<(), Error> {
        let outcome = || async {
            match self.ha_status(host).await {
                Ok(ha) if ha.state.0 == "error" => {
                    Some(Err(Error::Rejected("HA has the guest in its error state; disable it there first".into())))
                }
                Ok(ha) => ha.is_at_rest().then_some(Ok(())),
                // HA has taken it elsewhere. The next look finds it.
                Err(error @ Error::Conflict(_)) => Some(Err(error)),
                Err(_) => None,
            }
        };
        let limit = self.proxmox.timeouts.task;
        let late = || Err(Error::Overdue(format!("HA was still starting, stopping or moving the guest after {limit}")));
        poll(limit, outcome).await.unwrap_or_else(late)
    }

    /// Ends when the guest has arrived, and the migration has let go of it.
    pub(super) async fn migrate(&self, to: &'a str, request: &Params, is_under_ha: bool) -> Result<(), Error> {
        let proxmox = self.proxmox;
        let from: &str = &self.target.host;
        let limit = proxmox.timeouts.copy;
        if is_under_ha {
            self.await_ha_at_rest(from).await?;
        }
        proxmox.api.run(Method::POST, &self.path(&["migrate"]), request, ("copy", limit)).await?;
        let there = [&self.on(to)[..], &["config"]].concat();
        let last_at_work = Mutex::new(Instant::now());
        let outcome = || async {
            if let Ok(config) = proxmox.api.get::<Configuration>(&there, &Params::new()).await {
                return (text(&config, "lock") != "migrate").then_some(Ok(()));
            }
            let is_idle = is_under_ha && self.ha_status(from).await.is_ok_and(|ha| ha.is_at_rest());
            let mut last_at_work = last_at_work.lock().unwrap_or_else(PoisonError::into_inner);
            if !is_idle {
                *last_at_work = Instant::now();
            }
            let dropped =
                format!("HA accepted the request but left the guest where it is; its rules may keep it from {to}");
            (last_at_work.elapsed() > PATIENCE_WITH_MANAGER).then_some(Err(Error::Transient(dropped)))
        };
        let late = || Err(Error::Overdue(format!("the guest did not reach {to} within {limit}")));
        poll(limit, outcome).await.unwrap_or_else(late)?;
        if is_under_ha { self.await_ha_at_rest(to).await } else { Ok(()) }
    }
}
