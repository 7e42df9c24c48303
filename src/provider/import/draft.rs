//! A manifest in the making.

use crate::base::clear_secrets;
use crate::manifest::API_VERSION;
use crate::plan::is_within;
use serde::Serialize;
use serde_json::{Value, json};

/// Leaves room for what tells two objects of one name apart.
const LONGEST_SLUG: usize = 48;

/// In an item of a list in a draft: lines that are written above it as comments.
pub const COMMENTS: &str = "# comments";

/// Something on a server that the manifests do not describe.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Omission {
    pub subject: String,
    /// The part that is left out, if it is not the whole.
    pub key: Option<String>,
    pub reason: String,
    pub is_unread: bool,
}

pub struct Draft {
    pub kind: &'static str,
    pub name: String,
    /// Its file's folder and name, without the extension. Drafts may share one.
    pub file: (String, String),
    pub adopts: bool,
    /// Keys under `lifecycle.ignore`.
    pub ignored: Vec<&'static str>,
    /// Keys without which it would describe something else.
    pub essential: &'static [&'static str],
    pub spec: Value,
    /// Each with the reason.
    pub unmanaged: Vec<(String, String)>,
    /// For the top of the manifest.
    pub comments: Vec<String>,
}

/// A text as a resource's or a file's name.
pub fn slug(text: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || "._".contains(c) { c.to_ascii_lowercase() } else { '-' };
    let text: String = text.chars().take(LONGEST_SLUG).map(plain).collect();
    let tidy = |label: &str| label.split('-').filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    let labels: Vec<String> = text.split('.').map(|label| tidy(label.trim_start_matches(['_', '-']))).collect();
    let slug = labels.into_iter().filter(|label| !label.is_empty()).collect::<Vec<_>>().join(".");
    if slug.is_empty() { "unnamed".into() } else { slug }
}

/// A size as people write it.
pub fn size(size: impl ToString) -> String {
    size.to_string().replace(' ', "")
}

/// Removes a value, and the maps and lists that held nothing else. An item leaves a gap, so that others keep their index.
fn take(value: &mut Value, path: &[String]) -> Option<Value> {
    let (step, rest) = path.split_first()?;
    let Value::Object(map) = value else {
        return Some(value.get_mut(step.parse::<usize>().ok()?)?.take()).filter(|item| !item.is_null());
    };
    if rest.is_empty() {
        return map.shift_remove(step);
    }
    let child = map.get_mut(step)?;
    let taken = take(child, rest)?;
    let is_empty = child.as_array().is_some_and(|items| items.iter().all(Value::is_null));
    if is_empty || child.as_object().is_some_and(|keys| keys.is_empty()) {
        map.shift_remove(step);
    }
    Some(taken)
}

fn close_gaps(value: &mut Value) {
    match value {
        Value::Object(map) => map.values_mut().for_each(close_gaps),
        Value::Array(items) => items.retain(|item| !item.is_null()),
        _ => {}
    }
}

impl Draft {
    pub fn new(kind: &'static str, name: String, folder: &str) -> Self {
        let (file, spec) = ((slug(folder), slug(&name)), json!({}));
        Self {
            kind,
            name,
            file,
            adopts: true,
            ignored: Vec::new(),
            essential: &["name"],
            spec,
            unmanaged: Vec::new(),
            comments: Vec::new(),
        }
    }

    pub fn id(&self) -> String {
        format!("{}/{}", self.kind, self.name)
    }

    /// `key` is a path in the spec, as in `disks.scsi0.size`.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        let mut place = &mut self.spec;
        for step in key.split('.') {
            if !place.is_object() {
                *place = json!({});
            }
            place = &mut place[step];
        }
        *place = value.into();
    }

    /// Notes a part of the object that the manifest is silent on.
    pub fn omit(&mut self, key: impl Into<String>, reason: impl ToString) {
        self.unmanaged.push((key.into(), reason.to_string()));
    }

    /// Keeps free text that may hold a password out of Git.
    pub(super) fn withhold_secrets(&mut self) {
        let mut paths = Vec::new();
        if self.spec["description"].as_str().is_some_and(clear_secrets::may_be_in_notes) {
            paths.push(vec!["description".to_owned()]);
        }
        for (key, value) in self.spec["options"].as_object().into_iter().flatten() {
            if value.as_str().is_some_and(clear_secrets::may_be_in_notes) {
                paths.push(vec!["options".to_owned(), key.clone()]);
            }
        }
        for path in paths {
            self.retract(&path, "it may hold a password");
        }
    }

    /// Takes out what stands at a path in the spec. Says whether anything worth keeping is left.
    pub fn retract(&mut self, path: &[String], reason: &str) -> bool {
        let has_essentials = |spec: &Value| self.essential.iter().filter(|key| spec.get(**key).is_some()).count();
        let before = has_essentials(&self.spec);
        let Some(taken) = take(&mut self.spec, path) else { return !path.is_empty() };
        let is_whole = has_essentials(&self.spec) == before;
        let key = match (taken["name"].as_str(), taken["type"].as_str()) {
            (Some(name), Some(rtype)) => format!("{name}/{rtype}"),
            _ => path.join("."),
        };
        // A device that goes for the lack of a setting goes for that setting's reason.
        let reason = self.take_reason(&key).unwrap_or_else(|| reason.to_owned());
        self.omit(key, reason);
        is_whole
    }

    fn take_reason(&mut self, parent: &str) -> Option<String> {
        let is_setting = |(key, _): &mut (String, String)| key != parent && is_within(key, parent);
        self.unmanaged.extract_if(.., is_setting).map(|(_, reason)| reason).last()
    }

    pub fn close_gaps(&mut self) {
        close_gaps(&mut self.spec);
    }

    pub fn manifest(&self) -> Value {
        let mut spec = self.spec.clone();
        if self.adopts {
            spec["lifecycle"] = json!({"adopt": true});
        }
        if !self.ignored.is_empty() {
            spec["lifecycle"]["ignore"] = json!(self.ignored);
        }
        json!({"apiVersion": API_VERSION, "kind": self.kind, "metadata": {"name": self.name}, "spec": spec})
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::document::Scalar;
    use crate::base::fuzz;
    use crate::base::value::Name;

    #[test]
    fn fuzzed_text_gives_a_name_that_is_no_path() {
        fuzz::property(1000, |rng| {
            let slug = slug(&fuzz::string_of(rng, "a|b|A|.|/|_| |*|é|-", 70));
            assert_eq!(Name::parse(&slug).map(|name| name.to_string()), Ok(slug.clone()));
            assert!(slug.starts_with(char::is_alphanumeric) && !slug.contains('/'), "{slug}");
        });
    }
}
