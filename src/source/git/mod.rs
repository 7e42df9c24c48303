//! A bare copy of the Git repository. All of this blocks, so it runs off the async threads.

mod remote;
mod tree;

pub use remote::{Remote, configure_process};
pub use tree::GitTree;

use git2::build::TreeUpdateBuilder;
use git2::{ErrorClass, FileMode, Oid, Repository, Signature};
use std::path::PathBuf;

const ACCEPTED: &str = "refs/trueup/accepted";
const OUTGOING: &str = "refs/trueup/outgoing";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Remote(String),
    #[error("someone else pushed to the branch meanwhile")]
    Overtaken,
    #[error("the cached copy of the repository cannot be used: {}", .0.message())]
    Cache(#[from] git2::Error),
}

pub struct Mirror {
    pub path: PathBuf,
    pub remote: Remote,
}

pub struct NewCommit<'a> {
    pub branch: &'a str,
    /// Paths and contents. Other files on the branch stay.
    pub files: &'a [(String, String)],
    pub message: &'a str,
    pub author: (&'a str, &'a str),
}

fn tracking(branch: &str) -> String {
    format!("refs/remotes/origin/{branch}")
}

/// Whether the fault lies in the local copy, as after a crash or a full disk, rather than with the server.
fn is_local_damage(error: &git2::Error, repository: &Repository) -> bool {
    use ErrorClass::*;
    error.message().contains(&*repository.path().to_string_lossy())
        || matches!(error.class(), Odb | Object | Reference | Zlib | Tree | Config)
}

impl Mirror {
    fn open(&self) -> Result<Repository, Error> {
        Repository::open_bare(&self.path).or_else(|_| {
            self.wipe();
            Ok(Repository::init_bare(&self.path)?)
        })
    }

    /// The copy is only a cache. If it cannot be removed, making it anew says why.
    fn wipe(&self) {
        let _ = std::fs::remove_dir_all(&self.path);
    }

    /// Follows the branches wherever they have gone, and forgets those that are no more.
    pub fn fetch(&self, branches: &[&str]) -> Result<(), Error> {
        let refspecs: Vec<_> =
            branches.iter().map(|branch| format!("+refs/heads/{branch}:{}", tracking(branch))).collect();
        match self.remote.fetch(&self.open()?, &refspecs) {
            Err(Error::Cache(error)) => {
                tracing::warn!("fetching the repository anew: {}", error.message());
                self.wipe();
                self.remote.fetch(&self.open()?, &refspecs)
            }
            done => done,
        }
    }

    /// As last fetched or pushed.
    pub fn head(&self, branch: &str) -> Option<Oid> {
        self.open().ok()?.refname_to_id(&tracking(branch)).ok()
    }

    pub fn accepted(&self) -> Option<Oid> {
        self.open().ok()?.refname_to_id(ACCEPTED).ok()
    }

    /// Keeps a commit through force-pushes and restarts.
    pub fn accept(&self, commit: Oid) -> Result<(), Error> {
        self.open()?.reference(ACCEPTED, commit, true, "")?;
        Ok(())
    }

    /// The files below `folder` in a commit. If they turn out to be unreadable, the copy is wiped.
    pub fn read<T>(&self, commit: Oid, folder: &str, read: impl FnOnce(&GitTree) -> T) -> Result<T, Error> {
        let result = GitTree::new(self.open()?, commit, folder).and_then(|tree| {
            let read = read(&tree);
            tree.into_damage().map_or(Ok(read), Err)
        });
        Ok(result.inspect_err(|_| self.wipe())?)
    }

    /// Commits on top of the branch as it was last seen, and pushes without force.
    pub fn push(&self, commit: &NewCommit) -> Result<(), Error> {
        let repository = self.open()?;
        let parent = self.head(commit.branch).map(|head| repository.find_commit(head)).transpose()?;
        let base = match &parent {
            Some(parent) => parent.tree()?,
            None => repository.find_tree(repository.treebuilder(None)?.write()?)?,
        };
        let mut update = TreeUpdateBuilder::new();
        for (path, content) in commit.files {
            update.upsert(path, repository.blob(content.as_bytes())?, FileMode::Blob);
        }
        let tree = repository.find_tree(update.create_updated(&repository, &base)?)?;
        let author = Signature::now(commit.author.0, commit.author.1)?;
        let id =
            repository.commit(None, &author, &author, commit.message, &tree, &parent.iter().collect::<Vec<_>>())?;
        repository.reference(OUTGOING, id, true, "")?;
        self.remote.push(&repository, OUTGOING, commit.branch)?;
        repository.reference(&tracking(commit.branch), id, true, "")?;
        Ok(())
    }
}
