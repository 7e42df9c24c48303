//! A request to finish, which any part of the program can wait for.

use std::io;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

#[derive(Clone, Default)]
pub struct Stop(watch::Sender<bool>);

impl Stop {
    /// Set by SIGTERM or SIGINT.
    pub fn on_signal() -> io::Result<Self> {
        let stop = Self::default();
        for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
            let (mut signals, stop) = (signal(kind)?, stop.clone());
            tokio::spawn(async move {
                signals.recv().await;
                stop.set();
            });
        }
        Ok(stop)
    }

    pub fn set(&self) {
        self.0.send_replace(true);
    }

    pub fn is_set(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn wait(&self) {
        // Cannot fail: `self` is a sender.
        let _ = self.0.subscribe().wait_for(|is_set| *is_set).await;
    }

    /// For work that is safe to abandon at any point.
    pub async fn unless_set<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.wait() => None,
            done = work => Some(done),
        }
    }
}
