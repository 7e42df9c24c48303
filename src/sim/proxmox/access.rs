//! Who is calling, and what they may do.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use hyper::HeaderMap;
use indexmap::IndexMap;

use super::acl::Acl;
use super::error::{ApiError, Outcome};
use super::properties::{Properties, random_uuid};
use super::site::Site;
use crate::sim::net::{header, percent_decode};
use crate::sim::{random_hex, unix_time};

pub const ROOT: &str = "root@pam";
const TICKET_LIFETIME_SECONDS: i64 = 2 * 3600;
const PRIVILEGES: &str = "Datastore.Allocate Datastore.AllocateSpace Datastore.AllocateTemplate Datastore.Audit \
    Group.Allocate Mapping.Audit Mapping.Modify Mapping.Use Permissions.Modify Pool.Allocate Pool.Audit Realm.Allocate \
    Realm.AllocateUser SDN.Allocate SDN.Audit SDN.Use Sys.AccessNetwork Sys.Audit Sys.Console Sys.Incoming Sys.Modify \
    Sys.PowerMgmt Sys.Syslog User.Modify VM.Allocate VM.Audit VM.Backup VM.Clone VM.Config.CDROM VM.Config.CPU \
    VM.Config.Cloudinit VM.Config.Disk VM.Config.HWType VM.Config.Memory VM.Config.Network VM.Config.Options \
    VM.Console VM.Migrate VM.PowerMgmt VM.Snapshot VM.Snapshot.Rollback";
const PRIVILEGES_OF_8: &str = "VM.Monitor";
const PRIVILEGES_OF_9: &str = "VM.GuestAgent.Audit VM.GuestAgent.FileRead VM.GuestAgent.FileSystemMgmt \
    VM.GuestAgent.FileWrite VM.GuestAgent.Unrestricted VM.Replicate";

pub type Privileges = BTreeSet<&'static str>;

/// Privileges by path.
pub type Rights = BTreeMap<String, Privileges>;

pub fn all_privileges(version: u8) -> Privileges {
    let extra = if version == 8 { PRIVILEGES_OF_8 } else { PRIVILEGES_OF_9 };
    PRIVILEGES.split_whitespace().chain(extra.split_whitespace()).collect()
}

#[derive(Clone, Default)]
pub struct Caller {
    /// `user@realm`, or `user@realm!token`.
    pub id: String,
    /// An entry reaches everything below it, and replaces what that would inherit.
    pub inherited: Arc<Rights>,
    /// The paths that have an entry which does not propagate, with all that is held there.
    pub direct: Arc<Rights>,
}

impl Caller {
    pub fn root(version: u8) -> Self {
        let inherited = Arc::new(Rights::from([("/".to_owned(), all_privileges(version))]));
        Self { id: ROOT.to_owned(), inherited, direct: Arc::default() }
    }

    /// A token of root is not root.
    pub fn is_root(&self) -> bool {
        self.id == ROOT
    }

    /// Whether a privilege that is held on `path` also reaches below it.
    pub fn propagates(&self, path: &str, privilege: &str) -> bool {
        !self.direct.contains_key(path) || self.inherited.get(path).is_some_and(|held| held.contains(privilege))
    }

    fn granted(&self, mut path: &str) -> Option<&Privileges> {
        if let Some(privileges) = self.direct.get(path) {
            return Some(privileges);
        }
        loop {
            if let Some(privileges) = self.inherited.get(path) {
                return Some(privileges);
            }
            match path.rsplit_once('/') {
                Some((parent, _)) if !parent.is_empty() => path = parent,
                _ => return self.inherited.get("/"),
            }
        }
    }
}

struct Ticket {
    user: String,
    csrf_token: String,
    issued: i64,
}

pub struct Accounts {
    pub acl: Acl,
    /// The secret of each token.
    tokens: IndexMap<String, String>,
    /// The password of each user but root.
    users: HashMap<String, Option<String>>,
    tickets: HashMap<String, Ticket>,
}

impl Accounts {
    pub fn new(version: u8) -> Self {
        Self { acl: Acl::new(version), tokens: IndexMap::new(), users: HashMap::new(), tickets: HashMap::new() }
    }

    /// Adds a token and its user, and returns it as `user@realm!id=secret`. A token made again keeps its secret.
    pub fn add_token(&mut self, id: &str, rights: Rights) -> String {
        self.acl.set_rights(id, rights);
        self.users.entry(id.split('!').next().unwrap_or_default().to_owned()).or_default();
        format!("{id}={}", self.tokens.entry(id.to_owned()).or_insert_with(random_uuid))
    }

    pub fn has_token(&self, id: &str) -> bool {
        self.tokens.contains_key(id)
    }

