//! Writes manifests for what exists already.
//!
//! Each provider describes its objects as drafts, and may be optimistic about it: `check` loads and plans the drafts,
//! and takes out whatever would be more than an adoption.

mod check;
mod destination;
mod yaml;

pub use destination::{Destination, NewFile};

use crate::base::document::{Faults, Problem, did_you_mean};
use crate::config::HostConfig;
use crate::engine::Engine;
use crate::manifest::{Loaded, Loader};
use crate::plan::{History, Plan, Trust, World};
use crate::provider::config::NamedProvider;
use crate::provider::import::{Filter, Findings, Importer, Omission};
use check::Check;
use std::collections::BTreeMap;
use std::sync::Arc;

/// What would be written, and what would not.
pub struct Import {
    pub project: String,
    pub files: Vec<NewFile>,
    pub omissions: Vec<Omission>,
    pub already_declared: usize,
}

fn chosen<'a>(
    config: &'a HostConfig,
    filter: &Filter,
) -> Result<Vec<(&'a NamedProvider, &'static dyn Importer)>, Problem> {
    let names = || config.providers.iter().map(|provider| &*provider.name);
    if let Some(name) = filter.providers.iter().find(|name| names().all(|known| known != *name)) {
        let hint =
            did_you_mean(name, names()).unwrap_or_else(|| format!("it has {}", names().collect::<Vec<_>>().join(", ")));
        return Err(Problem::new(format!("the host configuration has no provider named `{name}`")).hint(hint));
    }
    let with_importer = |provider: &'a NamedProvider| {
        let importer = config
            .builtins
            .importers
            .iter()
            .find(|importer| importer.provider_type() == provider.client.provider_type())?;
        (filter.wants_provider(&provider.name) && importer.is_wanted(filter)).then_some((provider, *importer))
    };
    Ok(config.providers.iter().filter_map(with_importer).collect())
}

/// A suspended project or a register that cannot be written would hold every adoption, which says nothing about the
/// drafts.
fn make_trial(loaded: &mut Loaded) {
    if let Some(desired) = Arc::get_mut(&mut loaded.desired) {
        desired.policy.suspend = false;
        desired.is_import_trial = true;
    }
}

async fn plan(engine: &Engine, loaded: &Loaded, world: &mut World) -> Plan {
    engine.plan(&loaded.desired, world, &History::default()).await
}

pub async fn from_servers(destination: &Destination, config: &HostConfig, filter: &Filter) -> Result<Import, Faults> {
    let chosen = chosen(config, filter)?;
    let engine = Engine::new(config);
    let mut project = engine.load_project(config, &destination.with(&[])).await?;
    make_trial(&mut project);
    let others = config.providers.iter().filter(|other| chosen.iter().all(|(provider, _)| provider.name != other.name));
    let resting: BTreeMap<_, _> =
        others.map(|other| (other.name.to_string(), "it is not being imported".into())).collect();
    let mut world = engine.survey(&project.desired, &resting).await;
    for (provider, importer) in &chosen {
        match importer.unread(provider, &world, filter).await {
            Ok(addresses) => engine.refresh(&project.desired, &mut world, addresses).await,
            Err(error) => world.set_survey(provider.name.clone(), importer.provider_type(), Err(error.to_string())),
        }
    }
    let before = plan(&engine, &project, &mut world).await;
    if destination.is_new() {
        check::is_first_root(&project, &before)?;
    }

    let mut findings = Findings::new(&project, filter);
    findings.reserve(&config.builtins.registry, &config.providers, &before);
    for (provider, importer) in &chosen {
        match world.outages().find(|(name, _)| **name == *provider.name) {
            Some((name, why)) => findings.could_not_read(format!("provider `{name}`"), why),
            None => importer.describe(&provider.name, &world, &mut findings),
        }
    }
    findings.check_filter()?;

    let mut check = Check::new(destination, findings);
    loop {
        let mut loaded =
            check.until_valid(Loader { ids: Some(&project.desired.ids), ..config.loader(Trust::Trusted) })?;
        make_trial(&mut loaded);
        let after = plan(&engine, &loaded, &mut world).await;
        if check.only_adopts(&loaded, &after) {
            check::spares_the_rest(&loaded, &before, &after)?;
            return Ok(check.finish());
        }
    }
}

/// Offline. `describe` adds the drafts, as from zone files.
pub fn from_files(destination: &Destination, describe: impl FnOnce(&mut Findings)) -> Result<Import, Faults> {
    let project = Loader::offline(destination.registry).load(&destination.with(&[]))?;
    let filter = Filter::default();
    let mut findings = Findings::new(&project, &filter);
    describe(&mut findings);
    let mut check = Check::new(destination, findings);
    check.until_valid(Loader::offline(destination.registry))?;
    Ok(check.finish())
}
