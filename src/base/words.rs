//! Small pieces of the text that people read.

/// Keeps what users and servers wrote from steering a terminal.
pub fn printable(text: &str) -> String {
    let is_steering = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return text.to_owned();
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_steering(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A commit's id as messages show it.
pub fn short(revision: &str) -> &str {
    revision.get(..8).unwrap_or(revision)
}

/// The first few things of a list, and how many more there are.
pub fn some_of(things: &[impl AsRef<str>], shown: usize) -> String {
    let first = things.iter().take(shown).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if things.len() > shown { format!("{first} and {} more", things.len() - shown) } else { first }
}
