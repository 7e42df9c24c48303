//! An object as Proxmox lists it.

use serde::Deserialize;
use serde_json::{Map, Value as Json};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct Row(Map<String, Json>);

/// A value as Proxmox takes it in a request. It lists some property strings as maps, and some lists as arrays.
fn as_sent(value: &Json) -> String {
    match value {
        Json::Null => String::new(),
        Json::Bool(flag) => u8::from(*flag).to_string(),
        Json::Number(number) => number.to_string(),
        Json::String(text) => text.clone(),
        Json::Array(items) => items.iter().map(as_sent).collect::<Vec<_>>().join(","),
        Json::Object(map) => {
            map.iter().map(|(key, value)| format!("{key}={}", as_sent(value))).collect::<Vec<_>>().join(",")
        }
    }
}

impl Row {
    /// `None` if the key is absent or empty, which Proxmox does not tell apart.
    pub fn get(&self, key: &str) -> Option<String> {
        self.0.get(key).map(as_sent).filter(|text| !text.is_empty())
    }

    pub fn text(&self, key: &str) -> String {
        self.get(key).unwrap_or_default()
    }

    pub fn flag(&self, key: &str) -> bool {
        self.get(key).is_some_and(|text| text != "0")
    }

    /// The items of a list that is joined with commas or semicolons.
    pub fn words(&self, key: &str) -> Vec<String> {
        self.text(key).split([',', ';', ' ']).filter(|word| !word.is_empty()).map(String::from).collect()
    }

    /// The items of an array, each of which may be a property string.
    pub fn items(&self, key: &str) -> Vec<String> {
        match self.0.get(key) {
            Some(Json::Array(items)) => items.iter().map(as_sent).collect(),
            _ => Vec::from_iter(self.get(key)),
        }
    }

    pub fn rows(&self, key: &str) -> Vec<Self> {
        let items = self.0.get(key).and_then(Json::as_array).into_iter().flatten();
        items.filter_map(Json::as_object).cloned().map(Self).collect()
    }

    pub fn set(&mut self, key: &str, value: impl Into<Json>) {
        self.0.insert(key.to_owned(), value.into());
    }
}
