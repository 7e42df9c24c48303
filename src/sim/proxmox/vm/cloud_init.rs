//! The cloud-init drive, which shows the guest its settings only once rebuilt.

use serde_json::{Value, json};

use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{Outcome, ensure};
use crate::sim::proxmox::guest::Guest;
use crate::sim::proxmox::properties::Properties;
use crate::sim::proxmox::site::Site;
use crate::sim::proxmox::volume::is_cloud_init;

const ALWAYS_LISTED: [&str; 8] =
    ["cicustom", "cipassword", "citype", "ciupgrade", "ciuser", "nameserver", "searchdomain", "sshkeys"];

pub fn outstanding(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let guest = site.guest(call)?;
    let wanted = guest.cloud_init_settings();
    // Before the first build there is nothing to differ from.
    let built = if guest.cloud_init_drive.0.is_empty() { &wanted } else { &guest.cloud_init_drive };
    let row = |key: &str| {
        let shown = |value| guest.typed(key, value);
        match (built.get(key), wanted.get(key)) {
            (Some(old), Some(new)) if old == new => json!({"key": key, "value": shown(old)}),
            (Some(old), Some(new)) => json!({"key": key, "value": shown(old), "pending": shown(new)}),
            (None, Some(new)) => json!({"key": key, "pending": shown(new)}),
            (_, None) => json!({"key": key, "delete": 1}),
        }
    };
    // Of the other keys, such as `ipconfigN`, Proxmox lists only those that were added or deleted.
    let is_listed = |key: &&str| ALWAYS_LISTED.contains(key) || built.has(key) != wanted.has(key);
    let keys = wanted.keys().chain(built.keys().filter(|key| !wanted.has(key)));
    reply(keys.filter(is_listed).map(row).collect::<Value>())
}

pub fn rebuild(site: &mut Site, call: &Call) -> Outcome<Reply> {
    site.guest(call)?.check_lock()?;
    site.require_writable(call)?;
    site.change_guest(call, |site, guest| build(site, guest))?;
    Ok(Reply::nothing())
}

pub fn boot(site: &Site, guest: &mut Guest) -> Outcome {
    build(site, guest)?;
    read_drive(guest);
    Ok(())
}

/// Any change to the data makes cloud-init take the guest for a new instance.
pub fn read_drive(guest: &mut Guest) {
    if has_drive(guest) && guest.booted_instance.as_ref() != Some(&guest.cloud_init_drive) {
        guest.booted_instance = Some(guest.cloud_init_drive.clone());
        guest.first_boots += 1;
    }
}

fn has_drive(guest: &Guest) -> bool {
    guest.volumes().any(|(_, volid)| is_cloud_init(volid))
}

fn build(site: &Site, guest: &mut Guest) -> Outcome {
    if has_drive(guest) {
        for (_, snippet) in Properties::read(guest.config.text("cicustom"), "user").iter() {
            ensure!(site.file_path(guest.host, snippet)?.is_file(), "volume '{snippet}' does not exist");
        }
        guest.cloud_init_drive = guest.cloud_init_settings();
    }
    Ok(())
}
