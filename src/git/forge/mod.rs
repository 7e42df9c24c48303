//! Pull requests, comments and commit statuses on Gitea, Forgejo, GitHub and GitLab. What differs is in `dialect`.
//!
//! Every write first reads what is there, so nothing is posted twice, whatever was forgotten or lost on the way.

mod api;
mod dialect;
mod login;
pub mod webhook;

use crate::base::document::Problem;
use crate::config::ForgeConfig;
use api::Api;
use chrono::{DateTime, Utc};
use dialect::{Call, Dialect};
use git2::Oid;
pub use login::InstallationToken;
use std::path::Path;
use tokio::time::Instant;

/// GitHub's limit, which is the lowest.
const MAX_DESCRIPTION: usize = 140;

/// Of a commit's status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckState {
    Pending,
    Success,
    Failure,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It may work later. Until then, other requests would fare no better.
    #[error("{0}")]
    Unavailable(String),
    /// It may work later, and other requests may work now.
    #[error("{0}")]
    Failed(String),
    /// Asking again will not help.
    #[error("{0}")]
    Refused(String),
}

#[derive(Clone, Debug)]
pub struct PullRequest {
    pub number: u64,
    pub head: Oid,
    pub branch: String,
    pub base: String,
    pub is_fork: bool,
    pub is_merged: bool,
    /// It stands for an entry of the merge queue, whose head is what the branch would become.
    pub is_queued: bool,
    pub created_at: Option<DateTime<Utc>>,
}

/// A commit status.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    pub state: CheckState,
    pub description: String,
}

/// Where a commit status goes.
pub struct CheckPlace<'a> {
    pub commit: Oid,
    pub context: &'a str,
    /// GitLab files a status under a branch.
    pub branch: &'a str,
    pub pipeline: Option<u64>,
}

/// One of GitLab's.
pub struct Pipeline {
    pub id: u64,
    pub commit: Oid,
    pub branch: String,
}

pub struct Proposal<'a> {
    pub branch: &'a str,
    pub base: &'a str,
    pub title: &'a str,
    pub body: &'a str,
}

fn marker(topic: &str) -> String {
    format!("<!-- {topic} -->")
}

pub struct Forge {
    api: Api,
    dialect: Dialect,
    user: Option<String>,
    has_warned_of_queue: bool,
}

impl Forge {
    pub fn new(config: &ForgeConfig, folder: &Path) -> Result<Self, Problem> {
        let dialect = Dialect::new(config.product, config.repository.to_string());
        let api = Api::new(config, &dialect, folder)?;
        Ok(Self { api, dialect, user: config.user.clone(), has_warned_of_queue: false })
    }

    /// For a second client with the same token, which the forge counts together with the first.
    pub fn sharing_rate_limit_with(mut self, other: &Self) -> Self {
        self.api.rate_limit = other.api.rate_limit.clone();
        self
    }

    /// Until when the forge has asked to be left alone.
    pub fn limited_until(&self) -> Option<Instant> {
        self.api.limited_until()
    }

    /// The ref in the base repository that holds a pull request's head.
    pub fn head_ref(&self, pull: &PullRequest) -> String {
        self.dialect.head_ref(pull)
    }

    /// For Git, with a GitHub App as the login.
    pub async fn installation_token(&mut self) -> Result<InstallationToken, Error> {
        self.api.installation_token().await
    }

    pub async fn merge_queue(&mut self, base: &str) -> Result<Vec<PullRequest>, Error> {
        let Some(call) = self.dialect.merge_queue(base) else { return Ok(Vec::new()) };
        let listed = match self.api.send(&call).await {
            // A token that may not list branches can still review pull requests.
            Err(Error::Refused(why)) => {
                if !self.has_warned_of_queue {
                    tracing::warn!("the merge queue cannot be read, so its entries get no status: {why}");
                    self.has_warned_of_queue = true;
                }
                return Ok(Vec::new());
            }
            other => other?,
        };
        Ok(listed.as_array().into_iter().flatten().filter_map(|json| self.dialect.read_queued(json, base)).collect())
    }

    /// Puts a status where it decides about the merge. Says whether that place is sure to be the last: GitLab starts a
    /// pipeline a moment after the push.
    pub async fn set_pull_check(&mut self, pull: &PullRequest, context: &str, check: &Check) -> Result<bool, Error> {
        // A fork's branch may well be named `main`, and GitLab would show the status on ours.
        let branch = if pull.is_fork { self.head_ref(pull) } else { pull.branch.clone() };
        let place = CheckPlace { commit: pull.head, context, branch: &branch, pipeline: None };
        let Some(call) = self.dialect.pull_with_pipeline(pull.number) else {
            return self.set_check(&place, check).await.map(|()| true);
        };
        let json = self.api.send(&call).await?;
        let Some(Pipeline { id, commit, branch }) = self.dialect.read_pipeline(&json, pull) else {
            return self.set_check(&place, check).await.map(|()| false);
        };
        self.set_check(&CheckPlace { commit, context, branch: &branch, pipeline: Some(id) }, check).await?;
        Ok(commit == pull.head)
    }

