//! The tables in `cases/`. `docs/dev/testing.md` says how to write one.

use crate::support::action::{Action, files, read};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value, json};

/// Keys that do not depend on each other, and a project in which to try them.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub name: String,
    /// The `Kind/name` that has the keys.
    pub of: String,
    #[serde(default)]
    pub needs: Vec<Need>,
    #[serde(default)]
    pub prepare: Vec<Action>,
    /// Specs by `Kind/name`.
    #[serde(default)]
    pub declare: Map<String, Value>,
    /// The keys are there from the start, since they are required or count only then.
    #[serde(default)]
    pub born: bool,
    /// For keys that steer trueup: what to do after each step so that their effect shows, and how to come back.
    #[serde(default)]
    pub probe: Vec<Stage>,
    #[serde(default)]
    pub undo: Vec<Stage>,
    pub keys: IndexMap<String, Row>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Need {
    Libvirt,
    Powerdns,
    Standalone,
    Ssh,
    /// Another server of each type: `pve-b`, `dns-b` and `kvm-b`.
    Second,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stage {
    #[serde(default, rename = "do")]
    pub actions: Vec<Action>,
    /// Values by `Kind/name` and path, for this stage only. Null leaves a manifest out.
    #[serde(default)]
    pub set: IndexMap<String, Option<Map<String, Value>>>,
    /// Instead of `apply --yes`.
    pub run: Option<Vec<String>>,
}

/// Two values, each with the pattern by which the witness knows it. Without one, it is known by the other's absence.
#[derive(Clone, Deserialize)]
pub struct Row(pub Value, pub Option<String>, pub Value, pub Option<String>, #[serde(default)] pub Exceptions);

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exceptions {
    /// The pattern when the key is unset, or the number of the value that it then equals.
    default: Option<Value>,
    set: Option<Outcome>,
    change: Option<Outcome>,
    unset: Option<Outcome>,
    revert: Option<Outcome>,
    /// For each step that has no outcome of its own.
    always: Option<Outcome>,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Applied,
    /// It takes effect once what it leaves behind is listed under `destroy`.
    Orphans,
    /// It is accepted and the object stays as it is, as the key's description says.
    Kept,
    /// Exit code 1, with this text.
    Held(String),
    /// Exit code 2, with this text.
    Refused(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Unset,
    First,
    Second,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Set,
    Change,
    Unset,
    Revert,
}

impl Step {
    pub fn target(self) -> State {
        match self {
            Self::Set | Self::Revert => State::First,
            Self::Change => State::Second,
            Self::Unset => State::Unset,
        }
    }
}

impl Row {
    pub fn value(&self, state: State) -> Option<&Value> {
        match state {
            State::Unset => None,
            State::First => Some(&self.0),
            State::Second => Some(&self.2),
        }
    }

    pub fn sign(&self, state: State) -> Option<&str> {
        match (state, &self.4.default) {
            (State::First, _) => self.1.as_deref(),
            (State::Second, _) => self.3.as_deref(),
            (State::Unset, Some(number)) if number == 1 => self.1.as_deref(),
            (State::Unset, Some(number)) if number == 2 => self.3.as_deref(),
            (State::Unset, default) => default.as_ref().and_then(Value::as_str),
        }
    }

    pub fn outcome(&self, step: Step) -> &Outcome {
        let own = match step {
            Step::Set => &self.4.set,
            Step::Change => &self.4.change,
            Step::Unset => &self.4.unset,
            Step::Revert => &self.4.revert,
        };
        own.as_ref().or(self.4.always.as_ref()).unwrap_or(&Outcome::Applied)
    }
}

/// A path from the top of a manifest. Those in the tables start in `spec`, unless they start with `/`.
pub fn full_path(path: &str) -> String {
    path.strip_prefix('/').map_or_else(|| format!("spec.{path}"), str::to_owned)
}

/// Puts values in place of `$name`: as they are where that is a whole text, and otherwise as text.
pub fn fill(tree: &Value, variables: &Map<String, Value>) -> Value {
    let mut text = tree.to_string();
    for (name, value) in variables {
        let json = value.to_string();
        text = text.replace(&format!("\"${name}\""), &json).replace(&format!("${name}"), json.trim_matches('"'));
    }
    serde_json::from_str(&text).unwrap()
}

/// Every case, with the variables of its lab still in it.
pub fn cases() -> Vec<Value> {
    let shared: Map<String, Value> = read("tests/it/keys/shared.yaml");
    let mut cases = Vec::new();
    for mut case in files("tests/it/keys/cases").into_iter().flat_map(read::<Vec<Value>>) {
        let Some(Value::Array(names)) = case.as_object_mut().unwrap().remove("shared") else {
            cases.push(case);
            continue;
        };
        let mut variables = case.as_object_mut().unwrap().remove("with").unwrap_or(json!({}));
        variables["it"] = case["of"].clone();
        variables["own"] = case["of"].as_str().unwrap().split_once('/').unwrap().1.into();
        for name in names.iter().map(|name| name.as_str().unwrap()) {
            let mut instance = case.clone();
            instance["name"] = variables["at"].as_str().map_or(name.to_owned(), |at| format!("{name} at {at}")).into();
            for (key, value) in fill(&shared[name], variables.as_object().unwrap()).as_object().unwrap() {
                match (&mut instance[key], value.clone()) {
                    (Value::Object(own), Value::Object(more)) => own.extend(more),
                    (Value::Array(own), Value::Array(more)) => own.extend(more),
                    (own, value) => *own = value,
                }
            }
            cases.push(instance);
        }
    }
    cases
}

impl Case {
    pub fn parse(case: &Value) -> Self {
        serde_json::from_value(case.clone()).unwrap_or_else(|error| panic!("{} {}: {error}", case["of"], case["name"]))
    }

    pub fn kind(&self) -> &str {
        self.of.split('/').next().unwrap()
    }
}
