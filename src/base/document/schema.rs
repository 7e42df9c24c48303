//! JSON Schemas from the spec types, in a flat form that editors and our own error messages can follow.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

pub fn schema_for<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    visit(&mut schema, true, &mut |schema| {
        drop_null(schema);
        bound_integer(schema);
        if let Some(Value::String(description)) = schema.get_mut("description") {
            *description = description.replace('\n', " ");
        }
    });
    schema
}

/// A schema for one layer of a merge: nothing is required, and null unsets.
pub fn partial_schema(mut schema: Value) -> Value {
    visit(&mut schema, false, &mut |schema| {
        schema.shift_remove("required");
        schema.shift_remove("$schema");
        match schema.get_mut("type") {
            Some(Value::Array(types)) => types.push(json!("null")),
            Some(one) => *one = json!([one, "null"]),
            None => {}
        }
        if let Some(Value::Array(choices)) = schema.get_mut("enum") {
            choices.push(Value::Null);
        }
    });
    schema
}

fn visit(schema: &mut Value, into_lists: bool, change: &mut impl FnMut(&mut Map<String, Value>)) {
    let Value::Object(schema) = schema else { return };
    change(schema);
    for (keyword, value) in schema {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(properties)) => {
                for property in properties.values_mut() {
                    visit(property, into_lists, change);
                }
            }
            ("additionalProperties", value) => visit(value, into_lists, change),
            ("items", value) if into_lists => visit(value, into_lists, change),
            _ => {}
        }
    }
}

/// An optional key is simply left out, so `Option` need not show in the schema.
fn drop_null(schema: &mut Map<String, Value>) {
    if let Some(Value::Array(types)) = schema.get_mut("type") {
        types.retain(|name| name != "null");
        if let [only] = types.as_slice() {
            let only = only.clone();
            schema.insert("type".into(), only);
        }
    }
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if schema.get("default").is_some_and(Value::is_null) {
        schema.shift_remove("default");
    }
}

fn bound_integer(schema: &mut Map<String, Value>) {
    if schema.get("type").is_some_and(|name| name == "integer" || name == "number")
        && schema.shift_remove("format").is_some_and(|format| format == "uint32")
    {
        schema.entry("maximum").or_insert(json!(u32::MAX));
    }
}
