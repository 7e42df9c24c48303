//! Expands a cluster to the manifests of its nodes. Every value keeps the place where it was written.

use super::budget::Budget;
use super::cluster::{ClusterSpec, First, Group};
use super::envelope::Envelope;
use super::merge::{Nulls, merge, put};
use super::profiles::Profiles;
use super::{API_VERSION, AnyManifest, GuestLayout, Registry};
use crate::base::document::{Data, Diagnostic, Entry, Node, Problem, Scalar, Span, did_you_mean};
use crate::base::value::{Mac, Name, NicAddress};
use serde_json::Value;
use std::collections::{HashMap, HashSet};

pub const CLUSTER_LABEL: &str = "trueup/cluster";
pub const GROUP_LABEL: &str = "trueup/group";
pub const INDEX_LABEL: &str = "trueup/index";
/// In a guest's manifest, and in a node of a cluster.
pub const GENERATION: &str = "/spec/lifecycle/generation";

struct Expansion<'a> {
    cluster: &'a Envelope<ClusterSpec>,
    root: &'a Node,
    kind: &'static str,
    layout: &'a GuestLayout,
    profiles: &'a Profiles,
    /// The schema of the guests' spec.
    schema: Value,
    diagnostics: &'a mut Vec<Diagnostic>,
}

/// A node's place in its group.
struct Member<'a> {
    name: Node,
    index: u32,
    /// How far it is from the group's first.
    offset: u32,
    written: Option<&'a Node>,
}

/// The kind of the cluster's nodes.
pub fn guest_kind(
    registry: &Registry,
    cluster: &Envelope<ClusterSpec>,
    root: &Node,
    diagnostics: &mut Vec<Diagnostic>,
) -> Option<&'static dyn AnyManifest> {
    let written = &cluster.spec.template.kind;
    let kind = registry.guests().find(|kind| kind.name() == written);
    if kind.is_none() {
        let names = || registry.guests().map(|kind| kind.name());
        let hint = did_you_mean(written, names())
            .unwrap_or_else(|| format!("use one of {}", names().collect::<Vec<_>>().join(", ")));
        let problem = Problem::new(format!("`{written}` is not a kind of guest")).hint(hint);
        diagnostics.push(Diagnostic::error(root.locate("/spec/template/kind"), problem));
    }
    kind
}

