//! A bare copy of the Git repository. All of this blocks, so it runs off the async threads.

mod address;
mod compact;
mod confinement;
pub mod forge;
mod host_keys;
mod key_type;
mod log;
mod login;
mod password;
mod preflight;
mod process;
mod remote;
mod revert;
mod rollback;
mod signature;
mod surroundings;
mod tree;

pub use log::Log;
pub use process::{configure_process, reconfigure_process};
pub use remote::Remote;
pub use revert::Revert;
pub use rollback::{RollbackGuard, note_to_publish};
pub use signature::Signers;
pub use tree::{GitTree, MAX_ENTRIES};

use crate::base::document::Problem;
use crate::config::StatusConfig;
use git2::build::TreeUpdateBuilder;
use git2::{Commit, ErrorClass, FileMode, Oid, Repository, Signature, Tree};
use signature::{Signed, SigningKey};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

const ACCEPTED: &str = "refs/trueup/accepted";
const OUTGOING: &str = "refs/trueup/outgoing";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Remote(String),
    #[error("someone else pushed to the branch meanwhile")]
    Overtaken,
    #[error("it would bring in more than {} MiB", .0 >> 20)]
    TooLarge(usize),
    #[error("{0}")]
    Unsigned(Problem),
    #[error("the cached copy of the repository cannot be used: {}", .0.message())]
    Cache(#[from] git2::Error),
}

pub struct Mirror {
    pub path: PathBuf,
    pub remote: Remote,
}

pub struct NewCommit<'a> {
    pub branch: &'a str,
    /// The parent of a commit that replaces whatever the branch holds.
    pub anew_from: Option<Oid>,
    /// Paths and contents. Other files on the branch stay.
    pub files: &'a [(String, String)],
    pub message: &'a str,
    pub author: &'a Author,
}

#[derive(Clone)]
pub struct Author {
    name: String,
    email: String,
    key: Option<SigningKey>,
}

impl Author {
    pub fn new(config: &StatusConfig, folder: &Path) -> Result<Self, Problem> {
        let key = config.signing_key.as_ref().map(|path| SigningKey::new(path, folder)).transpose()?;
        Ok(Self { name: config.author_name.clone(), email: config.author_email.clone(), key })
    }

    fn commit(&self, repository: &Repository, message: &str, tree: &Tree, parents: &[&Commit]) -> Result<Oid, Error> {
        let author = Signature::now(&self.name, &self.email)?;
        let Some(key) = &self.key else {
            return Ok(repository.commit(None, &author, &author, message, tree, parents)?);
        };
        let payload = repository.commit_create_buffer(&author, &author, message, tree, parents)?;
        let signature = key.sign(&payload).map_err(Error::Unsigned)?;
        Ok(repository.commit_signed(&String::from_utf8_lossy(&payload), &signature, None)?)
    }
}

pub enum Merge {
    Clean(Oid),
    /// The paths that both sides changed.
    Conflicts(Vec<String>),
    /// The head has more than [`MAX_ENTRIES`] files.
    TooLarge,
}

fn tracking(branch: &str) -> String {
    format!("refs/remotes/origin/{branch}")
}

/// A fetch from a folder loses the error's code, so only its words tell.
fn is_someone_elses(error: &git2::Error) -> bool {
    error.class() == ErrorClass::Config && error.message().ends_with("is not owned by current user")
}

/// Whether the fault lies in the local copy, as after a crash or a full disk, rather than with the server.
fn is_local_damage(error: &git2::Error, repository: &Repository) -> bool {
    use ErrorClass::*;
    error.message().contains(&*repository.path().to_string_lossy())
        || !is_someone_elses(error) && matches!(error.class(), Odb | Object | Reference | Zlib | Tree | Config)
}

impl Mirror {
    fn open(&self) -> Result<Repository, Error> {
        Repository::open_bare(&self.path).or_else(|_| {
            self.wipe();
            Ok(Repository::init_bare(&self.path)?)
        })
    }

