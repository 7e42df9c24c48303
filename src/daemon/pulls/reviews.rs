//! Runs the reviews of pull requests beside the daemon's loop, so that no number or size of them delays a pass.

use super::preview::Basis;
use super::reviewer::Reviewer;
use std::sync::Arc;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;

/// The newest basis, and how many there have been.
pub type Latest = watch::Receiver<(u64, Option<Arc<Basis>>)>;

#[derive(Clone, Copy, Default)]
struct Outcome {
    /// The number of the basis that the last round of reviews had.
    basis: u64,
    has_failed: bool,
}

pub struct Reviews {
    /// It outlives the task, which ends whenever the daemon stops leading.
    reviewer: Arc<Mutex<Reviewer>>,
    latest: watch::Sender<(u64, Option<Arc<Basis>>)>,
    outcome: watch::Sender<Outcome>,
    task: JoinSet<()>,
}

impl Reviews {
    pub fn new(reviewer: Reviewer) -> Self {
        Self {
            reviewer: Arc::new(Mutex::new(reviewer)),
            latest: watch::Sender::default(),
            outcome: watch::Sender::default(),
            task: JoinSet::new(),
        }
    }

    /// Returns at once. A basis that is overtaken before its turn comes is passed over.
    pub fn request(&mut self, basis: Basis) {
        self.latest.send_modify(|(number, latest)| {
            *number += 1;
            *latest = Some(Arc::new(basis));
        });
        if let Some(Err(error)) = self.task.try_join_next() {
            tracing::error!(%error, "planning the pull requests was interrupted, and starts again");
        }
        if self.task.is_empty() {
            self.task.spawn(keep_reviewing(self.reviewer.clone(), self.latest.subscribe(), self.outcome.clone()));
        }
    }

    /// Waits for the last request, and says whether every review got through.
    pub async fn finish(&mut self) -> bool {
        let requested = self.latest.borrow().0;
        let mut outcomes = self.outcome.subscribe();
        tokio::select! {
            outcome = outcomes.wait_for(|outcome| outcome.basis == requested) => {
                outcome.is_ok_and(|outcome| !outcome.has_failed)
            }
            Some(_) = self.task.join_next() => false,
        }
    }

    pub fn stop(&mut self) {
        self.task = JoinSet::new();
    }
}

async fn keep_reviewing(reviewer: Arc<Mutex<Reviewer>>, mut latest: Latest, outcome: watch::Sender<Outcome>) {
    let mut reviewer = reviewer.lock().await;
    loop {
        let (number, Some(basis)) = latest.borrow_and_update().clone() else { return };
        reviewer.review_open_pulls(&basis, &latest).await;
        outcome.send_replace(Outcome { basis: number, has_failed: reviewer.has_failed() });
        let changed = match reviewer.retry_at() {
            Some(retry_at) => tokio::time::timeout_at(retry_at, latest.changed()).await.unwrap_or(Ok(())),
            None => latest.changed().await,
        };
        if changed.is_err() {
            return;
        }
    }
}
