//! The command line: a file for each verb.

mod apply;
mod capture;
mod completions;
mod demo;
mod doctor;
mod drift;
mod encrypt;
mod explain;
mod history;
mod import;
mod init;
mod inventory;
mod logging;
mod manpages;
mod output;
mod plan;
mod progress;
pub mod registry;
mod render;
mod run;
mod schema;
mod secret;
mod selector;
mod sim;
mod status;
mod validate;
mod watch;

use crate::base::document::{Faults, Problem};
use crate::config::HostConfig;
use crate::manifest::tree::Tree;
use crate::manifest::{Loaded, Loader};
use crate::report::Verdict;
use clap::{Parser, Subcommand};
use output::Format;
use registry::BUILTINS;
use std::path::PathBuf;

/// Keeps Proxmox VE, libvirt and PowerDNS true to a Git repository
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit codes: 0 if the servers match the manifests, 1 if differences remain, 2 after an error."
)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
struct Global {
    /// The host configuration [default: trueup/config.yaml in ~/.config or /etc]
    #[arg(long, global = true, env = "TRUEUP_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The form of the result
    #[arg(long, short, global = true, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    logging: logging::Args,
}

#[derive(Subcommand)]
enum Verb {
    Init(init::Args),
    Doctor(doctor::Args),
    Import(import::Args),
    Validate(validate::Args),
    Render(render::Args),
    Plan(plan::Args),
    Apply(apply::Args),
    Run(run::Args),
    Status(status::Args),
    Drift(drift::Args),
    History(history::Args),
    Capture(capture::Args),
    Inventory(inventory::Args),
    Demo(demo::Args),
    Sim(sim::Args),
    Encrypt(encrypt::Args),
    Secret(secret::Args),
    Schema(schema::Args),
    Explain(explain::Args),
    Completions(completions::Args),
    Manpages(manpages::Args),
}

type Outcome = Result<Verdict, Faults>;

impl Global {
    fn load_config(&self) -> Result<HostConfig, Faults> {
        HostConfig::load(&BUILTINS, self.config.as_deref())
    }
}

/// Without a host configuration, so that providers and secrets are not looked up.
fn load_offline(tree: &dyn Tree) -> Result<Loaded, Faults> {
    Loader::offline(&BUILTINS.registry).load(tree)
}

impl From<std::io::Error> for Faults {
    fn from(error: std::io::Error) -> Self {
        Problem::new(error.to_string()).into()
    }
}

/// Does not wait for blocking work that was abandoned, such as a fetch from a silent server.
fn block_on(work: impl Future<Output = Outcome>) -> Outcome {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}

/// Gives the exit code.
pub fn main() -> u8 {
    let Cli { global, verb } = Cli::parse();
    logging::start(&global.logging, matches!(verb, Verb::Run(_)));
    let outcome = match verb {
        Verb::Init(args) => init::run(&args, &global),
        Verb::Import(args) => import::run(&args, &global),
        Verb::Doctor(args) => doctor::run(&args, &global),
        Verb::Validate(args) => validate::run(&args, &global),
        Verb::Render(args) => render::run(&args, &global),
        Verb::Plan(args) => plan::run(&args, &global),
        Verb::Apply(args) => apply::run(&args, &global),
        Verb::Run(args) => run::run(&args, &global),
        Verb::History(args) => history::run(&args, &global),
        Verb::Status(args) => status::run(&args, &global),
        Verb::Drift(args) => drift::run(&args, &global),
        Verb::Capture(args) => capture::run(&args, &global),
        Verb::Inventory(args) => inventory::run(&args, &global),
        Verb::Demo(args) => demo::run(&args),
        Verb::Sim(args) => block_on(async { Ok(sim::run(args).await.map(|()| Verdict::InSync)?) }),
        Verb::Encrypt(args) => encrypt::run(&args, &global),
        Verb::Secret(args) => secret::run(&args, &global),
        Verb::Schema(args) => schema::run(&args),
        Verb::Explain(args) => explain::run(&args, &global),
        Verb::Completions(args) => completions::run(&args),
        Verb::Manpages(args) => manpages::run(&args),
    };
    let verdict = outcome.unwrap_or_else(|faults| {
        global.output.refuse(&faults);
        Verdict::Error
    });
    verdict as u8
}
