//! The privileges that it takes to manage a project's sections.

use super::super::datacenter::TABLES;
use super::super::inventory::Inventory;
use super::super::privileges::Needs;
use super::super::register::{MODIFY, mapping_of, path_of};
use super::{Declared, LiveObject, SectionSpec, Table, section_spec};
use crate::plan::{Address, Listed};
use crate::provider::Scope;

#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// All that the manifests could ever call for.
    Everything,
    /// Only what the changes in Git call for.
    Outstanding,
}

pub fn add_needs(scope: &Scope, inventory: Option<&Inventory>, extent: Extent, needs: &mut Needs) {
    let declared = scope.objects.iter().filter_map(|address| scope.desired.at(address)).filter_map(section_spec);
    for spec in declared {
        let live = inventory.and_then(|inventory| inventory.datacenter.object(spec.table.kind, &spec.id));
        if extent == Extent::Everything || !live.is_some_and(|live| is_applied(spec, live)) {
            of_table(spec.table, &spec.id, &spec.declared, needs);
        }
    }
    let Some(inventory) = inventory else { return };
    let destroyed = Listed::by_id(&scope.desired.policy.destroy);
    for table in TABLES {
        for live in inventory.datacenter.objects(table.kind) {
            let Some(mark) = scope.desired.own_mark(&live.stamp) else { continue };
            let address = Address { provider: scope.provider.clone(), kind: table.kind, key: live.id.as_str().into() };
            let is_kept =
                matches!(table.leaving, super::Leaving::Orphaned { .. }) && !destroyed.contains_key(&*mark.resource);
            if scope.desired.at(&address).is_none() && !is_kept {
                of_table(table, &live.id, &Declared::default(), needs);
            }
            // Its mark is moved out of the mapping of the project's former name.
            if mark.project != scope.desired.project {
                needs.add(path_of(&mapping_of(&mark.project)), MODIFY);
            }
        }
    }
}

/// Whether the mark says that Git asks for nothing new.
pub fn is_applied(spec: &SectionSpec, live: &LiveObject) -> bool {
    let Some(mark) = live.stamp.mark() else { return false };
    // A field that the mark lacks is set only at creation, or ignored.
    spec.declared.values.iter().all(|(field, value)| !mark.keys.contains_key(field) || value.is_applied_in(mark, field))
}

fn of_table(table: &Table, id: &str, declared: &Declared, needs: &mut Needs) {
    for (path, privilege) in table.managed_with {
        needs.add(*path, privilege);
    }
    table.behaviour.add_needs(id, declared, needs);
}
