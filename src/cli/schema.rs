use super::Outcome;
use super::output::{print, print_json};
use super::registry::BUILTINS;
use crate::base::document::{Problem, did_you_mean};
use crate::config::HostConfig;
use crate::manifest;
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
    if let Some(folder) = &args.write {
        let write = |(name, schema): (&str, serde_json::Value)| {
            std::fs::write(folder.join(format!("{name}.json")), format!("{:#}\n", manifest::for_editors(schema)))
        };
        let written = std::fs::create_dir_all(folder).and_then(|()| schemas().into_iter().try_for_each(write));
        written.map_err(|error| Problem::new(format!("cannot write to {}: {error}", folder.display())))?;
    } else if let Some(kind) = &args.kind {
        print_json(&manifest::for_editors(find(kind)?.1));
    } else {
        for (name, _) in schemas().iter() {
            print(&format!("{name}\n"));
        }
    }
    Ok(Verdict::InSync)
}

fn schemas() -> Vec<(&'static str, serde_json::Value)> {
    let mut schemas = manifest::schemas(&BUILTINS.registry);
    schemas.push(("config", HostConfig::schema(&BUILTINS)));
    schemas
}

pub fn find(kind: &str) -> Result<(&'static str, serde_json::Value), Problem> {
    let schemas = schemas();
    let guess = did_you_mean(kind, schemas.iter().map(|(name, _)| *name));
    schemas.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(kind)).ok_or_else(|| {
        Problem::new(format!("there is no schema `{kind}`"))
            .hint(guess.unwrap_or_else(|| "`trueup schema` lists them".into()))
    })
}
