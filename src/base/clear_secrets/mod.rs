//! Finds passwords, tokens and keys that people have typed in the clear into scripts and configuration files.
//!
//! What is found is left out of plans and reviews. A reviewer must still see every command, so a find covers the secret
//! alone. Where it is unclear whether a secret goes on or a command begins, the rest stays visible: that text is in Git
//! for all to read anyway, while a hidden command would be merged unseen.

mod lines;
mod shapes;
#[cfg(test)]
mod tests;
mod yaml;

pub use lines::length_of_secret;

use regex::Regex;
use std::ops::Range;
use std::sync::LazyLock;

pub const MASK: &str = "(secret)";
/// How the names of keys and variables that hold a secret end.
const SECRET_WORDS: &str = "password|passwd|passphrase|token|secret|psk|(?-i:_PASS)|client-key-data|\
    (?:private|secret|api|auth|access|account|pre[_-]?shared|encryption|activation)[_-]?key";

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a fixed pattern")
}

/// The mask of a secret that the host configuration has under this name.
pub fn named_mask(name: &str) -> String {
    format!("(secret {name})")
}

/// Whether a key, a variable or an option of this name takes a secret.
pub fn is_secret_name(name: &str) -> bool {
    static SECRET: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("(?i)(?:{SECRET_WORDS})$")));
    // sudo's tag, the program that sets passwords, and switches such as `--disabled-password`.
    static LOOKALIKE: LazyLock<Regex> =
        LazyLock::new(|| pattern("(?i)^(?:nopasswd|chpasswd)$|^--(?:no|disabled|ask|use|with|without)-"));
    SECRET.is_match(name) && !LOOKALIKE.is_match(name)
}

/// Whether a value gives nothing away: it is a flag, a file's path, a placeholder or a mask.
pub fn is_harmless(value: &str) -> bool {
    static HARMLESS: LazyLock<Regex> = LazyLock::new(|| {
        let forms = [
            "(?i:|true|false|yes|no|on|off|null|none|~|r|random)",
            r"/(?:etc|run|var|root|home|opt|usr|srv|tmp|dev|mnt)/[\w./-]*",
            r"\{\{.*\}\}",
            r"\(secret[^)]*\)",
        ];
        pattern(&format!("^(?:{})$", forms.join("|")))
    });
    HARMLESS.is_match(value.trim())
}

/// The places of the secrets in shell commands or other free text, in order.
pub fn in_text(text: &str) -> Vec<Range<usize>> {
    merged(text, [lines::find(text), shapes::find(text)].concat())
}

/// Notes are prose, in which a password may follow its name in any way. Keeping them out of Git costs little, so a
/// mention is enough.
pub fn may_be_in_notes(text: &str) -> bool {
    static MENTION: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i)passw|passphrase|\b(?:pass|pwd?|token|secret|credentials?|login)\b"));
    MENTION.is_match(text) || !in_text(text).is_empty()
}

/// The same as [`in_text`] for cloud-init data, which may be YAML. There the syntax says where a value ends, whatever it holds.
pub fn in_cloud_init(text: &str) -> Vec<Range<usize>> {
    merged(text, [lines::find(text), shapes::find(text), yaml::find(text)].concat())
}

fn merged(text: &str, mut places: Vec<Range<usize>>) -> Vec<Range<usize>> {
    places.retain(|place| text.get(place.clone()).is_some_and(|secret| !is_harmless(secret)));
    places.sort_by_key(|place| place.start);
    let mut merged: Vec<Range<usize>> = Vec::new();
    for place in places {
        match merged.last_mut() {
            Some(last) if place.start <= last.end => last.end = last.end.max(place.end),
            _ => merged.push(place),
        }
    }
    merged
}

/// `places` come from [`in_text`] or [`in_cloud_init`], for the same text.
pub fn masked(text: &str, places: &[Range<usize>]) -> String {
    let mut shown = String::with_capacity(text.len());
    let mut position = 0;
    for place in places {
        shown.push_str(&text[position..place.start]);
        shown.push_str(MASK);
        position = place.end;
    }
    shown + &text[position..]
}

/// The query of a signed link is a credential, whatever its parameters are called.
pub fn with_query_masked(url: &str) -> String {
    match url.split_once('?') {
        Some((address, _)) => format!("{address}?{MASK}"),
        None => url.to_owned(),
    }
}

/// How many bytes come before the quote that ends a string. `inside` starts after the opening quote.
fn quoted_length(inside: &str, quote: char) -> Option<usize> {
    let mut characters = inside.char_indices().peekable();
    while let Some((position, character)) = characters.next() {
        let is_doubled = character == '\'' && characters.peek().is_some_and(|(_, next)| *next == '\'');
        match (quote, character) {
            ('"', '\\') => _ = characters.next(),
            ('\'', _) if is_doubled => _ = characters.next(),
            _ if character == quote => return Some(position),
            _ => {}
        }
    }
    None
}
