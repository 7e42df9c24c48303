//! Observes, and carries out plans: one step for each object, a fresh look at it, a fresh plan, until nothing can go on.
//!
//! Nothing is remembered between steps but what the servers say, so resuming after a crash is the ordinary path.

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
mod write_right;

pub use backoff::{Backoff, Setbacks};
pub use lock::WriterLock;
pub use pass::{Options, Outcome, Pass, Progress};
pub use write_right::WriteRight;

use crate::config::{Commands, HostConfig};
use crate::net::Error;
use crate::plan::{self, Address, AnyKind, Desired, History, PartialLook, Plan, World};
use crate::provider::orchestrator::Orchestrator;
use crate::provider::{AnyProvider, Targets};
use chrono::{DateTime, Utc};
use futures_util::future::join_all;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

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

    /// Observes every provider, except those that are resting after an outage.
    pub async fn survey(&self, desired: &Desired, resting: &BTreeMap<String, String>) -> World {
        let look = async |name: &Arc<str>, provider: &Arc<dyn AnyProvider>| {
            if let Some(why) = resting.get(&**name) {
                return Err(why.clone());
            }
            provider.survey(desired, name).await.map_err(|error| error.to_string())
        };
        let looks: Vec<_> = self.providers.iter().map(|(name, provider)| look(name, provider)).collect();
        let mut world = World::default();
        for ((name, provider), seen) in self.providers.iter().zip(join_all(looks).await) {
            world.set_survey(name.clone(), provider.provider_type(), seen);
        }
        world
    }

    /// Observes the providers of some types, and leaves the others unknown. `None` unless that is only some of them.
    async fn survey_ahead(
        &self,
        desired: &Desired,
        types: &HashSet<&str>,
        resting: &BTreeMap<String, String>,
    ) -> Option<World> {
        let others = self.providers.iter().filter(|(_, provider)| !types.contains(provider.provider_type()));
        let mut unseen: BTreeMap<_, _> =
            others.map(|(name, _)| (name.to_string(), "it has not been surveyed yet".to_owned())).collect();
        if types.is_empty() || unseen.is_empty() {
            return None;
        }
        unseen.extend(resting.clone());
        Some(self.survey(desired, &unseen).await)
    }

    /// Observes and plans once.
    pub async fn preview(&self, desired: &Desired) -> Plan {
        let mut world = self.survey(desired, &BTreeMap::new()).await;
        self.plan(desired, &mut world, &History::default()).await
    }

    /// Plans, looking up whatever else the planner turns out to need.
    pub async fn plan(&self, desired: &Desired, world: &mut World, history: &History) -> Plan {
        let mut asked = HashSet::new();
        loop {
            let plan = plan::plan(self.kinds, desired, world, history, self.now());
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
        self.refresh(desired, world, plan.probes.into_iter().map(|probe| probe.address).collect()).await;
        let found = self.check(self.plan(desired, world, history).await.probes).await;
        found.into_iter().for_each(|(address, checkup)| world.record(address, checkup));
        self.plan(desired, world, history).await
    }

    pub async fn refresh(&self, desired: &Desired, world: &mut World, addresses: Vec<Address>) {
        let mut by_provider: BTreeMap<Arc<str>, Vec<Address>> = BTreeMap::new();
        for address in addresses {
            by_provider.entry(address.provider.clone()).or_default().push(address);
        }
        for (name, objects) in by_provider {
            let Some(provider) = self.providers.get(&name) else { continue };
            let seen = provider.look(&Targets { desired, provider: &name, objects: &objects }).await;
            take_in(world, objects, seen);
        }
    }
}

/// What could not be read again is unknown from then on, rather than as it last was.
fn take_in(world: &mut World, objects: Vec<Address>, seen: Result<PartialLook, Error>) {
    let Some(first) = objects.first() else { return };
    let doubt = match seen {
        Ok(look) => {
            world.amend(&first.provider, look);
            None
        }
        Err(error) => Some(format!("it could not be read again: {error}")),
    };
    objects.into_iter().for_each(|address| world.doubt(address, doubt.clone()));
}