    pub async fn open_pulls(&mut self, base: &str) -> Result<Vec<PullRequest>, Error> {
        let listed = self.api.list(&self.dialect.open_pulls(), usize::MAX).await?;
        Ok(self.pulls_into(base, &listed))
    }

    /// The latest page of them, open or not.
    pub async fn recent_pulls(&mut self, base: &str) -> Result<Vec<PullRequest>, Error> {
        let listed = self.api.list(&self.dialect.recent_pulls(), 1).await?;
        Ok(self.pulls_into(base, &listed))
    }

    /// The pull requests whose merge brought a commit.
    pub async fn merged_as(&mut self, commit: Oid, base: &str) -> Result<Vec<u64>, Error> {
        let listed = match self.api.send(&self.dialect.pulls_of(commit)).await {
            Ok(serde_json::Value::Array(several)) => several,
            Ok(one) => vec![one],
            Err(Error::Refused(_)) => Vec::new(),
            Err(error) => return Err(error),
        };
        Ok(self.pulls_into(base, &listed).iter().filter(|pull| pull.is_merged).map(|pull| pull.number).collect())
    }

    fn pulls_into(&self, base: &str, listed: &[serde_json::Value]) -> Vec<PullRequest> {
        listed.iter().filter_map(|json| self.dialect.read_pull(json)).filter(|pull| pull.base == base).collect()
    }

    pub async fn propose(&mut self, proposal: &Proposal<'_>) -> Result<(), Error> {
        self.write(self.dialect.propose(proposal)).await
    }

    pub async fn close(&mut self, number: u64) -> Result<(), Error> {
        self.write(self.dialect.close(number)).await
    }

    /// Keeps one comment for each `topic`.
    pub async fn keep_comment(&mut self, number: u64, topic: &str, text: &str) -> Result<(), Error> {
        let body = format!("{}\n\n{}", text.trim(), marker(topic));
        match self.own_comment(number, topic).await? {
            Some((_, known)) if known == body => Ok(()),
            own => self.write(self.dialect.write_comment(number, own.map(|(id, _)| id), &body)).await,
        }
    }

    pub async fn has_comment(&mut self, number: u64, topic: &str) -> Result<bool, Error> {
        Ok(self.own_comment(number, topic).await?.is_some())
    }

    /// Its id and text. It is known by its author too, since anyone can write the marker.
    async fn own_comment(&mut self, number: u64, topic: &str) -> Result<Option<(u64, String)>, Error> {
        let (user, marker) = (self.user().await?, marker(topic));
        let listed = self.api.list(&self.dialect.comments(number), usize::MAX).await?;
        let own = listed
            .iter()
            .filter_map(|json| self.dialect.read_comment(json))
            .filter(|comment| comment.author.eq_ignore_ascii_case(&user) && comment.body.trim_end().ends_with(&marker))
            .min_by_key(|comment| comment.id);
        Ok(own.map(|comment| (comment.id, comment.body.trim().to_owned())))
    }

    pub async fn check(&mut self, place: &CheckPlace<'_>) -> Result<Option<Check>, Error> {
        let listed = self.api.list(&self.dialect.checks(place.commit), usize::MAX).await?;
        let own = listed.iter().filter_map(|json| self.dialect.read_check(json, place));
        Ok(own.max_by_key(|(id, _)| *id).map(|(_, check)| check))
    }

    pub async fn set_check(&mut self, place: &CheckPlace<'_>, check: &Check) -> Result<(), Error> {
        let check = Check { description: check.description.chars().take(MAX_DESCRIPTION).collect(), ..*check };
        match self.check(place).await? {
            Some(known) if self.dialect.stands_for(&known, &check) => Ok(()),
            _ => self.write(self.dialect.write_check(place, &check)).await,
        }
    }

    async fn write(&mut self, call: Call) -> Result<(), Error> {
        self.api.send(&call).await.map(drop)
    }

    async fn user(&mut self) -> Result<String, Error> {
        if let Some(user) = &self.user {
            return Ok(user.clone());
        }
        if let Some(app) = self.api.send_as_app(&self.dialect.app()).await? {
            return Ok(self.user.insert(format!("{}[bot]", app["slug"].as_str().unwrap_or_default())).clone());
        }
        let unknown =
            |why: String| Error::Unavailable(format!("{why}; let the token read its user, or set `forge.user`"));
        let found = self.api.send(&self.dialect.user()).await.map_err(|error| match error {
            Error::Refused(message) => unknown(message),
            error => error,
        })?;
        let user = self
            .dialect
            .read_user(&found)
            .ok_or_else(|| unknown("the forge did not say which user the token belongs to".into()))?;
        Ok(self.user.insert(user.to_owned()).clone())
    }
}
