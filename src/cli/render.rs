use super::output::{Format, print, print_json, remark};
use super::{Global, Outcome};
use crate::base::document::Problem;
use crate::base::faults;
use crate::manifest::tree::Folder;
use crate::report::{FORMAT_VERSION, Verdict, markdown};
use std::path::PathBuf;

/// Print the resources in their normal form, with clusters expanded
#[derive(clap::Args)]
pub struct Args {
    /// A folder of the project
    #[arg(default_value = ".")]
    dir: PathBuf,
}

pub fn run(args: &Args, global: &Global) -> Outcome {
    let loaded = super::load_offline(&Folder::around(&args.dir)?)?;
    remark(&faults::styled(&loaded.warnings));
    let yaml = || {
        let documents =
            loaded.rendered().map(|manifest| serde_yaml::to_string(&manifest)).collect::<Result<Vec<_>, _>>();
        documents.map(|documents| documents.join("---\n")).map_err(|error| Problem::new(error.to_string()))
    };
    match global.output {
        Format::Text => print(&yaml()?),
        Format::Markdown => print(&markdown::fenced("yaml", &yaml()?)),
        Format::Json => {
            let resources: Vec<_> = loaded.rendered().collect();
            print_json(
                &serde_json::json!({"version": FORMAT_VERSION, "project": loaded.desired.project, "resources": resources}),
            );
        }
    }
    Ok(Verdict::InSync)
}
