//! Reads older commits. It never repairs the copy, so it may run beside a loop that fetches.

use super::{Error, Mirror};
use git2::{Oid, Repository};
use regex::Regex;
use std::path::Path;
use std::sync::LazyLock;

const MAX_CHARACTERS: usize = 200;

pub struct Log(Repository);

pub struct Description {
    pub author: String,
    pub subject: String,
    /// If the message names one, as those that forges write do.
    pub pull_request: Option<u64>,
}

impl Mirror {
    pub fn log(&self) -> Result<Log, Error> {
        Ok(Log(Repository::open_bare(&self.path)?))
    }
}

fn pull_request_in(message: &str) -> Option<u64> {
    static NAMED: LazyLock<Regex> = LazyLock::new(|| {
        let forms = [
            r"\AMerge pull request #(\d+) ",
            r"\AMerge pull request '.*' \(#(\d+)\) from ",
            r"\A.* \(#(\d+)\)$",
            r"^See merge request \S*!(\d+)$",
        ];
        Regex::new(&format!("(?m){}", forms.join("|"))).expect("a fixed pattern")
    });
    NAMED.captures(message)?.iter().skip(1).flatten().next()?.as_str().parse().ok()
}

impl Log {
    /// The commit and its first parents, newest first, each with its time in seconds since 1970.
    pub fn lineage(&self, head: Oid) -> impl Iterator<Item = (Oid, i64)> {
        let commits = std::iter::successors(self.0.find_commit(head).ok(), |commit| commit.parent(0).ok());
        commits.map(|commit| (commit.id(), commit.time().seconds()))
    }

    /// `None` if the commit has no such file.
    pub fn file(&self, commit: Oid, path: &str) -> Result<Option<Vec<u8>>, Error> {
        let Ok(entry) = self.0.find_commit(commit)?.tree()?.get_path(Path::new(path)) else { return Ok(None) };
        Ok(entry.to_object(&self.0)?.as_blob().map(|blob| blob.content().to_vec()))
    }

    pub fn describe(&self, commit: Oid) -> Option<Description> {
        let commit = self.0.find_commit(commit).ok()?;
        let start = |bytes: &[u8]| String::from_utf8_lossy(bytes).chars().take(MAX_CHARACTERS).collect();
        Some(Description {
            author: start(commit.author().name_bytes()),
            subject: start(commit.summary_bytes().unwrap_or_default()),
            pull_request: pull_request_in(&String::from_utf8_lossy(commit.message_bytes())),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_forge_s_message_gives_its_pull_request() {
        let messages = [
            "Merge pull request #12 from ops/topic\n\nFixes #3",
            "Merge pull request 'Undo (#4)' (#12) from topic into main\n",
            "Add a node (#12)\n\n* First try (#5)\n",
            "Merge branch 'topic' into 'main'\n\nSee merge request infra/lab!12",
        ];
        assert_eq!(messages.map(pull_request_in), [Some(12); 4]);
        assert_eq!(pull_request_in("Fix #7\n\nAs before (#5)\n"), None);
    }
}
