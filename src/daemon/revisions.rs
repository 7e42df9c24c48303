//! Which revision is enforced: the head of the branch if it is valid, and otherwise the last one that was.

use super::{blocking, note_failure};
use crate::apply::Backoff;
use crate::config::{GitConfig, HostConfig};
use crate::document::Faults;
use crate::manifest::{self, Loaded};
use crate::report::status::Refused;
use crate::source::git::{self, Mirror};
use crate::source::inside_tree;
use git2::Oid;
use std::sync::Arc;
use tokio::time::Instant;

pub struct Revisions {
    mirror: Arc<Mirror>,
    config: Arc<HostConfig>,
    branch: String,
    folder: String,
    backoff: Backoff,
    pub accepted: Option<(Oid, Loaded)>,
    pub refused: Option<Refused>,
    pub source_error: Option<String>,
    /// Whether the server answered the last fetch.
    pub is_reachable: bool,
}

impl Revisions {
    pub fn new(mirror: Arc<Mirror>, config: Arc<HostConfig>, source: &GitConfig) -> Self {
        let folder =
            inside_tree(source.path.as_deref().unwrap_or_default().trim_start_matches('/')).unwrap_or_default();
        let (branch, backoff) = (source.branch().to_owned(), Backoff::default());
        Self {
            mirror,
            config,
            branch,
            folder,
            backoff,
            accepted: None,
            refused: None,
            source_error: None,
            is_reachable: false,
        }
    }

    pub fn retry_at(&self) -> Option<Instant> {
        self.backoff.retry_at()
    }

    /// Says whether another revision is enforced from now on. It loads even the same one again, since secrets change.
    pub async fn update(&mut self) -> bool {
        let before = self.accepted.as_ref().map(|(commit, _)| *commit);
        if !self.backoff.is_resting() {
            match self.follow_branch().await {
                Ok(()) => (self.backoff, self.source_error) = (Backoff::default(), None),
                Err(error) => note_failure(&mut self.backoff, &mut self.source_error, error.to_string()),
            }
        }
        if self.accepted.is_none()
            && let Some(commit) = self.mirror.accepted()
            && let Ok(Ok(loaded)) = self.load(commit).await
        {
            self.accepted = Some((commit, loaded));
        }
        self.accepted.as_ref().map(|(commit, _)| *commit) != before
    }

    async fn follow_branch(&mut self) -> Result<(), git::Error> {
        let (mirror, branches) = (self.mirror.clone(), [self.branch.clone(), self.config.status.branch.clone()]);
        let fetched = blocking(move || mirror.fetch(&[&branches[0], &branches[1]])).await;
        self.is_reachable = fetched.is_ok();
        fetched?;
        let head = self.mirror.head(&self.branch).ok_or_else(|| {
            git::Error::Remote(format!(
                "{} has no branch `{}`; check `source.branch`",
                self.mirror.remote.url(),
                self.branch
            ))
        })?;
        match self.load(head).await? {
            Ok(loaded) => {
                if self.mirror.accepted() != Some(head) {
                    self.mirror.accept(head)?;
                    tracing::info!(revision = %head, "accepted");
                }
                (self.accepted, self.refused) = (Some((head, loaded)), None);
            }
            Err(faults) => self.refused = Some(Refused { revision: head.to_string(), faults }),
        }
        Ok(())
    }

    async fn load(&self, commit: Oid) -> Result<Result<Loaded, Faults>, git::Error> {
        let (mirror, config, folder) = (self.mirror.clone(), self.config.clone(), self.folder.clone());
        blocking(move || mirror.read(commit, &folder, |tree| manifest::load(tree, Some(&config)))).await
    }
}
