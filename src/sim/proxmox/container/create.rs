//! Creating a container.

use super::{check_hook_script, check_mtu, permissions, requested_options, volumes};
use crate::sim::proxmox::api::restore::restore;
use crate::sim::proxmox::call::{Call, Reply};
use crate::sim::proxmox::error::{Outcome, ensure};
use crate::sim::proxmox::guest::{Guest, is_attached_volume};
use crate::sim::proxmox::properties::Properties;
use crate::sim::proxmox::schema::formats::check_ssh_keys;
use crate::sim::proxmox::site::Site;

const DISTRIBUTIONS: [&str; 9] =
    ["alpine", "archlinux", "centos", "devuan", "fedora", "gentoo", "nixos", "opensuse", "ubuntu"];

pub fn create(site: &mut Site, call: &Call) -> Outcome<Reply> {
    if call.params.flag("restore") {
        let overrides = requested_options(call);
        overrides.iter().try_for_each(|(key, value)| permissions::check(site, call, &overrides, key, Some(value)))?;
        return restore(site, call, call.params.text("ostemplate"), overrides);
    }
    site.check_unused_id(call.vmid())?;
    site.check_creation(call)?;
    let mut options = requested_options(call);
    let unprivileged = options.remove("unprivileged").map_or(call.version() > 8, |value| value == "1");
    if !unprivileged && call.version() > 8 {
        site.require(&call.caller, "/", "Sys.Modify")?;
    }
    let privilege_level: Properties = unprivileged.then_some(("unprivileged", "1")).into_iter().collect();
    options.iter().try_for_each(|(key, value)| permissions::check(site, call, &privilege_level, key, Some(value)))?;
    options.0.extend(privilege_level.0);

    check_ssh_keys(call.params.text("ssh-public-keys"))?;
    check_hook_script(site, call)?;
    let template = call.params.text("ostemplate");
    site.require_volume(&call.caller, template)?;
    ensure!(
        site.content_of(template)? == "vztmpl",
        "unable to use volume {template} - content type needs to be 'vztmpl'"
    );

    options.set_default("rootfs", format!("{}:4", call.params.get("storage").unwrap_or("local")));
    let mut storages = Vec::new();
    for (_, value) in options.iter().filter(|(key, _)| is_attached_volume(key)) {
        volumes::check_access(site, call, value)?;
        storages.extend(site.storage_of(value));
    }
    Ok(site.creation_task(call, storages, move |site, call, guest| build(site, call, guest, options)))
}

fn build(site: &mut Site, call: &Call, guest: &mut Guest, mut options: Properties) -> Outcome {
    check_mtu(site, call, &options)?;
    let template = call.params.text("ostemplate");
    ensure!(site.volume(call.host, template).is_ok(), "volume '{template}' does not exist");
    // In reverse, so that the root file system gets disk 0.
    for (slot, value) in options.0.iter_mut().rev().filter(|(key, _)| is_attached_volume(key)) {
        *value = volumes::realise(site, guest, value)?;
        guest.config.set(slot, &value);
    }
    let origin = site.volume(call.host, template)?.origin.clone().unwrap_or_default();
    let detected = DISTRIBUTIONS.into_iter().find(|name| template.contains(name) || origin.contains(name));
    options.set_default("ostype", detected.unwrap_or("debian"));
    options.set_default("arch", "amd64");
    options.set_default("hostname", format!("CT{}", guest.vmid));
    options.set_default("memory", 512);
    options.set_default("swap", 512);
    guest.store_all(&options);
    guest.password = call.params.get("password").map(str::to_owned);
    guest.ssh_keys = call.params.get("ssh-public-keys").map(str::to_owned);
    guest.os_template = Some(template.to_owned());
    Ok(())
}
