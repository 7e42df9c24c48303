//! What tidying needs of a schema, read once rather than for each value of a document.

use serde_json::Value;
use std::sync::LazyLock;

#[derive(Default)]
pub struct Shape {
    /// If not, any value will do, and the `takes_` flags are all false.
    pub is_typed: bool,
    pub takes_text: bool,
    pub takes_integer: bool,
    pub takes_number: bool,
    pub takes_flag: bool,
    pub takes_list: bool,
    pub format: Option<String>,
    pub choices: Option<Vec<String>>,
    /// A map in which a key with nothing after it still declares something, such as a node.
    pub keeps_null: bool,
    keys: std::collections::HashMap<String, Shape>,
    other_keys: Option<Box<Shape>>,
    items: Option<Box<Shape>>,
}

static ANY: LazyLock<Shape> = LazyLock::new(Shape::default);

impl Shape {
    pub fn of(schema: &Value) -> Self {
        let takes = |name: &str| match &schema["type"] {
            Value::Array(names) => names.iter().any(|taken| taken == name),
            taken => taken == name,
        };
        let texts = |values: &Vec<Value>| values.iter().filter_map(Value::as_str).map(String::from).collect();
        let inner = |keyword: &str| schema.get(keyword).map(|inner| Box::new(Self::of(inner)));
        let keys = schema["properties"].as_object().into_iter().flatten();
        Self {
            is_typed: schema.get("type").is_some(),
            takes_text: takes("string"),
            takes_integer: takes("integer"),
            takes_number: takes("number"),
            takes_flag: takes("boolean"),
            takes_list: takes("array"),
            format: schema["format"].as_str().map(String::from),
            choices: schema["enum"].as_array().map(texts),
            keeps_null: schema["x-bare-keys"] == true,
            keys: keys.map(|(key, inner)| (key.clone(), Self::of(inner))).collect(),
            other_keys: inner("additionalProperties"),
            items: inner("items"),
        }
    }

    pub fn under(&self, key: &str) -> &Self {
        self.keys.get(key).or(self.other_keys.as_deref()).unwrap_or(&ANY)
    }

    pub fn item(&self) -> &Self {
        self.items.as_deref().unwrap_or(&ANY)
    }
}
