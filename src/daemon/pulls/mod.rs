//! The daemon's work on the forge. None of it decides what is applied, and its failures hold no apply back.

mod merges;
mod preview;
mod proposals;
mod reverts;
mod reviewer;
mod reviews;

use super::note_failure;
use super::revisions::Revisions;
use crate::base::document::Problem;
use crate::config::{ForgeConfig, HostConfig};
use crate::engine::{Backoff, Engine};
use crate::git::forge::{Error, Forge};
use crate::git::{self, Mirror};
use crate::plan::{Plan, World};
use crate::report::status::Status;
use merges::Merges;
use preview::{Basis, Previewer};
use proposals::Proposals;
use reverts::Reverts;
use reviewer::Reviewer;
use reviews::Reviews;
use tokio::time::Instant;

/// How long a status waits to learn its pull request.
const LOOKUP_PATIENCE: std::time::Duration = std::time::Duration::from_secs(3);

/// What a finished pass has to go on.
pub struct Findings<'a> {
    pub revisions: &'a Revisions,
    pub status: &'a Status,
    pub plan: Option<&'a Plan>,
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
    reverts: Reverts,
    backoff: Backoff,
    last_error: Option<String>,
}

impl Pulls {
    /// `heads` is a second copy of the repository, for what strangers push.
    pub fn new(
        config: &HostConfig,
        forge: &ForgeConfig,
        revisions: &Revisions,
        engine: &Engine,
        heads: Mirror,
    ) -> Result<Self, Problem> {
        let project = config.project.as_ref().map(ToString::to_string).unwrap_or_default();
        let author = git::Author::new(&config.status, &config.folder)?;
        let site = Site { forge: Forge::new(forge, &config.folder)?, project, branch: revisions.branch.clone() };
        // With a client of their own, slow reviews keep no commit status waiting.
        let review_site = Site {
            forge: Forge::new(forge, &config.folder)?.sharing_rate_limit_with(&site.forge),
            project: site.project.clone(),
            branch: site.branch.clone(),
        };
        Ok(Self {
            site,
            reviews: Reviews::new(Reviewer::new(review_site, Previewer::new(revisions, heads, engine, forge.forks))),
            merges: Merges::after(revisions.mirror.accepted()),
            proposals: forge.capture.then(|| Proposals::new(author.clone())),
            reverts: Reverts::new(author),
            backoff: Backoff::default(),
            last_error: None,
        })
    }

    pub fn retry_at(&self) -> Option<Instant> {
        let retry = if self.last_error.is_some() { self.backoff.retry_at() } else { None };
        self.site.forge.limited_until().max(retry)
    }

    /// Waits for the reviews, and says whether all that the forge was to be told has got through.
    pub async fn finish(&mut self) -> bool {
        self.reviews.finish().await && self.last_error.is_none()
    }

    pub fn stop_reviewing(&mut self) {
        self.reviews.stop();
    }

    fn is_resting(&self) -> bool {
        self.backoff.is_resting() || self.site.forge.limited_until().is_some()
    }

    fn note(&mut self, error: &Error) {
        note_failure(
            &mut self.backoff,
            &mut self.last_error,
            format!("the statuses and comments on the forge could not be updated: {error}"),
        );
    }

    /// The pull request that brought a commit, if the forge says so promptly.
    pub async fn merged_as(&mut self, commit: git2::Oid) -> Option<u64> {
        if self.is_resting() {
            return None;
        }
        let asking = self.site.forge.merged_as(commit, &self.site.branch);
        tokio::time::timeout(LOOKUP_PATIENCE, asking).await.ok()?.ok()?.first().copied()
    }

    pub async fn before_apply(&mut self, revisions: &Revisions) {
        self.merges.follow(revisions);
        if !self.is_resting()
            && let Err(error) = self.merges.announce(&mut self.site).await
        {
            self.note(&error);
        }
    }

    /// `world` is what the pass has seen. Open pull requests are planned from it, while the daemon goes on.
    pub async fn after_apply(&mut self, findings: &Findings<'_>, world: World) {
        self.merges.record(findings.status);
        if self.is_resting() {
            return;
        }
        let mut result = self.merges.report(&mut self.site, findings.status).await;
        // Without the branch's head, there is nothing to merge a pull request into.
        if let Some(base) = findings.revisions.head
            && findings.status.source_error.is_none()
        {
            let enforced = findings.revisions.accepted.as_ref().map(|(commit, _)| *commit);
            self.reviews.request(Basis {
                base,
                enforced,
                ids: findings.revisions.ids.clone(),
                report: findings.status.report.clone(),
                world,
            });
            result = self.reverts.propose(&mut self.site, findings).await.and(result);
            if let Some(proposals) = &mut self.proposals {
                result = proposals.propose(&mut self.site, findings).await.and(result);
            }
        }
        match result {
            Ok(()) => {
                self.backoff = Backoff::default();
                self.last_error = None;
            }
            Err(error) => self.note(&error),
        }
    }
}
