//! What a kind has at hand while it turns its manifest into objects.

use super::budget::Budget;
use super::context::Groups;
use super::envelope::Parsed;
use super::profiles::{Profiles, blame};
use super::{Courier, GuestDns, Host, Lifecycle, Manifest, PublishedGuest, Registry};
use crate::base::document::{Diagnostic, Problem, Span, did_you_mean};
use crate::base::secret::Secret;
use crate::base::secret_key::Keyring;
use crate::base::value::Name;
use crate::manifest::tree::Tree;
use crate::plan::rollout::Cluster;
use crate::plan::{Address, Derivation, Desired, Field, Kind, Obstacle, Resource, ResourceId, Rules};
use std::any::{Any, TypeId};
use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

/// Where the texts of manifests come from, and what they can know.
#[derive(Clone, Copy)]
pub struct Library<'a> {
    pub tree: &'a dyn Tree,
    /// By their path from the project's folder.
    pub included: &'a BTreeMap<String, Box<dyn Tree + 'a>>,
    pub profiles: &'a Profiles,
    /// By the cluster's name.
    pub groups: &'a HashMap<String, Groups>,
}

/// Everything in the project.
pub struct Catalogue<'a> {
    pub(super) library: Library<'a>,
    registry: &'a Registry,
    pub(super) host: Option<&'a dyn Host>,
    pub(super) budget: &'a Budget,
    /// By ciphertext, since all the nodes of a cluster share theirs.
    pub(super) decrypted: RefCell<HashMap<String, Result<Secret, Problem>>>,
    /// Read when the first secret needs it.
    pub(super) keyring: OnceCell<Result<Option<Keyring>, Problem>>,
    /// Each is reported once, and not run again for every other node.
    pub(super) failed_templates: RefCell<HashSet<String>>,
    /// By path: the variables that a template uses.
    pub(super) template_variables: RefCell<HashMap<String, HashSet<String>>>,
    pub(super) renderer: RefCell<super::renderer::Renderer>,
    pub(super) redactor: RefCell<super::redaction::Redactor>,
    /// See [`Resolver::index`].
    indexes: RefCell<HashMap<TypeId, Rc<dyn Any>>>,
    manifests: &'a [Parsed],
    by_kind: HashMap<&'static str, BTreeMap<&'a str, &'a Parsed>>,
    /// Includes manifests too faulty to be parsed, so that references to them draw no second error.
    declared: &'a HashMap<ResourceId, Span>,
}

/// One manifest's need for another: who, for whom, and where it says so.
pub type Link = (ResourceId, ResourceId, Span);

/// Something that only one manifest may have.
pub struct Claim {
    /// Claims clash only within one scope, such as a provider.
    pub scope: Arc<str>,
    /// As in `the vmid 201`.
    pub what: String,
    /// Claims that are shared for one purpose do not clash with each other.
    pub shared_for: Option<&'static str>,
}

impl Claim {
    pub fn new(scope: impl AsRef<str>, what: String) -> Self {
        Self { scope: scope.as_ref().into(), what, shared_for: None }
    }
}

type Holders<'a> = HashMap<(Arc<str>, String), (&'a ResourceId, Span, Option<&'static str>)>;

#[derive(Default)]
struct Ledger<'a> {
    /// By scope and thing: who has it, where it says so, and for what it is shared.
    claims: Holders<'a>,
    /// The same for what draws only a warning.
    mentions: Holders<'a>,
    links: Vec<Link>,
}

pub struct Resolver<'a, 'r> {
    pub(super) catalogue: &'r Catalogue<'a>,
    pub(super) manifest: &'a Parsed,
    pub(super) desired: &'r mut Desired,
    /// Why a secret that this manifest uses could not be read.
    pub(super) unreadable_secret: OnceCell<Problem>,
    pub(super) has_generated_under_new_key: std::cell::Cell<bool>,
    rules: Arc<Rules>,
    ledger: &'r mut Ledger<'a>,
    diagnostics: &'r mut Vec<Diagnostic>,
}

