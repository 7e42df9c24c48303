//! A key that holds a secret. Proxmox never gives one back, so only the mark tells what was applied.

use super::{Action, Declaration, Edit, Form, Key, Stored, Subject};
use crate::base::document::Problem;
use crate::manifest::{Password, Resolver};
use crate::plan::{Field, Obstacle, Value};
use serde_json::Value as Json;

pub struct SecretSetting {
    pub name: &'static str,
    pub parameter: &'static str,
    pub about: &'static str,
    pub upkeep: Upkeep,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Upkeep {
    /// It is sent again when it changes, and removed when it leaves the manifest.
    Replaced,
    /// Proxmox takes it only when it creates the object.
    AtCreation,
    /// Data is encrypted with it, so it is never replaced or removed. Proxmox lists whether there is one.
    Permanent,
}

impl Key for SecretSetting {
    fn form(&self) -> Form {
        Form::of::<Password>(self.name, self.about)
    }

    fn declare(&self, written: &Json, resolver: &mut Resolver, declaration: &mut Declaration) {
        let Some(password) = declaration.parse::<Password>(self.name, written, resolver) else { return };
        let Some((secret, value)) = resolver.password(&declaration.pointer(self.name), &password) else { return };
        if self.upkeep == Upkeep::Permanent && secret.expose().trim() == "autogen" {
            let problem = Problem::new("Proxmox would make a key that nobody has a copy of");
            resolver.error(
                &declaration.pointer(self.name),
                problem.hint("make one with `proxmox-backup-client key create`"),
            );
        }
        declaration.declared.parameters.insert(self.name.into(), secret.expose().into());
        declaration.add_field(match self.upkeep {
            Upkeep::AtCreation => Field::new(self.name, Value::Present).initial(),
            Upkeep::Replaced | Upkeep::Permanent => Field::new(self.name, value),
        });
    }

    fn read(&self, _: &str, subject: &Subject) -> Option<Value> {
        let is_declared = subject.declared.has(self.name);
        let is_set = match self.upkeep {
            Upkeep::Replaced => is_declared || subject.mark.is_some_and(|mark| mark.keys.contains_key(self.name)),
            Upkeep::AtCreation => is_declared,
            Upkeep::Permanent => is_declared && subject.stored.row.get(self.parameter).is_some(),
        };
        is_set.then_some(Value::Present)
    }

    fn refusal(&self, _: &str, subject: &Subject) -> Option<Problem> {
        let stored = subject.stored.row.get(self.parameter).filter(|_| self.upkeep == Upkeep::Permanent)?;
        // Proxmox lists a key by its fingerprint, which the key's own file has too. So this is the same key, and trueup
        // was cut off before it could note that.
        let is_same = |key: &String| stored.contains(':') && key.contains(&stored);
        if subject.declared.parameters.get(self.name).is_some_and(is_same) {
            return None;
        }
        let problem = Problem::new(format!(
            "another `{}` would make what was encrypted with the present one unreadable",
            self.name
        ));
        Some(problem.hint("put it back or take it out of the manifest; for a new key, declare a new storage"))
    }

    fn write(&self, _: &[&str], subject: &Subject, edit: &mut Edit) -> Result<(), Obstacle> {
        match subject.declared.parameters.get(self.name) {
            Some(secret) => edit.set_secret(self.parameter, secret),
            None => edit.unset(self.parameter, ""),
        }
        if self.upkeep != Upkeep::AtCreation {
            let applied = subject.declared.values.get(self.name).map(Value::fingerprint);
            edit.then(Action::Record { field: self.name.into(), applied });
        }
        Ok(())
    }

    fn describe(&self, _: &Stored) -> Option<Json> {
        None
    }
}
