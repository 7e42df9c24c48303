//! The key `tokens` of a user.
//!
//! Proxmox shows a token's secret once, in the reply that makes it. So a token counts as made only when its delivery is
//! noted in the mark. One that the mark still awaits is deleted and made again.

use super::super::super::client::Proxmox;
use super::super::super::section::{
    Action, Call, Declaration, Edit, Form, Key, Line, Parameter, Procedure, Row, Stored, Subject,
};
use super::expiry::Expiry;
use super::permissions::{self, Grant, Holder};
use crate::base::document::{OneOrMany, Problem, checked_text};
use crate::base::secret::Secret;
use crate::manifest::{Courier, Resolver};
use crate::net::Error;
use crate::plan::{Obstacle, Value};
use async_trait::async_trait;
use reqwest::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// In [`Stored::lists`].
pub const LIST: &str = "tokens";
/// The value of `permissions` for a token that lists none.
const OF_ITS_USER: &str = "those of its user";

checked_text! {
    TokenName, "token-name", "a token's name", "use two or more letters, digits, `-` and `_`, beginning with a letter",
    |text| is_name(text).then(|| text.to_owned());
}

/// Proxmox takes dots too, but here they separate the steps of a field.
fn is_name(text: &str) -> bool {
    text.len() > 1
        && text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Token {
    /// The command of the host configuration that gets the new token, as `user@realm!name=secret`, on its standard input.
    deliver: Option<String>,
    /// The comment that Proxmox shows.
    description: Option<Line>,
    /// When it stops working, as in `2027-06-30`.
    expires: Option<Expiry>,
    /// The token's own permissions, which cannot exceed its user's. Default: all that its user has.
    permissions: Option<OneOrMany<Grant>>,
}

/// By name: each token that has `deliver`. There is no courier where nothing is ever applied.
struct Couriers(BTreeMap<String, Option<Arc<dyn Courier>>>);

pub struct Tokens;

/// The token's name and its setting, which is empty for the token itself.
fn parts(field: &str) -> (&str, &str) {
    let rest = field.strip_prefix("tokens.").unwrap_or_default();
    rest.split_once('.').unwrap_or((rest, ""))
}

fn find<'a>(stored: &'a Stored, name: &str) -> Option<&'a Row> {
    stored.list(LIST).iter().find(|token| token.text("tokenid") == name)
}

/// Whether a declared token is there, but may never have reached anyone.
fn is_undelivered(subject: &Subject, name: &str) -> bool {
    let can_be_made = subject.declared.extras.get::<Couriers>().is_some_and(|couriers| couriers.0.contains_key(name));
    can_be_made && subject.mark.is_some_and(|mark| mark.awaits(&format!("tokens.{name}")))
}

fn own_grants(stored: &Stored, name: &str) -> Vec<Grant> {
    permissions::stored(stored, |entry| entry.text("ugid").split_once('!').is_some_and(|(_, token)| token == name))
}

fn has_own_permissions(token: &Row) -> bool {
    token.text("privsep") != "0"
}

fn expiry(token: &Row) -> Option<Expiry> {
    Expiry::receive(&token.get("expire").filter(|time| time != "0")?)
}

pub fn unnameable(stored: &Stored) -> impl Iterator<Item = String> {
    stored.list(LIST).iter().map(|token| token.text("tokenid")).filter(|name| !is_name(name))
}

impl Key for Tokens {
    fn form(&self) -> Form {
        let about = "Its API tokens, by name. One that is taken out stays until it is listed under `destroy`.";
        Form::of::<BTreeMap<TokenName, Token>>("tokens", about)
    }