    /// The copy is only a cache. If it cannot be got out of the way, making it anew says why.
    fn wipe(&self) {
        let removed = std::fs::remove_dir_all(&self.path).or_else(|_| std::fs::remove_file(&self.path));
        // What a run as root has left in it can be moved, though not removed.
        let aside = self.path.with_extension(format!("{:08x}.discarded", fastrand::u32(..)));
        if removed.is_err() && std::fs::rename(&self.path, &aside).is_ok() {
            tracing::warn!("this user cannot remove an old copy of the repository; delete {}", aside.display());
        }
    }

    /// Wipes the copy if `work` finds it damaged, so that the next fetch makes it anew.
    fn mending<T>(&self, work: impl FnOnce(&Repository) -> Result<T, Error>) -> Result<T, Error> {
        let repository = self.open()?;
        work(&repository).inspect_err(|error| {
            if matches!(error, Error::Cache(error) if is_local_damage(error, &repository)) {
                self.wipe();
            }
        })
    }

    /// Follows the branches wherever they have gone, and forgets those that are no more.
    pub fn fetch(&self, branches: &[&str]) -> Result<(), Error> {
        let refspecs: Vec<_> =
            branches.iter().map(|branch| format!("+refs/heads/{branch}:{}", tracking(branch))).collect();
        self.fetch_specs(&refspecs, None)
    }

    /// For any refs, such as the heads of pull requests. [`Self::head`] then takes their full names. With `most_bytes`,
    /// it gives up on more than that, and on a transfer that takes longer than the timeout in all.
    pub fn fetch_refs(&self, names: &[String], most_bytes: Option<usize>) -> Result<(), Error> {
        let refspecs: Vec<_> = names.iter().map(|name| format!("+{name}:{}", tracking(name))).collect();
        self.fetch_specs(&refspecs, most_bytes)
    }

    /// Drops the other refs that [`Self::fetch_refs`] has brought, so that their objects can go.
    pub fn keep_refs(&self, names: &[String]) -> Result<(), Error> {
        let wanted: HashSet<Vec<u8>> = names.iter().map(|name| tracking(name).into_bytes()).collect();
        let repository = self.open()?;
        for mut reference in repository.references_glob(&tracking("*")).into_iter().flatten().flatten() {
            if !wanted.contains(reference.name_bytes()) {
                // One that stays only keeps its objects.
                let _ = reference.delete();
            }
        }
        Ok(())
    }

