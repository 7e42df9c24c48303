//! The one place that reads YAML.
//!
//! serde_yaml reports no positions for values, but it lends out slices of the input wherever it can. The address of
//! such a slice is its position. Numbers, booleans and escaped text are found by scanning on from the last slice.

use super::{Data, Diagnostic, Entry, MAX_FAULTS, Node, Problem, Span};
use serde::de::{self, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor};
use std::collections::HashMap;
use std::fmt;

pub const MAX_FILE_BYTES: u64 = 64 << 20;
/// How many values, and bytes of text, aliases may add to a file.
const ALIAS_VALUES: usize = 1_000_000;
const ALIAS_BYTES: usize = 64 << 20;
const TOO_MANY_ALIASES: &str = "aliases expand to more than a million values or 64 MiB";
/// Past this, looking for positions stops. Only aliases can make it go over the same text again.
const RESCANNED_BYTES: usize = 16 << 20;

pub struct Document {
    pub root: Node,
    /// Faults that matter only if the document turns out to be ours.
    pub diagnostics: Vec<Diagnostic>,
}

/// Decodes UTF-8 or UTF-16, with or without a byte order mark.
pub fn decode_text(bytes: Vec<u8>) -> Result<String, Problem> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks::<2>();
        let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
        match String::from_utf16(&units) {
            Ok(text) if rest.is_empty() => Ok(text),
            _ => Err("is not valid UTF-16".to_owned()),
        }
    };
    let text = match bytes.as_slice() {
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => utf16(&bytes, u16::from_le_bytes),
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => utf16(&bytes, u16::from_be_bytes),
        _ => String::from_utf8(bytes).map_err(|error| {
            let good = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            format!("is not UTF-8 on line {}", good.iter().filter(|byte| **byte == b'\n').count() + 1)
        }),
    };
    let mut text = text.map_err(|cause| Problem::new(cause).hint("save the file as UTF-8"))?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}

/// Parses every document that is not empty. A syntax error ends the file.
pub fn parse(text: &str, start: Span) -> (Vec<Document>, Option<Diagnostic>) {
    let written = match super::limits::count_values(text) {
        Ok(values) => values,
        Err((offset, problem)) => return (Vec::new(), Some(Diagnostic::error(start.at(offset), problem))),
    };
    let mut reader = Reader {
        text,
        start,
        cursor: 0,
        values_left: written + ALIAS_VALUES,
        bytes_left: text.len() + ALIAS_BYTES,
        scan_left: 4 * text.len() + RESCANNED_BYTES,
        faults_left: MAX_FAULTS,
        diagnostics: Vec::new(),
    };
    let mut documents = Vec::new();
    for document in serde_yaml::Deserializer::from_str(text) {
        match (&mut reader).deserialize(document) {
            Ok(Node { data: Data::Null, .. }) => reader.diagnostics.clear(),
            Ok(root) => documents.push(Document { root, diagnostics: std::mem::take(&mut reader.diagnostics) }),
            Err(error) => return (documents, Some(syntax_error(&error, text, start))),
        }
        // So that another tool's document cannot use up what it takes to refuse one of ours.
        reader.faults_left = reader.faults_left.max(1);
    }
    (documents, None)
}

