//! Turning a virtual machine into a template.

use crate::sim::proxmox::call::{Call, Reply};
use crate::sim::proxmox::error::{Outcome, ensure};
use crate::sim::proxmox::guest::{Guest, is_attached_volume, volume_of};
use crate::sim::proxmox::site::Site;
use crate::sim::proxmox::volume::owner;

use super::drives;

pub fn template(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let check = |guest: &Guest| {
        guest.check_lock()?;
        ensure!(!guest.is_template(), "you can't convert a template to a template");
        ensure!(guest.snapshots.is_empty(), "unable to create template, because VM contains snapshots");
        ensure!(!guest.running, "you can't convert a VM to template if VM is running");
        Ok(())
    };
    check(site.guest(call)?)?;
    Ok(call.guest_task("qmtemplate", move |site, task| {
        site.require_writable(&task.call)?;
        site.change_guest(&task.call, |site, guest| {
            check(guest)?;
            guest.config.set("template", 1);
            convert_to_base(site, guest);
            Ok(())
        })
    }))
}

pub fn convert_to_base(site: &mut Site, guest: &mut Guest) {
    for (_, value) in
        guest.config.0.iter_mut().filter(|(slot, value)| is_attached_volume(slot) && !drives::is_cdrom(value))
    {
        let volid = volume_of(value).to_owned();
        if owner(&volid) != Some(guest.vmid) {
            continue;
        }
        let Ok(storage) = site.storage_of(&volid) else { continue };
        let shelf = site.shelf_mut(storage, guest.host);
        if let Some(volume) = shelf.remove(&volid) {
            *value = value.replacen(&format!("vm-{}-", guest.vmid), &format!("base-{}-", guest.vmid), 1);
            shelf.insert(volume_of(value).to_owned(), volume);
        }
    }
}
