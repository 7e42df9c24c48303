//! A plan for people: only what changes, why, and what it costs.

use super::hint::{Hint, Hints};
use super::model::ChangeReport;
use super::{Report, ResourceReport, diff};
use crate::base::document::Problem;
use crate::base::words::printable;
use crate::plan::rollout::NodePhase;
use crate::plan::{Action, Cause, Disruption, State};
use anstyle::{AnsiColor, Style};
use serde::Serialize;
use std::collections::HashMap;
use std::fmt::Write;

const MARGIN_COLUMN: usize = 56;
/// More resources than this with one problem have it said once.
const REPEATS_SHOWN: usize = 3;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Tone {
    Plain,
    Quiet,
    Added,
    Removed,
    Changed,
    Trouble,
    /// A line to paste into a shell, which is never cut short.
    Command,
}

#[derive(Clone, Serialize)]
pub struct Line {
    pub tone: Tone,
    pub text: String,
    pub(super) margin: String,
}

impl Line {
    pub fn new(tone: Tone, text: impl AsRef<str>) -> Self {
        let mut text = printable(text.as_ref());
        text.truncate(text.trim_end().len());
        Self { tone, text, margin: String::new() }
    }

    pub(super) fn with_margin(self, margin: &str) -> Self {
        Self { margin: printable(margin), ..self }
    }

    /// The margin, after the spaces that line it up.
    pub fn padded_margin(&self) -> String {
        let spaces = || MARGIN_COLUMN.saturating_sub(self.text.chars().count()).max(2);
        if self.margin.is_empty() { String::new() } else { " ".repeat(spaces()) + &self.margin }
    }
}

/// With colours, which the output stream strips where they are not wanted.
pub fn styled(lines: &[Line]) -> String {
    let mut text = String::new();
    for line in lines {
        let style = match line.tone {
            Tone::Plain | Tone::Command => Style::new(),
            Tone::Quiet => Style::new().dimmed(),
            Tone::Added => AnsiColor::Green.on_default(),
            Tone::Removed => AnsiColor::Red.on_default(),
            Tone::Changed => AnsiColor::Yellow.on_default(),
            Tone::Trouble => AnsiColor::Magenta.on_default(),
        };
        let margin = if line.text.starts_with(' ') { Style::new().dimmed() } else { Style::new().bold() };
        for (style, part) in [(style, &line.text), (margin, &line.padded_margin())] {
            if style.is_plain() || part.is_empty() {
                text += part;
            } else {
                let _ = write!(text, "{style}{part}{style:#}");
            }
        }
        text.push('\n');
    }
    text
}

pub fn plan(report: &Report) -> String {
    with_summary(&plan_lines(report), &report.summary)
}

pub fn with_summary(lines: &[Line], summary: &str) -> String {
    styled(lines) + if lines.is_empty() { "" } else { "\n" } + summary + "\n"
}

pub fn plan_lines(report: &Report) -> Vec<Line> {
    let outages = report.outages.iter().flat_map(|outage| {
        [
            Line::new(Tone::Trouble, format!("? provider {}", outage.provider)).with_margin("out of reach"),
            Line::new(Tone::Plain, format!("    {}", outage.message)),
        ]
    });
    let is_down = |resource: &&ResourceReport| {
        resource.state == State::Unknown && report.outages.iter().any(|outage| outage.provider == resource.provider)
    };
    let is_news = |resource: &&ResourceReport| resource.state != State::InSync || resource.restored.is_some();
    let shown = report.resources.iter().filter(|resource| is_news(resource) && !is_down(resource));
    outages.chain(resource_lines(shown)).chain(super::rollout::lines(report)).collect()
}

pub fn resource_lines<'a>(resources: impl Iterator<Item = &'a ResourceReport> + Clone) -> Vec<Line> {
    let mut sharing: HashMap<&Problem, usize> = HashMap::new();
    let grouped = resources.clone().filter(|resource| resource.state != State::Orphaned);
    for problem in grouped.filter_map(|resource| resource.problem.as_ref()) {
        *sharing.entry(problem).or_default() += 1;
    }
    sharing.retain(|_, number| *number > REPEATS_SHOWN);
    let mut hints = Hints::default();
    let mut lines = Vec::new();
    for resource in resources {
        lines.push(heading(resource));
        lines.extend(change_lines(resource));
        if let Some(problem) = &resource.problem {
            // The first of many says it for all, and leaves a count of zero for the others.
            let number = sharing.get_mut(problem).map_or(1, std::mem::take);
            if number > 0 {
                lines.extend(problem_lines(resource, problem, number - 1, &mut hints));
            }
        }
        lines.extend(remarks(resource).map(|remark| Line::new(Tone::Plain, format!("    {remark}"))));
    }
    lines
}

