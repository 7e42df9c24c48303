//! What is worth telling someone: changes of state from one pass to the next, and the digest.

use super::drift::{self, Drift, DriftReport};
use super::hint::Hint;
use super::status::Status;
use super::{FORMAT_VERSION, ResourceReport, Verdict, applied_summary, clip};
use crate::base::words::{printable, short, some_of};
use crate::config::Topic;
use crate::plan::{Restore, State};
use chrono::{DateTime, Utc};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::{HashMap, HashSet};

/// ntfy turns more than 4096 bytes into an attachment, and Slack folds about as much.
const MAX_BODY_BYTES: usize = 3500;
/// Discord takes Slack's format, and drops a message that is longer.
const MAX_CHAT_CHARACTERS: usize = 2000;
/// For the fences, and the line that counts what was left out.
const CHAT_FRAME: usize = 50;
const MAX_TEXT: usize = 500;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    #[serde(rename = "type")]
    pub topic: Topic,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) resource: Option<String>,
    pub(super) text: String,
}

impl Event {
    fn new(topic: Topic, resource: Option<&String>, text: &str) -> Self {
        Self { topic, resource: resource.cloned(), text: printable(&clip(text, MAX_TEXT)) }
    }
}

/// What lasts, by what it is and what it is about, each with the words for its end. Its wording may change meanwhile.
fn conditions(status: &Status) -> IndexMap<(Topic, String), (Event, String)> {
    let mut all = IndexMap::new();
    let mut add = |topic, about: String, resource, text: String, end: String| {
        all.insert((topic, about), (Event::new(topic, resource, &text), end));
    };
    if let Some(refused) = &status.refused {
        let revision = short(&refused.revision);
        let text = format!("Refused {revision}: {}", crate::base::faults::first(&refused.faults));
        add(
            Topic::Refused,
            revision.into(),
            None,
            text,
            format!("The branch no longer ends at the refused revision {revision}"),
        );
    }
    if let Some(error) = &status.source_error {
        add(Topic::Outage, String::new(), None, format!("Git: {error}"), "Git is in reach again".into());
    }
    for outage in &status.report.outages {
        let name = format!("Provider {}", outage.provider);
        let text = format!("{name} is out of reach: {}", outage.message);
        let end = format!("{name} is in reach again");
        add(Topic::Outage, name, None, text, end);
    }
    // An outage speaks for all that it hides.
    let is_told = |resource: &&ResourceReport| {
        resource.state != State::Unknown
            || status.report.outages.iter().all(|outage| outage.provider != resource.provider)
    };
    for resource @ ResourceReport { id, .. } in status.report.resources.iter().filter(is_told).chain(&status.last_seen)
    {
        let (topic, words) = match resource.state {
            State::Failed => (Topic::Failed, "failing"),
            State::Conflict => (Topic::Failed, "in conflict"),
            State::Unknown => (Topic::Outage, "unknown"),
            State::Orphaned => (Topic::Orphaned, "orphaned"),
            State::Missing => (Topic::Missing, "missing"),
            State::Held if resource.on_hold => (Topic::Held, "on hold"),
            State::Held if !resource.only_drifted() => (Topic::Held, "held"),
            _ => continue,
        };
        let repeats_state = topic == Topic::Orphaned || topic == Topic::Held && resource.on_hold;
        let why = resource.problem.as_ref().map(|problem| match Hint::of(problem) {
            Some(hint) if repeats_state => hint.in_brief(),
            Some(hint) => format!("{}; {}", problem.message, hint.in_brief()),
            None => problem.message.clone(),
        });
        let deed = resource.destruction().map(|deed| format!(" ({deed})")).unwrap_or_default();
        let text = format!("{id} is {words}{deed}: {}", why.unwrap_or_default());
        add(topic, format!("{id} {words}"), Some(id), text, format!("{id} is no longer {words}"));
    }
    all
}

/// Both are the statuses of single passes, without what an earlier one applied.
pub fn events(previous: Option<&Status>, status: &Status) -> Vec<Event> {
    let mut events = Vec::new();
    let applied = status.last_applied.iter().flat_map(|applied| &applied.resources);
    let from_git: Vec<_> = applied.filter(|resource| !resource.only_drifted()).cloned().collect();
    if !from_git.is_empty()
        && let Some(revision) = status.revision.as_deref()
    {
        events.push(Event::new(
            Topic::Applied,
            None,
            &format!("Applied {}: {}", short(revision), applied_summary(&from_git)),
        ));
    }

    // Something that undoes each correction at once is reported the first time only.
    let corrected_last = previous.and_then(|previous| previous.last_applied.as_ref());
    let had_drifted = |id: &str| previous.iter().flat_map(|previous| &previous.drift).any(|drift| drift.resource == id);
    let corrected_last =
        corrected_last.map(|applied| drift::found_in(&applied.resources, had_drifted)).unwrap_or_default();
    let recurs =
        |drift: &Drift| corrected_last.iter().any(|last| (last.field(), &last.found) == (drift.field(), &drift.found));
    for drift in fresh_drift(previous, status) {
        let topic = match drift.ended {
            None => Topic::Drift,
            Some(ending) if !ending.corrected => Topic::Resolved,
            Some(_) if recurs(drift) => continue,
            Some(_) => Topic::Corrected,
        };
        events.push(Event::new(topic, Some(&drift.resource), &drift.sentence()));
    }
    for resource in status.last_applied.iter().flat_map(|applied| &applied.resources) {
        if let Some(backup) = &resource.backup {
            let text = format!("{} was backed up first, as {}", resource.id, backup.name);
            events.push(Event::new(Topic::Applied, Some(&resource.id), &text));
        }
    }
    // A host that could not be seen is no news when it comes back.
    let earlier =
        previous.filter(|previous| previous.report.outages.is_empty()).map(|previous| &previous.report.maintenance);
    for host in status.report.maintenance.iter().filter(|host| host.empty) {
        if earlier.is_some_and(|earlier| !earlier.iter().any(|was| was.host == host.host && was.empty)) {
            let others = some_of(&host.others, 10);
            let others = if others.is_empty() { others } else { format!(", except for other people's: {others}") };
            events.push(Event::new(
                Topic::Applied,
                None,
                &format!("The host {} has no guests left{others}", host.host),
            ));
        }
    }
    events.extend(changed_conditions(previous, status));
    events
}