fn syntax_error(error: &serde_yaml::Error, text: &str, start: Span) -> Diagnostic {
    let full = error.to_string();
    let position = full.rsplit_once(" at position ").and_then(|(_, number)| number.parse().ok());
    let offset = text.floor_char_boundary(position.or(error.location().map(|place| place.index())).unwrap_or(0));
    let line_start = text[..offset].rfind('\n').map_or(0, |at| at + 1);
    let line = text[line_start..].lines().next().unwrap_or_default();
    let cause = full.split(" at line ").next().unwrap_or_default().split(" at position ").next().unwrap_or_default();
    let cause =
        if cause.contains("repetition limit") || cause.contains("aliases expand") { TOO_MANY_ALIASES } else { cause };
    let word = text[offset..].strip_prefix('*').and_then(|rest| rest.split([' ', '\r', '\n', ',', ']', '}']).next());
    let cause = if cause.contains("invalid value") { "a value does not fit its tag" } else { cause };
    let indentation = &line[..line.len() - line.trim_start().len()];
    let hint = if indentation.contains('\t') {
        "this line is indented with a tab; YAML needs spaces"
    } else if text[..line_start].lines().next_back().into_iter().chain([line]).any(|line| line.contains('\u{a0}')) {
        "this line or the one before holds a no-break space, as text pasted from a web page does; retype its spaces"
    } else if line.contains('\u{feff}') {
        "a byte order mark stands on this line, as when files are joined; retype the line's start"
    } else if cause.contains("control characters") {
        "remove the invisible character, and save the file as UTF-8"
    } else if cause.contains("recursion limit") {
        "an alias stands inside its own anchor, or aliases nest too deeply; write that part out"
    } else if cause.contains("anchor") && word.is_some_and(|name| text[..offset].contains(&format!("&{name}"))) {
        "an anchor is known only up to the next `---`; repeat it in this document"
    } else if line.contains("${") {
        "variables are not expanded; in the host configuration, write `{env: NAME}`"
    } else if line.starts_with("```") {
        "remove the Markdown fence around the manifest"
    } else if cause.contains("aliases expand") {
        "write the repeated part once, as a Cluster template"
    } else if ["<<<<<<<", "=======", ">>>>>>>"].iter().any(|marker| text.contains(&format!("\n{marker}"))) {
        "the file holds Git conflict markers; finish the merge"
    } else if full.contains("alias") || cause.contains("anchor") {
        "a value that starts with `*` needs quotes, as in \"*.apps\""
    } else if text[offset..].starts_with(['@', '%', '`']) {
        "a value that starts with this character needs quotes, as in \"@\""
    } else if line.contains("{{") {
        "a value that starts with `{{` needs quotes"
    } else if cause.contains("mapping values") || line.contains("::") {
        "check the indentation, and quote any value that holds `: ` or ends in `:`"
    } else {
        "check the indentation, quotes and brackets on this line and the one before"
    };
    Diagnostic::error(start.at(offset), Problem::new(format!("not valid YAML: {cause}")).hint(hint))
}

pub(super) const LONGEST_WORD: usize = 100;

/// A number or an alias, as it is written, or as much of it as [`LONGEST_WORD`].
pub(super) fn first_word(text: &str) -> &str {
    let text = &text[..text.floor_char_boundary(LONGEST_WORD)];
    &text[..text.find(|c: char| c.is_whitespace() || ",]}".contains(c)).unwrap_or(text.len())]
}

struct Reader<'t> {
    text: &'t str,
    start: Span,
    /// The end of the last thing whose position is known.
    cursor: usize,
    values_left: usize,
    bytes_left: usize,
    scan_left: usize,
    faults_left: usize,
    diagnostics: Vec<Diagnostic>,
}

impl Reader<'_> {
    fn node<E: de::Error>(&mut self, offset: usize, data: Data) -> Result<Node, E> {
        let bytes = if let Data::Text(text) = &data { text.len() } else { 0 };
        let left = self.values_left.checked_sub(1).zip(self.bytes_left.checked_sub(bytes));
        (self.values_left, self.bytes_left) = left.ok_or_else(|| E::custom(TOO_MANY_ALIASES))?;
        Ok(Node { span: self.start.at(offset), data })
    }

    fn fault(&mut self, diagnostic: Diagnostic) {
        if let Some(left) = self.faults_left.checked_sub(1) {
            self.faults_left = left;
            self.diagnostics.push(diagnostic);
        }
    }

    /// Where the next value starts, past punctuation, anchors and comments.
    fn next_token(&mut self) -> usize {
        let bytes = &self.text.as_bytes()[..self.text.len().min(self.cursor + self.scan_left)];
        let mut at = self.cursor;
        loop {
            match &bytes[at..] {
                [b'#', rest @ ..] => at += 1 + rest.iter().take_while(|byte| **byte != b'\n').count(),
                [b'&', rest @ ..] => at += 1 + rest.iter().take_while(|byte| !byte.is_ascii_whitespace()).count(),
                [b'-', b' ', ..] | [b' ' | b'\t' | b'\r' | b'\n' | b':' | b',' | b'[' | b']' | b'{' | b'}', ..] => {
                    at += 1
                }
                _ => break,
            }
        }
        self.scan_left -= at - self.cursor;
        self.text.floor_char_boundary(at)
    }

    fn unlocated<E: de::Error>(&mut self, data: Data) -> Result<Node, E> {
        let offset = self.next_token();
        if matches!(data, Data::Bool(_) | Data::Number(_)) {
            self.cursor = offset + first_word(&self.text[offset..]).len();
        }
        self.node(offset, data)
    }

    fn refuse<E: de::Error>(&mut self, problem: Problem) -> Result<Node, E> {
        let node = self.unlocated(Data::Null)?;
        self.fault(Diagnostic::error(node.span, problem));
        Ok(node)
    }

    fn key_text(&mut self, key: Node) -> String {
        match key.data {
            Data::Text(text) => text,
            Data::Bool(flag) => flag.to_string(),
            // As it is written, since `1.10` is another key than `1.1`.
            Data::Number(number) => {
                let written = first_word(&self.text[key.span.offset()..]).trim_end_matches(':');
                if written.parse().ok() == number.as_f64() { written.to_owned() } else { number.to_string() }
            }
            _ => {
                let problem =
                    Problem::new("a key must be plain text").hint("a value that starts with `{{` needs quotes");
                self.fault(Diagnostic::error(key.span, problem));
                String::new()
            }
        }
    }

    /// Drops repeated keys, with a fault for each, and resolves `<<`.
    fn settle_keys(&mut self, written: Vec<Entry>) -> Vec<Entry> {
        let is_clash = |(index, entry): (usize, &Entry)| {
            entry.key == "<<" || written[..index].iter().any(|earlier| earlier.key == entry.key)
        };
        if written.len() <= 16 && !written.iter().enumerate().any(is_clash) {
            return written;
        }
        let (merges, own): (Vec<_>, Vec<_>) = written.into_iter().partition(|entry| entry.key == "<<");
        let mut seen = HashMap::new();
        let mut entries = Vec::with_capacity(own.len());
        for entry in own {
            if let Some(first) = seen.get(&entry.key) {
                let problem = Problem::new(format!("the key `{}` is given twice", entry.key))
                    .hint("remove one, or put `---` between two documents");
                self.fault(Diagnostic::error(entry.key_span, problem).first_at(*first));
            } else {
                seen.insert(entry.key.clone(), entry.key_span);
                entries.push(entry);
            }
        }
        for merge in merges {
            let maps = if let Data::List(maps) = merge.node.data { maps } else { vec![merge.node] };
            for map in maps {
                let Data::Map(merged) = map.data else {
                    let problem =
                        Problem::new("`<<` merges maps only").hint("give it an alias of a map, as in `<<: *base`");
                    self.fault(Diagnostic::error(merge.key_span, problem));
                    continue;
                };
                entries.extend(
                    merged.into_iter().filter(|entry| seen.insert(entry.key.clone(), entry.key_span).is_none()),
                );
            }
        }
        entries
    }
}

