//! The pools, vnets, storages and mappings that a guest names. If the project declares one, the guest waits for it.

use super::super::guest::requirements::Requirement;
use super::super::guest::resolve::pointer;
use super::super::guest::{Device, Group, GuestSpec};
use super::super::section::{Section, SectionManifest, Surroundings};
use super::{Mapping, Pool, Storage, Vnet};
use crate::manifest::Resolver;
use crate::plan::Need;
use std::sync::Arc;

pub fn needs_of_guest(resolver: &mut Resolver, provider: &Arc<str>, spec: &GuestSpec) -> Vec<Need> {
    let mut needs = Vec::new();
    let mut storages = vec![
        ("/clone/storage".to_owned(), spec.clone_storage()),
        ("/cloudInit/storage".to_owned(), spec.cloud_init_storage.as_deref()),
        ("/cloudInit".to_owned(), spec.seed.as_ref().map(|seed| seed.file.parts().0)),
    ];
    for field in spec.values.keys() {
        let Some(name) = spec.text(field) else { continue };
        let setting = Device::parse(field).map(|device| (device.group, device.setting));
        needs.extend(match setting {
            None if field == "pool" => SectionManifest::<Pool>::need(resolver, provider, "/pool", name),
            Some((Group::Nics, "bridge")) => SectionManifest::<Vnet>::need(resolver, provider, &pointer(field), name),
            Some((group, "mapping")) => {
                let id = format!("{}/{name}", if group == Group::Pci { "pci" } else { "usb" });
                SectionManifest::<Mapping>::need(resolver, provider, &pointer(field), &id)
            }
            Some((_, "storage")) => {
                storages.push((pointer(field), Some(name)));
                continue;
            }
            _ => continue,
        });
    }
    for (pointer, name) in storages {
        needs.extend(
            name.into_iter().flat_map(|name| SectionManifest::<Storage>::need(resolver, provider, &pointer, name)),
        );
    }
    needs
}

/// Whether what a guest requires is declared, and is yet to be made or changed. The server's lists then say nothing
/// about it.
pub fn is_on_its_way(around: &Surroundings, requirement: &Requirement) -> bool {
    match requirement {
        Requirement::Pool(name) => around.is_outstanding(Pool::TABLE, name),
        Requirement::Storage { name, .. } => around.is_outstanding(Storage::TABLE, name),
        Requirement::Bridge { name, .. } => around.is_outstanding(Vnet::TABLE, name),
        Requirement::Mapping { bus, id, .. } => around.is_outstanding(Mapping::TABLE, &format!("{}/{id}", bus.path())),
        Requirement::LiveMigration { id, .. } => around.is_outstanding(Mapping::TABLE, &format!("pci/{id}")),
        Requirement::File { id, .. } => around.is_outstanding(Storage::TABLE, id.parts().0),
        Requirement::Mtu { .. } | Requirement::NoSnapshot { .. } | Requirement::Impossible(_) => false,
    }
}
