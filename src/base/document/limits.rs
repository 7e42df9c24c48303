//! Measures a file before it is parsed.
//!
//! serde_yaml keeps a whole document's events before it hands out the first, and they take some seventy times the
//! text. This runs the parser beneath it and keeps nothing, so a file that is past a limit costs only its own size.

use super::Problem;
use std::ffi::CStr;
use std::mem::MaybeUninit;

/// Keys count too, and a map or list counts twice. A record takes about ten, and a guest about a hundred.
const MAX_VALUES: usize = 3_000_000;
const MAX_DOCUMENTS: usize = 200_000;
const MAX_DEPTH: usize = 64;
/// The parser compares each `%TAG` with all before it, and copies its text into each value that uses it.
const MAX_TAG_DIRECTIVES: usize = 100;
const MAX_TAG_BYTES: usize = 256;
/// After each word of a value, the parser wipes a buffer as long as the value's longest gap.
const MAX_BLANK_BYTES: usize = 4000;

#[derive(Default)]
struct Census {
    values: usize,
    documents: usize,
    depth: usize,
    deepest: usize,
}

enum Event {
    Document,
    Open,
    Close,
    Leaf,
    Other,
}

/// The number of keys and values as written, or the offset at which the text passes a limit. Syntax is not judged.
pub fn count_values(text: &str) -> Result<usize, (usize, Problem)> {
    if let Some(offset) = blanks_past(text, MAX_BLANK_BYTES) {
        return Err((offset, past(&format!("{MAX_BLANK_BYTES} blanks and line breaks in a row"), "remove some")));
    }
    if let Some((offset, _)) = text.match_indices("%TAG").nth(MAX_TAG_DIRECTIVES) {
        return Err((offset, past(&format!("{MAX_TAG_DIRECTIVES} `%TAG` lines"), "remove them")));
    }
    take_census(text).map(|census| census.values)
}

/// The offset at which more than `most` bytes of blanks and line breaks begin.
fn blanks_past(text: &str, most: usize) -> Option<usize> {
    let mut start = 0;
    for (offset, character) in text.char_indices() {
        let end = offset + character.len_utf8();
        if !matches!(character, ' ' | '\t' | '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}') {
            start = end;
        } else if end - start > most {
            return Some(start);
        }
    }
    None
}

fn take_census(text: &str) -> Result<Census, (usize, Problem)> {
    let mut census = Census::default();
    each_event(text, |event, tag_bytes| {
        match event {
            Event::Document => census.documents += 1,
            Event::Open => {
                census.depth += 1;
                census.values += 2;
            }
            Event::Close => census.depth = census.depth.saturating_sub(1),
            Event::Leaf => census.values += 1,
            Event::Other => {}
        }
        census.deepest = census.deepest.max(census.depth);
        let split = "split it into several files";
        match census {
            Census { values, .. } if values > MAX_VALUES => Err(past(&format!("{MAX_VALUES} keys and values"), split)),
            Census { documents, .. } if documents > MAX_DOCUMENTS => {
                Err(past(&format!("{MAX_DOCUMENTS} documents"), split))
            }
            Census { deepest, .. } if deepest > MAX_DEPTH => {
                Err(past(&format!("{MAX_DEPTH} levels of nesting"), "check its brackets and indentation"))
            }
            _ if tag_bytes > MAX_TAG_BYTES => Err(past(&format!("{MAX_TAG_BYTES} bytes for a tag"), "remove the tag")),
            _ => Ok(()),
        }
    })?;
    Ok(census)
}

fn past(limit: &str, hint: &str) -> Problem {
    Problem::new(format!("the file is past its limit of {limit}")).hint(hint)
}

/// Ends at the end of the text, at a syntax error, or at the first refusal. `take` also gets the length of any tag.
fn each_event(text: &str, mut take: impl FnMut(Event, usize) -> Result<(), Problem>) -> Result<(), (usize, Problem)> {
    let mut parser = MaybeUninit::<unsafe_libyaml::yaml_parser_t>::uninit();
    let parser = parser.as_mut_ptr();
    let mut outcome = Ok(());
    // SAFETY: the parser is initialised before use and does not move, `text` outlives it, an event is read only after
    // a successful parse and only in the variant of its type, and each is deleted once.
    unsafe {
        if unsafe_libyaml::yaml_parser_initialize(parser).fail {
            return Ok(());
        }
        unsafe_libyaml::yaml_parser_set_encoding(parser, unsafe_libyaml::YAML_UTF8_ENCODING);
        unsafe_libyaml::yaml_parser_set_input_string(parser, text.as_ptr(), text.len() as u64);
        while outcome.is_ok() {
            let mut event = MaybeUninit::<unsafe_libyaml::yaml_event_t>::uninit();
            let event = event.as_mut_ptr();
            if unsafe_libyaml::yaml_parser_parse(parser, event).fail {
                break;
            }
            let (kind, tag) = match (*event).type_ {
                unsafe_libyaml::YAML_STREAM_END_EVENT | unsafe_libyaml::YAML_NO_EVENT => break,
                unsafe_libyaml::YAML_DOCUMENT_START_EVENT => (Event::Document, None),
                unsafe_libyaml::YAML_SEQUENCE_START_EVENT => (Event::Open, Some((*event).data.sequence_start.tag)),
                unsafe_libyaml::YAML_MAPPING_START_EVENT => (Event::Open, Some((*event).data.mapping_start.tag)),
                unsafe_libyaml::YAML_SEQUENCE_END_EVENT | unsafe_libyaml::YAML_MAPPING_END_EVENT => {
                    (Event::Close, None)
                }
                unsafe_libyaml::YAML_SCALAR_EVENT => (Event::Leaf, Some((*event).data.scalar.tag)),
                unsafe_libyaml::YAML_ALIAS_EVENT => (Event::Leaf, None),
                _ => (Event::Other, None),
            };
            let tag_bytes = tag.filter(|tag| !tag.is_null()).map_or(0, |tag| CStr::from_ptr(tag.cast()).count_bytes());
            let offset = (*event).start_mark.index as usize;
            unsafe_libyaml::yaml_event_delete(event);
            outcome = take(kind, tag_bytes).map_err(|problem| (offset, problem));
        }
        unsafe_libyaml::yaml_parser_delete(parser);
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alias_counts_as_written() {
        assert_eq!(count_values("a: &a [1, 2]\nb: *a\n"), Ok(9));
    }

    #[test]
    fn nesting_is_refused_where_it_passes_the_limit() {
        assert!(count_values(&"[".repeat(MAX_DEPTH)).is_ok());
        assert_eq!(count_values(&"[".repeat(1 << 20)).unwrap_err().0, MAX_DEPTH);
    }

    #[test]
    fn blanks_and_breaks_of_any_kind_make_one_run() {
        assert_eq!(blanks_past("é \t\n\r\u{85}\u{2028}\u{2029}b  ", 11), Some(2));
        assert_eq!(blanks_past("é \t\n\r\u{85}\u{2028}\u{2029}b  ", 12), None);
    }
}
