use super::output::{Format, print, print_json};
use super::{Global, Outcome, block_on};
use crate::daemon::enquire::fetch_status;
use crate::engine::Engine;
use crate::git;
use crate::manifest::tree::Folder;
use crate::plan::Trust;
use crate::report::drift::DriftReport;
use crate::report::{Report, text};
use std::path::PathBuf;

/// Show what was changed outside Git, and what is orphaned, held or could not be observed
#[derive(clap::Args)]
pub struct Args {
    /// A folder of the project
    #[arg(default_value = ".")]
    dir: PathBuf,
}

pub fn run(args: &Args, global: &Global) -> Outcome {
    let folder = Folder::around(&args.dir)?;
    let config = global.load_config()?;
    let loaded = config.load_project(Trust::Trusted, &folder)?;
    // SAFETY: the first threads start in `block_on`.
    unsafe { git::configure_process(config.source.as_ref(), &config.folder)? };
    let status = fetch_status(&config, &loaded.desired.project).unwrap_or_else(|error| {
        tracing::warn!(
            "the report does not say when the drift began, since the daemon's status could not be read: {error}"
        );
        None
    });
    block_on(async {
        let engine = Engine::new(&config);
        let loaded = engine.with_ids(loaded, &config, &folder).await?;
        let plan = engine.preview(&loaded.desired).await;
        let report = DriftReport::of_plan(&Report::new(&loaded, &plan), status.as_ref());
        match global.output {
            Format::Text => print(&text::with_summary(&report.lines(), &report.summary)),
            Format::Json => print_json(&report),
            Format::Markdown => print(&report.markdown()),
        }
        Ok(report.state)
    })
}
