use super::output::{Format, print, print_json, remark};
use super::{Global, Outcome, block_on};
use crate::base::faults;
use crate::base::words::short;
use crate::daemon::{Daemon, Supervisor};
use crate::engine::WriteRight;
use crate::git;
use crate::net::Stop;
use crate::report::status::Status;
use crate::report::{Verdict, applied_summary};

/// Follow the Git repository: apply each revision, correct drift, and commit status back
///
/// SIGHUP reloads the host configuration and the files that it names; if they are faulty, the old ones stay in force.
/// SIGTERM and SIGINT give running steps three seconds, hand back the lease if there is one, and exit 0.
#[derive(clap::Args)]
pub struct Args {
    /// Apply the head of the branch, publish the status and exit
    #[arg(long)]
    once: bool,
}

pub fn run(args: &Args, global: &Global) -> Outcome {
    let config = global.load_config()?;
    // SAFETY: the first threads start in `block_on`.
    unsafe { git::configure_process(config.source.as_ref(), &config.folder)? };
    block_on(async {
        let stop = Stop::on_signal()?;
        if !args.once {
            return Supervisor::run(config, global.config.clone(), &stop).await.map(|()| Verdict::InSync);
        }
        let right = WriteRight::take(&config, &Daemon::project_of(&config)?, "run --once", &stop).await?;
        let outcome = match Daemon::new(config) {
            Ok(mut daemon) => {
                daemon.log_start();
                daemon.write_under(right.lock.clone());
                if right.is_elected() {
                    daemon.forget_earlier_terms();
                }
                Ok(daemon.run_once(&stop).await)
            }
            Err(problem) => Err(problem),
        };
        right.end().await?;
        let Some((status, is_published)) = outcome? else { return Ok(Verdict::Differs) };
        show(&status, global.output);
        Ok(if is_published { status.report.state } else { Verdict::Error })
    })
}

fn show(status: &Status, format: Format) {
    match format {
        Format::Json => print_json(status),
        Format::Markdown => print(&status.readme()),
        Format::Text => {
            if let Some(refused) = &status.refused {
                remark(&faults::styled(&refused.faults));
                print(&format!("Refused {}: {}.\n", short(&refused.revision), faults::tally(&refused.faults)));
            }
            if let Some(applied) = &status.last_applied {
                print(&format!("Applied {}: {}.\n", short(&applied.revision), applied_summary(&applied.resources)));
            }
            format.plan(&status.report);
        }
    }
}
