//! Makes a manifest whole before it is checked: takes in its profiles and the project's `vars`, and works out its
//! expressions.

use super::budget::Budget;
use super::context::{self, Context, Groups};
use super::expand::GROUP_LABEL;
use super::expression::{Evaluator, Scope, Tally};
use super::extends::{Extender, for_each_layer};
use super::merge::{self, Nulls, has_expression, is_open};
use super::profiles::{Profiles, blame};
use super::{AnyManifest, Registry, cluster};
use crate::base::document::{Diagnostic, Node, Problem};
use serde_json::{Map, Value, json};

pub struct Composer<'a> {
    registry: &'a Registry,
    budget: &'a Budget,
    extender: Extender<'a>,
    evaluator: Evaluator<'a>,
    project: String,
    project_vars: Option<Node>,
}

impl<'a> Composer<'a> {
    pub fn new(registry: &'a Registry, profiles: &'a Profiles, budget: &'a Budget, project: &str) -> Self {
        Self {
            registry,
            budget,
            extender: Extender::new(registry, profiles, budget),
            evaluator: Evaluator::new(budget),
            project: project.to_owned(),
            project_vars: None,
        }
    }

    pub fn set_project_vars(&mut self, vars: Option<&Node>) {
        self.project_vars = vars.filter(|vars| !vars.entries().is_empty()).cloned();
    }

    /// False if the manifest could not be made whole, so that checking it would only draw further faults. In a cluster,
    /// what is part of its nodes is left for [`Self::compose_nodes`].
    pub fn compose(&mut self, kind: &'static str, document: &mut Node, faults: &mut Vec<Diagnostic>) -> bool {
        let earlier = faults.len();
        self.evaluator.begin_manifest();
        let is_whole = self.take_in(kind, document, faults) && self.work_out(kind, document, faults);
        blame(&mut faults[earlier..], document);
        is_whole
    }

    fn take_in(&mut self, kind: &'static str, document: &mut Node, faults: &mut Vec<Diagnostic>) -> bool {
        let mut is_whole = true;
        let mut refuse_expression = |spec: &mut Node| {
            if is_open(spec) {
                let problem = Problem::new("an expression cannot stand for a whole spec");
                faults.push(Diagnostic::error(
                    spec.span,
                    problem.hint("write the keys, or take in a profile with `extends`"),
                ));
                is_whole = false;
            }
        };
        let Some(spec) = document.get_mut("spec") else { return true };
        refuse_expression(spec);
        if kind == cluster::KIND {
            for_each_layer(spec, refuse_expression);
        }
        if !is_whole || !self.extender.extend(kind, spec, faults) {
            return false;
        }
        let Some(vars) = &self.project_vars else { return true };
        // Other kinds get a copy only where it can be used, since there may be very many of them.
        let has_guests = kind == cluster::KIND || self.registry.guests().any(|guest| guest.name() == kind);
        if has_guests || has_expression(document) || has_template(document) {
            if self.budget.spend_copy(vars, "the project's `vars`").is_err() {
                return false;
            }
            if let Some(spec) = document.get_mut("spec") {
                merge::underlay_vars(spec, vars, Nulls::Unset);
            }
        }
        true
    }

    fn work_out(&mut self, kind: &'static str, document: &mut Node, faults: &mut Vec<Diagnostic>) -> bool {
        if !has_expression(document) {
            return true;
        }
        let mut tally = Tally::default();
        let scope = scope_of_vars(context::vars_of(document.get("spec")), None);
        if let Some(metadata) = document.get_mut("metadata") {
            self.evaluator.fill(metadata, &Value::Null, &scope, &mut tally, faults);
        }
        if tally.has_failed {
            return false;
        }
        if kind == cluster::KIND {
            return self.work_out_cluster(document, faults);
        }
        let tally = self.work_out_spec(kind, document, Neighbours::None, faults);
        is_finished(&tally, faults)
    }

    /// Evaluates in rounds, since one expression may use the value of another, such as an address.
    fn work_out_spec(
        &mut self,
        kind: &'static str,
        document: &mut Node,
        neighbours: Neighbours,
        faults: &mut Vec<Diagnostic>,
    ) -> Tally {
        let schema = self.extender.schema_of(kind);
        loop {
            let scope = self.scope_of(document, neighbours);
            let mut tally = Tally::default();
            if let Some(spec) = document.get_mut("spec") {
                self.evaluator.fill(spec, &schema, &scope, &mut tally, faults);
            }
            if tally.has_failed || tally.waiting.is_none() || tally.filled == 0 {
                return tally;
            }
        }
    }

