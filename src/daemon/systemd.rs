//! What the daemon tells systemd. Without `NOTIFY_SOCKET`, all of it does nothing.

use sd_notify::NotifyState;

fn tell(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::debug!(%error, "systemd could not be told of the daemon's state");
    }
}

pub fn ready() {
    tell(&[NotifyState::Ready]);
}

pub fn reloading() {
    let time = NotifyState::monotonic_usec_now();
    tell(&[NotifyState::Reloading].into_iter().chain(time).collect::<Vec<_>>());
}

pub fn stopping() {
    tell(&[NotifyState::Stopping]);
}

/// The line that `systemctl status` shows.
pub fn status(text: &str) {
    tell(&[NotifyState::Status(&text.replace(char::is_control, " "))]);
}

/// Only the loop feeds the watchdog, so one that is stuck starves it.
pub fn alive() {
    if sd_notify::watchdog_enabled().is_some() {
        tell(&[NotifyState::Watchdog]);
    }
}

/// For a wait that the loop has chosen.
pub async fn idle<T>(wait: impl Future<Output = T>) -> T {
    let Some(limit) = sd_notify::watchdog_enabled() else { return wait.await };
    let mut wait = std::pin::pin!(wait);
    loop {
        tell(&[NotifyState::Watchdog]);
        // Often, so that the work that follows has nearly all of the limit.
        if let Ok(done) = tokio::time::timeout(limit / 10, &mut wait).await {
            return done;
        }
    }
}
