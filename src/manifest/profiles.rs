//! `kind: Profile`: a named piece of any spec, which other specs take in with `extends`.

use super::envelope::Envelope;
use crate::base::document::{Checker, Diagnostic, Node, Problem, Sources, Span, did_you_mean};
use crate::plan::ResourceId;
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::{BTreeMap, HashMap, HashSet};

pub const KIND: &str = "Profile";

/// A named piece of any spec. Other specs take it in with `extends`, and it is checked as part of each of them.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct ProfileSpec {
    _keys: serde_json::Map<String, serde_json::Value>,
}

pub struct Profile {
    pub name: String,
    /// The included folder that it lies in, and from which it names files.
    pub folder: Option<String>,
    pub spec: Node,
    declared_at: Span,
    /// The last place in it at which a value stands.
    end: Span,
}

#[derive(Default)]
pub struct Profiles {
    /// By the place at which each begins.
    all: BTreeMap<Span, Profile>,
    by_name: HashMap<String, Span>,
}

fn extent(node: &Node) -> (Span, Span) {
    node.children().map(extent).fold((node.span, node.span), |(start, end), (from, to)| (start.min(from), end.max(to)))
}

impl Profiles {
    pub fn add(&mut self, documents: Vec<Node>, folder: Option<&str>, sources: &Sources, faults: &mut Vec<Diagnostic>) {
        if documents.is_empty() {
            return;
        }
        let checker = Checker::<Envelope<ProfileSpec>>::new();
        for mut node in documents {
            let Some(checked) = checker.check(&mut node, sources, faults) else { continue };
            let name = checked.value.metadata.name.to_string();
            let declared_at = node.locate("/metadata/name");
            if let Some(first) = self.named(&name) {
                let problem = Problem::new(format!("{KIND}/{name} is declared twice")).hint("rename or remove one");
                faults.push(Diagnostic::error(declared_at, problem).first_at(first.declared_at));
                continue;
            }
            let (start, end) = extent(&node);
            let spec = node.take(&["spec"]).unwrap_or_else(|| Node::empty_map(declared_at));
            self.by_name.insert(name.clone(), start);
            self.all.insert(start, Profile { name, folder: folder.map(String::from), spec, declared_at, end });
        }
    }

    pub fn named(&self, name: &str) -> Option<&Profile> {
        self.all.get(self.by_name.get(&name.trim().to_ascii_lowercase())?)
    }

    pub fn unknown(&self, name: &str) -> Problem {
        let guess = did_you_mean(name, self.all.values().map(|profile| profile.name.as_str()));
        Problem::new(format!("{KIND}/{name} is not declared"))
            .hint(guess.unwrap_or_else(|| "declare it, or list its folder under `include` in trueup.yaml".into()))
    }

    /// The profile in which a value was written.
    pub fn holding(&self, span: Span) -> Option<&Profile> {
        self.all.range(..=span).next_back().map(|(_, profile)| profile).filter(|profile| span <= profile.end)
    }

    /// Adds to each fault in a profile the first manifest that met it. The others would only repeat it.
    pub fn name_users(&self, faults: &mut Vec<Diagnostic>, declared: &HashMap<ResourceId, Span>, sources: &Sources) {
        let mut places: Option<HashMap<String, Span>> = None;
        let mut seen = HashSet::new();
        faults.retain_mut(|fault| {
            let user = fault.user.take();
            let Some(profile) = fault.span.and_then(|span| self.holding(span)) else { return true };
            if !seen.insert(fault.clone()) {
                return false;
            }
            if let Some(user) = user {
                let places = places.get_or_insert_with(|| declared.iter().map(|(id, at)| (id.text(), *at)).collect());
                let place = places.get(&*user).map(|span| sources.place(*span));
                let place = place.map(|place| format!(" at {}:{}", place.file, place.line)).unwrap_or_default();
                fault.problem.message += &format!(" (in {KIND}/{}, used by {user}{place})", profile.name);
            }
            true
        });
    }
}

/// Notes for the faults that checking a document has added which manifest that was. For a node it is its cluster.
pub fn blame(faults: &mut [Diagnostic], document: &Node) {
    if faults.is_empty() {
        return;
    }
    let text = |pointer| document.find(pointer).and_then(Node::as_str).unwrap_or_default();
    let cluster = document.find("/metadata/labels").and_then(|labels| labels.get(super::CLUSTER_LABEL)?.as_str());
    let (kind, name) = match cluster {
        Some(cluster) => (super::cluster::KIND, cluster),
        None => (text("/kind"), text("/metadata/name")),
    };
    let user: std::sync::Arc<str> = format!("{kind}/{}", name.to_ascii_lowercase()).into();
    for fault in faults {
        fault.user = Some(user.clone());
    }
}