    fn fetch_specs(&self, refspecs: &[String], most_bytes: Option<usize>) -> Result<(), Error> {
        let _exclusive = process::exclusive();
        let fetch = || {
            self.remote.fetch(&self.open()?, refspecs, most_bytes)?;
            Ok(compact::compact_if_due(&self.open()?)?)
        };
        match fetch() {
            Err(Error::Cache(error)) => {
                tracing::warn!("fetching the repository anew: {}", error.message());
                let accepted = self.accepted();
                self.wipe();
                fetch()?;
                if let Some(commit) = accepted {
                    self.accept_again(commit);
                }
                Ok(())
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
        self.mending(|repository| Ok(repository.reference(ACCEPTED, commit, true, "").map(drop)?))
    }

    pub fn forget_accepted(&self) {
        let forgotten = self.open().and_then(|repository| Ok(repository.find_reference(ACCEPTED)?.delete()?));
        if forgotten.is_err() && self.accepted().is_some() {
            self.wipe();
        }
    }

    /// After a wipe. A commit that has left the server's history cannot be kept.
    pub fn accept_again(&self, commit: Oid) {
        let _ = self.open().map(|repository| repository.reference(ACCEPTED, commit, true, "").map(drop));
    }

    /// The files below `folder` in a commit. If they turn out to be unreadable, the copy is wiped.
    pub fn read<T>(&self, commit: Oid, folder: &str, read: impl FnOnce(&GitTree) -> T) -> Result<T, Error> {
        let result = GitTree::new(self.open()?, commit, folder).and_then(|tree| {
            let read = read(&tree);
            tree.into_damage().map_or(Ok(read), Err)
        });
        Ok(result.inspect_err(|_| self.wipe())?)
    }

    /// The start of the first line of a commit's message.
    pub fn subject(&self, commit: Oid) -> Option<String> {
        Some(self.log().ok()?.describe(commit)?.subject)
    }

    pub fn signature(&self, commit: Oid) -> Result<Option<Signed>, Error> {
        self.mending(|repository| Ok(Signed::extract(repository, commit)?))
    }

    /// The head and its first parents back to `known`, newest first. Only the head, if `known` is not among them.
    pub fn commits_since(&self, known: Option<Oid>, head: Oid, most: usize) -> Vec<Oid> {
        let mut line = self.lineage(head, most + 1);
        line.truncate(line.iter().position(|commit| Some(*commit) == known).unwrap_or(0).max(1));
        line
    }

    /// The commit and its first parents, newest first.
    pub fn lineage(&self, head: Oid, most: usize) -> Vec<Oid> {
        let repository = self.open().ok();
        let parent = |commit: &Oid| repository.as_ref()?.find_commit(*commit).ok()?.parent_id(0).ok();
        std::iter::successors(Some(head), parent).take(most).collect()
    }

    /// What merging would give, as a commit that only this copy has.
    pub fn merge(&self, base: Oid, head: Oid) -> Result<Merge, Error> {
        self.mending(|repository| Self::merge_in(repository, base, head))
    }

    fn merge_in(repository: &Repository, base: Oid, head: Oid) -> Result<Merge, Error> {
        let parents = [&repository.find_commit(base)?, &repository.find_commit(head)?];
        // Merging lists every file of both sides in memory.
        if tree::has_too_many_entries(repository, parents[1].tree_id())? {
            return Ok(Merge::TooLarge);
        }
        let mut index = repository.merge_commits(parents[0], parents[1], None)?;
        if index.has_conflicts() {
            let sides = index.conflicts()?.flatten().filter_map(|conflict| conflict.our.or(conflict.their));
            return Ok(Merge::Conflicts(sides.map(|side| String::from_utf8_lossy(&side.path).into_owned()).collect()));
        }
        let tree = repository.find_tree(index.write_tree_to(repository)?)?;
        // With a fixed time, merging the same again adds no object.
        let author = Signature::new("trueup", "trueup@localhost", &git2::Time::new(0, 0))?;
        Ok(Merge::Clean(repository.commit(None, &author, &author, "Merge", &tree, &parents)?))
    }

    /// Commits on top of the branch as it was last seen and pushes without force, unless the commit starts it anew.
    pub fn push(&self, commit: &NewCommit) -> Result<(), Error> {
        let _exclusive = process::exclusive();
        self.mending(|repository| self.push_from(repository, commit))
    }

    fn push_from(&self, repository: &Repository, commit: &NewCommit) -> Result<(), Error> {
        let parent = commit.anew_from.or_else(|| self.head(commit.branch));
        let parent = parent.map(|parent| repository.find_commit(parent)).transpose()?;
        let base = match &parent {
            Some(parent) => parent.tree()?,
            None => repository.find_tree(repository.treebuilder(None)?.write()?)?,
        };
        let mut update = TreeUpdateBuilder::new();
        for (path, content) in commit.files {
            update.upsert(path, repository.blob(content.as_bytes())?, FileMode::Blob);
        }
        let tree = repository.find_tree(update.create_updated(repository, &base)?)?;
        let id = commit.author.commit(repository, commit.message, &tree, &Vec::from_iter(&parent))?;
        self.publish(repository, id, commit.branch, commit.anew_from.is_some())
    }

    fn publish(&self, repository: &Repository, commit: Oid, branch: &str, is_forced: bool) -> Result<(), Error> {
        repository.reference(OUTGOING, commit, true, "")?;
        self.remote.push(repository, OUTGOING, branch, is_forced)?;
        repository.reference(&tracking(branch), commit, true, "")?;
        Ok(())
    }
}
