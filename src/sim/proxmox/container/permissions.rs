//! Which privilege each configuration key of a container needs.

use crate::sim::proxmox::call::Call;
use crate::sim::proxmox::error::{ApiError, Outcome};
use crate::sim::proxmox::guest::{is_volume, volume_of};
use crate::sim::proxmox::properties::{Properties, family};
use crate::sim::proxmox::site::Site;

fn root_only(what: &str) -> Outcome {
    Err(ApiError::Forbidden(format!("{what} is only allowed for root@pam")))
}

/// Checks setting `key` to `new`, or deleting it, on a container configured as `config`.
pub fn check(site: &Site, call: &Call, config: &Properties, key: &str, new: Option<&str>) -> Outcome {
    let require = |privilege| site.require_on_guest(&call.caller, call.vmid(), call.params.get("pool"), privilege);
    match family(key) {
        _ if call.caller.is_root() => Ok(()),
        "cores" | "cpulimit" | "cpuunits" => require("VM.Config.CPU"),
        "memory" | "swap" => require("VM.Config.Memory"),
        "hostname" | "nameserver" | "searchdomain" => require("VM.Config.Network"),
        "net" => {
            require("VM.Config.Network")?;
            config.get(key).into_iter().chain(new).try_for_each(|nic| site.require_bridge(&call.caller, nic))
        }
        "dev" => root_only("configuring device passthrough"),
        "hookscript" => root_only("changing the hookscript"),
        "tags" => site.require_on_guest(&call.caller, call.vmid(), None, "VM.Config.Options"),
        "features" if !config.flag("unprivileged") => root_only("changing feature flags for privileged container"),
        "features" => {
            let others = |value: Option<&str>| {
                Properties::read(value.unwrap_or_default(), "").filtered(|flag| flag != "nesting")
            };
            if others(config.get(key)) != others(new) {
                return root_only("changing feature flags (except nesting)");
            }
            require("VM.Allocate")
        }
        _ if is_volume(key) => match new.map(volume_of) {
            Some(path) if path.starts_with("/dev/") => root_only("mount point type device"),
            Some(path) if path.starts_with('/') => root_only("mount point type bind"),
            _ => require("VM.Config.Disk"),
        },
        _ => require("VM.Config.Options"),
    }
}
