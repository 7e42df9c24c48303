//! A guest's part in a rollout, as its entry in the plan carries it.

use super::turn::{Phase, Turn};
use super::{NodePhase, Place, RolloutRules, Vitals};
use crate::base::document::Problem;
use crate::base::mark::Mark;
use crate::plan::{Entry, Kind, Next, Scene, Step};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

/// Why a guest needs a turn. The dearest comes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Work {
    /// A NIC is changed under the running guest, which may cut it off.
    Rewire,
    Migrate,
    Restart,
    Stop,
    Rebuild,
    Destroy,
}

/// What must hold before a step may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Gate {
    Open,
    /// The guest is in the next wave.
    Wave,
    /// Its group can still spare it.
    Budget,
    /// It has passed its checks and soaked.
    Health,
}

/// Work outside the guest's own server, which is done before the step that records it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Chore {
    /// Runs one of the host configuration's commands.
    Hook(String),
    /// The same, where that is all that the step is about.
    Command(String),
    Drain {
        provider: String,
        limit: Duration,
    },
    Uncordon(String),
    /// Deletes its Node.
    Forget(String),
}

/// What checks and hooks are told about a node.
#[derive(Clone, Debug, Default)]
pub struct NodeFacts {
    pub name: String,
    pub hostname: String,
    pub cluster: String,
    pub group: String,
    /// The key that its server knows it by.
    pub id: String,
    pub host: Option<String>,
    pub address: Option<IpAddr>,
}

/// A guest whose boot disk was made from something that its manifest no longer names.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Behind {
    pub built_from: String,
    pub declared: String,
    /// A template is never rebuilt, and its clones get what it was built from.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_template: bool,
}

#[derive(Clone, Debug)]
pub struct Member {
    /// `None` for a lone guest.
    pub place: Option<Arc<Place>>,
    pub rules: Arc<RolloutRules>,
    /// It is a lone guest with a `rollout` of its own.
    pub(super) has_own_rules: bool,
    pub facts: NodeFacts,
    /// `None` unless it is there, finished and ours.
    pub vitals: Option<Vitals>,
    pub work: Option<Work>,
    pub chores: Vec<Chore>,
    /// It serves nobody as it is, so a drain that cannot be made does not stop its turn.
    pub is_out_of_service: bool,
    /// These two are known only while its cluster has a rollout.
    pub is_healthy: Option<bool>,
    pub phase: Option<NodePhase>,
    /// Its step records a failure, and goes out in spite of it.
    pub is_noting_failure: bool,
    /// Why its step failed the last time. The step is tried again, but until it works the rollout is halted.
    pub(super) failure: Option<Problem>,
    pub(super) should_run: bool,
    /// Its generation asks for a rebuild that cannot be made.
    pub(super) is_held_back: bool,
    /// It is new or rebuilt, and has yet to pass its `created` hooks.
    pub(super) awaits_hooks: bool,
    /// How many guests must give up an address, one after another, before this one can have its own.
    pub(in crate::plan) guests_ahead: usize,
    pub(super) turn: Option<Turn>,
    pub(super) gate: Gate,
    /// Its step only brings it back into service.
    pub is_recovering: bool,
    /// Its step takes it back to being changed, after it was started again.
    pub(super) is_resuming: bool,
    /// Once its failure is noted, its next steps take it back. They must not wait for the step that has failed.
    pub is_about_to_roll_back: bool,
    /// Its change has failed on another node, and is kept from it.
    pub(super) is_withheld: bool,
    /// Set during and after a rollback, for a node that the change was meant for.
    pub(super) position: Option<Position>,
    pub(super) wrap_up: Option<WrapUp>,
    /// The other clusters that must finish before it is changed.
    pub(in crate::plan) awaited_clusters: Vec<String>,
}

/// Where a node stands in a rollback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Untouched,
    Changed,
    Back,
}

/// A step that lets go of what was kept for a rollback. It waits until no node of the cluster has a turn to come.
#[derive(Clone, Debug)]
pub(super) struct WrapUp {
    pub step: Arc<Step>,
    pub destroys_kept_disk: bool,
}

impl Member {
    pub(super) fn new(place: Option<Arc<Place>>, mut facts: NodeFacts, should_run: bool) -> Self {
        let rules =
            place.as_ref().map_or_else(|| Arc::new(RolloutRules::for_lone_guest()), |place| place.rules.clone());
        if let Some(place) = &place {
            facts.cluster = place.cluster.clone();
            facts.group = place.group.clone();
        }
        Self {
            place,
            rules,
            facts,
            vitals: None,
            work: None,
            chores: Vec::new(),
            is_out_of_service: false,
            is_healthy: None,
            phase: None,
            is_noting_failure: false,
            failure: None,
            should_run,
            is_held_back: false,
            awaits_hooks: false,
            guests_ahead: 0,
            turn: None,
            gate: Gate::Open,
            is_recovering: false,
            is_resuming: false,
            has_own_rules: false,
            is_about_to_roll_back: false,
            is_withheld: false,
            position: None,
            wrap_up: None,
            awaited_clusters: Vec::new(),
        }
    }

    /// Whether it has yet to take its change and soak with it, or never will.
    pub(in crate::plan) fn is_unproven(&self) -> bool {
        self.work.is_some() || self.is_in_turn() || self.is_held_back || self.is_withheld || self.position.is_some()
    }

