//! A plan as plain data. This is the JSON output, and the other forms are drawn from it.

use super::FORMAT_VERSION;
use super::inventory::GuestReport;
use super::redacted::TextChange;
use super::rollout::NodeReport;
use crate::base::document::{Faults, Place, Problem, Sources};
use crate::manifest::Loaded;
use crate::plan::Shown;
use crate::plan::rollout::{Backup, Behind, Evacuation, Rollout};
use crate::plan::{Action, Cause, Change, Disruption, Entry, OfflineHost, Plan, Restore, State, Value};
use serde::{Deserialize, Serialize};
use std::net::IpAddr;

/// In the order of the exit codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    InSync,
    Differs,
    Error,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub version: u32,
    pub project: String,
    pub state: Verdict,
    pub summary: String,
    pub resources: Vec<ResourceReport>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rollouts: Vec<Rollout>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub maintenance: Vec<Evacuation>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub suspended: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub offline_hosts: Vec<OfflineHost>,
    pub outages: Vec<Outage>,
    pub warnings: Faults,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outage {
    pub provider: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceReport {
    pub id: String,
    pub provider: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    pub state: State,
    pub action: Action,
    pub disruption: Disruption,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<ChangeReport>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<Problem>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub on_hold: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Box<NodeReport>>,
    /// Those that a guest was seen to have, its first NIC's first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<IpAddr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guest: Option<Box<GuestReport>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub behind: Option<Box<Behind>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup: Option<Box<Backup>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restored: Option<Box<Restore>>,
    /// Of a missing guest, if its server says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub destroyed_by: Option<Box<super::drift::Actor>>,
    /// Left out of what is in sync, so that moving a manifest changes no report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Place>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ChangeReport {
    pub key: String,
    pub from: Option<Shown>,
    pub to: Option<Shown>,
    pub cause: Cause,
    pub disruption: Disruption,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub secret: bool,
    /// Set for cloud-init data, unless all of it is a secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<Box<TextChange>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reset: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_restart: bool,
    /// It waits for the guest's turn in a rollout.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_turn: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Place>,
}

impl ChangeReport {
    fn new(change: &Change, sources: &Sources) -> Self {
        let shown = |value: &Option<Value>| value.as_ref().and_then(|value| Shown::of_field(&change.key, value));
        Self {
            key: change.key.clone(),
            from: shown(&change.from),
            to: shown(&change.to),
            cause: change.cause,
            disruption: change.disruption,
            secret: matches!(change.to, Some(Value::Secret(_))),
            text: None,
            reset: change.reset,
            awaits_restart: change.written,
            awaits_turn: change.deferred && (change.disruption != Disruption::None || change.aspect.is_of_network()),
            held: change.held.clone(),
            at: change.span.map(|span| sources.place(span)),
        }
    }
}

impl ResourceReport {
    pub fn new(entry: &Entry, sources: &Sources) -> Self {
        Self {
            id: entry.id.clone(),
            provider: entry.address.provider.to_string(),
            location: entry.whereabouts.clone(),
            state: entry.state,
            action: entry.action,
            disruption: entry.disruption(),
            changes: entry.changes.iter().map(|change| ChangeReport::new(change, sources)).collect(),
            problem: entry.problem.clone(),
            notes: entry.notes.clone(),
            on_hold: entry.on_hold,
            node: entry.member.as_deref().and_then(NodeReport::new).map(Box::new),
            addresses: entry.sighting.as_ref().map(|seen| seen.vitals.addresses.clone()).unwrap_or_default(),
            guest: entry.sighting.as_deref().map(GuestReport::new).map(Box::new),
            behind: entry.behind.clone(),
            backup: entry.backup.clone(),
            restored: entry.restored.clone(),
            destroyed_by: None,
            at: if entry.state == State::InSync { None } else { entry.origin.map(|span| sources.place(span)) },
        }
    }

    /// What a pass did for an entry, without the changes that it left undone.
    pub fn applied(entry: &Entry, sources: &Sources) -> Self {
        let mut report = Self::new(entry, sources);
        report.changes.retain(|change| change.held.is_none() && !change.awaits_restart);
        Self { node: None, addresses: Vec::new(), guest: None, behind: None, restored: None, ..report }
    }

    /// Whether it is known to have been there, and to have been deleted by hand.
    pub fn was_deleted(&self) -> bool {
        // Where a record set's mark is a record of its own, that outlasts the values.
        let lost_values = |change: &ChangeReport| change.key == "values" && change.from.is_none();
        let mut drifted = self.changes.iter().filter(|change| change.cause == Cause::Drift);
        drifted.any(|change| self.action == Action::Create || lost_values(change))
    }

    pub(super) fn destruction(&self) -> Option<String> {
        self.destroyed_by.as_ref().map(|by| format!("destroyed by {} at {}", by.user, super::drift::time(by.at)))
    }

    /// A guest that is meant to run and does not, and that trueup is not about to start.
    pub fn is_stopped(&self) -> bool {
        let has_turn = self.node.as_ref().is_some_and(|node| node.phase.is_some());
        let is_down = self.guest.as_ref().is_some_and(|guest| guest.should_run && !guest.running);
        is_down && !has_turn && self.state == State::InSync
    }

    /// A guest that exists, but whose creation was cut off or is under way.
    pub fn is_half_made(&self) -> bool {
        self.action == Action::Create && self.guest.is_some()
    }

    pub fn only_drifted(&self) -> bool {
        self.has_drift() && self.changes.iter().all(|change| change.cause == Cause::Drift)
    }

    pub fn has_drift(&self) -> bool {
        self.changes.iter().any(|change| change.cause == Cause::Drift)
    }
}

impl Report {
    /// The hosts that are offline, but for those that were emptied for maintenance.
    pub fn dead_hosts(&self) -> impl Iterator<Item = &OfflineHost> {
        let is_emptied = |host: &str| self.maintenance.iter().any(|listed| listed.host == host && listed.empty);
        self.offline_hosts.iter().filter(move |offline| !is_emptied(&offline.host))
    }

    pub fn new(loaded: &Loaded, plan: &Plan) -> Self {
        let resources: Vec<_> = plan.entries.iter().map(|entry| ResourceReport::new(entry, &loaded.sources)).collect();
        let verdict = |resource: &ResourceReport| match resource.state {
            State::InSync => Verdict::InSync,
            State::Pending | State::Held | State::Waiting | State::Orphaned | State::Missing => Verdict::Differs,
            State::Conflict | State::Unknown | State::Failed => Verdict::Error,
        };
        let worst = resources.iter().map(verdict).max().unwrap_or(Verdict::InSync);
        let has_failed_rollout = plan.rollouts.iter().any(|rollout| rollout.state.has_failed());
        let mut warnings = loaded.warnings.clone();
        warnings.0.extend(Faults::collect(plan.warnings.clone(), &loaded.sources).0);
        let has_errors = !plan.outages.is_empty() || has_failed_rollout || warnings.errors() > 0;
        Self {
            version: FORMAT_VERSION,
            project: loaded.desired.project.clone(),
            state: if has_errors { Verdict::Error } else { worst },
            summary: summary(&resources, plan.outages.len()) + &super::rollout::maintenance_in_brief(&plan.evacuations),
            maintenance: plan.evacuations.clone(),
            suspended: loaded.desired.policy.suspend,
            offline_hosts: plan.offline_hosts.clone(),
            resources,
            rollouts: plan.rollouts.clone(),
            outages: plan
                .outages
                .iter()
                .map(|(provider, message)| Outage { provider: provider.clone(), message: message.clone() })
                .collect(),
            warnings,
        }
    }
}

/// Each action, as something to do and as something done.
const ACTIONS: [(Action, &str, &str); 8] = [
    (Action::Create, "to create", "created"),
    (Action::Update, "to change", "changed"),
    (Action::Adopt, "to adopt", "adopted"),
    (Action::Rename, "to rename", "renamed"),
    (Action::Rebuild, "to rebuild", "rebuilt"),
    (Action::Delete, "to delete", "deleted"),
    (Action::Destroy, "to destroy", "destroyed"),
    (Action::Release, "to release", "released"),
];

fn tally<'a>(words: &str, resources: impl Iterator<Item = &'a ResourceReport> + Clone) -> Option<String> {
    let number = Some(resources.clone().count()).filter(|number| *number > 0)?;
    let costs = [(Disruption::Restart, "restart"), (Disruption::Stop, "stop"), (Disruption::Migrate, "migration")];
    let cost = |(kind, noun): (Disruption, &str)| {
        let number = resources
            .clone()
            .filter(|resource| resource.changes.iter().any(|change| change.disruption == kind))
            .count();
        (number > 0).then(|| crate::base::words::count(number, noun))
    };
    let costs: Vec<_> = costs.into_iter().filter_map(cost).collect();
    Some(if costs.is_empty() {
        format!("{number} {words}")
    } else {
        format!("{number} {words} ({})", costs.join(", "))
    })
}

