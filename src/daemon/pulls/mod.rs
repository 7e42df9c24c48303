//! The daemon's work on the forge. None of it decides what is applied, and its failures hold no apply back.

mod merges;
mod proposals;
mod reviews;

use super::note_failure;
use super::revisions::Revisions;
use crate::base::document::Problem;
use crate::config::{ForgeConfig, HostConfig};
use crate::engine::{Backoff, Engine};
use crate::git::forge::{Error, Forge};
use crate::git::{self, Mirror};
use crate::plan::Plan;
use crate::report::status::Status;
use merges::Merges;
use proposals::Proposals;
use reviews::Reviews;
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::time::Instant;

/// What a finished pass has to go on.
pub struct Findings<'a> {
    pub engine: &'a Engine,
    pub revisions: &'a Revisions,
    pub status: &'a Status,
    pub plan: Option<&'a Plan>,
    pub resting_providers: &'a BTreeMap<String, String>,
}

/// The forge, and the repository on it.
struct Site {
    forge: Forge,
    project: String,
    branch: String,
}

impl Site {
    /// Of a commit status and of a comment. It has the project's name, since projects can share a repository.
    fn topic(&self, what: &str) -> String {
        format!("trueup/{}/{what}", self.project)
    }
}

impl From<git::Error> for Error {
    fn from(error: git::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// A refusal concerns one pull request or commit, such as a locked one. It must not keep the others waiting.
fn tolerate_refusal(result: Result<(), Error>) -> Result<(), Error> {
    match result {
        Err(Error::Refused(error)) => tracing::warn!(error, "the forge refused"),
        other => other?,
    }
    Ok(())
}

pub struct Pulls {
    site: Site,
    reviews: Reviews,
    merges: Merges,
    proposals: Option<Proposals>,
    backoff: Backoff,
    last_error: Option<String>,
}

impl Pulls {
    /// `heads` is a second copy of the repository, for what strangers push.
    pub fn new(
        config: &HostConfig,
        forge: &ForgeConfig,
        revisions: &Revisions,
        heads: Mirror,
    ) -> Result<Self, Problem> {
        let project = config.project.as_ref().map(ToString::to_string).unwrap_or_default();
        let author = forge.capture.then(|| git::Author::new(&config.status, &config.folder)).transpose()?;
        Ok(Self {
            site: Site { forge: Forge::new(forge, &config.folder)?, project, branch: revisions.branch.clone() },
            reviews: Reviews::new(Arc::new(heads), forge.forks),
            merges: Merges::after(revisions.mirror.accepted()),
            proposals: author.map(Proposals::new),
            backoff: Backoff::default(),
            last_error: None,
        })
    }

    pub fn retry_at(&self) -> Option<Instant> {
        let retry = self.backoff.retry_at().filter(|_| self.last_error.is_some());
        self.site.forge.limited_until().max(retry).or(self.reviews.retry_at())
    }

    pub fn has_failed(&self) -> bool {
        self.last_error.is_some() || self.reviews.has_failed()
    }

    fn is_resting(&self) -> bool {
        self.backoff.is_resting() || self.site.forge.limited_until().is_some()
    }

    fn note(&mut self, error: &Error) {
        note_failure(&mut self.backoff, &mut self.last_error, format!("the forge was not brought up to date: {error}"));
    }

    pub async fn before_apply(&mut self, revisions: &Revisions) {
        self.merges.follow(revisions);
        if !self.is_resting()
            && let Err(error) = self.merges.announce(&mut self.site).await
        {
            self.note(&error);
        }
    }

    pub async fn after_apply(&mut self, findings: &Findings<'_>) {
        self.merges.record(findings.status);
        if self.is_resting() {
            return;
        }
        match self.bring_up_to_date(findings).await {
            Ok(()) => (self.backoff, self.last_error) = (Backoff::default(), None),
            Err(error) => self.note(&error),
        }
    }

    async fn bring_up_to_date(&mut self, findings: &Findings<'_>) -> Result<(), Error> {
        let merged = self.merges.report(&mut self.site, findings.status).await;
        // Without the branch's head, there is nothing to merge a pull request into.
        if findings.status.source_error.is_some() {
            return merged;
        }
        let open = self.site.forge.open_pulls(&self.site.branch).await?;
        let reviewed = self.reviews.review_all(&mut self.site, &open, findings).await;
        if let Some(proposals) = &mut self.proposals {
            proposals.propose(&mut self.site, &open, findings).await?;
        }
        merged.and(reviewed)
    }
}
