//! Which revision is enforced: the head of the branch if it is valid, and otherwise the last one that was.

use super::{blocking, note_failure};
use crate::base::document::{Faults, Problem};
use crate::config::{GitConfig, HostConfig};
use crate::engine::Backoff;
use crate::git::{self, Mirror, RollbackGuard, Signers};
use crate::manifest::{Loaded, Loader};
use crate::plan::{Ids, Trust};
use crate::report::status::Refused;
use git2::Oid;
use std::sync::Arc;
use tokio::time::Instant;

pub struct Revisions {
    pub mirror: Arc<Mirror>,
    pub config: Arc<HostConfig>,
    pub branch: String,
    pub folder: String,
    signers: Option<Arc<Signers>>,
    rollback_guard: Option<Arc<RollbackGuard>>,
    backoff: Backoff,
    /// Of the branch, as last fetched and judged.
    pub head: Option<Oid>,
    pub accepted: Option<(Oid, Loaded)>,
    /// What the servers have last said of the guests whose manifests give no id.
    pub ids: Ids,
    pub refused: Option<Refused>,
    pub source_error: Option<String>,
    /// Whether the server answered the last fetch.
    pub is_reachable: bool,
}

impl Revisions {
    pub fn new(mirror: Arc<Mirror>, config: Arc<HostConfig>, source: &GitConfig) -> Result<Self, Problem> {
        let signers = source.signers.as_ref().map(|signers| Signers::new(signers, &config.folder)).transpose()?;
        let signers = signers.map(Arc::new);
        let rollback_guard = signers.clone().map(|signers| Arc::new(RollbackGuard::new(&config, source, signers)));
        let folder = source.folder();
        let (branch, backoff) = (source.branch().to_owned(), Backoff::default());
        Ok(Self {
            mirror,
            config,
            branch,
            folder,
            signers,
            rollback_guard,
            backoff,
            head: None,
            accepted: None,
            ids: Ids::default(),
            refused: None,
            source_error: None,
            is_reachable: false,
        })
    }

    pub fn retry_at(&self) -> Option<Instant> {
        self.backoff.retry_at()
    }

    /// Says whether another revision is enforced from now on. It loads even the same one again, since secrets change.
    pub async fn update(&mut self) -> bool {
        let before = self.accepted.as_ref().map(|(commit, _)| *commit);
        let earlier_load = self.accepted.as_ref().map(|(_, loaded)| loaded.desired.clone());
        if !self.backoff.is_resting() {
            let mut followed = self.follow_branch().await;
            // Damage that shows only on reading has wiped the copy.
            if let Err(error @ git::Error::Cache(_)) = &followed {
                tracing::warn!("fetching anew: {error}");
                followed = self.follow_branch().await;
            }
            match followed {
                Ok(()) => {
                    self.backoff = Backoff::default();
                    self.source_error = None;
                }
                Err(error) => note_failure(&mut self.backoff, &mut self.source_error, error.to_string()),
            }
        }
        if let Some((commit, _)) = &self.accepted
            && self.is_reachable
            && self.mirror.accepted().is_none()
        {
            self.mirror.accept_again(*commit);
        }
        // With an invalid head or no answer from Git, the revision that stays in force must get today's secrets too.
        let to_load = match (&self.accepted, &earlier_load) {
            (None, _) => self.mirror.accepted(),
            (Some((commit, loaded)), Some(earlier)) if Arc::ptr_eq(&loaded.desired, earlier) => {
                // A copy that has lost the commit would be taken for damaged, and fetched anew on every pass.
                self.mirror.accepted().filter(|cached| cached == commit)
            }
            (Some(_), _) => None,
        };
        if let Some(commit) = to_load
            && let Ok(Ok(loaded)) = self.load(commit).await
        {
            self.accepted = Some((commit, loaded));
        }
        self.accepted.as_ref().map(|(commit, _)| *commit) != before
    }

    /// Loads the revision in force again with other ids.
    pub async fn take_ids(&mut self, ids: Ids) {
        self.ids = ids;
        let Some((commit, _)) = self.accepted else { return };
        match self.load(commit).await {
            Ok(Ok(loaded)) => self.accepted = Some((commit, loaded)),
            Ok(Err(faults)) => self.refused = Some(Refused { revision: commit.to_string(), faults }),
            Err(error) => self.source_error = Some(error.to_string()),
        }
    }

    /// Fails if neither the accepted revision nor the head, as they are in the cache, is valid with this configuration.
    pub async fn check_cached(&self) -> Result<(), Faults> {
        let Some(accepted) = self.mirror.accepted() else { return Ok(()) };
        let Ok(Err(mut faults)) = self.load(accepted).await else { return Ok(()) };
        if let Some(head) = self.mirror.head(&self.branch).filter(|head| *head != accepted)
            && let Ok(Ok(_)) = self.load(head).await
        {
            return Ok(());
        }
        let problem =
            Problem::new("with this configuration, neither the accepted revision nor the head of the branch is valid");
        faults.0.extend(
            Faults::from(problem.hint("correct the configuration, or first push a revision that is valid with it")).0,
        );
        Err(faults)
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
        match self.admit(head).await? {
            Ok(loaded) => {
                if self.mirror.accepted() != Some(head) {
                    self.mirror.accept(head)?;
                    tracing::info!(revision = %head, "accepted");
                }
                self.accepted = Some((head, loaded));
                self.refused = None;
            }
            Err(faults) => self.refused = Some(Refused { revision: head.to_string(), faults }),
        }
        self.head = Some(head);
        Ok(())
    }

    /// Loads a head in order to enforce it. With `signers`, it may not be older than one that was accepted.
    async fn admit(&self, head: Oid) -> Result<Result<Loaded, Faults>, git::Error> {
        let loaded = self.load(head).await?;
        if loaded.is_ok()
            && let Some(guard) = self.rollback_guard.clone()
        {
            let mirror = self.mirror.clone();
            if let Err(problem) = blocking(move || guard.admit(&mirror, head)).await? {
                return Ok(Err(problem.into()));
            }
        }
        Ok(loaded)
    }

    async fn load(&self, commit: Oid) -> Result<Result<Loaded, Faults>, git::Error> {
        let (mirror, config, folder) = (self.mirror.clone(), self.config.clone(), self.folder.clone());
        let (signers, ids) = (self.signers.clone(), self.ids.clone());
        blocking(move || {
            // Before anything in the commit is read, let alone given a secret.
            if let Some(signers) = signers
                && let Err(problem) = signers.verify(mirror.signature(commit)?)
            {
                return Ok(Err(problem.into()));
            }
            mirror.read(commit, &folder, |tree| Loader { ids: Some(&ids), ..config.loader(Trust::Trusted) }.load(tree))
        })
        .await
    }
}