    fn scope_of(&self, document: &Node, neighbours: Neighbours) -> Scope {
        let Some(spec) = document.get("spec") else { return Scope::default() };
        let facts = context::facts_as_written(spec);
        let mut reasons =
            vec![("vmid", "an expression can use `vmid` only if the guest's manifest sets it".to_owned())];
        if let Some(why) = context::why_host_is_not_fixed(&facts) {
            reasons.push(("host", format!("its host is not fixed: {why}")));
        }
        let mut pending = Vec::new();
        for key in ["vmid", "nics"] {
            open_paths(spec.get(key), key, &mut pending);
        }
        let lifecycle = spec.get("lifecycle");
        let ignored = lifecycle.and_then(|lifecycle| lifecycle.get("ignore"));
        let mut placement = ["host", "hosts", "ha"].into_iter().filter_map(|key| spec.get(key)).chain(ignored);
        if placement.any(has_expression) || lifecycle.is_some_and(is_open) {
            pending.push("host".into());
        }
        let mut groups = None;
        match neighbours {
            Neighbours::None => {}
            Neighbours::Pending => pending.push("groups".into()),
            Neighbours::Known(known) => groups = Some(known.clone()),
        }
        Scope { context: context::of_manifest(&self.project, document, facts), groups, pending, reasons }
    }

    fn work_out_cluster(&mut self, document: &mut Node, faults: &mut Vec<Diagnostic>) -> bool {
        let name = context::name_of(document);
        let schema = self.extender.schema_of(cluster::KIND);
        let Some(spec) = document.get_mut("spec") else { return true };
        hand_lifecycle_to_nodes(spec);
        let cluster_vars = spec.get("vars").cloned();
        let scope = scope_of_vars(context::vars_of(Some(spec)), Some(&name));
        let mut tally = Tally::default();
        for entry in spec.entries_mut().iter_mut().filter(|entry| entry.key != "vars") {
            let inner = merge::schema_under(&schema, &entry.key);
            match entry.key.as_str() {
                "template" => self.fill_beside_spec(&mut entry.node, inner, &scope, &mut tally, faults),
                "groups" if !is_open(&entry.node) => {
                    for group in entry.node.items_mut() {
                        let mut own = Node::empty_map(group.span);
                        if let Some(vars) = group.get("vars") {
                            own.set(&["vars"], vars.clone());
                        }
                        if let Some(lower) = &cluster_vars {
                            merge::underlay_vars(&mut own, lower, Nulls::Unset);
                        }
                        let scope = scope_of_vars(context::vars_of(Some(&own)), Some(&name));
                        self.fill_beside_spec(group, &inner["items"], &scope, &mut tally, faults);
                    }
                }
                _ => self.evaluator.fill(&mut entry.node, inner, &scope, &mut tally, faults),
            }
        }
        !tally.has_failed
    }

    /// For a template, a group or a node. What is in its `spec` is worked out for each node.
    fn fill_beside_spec(
        &mut self,
        owner: &mut Node,
        schema: &Value,
        scope: &Scope,
        tally: &mut Tally,
        faults: &mut Vec<Diagnostic>,
    ) {
        if is_open(owner) {
            return self.evaluator.fill(owner, schema, scope, tally, faults);
        }
        for entry in owner.entries_mut().iter_mut().filter(|entry| !["spec", "vars"].contains(&entry.key.as_str())) {
            let inner = merge::schema_under(schema, &entry.key);
            if entry.key != "nodes" || is_open(&entry.node) {
                self.evaluator.fill(&mut entry.node, inner, scope, tally, faults);
                continue;
            }
            for node in entry.node.entries_mut().iter_mut().map(|entry| &mut entry.node) {
                for (key, path) in self.registry.guest_layout.node_keys() {
                    if node.get(key).is_some_and(has_expression)
                        && let Some(value) = node.take(&[key])
                    {
                        merge::put(node, &[&["spec"], &path[..]].concat(), value);
                    }
                }
                self.fill_beside_spec(node, &inner["additionalProperties"], scope, tally, faults);
            }
        }
    }

