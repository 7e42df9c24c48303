use super::output::{Format, print, print_json, remark};
use super::registry::BUILTINS;
use super::{Global, Outcome, block_on};
use crate::base::document::{Faults, Problem, Scalar};
use crate::base::value::Ttl;
use crate::engine::import::{self, Destination, Import};
use crate::manifest::tree::PROJECT_FILE;
use crate::provider::import::Filter;
use crate::providers::powerdns::ZoneFile;
use crate::report::{self, FORMAT_VERSION, Verdict, markdown};
use serde_json::json;
use std::path::PathBuf;

/// The filters that mean nothing for a file.
const OF_SERVERS: [&str; 4] = ["vmids", "tags", "pools", "names"];

/// Write manifests that adopt what the servers already have, and change nothing there
#[derive(clap::Args)]
pub struct Args {
    /// The folder to write to. If it is in no project, it becomes one
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Read this BIND zone file instead of the servers; may be repeated
    #[arg(long, value_name = "FILE", conflicts_with_all = OF_SERVERS)]
    zone_file: Vec<PathBuf>,
    /// Read this octoDNS zone, a YAML file or a split zone's folder, instead of the servers; may be repeated
    #[arg(long, value_name = "PATH", conflicts_with_all = OF_SERVERS)]
    octodns: Vec<PathBuf>,
    /// The time to live of octoDNS records that give none. Default: what octoDNS's configuration says, if that is found
    #[arg(long, value_name = "TIME", requires = "octodns", value_parser = |text: &str| Ttl::parse(text).map_err(|problem| problem.to_string()))]
    default_ttl: Option<Ttl>,
    /// Take a signed zone file without its keys. Its parent must have no DS record for it
    #[arg(long, requires = "zone_file")]
    without_dnssec: bool,
    /// Say what would be written, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    filter: Filter,
}

pub fn run(args: &Args, global: &Global) -> Outcome {
    if args.zone_file.is_empty() && args.octodns.is_empty() {
        let config = global.load_config()?;
        if config.providers.is_empty() {
            let problem = Problem::new("the host configuration has no provider to import from");
            return Err(problem.hint("add your servers under `providers`, and check them with `trueup doctor`").into());
        }
        let destination = Destination::open(&BUILTINS.registry, &args.dir, config.project.as_ref())?;
        return block_on(async {
            conclude(args, global, &destination, &import::from_servers(&destination, &config, &args.filter).await?)
        });
    }
    // Not under the configuration's `project`: no server is asked what that owns, and a plan would delete it.
    let destination = Destination::open(&BUILTINS.registry, &args.dir, None)?;
    let provider = args.filter.providers.first().map(String::as_str);
    let zones = read_zones(args)?;
    let import = import::from_files(&destination, |findings| {
        for zone in zones {
            zone.describe(provider, findings);
        }
    })?;
    let verdict = conclude(args, global, &destination, &import);
    if let Some(other) = global.load_config().ok().and_then(|config| config.project)
        && destination.is_new()
    {
        remark(&format!(
            "This is a new project, and the host configuration is for {other}. To add to that one, import into its folder.\n"
        ));
    }
    verdict
}

fn read_zones(args: &Args) -> Result<Vec<ZoneFile>, Faults> {
    let Filter { zones, providers, .. } = &args.filter;
    if providers.len() > 1 || zones.len() > 1 || zones.len() == 1 && args.zone_file.len() + args.octodns.len() > 1 {
        let problem = Problem::new(
            "when files are imported, `--zone` can be given only for a single file, and `--provider` only once",
        );
        return Err(problem.hint("import them one at a time").into());
    }
    let bind = args.zone_file.iter().map(|path| ZoneFile::bind(path, zones.first()));
    let octodns = args.octodns.iter().map(|path| ZoneFile::octodns(path, zones.first(), args.default_ttl));
    let files = bind.chain(octodns).collect::<Result<Vec<_>, _>>()?;
    if !args.without_dnssec {
        files.iter().try_for_each(ZoneFile::check_unsigned)?;
    }
    Ok(files)
}

fn conclude(args: &Args, global: &Global, destination: &Destination, import: &Import) -> Outcome {
    if !args.dry_run {
        destination.write(&import.files)?;
    }
    let state =
        if import.omissions.iter().any(|omission| omission.is_unread) { Verdict::Error } else { Verdict::InSync };
    let text = || report::import::text(import, destination.is_new().then_some(PROJECT_FILE));
    let summary = report::import::summary(import, !args.dry_run);
    match global.output {
        Format::Text => print(&format!("{}{summary}\n", text())),
        Format::Markdown if text().is_empty() => print(&format!("**{summary}**\n")),
        Format::Markdown => print(&format!("**{summary}**\n\n{}", markdown::fenced("text", &text()))),
        Format::Json => {
            let files = import.files.iter().map(|file| json!({"path": file.path, "resources": file.resources}));
            print_json(&json!({
                "version": FORMAT_VERSION, "state": state, "project": import.project, "summary": summary,
                "root": destination.root().to_string_lossy(), "written": !args.dry_run, "files": files.collect::<Vec<_>>(),
                "omissions": import.omissions, "alreadyDeclared": import.already_declared,
            }))
        }
    }
    if !args.dry_run && !import.files.is_empty() {
        remark("No server was changed. Read the files, then run `trueup plan` and `trueup apply` in the project.\n");
    }
    Ok(state)
}
