//! What the daemon commits to the status branch.

use super::drift::{self, Drift, time};
use super::{FORMAT_VERSION, Report, ResourceReport, Verdict, applied_summary, clip, markdown, news, text, within};
use crate::base::document::Faults;
use crate::base::words::{count, printable, short, some_of};
use crate::plan::rollout::{Rollout, RolloutState};
use crate::plan::{Action, State};
use chrono::{DateTime, SubsecRound, Utc};
use regex::Regex;
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::sync::LazyLock;

/// The README lists each resource up to this many.
const MAX_LISTED: usize = 500;
const MAX_MESSAGE_BYTES: usize = 20_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    #[serde(flatten)]
    pub report: Report,
    /// The commit that is being enforced.
    pub revision: Option<String>,
    /// Where that revision came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<Origin>,
    /// The head of the branch, if it is not valid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refused: Option<Refused>,
    /// Why the branch could not be fetched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_error: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_applied: Option<Applied>,
    /// What was changed outside Git: the latest that has ended, and then all that stands.
    #[serde(default)]
    pub drift: Vec<Drift>,
    /// What was restored or not in sync when it was last seen, and cannot be seen now.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub last_seen: Vec<ResourceReport>,
    /// When this last changed, not when it was last found to hold.
    pub updated_at: DateTime<Utc>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refused {
    pub revision: String,
    pub faults: Faults,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    pub time: DateTime<Utc>,
    pub revision: String,
    pub resources: Vec<ResourceReport>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    pub author: String,
    pub subject: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<u64>,
}

impl Origin {
    /// As in `Add a node, by Ops, in pull request 12`.
    pub fn sentence(&self) -> String {
        let pull_request = self.pull_request.map(|number| format!(", in pull request {number}")).unwrap_or_default();
        printable(&format!("{}, by {}{pull_request}", self.subject, self.author))
    }
}

/// Adds what a later pass did for the same revision. A resource that both changed is listed once.
pub fn add_applied(all: &mut Vec<ResourceReport>, later: impl IntoIterator<Item = ResourceReport>) {
    let mut positions: HashMap<_, _> = all.iter().enumerate().map(|(at, done)| (done.id.clone(), at)).collect();
    for done in later {
        match positions.get(&done.id).map(|at| &mut all[*at]) {
            Some(earlier) if earlier.action == done.action || done.action == Action::Update => {
                earlier.changes.retain(|change| done.changes.iter().all(|newer| newer.key != change.key));
                earlier.changes.extend(done.changes);
            }
            _ => {
                positions.insert(done.id.clone(), all.len());
                all.push(done);
            }
        }
    }
}

impl Applied {
    /// A commit's effect stays together, however many passes it takes. A correction alone stands alone.
    fn after(&self, previous: &Status) -> Self {
        let Some(earlier) = previous.last_applied.as_ref().filter(|earlier| earlier.revision == self.revision) else {
            return self.clone();
        };
        if earlier.time == self.time {
            return earlier.clone();
        } else if previous.report.rollouts.is_empty() && self.resources.iter().all(ResourceReport::only_drifted) {
            return self.clone();
        }
        let mut resources = earlier.resources.iter().filter(|done| !done.only_drifted()).cloned().collect();
        add_applied(&mut resources, self.resources.iter().cloned());
        Self { resources, revision: self.revision.clone(), time: self.time }
    }
}

/// A commit message has no fences, and forges act on `@name` and `#1` in it.
fn unlinked(line: &str) -> String {
    static LINK: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"((?:^|\W)@)(\w)|([#!])(\d)").expect("a fixed pattern"));
    LINK.replace_all(line, "$1$3 $2$4").into_owned()
}

impl Report {
    /// For a daemon that has no valid revision.
    pub fn of_nothing(project: &str) -> Self {
        Self {
            version: FORMAT_VERSION,
            project: project.to_owned(),
            state: Verdict::Error,
            summary: "No revision has been accepted, so nothing is enforced.".into(),
            resources: Vec::new(),
            rollouts: Vec::new(),
            maintenance: Vec::new(),
            suspended: false,
            offline_hosts: Vec::new(),
            outages: Vec::new(),
            warnings: Faults::default(),
        }
    }
}

impl Status {
    /// With no revision and no history.
    pub fn of(report: Report) -> Self {
        Self {
            report,
            revision: None,
            commit: None,
            refused: None,
            source_error: None,
            last_applied: None,
            drift: Vec::new(),
            last_seen: Vec::new(),
            updated_at: Utc::now().trunc_subsecs(0),
        }
    }

