//! Users and their API tokens.

use std::collections::BTreeSet;

use super::properties::{Properties, random_uuid};
use crate::sim::unix_time;

#[derive(Clone)]
pub struct User {
    /// `enable`, `expire`, and the texts that describe the user.
    pub settings: Properties,
    pub groups: BTreeSet<String>,
    pub password: Option<String>,
}

impl Default for User {
    fn default() -> Self {
        let settings = Properties::from_iter([("enable", "1"), ("expire", "0")]);
        Self { settings, groups: BTreeSet::new(), password: None }
    }
}

impl User {
    pub fn may_log_in(&self) -> bool {
        self.settings.flag("enable") && !has_expired(&self.settings)
    }

    pub fn group_list(&self) -> String {
        self.groups.iter().map(String::as_str).collect::<Vec<_>>().join(",")
    }
}

#[derive(Clone)]
pub struct Token {
    pub secret: String,
    /// `privsep`, `expire` and `comment`.
    pub settings: Properties,
    /// A real token never has more rights than its user. One from the control API has those that the test gave it, so
    /// that a test need not set up the user too.
    pub is_limited_by_user: bool,
}

impl Token {
    pub fn new(is_limited_by_user: bool) -> Self {
        let settings = Properties::from_iter([("expire", "0"), ("privsep", "1")]);
        Self { secret: random_uuid(), settings, is_limited_by_user }
    }

    pub fn accepts(&self, secret: &str) -> bool {
        self.secret == secret && !has_expired(&self.settings)
    }
}

/// The user of `user@realm!token`. A user's own id stays as it is.
pub fn user_of(account: &str) -> &str {
    match account.rsplit_once('!') {
        Some((user, token)) if !token.contains('@') => user,
        _ => account,
    }
}

fn has_expired(settings: &Properties) -> bool {
    settings.number::<i64>("expire").is_some_and(|expire| expire > 0 && expire < unix_time())
}
