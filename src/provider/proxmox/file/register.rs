//! The register of a project's files, in the comment of a resource pool. Unlike anything on a storage, that can be
//! written and read back through the API alone, whichever hosts are up.

use super::super::api::{Loose, Params, params};
use super::super::client::Proxmox;
use crate::mark::Fingerprint;
use crate::provider::Error;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const POOL_PREFIX: &str = "trueup-files-";

/// By volume id.
pub type Register = BTreeMap<String, Record>;

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub struct Record {
    pub mark: String,
    /// The places that trueup put a copy in, each with its size once that is known. A place is entered only after it
    /// was seen to be free, and before the file is written.
    pub copies: BTreeMap<String, Option<u64>>,
}

#[derive(Deserialize)]
struct Pool {
    poolid: Loose,
    #[serde(default)]
    comment: Loose,
}

pub fn pool_of(project: &str) -> String {
    let is_plain = project.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    if is_plain { format!("{POOL_PREFIX}{project}") } else { format!("{POOL_PREFIX}{}", Fingerprint::of(project)) }
}

impl Proxmox {
    /// Those of all projects, by pool. `None` for one that is damaged.
    pub(super) async fn registers(&self) -> Result<BTreeMap<String, Option<Register>>, Error> {
        let pools: Vec<Pool> = self.api.get(&["pools"], &Params::new()).await?;
        let ours = pools.into_iter().filter(|pool| pool.poolid.0.starts_with(POOL_PREFIX));
        let parse = |comment: &str| {
            if comment.trim().is_empty() { Some(Register::new()) } else { serde_json::from_str(comment).ok() }
        };
        Ok(ours.map(|pool| (pool.poolid.0, parse(&pool.comment.0))).collect())
    }

    /// Changes one record, or removes it. The pool comes with the first record and goes with the last.
    pub(super) async fn amend(
        &self,
        pool: &str,
        file: &str,
        change: impl FnOnce(Option<Record>) -> Result<Option<Record>, Error>,
    ) -> Result<(), Error> {
        let _sole_writer = self.register.lock().await;
        let (exists, mut register) = match self.registers().await?.remove(pool) {
            Some(None) => return Err(Error::Conflict(format!("the comment of the pool {pool} is damaged"))),
            found => (found.is_some(), found.flatten().unwrap_or_default()),
        };
        let before = register.remove(file);
        let after = change(before.clone())?;
        if after == before {
            return Ok(());
        }
        register.extend(after.map(|record| (file.to_owned(), record)));
        let (id, limit) = (("poolid", pool), ("task", self.timeouts.task));
        // In one write with its last record, since nothing would come back for an empty pool.
        if register.is_empty() {
            match self.api.run(Method::DELETE, &["pools"], &params([id]), limit).await {
                // Someone has put a guest in the pool, which then stays.
                Err(Error::Rejected(_)) => {}
                deleted => return deleted,
            }
        }
        let request = params([id, ("comment", &serde_json::json!(register).to_string())]);
        self.api.run(if exists { Method::PUT } else { Method::POST }, &["pools"], &request, limit).await
    }
}
