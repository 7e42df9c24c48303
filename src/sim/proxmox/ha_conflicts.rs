//! The ways in which HA rules can be impossible, alone or together. Rules that are disabled take no part.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;

use super::properties::{Properties, split_list};

struct Rule<'a> {
    id: &'a str,
    resources: BTreeSet<&'a str>,
    /// With the priority of each.
    nodes: BTreeMap<&'a str, &'a str>,
}

/// Resources that positive rules keep together, directly or through each other, and those rules.
#[derive(Default)]
struct Bundle<'a> {
    resources: BTreeSet<&'a str>,
    ids: Vec<&'a str>,
}

/// The problems of each rule that has any.
#[derive(Default)]
pub struct Conflicts(pub BTreeMap<String, Vec<String>>);

impl Conflicts {
    /// `hosts` is how many hosts the HA manager knows.
    pub fn among(rules: &IndexMap<String, Properties>, hosts: usize) -> Self {
        let (placing, positive, negative) = (select(rules, ""), select(rules, "positive"), select(rules, "negative"));
        let mut found = Self::default();
        for rule in &placing {
            for sid in &rule.resources {
                if placing.iter().any(|other| other.id != rule.id && other.resources.contains(sid)) {
                    found.add(rule.id, &format!("resource '{sid}' is already used in another node affinity rule"));
                }
            }
        }
        for rule in positive.iter().chain(&negative) {
            if rule.resources.len() < 2 {
                found.add(rule.id, "rule is ineffective as there are less than two resources");
            }
            found.check_priorities(rule, &placing);
        }
        for rule in &negative {
            if rule.resources.len() > hosts {
                found.add(rule.id, "rule defines more resources than available nodes");
            }
            found.check_room(rule, &placing);
        }
        for bundle in bundles(&positive) {
            found.check_bundle(&bundle, &negative, &placing);
        }
        found
    }

    fn add(&mut self, id: &str, problem: &str) {
        self.0.entry(id.to_owned()).or_default().push(problem.to_owned());
    }

    fn check_priorities(&mut self, rule: &Rule, placing: &[Rule]) {
        let related = sharing(placing, &rule.resources);
        if related.iter().all(|other| other.nodes.values().collect::<BTreeSet<_>>().len() < 2) {
            return;
        }
        self.add(rule.id, "resources are in node affinity rules with multiple priorities");
        for other in related {
            self.add(
                other.id,
                "resources are in a resource affinity rule and cannot be in a node affinity rule with multiple priorities",
            );
        }
    }

    /// Resources that are to stay apart need a host each.
    fn check_room(&mut self, rule: &Rule, placing: &[Rule]) {
        let related = sharing(placing, &rule.resources);
        let placed: BTreeSet<_> =
            related.iter().flat_map(|other| other.resources.intersection(&rule.resources)).collect();
        let allowed: BTreeSet<_> = related.iter().flat_map(|other| other.nodes.keys()).collect();
        if allowed.len() >= placed.len() {
            return;
        }
        self.add(rule.id, "two or more resources are restricted to less nodes than available to the resources");
        for other in related {
            self.add(
                other.id,
                "at least one resource is in a negative resource affinity rule and this rule would restrict these to \
                 less nodes than available to the resources",
            );
        }
    }

    fn check_bundle(&mut self, bundle: &Bundle, negative: &[Rule], placing: &[Rule]) {
        for rule in negative.iter().filter(|rule| rule.resources.intersection(&bundle.resources).count() > 1) {
            self.add(rule.id, "rule shares two or more resources with a positive resource affinity rule");
            for id in &bundle.ids {
                self.add(id, "rule shares two or more resources with a negative resource affinity rule");
            }
        }
        let related = sharing(placing, &bundle.resources);
        if related.len() < 2 {
            return;
        }
        for id in &bundle.ids {
            self.add(id, "resources are in multiple node affinity rules");
        }
        for other in related {
            self.add(
                other.id,
                "at least one resource is in a positive resource affinity rule and there are other resources in at \
                 least one other node affinity rule already",
            );
        }
    }
}

/// The enabled rules with this `affinity`. Node affinity rules have none.
fn select<'a>(rules: &'a IndexMap<String, Properties>, affinity: &str) -> Vec<Rule<'a>> {
    let chosen = rules.iter().filter(|(_, rule)| !rule.flag("disable") && rule.text("affinity") == affinity);
    let parse = |(id, rule): (&'a String, &'a Properties)| Rule {
        id,
        resources: split_list(rule.text("resources")).collect(),
        nodes: split_list(rule.text("nodes")).map(|node| node.split_once(':').unwrap_or((node, "0"))).collect(),
    };
    chosen.map(parse).collect()
}

fn sharing<'r, 'a>(rules: &'r [Rule<'a>], resources: &BTreeSet<&str>) -> Vec<&'r Rule<'a>> {
    rules.iter().filter(|rule| rule.resources.iter().any(|sid| resources.contains(sid))).collect()
}

fn bundles<'a>(positive: &[Rule<'a>]) -> Vec<Bundle<'a>> {
    let mut bundles: Vec<Bundle> = Vec::new();
    for rule in positive {
        let mut merged = Bundle { resources: rule.resources.clone(), ids: vec![rule.id] };
        for joined in bundles.extract_if(.., |bundle| !bundle.resources.is_disjoint(&rule.resources)) {
            merged.resources.extend(joined.resources);
            merged.ids.extend(joined.ids);
        }
        bundles.push(merged);
    }
    bundles
}
