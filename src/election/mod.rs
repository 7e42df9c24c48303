//! One writer for each project across machines: whoever holds a key in etcd, on a lease that it keeps renewing.

mod etcd;
mod lease;

pub use lease::Lease;

use crate::base::document::Problem;
use crate::base::value::Interval;
use crate::config::HostConfig;
use crate::net::fence;
use etcd::Etcd;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const DEFAULT_TTL: Interval = Interval::seconds(15);
const TTL_SECONDS: std::ops::RangeInclusive<u64> = 3..=600;
/// Between two looks at a lease that someone else holds.
pub const POLL_PAUSE: Duration = Duration::from_millis(500);
/// etcd removes an expired key with a short delay.
const EXPIRY_DELAY: Duration = Duration::from_secs(2);

/// The value of the key. It is only there to be shown.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Holder {
    version: u32,
    host: String,
    pid: u32,
    verb: String,
}

impl Holder {
    fn this_process(verb: &str) -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        Self { version: 1, host, pid: std::process::id(), verb: verb.to_owned() }
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.version {
            0 => f.write_str("something other than trueup"),
            _ => write!(f, "`trueup {}` on {} (pid {})", self.verb.escape_debug(), self.host.escape_debug(), self.pid),
        }
    }
}

pub enum Attempt {
    Won(Lease),
    HeldBy(Holder),
    Failed(String),
}

#[derive(Clone)]
pub struct Election {
    etcd: Arc<Etcd>,
    pub key: String,
    ttl: Duration,
}

impl Election {
    /// `None` if none is configured. Makes no traffic.
    pub fn of(config: &HostConfig, project: &str) -> Result<Option<Self>, Problem> {
        let Some(settings) = config.election.as_ref().map(|election| &election.etcd) else { return Ok(None) };
        let ttl = settings.ttl.unwrap_or(DEFAULT_TTL).0;
        if ttl.subsec_nanos() != 0 || !TTL_SECONDS.contains(&ttl.as_secs()) {
            let problem = Problem::new(format!("a lease cannot last {}", Interval(ttl)));
            return Err(problem.hint("give whole seconds, from `3s` to `10m`").under("election.etcd.ttl"));
        }
        // Short enough to get past two silent members between a renewal and the deadline.
        let timeout = (ttl / 6).clamp(Duration::from_secs(1), Duration::from_secs(5));
        let etcd = Etcd::new(settings, &config.folder, timeout).map_err(|problem| problem.under("election.etcd"))?;
        let prefix = settings.prefix.as_deref().unwrap_or("/trueup").trim_end_matches('/');
        Ok(Some(Self { etcd: Arc::new(etcd), key: format!("{prefix}/{project}/leader"), ttl }))
    }

    /// Takes the lease if it is free. From the first attempt on, this process writes only while it holds one.
    pub async fn attempt(&self, verb: &str) -> Attempt {
        fence::close();
        self.try_to_take(verb).await.unwrap_or_else(Attempt::Failed)
    }

    /// Only reads.
    pub async fn holder(&self) -> Result<Option<Holder>, String> {
        Ok(self.etcd.get(&self.key).await?.map(|entry| serde_json::from_slice(&entry.value).unwrap_or_default()))
    }

    /// Whether `next` can take this one's place in a reload. If this one gets no answer, there is nothing to lose.
    pub async fn check_successor(&self, next: &Self) -> Result<(), Problem> {
        let problem = match tokio::join!(self.etcd.cluster_id(&self.key), next.etcd.cluster_id(&next.key)) {
            (Ok(_), Err(why)) => Problem::new(format!(
                "etcd cannot be reached with the new settings, though it can with the old ones: {why}"
            ))
            .hint("check the endpoints and the credentials"),
            (Ok(old), Ok(new)) if old != new => {
                Problem::new("the new settings lead to another etcd cluster, so two leaders could be elected")
                    .hint("stop every replica, and then start them all with the new settings")
            }
            _ => return Ok(()),
        };
        Err(problem.under("election.etcd"))
    }

    async fn try_to_take(&self, verb: &str) -> Result<Attempt, String> {
        let held = |entry: etcd::Entry| Attempt::HeldBy(serde_json::from_slice(&entry.value).unwrap_or_default());
        if let Some(entry) = self.etcd.get(&self.key).await? {
            return Ok(held(entry));
        }
        let asked_at = fence::now();
        let id = self.etcd.grant(self.ttl).await?;
        self.etcd.create(&self.key, &serde_json::json!(Holder::this_process(verb)).to_string(), &id).await?;
        match self.etcd.get(&self.key).await? {
            Some(entry) if entry.lease.as_ref() == Some(&id) => Ok(Attempt::Won(Lease::keep(self, id, asked_at))),
            Some(entry) => Ok(held(entry)),
            None => Err("the lease ended as soon as it was granted".into()),
        }
    }

    /// For a single run. It waits as long as the lease of a writer that has crashed can last.
    pub async fn wait_for_lease(&self, verb: &str) -> Result<Lease, Problem> {
        let (deadline, mut has_said) = (Instant::now() + self.ttl + EXPIRY_DELAY, false);
        loop {
            let problem = match self.attempt(verb).await {
                Attempt::Won(lease) => return Ok(lease),
                Attempt::HeldBy(holder) => Problem::new(format!("{holder} holds the lease {}", self.key))
                    .hint("commit the change for the daemon to apply, or stop every replica; `plan` needs no lease"),
                Attempt::Failed(why) => Problem::new(format!("cannot take the lease {}: {why}", self.key))
                    .hint("nothing is written without it; check etcd and `election.etcd`"),
            };
            if Instant::now() >= deadline {
                return Err(problem);
            } else if !std::mem::replace(&mut has_said, true) {
                tracing::warn!("waiting up to {}: {}", Interval(self.ttl + EXPIRY_DELAY), problem.message);
            }
            sleep(POLL_PAUSE).await;
        }
    }
}
