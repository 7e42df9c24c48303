//! Changing the configuration of a virtual machine. Keys are written one by one, so a failure leaves some behind.

use super::{check_balloon, drives, hardware, pending, permissions, requested_options};
use crate::sim::proxmox::call::{Call, Reply};
use crate::sim::proxmox::change::Change;
use crate::sim::proxmox::error::{Outcome, ensure};
use crate::sim::proxmox::guest::{Guest, STALE_DIGEST, is_attached_volume, is_volume, volume_of};
use crate::sim::proxmox::properties::{Properties, family, normalise_tags, split_list};
use crate::sim::proxmox::site::Site;
use crate::sim::random_hex;

pub fn now(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let change = prepare(site, call)?;
    apply(site, call, &change)?;
    Ok(Reply::nothing())
}

pub fn in_task(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let change = prepare(site, call)?;
    let storages = drives::allocating_storages(site, &change.set);
    Ok(call.allocating_task("qmconfig", storages, move |site, task| apply(site, &task.call, &change)))
}

fn prepare(site: &Site, call: &Call) -> Outcome<Change> {
    call.refuse_root_options(&["skiplock"])?;
    let change = Change::new(call, requested_options(site, call)?)?;
    change.delete.iter().try_for_each(|key| permissions::check_key(site, call, key))?;
    permissions::check_options(site, call, &change.set)?;
    site.check_added_volumes(call.vmid(), &change.set)?;
    check_state(site.guest(call)?, call, &change)?;
    Ok(change)
}

fn check_state(guest: &Guest, call: &Call, change: &Change) -> Outcome {
    guest.check_digest(call.params.get("digest"), STALE_DIGEST)?;
    if !call.params.flag("skiplock") {
        guest.check_lock()?;
    }
    if change.set.has("memory") || change.set.has("balloon") {
        check_balloon(&guest.config.iter().chain(guest.pending.iter()).chain(change.set.iter()).collect())?;
    }
    Ok(())
}

fn apply(site: &mut Site, call: &Call, change: &Change) -> Outcome {
    check_state(site.guest(call)?, call, change)?;
    site.require_writable(call)?;
    let outcome = site.change_guest(call, |site, guest| {
        let boot_order = boot_order(guest.config.text("boot"));
        let mut edit = Edit { site, guest, call, change, boot_order };
        edit.write_pending()?;
        guest.prune_pending();
        if !guest.running {
            return pending::apply_all(site, guest, &call.caller);
        }
        pending::hot_plug(site, guest, call, |key| change.names(key))
    });
    site.impose_forced_values(call.vmid());
    outcome
}

pub fn boot_order(boot: &str) -> Vec<String> {
    split_list(Properties::read(boot, "legacy").text("order")).map(String::from).collect()
}

pub fn print_boot_order(devices: &[String]) -> String {
    if devices.is_empty() { " ".to_owned() } else { format!("order={}", devices.join(";")) }
}

struct Edit<'a> {
    site: &'a mut Site,
    guest: &'a mut Guest,
    call: &'a Call,
    change: &'a Change,
    /// Read once, from the value in force: neither a pending order nor one in this request counts.
    boot_order: Vec<String>,
}

