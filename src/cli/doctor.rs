use super::output::{Format, print, print_json, remark};
use super::{Global, Outcome, block_on};
use crate::base::faults;
use crate::engine::doctor;
use crate::git;
use crate::manifest::tree::Folder;
use crate::report::checkup::Checkup;
use std::path::PathBuf;

/// Check the host configuration, Git, and each provider's reach, certificate, version and privileges
#[derive(clap::Args)]
pub struct Args {
    /// A folder of the project [default: the current one if it is in a project, or else the head of `source`]
    dir: Option<PathBuf>,
}

pub fn run(args: &Args, global: &Global) -> Outcome {
    let folder = match &args.dir {
        Some(dir) => Some(Folder::around(dir)?),
        None => Folder::around(".".as_ref()).ok(),
    };
    let config = global.load_config()?;
    // SAFETY: the first threads start in `block_on`.
    unsafe { git::configure_process(config.source.as_ref(), &config.folder)? };
    block_on(async {
        let (sections, in_manifests) = doctor::examine(&config, folder.as_ref()).await;
        let checkup = Checkup::new(sections);
        remark(&faults::styled(&in_manifests));
        match global.output {
            Format::Text => print(&checkup.text()),
            Format::Markdown => print(&checkup.markdown()),
            Format::Json => {
                let mut json = serde_json::json!(checkup);
                json["faults"] = serde_json::json!(in_manifests);
                print_json(&json);
            }
        }
        Ok(checkup.state)
    })
}
