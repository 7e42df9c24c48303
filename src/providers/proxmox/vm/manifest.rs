//! The keys of `kind: ProxmoxVM`.

use super::super::file::FileRef;
use super::super::guest::manifest::{Common, Link};
use super::super::names::{Identifier, is_identifier};
use super::disks::{Disk, DiskFormat, HostDisk};
use crate::base::document::{checked_text, choices};
use crate::base::value::{Memory, Name};
use crate::manifest::Text;
use crate::provider::cloud_init::Shorthand;
use crate::provider::guest::NicModel;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::Number;
use std::borrow::Cow;
use std::collections::BTreeMap;

/// A virtual machine on Proxmox VE. Keys that are left out are not managed.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct VmManifest {
    #[serde(flatten)]
    pub common: Common,
    /// Its name in Proxmox, which cloud-init takes as its host name. Default: `hostname`.
    pub name: Option<Name>,
    /// Its name in DNS. Default: `name`, or else `metadata.name`.
    pub hostname: Option<Name>,
    /// The template to copy at creation. Changing it does not affect a guest that exists.
    pub clone: Option<CloneSource>,
    /// Make it a template, which never runs and which other VMs name in `clone.from`. This cannot be undone.
    pub template: Option<bool>,
    /// The firmware. `ovmf` is UEFI, and wants an `efiDisk`.
    pub bios: Option<Bios>,
    /// The chipset: `pc`, `q35`, or a version such as `pc-q35-9.0`.
    #[schemars(extend("pattern" = "^(pc|q35|virt)[a-z0-9.+-]*$", "patternErrorMessage" = "write `pc`, `q35`, or a version as in `pc-q35-9.0`"))]
    pub machine: Option<String>,
    /// The disk in which UEFI keeps its variables.
    pub efi_disk: Option<EfiDisk>,
    /// An emulated TPM, and the disk with its state.
    pub tpm: Option<Tpm>,
    /// The operating system that Proxmox tunes for. `l26` is Linux.
    pub os_type: Option<OsType>,
    /// Its processors.
    #[serde(default)]
    pub cpu: Cpu,
    /// What its firmware says of the machine.
    #[serde(default)]
    pub smbios: Smbios,
    /// Lets a host that runs short take memory back.
    #[serde(default)]
    pub balloon: Balloon,
    /// The QEMU guest agent.
    #[serde(default)]
    pub agent: Agent,
    /// The controller of its `scsi` disks.
    pub scsi_controller: Option<ScsiController>,
    /// Its disks by slot, such as `scsi0` or `virtio0`. A disk that is removed here stays attached, as an orphan.
    #[serde(default)]
    #[schemars(extend("propertyNames" = disk_slots()))]
    pub disks: BTreeMap<String, Disk>,
    /// Disks of its host by slot, such as `scsi1`. trueup only attaches and detaches them. The provider must allow `rawDevices`.
    #[serde(default)]
    #[schemars(extend("propertyNames" = disk_slots()))]
    pub host_disks: BTreeMap<String, HostDisk>,
    /// Its network interfaces by slot, such as `net0`.
    #[serde(default)]
    #[schemars(extend("propertyNames" = {"pattern": "^net([12]?[0-9]|3[01])$", "patternErrorMessage": "the slots are net0 to net31"}))]
    pub nics: BTreeMap<String, Nic>,
    /// Its CD drives by slot, such as `ide2`: an ISO, or `empty`.
    #[serde(default)]
    #[schemars(extend("propertyNames" = {
        "pattern": "^(ide[0-3]|sata[0-5]|scsi([12]?[0-9]|30))$",
        "patternErrorMessage": "the slots are ide0 to ide3, sata0 to sata5 and scsi0 to scsi30"
    }))]
    pub cdroms: BTreeMap<String, Medium>,
    /// Its serial ports by slot, as in `serial0: socket`.
    #[serde(default)]
    #[schemars(extend("propertyNames" = {"pattern": "^serial[0-3]$", "patternErrorMessage": "the slots are serial0 to serial3"}))]
    pub serials: BTreeMap<String, Serial>,
    /// PCI devices by slot, such as `hostpci0`, through the cluster's resource mappings.
    #[serde(default)]
    #[schemars(extend("propertyNames" = {"pattern": "^hostpci([0-9]|1[0-5])$", "patternErrorMessage": "the slots are hostpci0 to hostpci15"}))]
    pub pci: BTreeMap<String, PciDevice>,
    /// USB devices by slot, such as `usb0`, through the cluster's resource mappings.
    #[serde(default)]
    #[schemars(extend("propertyNames" = {"pattern": "^usb([0-9]|1[0-3])$", "patternErrorMessage": "the slots are usb0 to usb13"}))]
    pub usb: BTreeMap<String, UsbDevice>,
    /// The slots to boot from, in order.
    #[schemars(length(min = 1))]
    pub boot_order: Option<Vec<Identifier>>,
    /// What cloud-init sets up. A change takes effect at the guest's next boot, and does not restart it.
    #[serde(default)]
    pub cloud_init: CloudInit,
}