impl<'a> Catalogue<'a> {
    pub fn new(
        registry: &'a Registry,
        library: Library<'a>,
        host: Option<&'a dyn Host>,
        budget: &'a Budget,
        manifests: &'a [Parsed],
        declared: &'a HashMap<ResourceId, Span>,
    ) -> Self {
        let mut by_kind: HashMap<_, BTreeMap<_, _>> = HashMap::new();
        for manifest in manifests {
            by_kind.entry(manifest.id.kind).or_default().insert(manifest.id.name.as_str(), manifest);
        }
        Self {
            library,
            registry,
            host,
            budget,
            decrypted: RefCell::default(),
            keyring: OnceCell::new(),
            failed_templates: RefCell::default(),
            template_variables: RefCell::default(),
            renderer: RefCell::default(),
            redactor: RefCell::default(),
            indexes: RefCell::default(),
            manifests,
            by_kind,
            declared,
        }
    }

    pub fn resolve_all(&self, desired: &mut Desired, diagnostics: &mut Vec<Diagnostic>) -> Vec<Link> {
        let mut ledger = Ledger::default();
        for manifest in self.manifests.iter().take_while(|_| self.budget.check().is_ok()) {
            let Parsed { id, lifecycle, .. } = manifest;
            let renamed_from = lifecycle.former_ids(id.kind).map(|id| id.to_string()).collect();
            // These keys of a guest are other ways to declare the same field.
            let same_field = lifecycle.ignore.iter().filter_map(|key| match key.as_str() {
                "hosts" => Some("host".to_owned()),
                "hostname" => Some("name".to_owned()),
                _ => None,
            });
            let ignore = lifecycle.ignore.iter().cloned().chain(same_field).collect();
            let rules = Arc::new(Rules { ignore, adopt: lifecycle.adoption(), renamed_from });
            let earlier = diagnostics.len();
            if let Some(vars) = manifest.node.find("/spec/vars") {
                super::exposure::in_vars(vars, diagnostics);
            }
            manifest.spec.resolve(&mut Resolver {
                catalogue: self,
                manifest,
                desired,
                unreadable_secret: OnceCell::new(),
                has_generated_under_new_key: Default::default(),
                rules,
                ledger: &mut ledger,
                diagnostics,
            });
            blame(&mut diagnostics[earlier..], &manifest.node);
        }
        ledger.links
    }
}

