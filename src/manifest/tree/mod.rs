//! A revision of the manifests as a read-only tree of files, from a folder or from Git.

mod folder;
pub mod links;

pub use folder::Folder;

use super::Registry;
use crate::base::document::Problem;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub const PROJECT_FILE: &str = "trueup.yaml";

pub trait Tree {
    /// The path of every file outside dot folders and what `is_excluded` rejects. It fails on a symbolic link that may
    /// lead to manifests, and leaves the others out.
    fn list(&self, registry: &Registry, is_excluded: &dyn Fn(&str) -> bool) -> Result<Vec<String>, Problem>;

    /// Reads a path from [`inside_tree`]. Symbolic links are not followed. A fault's message continues the path.
    fn read(&self, path: &str) -> Result<Vec<u8>, Problem>;

    /// Another folder of the same repository, by its path from this one. A fault's message continues that path.
    fn beside(&self, folder: &str) -> Result<Box<dyn Tree + '_>, Problem>;
}

/// A tree in which some files have other contents.
pub struct Overlay<'a> {
    below: &'a dyn Tree,
    pub files: BTreeMap<String, String>,
}

impl<'a> Overlay<'a> {
    pub fn on(below: &'a dyn Tree) -> Self {
        Self { below, files: BTreeMap::new() }
    }
}

impl Tree for Overlay<'_> {
    fn list(&self, registry: &Registry, is_excluded: &dyn Fn(&str) -> bool) -> Result<Vec<String>, Problem> {
        self.below.list(registry, is_excluded)
    }

    fn read(&self, path: &str) -> Result<Vec<u8>, Problem> {
        self.files.get(path).map_or_else(|| self.below.read(path), |text| Ok(text.clone().into()))
    }

    fn beside(&self, folder: &str) -> Result<Box<dyn Tree + '_>, Problem> {
        self.below.beside(folder)
    }
}

/// A path in its plain form, provided that it stays inside the tree.
pub fn inside_tree(path: &str) -> Result<String, Problem> {
    let leaves =
        || Problem::new("lies outside the project").hint("paths are relative to the folder that holds trueup.yaml");
    let mut parts = Vec::new();
    for part in path.split(['/', '\\']) {
        match part {
            "" | "." => {}
            ".." => {
                parts.pop().ok_or_else(leaves)?;
            }
            ".git" => return Err(leaves()),
            part => parts.push(part),
        }
    }
    if path.starts_with('/') { Err(leaves()) } else { Ok(parts.join("/")) }
}

/// The folder that `path` leads to from `start`, unless that lies above `top`.
pub fn step_to(top: &Path, start: &Path, path: &str) -> Result<PathBuf, Problem> {
    let mut folder = start.to_owned();
    for step in path.split('/') {
        if step != ".." {
            folder.push(step);
        } else if folder == top || !folder.pop() {
            return Err(Problem::new("lies outside the repository").hint("only its own folders can be included"));
        }
    }
    Ok(folder)
}

pub fn no_such_folder() -> Problem {
    Problem::new("is not a folder of the repository")
        .hint("check the path; symbolic links and submodules are not followed")
}

pub fn is_link() -> Problem {
    Problem::new("is or lies behind a symbolic link")
        .hint("links are not followed; move the file here, or list the link under `exclude`")
}

/// Skipping it would read as removing whatever it declares.
pub fn not_followed(path: &str, what: &str) -> Problem {
    Problem::new(format!("{path} is {what}, which is not followed, so manifests in it would be missed"))
        .hint("if it holds none, list it under `exclude` in trueup.yaml; otherwise move them here")
}

pub const SUBMODULE: &str = "a submodule or another repository";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_cannot_leave_the_tree() {
        assert_eq!(inside_tree("./a/../b/c").unwrap(), "b/c");
        for path in ["../x", "a/../../x", "/etc/passwd", ".git/config", "..\\x"] {
            assert!(inside_tree(path).is_err(), "{path}");
        }
    }
}