pub(super) fn fresh_drift<'a>(previous: Option<&Status>, status: &'a Status) -> Vec<&'a Drift> {
    let identity = |drift: &Drift| json!([drift.field(), drift.found, drift.ended]).to_string();
    let known: HashSet<_> = previous.iter().flat_map(|previous| &previous.drift).map(identity).collect();
    status.drift.iter().filter(|drift| !known.contains(&identity(drift))).collect()
}

pub(super) fn changed_conditions(previous: Option<&Status>, status: &Status) -> Vec<Event> {
    let before = previous.map(conditions).unwrap_or_default();
    let now = conditions(status);
    let unknown = status.report.resources.iter().filter(|resource| resource.state == State::Unknown);
    let unknown: HashSet<_> = unknown.map(|resource| &resource.id).collect();
    let begun = now.iter().filter(|(key, _)| !before.contains_key(*key)).map(|(_, (event, _))| event.clone());
    let has_ended = |event: &Event| match &event.resource {
        Some(id) => !unknown.contains(id),
        None => event.topic != Topic::Refused || status.refused.is_none(),
    };
    let ended = before.iter().filter(|(key, (event, _))| !now.contains_key(*key) && has_ended(event));
    let ended = ended.map(|(_, (event, end))| Event::new(Topic::Resolved, event.resource.as_ref(), end));
    begun.chain(ended).chain(fresh_restores(previous, status)).collect()
}

fn restores(resources: &[ResourceReport]) -> impl Iterator<Item = (&String, &Restore)> {
    resources.iter().filter_map(|resource| Some((&resource.id, resource.restored.as_deref()?)))
}

/// A restore stays in the reports for a while. It is told when it appears, and its fading is no news.
fn fresh_restores(previous: Option<&Status>, status: &Status) -> Vec<Event> {
    let earlier = previous.iter().flat_map(|was| restores(&was.last_seen).chain(restores(&was.report.resources)));
    let told: HashMap<_, _> = earlier.map(|(id, restore)| (id, restore.noticed)).collect();
    let mut events = Vec::new();
    for (id, restore) in restores(&status.report.resources) {
        let is_fresh = match (told.get(id), restore.noticed) {
            (None, _) => true,
            (Some(Some(before)), Some(now)) => now > *before,
            // It gets its time once the register has it, and is still the same restore.
            _ => false,
        };
        if is_fresh {
            events.push(Event::new(Topic::Restored, Some(id), &format!("{id}: {}", restore.message)));
        }
    }
    events
}

/// All that stands, and the drift that has ended since the last digest.
pub fn digest(status: &Status, since: DateTime<Utc>) -> Event {
    let recent =
        status.drift.iter().filter(|drift| drift.ended.is_none_or(|ending| ending.at.timestamp() >= since.timestamp()));
    let report = DriftReport::new(&status.report, recent.cloned().collect());
    let is_trouble = |event: &Event| matches!(event.topic, Topic::Refused | Topic::Failed);
    let trouble = conditions(status).into_values().map(|(event, _)| event).filter(is_trouble).map(|event| event.text);
    let source = status.source_error.iter().map(|error| printable(&format!("Git: {error}")));
    let lines = report.lines().into_iter().map(|line| format!("{}{}", line.text, line.padded_margin()));
    let all: Vec<_> = std::iter::once(report.summary.clone()).chain(source).chain(trouble).chain(lines).collect();
    Event { topic: Topic::Digest, resource: None, text: all.join("\n") }
}

/// One notification. As JSON, this is what a receiver of the type `json` gets.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Message {
    version: u32,
    project: String,
    revision: Option<String>,
    state: Verdict,
    time: DateTime<Utc>,
    pub title: String,
    events: Vec<Event>,
}

impl Message {
    pub fn new(status: &Status, events: Vec<Event>) -> Option<Self> {
        let topics: indexmap::IndexSet<_> =
            events.iter().map(|event| format!("{:?}", event.topic).to_lowercase()).collect();
        let project = status.report.project.clone();
        let title = format!("trueup {project}: {}", Vec::from_iter(topics).join(", "));
        let revision = status.revision.clone();
        let state = status.report.state;
        let time = status.updated_at;
        (!events.is_empty()).then_some(Self { version: FORMAT_VERSION, project, revision, state, time, title, events })
    }

    pub fn is_trouble(&self) -> bool {
        self.events
            .iter()
            .any(|event| matches!(event.topic, Topic::Refused | Topic::Failed | Topic::Outage | Topic::Missing))
    }

    pub fn body(&self) -> String {
        let lines: Vec<_> = self.events.iter().flat_map(|event| event.text.lines()).map(String::from).collect();
        super::within(lines, MAX_BODY_BYTES)
    }

    /// In a code block, with what could end it or mention someone taken out.
    pub fn for_slack(&self) -> serde_json::Value {
        let escape =
            |line: &str| line.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('`', "'");
        let lines = self.events.iter().flat_map(|event| event.text.lines()).map(escape).collect();
        let body = super::within(lines, MAX_CHAT_CHARACTERS.saturating_sub(self.title.len() + CHAT_FRAME));
        json!({"text": format!("{}\n```\n{body}\n```", self.title)})
    }
}
