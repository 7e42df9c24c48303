//! Strings: their quotes and escapes, and the two forms that a TXT value has in a manifest.

use crate::base::document::Problem;
use std::fmt::Write;

const MAX_TEXT_BYTES: usize = 60_000;
pub(super) const MAX_STRING_BYTES: usize = 255;
/// The normal form of separate strings begins so, and is how a manifest would have them.
const STRINGS_START: &str = "{strings: [";

/// Splits at spaces outside quotes, and decodes `\X` and `\DDD`.
pub fn words(text: &str) -> Option<Vec<Vec<u8>>> {
    let (mut words, mut word, mut quoted) = (Vec::new(), None::<Vec<u8>>, false);
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => {
                quoted = !quoted;
                word.get_or_insert_default();
            }
            b'\\' => {
                let escaped = match bytes.next()? {
                    digit @ b'0'..=b'9' => str::from_utf8(&[digit, bytes.next()?, bytes.next()?]).ok()?.parse().ok()?,
                    other => other,
                };
                word.get_or_insert_default().push(escaped);
            }
            space if space.is_ascii_whitespace() && !quoted => words.extend(word.take()),
            other => word.get_or_insert_default().push(other),
        }
    }
    words.extend(word);
    (!quoted).then_some(words)
}

pub(super) fn quote(bytes: &[u8]) -> String {
    let mut text = String::from('"');
    for byte in bytes {
        match byte {
            b'"' | b'\\' => text.extend(['\\', char::from(*byte)]),
            b' '..=b'~' => text.push(char::from(*byte)),
            _ => {
                let _ = write!(text, "\\{byte:03}");
            }
        }
    }
    text + "\""
}

fn check_length(bytes: usize) -> Result<(), Problem> {
    if bytes <= MAX_TEXT_BYTES {
        return Ok(());
    }
    Err(Problem::new("this text is too long for one DNS answer").hint(format!("keep it under {MAX_TEXT_BYTES} bytes")))
}

fn listed<S: AsRef<str>>(strings: &[S]) -> String {
    let quoted: Vec<String> = strings.iter().map(|string| serde_json::json!(string.as_ref()).to_string()).collect();
    format!("{STRINGS_START}{}]}}", quoted.join(", "))
}

/// The strings of a normal form, if it has them separately.
pub fn separate_strings(normal: &str) -> Option<Vec<String>> {
    serde_json::from_str(&format!("[{}", normal.strip_prefix(STRINGS_START)?.strip_suffix('}')?)).ok()
}

/// The normal form of a text that may be cut anywhere.
pub(super) fn normalise_plain(text: &str) -> Result<String, Problem> {
    check_length(text.len())?;
    if separate_strings(text).is_none() {
        return Ok(text.to_owned());
    }
    // It only looks like a list of strings, so it becomes one that holds it.
    let (mut strings, mut rest) = (Vec::new(), text);
    while !rest.is_empty() {
        let (string, more) = rest.split_at(rest.floor_char_boundary(MAX_STRING_BYTES));
        strings.push(string);
        rest = more;
    }
    Ok(listed(&strings))
}

/// The normal form of strings that are served as they are given.
pub fn normalise_strings(strings: &[String]) -> Result<String, Problem> {
    check_length(strings.iter().map(|string| string.len() + 1).sum())?;
    if strings.is_empty() || strings.iter().any(|string| string.len() > MAX_STRING_BYTES) {
        return Err(Problem::new(format!(
            "`strings` takes one string or more, of at most {MAX_STRING_BYTES} bytes each"
        ))
        .hint("cut the long ones, or give the value as one plain text, which trueup cuts"));
    }
    Ok(exact(&strings.iter().map(|string| string.as_bytes().to_vec()).collect::<Vec<_>>()))
}

/// Plain where the strings are just what trueup would cut the text into.
fn exact(strings: &[Vec<u8>]) -> String {
    let joined = strings.concat();
    let text = String::from_utf8_lossy(&joined);
    let is_plain = strings.len() == 1 || joined.chunks(MAX_STRING_BYTES).eq(strings.iter().map(Vec::as_slice));
    let each: Result<Vec<&str>, _> = strings.iter().map(|string| str::from_utf8(string)).collect();
    match each {
        Ok(each) if !is_plain || separate_strings(&text).is_some() => listed(&each),
        _ => text.into_owned(),
    }
}

/// The normal form of what a server or a zone file holds. It keeps where each string ends.
pub(super) fn read(content: &str) -> Option<String> {
    Some(exact(&words(content)?))
}

pub(super) fn spell(normal: &str) -> String {
    let strings: Vec<String> = match separate_strings(normal) {
        Some(strings) => strings.iter().map(|string| quote(string.as_bytes())).collect(),
        None if normal.is_empty() => vec![quote(b"")],
        None => normal.as_bytes().chunks(MAX_STRING_BYTES).map(quote).collect(),
    };
    strings.join(" ")
}
