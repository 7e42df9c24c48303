//! Destroying guests.

use super::ha::sid;
use crate::sim::proxmox::call::{Call, Reply};
use crate::sim::proxmox::error::{Outcome, ensure};
use crate::sim::proxmox::guest::{Guest, Kind};
use crate::sim::proxmox::site::Site;
use crate::sim::proxmox::volume::owner;

pub fn destroy(site: &mut Site, call: &Call) -> Outcome<Reply> {
    call.refuse_root_options(&["skiplock"])?;
    check(site, call)?;
    Ok(call.guest_task(call.kind.pick("qmdestroy", "vzdestroy"), |site, task| {
        let call = &task.call;
        let guest = check(site, call)?.clone();
        if !call.params.flag("skiplock") {
            guest.check_lock()?;
        }
        site.require_writable(call)?;
        for (_, volid) in guest.volumes() {
            ensure!(
                !site.has_linked_clones(guest.host, volid),
                "base volume '{volid}' is still in use by linked cloned"
            );
        }
        // Version 9 goes on without a storage that is gone, and leaves the disk behind.
        for (_, volid) in guest.volumes().filter(|(_, volid)| owner(volid) == Some(guest.vmid)) {
            match site.storage_of(volid) {
                Ok(_) => {}
                Err(error) if call.version() == 8 => return Err(error),
                Err(error) => task.warn(&format!("Could not remove disk '{volid}', check manually: {error}")),
            }
        }
        site.free_volumes_of(&guest);
        if call.params.flag("destroy-unreferenced-disks") {
            for storage in site.all_storages() {
                site.shelf_mut(storage, guest.host).retain(|volid, _| owner(volid) != Some(guest.vmid));
            }
        }
        if site.ha_resources.remove(&guest.vmid).is_some() {
            site.purge_from_ha_rules(&sid(&guest));
        }
        if call.params.flag("purge") {
            site.purge_from_backup_jobs(guest.vmid);
            site.replication.purge(guest.vmid);
        }
        site.firewalls.remove(&guest.vmid);
        site.accounts.acl.forget_path(&format!("/vms/{}", guest.vmid));
        site.remove_guest(guest.vmid);
        site.history.entry(guest.vmid).or_default().destroys += 1;
        Ok(())
    }))
}

fn check<'a>(site: &'a Site, call: &Call) -> Outcome<&'a Guest> {
    let guest = site.guest(call)?;
    let (label, vmid) = (guest.kind.label(), guest.vmid);
    guest.check_protection(&format!("can't remove {label} {vmid}"))?;
    ensure!(
        call.params.flag("purge") || !site.ha_resources.contains_key(&vmid),
        "unable to remove {label} {vmid} - used in HA resources and purge parameter not set."
    );
    if !call.params.flag("purge") {
        site.check_not_replicated(vmid)?;
    }
    match guest.kind {
        Kind::Vm => {
            ensure!(!guest.running, "VM {vmid} is running - destroy failed");
        }
        Kind::Container => {
            ensure!(!guest.running || call.params.flag("force"), "unable to destroy CT {vmid} - container is running");
        }
    }
    Ok(guest)
}

impl Site {
    /// Frees the volumes in the configuration and its snapshots whose names carry the guest's id.
    pub fn free_volumes_of(&mut self, guest: &Guest) {
        let in_snapshots = guest.snapshots.values().flat_map(|snapshot| snapshot.volumes.keys().map(String::as_str));
        let all = guest.volumes().map(|(_, volid)| volid).chain(in_snapshots);
        for volid in all.filter(|volid| owner(volid) == Some(guest.vmid)) {
            self.free(guest.host, volid);
        }
    }
}