impl<'t> DeserializeSeed<'t> for &mut Reader<'t> {
    type Value = Node;

    fn deserialize<D: Deserializer<'t>>(self, deserializer: D) -> Result<Node, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'t> Visitor<'t> for &mut Reader<'t> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        let rest = &self.text[self.cursor..];
        if let Some(anchor) = rest.strip_prefix(": &") {
            let after = &anchor[first_word(anchor).len()..];
            if !after.starts_with(" null") && !after.starts_with(" ~") {
                let problem = Problem::new("YAML reads this as an anchor with no value");
                let problem = problem.hint("quote a value that starts with `&`");
                self.fault(Diagnostic::error(self.start.at(self.cursor + 2), problem));
            }
        }
        self.node(self.cursor, Data::Null)
    }

    fn visit_none<E: de::Error>(self) -> Result<Node, E> {
        self.visit_unit()
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<Node, E> {
        self.unlocated(Data::Bool(flag))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Node, E> {
        self.unlocated(Data::Number(number.into()))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Node, E> {
        self.unlocated(Data::Number(number.into()))
    }

    fn visit_i128<E: de::Error>(self, number: i128) -> Result<Node, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u128<E: de::Error>(self, number: u128) -> Result<Node, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Node, E> {
        match serde_json::Number::from_f64(number) {
            Some(number) => self.unlocated(Data::Number(number)),
            None => self.refuse(Problem::new("this is not a finite number").hint("quote it if it is meant as text")),
        }
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Node, E> {
        self.unlocated(Data::Text(text.to_owned()))
    }

    fn visit_borrowed_str<E: de::Error>(self, text: &'t str) -> Result<Node, E> {
        let offset = (text.as_ptr() as usize).wrapping_sub(self.text.as_ptr() as usize);
        let Some(before) = self.text.get(..offset) else { return self.visit_str(text) };
        let quotes = usize::from(before.ends_with(['"', '\'']));
        self.cursor = self.text.floor_char_boundary(offset + text.len() + quotes);
        self.node(offset - quotes, Data::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'t>>(self, mut access: A) -> Result<Node, A::Error> {
        let offset = self.next_token();
        let mut items = Vec::new();
        loop {
            let next = self.next_token();
            let Some(item) = access.next_element_seed(&mut *self)? else { break };
            items.push(item);
            // Following an alias has taken the cursor back to its anchor.
            if self.text[next..].starts_with('*') {
                self.cursor = next + first_word(&self.text[next..]).len();
            }
        }
        items.shrink_to_fit();
        self.node(offset, Data::List(items))
    }

    fn visit_map<A: MapAccess<'t>>(self, mut access: A) -> Result<Node, A::Error> {
        let offset = self.cursor;
        let mut entries = Vec::new();
        while let Some(key) = access.next_key_seed(&mut *self)? {
            let mut node = access.next_value_seed(&mut *self)?;
            // A fault in a whole map or list reads best at the key that names it.
            if matches!(node.data, Data::Map(_) | Data::List(_) | Data::Null) {
                node.span = key.span;
            }
            entries.push(Entry { key_span: key.span, key: self.key_text(key), node });
        }
        let first_key = entries.first().map(|entry| entry.key_span);
        let entries = self.settle_keys(entries);
        let node = self.node(offset, Data::Map(entries))?;
        Ok(Node { span: first_key.unwrap_or(node.span), ..node })
    }

    fn visit_enum<A: EnumAccess<'t>>(self, access: A) -> Result<Node, A::Error> {
        let refused =
            self.refuse(Problem::new("YAML tags are not supported").hint("quote a value that starts with `!`"));
        let (de::IgnoredAny, content) = access.variant()?;
        content.newtype_variant_seed(&mut *self)?;
        refused
    }
}

#[cfg(test)]
mod tests {
    use super::super::Sources;
    use super::*;
    use crate::base::fuzz;
    use serde_json::json;

    fn read(text: &str) -> (Sources, Vec<Document>, Option<Diagnostic>) {
        let mut sources = Sources::default();
        let (documents, error) = parse(text, sources.add("a.yaml", text.to_owned()));
        (sources, documents, error)
    }

    #[test]
    fn every_kind_of_value_knows_its_line_and_column() {
        let (sources, documents, _) =
            read("a: 1\r\n---\r\né: 'x' # c\r\nlist:\r\n  - 7\r\n  - {n: true, t: \"a\\tb\"}\r\n");
        let at = |pointer| sources.place(documents[1].root.locate(pointer)).to_string();
        assert_eq!(at("/é"), "a.yaml:3:4");
        assert_eq!(at("/list"), "a.yaml:4:1");
        assert_eq!(at("/list/0"), "a.yaml:5:5");
        assert_eq!(at("/list/1/n"), "a.yaml:6:9");
        assert_eq!(at("/list/1/t"), "a.yaml:6:18");
    }

    #[test]
    fn merges_chain_and_own_keys_win() {
        let (_, documents, _) = read("a: &a {x: 1, y: 1}\nb: &b {<<: *a, y: 2}\nc: {z: 3, <<: *b}\n");
        assert_eq!(documents[0].root.to_json()["c"], json!({"x": 1, "y": 2, "z": 3}));
    }

    #[test]
    fn a_repeated_key_names_both_places() {
        let (sources, documents, _) = read("a: 1\nb: 2\na: 3\n");
        let fault = &documents[0].diagnostics[0];
        assert_eq!((sources.place(fault.span.unwrap()).line, sources.place(fault.first.unwrap()).line), (3, 1));
    }

    #[test]
    fn wide_aliases_are_refused() {
        let text = format!("a: &a [{}]\nb: [{}]\n", "1,".repeat(10_000), "*a,".repeat(10_000));
        assert!(read(&text).2.unwrap().problem.message.contains("aliases expand"));
    }

    #[test]
    fn utf16_and_byte_order_marks_read_as_the_same_text() {
        let units = |text: &str| text.encode_utf16().collect::<Vec<_>>();
        let little: Vec<u8> = units("\u{feff}a: é").iter().flat_map(|unit| unit.to_le_bytes()).collect();
        let big: Vec<u8> = units("a: é").iter().flat_map(|unit| unit.to_be_bytes()).collect();
        for bytes in [little, big, "\u{feff}a: é".into()] {
            assert_eq!(decode_text(bytes).unwrap(), "a: é");
        }
    }

    #[test]
    fn every_position_in_fuzzed_text_can_be_shown() {
        fuzz::property(1000, |rng| {
            let text = fuzz::string_of(rng, "-|a|1|é|:|,|#|&|*|!|'|\"|{|}|[|]|¦|>|\n| ", 40).replace('¦', "|");
            let (sources, documents, error) = read(&text);
            let spans = documents.iter().map(|document| document.root.span).chain(error.and_then(|error| error.span));
            for span in spans {
                assert!(sources.place(span).line <= text.matches('\n').count() + 1, "{text:?}");
            }
        });
    }
}
