//! Parameter rules, and the checks that hold a request to them.

mod calendar;
pub mod container;
mod datacenter_formats;
pub mod formats;
pub mod vm;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use regex::Regex;
use serde_json::{Value, json};

use super::error::{ApiError, Outcome};
use super::properties::{Lists, Properties, family, parse_boolean};

pub const NEWEST: u8 = 9;
pub const MISSING: &str = "property is missing and it is not optional";
pub const UNKNOWN: &str = "property is not defined in schema and the schema does not allow additional properties";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Kind {
    #[default]
    Text,
    Boolean,
    Integer,
    Number,
    Array,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Text => "string",
            Self::Boolean => "boolean",
            Self::Integer => "integer",
            Self::Number => "number",
            Self::Array => "array",
        }
    }

    fn admits(self, value: &str) -> bool {
        let unsigned = value.strip_prefix(['+', '-']).unwrap_or(value);
        match self {
            Self::Text | Self::Array => true,
            Self::Boolean => matches!(value, "0" | "1"),
            Self::Integer => !unsigned.is_empty() && unsigned.bytes().all(|byte| byte.is_ascii_digit()),
            Self::Number => value.parse::<f64>().is_ok_and(f64::is_finite),
        }
    }
}

/// A whole-value regular expression, compiled on first use.
pub struct Pattern {
    source: &'static str,
    compiled: OnceLock<Option<Regex>>,
}

impl Pattern {
    pub const fn new(source: &'static str) -> Self {
        Self { source, compiled: OnceLock::new() }
    }

    pub fn matches(&self, value: &str) -> bool {
        let compiled = self.compiled.get_or_init(|| Regex::new(&format!("^(?:{})$", self.source)).ok());
        compiled.as_ref().is_some_and(|regex| regex.is_match(value))
    }
}

#[derive(Clone, Default)]
pub struct Rule {
    pub kind: Kind,
    required: bool,
    default_key: bool,
    minimum: Option<i64>,
    maximum: Option<i64>,
    min_length: Option<usize>,
    max_length: Option<usize>,
    choices: Option<Arc<[String]>>,
    pattern: Option<Arc<Pattern>>,
    format: Option<&'static str>,
    properties: Option<Arc<Table>>,
    items: Option<Arc<Rule>>,
    requires: Option<&'static str>,
    alias: Option<&'static str>,
    key_alias: Option<&'static str>,
    slots: u16,
    only_in: Option<u8>,
}

pub fn text() -> Rule {
    Rule::default()
}

pub fn boolean() -> Rule {
    Rule { kind: Kind::Boolean, ..text() }
}

pub fn integer() -> Rule {
    Rule { kind: Kind::Integer, ..text() }
}

pub fn number() -> Rule {
    Rule { kind: Kind::Number, ..text() }
}

/// One of the space-separated words.
pub fn choice(words: &str) -> Rule {
    Rule { choices: Some(words.split_whitespace().map(String::from).collect()), ..text() }
}

pub fn pattern(source: &'static str) -> Rule {
    Rule { pattern: Some(Arc::new(Pattern::new(source))), ..text() }
}

pub fn format(name: &'static str) -> Rule {
    text().format(name)
}

pub fn properties(table: Table) -> Rule {
    Rule { properties: Some(Arc::new(table)), ..text() }
}

pub fn array(item: Rule) -> Rule {
    Rule { kind: Kind::Array, items: Some(Arc::new(item)), ..text() }
}

pub fn alias(target: &'static str) -> Rule {
    Rule { alias: Some(target), ..text() }
}

pub fn vmid() -> Rule {
    integer().range(100, 999_999_999).format("pve-vmid")
}

/// `<family>0` up to the last of `count` slots, as words for [`choice`].
pub fn slot_names(family: &str, count: u16) -> String {
    (0..count).map(|index| format!("{family}{index} ")).collect()
}

impl Rule {
    pub fn required(self) -> Self {
        Self { required: true, ..self }
    }

    /// May be written without `key=`.
    pub fn default_key(self) -> Self {
        Self { default_key: true, ..self }
    }

    pub fn min(self, minimum: i64) -> Self {
        Self { minimum: Some(minimum), ..self }
    }

    pub fn range(self, minimum: i64, maximum: i64) -> Self {
        Self { maximum: Some(maximum), ..self.min(minimum) }
    }

    pub fn min_length(self, length: usize) -> Self {
        Self { min_length: Some(length), ..self }
    }

