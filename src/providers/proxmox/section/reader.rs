//! Reads lists for one look, each only once however many kinds want it.

use super::super::api::{Loose, Params, params};
use super::super::client::Proxmox;
use super::super::privileges::Grants;
use super::Row;
use crate::net::Error;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};
use tokio::sync::OnceCell;

type Reply = Arc<OnceCell<Result<Json, Error>>>;

pub struct Reader<'a> {
    pub proxmox: &'a Proxmox,
    replies: Mutex<HashMap<(String, Params), Reply>>,
}

impl<'a> Reader<'a> {
    pub fn new(proxmox: &'a Proxmox) -> Self {
        Self { proxmox, replies: Mutex::default() }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str], query: Params) -> Result<T, Error> {
        let reply = {
            let mut replies = self.replies.lock().unwrap_or_else(PoisonError::into_inner);
            replies.entry((path.join("/"), query.clone())).or_default().clone()
        };
        let ask = || async { self.proxmox.api.get::<Json>(path, &query).await.map_err(Error::from) };
        let data = reply.get_or_init(ask).await.as_ref().map_err(Error::clone)?;
        T::deserialize(data).map_err(|_| {
            Error::Transient(format!("the answer to /{} does not have the form that Proxmox gives it", path.join("/")))
        })
    }

    pub async fn rows(&self, path: &[&str]) -> Result<Vec<Row>, Error> {
        self.get(path, Params::new()).await
    }

    /// The names of the hosts that are online.
    pub async fn online_hosts(&self) -> Result<Vec<String>, Error> {
        let status = self.rows(&["cluster", "status"]).await?;
        let hosts = status.iter().filter(|row| row.text("type") == "node" && row.flag("online"));
        Ok(hosts.map(|row| row.text("name")).collect())
    }

    /// Whether the credentials have any of these privileges on an ACL path.
    pub async fn has_any(&self, path: &str, privileges: &[&str]) -> Result<bool, Error> {
        let reply: BTreeMap<String, BTreeMap<String, Loose>> =
            self.get(&["access", "permissions"], params([("path", path)])).await?;
        let held: Grants = reply.into_iter().map(|(path, held)| (path, held.into_keys().collect())).collect();
        Ok(held.values().flatten().any(|privilege| privileges.contains(&privilege.as_str())))
    }
}
