//! The keys of the published schemas.

use serde_json::Value;
use std::collections::BTreeMap;

/// Each key that holds no further keys, with its schema. In a path, `*` stands for any name or index.
pub fn keys(schema: &Value) -> BTreeMap<String, Value> {
    let mut found = BTreeMap::new();
    let named = schema["properties"].as_object().into_iter().flatten().map(|(name, child)| (name.as_str(), child));
    let others = [&schema["additionalProperties"], &schema["items"]].into_iter().filter(|child| child.is_object());
    for (name, child) in named.chain(others.map(|child| ("*", child))) {
        // Any value may be an expression instead.
        let child = if child["anyOf"][1]["$ref"] == "#/definitions/expr" { &child["anyOf"][0] } else { child };
        let below = keys(child);
        // A list of plain values is one key.
        if below.is_empty() || child["items"].is_object() && below.keys().eq(["*"]) {
            found.insert(name.to_owned(), child.get("items").unwrap_or(child).clone());
        } else {
            found.extend(below.into_iter().map(|(path, leaf)| (format!("{name}.{path}"), leaf)));
        }
    }
    found
}

/// The values in a document that a path leads to, each with its own path.
pub fn find<'a>(document: &'a Value, path: &str) -> Vec<(String, &'a Value)> {
    let (part, rest) = path.split_once('.').unwrap_or((path, ""));
    let children: Vec<(String, &Value)> = match document {
        Value::Object(map) => map.iter().map(|(name, child)| (name.clone(), child)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(index, child)| (index.to_string(), child)).collect(),
        _ => Vec::new(),
    };
    let below = |(name, child): (String, &'a Value)| match rest {
        "" => vec![(name, child)],
        _ => find(child, rest).into_iter().map(|(path, value)| (format!("{name}.{path}"), value)).collect(),
    };
    children.into_iter().filter(|(name, _)| part == "*" || name == part).flat_map(below).collect()
}
