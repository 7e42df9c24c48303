//! A plan: for each object its state, how it differs, and the next step.

use super::follow_up::Groundwork;
use super::register::{Clearance, PlannedWrite};
use super::rollout::{Aspect, Backup, Behind, Evacuation, Member, Place, Probe, Rollout, Vitals};
use super::{Address, Need, Until, Value};
use crate::base::document::{Diagnostic, Problem, Span};
use serde::{Deserialize, Serialize};
use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    InSync,
    /// Applying goes ahead with it, now or after others.
    Pending,
    /// A rule or a restart stands in the way.
    Held,
    /// A lock, an address or another resource stands in the way.
    Waiting,
    Orphaned,
    /// It held data, and has vanished behind trueup's back.
    Missing,
    Conflict,
    Unknown,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    None,
    Create,
    Update,
    Adopt,
    Rename,
    /// Replaces a guest's boot disk.
    Rebuild,
    /// Removes something that holds no data.
    Delete,
    Destroy,
    Release,
}

impl Action {
    pub fn changes_owner(self) -> bool {
        matches!(self, Self::Adopt | Self::Rename)
    }

    pub fn removes(self) -> bool {
        matches!(self, Self::Delete | Self::Destroy | Self::Rebuild)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Disruption {
    #[default]
    None,
    Migrate,
    Restart,
    Stop,
    Destroy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    Manifest,
    Drift,
}

#[derive(Clone, Debug)]
pub struct Change {
    pub key: String,
    pub aspect: Aspect,
    pub from: Option<Value>,
    pub to: Option<Value>,
    /// What the mark says was last applied to the key.
    pub applied: Option<crate::base::mark::Fingerprint>,
    /// The key left the manifest, and `to` is the provider's default.
    pub reset: bool,
    pub cause: Cause,
    pub disruption: Disruption,
    /// The server has the new value, which takes effect at the next restart.
    pub written: bool,
    /// It is made later: in the guest's turn, or by its rebuild.
    pub deferred: bool,
    /// Why this change stays undone.
    pub held: Option<String>,
    pub span: Option<Span>,
}

impl Change {
    pub fn goes_ahead(&self) -> bool {
        !self.written && !self.deferred && self.held.is_none()
    }
}

/// One write to a server. After it the object is observed again and planned afresh.
#[derive(Clone, Debug)]
pub struct Step<O = Arc<dyn Any + Send + Sync>> {
    /// What it does, as in `clone from 9000`. A step that keeps coming back under one summary has not settled.
    pub summary: String,
    /// Steps of one provider that share a lane run one at a time.
    pub lanes: Vec<String>,
    /// Steps of one provider that are ready together and share a batch are executed together.
    pub batch: Option<String>,
    pub operation: O,
}

impl<O: Any + Send + Sync> Step<O> {
    pub fn new(summary: impl Into<String>, operation: O) -> Self {
        Self { summary: summary.into(), lanes: Vec::new(), batch: None, operation }
    }

    pub fn in_lanes(self, lanes: impl IntoIterator<Item = String>) -> Self {
        Self { lanes: lanes.into_iter().collect(), ..self }
    }

    pub(super) fn erased(self) -> Arc<Step> {
        let Self { summary, lanes, batch, operation } = self;
        Arc::new(Step { summary, lanes, batch, operation: Arc::new(operation) })
    }
}

/// Something that is worth looking at again for a while.
#[derive(Clone, Debug)]
pub struct Poll {
    /// The object to look at, if it is not the entry's own.
    pub other: Option<Address>,
    pub patience: Duration,
}

/// A guest that was put back to an earlier state, from a backup or a snapshot.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Restore {
    /// When trueup first saw that. `None` until the register has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub noticed: Option<chrono::DateTime<chrono::Utc>>,
    /// What follows from it, as in `it was restored from a backup or snapshot, and is kept as it is`.
    pub message: String,
}

/// A declared guest as it was seen, with what an inventory needs to know of it.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub vitals: Vitals,
    pub hostname: String,
    pub place: Option<Arc<Place>>,
    pub tags: Vec<String>,
    /// The user whom the manifest lets log in.
    pub user: Option<String>,
    pub should_run: bool,
    /// See [`super::rollout::Machine::sizes`].
    pub sizes: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OfflineHost {
    pub provider: String,
    pub host: String,
    /// The project's, each as `Kind/name`.
    pub guests: Vec<String>,
}

/// Why there is no next step.
#[derive(Clone, Debug)]
pub enum Obstacle {
    /// A person must change the manifests or the server.
    Conflict(Problem),
    Unknown(Problem),
    Held(Problem),
    /// The object's mark is there, but its data has vanished.
    Missing(Problem),
    Waiting(String, Option<Poll>),
    After(Vec<Need>),
}

impl Obstacle {
    pub fn busy(why: impl Into<String>, patience: Duration) -> Self {
        Self::Waiting(why.into(), Some(Poll { other: None, patience }))
    }
}

/// An orphaned disk shares its guest's address, and an orphan may hold the address that a new resource wants.
pub type EntryKey = (Address, String);

/// A plan has one for each record, so what is rare is boxed.
#[derive(Clone, Debug)]
pub struct Entry {
    /// `Kind/name`, as `destroy` and `release` take it.
    pub id: String,
    /// The manifest that declares it, or did.
    pub owner: Option<String>,
    pub address: Address,
    /// Where it is on the server, as in `201 on pve1`.
    pub whereabouts: Option<String>,
    pub state: State,
    pub action: Action,
    pub changes: Vec<Change>,
    pub problem: Option<Problem>,
    pub notes: Vec<String>,
    pub origin: Option<Span>,
    /// With state `InSync` or `Held`, a step only brings the mark up to date.
    pub step: Option<Arc<Step>>,
    pub poll: Option<Box<Poll>>,
    /// See [`super::Kind::hold`].
    pub on_hold: bool,
    /// See [`super::Contained::listing`].
    pub listing: Option<Box<super::Listing>>,
    /// Set for every node, and for a lone guest that needs a turn.
    pub member: Option<Box<Member>>,
    pub behind: Option<Box<Behind>>,
    /// The one that was made before its present destruction or rebuild.
    pub backup: Option<Box<Backup>>,
    pub sighting: Option<Box<Sighting>>,
    /// Set for a day after a restore was noticed.
    pub restored: Option<Box<Restore>>,
    /// Its step brings back a guest that trueup took down, and so goes out even while the project is suspended.
    pub finishes_turn: bool,
    pub(super) clearance: Clearance,
    /// For a guest that is down for its turn: the steps towards starting it again, should the turn be unable to go on.
    pub(super) way_back: Vec<Arc<Step>>,
    pub(super) needs: Vec<Need>,
    /// Whether the object is there, finished and ours.
    pub(super) exists: bool,
    /// Whether it is a guest that was compared, and has no new address still to take.
    pub(super) is_addressed: bool,
    pub(super) declared: bool,
    /// See [`super::Kind::FORESEES_NEEDS`].
    pub(super) foresees_needs: bool,
}

impl Entry {
    pub(super) fn new(id: String, address: Address) -> Self {
        Self {
            id,
            owner: None,
            address,
            whereabouts: None,
            state: State::InSync,
            action: Action::None,
            changes: Vec::new(),
            problem: None,
            notes: Vec::new(),
            origin: None,
            step: None,
            poll: None,
            on_hold: false,
            listing: None,
            member: None,
            behind: None,
            backup: None,
            sighting: None,
            restored: None,
            finishes_turn: false,
            clearance: Clearance::Granted,
            way_back: Vec::new(),
            needs: Vec::new(),
            exists: false,
            is_addressed: false,
            foresees_needs: false,
            declared: false,
        }
    }

