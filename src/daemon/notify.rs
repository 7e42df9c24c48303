//! Sends news and digests. What cannot be delivered waits, and holds nothing else up.

use super::note_failure;
use super::outbox::{Outbox, OutboxFile, Queue};
use crate::base::document::{Problem, Scalar};
use crate::config::{DigestConfig, HostConfig, NotificationConfig, Style, Topic};
use crate::engine::Backoff;
use crate::net::http::{Endpoint, Http, Settings, secret_header};
use crate::report::news::{self, Event, Message};
use crate::report::status::Status;
use chrono::{DateTime, Utc};
use futures_util::future::join_all;
use reqwest::Method;
use reqwest::header::{AUTHORIZATION, HeaderValue};
use sha2::{Digest, Sha256};
use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;
use tokio::time::Instant;
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(10);
/// While a receiver is down, the latest this many messages are kept.
const MAX_QUEUED: usize = 50;

struct Receiver {
    config: NotificationConfig,
    http: Http,
    /// Its path is often the credential.
    url: Url,
    authorization: Option<HeaderValue>,
    queue: VecDeque<Message>,
    backoff: Backoff,
    last_error: Option<String>,
}

pub struct Notifier {
    receivers: Vec<Receiver>,
    digest: Option<DigestConfig>,
    /// When the last digest was made, or digests began.
    digested_at: DateTime<Utc>,
    file: OutboxFile,
    /// The file is read at the first report. Before that, another process may have the right to write.
    has_resumed: bool,
}

impl Notifier {
    pub fn new(config: &HostConfig, project: &str) -> Result<Self, Problem> {
        let receivers = config.notifications.iter().enumerate().map(|(index, entry)| {
            Receiver::new(entry, &config.folder).map_err(|problem| problem.under(&format!("notifications[{index}]")))
        });
        Ok(Self {
            receivers: receivers.collect::<Result<_, _>>()?,
            digest: config.digest.clone(),
            digested_at: Utc::now(),
            file: OutboxFile::new(&config.cache_dir, project),
            has_resumed: false,
        })
    }

    pub fn inherit(&mut self, earlier: Self) {
        if earlier.has_resumed {
            self.file.read();
            self.resume(earlier.outbox());
        }
    }

    /// Messages that wait go to the receiver with the same address, or else to a new one in the same place in the list.
    fn resume(&mut self, outbox: Outbox) {
        self.has_resumed = true;
        self.digested_at = outbox.digested_at.unwrap_or(self.digested_at);
        let known: Vec<String> = outbox.queues.iter().map(|queue| queue.receiver.clone()).collect();
        for (position, old) in outbox.queues.into_iter().enumerate() {
            let same = self.receivers.iter().position(|new| new.id() == old.receiver && new.queue.is_empty());
            let heir = self.receivers.get_mut(same.unwrap_or(position));
            if let Some(heir) = heir.filter(|heir| same.is_some() || !known.contains(&heir.id())) {
                heir.queue = old.messages;
            }
        }
    }

    fn outbox(&self) -> Outbox {
        let queue = |receiver: &Receiver| Queue { receiver: receiver.id(), messages: receiver.queue.clone() };
        Outbox {
            digested_at: self.digest.is_some().then_some(self.digested_at),
            queues: self.receivers.iter().map(queue).collect(),
        }
    }

    pub fn digest_due(&self) -> Option<DateTime<Utc>> {
        let digest = self.digest.as_ref()?;
        digest.schedule.next_after(self.digested_at, digest.time_zone.unwrap_or_default())
    }

    pub fn retry_at(&self) -> Option<Instant> {
        self.receivers.iter().filter_map(|receiver| receiver.backoff.retry_at()).min()
    }

    pub fn has_failed(&self) -> bool {
        self.receivers.iter().any(|receiver| receiver.last_error.is_some())
    }

    pub fn queue(&mut self, status: &Status, events: Vec<Event>) {
        if !self.has_resumed {
            let left = self.file.read();
            self.resume(left);
        }
        let mut batches = vec![events];
        if self.digest_due().is_some_and(|due| due <= Utc::now()) {
            batches.push(vec![news::digest(status, self.digested_at)]);
            self.digested_at = Utc::now();
        }
        for receiver in &mut self.receivers {
            let wants = |topic: Topic| receiver.config.events.as_ref().is_none_or(|wanted| wanted.contains(&topic));
            let wanted = batches.iter().map(|batch| batch.iter().filter(|event| wants(event.topic)).cloned().collect());
            receiver.queue.extend(wanted.filter_map(|events| Message::new(status, events)));
            receiver.queue.drain(..receiver.queue.len().saturating_sub(MAX_QUEUED));
        }
        self.file.write(self.outbox());
    }

    /// Sends what [`Self::queue`] has left.
    pub async fn send(&mut self) {
        join_all(self.receivers.iter_mut().map(Receiver::flush)).await;
        self.file.write(self.outbox());
    }
}

impl Receiver {
    fn new(config: &NotificationConfig, folder: &Path) -> Result<Self, Problem> {
        let url = config.url.read_as("url", folder)?;
        let url = Url::parse(url.expose().trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url =
            url.ok_or_else(|| Problem::new("`url` is not an HTTP or HTTPS URL").hint("give the whole address"))?;
        let http = Http::new(&Settings {
            endpoint: &Endpoint::parse(&url.origin().ascii_serialization())?,
            pins: &config.fingerprint.0,
            ca_file: config.ca_file.as_ref().map(|path| folder.join(path)).as_deref(),
            timeout: TIMEOUT,
            concurrency: 1,
        })?;
        let token = config.token.as_ref().map(|token| token.read_as("token", folder)).transpose()?;
        Ok(Self {
            config: config.clone(),
            http: http.with_secret_paths(),
            url,
            authorization: token.map(|token| secret_header(&format!("Bearer {}", token.expose()))).transpose()?,
            queue: VecDeque::new(),
            backoff: Backoff::default(),
            last_error: None,
        })
    }

    fn id(&self) -> String {
        hex::encode(Sha256::digest(self.url.as_str()))
    }

    async fn flush(&mut self) {
        while !self.backoff.is_resting()
            && let Some(message) = self.queue.front()
        {
            let mut request = self.http.request(Method::POST, self.url.clone());
            if let Some(authorization) = &self.authorization {
                request = request.header(AUTHORIZATION, authorization);
            }
            let request = match self.config.style {
                Style::Json => request.json(message),
                Style::Slack => request.json(&message.for_slack()),
                Style::Ntfy => request
                    .header("Title", &message.title)
                    .header("Priority", if message.is_trouble() { "high" } else { "default" })
                    .body(message.body()),
            };
            let origin = self.url.origin().ascii_serialization();
            match self.http.send(request).await.map(|reply| reply.status) {
                Ok(status) if status.is_success() => self.last_error = None,
                Ok(status) if status.is_server_error() || status.as_u16() == 429 => {
                    return self.postpone(format!("{origin} answered {status}"));
                }
                // Sending it again would only keep later messages back.
                Ok(status) => {
                    let error = format!("{origin} refused a notification with {status}; check its `url` and `token`");
                    tracing::error!("{}", self.last_error.insert(error));
                }
                Err(error) => return self.postpone(error.to_string().replace(self.url.as_str(), &origin)),
            }
            self.backoff = Backoff::default();
            self.queue.pop_front();
        }
    }

    fn postpone(&mut self, why: String) {
        note_failure(
            &mut self.backoff,
            &mut self.last_error,
            format!("a notification could not be sent, and will be tried again: {why}"),
        );
    }
}
