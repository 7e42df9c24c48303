//! What the daemon writes on pull requests. Text from manifests and servers stands only in fences and code spans.

use super::impact::Impact;
use super::markdown::{code, diff_within, fenced};
use super::status::Status;
use super::{Report, ResourceReport, applied_summary, clip, model, text, within};
use crate::base::document::Faults;
use crate::base::faults;
use crate::base::words::{count, printable, short};
use crate::engine::capture::Patch;
use crate::git::forge::CheckState;
use crate::plan::rollout::{Rollback, Rollout};
use crate::plan::{Action, State};
use std::fmt::Write;

/// The sections' shares of GitHub's 65,536 characters, which is the lowest limit.
const MAIN_BYTES: usize = 36_000;
const SIDE_BYTES: usize = 6_000;
const LONGEST_LINE: usize = 400;
const LONGEST_COMMAND: usize = 1_200;

#[derive(Clone, PartialEq)]
pub struct Comment {
    pub state: CheckState,
    /// One line, for the commit status.
    pub headline: String,
    pub text: String,
}

impl Comment {
    fn new(state: CheckState, headline: String, body: &str, revision: &str) -> Self {
        let text = format!("**{headline}**\n{body}\n<sub>trueup, for {}</sub>\n", short(revision));
        Self { state, headline, text }
    }
}

fn block(text: &str, budget: usize) -> String {
    // Indented, so that no line could be one of GitLab's quick actions even if its reading of fences differs.
    let indent = |line: &str| {
        // Only backticks lengthen the fence, and a hint's commands are of use only when they are whole.
        let longest = if line.contains("``") { LONGEST_LINE } else { LONGEST_COMMAND };
        format!(" {}", printable(&clip(line, longest))).trim_end().to_owned()
    };
    let lines = text.trim_end().lines().map(indent);
    format!("\n{}", fenced("text", &within(lines.collect(), budget)))
}

fn warnings(warnings: &Faults) -> String {
    if warnings.0.is_empty() {
        return String::new();
    }
    folded(&faults::tally(warnings), &block(&faults::plain(warnings), SIDE_BYTES))
}

fn folded(title: &str, body: &str) -> String {
    format!("\n<details><summary>{title}</summary>\n{body}\n</details>\n")
}

/// A commit status is plain text, so it may name the first fault's place.
fn refusal(lead: &str, found: &Faults, revision: &str) -> Comment {
    let headline = format!("{lead}: {}.", faults::tally(found));
    let comment = Comment::new(CheckState::Failure, headline, &block(&faults::plain(found), MAIN_BYTES), revision);
    Comment { headline: format!("{lead}: {}", printable(&faults::first(found))), ..comment }
}

pub fn invalid(revision: &str, found: &Faults) -> Comment {
    refusal("Not valid", found, revision)
}

pub fn conflicting(revision: &str, paths: &[String]) -> Comment {
    let paths: Vec<_> = paths.iter().map(|path| printable(path)).collect();
    let body = format!(
        "\nResolve the conflicts in these files, and the plan will follow.\n{}",
        block(&paths.join("\n"), SIDE_BYTES)
    );
    Comment::new(CheckState::Failure, "Not planned: it conflicts with the branch.".into(), &body, revision)
}

pub fn only_validated(revision: &str, found: &Faults) -> Comment {
    let body =
        "\nA plan would show what is on the servers. To get one, push these commits to a branch of this repository.\n";
    let headline = "Valid, but not planned: it comes from a fork.".into();
    Comment::new(CheckState::Success, headline, &format!("{body}{}", warnings(found)), revision)
}

