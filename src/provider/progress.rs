//! Lets a long step say how far it has come, without every call on the way knowing who listens.

use indicatif::HumanBytes;
use std::time::{Duration, Instant};

tokio::task_local! {
    static LISTENER: Box<dyn Fn(String) + Send + Sync>;
}

/// Runs `step`, and hands `listener` whatever it reports.
pub async fn followed<T>(listener: impl Fn(String) + Send + Sync + 'static, step: impl Future<Output = T>) -> T {
    LISTENER.scope(Box::new(listener), step).await
}

/// As in `120 MiB of 400 MiB`.
pub fn report(how_far: String) {
    let _ = LISTENER.try_with(|listener| listener(how_far));
}

const REPORT_EVERY: Duration = Duration::from_secs(3);

/// Reports now and then how many bytes have been moved.
pub struct Meter {
    /// As in `fetched`.
    verb: &'static str,
    total: Option<u64>,
    moved: u64,
    reported: Instant,
}

impl Meter {
    pub fn new(verb: &'static str, total: Option<u64>) -> Self {
        Self { verb, total, moved: 0, reported: Instant::now() }
    }

    pub fn add(&mut self, bytes: usize) {
        self.moved += bytes as u64;
        if self.reported.elapsed() >= REPORT_EVERY {
            let total = self.total.map(|total| format!(" of {}", HumanBytes(total))).unwrap_or_default();
            report(format!("{}{total} {}", HumanBytes(self.moved), self.verb));
            self.reported = Instant::now();
        }
    }
}