    /// Works out the expressions of a cluster's nodes, and gives what they know of each other. The flags say which
    /// nodes are whole.
    pub fn compose_nodes(
        &mut self,
        kind: &dyn AnyManifest,
        group_names: impl Iterator<Item = String>,
        nodes: &mut [Node],
        faults: &mut Vec<Diagnostic>,
    ) -> (Groups, Vec<bool>) {
        let earlier = faults.len();
        self.evaluator.begin_manifest();
        let layout = &self.registry.guest_layout;
        let mut members: Map<String, Value> = group_names.map(|name| (name, json!([]))).collect();
        let mut tallies = Vec::new();
        for node in nodes.iter_mut() {
            let mut tally = Tally::default();
            if has_expression(node) {
                tally = self.work_out_spec(kind.name(), node, Neighbours::Pending, faults);
            }
            if let Some(open) = open_part_of_member(kind, self.registry, node).filter(|_| !tally.has_failed) {
                let problem = Problem::new(
                    "`groups` is built from the nodes' host names and addresses, so their expressions cannot \
                     use `groups`, `hostname` or `address`",
                );
                faults.push(Diagnostic::error(open.span, problem.hint("work them out from `vars` and `index`")));
                tally.has_failed = true;
            }
            let group = context::label_of(node, GROUP_LABEL).and_then(|group| members.get_mut(group));
            if let Some(Value::Array(group)) = group {
                group.push(context::as_member(kind, layout, node));
            }
            tallies.push(tally);
        }
        let groups = Groups::new(Value::Object(members));
        let are_all_known = tallies.iter().all(|tally| !tally.has_failed);
        let mut are_whole = Vec::new();
        for (node, mut tally) in nodes.iter_mut().zip(tallies) {
            if tally.waiting.is_some() && are_all_known {
                tally = self.work_out_spec(kind.name(), node, Neighbours::Known(&groups), faults);
            } else if tally.waiting.is_some() {
                tally.has_failed = true;
            }
            are_whole.push(is_finished(&tally, faults));
        }
        if let Some(node) = nodes.first() {
            blame(&mut faults[earlier..], node);
        }
        (groups, are_whole)
    }
}

/// What a manifest knows of the other nodes of its cluster.
#[derive(Clone, Copy)]
enum Neighbours<'g> {
    None,
    Pending,
    Known(&'g Groups),
}

fn is_finished(tally: &Tally, faults: &mut Vec<Diagnostic>) -> bool {
    if let Some(span) = tally.waiting.filter(|_| !tally.has_failed) {
        let problem = Problem::new("the expression uses a value that depends on this expression's own result");
        faults.push(Diagnostic::error(span, problem.hint("put what they share under `vars`")));
    }
    !tally.has_failed && tally.waiting.is_none()
}

fn scope_of_vars(vars: Value, cluster: Option<&str>) -> Scope {
    let mut context = Context::new();
    context.insert("vars".into(), vars);
    if let Some(name) = cluster {
        context.insert("cluster".into(), name.into());
    }
    Scope { context, ..Scope::default() }
}

fn has_template(node: &Node) -> bool {
    node.get("template").is_some_and(|path| path.as_str().is_some()) || node.children().any(has_template)
}

/// Adds the dotted path of each value that is still an expression.
fn open_paths(node: Option<&Node>, path: &str, found: &mut Vec<String>) {
    let Some(node) = node.filter(|node| has_expression(node)) else { return };
    if is_open(node) || node.entries().is_empty() {
        return found.push(path.to_owned());
    }
    for entry in node.entries() {
        open_paths(Some(&entry.node), &format!("{path}.{}", entry.key), found);
    }
}

fn open_part_of_member<'n>(kind: &dyn AnyManifest, registry: &Registry, node: &'n Node) -> Option<&'n Node> {
    let (spec, layout) = (node.get("spec")?, &registry.guest_layout);
    let nics = spec.get(layout.nics);
    let nic = nics.and_then(|nics| nics.get(layout.first_nic));
    let address = nic.and_then(|nic| nic.get(layout.nic_address));
    let mut values = kind.hostname_keys().iter().filter_map(|key| spec.get(key)).chain(address);
    values.find(|value| has_expression(value)).or(nics.into_iter().chain(nic).find(|map| is_open(map)))
}

/// A cluster's `lifecycle` lies beneath its template's. An expression in it moves there, to be worked out for each node.
fn hand_lifecycle_to_nodes(spec: &mut Node) {
    let Some(lifecycle) = spec.get("lifecycle").filter(|lifecycle| !is_open(lifecycle)) else { return };
    let open = lifecycle.entries().iter().filter(|entry| entry.key != "renamedFrom" && has_expression(&entry.node));
    let keys: Vec<String> = open.map(|entry| entry.key.clone()).collect();
    for key in keys {
        let path = ["template", "spec", "lifecycle", &key];
        let is_overridden = spec.find(&format!("/{}", path.join("/"))).is_some();
        if let Some(value) = spec.take(&["lifecycle", &key]).filter(|_| !is_overridden) {
            merge::put(spec, &path, value);
        }
    }
}