    pub fn key(&self) -> EntryKey {
        (self.address.clone(), self.id.clone())
    }

    /// For an entry that outlives its revision, in whose files its places lie.
    pub fn forget_places(&mut self) {
        self.origin = None;
        for change in &mut self.changes {
            change.span = None;
        }
    }

    /// Whether its step begins a turn or belongs to one.
    pub fn is_turning(&self) -> bool {
        self.member.as_ref().is_some_and(|member| member.is_turning())
    }

    /// Whether its step has to go out together with the deletion of another object.
    pub fn displaces_another(&self) -> bool {
        self.needs.iter().any(|need| need.until == Until::Displaced)
    }

    /// Whether its step only brings a guest back into service.
    pub fn is_recovering(&self) -> bool {
        self.finishes_turn || self.member.as_ref().is_some_and(|member| member.is_recovering)
    }

    /// Whether its guest is down for this step, and is started again if the step fails.
    pub fn is_down_for_step(&self) -> bool {
        let is_down = self.member.as_ref().is_some_and(|member| !member.is_running());
        // A step of the way back has been taken out of it, so what is left is the start.
        is_down && !self.way_back.is_empty() && (self.finishes_turn || !self.is_recovering())
    }

    pub fn disruption(&self) -> Disruption {
        let of_changes = self.changes.iter().map(|change| change.disruption).max().unwrap_or_default();
        if self.action == Action::Destroy { Disruption::Destroy } else { of_changes }
    }

