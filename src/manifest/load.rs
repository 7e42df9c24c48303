//! Loads a whole project, and finds every fault that it can in one run.

use super::budget::{Budget, Share};
use super::cluster::{self, ClusterSpec};
use super::envelope::{Envelope, Parsed};
use super::project::{self, ProjectSpec};
use super::recognise::is_manifest_path;
use super::resolver::Catalogue;
use super::{Host, Registry, expand, links, normal_form, read, rollout};
use crate::base::document::{Checker, Diagnostic, Faults, Node, Problem, Scalar, Sources, Span};
use crate::base::encryption::Recipient;
use crate::base::value::Name;
use crate::manifest::tree::{PROJECT_FILE, Tree};
use crate::plan::{Desired, ResourceId, Trust};
use globset::GlobSet;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// A valid project.
pub struct Loaded {
    pub desired: Arc<Desired>,
    pub sources: Sources,
    pub warnings: Faults,
    pub redactions: super::redaction::Redactions,
    manifests: Vec<Parsed>,
}

impl Loaded {
    /// Every manifest in its normal form, with clusters expanded.
    pub fn rendered(&self) -> impl ExactSizeIterator<Item = serde_json::Value> {
        self.manifests.iter().map(Parsed::to_json)
    }

    pub fn labels(&self) -> impl Iterator<Item = (&ResourceId, &BTreeMap<String, String>)> {
        self.manifests.iter().map(|manifest| (&manifest.id, &manifest.metadata.labels))
    }
}

/// Without a host, providers and secrets are not looked up.
pub fn load(registry: &Registry, trust: Trust, tree: &dyn Tree, host: Option<&dyn Host>) -> Result<Loaded, Faults> {
    load_within(Share::Whole, registry, trust, tree, host)
}

pub fn load_within(
    share: Share,
    registry: &Registry,
    trust: Trust,
    tree: &dyn Tree,
    host: Option<&dyn Host>,
) -> Result<Loaded, Faults> {
    let mut sources = Sources::default();
    let mut diagnostics = Vec::new();
    let budget = Budget::new(share);
    let (mut desired, mut documents) = read_tree(registry, tree, host, &budget, &mut sources, &mut diagnostics)?;
    desired.trust = trust;
    let mut declared = HashMap::new();
    documents.retain(|(kind, node)| is_first_of_its_name(kind, node, &mut declared, &mut diagnostics));

    let (mut members, mut places) = (HashMap::new(), HashMap::new());
    let clusters: Vec<_> = documents.extract_if(.., |(kind, _)| *kind == cluster::KIND).collect();
    let checker = (!clusters.is_empty()).then(Checker::<Envelope<ClusterSpec>>::new);
    for (_, mut node) in clusters {
        let Some(cluster) = checker.as_ref().and_then(|checker| checker.check(&mut node, &sources, &mut diagnostics))
        else {
            continue;
        };
        let mut nodes = expand::expand(registry, &cluster.value, &node, &budget, &mut diagnostics)?;
        nodes.retain(|(kind, node)| is_first_of_its_name(kind, node, &mut declared, &mut diagnostics));
        let id = ResourceId { kind: cluster::KIND, name: cluster.value.metadata.name.to_string() };
        let ids: Vec<_> = nodes.iter().filter_map(|(kind, node)| id_of(kind, node)).collect();
        let rolled = rollout::resolve(&cluster.value, &node, host, &mut diagnostics);
        let groups: HashMap<_, _> = rolled.groups.iter().map(|(place, _)| (place.group.as_str(), place)).collect();
        let own_generations = expand::own_generations(&node);
        places.extend(nodes.iter().filter_map(|(kind, node)| {
            let group = node.find("/metadata/labels")?.get(expand::GROUP_LABEL)?.as_str()?;
            let generation = node.find(expand::GENERATION);
            let has_own_generation = generation.is_some_and(|value| own_generations.contains(&value.span));
            Some((id_of(kind, node)?, (Arc::clone(groups.get(group)?), has_own_generation)))
        }));
        desired.clusters.push(rolled);
        members.insert(id, (ids, cluster.whole));
        documents.extend(nodes);
    }

    let mut manifests = Vec::new();
    for kind in registry.manifests {
        let own = documents.extract_if(.., |(name, _)| *name == kind.name()).map(|(_, node)| node).collect();
        manifests.extend(kind.parse(own, &sources, &mut diagnostics));
    }
    links::spell_kinds(registry, &mut manifests, &mut diagnostics);
    let damaged: std::collections::HashSet<_> =
        members.values().filter(|(_, whole)| !whole).flat_map(|(ids, _)| ids).collect();
    for manifest in manifests.iter_mut().filter(|manifest| damaged.contains(&manifest.id)) {
        manifest.whole = false;
    }
    let members = members.into_iter().map(|(id, (ids, _))| (id, ids)).collect();

    let catalogue = Catalogue::new(registry, tree, host, &budget, &manifests, &declared);
    let references = catalogue.resolve_all(&mut desired, &mut diagnostics);
    let redactions = catalogue.redactor.take().redactions;
    budget.check()?;
    for resource in desired.resources_mut() {
        if let Some((guest, (place, has_own_generation))) = resource.guest.as_mut().zip(places.remove(&resource.id)) {
            guest.place = Some(place);
            guest.has_own_generation = has_own_generation;
        }
    }
    links::link(registry, &manifests, &members, &declared, references, &mut desired, &mut diagnostics);
    diagnostics.extend(project::check_listed(registry, &desired));

    let faults = Faults::collect(diagnostics, &sources);
    if faults.errors() > 0 {
        return Err(faults);
    }
    // Positions are all resolved by now, and the trees are the bulk of a large project.
    for manifest in &mut manifests {
        manifest.node = normal_form::bare_parts(&manifest.node);
    }
    Ok(Loaded { desired: Arc::new(desired), sources, warnings: faults, redactions, manifests })
}

