use super::output::{Format, print, print_json};
use super::{Global, Outcome, block_on};
use crate::base::document::{Problem, Scalar};
use crate::base::secret::Secret;
use crate::config::HostConfig;
use crate::daemon::enquire::{self, Unanswered};
use crate::git;
use crate::net::http::Endpoint;
use crate::report::markdown;
use crate::report::overview::Overview;

/// Show what the daemon last found: ask it, or read the status branch if it is not on this machine
#[derive(clap::Args)]
pub struct Args {
    /// Ask the daemon at this URL, with the token in TRUEUP_TOKEN. Needs no host configuration
    #[arg(long, value_name = "URL", conflicts_with = "branch")]
    url: Option<String>,
    /// Read the status branch, even if a daemon runs on this machine
    #[arg(long)]
    branch: bool,
}

/// With where it was read.
type Found = (Overview, String);

pub fn run(args: &Args, global: &Global) -> Outcome {
    let token = std::env::var("TRUEUP_TOKEN").ok().filter(|token| !token.is_empty()).map(Secret::new);
    if let Some(url) = &args.url {
        let endpoint = Endpoint::parse(url).map_err(|problem| {
            problem.under("--url").hint("write it as in `http://127.0.0.1:9470`, and put a token in TRUEUP_TOKEN")
        })?;
        return block_on(async {
            match enquire::ask(&endpoint, token.as_ref()).await {
                Ok(overview) => show(from_daemon(overview, &endpoint), global.output),
                Err(Unanswered::Absent(problem) | Unanswered::Denied(problem)) => Err(problem.into()),
            }
        });
    }
    let config = HostConfig::load_without_providers(&super::registry::BUILTINS, global.config.as_deref())?;
    let Some(project) = config.project.as_ref().map(ToString::to_string) else {
        let problem = Problem::new("the host configuration has no `project`, so it has no daemon");
        return Err(problem.hint("use the daemon's configuration, or pass --url").into());
    };
    // SAFETY: the first threads start in `block_on`.
    unsafe { git::configure_process(config.source.as_ref(), &config.folder)? };
    block_on(async {
        let near = if args.branch { None } else { ask_near(&config, &project, token.as_ref()).await? };
        let found = match near {
            // With nobody leading, the branch would pass off old findings as present ones.
            Some(found)
                if found.0.has_findings() || found.0.daemon.iter().any(|daemon| daemon.election_error.is_some()) =>
            {
                found
            }
            Some(found) => from_branch(&config, &project).unwrap_or(found),
            None => from_branch(&config, &project)?,
        };
        show(found, global.output)
    })
}

async fn ask_near(config: &HostConfig, project: &str, token: Option<&Secret>) -> Result<Option<Found>, Problem> {
    let Some(endpoint) = enquire::local_endpoint(config) else { return Ok(None) };
    let answer = match token {
        Some(token) => enquire::ask(&endpoint, Some(token)).await,
        None => enquire::ask_local(&endpoint, config).await,
    };
    match answer {
        Ok(overview) if overview.status.report.project == project => return Ok(Some(from_daemon(overview, &endpoint))),
        Ok(_) => tracing::warn!("the daemon at {endpoint} is another project's; give each its own `listen`"),
        Err(Unanswered::Absent(problem)) => tracing::info!("no daemon answers on this machine: {problem}"),
        Err(Unanswered::Denied(problem)) => {
            let hint = problem.hint.iter().map(|hint| format!("{hint}, or ")).collect::<String>();
            return Err(problem.hint(hint + "pass --branch"));
        }
    }
    Ok(None)
}

fn from_daemon(overview: Overview, endpoint: &Endpoint) -> Found {
    (overview, format!("the daemon at {endpoint}"))
}

fn from_branch(config: &HostConfig, project: &str) -> Result<Found, Problem> {
    let branch = &config.status.branch;
    let status = enquire::fetch_status(config, project)
        .map_err(|error| Problem::new(format!("the status branch could not be read: {error}")))?;
    let status = status.ok_or_else(|| {
        enquire::no_status(config, project)
            .hint("start the daemon with `trueup run`, or pass --url for one that runs elsewhere")
    })?;
    Ok((Overview { status, daemon: None }, format!("the branch {branch}, which does not say if the daemon still runs")))
}

fn show((overview, origin): Found, format: Format) -> Outcome {
    match format {
        Format::Text => print(&overview.text(&origin)),
        Format::Json => print_json(&overview),
        Format::Markdown => print(&overview.status.markdown(&format!("Read from {}.", markdown::code(&origin)))),
    }
    Ok(overview.status.report.state)
}