fn disk_slots() -> serde_json::Value {
    serde_json::json!({
        "pattern": "^(ide[0-3]|sata[0-5]|scsi([12]?[0-9]|30)|virtio([0-9]|1[0-5]))$",
        "patternErrorMessage": "the slots are scsi0 to scsi30, virtio0 to virtio15, sata0 to sata5 and ide0 to ide3"
    })
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CloneSource {
    /// The template's name or vmid, or the name of a `ProxmoxVM` that is one. Of several with one name, it is the one on the guest's host.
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
    /// Show the guest a NUMA topology.
    pub numa: Option<bool>,
    /// The most processor time that it gets, in cores, as in `1.5`. 0 is no limit.
    #[schemars(range(min = 0, max = 128))]
    pub limit: Option<Number>,
    /// Features to add to the model or take from it, as in `[+aes, -pcid]`. Proxmox takes only some.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flags: Vec<CpuFlag>,
}

checked_text! {
    CpuFlag, "cpu-flag", "a processor's flag", "start it with `+` or `-`, as in `+aes`",
    |text| is_identifier(text.strip_prefix(['+', '-'])?).then(|| text.to_ascii_lowercase());
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Smbios {
    /// The machine's UUID. Default: one that Proxmox makes up.
    #[schemars(extend("pattern" = "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$", "patternErrorMessage" = "write 32 hex digits in five groups, as `uuidgen` prints them"))]
    pub uuid: Option<String>,
    /// Its serial number. cloud-init and Talos can read from it where to find their configuration.
    pub serial: Option<String>,
    /// Who made it.
    pub manufacturer: Option<String>,
    /// The product's name.
    pub product: Option<String>,
    /// The product's version.
    pub version: Option<String>,
    /// The product's stock number.
    pub sku: Option<String>,
    /// The product's family.
    pub family: Option<String>,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Balloon {
    /// Whether the guest has the balloon device. Proxmox's default is true.
    pub enabled: Option<bool>,
    /// The memory that the guest is always left with. Default: all of it.
    pub minimum: Option<Memory>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EfiDisk {
    /// The storage that holds it. Changing it moves the disk.
    pub storage: Identifier,
    /// Its format, where the storage offers a choice. Changing it converts the disk.
    pub format: Option<DiskFormat>,
    /// The size of the variable store. Set only at creation. Default: `4m`, which Secure Boot needs.
    #[serde(rename = "type")]
    pub size: Option<EfiType>,
    /// Start with the usual Secure Boot keys, and Secure Boot on. Set only at creation.
    pub pre_enrolled_keys: Option<bool>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tpm {
    /// The storage that holds its state.
    pub storage: Identifier,
    /// The TPM's version. Set only at creation. Default: `v2.0`.
    pub version: Option<TpmVersion>,
}

#[derive(Deserialize, Serialize)]
#[serde(untagged)]
pub enum Medium {
    File(FileRef),
    Empty(String),
}

impl JsonSchema for Medium {
    fn schema_name() -> Cow<'static, str> {
        "Medium".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = FileRef::json_schema(generator);
        schema.insert("type".into(), serde_json::json!(["string", "object"]));
        schema.insert("pattern".into(), "^(empty|none)$".into());
        schema.insert(
            "patternErrorMessage".into(),
            "write `{ref: NAME}`, `{volume: \"local:iso/x.iso\"}` or `empty`".into(),
        );
        schema
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PciDevice {
    /// The name of a PCI mapping of the Proxmox cluster.
    pub mapping: Identifier,
    /// Attach it as PCI Express, which needs `machine: q35`.
    pub pcie: Option<bool>,
    /// Show the guest the device's ROM. Proxmox's default is true.
    pub rom_bar: Option<bool>,
    /// Make it the guest's main graphics card.
    pub primary_gpu: Option<bool>,
    /// The type of mediated device to make of it.
    pub mdev: Option<Identifier>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UsbDevice {
    /// The name of a USB mapping of the Proxmox cluster.
    pub mapping: Identifier,
    /// Attach it to a USB 3 controller, which matters only to older machine versions.
    pub usb3: Option<bool>,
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
#[schemars(deny_unknown_fields)]
pub struct Nic {
    /// The card that the guest sees. Default: the template's, or `virtio`.
    pub model: Option<NicModel>,
    /// How many packet queues a `virtio` card has, best as many as the guest has cores.
    #[schemars(range(max = 64))]
    pub queues: Option<u32>,
    #[serde(flatten)]
    pub link: Link,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct CloudInit {
    #[serde(flatten)]
    pub shorthand: Shorthand,
    /// Your own user data. Any of the four custom files replaces all that Proxmox would generate from the keys above.
    pub user_data: Option<Text>,
    /// Your own meta-data. Default, beside other custom files: a fixed instance id and the host name.
    pub meta_data: Option<Text>,
    /// Your own network configuration. Default, beside other custom files: made from the NICs if any has a static address, and otherwise DHCP on the first.
    pub network_config: Option<Text>,
    /// Your own vendor data.
    pub vendor_data: Option<Text>,
    /// The storage for a new cloud-init drive, by default its first disk's; or for the ISO of custom files, by default `local`.
    pub storage: Option<Identifier>,
}

impl CloudInit {
    /// In the order of the seed's files.
    pub fn files(&self) -> [Option<&Text>; 4] {
        [&self.meta_data, &self.network_config, &self.user_data, &self.vendor_data].map(Option::as_ref)
    }
}

choices! {
    Bios { SeaBios = "seabios", Ovmf = "ovmf" }
    EfiType { Small = "2m", Large = "4m" }
    TpmVersion { Old = "v1.2", Current = "v2.0" }
    Serial { Socket = "socket" }
    ScsiController {
        Single = "virtio-scsi-single", Pci = "virtio-scsi-pci", Lsi = "lsi", Lsi810 = "lsi53c810", Mega = "megasas", Vmware = "pvscsi"
    }
    OsType {
        Linux = "l26", OldLinux = "l24", Win11 = "win11", Win10 = "win10", Win8 = "win8", Win7 = "win7", Vista = "wvista",
        Win2008 = "w2k8", Win2003 = "w2k3", Win2000 = "w2k", WinXp = "wxp", Solaris = "solaris", Other = "other"
    }
}
