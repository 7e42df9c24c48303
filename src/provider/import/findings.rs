//! What the providers have described so far, and what the project has already.

use super::{Draft, Filter, Omission, Traits, slug};
use crate::base::document::Problem;
use crate::base::mark::Stamp;
use crate::manifest::{Loaded, Registry};
use crate::plan::{Address, Desired, Obstacle, Plan, State};
use crate::provider::config::{self, NamedProvider};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub struct Findings<'a> {
    project: &'a Loaded,
    filter: &'a Filter,
    admitted: Vec<Traits>,
    /// Providers that a manifest gets without naming them.
    implied: HashSet<Arc<str>>,
    /// Includes what is derived, such as a guest's records.
    declared: HashSet<Address>,
    /// The name by which a manifest refers to each object.
    names: HashMap<Address, String>,
    /// As `Kind/name`.
    taken: HashSet<String>,
    pub drafts: Vec<Draft>,
    pub omissions: Vec<Omission>,
    pub already_declared: usize,
}

impl<'a> Findings<'a> {
    pub fn new(project: &'a Loaded, filter: &'a Filter) -> Self {
        let resources = project.desired.resources();
        let named = resources.iter().filter(|resource| resource.id == resource.owner);
        let text = |value: &serde_json::Value| value.as_str().unwrap_or_default().to_owned();
        let ids = project.rendered().map(|written| text(&written["kind"]) + "/" + &text(&written["metadata"]["name"]));
        let former = resources.iter().flat_map(|resource| resource.rules.renamed_from.iter().cloned());
        Self {
            project,
            filter,
            admitted: Vec::new(),
            implied: HashSet::from(["".into()]),
            declared: resources.iter().map(|resource| resource.address.clone()).collect(),
            names: named.map(|resource| (resource.address.clone(), resource.id.name.clone())).collect(),
            taken: ids.chain(former).collect(),
            drafts: Vec::new(),
            omissions: Vec::new(),
            already_declared: 0,
        }
    }

    /// Takes in what only the host configuration and a plan can tell.
    pub fn reserve(&mut self, registry: &Registry, providers: &[NamedProvider], plan: &Plan) {
        for provider in providers {
            let alike =
                providers.iter().filter(|other| other.client.provider_type() == provider.client.provider_type());
            if alike.count() == 1 {
                self.implied.insert(provider.name.clone());
            }
        }
        // An entry of trueup.yaml that may be about something unseen must not send its object to another name.
        let policy = &self.project.desired.policy;
        let is_listed = |id: &String| policy.destroy.iter().chain(&policy.release).any(|listed| listed.name == *id);
        for entry in plan.entries.iter().filter(|entry| entry.state != State::Unknown || !is_listed(&entry.id)) {
            self.taken.extend(entry.id.split('@').next().map(String::from));
            if !entry.action.removes() && entry.state != State::Orphaned {
                self.declared.insert(entry.address.clone());
            }
        }
        for written in self.project.rendered().filter(|written| written["spec"]["existing"] == true) {
            let spec = &written["spec"];
            let name = written["metadata"]["name"].as_str().unwrap_or_default();
            let Some(kind) = registry.objects.iter().find(|kind| written["kind"] == kind.name()) else { continue };
            let Ok(provider) = config::find(providers, kind.provider_type(), spec["provider"].as_str()) else {
                continue;
            };
            let key = spec["name"].as_str().unwrap_or(name).into();
            let address = Address { provider: provider.name.clone(), kind: kind.name(), key };
            self.declared.insert(address.clone());
            self.names.insert(address, name.to_owned());
        }
    }

    pub fn desired(&self) -> &'a Desired {
        &self.project.desired
    }

    pub fn selects(&mut self, traits: Traits) -> bool {
        let is_admitted = self.filter.admits(&traits);
        if is_admitted {
            self.admitted.push(traits);
        }
        is_admitted
    }

    /// For an object that could not be read, so that its tags and its pool are unknown.
    pub fn may_select(&self, traits: Traits) -> bool {
        self.filter.admits(&self.filter.at_best(traits))
    }

    pub fn may_select_anything_but_guests(&self) -> bool {
        self.filter.wants_machines() && !self.filter.picks_machines()
    }

    /// A wish that nothing meets is most likely mistyped.
    pub fn check_filter(&self) -> Result<(), Problem> {
        let unmet = self.filter.unmet(&self.admitted);
        if unmet.is_empty() || self.omissions.iter().any(|omission| omission.is_unread) {
            return Ok(());
        }
        Err(Problem::new(format!("nothing matches `{}`", unmet.join("`, `")))
            .hint("check the spelling, the other filters, and that the credentials may see it"))
    }

    pub fn is_declared(&self, address: &Address) -> bool {
        self.declared.contains(address)
    }

    /// Whether an object is nobody's yet. If it is somebody's, that is noted.
    pub fn is_free(&mut self, address: &Address, subject: &str, stamp: &Stamp) -> bool {
        match stamp {
            _ if self.is_declared(address) => self.already_declared += 1,
            Stamp::Unmarked => return true,
            Stamp::Unreadable(why) => self.leave_out(subject, why),
            Stamp::Marked(mark) if self.desired().is_us(&mark.project) => self.leave_out(
                subject,
                format!(
                    "it is this project's orphan {}; declare it again, or `release` it and import it",
                    mark.resource
                ),
            ),
            Stamp::Marked(mark) => {
                self.leave_out(subject, format!("it belongs to {} of project `{}`", mark.resource, mark.project))
            }
        }
        false
    }

    pub fn count_as_declared(&mut self) {
        self.already_declared += 1;
    }

    pub fn leave_out(&mut self, subject: &str, reason: impl ToString) {
        self.omissions.push(Omission {
            subject: subject.into(),
            key: None,
            reason: reason.to_string(),
            is_unread: false,
        });
    }

    pub fn could_not_read(&mut self, subject: String, reason: impl ToString) {
        self.omissions.push(Omission { subject, key: None, reason: reason.to_string(), is_unread: true });
    }

    pub fn obstructed(&mut self, subject: String, obstacle: &Obstacle) {
        match obstacle {
            Obstacle::Conflict(problem)
            | Obstacle::Unknown(problem)
            | Obstacle::Held(problem)
            | Obstacle::Missing(problem) => self.could_not_read(subject, problem),
            Obstacle::Waiting(why, _) => self.could_not_read(subject, why),
            _ => self.could_not_read(subject, "it is not ready to be read"),
        }
    }

    /// The name of the manifest, old or new, that stands for an object.
    pub fn name_of(&self, address: &Address) -> Option<String> {
        self.names.get(address).cloned()
    }

    /// Begins a manifest under the wanted name or, if that is taken, with `suffix` after it. Pass it to [`Self::add`].
    pub fn draft(&mut self, kind: &'static str, provider: &str, wanted: &str, suffix: &str) -> Draft {
        let longer = slug(wanted) + "-" + &slug(suffix.get(..10).unwrap_or(suffix));
        let mut names = [wanted.to_owned(), longer.clone()].into_iter().chain((2..).map(|n| format!("{longer}-{n}")));
        let name = names.find(|name| self.taken.insert(format!("{kind}/{name}"))).unwrap_or_default();
        let mut draft = Draft::new(kind, name, if provider.is_empty() { "dns" } else { provider });
        if !self.implied.contains(provider) {
            draft.set("provider", provider);
        }
        draft
    }

    pub fn add(&mut self, address: Address, mut draft: Draft) {
        draft.withhold_secrets();
        self.names.entry(address).or_insert_with(|| draft.name.clone());
        self.drafts.push(draft);
    }
}
