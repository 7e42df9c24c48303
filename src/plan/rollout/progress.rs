//! Where a rollout stands.

use super::Work;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RolloutState {
    /// Its next wave can begin.
    Pending,
    Progressing,
    /// For a window, or for a node that is not healthy or cannot be changed.
    Waiting,
    /// A node has failed in its turn.
    Halted,
}

impl RolloutState {
    pub fn is_stuck(self) -> bool {
        matches!(self, Self::Waiting | Self::Halted)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum NodePhase {
    Queued,
    Draining,
    Changing,
    Starting,
    Checking,
    Soaking,
    Finishing,
    Halted,
}

/// Nodes that take their turns together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Wave {
    pub group: String,
    pub nodes: Vec<String>,
    /// The dearest thing that is left to do to one of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub work: Option<Work>,
    /// What each must pass before the next wave begins, in words.
    pub gate: String,
}

/// The disruptive work that is left in one cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    pub cluster: String,
    pub state: RolloutState,
    pub message: String,
    /// When the window opens that it waits for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<DateTime<Utc>>,
    /// How many nodes the cluster has, with those that need no turn or have had it.
    pub nodes: usize,
    /// The one under way first.
    pub waves: Vec<Wave>,
}
