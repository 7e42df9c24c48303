//! What merging a pull request would do: its plan, less the plan of what is enforced already.

use super::model::ChangeReport;
use super::redacted::Rewritten;
use super::{Report, ResourceReport};
use crate::base::document::Faults;
use crate::base::words::count;
use crate::plan::{Action, Desired, Disruption, Resource, State};
use std::collections::{BTreeMap, HashMap, HashSet};

pub struct Impact {
    /// Only what merging brings about.
    pub caused: Vec<ResourceReport>,
    /// Differences that merging ends without a write, as by declaring what is there.
    pub settled: Vec<String>,
    /// The daemon's own report, cut down to what merging does not affect.
    pub regardless: Report,
    /// The rollouts that merging would start or change, and the guests that it would leave behind.
    pub rolled: Report,
    pub manual_restarts: usize,
    /// How many objects it changes that could not be observed.
    pub unseen: usize,
    /// How many resources get another secret.
    pub secrets_changed: usize,
    pub has_secrets: bool,
    pub warnings: Faults,
}

fn by_place(report: &Report) -> HashMap<(&str, &str), &ResourceReport> {
    let differing = report.resources.iter().filter(|resource| resource.state != State::InSync);
    differing.map(|resource| ((resource.provider.as_str(), resource.id.as_str()), resource)).collect()
}

fn is_same(one: &ChangeReport, other: &ChangeReport) -> bool {
    (&one.key, &one.from, &one.to, &one.held) == (&other.key, &other.from, &other.to, &other.held)
}

/// The resources of `one` that `other` lacks or declares otherwise.
fn edited<'a>(one: &'a Desired, other: &'a Desired) -> impl Iterator<Item = &'a Resource> {
    let values = |resource: &'a Resource| resource.fields.iter().map(|field| (&field.key, &field.value));
    one.resources().iter().filter(move |own| other.at(&own.address).is_none_or(|twin| !values(own).eq(values(twin))))
}

impl Impact {
    pub fn new(
        before: (&Desired, &Report),
        after: (&Desired, &Report),
        rewritten: &Rewritten,
        current: &Report,
    ) -> Self {
        let (old, new) = (by_place(before.1), by_place(after.1));
        let (mut caused, mut shared) = (Vec::new(), HashMap::new());
        for resource in after.1.resources.iter().filter(|resource| resource.state != State::InSync) {
            let Some(was) = old.get(&(&resource.provider, &resource.id)) else {
                caused.push(resource.clone());
                continue;
            };
            // One change to a write-only field reads like any other.
            let is_there_anyway = |change: &ChangeReport| {
                was.changes.iter().any(|old| is_same(old, change)) && !rewritten.has(&resource.id, &change.key)
            };
            let (kept, changes): (Vec<_>, Vec<_>) = resource.changes.iter().cloned().partition(is_there_anyway);
            let is_as_it_was = (was.state, was.action) == (resource.state, resource.action);
            if changes.is_empty() && !is_as_it_was {
                caused.push(resource.clone());
                continue;
            }
            if !kept.is_empty() || changes.is_empty() {
                shared.insert(&resource.id, kept.into_iter().map(|change| change.key).collect::<HashSet<_>>());
            }
            if let Some(disruption) = changes.iter().map(|change| change.disruption).max() {
                caused.push(ResourceReport { changes, disruption, ..resource.clone() });
            }
        }

        let mut settled = Vec::new();
        for was in before.1.resources.iter().filter(|resource| resource.state != State::InSync) {
            let Some(now) = new.get(&(&was.provider, &was.id)) else {
                settled.push(was.id.clone());
                continue;
            };
            if now.action == was.action || now.on_hold {
                let gone = was.changes.iter().filter(|old| now.changes.iter().all(|change| change.key != old.key));
                settled.extend(gone.map(|old| format!("{} {}", was.id, old.key)));
            }
        }

        let mut regardless = Report {
            outages: after.1.outages.clone(),
            rollouts: Vec::new(),
            maintenance: Vec::new(),
            ..current.clone()
        };
        regardless.resources.retain_mut(|resource| {
            let Some(keys) = shared.get(&resource.id) else {
                return resource.state == State::InSync && resource.restored.is_some();
            };
            resource.changes.retain(|change| keys.contains(&change.key));
            true
        });
        let is_unseen = |resource: &&Resource| {
            let provider = &*resource.address.provider;
            after.1.outages.iter().any(|outage| outage.provider == provider)
                || new.get(&(provider, &resource.id.to_string())).is_some_and(|found| found.state == State::Unknown)
        };
        let unseen = edited(after.0, before.0).chain(edited(before.0, after.0)).filter(is_unseen);
        let (addresses, ids): (HashSet<_>, HashSet<_>) =
            unseen.map(|resource| (&resource.address, resource.id.to_string())).unzip();
        // What `destroy` or `release` names is in no manifest.
        let undeclared = caused.iter().filter(|found| found.state == State::Unknown && !ids.contains(&found.id));
        let unseen = addresses.len() + undeclared.count();
        let mut fields = after.0.resources().iter().flat_map(|resource| &resource.fields);
        let has_secrets = fields.any(|field| matches!(field.value, crate::plan::Value::Secret(_)));
        let mut rolled = after.1.clone();
        rolled.rollouts.retain(|rollout| !before.1.rollouts.contains(rollout));
        rolled.maintenance.retain(|host| !before.1.maintenance.contains(host));
        let behind: HashSet<_> = before.1.resources.iter().map(|resource| (&resource.id, &resource.behind)).collect();
        rolled.resources.retain(|resource| !behind.contains(&(&resource.id, &resource.behind)));
        let is_manual = |resource: &&ResourceReport| {
            resource
                .changes
                .iter()
                .any(|change| change.disruption == Disruption::Restart && !change.awaits_turn && change.key != "host")
        };
        let manual_restarts = caused.iter().filter(is_manual).count();
        Self {
            secrets_changed: caused.iter().filter(|resource| rewritten.changes_secret_of(resource)).count(),
            caused,
            settled,
            rolled,
            manual_restarts,
            regardless,
            unseen,
            has_secrets,
            warnings: after.1.warnings.clone(),
        }
    }

