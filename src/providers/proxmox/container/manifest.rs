//! The keys of `kind: ProxmoxContainer`.

use super::super::file::FileRef;
use super::super::guest::manifest::{Common, Link};
use super::super::names::{Identifier, MountPath, VolumeSize, is_zero};
use crate::base::document::{OneOrMany, Problem, Scalar, choices, scalar};
use crate::base::value::{Domain, Ip, Memory, Name, Size};
use crate::manifest::{Password, Text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

/// An LXC container on Proxmox VE. Keys that are left out are not managed.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct ContainerManifest {
    #[serde(flatten)]
    pub common: Common,
    /// Its host name, short or in full, which is also its name in Proxmox and in DNS. Default: `metadata.name`.
    pub hostname: Option<Name>,
    /// The archive that it is created from. Set only at creation. One that is adopted needs none.
    pub os_template: Option<FileRef>,
    /// The distribution whose network files Proxmox writes. Default: detected from the template.
    pub os_type: Option<Distribution>,
    /// Map its root to an ordinary user of the host. Set only at creation. Default: true.
    pub unprivileged: Option<bool>,
    /// Its processors.
    #[serde(default)]
    pub cpu: Cpu,
    /// The swap that it may use, as in `512MiB`, or 0.
    pub swap: Option<Swap>,
    /// Its root file system.
    pub rootfs: Rootfs,
    /// Further volumes by slot, such as `mp0`. One that is removed here stays attached, as an orphan.
    #[serde(default)]
    #[schemars(extend("propertyNames" = mount_slots()))]
    pub mounts: BTreeMap<String, Mount>,
    /// Folders of the host by slot, such as `mp1`. The provider must allow `bindMounts`.
    #[serde(default)]
    #[schemars(extend("propertyNames" = mount_slots()))]
    pub bind_mounts: BTreeMap<String, BindMount>,
    /// Device nodes of the host by slot, such as `dev0`. The provider must allow `rawDevices`.
    #[serde(default)]
    #[schemars(extend("propertyNames" = {"pattern": "^dev([1-9]?[0-9]|1[0-9]{2}|2[0-4][0-9]|25[0-5])$", "patternErrorMessage": "the slots are dev0 to dev255"}))]
    pub devices: BTreeMap<String, DeviceNode>,
    /// All its raw `lxc.*` lines, as one text. They need SSH to its host, and the provider must allow `rawLxc`.
    pub lxc: Option<Text>,
    /// Its network interfaces by slot, such as `net0`.
    #[serde(default)]
    #[schemars(extend("propertyNames" = {"pattern": "^net([12]?[0-9]|3[01])$", "patternErrorMessage": "the slots are net0 to net31"}))]
    pub nics: BTreeMap<String, Nic>,
    /// DNS servers. Default: the host's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nameservers: Vec<Ip>,
    /// DNS search domains. Default: the host's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub search_domains: Vec<Domain>,
    /// What it may do beyond an ordinary container. For all but `nesting` the provider must allow `containerFeatures`.
    #[serde(default)]
    pub features: Features,
    /// Root's password, best given as `{secret: NAME}`. Set only at creation.
    pub password: Option<Password>,
    /// Root's SSH public keys. An item may hold several, or name a `{file: PATH}`. Changing them later needs SSH to its host.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ssh_keys: Vec<Text>,
    /// Shell commands that run once inside it, as root and in order, after it first starts. They need SSH to its host.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub first_boot: Vec<Text>,
}

fn mount_slots() -> serde_json::Value {
    serde_json::json!({"pattern": "^mp([1-9]?[0-9]|1[0-9]{2}|2[0-4][0-9]|25[0-5])$", "patternErrorMessage": "the slots are mp0 to mp255"})
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cpu {
    /// How many of the host's cores it sees. Default: all.
    #[schemars(range(min = 1, max = 8192))]
    pub cores: Option<u32>,
    /// The most processor time that it gets, in cores, as in `1.5`. 0 is no limit.
    #[schemars(range(min = 0, max = 8192))]
    pub limit: Option<serde_json::Number>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rootfs {
    /// The storage that holds it. Changing it moves the volume, while the container is stopped.
    pub storage: Identifier,
    /// The size, with a unit. It grows in place and never shrinks. 0 is no limit, on a directory, ZFS or Btrfs.
    pub size: VolumeSize,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Mount {
    /// Where it appears in the container.
    pub path: MountPath,
    /// The storage that holds it. Changing it moves the volume, while the container is stopped.
    pub storage: Identifier,
    /// The size, with a unit. It grows in place and never shrinks. 0 is no limit, on a directory, ZFS or Btrfs.
    pub size: VolumeSize,
    /// Include it in backups. Proxmox's default is false.
    pub backup: Option<bool>,
    /// Mount it read-only.
    pub read_only: Option<bool>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BindMount {
    /// The folder on the host.
    pub host_path: MountPath,
    /// Where it appears in the container.
    pub path: MountPath,
    /// Mount it read-only.
    pub read_only: Option<bool>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DeviceNode {
    /// The device on the host, as in `/dev/net/tun`. It appears under the same path in the container.
    pub path: MountPath,
    /// Its permissions in the container, in octal and in quotes, as in "0660".
    #[schemars(extend("pattern" = "^0?[0-7]{3}$", "patternErrorMessage" = "write it as in \"0660\""))]
    pub mode: Option<String>,
    /// The user that owns it in the container.
    pub uid: Option<u32>,
    /// The group that owns it in the container.
    pub gid: Option<u32>,
    /// Deny the container writing to it.
    pub read_only: Option<bool>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[schemars(deny_unknown_fields, rename = "ContainerNic")]
pub struct Nic {
    /// Its name in the container. Default: `eth0` for `net0`, and so on.
    pub name: Option<Identifier>,
    #[serde(flatten)]
    pub link: Link,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Features {
    /// Let it run containers of its own, as systemd and Docker need.
    pub nesting: Option<bool>,
    /// Let it use the kernel's keyring, as Docker needs.
    pub keyctl: Option<bool>,
    /// Let it mount FUSE file systems.
    pub fuse: Option<bool>,
    /// Let it make some device nodes.
    pub mknod: Option<bool>,
    /// The types of file system that it may mount, such as `nfs`.
    #[serde(default, skip_serializing_if = "OneOrMany::is_empty")]
    pub mount: OneOrMany<Identifier>,
}

choices! {
    Distribution {
        Alpine = "alpine", Arch = "archlinux", CentOs = "centos", Debian = "debian", Devuan = "devuan", Fedora = "fedora",
        Gentoo = "gentoo", NixOs = "nixos", OpenSuse = "opensuse", Ubuntu = "ubuntu", Unmanaged = "unmanaged"
    }
}

/// Like memory, but it may be none.
#[derive(Clone, Copy)]
pub struct Swap(pub Size);

impl Scalar for Swap {
    const FORMAT: &'static str = "swap";
    const NUMERIC: bool = true;

    fn parse(text: &str) -> Result<Self, Problem> {
        if is_zero(text) { Ok(Self(Size(0))) } else { Memory::parse(text).map(|memory| Self(memory.0)) }
    }
}

impl fmt::Display for Swap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

scalar!(Swap);
