//! What a schema says about one key, for `explain`.

use super::{Problem, did_you_mean};
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;

#[derive(Serialize)]
pub struct Outline {
    pub key: String,
    /// As in `a list of text`.
    pub takes: String,
    pub required: bool,
    pub description: String,
    /// The keys directly below it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<Outline>,
}

/// Schemas that all apply at one place. Conditions give more than one.
struct Place<'a> {
    root: &'a Value,
    schemas: Vec<&'a Value>,
}

/// `steps` lead down from the root. A list index or the name of a map's entry may be left out, and so may `spec`.
pub fn outline(root: &Value, title: &str, steps: &[&str]) -> Result<Outline, Problem> {
    let mut place = Place::new(root, vec![root]);
    let (mut path, mut required) = (title.to_owned(), false);
    let skips_spec = place.key("spec").is_some() && steps.first().is_none_or(|first| place.key(first).is_none());
    if skips_spec && let Some((_, spec)) = place.key("spec") {
        place = spec;
    }
    for step in steps {
        let entry = place.entry();
        let parent = entry.as_ref().unwrap_or(&place);
        let (name, next) = match parent.key(step) {
            Some((name, next)) => {
                required = parent.requires(name);
                (name, next)
            }
            None => match entry {
                Some(entry) if !path.ends_with(step) && entry.may_be_named(step) => (*step, entry),
                _ => {
                    let names = parent.keys().into_keys().collect::<Vec<_>>();
                    let hint = did_you_mean(step, names.iter().copied()).unwrap_or_else(|| match names[..] {
                        [] => "it has no keys of its own".to_owned(),
                        _ => format!("its keys are {}", names.join(", ")),
                    });
                    return Err(Problem::new(format!("{path} has no key `{step}`")).hint(hint));
                }
            },
        };
        path = format!("{path}.{name}");
        place = next;
    }
    let entry = place.entry();
    let parent = entry.as_ref().unwrap_or(&place);
    let below = parent.keys().into_iter().map(|(key, inner)| inner.describe(key.to_owned(), parent.requires(key)));
    Ok(Outline { keys: below.collect(), ..place.describe(path, required) })
}

impl<'a> Place<'a> {
    fn new(root: &'a Value, mut schemas: Vec<&'a Value>) -> Self {
        let mut next = 0;
        while let Some(schema) = schemas.get(next).copied() {
            let branches = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
            schemas.extend(branches.map(|branch| branch.get("then").unwrap_or(branch)));
            schemas.extend(schema["$ref"].as_str().and_then(|target| root.pointer(target.strip_prefix('#')?)));
            next += 1;
        }
        Self { root, schemas }
    }

    fn keyword(&self, name: &str) -> Option<&'a Value> {
        self.schemas.iter().find_map(|schema| schema.get(name))
    }

    fn keys(&self) -> IndexMap<&'a str, Self> {
        let mut keys: IndexMap<&str, Vec<&Value>> = IndexMap::new();
        for (key, schema) in self.schemas.iter().filter_map(|schema| schema["properties"].as_object()).flatten() {
            keys.entry(key).or_default().push(schema);
        }
        keys.into_iter().map(|(key, schemas)| (key, Self::new(self.root, schemas))).collect()
    }

    fn key(&self, typed: &str) -> Option<(&'a str, Self)> {
        self.keys().into_iter().find(|(key, _)| key.eq_ignore_ascii_case(typed))
    }

    fn requires(&self, key: &str) -> bool {
        self.schemas[0]["required"].as_array().is_some_and(|keys| keys.iter().any(|required| required == key))
    }

    /// The items of a list, or the entries of a map whose keys are the user's.
    fn entry(&self) -> Option<Self> {
        let inner = self.schemas.iter().flat_map(|schema| [&schema["items"], &schema["additionalProperties"]]);
        let schemas: Vec<_> = inner.filter(|schema| schema.is_object()).collect();
        (!schemas.is_empty()).then(|| Self::new(self.root, schemas))
    }

    /// What is nearly one of the entry's own keys is more likely a misspelling than a name.
    fn may_be_named(&self, step: &str) -> bool {
        step.ends_with(|c: char| c.is_ascii_digit())
            || step.len() <= 3
            || did_you_mean(step, self.keys().into_keys()).is_none()
    }

    fn describe(&self, key: String, required: bool) -> Outline {
        let description = self.keyword("description").and_then(Value::as_str).unwrap_or_default().to_owned();
        Outline { key, takes: self.takes(), required, description, keys: Vec::new() }
    }

    fn takes(&self) -> String {
        if let Some(choices) = self.keyword("enum").and_then(Value::as_array) {
            return format!("one of {}", choices.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", "));
        }
        let types = self.keyword("type").map(|types| types.as_array().map_or(std::slice::from_ref(types), |all| all));
        let types: Vec<_> = types.into_iter().flatten().filter_map(Value::as_str).collect();
        let bound = |name: &str| self.keyword(name).filter(|limit| **limit != u32::MAX);
        let word = |name: &&str| match (*name, self.keyword("format").and_then(Value::as_str)) {
            ("null", _) => None,
            ("string" | "integer", Some(format)) => Some(format.replace('-', " ")),
            ("integer", None) => Some(match (bound("minimum"), bound("maximum")) {
                (Some(least), Some(most)) => format!("whole number, {least} to {most}"),
                (Some(least), None) if least != 0 => format!("whole number, from {least}"),
                _ => "whole number".to_owned(),
            }),
            ("string", None) => Some("text".to_owned()),
            ("boolean", _) => Some("true or false".to_owned()),
            ("object", _) if self.entry().is_some() => Some("map by name".to_owned()),
            ("object", _) => Some("map".to_owned()),
            (other, _) => Some(other.to_owned()),
        };
        if types.contains(&"array") {
            return self.entry().map_or("list".to_owned(), |item| format!("list of {}", item.takes()));
        }
        let mut words: Vec<_> = types.iter().filter_map(word).collect();
        words.dedup();
        if words.is_empty() { "any value".to_owned() } else { words.join(" or ") }
    }
}
