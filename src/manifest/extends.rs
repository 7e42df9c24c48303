//! Puts the profiles that a spec names under `extends` beneath its own keys.

use super::budget::Budget;
use super::merge::{Nulls, merge};
use super::profiles::{self, Profile, Profiles};
use super::{Registry, cluster};
use crate::base::document::{Diagnostic, Node, Problem};
use serde_json::Value;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

pub const EXTENDS: &str = "extends";
const MAX_DEPTH: usize = 32;

/// What a spec is of. Its schema says which maps merge.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Target {
    kind: &'static str,
    /// For a cluster: the kind of its nodes, or nothing if that cannot be told.
    guest: &'static str,
}

pub struct Extender<'a> {
    registry: &'a Registry,
    profiles: &'a Profiles,
    budget: &'a Budget,
    schemas: HashMap<Target, Rc<Value>>,
    /// Each profile with its own `extends` resolved. `None` if that has failed, and has been reported.
    resolved: HashMap<(&'a str, Target), Option<Rc<Node>>>,
    /// The profiles that are being resolved, the outermost first.
    trail: Vec<&'a str>,
}

/// The specs that a cluster's spec holds: those of its template, its groups and their nodes.
pub fn for_each_layer(cluster: &mut Node, mut visit: impl FnMut(&mut Node)) {
    let mut visit_spec_of = |owner: &mut Node| {
        if let Some(spec) = owner.get_mut("spec") {
            visit(spec);
        }
    };
    if let Some(template) = cluster.get_mut("template") {
        visit_spec_of(template);
    }
    for group in cluster.get_mut("groups").map_or(&mut [][..], Node::items_mut) {
        visit_spec_of(group);
        for entry in group.get_mut("nodes").map_or(&mut [][..], Node::entries_mut) {
            visit_spec_of(&mut entry.node);
        }
    }
}

impl<'a> Extender<'a> {
    pub fn new(registry: &'a Registry, profiles: &'a Profiles, budget: &'a Budget) -> Self {
        Self { registry, profiles, budget, schemas: HashMap::new(), resolved: HashMap::new(), trail: Vec::new() }
    }

    /// False if a profile could not be taken in, so that the spec lacks its keys.
    pub fn extend(&mut self, kind: &'static str, spec: &mut Node, faults: &mut Vec<Diagnostic>) -> bool {
        let mut guest = "";
        if kind == cluster::KIND {
            let written = self.template_kind(spec);
            guest = self.registry.guests().map(|kind| kind.name()).find(|name| Some(*name) == written).unwrap_or("");
        }
        self.resolve(Target { kind, guest }, spec, faults)
    }

    pub fn schema_of(&mut self, kind: &'static str) -> Rc<Value> {
        self.schema(Target { kind, guest: "" })
    }

    /// The one that would be on top after merging.
    fn template_kind<'n>(&'n self, spec: &'n Node) -> Option<&'n str> {
        let (mut open, mut seen) = (vec![spec], HashSet::new());
        while let Some(spec) = open.pop() {
            if let Some(kind) = spec.find("/template/kind") {
                return kind.as_str();
            }
            let names = spec.get(EXTENDS).map_or(&[][..], Node::one_or_many).iter().filter_map(Node::as_str);
            let unseen = names.filter(|name| seen.insert(*name));
            open.extend(unseen.filter_map(|name| Some(&self.profiles.named(name)?.spec)));
        }
        None
    }

    fn schema(&mut self, target: Target) -> Rc<Value> {
        let registry = self.registry;
        let schema = self.schemas.entry(target).or_insert_with(|| {
            let mut schema = registry.spec_schema(target.kind);
            if target.kind == cluster::KIND {
                schema["properties"]["template"]["properties"]["spec"] = registry.spec_schema(target.guest);
            }
            Rc::new(schema)
        });
        schema.clone()
    }

    fn resolve(&mut self, target: Target, spec: &mut Node, faults: &mut Vec<Diagnostic>) -> bool {
        let mut is_whole = true;
        if target.kind == cluster::KIND {
            let of_nodes = Target { kind: target.guest, guest: "" };
            for_each_layer(spec, |layer| is_whole &= self.resolve(of_nodes, layer, faults));
        }
        let Some(names) = spec.take(&[EXTENDS]) else { return is_whole };
        let schema = self.schema(target);
        let mut merged = Node::empty_map(spec.span);
        for name in names.one_or_many() {
            match self.profile(name, target, faults) {
                Some(profile) => merge(&mut merged, &profile, &schema, Nulls::Keep),
                None => is_whole = false,
            }
        }
        merge(&mut merged, spec, &schema, Nulls::Keep);
        *spec = merged;
        is_whole
    }

    fn profile(&mut self, name: &Node, target: Target, faults: &mut Vec<Diagnostic>) -> Option<Rc<Node>> {
        let profile = self.find(name).map_err(|problem| faults.push(Diagnostic::error(name.span, problem))).ok()?;
        let key = (profile.name.as_str(), target);
        if !self.resolved.contains_key(&key) {
            let mut spec = profile.spec.clone();
            self.trail.push(&profile.name);
            let is_whole = self.resolve(target, &mut spec, faults);
            self.trail.pop();
            self.resolved.insert(key, is_whole.then(|| Rc::new(spec)));
        }
        let spec = self.resolved.get(&key)?.clone()?;
        self.budget.check().ok()?;
        self.budget.spend_copy(&spec, &format!("{}/{}", profiles::KIND, profile.name)).ok()?;
        Some(spec)
    }

    fn find(&self, name: &Node) -> Result<&'a Profile, Problem> {
        let Some(name) = name.as_str() else {
            let problem = Problem::new("`extends` takes the names of profiles, and no expression");
            return Err(problem.hint("write it as in `extends: [debian, large]`"));
        };
        let profile = self.profiles.named(name).ok_or_else(|| self.profiles.unknown(name))?;
        if let Some(start) = self.trail.iter().position(|known| *known == profile.name) {
            let problem =
                Problem::new(format!("profiles extend each other: {} -> {name}", self.trail[start..].join(" -> ")));
            return Err(problem.hint("move what they share into a further profile"));
        }
        if self.trail.len() >= MAX_DEPTH {
            let problem = Problem::new(format!("profiles extend one another more than {MAX_DEPTH} deep"));
            return Err(problem.hint("list them side by side under one `extends`"));
        }
        Ok(profile)
    }
}
