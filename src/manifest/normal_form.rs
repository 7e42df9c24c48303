//! A spec as `render` prints it: without what is unset, and without private keys.

use crate::base::document::{Data, Entry, Node};
use crate::base::private_keys;
use serde_json::{Value, json};

/// Spares every spec type a `skip_serializing_if` on each of its keys.
///
/// An empty map may be a group of keys that are all unset, or a thing that is declared by its name alone, such as a
/// cluster's member or a disk. So it stays where it was written.
pub fn drop_unset(json: &mut Value, written: Option<&Node>) {
    match json {
        Value::Object(map) => map.retain(|key, value| {
            let mut entries = written.map_or(&[][..], Node::entries).iter();
            let written = entries.find(|entry| entry.key.trim().eq_ignore_ascii_case(key)).map(|entry| &entry.node);
            if key != "vars" {
                drop_unset(value, written);
            }
            match value {
                Value::Null => false,
                Value::Object(map) => !map.is_empty() || written.is_some(),
                _ => true,
            }
        }),
        Value::Array(items) => items.iter_mut().for_each(|item| drop_unset(item, None)),
        _ => {}
    }
}

/// As much of a manifest as [`drop_unset`] needs: the empty maps, and the keys that lead to them.
pub fn bare_parts(node: &Node) -> Node {
    let keep = |entry: &Entry| {
        let Data::Map(written) = &entry.node.data else { return None };
        let parts = bare_parts(&entry.node);
        let is_needed = written.is_empty() || !parts.entries().is_empty();
        is_needed.then(|| Entry { key: entry.key.clone(), key_span: entry.key_span, node: parts })
    };
    Node { span: node.span, data: Data::Map(node.entries().iter().filter_map(keep).collect()) }
}

/// Not by a string of stars, which would reach a guest if the output were applied.
pub fn withhold_private_keys(json: &mut Value) {
    match json {
        Value::String(text) if private_keys::is_in(text) => *json = json!({"secret": "not shown"}),
        Value::Object(map) => map.values_mut().for_each(withhold_private_keys),
        Value::Array(items) => items.iter_mut().for_each(withhold_private_keys),
        _ => {}
    }
}
