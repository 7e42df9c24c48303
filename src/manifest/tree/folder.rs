//! A tree on disk.

use super::links::{LinkCheck, Surroundings, Target};
use super::{PROJECT_FILE, Tree};
use crate::base::document::Problem;
use crate::manifest::Registry;
use crate::net::read_file;
use std::io;
use std::path::{Path, PathBuf};

pub struct Folder {
    root: PathBuf,
}

impl Folder {
    /// The project that `start` lies in, found by looking upwards.
    pub fn around(start: &Path) -> Result<Self, Problem> {
        let shown = start.display();
        let start = start
            .canonicalize()
            .map_err(|error| Problem::new(format!("cannot open {shown}: {error}")).hint("name a project's folder"))?;
        let root =
            start.ancestors().find(|folder| folder.join(PROJECT_FILE).symlink_metadata().is_ok()).ok_or_else(|| {
                Problem::new(format!("there is no {PROJECT_FILE} in {} or above it", start.display()))
                    .hint("name a project's folder, or start one with `trueup init`")
            })?;
        Ok(Self { root: root.to_owned() })
    }

    /// A folder that is about to become a project.
    pub fn at(root: &Path) -> Self {
        Self { root: root.to_owned() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }
}

impl Tree for Folder {
    fn list(&self, registry: &Registry, is_excluded: &dyn Fn(&str) -> bool) -> Result<Vec<String>, Problem> {
        let mut files = Vec::new();
        let mut links = LinkCheck::new(self, registry);
        let mut folders = vec![(self.root.clone(), String::new())];
        while let Some((folder, prefix)) = folders.pop() {
            let unreadable = |error: io::Error| {
                Problem::new(format!("cannot list {}: {error}", folder.display()))
                    .hint("make it readable, or list it under `exclude`")
            };
            for entry in std::fs::read_dir(&folder).map_err(unreadable)? {
                let entry = entry.map_err(unreadable)?;
                let name = entry.file_name().to_string_lossy().into_owned();
                let path = format!("{prefix}{name}");
                if is_excluded(&path) {
                    continue;
                }
                let kind = entry.file_type().map_err(unreadable)?;
                if kind.is_symlink() {
                    links.check(&path)?;
                } else if !kind.is_dir() {
                    files.push(path);
                } else if !name.starts_with('.') {
                    if entry.path().join(".git").exists() {
                        return Err(super::not_followed(&path, super::SUBMODULE));
                    }
                    folders.push((entry.path(), format!("{path}/")));
                }
            }
        }
        Ok(files)
    }

    fn read(&self, path: &str) -> Result<Vec<u8>, Problem> {
        let full = self.root.join(path);
        if full.ancestors().take_while(|step| *step != self.root).any(Path::is_symlink) {
            return Err(super::is_link());
        }
        if full.exists() && !full.is_file() {
            return Err(Problem::new("is not a plain file").hint("name a file"));
        }
        read_file(&full)
    }

    fn beside(&self, folder: &str) -> Result<Box<dyn Tree + '_>, Problem> {
        let is_repository = |folder: &Path| folder.join(".git").exists();
        // A copy of the files without Git has no top but the machine's.
        let top = self.root.ancestors().find(|folder| is_repository(folder)).unwrap_or(Path::new("/"));
        let root = super::step_to(top, &self.root, folder)?;
        let mut way_down = root.ancestors().take_while(|step| !self.root.starts_with(step));
        if !root.is_dir() || way_down.any(|step| step.is_symlink() || is_repository(step)) {
            return Err(super::no_such_folder());
        }
        Ok(Box::new(Self { root }))
    }
}

impl Surroundings for Folder {
    fn target(&self, path: &Path) -> Target {
        let full = self.root.join(path);
        match full.metadata() {
            Ok(found) if found.is_dir() => {
                let names = std::fs::read_dir(full)
                    .and_then(|entries| entries.map(|entry| entry.map(|entry| entry.file_name().into())).collect());
                names.map_or(Target::Unknown, Target::Folder)
            }
            Ok(_) => Target::File,
            Err(_) => Target::Unknown,
        }
    }

    fn content(&self, path: &Path) -> Option<Vec<u8>> {
        // Reading a pipe or a device might never end.
        let full = self.root.join(path);
        if full.is_file() { read_file(&full).ok() } else { None }
    }
}
