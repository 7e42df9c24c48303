use super::output::{Format, print, print_json, remark};
use super::{Global, Outcome};
use crate::base::faults;
use crate::base::words::count;
use crate::manifest::tree::Folder;
use crate::report::{FORMAT_VERSION, Verdict, markdown};
use std::path::PathBuf;

/// Check the manifests, offline and with no host configuration
#[derive(clap::Args)]
pub struct Args {
    /// A folder of the project
    #[arg(default_value = ".")]
    dir: PathBuf,
}

pub fn run(args: &Args, global: &Global) -> Outcome {
    let loaded = super::load_offline(&Folder::around(&args.dir)?)?;
    let (project, resources) = (&loaded.desired.project, loaded.rendered().len());
    match global.output {
        Format::Text => {
            remark(&faults::styled(&loaded.warnings));
            print(&format!("Project {project} is valid: {}.\n", count(resources, "resource")));
        }
        Format::Json => print_json(&serde_json::json!({
            "version": FORMAT_VERSION, "state": "valid", "project": project, "resources": resources, "faults": loaded.warnings
        })),
        Format::Markdown => {
            print(&format!(
                "Project {} is valid: {}.\n{}",
                markdown::code(project),
                count(resources, "resource"),
                markdown::faults(&loaded.warnings)
            ));
        }
    }
    Ok(Verdict::InSync)
}
