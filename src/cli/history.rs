use super::output::{Format, print, print_json};
use super::{Global, Outcome};
use crate::base::document::Problem;
use crate::config::HostConfig;
use crate::daemon::enquire;
use crate::git;
use crate::report::history::HistoryReport;
use crate::report::{Verdict, text};
use chrono::{DateTime, TimeDelta, Utc};

/// List what happened, newest first: each commit with its effect, drift, and failures. Reads the status branch
#[derive(clap::Args)]
pub struct Args {
    /// Only what concerns this resource, as in ProxmoxVM/db
    #[arg(value_name = "KIND/NAME")]
    resource: Option<String>,
    /// Only what happened within this time before now, as in 7d or 12h
    #[arg(long, value_name = "TIME", value_parser = time_ago)]
    since: Option<DateTime<Utc>>,
}

fn time_ago(text: &str) -> Result<DateTime<Utc>, &'static str> {
    let length = humantime::parse_duration(text).ok().and_then(|length| TimeDelta::from_std(length).ok());
    length.and_then(|length| Utc::now().checked_sub_signed(length)).ok_or("write a number and a unit, as in 7d or 12h")
}

pub fn run(args: &Args, global: &Global) -> Outcome {
    let config = HostConfig::load_without_providers(&super::registry::BUILTINS, global.config.as_deref())?;
    let Some(project) = config.project.as_ref().map(ToString::to_string) else {
        let problem = Problem::new("the host configuration has no `project`, so it has no status branch");
        return Err(problem.hint("use the daemon's configuration").into());
    };
    // SAFETY: no thread has been started.
    unsafe { git::configure_process(config.source.as_ref(), &config.folder)? };
    let history = enquire::fetch_history(&config, &project, args.since)
        .map_err(|error| Problem::new(format!("the status branch could not be read: {error}")))?
        .ok_or_else(|| enquire::no_status(&config, &project).hint("only `trueup run` records a history"))?;
    let entries = history.entries(args.resource.as_deref());
    if let Some(id) = args.resource.as_ref().filter(|id| entries.is_empty() && !history.knows(id)) {
        let problem = Problem::new(format!("neither the status nor this part of the history has a resource `{id}`"));
        return Err(problem.hint("name it as a plan does, as in `ProxmoxVM/db`").into());
    }
    let report = HistoryReport { project, entries };
    match global.output {
        Format::Text => print(&text::styled(&report.lines())),
        Format::Json => print_json(&report.json()),
        Format::Markdown => print(&report.markdown()),
    }
    Ok(Verdict::InSync)
}
