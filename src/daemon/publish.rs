//! Commits status to its branch. Status is only a report: nothing waits for it, and nothing is planned from it.

use super::{blocking, note_failure};
use crate::config::StatusConfig;
use crate::engine::Backoff;
use crate::git::{Author, Error, Mirror, NewCommit, note_to_publish};
use crate::manifest::tree::Tree;
use crate::report::status::{Applied, Status, add_applied};
use std::collections::VecDeque;
use std::sync::Arc;
use tokio::time::Instant;

pub(super) const STATUS_FILE: &str = "status.json";
const PUSH_ATTEMPTS: usize = 3;
/// Of the revisions that were applied while pushes failed, the latest this many are kept.
const MAX_UNPUBLISHED: usize = 50;

pub struct Publisher {
    mirror: Arc<Mirror>,
    config: StatusConfig,
    author: Author,
    backoff: Backoff,
    last_error: Option<String>,
    /// For each revision, oldest first: its last status that applied something, with all that has not been published.
    unpublished: VecDeque<Status>,
}

impl Publisher {
    pub fn new(mirror: Arc<Mirror>, config: StatusConfig, author: Author) -> Self {
        Self { mirror, config, author, backoff: Backoff::default(), last_error: None, unpublished: VecDeque::new() }
    }

    pub fn inherit(&mut self, earlier: Self) {
        self.unpublished = earlier.unpublished;
    }

    pub fn retry_at(&self) -> Option<Instant> {
        if self.last_error.is_some() { self.backoff.retry_at() } else { None }
    }

    pub async fn publish(&mut self, status: &Status, former_names: Vec<String>, server_is_up: bool) {
        if !self.config.enabled {
            return;
        }
        let mut status = status.clone();
        if let Some(earlier) = self.unpublished.pop_back_if(|earlier| earlier.revision == status.revision) {
            status.last_applied = match (earlier.last_applied, status.last_applied) {
                (Some(Applied { mut resources, .. }), Some(later)) => {
                    add_applied(&mut resources, later.resources);
                    Some(Applied { resources, ..later })
                }
                (earlier, later) => later.or(earlier),
            };
        }
        self.unpublished.drain(..self.unpublished.len().saturating_sub(MAX_UNPUBLISHED));
        let mut owed: Vec<Status> = self.unpublished.iter().cloned().collect();
        if status.last_applied.is_some() {
            self.unpublished.push_back(status.clone());
        }
        if !server_is_up {
            // The next fetch that works brings the next try.
            self.last_error = None;
            return;
        } else if self.backoff.is_resting() {
            return;
        }
        owed.push(status);
        let (mirror, config, author) = (self.mirror.clone(), self.config.clone(), self.author.clone());
        let push_all = move || {
            owed.iter().enumerate().try_for_each(|(done, status)| {
                push(&mirror, &config, &author, status, &former_names).map_err(|error| (done, error))
            })
        };
        match blocking(push_all).await {
            Ok(()) => {
                self.backoff = Backoff::default();
                self.last_error = None;
                self.unpublished.clear();
            }
            Err((done, error)) => {
                self.unpublished.drain(..done.min(self.unpublished.len()));
                note_failure(&mut self.backoff, &mut self.last_error, format!("status was not published: {error}"))
            }
        }
    }
}

fn push(
    mirror: &Mirror,
    config: &StatusConfig,
    author: &Author,
    status: &Status,
    former_names: &[String],
) -> Result<(), Error> {
    for _ in 0..PUSH_ATTEMPTS {
        let (folder, previous) = find_previous(mirror, config, &status.report.project, former_names)?;
        let Some(next) = status.following(previous.as_ref()) else { return Ok(()) };
        let mut files = vec![
            (format!("{folder}{STATUS_FILE}"), format!("{:#}\n", serde_json::json!(next))),
            (format!("{folder}README.md"), next.readme()),
        ];
        files.extend(note_to_publish(mirror, &status.report.project, status.revision.as_deref()));
        let message = status.commit_message(previous.as_ref());
        match mirror.push(&NewCommit {
            branch: &config.branch,
            files: &files,
            message: &message,
            author,
            anew_from: None,
        }) {
            Err(Error::Overtaken) => mirror.fetch(&[&config.branch])?,
            done => return done.inspect(|()| tracing::info!(subject = message.lines().next(), "status committed")),
        }
    }
    Err(Error::Overtaken)
}

/// The project's status on the branch, as last fetched.
pub fn published(mirror: &Mirror, config: &StatusConfig, project: &str) -> Option<Status> {
    find_previous(mirror, config, project, &[]).ok()?.1
}

/// The first project to publish has the branch's root. Others in the same repository get a folder each.
fn find_previous(
    mirror: &Mirror,
    config: &StatusConfig,
    project: &str,
    former_names: &[String],
) -> Result<(String, Option<Status>), Error> {
    let Some(head) = mirror.head(&config.branch) else { return Ok((String::new(), None)) };
    mirror.read(head, "", |tree| {
        let read = |folder: &str| {
            tree.read(&format!("{folder}{STATUS_FILE}"))
                .ok()
                .and_then(|bytes| serde_json::from_slice::<serde_json::Value>(&bytes).ok())
        };
        let at_root = read("");
        let owner = at_root.as_ref().and_then(|status| status["project"].as_str());
        let is_taken = owner.is_some_and(|owner| owner != project && !former_names.iter().any(|name| name == owner));
        let folder = if is_taken { format!("{project}/") } else { String::new() };
        let found = if is_taken { read(&folder) } else { at_root };
        (folder, found.and_then(|json| serde_json::from_value(json).ok()))
    })
}
