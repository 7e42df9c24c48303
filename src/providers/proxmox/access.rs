//! Asks Proxmox who may do what.

use super::api::{Loose, Params, params};
use super::client::Proxmox;
use super::privileges::Grants;
use crate::net::Error;
use futures_util::future::try_join_all;
use std::collections::{BTreeMap, BTreeSet};

/// The credentials' rights on every path that an ACL or a pool names, each with whether it reaches the paths below.
#[derive(Default)]
pub struct Rights(BTreeMap<String, BTreeMap<String, Loose>>);

impl Rights {
    /// Never fewer than they have. Proxmox leaves out a path on which they have none, so that seems to inherit.
    pub fn on(&self, path: &str) -> BTreeSet<String> {
        if let Some(own) = self.0.get(path) {
            return own.keys().cloned().collect();
        }
        let mut inherited = BTreeSet::new();
        let mut rest = path;
        while let Some((parent, _)) = rest.rsplit_once('/') {
            rest = parent;
            let Some(above) = self.0.get(if parent.is_empty() { "/" } else { parent }) else { continue };
            let reaching = above.iter().filter(|(_, propagates)| propagates.is_true());
            inherited.extend(reaching.map(|(privilege, _)| privilege.clone()));
            // An entry that does not reach down may hide, on its own path, one from further up that does.
            if above.values().all(Loose::is_true) {
                break;
            }
        }
        inherited
    }

    pub fn has_any(&self, path: &str, privileges: &[&str]) -> bool {
        self.on(path).iter().any(|held| privileges.contains(&held.as_str()))
    }
}

impl Proxmox {
    /// One request however many paths matter, where [`Self::held`] is exact.
    pub(super) async fn all_rights(&self) -> Result<Rights, Error> {
        Ok(Rights(self.api.get(&["access", "permissions"], &Params::new()).await?))
    }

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
