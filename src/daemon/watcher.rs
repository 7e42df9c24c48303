//! Follows what the servers tell of changes. It wakes the loop for a look, and knows who made a change.

use super::shared_status::SharedStatus;
use crate::engine::{Backoff, Engine};
use crate::net::{Error, traffic};
use crate::plan::{Address, Desired, Shown};
use crate::provider::events::{Actor, Event, EventSource};
use chrono::{DateTime, Utc};
use futures_util::future::join_all;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

/// The least time between two requests to one server.
const PACE: Duration = Duration::from_secs(1);
/// How long a report waits for a log to name someone.
const PATIENCE: Duration = Duration::from_secs(3);
/// Of one object's events, the latest this many are kept.
const MAX_EVENTS: usize = 50;

type ByAddress = HashMap<Address, Vec<Event>>;

#[derive(Default)]
struct Heard {
    desired: Arc<Desired>,
    /// Nobody has looked at their objects since.
    unread: ByAddress,
    /// They explain what the look that is under way finds, and nothing after it.
    read: ByAddress,
}

#[derive(Default)]
pub struct Watcher {
    heard: Mutex<Heard>,
    has_unread: watch::Sender<bool>,
    /// The providers that are followed.
    followed: watch::Sender<BTreeSet<String>>,
    /// For each provider that has a log: when the last request for it was sent that is over.
    asked_at: watch::Sender<BTreeMap<String, Instant>>,
}

fn keep(events: &mut ByAddress, event: Event) {
    let own = events.entry(event.address.clone()).or_default();
    own.push(event);
    own.drain(..own.len().saturating_sub(MAX_EVENTS));
}

impl Watcher {
    fn heard(&self) -> MutexGuard<'_, Heard> {
        self.heard.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Events about anything else are dropped.
    pub fn attend_to(&self, desired: &Arc<Desired>) {
        self.heard().desired = desired.clone();
    }

    pub fn follow(&self, providers: BTreeSet<String>) {
        self.followed.send_replace(providers);
    }

    /// Does the following, for as long as it is polled.
    pub async fn run(&self, engine: &Engine, shared_status: &SharedStatus) -> Infallible {
        shared_status.forget_questions();
        join_all(engine.event_sources().map(|(name, source)| self.listen(name, source, shared_status))).await;
        std::future::pending().await
    }

    async fn listen(&self, name: &str, mut source: Box<dyn EventSource + '_>, shared_status: &SharedStatus) {
        let (mut followed, mut backoff, is_log) = (self.followed.subscribe(), Backoff::default(), source.is_log());
        let note_request = |at: Instant| self.asked_at.send_modify(|all| _ = all.insert(name.to_owned(), at));
        if is_log {
            note_request(Instant::now());
        }
        loop {
            if !followed.borrow().contains(name) {
                shared_status.answered(name);
                _ = followed.wait_for(|names| names.contains(name)).await;
            }
            let began = Instant::now();
            if is_log {
                shared_status.asked(name);
            }
            let answer = traffic::observing(&name.into(), source.next()).await;
            if matches!(answer, Ok(_) | Err(Error::Rejected(_))) {
                shared_status.answered(name);
            }
            match answer {
                Ok(events) => {
                    backoff = Backoff::default();
                    self.hear(events);
                }
                // If it lasts, the next survey reports it.
                Err(error) => {
                    backoff.fail();
                    tracing::debug!(provider = name, %error, "its events could not be read");
                }
            }
            if is_log {
                note_request(began);
            }
            sleep_until(backoff.retry_at().unwrap_or(began).max(began + PACE)).await;
        }
    }

    fn hear(&self, events: Vec<Event>) {
        let Heard { desired, unread, read } = &mut *self.heard();
        for event in events.into_iter().filter(|event| desired.at(&event.address).is_some()) {
            keep(if event.is_old { &mut *read } else { &mut *unread }, event);
        }
        self.has_unread.send_replace(!unread.is_empty());
    }

    /// Returns when there is something to look at.
    pub async fn news(&self) {
        _ = self.has_unread.subscribe().wait_for(|has_unread| *has_unread).await;
    }

    /// The objects to look at, for a look that begins now.
    pub fn begin_look(&self) -> Vec<Address> {
        let Heard { unread, read, .. } = &mut *self.heard();
        let addresses = unread.keys().cloned().collect();
        for event in std::mem::take(unread).into_values().flatten() {
            keep(read, event);
        }
        self.has_unread.send_replace(false);
        addresses
    }

    pub fn end_look(&self) {
        self.heard().read.clear();
    }

    /// Events that have explained one change must not explain the next. A look that they call for is still made.
    pub fn spend(&self, address: &Address) {
        let Heard { unread, read, .. } = &mut *self.heard();
        read.remove(address);
        if let Some(events) = unread.get_mut(address) {
            events.clear();
        }
    }

    /// A survey can see a change before the log has been asked about it.
    pub async fn catch_up(&self, mut providers: BTreeSet<String>) {
        providers.retain(|name| self.asked_at.borrow().contains_key(name));
        self.followed.send_modify(|followed| followed.extend(providers.clone()));
        let (now, mut asked_at) = (Instant::now(), self.asked_at.subscribe());
        _ = timeout(PATIENCE, asked_at.wait_for(|all| providers.iter().all(|name| all.get(name) >= Some(&now)))).await;
    }

    /// Who gave a field this value or, with no key, deleted the object. Old events count only if they came after `since`.
    /// Of two users who both sent a field, the log does not say which one changed it.
    pub fn who(
        &self,
        address: &Address,
        key: Option<&str>,
        value: Option<&Shown>,
        since: Option<DateTime<Utc>>,
    ) -> Option<Actor> {
        let heard = self.heard();
        let is_recent = |event: &&Event| {
            !event.is_old || event.by.as_ref().zip(since).is_some_and(|(actor, since)| actor.at >= since)
        };
        let events = [&heard.read, &heard.unread].into_iter().filter_map(|events| events.get(address)).flatten();
        let events: Vec<&Event> = events.filter(is_recent).filter(|event| event.touches(key)).collect();
        let last = events.last().filter(|event| event.could_leave(value))?.by.as_ref()?;
        let is_same_user = |event: &&Event| event.by.as_ref().is_some_and(|actor| actor.user == last.user);
        events.iter().all(is_same_user).then(|| last.clone())
    }
}
