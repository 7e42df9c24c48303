//! Waiting for a server to show something.

use std::time::Duration;
use tokio::time::Instant;

/// Asks until there is an answer, quickly at first. `None` if the time runs out.
pub async fn poll<T, F: Future<Output = Option<T>>>(
    limit: impl Into<Duration>,
    mut ask: impl FnMut() -> F,
) -> Option<T> {
    let deadline = Instant::now() + limit.into();
    let mut pause = Duration::from_millis(20);
    loop {
        if let Some(answer) = ask().await {
            return Some(answer);
        }
        if Instant::now() >= deadline {
            return None;
        }
        tokio::time::sleep_until(deadline.min(Instant::now() + pause)).await;
        pause = (pause * 3 / 2).min(Duration::from_secs(1));
    }
}
