//! The configuration keys of a container.

use std::sync::LazyLock;

use super::{Table, boolean, choice, format, integer, number, pattern, properties, slot_names, table, text};

pub static OPTIONS: LazyLock<Table> = LazyLock::new(|| general().and(&devices()));

pub fn volume_names() -> String {
    slot_names("mp", 256) + "rootfs "
}

fn general() -> Table {
    let features =
        table! { "force_rw_sys fuse keyctl mknod nesting" => boolean(), "mount" => pattern("[a-zA-Z0-9_; ]+") };
    table! {
        "console debug onboot protection template unprivileged" => boolean(),
        "arch" => choice("amd64 arm64 armhf i386 riscv32 riscv64"),
        "cmode" => choice("console shell tty"),
        "cores" => integer().range(1, 8192),
        "cpulimit" => number().range(0, 8192),
        "cpuunits" => integer().range(0, 500_000),
        "description" => text().max_length(8192),
        "entrypoint" => pattern(r"[^\x00-\x08\x10-\x1F\x7F]+").only_in(9),
        "env" => pattern(r"([0-9A-Za-z_]+=[^\x00-\x08\x10-\x1F\x7F]*(\x00|$))+").only_in(9),
        "features" => properties(features),
        "hookscript" => format("pve-volume-id"),
        "hostname" => format("dns-name").max_length(255),
        "lock" => choice("backup create destroyed disk fstrim migrate mounted rollback snapshot snapshot-delete"),
        "memory" => integer().min(16),
        "nameserver" => format("lxc-ip-with-ll-iface-list"),
        "ostype" => choice("alpine archlinux centos debian devuan fedora gentoo nixos opensuse ubuntu unmanaged"),
        "searchdomain" => format("dns-name-list"),
        "startup" => format("pve-startup-order"),
        "swap" => integer().min(0),
        "tags" => format("pve-tag-list"),
        "timezone" => format("pve-ct-timezone"),
        "tty" => integer().range(0, 6),
    }
}

fn devices() -> Table {
    let rootfs = table! {
        "volume" => format("pve-lxc-mp-string").required().default_key(),
        "acl quota replicate ro shared" => boolean(),
        "mountoptions" => pattern("((discard|lazytime|noatime|nodev|noexec|nosuid)(;|$))+"),
        "size" => format("disk-size"),
    };
    let mount_point = rootfs.clone().and(&table! {
        "mp" => format("pve-lxc-mp-string").required(),
        "backup" => boolean(),
        "keepattrs" => boolean().only_in(9),
    });
    let nic = table! {
        "name" => pattern("[0-9A-Za-z_.-]+").required(),
        "bridge" => pattern("[0-9A-Za-z_.-]+"),
        "firewall link_down" => boolean(),
        "host-managed" => boolean().only_in(9),
        "hwaddr" => format("mac-addr"),
        "ip" => format("pve-ipv4-config"),
        "gw" => format("ipv4"),
        "ip6" => format("pve-ipv6-config"),
        "gw6" => format("ipv6"),
        "mtu" => integer().range(64, 65_535),
        "rate" => number(),
        "tag" => integer().range(1, 4094),
        "trunks" => pattern("[0-9]+(;[0-9]+)*"),
        "type" => choice("veth"),
    };
    let device = table! {
        "path" => format("pve-lxc-dev-string").default_key(),
        "deny-write" => boolean(),
        "gid uid" => integer().min(0),
        "mode" => pattern("0[0-7]{3}"),
    };
    table! {
        "rootfs" => properties(rootfs),
        "mp[n]" => properties(mount_point).slots(256),
        "unused[n]" => properties(table! { "volume" => format("pve-volume-id").required().default_key() }).slots(256),
        "net[n]" => properties(nic).slots(32),
        "dev[n]" => properties(device).slots(256),
    }
}
