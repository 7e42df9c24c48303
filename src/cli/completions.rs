use super::output::print;
use super::{Cli, Outcome};
use crate::report::Verdict;
use clap::CommandFactory;

/// Print a completion script for a shell
#[derive(clap::Args)]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: &Args) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "trueup", &mut script);
    print(&String::from_utf8_lossy(&script));
    Ok(Verdict::InSync)
}
