//! Loads a whole project, and finds every fault that it can in one run.

use super::budget::{Budget, Share};
use super::cluster::{self, ClusterSpec};
use super::compose::Composer;
use super::context::{self, Groups};
use super::envelope::{Envelope, Parsed};
use super::gather::{Documents, Gathered, Reader, Root};
use super::profiles::{Profiles, blame};
use super::project::{self, ProjectSpec};
use super::resolver::{Catalogue, Library};
use super::{Host, Registry, expand, ids, links, normal_form, rollout};
use crate::base::document::{Checker, Diagnostic, Faults, Node, Problem, Scalar, Sources, Span};
use crate::base::encryption::Recipient;
use crate::base::value::Name;
use crate::manifest::tree::Tree;
use crate::plan::rollout::Place;
use crate::plan::{Desired, Ids, ResourceId, Trust};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

/// A valid project.
pub struct Loaded {
    pub desired: Arc<Desired>,
    pub sources: Sources,
    pub warnings: Faults,
    pub redactions: super::redaction::Redactions,
    manifests: Vec<Parsed>,
    profiles: Profiles,
}

impl Loaded {
    /// Every manifest in its normal form, with clusters expanded.
    pub fn rendered(&self) -> impl ExactSizeIterator<Item = serde_json::Value> {
        self.manifests.iter().map(Parsed::to_json)
    }

    pub fn labels(&self) -> impl Iterator<Item = (&ResourceId, &BTreeMap<String, String>)> {
        self.manifests.iter().map(|manifest| (&manifest.id, &manifest.metadata.labels))
    }

    /// The name of the profile in which a value was written.
    pub fn profile_at(&self, span: Span) -> Option<&str> {
        self.profiles.holding(span).map(|profile| profile.name.as_str())
    }
}

/// How a tree is loaded.
#[derive(Clone, Copy)]
pub struct Loader<'a> {
    pub registry: &'a Registry,
    pub trust: Trust,
    /// Without one, providers and secrets are not looked up.
    pub host: Option<&'a dyn Host>,
    pub share: Share,
    /// What the servers have said of the guests whose manifests give no id.
    pub ids: Option<&'a Ids>,
}

/// The clusters of a project, once they have been expanded.
#[derive(Default)]
struct Expanded {
    /// For each cluster: its nodes.
    members: HashMap<ResourceId, Vec<ResourceId>>,
    /// The nodes of clusters from which a faulty part was cut.
    damaged: HashSet<ResourceId>,
    /// For each node: its group, and whether it has a generation of its own.
    places: HashMap<ResourceId, (Arc<Place>, bool)>,
    /// By the cluster's name.
    groups: HashMap<String, Groups>,
}

/// A load under way.
struct Loading<'a> {
    loader: Loader<'a>,
    budget: &'a Budget,
    sources: &'a Sources,
    profiles: &'a Profiles,
    composer: Composer<'a>,
    declared: HashMap<ResourceId, Span>,
    faults: Vec<Diagnostic>,
}

impl<'a> Loader<'a> {
    pub fn offline(registry: &'a Registry) -> Self {
        Self { registry, trust: Trust::Trusted, host: None, share: Share::Whole, ids: None }
    }

