//! What is wrong with an input: the place, the cause and the fix.

use super::{Place, Sources, Span};
use crate::base::private_keys;
use regex::Regex;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, LazyLock};

/// More would help nobody, and a faulty file can have millions.
pub const MAX_FAULTS: usize = 200;

/// A cause and, where one is known, the way forward.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Problem {
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

impl Problem {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// `is_in_key` says that what it quotes is one line of a key.
    fn without_private_keys(self, is_in_key: bool) -> Self {
        let shortest = if is_in_key { 0 } else { KEY_LINE };
        let clean = |text: String| {
            let text = private_keys::starred_out(&text);
            private_keys::long_base64_starred_out(&text, shortest).into_owned()
        };
        Self { message: clean(self.message), hint: self.hint.map(clean) }
    }

    /// Names the key of the host configuration that it is about.
    pub fn under(self, key: &str) -> Self {
        Self { message: format!("`{key}`: {}", self.message), ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(f, "; {hint}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    Error,
    Warning,
}

/// A problem at a position in the [`Sources`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Diagnostic {
    pub severity: Severity,
    pub problem: Problem,
    pub span: Option<Span>,
    /// The other place, for something declared twice.
    pub first: Option<Span>,
    /// The document that was being checked, in case the faulty value came into it from another one.
    pub user: Option<Arc<str>>,
}

impl Diagnostic {
    pub fn error(span: impl Into<Option<Span>>, problem: Problem) -> Self {
        Self { severity: Severity::Error, problem, span: span.into(), first: None, user: None }
    }

    pub fn warning(span: impl Into<Option<Span>>, problem: Problem) -> Self {
        Self { severity: Severity::Warning, ..Self::error(span, problem) }
    }

    pub fn first_at(self, first: Span) -> Self {
        Self { first: Some(first), ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Excerpt {
    #[serde(flatten)]
    pub place: Place,
    /// The source line, with anything that may be a credential starred out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

/// A diagnostic that stands on its own, ready to be printed or stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub severity: Severity,
    #[serde(flatten)]
    pub problem: Problem,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Excerpt>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first: Option<Excerpt>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Faults(pub Vec<Fault>);

impl Faults {
    /// Sorts by position, and drops the repeats that one line in a template causes in each of its nodes.
    pub fn collect(mut diagnostics: Vec<Diagnostic>, sources: &Sources) -> Self {
        let mut seen = HashSet::new();
        diagnostics.retain(|diagnostic| seen.insert(diagnostic.clone()));
        diagnostics.sort_by_key(|diagnostic| diagnostic.span);
        if diagnostics.len() > MAX_FAULTS {
            // Errors first, so that no number of warnings can hide one.
            diagnostics.sort_by_key(|diagnostic| diagnostic.severity == Severity::Warning);
            let severity = diagnostics[MAX_FAULTS].severity;
            diagnostics.truncate(MAX_FAULTS);
            let problem = Problem::new(format!("there are more than these {MAX_FAULTS}"))
                .hint("correct these first, and run the command again to see the others");
            diagnostics.push(Diagnostic { severity, ..Diagnostic::error(None, problem) });
        }
        let excerpt = |span| {
            let before = sources.before(span);
            let source = shown_line(sources.line(span))
                .filter(|line| !is_below_a_password(before, line) && !continues_a_private_key(before));
            Excerpt { place: sources.place(span), source }
        };
        let fault = |diagnostic: Diagnostic| {
            let is_in_key = diagnostic.span.is_some_and(|span| continues_a_private_key(sources.before(span)));
            Fault {
                severity: diagnostic.severity,
                problem: diagnostic.problem.without_private_keys(is_in_key),
                at: diagnostic.span.map(excerpt),
                first: diagnostic.first.map(excerpt),
            }
        };
        Self(diagnostics.into_iter().map(fault).collect())
    }

    /// For files in which any line may hold a credential.
    pub fn without_source_lines(mut self) -> Self {
        let excerpts = self.0.iter_mut().flat_map(|fault| fault.at.iter_mut().chain(&mut fault.first));
        for excerpt in excerpts {
            excerpt.source = None;
        }
        self
    }

    pub fn errors(&self) -> usize {
        self.0.iter().filter(|fault| fault.severity == Severity::Error).count()
    }
}

impl From<Problem> for Faults {
    fn from(problem: Problem) -> Self {
        Self(vec![Fault { severity: Severity::Error, problem, at: None, first: None }])
    }
}

const LONGEST_SHOWN_LINE: usize = 2000;
/// No tool wraps a key into shorter lines.
const KEY_LINE: usize = 64;
/// More than an RSA key of 16,384 bits takes.
const LONGEST_KEY: usize = 16 << 10;

/// Whether the line in which this text ends belongs to a private key that began on an earlier one.
fn continues_a_private_key(before: &str) -> bool {
    let above = &before[..before.rfind('\n').map_or(0, |at| at + 1)];
    let near = &above[above.ceil_char_boundary(above.len().saturating_sub(LONGEST_KEY))..];
    private_keys::reaches_end_of(near)
}

/// Stars out the rest of a line after a key that looks like a password, however it is misspelt, and from the query
/// of a URL on.
fn shown_line(line: &str) -> Option<String> {
    static SENSITIVE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?i)(pa?s+a?w?[ord]*|pwd|token|api_?key)["']?(\s*[:=]\s*|\s+)|https?://[^\s?]*\?"#)
            .expect("a fixed pattern")
    });
    const SOURCES: [&str; 6] =
        ["{secret:", "{age: \"-----BEGIN", "{generated:", "{file:", "{template:", "{expr: vars."];
    if line.len() > LONGEST_SHOWN_LINE {
        return None;
    }
    let line = private_keys::starred_out(line);
    let line = &*private_keys::long_base64_starred_out(&line, KEY_LINE);
    let is_key = |found: &regex::Match| {
        let word = found.as_str().to_lowercase();
        word.len() > 4 && (word.contains([':', '=']) || word.starts_with("passw"))
    };
    let names_a_source = |rest: &str| SOURCES.iter().any(|key| rest.starts_with(key));
    let secret = SENSITIVE.find_iter(line).filter(is_key).find(|found| !names_a_source(&line[found.end()..]));
    Some(match secret {
        Some(found) if found.end() < line.len() => format!("{}********", &line[..found.end()]),
        _ => line.to_owned(),
    })
}

/// Whether a line continues a value that would be starred out if it stood beside its key.
fn is_below_a_password(before: &str, line: &str) -> bool {
    let indentation = |line: &str| line.len() - line.trim_start().len();
    let near = &before[before.ceil_char_boundary(before.len().saturating_sub(LONGEST_SHOWN_LINE))..];
    let mut above = near.split('\n').rev().skip(1).map(str::trim_end).filter(|above| !above.is_empty());
    let names_a_source = ["secret: ", "file: ", "template: "].iter().any(|key| line.trim_start().starts_with(key));
    let parent = above.find(|above| indentation(above) < indentation(line)).map(|parent| format!("{parent} value"));
    !names_a_source && parent.is_some_and(|parent| shown_line(&parent).is_none_or(|shown| shown != parent))
}

/// The candidate that `typed` is most likely a misspelling of.
pub fn closest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |word: &str| word.to_lowercase().replace(['_', '-'], "");
    let typed = plain(&typed.chars().take(100).collect::<String>());
    let distances = candidates.into_iter().map(|word| (strsim::damerau_levenshtein(&typed, &plain(word)), word));
    // A word of one letter is one edit away from any other such word, and resembles none of them.
    let most_edits = if typed.len() > 1 { typed.len().div_ceil(3).min(3) } else { 0 };
    distances.filter(|(distance, _)| *distance <= most_edits).min().map(|(_, word)| word)
}

pub fn did_you_mean<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<String> {
    closest(typed, candidates).map(|word| format!("did you mean `{word}`?"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passwords_are_starred_out_even_under_a_misspelt_key() {
        for line in ["password: hunter2", "  pasword: 'hunter2'", "x: {user: a, passwd: hunter2}", "password hunter2"] {
            assert!(!shown_line(line).unwrap().contains("hunter2"), "{line}");
        }
        assert_eq!(shown_line("recipients: [AGE-SECRET-KEY-1ABC]").unwrap(), "recipients: [********]");
        for line in ["password: {secret: node-password}", "groups: [a]", "value: pass through"] {
            assert_eq!(shown_line(line).unwrap(), line);
        }
    }

    #[test]
    fn suggestions_are_near_misses_only() {
        assert_eq!(closest("memroy", ["memory", "name"]), Some("memory"));
        assert_eq!(closest("on_boot", ["onBoot", "host"]), Some("onBoot"));
        assert_eq!(closest("banana", ["memory", "name"]), None);
        assert_eq!(closest("b", ["a", "name"]), None);
    }
}