/// Pointers are JSON pointers below `spec`, as in `/disks/scsi0`.
impl<'a> Resolver<'a, '_> {
    pub fn id(&self) -> &'a ResourceId {
        &self.manifest.id
    }

    pub fn name(&self) -> &'a Name {
        &self.manifest.metadata.name
    }

    pub fn project(&self) -> &str {
        &self.desired.project
    }

    pub fn former_projects(&self) -> impl Iterator<Item = &str> {
        self.desired.project_names().filter(|name| *name != self.project())
    }

    pub fn lifecycle(&self) -> &'a Lifecycle {
        &self.manifest.lifecycle
    }

    /// Where a key was written, or else the nearest thing above it. The spec as a whole is found by its name.
    pub fn span(&self, pointer: &str) -> Span {
        let node = &self.manifest.node;
        let spec = node.get("spec").filter(|spec| pointer.split('/').nth(1).is_some_and(|key| spec.get(key).is_some()));
        spec.map_or_else(|| node.locate("/metadata/name"), |spec| spec.locate(pointer))
    }

    pub fn error(&mut self, pointer: &str, problem: Problem) {
        self.diagnostics.push(Diagnostic::error(self.span(pointer), problem));
    }

    /// An error about something that is not there. It is dropped where that may be the work of an earlier fault.
    pub fn missing(&mut self, pointer: &str, problem: Problem) {
        if self.manifest.whole {
            self.error(pointer, problem);
        }
    }

    pub fn warn(&mut self, pointer: &str, problem: Problem) {
        self.diagnostics.push(Diagnostic::warning(self.span(pointer), problem));
    }

    pub fn check<T>(&mut self, pointer: &str, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|problem| self.error(pointer, problem)).ok()
    }

    /// Reports a clash with both places, and says whether the claim stands.
    pub fn claim(&mut self, pointer: &str, claim: Claim, hint: &str) -> bool {
        self.claim_or(pointer, claim, |what| Problem::new(format!("{what} is declared twice")).hint(hint))
    }

    pub fn claim_or(&mut self, pointer: &str, claim: Claim, clash: impl FnOnce(&str) -> Problem) -> bool {
        let (id, span) = (self.id(), self.span(pointer));
        let key = (claim.scope, claim.what);
        match self.ledger.claims.get(&key) {
            None => {
                self.ledger.claims.insert(key, (id, span, claim.shared_for));
            }
            Some((_, _, purpose)) if purpose.is_some() && *purpose == claim.shared_for => {}
            Some((holder, first, _)) => {
                let mut problem = clash(&key.1);
                if *holder != id {
                    problem.message += &format!(", by {holder} and {id}");
                }
                self.diagnostics.push(Diagnostic {
                    first: Some(*first).filter(|first| *first != span),
                    ..Diagnostic::error(span, problem)
                });
                return false;
            }
        }
        true
    }

    /// For what two manifests may well both have, but seldom mean to.
    pub fn warn_if_repeated(&mut self, pointer: &str, claim: Claim, hint: &str) {
        let (id, span) = (self.id(), self.span(pointer));
        let what = claim.what.clone();
        let (holder, first, _) = *self.ledger.mentions.entry((claim.scope, claim.what)).or_insert((id, span, None));
        if first != span {
            let problem = Problem::new(format!("{what} is declared twice, by {holder} and {id}")).hint(hint);
            self.diagnostics.push(Diagnostic::warning(span, problem).first_at(first));
        }
    }

    /// Offline, a provider is known only by the name that the manifest gives it, if any.
    pub fn find_provider<K: Kind>(&self, named: Option<&str>) -> Result<Arc<str>, Problem> {
        match self.catalogue.host {
            Some(host) => host.provider_name(K::PROVIDER, named),
            None => Ok(named.unwrap_or_default().into()),
        }
    }

    pub fn provider<K: Kind>(&mut self, pointer: &str, named: Option<&str>) -> Arc<str> {
        self.check(pointer, self.find_provider::<K>(named)).unwrap_or_default()
    }

    /// The provider of that name, for what its host configuration allows and offers. Offline there is none.
    pub fn client<P: Any>(&self, provider: &str) -> Option<&'a P> {
        self.catalogue.host?.client(provider)?.downcast_ref()
    }

    /// Every manifest of one kind.
    pub fn all<M: Manifest>(&self) -> impl Iterator<Item = (&'a Name, &'a M)> {
        let of_kind = self.catalogue.by_kind.get(M::KIND).into_iter().flat_map(BTreeMap::values).copied();
        of_kind.filter_map(|other| Some((&other.metadata.name, (&*other.spec as &dyn Any).downcast_ref()?)))
    }

    pub fn labels_of<M: Manifest>(&self, name: &Name) -> Option<&'a BTreeMap<String, String>> {
        let other: &'a Parsed = self.catalogue.by_kind.get(M::KIND)?.get(name.as_str())?;
        Some(&other.metadata.labels)
    }

    /// Every `Cluster`, whether or not it has nodes.
    pub fn clusters(&self) -> &[Cluster] {
        &self.desired.clusters
    }

    /// The id that was chosen for a guest whose manifest has none.
    pub fn automatic_id<M: Manifest>(&self, name: &Name) -> Option<u32> {
        self.desired.ids.given.get(&ResourceId { kind: M::KIND, name: name.to_string() }).copied()
    }

    pub fn check_command(&mut self, pointer: &str, command: &str) {
        if let Some(host) = self.catalogue.host {
            self.check(pointer, host.check_command(command));
        }
    }

    /// Checks that the host configuration has the command. A pull request gets no way to run it.
    pub fn courier(&mut self, pointer: &str, command: &str) -> Option<Arc<dyn Courier>> {
        self.check(pointer, self.catalogue.host?.check_command(command))?;
        Some(self.keeper_of_secrets()?.courier(command))
    }

    /// Something that is worked out from all manifests, once in a load. Going through them for each manifest would cost
    /// the square of their number.
    pub fn index<T: Any>(&self, make: impl FnOnce() -> T) -> Rc<T> {
        let known = self.catalogue.indexes.borrow().get(&TypeId::of::<T>()).cloned();
        known.and_then(|index| index.downcast().ok()).unwrap_or_else(|| {
            let index = Rc::new(make());
            self.catalogue.indexes.borrow_mut().insert(TypeId::of::<T>(), index.clone());
            index
        })
    }

    pub fn get<M: Manifest>(&self, name: &Name) -> Option<&'a M> {
        let other: &'a Parsed = self.catalogue.by_kind.get(M::KIND)?.get(name.as_str())?;
        (&*other.spec as &dyn Any).downcast_ref()
    }

    /// Notes that this manifest needs another, so that cycles and missing ones are reported.
    pub fn refer<M: Manifest>(&mut self, pointer: &str, name: &Name) -> Option<&'a M> {
        let other = ResourceId { kind: M::KIND, name: name.to_string() };
        self.ledger.links.push((self.id().clone(), other, self.span(pointer)));
        self.get(name)
    }

    /// True also for a manifest that is too faulty to be read.
    pub fn is_declared<M: Manifest>(&self, name: &Name) -> bool {
        self.catalogue.declared.contains_key(&ResourceId { kind: M::KIND, name: name.to_string() })
    }

    /// A declared name that `name` may be a misspelling of, unless it is declared itself.
    pub fn near_miss<M: Manifest>(&self, name: &Name) -> Option<String> {
        if self.is_declared::<M>(name) {
            return None;
        }
        did_you_mean(name.as_str(), self.all::<M>().map(|(name, _)| name.as_str()))
    }

    /// The object that this manifest stands for, with its fields placed in the manifest. Pass it to [`Self::declare`].
    pub fn resource<K: Kind>(&self, address: Address, spec: K::Spec, mut fields: Vec<Field>) -> Resource {
        for field in &mut fields {
            let pointer = format!("/spec/{}", field.key.replace('.', "/"));
            field.span = field.span.or_else(|| Some(self.manifest.node.find(&pointer)?.span));
        }
        let resource = Resource::new::<K>(self.name().to_string(), address, spec, fields);
        Resource { rules: self.rules.clone(), origin: Some(self.span("")), ..resource }
    }

    /// Makes room for many resources, each with this many claims.
    pub fn expect(&mut self, resources: usize, claims_each: usize) {
        self.desired.reserve(resources);
        self.ledger.claims.reserve(resources * claims_each);
    }

    pub fn declare(&mut self, mut resource: Resource) {
        // A guest's records are declared along with it, but use none of its secrets.
        if resource.id.kind == self.id().kind
            && let Some(problem) = self.unreadable_secret.get()
        {
            resource.undetermined = Some(Box::new(Obstacle::Unknown(problem.clone())));
        }
        if let Some(range) = self.desired.policy.ids.filter(|_| self.desired.ids.crowded_out.contains(&resource.id)) {
            let problem = Problem::new(format!("no id in {range} is free")).hint("widen that range in trueup.yaml");
            resource.undetermined = Some(Box::new(Obstacle::Conflict(problem)));
        }
        self.desired.add(Resource { owner: self.id().clone(), ..resource });
    }

    pub fn publish(&mut self, dns: &GuestDns, guest: &PublishedGuest) {
        (self.catalogue.registry.publisher)(self, dns, guest);
    }

    pub fn derive(&mut self, derivation: impl Derivation + 'static) {
        self.desired.derivations.push(Box::new(derivation));
    }
}
