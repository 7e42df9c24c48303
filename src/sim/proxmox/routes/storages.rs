//! The calls on storage definitions.

use super::Permission::{On, User};
use super::{Route, bandwidth_limits, editing_section, route};
use crate::sim::proxmox::api::storages;
use crate::sim::proxmox::schema::{boolean, choice, format, integer, pattern, table, text};

pub fn all(version: u8) -> Vec<Route> {
    let types = "btrfs cephfs cifs dir esxi iscsi iscsidirect lvm lvmthin nfs pbs rbd zfs zfspool";
    let types = choice(&format!("{types} {}", if version == 8 { "glusterfs" } else { "" }));
    let settings = table! {
        "storage" => format("pve-storage-id").required(),
        "blocksize data-pool encryption-key is_mountpoint keyring master-pubkey namespace pool" => text(),
        "saferemove_throughput username" => text(),
        "create-base-path create-subdirs disable krbd mkdir saferemove shared sparse tagged_only" => boolean(),
        "bwlimit" => bandwidth_limits(),
        "content" => format("pve-storage-content-list"),
        "content-dirs" => format("pve-dir-override-list"),
        "domain password" => text().max_length(256),
        "fingerprint" => pattern("([A-Fa-f0-9]{2}:){31}[A-Fa-f0-9]{2}"),
        "format" => choice("raw qcow2 subvol vmdk"),
        "max-protected-backups" => integer().min(-1),
        "maxfiles" => integer().min(0).only_in(8),
        "monhost" => format("pve-storage-portal-dns-list"),
        "mountpoint subdir" => format("pve-storage-path"),
        "nodes" => format("pve-node-list"),
        "options" => format("pve-storage-options"),
        "port" => integer().range(1, 65535),
        "preallocation" => choice("off metadata falloc full"),
        "prune-backups" => format("prune-backups"),
        "server" => format("pve-storage-server"),
        "smbversion" => choice("default 2.0 2.1 3 3.0 3.11"),
        "snapshot-as-volume-chain" => boolean().only_in(9),
    };
    let new = settings.clone().and(&table! {
        "type" => types.clone().required(),
        "base" => format("pve-volume-id"),
        "datastore share" => text(),
        "export path" => format("pve-storage-path"),
        "thinpool vgname" => format("pve-storage-vgname"),
    });
    let manage = On("/storage", "Datastore.Allocate");
    vec![
        route("GET /storage", User, storages::list, table! { "type" => types }),
        route("POST /storage", manage, storages::create, new),
        route("GET /storage/{storage}", On("/storage/{storage}", "Datastore.Allocate"), storages::read, table! {}),
        route("PUT /storage/{storage}", manage, storages::update, settings.and(&editing_section())),
        route("DELETE /storage/{storage}", manage, storages::delete, table! {}),
    ]
}