    fn declare(&self, written: &Json, resolver: &mut Resolver, declaration: &mut Declaration) {
        let Some(tokens) = declaration.parse::<BTreeMap<String, Token>>("tokens", written, resolver) else { return };
        let mut couriers = BTreeMap::new();
        for (name, token) in tokens {
            let (field, pointer) = (format!("tokens.{name}"), format!("/tokens/{name}"));
            if resolver.check(&pointer, <TokenName as crate::base::document::Scalar>::parse(&name)).is_none() {
                continue;
            }
            declaration.add(&field, Value::Present);
            if let Some(description) = token.description {
                description.check(resolver, &format!("{pointer}/description"));
                declaration.add(format!("{field}.description"), description.value());
            }
            if let Some(expiry) = token.expires {
                declaration.add(format!("{field}.expires"), expiry.value());
                declaration.declared.parameters.insert(format!("{field}.expires"), expiry.send());
            }
            match token.permissions {
                Some(grants) => permissions::declare(&format!("{field}.permissions"), grants.0, resolver, declaration),
                None => declaration.add(format!("{field}.permissions"), Value::text(OF_ITS_USER)),
            }
            match &token.deliver {
                Some(command) => drop(couriers.insert(name, resolver.courier(&format!("{pointer}/deliver"), command))),
                None if resolver.lifecycle().adoption().is_none() => resolver.warn(&pointer, undeliverable(&name)),
                None => {}
            }
        }
        declaration.declared.extras.put(Couriers(couriers));
    }

    fn read(&self, field: &str, subject: &Subject) -> Option<Value> {
        let (name, setting) = parts(field);
        let token = find(subject.stored, name)?;
        match setting {
            _ if is_undelivered(subject, name) => None,
            "" => Some(Value::Present),
            "description" => Some(Value::text(token.text("comment"))),
            "expires" => expiry(token).map(|expiry| expiry.value()).or(self.default(field)),
            _ if has_own_permissions(token) => Some(permissions::value(&own_grants(subject.stored, name))),
            _ => Some(Value::text(OF_ITS_USER)),
        }
    }

    fn default(&self, field: &str) -> Option<Value> {
        match parts(field).1 {
            "description" => Some(Value::text("")),
            "expires" => Some(Value::text("never")),
            _ => None,
        }
    }

    fn write(&self, fields: &[&str], subject: &Subject, edit: &mut Edit) -> Result<(), Obstacle> {
        for name in fields.iter().map(|field| parts(field).0).collect::<BTreeSet<_>>() {
            let writer = TokenWriter { subject, name, field: format!("tokens.{name}") };
            if !subject.declared.has(&writer.field) {
                edit.then(writer.call(Method::DELETE));
            } else if fields.contains(&writer.field.as_str()) {
                writer.create(edit)?;
            } else {
                writer.change(fields, edit)?;
            }
        }
        Ok(())
    }

    fn describe(&self, stored: &Stored) -> Option<Json> {
        let mut tokens = BTreeMap::new();
        for token in stored.list(LIST).iter().filter(|token| is_name(&token.text("tokenid"))) {
            let name = token.text("tokenid");
            let keys = [
                ("description", json!(token.get("comment"))),
                ("expires", json!(expiry(token))),
                ("permissions", json!(has_own_permissions(token).then(|| own_grants(stored, &name)))),
            ];
            tokens.insert(name, keys.into_iter().filter(|(_, value)| !value.is_null()).collect::<Json>());
        }
        (!tokens.is_empty()).then(|| json!(tokens))
    }

    fn loss_of_part(&self, field: &str) -> Option<String> {
        let (name, setting) = parts(field);
        (setting.is_empty() && !name.is_empty()).then(|| format!("the token {name}, whose secret then stops working"))
    }
}

fn undeliverable(name: &str) -> Problem {
    Problem::new(format!("the token {name} has no `deliver`, so trueup cannot make it"))
        .hint("name a command of the host configuration that takes it on its standard input")
}

struct TokenWriter<'a> {
    subject: &'a Subject<'a>,
    name: &'a str,
    field: String,
}

