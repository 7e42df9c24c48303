//! The calls on mappings of hardware and directories.

use super::Permission::{On, User};
use super::{Route, editing_section, route};
use crate::sim::proxmox::api::mappings::{TO_READ, create, delete, list, read, update};
use crate::sim::proxmox::mappings::Bus::{Dir, Pci, Usb};
use crate::sim::proxmox::schema::{Table, array, boolean, format, integer, pattern, properties, table, text};

const DEVICE_ID: &str = "[0-9A-Fa-f]{4}:[0-9A-Fa-f]{4}";
const PCI_PATHS: &str =
    r"([a-f0-9]{4,}:[a-f0-9]{2}:[a-f0-9]{2}(.[a-f0-9])?;)*[a-f0-9]{4,}:[a-f0-9]{2}:[a-f0-9]{2}(.[a-f0-9])?";

fn device() -> Table {
    table! {
        "node" => format("pve-node").required(),
        "id" => pattern(DEVICE_ID).required(),
        "description" => text().max_length(4096),
    }
}

fn named() -> Table {
    table! { "id" => format("pve-configid").required(), "description" => text().max_length(4096) }
}

fn checking() -> Table {
    table! { "check-node" => format("pve-node") }
}

pub fn usb() -> Vec<Route> {
    let entry = device().with("path", pattern(r"[0-9]+-[0-9]+(\.[0-9]+)*"));
    let settings = named().with("map", array(properties(entry)).required());
    let on_all = || On("/mapping/usb", "Mapping.Modify");
    let on_one = |privileges| On("/mapping/usb/{id}", privileges);
    let changes = settings.clone().and(&editing_section());
    vec![
        route("GET /cluster/mapping/usb", User, |site, call| list(site, call, Usb), checking()),
        route("POST /cluster/mapping/usb", on_all(), |site, call| create(site, call, Usb), settings),
        route("GET /cluster/mapping/usb/{id}", on_one(TO_READ), |site, call| read(site, call, Usb), table! {}),
        route("PUT /cluster/mapping/usb/{id}", on_one("Mapping.Modify"), |site, call| update(site, call, Usb), changes),
        route("DELETE /cluster/mapping/usb/{id}", on_all(), |site, call| delete(site, call, Usb), table! {}),
    ]
}

pub fn pci() -> Vec<Route> {
    let entry = device().and(&table! {
        "path" => pattern(PCI_PATHS).required(),
        "iommugroup" => integer(),
        "subsystem-id" => pattern(DEVICE_ID),
    });
    let map = array(properties(entry));
    let settings = named().with("mdev live-migration-capable", boolean()).with("map", map.clone().required());
    let on_all = || On("/mapping/pci", "Mapping.Modify");
    let on_one = |privileges| On("/mapping/pci/{id}", privileges);
    let changes = settings.clone().and(&editing_section()).with("map", map);
    vec![
        route("GET /cluster/mapping/pci", User, |site, call| list(site, call, Pci), checking()),
        route("POST /cluster/mapping/pci", on_all(), |site, call| create(site, call, Pci), settings),
        route("GET /cluster/mapping/pci/{id}", on_one(TO_READ), |site, call| read(site, call, Pci), table! {}),
        route("PUT /cluster/mapping/pci/{id}", on_one("Mapping.Modify"), |site, call| update(site, call, Pci), changes),
        route("DELETE /cluster/mapping/pci/{id}", on_all(), |site, call| delete(site, call, Pci), table! {}),
    ]
}

pub fn directories() -> Vec<Route> {
    let map = array(properties(table! {
        "node" => format("pve-node").required(),
        "path" => format("pve-storage-path-in-property-string").required(),
    }));
    let settings = named().with("map", map.clone().required());
    let on_all = || On("/mapping/dir", "Mapping.Modify");
    let on_one = |privileges| On("/mapping/dir/{id}", privileges);
    let changes = named().and(&editing_section()).with("map", map);
    vec![
        route("GET /cluster/mapping/dir", User, |site, call| list(site, call, Dir), checking()),
        route("POST /cluster/mapping/dir", on_all(), |site, call| create(site, call, Dir), settings),
        route("GET /cluster/mapping/dir/{id}", on_one(TO_READ), |site, call| read(site, call, Dir), table! {}),
        route("PUT /cluster/mapping/dir/{id}", on_one("Mapping.Modify"), |site, call| update(site, call, Dir), changes),
        route("DELETE /cluster/mapping/dir/{id}", on_all(), |site, call| delete(site, call, Dir), table! {}),
    ]
}
