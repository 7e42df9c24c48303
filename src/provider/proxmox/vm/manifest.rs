//! The keys of `kind: ProxmoxVM`.

use crate::document::{OneOrMany, Problem, Scalar, choices, scalar};
use crate::manifest::{Password, Text};
use crate::provider::guest::{GuestLifecycle, NicModel, Power, SshKey};
use crate::provider::powerdns::GuestDns;
use crate::value::{Domain, Ip, Mac, Memory, Name, NicAddress, Size};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

/// A virtual machine on Proxmox VE. Keys that are left out are not managed.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct VmManifest {
    /// The Proxmox provider in the host configuration. Default: the only one, or the default one.
    pub provider: Option<String>,
    /// The guest's id, unique in the Proxmox cluster.
    #[schemars(range(min = 100, max = 999_999_999))]
    pub vmid: u32,
    /// The Proxmox host that it runs on. Changing it migrates the guest. Default: its template's, or the first one.
    pub host: Option<Identifier>,
    /// Hosts on any of which it may run. It is created on `host`, or on one of these chosen by its id.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<Identifier>,
    /// Its name in Proxmox, which cloud-init takes as its host name. Default: `hostname`.
    pub name: Option<Name>,
    /// Its name in DNS. Default: `name`, or else `metadata.name`.
    pub hostname: Option<Name>,
    /// The template to copy at creation. Changing it does not affect a guest that exists.
    pub clone: Option<CloneSource>,
    /// The notes that Proxmox shows, in Markdown.
    pub description: Option<Text>,
    /// Its whole set of tags.
    pub tags: Option<Vec<Tag>>,
    /// Keep it running or stopped. Without this it is started once, when it is created.
    pub power: Option<Power>,
    /// Start it when its host boots.
    pub on_boot: Option<bool>,
    /// Have Proxmox refuse to destroy it or to remove its disks.
    pub protection: Option<bool>,
    /// The operating system that Proxmox tunes for. `l26` is Linux.
    pub os_type: Option<OsType>,
    /// Its processors.
    #[serde(default)]
    pub cpu: Cpu,
    /// Its memory, as in `4GiB`. A bare figure is MiB.
    pub memory: Option<Memory>,
    /// The QEMU guest agent.
    #[serde(default)]
    pub agent: Agent,
    /// The controller of its `scsi` disks.
    pub scsi_controller: Option<ScsiController>,
    /// Its disks by slot, such as `scsi0` or `virtio0`. A disk that is removed here stays attached, as an orphan.
    #[serde(default)]
    #[schemars(extend("propertyNames" = {
        "pattern": "^(ide[0-3]|sata[0-5]|scsi([12]?[0-9]|30)|virtio([0-9]|1[0-5]))$",
        "patternErrorMessage": "the slots are scsi0 to scsi30, virtio0 to virtio15, sata0 to sata5 and ide0 to ide3"
    }))]
    pub disks: BTreeMap<String, Disk>,
    /// Its network interfaces by slot, such as `net0`.
    #[serde(default)]
    #[schemars(extend("propertyNames" = {"pattern": "^net([12]?[0-9]|3[01])$", "patternErrorMessage": "the slots are net0 to net31"}))]
    pub nics: BTreeMap<String, Nic>,
    /// The slots to boot from, in order.
    #[schemars(length(min = 1))]
    pub boot_order: Option<Vec<Identifier>>,
    /// What cloud-init sets up. A change takes effect at the guest's next boot, and does not restart it.
    #[serde(default)]
    pub cloud_init: CloudInit,
    /// Publish its addresses in PowerDNS.
    pub dns: Option<GuestDns>,
    /// Values for templates.
    pub vars: Option<serde_json::Map<String, serde_json::Value>>,
    /// Adoption, renaming, ignored keys, dependencies and how it is destroyed.
    #[serde(default)]
    pub lifecycle: GuestLifecycle,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CloneSource {
    /// The template's name or vmid.
    #[schemars(extend("type" = ["string", "integer"], "format" = "name-or-id"))]
    pub from: String,
    /// Copy the disks, rather than link them to the template's. Default: true.
    pub full: Option<bool>,
    /// The storage for the copies. Default: where the template's disks are.
    pub storage: Option<Identifier>,
    /// The format of the copies, where the storage offers a choice.
    pub format: Option<DiskFormat>,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cpu {
    /// Cores in each socket.
    #[schemars(range(min = 1, max = 8192))]
    pub cores: Option<u32>,
    /// The number of sockets.
    #[schemars(range(min = 1, max = 64))]
    pub sockets: Option<u32>,
    /// The processor model, such as `host` or `x86-64-v2-AES`.
    #[serde(rename = "type")]
    pub model: Option<Identifier>,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Agent {
    /// Whether Proxmox talks to an agent in the guest. DNS needs one to learn an address from DHCP.
    pub enabled: Option<bool>,
    /// Trim the disks after they are moved or migrated.
    pub trim: Option<bool>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Disk {
    /// The size, with a unit. A disk grows in place and never shrinks.
    pub size: Option<Size>,
    /// The storage that holds it. Changing it moves the disk.
    pub storage: Option<Identifier>,
    /// The format that a new or moved disk gets, where the storage offers a choice.
    pub format: Option<DiskFormat>,
    /// Pass the guest's TRIM requests to the storage.
    pub discard: Option<bool>,
    /// Show it to the guest as a solid-state drive. Not on `virtio`.
    pub ssd: Option<bool>,
    /// Give it an I/O thread of its own. Only on `scsi` and `virtio`.
    pub io_thread: Option<bool>,
    /// The host's cache mode.
    pub cache: Option<Cache>,
    /// Include it in backups.
    pub backup: Option<bool>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Nic {
    /// The host's bridge that it is plugged into. A NIC that the template does not have needs one.
    pub bridge: Option<Identifier>,
    /// The card that the guest sees. Default: the template's, or `virtio`.
    pub model: Option<NicModel>,
    /// Its MAC address. Default: derived at creation from the project, the guest's name and the slot.
    pub mac: Option<Mac>,
    /// The VLAN tag.
    #[schemars(range(min = 1, max = 4094))]
    pub vlan: Option<u32>,
    /// The largest packet, in bytes. 1 means the bridge's.
    #[schemars(range(min = 1, max = 65520))]
    pub mtu: Option<u32>,
    /// Filter it through the Proxmox firewall.
    pub firewall: Option<bool>,
    /// What cloud-init configures, one for each family: an address with its prefix length, `dhcp`, `dhcp6` or `auto`.
    #[serde(default, skip_serializing_if = "OneOrMany::is_empty")]
    pub address: OneOrMany<NicAddress>,
    /// The default gateway, one for each family.
    #[serde(default, skip_serializing_if = "OneOrMany::is_empty")]
    pub gateway: OneOrMany<Ip>,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CloudInit {
    /// The user that gets the password and the keys. Default: the image's own.
    pub user: Option<Identifier>,
    /// That user's password, best given as `{secret: NAME}`.
    pub password: Option<Password>,
    /// That user's SSH public keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ssh_keys: Vec<SshKey>,
    /// DNS servers. Default: the host's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nameservers: Vec<Ip>,
    /// DNS search domains. Default: the host's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub search_domains: Vec<Domain>,
    /// Upgrade the guest's packages at first boot. Proxmox's default is true.
    pub upgrade: Option<bool>,
    /// The storage for the cloud-init drive, if the guest has none. Default: that of its first disk.
    pub storage: Option<Identifier>,
}

choices! {
    DiskFormat { Raw = "raw", Qcow2 = "qcow2", Vmdk = "vmdk" }
    Cache { None = "none", Through = "writethrough", Back = "writeback", Unsafe = "unsafe", Direct = "directsync" }
    ScsiController {
        Single = "virtio-scsi-single", Pci = "virtio-scsi-pci", Lsi = "lsi", Lsi810 = "lsi53c810", Mega = "megasas", Vmware = "pvscsi"
    }
    OsType {
        Linux = "l26", OldLinux = "l24", Win11 = "win11", Win10 = "win10", Win8 = "win8", Win7 = "win7", Vista = "wvista",
        Win2008 = "w2k8", Win2003 = "w2k3", Win2000 = "w2k", WinXp = "wxp", Solaris = "solaris", Other = "other"
    }
}

/// The name of a host, storage, bridge or the like. It holds nothing that could end a part of a property string.
#[derive(Clone, PartialEq, Eq)]
pub struct Identifier(pub String);

impl Scalar for Identifier {
    const FORMAT: &'static str = "identifier";

    fn parse(text: &str) -> Result<Self, Problem> {
        let text = text.trim();
        if text.is_empty()
            || text.starts_with('.')
            || !text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        {
            return Err(Problem::new(format!("`{text}` is not a name that Proxmox takes"))
                .hint("use letters, digits, `-`, `_` and dots"));
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for Identifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub struct Tag(String);

impl Scalar for Tag {
    const FORMAT: &'static str = "tag";

    fn parse(text: &str) -> Result<Self, Problem> {
        let tag = text.trim().to_ascii_lowercase();
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        if !tag.starts_with(is_word) || !tag.chars().all(|c| is_word(c) || "+.-".contains(c)) {
            return Err(Problem::new(format!("`{text}` is not one tag"))
                .hint("list each on its own, in letters, digits, `_`, `+`, `.` and `-`"));
        }
        Ok(Self(tag))
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

scalar!(Identifier, Tag);