/// `others` is how many more resources have the same problem and do not repeat it.
fn problem_lines<'a>(
    resource: &'a ResourceReport,
    problem: &'a Problem,
    others: usize,
    hints: &mut Hints<'a>,
) -> Vec<Line> {
    let mut lines = Vec::new();
    // An orphan's heading has the message.
    if resource.state != State::Orphaned {
        let shared = if others > 0 { format!(" (the same goes for {others} more)") } else { String::new() };
        lines.push(Line::new(Tone::Plain, format!("    {}{shared}", problem.message)));
    }
    if let Some(hint) = Hint::of(problem) {
        lines.extend(hints.lines(hint, &resource.id));
    }
    lines
}

/// Why changes are held, where the problem does not say so already, and the notes.
pub(super) fn remarks(resource: &ResourceReport) -> impl Iterator<Item = String> {
    let mut held: Vec<String> = resource.changes.iter().filter_map(|change| change.held.clone()).collect();
    held.retain(|why| resource.problem.as_ref().is_none_or(|problem| problem.message != *why));
    held.dedup();
    let restored = resource.restored.iter().map(|restore| restore.message.clone());
    let backup =
        resource.backup.iter().flat_map(|backup| [format!("its backup is {}", backup.name), backup.restore.clone()]);
    held.into_iter()
        .chain(resource.destruction().map(|deed| format!("it was {deed}")))
        .chain(restored)
        .chain(resource.notes.iter().cloned())
        .chain(backup)
}

fn disruption_word(disruption: Disruption) -> Option<&'static str> {
    match disruption {
        Disruption::None => None,
        Disruption::Migrate => Some("migrate"),
        Disruption::Restart => Some("restart"),
        Disruption::Stop => Some("stop"),
        Disruption::Destroy => Some("destroy"),
    }
}

pub(super) fn heading(resource: &ResourceReport) -> Line {
    let (sign, tone) = match (resource.state, resource.action) {
        (State::Orphaned | State::Missing | State::Conflict | State::Failed, _) => ('!', Tone::Trouble),
        (State::InSync, _) if resource.restored.is_some() => ('=', Tone::Quiet),
        (State::Unknown, _) | (State::Waiting, Action::None) => ('?', Tone::Trouble),
        (_, Action::Create) => ('+', Tone::Added),
        (_, Action::Delete | Action::Destroy) => ('-', Tone::Removed),
        _ => ('~', Tone::Changed),
    };
    let location = resource.location.as_ref().map(|location| format!("  ({location})")).unwrap_or_default();
    if resource.state == State::Orphaned
        && let Some(problem) = &resource.problem
    {
        return Line::new(tone, format!("{sign} {}  {}", resource.id, problem.message));
    }
    let action = match resource.action {
        Action::Create if resource.is_half_made() => Some("finish setting up"),
        Action::Adopt => Some("adopt"),
        Action::Rename => Some("rename"),
        Action::Rebuild => Some("rebuild"),
        Action::Release => Some("release"),
        _ => None,
    };
    let state = match resource.state {
        State::Held if resource.on_hold => Some("on hold"),
        State::Held => Some("held"),
        State::Waiting => Some("waiting"),
        State::Missing => Some("missing"),
        State::Conflict => Some("conflict"),
        State::Unknown => Some("unknown"),
        State::Failed => Some("failed"),
        _ if resource.node.as_ref().and_then(|node| node.phase).is_some_and(|phase| phase != NodePhase::Queued) => {
            Some("in its turn")
        }
        _ => None,
    };
    let cost = if resource.action == Action::Rebuild { None } else { disruption_word(resource.disruption) };
    let restored = resource.restored.as_ref().map(|_| "restored");
    let tags: Vec<_> =
        [restored, action, resource.has_drift().then_some("drift"), cost, state].into_iter().flatten().collect();
    Line::new(tone, format!("{sign} {}{location}", resource.id)).with_margin(&tags.join(", "))
}

pub(super) fn change_lines(resource: &ResourceReport) -> Vec<Line> {
    let is_new = resource.action == Action::Create;
    let has_settings = |device: &ChangeReport| {
        resource
            .changes
            .iter()
            .any(|change| change.key.strip_prefix(&device.key).is_some_and(|rest| rest.starts_with('.')))
    };
    let shown: Vec<_> = resource.changes.iter().filter(|change| !(is_new && has_settings(change))).collect();
    let width = shown.iter().filter(|change| change.key != "values").map(|change| change.key.len()).max().unwrap_or(0);
    let mut lines = Vec::new();
    for change in &shown {
        let (inline, below) = diff::describe(change, is_new);
        let is_mixed = shown.iter().any(|other| (other.cause, other.disruption) != (change.cause, change.disruption));
        let mut margin = Vec::new();
        if !is_new && let Some(place) = &change.at {
            margin.push(format!("{}:{}", place.file, place.line));
        }
        if is_mixed {
            if change.cause == Cause::Drift {
                margin.push("drift".to_owned());
            }
            if let Some(word) = disruption_word(change.disruption) {
                margin.push(word.to_owned());
            }
        }
        // A record's values need no label.
        if change.key != "values" {
            lines.push(
                Line::new(Tone::Plain, format!("    {:width$}  {inline}", change.key)).with_margin(&margin.join(", ")),
            );
        }
        lines.extend(below);
    }
    lines
}