type Documents = Vec<(&'static str, Node)>;

/// Those to whom secrets are encrypted. Only `trueup.yaml` must be valid, since the secret may be what the rest lacks.
pub fn recipients(registry: &Registry, tree: &dyn Tree) -> Result<Vec<Recipient>, Faults> {
    let (mut sources, mut diagnostics) = (Sources::default(), Vec::new());
    let Root { spec, .. } = read_root(registry, tree, &Budget::default(), &mut sources, &mut diagnostics)?;
    let faults = Faults::collect(diagnostics, &sources);
    if faults.errors() > 0 { Err(faults) } else { Ok(spec.recipients) }
}

/// What `trueup.yaml` holds.
struct Root {
    name: String,
    spec: ProjectSpec,
    node: Node,
    others: Documents,
}

fn read_root(
    registry: &Registry,
    tree: &dyn Tree,
    budget: &Budget,
    sources: &mut Sources,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<Root, Faults> {
    let mut others = read::read(registry, tree, PROJECT_FILE, budget, sources, diagnostics);
    budget.check()?;
    let Some(position) = others.iter().position(|(kind, _)| *kind == project::KIND) else {
        if diagnostics.is_empty() {
            let problem = Problem::new(format!("{PROJECT_FILE} holds no Project"))
                .hint("it needs `apiVersion: trueup/v1`, `kind: Project` and `metadata: {name: ...}`");
            diagnostics.push(Diagnostic::error(None, problem));
        }
        return Err(Faults::collect(std::mem::take(diagnostics), sources));
    };
    let (_, mut node) = others.remove(position);
    let checked =
        Checker::<Envelope<ProjectSpec>>::new().check(&mut node, sources, diagnostics).map(|checked| checked.value);
    let (name, spec) = checked.map(|project| (project.metadata.name.to_string(), project.spec)).unwrap_or_default();
    Ok(Root { name, spec, node, others })
}

fn read_tree(
    registry: &Registry,
    tree: &dyn Tree,
    host: Option<&dyn Host>,
    budget: &Budget,
    sources: &mut Sources,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<(Desired, Documents), Faults> {
    let Root { name, spec, node, others: mut documents } = read_root(registry, tree, budget, sources, diagnostics)?;
    if let Some(allowed) = host.and_then(Host::allowed_project)
        && allowed != name
        && !name.is_empty()
    {
        let problem = Problem::new(format!("this is project `{name}`, but the host configuration is for `{allowed}`"))
            .hint("use that project's own configuration; after a rename, change `project` in the configuration too");
        diagnostics.push(Diagnostic::error(node.locate("/metadata/name"), problem));
    }

    let excluded = GlobSet::new(spec.exclude.iter().map(|pattern| &pattern.0)).map_err(|error| {
        Problem::new(format!("`exclude` cannot be used: {error}")).hint("use fewer or simpler patterns")
    })?;
    let mut paths = tree.list(registry, &|path| excluded.is_match(path))?;
    paths.sort();
    for path in paths.iter().filter(|path| *path != PROJECT_FILE && is_manifest_path(path)) {
        documents.extend(read::read(registry, tree, path, budget, sources, diagnostics));
        budget.check()?;
    }
    for (_, second) in documents.extract_if(.., |(kind, _)| *kind == project::KIND) {
        let problem = Problem::new("a project cannot hold another Project")
            .hint("list that project's folder under `exclude`, or remove this");
        diagnostics.push(Diagnostic::error(second.locate("/kind"), problem).first_at(node.locate("/kind")));
    }
    Ok((spec.desired(registry, name, &node, diagnostics), documents))
}

fn id_of(kind: &'static str, node: &Node) -> Option<ResourceId> {
    let name = node.find("/metadata/name")?;
    let name = name.as_str().map_or_else(|| name.to_json().to_string(), str::to_owned);
    Some(ResourceId { kind, name: Name::parse(&name).ok()?.to_string() })
}

fn is_first_of_its_name(
    kind: &'static str,
    node: &Node,
    declared: &mut HashMap<ResourceId, Span>,
    diagnostics: &mut Vec<Diagnostic>,
) -> bool {
    let Some(id) = id_of(kind, node) else { return true };
    let span = node.locate("/metadata/name");
    let Some(first) = declared.get(&id) else {
        declared.insert(id, span);
        return true;
    };
    let problem = Problem::new(format!("{id} is declared twice")).hint("rename or remove one");
    diagnostics.push(Diagnostic::error(span, problem).first_at(*first));
    false
}
