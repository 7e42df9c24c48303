//! The daemon's findings with its activity: the answer of `/api/v1/status`, and what `trueup status` prints.

use super::activity::{Activity, Role};
use super::applied_summary;
use super::drift::time;
use super::status::{Origin, Status};
use super::text::{self, Line, Tone};
use crate::base::faults;
use crate::base::words::short;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Overview {
    #[serde(flatten)]
    pub status: Status,
    /// Absent when the status was read from its branch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub daemon: Option<Activity>,
}

impl Overview {
    pub fn has_findings(&self) -> bool {
        self.daemon.as_ref().is_none_or(|daemon| daemon.has_findings)
    }

    /// `origin` says where it was read.
    pub fn text(&self, origin: &str) -> String {
        let status = &self.status;
        let mut facts = vec![("read from", origin.to_owned())];
        if self.has_findings() {
            let accepted = self.daemon.iter().flat_map(|daemon| &daemon.accepted);
            let mut enforced = accepted.filter(|commit| Some(&commit.revision) == status.revision.as_ref());
            let subject = enforced.next().map(|commit| commit.subject.clone()).unwrap_or_default();
            let subject = status.commit.as_ref().map_or(subject, Origin::sentence);
            facts.push(("revision", format!("{}  {subject}", status.revision.as_deref().map_or("none", short))));
            facts.push(("last change", time(status.updated_at)));
        }
        facts.extend(self.daemon.iter().flat_map(activity_facts));
        if let Some(applied) = &status.last_applied {
            let summary = applied_summary(&applied.resources);
            let text = format!("{}, for {}: {summary}", time(applied.time), short(&applied.revision));
            facts.push(("last applied", text));
        }
        if let Some(error) = &status.source_error {
            facts.push(("cannot fetch", error.clone()));
        }
        if let Some(refused) = &status.refused {
            facts.push(("refused", format!("{}, for {}", short(&refused.revision), faults::tally(&refused.faults))));
        }
        let headline = if self.has_findings() { status.headline() } else { "no findings".into() };
        let title = Line::new(Tone::Plain, format!("{}: {headline}", status.report.project));
        let facts = facts.into_iter().map(|(label, fact)| Line::new(Tone::Plain, format!("  {label:13} {fact}")));
        let refusal = status.refused.iter().map(|refused| &refused.faults);
        format!(
            "{}\n{}{}",
            text::styled(&[title].into_iter().chain(facts).collect::<Vec<_>>()),
            refusal.chain([&status.report.warnings]).map(faults::styled).collect::<String>(),
            text::plan(&status.report)
        )
    }
}

fn activity_facts(activity: &Activity) -> Vec<(&'static str, String)> {
    let role = match activity.role {
        Role::Alone => None,
        Role::Leader => Some(("role", "leader".to_owned())),
        Role::Standby => Some((
            "role",
            match (&activity.leader, &activity.election_error) {
                (_, Some(error)) => format!("standby, but it cannot take part in the election: {error}"),
                (Some(leader), None) => format!("standby for {leader}"),
                (None, None) => "standby".to_owned(),
            },
        )),
    };
    let last =
        activity.passes.first().map(|pass| ("last pass", format!("{}, in {:.1} s", time(pass.ended_at), pass.seconds)));
    let busy = activity.busy_since.map(|since| ("now", format!("in a pass since {}", time(since))));
    let steps = activity.steps.iter().map(|step| match &step.how_far {
        Some(how_far) => ("", format!("{} ({how_far})", step.what)),
        None => ("", step.what.clone()),
    });
    let reload = activity.reload_refused.then(|| ("last reload", "refused; the log says why".to_owned()));
    [role, reload, last, busy].into_iter().flatten().chain(steps).collect()
}