impl TokenWriter<'_> {
    fn call(&self, method: Method) -> Call {
        Call::new(method, ["access", "users", self.subject.id, "token", self.name])
    }

    fn id(&self) -> String {
        format!("{}!{}", self.subject.id, self.name)
    }

    fn setting(&self, name: &str) -> String {
        format!("{}.{name}", self.field)
    }

    fn has_own_permissions(&self) -> bool {
        self.subject.declared.text(&self.setting("permissions")) != Some(OF_ITS_USER)
    }

    fn permission_calls(&self, present: &[Grant]) -> Result<Vec<Call>, Obstacle> {
        let holder = Holder { parameter: "tokens", id: &self.id() };
        permissions::calls(&self.setting("permissions"), &holder, present, self.subject)
    }

    fn create(&self, edit: &mut Edit) -> Result<(), Obstacle> {
        let declared = self.subject.declared;
        let courier = declared.extras.get::<Couriers>().and_then(|couriers| couriers.0.get(self.name));
        let courier = courier.ok_or_else(|| Obstacle::Conflict(undeliverable(self.name)))?.clone();
        if find(self.subject.stored, self.name).is_some() {
            edit.then(self.call(Method::DELETE));
        }
        let mut creation = self.call(Method::POST).with("privsep", u8::from(self.has_own_permissions()));
        if let Some(text) = declared.text(&self.setting("description")) {
            creation = creation.with("comment", text);
        }
        if let Some(time) = declared.parameters.get(&self.setting("expires")) {
            creation = creation.with("expire", time);
        }
        edit.then(Action::Procedure(Box::new(Issue {
            name: self.name.to_owned(),
            id: self.id(),
            creation,
            grants: self.permission_calls(&[])?,
            deletion: self.call(Method::DELETE),
            courier,
        })));
        edit.then(Action::Record { field: self.field.clone(), applied: Some(Value::Present.fingerprint()) });
        Ok(())
    }

    /// Its own permissions are in place before they count, and count until its user's do.
    fn change(&self, fields: &[&str], edit: &mut Edit) -> Result<(), Obstacle> {
        let declared = self.subject.declared;
        let changes = |setting: &str| fields.contains(&self.setting(setting).as_str());
        let mut call = self.call(Method::PUT);
        let mut grants = Vec::new();
        if changes("description") {
            call = call.with("comment", declared.text(&self.setting("description")).unwrap_or_default());
        }
        if changes("expires") {
            call = call.with("expire", declared.parameters.get(&self.setting("expires")).map_or("0", String::as_str));
        }
        if changes("permissions") {
            call = call.with("privsep", u8::from(self.has_own_permissions()));
            grants = self.permission_calls(&own_grants(self.subject.stored, self.name))?;
        }
        grants.insert(if self.has_own_permissions() { grants.len() } else { 0 }, call);
        edit.after.extend(grants.into_iter().map(Action::Call));
        Ok(())
    }
}

/// Makes a token and hands it over, ready for use.
struct Issue {
    name: String,
    id: String,
    creation: Call,
    grants: Vec<Call>,
    deletion: Call,
    courier: Option<Arc<dyn Courier>>,
}

#[derive(Deserialize)]
struct NewToken {
    value: String,
}

#[async_trait]
impl Procedure for Issue {
    async fn perform(&self, proxmox: &Proxmox) -> Result<(), Error> {
        let courier = self.courier.as_ref().ok_or_else(|| Error::Rejected(undeliverable(&self.name).to_string()))?;
        let NewToken { value } = self.creation.send_for(proxmox).await?;
        let token = Secret::new(format!("{}={value}", self.id));
        for grant in &self.grants {
            grant.send(proxmox).await?;
        }
        let Err(why) = courier.deliver(&self.name, &self.id, &token).await else { return Ok(()) };
        // The command may have left it anywhere. If this fails too, the next try deletes it.
        let _ = self.deletion.send(proxmox).await;
        Err(Error::Rejected(format!("the token {} was not delivered, and will be made again: {why}", self.id)))
    }
}
