//! Sets and removes single values in YAML text, and leaves every other byte as it is.
//!
//! An unusual layout may give no edit or a wrong one, so the caller loads each result before it believes it.

use super::scan;
use crate::base::document::{self, Data, Entry, Node, Sources, Span};
use std::ops::Range;

pub enum Written {
    Verbatim(String),
    /// Quoted only where it has to be.
    Scalar(String),
    Quoted(String),
    /// Fitted into the list that is there: what stays keeps its place.
    List(Vec<String>),
    /// A list in exactly this order.
    Sequence(Vec<String>),
    /// A list whose items are given as YAML on one line. In a block list, those that stay keep their lines.
    Items {
        items: Vec<String>,
        is_ordered: bool,
    },
}

fn scalar(text: &str) -> String {
    let reads_back = match serde_yaml::from_str::<Vec<serde_json::Value>>(&format!("[{text}]")).as_deref() {
        Ok([serde_json::Value::String(read)]) => read == text,
        Ok([read @ (serde_json::Value::Number(_) | serde_json::Value::Bool(_))]) => read.to_string().as_str() == text,
        _ => false,
    };
    if reads_back { text.to_owned() } else { serde_json::json!(text).to_string() }
}

impl Written {
    /// In flow style, inside a map for each of `keys`.
    fn below(&self, keys: &[String]) -> String {
        match (keys.split_first(), self) {
            (Some((key, rest)), _) => format!("{{{}: {}}}", scalar(key), self.below(rest)),
            (None, Self::Verbatim(yaml)) => yaml.clone(),
            (None, Self::Items { items, .. }) => format!("[{}]", items.join(", ")),
            (None, Self::Scalar(text)) => scalar(text),
            (None, Self::Quoted(text)) => serde_json::json!(text).to_string(),
            (None, Self::List(items) | Self::Sequence(items)) => {
                // No list holds true or false, so there these words are text.
                let item =
                    |item: &String| if item.parse::<bool>().is_ok() { format!("\"{item}\"") } else { scalar(item) };
                format!("[{}]", items.iter().map(item).collect::<Vec<_>>().join(", "))
            }
        }
    }
}

pub struct File {
    sources: Sources,
    start: Span,
    roots: Vec<Node>,
}

impl File {
    pub fn parse(text: &str) -> Self {
        let mut sources = Sources::default();
        let start = sources.add("", text.to_owned());
        let roots = document::parse(sources.rest(start), start).0.into_iter().map(|document| document.root).collect();
        Self { sources, start, roots }
    }

    pub fn documents(&self) -> impl Iterator<Item = &Node> {
        self.roots.iter()
    }

    fn text(&self) -> &str {
        self.sources.rest(self.start)
    }

    fn offset(&self, span: Span) -> usize {
        self.text().len() - self.sources.rest(span).len()
    }

