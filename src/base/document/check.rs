//! Checks a document against the schema of a type, in words that a person can act on.

use super::node::steps;
use super::shape::Shape;
use super::tidy::Tidier;
use super::{Data, Diagnostic, MAX_FAULTS, Node, Problem, Sources, did_you_mean, schema_for};
use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind as Kind;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::marker::PhantomData;

/// The validator makes all its errors before it gives out one, so a larger document is asked only for its first.
const MAX_VALUES_EXPLAINED: usize = 200_000;

pub struct Checker<T> {
    schema: Value,
    shape: Shape,
    validator: jsonschema::Validator,
    target: PhantomData<fn() -> T>,
}

pub struct Checked<T> {
    pub value: T,
    /// False when faulty parts were left out so that the rest could still be examined.
    pub whole: bool,
}

impl<T: JsonSchema + DeserializeOwned> Checker<T> {
    pub fn new() -> Self {
        let schema = schema_for::<T>();
        let validator = jsonschema::draft7::new(&schema).expect("generated schemas are valid");
        Self { shape: Shape::of(&schema), schema, validator, target: PhantomData }
    }

    /// Reports every fault. Faulty parts are cut from `node`, so that later checks can find their faults in the same run.
    pub fn check(&self, node: &mut Node, sources: &Sources, diagnostics: &mut Vec<Diagnostic>) -> Option<Checked<T>> {
        let mut tidier = Tidier::new(sources);
        tidier.tidy(node, &self.shape);
        let mut faults = tidier.faults;
        diagnostics.append(&mut tidier.warnings);
        let mut json = node.to_json();
        if faults.len() <= MAX_FAULTS && !self.validator.is_valid(&json) {
            if node.weight().values > MAX_VALUES_EXPLAINED {
                faults.extend(self.validator.validate(&json).err().iter().flat_map(|error| self.explain(error, node)));
                if faults.is_empty() {
                    let problem =
                        Problem::new("a key in this document is misspelt").hint("`trueup explain` lists the keys");
                    diagnostics.push(Diagnostic::error(node.span, problem));
                }
                diagnostics.extend(faults.into_iter().map(|(_, fault)| fault));
                return None;
            }
            let explained: std::collections::HashSet<_> = faults.iter().map(|(path, _)| path.clone()).collect();
            let found = self.validator.iter_errors(&json).flat_map(|error| self.explain(&error, node));
            faults.extend(found.filter(|(path, _)| !explained.contains(path)).take(MAX_FAULTS + 1));
        }
        if faults.len() > MAX_FAULTS {
            diagnostics.extend(faults.into_iter().map(|(_, fault)| fault));
            return None;
        }
        let whole = faults.is_empty();
        if !whole {
            let (paths, found): (Vec<_>, Vec<_>) = faults.into_iter().unzip();
            diagnostics.extend(found);
            cut(node, paths);
            json = node.to_json();
            // Cutting a value may leave its map without a required key; that map goes too.
            while let Some(paths) = self.incomplete_maps(&json) {
                cut(node, paths);
                json = node.to_json();
            }
        }
        match serde_path_to_error::deserialize(json) {
            Ok(value) => Some(Checked { value, whole }),
            Err(error) => {
                if whole {
                    let pointer = format!("/{}", error.path().to_string().replace(['.', '['], "/").replace(']', ""));
                    diagnostics.push(Diagnostic::error(node.locate(&pointer), Problem::new(error.inner().to_string())));
                }
                None
            }
        }
    }

    fn incomplete_maps(&self, json: &Value) -> Option<Vec<Vec<String>>> {
        let paths = self
            .validator
            .iter_errors(json)
            .map(|error| steps(error.instance_path().as_str()).map(String::from).collect());
        Some(paths.filter(|path: &Vec<String>| !path.is_empty()).collect::<Vec<_>>()).filter(|paths| !paths.is_empty())
    }

