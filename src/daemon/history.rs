//! Reads the commits of the status branch into a history.

use super::publish::STATUS_FILE;
use crate::config::HostConfig;
use crate::git::{Error, Log, Mirror};
use crate::report::history::History;
use crate::report::status::{Origin, Status};
use chrono::{DateTime, Utc};
use git2::Oid;
use std::sync::Arc;

/// The page begins this many status commits back, and keeps as many entries.
const MAX_ON_PAGE: usize = 200;

pub fn origin_of(log: &Log, commit: Oid) -> Option<Origin> {
    let found = log.describe(commit)?;
    Some(Origin { author: found.author, subject: found.subject, pull_request: found.pull_request })
}

/// A project's part of the status branch, as it was at one moment.
#[derive(Clone)]
pub struct StatusBranch {
    mirror: Arc<Mirror>,
    project: String,
    pub head: Oid,
}

impl StatusBranch {
    /// `None` if there is no such branch.
    pub fn of(mirror: &Arc<Mirror>, config: &HostConfig, project: &str) -> Option<Self> {
        let head = mirror.head(&config.status.branch).filter(|_| config.status.enabled)?;
        Some(Self { mirror: mirror.clone(), project: project.to_owned(), head })
    }

    pub fn history(&self, since: Option<DateTime<Utc>>) -> Result<History, Error> {
        let log = self.mirror.log()?;
        let is_recent = |time: i64| since.is_none_or(|since| time >= since.timestamp());
        let recent = log.lineage(self.head).take_while(|(_, time)| is_recent(*time)).count();
        self.read(&log, recent, None)
    }

    /// `earlier` is the history up to some commit, which spares reading that far again.
    pub fn recent_history(&self, earlier: Option<(Oid, History)>) -> Result<History, Error> {
        let log = self.mirror.log()?;
        let known = earlier.and_then(|(head, history)| {
            Some((log.lineage(self.head).take(MAX_ON_PAGE).position(|(commit, _)| commit == head)?, history))
        });
        let mut history = match known {
            Some((newer, history)) => self.read(&log, newer, Some(history))?,
            None => self.read(&log, MAX_ON_PAGE, None)?,
        };
        history.keep_latest(MAX_ON_PAGE);
        Ok(history)
    }

    /// Adds the newest commits to the history of those before them.
    fn read(&self, log: &Log, newest: usize, before: Option<History>) -> Result<History, Error> {
        // A commit that someone made by hand may hold anything.
        let status_in = |commit: Oid, path: &str| -> Result<Option<Status>, Error> {
            Ok(log.file(commit, path)?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
        };
        let has_root = status_in(self.head, STATUS_FILE)?.is_some_and(|status| status.report.project == self.project);
        let path = if has_root { STATUS_FILE.to_owned() } else { format!("{}/{STATUS_FILE}", self.project) };
        let mut lineage = log.lineage(self.head).map(|(commit, _)| commit);
        let commits: Vec<Oid> = lineage.by_ref().take(newest).collect();
        let mut history = match (before, lineage.next()) {
            (Some(history), _) => history,
            (None, Some(older)) => History::after(status_in(older, &path)?),
            (None, None) => History::default(),
        };
        for commit in commits.into_iter().rev() {
            if let Some(status) = status_in(commit, &path)? {
                history.add(status, |revision| origin_of(log, revision.parse().ok()?));
            }
        }
        Ok(history)
    }
}
