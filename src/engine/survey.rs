//! Asks the providers what they have: all of it, or again after something may have changed.

use super::Engine;
use crate::net::Error;
use crate::plan::{Address, Desired, PartialLook, Survey, World};
use crate::provider::Targets;
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::task::JoinSet;

pub struct Surveyed {
    pub provider: Arc<str>,
    pub provider_type: &'static str,
    /// An error says why the provider could not be surveyed.
    pub survey: Result<Survey, String>,
}

/// One survey for each provider, all running at once. Dropping this ends them.
pub struct Surveys(JoinSet<Surveyed>);

impl Surveys {
    /// Never returns once all have arrived. Safe to cancel.
    pub(super) async fn next(&mut self) -> Surveyed {
        match self.0.join_next().await {
            Some(Ok(surveyed)) => surveyed,
            Some(Err(error)) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            _ => std::future::pending().await,
        }
    }
}

impl Engine {
    /// Observes every provider, except those in `skipped`, which has the reason for each.
    pub async fn survey(&self, desired: &Arc<Desired>, skipped: &BTreeMap<String, String>) -> World {
        let permit = |name: &str| std::future::ready(skipped.get(name).cloned().map_or(Ok(()), Err));
        let mut surveys = self.start_surveys(desired, &World::default(), permit);
        let mut world = World::default();
        for _ in &self.providers {
            let Surveyed { provider, provider_type, survey } = surveys.next().await;
            world.set_survey(provider, provider_type, survey);
        }
        world
    }

    /// A provider may take other people's objects over from `earlier` without reading them again.
    /// `permit` comes before each survey, and may give a reason to leave it out.
    pub fn start_surveys<F>(&self, desired: &Arc<Desired>, earlier: &World, permit: impl Fn(&str) -> F) -> Surveys
    where
        F: Future<Output = Result<(), String>> + Send + 'static,
    {
        let mut running = JoinSet::new();
        for (name, client) in self.providers.clone() {
            let (desired, earlier, permission) = (desired.clone(), earlier.clone(), permit(&name));
            running.spawn(async move {
                let survey = match permission.await {
                    Ok(()) => client.survey(&desired, &name, earlier.seen_on(&name)).await.map_err(|e| e.to_string()),
                    Err(why) => Err(why),
                };
                Surveyed { provider: name, provider_type: client.provider_type(), survey }
            });
        }
        Surveys(running)
    }

    pub(super) fn unsurveyed_world(&self) -> World {
        let mut world = World::default();
        for (name, client) in &self.providers {
            world.set_survey(name.clone(), client.provider_type(), Err("it has not been surveyed yet".into()));
        }
        world
    }

    /// Makes a survey for the `enforced` manifests serve for the `proposed` ones too, with as few requests as it can.
    pub async fn extend_survey(&self, world: &mut World, enforced: &Desired, proposed: &Desired) {
        let mut changed = by_provider(proposed.changed_from(enforced));
        for (name, client) in &self.providers {
            let Some(seen) = world.seen_on(name) else { continue };
            let objects = changed.remove(name).unwrap_or_default();
            let targets = Targets { desired: proposed, provider: name, objects: &objects, earlier: Some(seen) };
            let survey = client.extend_survey(&targets).await.map_err(|error| error.to_string());
            world.set_survey(name.clone(), client.provider_type(), survey);
        }
    }

    pub async fn refresh(&self, desired: &Desired, world: &mut World, addresses: Vec<Address>) {
        for (name, objects) in by_provider(addresses) {
            let Some(client) = self.providers.get(&name) else { continue };
            let seen = client.look(&Targets { desired, provider: &name, objects: &objects, earlier: None }).await;
            take_in(world, objects, seen);
        }
    }

    /// Before their health checks. A provider need not read those again that are still running as they were.
    pub(super) async fn refresh_nodes(&self, desired: &Desired, world: &mut World, nodes: Vec<Address>) {
        for (name, objects) in by_provider(nodes) {
            let Some(client) = self.providers.get(&name) else { continue };
            let is_any_in_doubt = objects.iter().any(|address| world.is_in_doubt(address));
            let earlier = if is_any_in_doubt { None } else { world.seen_on(&name) };
            let seen = client.look(&Targets { desired, provider: &name, objects: &objects, earlier }).await;
            take_in(world, objects, seen);
        }
    }
}

fn by_provider(addresses: Vec<Address>) -> BTreeMap<Arc<str>, Vec<Address>> {
    let mut sorted: BTreeMap<Arc<str>, Vec<Address>> = BTreeMap::new();
    for address in addresses {
        sorted.entry(address.provider.clone()).or_default().push(address);
    }
    sorted
}

/// What could not be read again is unknown from then on, rather than as it last was.
pub(super) fn take_in(world: &mut World, objects: Vec<Address>, seen: Result<PartialLook, Error>) {
    let Some(first) = objects.first() else { return };
    let doubt = match seen {
        Ok(look) => {
            world.amend(&first.provider, look);
            None
        }
        Err(error) => Some(format!("it could not be read again: {error}")),
    };
    for address in objects {
        world.doubt(address, doubt.clone());
    }
}