    pub fn load(self, tree: &dyn Tree) -> Result<Loaded, Faults> {
        let registry = self.registry;
        let (mut sources, mut faults) = (Sources::default(), Vec::new());
        let budget = Budget::new(self.share);
        let Gathered { root, documents, profiles, included } =
            Reader { registry, budget: &budget, sources: &mut sources, faults: &mut faults }.project(tree)?;

        let composer = Composer::new(registry, &profiles, &budget, &root.name);
        let mut loading = Loading {
            loader: self,
            budget: &budget,
            sources: &sources,
            profiles: &profiles,
            composer,
            declared: HashMap::new(),
            faults,
        };
        let mut desired = loading.project(root);
        let mut documents = loading.compose(documents)?;
        let mut expanded = loading.expand_clusters(&mut documents, &mut desired)?;
        let mut manifests = loading.parse(documents, &expanded.damaged);
        let Loading { declared, mut faults, .. } = loading;

        desired.ids = ids::assign(registry, &manifests, &desired, self.ids.unwrap_or(&Ids::default()), &mut faults);
        let library = Library { tree, included: &included, profiles: &profiles, groups: &expanded.groups };
        let catalogue = Catalogue::new(registry, library, self.host, &budget, &manifests, &declared);
        let references = catalogue.resolve_all(&mut desired, &mut faults);
        let redactions = catalogue.redactor.take().redactions;
        budget.check()?;
        for resource in desired.resources_mut() {
            if let Some(guest) = resource.guest.as_mut()
                && let Some((place, has_own_generation)) = expanded.places.remove(&resource.id)
            {
                if guest.own_rules.take().is_some() {
                    let problem = Problem::new("a node cannot have a `rollout` in its own spec")
                        .hint("set `rollout` on the cluster or on the group, beside `spec`");
                    faults.push(Diagnostic::error(resource.origin, problem));
                }
                guest.place = Some(place);
                guest.has_own_generation = has_own_generation;
            }
        }
        links::link(registry, &manifests, &expanded.members, &declared, references, &mut desired, &mut faults);
        faults.extend(project::check_listed(registry, &desired));

        profiles.name_users(&mut faults, &declared, &sources);
        let faults = Faults::collect(faults, &sources);
        if faults.errors() > 0 {
            return Err(faults);
        }
        // Positions are all resolved by now, and the trees are the bulk of a large project.
        for manifest in &mut manifests {
            manifest.node = normal_form::bare_parts(&manifest.node);
        }
        Ok(Loaded { desired: Arc::new(desired), sources, warnings: faults, redactions, manifests, profiles })
    }
}

/// Those to whom secrets are encrypted. Nothing else need be valid, since the secret may be what the rest lacks.
pub fn recipients(registry: &Registry, tree: &dyn Tree) -> Result<Vec<Recipient>, Faults> {
    let (mut sources, mut faults) = (Sources::default(), Vec::new());
    let root =
        Reader { registry, budget: &Budget::default(), sources: &mut sources, faults: &mut faults }.root(tree)?;
    let faults = Faults::collect(faults, &sources);
    if faults.errors() > 0 { Err(faults) } else { Ok(root.reach.recipients) }
}

