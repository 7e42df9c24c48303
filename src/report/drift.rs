//! What changed outside Git: field by field, since when, and what became of it.

use super::model::{ChangeReport, Outage};
use super::status::Status;
use super::text::{self, Line, Tone};
use super::{FORMAT_VERSION, Report, ResourceReport, Verdict, clip, markdown};
use crate::base::words::count;
use crate::plan::Shown;
use crate::plan::{Action, Cause, Disruption, State};
pub use crate::provider::events::Actor;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};
use std::fmt::Write;

/// Status keeps this much drift that has ended. The branch's history has the rest.
const MAX_ENDED: usize = 100;
const MAX_ROWS: usize = 500;
const MAX_VALUE: usize = 200;
/// The key for an object that was deleted whole.
const WHOLE: &str = "*";

/// What is known beside the plan. No key stands for the object as a whole.
pub trait Evidence {
    /// Who has just given it this value, if the server says.
    fn who(&self, resource: &str, key: Option<&str>, value: Option<&Shown>) -> Option<Actor>;
    /// What the revision in force says.
    fn declared(&self, resource: &str, key: Option<&str>) -> Option<Shown>;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Drift {
    pub resource: String,
    pub key: String,
    pub declared: Option<Shown>,
    pub found: Option<Shown>,
    /// When the daemon first saw it.
    pub since: Option<DateTime<Utc>>,
    /// Who made the change, if the server says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<Actor>,
    /// Why it is left standing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<Ending>,
    /// The user who undid it, or the author of the commit that ended it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended_by: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub at: DateTime<Utc>,
    /// By trueup.
    pub corrected: bool,
    /// If it was not. Version 0.1.0 did not note this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub how: Option<How>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum How {
    /// On the server.
    Undone,
    TakenIntoGit,
    /// Git now has a third value, or none.
    Superseded,
}

pub fn time(time: DateTime<Utc>) -> String {
    time.format("%F %T UTC").to_string()
}

pub(super) fn value(shown: &Option<Shown>) -> String {
    let text = match shown {
        None => "(none)".to_owned(),
        Some(Shown::Present(_)) => "(there)".to_owned(),
        Some(Shown::Text(text)) => text.lines().collect::<Vec<_>>().join("; "),
        Some(Shown::Set(items)) => items.join(", "),
    };
    if text.is_empty() { "(empty)".into() } else { clip(&text, MAX_VALUE) }
}

impl Drift {
    fn of(resource: &ResourceReport, change: Option<&ChangeReport>) -> Self {
        let problem = resource.problem.as_ref().map(|problem| problem.message.clone());
        let is_stored = change.is_some_and(|change| change.awaits_restart);
        let own = if resource.on_hold { None } else { change.and_then(|change| change.held.clone()) };
        Self {
            resource: resource.id.clone(),
            key: change.map_or(WHOLE, |change| &change.key).to_owned(),
            declared: change.map_or(Some(Shown::Present(true)), |change| change.to.clone()),
            found: change.and_then(|change| change.from.clone()),
            since: None,
            by: None,
            held: is_stored.then(|| "the correction takes effect at the next restart".into()).or(own).or(problem),
            ended: None,
            ended_by: None,
        }
    }

    pub(super) fn field(&self) -> (&str, &str) {
        (&self.resource, &self.key)
    }

    fn key(&self) -> Option<&str> {
        Some(self.key.as_str()).filter(|key| *key != WHOLE)
    }

    fn author(&self) -> Option<String> {
        self.by.as_ref().map(|by| format!("by {} at {}", clip(&by.user, MAX_VALUE), by.at.format("%H:%M UTC")))
    }

    /// From what Git has to what was found, as in `memory 8 GiB -> 4 GiB, by ops@pve at 09:14 UTC`.
    pub(super) fn change(&self) -> String {
        let [declared, found] = self.sides();
        let change = self.key().map_or("was deleted".into(), |key| format!("{key} {declared} -> {found}"));
        [change].into_iter().chain(self.author()).collect::<Vec<_>>().join(", ")
    }

    /// For drift that is gone, and that trueup did not correct.
    fn ended_by_others(self, status: &Status, is_same_revision: bool, evidence: &dyn Evidence) -> Self {
        let how = match evidence.declared(&self.resource, self.key()) {
            declared if is_same_revision || declared == self.declared => How::Undone,
            declared if declared == self.found => How::TakenIntoGit,
            _ => How::Superseded,
        };
        let ended_by = match how {
            How::Undone => evidence.who(&self.resource, self.key(), self.declared.as_ref()).map(|actor| actor.user),
            How::TakenIntoGit | How::Superseded => status.commit.as_ref().map(|commit| commit.author.clone()),
        };
        let ending = Ending { at: status.updated_at, corrected: false, how: Some(how) };
        Self { ended: Some(ending), ended_by, held: None, ..self }
    }

