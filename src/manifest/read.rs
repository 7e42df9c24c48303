//! Reads one file, and tells our documents from other tools'.

use super::budget::Budget;
use super::{API_VERSION, kind_names};
use crate::document::{self, Data, Diagnostic, Node, Problem, Sources, closest, did_you_mean};
use crate::source::Tree;

pub fn is_manifest_path(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path).to_ascii_lowercase();
    // Emacs and macOS leave these beside the real files.
    let is_litter = name.starts_with(".#") || name.starts_with("._");
    (name.ends_with(".yaml") || name.ends_with(".yml")) && !is_litter
}

/// Our documents in a file, each with its kind. It stops where the budget ends.
pub fn read(
    tree: &dyn Tree,
    path: &str,
    budget: &Budget,
    sources: &mut Sources,
    diagnostics: &mut Vec<Diagnostic>,
) -> Vec<(&'static str, Node)> {
    let text = match tree.read(path).and_then(document::decode_text) {
        Ok(text) => text,
        Err(problem) => {
            diagnostics
                .push(Diagnostic::error(None, Problem { message: format!("{path} {}", problem.message), ..problem }));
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
        let may_be_ours = text.contains("trueup") || kind_names().any(|kind| text.contains(&format!("kind: {kind}\n")));
        if !may_be_ours && text.contains("{{") {
            return Vec::new();
        }
        if !may_be_ours {
            error.problem.hint = error
                .problem
                .hint
                .map(|hint| format!("{hint}; if this is no manifest, list it under `exclude` in trueup.yaml"));
        }
        diagnostics.push(error);
    }
    let mut ours = Vec::new();
    for mut document in documents {
        if budget.spend_document(&document.root, path).is_err() {
            break;
        } else if let Some(item) = document.root.items().iter().find(|item| looks_like_ours(item)) {
            let problem = Problem::new("manifests cannot stand in a list").hint("put `---` between them instead");
            diagnostics.push(Diagnostic::error(item.span, problem));
        } else if looks_like_ours(&document.root) {
            diagnostics.append(&mut document.diagnostics);
            if let Some(kind) = identify(&mut document.root, diagnostics) {
                ours.push((kind, document.root));
            }
        }
    }
    ours
}

fn looks_like_ours(root: &Node) -> bool {
    let text = |key| root.get(key).and_then(Node::as_str);
    let names_us =
        |value: &str| value.to_ascii_lowercase().contains("trueup") || closest(value, [API_VERSION]).is_some();
    let version_under_any_key = root.entries().iter().any(|entry| {
        closest(&entry.key, ["apiVersion"]).is_some() && entry.node.as_str().is_some_and(names_us)
            || entry.node.as_str() == Some(API_VERSION)
    });
    // Kubernetes has a `Cluster` and a `Project` too, but always in a group with a dot in its name.
    let is_of_another_group =
        text("apiVersion").and_then(|version| version.split_once('/')).is_some_and(|(group, _)| group.contains('.'));
    let has_our_kind = text("kind").is_some_and(|kind| kind_names().any(|ours| ours.eq_ignore_ascii_case(kind)));
    version_under_any_key || has_our_kind && !is_of_another_group
}

/// Finds the kind. Faults in the head are reported and mended, so that the rest is checked in the same run.
fn identify(root: &mut Node, diagnostics: &mut Vec<Diagnostic>) -> Option<&'static str> {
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
    let kind = kind_names().find(|kind| *kind == written);
    if kind.is_none() {
        let hint = did_you_mean(written, kind_names())
            .unwrap_or_else(|| format!("the kinds are {}", kind_names().collect::<Vec<_>>().join(", ")));
        let message =
            if written.is_empty() { "`kind` is missing".to_owned() } else { format!("unknown kind `{written}`") };
        diagnostics.push(Diagnostic::error(root.locate("/kind"), Problem::new(message).hint(hint)));
    }
    kind.or_else(|| closest(written, kind_names()))
}
