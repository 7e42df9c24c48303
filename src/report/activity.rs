//! What only a running daemon knows: its role, what it is doing, and its latest passes.

use super::Verdict;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    /// There is no election.
    Alone,
    Leader,
    Standby,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Activity {
    /// Of trueup.
    pub version: String,
    pub role: Role,
    /// On a standby: who holds the lease.
    #[serde(default)]
    pub leader: Option<String>,
    /// On a standby: why it cannot take part in the election. Then nobody may be leading.
    #[serde(default)]
    pub election_error: Option<String>,
    pub started_at: DateTime<Utc>,
    /// False on a standby and just after a start, when the status beside this is only a placeholder.
    pub has_findings: bool,
    /// The last reload left the old configuration in force.
    pub reload_refused: bool,
    pub accepted: Option<Commit>,
    /// When the pass that is under way began.
    pub busy_since: Option<DateTime<Utc>>,
    /// Those that are running.
    pub steps: Vec<RunningStep>,
    /// The end of the last pass that met no error.
    pub last_success: Option<DateTime<Utc>>,
    /// The newest first.
    pub passes: Vec<Pass>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commit {
    pub revision: String,
    pub subject: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunningStep {
    #[serde(skip)]
    pub job: usize,
    pub what: String,
    pub how_far: Option<String>,
    pub since: DateTime<Utc>,
}

/// One pass, or the last of several in a row that changed nothing and found the same.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pass {
    pub ended_at: DateTime<Utc>,
    pub seconds: f64,
    pub count: u64,
    pub revision: Option<String>,
    pub state: Verdict,
    pub summary: String,
    /// As in `6 created, 1 changed`.
    pub applied: Option<String>,
}

impl Pass {
    pub fn repeats(&self, earlier: &Self) -> bool {
        self.applied.is_none()
            && earlier.applied.is_none()
            && (&self.revision, self.state, &self.summary) == (&earlier.revision, earlier.state, &earlier.summary)
    }
}
