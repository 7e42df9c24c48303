//! How a provider describes what its server has, as drafts of manifests.

mod draft;
mod filter;
mod findings;

pub use draft::{COMMENTS, Draft, Omission, size, slug};
pub use filter::{Filter, Traits};
pub use findings::Findings;

use super::config::NamedProvider;
use crate::net::Error;
use crate::plan::{Address, World};
use async_trait::async_trait;
use std::sync::Arc;

#[async_trait]
pub trait Importer: Sync {
    fn provider_type(&self) -> &'static str;

    /// Whether the filter could let any of its objects through.
    fn is_wanted(&self, filter: &Filter) -> bool {
        filter.wants_machines()
    }

    /// The objects that a survey passes over, since they are not the project's.
    async fn unread(&self, _provider: &NamedProvider, _world: &World, _filter: &Filter) -> Result<Vec<Address>, Error> {
        Ok(Vec::new())
    }

    /// Pure.
    fn describe(&self, provider: &Arc<str>, world: &World, findings: &mut Findings);
}
