//! What happened, as told by one status after another.

use super::drift::{Drift, time};
use super::status::{Origin, Status, add_applied};
use super::text::{self, Line, Tone};
use super::{FORMAT_VERSION, ResourceReport, applied_summary, markdown, news};
use crate::base::words::{count, short};
use crate::config::Topic;
use crate::plan::Action;
use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Clone)]
pub struct Entry {
    /// When it began.
    pub time: DateTime<Utc>,
    what: Happening,
}

#[derive(Clone)]
enum Happening {
    Commit {
        revision: String,
        origin: Option<Origin>,
        applied: Vec<ResourceReport>,
    },
    /// Drift that began or ended.
    Drift(Vec<Drift>),
    /// Lasting things of one sort that began or ended, such as failures or outages.
    Conditions(Topic, Vec<news::Event>),
}

impl Entry {
    /// The same, as far as it concerns one resource.
    fn about(&self, id: &str) -> Option<Self> {
        let mut entry = self.clone();
        match &mut entry.what {
            Happening::Commit { applied, .. } => applied.retain(|done| done.id.eq_ignore_ascii_case(id)),
            Happening::Drift(all) => all.retain(|drift| drift.resource.eq_ignore_ascii_case(id)),
            Happening::Conditions(_, all) => {
                all.retain(|event| event.resource.iter().any(|own| own.eq_ignore_ascii_case(id)))
            }
        }
        (!entry.ids().is_empty()).then_some(entry)
    }

    fn ids(&self) -> Vec<&str> {
        match &self.what {
            Happening::Commit { applied, .. } => applied.iter().map(|done| done.id.as_str()).collect(),
            Happening::Drift(all) => all.iter().map(|drift| drift.resource.as_str()).collect(),
            Happening::Conditions(_, all) => all.iter().filter_map(|event| event.resource.as_deref()).collect(),
        }
    }

    pub fn cause(&self) -> Value {
        match &self.what {
            Happening::Commit { .. } => json!("commit"),
            Happening::Drift(_) => json!(Topic::Drift),
            Happening::Conditions(topic, _) => json!(topic),
        }
    }

    pub fn title(&self) -> String {
        match &self.what {
            Happening::Commit { revision, origin: Some(origin), .. } => {
                format!("{} {}", short(revision), origin.sentence())
            }
            Happening::Commit { revision, .. } => short(revision).to_owned(),
            Happening::Drift(all) if all.iter().all(|drift| drift.ended.is_some_and(|ending| !ending.corrected)) => {
                format!("Drift ended in {}", count(all.len(), "field"))
            }
            Happening::Drift(all) => format!("{} changed outside Git", count(all.len(), "field")),
            Happening::Conditions(_, all) => match &all[..] {
                [first, others @ ..] if !others.is_empty() => {
                    format!("{}; and {}", first.text, count(others.len(), "other"))
                }
                one => one.iter().map(|event| event.text.as_str()).collect(),
            },
        }
    }

    /// What a commit did, as in `6 changed`.
    pub fn effect(&self) -> Option<String> {
        let Happening::Commit { applied, .. } = &self.what else { return None };
        Some(if applied.is_empty() { "nothing was applied".into() } else { applied_summary(applied) })
    }

    pub fn details(&self) -> Vec<Line> {
        match &self.what {
            Happening::Commit { applied, .. } => applied_lines(applied),
            Happening::Drift(all) => all.iter().map(|drift| Line::new(Tone::Changed, drift.sentence())).collect(),
            Happening::Conditions(_, all) => {
                all.iter().skip(1).map(|event| Line::new(Tone::Plain, &event.text)).collect()
            }
        }
    }

    fn json(&self) -> Value {
        let mut json = json!({"time": self.time, "cause": self.cause(), "text": self.title()});
        json["resources"] = match &self.what {
            Happening::Commit { applied, .. } => json!(applied),
            Happening::Drift(all) => all.iter().map(|drift| json!({"id": drift.resource, "drift": drift})).collect(),
            Happening::Conditions(_, all) => all
                .iter()
                .filter_map(|event| Some(json!({"id": event.resource.as_ref()?, "text": event.text})))
                .collect(),
        };
        if let Happening::Commit { revision, origin, .. } = &self.what {
            json["revision"] = json!(revision);
            json["author"] = json!(origin.as_ref().map(|origin| &origin.author));
            json["subject"] = json!(origin.as_ref().map(|origin| &origin.subject));
            json["pullRequest"] = json!(origin.as_ref().and_then(|origin| origin.pull_request));
        }
        json
    }
}

