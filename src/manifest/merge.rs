//! Lays one piece of a spec over another: maps merge, null unsets, and everything else replaces.
//!
//! An expression that stands for a map cannot be merged before it has its value. It waits in a *stack* with the maps
//! above and below it, which [`collapse`] merges later.

use super::secret_form::SecretForm;
use crate::base::document::{Data, Entry, Node};
use serde_json::Value;

pub const EXPRESSION: &str = "expr";
/// The only key of a stack, which has its layers as a list, the lowest first.
const STACK: &str = "\0stack";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Nulls {
    Unset,
    /// For a result that will itself be laid over something.
    Keep,
}

/// What stands after `expr`, if the node is an expression.
pub fn expression_in(node: &Node) -> Option<&Node> {
    match node.entries() {
        [only] if only.key == EXPRESSION => Some(&only.node),
        _ => None,
    }
}

pub fn stack_in(node: &mut Node) -> Option<&mut [Node]> {
    node.get_mut(STACK).map(Node::items_mut)
}

/// Whether its value hangs on an expression right here.
pub fn is_open(node: &Node) -> bool {
    matches!(node.entries(), [only] if only.key == EXPRESSION || only.key == STACK)
}

/// Whether there is an expression anywhere in it, outside `vars`.
pub fn has_expression(node: &Node) -> bool {
    is_open(node)
        || node.items().iter().any(has_expression)
        || node.entries().iter().any(|entry| entry.key != "vars" && has_expression(&entry.node))
}

pub fn schema_under<'s>(schema: &'s Value, key: &str) -> &'s Value {
    schema["properties"].get(key).unwrap_or(&schema["additionalProperties"])
}

/// A map that holds one of several keys is replaced as a whole.
fn is_choice(schema: &Value) -> bool {
    schema["maxProperties"] == 1
}

fn stack(lower: &Node, upper: &Node) -> Node {
    let layers_of = |node: &Node| node.get(STACK).map_or_else(|| vec![node.clone()], |list| list.items().to_vec());
    let layers = [layers_of(lower), layers_of(upper)].concat();
    let mut stack = Node::empty_map(upper.span);
    stack.set(&[STACK], Node { span: upper.span, data: Data::List(layers) });
    stack
}

/// For a stack in which every expression has been given its value.
pub fn collapse(node: &mut Node, schema: &Value) {
    let mut merged = Node::empty_map(node.span);
    for layer in node.get(STACK).map_or(&[][..], Node::items) {
        merge(&mut merged, layer, schema, Nulls::Unset);
    }
    *node = merged;
}

pub fn merge(base: &mut Node, over: &Node, schema: &Value, nulls: Nulls) {
    let Data::Map(overrides) = &over.data else {
        *base = over.clone();
        return;
    };
    let has_own_keys = schema["properties"].is_object() || schema["additionalProperties"].is_object();
    if (is_open(base) || is_open(over)) && has_own_keys && !is_choice(schema) && !base.entries().is_empty() {
        *base = stack(base, over);
        return;
    }
    let are_secrets = SecretForm::of_node(base).is_some() && SecretForm::of_node(over).is_some();
    if !matches!(base.data, Data::Map(_)) || is_choice(schema) || are_secrets || is_open(base) || is_open(over) {
        base.data = Data::Map(Vec::new());
    }
    base.span = over.span;
    let Data::Map(entries) = &mut base.data else { return };
    for entry in overrides {
        let position = entries.iter().position(|known| known.key == entry.key);
        if matches!(entry.node.data, Data::Null) && nulls == Nulls::Unset {
            if let Some(position) = position {
                entries.remove(position);
            }
            continue;
        }
        let position = position.unwrap_or_else(|| {
            let node = Node::empty_map(entry.node.span);
            entries.push(Entry { key: entry.key.clone(), key_span: entry.key_span, node });
            entries.len() - 1
        });
        merge(&mut entries[position].node, &entry.node, schema_under(schema, &entry.key), nulls);
    }
}

/// Like [`Node::set`], but a map on the way may be an expression.
pub fn put(node: &mut Node, path: &[&str], value: Node) {
    let Some((key, rest)) = path.split_first() else {
        *node = value;
        return;
    };
    if is_open(node) {
        let mut layer = Node::empty_map(value.span);
        layer.set(path, value);
        *node = stack(node, &layer);
    } else if let Some(child) = node.get_mut(key) {
        put(child, rest, value);
    } else {
        node.set(path, value);
    }
}

/// Puts `lower` beneath the `vars` of a spec.
pub fn underlay_vars(spec: &mut Node, lower: &Node, nulls: Nulls) {
    let mut merged = lower.clone();
    match spec.get("vars") {
        Some(own) if !matches!(own.data, Data::Null) => merge(&mut merged, own, &Value::Null, nulls),
        _ => {}
    }
    spec.set(&["vars"], merged);
}
