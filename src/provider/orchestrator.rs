//! What a rollout asks of the system that runs workloads on a cluster's guests, such as Kubernetes.

use crate::net::Error;
use crate::plan::rollout::Health;
use async_trait::async_trait;
use chrono::{DateTime, Utc};
use std::time::Duration;

/// The reason for a halt is kept in the node's mark, where room is short.
const MAX_NAMED_PODS: usize = 3;

/// A node is named by its guest's host name.
#[async_trait]
pub trait Orchestrator: Sync {
    /// `booted` is when trueup last started the guest. No report from before that counts.
    async fn readiness(&self, node: &str, booted: Option<DateTime<Utc>>) -> Health;

    /// Cordons the node, and moves its workloads away.
    async fn drain(&self, drain: &Drain<'_>) -> Result<(), DrainError>;

    /// Lifts the cordon, if it was trueup's.
    async fn uncordon(&self, node: &str) -> Result<(), Error>;

    /// Deletes the node's record, so that its rebuilt guest can join afresh.
    async fn forget(&self, node: &str) -> Result<(), Error>;
}

/// How the guest under a Node is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Serving,
    /// It runs, but fails a check.
    Ailing,
    Stopped,
}

pub struct Drain<'a> {
    pub node: &'a str,
    pub limit: Duration,
    pub service: Service,
    /// Whether to evict pods that no controller would bring back.
    pub is_forced: bool,
}

pub enum DrainError {
    /// Kubernetes could not be asked, or refused.
    Api(Error),
    /// What was still on the node when the time was up.
    Overdue(String),
    /// The pods that no controller would bring back.
    WouldLosePods(Vec<String>),
}

impl From<Error> for DrainError {
    fn from(error: Error) -> Self {
        Self::Api(error)
    }
}

impl From<DrainError> for Error {
    fn from(error: DrainError) -> Self {
        match error {
            DrainError::Api(error) => error,
            DrainError::Overdue(left) => Self::Overdue(left),
            DrainError::WouldLosePods(pods) => {
                let mut named = pods[..pods.len().min(MAX_NAMED_PODS)].join(", ");
                if pods.len() > MAX_NAMED_PODS {
                    named += &format!(" and {} more", pods.len() - MAX_NAMED_PODS);
                }
                let (noun, pronoun) = if pods.len() == 1 { ("pod", "it") } else { ("pods", "them") };
                Self::Rejected(format!(
                    "no controller would create the {noun} {named} again after an eviction; move or delete \
                     {pronoun}, or set `rollout.drain: {{force: true}}`"
                ))
            }
        }
    }
}
