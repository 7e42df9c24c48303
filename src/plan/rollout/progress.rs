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
    /// A node has failed, and every node that the change had reached is as it was before.
    RolledBack,
}

impl RolloutState {
    pub fn is_stuck(self) -> bool {
        self == Self::Waiting || self.has_failed()
    }

    pub fn has_failed(self) -> bool {
        matches!(self, Self::Halted | Self::RolledBack)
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
    /// For a lone guest, its `Kind/name`.
    pub cluster: String,
    pub state: RolloutState,
    pub message: String,
    /// When the window opens that it waits for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<DateTime<Utc>>,
    /// How many nodes the cluster has, with those that need no turn or have had it.
    pub nodes: usize,
    /// How many have had their turn for this revision. Only the daemon, which saw it begin, knows.
    #[serde(default)]
    pub done: usize,
    /// The one under way first.
    pub waves: Vec<Wave>,
    /// The clusters that must finish first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollback: Option<Rollback>,
}

impl Rollout {
    /// The `Kind/name` of what is rolled.
    pub fn subject(&self) -> String {
        if self.cluster.contains('/') { self.cluster.clone() } else { format!("{}/{}", super::CLUSTER, self.cluster) }
    }
}

/// Why a change is being taken back, and where each node that it was meant for stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollback {
    /// The `Kind/name` of the node that has failed.
    pub failed: String,
    pub cause: String,
    /// Those that its turn had set.
    pub keys: Vec<String>,
    /// The nodes that have their former values again.
    pub back: Vec<String>,
    /// Those that still have the change.
    pub changed: Vec<String>,
    pub untouched: Vec<String>,
}

/// A host that is listed under `maintenance`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Evacuation {
    pub host: String,
    pub provider: String,
    pub online: bool,
    /// No guest of the project's is left on it, templates aside.
    pub empty: bool,
    /// The project's guests that are still on it, and other people's. Each is given as in `db (204)`.
    pub remaining: Vec<String>,
    pub others: Vec<String>,
}
