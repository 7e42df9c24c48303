use super::{Cli, Outcome};
use crate::base::document::Problem;
use crate::report::Verdict;
use clap::CommandFactory;
use std::path::PathBuf;

/// Write a man page for trueup and for each verb
#[derive(clap::Args)]
pub struct Args {
    /// The folder to write them to
    dir: PathBuf,
}

pub fn run(args: &Args) -> Outcome {
    std::fs::create_dir_all(&args.dir).and_then(|()| clap_mangen::generate_to(Cli::command(), &args.dir)).map_err(
        |error| {
            Problem::new(format!("cannot write to {}: {error}", args.dir.display()))
                .hint("name a folder that this user can write")
        },
    )?;
    Ok(Verdict::InSync)
}
