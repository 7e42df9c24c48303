//! A request to finish, which any part of the program can wait for.

use std::io;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

#[derive(Clone, Default)]
pub struct Stop(watch::Sender<Urgency>);

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    #[default]
    None,
    Drain,
    Now,
}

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
        self.0.send_replace(Urgency::Now);
    }

    /// Asks only that no further step starts. Those under way take their time, and are reported.
    pub fn drain(&self) {
        self.0.send_modify(|urgency| *urgency = Urgency::Drain.max(*urgency));
    }

    /// Also true once it is set.
    pub fn is_draining(&self) -> bool {
        *self.0.borrow() >= Urgency::Drain
    }

    pub fn is_set(&self) -> bool {
        *self.0.borrow() == Urgency::Now
    }

    pub async fn wait(&self) {
        self.reach(Urgency::Now).await;
    }

    async fn reach(&self, level: Urgency) {
        // Cannot fail: `self` is a sender.
        let _ = self.0.subscribe().wait_for(|urgency| *urgency >= level).await;
    }

    /// For work that is safe to abandon at any point.
    pub async fn unless_set<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.unless(Urgency::Now, work).await
    }

    pub async fn unless_draining<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.unless(Urgency::Drain, work).await
    }

    async fn unless<T>(&self, level: Urgency, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.reach(level) => None,
            done = work => Some(done),
        }
    }
}
