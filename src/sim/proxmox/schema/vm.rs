//! The configuration keys of a virtual machine.

use std::sync::LazyLock;

use super::{
    Rule, Table, alias, boolean, choice, format, integer, number, pattern, properties, slot_names, table, text,
};

const NIC_MODELS: &str = "e1000 e1000-82540em e1000-82544gc e1000-82545em e1000e i82551 i82557b i82559er \
                          ne2k_isa ne2k_pci pcnet rtl8139 virtio vmxnet3";
const NUMBER_RANGES: &str = "[0-9]+(-[0-9]+)?(;[0-9]+(-[0-9]+)?)*";

/// The drive buses in default boot order, with their sizes.
pub const BUSES: [(&str, u16); 4] = [("ide", 4), ("scsi", 31), ("virtio", 16), ("sata", 6)];

pub static OPTIONS: LazyLock<Table> = LazyLock::new(|| general().and(&hardware()).and(&drives()).and(&cloud_init()));

pub fn drive_names() -> String {
    BUSES.map(|(bus, count)| slot_names(bus, count)).concat() + "efidisk0 tpmstate0 "
}

pub fn machine() -> Rule {
    let types =
        r"pc|q35|pc(-i440fx|-q35)?-[0-9]+(\.[0-9]+)+(\+pve[0-9]+)?(\.pxe)?|virt(-[0-9]+(\.[0-9]+)+)?(\+pve[0-9]+)?";
    properties(table! {
        "type" => pattern(types).max_length(40).default_key(),
        "viommu" => choice("intel virtio"),
        "enable-s3 enable-s4" => boolean(),
        "aw-bits" => number().range(32, 64).only_in(9),
    })
}

fn general() -> Table {
    let agent = table! {
        "enabled" => boolean().required().default_key(),
        "fstrim_cloned_disks freeze-fs-on-backup" => boolean(),
        "freeze-fs guest-fsfreeze" => boolean().only_in(9),
        "type" => choice("virtio isa"),
    };
    let boot = table! { "legacy" => pattern("[acdn]{1,4}").default_key(), "order" => format("pve-qm-bootdev-list") };
    table! {
        "acpi autostart freeze keephugepages kvm localtime numa onboot protection reboot tablet tdf template" => boolean(),
        "agent" => properties(agent),
        "args" => text(),
        "boot" => properties(boot).format("pve-qm-boot"),
        "bootdisk" => pattern("(ide|sata|scsi|virtio)[0-9]+").format("pve-qm-bootdisk"),
        "description" => text().max_length(8192),
        "hookscript" => format("pve-volume-id"),
        "hotplug" => format("pve-hotplug-features"),
        "keyboard" => choice("da de de-ch en-gb en-us es fi fr fr-be fr-ca fr-ch hu is it ja lt mk nl no pl pt pt-br sl sv tr"),
        "lock" => choice("backup clone create migrate rollback snapshot snapshot-delete suspended suspending"),
        "migrate_downtime" => number().min(0),
        "migrate_speed" => integer().min(0),
        "name" => format("dns-name"),
        "ostype" => choice("l24 l26 other solaris w2k w2k3 w2k8 win7 win8 win10 win11 wvista wxp"),
        "startdate" => pattern("now|[0-9]{4}(-[0-9]{1,2}){2}(T[0-9]{1,2}(:[0-9]{1,2}){2})?"),
        "startup" => format("pve-startup-order"),
        "tags" => format("pve-tag-list"),
        "vmgenid" => pattern("[01]|[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}"),
        "vmstatestorage" => format("pve-storage-id"),
    }
}

