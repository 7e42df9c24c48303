//! `doctor`: tries all that the host configuration names, and writes nothing anywhere.

mod repository;

use crate::base::document::{Faults, Problem};
use crate::base::faults;
use crate::base::secret_key::HOW_TO_GET_ONE;
use crate::base::words::count;
use crate::config::HostConfig;
use crate::election::Election;
use crate::git::forge::Forge;
use crate::manifest::tree::Folder;
use crate::manifest::{Host, Loaded};
use crate::plan::{Address, Desired, Field};
use crate::provider::Scope;
use crate::provider::checkup::Finding;
use futures_util::future::join_all;
use serde::Serialize;

#[derive(Serialize)]
pub struct Section {
    /// As in `provider pve`.
    pub subject: String,
    pub findings: Vec<Finding>,
}

/// Also gives the faults and warnings of the manifests, which come from `folder` or else from Git.
pub async fn examine(config: &HostConfig, folder: Option<&Folder>) -> (Vec<Section>, Faults) {
    let (of_git, from_git) = tokio::task::block_in_place(|| repository::examine(config));
    let loaded = match folder {
        Some(folder) => Some(super::Engine::new(config).load_project(config, folder).await),
        None => from_git,
    };
    let nothing = Desired::default();
    let desired = loaded.iter().flatten().next().map_or(&nothing, |loaded| &*loaded.desired);

    let providers = config.providers.iter().map(async |entry| {
        let declared = desired.resources().iter().map(|resource| &resource.address);
        let objects: Vec<Address> = declared.filter(|address| address.provider == entry.name).cloned().collect();
        let scope = Scope { desired, provider: &entry.name, objects: &objects, everything: true, earlier: None };
        let subject = format!("provider {} ({})", entry.name, entry.client.provider_type());
        Section { subject, findings: entry.client.examine(&scope).await }
    });
    let own = [
        ("host configuration", of_host(config, desired)),
        ("project", vec![of_project(loaded.as_ref())]),
        ("Git", of_git),
        ("forge", of_forge(config).await.into_iter().collect()),
        ("election", of_election(config).await.into_iter().collect()),
    ];
    let own = own.into_iter().map(|(subject, findings)| Section { subject: subject.into(), findings });
    let sections = own.chain(join_all(providers).await).collect();
    (sections, loaded.map(|loaded| loaded.map_or_else(|faults| faults, |loaded| loaded.warnings)).unwrap_or_default())
}

fn of_host(config: &HostConfig, desired: &Desired) -> Vec<Finding> {
    let mut findings = Vec::new();
    if config.providers.is_empty() {
        let problem = Problem::new("there are none").hint("add your servers under `providers`");
        findings.push(Finding::failed("providers", problem));
    }
    let unreadable: Vec<_> = config.secrets.keys().filter_map(|name| config.secret(name).err()).collect();
    if unreadable.is_empty() && !config.secrets.is_empty() {
        findings.push(Finding::ok("secrets", format!("{} can be read", count(config.secrets.len(), "secret"))));
    }
    findings.extend(unreadable.into_iter().map(|problem| Finding::failed("secrets", problem)));
    findings.push(of_secret_key(config, desired));
    if !config.age_keys.is_empty() {
        let public = config.read_age_keys().map(|keys| format!("decrypts for {}", keys.public.join(", ")));
        findings.push(Finding::of("age keys", public));
    }
    findings.extend(config.commands.programs().map(|(name, program)| match program {
        Ok(program) => Finding::ok("command", format!("`{name}` runs {}", program.display())),
        Err(problem) => Finding::failed("command", problem.under(name)),
    }));
    findings
}

fn of_secret_key(config: &HostConfig, desired: &Desired) -> Finding {
    const CHECK: &str = "secret key";
    let is_needed = desired.resources().iter().flat_map(|resource| &resource.fields).any(Field::needs_key);
    match config.read_keyring() {
        Ok(Some(keyring)) => Finding::ok(CHECK, format!("`secretKey` has the id {}", keyring.current.id())),
        Ok(None) if is_needed => {
            let problem =
                Problem::new("there is no `secretKey`, so the manifests' secrets are not compared or written");
            Finding::failed(CHECK, problem.hint(HOW_TO_GET_ONE))
        }
        Ok(None) => {
            Finding::ok(CHECK, "there is no `secretKey`; the first password or secret will need one".to_owned())
        }
        Err(problem) => Finding::failed(CHECK, problem),
    }
}

fn of_project(loaded: Option<&Result<Loaded, Faults>>) -> Finding {
    const CHECK: &str = "manifests";
    let consequence = "until then, only the privileges for reading are checked";
    match loaded {
        Some(Ok(loaded)) => {
            let resources = count(loaded.rendered().len(), "resource");
            Finding::ok(CHECK, format!("{} is valid, with {resources}", loaded.desired.project))
        }
        Some(Err(found)) => {
            Finding::failed(CHECK, Problem::new(faults::first(found)).hint(format!("correct that; {consequence}")))
        }
        None => {
            Finding::warning(CHECK, Problem::new("none were found").hint(format!("name their folder; {consequence}")))
        }
    }
}

async fn of_forge(config: &HostConfig) -> Option<Finding> {
    let branch = config.source.as_ref()?.branch();
    Some(match Forge::new(config.forge.as_ref()?, &config.folder) {
        Ok(mut forge) => {
            let open = forge.open_pulls(branch).await;
            Finding::of("access", open.map(|open| format!("lists {}", count(open.len(), "open pull request"))))
        }
        Err(problem) => Finding::failed("access", problem),
    })
}

async fn of_election(config: &HostConfig) -> Option<Finding> {
    let project = config.project.as_ref()?;
    Some(match Election::of(config, project.as_str()).transpose()? {
        Ok(election) => {
            let holder =
                election.holder().await.map(|holder| holder.map_or("nobody".into(), |holder| holder.to_string()));
            Finding::of("etcd", holder.map(|holder| format!("{holder} holds the lease {}", election.key)))
        }
        Err(problem) => Finding::failed("etcd", problem),
    })
}