    pub fn max_length(self, length: usize) -> Self {
        Self { max_length: Some(length), ..self }
    }

    pub fn format(self, name: &'static str) -> Self {
        Self { format: Some(name), ..self }
    }

    pub fn requires(self, key: &'static str) -> Self {
        Self { requires: Some(key), ..self }
    }

    /// The name of this alias is itself the value of `key`.
    pub fn key_alias(self, key: &'static str) -> Self {
        Self { key_alias: Some(key), ..self }
    }

    /// How many keys a name ending in `[n]` stands for.
    pub fn slots(self, slots: u16) -> Self {
        Self { slots, ..self }
    }

    pub fn only_in(self, version: u8) -> Self {
        Self { only_in: Some(version), ..self }
    }

    fn exists_in(&self, version: u8) -> bool {
        self.only_in.is_none_or(|only| only == version)
    }

    fn check(&self, key: &str, value: &str, version: u8) -> Result<(), String> {
        if !self.kind.admits(value) {
            return Err(format!("type check ('{}') failed - got '{value}'", self.kind.name()));
        }
        if let Some(choices) = self.choices.as_ref().filter(|choices| !choices.iter().any(|choice| choice == value)) {
            return Err(format!("value '{value}' does not have a value in the enumeration '{}'", choices.join(", ")));
        }
        let formatted = match (&self.properties, self.format) {
            (Some(table), _) => table.parse(key, value, version).map(drop),
            (None, Some(name)) => formats::check(name, value),
            (None, None) => Ok(()),
        };
        formatted.map_err(|problem| format!("invalid format - {problem}\n"))?;
        if self.pattern.as_ref().is_some_and(|pattern| !pattern.matches(value)) {
            return Err("value does not match the regex pattern".to_owned());
        }
        self.check_bounds(value)
    }

    fn check_bounds(&self, value: &str) -> Result<(), String> {
        if let Some(limit) = self.max_length.filter(|limit| value.chars().count() > *limit) {
            return Err(format!("value may only be {limit} characters long"));
        }
        if let Some(limit) = self.min_length.filter(|limit| value.chars().count() < *limit) {
            return Err(format!("value must be at least {limit} characters long"));
        }
        let amount = || value.parse::<f64>().unwrap_or_default();
        if let Some(limit) = self.maximum.filter(|limit| amount() > *limit as f64) {
            return Err(format!("value must have a maximum value of {limit}"));
        }
        if let Some(limit) = self.minimum.filter(|limit| amount() < *limit as f64) {
            return Err(format!("value must have a minimum value of {limit}"));
        }
        Ok(())
    }

    fn describe(&self, version: u8) -> Value {
        if let Some(alias) = self.alias {
            return json!({"alias": alias, "keyAlias": self.key_alias});
        }
        let table = self.properties.as_ref().map(|table| table.describe(version));
        json!({
            "type": self.kind.name(),
            "optional": (!self.required).then_some(1),
            "default_key": self.default_key.then_some(1),
            "minimum": self.minimum,
            "maximum": self.maximum,
            "minLength": self.min_length,
            "maxLength": self.max_length,
            "enum": self.choices.as_deref(),
            "pattern": self.pattern.as_ref().map(|pattern| pattern.source),
            "format": self.format.map(Value::from).or(table),
            "requires": self.requires,
            "items": self.items.as_ref().map(|item| item.describe(version)),
        })
    }
}