    pub fn add_user(&mut self, id: &str, password: Option<String>) {
        self.users.insert(id.to_owned(), password);
    }

    pub fn has_user(&self, id: &str) -> bool {
        id == ROOT || self.users.contains_key(id)
    }

    /// Its tokens, tickets and entries in the ACL go too.
    pub fn remove_user(&mut self, id: &str) {
        let is_own = |account: &str| account.split('!').next() == Some(id);
        self.users.remove(id);
        self.tokens.retain(|token, _| !is_own(token));
        self.tickets.retain(|_, ticket| ticket.user != id);
        self.acl.grants.retain(|grant, _| !is_own(&grant.ugid));
    }

    pub fn first_token(&self) -> String {
        self.tokens.first().map(|(id, secret)| format!("{id}={secret}")).unwrap_or_default()
    }

    pub fn expire_tickets(&mut self) {
        self.tickets.clear();
    }

    /// Trades a password or a valid ticket for a new ticket and its CSRF token.
    pub fn log_in(&mut self, user: &str, password: &str, root_password: &str) -> Outcome<(String, String)> {
        let renews = self.valid_ticket(password).is_some_and(|ticket| ticket.user == user);
        let is_known = self.users.get(user).is_some_and(|expected| expected.as_deref() == Some(password));
        let is_root = user == ROOT && password == root_password;
        if !(renews || is_known || is_root) {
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
            return Ok(self.acl.caller(&ticket.user));
        }
        let token = authorization.strip_prefix("PVEAPIToken").and_then(|rest| rest.strip_prefix(['=', ' ']));
        let token = percent_decode(token.ok_or_else(|| refusal("No ticket"))?);
        let (id, secret) = token.rsplit_once('=').unwrap_or_default();
        let account = self.tokens.get(id).filter(|expected| *expected == secret);
        account.map(|_| self.acl.caller(id)).ok_or_else(|| refusal("Authentication failed!"))
    }

    fn valid_ticket(&self, ticket: &str) -> Option<&Ticket> {
        self.tickets.get(ticket).filter(|ticket| unix_time() - ticket.issued < TICKET_LIFETIME_SECONDS)
    }
}

impl Site {
    pub fn allows(&self, caller: &Caller, path: &str, privilege: &str) -> bool {
        let holds = |path: &str| caller.granted(path).is_some_and(|privileges| privileges.contains(privilege));
        let of_guest = path.strip_prefix("/vms/").and_then(|vmid| self.pool_of(vmid.parse().ok()?));
        let of_storage = self.pooled_storages.iter().filter(|(_, id)| path.strip_prefix("/storage/") == Some(id));
        let mut pools = of_storage.map(|(pool, _)| pool.as_str()).chain(of_guest);
        holds(path) || pools.any(|pool| holds(&format!("/pool/{pool}")))
    }

    /// Requires one of the privileges, which `|` separates.
    pub fn require(&self, caller: &Caller, path: &str, privileges: &str) -> Outcome {
        if privileges.split('|').any(|privilege| self.allows(caller, path, privilege)) {
            return Ok(());
        }
        Err(ApiError::Forbidden(format!("{path}, {privileges}")))
    }

    /// A guest that is being created may draw its privileges from the pool that it will enter.
    pub fn require_on_guest(&self, caller: &Caller, vmid: u32, pool: Option<&str>, privileges: &str) -> Outcome {
        if pool.is_some_and(|pool| self.require(caller, &format!("/pool/{pool}"), privileges).is_ok()) {
            return Ok(());
        }
        self.require(caller, &format!("/vms/{vmid}"), privileges)
    }

    pub fn require_on_storage(&self, caller: &Caller, storage: &str, privileges: &str) -> Outcome {
        self.require(caller, &format!("/storage/{storage}"), privileges)
    }

    pub fn require_bridge(&self, caller: &Caller, nic: &str) -> Outcome {
        let nic = Properties::read(nic, "model");
        let Some(bridge) = nic.get("bridge") else { return Ok(()) };
        let vlan = nic.get("tag").map(|tag| format!("/{tag}")).unwrap_or_default();
        self.require(caller, &format!("/sdn/zones/localnetwork/{bridge}{vlan}"), "SDN.Use")
    }

    /// Checks the right to bring `vmid` into being.
    pub fn require_allocation(&self, caller: &Caller, vmid: u32, pool: Option<&str>) -> Outcome {
        if let Some(pool) = pool.filter(|pool| !self.pools.contains_key(*pool)) {
            return Err(ApiError::Forbidden(format!("pool '{pool}' does not exist")));
        }
        self.require_on_guest(caller, vmid, pool, "VM.Allocate")
    }
}
