//! A parsed document in which every key and value knows where it was written.

use super::Span;
use serde_json::Value;
use std::borrow::Cow;

#[derive(Clone, Debug)]
pub struct Node {
    pub span: Span,
    pub data: Data,
}

#[derive(Clone, Debug)]
pub enum Data {
    Null,
    Bool(bool),
    Number(serde_json::Number),
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub key_span: Span,
    pub node: Node,
}

/// How much a node holds, with all below it.
#[derive(Default)]
pub struct Weight {
    pub values: usize,
    /// Of keys and text.
    pub bytes: usize,
}

/// The steps of a JSON pointer such as `/disks/scsi0`.
pub(super) fn steps(pointer: &str) -> impl Iterator<Item = Cow<'_, str>> {
    let unescape = |step: &str| step.replace("~1", "/").replace("~0", "~");
    pointer.split('/').skip(1).map(move |step| if step.contains('~') { unescape(step).into() } else { step.into() })
}

impl Node {
    pub fn text(span: Span, text: impl Into<String>) -> Self {
        Self { span, data: Data::Text(text.into()) }
    }

    pub fn empty_map(span: Span) -> Self {
        Self { span, data: Data::Map(Vec::new()) }
    }

    pub fn as_str(&self) -> Option<&str> {
        match &self.data {
            Data::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn entries(&self) -> &[Entry] {
        match &self.data {
            Data::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn items(&self) -> &[Node] {
        match &self.data {
            Data::List(items) => items,
            _ => &[],
        }
    }

    pub fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries().iter().find(|entry| entry.key == key)
    }

    pub fn get(&self, step: &str) -> Option<&Node> {
        match &self.data {
            Data::List(items) => items.get(step.parse::<usize>().ok()?),
            _ => self.entry(step).map(|entry| &entry.node),
        }
    }

    pub fn find(&self, pointer: &str) -> Option<&Node> {
        steps(pointer).try_fold(self, |node, step| node.get(&step))
    }

    pub fn entries_mut(&mut self) -> &mut [Entry] {
        match &mut self.data {
            Data::Map(entries) => entries,
            _ => &mut [],
        }
    }

    pub fn items_mut(&mut self) -> &mut [Node] {
        match &mut self.data {
            Data::List(items) => items,
            _ => &mut [],
        }
    }

    /// The value under a key of a map.
    pub fn get_mut(&mut self, key: &str) -> Option<&mut Node> {
        self.entries_mut().iter_mut().find(|entry| entry.key == key).map(|entry| &mut entry.node)
    }

    /// The items of a list, or the values of a map.
    pub fn children(&self) -> impl Iterator<Item = &Node> {
        self.items().iter().chain(self.entries().iter().map(|entry| &entry.node))
    }

    /// The items of a list, or the value itself where it stands for a list of one.
    pub fn one_or_many(&self) -> &[Node] {
        match &self.data {
            Data::List(items) => items,
            Data::Null => &[],
            _ => std::slice::from_ref(self),
        }
    }

    /// Where a pointer leads, or the nearest thing above it that was written.
    pub fn locate(&self, pointer: &str) -> Span {
        let mut node = self;
        for step in steps(pointer) {
            match node.get(&step) {
                Some(child) => node = child,
                None => break,
            }
        }
        node.span
    }

    /// Sets the value below a path of keys, making the maps on the way.
    pub fn set(&mut self, path: &[&str], value: Node) {
        let Some((key, rest)) = path.split_first() else {
            *self = value;
            return;
        };
        if matches!(self.data, Data::Null) {
            self.data = Data::Map(Vec::new());
        }
        let Data::Map(entries) = &mut self.data else { return };
        let index = entries.iter().position(|entry| entry.key == *key).unwrap_or_else(|| {
            entries.push(Entry { key: (*key).to_owned(), key_span: value.span, node: Node::empty_map(value.span) });
            entries.len() - 1
        });
        entries[index].node.set(rest, value);
    }

    /// Removes and returns what stands at a path of keys and list indices.
    pub fn take(&mut self, path: &[impl AsRef<str>]) -> Option<Node> {
        let (step, rest) = path.split_first()?;
        match &mut self.data {
            Data::List(items) => {
                let index = step.as_ref().parse::<usize>().ok().filter(|index| *index < items.len())?;
                if rest.is_empty() { Some(items.remove(index)) } else { items[index].take(rest) }
            }
            Data::Map(entries) => {
                let index = entries.iter().position(|entry| entry.key == step.as_ref())?;
                if rest.is_empty() { Some(entries.remove(index).node) } else { entries[index].node.take(rest) }
            }
            _ => None,
        }
    }

    pub fn weight(&self) -> Weight {
        let (mut weight, mut open) = (Weight::default(), vec![self]);
        while let Some(node) = open.pop() {
            weight.values += 1;
            weight.bytes += node.as_str().map_or(0, str::len);
            weight.bytes += node.entries().iter().map(|entry| entry.key.len()).sum::<usize>();
            open.extend(node.children());
        }
        weight
    }

    /// A value that was worked out, with all its parts at the place that asked for it.
    pub fn from_json(span: Span, json: Value) -> Self {
        let data = match json {
            Value::Null => Data::Null,
            Value::Bool(flag) => Data::Bool(flag),
            Value::Number(number) => Data::Number(number),
            Value::String(text) => Data::Text(text),
            Value::Array(items) => Data::List(items.into_iter().map(|item| Self::from_json(span, item)).collect()),
            Value::Object(map) => {
                let entry = |(key, value)| Entry { key, key_span: span, node: Self::from_json(span, value) };
                Data::Map(map.into_iter().map(entry).collect())
            }
        };
        Self { span, data }
    }

    pub fn to_json(&self) -> Value {
        match &self.data {
            Data::Null => Value::Null,
            Data::Bool(flag) => Value::Bool(*flag),
            Data::Number(number) => Value::Number(number.clone()),
            Data::Text(text) => Value::String(text.clone()),
            Data::List(items) => items.iter().map(Node::to_json).collect(),
            Data::Map(entries) => entries.iter().map(|entry| (entry.key.clone(), entry.node.to_json())).collect(),
        }
    }
}
