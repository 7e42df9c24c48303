//! Roles, and the access control list that gives them out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

use super::access::{Caller, Privileges, ROOT, Rights, all_privileges};
use super::properties::{among, family};
use super::sections::Sections;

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
    /// With the `comment` of each. Their members are kept with the users.
    pub groups: Sections,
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
        Self { roles, grants: BTreeMap::new(), groups: Sections::new() }
    }

    /// The rights that the entries of an account and of its groups give.
    pub fn caller(&self, id: &str, groups: &BTreeSet<String>) -> Caller {
        let mut by_path = BTreeMap::<&str, Vec<(&Grant, bool)>>::new();
        for (grant, propagates) in &self.grants {
            let applies = if grant.holder == Holder::Group { groups.contains(&grant.ugid) } else { grant.ugid == id };
            if applies && id != ROOT {
                by_path.entry(&grant.path).or_default().push((grant, *propagates));
            }
        }
        let mut inherited = Rights::new();
        let mut direct = Rights::new();
        if id == ROOT {
            inherited.insert("/".to_owned(), self.roles.get(ADMINISTRATOR).cloned().unwrap_or_default());
        }
        for (path, entries) in by_path {
            let all: Vec<_> = entries.iter().map(|(grant, _)| *grant).collect();
            let propagating: Vec<_> = entries.iter().filter(|entry| entry.1).map(|(grant, _)| *grant).collect();
            if propagating.len() < all.len() {
                direct.insert(path.to_owned(), self.privileges(all));
            }
            if !propagating.is_empty() {
                inherited.insert(path.to_owned(), self.privileges(propagating));
            }
        }
        Caller { id: id.to_owned(), inherited: Arc::new(inherited), direct: Arc::new(direct), limit: None }
    }

    /// What the entries on one path give together. A user's own replace its groups', and `NoAccess` voids the rest.
    fn privileges(&self, mut grants: Vec<&Grant>) -> Privileges {
        if grants.iter().any(|grant| grant.holder != Holder::Group) {
            grants.retain(|grant| grant.holder != Holder::Group);
        }
        if grants.iter().any(|grant| grant.roleid == NO_ACCESS) {
            return Privileges::new();
        }
        grants.iter().filter_map(|grant| self.roles.get(&grant.roleid)).flatten().copied().collect()
    }

    /// Replaces the entries of an account, making a role for each set of privileges that none has yet.
    pub fn set_rights(&mut self, id: &str, rights: Rights) {
        self.grants.retain(|grant, _| grant.ugid != id);
        let holder = if id.contains('!') { Holder::Token } else { Holder::User };
        for (path, privileges) in rights {
            // A role that a client made is not shared, since the client may change or delete it.
            let mut reusable = self.roles.iter().filter(|(role, _)| is_built_in(role) || family(role) == "Role");
            let existing = reusable.find(|(_, held)| **held == privileges).map(|(role, _)| role.clone());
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
