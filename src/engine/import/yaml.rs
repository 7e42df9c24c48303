//! Writes YAML as a person would: small things on one line, and quotes only where some reader could go wrong.

use crate::provider::import::COMMENTS;
use serde_json::Value;
use std::fmt::Write;

const WIDTH: usize = 120;
const NO_TEXT: [&str; 11] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null", "nan", "inf"];

/// Whether YAML would refuse it, drop it or take it for the end of a line.
fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

fn is_plain(text: &str) -> bool {
    let is_safe = |c: char| c.is_ascii_alphanumeric() || " _./+@=~-".contains(c);
    let is_no_number =
        text.contains([' ', '/']) || text.matches('.').count() > 1 || text.ends_with("iB") || text.ends_with('s');
    let starts_well = |c: char| c.is_ascii_alphabetic() || "/_".contains(c) || c.is_ascii_digit() && is_no_number;
    text.starts_with(starts_well)
        && text.chars().all(is_safe)
        && !text.ends_with(' ')
        && !NO_TEXT.iter().any(|word| word.eq_ignore_ascii_case(text))
}

fn scalar(text: &str) -> String {
    if is_plain(text) {
        return text.to_owned();
    }
    if text.contains(['"', '\\']) && !text.contains('\'') && !text.contains(needs_escape) {
        return format!("'{text}'");
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            '\n' => quoted.push_str("\\n"),
            _ if needs_escape(c) => _ = write!(quoted, "\\u{:04x}", u32::from(c)),
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}

fn flow(value: &Value) -> String {
    match value {
        Value::String(text) => scalar(text),
        Value::Array(items) => format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::Object(map) => {
            let pairs = map.iter().map(|(key, value)| format!("{}: {}", scalar(key), flow(value)));
            format!("{{{}}}", pairs.collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

fn holds_a_map(value: &Value) -> bool {
    let mut inner =
        value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|map| map.values()));
    inner.any(|inner| inner.is_object() || holds_a_map(inner))
}

fn is_paragraphs(text: &str) -> bool {
    let is_tidy = |line: &str| !line.contains(needs_escape) && !line.ends_with(' ');
    text.contains('\n') && text.trim() == text && text.split('\n').all(is_tidy)
}

/// Continues a line that has `used` characters and ends in `:` or `-`.
fn value(out: &mut String, value: &Value, indent: usize, used: usize) {
    let pad = " ".repeat(indent);
    let line = (!holds_a_map(value)).then(|| flow(value));
    match (value, line) {
        (Value::String(text), _) if is_paragraphs(text) => {
            out.push_str(" |-\n");
            for line in text.split('\n') {
                let _ = writeln!(out, "{}{line}", if line.is_empty() { "" } else { &pad });
            }
        }
        (_, Some(line)) if used + line.len() < WIDTH || line.len() == 2 || !line.starts_with(['[', '{']) => {
            _ = writeln!(out, " {line}")
        }
        (Value::Array(items), _) => {
            out.push('\n');
            for item in items {
                let mut item = item.clone();
                let comments = item.as_object_mut().and_then(|keys| keys.shift_remove(COMMENTS)).unwrap_or_default();
                for text in comments.as_array().into_iter().flatten().filter_map(Value::as_str) {
                    _ = write!(out, "{pad}{}", comment(text));
                }
                _ = write!(out, "{pad}-");
                self::value(out, &item, indent + 2, indent + 1);
            }
        }
        _ if out.ends_with('-') => entries(out, value, indent, " "),
        _ => entries(out, value, indent, &format!("\n{pad}")),
    }
}

/// `lead` stands before the first key.
fn entries(out: &mut String, map: &Value, indent: usize, lead: &str) {
    for (index, (key, inner)) in map.as_object().into_iter().flatten().enumerate() {
        let key = scalar(key);
        _ = if index == 0 { write!(out, "{lead}{key}:") } else { write!(out, "{:indent$}{key}:", "") };
        // The sections of a manifest are always blocks.
        value(out, inner, indent + 2, if indent == 0 { WIDTH } else { indent + key.len() + 1 });
    }
}

pub fn document(root: &Value) -> String {
    let mut out = String::new();
    entries(&mut out, root, 0, "");
    out
}

pub fn comment(text: &str) -> String {
    format!("# {}\n", text.replace(needs_escape, " "))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::document::{Sources, parse};
    use crate::base::fuzz;
    use serde_json::json;

    const PIECES: &str = "a|No|null|0|1|e|x|s|iB|.|_|-|:| |#|\n|\r|\t|'|\"|\\|{|,|@|~|é|\u{85}|\u{2028}|\u{feff}|---|\
                          wordwordwordwordwordwordwordwordwordword";

    fn any_value(rng: &mut fastrand::Rng, depth: u8) -> Value {
        let key = |rng: &mut fastrand::Rng| {
            fuzz::string_of(rng, "a|n|0|1| |:|-", 3) + fuzz::pick(rng, &["a", "1", " ", ":", "-"])
        };
        match rng.u8(..if depth == 0 { 4 } else { 8 }) {
            0 => rng.u32(..).into(),
            1 => rng.bool().into(),
            2 | 3 => fuzz::string_of(rng, PIECES, 7).into(),
            4 | 5 => (0..rng.u8(..4)).map(|_| any_value(rng, depth - 1)).collect(),
            _ => (0..rng.u8(..4)).map(|_| (key(rng), any_value(rng, depth - 1))).collect(),
        }
    }

    #[test]
    fn fuzzed_values_read_back_as_they_were_written() {
        fuzz::property(1000, |rng| {
            let root = json!({"spec": any_value(rng, 3), "last": 1});
            let text = comment(&fuzz::any_text(rng, 9)) + &document(&root);
            let (documents, error) = parse(&text, Sources::default().add("", text.clone()));
            assert!(error.is_none(), "{text}");
            assert_eq!(documents[0].root.to_json(), root, "{text}");
        });
    }
}
