use super::output::{Format, print, print_json, print_verbatim, remark};
use super::{Global, Outcome, block_on};
use crate::base::document::Problem;
use crate::base::words::count;
use crate::engine::Engine;
use crate::engine::capture::{self, ChangedFile};
use crate::manifest::tree::Folder;
use crate::plan::{Action, Cause, Entry, State};
use crate::report::{FORMAT_VERSION, Verdict, markdown, patch};
use serde_json::json;
use std::io::Write;
use std::path::{Path, PathBuf};

const MAX_MISSING_SHOWN: usize = 10;

/// Turn changes made outside Git into a patch to the manifests
#[derive(clap::Args)]
pub struct Args {
    /// A folder of the project
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Edit the files, instead of only printing the patch
    #[arg(long)]
    write: bool,
    /// Keep only the changes to this resource, such as ProxmoxVM/db; may be repeated
    #[arg(long, value_name = "KIND/NAME")]
    only: Vec<String>,
}

pub fn run(args: &Args, global: &Global) -> Outcome {
    let folder = Folder::around(&args.dir)?;
    let config = global.load_config()?;
    block_on(async {
        let engine = Engine::new(&config);
        let loaded = engine.load_project(&config, &folder).await?;
        let mut plan = engine.preview(&loaded.desired).await;
        let ids = || plan.entries.iter().map(|entry| entry.id.as_str());
        if let Some(name) = args.only.iter().find(|name| ids().all(|id| id != *name)) {
            let hint = crate::base::document::did_you_mean(name, ids())
                .unwrap_or("write it as `trueup drift` prints it".into());
            return Err(Problem::new(format!("there is no resource `{name}`")).hint(hint).into());
        }
        plan.entries.retain(|entry| args.only.is_empty() || args.only.contains(&entry.id));
        let unseen = plan.entries.iter().filter(|entry| entry.state == State::Unknown).count();
        let patch = capture::capture(&folder, &config, &loaded.desired.ids, &capture::hand_edits(&plan))?;
        if args.write {
            patch.files.iter().try_for_each(|file| replace(folder.root(), file))?;
        }
        let state = match (unseen, patch.skipped.is_empty() && (args.write || patch.files.is_empty())) {
            (0, true) => Verdict::InSync,
            (0, false) => Verdict::Differs,
            _ => Verdict::Error,
        };
        let unified = patch::unified(&patch);
        match global.output {
            Format::Text => print_verbatim(&unified),
            Format::Markdown if unified.is_empty() => {}
            Format::Markdown => print(&markdown::fenced("diff", &unified)),
            Format::Json => print_json(&json!({
                "version": FORMAT_VERSION, "state": state, "patch": unified, "written": args.write,
                "kept": patch.kept, "skipped": patch.skipped, "unobserved": unseen,
            })),
        }
        remark(&patch::account(&patch));
        if unseen > 0 {
            remark(&format!("{} could not be observed; `trueup drift` says why.\n", count(unseen, "resource")));
        }
        let has_drift = |entry: &Entry| entry.changes.iter().any(|change| change.cause == Cause::Drift);
        let is_missing = |entry: &&Entry| entry.action == Action::Create && !entry.on_hold && !has_drift(entry);
        for entry in plan.entries.iter().filter(is_missing).take(MAX_MISSING_SHOWN) {
            remark(&format!(
                "{} is not on its server; if it was deleted on purpose, remove it from the manifests.\n",
                entry.id
            ));
        }
        remark(&match (patch.files.len(), args.write) {
            (0, _) => "There is nothing to patch.\n".into(),
            (files, true) => format!("Edited {}.\n", count(files, "file")),
            (_, false) => "No file was changed; `trueup capture --write` applies this.\n".into(),
        });
        Ok(state)
    })
}

/// Whole or not at all, and with the permissions that it had.
fn replace(root: &Path, file: &ChangedFile) -> Result<(), Problem> {
    let path = root.join(&file.path);
    let write = || {
        let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(root))?;
        new.write_all(file.after.as_bytes())?;
        new.as_file().set_permissions(path.metadata()?.permissions())?;
        new.persist(&path).map(drop).map_err(|error| error.error)
    };
    write().map_err(|error| {
        Problem::new(format!("cannot write {}: {error}", path.display())).hint("check its folder's permissions")
    })
}
