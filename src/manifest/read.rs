//! Reads the manifests in one file.

use super::budget::Budget;
use super::{API_VERSION, Registry, recognise, stand_in};
use crate::base::document::{self, Data, Diagnostic, Node, Problem, Sources, closest, did_you_mean};
use crate::manifest::tree::PROJECT_FILE;

/// Our documents in a file, each with its kind. It stops where the budget ends.
pub fn read(
    registry: &Registry,
    content: Result<Vec<u8>, Problem>,
    path: &str,
    budget: &Budget,
    sources: &mut Sources,
    diagnostics: &mut Vec<Diagnostic>,
) -> Vec<(&'static str, Node)> {
    let text = match content.and_then(|bytes| stand_in::visible_text(bytes).map_err(|why| or_exclude(why, path))) {
        Ok(text) => text,
        Err(problem) => {
            diagnostics.push(Diagnostic::error(None, about_file(path, problem)));
            return Vec::new();
        }
    };
    if budget.spend_bytes(text.len(), path).is_err() {
        return Vec::new();
    }
    let start = sources.add(path, text);
    let text = sources.rest(start);
    let (documents, syntax_error) = document::parse(text, start);
    if let Some(mut error) = syntax_error {
        // A file that cannot be read may be ours, and skipping it would read as removing all that it declares.
        let may_be_ours = path == PROJECT_FILE
            || recognise::mentions_manifest(registry, text)
            || documents.iter().any(|document| recognise::is_manifest(registry, &document.root, false));
        if !may_be_ours && recognise::is_template(text) {
            return Vec::new();
        }
        if !may_be_ours {
            error.problem = or_exclude(error.problem, path);
        }
        diagnostics.push(error);
    } else if stand_in::has_conflict_markers(text) {
        diagnostics.push(Diagnostic::error(None, about_file(path, stand_in::unfinished_merge())));
    }
    let mut ours = Vec::new();
    for mut document in documents {
        if budget.spend_document(&document.root, path).is_err() {
            break;
        }
        let root = &document.root;
        if recognise::is_manifest(registry, root, path == PROJECT_FILE) {
            if let Some(section) = root.entry("sops") {
                diagnostics
                    .push(Diagnostic::error(section.key_span, about_file(path, stand_in::encrypted_with_sops())));
                continue;
            }
            diagnostics.append(&mut document.diagnostics);
            if let Some(kind) = identify(registry, &mut document.root, diagnostics) {
                ours.push((kind, document.root));
            }
        } else if let Some(found) = recognise::misplaced_manifest(registry, root) {
            diagnostics.push(Diagnostic::error(found.at.span, or_exclude(found.problem, path)));
        } else if !ours.is_empty() {
            let first = root.items().first().unwrap_or(root);
            if recognise::is_cut_off(root, sources.line(first.span)) {
                let problem = Problem::new("this looks like the rest of the manifest above it")
                    .hint("remove the `---` before it");
                diagnostics.push(Diagnostic::error(first.span, problem));
            }
        }
    }
    ours
}

fn about_file(path: &str, problem: Problem) -> Problem {
    Problem { message: format!("{path} {}", problem.message), ..problem }
}

/// Adds the way out for a file that is another tool's after all.
fn or_exclude(problem: Problem, path: &str) -> Problem {
    match problem.hint.clone() {
        Some(hint) if path != PROJECT_FILE => {
            problem.hint(format!("{hint}; if this file is not a manifest, list it under `exclude` in trueup.yaml"))
        }
        _ => problem,
    }
}

/// Finds the kind. Faults in the head are reported and mended, so that the rest is checked in the same run.
fn identify(registry: &Registry, root: &mut Node, diagnostics: &mut Vec<Diagnostic>) -> Option<&'static str> {
    if root.get("apiVersion").and_then(Node::as_str) != Some(API_VERSION) {
        let what = if root.get("apiVersion").is_some() { "is not one that this trueup knows" } else { "is missing" };
        let problem = Problem::new(format!("`apiVersion` {what}")).hint(format!("write `apiVersion: {API_VERSION}`"));
        diagnostics.push(Diagnostic::error(root.locate("/apiVersion"), problem));
        root.set(&["apiVersion"], Node::text(root.span, API_VERSION));
    }
    if root.get("spec").is_none_or(|spec| matches!(spec.data, Data::Null)) {
        root.set(&["spec"], Node::empty_map(root.locate("/spec")));
    }
    let written = root.get("kind").and_then(Node::as_str).unwrap_or_default();
    let kind = registry.kind_names().find(|kind| *kind == written);
    if kind.is_none() {
        let hint = did_you_mean(written, registry.kind_names())
            .unwrap_or_else(|| format!("the kinds are {}", registry.kind_names().collect::<Vec<_>>().join(", ")));
        let message =
            if written.is_empty() { "`kind` is missing".to_owned() } else { format!("unknown kind `{written}`") };
        diagnostics.push(Diagnostic::error(root.locate("/kind"), Problem::new(message).hint(hint)));
    }
    kind.or_else(|| closest(written, registry.kind_names()))
}