#[derive(Clone, Default)]
pub struct Table(BTreeMap<&'static str, Rule>);

/// Builds a [`Table`]. Space-separated names share their rule.
macro_rules! table {
    ($($names:expr => $rule:expr),* $(,)?) => {
        $crate::sim::proxmox::schema::Table::default()$(.with($names, $rule))*
    };
}
pub(super) use table;

impl Table {
    pub fn with(mut self, names: &'static str, rule: Rule) -> Self {
        self.0.extend(names.split_whitespace().map(|name| (name, rule.clone())));
        self
    }

    pub fn and(mut self, other: &Self) -> Self {
        self.0.extend(other.0.clone());
        self
    }

    pub fn rule(&self, key: &str, version: u8) -> Option<&Rule> {
        let indexed = || {
            let family = family(key);
            let digits = &key[family.len()..];
            let index = digits.parse::<u16>().ok().filter(|index| index.to_string() == digits)?;
            self.0.get(format!("{family}[n]").as_str()).filter(|rule| index < rule.slots)
        };
        self.0.get(key).filter(|rule| rule.slots == 0).or_else(indexed).filter(|rule| rule.exists_in(version))
    }

    /// Checks the parameters of a request, of which those in `lists` were sent as arrays.
    pub fn check_request(&self, values: &Properties, lists: &Lists, version: u8) -> Outcome {
        let mut problems = self.problems(values, "", version);
        for (key, value) in &values.0 {
            let Some(rule) = self.rule(key, version) else { continue };
            let list = lists.get(key);
            if let Some(item_rule) = &rule.items {
                let items = list.map_or(std::slice::from_ref(value), Vec::as_slice);
                for (index, item) in items.iter().enumerate() {
                    let place = format!("{key}[{index}]");
                    if let Err(problem) = item_rule.check(&place, item, version) {
                        problems.insert(place, problem);
                    }
                }
            } else if list.is_some() {
                problems.insert(key.clone(), format!("type check ('{}') failed - got ARRAY", rule.kind.name()));
            }
        }
        if problems.is_empty() { Ok(()) } else { Err(ApiError::Parameters(problems)) }
    }

    /// Parses the property string of `key`, with aliases resolved and booleans as 0 or 1.
    pub fn properties_of(&self, key: &str, value: &str) -> Properties {
        let table = self.rule(key, NEWEST).and_then(|rule| rule.properties.as_ref());
        table.and_then(|table| table.split(value).ok()).unwrap_or_default()
    }

    pub fn describe(&self, version: u8) -> Value {
        let rules = self.0.iter().filter(|(_, rule)| rule.exists_in(version));
        rules.map(|(name, rule)| (*name, rule.describe(version))).collect()
    }

    /// `prefix` is the path of these values within the request.
    fn problems(&self, values: &Properties, prefix: &str, version: u8) -> BTreeMap<String, String> {
        let mut problems = BTreeMap::new();
        for (name, _) in self.0.iter().filter(|(name, rule)| rule.required && !values.has(name)) {
            problems.insert((*name).to_owned(), MISSING.to_owned());
        }
        for (key, value) in values.iter() {
            let problem = match self.rule(key, version) {
                None => Some(UNKNOWN.to_owned()),
                Some(Rule { requires: Some(other), .. }) if !values.has(other) => {
                    let problem = match version {
                        8 => format!("missing property - '{prefix}{key}' requires this property"),
                        _ => format!("missing property required by '{prefix}{key}'"),
                    };
                    problems.insert((*other).to_owned(), problem);
                    None
                }
                Some(rule) => rule.check(key, value, version).err(),
            };
            if let Some(problem) = problem {
                problems.insert(key.to_owned(), problem);
            }
        }
        problems
    }

    fn parse(&self, key: &str, text: &str, version: u8) -> Result<Properties, String> {
        let values = self.split(text)?;
        let problems = self.problems(&values, &format!("{key}."), version);
        let lines: String = problems.iter().map(|(name, problem)| format!("\n{key}.{name}: {problem}")).collect();
        if lines.is_empty() { Ok(values) } else { Err(format!("format error{lines}")) }
    }

    fn split(&self, text: &str) -> Result<Properties, String> {
        let mut values = Properties::default();
        let mut add = |key: &str, value: &str| match values.0.insert(key.to_owned(), value.to_owned()) {
            Some(_) => Err(format!("duplicate key in comma-separated list property: {key}")),
            None => Ok(()),
        };
        for part in text.split(',').filter(|part| !part.trim().is_empty()) {
            let (key, value) = match part.split_once('=') {
                Some(("", _) | (_, "")) => return Err("missing key in comma-separated list property".to_owned()),
                Some(pair) => pair,
                None => match self.0.iter().find(|(_, rule)| rule.default_key) {
                    Some((name, _)) => (*name, part),
                    None => return Err("value without key, but schema does not define a default key".to_owned()),
                },
            };
            let rule = self.0.get(key);
            if let Some(named) = rule.and_then(|rule| rule.key_alias) {
                add(named, key)?;
            }
            let key = rule.and_then(|rule| rule.alias).unwrap_or(key);
            let is_boolean = self.0.get(key).is_some_and(|rule| rule.kind == Kind::Boolean);
            match parse_boolean(value) {
                Some(truth) if is_boolean => add(key, if truth { "1" } else { "0" })?,
                _ => add(key, value)?,
            }
        }
        Ok(values)
    }
}
