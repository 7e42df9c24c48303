//! The files of one commit.

use super::surroundings::Commit;
use crate::base::document::{MAX_FILE_BYTES, Problem};
use crate::manifest::Registry;
use crate::manifest::tree::links::LinkCheck;
use crate::manifest::tree::{SUBMODULE, Tree, is_link, no_such_folder, not_followed, step_to};
use crate::net::{file_is_missing, file_is_too_large};
use git2::{ErrorClass, ErrorCode, FileMode, ObjectType, Oid, Repository};
use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// Git can name one folder many times over in a few bytes.
pub const MAX_ENTRIES: usize = 1_000_000;

pub struct GitTree {
    repository: Rc<Repository>,
    /// The commit's tree, and the project's folder in it.
    top: Oid,
    folder: PathBuf,
    /// `None` if the commit has no such folder.
    root: Option<Oid>,
    /// The plain files that [`Tree::list`] has found. libgit2 would parse a large folder anew for each file in it.
    listed: RefCell<HashMap<String, Oid>>,
    /// A fault of the copy, which must not pass for a fault of the revision.
    damage: Rc<RefCell<Option<git2::Error>>>,
}

/// Whether a path leads to nothing, rather than through a folder whose object is damaged or lost.
fn is_absence(error: &git2::Error) -> bool {
    // A path that libgit2 cannot be given has no class.
    matches!((error.class(), error.code()), (ErrorClass::Tree, ErrorCode::NotFound) | (ErrorClass::None, _))
}

impl GitTree {
    pub(super) fn new(repository: Repository, commit: Oid, folder: &str) -> Result<Self, git2::Error> {
        let top = repository.find_commit(commit)?.tree_id();
        Self::at(Rc::new(repository), top, folder.into(), Rc::default())
    }

    fn at(
        repository: Rc<Repository>,
        top: Oid,
        folder: PathBuf,
        damage: Rc<RefCell<Option<git2::Error>>>,
    ) -> Result<Self, git2::Error> {
        let mut root = Some(top);
        if folder != Path::new("") {
            root = match repository.find_tree(top)?.get_path(&folder) {
                Ok(entry) => (entry.kind() == Some(ObjectType::Tree)).then(|| entry.id()),
                Err(error) if is_absence(&error) => None,
                Err(damage) => return Err(damage),
            };
        }
        Ok(Self { repository, top, folder, root, listed: RefCell::default(), damage })
    }

    pub(super) fn into_damage(self) -> Option<git2::Error> {
        self.damage.take()
    }

    fn damaged(&self, error: git2::Error) -> Problem {
        let problem = Problem::new(format!("cannot be read: {}", error.message()));
        self.damage.replace(Some(error));
        problem
    }

    fn find_file(&self, path: &str) -> Result<Oid, Problem> {
        if let Some(id) = self.listed.borrow().get(path) {
            return Ok(*id);
        }
        let root = self.root.ok_or_else(|| file_is_missing().hint("check `source.path` in the host configuration"))?;
        let root = self.repository.find_tree(root).map_err(|error| self.damaged(error))?;
        let entry = root
            .get_path(Path::new(path))
            .map_err(|error| if is_absence(&error) { file_is_missing() } else { self.damaged(error) })?;
        if entry.filemode() == i32::from(FileMode::Link) {
            return Err(is_link());
        } else if entry.kind() != Some(ObjectType::Blob) {
            return Err(Problem::new("is not a plain file").hint("name a file"));
        }
        Ok(entry.id())
    }
}

/// Counts no further than [`MAX_ENTRIES`], however often the tree names one folder.
pub(super) fn has_too_many_entries(repository: &Repository, tree: Oid) -> Result<bool, git2::Error> {
    let mut folders = vec![tree];
    let mut entries = 0;
    while let Some(id) = folders.pop() {
        let folder = repository.find_tree(id)?;
        entries += folder.len();
        if entries > MAX_ENTRIES {
            return Ok(true);
        }
        folders.extend(folder.iter().filter(|entry| entry.kind() == Some(ObjectType::Tree)).map(|entry| entry.id()));
    }
    Ok(false)
}

impl Tree for GitTree {
    fn beside(&self, folder: &str) -> Result<Box<dyn Tree + '_>, Problem> {
        let folder = step_to(Path::new(""), &self.folder, folder)?;
        let tree = Self::at(self.repository.clone(), self.top, folder, self.damage.clone());
        let tree = tree.map_err(|error| self.damaged(error))?;
        if tree.root.is_none() {
            return Err(no_such_folder());
        }
        Ok(Box::new(tree))
    }

    fn list(&self, registry: &Registry, is_excluded: &dyn Fn(&str) -> bool) -> Result<Vec<String>, Problem> {
        let mut files = Vec::new();
        let mut folders: Vec<_> = self.root.map(|root| (root, String::new())).into_iter().collect();
        let mut entries = 0;
        let commit = Commit { repository: &self.repository, top: self.top, folder: &self.folder };
        let mut links = LinkCheck::new(&commit, registry);
        while let Some((id, prefix)) = folders.pop() {
            let folder = self.repository.find_tree(id).map_err(|error| self.damaged(error))?;
            entries += folder.len();
            if entries > MAX_ENTRIES {
                return Err(Problem::new(format!("the project has more than {MAX_ENTRIES} files"))
                    .hint("list some folders under `exclude`"));
            }
            for entry in &folder {
                let name = String::from_utf8_lossy(entry.name_bytes());
                let path = format!("{prefix}{name}");
                match entry.kind() {
                    _ if is_excluded(&path) => {}
                    Some(ObjectType::Commit) if !name.starts_with('.') => return Err(not_followed(&path, SUBMODULE)),
                    Some(ObjectType::Blob) if entry.filemode() == i32::from(FileMode::Link) => links.check(&path)?,
                    Some(ObjectType::Blob) => {
                        self.listed.borrow_mut().insert(path.clone(), entry.id());
                        files.push(path);
                    }
                    Some(ObjectType::Tree) if !name.starts_with('.') => folders.push((entry.id(), format!("{path}/"))),
                    _ => {}
                }
            }
        }
        Ok(files)
    }

    fn read(&self, path: &str) -> Result<Vec<u8>, Problem> {
        let id = self.find_file(path)?;
        let (size, _) =
            self.repository.odb().and_then(|objects| objects.read_header(id)).map_err(|error| self.damaged(error))?;
        if size as u64 > MAX_FILE_BYTES {
            return Err(file_is_too_large());
        }
        Ok(self.repository.find_blob(id).map_err(|error| self.damaged(error))?.content().to_vec())
    }
}