    /// Never quotes a text value, since it may be a credential under the wrong key.
    fn explain(&self, error: &ValidationError, root: &Node) -> Vec<(Vec<String>, Diagnostic)> {
        let pointer = error.instance_path().as_str();
        let path: Vec<String> = steps(pointer).map(String::from).collect();
        let Some(node) = root.find(pointer) else { return Vec::new() };
        let rule = error.schema_path().as_str();
        let schema = self.schema.pointer(&rule[..rule.rfind('/').unwrap_or(0)]).unwrap_or(&Value::Null);
        let name = path.iter().rev().find(|step| step.parse::<usize>().is_err());
        let name = name.map_or("the document".to_owned(), |name| format!("`{name}`"));
        let known = || schema["properties"].as_object().into_iter().flat_map(|keys| keys.keys().map(String::as_str));
        let at_key = |key: &str, problem| {
            let span = node.entry(key).map_or(node.span, |entry| entry.key_span);
            ([path.as_slice(), &[key.to_owned()]].concat(), Diagnostic::error(span, problem))
        };
        let problem = match error.kind() {
            Kind::AdditionalProperties { unexpected } => {
                let unknown = |key: &String| {
                    let all = || format!("the keys here are {}", known().collect::<Vec<_>>().join(", "));
                    let hint = did_you_mean(key, known()).unwrap_or_else(all);
                    let is_bare = node.get(key).is_some_and(|value| matches!(value.data, Data::Null));
                    if is_bare && wanted(&schema["type"]).contains("text") && !key.contains(':') {
                        let problem =
                            Problem::new("YAML reads this as a map").hint("quote a value that starts with `{`");
                        return at_key(key, problem);
                    }
                    if is_bare && node.get("password").is_some() {
                        let problem = Problem::new("this key has no value, and may be the rest of the password");
                        return at_key(key, problem.hint("quote a value that holds a comma"));
                    }
                    // `password:hunter2` without the space is one key.
                    match key.split_once([':', '=', ' ']) {
                        Some((start, _)) => at_key(
                            key,
                            Problem::new(format!("`{start}` is not followed by `: `"))
                                .hint("write `key: value`, and quote a value that holds a comma"),
                        ),
                        None => at_key(key, Problem::new(format!("unknown key `{key}`")).hint(hint)),
                    }
                };
                return unexpected.iter().take(MAX_FAULTS + 1).map(unknown).collect();
            }
            Kind::PropertyNames { error } => {
                let key = error.instance().as_str().unwrap_or_default();
                let rule = schema.get("propertyNames").unwrap_or(schema);
                let problem = Problem::new(format!("`{key}` is not a valid key in {name}"));
                return vec![at_key(key, described(problem, &rule["patternErrorMessage"]))];
            }
            Kind::Required { property } => {
                let key = property.as_str().unwrap_or_default();
                let mut unknown = node.entries().iter().filter(|entry| schema["properties"].get(&entry.key).is_none());
                if unknown.any(|entry| super::closest(&entry.key, known()) == Some(key)) {
                    return Vec::new();
                }
                let about = schema["properties"][key]["description"].as_str().unwrap_or_default();
                Problem::new(format!("{name} lacks the key `{key}`")).hint(format!("add `{key}`. {about}"))
            }
            Kind::Enum { options } => not_a_choice(&name, node, options),
            // Such a value fails both rules, and two faults that read alike are reported as one.
            Kind::Type { .. } if schema["enum"].is_array() => not_a_choice(&name, node, &schema["enum"]),
            Kind::Type { .. } => {
                let problem = Problem::new(format!("{name} must be {}, not {}", wanted(&schema["type"]), found(node)));
                described(problem, &schema["description"])
            }
            Kind::Pattern { .. } => {
                let about = schema.get("patternErrorMessage").unwrap_or(&schema["description"]);
                described(Problem::new(format!("{name} is not in the right form")), about)
            }
            other => {
                let rule = match other {
                    Kind::Minimum { limit } => format!("must be at least {limit}"),
                    Kind::Maximum { limit } => format!("must be at most {limit}"),
                    Kind::MaxLength { limit } => format!("may have at most {limit} characters"),
                    Kind::MinLength { .. } | Kind::MinItems { .. } | Kind::MinProperties { .. } => {
                        "is empty".to_owned()
                    }
                    Kind::MaxProperties { .. } => format!("takes only one of {}", list(known())),
                    _ => format!("is not valid: {}", error.masked()),
                };
                described(Problem::new(format!("{name} {rule}")), &schema["description"])
            }
        };
        vec![(path, Diagnostic::error(node.span, problem))]
    }
}

fn not_a_choice(name: &str, node: &Node, options: &Value) -> Problem {
    let choices = || options.as_array().into_iter().flatten().filter_map(Value::as_str);
    let guess = node.as_str().and_then(|typed| did_you_mean(typed, choices()));
    Problem::new(format!("{name} does not take this value"))
        .hint(guess.unwrap_or_else(|| format!("use one of {}", list(choices()))))
}

/// Removes from the back, so that list indices stay true.
fn cut(node: &mut Node, mut paths: Vec<Vec<String>>) {
    paths.sort_by_cached_key(|path| path.iter().map(|step| (step.len(), step.clone())).collect::<Vec<_>>());
    paths.dedup();
    for path in paths.iter().rev() {
        node.take(path);
    }
}

fn described(problem: Problem, description: &Value) -> Problem {
    Problem { hint: description.as_str().map(str::to_owned), ..problem }
}

fn list<'a>(words: impl Iterator<Item = &'a str>) -> String {
    words.map(|word| format!("`{word}`")).collect::<Vec<_>>().join(", ")
}

fn wanted(types: &Value) -> String {
    let word = |name: &Value| match name.as_str() {
        Some("string") => "text",
        Some("integer") => "a whole number",
        Some("number") => "a number",
        Some("boolean") => "true or false",
        Some("array") => "a list",
        _ => "a map",
    };
    types
        .as_array()
        .map_or_else(|| word(types).to_owned(), |names| names.iter().map(word).collect::<Vec<_>>().join(" or "))
}

fn found(node: &Node) -> &'static str {
    match &node.data {
        Data::Null => "empty",
        Data::Bool(_) => "true or false",
        Data::Number(number) if number.is_f64() => "a fraction",
        Data::Number(_) => "a number",
        Data::Text(_) => "text",
        Data::List(_) => "a list",
        Data::Map(_) => "a map",
    }
}