    pub fn headline(&self) -> String {
        let report = &self.report;
        let offline: Vec<_> = report.dead_hosts().map(|dead| dead.host.as_str()).collect();
        let stopped = report.resources.iter().filter(|found| found.is_stopped()).count();
        match report.state {
            _ if self.refused.is_some() => "revision refused".into(),
            _ if !offline.is_empty() => format!("{} offline", some_of(&offline, 3)),
            Verdict::Error => "errors".into(),
            _ if report.resources.iter().any(|found| found.state == State::Missing) => "something is missing".into(),
            _ if report.suspended => "suspended".into(),
            Verdict::Differs => "differences remain".into(),
            Verdict::InSync if stopped > 0 => format!("{} stopped", count(stopped, "guest")),
            Verdict::InSync => "in sync".into(),
        }
    }

    /// Fills each rollout's `done`: a node that has left the waves has had its turn.
    pub fn count_turns(&mut self, previous: Option<&Status>) {
        let Some(previous) = previous.filter(|previous| previous.revision == self.revision) else { return };
        let nodes = |rollout: &Rollout| rollout.waves.iter().map(|wave| wave.nodes.len()).sum::<usize>();
        for rollout in &mut self.report.rollouts {
            let is_same =
                |was: &&Rollout| was.cluster == rollout.cluster && was.rollback.is_some() == rollout.rollback.is_some();
            if let Some(was) = previous.report.rollouts.iter().find(is_same) {
                rollout.done = (was.done + nodes(was)).saturating_sub(nodes(rollout));
            }
        }
    }

    /// The summary, after whatever keeps the head of the branch from being enforced.
    pub fn outcome(&self) -> String {
        let unfetched = self.source_error.iter().map(|_| "Could not fetch. ".to_owned());
        let refused = self.refused.iter().map(|refused| format!("Refused {}. ", short(&refused.revision)));
        unfetched.chain(refused).collect::<String>() + &self.report.summary
    }

    /// Fills `last_seen`. Orphans leave the plan while their provider is down or cannot be read whole, which must not
    /// read as their end. `partly_seen` is the plan's.
    pub fn carry_unseen(&mut self, previous: Option<&Status>, partly_seen: &[(String, &str)]) {
        let Some(previous) = previous else { return };
        let is_down = |status: &Status, of: &ResourceReport| {
            status.report.outages.iter().any(|outage| outage.provider == of.provider)
        };
        let unknown = self.report.resources.iter().filter(|resource| resource.state == State::Unknown);
        let unknown: HashSet<_> = unknown.map(|resource| &resource.id).collect();
        let was_news = |was: &ResourceReport| was.state != State::InSync || was.restored.is_some();
        let seen = previous.report.resources.iter().filter(|was| was_news(was) && !is_down(previous, was));
        let applied = self.last_applied.iter().flat_map(|applied| &applied.resources);
        let accounted_for: HashSet<_> = self.report.resources.iter().chain(applied).map(|found| &found.id).collect();
        let may_be_hidden = |was: &ResourceReport| {
            let kind = was.id.split('/').next();
            let is_partly_seen = partly_seen.iter().any(|(provider, of)| *provider == was.provider && kind == Some(of));
            is_partly_seen && !accounted_for.contains(&was.id)
        };
        let is_unseen = |was: &&ResourceReport| {
            is_down(self, was) || was.state != State::Unknown && (unknown.contains(&was.id) || may_be_hidden(was))
        };
        self.last_seen = previous.last_seen.iter().chain(seen).filter(is_unseen).cloned().collect();

        // A halt does not end because its node cannot be seen.
        let unseen_names: HashSet<&str> = unknown.iter().filter_map(|id| Some(id.split_once('/')?.1)).collect();
        let is_unseen = |halt: &&Rollout| {
            let mut in_turn = halt.waves.iter().take(1).flat_map(|wave| &wave.nodes);
            halt.state == RolloutState::Halted && in_turn.any(|node| unseen_names.contains(node.as_str()))
        };
        for halt in previous.report.rollouts.iter().filter(is_unseen) {
            self.report.rollouts.retain(|rollout| rollout.cluster != halt.cluster);
            self.report.rollouts.push(halt.clone());
        }
    }

    /// This status as the successor of the one on the branch, or `None` if it says nothing new.
    pub fn following(&self, previous: Option<&Status>) -> Option<Status> {
        let Some(previous) = previous else { return Some(self.clone()) };
        let applied = self.last_applied.as_ref().map(|applied| applied.after(previous));
        let next = Self { last_applied: applied.or_else(|| previous.last_applied.clone()), ..self.clone() };
        (Self { updated_at: previous.updated_at, ..next.clone() } != *previous).then_some(next)
    }

