//! What a caller may do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::backup::backup_owner;
use super::error::{ApiError, Outcome, ensure};
use super::properties::Properties;
use super::site::Site;
use super::volume::owner;

pub const ROOT: &str = "root@pam";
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
    /// For a token with rights of its own: its user, whose rights it cannot exceed.
    pub limit: Option<Arc<Caller>>,
}

impl Caller {
    pub fn root(version: u8) -> Self {
        let inherited = Arc::new(Rights::from([("/".to_owned(), all_privileges(version))]));
        Self { id: ROOT.to_owned(), inherited, ..Self::default() }
    }

    /// A token of root is not root.
    pub fn is_root(&self) -> bool {
        self.id == ROOT
    }

    /// Whether a privilege that is held on `path` also reaches below it.
    pub fn propagates(&self, path: &str, privilege: &str) -> bool {
        let is_inherited = self.inherited.get(path).is_some_and(|held| held.contains(privilege));
        (is_inherited || !self.direct.contains_key(path))
            && self.limit.as_ref().is_none_or(|user| user.propagates(path, privilege))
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

impl Site {
    pub fn allows(&self, caller: &Caller, path: &str, privilege: &str) -> bool {
        let holds = |path: &str| caller.granted(path).is_some_and(|privileges| privileges.contains(privilege));
        let of_guest = path.strip_prefix("/vms/").and_then(|vmid| self.pool_of(vmid.parse().ok()?));
        let of_storage = self.pooled_storages.iter().filter(|(_, id)| path.strip_prefix("/storage/") == Some(id));
        let mut pools = of_storage.map(|(pool, _)| pool.as_str()).chain(of_guest);
        let is_granted = holds(path) || pools.any(|pool| holds(&format!("/pool/{pool}")));
        is_granted && caller.limit.as_ref().is_none_or(|user| self.allows(user, path, privilege))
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

    /// Checks the right to use or see an existing volume.
    pub fn require_volume(&self, caller: &Caller, volid: &str) -> Outcome {
        if volid.starts_with('/') {
            ensure!(caller.is_root(), "Only root can pass arbitrary filesystem paths.");
            return Ok(());
        }
        let storage = self.storage_of(volid)?.id;
        let content = self.content_of(volid)?;
        let as_administrator = self.require_on_storage(caller, storage, "Datastore.Allocate");
        match (content, owner(volid)) {
            _ if as_administrator.is_ok() => Ok(()),
            ("iso" | "vztmpl" | "import", _) => {
                self.require_on_storage(caller, storage, "Datastore.AllocateSpace|Datastore.Audit")
            }
            ("backup", _) if let Some(owner) = backup_owner(volid) => {
                self.require_on_storage(caller, storage, "Datastore.AllocateSpace")?;
                self.require_on_guest(caller, owner, None, "VM.Backup")
            }
            (_, Some(owner)) => self.require_on_guest(caller, owner, None, "VM.Config.Disk"),
            _ => as_administrator,
        }
    }

    pub fn require_bridge(&self, caller: &Caller, nic: &str) -> Outcome {
        let nic = Properties::read(nic, "model");
        let Some(bridge) = nic.get("bridge") else { return Ok(()) };
        let vlan = nic.get("tag").map(|tag| format!("/{tag}")).unwrap_or_default();
        self.require(caller, &format!("/sdn/zones/{}/{bridge}{vlan}", self.zone_of_bridge(bridge)), "SDN.Use")
    }

    /// Checks the right to bring `vmid` into being.
    pub fn require_allocation(&self, caller: &Caller, vmid: u32, pool: Option<&str>) -> Outcome {
        if let Some(pool) = pool.filter(|pool| !self.pools.contains_key(*pool)) {
            return Err(ApiError::Forbidden(format!("pool '{pool}' does not exist")));
        }
        self.require_on_guest(caller, vmid, pool, "VM.Allocate")
    }
}
