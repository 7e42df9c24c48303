//! One key of a spec: how it is written, compared, sent and imported.

use super::{Edit, Extras, Stored, Surroundings};
use crate::base::document::Problem;
use crate::base::mark::Mark;
use crate::manifest::Resolver;
use crate::plan::{Field, Need, Obstacle, Value};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json, json};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Keys of a spec, as a manifest has them.
pub type Written = Map<String, Json>;

/// A key gives one or more fields. The first step of a field's path is the key's name.
pub trait Key: Sync {
    fn form(&self) -> Form;

    /// `written` has passed the key's schema.
    fn declare(&self, written: &Json, resolver: &mut Resolver, declaration: &mut Declaration);

    fn read(&self, field: &str, subject: &Subject) -> Option<Value>;

    /// See [`crate::plan::Kind::default`].
    fn default(&self, _field: &str) -> Option<Value> {
        None
    }

    /// See [`crate::plan::Kind::wanted`].
    fn wanted(&self, _field: &str, _subject: &Subject) -> Option<Value> {
        None
    }

    /// Why this field cannot be changed on an object that exists.
    fn refusal(&self, _field: &str, _subject: &Subject) -> Option<Problem> {
        None
    }

    /// Adds what it takes to bring these of its fields to their declared values. One that is not declared is undone.
    fn write(&self, fields: &[&str], subject: &Subject, edit: &mut Edit) -> Result<(), Obstacle>;

    /// The key as a manifest would have it. `None` if it is unset, or cannot be read back.
    fn describe(&self, stored: &Stored) -> Option<Json>;

    /// For a field that is orphaned rather than undone when it leaves the manifest: what destroying it loses.
    fn loss_of_part(&self, _field: &str) -> Option<String> {
        None
    }
}

/// What a manifest may write under a key.
pub struct Form {
    pub name: &'static str,
    about: &'static str,
    is_required: bool,
    schema: fn(&mut SchemaGenerator) -> Schema,
    normalise: fn(&Json) -> Option<Json>,
}

impl Form {
    pub fn of<T: DeserializeOwned + Serialize + JsonSchema>(name: &'static str, about: &'static str) -> Self {
        Self {
            name,
            about,
            is_required: false,
            schema: |generator| generator.subschema_for::<T>(),
            normalise: |written| T::deserialize(written).ok().map(|typed| json!(typed)),
        }
    }

    pub fn required(self, is_required: bool) -> Self {
        Self { is_required, ..self }
    }
}

/// The keys of one object.
#[derive(Clone, Copy)]
pub struct Keys(pub &'static [&'static dyn Key]);

fn is_field_of(key: &dyn Key, field: &str) -> bool {
    field.split('.').next() == Some(key.form().name)
}

impl Keys {
    pub fn of_field(self, field: &str) -> Option<&'static dyn Key> {
        self.0.iter().copied().find(|key| is_field_of(*key, field))
    }

    pub fn schema(self, generator: &mut SchemaGenerator) -> Schema {
        let mut properties = Map::new();
        let mut required = Vec::new();
        for form in self.0.iter().map(|key| key.form()) {
            let mut schema = (form.schema)(generator);
            schema.insert("description".into(), form.about.into());
            properties.insert(form.name.into(), schema.into());
            if form.is_required {
                required.push(form.name);
            }
        }
        let mut schema = json_schema!({"type": "object", "properties": properties, "additionalProperties": false});
        if !required.is_empty() {
            schema.insert("required".into(), json!(required));
        }
        schema
    }

    /// As `render` prints them, which is without any password.
    pub fn normalise(self, written: &Written) -> Written {
        let normalise = |form: Form| Some((form.name.to_owned(), (form.normalise)(written.get(form.name)?)?));
        self.0.iter().filter_map(|key| normalise(key.form())).collect()
    }

    pub fn declare(self, written: &Written, resolver: &mut Resolver, declaration: &mut Declaration) {
        for key in self.0 {
            if let Some(value) = written.get(key.form().name) {
                key.declare(value, resolver, declaration);
            }
        }
    }

    /// In the order of the table, so a key may go by what those before it have put into `edit`.
    pub fn write(self, fields: &[&str], subject: &Subject, edit: &mut Edit) -> Result<(), Obstacle> {
        for key in self.0 {
            let own: Vec<&str> = fields.iter().copied().filter(|field| is_field_of(*key, field)).collect();
            if !own.is_empty() {
                key.write(&own, subject, edit)?;
            }
        }
        Ok(())
    }

    pub fn describe(self, stored: &Stored) -> Written {
        self.0.iter().filter_map(|key| Some((key.form().name.to_owned(), key.describe(stored)?))).collect()
    }
}

/// What a manifest asks of an object.
#[derive(Default)]
pub struct Declared {
    /// By field.
    pub values: BTreeMap<String, Value>,
    /// By field: the value as it is sent.
    pub parameters: BTreeMap<String, String>,
    /// What keys keep for themselves, such as a list of rules.
    pub extras: Extras,
}

impl Declared {
    pub fn text(&self, field: &str) -> Option<&str> {
        if let Some(Value::Text(text)) = self.values.get(field) { Some(text) } else { None }
    }

    pub fn items(&self, field: &str) -> &[String] {
        if let Some(Value::Set(items)) = self.values.get(field) { items } else { &[] }
    }

    pub fn has(&self, field: &str) -> bool {
        self.values.contains_key(field)
    }
}

/// An object while its manifest is being read.
pub struct Declaration {
    pub provider: Arc<str>,
    /// The pointer to the keys, below the spec.
    base: &'static str,
    pub declared: Declared,
    pub fields: Vec<Field>,
    pub needs: Vec<Need>,
}

impl Declaration {
    pub fn new(provider: Arc<str>, base: &'static str) -> Self {
        Self { provider, base, declared: Declared::default(), fields: Vec::new(), needs: Vec::new() }
    }

    pub fn pointer(&self, below: &str) -> String {
        format!("{}/{below}", self.base)
    }

    /// Reports a value that passed its schema and still does not fit its type.
    pub fn parse<T: DeserializeOwned>(&self, key: &str, written: &Json, resolver: &mut Resolver) -> Option<T> {
        resolver.check(&self.pointer(key), T::deserialize(written).map_err(|error| Problem::new(error.to_string())))
    }

    pub fn add(&mut self, field: impl Into<String>, value: Value) {
        self.add_field(Field::new(field.into(), value));
    }

    pub fn add_field(&mut self, field: Field) {
        self.declared.values.insert(field.key.to_string(), field.value.clone());
        self.fields.push(field);
    }
}

/// An object as it is declared and as it was seen.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub id: &'a str,
    /// Empty for an object that has left the manifests.
    pub declared: &'a Arc<Declared>,
    /// Empty for a new one.
    pub stored: &'a Stored,
    pub is_new: bool,
    pub mark: Option<&'a Mark>,
    /// `None` while a field is merely read.
    pub surroundings: Option<Surroundings<'a>>,
}