impl Loading<'_> {
    fn project(&mut self, Root { name, mut node, .. }: Root) -> Desired {
        if let Some(allowed) = self.loader.host.and_then(Host::allowed_project)
            && allowed != name
            && !name.is_empty()
        {
            let problem = Problem::new(format!(
                "this is project `{name}`, but the host configuration is for `{allowed}`"
            ))
            .hint("use that project's own configuration; after a rename, change `project` in the configuration too");
            self.faults.push(Diagnostic::error(node.locate("/metadata/name"), problem));
        }
        let mut spec = ProjectSpec::default();
        if self.composer.compose(project::KIND, &mut node, &mut self.faults) {
            let earlier = self.faults.len();
            self.faults.extend(project::reach_from_profiles(&node, self.profiles));
            let checked = Checker::<Envelope<ProjectSpec>>::new().check(&mut node, self.sources, &mut self.faults);
            spec = checked.map(|checked| checked.value.spec).unwrap_or_default();
            blame(&mut self.faults[earlier..], &node);
        }
        self.composer.set_project_vars(node.find("/spec/vars"));
        let mut desired = spec.desired(self.loader.registry, name, &node, &mut self.faults);
        desired.trust = self.loader.trust;
        desired
    }

    /// Gives the documents that are whole, and the first of their name.
    fn compose(&mut self, mut documents: Documents) -> Result<Documents, Problem> {
        documents.retain_mut(|(kind, node)| {
            let is_whole = self.budget.check().is_ok() && self.composer.compose(kind, node, &mut self.faults);
            self.is_first_of_its_name(kind, node) && is_whole
        });
        self.budget.check()?;
        Ok(documents)
    }

    /// Puts each cluster's nodes in its place among the documents.
    fn expand_clusters(&mut self, documents: &mut Documents, desired: &mut Desired) -> Result<Expanded, Problem> {
        let mut expanded = Expanded::default();
        let clusters: Vec<_> = documents.extract_if(.., |(kind, _)| *kind == cluster::KIND).collect();
        if clusters.is_empty() {
            return Ok(expanded);
        }
        let checker = Checker::<Envelope<ClusterSpec>>::new();
        for (_, mut node) in clusters {
            let earlier = self.faults.len();
            if let Some(checked) = checker.check(&mut node, self.sources, &mut self.faults) {
                let (id, nodes) = self.expand_cluster(&checked.value, &node, desired, &mut expanded)?;
                if !checked.whole {
                    expanded.damaged.extend(expanded.members[&id].iter().cloned());
                }
                documents.extend(nodes);
            }
            blame(&mut self.faults[earlier..], &node);
        }
        Ok(expanded)
    }

    fn expand_cluster(
        &mut self,
        cluster: &Envelope<ClusterSpec>,
        written: &Node,
        desired: &mut Desired,
        expanded: &mut Expanded,
    ) -> Result<(ResourceId, Documents), Problem> {
        let id = ResourceId { kind: cluster::KIND, name: cluster.metadata.name.to_string() };
        let rolled = rollout::resolve(cluster, written, self.loader.host, &mut self.faults);
        let mut documents = Documents::new();
        let mut members = Vec::new();
        if let Some(kind) = expand::guest_kind(self.loader.registry, cluster, written, &mut self.faults) {
            let mut nodes = expand::expand(
                self.loader.registry,
                self.profiles,
                kind,
                cluster,
                written,
                self.budget,
                &mut self.faults,
            )?;
            let own_generations = expand::own_generations(written);
            let has_own_generation =
                |node: &Node| node.find(expand::GENERATION).is_some_and(|value| own_generations.contains(&value.span));
            let are_own: Vec<bool> = nodes.iter().map(has_own_generation).collect();
            let group_names = rolled.groups.iter().map(|(place, _)| place.group.clone());
            let (groups, are_whole) = self.composer.compose_nodes(kind, group_names, &mut nodes, &mut self.faults);
            self.budget.check()?;
            expanded.groups.insert(id.name.clone(), groups);

            let places: HashMap<_, _> = rolled.groups.iter().map(|(place, _)| (place.group.as_str(), place)).collect();
            for ((node, is_whole), has_own_generation) in nodes.into_iter().zip(are_whole).zip(are_own) {
                if !self.is_first_of_its_name(kind.name(), &node) {
                    continue;
                }
                let place = context::label_of(&node, expand::GROUP_LABEL).and_then(|group| places.get(group));
                if let Some((member, place)) = id_of(kind.name(), &node).zip(place) {
                    expanded.places.insert(member.clone(), (Arc::clone(place), has_own_generation));
                    members.push(member);
                }
                if is_whole {
                    documents.push((kind.name(), node));
                }
            }
        }
        desired.clusters.push(rolled);
        expanded.members.insert(id.clone(), members);
        Ok((id, documents))
    }

    fn parse(&mut self, mut documents: Documents, damaged: &HashSet<ResourceId>) -> Vec<Parsed> {
        let registry = self.loader.registry;
        let mut manifests = Vec::new();
        for kind in registry.manifests {
            let own = documents.extract_if(.., |(name, _)| *name == kind.name()).map(|(_, node)| node).collect();
            manifests.extend(kind.parse(own, self.sources, &mut self.faults));
        }
        links::spell_kinds(registry, &mut manifests, &mut self.faults);
        for manifest in manifests.iter_mut().filter(|manifest| damaged.contains(&manifest.id)) {
            manifest.whole = false;
        }
        manifests
    }

    fn is_first_of_its_name(&mut self, kind: &'static str, node: &Node) -> bool {
        let Some(id) = id_of(kind, node) else { return true };
        let span = node.locate("/metadata/name");
        let Some(first) = self.declared.get(&id) else {
            self.declared.insert(id, span);
            return true;
        };
        let problem = Problem::new(format!("{id} is declared twice")).hint("rename or remove one");
        self.faults.push(Diagnostic::error(span, problem).first_at(*first));
        false
    }
}

fn id_of(kind: &'static str, node: &Node) -> Option<ResourceId> {
    node.find("/metadata/name")?;
    Some(ResourceId { kind, name: Name::parse(&context::name_of(node)).ok()?.to_string() })
}