    /// What is declared and what was found. Of a text too long to show, these are the lines that differ.
    fn sides(&self) -> [String; 2] {
        match (&self.declared, &self.found) {
            (Some(Shown::Text(declared)), Some(Shown::Text(found))) if declared.len().max(found.len()) > MAX_VALUE => {
                let lines = super::diff::between(declared, found);
                ['-', '+'].map(|sign| {
                    let own: Vec<&str> = lines.iter().filter_map(|line| line.strip_prefix(sign)).collect();
                    if own.is_empty() { "(no such line)".to_owned() } else { clip(&own.join("; "), MAX_VALUE) }
                })
            }
            _ => [value(&self.declared), value(&self.found)],
        }
    }

    /// `quote` is given what people or servers have written.
    fn fate(&self, quote: fn(&str) -> String) -> String {
        let Some(Ending { at, corrected, how }) = self.ended else {
            return self
                .held
                .as_ref()
                .map_or("not corrected yet".into(), |why| format!("not corrected: {}", quote(why)));
        };
        let words = match how {
            _ if corrected => "corrected",
            Some(How::Undone) => "undone",
            Some(How::TakenIntoGit) => "taken into Git",
            Some(How::Superseded) => "superseded in Git",
            None => "ended",
        };
        let by = self.ended_by.as_ref().map(|user| format!(" by {}", quote(user))).unwrap_or_default();
        format!("{words}{by} at {}", time(at))
    }

