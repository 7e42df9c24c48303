use super::Outcome;
use super::output::{print, print_json};
use crate::document::{Problem, did_you_mean};
use crate::manifest::schemas;
use crate::report::Verdict;
use std::path::PathBuf;

/// Print the JSON Schema of a kind, or list the schemas
#[derive(clap::Args)]
pub struct Args {
    /// A kind of manifest, `manifest` for any of them, or `config` for the host configuration
    kind: Option<String>,
    /// Write every schema into this folder instead
    #[arg(long, value_name = "DIR", conflicts_with = "kind")]
    write: Option<PathBuf>,
}

pub fn run(args: &Args) -> Outcome {
    let schemas = schemas();
    let names = || schemas.iter().map(|(name, _)| *name);
    if let Some(folder) = &args.write {
        let write = |(name, schema): &(&str, serde_json::Value)| {
            std::fs::write(folder.join(format!("{name}.json")), format!("{schema:#}\n"))
        };
        let written = std::fs::create_dir_all(folder).and_then(|()| schemas.iter().try_for_each(write));
        written.map_err(|error| Problem::new(format!("cannot write to {}: {error}", folder.display())))?;
    } else if let Some(kind) = &args.kind {
        let (_, schema) = schemas.iter().find(|(name, _)| name.eq_ignore_ascii_case(kind)).ok_or_else(|| {
            Problem::new(format!("there is no schema `{kind}`"))
                .hint(did_you_mean(kind, names()).unwrap_or_else(|| "`trueup schema` lists them".into()))
        })?;
        print_json(schema);
    } else {
        names().for_each(|name| print(&format!("{name}\n")));
    }
    Ok(Verdict::InSync)
}
