//! A status as the page takes it, with diffs already drawn as `plan` draws them. `daemon/page/types.d.ts` is its twin.

use super::activity::Activity;
use super::history::{Entry, applied_lines};
use super::status::Status;
use super::text::{self, Line, Tone};
use super::{ResourceReport, applied_summary};
use crate::base::document::{Faults, Place};
use crate::base::faults;
use crate::base::words::count;
use crate::manifest::Loaded;
use crate::plan::State;
use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashMap};

/// For one diff. `trueup status` has the rest.
const MAX_LINES: usize = 400;

/// Small enough to be asked for every few seconds.
#[derive(Serialize)]
pub struct Pulse {
    #[serde(flatten)]
    pub activity: Activity,
    /// The findings are worth fetching when this has changed.
    pub edition: u64,
    /// Likewise for the history.
    pub history: Option<String>,
    /// Since when each provider has left a request unanswered.
    pub unanswered: BTreeMap<String, DateTime<Utc>>,
    pub now: DateTime<Utc>,
}

/// Where each resource is declared. A status leaves that out, so that moving a manifest makes no commit.
pub type Places = HashMap<String, Place>;

pub fn places(loaded: &Loaded) -> Places {
    let resources = loaded.desired.resources().iter();
    resources.filter_map(|resource| Some((resource.id.text(), loaded.sources.place(resource.origin?)))).collect()
}

#[derive(Serialize)]
struct Resource {
    /// Without its changes.
    #[serde(flatten)]
    report: ResourceReport,
    stopped: bool,
    tags: String,
    remarks: Vec<String>,
    diff: Vec<Line>,
}

impl Resource {
    fn new(report: &ResourceReport, places: &Places) -> Self {
        let has_tags = report.state != State::InSync || report.restored.is_some();
        Self {
            stopped: report.is_stopped(),
            tags: if has_tags { text::heading(report).margin } else { String::new() },
            remarks: text::remarks(report).collect(),
            diff: clipped(text::change_lines(report)),
            report: ResourceReport {
                changes: Vec::new(),
                at: report.at.as_ref().or(places.get(&report.id)).cloned(),
                ..report.clone()
            },
        }
    }
}

fn clipped(mut lines: Vec<Line>) -> Vec<Line> {
    let rest = lines.len().saturating_sub(MAX_LINES);
    lines.truncate(MAX_LINES);
    if rest > 0 {
        lines.push(Line::new(Tone::Quiet, format!("    ... and {}", count(rest, "more line"))));
    }
    lines
}

fn listing(found: &Faults) -> Value {
    json!({"tally": faults::tally(found), "text": faults::plain(found).trim_end()})
}

pub fn history(entries: &[Entry]) -> Value {
    let show = |entry: &Entry| {
        json!({
            "time": entry.time,
            "cause": entry.cause(),
            "title": entry.title(),
            "effect": entry.effect(),
            "lines": clipped(entry.details()),
        })
    };
    entries.iter().map(show).collect()
}

pub fn findings(status: &Status, places: &Places) -> Value {
    let report = &status.report;
    json!({
        "project": report.project,
        "state": report.state,
        "headline": status.headline(),
        "summary": report.summary,
        "revision": status.revision,
        "sourceError": status.source_error,
        "refused": status.refused.as_ref().map(|refused| json!({
            "revision": refused.revision,
            "faults": listing(&refused.faults),
        })),
        "warnings": (!report.warnings.0.is_empty()).then(|| listing(&report.warnings)),
        "outages": report.outages,
        "suspended": report.suspended,
        "offlineHosts": report.offline_hosts,
        "deadHosts": report.dead_hosts().collect::<Vec<_>>(),
        "resources": report.resources.iter().map(|found| Resource::new(found, places)).collect::<Vec<_>>(),
        "rollouts": report.rollouts,
        "drift": status.drift,
        "applied": status.last_applied.as_ref().map(|applied| json!({
            "time": applied.time,
            "revision": applied.revision,
            "summary": applied_summary(&applied.resources),
            "lines": clipped(applied_lines(&applied.resources)),
        })),
    })
}