    pub(super) fn sentence(&self) -> String {
        let began = self.since.filter(|since| self.ended.is_some_and(|ending| !ending.corrected || ending.at > *since));
        let began = began.map(|since| format!("first seen at {}, ", time(since))).unwrap_or_default();
        format!("{} {}; {began}{}", self.resource, self.change(), self.fate(str::to_owned))
    }
}

/// `was_there` says whether an object that has to be created, and that no register knows, was deleted by hand.
pub(super) fn found_in(resources: &[ResourceReport], was_there: impl Fn(&str) -> bool) -> Vec<Drift> {
    let mut found = Vec::new();
    for resource in resources {
        if resource.was_deleted() || resource.action == Action::Create && was_there(&resource.id) {
            found.push(Drift::of(resource, None));
            continue;
        }
        let drifted = resource.changes.iter().filter(|change| change.cause == Cause::Drift);
        found.extend(drifted.map(|change| Drift::of(resource, Some(change))));
    }
    found
}

fn standing(status: Option<&Status>) -> impl Iterator<Item = &Drift> {
    status.into_iter().flat_map(|status| &status.drift).filter(|drift| drift.ended.is_none())
}

/// The drift that has ended, and then what stands, after the pass that `status` tells of.
pub fn follow(previous: Option<&Status>, status: &Status, evidence: &dyn Evidence) -> Vec<Drift> {
    let now = status.updated_at;
    let known: HashMap<_, _> = standing(previous).map(|drift| (drift.field(), drift)).collect();
    let unchanged = previous.iter().filter(|previous| previous.revision == status.revision);
    let in_sync = unchanged.flat_map(|previous| &previous.report.resources).filter(|was| was.state == State::InSync);
    let in_sync: HashSet<&str> = in_sync.map(|resource| resource.id.as_str()).collect();
    let was_there = |id: &str| in_sync.contains(id) || known.contains_key(&(id, WHOLE));
    let dated = |drift: Drift| {
        let known = known.get(&drift.field());
        let by = match known.filter(|known| known.found == drift.found) {
            Some(same) => same.by.clone(),
            None => evidence.who(&drift.resource, drift.key(), drift.found.as_ref()),
        };
        Drift { since: known.map_or(Some(now), |known| known.since), by, ..drift }
    };

    let mut stands: Vec<_> = found_in(&status.report.resources, was_there).into_iter().map(dated).collect();
    let corrected = status.last_applied.iter().flat_map(|applied| found_in(&applied.resources, was_there)).map(dated);
    let mut ended: Vec<_> =
        previous.iter().flat_map(|previous| &previous.drift).filter(|drift| drift.ended.is_some()).cloned().collect();
    let correction = Ending { at: now, corrected: true, how: None };
    let earlier = ended.len();
    ended.extend(
        corrected.filter(|drift| stands.iter().all(|other| other.field() != drift.field())).map(|drift| Drift {
            ended: Some(correction),
            held: None,
            ..drift
        }),
    );

    let seen: HashSet<_> = stands.iter().chain(&ended[earlier..]).map(Drift::field).collect();
    let vanished: Vec<_> = standing(previous).filter(|drift| !seen.contains(&drift.field())).cloned().collect();
    let unknown = status.report.resources.iter().filter(|resource| resource.state == State::Unknown);
    let unknown: HashSet<_> = unknown.chain(&status.last_seen).map(|resource| &resource.id).collect();
    let missing = missing(Some(status));
    for drift in vanished {
        // Unseen is not gone, and a missing guest may be restored with its drift.
        if missing.contains_key(drift.resource.as_str()) {
            stands.push(Drift { held: Some("it is missing".into()), ..drift });
        } else if unknown.contains(&drift.resource) || status.revision.is_none() {
            stands.push(drift);
        } else {
            let is_same_revision = previous.is_some_and(|previous| previous.revision == status.revision);
            ended.push(drift.ended_by_others(status, is_same_revision, evidence));
        }
    }
    ended.drain(..ended.len().saturating_sub(MAX_ENDED).min(earlier));
    [ended, stands].concat()
}

fn missing(status: Option<&Status>) -> HashMap<&str, &ResourceReport> {
    let resources = status.into_iter().flat_map(|status| status.report.resources.iter().chain(&status.last_seen));
    resources.filter(|found| found.state == State::Missing).map(|found| (found.id.as_str(), found)).collect()
}

/// Fills `destroyed_by`, which is found out once and then kept.
pub fn name_losses(previous: Option<&Status>, status: &mut Status, evidence: &dyn Evidence) {
    let known = missing(previous);
    for lost in status.report.resources.iter_mut().filter(|found| found.state == State::Missing) {
        let earlier = known.get(lost.id.as_str()).and_then(|earlier| earlier.destroyed_by.clone());
        lost.destroyed_by = earlier.or_else(|| evidence.who(&lost.id, None, None).map(Box::new));
    }
}

/// The resources that have just gone missing, or whose drift has just begun or ended.
pub fn newly_changed(previous: Option<&Status>, status: &Status) -> Vec<String> {
    let drifted = super::news::fresh_drift(previous, status).into_iter().map(|drift| drift.resource.as_str());
    let known = missing(previous);
    let lost = missing(Some(status)).into_keys().filter(|id| !known.contains_key(id));
    drifted.chain(lost).map(String::from).collect()
}

/// What stands first, then the latest that has ended.
pub fn table(drift: &[Drift]) -> String {
    let mut table =
        String::from("| resource | field | in Git | found | since | outcome |\n|---|---|---|---|---|---|\n");
    let (ended, standing): (Vec<_>, Vec<_>) = drift.iter().partition(|drift| drift.ended.is_some());
    for drift in standing.into_iter().chain(ended.into_iter().rev()).take(MAX_ROWS) {
        let [declared, found] = drift.sides();
        let cells = [&drift.resource, &drift.key, &declared, &found].map(|text| markdown::code(text));
        let by = drift.by.as_ref().map(|by| format!(", by {}", markdown::code(&by.user))).unwrap_or_default();
        let since = drift.by.as_ref().map(|by| by.at).or(drift.since).map_or("unknown".into(), time);
        let _ = writeln!(table, "| {} | {since}{by} | {} |", cells.join(" | "), drift.fate(markdown::code));
    }
    if drift.len() > MAX_ROWS {
        let _ = writeln!(table, "\nThe JSON form has all {}.", drift.len());
    }
    table
}

/// The result of `trueup drift`, and the content of a digest.
#[derive(Serialize)]
pub struct DriftReport {
    version: u32,
    project: String,
    pub state: Verdict,
    pub summary: String,
    drift: Vec<Drift>,
    missing: Vec<ResourceReport>,
    /// In whatever state they are. A restore alone is no difference.
    restored: Vec<ResourceReport>,
    orphans: Vec<ResourceReport>,
    held: Vec<ResourceReport>,
    unobserved: Vec<ResourceReport>,
    /// An edit that wipes a mark shows only here.
    conflicts: Vec<ResourceReport>,
    outages: Vec<Outage>,
}

impl DriftReport {
    /// From a fresh plan. The daemon's last status adds the dates, and what it has corrected.
    pub fn of_plan(report: &Report, status: Option<&Status>) -> Self {
        let known: HashMap<_, _> = standing(status).map(|drift| (drift.field(), drift)).collect();
        let found = found_in(&report.resources, |id| known.contains_key(&(id, WHOLE)));
        let dated = found.into_iter().map(|drift| {
            let Some(known) = known.get(&drift.field()) else { return drift };
            Drift { since: known.since, by: known.by.clone().filter(|_| known.found == drift.found), ..drift }
        });
        let ended = status.iter().flat_map(|status| &status.drift).filter(|drift| drift.ended.is_some()).cloned();
        Self::new(report, ended.chain(dated).collect())
    }

