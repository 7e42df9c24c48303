//! The key `rules`, and the order in which rules and options change.

use super::super::super::section::{Action, Declaration, Declared, Edit, Form, Key, Stored, Subject};
use super::editing::{ListEdit, moves};
use super::rule::{Owner, Rule, RuleInGroup, WrittenRule};
use super::usage;
use crate::base::document::Problem;
use crate::manifest::Resolver;
use crate::plan::{Field, Obstacle, Value};
use serde_json::Value as Json;

/// In [`Stored::lists`].
pub const LIST: &str = "rules";
/// The whole list is read before each call that changes it.
const MAX_RULES: usize = 500;

pub struct Rules(pub Owner);

pub fn declared_rules(declared: &Declared) -> Option<&[Rule]> {
    declared.extras.get::<Vec<Rule>>().map(Vec::as_slice)
}

pub fn stored_rules(stored: &Stored) -> Vec<Rule> {
    stored.list(LIST).iter().map(Rule::of).collect()
}

/// A line for each, so that a plan shows a diff.
fn value(rules: &[Rule]) -> Value {
    Value::Text(rules.iter().map(|rule| rule.line() + "\n").collect())
}

impl Key for Rules {
    fn form(&self) -> Form {
        let about =
            "All its rules, in order. Until this key is there, rules are left alone; taking it out deletes them.";
        if self.0 == Owner::SecurityGroup {
            Form::of::<Vec<RuleInGroup>>("rules", about)
        } else {
            Form::of::<Vec<WrittenRule>>("rules", about)
        }
    }

    fn declare(&self, written: &Json, resolver: &mut Resolver, declaration: &mut Declaration) {
        let Some(written) = declaration.parse::<Vec<WrittenRule>>("rules", written, resolver) else { return };
        if written.len() > MAX_RULES {
            let problem = Problem::new(format!("one list takes at most {MAX_RULES} rules"));
            return resolver.error(&declaration.pointer("rules"), problem.hint("use IP sets and security groups"));
        }
        let mut rules = Vec::new();
        for (index, rule) in written.iter().enumerate() {
            rules.push(rule.resolve(self.0, &declaration.pointer(&format!("rules/{index}")), resolver, declaration));
        }
        let is_derived = written.iter().any(WrittenRule::has_selector);
        declaration.add_field(Field { is_derived, ..Field::new("rules", value(&rules)) });
        declaration.declared.extras.put(rules);
    }

    fn read(&self, _: &str, subject: &Subject) -> Option<Value> {
        Some(value(&stored_rules(subject.stored)))
    }

    fn default(&self, _: &str) -> Option<Value> {
        Some(value(&[]))
    }

    fn write(&self, _: &[&str], subject: &Subject, edit: &mut Edit) -> Result<(), Obstacle> {
        let (old, new) = (stored_rules(subject.stored), declared_rules(subject.declared).unwrap_or_default());
        if let Some(around) = &subject.surroundings {
            usage::check_references(around, self.0, new)?;
        }
        let mut path = edit.path.clone();
        if self.0 != Owner::SecurityGroup {
            path.push("rules".into());
        }
        let (opening, closing) = moves(&old, new);
        let opening = ListEdit { path: path.clone(), start: old, moves: opening };
        let closing = ListEdit { path, start: opening.end(), moves: closing };
        edit.before.push(Action::Procedure(Box::new(opening)));
        edit.after.push(Action::Procedure(Box::new(closing)));
        Ok(())
    }

    fn describe(&self, stored: &Stored) -> Option<Json> {
        let rules = stored_rules(stored);
        (!rules.is_empty()).then(|| rules.iter().map(Rule::written).collect())
    }
}

/// Puts the request for a firewall's options among the changes to its rules. A firewall is turned on only when its
/// rules are whole, and turned off before they are touched.
pub fn place_options(edit: &mut Edit, stored: &Stored) {
    let is_turned_off = edit.new_value("enable") == Some("0");
    let Some(call) = edit.put([&edit.path[..], &["options".to_owned()]].concat(), true) else { return };
    (edit.set, edit.unset) = Default::default();
    if !stored.row.flag("enable") {
        edit.after.push(call.into());
    } else if is_turned_off {
        edit.before.insert(0, call.into());
    } else {
        edit.before.push(call.into());
    }
}