fn hardware() -> Table {
    let cpu = table! {
        "cputype" => text().default_key(),
        "flags" => pattern("[+-][a-zA-Z0-9_.-]+(;[+-][a-zA-Z0-9_.-]+)*"),
        "hidden" => boolean(),
        "hv-vendor-id" => pattern("[a-zA-Z0-9]{1,12}"),
        "phys-bits reported-model" => text(),
        "guest-phys-bits" => integer().range(32, 64),
    };
    let numa = table! {
        "cpus" => pattern(NUMBER_RANGES).required(),
        "hostnodes" => pattern(NUMBER_RANGES),
        "memory" => number(),
        "policy" => choice("bind interleave preferred"),
    };
    let smbios = table! {
        "uuid" => pattern("[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}"),
        "family manufacturer product serial sku version" => pattern("[A-Za-z0-9+/]+={0,2}"),
        "base64" => boolean(),
    };
    let sev = table! {
        "type" => choice("std es snp").required().default_key(),
        "allow-smt kernel-hashes no-debug no-key-sharing" => boolean(),
    };
    let tdx = table! {
        "type" => choice("tdx").required().default_key(),
        "attestation" => boolean(),
        "vsock-cid vsock-port" => integer().min(0),
    };
    let machine_keys = table! {
        "affinity" => format("pve-cpuset"),
        "allow-ksm" => boolean().only_in(9),
        "amd-sev" => properties(sev).format("pve-qemu-sev-fmt"),
        "arch" => choice("aarch64 x86_64"),
        "balloon" => integer().min(0),
        "bios" => choice("ovmf seabios"),
        "cores smp sockets vcpus" => integer().min(1),
        "cpu" => properties(cpu).format("pve-vm-cpu-conf"),
        "cpulimit" => number().range(0, 128),
        "cpuunits" => integer().range(1, 262_144),
        "hugepages" => choice("2 1024 any"),
        "intel-tdx" => properties(tdx).format("pve-qemu-tdx-fmt").only_in(9),
        "machine" => machine(),
        "memory" => properties(table! { "current" => integer().min(16).required().default_key() }),
        "numa[n]" => properties(numa).slots(8),
        "scsihw" => choice("lsi lsi53c810 megasas pvscsi virtio-scsi-pci virtio-scsi-single"),
        "shares" => integer().range(0, 50_000),
        "smbios1" => properties(smbios).format("pve-qm-smbios1").max_length(512),
    };
    machine_keys.and(&devices())
}

fn devices() -> Table {
    let nic = table! {
        "model" => choice(NIC_MODELS).required().default_key(),
        NIC_MODELS => alias("macaddr").key_alias("model"),
        "macaddr" => format("mac-addr"),
        "bridge" => format("pve-bridge-id"),
        "firewall link_down" => boolean(),
        "mtu" => integer().range(1, 65_520),
        "queues" => integer().range(0, 64),
        "rate" => number().min(0),
        "tag" => integer().range(1, 4094),
        "trunks" => pattern(NUMBER_RANGES),
    };
    let pci = table! {
        "host" => pattern(r"(([[:xdigit:]]{4,}:)?[[:xdigit:]]{2}:[[:xdigit:]]{2}(\.[[:xdigit:]])?(;|$))+").default_key(),
        "mapping" => format("pve-configid"),
        "legacy-igd pcie rombar x-vga" => boolean(),
        "mdev romfile" => text(),
        "device-id sub-device-id sub-vendor-id vendor-id" => pattern("0x[[:xdigit:]]{4}"),
    };
    let usb = table! {
        "host" => pattern(r"(0x)?[[:xdigit:]]{4}:(0x)?[[:xdigit:]]{4}|[0-9]+-[0-9]+(\.[0-9]+)*|(?i:spice)").default_key(),
        "mapping" => format("pve-configid"),
        "usb3" => boolean(),
    };
    let vga = table! {
        "type" => choice("cirrus none qxl qxl2 qxl3 qxl4 serial0 serial1 serial2 serial3 std virtio virtio-gl vmware").default_key(),
        "memory" => integer().range(4, 512),
        "clipboard" => choice("vnc"),
    };
    let rng = table! {
        "source" => choice("/dev/hwrng /dev/random /dev/urandom").required().default_key(),
        "max_bytes period" => integer(),
    };
    let virtiofs = table! {
        "dirid" => format("pve-configid").required().default_key(),
        "cache" => choice("always auto metadata never"),
        "direct-io expose-acl expose-xattr" => boolean(),
    };
    let watchdog = table! {
        "model" => choice("i6300esb ib700").default_key(),
        "action" => choice("debug none pause poweroff reset shutdown"),
    };
    let audio =
        table! { "device" => choice("AC97 ich9-intel-hda intel-hda").required(), "driver" => choice("none spice") };
    table! {
        "audio0" => properties(audio),
        "hostpci[n]" => properties(pci).format("pve-qm-hostpci").slots(16),
        "ivshmem" => properties(table! { "name" => pattern("[a-zA-Z0-9-]+"), "size" => integer().min(1).required() }),
        "net[n]" => properties(nic).slots(32),
        "parallel[n]" => pattern("/dev/(parport|usb/lp)[0-9]+").slots(3),
        "rng0" => properties(rng).format("pve-qm-rng"),
        "serial[n]" => pattern("socket|/dev/.+").slots(4),
        "spice_enhancements" => properties(table! { "foldersharing" => boolean(), "videostreaming" => choice("all filter off") }),
        "usb[n]" => properties(usb).slots(14),
        "vga" => properties(vga),
        "virtiofs[n]" => properties(virtiofs).slots(10),
        "watchdog" => properties(watchdog).format("pve-qm-watchdog"),
    }
}

