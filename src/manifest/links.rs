//! Checks what manifests say about each other and about their own keys, and turns `dependsOn` into needs.

use super::Registry;
use super::envelope::Parsed;
use super::resolver::Link;
use crate::base::document::{Diagnostic, Node, Problem, Span, closest, did_you_mean};
use crate::plan::{Address, Desired, Need, ResourceId, Until};
use petgraph::graphmap::DiGraphMap;
use serde_json::Value;
use std::collections::HashMap;

/// Gives each entry of `dependsOn` its kind's own spelling, and reports those whose kind is unknown.
pub fn spell_kinds(registry: &Registry, manifests: &mut [Parsed], diagnostics: &mut Vec<Diagnostic>) {
    for manifest in manifests {
        for (index, reference) in manifest.lifecycle.depends_on.iter_mut().enumerate() {
            let hint = match closest(&reference.kind, registry.kind_names()) {
                Some(kind) if kind.eq_ignore_ascii_case(&reference.kind) => {
                    reference.kind = kind.to_owned();
                    continue;
                }
                Some(kind) => format!("did you mean `{kind}/{}`?", reference.name),
                None => format!("the kinds are {}", registry.kind_names().collect::<Vec<_>>().join(", ")),
            };
            let problem = Problem::new(format!("`{reference}` is not a reference")).hint(hint);
            diagnostics.push(Diagnostic::error(place_of_dependency(&manifest.node, index), problem));
        }
    }
}

fn place_of_dependency(manifest: &Node, index: usize) -> Span {
    manifest.locate(&format!("/spec/lifecycle/dependsOn/{index}"))
}

pub fn link(
    registry: &Registry,
    manifests: &[Parsed],
    cluster_members: &HashMap<ResourceId, Vec<ResourceId>>,
    declared: &HashMap<ResourceId, Span>,
    mut links: Vec<Link>,
    desired: &mut Desired,
    diagnostics: &mut Vec<Diagnostic>,
) {
    let mut dependencies = Vec::new();
    for manifest in manifests {
        for (index, reference) in manifest.lifecycle.depends_on.iter().enumerate() {
            // An unknown kind has been reported already.
            let Some(kind) = registry.kind_names().find(|kind| *kind == reference.kind) else { continue };
            let target = ResourceId { kind, name: reference.name.to_string() };
            let span = place_of_dependency(&manifest.node, index);
            let targets = cluster_members.get(&target).map_or(std::slice::from_ref(&target), Vec::as_slice);
            dependencies.extend(targets.iter().map(|target| (manifest.id.clone(), target.clone(), span)));
        }
    }
    add_needs(&dependencies, desired);
    links.extend(dependencies);
    for (_, target, span) in links.iter().filter(|(_, target, _)| !declared.contains_key(target)) {
        let names = declared.keys().filter(|id| id.kind == target.kind).map(|id| id.name.as_str());
        let hint = did_you_mean(&target.name, names).unwrap_or_else(|| "declare it, or remove the reference".into());
        diagnostics.push(Diagnostic::error(*span, Problem::new(format!("{target} is not declared")).hint(hint)));
    }
    diagnostics.extend(cycles(&links));
    diagnostics.extend(check_renames(manifests, declared));
    diagnostics.extend(check_ignored(registry, manifests));
}

/// A dependency means the object of that name or, for a list of records, all of them.
fn add_needs(dependencies: &[Link], desired: &mut Desired) {
    if dependencies.is_empty() {
        return;
    }
    let mut objects: HashMap<ResourceId, Vec<Address>> = HashMap::new();
    let (named, others): (Vec<_>, Vec<_>) =
        desired.resources().iter().partition(|resource| resource.id == resource.owner);
    for resource in others {
        objects.entry(resource.owner.clone()).or_default().push(resource.address.clone());
    }
    objects.extend(named.iter().map(|resource| (resource.id.clone(), vec![resource.address.clone()])));
    let mut needs: HashMap<&ResourceId, Vec<Need>> = HashMap::new();
    for (id, target, _) in dependencies {
        let addresses = objects.get(target).into_iter().flatten();
        needs
            .entry(id)
            .or_default()
            .extend(addresses.map(|address| Need { address: address.clone(), until: Until::Settled }));
    }
    for resource in desired.resources_mut() {
        resource.needs.extend(needs.get(&resource.owner).into_iter().flatten().cloned());
    }
}

