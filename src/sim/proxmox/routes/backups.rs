//! The calls on snapshots and backups. A restore is a form of the call that creates a guest.

use super::Permission::{On, User};
use super::{Route, STORAGE, VM, on_guest, route};
use crate::sim::proxmox::api::{snapshots, vzdump};
use crate::sim::proxmox::schema::{boolean, choice, format, integer, table, text, vmid};

pub fn of_snapshots(guest: &str) -> Vec<Route> {
    let name = || format("pve-configid").max_length(40);
    let named = || table! { "snapname" => name().required() };
    let described = || named().with("description", text());
    let taking = if guest == VM { described().with("vmstate", boolean()) } else { described() };
    let feature = table! { "feature" => choice("snapshot clone copy").required(), "snapname" => name() };
    let manage = || on_guest("VM.Snapshot");
    let (read, roll_back) = ("VM.Snapshot|VM.Snapshot.Rollback|VM.Audit", "VM.Snapshot|VM.Snapshot.Rollback");
    let one = format!("{guest}/snapshot/{{snapname}}");
    vec![
        route(&format!("GET {guest}/feature"), on_guest("VM.Audit"), snapshots::feature, feature),
        route(&format!("GET {guest}/snapshot"), on_guest("VM.Audit"), snapshots::list, table! {}),
        route(&format!("POST {guest}/snapshot"), manage(), snapshots::create, taking),
        route(&format!("DELETE {one}"), manage(), snapshots::delete, named().with("force", boolean())),
        route(&format!("GET {one}/config"), on_guest(read), snapshots::config, named()),
        route(&format!("PUT {one}/config"), manage(), snapshots::describe, described()).locking(),
        route(
            &format!("POST {one}/rollback"),
            on_guest(roll_back),
            snapshots::roll_back,
            named().with("start", boolean()),
        ),
    ]
}

pub fn of_archives() -> Vec<Route> {
    let retention = table! { "prune-backups" => format("prune-backups") };
    let backup = retention.clone().and(&table! {
        "node" => format("pve-node"),
        "vmid" => format("pve-vmid-list"),
        "storage" => format("pve-storage-id"),
        "mode" => choice("snapshot suspend stop"),
        "compress" => choice("0 1 gzip lzo zstd"),
        "notes-template" => text().max_length(1024).requires("storage"),
        "protected" => boolean().requires("storage"),
        "remove quiet" => boolean(),
        "bwlimit" => integer().min(0),
    });
    let preview = retention.with("type", choice("qemu lxc")).with("vmid", vmid());
    let attributes = table! { "notes" => text(), "protected" => boolean() };
    let audit = On("/storage/{storage}", "Datastore.Audit|Datastore.AllocateSpace");
    vec![
        route("POST /nodes/{node}/vzdump", User, vzdump::vzdump, backup),
        route(&format!("GET {STORAGE}/prunebackups"), audit, vzdump::preview_pruning, preview),
        route(&format!("PUT {STORAGE}/content/{{volume}}"), User, vzdump::update_attributes, attributes),
    ]
}
