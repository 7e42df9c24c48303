//! A key that stands for one parameter of Proxmox.

use super::{Declaration, Edit, Form, Key, Parameter, Stored, Subject};
use crate::base::document::Problem;
use crate::manifest::Resolver;
use crate::plan::{Hold, Obstacle, Value};
use serde_json::{Value as Json, json};
use std::marker::PhantomData;

pub struct Setting<T> {
    name: &'static str,
    parameter: &'static str,
    about: &'static str,
    default: Option<&'static str>,
    is_required: bool,
    is_fixed: bool,
    /// It is left as it is when it leaves the manifest.
    stays: bool,
    of_type: PhantomData<fn() -> T>,
}

impl<T> Setting<T> {
    pub const fn new(name: &'static str, parameter: &'static str, about: &'static str) -> Self {
        Self {
            name,
            parameter,
            about,
            default: None,
            is_required: false,
            is_fixed: false,
            stays: false,
            of_type: PhantomData,
        }
    }

    /// What Proxmox takes the parameter to be when it does not list it, in its own spelling.
    pub const fn unset_means(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    pub const fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    /// Proxmox takes it only when it creates the object.
    pub const fn fixed(self) -> Self {
        Self { is_fixed: true, stays: true, ..self }
    }

    pub const fn stays(self) -> Self {
        Self { stays: true, ..self }
    }
}

/// The key `description`, whose text Proxmox has under this parameter.
pub const fn description<T>(parameter: &'static str) -> Setting<T> {
    Setting::new("description", parameter, "The comment that Proxmox shows.").unset_means("")
}

impl<T: Parameter> Setting<T> {
    fn value_in(&self, stored: &Stored) -> Option<Value> {
        let text = stored.row.get(self.parameter).or(self.default.map(String::from))?;
        Some(T::receive(&text).map_or(Value::Text(text), |typed| typed.value()))
    }

    fn is_as_declared(&self, subject: &Subject) -> bool {
        self.value_in(subject.stored).as_ref() == subject.declared.values.get(self.name)
    }
}

impl<T: Parameter> Key for Setting<T> {
    fn form(&self) -> Form {
        Form::of::<T>(self.name, self.about).required(self.is_required)
    }

    fn declare(&self, written: &Json, resolver: &mut Resolver, declaration: &mut Declaration) {
        let Some(typed) = declaration.parse::<T>(self.name, written, resolver) else { return };
        let pointer = declaration.pointer(self.name);
        typed.check(resolver, &pointer);
        let parameter = typed.send();
        if parameter.is_empty() && self.default.is_none() {
            let problem = Problem::new(format!("`{}` is empty", self.name));
            return resolver.missing(&pointer, problem.hint(self.about));
        }
        declaration.add(self.name, typed.value());
        declaration.declared.parameters.insert(self.name.into(), parameter);
    }

    fn read(&self, _: &str, subject: &Subject) -> Option<Value> {
        let declared = subject.declared.values.get(self.name);
        if self.stays && declared.is_none() {
            return None;
        }
        // The sign of a hold is written into the description, and must not read as drift.
        if self.name == "description" && Hold::is_in(&subject.stored.row.text(self.parameter)) {
            return declared.cloned();
        }
        self.value_in(subject.stored)
    }

    fn default(&self, _: &str) -> Option<Value> {
        self.value_in(&Stored::default())
    }

    fn refusal(&self, _: &str, subject: &Subject) -> Option<Problem> {
        if !self.is_fixed || self.is_as_declared(subject) {
            return None;
        }
        let problem = Problem::new(format!("Proxmox cannot change `{}` of something that exists", self.name));
        Some(problem.hint("put it back, or declare a new one under another name"))
    }

    fn write(&self, _: &[&str], subject: &Subject, edit: &mut Edit) -> Result<(), Obstacle> {
        match subject.declared.parameters.get(self.name).filter(|parameter| !parameter.is_empty()) {
            // A change that is staged already needs only to be applied.
            Some(_) if !subject.is_new && self.is_as_declared(subject) => {}
            Some(parameter) => edit.set(self.parameter, parameter),
            None if subject.stored.row.get(self.parameter).is_some() => {
                edit.unset(self.parameter, self.default.unwrap_or_default());
            }
            None => {}
        }
        Ok(())
    }

    fn describe(&self, stored: &Stored) -> Option<Json> {
        let text = stored.row.get(self.parameter)?;
        if self.value_in(stored) == Key::default(self, self.name) {
            return None;
        }
        // What the type does not take is refused when the draft is checked, with the reason.
        Some(T::receive(&text).map_or(json!(text), |typed| json!(typed)))
    }
}

/// A key that goes into the object's id, as a user's realm does, and so is no field.
pub struct IdPart(pub fn() -> Form);

impl Key for IdPart {
    fn form(&self) -> Form {
        self.0()
    }

    fn declare(&self, _: &Json, _: &mut Resolver, _: &mut Declaration) {}

    fn read(&self, _: &str, _: &Subject) -> Option<Value> {
        None
    }

    fn write(&self, _: &[&str], _: &Subject, _: &mut Edit) -> Result<(), Obstacle> {
        Ok(())
    }

    fn describe(&self, _: &Stored) -> Option<Json> {
        None
    }
}