fn cycles(links: &[Link]) -> Vec<Diagnostic> {
    let graph: DiGraphMap<&ResourceId, Span> = links.iter().map(|(from, to, span)| (from, to, *span)).collect();
    let explain = |mut members: Vec<&ResourceId>| {
        members.sort();
        let first = members[0];
        let (_, _, span) = graph.edges(first).find(|(_, to, _)| members.binary_search(to).is_ok())?;
        let names: Vec<_> = members.iter().take(10).map(ToString::to_string).collect();
        let message = match members.len() {
            1 => format!("{first} depends on itself"),
            _ => format!("these depend on each other in a cycle: {}", names.join(", ")),
        };
        Some(Diagnostic::error(*span, Problem::new(message).hint("remove one `dependsOn` entry")))
    };
    petgraph::algo::kosaraju_scc(&graph).into_iter().filter_map(explain).collect()
}

fn check_renames(manifests: &[Parsed], declared: &HashMap<ResourceId, Span>) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    let mut heirs = HashMap::new();
    for manifest in manifests {
        let span = manifest.node.locate("/spec/lifecycle/renamedFrom");
        for former in manifest.lifecycle.former_ids(manifest.id.kind) {
            if let Some(first) = declared.get(&former) {
                let problem =
                    Problem::new(format!("{} is renamed from {former}, which is still declared", manifest.id))
                        .hint("apply the rename first; then remove `renamedFrom` and use the name again");
                diagnostics.push(Diagnostic::error(span, problem).first_at(*first));
            } else if let Some(first) = heirs.insert(former.clone(), span) {
                let problem = Problem::new(format!("two resources are renamed from {former}"))
                    .hint("keep it on one; a whole group takes `renamedFrom` beside its `name`");
                diagnostics.push(Diagnostic {
                    first: Some(first).filter(|first| *first != span),
                    ..Diagnostic::error(span, problem)
                });
            }
        }
    }
    diagnostics
}

/// A misspelt key under `ignore` would protect nothing.
fn check_ignored(registry: &Registry, manifests: &[Parsed]) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    for kind in registry.manifests {
        let ignoring = || {
            manifests.iter().filter(|manifest| manifest.id.kind == kind.name() && !manifest.lifecycle.ignore.is_empty())
        };
        let Some(schema) = ignoring().next().map(|_| kind.schema()) else { continue };
        for manifest in ignoring() {
            for (index, path) in manifest.lifecycle.ignore.iter().enumerate() {
                // No path leads into a list, so the values of all of a manifest's records go by the plan's word.
                if path == "values" && schema["properties"]["spec"]["properties"]["records"].is_object() {
                    continue;
                }
                if let Err(hint) = path.split('.').try_fold(&schema["properties"]["spec"], step_into) {
                    let span = manifest.node.locate(&format!("/spec/lifecycle/ignore/{index}"));
                    diagnostics.push(Diagnostic::error(
                        span,
                        Problem::new(format!("`{path}` is not a key of {}", kind.name())).hint(hint),
                    ));
                }
            }
        }
    }
    diagnostics
}

fn step_into<'s>(schema: &'s Value, key: &str) -> Result<&'s Value, String> {
    let by_slot = Some(&schema["additionalProperties"]).filter(|schema| schema.is_object());
    schema["properties"].get(key).or(by_slot).ok_or_else(|| {
        let known = schema["properties"].as_object().into_iter().flat_map(|keys| keys.keys().map(String::as_str));
        did_you_mean(key, known)
            .unwrap_or_else(|| "write a path in the spec, as in `memory` or `disks.scsi0.size`".into())
    })
}
