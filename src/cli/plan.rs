use super::{Global, Outcome, block_on};
use crate::apply::Engine;
use crate::manifest;
use crate::report::Report;
use crate::source::Folder;
use std::path::PathBuf;

/// Show how the servers differ from the manifests, and change nothing
#[derive(clap::Args)]
pub struct Args {
    /// A folder of the project
    #[arg(default_value = ".")]
    dir: PathBuf,
}

pub fn run(args: &Args, global: &Global) -> Outcome {
    let folder = Folder::around(&args.dir)?;
    let config = global.load_config()?;
    let loaded = manifest::load(&folder, Some(&config))?;
    block_on(async {
        let report = Report::new(&loaded, &Engine::new(&config).preview(&loaded.desired).await);
        global.output.plan(&report);
        Ok(report.state)
    })
}
