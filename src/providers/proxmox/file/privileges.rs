//! The privileges that it takes to put files on storages and take them off.

use super::super::inventory::Inventory;
use super::super::privileges::Needs;
use super::super::register::{MODIFY, path_of};
use super::register::Store;
use super::{Copy, FileSpec, LiveFile, Source};
use crate::plan::{Desired, Listed};

/// A record is changed where it is, or taken from there.
fn needs_of_record(live: &LiveFile, needs: &mut Needs) {
    match &live.listed_in {
        Some(Store::Pool(pool)) => needs.add(format!("/pool/{pool}"), "Pool.Allocate"),
        Some(Store::Mapping(mapping)) => needs.add(path_of(mapping), MODIFY),
        None => {}
    }
}

/// Whether a declared file is still to be put somewhere.
pub fn lacks_a_copy(inventory: &Inventory, id: &str) -> bool {
    match inventory.files.get(id) {
        Some(Ok(Some(live))) => live.copies.values().any(|copy| matches!(copy, Copy::Missing)),
        Some(Ok(None)) => true,
        _ => false,
    }
}

impl FileSpec {
    pub fn add_needs(&self, inventory: Option<&Inventory>, needs: &mut Needs) {
        let (storage, ..) = self.id.parts();
        if matches!(self.source, Some(Source::Snippet { .. })) {
            // To learn the storage's folder.
            return needs.on_storage(storage, "Datastore.Allocate");
        }
        needs.on_storage(storage, "Datastore.AllocateTemplate");
        if matches!(&self.source, Some(Source::Download(download)) if !download.is_fetched_by_host) {
            return;
        }
        let mut hosts: Vec<_> = self.values.keys().filter_map(|key| key.strip_prefix("hosts.")).collect();
        if hosts.is_empty() {
            hosts.extend(inventory.into_iter().flat_map(|inventory| inventory.hosts_with(storage)));
        }
        let paths: Vec<_> = hosts.iter().map(|host| format!("/nodes/{host}")).collect();
        let paths = if paths.is_empty() { vec!["/nodes".to_owned()] } else { paths };
        for path in paths {
            needs.add(path, "Sys.AccessNetwork");
        }
    }
}

/// For the project's files that exist, and those under `destroy` among them.
pub fn needs_of_listed(desired: &Desired, inventory: &Inventory, needs: &mut Needs) {
    for live in inventory.files.values().flatten().flatten() {
        let Some(mark) = desired.own_mark(&live.stamp) else { continue };
        let is_in = |list: &[Listed]| list.iter().any(|listed| listed.part_of(&mark.resource).is_some());
        if is_in(&desired.policy.destroy) {
            needs.on_storage(live.id.parts().0, "Datastore.Allocate");
        }
        needs_of_record(live, needs);
    }
}
