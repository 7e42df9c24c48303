use super::output::{Format, print, print_json};
use super::registry::BUILTINS;
use super::{Global, Outcome};
use crate::base::document::{Faults, Problem, Scalar};
use crate::base::value::Name;
use crate::config;
use crate::engine::starter;
use crate::manifest::tree::{Folder, PROJECT_FILE};
use crate::report::{FORMAT_VERSION, Verdict, markdown};
use std::path::{Path, PathBuf};

/// Write a starter project, and a host configuration if there is none
#[derive(clap::Args)]
pub struct Args {
    /// The project's folder
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The project's name, which no other project on the same servers may have [default: the folder's, with a random ending]
    #[arg(long)]
    name: Option<String>,
}

pub fn run(args: &Args, global: &Global) -> Outcome {
    let wanted = args.name.as_deref().map(Name::parse).transpose()?.map(|name| name.to_string());
    let existing = existing_project(&args.dir)?;
    if let Some(name) = existing.as_ref().filter(|name| wanted.as_ref().is_some_and(|wanted| wanted != *name)) {
        let problem = Problem::new(format!("this folder holds the project `{name}` already"));
        return Err(problem.hint("leave out --name, or name another folder").into());
    }
    let project = existing.clone().or(wanted).unwrap_or_else(|| starter::unique_name(&args.dir));
    let config_path = config::place_for(global.config.as_deref())?;

    let (mut written, mut kept) = (Vec::new(), Vec::new());
    let mut note = |path: PathBuf, is_new: bool| {
        let shown = path.strip_prefix(".").unwrap_or(&path).display().to_string();
        if is_new { &mut written } else { &mut kept }.push(shown);
    };
    for (path, text) in
        starter::project(&BUILTINS.registry, &project).into_iter().chain(existing.is_none().then(starter::examples))
    {
        note(args.dir.join(&path), starter::write_below(&args.dir, &path, &text)?);
    }
    let has_new_config = starter::write_new(&config_path, &starter::host_config(&project)?, 0o600)?;
    note(config_path.clone(), has_new_config);
    if has_new_config {
        let (name, schema) = starter::host_config_schema(&BUILTINS);
        let path = config_path.with_file_name(name);
        note(path.clone(), starter::write_new(&path, &schema, 0o666)?);
    }

    let other_project = global.load_config().ok().and_then(|config| config.project);
    let shown = config_path.display();
    let next = match other_project.filter(|other| other.as_str() != project) {
        Some(other) => {
            format!("{shown} is for the project {other}. Run `trueup init --config FILE` for one of its own.")
        }
        None if has_new_config => format!("Next, add your servers to {shown} and run `trueup doctor`."),
        None => "Next, run `trueup doctor`.".to_owned(),
    };
    let text = || format!("{}{}\nThe project is {project}.\n{next}\n", list("Wrote", &written), list("Kept ", &kept));
    match global.output {
        Format::Text => print(&text()),
        Format::Markdown => print(&markdown::fenced("text", &text())),
        Format::Json => print_json(&serde_json::json!({
            "version": FORMAT_VERSION, "project": project, "written": written, "kept": kept
        })),
    }
    Ok(Verdict::InSync)
}

/// The name of the project that the folder holds, as after cloning one to a new machine.
fn existing_project(dir: &Path) -> Result<Option<String>, Faults> {
    let absolute = std::path::absolute(dir)?;
    let nearest = absolute.ancestors().find(|folder| folder.exists());
    let Some(folder) = nearest.and_then(|folder| Folder::around(folder).ok()) else { return Ok(None) };
    if !dir.join(PROJECT_FILE).exists() {
        let problem = Problem::new(format!("{} lies inside the project in {}", dir.display(), folder.root().display()));
        return Err(problem.hint("projects do not nest; name a folder outside it").into());
    }
    Ok(Some(super::load_offline(&folder)?.desired.project.clone()))
}

/// With one line for all the schemas of a folder.
fn list(verb: &str, paths: &[String]) -> String {
    let folded = paths.iter().map(|path| match path.rsplit_once("schemas/") {
        Some((above, _)) if path.ends_with(".json") => format!("{verb} {above}schemas/ (for editors)\n"),
        _ => format!("{verb} {path}\n"),
    });
    let mut lines: Vec<_> = folded.collect();
    lines.dedup();
    lines.concat()
}