impl Edit<'_> {
    fn write_pending(&mut self) -> Outcome {
        let change = self.change;
        for key in &change.revert {
            self.drop_pending(key, self.guest.config.text(key).to_owned().as_str());
            self.guest.pending_deletes.remove(key);
        }
        change.delete.iter().try_for_each(|key| self.delete(key))?;
        // Proxmox goes in random order. This is the least kind one: what can fail, or overwrite `boot`, comes last.
        let mut entries: Vec<_> = change.set.iter().collect();
        entries.sort_by_key(|(key, _)| (is_volume(key), *key == "boot"));
        entries.into_iter().try_for_each(|(key, value)| self.set(key, value))
    }

    /// Discards a pending value, without losing a disk that only it refers to.
    fn drop_pending(&mut self, key: &str, successor: &str) {
        let Some(value) = self.guest.pending.remove(key) else { return };
        if !is_attached_volume(key) {
            return;
        }
        if ![successor, self.guest.config.text(key)].map(volume_of).contains(&volume_of(&value)) {
            drives::detach(self.site, self.guest, &value);
        }
    }

    fn delete(&mut self, key: &str) -> Outcome {
        let Some(value) = self.guest.config.get(key).or(self.guest.pending.get(key)).map(str::to_owned) else {
            return Ok(());
        };
        if family(key) == "unused" {
            self.guest.check_protection(&format!("can't remove unused disk '{value}'"))?;
        } else if is_volume(key) {
            self.guest.check_protection(&format!("can't remove drive '{key}'"))?;
        }
        permissions::check_value(self.site, self.call, key, &value, "delete")?;
        self.drop_pending(key, "");
        if self.boot_order.iter().any(|device| device == key) {
            self.boot_order.retain(|device| device != key);
            self.guest.pending.set("boot", print_boot_order(&self.boot_order));
        }
        if family(key) == "unused" {
            drives::destroy(self.site, self.guest, &self.call.caller, key)?;
        } else {
            self.guest.pending_deletes.insert(key.to_owned(), self.call.params.flag("force"));
        }
        Ok(())
    }

    fn set(&mut self, key: &str, value: &str) -> Outcome {
        // Such a drive is not looked at again, so a stale `size` stays in it.
        if self.guest.pending.get(key) == Some(value) {
            return Ok(());
        }
        for held in self.guest.config.get(key).into_iter().chain([value]) {
            permissions::check_value(self.site, self.call, key, held, "modify")?;
        }
        match key {
            "cipassword" => self.set_password(value),
            "tags" => self.guest.pending.set(key, normalise_tags(value)),
            "boot" => self.set_boot(value)?,
            "ostype" => self.set_os_type(value),
            _ if is_volume(key) => self.set_drive(key, value)?,
            _ => self.guest.pending.set(key, value),
        }
        self.guest.pending_deletes.remove(key);
        Ok(())
    }

    fn set_os_type(&mut self, ostype: &str) {
        if !self.change.names("machine")
            && !self.guest.pending.has("machine")
            && let Some(machine) = hardware::pinned_machine(self.call, ostype, self.guest.config.text("machine"))
        {
            self.guest.pending.set("machine", machine);
        }
        self.guest.pending.set("ostype", ostype);
    }

    /// Never pending, and salted afresh each time.
    fn set_password(&mut self, password: &str) {
        let kept = self.guest.config.text("ostype").starts_with('w')
            || password.starts_with('$') && password.matches('$').count() >= 3;
        let stored = if kept { password.to_owned() } else { format!("$5${}${}", random_hex(4), random_hex(21)) };
        self.guest.config.set("cipassword", stored);
        self.guest.password = Some(password.to_owned());
    }

    fn set_boot(&mut self, value: &str) -> Outcome {
        let devices = boot_order(value);
        for device in &devices {
            let exists = self.guest.config.has(device) || self.guest.pending.has(device) || self.change.set.has(device);
            ensure!(
                exists && !self.change.delete.contains(device),
                "invalid bootorder: device '{device}' does not exist'"
            );
        }
        self.guest.pending.set("boot", if devices.is_empty() { value.to_owned() } else { print_boot_order(&devices) });
        Ok(())
    }

    fn set_drive(&mut self, slot: &str, value: &str) -> Outcome {
        if slot == "tpmstate0"
            && let Some(current) = self.guest.config.get(slot)
        {
            let version = |drive| drives::parse(drive).get("version").unwrap_or("v1.2").to_owned();
            let same_state = volume_of(current) == volume_of(value);
            ensure!(
                !same_state || version(current) == version(value),
                "cannot change TPM state version after creation"
            );
        }
        self.drop_pending(slot, value);
        let stored = drives::realise(self.site, self.guest, slot, value)?;
        self.guest.pending.set(slot, stored);
        if drives::is_plain_cdrom(value)
            && !self.boot_order.is_empty()
            && !self.boot_order.iter().any(|device| device == slot)
        {
            self.boot_order.push(slot.to_owned());
            self.guest.pending.set("boot", print_boot_order(&self.boot_order));
        }
        Ok(())
    }
}
