//! `trueup sim`: the simulators alone.

use crate::base::document::Scalar;
use crate::base::value::Pause;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use crate::sim;

/// Run simulated Proxmox VE and PowerDNS servers on loopback
#[derive(clap::Args)]
pub struct Args {
    /// Folder for config.yaml, sim.json and the request log
    #[arg(long)]
    dir: PathBuf,
    /// Start the three hosts unclustered and empty
    #[arg(long)]
    standalone: bool,
    /// Delay every reply, for example 20ms
    #[arg(long, value_parser = |text: &str| Pause::parse(text).map(|pause| pause.0).map_err(|problem| problem.to_string()), default_value = "0ms")]
    latency: Duration,
    /// Major version of Proxmox VE: 8 or 9
    #[arg(long, value_parser = clap::value_parser!(u8).range(8..=9), default_value_t = 9)]
    pve: u8,
}

pub async fn run(args: Args) -> io::Result<()> {
    // Registered first: whoever sees config.yaml appear may signal at once.
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let options = sim::Options {
        standalone: args.standalone,
        latency: args.latency,
        pve: args.pve,
        ..sim::Options::new(args.dir)
    };
    let running = sim::start(options).await?;
    eprintln!("The simulators are ready. Use them with --config {}", running.config.display());
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    Ok(())
}