    pub fn in_state(&self, state: State) -> usize {
        self.caused.iter().filter(|resource| resource.state == state).count()
    }

    /// The guests that have to be disturbed in this way.
    pub fn disturbed(&self, way: Disruption) -> usize {
        self.caused.iter().filter(|resource| resource.changes.iter().any(|change| change.disruption == way)).count()
    }

    /// The dearest first, as in `1 ProxmoxVM destroyed; 2 restarts needed`. It has no text from a manifest.
    pub fn cost(&self) -> Vec<String> {
        let mut removed: BTreeMap<(bool, String), usize> = BTreeMap::new();
        for resource in self.caused.iter().filter(|resource| resource.action.removes()) {
            let kind: String = resource.id.chars().take_while(char::is_ascii_alphanumeric).take(40).collect();
            let is_part = resource.action == Action::Destroy && resource.id.matches('/').count() > 1;
            let noun = match resource.action {
                Action::Rebuild => format!("{kind} boot disk"),
                _ if is_part => format!("{kind} part"),
                _ => kind,
            };
            *removed.entry((resource.action == Action::Delete, noun)).or_default() += 1;
        }
        let removal = |is_deletion: bool, verb: &'static str| {
            let of_sort = removed.iter().filter(move |((sort, _), _)| *sort == is_deletion);
            of_sort.map(move |((_, noun), number)| format!("{} {verb}", count(*number, noun)))
        };
        let ways = [
            (Disruption::Stop, "guest", " stopped"),
            (Disruption::Restart, "restart", " needed"),
            (Disruption::Migrate, "migration", " needed"),
        ];
        let disturbed = ways.into_iter().map(|(way, noun, verb)| (self.disturbed(way), noun, verb));
        let disturbed =
            disturbed.filter(|(number, ..)| *number > 0).map(|(number, noun, verb)| count(number, noun) + verb);
        removal(false, "destroyed").chain(disturbed).chain(removal(true, "deleted")).collect()
    }
}
