//! Configuration files that are made of sections. Storages, jobs, HA rules and SDN objects share how they are written.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;
use sha1::{Digest, Sha1};

use super::call::{Call, Reply};
use super::error::{Outcome, ensure};
use super::guest::MODIFIED;
use super::properties::{Properties, among, split_list};
use super::site::Site;

/// The sections of one file, by id.
pub type Sections = BTreeMap<String, Properties>;

/// The keys that one type of section has, each list separated by spaces.
#[derive(Clone, Copy)]
pub struct Keys {
    pub required: &'static str,
    pub optional: &'static str,
    /// Those of both lists that only a create can set.
    pub fixed: &'static str,
}

impl Keys {
    pub fn has(&self, key: &str) -> bool {
        among(key, self.required) || among(key, self.optional)
    }

    pub fn create(&self, mut values: Properties) -> Outcome<Properties> {
        self.check(&values)?;
        for key in self.required.split_whitespace() {
            ensure!(values.has(key), "missing value for required option '{key}'");
        }
        settle(&mut values);
        Ok(values)
    }

    /// Merges `values` into the section, and removes the keys that the call's `delete` names.
    pub fn update(&self, section: &mut Properties, values: Properties, call: &Call) -> Outcome {
        for key in values.keys() {
            ensure!(!among(key, self.fixed), "can't change value of fixed parameter '{key}'");
        }
        self.check(&values)?;
        for key in split_list(call.params.text("delete")) {
            ensure!(self.has(key), "no such option '{key}'");
            ensure!(!among(key, self.required), "unable to delete required option '{key}'");
            ensure!(!among(key, self.fixed), "unable to delete fixed option '{key}'");
            ensure!(!values.has(key), "cannot set and delete property '{key}' at the same time!");
            section.remove(key);
        }
        section.0.extend(values.0);
        settle(section);
        Ok(())
    }

    fn check(&self, values: &Properties) -> Outcome {
        for key in values.keys() {
            ensure!(self.has(key), "unexpected property '{key}'");
        }
        check_lines(values)
    }
}

pub fn check_lines(values: &Properties) -> Outcome {
    ensure!(!values.iter().any(|(_, value)| value.contains(['\n', '\r'])), "property contains a line feed");
    Ok(())
}

/// Leaves what the next reader of the file finds.
pub fn settle(section: &mut Properties) {
    for value in section.0.values_mut() {
        *value = value.trim().to_owned();
    }
    section.0.retain(|key, value| !value.is_empty() && (value != "0" || !among(key, "comment disable")));
}

/// The parameters of the call that are settings. `others` are those that name the section or steer the call.
pub fn sent_values(call: &Call, others: &str) -> Properties {
    call.params.filtered(|key| !among(key, "delete digest") && !among(key, others))
}

/// Proxmox keeps such a list as a set.
pub fn sort_list(section: &mut Properties, key: &str) {
    if let Some(list) = section.get(key) {
        let items = Vec::from_iter(split_list(list).collect::<BTreeSet<_>>()).join(",");
        section.set(key, items);
    }
}

/// Proxmox prints some sets in a new order on each read. Backwards is an order that no client is likely to expect.
pub fn unordered(list: &str) -> String {
    list.rsplit(',').collect::<Vec<_>>().join(",")
}

pub fn digest(content: &impl Serialize) -> String {
    hex::encode(Sha1::digest(serde_json::to_vec(content).unwrap_or_default()))
}

pub fn check_digest(call: &Call, content: &impl Serialize) -> Outcome {
    let sent = call.params.text("digest");
    ensure!(sent.is_empty() || sent == digest(content), "{MODIFIED}");
    Ok(())
}

/// The values as a JSON object, in which those of the `numeric` keys are numbers.
pub fn typed(values: &Properties, numeric: &str) -> Value {
    let convert = |key: &str, value: &str| match value.parse::<serde_json::Number>() {
        Ok(number) if among(key, numeric) => Value::Number(number),
        _ => Value::from(value),
    };
    values.iter().map(|(key, value)| (key, convert(key, value))).collect()
}

/// Runs `edit` as under the lock of a file, which turns every refusal into a plain failure that starts with `context`.
pub fn write(site: &mut Site, context: &str, edit: impl FnOnce(&mut Site) -> Outcome) -> Outcome<Reply> {
    site.require_quorum()?;
    edit(site).map_err(|error| error.flattened().prefixed(context))?;
    Ok(Reply::nothing())
}
