//! The keys of `kind: LibvirtDomain`. Those that a ProxmoxVM has too are spelt as there.

use super::hardware::PciAddress;
use crate::base::document::{OneOrMany, choices};
use crate::base::value::{Ip, Mac, Memory, Name, NicAddress, Size, Word};
use crate::manifest::{GuestDns, GuestLifecycle, RolloutSpec, Text};
use crate::provider::cloud_init::Shorthand;
use crate::provider::guest::{NicModel, Power};
use crate::providers::libvirt::names::{BridgeName, HostedName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A virtual machine on a libvirt host. Keys that are left out get their default at creation and are not managed.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DomainManifest {
    /// The libvirt provider in the host configuration. Default: the only one, or the default one.
    pub provider: Option<String>,
    /// Its name in libvirt. Default: `metadata.name`.
    pub name: Option<HostedName>,
    /// Its name in DNS and for cloud-init. Default: `metadata.name`.
    pub hostname: Option<Name>,
    /// `kvm`, or `qemu` for software emulation. Default: `kvm`.
    #[serde(rename = "type")]
    pub virtualisation: Option<Virtualisation>,
    /// The notes that `virsh desc` shows.
    pub description: Option<Text>,
    /// Keep it running or stopped. Without this it is started once, when it is created.
    pub power: Option<Power>,
    /// Start it when its host boots, which libvirt calls autostart. Default: false.
    pub on_boot: Option<bool>,
    /// Its processors.
    #[serde(default)]
    pub cpu: Cpu,
    /// Its memory, as in `4GiB`. A number without a unit means MiB. Default: `1GiB`.
    pub memory: Option<Memory>,
    /// What its balloon may raise `memory` to. A guest with no balloon driver has all of this. Default: `memory`.
    pub max_memory: Option<Memory>,
    /// The machine that QEMU emulates: `q35`, `pc`, or one version of them such as `pc-q35-7.2`. Default: `q35`.
    pub machine: Option<Word>,
    /// The firmware: `seabios` for BIOS, or `ovmf` for UEFI without Secure Boot. Default: `seabios`.
    pub bios: Option<Firmware>,
    /// Its disks by slot: `vda` and up on virtio, `sda` and up on SCSI, `hda` to `hdd` on IDE. One that is removed
    /// here stays, as an orphan.
    #[serde(default)]
    #[schemars(extend("propertyNames" = {
        "pattern": "^(vd[a-y]|sd[a-z]|hd[a-d])$",
        "patternErrorMessage": "the slots are vda to vdy, sda to sdz and hda to hdd; vdz is for the cloud-init seed"
    }))]
    pub disks: BTreeMap<String, Disk>,
    /// Its CD drives by slot, such as `sda`.
    #[serde(default)]
    #[schemars(extend("propertyNames" = {"pattern": "^(sd[a-z]|hd[a-d])$", "patternErrorMessage": "the slots are sda to sdz and hda to hdd"}))]
    pub cdroms: BTreeMap<String, Cdrom>,
    /// Its network interfaces by slot, such as `net0`.
    #[serde(default)]
    #[schemars(extend("propertyNames" = {"pattern": "^net([12]?[0-9]|3[01])$", "patternErrorMessage": "the slots are net0 to net31"}))]
    pub nics: BTreeMap<String, Nic>,
    /// The slots to boot from, in order. Default: the first disk, then the first CD.
    #[schemars(length(min = 1))]
    pub boot_order: Option<Vec<Word>>,
    /// Its text consoles, for `virsh console`. Default: `[serial]`.
    pub consoles: Option<Vec<Console>>,
    /// Its screen. It listens where the host's `qemu.conf` says, which is loopback unless changed. Default: `none`.
    pub graphics: Option<Graphics>,
    /// Its display adapter. Some cloud images do not boot with `none`. Default: `vga`.
    pub video: Option<Video>,
    /// An emulated TPM, for which the host needs `swtpm`. What it stores goes with the guest.
    pub tpm: Option<Tpm>,
    /// PCI devices that it takes from the host while it runs, such as `"0000:03:00.0"`. The provider must allow
    /// `rawDevices`.
    pub pci_devices: Option<Vec<PciAddress>>,
    /// The QEMU guest agent, as in `{enabled: true}`.
    #[serde(default)]
    pub agent: Agent,
    /// What cloud-init finds in its NoCloud seed. A change does not restart the guest.
    #[serde(default)]
    pub cloud_init: CloudInit,
    /// Publish its addresses in PowerDNS.
    pub dns: Option<GuestDns>,
    /// Checks, hooks and rollback for its turns, as a cluster has them. With this, trueup restarts it by default.
    pub rollout: Option<RolloutSpec>,
    /// Values for templates and expressions. They override those of the project.
    pub vars: Option<serde_json::Map<String, serde_json::Value>>,
    /// Adoption, renaming, ignored keys, dependencies and how it is destroyed.
    #[serde(default)]
    pub lifecycle: GuestLifecycle,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Cpu {
    /// The number of virtual processors that it starts with. Default: all of `topology`, or 1.
    #[schemars(range(min = 1, max = 4096))]
    pub cores: Option<u32>,
    /// How many it can be given while it runs. Default: all of `topology`, or `cores`.
    #[schemars(range(min = 1, max = 4096))]
    pub max_cores: Option<u32>,
    /// How its processors are laid out, up to `maxCores`. Default: one socket, with one thread in each core.
    pub topology: Option<Topology>,
    /// How the processor follows the host's. Default: `host-passthrough`, or with `type: qemu` the model `qemu64`.
    pub mode: Option<CpuMode>,
    /// Instead of `mode`: a processor model, such as `EPYC` or `host`.
    #[serde(rename = "type")]
    pub model: Option<Word>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Topology {
    /// The number of sockets. Default: 1.
    #[schemars(range(min = 1, max = 4096))]
    pub sockets: Option<u32>,
    /// The cores in each socket. Default: 1.
    #[schemars(range(min = 1, max = 4096))]
    pub cores: Option<u32>,
    /// The threads in each core. Default: 1.
    #[schemars(range(min = 1, max = 4096))]
    pub threads: Option<u32>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tpm {
    /// The version of the standard. It cannot change, since the keys would be lost. Default: `v2.0`.
    pub version: Option<TpmVersion>,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Agent {
    /// Give the guest a channel for its agent. DNS needs one to learn an address that libvirt did not lease.
    pub enabled: Option<bool>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Disk {
    /// The LibvirtPool in which the disk is made. It belongs to the guest, and is destroyed with it.
    pub pool: Option<Name>,
    /// The LibvirtVolume that it starts as an overlay of. Changing it does not affect a disk that exists.
    pub base: Option<Name>,
    /// The size, with a unit. A disk grows in place and never shrinks. Default: that of `base`.
    pub size: Option<Size>,
    /// The format, which only a rebuild can change. An overlay is always `qcow2`. Default: `qcow2`.
    pub format: Option<DiskFormat>,
    /// Instead of all the above: a LibvirtVolume to attach, which outlives the guest.
    #[serde(rename = "ref")]
    pub volume: Option<Name>,
    /// Pass the guest's TRIM requests to the host. Default: false.
    pub discard: Option<bool>,
    /// For a slot from `sda` up: the bus that it is on. Default: `scsi`.
    pub bus: Option<DiskBus>,
    /// The host's cache mode. Default: QEMU's, which is `writeback`.
    pub cache: Option<Cache>,
    /// How the host does its I/O. `native` needs a `cache` of `none` or `directsync`. Default: QEMU's.
    pub io: Option<Io>,
    /// The serial number that the guest sees. Default: the slot, which gives it a lasting name in `/dev/disk/by-id`.
    #[schemars(extend(
        "pattern" = "^[A-Za-z0-9_.+-]([A-Za-z0-9_.+ -]{0,34}[A-Za-z0-9_.+-])?$",
        "patternErrorMessage" = "use at most 36 letters, digits, blanks and any of `_.+-`"
    ))]
    pub serial: Option<String>,
    /// The world-wide name that the guest sees, in quotes, as in "0x5000c500a1b2c3d4". Only on SCSI and IDE.
    #[schemars(extend("pattern" = "^0x[0-9a-fA-F]{16}$", "patternErrorMessage" = "write `0x` and 16 hex digits, in quotes"))]
    pub wwn: Option<String>,
    /// With `ref` to a raw volume: let other guests that say the same write to it too. They must agree among
    /// themselves, as a cluster file system does. Default: false.
    pub shareable: Option<bool>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cdrom {
    /// The LibvirtVolume in the drive.
    #[serde(rename = "ref")]
    pub volume: Name,
    /// `scsi` is virtio-scsi. `sata` is for guests with no virtio drivers; cloud kernels often lack the SATA driver.
    /// Default: `scsi`.
    pub bus: Option<CdromBus>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Nic {
    /// The LibvirtNetwork that it is plugged into.
    pub network: Option<Name>,
    /// Instead of `network`: a bridge on the host.
    pub bridge: Option<BridgeName>,
    /// A port group of that network.
    pub port_group: Option<Word>,
    /// The MTU that a `virtio` card tells the guest. Default: that of the network.
    #[schemars(range(min = 68, max = 65535))]
    pub mtu: Option<u32>,
    /// The card that the guest sees. Default: `virtio`.
    pub model: Option<NicModel>,
    /// Its MAC address. Default: derived at creation from the project, the guest's name and the slot.
    pub mac: Option<Mac>,
    /// One for each family: an address with its prefix length, `dhcp`, `dhcp6` or `auto`. Default: `dhcp`.
    #[serde(default, skip_serializing_if = "OneOrMany::is_empty")]
    pub address: OneOrMany<NicAddress>,
    /// The default gateway, one for each family.
    #[serde(default, skip_serializing_if = "OneOrMany::is_empty")]
    pub gateway: OneOrMany<Ip>,
    /// Count the guest as created only once this NIC has an address.
    pub wait_for_lease: Option<bool>,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct CloudInit {
    #[serde(flatten)]
    pub shorthand: Shorthand,
    /// Change it to have cloud-init run again, as for a new instance, at the next start. Default: the domain's UUID.
    pub instance_id: Option<Word>,
    /// The whole `user-data` file, instead of `user`, `password`, `sshKeys` and `upgrade`.
    pub user_data: Option<Text>,
    /// The whole `meta-data` file. Default: `instance-id` and `local-hostname`.
    pub meta_data: Option<Text>,
    /// The whole `network-config` file. Default: made from the NICs, `nameservers` and `searchDomains`.
    pub network_config: Option<Text>,
    /// The LibvirtPool for a new seed; one that exists is not moved. Default: that of the first disk.
    pub pool: Option<Name>,
}

choices! {
    Virtualisation { Kvm = "kvm", Qemu = "qemu" }
    Firmware { Bios = "seabios", Uefi = "ovmf" }
    CpuMode { Passthrough = "host-passthrough", HostModel = "host-model", Maximum = "maximum" }
    Console { Serial = "serial", Virtio = "virtio" }
    Graphics { None = "none", Vnc = "vnc", Spice = "spice" }
    DiskFormat { Qcow2 = "qcow2", Raw = "raw" }
    DiskBus { Scsi = "scsi", Sata = "sata", Usb = "usb" }
    Cache { None = "none", Through = "writethrough", Back = "writeback", Unsafe = "unsafe", Direct = "directsync" }
    Io { Native = "native", Threads = "threads", Uring = "io_uring" }
    Video { Vga = "vga", Virtio = "virtio", Qxl = "qxl", Cirrus = "cirrus", Bochs = "bochs", Ramfb = "ramfb", Vmvga = "vmvga", None = "none" }
    TpmVersion { One = "v1.2", Two = "v2.0" }
    CdromBus { Scsi = "scsi", Sata = "sata" }
}
