//! Tells our files and documents from other tools'.
//!
//! Skipping one of ours reads as removing all that it declares, so whatever may be ours is read or refused.

use super::{API_VERSION, Registry, cluster, project, stand_in};
use crate::base::document::{Data, Node, Problem, closest};
use regex::Regex;
use std::sync::LazyLock;

pub fn is_manifest_path(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path).to_ascii_lowercase();
    // Emacs and macOS leave these beside the real files.
    let is_litter = name.starts_with(".#") || name.starts_with("._");
    (name.ends_with(".yaml") || name.ends_with(".yml")) && !is_litter
}

/// For a file that will not be parsed.
pub fn may_hold_manifest(registry: &Registry, bytes: Vec<u8>) -> bool {
    stand_in::visible_text(bytes).map_or(true, |text| mentions_manifest(registry, &text))
}

/// The kinds whose names other tools do not use for their own documents.
fn distinctive_kinds(registry: &Registry) -> impl Iterator<Item = &'static str> {
    registry.manifests.iter().map(|kind| kind.name())
}

/// Whether text that cannot be parsed has the head of a manifest in it.
pub fn mentions_manifest(registry: &Registry, text: &str) -> bool {
    static VERSION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i)trueup/v\d|api_?version.{0,8}trueup").expect("a fixed pattern"));
    static KIND: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"kind["']?\s*:\s*["']?([A-Z]\w*)"#).expect("a fixed pattern"));
    let is_ours = |written: &str| distinctive_kinds(registry).any(|kind| kind == written);
    VERSION.is_match(text) || KIND.captures_iter(text).any(|found| is_ours(&found[1]))
}

/// Whether text has the placeholders of Helm, Jinja, Terraform, envsubst or ERB.
pub fn is_template(text: &str) -> bool {
    ["{{", "{%", "${", "%{", "<%"].iter().any(|opening| text.contains(opening))
}

/// The value under a key, however the key is misspelt.
fn near<'a>(map: &'a Node, key: &str) -> Option<&'a Node> {
    let misspelt = || map.entries().iter().find(|entry| closest(&entry.key, [key]).is_some());
    map.get(key).or_else(|| Some(&misspelt()?.node))
}

fn names_us(version: &str) -> bool {
    let group = version.split(['/', '.']).next().unwrap_or_default();
    version.to_ascii_lowercase().contains("trueup")
        || closest(version, [API_VERSION]).is_some()
        || closest(group, ["trueup"]).is_some()
}

/// Whether a document is meant as a manifest, even if its head has mistakes.
pub fn is_manifest(registry: &Registry, root: &Node, is_in_project_file: bool) -> bool {
    let version = near(root, "apiVersion").and_then(Node::as_str);
    if version.is_some_and(names_us) || root.entries().iter().any(|entry| entry.node.as_str() == Some(API_VERSION)) {
        return true;
    }
    // Kubernetes has kinds of the same names, but always in a group with a dot in its name.
    if version.and_then(|version| version.split_once('/')).is_some_and(|(group, _)| group.contains('.')) {
        return false;
    }
    let Some(kind) = near(root, "kind").and_then(Node::as_str) else { return false };
    if kind.eq_ignore_ascii_case(project::KIND) {
        return is_in_project_file;
    }
    let spec = near(root, "spec");
    if closest(kind, [cluster::KIND]).is_some() {
        return spec.is_some_and(|spec| near(spec, "template").is_some() || near(spec, "groups").is_some());
    }
    distinctive_kinds(registry).any(|ours| ours.eq_ignore_ascii_case(kind))
        || spec.is_some() && closest(kind, distinctive_kinds(registry)).is_some()
}

/// A document that is no manifest as it stands, but holds one or is what is left of one.
pub struct Misplaced<'a> {
    pub at: &'a Node,
    pub problem: Problem,
}

pub fn misplaced_manifest<'a>(registry: &Registry, root: &'a Node) -> Option<Misplaced<'a>> {
    if let Some(found) = nested_manifest(registry, root) {
        return Some(found);
    }
    let has_kind = root.get("kind").is_some();
    let problem = if let Some(text) = root.as_str() {
        // Where Git cannot make a symbolic link, it writes a file with the link's target.
        if is_manifest_path(text) && !text.contains(char::is_whitespace) {
            Problem::new("this file holds only a path, as a symbolic link does").hint("move that file here")
        } else if mentions_manifest(registry, text) {
            Problem::new("YAML reads this manifest as one piece of text")
                .hint("write each key as in `kind: DnsZone`, with a blank after the colon and no quotes around it all")
        } else {
            return None;
        }
    } else if hides_its_kind(root) {
        let sops = stand_in::encrypted_with_sops();
        Problem { message: format!("this document may be a manifest, but {}", sops.message), ..sops }
    } else if has_only_keys(root, &["metadata", "spec"]) {
        Problem::new("`apiVersion` and `kind` are missing").hint("add them, or remove the `---` before this")
    } else if !has_kind && root.entries().iter().any(|entry| begins_as_manifest(registry, &entry.node)) {
        Problem::new("a manifest cannot stand under a key").hint("remove the key, and the indentation below it")
    } else {
        return None;
    };
    Some(Misplaced { at: root, problem })
}

fn has_only_keys(map: &Node, keys: &[&str]) -> bool {
    map.entries().len() == keys.len() && keys.iter().all(|key| map.get(key).is_some())
}

/// SOPS leaves keys readable, so a document with no `spec` is known to be another tool's, such as a Secret.
fn hides_its_kind(root: &Node) -> bool {
    let is_encrypted = |key: &str| root.get(key).and_then(Node::as_str).is_some_and(|text| text.starts_with("ENC["));
    let is_wholly_encrypted = has_only_keys(root, &["data", "sops"]) && is_encrypted("data");
    is_wholly_encrypted || is_encrypted("kind") && root.get("spec").is_some()
}

fn begins_as_manifest(registry: &Registry, value: &Node) -> bool {
    let Some(text) = value.as_str() else { return false };
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && *line != "---" && !line.starts_with('#'));
    first.is_some_and(|line| line.starts_with("apiVersion") || line.starts_with("kind"))
        && mentions_manifest(registry, text)
}

fn nested_manifest<'a>(registry: &Registry, parent: &'a Node) -> Option<Misplaced<'a>> {
    let children = parent.items().iter().chain(parent.entries().iter().map(|entry| &entry.node));
    for child in children {
        // A mere reference to one of ours has a kind and a name, but neither of these.
        let has_body = child.get("metadata").is_some() || child.get("spec").is_some();
        if has_body && is_manifest(registry, child, false) {
            let problem = match parent.data {
                Data::List(_) => {
                    Problem::new("manifests cannot stand in a list").hint("put `---` between them instead")
                }
                _ => Problem::new("a manifest cannot stand under a key")
                    .hint("remove the key, and the indentation below it"),
            };
            return Some(Misplaced { at: child, problem });
        }
        if let Some(found) = nested_manifest(registry, child) {
            return Some(found);
        }
    }
    None
}

/// Whether a document that follows a manifest is the rest of it, cut off by a stray `---`.
pub fn is_cut_off(root: &Node, first_line: &str) -> bool {
    let has_head = root.get("apiVersion").is_some() || root.get("kind").is_some();
    !has_head && (first_line.starts_with(' ') || root.get("spec").is_some() || root.get("metadata").is_some())
}