    fn newline(&self) -> &'static str {
        if self.text().contains("\r\n") { "\r\n" } else { "\n" }
    }

    fn splice(&self, range: Range<usize>, new: &str) -> Option<String> {
        let text = self.text();
        text.get(range.clone()).map(|_| format!("{}{new}{}", &text[..range.start], &text[range.end..]))
    }

    fn node(&self, document: usize, path: &[String]) -> Option<&Node> {
        path.iter().try_fold(self.roots.get(document)?, |node, step| node.get(step))
    }

    pub fn has(&self, document: usize, path: &[String]) -> bool {
        self.node(document, path).is_some()
    }

    /// The item of a list in the spec that starts this many bytes before the end of the file, with its path.
    pub fn item_at(&self, document: usize, from_end: usize) -> Option<(Vec<String>, &Node)> {
        self.roots.get(document)?.get("spec")?.entries().iter().find_map(|list| {
            let items = list.node.items();
            let index = items.iter().position(|item| self.sources.rest(item.span).len() == from_end)?;
            Some((vec!["spec".into(), list.key.clone(), index.to_string()], &items[index]))
        })
    }

    /// Where its opening brace is, if the map is in flow style.
    fn brace(&self, map: &Node) -> Option<usize> {
        let before = self.text()[..self.offset(map.entries().first()?.key_span)].trim_end();
        before.ends_with('{').then(|| before.len() - 1)
    }

    /// From just past the colon to the end of the value.
    fn value(&self, map: &Node, entry: &Entry) -> Option<Range<usize>> {
        let (text, key) = (self.text(), self.offset(entry.key_span));
        let after = scan::after_key(text, key)?;
        Some(after..scan::value_end(text, after, scan::column(text, key), self.brace(map).is_some())?)
    }

    pub fn set(&self, document: usize, path: &[String], value: &Written) -> Option<String> {
        let depth = (1..=path.len()).take_while(|depth| self.has(document, &path[..*depth])).last()?;
        let (deepest, missing) = (self.node(document, &path[..depth])?, &path[depth..]);
        if !missing.is_empty() && !deepest.entries().is_empty() {
            return self.append(deepest, missing, value);
        }
        let map = self.node(document, &path[..depth - 1])?;
        let range = self.value(map, map.entry(&path[depth - 1])?)?;
        let is_block = scan::is_block(self.text(), range.start);
        match (value, &deepest.data) {
            (Written::List(new), Data::List(old)) if missing.is_empty() && is_block && !new.is_empty() => {
                self.edit_block_list(old, new, range)
            }
            (Written::Items { items, is_ordered }, Data::List(old)) if missing.is_empty() && is_block => {
                self.edit_block_items(old, items, *is_ordered)
            }
            (Written::List(new), Data::List(old)) if missing.is_empty() => {
                let staying = old.iter().filter_map(Node::as_str).filter(|old| new.iter().any(|new| new == old));
                let ordered: indexmap::IndexSet<&str> = staying.chain(new.iter().map(String::as_str)).collect();
                self.splice(
                    range,
                    &format!(" {}", Written::List(ordered.into_iter().map(String::from).collect()).below(&[])),
                )
            }
            _ if is_block || range.is_empty() => self.splice(range, &format!(" {}", value.below(missing))),
            _ => self.splice(scan::skip_spaces(self.text(), range.start)..range.end, &value.below(missing)),
        }
    }

    fn append(&self, map: &Node, keys: &[String], value: &Written) -> Option<String> {
        let (text, last) = (self.text(), map.entries().iter().max_by_key(|entry| entry.key_span)?);
        let end = self.value(map, last)?.end;
        if self.brace(map).is_some() {
            return self.splice(end..end, &format!(", {}: {}", scalar(keys.first()?), value.below(&keys[1..])));
        }
        let (indent, end) = (scan::column(text, self.offset(last.key_span)), scan::line_end(text, end));
        let line = |(depth, key): (usize, &String)| {
            format!("{}{}{}:", self.newline(), " ".repeat(indent + 2 * depth), scalar(key))
        };
        self.splice(
            end..end,
            &format!("{} {}", keys.iter().enumerate().map(line).collect::<String>(), value.below(&[])),
        )
    }

    /// Items that stay keep their lines and comments.
    fn edit_block_list(&self, old: &[Node], new: &[String], range: Range<usize>) -> Option<String> {
        let text = self.text();
        let first = self.offset(old.first()?.span);
        let (top, bottom) = (scan::line_start(text, first), scan::line_end(text, range.end));
        let gone = old.iter().filter(|item| new.iter().all(|new| item.as_str() != Some(new)));
        let gone: Vec<_> =
            gone.map(|item| text.get(top..self.offset(item.span)).map(|above| above.matches('\n').count())).collect();
        let staying = text.get(top..bottom)?.lines().enumerate().filter(|(number, _)| !gone.contains(&Some(*number)));
        let added = new.iter().filter(|new| old.iter().all(|item| item.as_str() != Some(new)));
        let added = added.map(|item| format!("{}{}", &text[top..first], scalar(item)));
        self.splice(
            top..bottom,
            &staying.map(|(_, line)| line.to_owned()).chain(added).collect::<Vec<_>>().join(self.newline()),
        )
    }

    /// An item that stays keeps its lines, and the comments above it.
    fn edit_block_items(&self, old: &[Node], new: &[String], is_ordered: bool) -> Option<String> {
        let text = self.text();
        let mut present: Vec<(serde_json::Value, Range<usize>)> = Vec::new();
        let mut indent = 0;
        for item in old {
            let start = self.brace(item).unwrap_or(self.offset(item.span));
            let dash = text[..start].trim_end().strip_suffix('-')?.len();
            indent = scan::column(text, dash);
            let top =
                present.last().map_or(scan::line_start(text, dash), |(_, above)| scan::next_line(text, above.end));
            present.push((item.to_json(), top..scan::line_end(text, scan::block_end(text, start, indent, false))));
        }
        let whole = present.first()?.1.start..present.last()?.1.end;

        // Each with where it stood, which for a new one is the end.
        let mut lines: Vec<(usize, String)> = Vec::new();
        for item in new {
            let value: serde_json::Value = serde_yaml::from_str(item).ok()?;
            lines.push(
                match present.iter().position(|(other, _)| *other == value).map(|index| present.remove(index).1) {
                    Some(range) => (range.start, text.get(range)?.to_owned()),
                    None => (whole.end, format!("{}- {item}", " ".repeat(indent))),
                },
            );
        }
        if !is_ordered {
            lines.sort_by_key(|(position, _)| *position);
        }
        self.splice(whole, &lines.into_iter().map(|(_, line)| line).collect::<Vec<_>>().join(self.newline()))
    }

    /// Adds a map to the list at `path`, which need not exist yet.
    pub fn push(&self, document: usize, path: &[String], keys: &[(&str, Written)]) -> Option<String> {
        let keys: Vec<_> = keys.iter().map(|(key, value)| format!("{key}: {}", value.below(&[]))).collect();
        let (text, item) = (self.text(), format!("{{{}}}", keys.join(", ")));
        let Some(last) = self.node(document, path).and_then(|list| list.items().last()) else {
            return self.set(document, path, &Written::Verbatim(format!("[{item}]")));
        };
        let start = self.brace(last).unwrap_or(self.offset(last.span));
        let Some(dash) = text[..start].trim_end().strip_suffix('-').map(str::len) else {
            let end = scan::flow_end(text, self.brace(last)?)?;
            return self.splice(end..end, &format!(", {item}"));
        };
        let indent = scan::column(text, dash);
        let end = scan::line_end(text, scan::block_end(text, start, indent, false));
        self.splice(end..end, &format!("{}{}- {item}", self.newline(), " ".repeat(indent)))
    }

    pub fn rename(&self, document: usize, path: &[String], new: &str) -> Option<String> {
        let (key, parent) = path.split_last()?;
        let start = self.offset(self.node(document, parent)?.entry(key)?.key_span);
        self.splice(start..scan::after_key(self.text(), start)? - 1, new)
    }

    /// Removes a key, or a map in a list.
    pub fn remove(&self, document: usize, path: &[String]) -> Option<String> {
        let (text, (step, above)) = (self.text(), path.split_last()?);
        let parent = self.node(document, above)?;
        let Some(entry) = parent.entry(step) else {
            let item = parent.get(step)?;
            let start = self.brace(item).unwrap_or(self.offset(item.span));
            return match text[..start].trim_end().strip_suffix('-').map(str::len) {
                Some(dash) => self.remove_lines(dash..scan::block_end(text, start, scan::column(text, dash), false)),
                None => self.remove_in_flow(start..scan::flow_end(text, self.brace(item)?)?),
            };
        };
        let range = self.offset(entry.key_span)..self.value(parent, entry)?.end;
        if self.brace(parent).is_some() {
            self.remove_in_flow(range)
        } else if text[scan::line_start(text, range.start)..range.start].trim().is_empty() {
            self.remove_lines(range)
        } else {
            // It shares its line with a dash, which the next key takes over.
            self.splice(range.start..scan::skip_spaces(text, scan::next_line(text, range.end)), "")
        }
    }

    fn remove_lines(&self, range: Range<usize>) -> Option<String> {
        self.splice(scan::line_start(self.text(), range.start)..scan::next_line(self.text(), range.end), "")
    }

    /// With one of the commas beside it.
    fn remove_in_flow(&self, range: Range<usize>) -> Option<String> {
        let text = self.text();
        match (text[range.end..].trim_start().strip_prefix(','), text[..range.start].trim_end().strip_suffix(',')) {
            (Some(rest), _) => self.splice(range.start..text.len() - rest.trim_start().len(), ""),
            (None, Some(before)) => self.splice(before.len()..range.end, ""),
            (None, None) => self.splice(range, ""),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::fuzz;

    fn path(dotted: &str) -> Vec<String> {
        dotted.split('.').map(String::from).collect()
    }

    #[test]
    fn setting_a_value_touches_nothing_else() {
        let cases = [
            ("s:\n  a:   1  # why\n  b: 2\n", "s.a", "s:\n  a:   x  # why\n  b: 2\n"),
            ("s: {a: 'it''s, }', b: 2}\n", "s.a", "s: {a: x, b: 2}\n"),
            ("s: {a: [1, \"]\"] }\n", "s.b.c", "s: {a: [1, \"]\"], b: {c: x} }\n"),
            ("s:\r\n  a: 1 # é\r\nt: 2\r\n", "s.b.c", "s:\r\n  a: 1 # é\r\n  b:\r\n    c: x\r\nt: 2\r\n"),
            ("s:\n  a:\n  - 1\n\n# next\nt: 2", "s.b", "s:\n  a:\n  - 1\n  b: x\n\n# next\nt: 2"),
            ("s:\n  a: |\n    one\n\n    two\n  b: 2\n", "s.a", "s:\n  a: x\n  b: 2\n"),
            ("s:\n  a:\n  b: {}\n", "s.a.c", "s:\n  a: {c: x}\n  b: {}\n"),
            ("s:\n  - n: 1\n  - n: 2\n", "s.0.m", "s:\n  - n: 1\n    m: x\n  - n: 2\n"),
        ];
        for (before, key, after) in cases {
            assert_eq!(File::parse(before).set(0, &path(key), &Written::Scalar("x".into())).as_deref(), Some(after));
        }
    }

    #[test]
    fn a_list_keeps_its_style_order_and_comments() {
        let set = |before| File::parse(before).set(0, &path("s"), &Written::List(path("a.c.z"))).unwrap();
        assert_eq!(
            set("s:\n  - z # last\n  - b\n  # first\n  - a\nt: 1\n"),
            "s:\n  - z # last\n  # first\n  - a\n  - c\nt: 1\n"
        );
        assert_eq!(set("s: [z, b, a] # why\n"), "s: [z, a, c] # why\n");
    }

    #[test]
    fn removing_takes_one_key_or_item() {
        let cases = [
            ("s:\n  a:\n    b: 1\n  c: 2\n", "s.a", "s:\n  c: 2\n"),
            ("s: {a: 1, b: 2}\n", "s.a", "s: {b: 2}\n"),
            ("s: {a: 1, b: {c: 2}}\n", "s.b", "s: {a: 1}\n"),
            ("s:\n- a: 1\n  b: 2\n", "s.0.a", "s:\n- b: 2\n"),
            ("s:\n- a: 1\n  b: 2\n- {a: 3}\n", "s.0", "s:\n- {a: 3}\n"),
            ("s: [{a: 1}, {a: 2}]\n", "s.1", "s: [{a: 1}]\n"),
        ];
        for (before, key, after) in cases {
            assert_eq!(File::parse(before).remove(0, &path(key)).as_deref(), Some(after));
        }
    }

    #[test]
    fn an_item_is_added_in_the_style_of_its_list() {
        let push = |before| File::parse(before).push(0, &path("s.l"), &[("a", Written::Scalar("x".into()))]).unwrap();
        assert_eq!(
            push("s:\n  l:\n  - a: 1\n    b: 2 # why\n  m: 1\n"),
            "s:\n  l:\n  - a: 1\n    b: 2 # why\n  - {a: x}\n  m: 1\n"
        );
        assert_eq!(push("s: {l: [{a: 1}]}"), "s: {l: [{a: 1}, {a: x}]}");
        assert_eq!(push("s: {m: 1}"), "s: {m: 1, l: [{a: x}]}");
    }

    #[test]
    fn no_fuzzed_layout_makes_it_panic() {
        fuzz::property(500, |rng| {
            let rest = fuzz::string_of(rng, "a|b|é|: |:|\n|\n  |- |{|}|[|]|, |'|\"| #|&x |*x|<<|¦", 16);
            let file = File::parse(&format!("a:{}", rest.replace('¦', "|")));
            for key in ["a", "a.b", "a.a", "a.0", "a.0.b", "b.a"] {
                file.set(0, &path(key), &Written::List(path("a.c")));
                file.set(0, &path(key), &Written::Items { items: vec!["{a: 1}".into()], is_ordered: true });
                file.remove(0, &path(key));
                file.push(0, &path(key), &[]);
                file.rename(0, &path(key), "c");
            }
        });
    }
}
