//! `options`: keys of Proxmox's configuration that the spec has no word for.

use super::super::properties::{family, is_drive};
use super::binding::binding;
use super::{Device, GuestType};
use crate::base::document::Problem;

/// Parameters of the call, and keys that Proxmox or trueup keeps for itself.
pub const NOT_SETTINGS: [&str; 13] = [
    "delete",
    "force",
    "revert",
    "digest",
    "skiplock",
    "background_delay",
    "import-working-storage",
    "lock",
    "node",
    "vmid",
    "vmgenid",
    "meta",
    "parent",
];

/// The key of the configuration in which a field lives.
pub fn home(guest_type: GuestType, field: &str) -> Option<String> {
    binding(guest_type, field).map(|binding| binding.key).or_else(|| Some(Device::parse(field)?.slot.to_owned()))
}

/// `fields` are those that the rest of the spec declares.
pub fn check<'a>(
    guest_type: GuestType,
    key: &str,
    value: &str,
    mut fields: impl Iterator<Item = &'a str>,
) -> Result<(), Problem> {
    let refuse = |hint: String| Err(Problem::new(format!("`{key}` cannot be set through `options`")).hint(hint));
    let instead = match family(key) {
        _ if NOT_SETTINGS.contains(&key) => {
            return refuse("it is not a setting that a manifest can manage; remove it".into());
        }
        _ if is_drive(key) => {
            guest_type.pick("`disks`, `hostDisks`, `cdroms`, `efiDisk` or `tpm`", "`rootfs`, `mounts` or `bindMounts`")
        }
        "cdrom" => "`cdroms`",
        "net" => "`nics`",
        "description" => "`description`",
        "tags" => "`tags`",
        "hookscript" => "`hookScript`",
        "cipassword" => "`cloudInit.password`",
        "features" => "`features`",
        "template" => "`template`",
        "unprivileged" => "`unprivileged`",
        _ if value.is_empty() || value.contains(char::is_control) => return refuse("give it one line of text".into()),
        _ => {
            let rival = fields.find(|field| home(guest_type, field).as_deref() == Some(key));
            return rival.map_or(Ok(()), |field| refuse(format!("`{field}` sets it too; keep one of them")));
        }
    };
    refuse(format!("use {instead}"))
}