/// As in `2 to change (1 restart)` and `1 orphaned`.
pub(super) fn tallies(resources: &[ResourceReport]) -> Vec<String> {
    let in_state = |state: State| resources.iter().filter(move |resource| resource.state == state);
    let pending = ACTIONS.iter().map(|(action, words, _)| {
        tally(words, in_state(State::Pending).filter(|resource| resource.action == *action && !resource.is_half_made()))
    });
    let half_made = tally("to finish setting up", in_state(State::Pending).filter(|resource| resource.is_half_made()));
    let states = [
        (State::Held, "held"),
        (State::Waiting, "waiting"),
        (State::Orphaned, "orphaned"),
        (State::Missing, "missing"),
        (State::Conflict, "in conflict"),
        (State::Unknown, "unknown"),
        (State::Failed, "failed"),
    ];
    pending.chain([half_made]).chain(states.map(|(state, words)| tally(words, in_state(state)))).flatten().collect()
}

fn summary(resources: &[ResourceReport], outages: usize) -> String {
    let mut parts = tallies(resources);
    if outages > 0 {
        parts.push(format!("{} out of reach", crate::base::words::count(outages, "provider")));
    }
    let unchanged = resources.iter().filter(|resource| resource.state == State::InSync).count();
    let behind = resources.iter().filter(|resource| resource.behind.is_some()).count();
    let behind = if behind > 0 { format!("; {behind} behind") } else { String::new() };
    let restored = resources.iter().filter(|resource| resource.restored.is_some()).count();
    let restored = if restored > 0 { format!("; {restored} restored") } else { String::new() };
    let work = if parts.is_empty() { "Nothing to do".to_owned() } else { parts.join(", ") };
    let stopped = resources.iter().filter(|resource| resource.is_stopped()).count();
    let stopped = if stopped > 0 { format!("; {stopped} stopped") } else { String::new() };
    format!("{work}, {unchanged} unchanged{behind}{restored}{stopped}.")
}

/// As in `6 created, 1 changed`.
pub fn applied_summary(applied: &[ResourceReport]) -> String {
    deeds(applied, |resource| resource.action, ResourceReport::only_drifted)
}

/// The same, without a report of each entry.
pub fn applied_entries_summary(applied: &[Entry], sources: &Sources) -> String {
    deeds(applied, |entry| entry.action, |entry| ResourceReport::applied(entry, sources).only_drifted())
}

fn deeds<T>(applied: &[T], action: impl Fn(&T) -> Action, only_drifted: impl Fn(&T) -> bool) -> String {
    let (corrected, others): (Vec<_>, Vec<_>) =
        applied.iter().partition(|item| matches!(action(item), Action::Create | Action::Update) && only_drifted(item));
    let done = ACTIONS.map(|(kind, _, words)| (others.iter().filter(|item| action(item) == kind).count(), words));
    let tallies = done.into_iter().chain([(corrected.len(), "corrected")]).filter(|(number, _)| *number > 0);
    tallies.map(|(number, words)| format!("{number} {words}")).collect::<Vec<_>>().join(", ")
}
