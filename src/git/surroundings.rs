//! What the symbolic links of a project lead to, anywhere in its commit.

use crate::base::document::MAX_FILE_BYTES;
use crate::manifest::tree::links::{Surroundings, Target};
use git2::{FileMode, ObjectType, Oid, Repository};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

/// More links than this on the way to one file are taken for a loop.
const MAX_LINKS: usize = 8;
/// Linux follows no longer one.
const MAX_LINK_BYTES: u64 = 4096;

pub(super) struct Commit<'a> {
    pub repository: &'a Repository,
    /// The commit's tree.
    pub top: Oid,
    /// The project's folder in it.
    pub folder: &'a Path,
}

impl Commit<'_> {
    /// The object at a path, through any links. `None` if there is none, or the path leaves the repository.
    fn resolve(&self, path: &Path) -> Option<(Oid, ObjectType)> {
        let mut trail = vec![(self.top, ObjectType::Tree)];
        let mut links = 0;
        self.walk(&self.folder.join(path), &mut trail, &mut links)?;
        trail.pop()
    }

    /// `trail` holds the objects from the top down to where the walk stands.
    fn walk(&self, path: &Path, trail: &mut Vec<(Oid, ObjectType)>, links: &mut usize) -> Option<()> {
        for step in path.components() {
            match step {
                Component::CurDir => {}
                Component::ParentDir if trail.len() > 1 => trail.truncate(trail.len() - 1),
                Component::Normal(name) => {
                    let folder = self.repository.find_tree(trail.last()?.0).ok()?;
                    let entry = folder.get_name_bytes(name.as_bytes())?;
                    if entry.filemode() != i32::from(FileMode::Link) {
                        trail.push((entry.id(), entry.kind()?));
                        continue;
                    }
                    *links += 1;
                    if *links > MAX_LINKS {
                        return None;
                    }
                    let target = self.blob(entry.id(), MAX_LINK_BYTES)?;
                    self.walk(Path::new(OsStr::from_bytes(&target)), trail, links)?;
                }
                _ => return None,
            }
        }
        Some(())
    }

    fn blob(&self, id: Oid, most_bytes: u64) -> Option<Vec<u8>> {
        let (size, _) = self.repository.odb().ok()?.read_header(id).ok()?;
        if size as u64 > most_bytes {
            return None;
        }
        Some(self.repository.find_blob(id).ok()?.content().to_vec())
    }
}

impl Surroundings for Commit<'_> {
    fn target(&self, path: &Path) -> Target {
        match self.resolve(path) {
            Some((_, ObjectType::Blob)) => Target::File,
            Some((id, ObjectType::Tree)) => self.repository.find_tree(id).map_or(Target::Unknown, |folder| {
                Target::Folder(
                    folder.iter().map(|entry| PathBuf::from(OsStr::from_bytes(entry.name_bytes()))).collect(),
                )
            }),
            _ => Target::Unknown,
        }
    }

    fn content(&self, path: &Path) -> Option<Vec<u8>> {
        self.blob(self.resolve(path)?.0, MAX_FILE_BYTES)
    }
}
