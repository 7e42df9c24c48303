//! The small languages inside values: property strings, lists, sizes and slot names.

use std::collections::{BTreeMap, BTreeSet};

use crate::sim::random_hex;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;
pub const TIB: u64 = 1 << 40;
const UNITS: [(char, u64); 4] = [('T', TIB), ('G', GIB), ('M', MIB), ('K', KIB)];

/// The parameters of a request that are arrays.
pub type Lists = BTreeMap<String, Vec<String>>;

/// A bag of text values: a parsed property string, a request's parameters or a guest's configuration.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Properties(pub BTreeMap<String, String>);

impl Properties {
    /// Splits a property string that has been checked already.
    pub fn read(text: &str, default_key: &str) -> Self {
        text.split(',')
            .filter(|part| !part.is_empty())
            .map(|part| part.split_once('=').unwrap_or((default_key, part)))
            .collect()
    }

    /// Prints the value of `default_key` bare, then the `required` keys, then the rest in order.
    pub fn print(&self, default_key: &str, required: &[&str]) -> String {
        let (first, rest): (Vec<_>, Vec<_>) =
            self.iter().filter(|(key, _)| *key != default_key).partition(|(key, _)| required.contains(key));
        let pairs = first.into_iter().chain(rest).map(|(key, value)| format!("{key}={value}"));
        self.get(default_key).map(str::to_owned).into_iter().chain(pairs).collect::<Vec<_>>().join(",")
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// The value, or the empty string.
    pub fn text(&self, key: &str) -> &str {
        self.get(key).unwrap_or_default()
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub fn flag(&self, key: &str) -> bool {
        self.get(key).and_then(parse_boolean).unwrap_or(false)
    }

    pub fn number<T: std::str::FromStr>(&self, key: &str) -> Option<T> {
        self.get(key)?.parse().ok()
    }

    pub fn set(&mut self, key: &str, value: impl ToString) {
        self.0.insert(key.to_owned(), value.to_string());
    }

    pub fn set_default(&mut self, key: &str, value: impl ToString) {
        if !self.has(key) {
            self.set(key, value);
        }
    }

    pub fn remove(&mut self, key: &str) -> Option<String> {
        self.0.remove(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// The entries `<family>0`, `<family>1` and so on.
    pub fn slots<'a>(&'a self, wanted: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.iter().filter(move |(key, _)| family(key) == wanted && *key != wanted)
    }

    pub fn filtered(&self, keep: impl Fn(&str) -> bool) -> Self {
        self.iter().filter(|(key, _)| keep(key)).collect()
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Properties {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }
}

/// `scsi` for `scsi12`.
pub fn family(key: &str) -> &str {
    key.trim_end_matches(|c: char| c.is_ascii_digit())
}

/// Whether `word` is among the space-separated `words`.
pub fn among(word: &str, words: &str) -> bool {
    words.split_ascii_whitespace().any(|candidate| candidate == word)
}

pub fn split_list(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || matches!(c, ',' | ';' | '\0')).filter(|item| !item.is_empty())
}

pub fn parse_boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "on" | "yes" | "true" => Some(true),
        "0" | "off" | "no" | "false" => Some(false),
        _ => None,
    }
}

/// Digits with an optional fraction, and nothing else that Rust would take for a float.
pub fn parse_decimal(text: &str) -> Option<f64> {
    let digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    text.splitn(2, '.').all(digits).then(|| text.parse().ok())?
}

pub fn parse_size(text: &str) -> Option<u64> {
    let with_unit = UNITS.iter().find_map(|(letter, factor)| Some((text.strip_suffix(*letter)?, *factor)));
    let (number, factor) = with_unit.unwrap_or((text, 1));
    Some((parse_decimal(number)? * factor as f64) as u64)
}

pub fn print_size(bytes: u64) -> String {
    match UNITS.iter().find(|(_, factor)| bytes > 0 && bytes.is_multiple_of(*factor)) {
        Some((letter, factor)) => format!("{}{letter}", bytes / factor),
        None => bytes.to_string(),
    }
}

pub fn normalise_tags(text: &str) -> String {
    let tags: BTreeSet<_> = split_list(text).map(str::to_lowercase).collect();
    // The configuration file cannot hold an empty value.
    if tags.is_empty() { " ".to_owned() } else { Vec::from_iter(tags).join(";") }
}

pub fn random_mac() -> String {
    format!("BC:24:11:{:02X}:{:02X}:{:02X}", fastrand::u8(..), fastrand::u8(..), fastrand::u8(..))
}

pub fn random_uuid() -> String {
    [4, 2, 2, 2, 6].map(random_hex).join("-")
}
