//! Widens a kind's schema to what may be written in a file: an expression in place of any value, and a spec that leaves
//! keys to its profiles.

use super::extends::EXTENDS;
use super::merge::EXPRESSION;
use crate::base::document::partial_schema;
use serde_json::{Map, Value, json};

pub fn for_editors(mut schema: Value) -> Value {
    let Some(spec) = schema["properties"].get_mut("spec") else { return schema };
    let required = required_keys(spec);
    *spec = partial_schema(spec.take());
    allow_expressions(spec);
    if let Some(required) = required {
        spec["if"] = json!({"required": [EXTENDS]});
        spec["else"] = required;
    }
    // A profile's name is needed before anything is evaluated, and so is the project's.
    if ![super::profiles::KIND, super::project::KIND].iter().any(|kind| schema["title"] == *kind) {
        allow_expressions(&mut schema["properties"]["metadata"]);
    }
    for layer in schema["definitions"].as_object_mut().into_iter().flat_map(Map::values_mut) {
        allow_expressions(layer);
    }
    schema["definitions"][EXPRESSION] = json!({
        "type": "object",
        "properties": {EXPRESSION: {"description": "One Jinja expression, which gives the value.", "type": "string"}},
        "required": [EXPRESSION],
        "additionalProperties": false
    });
    schema
}

/// For every value below this one.
fn allow_expressions(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    for (keyword, inner) in schema {
        match (keyword.as_str(), inner) {
            ("properties", Value::Object(keys)) => {
                let open = keys.iter_mut().filter(|(key, _)| !["vars", EXTENDS].contains(&key.as_str()));
                open.for_each(|(_, value)| or_expression(value));
            }
            ("items" | "additionalProperties", value) if value.is_object() => or_expression(value),
            _ => {}
        }
    }
}

fn or_expression(schema: &mut Value) {
    allow_expressions(schema);
    let description = schema.as_object_mut().and_then(|schema| schema.shift_remove("description"));
    let choices = json!([schema.take(), {"$ref": format!("#/definitions/{EXPRESSION}")}]);
    *schema = description.map(|text| ("description", text)).into_iter().chain([("anyOf", choices)]).collect();
}

/// A schema that asks only for the required keys, down through the maps that merge.
fn required_keys(schema: &Value) -> Option<Value> {
    let mut demands = Map::new();
    if let Some(keys) = schema.get("required") {
        demands.insert("if".into(), json!({"required": [EXPRESSION]}));
        demands.insert("else".into(), json!({"required": keys}));
    }
    let keys = schema["properties"].as_object().into_iter().flatten();
    let below: Map<_, _> = keys.filter_map(|(key, inner)| Some((key.clone(), required_keys(inner)?))).collect();
    if !below.is_empty() {
        demands.insert("properties".into(), below.into());
    }
    if let Some(others) = schema.get("additionalProperties").and_then(required_keys) {
        demands.insert("additionalProperties".into(), others);
    }
    (!demands.is_empty()).then(|| demands.into())
}