    pub fn is_rolled_back(&self) -> bool {
        self.position == Some(Position::Back) && !self.is_in_turn()
    }

    pub(super) fn see(&mut self, vitals: Vitals) {
        self.facts.host = vitals.host.clone();
        self.facts.address = self.facts.address.or(vitals.address);
        self.vitals = Some(vitals);
    }

    /// For when the entry takes a step that is no part of a turn.
    pub(in crate::plan) fn stand_back(&mut self) {
        self.gate = Gate::Open;
        self.chores = Vec::new();
        self.is_recovering = false;
        self.failure = None;
        self.is_noting_failure = false;
        self.is_about_to_roll_back = false;
    }

    /// Whether it has halted its rollout after it was changed.
    pub fn has_failed_on_its_change(&self) -> bool {
        self.phase == Some(NodePhase::Halted) && self.turn.is_some_and(|turn| turn.phase >= Phase::Start)
    }

    pub fn runs_command(&self) -> bool {
        matches!(self.chores[..], [Chore::Command(_)])
    }

    pub fn is_draining(&self) -> bool {
        self.gate == Gate::Budget
    }

    pub fn is_in_turn(&self) -> bool {
        self.turn.is_some()
    }

    /// Whether its step begins a turn or belongs to one.
    pub fn is_turning(&self) -> bool {
        self.is_in_turn() || self.gate == Gate::Wave
    }

    /// Whether its step begins a turn. Those of one wave must all go out together.
    pub fn is_beginning(&self) -> bool {
        self.gate == Gate::Wave
    }

    pub fn is_running(&self) -> bool {
        self.vitals.as_ref().is_some_and(|vitals| vitals.is_running)
    }

    pub(super) fn chores_before(&self) -> Vec<Chore> {
        self.rules.before.iter().cloned().map(Chore::Hook).chain(self.drain()).collect()
    }

    pub(super) fn drain(&self) -> Option<Chore> {
        self.rules.kubernetes.clone().map(|provider| Chore::Drain { provider, limit: self.rules.timeout })
    }

    /// `with_node` says what becomes of its Node.
    pub(super) fn chores_after(&self, with_node: fn(String) -> Chore) -> Vec<Chore> {
        let hooks = self.rules.after.iter().cloned().map(Chore::Hook);
        self.rules.kubernetes.iter().cloned().map(with_node).chain(hooks).collect()
    }
}

/// A guest's next step in its turn, with what goes before it.
pub(super) struct Move<K: Kind> {
    next: Next<K>,
    gate: Gate,
    chores: Vec<Chore>,
    is_recovering: bool,
    is_resuming: bool,
    is_trial: bool,
}

impl<K: Kind> Move<K> {
    pub fn of(next: Next<K>) -> Self {
        Self { next, gate: Gate::Open, chores: Vec::new(), is_recovering: false, is_resuming: false, is_trial: false }
    }

    pub fn behind(self, gate: Gate) -> Self {
        Self { gate, ..self }
    }

    pub fn after(self, chores: Vec<Chore>) -> Self {
        Self { chores, ..self }
    }

    pub fn recovering(self) -> Self {
        Self { is_recovering: true, ..self }
    }

    pub fn resuming(self) -> Self {
        Self { is_resuming: true, ..self }
    }

    /// For a step that a bad change makes fail, as it does the start. Others fail for reasons of their own.
    pub fn trial(self) -> Self {
        Self { is_trial: true, ..self }
    }

    pub fn is_trial(&self) -> bool {
        self.is_trial
    }

    pub fn is_possible(&self) -> bool {
        self.next.is_ok()
    }

    /// Under its usual name, the step would seem to repeat the one that made the change.
    pub fn for_rollback(self) -> Self {
        let next = self.next.map(|step| Step { summary: format!("{} (rollback)", step.summary), ..step });
        Self { next, ..self }
    }

    pub fn enter(self, entry: &mut Entry, member: &mut Member) {
        member.gate = self.gate;
        member.chores = self.chores;
        member.is_recovering = self.is_recovering;
        member.is_resuming = self.is_resuming;
        entry.proceed(self.next);
    }
}

/// Makes the steps that move one guest's turn on.
pub(super) struct TurnWriter<'a, K: Kind> {
    pub scene: &'a Scene<'a, K>,
    pub live: &'a K::Live,
    pub mark: &'a Mark,
    pub now: DateTime<Utc>,
}

impl<K: Kind> TurnWriter<'_, K> {
    pub fn note(&self, phase: Option<Phase>, summary: &str) -> Move<K> {
        self.write(&Turn::advanced(self.mark, phase, self.now), summary)
    }

    pub fn write(&self, mark: &Mark, summary: &str) -> Move<K> {
        let next = K::write_mark(self.scene, self.live, Some(mark));
        Move::of(next.map(|step| Step { summary: summary.to_owned(), ..step }))
    }

    pub fn begin(&self, member: &Member) -> Move<K> {
        let phase = if member.chores_before().is_empty() { Phase::Change } else { Phase::Drain };
        self.note(Some(phase), "begin its turn").behind(Gate::Wave)
    }

    pub fn drain(&self, member: &Member) -> Move<K> {
        let summary = if member.rules.kubernetes.is_some() { "drain" } else { "run the `before` hooks" };
        self.note(Some(Phase::Change), summary).after(member.chores_before()).behind(Gate::Budget)
    }
}
