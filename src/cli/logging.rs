//! Logs, on standard error.

use std::io::IsTerminal;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The form of the logs
    #[arg(long, global = true, env = "TRUEUP_LOG_FORMAT", value_enum, default_value_t)]
    log_format: LogFormat,
    /// error, warn, info, debug or trace [default: info for `run`, otherwise warn]
    #[arg(long, global = true, env = "TRUEUP_LOG_LEVEL", value_name = "LEVEL")]
    log_level: Option<Level>,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum LogFormat {
    #[default]
    Text,
    Json,
}

pub fn start(args: &Args, is_daemon: bool) {
    // Only our own events: those of libraries may hold headers and bodies.
    let filter = Targets::new()
        .with_target("trueup", args.log_level.unwrap_or(if is_daemon { Level::INFO } else { Level::WARN }));
    let layer =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let has_colour =
        std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let layer = match args.log_format {
        LogFormat::Text => layer.with_ansi(has_colour).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(filter).init();
}
