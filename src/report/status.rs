//! What the daemon commits to the status branch.

use super::{FORMAT_VERSION, Report, ResourceReport, Verdict, applied_summary, markdown};
use crate::document::Faults;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use std::fmt::Write;

/// The README lists each resource up to this many.
const MAX_LISTED: usize = 500;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    #[serde(flatten)]
    pub report: Report,
    /// The commit that is being enforced.
    pub revision: Option<String>,
    /// The head of the branch, if it is not valid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refused: Option<Refused>,
    /// Why the branch could not be fetched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_error: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_applied: Option<Applied>,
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

pub fn short(revision: &str) -> &str {
    revision.get(..8).unwrap_or(revision)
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
            outages: Vec::new(),
            warnings: Faults::default(),
        }
    }
}

impl Status {
    /// This status as the successor of the one on the branch, or `None` if it says nothing new.
    pub fn following(&self, previous: Option<&Status>) -> Option<Status> {
        let Some(previous) = previous else { return Some(self.clone()) };
        let next =
            Self { last_applied: self.last_applied.clone().or_else(|| previous.last_applied.clone()), ..self.clone() };
        (Self { updated_at: previous.updated_at, ..next.clone() } != *previous).then_some(next)
    }

    /// `self` is the status of the pass itself, without what an earlier one applied.
    pub fn commit_message(&self) -> String {
        let revision = self.revision.as_deref().map_or("none", short);
        let subject = match (&self.last_applied, &self.refused, self.report.state) {
            (Some(applied), ..) => format!("Apply {revision}: {}", applied_summary(&applied.resources)),
            (None, Some(refused), _) => {
                format!("Refuse {}: {}", short(&refused.revision), super::faults::tally(&refused.faults))
            }
            (None, None, Verdict::InSync) => format!("Confirm {revision}: in sync"),
            (None, None, Verdict::Differs) => format!("Report {revision}: differences remain"),
            (None, None, Verdict::Error) => format!("Report {revision}: errors"),
        };
        // The last line keeps the forge's CI from running on every status.
        format!("{subject}\n\n{}\n\n[skip ci]\n", self.report.summary)
    }

    pub fn readme(&self) -> String {
        let state = match self.report.state {
            _ if self.refused.is_some() => "revision refused",
            Verdict::InSync => "in sync",
            Verdict::Differs => "differences remain",
            Verdict::Error => "errors",
        };
        let time = |time: DateTime<Utc>| time.format("%F %T UTC");
        let mut page = format!("# {}: {state}\n\n", markdown::code(&self.report.project));
        let revision = self.revision.as_deref().map_or("none".into(), markdown::code);
        let _ = writeln!(
            page,
            "Revision {revision}, since {}. trueup rewrites this branch when its findings change.\n",
            time(self.updated_at)
        );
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
            let _ = writeln!(page, "| {} | {location} | {state} |", markdown::code(&resource.id));
        }
        if self.report.resources.len() > MAX_LISTED {
            let _ = writeln!(page, "\n`status.json` has all {}.", self.report.resources.len());
        }
        page
    }
}
