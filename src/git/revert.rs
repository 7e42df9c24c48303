//! Pushes the revert of a commit to a branch of its own.

use super::{Author, Error, Mirror, process};
use git2::Oid;

pub struct Revert<'a> {
    pub commit: Oid,
    /// The head that it is reverted on.
    pub onto: Oid,
    pub branch: &'a str,
    pub message: &'a str,
    pub author: &'a Author,
}

impl Mirror {
    /// False if later commits have changed the same lines, so that nothing was pushed.
    pub fn push_revert(&self, revert: &Revert) -> Result<bool, Error> {
        let _exclusive = process::exclusive();
        self.mending(|repository| {
            let (commit, onto) = (repository.find_commit(revert.commit)?, repository.find_commit(revert.onto)?);
            // A merge is reverted to its first parent, which is the branch as it was.
            let mainline = u32::from(commit.parent_count() > 1);
            let mut index = repository.revert_commit(&commit, &onto, mainline, None)?;
            if index.has_conflicts() {
                return Ok(false);
            }
            let tree = repository.find_tree(index.write_tree_to(repository)?)?;
            let id = revert.author.commit(repository, revert.message, &tree, &[&onto])?;
            self.publish(repository, id, revert.branch, true)?;
            Ok(true)
        })
    }
}
