//! Pushes one commit to a repository on this machine, by copying its new objects there.
//!
//! libgit2's own push cannot write to a repository that has a work tree. It also leaves a pack behind each time, and with
//! no Git server to merge those, every later fetch and push would have to open them all.

use git2::{Error, ErrorClass, ErrorCode, ObjectType, Odb, Oid, Repository};

/// `branch` is a full name. Unless `is_forced`, it must be at the commit's parent.
pub fn push(cache: &Repository, commit: Oid, to: &Repository, branch: &str, is_forced: bool) -> Result<(), Error> {
    if !to.is_bare() && to.head().is_ok_and(|head| head.name_bytes() == branch.as_bytes()) {
        return Err(Error::from_str("the status branch is checked out there"));
    }
    let (source, target) = (cache.odb()?, to.odb()?);
    let commit = cache.find_commit(commit)?;
    let (parent, present) = (commit.parent_ids().next(), to.refname_to_id(branch).ok());
    let has_moved = || Error::new(ErrorCode::NotFastForward, ErrorClass::Reference, "the branch has moved");
    if !is_forced && present != parent || parent.is_some_and(|parent| !target.exists(parent)) {
        return Err(has_moved());
    }
    copy_folder(cache, commit.tree_id(), &source, &target)?;
    copy(commit.id(), &source, &target)?;
    super::check_fence()?;
    match to.reference_matching(branch, commit.id(), true, present.unwrap_or(Oid::ZERO_SHA1), "push") {
        Err(error) if error.code() == ErrorCode::Modified => Err(has_moved()),
        written => written.map(drop),
    }
}

/// A folder is written after its files, so one that is there already is whole.
fn copy_folder(cache: &Repository, folder: Oid, source: &Odb, target: &Odb) -> Result<(), Error> {
    if target.exists(folder) {
        return Ok(());
    }
    for entry in &cache.find_tree(folder)? {
        match entry.kind() {
            Some(ObjectType::Tree) => copy_folder(cache, entry.id(), source, target)?,
            Some(ObjectType::Blob) if !target.exists(entry.id()) => copy(entry.id(), source, target)?,
            _ => {}
        }
    }
    copy(folder, source, target)
}

fn copy(id: Oid, source: &Odb, target: &Odb) -> Result<(), Error> {
    let object = source.read(id)?;
    target.write(object.kind(), object.data()).map(drop)
}
