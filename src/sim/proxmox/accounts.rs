//! Who is calling: the users and tokens that exist, and how they log in.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use hyper::HeaderMap;
use indexmap::IndexMap;

use super::access::{Caller, ROOT, Rights};
use super::acl::Acl;
use super::error::{ApiError, Outcome};
use super::users::{Token, User, user_of};
use crate::sim::net::{header, percent_decode};
use crate::sim::{random_hex, unix_time};

const TICKET_LIFETIME_SECONDS: i64 = 2 * 3600;

struct Ticket {
    user: String,
    csrf_token: String,
    issued: i64,
}

pub struct Accounts {
    pub acl: Acl,
    /// By `user@realm!name`.
    pub tokens: IndexMap<String, Token>,
    pub users: BTreeMap<String, User>,
    tickets: HashMap<String, Ticket>,
}

impl Accounts {
    pub fn new(version: u8) -> Self {
        let users = BTreeMap::from([(ROOT.to_owned(), User::default())]);
        Self { acl: Acl::new(version), tokens: IndexMap::new(), users, tickets: HashMap::new() }
    }

    /// Adds a token and its user, and returns it as `user@realm!id=secret`. A token made again keeps its secret.
    pub fn add_token(&mut self, id: &str, rights: Rights) -> String {
        self.acl.set_rights(id, rights);
        self.users.entry(user_of(id).to_owned()).or_default();
        format!("{id}={}", self.tokens.entry(id.to_owned()).or_insert_with(|| Token::new(false)).secret)
    }

    pub fn has_token(&self, id: &str) -> bool {
        self.tokens.contains_key(id)
    }

    /// By their names, without the user.
    pub fn tokens_of<'a>(&'a self, user: &'a str) -> impl Iterator<Item = (&'a str, &'a Token)> {
        self.tokens.iter().filter_map(move |(id, token)| Some((id.strip_prefix(user)?.strip_prefix('!')?, token)))
    }

    pub fn has_user(&self, id: &str) -> bool {
        self.users.contains_key(id)
    }

    pub fn members_of(&self, group: &str) -> Vec<&str> {
        self.users.iter().filter(|(_, user)| user.groups.contains(group)).map(|(id, _)| id.as_str()).collect()
    }

    /// Its tokens, tickets and entries in the ACL go too.
    pub fn remove_user(&mut self, id: &str) {
        self.users.remove(id);
        self.tokens.retain(|token, _| user_of(token) != id);
        self.tickets.retain(|_, ticket| ticket.user != id);
        self.acl.grants.retain(|grant, _| user_of(&grant.ugid) != id);
    }

    pub fn first_token(&self) -> String {
        self.tokens.first().map(|(id, token)| format!("{id}={}", token.secret)).unwrap_or_default()
    }

    /// The rights that an account has now. A token without `privsep` has those of its user, and none of its own.
    pub fn caller(&self, id: &str) -> Caller {
        let no_groups = BTreeSet::new();
        let Some(token) = self.tokens.get(id) else {
            return self.acl.caller(id, self.users.get(id).map_or(&no_groups, |user| &user.groups));
        };
        let owner = user_of(id);
        let user = || self.acl.caller(owner, self.users.get(owner).map_or(&no_groups, |user| &user.groups));
        if !token.settings.flag("privsep") {
            return Caller { id: id.to_owned(), ..user() };
        }
        Caller { limit: token.is_limited_by_user.then(|| Arc::new(user())), ..self.acl.caller(id, &no_groups) }
    }

    fn may_log_in(&self, account: &str) -> bool {
        self.users.get(user_of(account)).is_some_and(User::may_log_in)
    }

    pub fn expire_tickets(&mut self) {
        self.tickets.clear();
    }

    /// Trades a password or a valid ticket for a new ticket and its CSRF token.
    pub fn log_in(&mut self, user: &str, password: &str, root_password: &str) -> Outcome<(String, String)> {
        let renews = self.valid_ticket(password).is_some_and(|ticket| ticket.user == user);
        let is_known = self.users.get(user).is_some_and(|known| known.password.as_deref() == Some(password));
        let is_root = user == ROOT && password == root_password;
        if !(renews || is_known || is_root) || !self.may_log_in(user) {
            return Err(ApiError::Status(401, "authentication failure".to_owned()));
        }
        let issued = unix_time();
        let ticket = format!("PVE:{user}:{issued:08X}::{}+/{}==", random_hex(12), random_hex(12));
        let csrf_token = format!("{issued:08X}:{}", random_hex(16));
        self.tickets.insert(ticket.clone(), Ticket { user: user.to_owned(), csrf_token: csrf_token.clone(), issued });
        Ok((ticket, csrf_token))
    }

    pub fn authenticate(&self, method: &str, headers: &HeaderMap) -> Outcome<Caller> {
        let refusal = |reason: &str| ApiError::Bare(401, reason.to_owned());
        let authorization = header(headers, "authorization").unwrap_or_default();
        let mut cookies = header(headers, "cookie").unwrap_or_default().split(';').chain([authorization]);
        if let Some(cookie) = cookies.find_map(|cookie| cookie.trim().strip_prefix("PVEAuthCookie=")) {
            let ticket = self.valid_ticket(&percent_decode(cookie)).ok_or_else(|| refusal("Authentication failed!"))?;
            if method != "GET" && header(headers, "csrfpreventiontoken") != Some(&ticket.csrf_token) {
                return Err(refusal("Permission denied - invalid csrf token"));
            }
            return Ok(self.caller(&ticket.user));
        }
        let token = authorization.strip_prefix("PVEAPIToken").and_then(|rest| rest.strip_prefix(['=', ' ']));
        let token = percent_decode(token.ok_or_else(|| refusal("No ticket"))?);
        let (id, secret) = token.rsplit_once('=').unwrap_or_default();
        let account = self.tokens.get(id).filter(|token| token.accepts(secret) && self.may_log_in(id));
        account.map(|_| self.caller(id)).ok_or_else(|| refusal("Authentication failed!"))
    }

    fn valid_ticket(&self, ticket: &str) -> Option<&Ticket> {
        let ticket = self.tickets.get(ticket)?;
        (unix_time() - ticket.issued < TICKET_LIFETIME_SECONDS && self.may_log_in(&ticket.user)).then_some(ticket)
    }
}