    pub fn new(report: &Report, drift: Vec<Drift>) -> Self {
        let in_state =
            |state| report.resources.iter().filter(|found| found.state == state).cloned().collect::<Vec<_>>();
        let [missing, orphans, held, unobserved, conflicts] =
            [State::Missing, State::Orphaned, State::Held, State::Unknown, State::Conflict].map(in_state);
        let restored: Vec<_> = report.resources.iter().filter(|found| found.restored.is_some()).cloned().collect();
        let standing = drift.iter().filter(|drift| drift.ended.is_none()).count();
        let corrected = drift.iter().filter(|drift| drift.ended.is_some_and(|ending| ending.corrected)).count();
        let outages = report.outages.clone();
        let further = [
            (missing.len(), "missing"),
            (restored.len(), "restored"),
            (corrected, "corrected earlier"),
            (orphans.len(), "orphaned"),
            (held.len(), "held"),
            (unobserved.len(), "not observed"),
            (conflicts.len(), "in conflict"),
        ];
        let further =
            further.into_iter().filter(|(number, _)| *number > 0).map(|(number, words)| format!("{number} {words}"));
        let down = (!outages.is_empty()).then(|| format!("{} out of reach", count(outages.len(), "provider")));
        let state = match (
            unobserved.len() + conflicts.len() + outages.len(),
            standing + missing.len() + orphans.len() + held.len(),
        ) {
            (0, 0) => Verdict::InSync,
            (0, _) => Verdict::Differs,
            _ => Verdict::Error,
        };
        let first = if standing > 0 {
            format!("{} changed outside Git", count(standing, "field"))
        } else if state == Verdict::Error {
            "No drift among the resources that could be read".into()
        } else if missing.is_empty() {
            "No drift".into()
        } else {
            "No drift among the resources that exist".into()
        };
        let summary = std::iter::once(first).chain(further).chain(down).collect::<Vec<_>>().join(", ") + ".";
        let project = report.project.clone();
        Self {
            version: FORMAT_VERSION,
            project,
            state,
            summary,
            drift,
            missing,
            restored,
            orphans,
            held,
            unobserved,
            conflicts,
            outages,
        }
    }

    /// What is missing, restored, orphaned or held, and what could not be observed. Drift is not repeated.
    fn other_lines(&self) -> Vec<Line> {
        let held = self.held.iter().filter(|resource| resource.on_hold || !resource.only_drifted());
        let mut resources: Vec<_> = self
            .missing
            .iter()
            .chain(&self.orphans)
            .chain(held)
            .chain(&self.unobserved)
            .chain(&self.conflicts)
            .cloned()
            .collect();
        let listed: HashSet<_> = resources.iter().map(|resource| resource.id.clone()).collect();
        resources.extend(self.restored.iter().filter(|resource| !listed.contains(&resource.id)).cloned());
        for resource in &mut resources {
            if resource.only_drifted() {
                resource.notes = Vec::new();
                resource.disruption = Disruption::None;
            }
            resource.changes.retain(|change| change.cause != Cause::Drift);
        }
        text::plan_lines(&Report { resources, outages: self.outages.clone(), ..Report::of_nothing(&self.project) })
    }

    pub fn lines(&self) -> Vec<Line> {
        let mut lines = Vec::new();
        for same in self.drift.chunk_by(|one, next| one.resource == next.resource && one.ended == next.ended) {
            let (tone, sign) = if same[0].ended.is_some() { (Tone::Quiet, '=') } else { (Tone::Changed, '~') };
            lines.push(Line::new(tone, format!("{sign} {}", same[0].resource)));
            for drift in same {
                let since = drift.since.map(|since| format!("since {}; ", time(since))).unwrap_or_default();
                lines.push(Line::new(Tone::Plain, format!("    {}", drift.change())));
                lines.push(Line::new(Tone::Quiet, format!("        {since}{}", drift.fate(str::to_owned))));
            }
        }
        [lines, self.other_lines()].concat()
    }

    pub fn markdown(&self) -> String {
        let table = if self.drift.is_empty() { String::new() } else { format!("\n{}", table(&self.drift)) };
        format!("**{}**\n{table}{}", self.summary, markdown::diff(&self.other_lines()))
    }
}
