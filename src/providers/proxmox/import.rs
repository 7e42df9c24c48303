//! Describes all that a Proxmox cluster has as manifests.

use super::section::{Surroundings, describe_sections};
use super::{PROVIDER, Vm, cluster, file, guest};
use crate::plan::World;
use crate::provider::import::{Findings, Importer};
use std::sync::Arc;

pub struct Estate;

impl Importer for Estate {
    fn provider_type(&self) -> &'static str {
        PROVIDER
    }

    /// Guests come before what names them.
    fn describe(&self, provider: &Arc<str>, world: &World, findings: &mut Findings) {
        let Ok(inventory) = world.inventory::<Vm>(provider) else { return };
        cluster::describe(provider, inventory, findings);
        file::describe_files(provider, inventory, findings);
        guest::describe_guests(provider, inventory, findings);
        describe_sections(Surroundings { desired: findings.desired(), provider, inventory }, findings);
    }
}