    pub(super) fn proceed<O: Any + Send + Sync>(&mut self, next: Result<Step<O>, Obstacle>) {
        match next {
            Ok(step) => {
                self.state = State::Pending;
                self.step = Some(step.erased());
            }
            Err(obstacle) => self.obstruct(obstacle),
        }
    }

    pub(super) fn obstruct(&mut self, obstacle: Obstacle) {
        self.step = None;
        match obstacle {
            Obstacle::Conflict(problem) => self.stop(State::Conflict, problem),
            Obstacle::Unknown(problem) => self.stop(State::Unknown, problem),
            Obstacle::Held(problem) => self.stop(State::Held, problem),
            Obstacle::Missing(problem) => self.stop(State::Missing, problem),
            Obstacle::Waiting(why, poll) => {
                self.stop(State::Waiting, Problem::new(why));
                self.poll = poll.map(Box::new);
            }
            Obstacle::After(needs) => {
                self.state = State::Pending;
                self.needs.extend(needs);
            }
        }
    }

    pub(super) fn stop(&mut self, state: State, problem: Problem) {
        self.state = state;
        self.problem = Some(problem);
        self.step = None;
        self.poll = None;
    }
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Every object, each after those it depends on.
    pub entries: Vec<Entry>,
    /// One for each register that is out of date.
    pub register_writes: Vec<PlannedWrite>,
    /// Each provider that could not be observed, with the reason.
    pub outages: Vec<(String, String)>,
    /// Each provider and kind of which some object could not be read, so that the entries may lack an orphan.
    pub partly_seen: Vec<(String, &'static str)>,
    /// Faults in the manifests that only the servers reveal. One that is an error holds nothing back, but fails the run.
    pub warnings: Vec<Diagnostic>,
    /// Objects that the planner needs to know about and that nobody has looked at.
    pub lookups: Vec<Address>,
    pub rollouts: Vec<Rollout>,
    pub evacuations: Vec<Evacuation>,
    pub offline_hosts: Vec<OfflineHost>,
    /// Nodes whose checks are due.
    pub probes: Vec<Probe>,
    /// A rollout hangs on checks that are still to be made, or on a soak, so the pass must go on.
    pub is_looking: bool,
    /// When the next window opens, if all are closed.
    pub reopens: Option<chrono::DateTime<chrono::Utc>>,
    /// The planner has no clock, so its caller fills this in.
    pub time_taken: Duration,
    pub(super) groundwork: Option<Arc<Groundwork>>,
}
