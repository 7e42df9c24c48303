//! Finds text that was written as if something would expand it.

use super::merge::{EXPRESSION, is_open};
use crate::base::document::{Diagnostic, MAX_FAULTS, Node, Problem};
use regex::Regex;
use std::sync::LazyLock;

/// cloud-init has Jinja of its own, and the notes of a backup have placeholders of Proxmox's.
const KEYS_WITH_OWN_BRACES: [&str; 6] = ["userData", "metaData", "networkConfig", "vendorData", "notes", EXPRESSION];

/// The first thing in the text that looks like `{{ name }}`, without its braces.
pub fn placeholder_in(text: &str) -> Option<&str> {
    static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\{\{\s*([A-Za-z_][A-Za-z0-9_.\[\]]{0,60})\s*(?:[|~][^{}]{0,80})?\}\}").expect("a fixed pattern")
    });
    if !text.contains("{{") {
        return None;
    }
    Some(PLACEHOLDER.captures(text)?.get(1)?.as_str())
}

pub fn warn_of_unexpanded(node: &Node, is_in_vars: bool, faults: &mut Vec<Diagnostic>) {
    if faults.len() > MAX_FAULTS {
        return;
    }
    if let Some(name) = node.as_str().and_then(placeholder_in) {
        let hint = if is_in_vars {
            "nothing in `vars` is expanded; build the text where it is used".to_owned()
        } else {
            format!("to use its value, write `{{expr: {name}}}`, and join text to it with `~`")
        };
        let problem = Problem::new(format!("`{{{{ {name} }}}}` is plain text here, and stays as it is")).hint(hint);
        faults.push(Diagnostic::warning(node.span, problem));
    }
    if is_in_vars && is_open(node) {
        let problem = Problem::new("an expression is not evaluated in `vars`, so this is a map with the key `expr`");
        faults.push(Diagnostic::warning(node.span, problem.hint("write the expression where its value is used")));
    }
    for item in node.items() {
        warn_of_unexpanded(item, is_in_vars, faults);
    }
    for entry in node.entries().iter().filter(|entry| !KEYS_WITH_OWN_BRACES.contains(&entry.key.as_str())) {
        warn_of_unexpanded(&entry.node, is_in_vars || entry.key == "vars", faults);
    }
}
