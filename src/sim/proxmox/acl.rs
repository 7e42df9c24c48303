//! Roles, and the access control list that gives them out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

use super::access::{Caller, Privileges, ROOT, Rights, all_privileges};
use super::properties::among;

pub const NO_ACCESS: &str = "NoAccess";
const ADMINISTRATOR: &str = "Administrator";
/// No `PVE…` role has these.
const ONLY_FOR_ADMINISTRATORS: &str = "Realm.Allocate Sys.AccessNetwork Sys.Incoming Sys.Modify Sys.PowerMgmt \
    Permissions.Modify";
const FOR_USERS: &str = "Datastore.AllocateSpace Mapping.Use SDN.Use VM.Backup VM.Config.CDROM VM.Config.Cloudinit \
    VM.Console VM.GuestAgent.FileRead VM.GuestAgent.FileSystemMgmt VM.GuestAgent.FileWrite VM.PowerMgmt";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Holder {
    User,
    Group,
    Token,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Grant {
    pub path: String,
    #[serde(rename = "type")]
    pub holder: Holder,
    pub ugid: String,
    pub roleid: String,
}

pub struct Acl {
    pub roles: BTreeMap<String, Privileges>,
    /// Each entry, and whether it propagates.
    pub grants: BTreeMap<Grant, bool>,
    /// They have no members, and exist to be named in entries.
    pub groups: BTreeSet<String>,
}

pub fn is_built_in(role: &str) -> bool {
    role.starts_with("PVE") || role == NO_ACCESS || role == ADMINISTRATOR
}

impl Acl {
    pub fn new(version: u8) -> Self {
        let all = all_privileges(version);
        let mut roles = BTreeMap::from([
            (ADMINISTRATOR.to_owned(), all.clone()),
            (NO_ACCESS.to_owned(), Privileges::new()),
            ("PVETemplateUser".to_owned(), Privileges::from(["VM.Audit", "VM.Clone"])),
        ]);
        for privilege in all.into_iter().filter(|privilege| !among(privilege, ONLY_FOR_ADMINISTRATORS)) {
            let area = match privilege.split('.').next().unwrap_or_default() {
                "Group" | "Realm" => "User",
                area => area,
            };
            let audits = privilege.ends_with(".Audit");
            let mut give = |role: String| roles.entry(role).or_default().insert(privilege);
            give(format!("PVE{area}Admin"));
            if privilege != "Mapping.Modify" {
                give("PVEAdmin".to_owned());
            }
            if audits {
                give("PVEAuditor".to_owned());
            }
            if area != "Sys" && (audits || among(privilege, FOR_USERS)) {
                give(format!("PVE{area}User"));
            }
        }
        Self { roles, grants: BTreeMap::new(), groups: BTreeSet::new() }
    }

    /// The rights that an account has now. A token has only those of its own entries.
    pub fn caller(&self, id: &str) -> Caller {
        let mut inherited = Rights::new();
        let mut direct = Rights::new();
        if id == ROOT {
            inherited.insert("/".to_owned(), self.roles.get(ADMINISTRATOR).cloned().unwrap_or_default());
        }
        let own = || self.grants.iter().filter(|(grant, _)| grant.holder != Holder::Group && grant.ugid == id);
        for (grant, propagates) in own() {
            let is_denied = own().any(|(other, _)| other.path == grant.path && other.roleid == NO_ACCESS);
            let privileges = if is_denied { None } else { self.roles.get(&grant.roleid) };
            let rights = if *propagates { &mut inherited } else { &mut direct };
            rights.entry(grant.path.clone()).or_default().extend(privileges.into_iter().flatten());
        }
        for (path, privileges) in &mut direct {
            privileges.extend(inherited.get(path).into_iter().flatten());
        }
        Caller { id: id.to_owned(), inherited: Arc::new(inherited), direct: Arc::new(direct) }
    }

    /// Replaces the entries of an account, making a role for each set of privileges that none has yet.
    pub fn set_rights(&mut self, id: &str, rights: Rights) {
        self.grants.retain(|grant, _| grant.ugid != id);
        let holder = if id.contains('!') { Holder::Token } else { Holder::User };
        for (path, privileges) in rights {
            let existing = self.roles.iter().find(|(_, held)| **held == privileges).map(|(role, _)| role.clone());
            let unused = || (1..).map(|number| format!("Role{number}")).find(|role| !self.roles.contains_key(role));
            let roleid = existing.or_else(unused).unwrap_or_default();
            self.roles.insert(roleid.clone(), privileges);
            self.grants.insert(Grant { path, holder, ugid: id.to_owned(), roleid }, true);
        }
    }

    /// Destroying a guest or deleting a pool takes the entries for its path with it.
    pub fn forget_path(&mut self, path: &str) {
        self.grants.retain(|grant, _| grant.path != path);
    }
}
