//! One field's change, as lines.

use super::model::ChangeReport;
use super::redacted::TextChange;
use super::text::{Line, Tone};
use crate::base::clear_secrets::MASK;
use crate::plan::Shown;
use similar::{ChangeTag, TextDiff};
use std::time::Duration;

const LONGEST_INLINE: usize = 60;

/// What stands after the key, and the lines below it.
pub fn describe(change: &ChangeReport, is_new: bool) -> (String, Vec<Line>) {
    let is_something = !text(&change.to).is_empty() || !items(&change.to).is_empty();
    let default = if change.reset && is_something { " (default)" } else { "" };
    let inline = |text: &str| (text.to_owned(), Vec::new());
    if let Some(text) = &change.text {
        return (words_for(text, change.from.is_some()), text.diff.iter().map(|text| diff_line(text)).collect());
    }
    match (&change.from, &change.to) {
        (None, _) if change.secret => inline("set (secret)"),
        _ if change.secret => inline("changed (secret)"),
        (Some(Shown::Text(old)), Some(Shown::Text(new))) if old == new && new.contains(MASK) => {
            inline("changed (secret)")
        }
        (Some(Shown::Text(found)), Some(Shown::Present(_))) => inline(found),
        (_, Some(Shown::Present(_))) => inline(if is_new { "yes" } else { "added" }),
        (Some(Shown::Present(_)), _) => inline("removed"),
        (Some(Shown::Set(_)), _) | (_, Some(Shown::Set(_))) => {
            (default.trim().to_owned(), set_lines(items(&change.from), items(&change.to)))
        }
        (from, to) => {
            let (old, new) = (text(from), text(to));
            let word = |value: &Option<Shown>| match text(value) {
                "" if value.is_some() => "(empty)".to_owned(),
                "" => "(none)".to_owned(),
                text => text.to_owned(),
            };
            if [old, new].iter().any(|text| text.contains('\n') || text.chars().count() > LONGEST_INLINE) {
                (default.trim().to_owned(), text_lines(old, new))
            } else if is_new && from.is_none() {
                inline(&word(to))
            } else {
                inline(&format!("{} -> {}{default}", word(from), word(to)))
            }
        }
    }
}

fn words_for(text: &TextChange, was_set: bool) -> String {
    let verb = if was_set { "changed" } else { "set" };
    if text.changes_secret && !text.diff.is_empty() {
        format!("{verb}, including a secret in it")
    } else if text.diff.is_empty() && (text.has_secrets || text.changes_secret) {
        format!("{verb} (secret)")
    } else if text.is_whole {
        let secret = if text.has_secrets { " (secret)" } else { "" };
        format!("{verb}{secret}; the earlier text is not known here, so this is all of the new one")
    } else {
        verb.to_owned()
    }
}

/// A text that takes the place of a set counts as its one item.
fn items(value: &Option<Shown>) -> &[String] {
    match value {
        Some(Shown::Set(items)) => items,
        Some(Shown::Text(text)) if !text.is_empty() => std::slice::from_ref(text),
        _ => &[],
    }
}

fn text(value: &Option<Shown>) -> &str {
    if let Some(Shown::Text(text)) = value { text } else { "" }
}

fn line(tag: ChangeTag, text: &str) -> Line {
    match tag {
        ChangeTag::Delete => Line::new(Tone::Removed, format!("    - {text}")),
        ChangeTag::Insert => Line::new(Tone::Added, format!("    + {text}")),
        ChangeTag::Equal => Line::new(Tone::Quiet, format!("      {text}")),
    }
}

/// Both are sorted.
fn set_lines(old: &[String], new: &[String]) -> Vec<Line> {
    let only_in = |tag, these: &[String], those: &[String]| {
        these.iter().filter(|item| those.binary_search(item).is_err()).map(|item| line(tag, item)).collect::<Vec<_>>()
    };
    [only_in(ChangeTag::Delete, old, new), only_in(ChangeTag::Insert, new, old)].concat()
}

fn diff_line(text: &str) -> Line {
    match text.split_at_checked(1) {
        Some(("-", rest)) => line(ChangeTag::Delete, rest),
        Some(("+", rest)) => line(ChangeTag::Insert, rest),
        Some((_, rest)) => line(ChangeTag::Equal, rest),
        None => line(ChangeTag::Equal, ""),
    }
}

fn text_lines(old: &str, new: &str) -> Vec<Line> {
    between(old, new).iter().map(|text| diff_line(text)).collect()
}

/// The lines that differ and their neighbours, each after `-`, `+` or a blank.
pub fn between(old: &str, new: &str) -> Vec<String> {
    let old: Vec<_> = old.lines().collect();
    let new: Vec<_> = new.lines().collect();
    let diff = TextDiff::configure().timeout(Duration::from_millis(500)).diff_slices(&old, &new);
    let mut lines = Vec::new();
    for (index, hunk) in diff.grouped_ops(2).iter().enumerate() {
        if index > 0 {
            lines.push(" ...".to_owned());
        }
        let changes = hunk.iter().flat_map(|operation| diff.iter_changes(operation));
        lines.extend(changes.map(|change| format!("{}{}", change.tag(), change.value())));
    }
    lines
}
