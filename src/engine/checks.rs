//! Runs nodes' health checks.

use super::Engine;
use crate::net::http::cause;
use crate::plan::rollout::{Check, Checkup, Health, HttpCheck, Probe};
use crate::plan::{Address, Plan, State};
use futures_util::{StreamExt, stream};
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;
use tokio::task::JoinSet;

const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
const NODES_AT_ONCE: usize = 16;

type Found = Vec<(Address, Checkup)>;

/// The checks that are under way: one job for each cluster, so that a slow one delays no other.
#[derive(Default)]
pub struct Checkups {
    running: JoinSet<(String, Found)>,
    clusters: BTreeSet<String>,
    /// Clusters whose guests have just been read again.
    read: BTreeSet<String>,
}

impl Checkups {
    /// A checkup starts from a fresh look at the guests. This gives those to read before it is called again.
    pub fn start_due(&mut self, plan: &Plan, engine: &Engine) -> Vec<Address> {
        let mut due = by_cluster(plan);
        due.retain(|cluster, _| !self.clusters.contains(cluster));
        let read = std::mem::take(&mut self.read);
        for (cluster, probes) in due.extract_if(.., |cluster, _| read.contains(cluster)) {
            let engine = engine.clone();
            self.clusters.insert(cluster.clone());
            self.running.spawn(async move { (cluster, engine.check(probes).await) });
        }
        self.read = due.keys().cloned().collect();
        let is_down = |address: &Address| plan.outages.iter().any(|(name, _)| **name == *address.provider);
        let unseen = plan.entries.iter().filter(|entry| {
            let is_due = entry.member.as_ref().is_some_and(|member| due.contains_key(&member.facts.cluster));
            is_due && entry.state == State::Unknown && !is_down(&entry.address)
        });
        let probed = due.values().flatten().map(|probe| &probe.address);
        probed.chain(unseen.map(|entry| &entry.address)).cloned().collect()
    }

    /// Safe to cancel.
    pub async fn next_ended(&mut self) -> Found {
        match self.running.join_next().await {
            Some(Ok((cluster, found))) => {
                self.clusters.remove(&cluster);
                found
            }
            Some(Err(error)) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            _ => std::future::pending().await,
        }
    }
}

fn by_cluster(plan: &Plan) -> BTreeMap<String, Vec<Probe>> {
    let mut all: BTreeMap<String, Vec<Probe>> = BTreeMap::new();
    for probe in &plan.probes {
        all.entry(probe.facts.cluster.clone()).or_default().push(probe.clone());
    }
    all
}

impl Engine {
    /// They all count as ending together, so that they can all be fresh at once.
    pub(super) async fn check(&self, probes: Vec<Probe>) -> Found {
        let began = self.now();
        let examine = |probe: Probe| async move { (self.health_of(&probe).await, probe) };
        let found: Vec<_> = stream::iter(probes).map(examine).buffer_unordered(NODES_AT_ONCE).collect().await;
        let ended = tokio::time::Instant::now().into_std();
        found
            .into_iter()
            .map(|(health, probe)| (probe.address.clone(), Checkup::new(health, &probe, began, ended)))
            .collect()
    }

    /// A check that fails says more than one that cannot be made.
    async fn health_of(&self, probe: &Probe) -> Health {
        if !probe.vitals.is_running {
            return Health::Unhealthy("is stopped".into());
        }
        let mut health = Health::Healthy;
        for check in &probe.rules.checks {
            match self.run_check(check, probe).await {
                Health::Healthy => {}
                Health::Unhealthy(why) => return Health::Unhealthy(format!("fails the check `{check}`: {why}")),
                Health::Unknown(why) if health == Health::Healthy => {
                    health = Health::Unknown(format!("cannot be checked with `{check}`: {why}"));
                }
                Health::Unknown(_) => {}
            }
        }
        health
    }

    async fn run_check(&self, check: &Check, probe: &Probe) -> Health {
        let verdict = |result: Result<(), String>| result.map_or_else(Health::Unhealthy, |()| Health::Healthy);
        match (check, probe.facts.address) {
            (Check::Tcp(port), Some(address)) => verdict(dial(address, *port).await),
            (Check::Http(http), Some(address)) => verdict(fetch(address, http).await),
            (Check::Tcp(_) | Check::Http(_), None) => Health::Unknown("its address is not known".into()),
            (Check::Agent, _) if probe.vitals.agent_answers => Health::Healthy,
            (Check::Agent, _) => Health::Unhealthy("its guest agent does not answer".into()),
            (Check::Kubernetes(name), _) => match self.orchestrator(name) {
                Ok(cluster) => cluster.readiness(&probe.facts.hostname, probe.booted).await,
                Err(error) => Health::Unknown(error.to_string()),
            },
            (Check::Command(name), _) => self.commands.run(name, &probe.facts, &[]).await,
        }
    }
}

async fn dial(address: IpAddr, port: u16) -> Result<(), String> {
    match tokio::time::timeout(DIAL_TIMEOUT, tokio::net::TcpStream::connect((address, port))).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(error)) => Err(error.kind().to_string()),
        Err(_) => Err("no answer in time".into()),
    }
}

/// Nothing secret is sent and nothing but the status is read, so a node's own certificate is not verified.
async fn fetch(address: IpAddr, check: &HttpCheck) -> Result<(), String> {
    let scheme = if check.is_secure { "https" } else { "http" };
    let url = format!("{scheme}://{}/{}", SocketAddr::new(address, check.port), check.path.trim_start_matches('/'));
    let client = reqwest::Client::builder()
        .user_agent(concat!("trueup/", env!("CARGO_PKG_VERSION")))
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .tls_danger_accept_invalid_certs(true)
        .timeout(DIAL_TIMEOUT);
    let status = match async { client.build()?.get(url).send().await }.await {
        Ok(response) => response.status(),
        Err(error) if error.is_timeout() => return Err("no answer in time".into()),
        Err(error) => return Err(cause(&error)),
    };
    let passes =
        if check.statuses.is_empty() { status.is_success() } else { check.statuses.contains(&status.as_u16()) };
    if passes { Ok(()) } else { Err(format!("it answered {status}")) }
}
