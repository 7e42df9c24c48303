//! The values of secret keys in a YAML file. No shell runs those, so they are found whole.

use super::{is_secret_name, pattern, quoted_length};
use crate::document::{self, Entry, Node, Sources};
use regex::Regex;
use std::ops::Range;
use std::sync::LazyLock;

pub fn find(text: &str) -> Vec<Range<usize>> {
    // Many a script is valid YAML too.
    if text.lines().any(|line| line.starts_with("#!") || line.starts_with("#cloud-boothook")) {
        return Vec::new();
    }
    // Aliases can make a small text stand for a million values, once for every guest. This keeps every position.
    let text = &text.replace('*', "_");
    let start = Sources::default().add("", String::new());
    let mut places = Vec::new();
    for document in document::parse(text, start).0 {
        walk(text, &document.root, &mut places);
    }
    places
}

fn walk(text: &str, node: &Node, places: &mut Vec<Range<usize>>) {
    for entry in node.entries() {
        if is_secret_name(&entry.key) {
            places.extend(place_of_value(text, entry));
        } else if entry.key == "chpasswd"
            && let Some(list) = entry.node.entry("list")
        {
            places.extend(listed_passwords(text, list));
        }
        walk(text, &entry.node, places);
    }
    for item in node.items() {
        walk(text, item, places);
    }
}

/// `None` for a value that is no text, or that has an anchor by which a command could use it.
fn place_of_value(text: &str, entry: &Entry) -> Option<Range<usize>> {
    static KEY: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[^:\n]*:\s*(?:[|>][-+0-9]*\s+)?"));
    let value = entry.node.as_str()?;
    let key_start = entry.key_span.offset();
    let start = key_start + KEY.find(text.get(key_start..)?)?.end();
    let written = &text[start..];
    if let Some(length) = length_as_written(written, value) {
        return Some(start..start + length);
    }
    let quote = written.chars().next().filter(|first| ['"', '\''].contains(first))?;
    Some(start + 1..start + 1 + quoted_length(&written[1..], quote)?)
}

/// How much of `written` spells an unquoted value, which may be folded and indented there.
fn length_as_written(written: &str, value: &str) -> Option<usize> {
    let rest = value.split_whitespace().try_fold(written, |rest, word| rest.trim_start().strip_prefix(word))?;
    Some(written.len() - rest.len())
}

/// `chpasswd.list` has lines of the form `user:password`, as one text or as a list.
fn listed_passwords(text: &str, list: &Entry) -> Vec<Range<usize>> {
    let texts = std::iter::once(&list.node).chain(list.node.items()).filter_map(Node::as_str);
    let mut position = list.key_span.offset();
    let mut places = Vec::new();
    for line in texts.flat_map(str::lines) {
        let Some((_, password)) = line.split_once(':') else { continue };
        // A line that is written with escapes is not there letter for letter.
        let Some(distance) = text.get(position..).and_then(|rest| rest.find(line)) else { break };
        position += distance + line.len();
        places.push(position - password.len()..position);
    }
    places
}
