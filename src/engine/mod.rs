//! Observes, and carries out plans: one step for each object, a fresh look at it, a fresh plan, until nothing can go on.
//!
//! Nothing is remembered between steps but what the servers say, so resuming after a crash is the ordinary path.

mod automatic_ids;
mod backlog;
mod backoff;
pub mod capture;
mod checks;
mod chores;
pub mod doctor;
#[cfg(test)]
mod history_model;
pub mod import;
mod jobs;
mod ledger;
mod lock;
mod lock_file;
mod pass;
mod register_writes;
#[cfg(test)]
mod rollout_model;
pub mod starter;
mod survey;
mod write_right;

pub use backoff::{Backoff, Setbacks};
pub use lock::WriterLock;
pub use pass::{Options, Outcome, Pass, Progress};
pub use survey::{Surveyed, Surveys};
pub use write_right::WriteRight;

use crate::config::{Commands, HostConfig};
use crate::net::Error;
use crate::plan::{self, Address, AnyKind, Desired, History, Plan, World};
use crate::provider::AnyProvider;
use crate::provider::events::EventSource;
use crate::provider::orchestrator::Orchestrator;
use chrono::{DateTime, Utc};
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use tokio::time::Instant;

#[derive(Clone)]
pub struct Engine {
    providers: BTreeMap<Arc<str>, Arc<dyn AnyProvider>>,
    commands: Arc<Commands>,
    kinds: &'static [&'static dyn AnyKind],
    clock: Arc<dyn Fn() -> DateTime<Utc> + Send + Sync>,
}

impl Engine {
    pub fn new(config: &HostConfig) -> Self {
        let providers = config.providers.iter().map(|entry| (entry.name.clone(), entry.client.clone())).collect();
        Self {
            providers,
            commands: Arc::new(config.commands.clone()),
            kinds: config.builtins.registry.objects,
            clock: Arc::new(Utc::now),
        }
    }

    fn now(&self) -> DateTime<Utc> {
        (self.clock)()
    }

    fn orchestrator(&self, name: &str) -> Result<&dyn Orchestrator, Error> {
        let found = self.providers.get(name).and_then(|provider| provider.as_orchestrator());
        found.ok_or_else(|| Error::Rejected(format!("there is no kubernetes provider named `{name}`")))
    }

    /// By the provider's name.
    pub fn event_sources(&self) -> impl Iterator<Item = (&str, Box<dyn EventSource + '_>)> {
        self.providers.iter().filter_map(|(name, provider)| Some((&**name, provider.events(name)?)))
    }

    /// Observes and plans once.
    pub async fn preview(&self, desired: &Arc<Desired>) -> Plan {
        let mut world = self.survey(desired, &BTreeMap::new()).await;
        self.plan(desired, &mut world, &History::default()).await
    }

    /// Plans, looking up whatever else the planner turns out to need.
    pub async fn plan(&self, desired: &Desired, world: &mut World, history: &History) -> Plan {
        let mut asked = HashSet::new();
        loop {
            let began = Instant::now();
            world.set_time(began.into_std());
            let mut plan = plan::plan(self.kinds, desired, world, history, self.now());
            plan.time_taken = began.elapsed();
            let lookups: Vec<Address> =
                plan.lookups.iter().filter(|address| asked.insert((*address).clone())).cloned().collect();
            if lookups.is_empty() {
                return plan;
            }
            self.refresh(desired, world, lookups).await;
        }
    }

    /// Plans, and runs the health checks that decide a rollout's next wave. Never for a pull request.
    pub async fn plan_with_health(&self, desired: &Desired, world: &mut World, history: &History) -> Plan {
        let plan = self.plan(desired, world, history).await;
        if plan.probes.is_empty() {
            return plan;
        }
        self.refresh_nodes(desired, world, plan.probes.into_iter().map(|probe| probe.address).collect()).await;
        let found = self.check(self.plan(desired, world, history).await.probes).await;
        for (address, checkup) in found {
            world.record(address, checkup);
        }
        self.plan(desired, world, history).await
    }
}