fn drives() -> Table {
    let volume = table! {
        "file" => format("pve-volume-id-or-qm-path").required().default_key(),
        "volume" => alias("file"),
        "import-from" => format("pve-volume-id-or-absolute-path"),
        "size" => format("disk-size"),
    };
    let image = volume.clone().with("format", choice("cloop qcow qcow2 qed raw vmdk"));
    let drive = image.clone().and(&table! {
        "aio" => choice("io_uring native threads"),
        "backup detect_zeroes replicate shared snapshot" => boolean(),
        "bps bps_rd bps_wr iops iops_max iops_rd iops_rd_max iops_wr iops_wr_max" => integer(),
        "bps_max_length bps_rd_max_length bps_wr_max_length" => integer().min(1),
        "iops_max_length iops_rd_max_length iops_wr_max_length" => integer().min(1),
        "bps_rd_length" => alias("bps_rd_max_length"),
        "bps_wr_length" => alias("bps_wr_max_length"),
        "iops_rd_length" => alias("iops_rd_max_length"),
        "iops_wr_length" => alias("iops_wr_max_length"),
        "mbps mbps_max mbps_rd mbps_rd_max mbps_wr mbps_wr_max" => number(),
        "cache" => choice("directsync none unsafe writeback writethrough"),
        "cyls heads secs" => integer().only_in(8),
        "trans" => choice("auto lba none").only_in(8),
        "discard" => choice("ignore on"),
        "media" => choice("cdrom disk"),
        "rerror" => choice("ignore report stop"),
        "werror" => choice("enospc ignore report stop"),
        "serial" => format("urlencoded").max_length(60),
    });
    let sata = drive.clone().with("ssd", boolean()).with("wwn", pattern("0x[[:xdigit:]]{16}"));
    let ide = sata.clone().with("model", format("urlencoded").max_length(120));
    let scsi = sata.clone().and(&table! {
        "iothread ro scsiblock" => boolean(),
        "queues" => integer().min(2),
        "product" => pattern("[A-Za-z0-9_[:space:]-]{0,16}"),
        "vendor" => pattern("[A-Za-z0-9_[:space:]-]{0,8}"),
    });
    let efi = image.and(&table! {
        "efitype" => choice("2m 4m"),
        "ms-cert" => choice("2011 2023 2023k 2023w"),
        "pre-enrolled-keys" => boolean(),
    });
    let tpm = volume.with("version", choice("v1.2 v2.0")).with("format", choice("qcow2 raw vmdk").only_in(9));
    let unused = table! { "file" => format("pve-volume-id").required().default_key(), "volume" => alias("file") };
    table! {
        "cdrom" => properties(ide.clone()).format("pve-qm-ide"),
        "ide[n]" => properties(ide).slots(4),
        "sata[n]" => properties(sata).slots(6),
        "scsi[n]" => properties(scsi).slots(31),
        "virtio[n]" => properties(drive.with("iothread ro", boolean())).slots(16),
        "efidisk0" => properties(efi),
        "tpmstate0" => properties(tpm),
        "unused[n]" => properties(unused).slots(256),
    }
}

fn cloud_init() -> Table {
    let addresses = table! {
        "ip" => format("pve-ipv4-config"),
        "gw" => format("ipv4").requires("ip"),
        "ip6" => format("pve-ipv6-config"),
        "gw6" => format("ipv6").requires("ip6"),
    };
    table! {
        "cicustom" => properties(table! { "meta network user vendor" => format("pve-volume-id") }).format("pve-qm-cicustom"),
        "cipassword ciuser searchdomain" => text(),
        "citype" => choice("configdrive2 nocloud opennebula"),
        "ciupgrade" => boolean(),
        "ipconfig[n]" => properties(addresses).format("pve-qm-ipconfig").slots(32),
        "nameserver" => format("address-list"),
        "sshkeys" => format("urlencoded"),
    }
}
