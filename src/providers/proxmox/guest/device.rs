//! The fields that belong to a device, and the slot in Proxmox's configuration that holds it.

use super::super::properties::Properties;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Group {
    Disks,
    /// Disks of the host, which are not the guest's to destroy.
    HostDisks,
    EfiDisk,
    Tpm,
    Rootfs,
    Mounts,
    BindMounts,
    /// A container's device nodes.
    Devices,
    Nics,
    Pci,
    Usb,
}

/// Each group's key in the spec, and its slot if it can have only one.
const GROUPS: [(Group, &str, Option<&str>); 11] = [
    (Group::HostDisks, "hostDisks", None),
    (Group::Devices, "devices", None),
    (Group::Disks, "disks", None),
    (Group::EfiDisk, "efiDisk", Some("efidisk0")),
    (Group::Tpm, "tpm", Some("tpmstate0")),
    (Group::Rootfs, "rootfs", Some("rootfs")),
    (Group::Mounts, "mounts", None),
    (Group::BindMounts, "bindMounts", None),
    (Group::Nics, "nics", None),
    (Group::Pci, "pci", None),
    (Group::Usb, "usb", None),
];

impl Group {
    pub fn holds_data(self) -> bool {
        matches!(self, Self::Disks | Self::EfiDisk | Self::Tpm | Self::Rootfs | Self::Mounts)
    }
}

/// A key such as `disks.scsi0.size` or `rootfs`.
#[derive(Clone, Copy)]
pub struct Device<'a> {
    pub group: Group,
    pub slot: &'a str,
    /// The device's own key, as in `disks.scsi0`.
    pub field: &'a str,
    /// Empty for the device itself.
    pub setting: &'a str,
}

impl<'a> Device<'a> {
    pub fn parse(key: &'a str) -> Option<Self> {
        let split = |text: &'a str| text.split_once('.').unwrap_or((text, ""));
        let (first, rest) = split(key);
        let (group, _, only_slot) = GROUPS.into_iter().find(|(_, name, _)| *name == first)?;
        let (slot, setting) = only_slot.map_or_else(|| split(rest), |slot| (slot, rest));
        let field = key.strip_suffix(setting)?.trim_end_matches('.');
        (!slot.is_empty()).then_some(Self { group, slot, field, setting })
    }

    pub fn key(&self, setting: &str) -> String {
        format!("{}.{setting}", self.field)
    }

    /// What the slot holds instead, if its value is no device of this group. Overwriting that would detach it.
    pub fn stranger(&self, stored: &str) -> Option<&'static str> {
        let drive = Properties::parse(self.slot, stored);
        let is_path = drive.get("file").is_some_and(|file| file.starts_with('/'));
        match self.group {
            Group::Disks | Group::HostDisks if drive.get("media") == Some("cdrom") => Some("a CD drive"),
            Group::Disks if is_path => Some("a disk of the host"),
            Group::Mounts if is_path => Some("a bind mount"),
            Group::BindMounts | Group::HostDisks if !is_path => Some("a volume"),
            _ => None,
        }
    }
}
