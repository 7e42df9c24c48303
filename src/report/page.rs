//! A status as the page takes it, with diffs already drawn as `plan` draws them. `daemon/page/types.d.ts` is its twin.

use super::activity::Activity;
use super::status::Status;
use super::text::{self, Line, Tone};
use super::{ResourceReport, applied_summary};
use crate::base::document::Faults;
use crate::base::faults;
use crate::base::words::count;
use crate::plan::{Action, State};
use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::{Value, json};

/// For one diff. `trueup status` has the rest.
const MAX_LINES: usize = 400;

/// Small enough to be asked for every few seconds.
#[derive(Serialize)]
pub struct Pulse {
    #[serde(flatten)]
    pub activity: Activity,
    /// The findings are worth fetching when this has changed.
    pub edition: u64,
    pub now: DateTime<Utc>,
}

#[derive(Serialize)]
struct Resource {
    /// Without its changes.
    #[serde(flatten)]
    report: ResourceReport,
    tags: String,
    remarks: Vec<String>,
    diff: Vec<Line>,
}

impl Resource {
    fn new(report: &ResourceReport) -> Self {
        let has_tags = report.state != State::InSync || report.restored.is_some();
        Self {
            tags: if has_tags { text::heading(report).margin } else { String::new() },
            remarks: text::remarks(report).collect(),
            diff: clipped(text::change_lines(report)),
            report: ResourceReport { changes: Vec::new(), ..report.clone() },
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

/// What was created is only named, or a few new guests would crowd out the rest.
fn applied_lines(applied: &[ResourceReport]) -> Vec<Line> {
    let lines = |done: &ResourceReport| match done.action {
        Action::Create => vec![text::heading(done)],
        _ => text::resource_lines(std::iter::once(done)),
    };
    clipped(applied.iter().flat_map(lines).collect())
}

pub fn findings(status: &Status) -> Value {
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
        "resources": report.resources.iter().map(Resource::new).collect::<Vec<_>>(),
        "rollouts": report.rollouts,
        "drift": status.drift,
        "applied": status.last_applied.as_ref().map(|applied| json!({
            "time": applied.time,
            "revision": applied.revision,
            "summary": applied_summary(&applied.resources),
            "lines": applied_lines(&applied.resources),
        })),
    })
}