    /// `self` is the status of the pass itself, without what an earlier one applied.
    pub fn commit_message(&self, previous: Option<&Status>) -> String {
        let revision = self.revision.as_deref().map_or("none", short);
        let subject = match (&self.last_applied, &self.refused, self.report.state) {
            // The waves of one rollout would all read alike.
            (Some(applied), ..) if previous.is_some_and(|previous| !previous.report.rollouts.is_empty()) => {
                let ids: Vec<&str> = applied.resources.iter().take(3).map(|resource| resource.id.as_str()).collect();
                let names = unlinked(&printable(&clip(&ids.join(", "), 40)));
                format!("Apply {revision}: {} ({names})", applied_summary(&applied.resources))
            }
            (Some(applied), ..) => format!("Apply {revision}: {}", applied_summary(&applied.resources)),
            (None, Some(refused), _) => {
                format!("Refuse {}: {}", short(&refused.revision), crate::base::faults::tally(&refused.faults))
            }
            (None, None, _) if self.revision.is_none() => "Report that no revision has been accepted".to_owned(),
            (None, None, Verdict::InSync) => format!("Confirm {revision}: in sync"),
            (None, None, Verdict::Differs) => format!("Report {revision}: differences remain"),
            (None, None, Verdict::Error) => format!("Report {revision}: errors"),
        };
        let applied = self.last_applied.iter().flat_map(|applied| &applied.resources);
        let done =
            text::resource_lines(applied.filter(|resource| !resource.only_drifted())).into_iter().map(|line| line.text);
        let drift = news::fresh_drift(previous, self).into_iter().map(|drift| printable(&drift.sentence()));
        let conditions = news::changed_conditions(previous, self).into_iter().map(|event| event.text);
        let lines = conditions.chain(drift).chain(done).map(|line| unlinked(&clip(&line, 500)));
        let details = within(lines.collect(), MAX_MESSAGE_BYTES);
        let trailer = self.revision.as_ref().map(|revision| format!("Revision: {revision}")).unwrap_or_default();
        let origin = self.commit.as_ref().map(|origin| format!("{revision} is: {}", unlinked(&origin.sentence())));
        let origin = origin.unwrap_or_default();
        // `[skip ci]` keeps the forge's CI from running on every status.
        let paragraphs = [&subject, &origin, &details, &self.report.summary, "[skip ci]", &trailer];
        paragraphs.into_iter().filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n\n") + "\n"
    }

    pub fn readme(&self) -> String {
        self.markdown("trueup rewrites this branch when its findings change.")
    }

    /// `remark` is Markdown, and follows the revision.
    pub fn markdown(&self, remark: &str) -> String {
        let mut page = format!("# {}: {}\n\n", markdown::code(&self.report.project), self.headline());
        let revision = self.revision.as_deref().map_or("none".into(), markdown::code);
        let _ = writeln!(page, "Revision {revision}, since {}. {remark}\n", time(self.updated_at));
        if let Some(origin) = &self.commit {
            let _ = writeln!(page, "{}\n", markdown::code(&origin.sentence()));
        }
        if let Some(error) = &self.source_error {
            let _ = writeln!(page, "The manifests could not be fetched: {}\n", markdown::code(error));
        }
        if let Some(refused) = &self.refused {
            let _ = writeln!(
                page,
                "## Refused: {}\n\nNothing in it was applied.\n{}",
                markdown::code(&refused.revision),
                markdown::faults(&refused.faults)
            );
        }
        let _ = writeln!(page, "## Now\n\n{}", markdown::plan(&self.report));
        if !self.drift.is_empty() {
            let _ = writeln!(page, "## Changed outside Git\n\n{}", drift::table(&self.drift));
        }
        if let Some(applied) = &self.last_applied {
            let shown = markdown::applied(&applied.resources[..]);
            let shown =
                if applied.resources.len() > MAX_LISTED { shown.lines().next().unwrap_or_default() } else { &shown };
            let _ = writeln!(
                page,
                "## Last applied\n\nAt {}, for {}.\n\n{shown}",
                time(applied.time),
                markdown::code(short(&applied.revision))
            );
        }
        if !self.report.resources.is_empty() {
            page.push_str("## Resources\n\n| resource | where | state |\n|---|---|---|\n");
        }
        for resource in self.report.resources.iter().take(MAX_LISTED) {
            let location = markdown::code(resource.location.as_ref().unwrap_or(&resource.provider));
            let state = format!("{:?}", resource.state).replace("InSync", "in sync").to_lowercase();
            let state = if resource.on_hold && resource.state != State::Missing { "on hold" } else { &state };
            let restored = if resource.restored.is_some() { ", restored" } else { "" };
            let _ = writeln!(page, "| {} | {location} | {state}{restored} |", markdown::code(&resource.id));
        }
        if self.report.resources.len() > MAX_LISTED {
            let _ = writeln!(page, "\n`status.json` has all {}.", self.report.resources.len());
        }
        page
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_message_mentions_nobody_and_closes_nothing() {
        assert_eq!(unlinked("@all fixes #12, ops@lab.test (@bob) !7"), "@ all fixes # 12, ops@lab.test (@ bob) ! 7");
    }
}
