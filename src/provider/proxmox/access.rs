//! Asks Proxmox who may do what.

use super::api::{Loose, params};
use super::client::Proxmox;
use super::privileges::Grants;
use crate::provider::Error;
use futures_util::future::try_join_all;
use std::collections::BTreeMap;

impl Proxmox {
    /// The credentials' own rights on these paths. Proxmox works them out, with groups, pools and a token's separation.
    pub(super) async fn held(&self, paths: impl IntoIterator<Item = String>) -> Result<Grants, Error> {
        let ask = |path: String| async move {
            let reply: BTreeMap<String, BTreeMap<String, Loose>> =
                self.api.get(&["access", "permissions"], &params([("path", &path)])).await?;
            Ok::<_, Error>((path, reply.into_values().flat_map(BTreeMap::into_keys).collect()))
        };
        let questions: Vec<_> = paths.into_iter().map(ask).collect();
        Ok(try_join_all(questions).await?.into_iter().collect())
    }
}