/// What was created is only named, or a few new guests would crowd out the rest.
pub(super) fn applied_lines(applied: &[ResourceReport]) -> Vec<Line> {
    let lines = |done: &ResourceReport| match done.action {
        Action::Create => vec![text::heading(done)],
        _ => text::resource_lines(std::iter::once(done)),
    };
    applied.iter().flat_map(lines).collect()
}

#[derive(Clone, Default)]
pub struct History {
    /// Oldest first.
    entries: Vec<Entry>,
    last: Option<Status>,
}

impl History {
    /// For a history that leaves out all up to this status.
    pub fn after(status: Option<Status>) -> Self {
        Self { entries: Vec::new(), last: status }
    }

    /// Takes in the next status. `origin_of` is asked about a revision that the status itself does not describe.
    pub fn add(&mut self, status: Status, origin_of: impl Fn(&str) -> Option<Origin>) {
        let (previous, time) = (self.last.take(), status.updated_at);
        let origin = |revision: &str| {
            let described = status.commit.clone().filter(|_| status.revision.as_deref() == Some(revision));
            described.or_else(|| origin_of(revision))
        };
        let applied_before = previous.as_ref().and_then(|previous| previous.last_applied.as_ref());
        if let Some(applied) = status.last_applied.as_ref().filter(|applied| applied_before != Some(applied)) {
            let from_git: Vec<_> = applied.resources.iter().filter(|done| !done.only_drifted()).cloned().collect();
            if !from_git.is_empty() {
                self.add_commit(time, &applied.revision, from_git, origin);
            }
        }
        if let Some(revision) = &status.revision
            && previous.as_ref().is_none_or(|previous| previous.revision != status.revision)
        {
            self.add_commit(time, revision, Vec::new(), origin);
        }
        let drift: Vec<Drift> = news::fresh_drift(previous.as_ref(), &status).into_iter().cloned().collect();
        if !drift.is_empty() {
            self.entries.push(Entry { time, what: Happening::Drift(drift) });
        }
        let conditions = news::changed_conditions(previous.as_ref(), &status);
        for alike in conditions.chunk_by(|one, next| one.topic == next.topic) {
            self.entries.push(Entry { time, what: Happening::Conditions(alike[0].topic, alike.to_vec()) });
        }
        self.last = Some(status);
    }

    fn add_commit(
        &mut self,
        time: DateTime<Utc>,
        revision: &str,
        done: Vec<ResourceReport>,
        origin_of: impl Fn(&str) -> Option<Origin>,
    ) {
        let latest = self.entries.iter_mut().rev().find_map(|entry| match &mut entry.what {
            Happening::Commit { revision, applied, .. } => Some((revision, applied)),
            _ => None,
        });
        if let Some((_, applied)) = latest.filter(|(latest, _)| *latest == revision) {
            return add_applied(applied, done);
        }
        let what = Happening::Commit { revision: revision.to_owned(), origin: origin_of(revision), applied: done };
        self.entries.push(Entry { time, what });
    }

    pub fn keep_latest(&mut self, most: usize) {
        self.entries.drain(..self.entries.len().saturating_sub(most));
    }

    /// Whether the last status lists this resource.
    pub fn knows(&self, id: &str) -> bool {
        self.last.iter().flat_map(|last| &last.report.resources).any(|found| found.id.eq_ignore_ascii_case(id))
    }

    /// Newest first.
    pub fn entries(&self, resource: Option<&str>) -> Vec<Entry> {
        let newest_first = self.entries.iter().rev();
        newest_first.filter_map(|entry| resource.map_or_else(|| Some(entry.clone()), |id| entry.about(id))).collect()
    }
}

/// The result of `trueup history`.
pub struct HistoryReport {
    pub project: String,
    pub entries: Vec<Entry>,
}

impl HistoryReport {
    pub fn lines(&self) -> Vec<Line> {
        let mut lines = Vec::new();
        for entry in &self.entries {
            lines.push(Line::new(Tone::Plain, format!("{}  {}", time(entry.time), entry.title())));
            lines.extend(entry.effect().map(|effect| Line::new(Tone::Quiet, format!("    {effect}"))));
            lines.extend(entry.details().into_iter().map(|line| Line { text: format!("    {}", line.text), ..line }));
        }
        if lines.is_empty() {
            lines.push(Line::new(Tone::Plain, "Nothing happened in that time."));
        }
        lines
    }

    pub fn markdown(&self) -> String {
        markdown::diff(&self.lines())
    }

    pub fn json(&self) -> impl Serialize {
        let entries: Vec<Value> = self.entries.iter().map(Entry::json).collect();
        json!({"version": FORMAT_VERSION, "project": self.project, "entries": entries})
    }
}
