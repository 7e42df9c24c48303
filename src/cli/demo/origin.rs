//! The demo's Git server: a bare repository, and what people do to it.

use crate::base::document::Problem;
use crate::base::words::short;
use crate::report::status::Status;
use crate::report::text::{Line, Tone, styled};
use git2::build::TreeUpdateBuilder;
use git2::{DiffFormat, DiffOptions, FileMode, Repository, Signature};
use include_dir::{Dir, include_dir};
use std::path::Path;

static EXAMPLE: Dir = include_dir!("$CARGO_MANIFEST_DIR/example-repo");
const MAIN: &str = "refs/heads/main";
const STATUS: &str = "refs/heads/trueup/status";

pub struct Origin(Repository);

fn failed(error: git2::Error) -> Problem {
    Problem::new(format!("the demo's repository failed: {}", error.message()))
}

fn author() -> Result<Signature<'static>, git2::Error> {
    Signature::now("demo", "demo@lab.test")
}

fn add_files(repository: &Repository, folder: &Dir, update: &mut TreeUpdateBuilder) -> Result<(), git2::Error> {
    for file in folder.files() {
        update.upsert(file.path(), repository.blob(file.contents())?, FileMode::Blob);
    }
    folder.dirs().try_for_each(|below| add_files(repository, below, update))
}

impl Origin {
    pub fn create(path: &Path) -> Result<Self, Problem> {
        let repository = Repository::init_bare(path).map_err(failed)?;
        let fill = || {
            let mut update = TreeUpdateBuilder::new();
            add_files(&repository, &EXAMPLE, &mut update)?;
            let empty = repository.find_tree(repository.treebuilder(None)?.write()?)?;
            let tree = repository.find_tree(update.create_updated(&repository, &empty)?)?;
            repository.commit(Some(MAIN), &author()?, &author()?, "Declare the lab", &tree, &[])?;
            repository.set_head(MAIN)
        };
        fill().map_err(failed)?;
        Ok(Self(repository))
    }

    /// Makes each replacement in a file of the project, merges that as a branch, and returns the diff.
    pub fn merge(
        &self,
        branch: &str,
        message: &str,
        project: &str,
        edits: &[(&str, &str, &str)],
    ) -> Result<String, Problem> {
        let merge = || {
            let base = self.0.find_reference(MAIN)?.peel_to_commit()?;
            let mut update = TreeUpdateBuilder::new();
            for of_file in edits.chunk_by(|one, other| one.0 == other.0) {
                let path = Path::new(project).join(of_file[0].0);
                let blob = base.tree()?.get_path(&path)?.to_object(&self.0)?.peel_to_blob()?;
                let text = String::from_utf8_lossy(blob.content()).into_owned();
                let edited = of_file.iter().fold(text, |text, (_, old, new)| text.replacen(old, new, 1));
                update.upsert(&path, self.0.blob(edited.as_bytes())?, FileMode::Blob);
            }
            let tree = self.0.find_tree(update.create_updated(&self.0, &base.tree()?)?)?;
            let change =
                self.0.find_commit(self.0.commit(None, &author()?, &author()?, message, &tree, &[&base])?)?;
            self.0.commit(
                Some(MAIN),
                &author()?,
                &author()?,
                &format!("Merge branch '{branch}'"),
                &tree,
                &[&base, &change],
            )?;

            let mut lines = Vec::new();
            let diff = self.0.diff_tree_to_tree(
                Some(&base.tree()?),
                Some(&tree),
                Some(DiffOptions::new().context_lines(1)),
            )?;
            diff.print(DiffFormat::Patch, |delta, _, line| {
                let text = format!("  {}{}", line.origin(), String::from_utf8_lossy(line.content()).trim_end());
                lines.extend(match line.origin() {
                    'F' => delta
                        .new_file()
                        .path()
                        .map(|path| Line::new(Tone::Plain, format!("git diff {}", path.display()))),
                    '+' => Some(Line::new(Tone::Added, text)),
                    '-' => Some(Line::new(Tone::Removed, text)),
                    ' ' => Some(Line::new(Tone::Quiet, text)),
                    _ => None,
                });
                true
            })?;
            Ok(styled(&lines))
        };
        merge().map_err(failed)
    }

    pub fn status(&self) -> Option<Status> {
        let file = self.0.revparse_single(&format!("{STATUS}:status.json")).ok()?;
        serde_json::from_slice(file.as_blob()?.content()).ok()
    }

    pub fn status_log(&self) -> Result<String, Problem> {
        let head = self.0.find_reference(STATUS).and_then(|branch| branch.peel_to_commit()).map_err(failed)?;
        let commits = std::iter::successors(Some(head), |commit| commit.parent(0).ok());
        Ok(commits
            .map(|commit| {
                format!(
                    "{} {}\n",
                    short(&commit.id().to_string()),
                    String::from_utf8_lossy(commit.summary_bytes().unwrap_or_default())
                )
            })
            .collect())
    }
}
