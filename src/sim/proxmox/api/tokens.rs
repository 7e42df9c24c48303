//! `/access/users/{userid}/token`.

use serde_json::{Value, json};

use super::users::managed;
use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{ApiError, Outcome, ensure_parameter, failure};
use crate::sim::proxmox::properties::{among, random_uuid, split_list};
use crate::sim::proxmox::sections::{settle, typed};
use crate::sim::proxmox::site::Site;
use crate::sim::proxmox::users::Token;

const NUMERIC: &str = "expire privsep";

pub fn row(token: &Token) -> Value {
    typed(&token.settings, NUMERIC)
}

pub fn rows(site: &Site, user: &str) -> Vec<Value> {
    let named = |(name, token): (&str, &Token)| {
        let mut row = row(token);
        row["tokenid"] = name.into();
        row
    };
    site.accounts.tokens_of(user).map(named).collect()
}

pub fn list(site: &mut Site, call: &Call) -> Outcome<Reply> {
    require_owner(site, call)?;
    reply(rows(site, call.params.text("userid")))
}

pub fn read(site: &mut Site, call: &Call) -> Outcome<Reply> {
    reply(row(existing(site, call)?))
}

pub fn create(site: &mut Site, call: &Call) -> Outcome<Reply> {
    require_owner(site, call)?;
    let id = full_id(call);
    ensure_parameter!(!site.accounts.has_token(&id), "tokenid", "Token already exists.");
    site.require_quorum()?;
    let mut token = Token::new(true);
    merge(&mut token, call);
    let mut info = echo(&token, call);
    if !call.params.has("expire")
        && let Some(fields) = info.as_object_mut()
    {
        fields.shift_remove("expire");
    }
    let answer = json!({"full-tokenid": id, "info": info, "value": token.secret});
    site.accounts.tokens.insert(id, token);
    reply(answer)
}

pub fn update(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let mut token = existing(site, call)?.clone();
    site.require_quorum()?;
    merge(&mut token, call);
    for key in split_list(call.params.text("delete")) {
        if key != "comment" {
            let refusal = ApiError::parameter("delete", format!("unknown option '{key}'"));
            return Err(refusal.flattened().prefixed("updating token info failed: "));
        }
        token.settings.remove(key);
    }
    let mut answer = echo(&token, call);
    if call.params.flag("regenerate") {
        token.secret = random_uuid();
        answer["full-tokenid"] = full_id(call).into();
        answer["value"] = json!(token.secret);
    }
    site.accounts.tokens.insert(full_id(call), token);
    reply(answer)
}

pub fn delete(site: &mut Site, call: &Call) -> Outcome<Reply> {
    existing(site, call)?;
    site.require_quorum()?;
    let id = full_id(call);
    site.accounts.tokens.shift_remove(&id);
    site.accounts.acl.grants.retain(|grant, _| grant.ugid != id);
    Ok(Reply::nothing())
}

fn merge(token: &mut Token, call: &Call) {
    // Version 8 takes an empty comment for none sent, so a comment cannot be cleared there.
    let takes_comment = call.version() > 8 || !matches!(call.params.text("comment"), "" | "0");
    token.settings.0.extend(call.params.filtered(|key| among(key, NUMERIC) || key == "comment" && takes_comment).0);
    settle(&mut token.settings);
}

/// The answer to a write, in which the numbers that were sent are still text.
fn echo(token: &Token, call: &Call) -> Value {
    let mut row = row(token);
    for (key, value) in call.params.iter().filter(|(key, _)| among(key, NUMERIC)) {
        row[key] = value.into();
    }
    row
}

fn full_id(call: &Call) -> String {
    format!("{}!{}", call.params.text("userid"), call.params.text("tokenid"))
}

/// A token does not count as its own user here. To all but root, a user that does not exist reads as a lack of rights.
fn require_owner(site: &Site, call: &Call) -> Outcome {
    if call.caller.id == call.params.text("userid") {
        return Ok(());
    }
    match managed(site, call, "User.Modify") {
        Ok(_) => Ok(()),
        Err(error) if call.caller.is_root() => Err(error),
        Err(_) => Err(ApiError::forbidden_without_reason()),
    }
}

fn existing<'a>(site: &'a Site, call: &Call) -> Outcome<&'a Token> {
    require_owner(site, call)?;
    let (user, name) = (call.params.text("userid"), call.params.text("tokenid"));
    site.accounts.tokens.get(&full_id(call)).ok_or_else(|| failure!("no such token '{name}' for user '{user}'"))
}
