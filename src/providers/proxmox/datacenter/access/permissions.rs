//! The key `permissions`: all the roles that a user, a group or a token has, each on a path.

use super::super::super::names::{Identifier, is_identifier};
use super::super::super::privileges::Needs;
use super::super::super::section::{
    Call, Declaration, Declared, Edit, Form, Key, Row, Section, SectionManifest, Stored, Subject,
};
use super::Role;
use crate::base::document::{OneOrMany, Problem, checked_text, did_you_mean, flow};
use crate::manifest::Resolver;
use crate::plan::{Obstacle, Value};
use reqwest::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;

/// In [`Stored::lists`]: the entries of the object and of its tokens.
pub const LIST: &str = "permissions";
const ROOTS: [&str; 7] = ["access", "mapping", "nodes", "pool", "sdn", "storage", "vms"];

checked_text! {
    AclPath, "acl-path", "a path that Proxmox has permissions on", "write it as in `/`, `/vms/201` or `/pool/k8s`",
    |text| {
        let steps: Vec<&str> = text.strip_prefix('/')?.split('/').filter(|step| !step.is_empty()).collect();
        steps.iter().all(|step| is_identifier(step)).then(|| format!("/{}", steps.join("/")))
    };
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    /// Where it applies, as in `/`, `/vms/201` or `/pool/k8s`.
    path: AclPath,
    /// A `ProxmoxRole`, or a role that Proxmox has already, such as `PVEAuditor`.
    role: Identifier,
    /// Whether it reaches the paths below too. Default: true.
    #[serde(skip_serializing_if = "is_usual")]
    propagate: Option<bool>,
}

fn is_usual(propagate: &Option<bool>) -> bool {
    *propagate != Some(false)
}

impl Grant {
    fn of(entry: &Row) -> Self {
        let propagate = Some(entry.text("propagate") != "0");
        Self { path: AclPath(entry.text("path")), role: Identifier(entry.text("roleid")), propagate }
    }

    fn line(&self) -> String {
        flow(&json!(self))
    }

    fn call(&self, holder: &Holder) -> Call {
        let call = Call::new(Method::PUT, ["access", "acl"]).with("path", &self.path).with("roles", &self.role);
        call.with(holder.parameter, holder.id)
    }
}

/// Who has permissions.
pub struct Holder<'a> {
    /// `users`, `groups` or `tokens`.
    pub parameter: &'static str,
    pub id: &'a str,
}

/// By field.
#[derive(Clone, Default)]
struct Grants(BTreeMap<String, Vec<Grant>>);

pub fn declare(field: &str, grants: Vec<Grant>, resolver: &mut Resolver, declaration: &mut Declaration) {
    for (index, grant) in grants.iter().enumerate() {
        let pointer = declaration.pointer(&format!("{}/{index}", field.replace('.', "/")));
        if let Some(root) = grant.path.0.split('/').nth(1).filter(|root| !root.is_empty() && !ROOTS.contains(root)) {
            let hint = did_you_mean(root, ROOTS).unwrap_or_else(|| format!("it has /{}", ROOTS.join(", /")));
            resolver.error(&format!("{pointer}/path"), Problem::new(format!("Proxmox has no path /{root}")).hint(hint));
        }
        let is_other =
            |other: &Grant| (&other.path, &other.role) == (&grant.path, &grant.role) && other.line() != grant.line();
        if grants[..index].iter().any(is_other) {
            let problem = Problem::new("this role is listed for this path both with and without `propagate`");
            resolver.error(&pointer, problem.hint("keep one"));
        }
        let role = format!("{pointer}/role");
        declaration.needs.extend(SectionManifest::<Role>::need(resolver, &declaration.provider, &role, &grant.role.0));
    }
    declaration.add(field, value(&grants));
    let mut all = declaration.declared.extras.get::<Grants>().cloned().unwrap_or_default();
    all.0.insert(field.to_owned(), grants);
    declaration.declared.extras.put(all);
}

pub fn value(grants: &[Grant]) -> Value {
    Value::set(grants.iter().map(Grant::line))
}

/// Those of one holder, in an order that does not change from one reading to the next.
pub fn stored(stored: &Stored, is_holder: impl Fn(&Row) -> bool) -> Vec<Grant> {
    let mut grants: Vec<Grant> = stored.list(LIST).iter().filter(|entry| is_holder(entry)).map(Grant::of).collect();
    grants.sort_by_cached_key(Grant::line);
    grants
}

/// The calls that grant, and then those that revoke, so that nothing that stays allowed is refused in between.
pub fn calls(field: &str, holder: &Holder, present: &[Grant], subject: &Subject) -> Result<Vec<Call>, Obstacle> {
    let wanted =
        subject.declared.extras.get::<Grants>().and_then(|all| all.0.get(field)).map_or(&[][..], Vec::as_slice);
    let mut calls = Vec::new();
    for grant in wanted.iter().filter(|grant| present.iter().all(|other| other.line() != grant.line())) {
        subject.surroundings.map_or(Ok(()), |around| around.check_exists(Role::TABLE, &grant.role.0))?;
        calls.push(grant.call(holder).with("propagate", u8::from(is_usual(&grant.propagate))));
    }
    let stays = |grant: &&Grant| wanted.iter().any(|other| (&other.path, &other.role) == (&grant.path, &grant.role));
    calls.extend(present.iter().filter(|grant| !stays(grant)).map(|grant| grant.call(holder).with("delete", 1)));
    Ok(calls)
}

pub fn add_needs(declared: &Declared, needs: &mut Needs) {
    needs.add("/access", "Sys.Audit");
    for grant in declared.extras.get::<Grants>().iter().flat_map(|all| all.0.values().flatten()) {
        needs.add(&grant.path.0, "Permissions.Modify");
    }
}

/// The key of a user or a group. The text is [`Holder::parameter`].
pub struct Permissions(pub &'static str);

fn is_no_token(entry: &Row) -> bool {
    entry.text("type") != "token"
}

impl Key for Permissions {
    fn form(&self) -> Form {
        Form::of::<OneOrMany<Grant>>("permissions", "All the roles that it has, each on a path.")
    }

    fn declare(&self, written: &Json, resolver: &mut Resolver, declaration: &mut Declaration) {
        if let Some(grants) = declaration.parse("permissions", written, resolver) {
            declare("permissions", grants, resolver, declaration);
        }
    }

    fn read(&self, _: &str, subject: &Subject) -> Option<Value> {
        Some(value(&stored(subject.stored, is_no_token)))
    }

    fn default(&self, _: &str) -> Option<Value> {
        Some(value(&[]))
    }

    fn write(&self, _: &[&str], subject: &Subject, edit: &mut Edit) -> Result<(), Obstacle> {
        let holder = Holder { parameter: self.0, id: subject.id };
        for call in calls("permissions", &holder, &stored(subject.stored, is_no_token), subject)? {
            edit.then(call);
        }
        Ok(())
    }

    fn describe(&self, object: &Stored) -> Option<Json> {
        let grants = stored(object, is_no_token);
        (!grants.is_empty()).then(|| json!(grants))
    }
}
