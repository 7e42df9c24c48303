//! Which privilege each configuration key needs. What counts is that a key is named, not that it changes.

use super::{drives, mapping_of};
use crate::sim::proxmox::call::Call;
use crate::sim::proxmox::error::{Outcome, ensure};
use crate::sim::proxmox::guest::{is_cloud_init_key, is_volume, volume_of};
use crate::sim::proxmox::properties::{Properties, among, family};
use crate::sim::proxmox::site::Site;
use crate::sim::proxmox::volume::is_cloud_init;

const GROUPS: [(&str, &str); 7] = [
    ("VM.Config.CPU", "cores cpu cpulimit cpuunits numa smp sockets vcpus"),
    ("VM.Config.Memory", "allow-ksm balloon memory shares"),
    ("VM.Config.HWType", "acpi audio hotplug kvm machine rng scsihw smbios tablet vga watchdog"),
    (
        "VM.Config.Options",
        "agent autostart bios description keyboard localtime migrate_downtime migrate_speed name onboot ostype \
         protection reboot startdate startup tdf template",
    ),
    ("VM.PowerMgmt", "freeze"),
    ("VM.Config.Disk", "boot bootdisk vmstatestorage"),
    ("VM.Config.Network", "net"),
];

fn require(site: &Site, call: &Call, privileges: &str) -> Outcome {
    site.require_on_guest(&call.caller, call.vmid(), call.params.get("pool"), privileges)
}

/// The checks that need only the key, and come before any task.
pub fn check_key(site: &Site, call: &Call, key: &str) -> Outcome {
    if call.caller.is_root() || is_volume(key) || among(family(key), "serial usb hostpci virtiofs tags") {
        return Ok(());
    }
    if is_cloud_init_key(key) {
        return require(site, call, "VM.Config.Cloudinit|VM.Config.Network");
    }
    let privilege = GROUPS.iter().find(|(_, keys)| among(family(key), keys)).map(|(privilege, _)| *privilege);
    ensure!(privilege.is_some(), "only root can set '{key}' config");
    require(site, call, privilege.unwrap_or_default())?;
    if key == "startup" { site.require(&call.caller, "/", "Sys.Modify") } else { Ok(()) }
}

/// The checks of new values that come before any task.
pub fn check_options(site: &Site, call: &Call, options: &Properties) -> Outcome {
    for (key, value) in options.iter() {
        check_key(site, call, key)?;
        if is_volume(key) {
            drives::check_access(site, call, key, value)?;
        } else if family(key) == "net" {
            site.require_bridge(&call.caller, value)?;
        }
    }
    Ok(())
}

/// The checks that depend on what a slot holds, before and after. `verb` goes into the refusal.
pub fn check_value(site: &Site, call: &Call, key: &str, value: &str, verb: &str) -> Outcome {
    match family(key) {
        _ if call.caller.is_root() => Ok(()),
        "tags" => site.require_on_guest(&call.caller, call.vmid(), None, "VM.Config.Options"),
        "net" => site.require_bridge(&call.caller, value),
        "serial" | "usb" | "hostpci" | "virtiofs" => {
            let shared_folder = || {
                let id = Properties::read(value, "dirid").remove("dirid")?;
                (family(key) == "virtiofs").then(|| format!("/mapping/dir/{id}"))
            };
            if let Some(path) = mapping_of(key, value).map(|(bus, id)| bus.acl_path(&id)).or_else(shared_folder) {
                site.require(&call.caller, &path, "Mapping.Use")?;
            } else if key.starts_with("hostpci") {
                ensure!(call.caller.is_root(), "only root can set '{key}' config for non-mapped devices");
            } else {
                let emulated =
                    value == "socket" || Properties::read(value, "host").text("host").eq_ignore_ascii_case("spice");
                ensure!(emulated, "only root can {verb} '{key}' config for real devices");
            }
            require(site, call, "VM.Config.HWType")
        }
        _ if !is_volume(key) => Ok(()),
        _ if is_cloud_init(volume_of(value)) => {
            require(site, call, "VM.Config.Cloudinit").and_then(|()| require(site, call, "VM.Config.CDROM"))
        }
        _ => require(site, call, if drives::is_cdrom(value) { "VM.Config.CDROM" } else { "VM.Config.Disk" }),
    }
}