pub fn expand(
    registry: &Registry,
    profiles: &Profiles,
    kind: &dyn AnyManifest,
    cluster: &Envelope<ClusterSpec>,
    root: &Node,
    budget: &Budget,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<Vec<Node>, Problem> {
    let schema = registry.spec_schema(kind.name());
    let mut expansion =
        Expansion { cluster, root, kind: kind.name(), layout: &registry.guest_layout, profiles, schema, diagnostics };
    let mut nodes = Vec::new();
    let mut names = HashMap::new();
    for (group, written) in cluster.spec.groups.iter().zip(root.find("/spec/groups").map_or(&[][..], Node::items)) {
        if let Some(first) = names.insert(&group.name, written.locate("/name")) {
            let problem =
                Problem::new(format!("the group `{}` is declared twice", group.name)).hint("rename or remove one");
            expansion.diagnostics.push(Diagnostic::error(written.locate("/name"), problem).first_at(first));
            continue;
        }
        let what = format!("the group `{}` of Cluster/{}", group.name, cluster.metadata.name);
        let listed = written.get("nodes").map_or(0, |nodes| nodes.entries().len());
        budget.spend_nodes(group.count.map_or(listed, |count| count as usize), &what)?;
        // Former names multiply, so they are charged before they are made.
        let spellings =
            (cluster.spec.lifecycle.common.renamed_from.0.len() + 1).saturating_mul(group.renamed_from.0.len() + 1);
        budget.spend_values((spellings - 1).saturating_mul(group.count.unwrap_or(0) as usize), &what)?;
        for member in expansion.members(group, written) {
            let faults = expansion.diagnostics.len();
            let manifest = expansion.manifest(group, written, &member);
            budget.spend_document(&manifest, &what)?;
            // A node that could not be counted would only draw further errors for what it lacks.
            nodes.extend((expansion.diagnostics.len() == faults).then_some(manifest));
        }
    }
    Ok(nodes)
}

/// The places at which a cluster sets a generation for a single node.
pub fn own_generations(cluster: &Node) -> HashSet<Span> {
    let groups = cluster.find("/spec/groups").map_or(&[][..], Node::items);
    let nodes = groups.iter().filter_map(|group| group.get("nodes")).flat_map(Node::entries);
    nodes.filter_map(|entry| Some(entry.node.find(GENERATION)?.span)).collect()
}

impl Expansion<'_> {
    fn error(&mut self, span: Span, message: String, hint: impl Into<String>) {
        self.diagnostics.push(Diagnostic::error(span, Problem::new(message).hint(hint)));
    }

    fn is_own(&self, span: Span) -> bool {
        self.profiles.holding(span).is_none()
    }

    fn members<'n>(&mut self, group: &Group, written: &'n Node) -> Vec<Member<'n>> {
        let listed = written.get("nodes").map_or(&[][..], Node::entries);
        let Some(count) = group.count else {
            for key in ["first", "skip"].iter().filter_map(|key| written.entry(key)) {
                self.error(
                    key.key_span,
                    format!("`{}` needs `count`", key.key),
                    "add `count`, or give each node its own values",
                );
            }
            if written.get("nodes").is_none() {
                self.error(
                    written.span,
                    format!("the group `{}` has no nodes", group.name),
                    "give it `nodes` or a `count`",
                );
            }
            let member = |(offset, entry): (u32, &'n Entry)| Member {
                name: Node::text(entry.key_span, &entry.key),
                index: offset + 1,
                offset,
                written: Some(&entry.node),
            };
            return (0..).zip(listed).map(member).collect();
        };
        let first = group.first.as_ref().and_then(|first| first.index).unwrap_or(1);
        let indices = first..first + count;
        let name = |index| format!("{}-{}-{index}", self.cluster.metadata.name, group.name);
        let plain = |entry: &Entry| Name::parse(&entry.key).map_or(entry.key.clone(), |name| name.to_string());
        let mut overrides: HashMap<String, &Entry> = listed.iter().map(|entry| (plain(entry), entry)).collect();
        let skipped: HashSet<_> = group.skip.iter().collect();
        let member = |index| Member {
            name: Node::text(written.locate("/name"), name(index)),
            index,
            offset: index - first,
            written: overrides.remove(&name(index)).map(|entry| &entry.node),
        };
        let members: Vec<_> = indices.clone().filter(|index| !skipped.contains(index)).map(member).collect();
        let hint = match (members.first(), members.last()) {
            (Some(first), Some(last)) => format!("its nodes are {} to {}", name(first.index), name(last.index)),
            _ => "it has no nodes".to_owned(),
        };
        for entry in overrides.values() {
            self.error(entry.key_span, format!("the group's `count` makes no node named `{}`", entry.key), &hint);
        }
        for (position, index) in group.skip.iter().enumerate().filter(|(_, index)| !indices.contains(index)) {
            self.error(
                written.locate(&format!("/skip/{position}")),
                format!("the group's `count` makes no node with the index {index}"),
                &hint,
            );
        }
        members
    }

    fn manifest(&mut self, group: &Group, written: &Node, member: &Member) -> Node {
        // A group that comes from a profile serves several clusters, so its nodes are found by their cluster's name.
        let span = if self.is_own(member.name.span) { member.name.span } else { self.root.locate("/metadata/name") };
        let mut spec = Node::empty_map(span);
        if let Some(mut lifecycle) = self.root.find("/spec/lifecycle").cloned() {
            lifecycle.take(&["renamedFrom"]);
            spec.set(&["lifecycle"], lifecycle);
        }
        self.overlay(&mut spec, self.root.find("/spec/template/spec"), self.root.find("/spec/vars"));
        self.overlay(&mut spec, written.get("spec"), written.get("vars"));
        if group.count.is_some() {
            self.count_up(&mut spec, group.first.as_ref().unwrap_or(&First::default()), written, member.offset);
            self.name_former_selves(&mut spec, group, member);
        }
        let layout = self.layout;
        if let Some(hosts) = written.get("hosts")
            && !group.hosts.is_empty()
        {
            spec.set(&[layout.host], hosts.items()[member.offset as usize % group.hosts.len()].clone());
            spec.take(&[layout.hosts]);
            if group.hosts.len() > 1 {
                spec.set(&[layout.hosts], hosts.clone());
            }
        }
        if let Some(node) = member.written {
            if node.get("host").or_else(|| node.get("spec")?.get(layout.host)).is_some() {
                spec.take(&[layout.hosts]);
            }
            self.overlay(&mut spec, node.get("spec"), node.get("vars"));
            for (key, path) in layout.node_keys() {
                if let Some(value) = node.get(key) {
                    put(&mut spec, &path, value.clone());
                }
            }
        }
        spec.span = span;

        let mut manifest = Node::empty_map(span);
        manifest.set(&["apiVersion"], Node::text(span, API_VERSION));
        manifest.set(&["kind"], Node::text(span, self.kind));
        manifest.set(&["metadata", "name"], Node { span, ..member.name.clone() });
        if let Some(labels) = self.root.find("/metadata/labels") {
            manifest.set(&["metadata", "labels"], labels.clone());
        }
        let place = [self.cluster.metadata.name.to_string(), group.name.to_string(), member.index.to_string()];
        for (label, value) in [CLUSTER_LABEL, GROUP_LABEL, INDEX_LABEL].into_iter().zip(place) {
            manifest.set(&["metadata", "labels", label], Node::text(span, value));
        }
        manifest.set(&["spec"], spec);
        manifest
    }

    fn overlay(&self, spec: &mut Node, layer: Option<&Node>, vars: Option<&Node>) {
        if let Some(vars) = vars {
            let mut layer = Node::empty_map(vars.span);
            layer.set(&["vars"], vars.clone());
            merge(spec, &layer, &self.schema, Nulls::Unset);
        }
        if let Some(layer) = layer {
            merge(spec, layer, &self.schema, Nulls::Unset);
        }
    }

    fn count_up(&mut self, spec: &mut Node, first: &First, group: &Node, offset: u32) {
        let layout = self.layout;
        if let Some(id) = first.vmid {
            spec.set(
                &[layout.id],
                Node { span: group.locate("/first/vmid"), data: Data::Number((id + offset).into()) },
            );
        }
        let further = first
            .nics
            .iter()
            .map(|(slot, nic)| (slot.as_str(), format!("/first/nics/{slot}"), &nic.address.0, nic.mac));
        for (slot, pointer, addresses, mac) in
            further.chain([(layout.first_nic, "/first".to_owned(), &first.address.0, first.mac)])
        {
            let span = group.locate(&format!("{pointer}/address"));
            let counted = addresses
                .iter()
                .map(|address| NicAddress::advanced(*address, offset).map(|next| Node::text(span, next.to_string())));
            match counted.collect::<Option<Vec<_>>>() {
                Some(items) if items.is_empty() => {}
                Some(items) => {
                    put(spec, &[layout.nics, slot, layout.nic_address], Node { span, data: Data::List(items) })
                }
                None => self.error(
                    span,
                    "counting up from this address runs out of the subnet".into(),
                    "start at a lower address, or lower `count`",
                ),
            }
            let span = group.locate(&format!("{pointer}/mac"));
            match mac.map(|mac| Mac::advanced(mac, offset)) {
                None => {}
                Some(Some(next)) => put(spec, &[layout.nics, slot, layout.nic_mac], Node::text(span, next.to_string())),
                Some(None) => self.error(
                    span,
                    "there are too few MAC addresses after this one for all the nodes".into(),
                    "start lower",
                ),
            }
        }
    }

    fn name_former_selves(&self, spec: &mut Node, group: &Group, member: &Member) {
        let clusters =
            std::iter::once(&self.cluster.metadata.name).chain(&self.cluster.spec.lifecycle.common.renamed_from.0);
        let groups = || std::iter::once(&group.name).chain(&group.renamed_from.0);
        let names =
            clusters.flat_map(|cluster| groups().map(move |group| format!("{cluster}-{group}-{}", member.index)));
        let former: Vec<_> = names.skip(1).map(|name| Node::text(member.name.span, name)).collect();
        if !former.is_empty() {
            put(spec, &["lifecycle", "renamedFrom"], Node { span: member.name.span, data: Data::List(former) });
        }
    }
}