pub fn planned(revision: &str, impact: &Impact) -> Comment {
    let (conflicts, cost) = (impact.in_state(State::Conflict), impact.cost());
    let errors = impact.warnings.errors();
    let mut lead = Vec::new();
    if errors > 0 {
        lead.push(count(errors, "error"));
    }
    if conflicts > 0 {
        lead.push(format!("{} in conflict", count(conflicts, "resource")));
    }
    if impact.unseen > 0 {
        lead.push(format!("{} could not be observed", count(impact.unseen, "changed resource")));
    }
    let is_free = cost.is_empty() && lead.is_empty();
    lead.extend(cost);
    let actions = model::tallies(&impact.caused).join(", ");
    let headline = match (is_free, impact.caused.is_empty()) {
        (true, true) => "Merging changes nothing on the servers.".to_owned(),
        (true, false) => format!("No restarts, nothing destroyed. {actions}."),
        (false, true) => format!("{}.", lead.join("; ")),
        (false, false) => format!("{}. {actions}.", lead.join("; ")),
    };
    let headline = match impact.secrets_changed {
        0 => headline,
        guests => format!("{headline} A secret changes in {}.", count(guests, "guest")),
    };
    let state = match (errors + conflicts, impact.unseen) {
        (0, 0) => CheckState::Success,
        (0, _) => CheckState::Pending,
        _ => CheckState::Failure,
    };

    let destroyed =
        impact.caused.iter().filter(|resource| matches!(resource.action, Action::Destroy | Action::Rebuild));
    let loss = |resource: &ResourceReport| {
        format!("- {}", code(&clip(&format!("{}: {}", resource.id, resource.notes.join("; ")), LONGEST_LINE)))
    };
    let mut costs: Vec<_> = destroyed.map(loss).collect();
    if impact.manual_restarts > 0 {
        let guests = count(impact.manual_restarts, "guest");
        costs.push(format!("- trueup leaves the restart of {guests} to you: until then the changes are only stored."));
    }
    let mut body = if costs.is_empty() { String::new() } else { format!("\n{}\n", within(costs, SIDE_BYTES)) };
    body += &diff_within(&text::resource_lines(impact.caused.iter()), MAIN_BYTES);
    body += &diff_within(&super::rollout::lines(&impact.rolled), SIDE_BYTES);
    if !impact.settled.is_empty() {
        let settled: Vec<_> = impact.settled.iter().map(|what| printable(what)).collect();
        let _ = write!(body, "\nThese differ now, and no longer will:\n{}", block(&settled.join("\n"), SIDE_BYTES / 2));
    }
    let regardless = text::plan_lines(&impact.regardless);
    if !regardless.is_empty() {
        body += &folded(
            "Drift and other differences that this pull request does not cause",
            &diff_within(&regardless, SIDE_BYTES),
        );
    }
    body += &warnings(&impact.warnings);
    if impact.has_secrets {
        body +=
            "\nNo secret is read for a pull request. One counts as changed when the manifests write it differently.\n";
    }
    Comment::new(state, headline, &body, revision)
}

/// What became of the branch's head. `applied` is all that has been done for it.
pub fn outcome(status: &Status, applied: &[ResourceReport]) -> Comment {
    if let Some(refused) = &status.refused {
        return refusal("Refused, so nothing was applied", &refused.faults, &refused.revision);
    }
    // Drift and holds that keep nothing from Git back are not the revision's business.
    let is_open = |resource: &&ResourceReport| match resource.state {
        State::InSync => resource.restored.is_some(),
        State::Held => resource.action != Action::None && !resource.only_drifted(),
        _ => !resource.only_drifted(),
    };
    let left = Report {
        resources: status.report.resources.iter().filter(is_open).cloned().collect(),
        ..status.report.clone()
    };
    let any = |states: &[State]| left.resources.iter().any(|resource| states.contains(&resource.state));
    let (state, lead) = if any(&[State::Failed, State::Conflict, State::Unknown])
        || !left.outages.is_empty()
        || left.rollouts.iter().any(|rollout| rollout.state.has_failed())
    {
        (CheckState::Failure, "Not fully applied")
    } else if any(&[State::Pending, State::Waiting, State::Held, State::Missing]) {
        (CheckState::Pending, "Not finished")
    } else {
        (CheckState::Success, "Applied")
    };
    let done = (!applied.is_empty()).then(|| applied_summary(applied));
    let down = (!left.outages.is_empty()).then(|| format!("{} out of reach", count(left.outages.len(), "provider")));
    let restored = left.resources.iter().filter(|resource| resource.restored.is_some()).count();
    let restored = (restored > 0).then(|| format!("{restored} restored"));
    let parts: Vec<_> = done.into_iter().chain(model::tallies(&left.resources)).chain(restored).chain(down).collect();
    let headline =
        format!("{lead}: {}.", if parts.is_empty() { "nothing had to change".into() } else { parts.join(", ") });
    let mut body = diff_within(&text::plan_lines(&left), MAIN_BYTES / 2);
    if !applied.is_empty() {
        body += &folded("What was done", &diff_within(&text::resource_lines(applied.iter()), MAIN_BYTES));
    }
    Comment::new(state, headline, &body, status.revision.as_deref().unwrap_or_default())
}

/// The description of a pull request that keeps hand edits.
pub fn proposal(patch: &Patch, drift: &[super::drift::Drift]) -> String {
    let kept: std::collections::HashSet<_> = patch.kept.iter().map(|kept| (&*kept.resource, &*kept.key)).collect();
    let named =
        drift.iter().filter(|drift| drift.ended.is_none() && drift.by.is_some() && kept.contains(&drift.field()));
    let named: String =
        named.map(|drift| printable(&format!("{} {}", drift.resource, drift.change())) + "\n").collect();
    format!(
        "These were changed on the servers, outside Git. Merge this to keep them. If you close it, it is not \
         opened again for the same changes.\n{}",
        block(&(named + &super::patch::account(patch)), MAIN_BYTES)
    )
}

/// The description of a pull request that reverts a commit whose change was rolled back.
pub fn revert(commit: &str, rollout: &Rollout, rollback: &Rollback) -> String {
    let lines =
        [vec![format!("{}: {}", rollout.subject(), rollout.message)], super::rollout::standing(rollback)].concat();
    format!(
        "This reverts {commit}, on which a node has failed. Merge it to make Git agree with the servers again, or close it \
         and merge a fix.\n{}",
        block(&lines.join("\n"), MAIN_BYTES)
    )
}
