//! Reads a guest after a step from the host that it is known to be on.
//!
//! Any other look finds its guests in the list of the whole cluster, which grows with the number of guests.

use super::api::Loose;
use super::client::Proxmox;
use super::execute::Operation;
use super::guest::GuestType;
use super::guest::execute::{Action, Target};
use super::guests::{PowerByHost, is_guest};
use super::inventory::{Inventory, Sight};
use super::listing::Row;
use crate::provider::Scope;

/// What a step that has succeeded must have left.
enum Expected {
    /// The row that the cluster would list for the guest.
    Guest(Box<Row>),
    Gone {
        vmid: String,
    },
}

fn row(guest_type: GuestType, vmid: &str, host: &str, pool: Option<&String>) -> Expected {
    Expected::Guest(Box::new(Row {
        r#type: Loose(guest_type.path().to_owned()),
        vmid: Loose(vmid.to_owned()),
        node: Loose(host.to_owned()),
        pool: Loose(pool.cloned().unwrap_or_default()),
        ..Row::default()
    }))
}

/// `None` where only the cluster's list can tell: the step has changed the guest's host, pool or state in HA, or has
/// touched a second guest.
fn expected_after(operation: &Operation) -> Option<Expected> {
    match operation {
        Operation::Create { host, guest_type, params } => {
            Some(row(*guest_type, params.get("vmid")?, host, params.get("pool")))
        }
        Operation::Clone { host, params, .. } => {
            Some(row(GuestType::Vm, params.get("newid")?, params.get("target").unwrap_or(host), params.get("pool")))
        }
        Operation::Guest(Target { is_in_ha: true, .. }, _)
        | Operation::File(_)
        | Operation::Cluster(_)
        | Operation::Section(_) => None,
        Operation::Guest(Target { guest_type, vmid, host, pool, .. }, action) => match action {
            Action::Destroy { .. } => Some(Expected::Gone { vmid: vmid.clone() }),
            Action::Configure { .. }
            | Action::ChangeMedium { .. }
            | Action::Resize { .. }
            | Action::DestroyVolume(_)
            | Action::FirstBoot { .. }
            | Action::RootKeys { .. }
            | Action::RawLines(_)
            | Action::Outside(_)
            | Action::MakeTemplate
            | Action::BackUp(_)
            | Action::Start
            | Action::Shutdown
            | Action::Stop => Some(row(*guest_type, vmid, host, pool.as_ref())),
            Action::MoveVolume { .. }
            | Action::Migrate { .. }
            | Action::Pool(_)
            | Action::JoinHa { .. }
            | Action::LeaveHa
            | Action::Recreate(_) => None,
        },
    }
}

impl Proxmox {
    /// `None` unless the guest is found as expected. The caller then looks for it in the whole cluster.
    pub(super) async fn read_from_known_host(&self, scope: &Scope<'_>, done: &[&Operation]) -> Option<Inventory> {
        let ([address], [operation]) = (scope.objects, done) else { return None };
        let expected = expected_after(operation)?;
        let vmid = match &expected {
            Expected::Guest(row) => &row.vmid.0,
            Expected::Gone { vmid } => vmid,
        };
        // A rebuild's step may have been for its scratch guest.
        if !is_guest(address) || *address.key != **vmid {
            return None;
        }
        let mut inventory = self.observe_hosts(scope).await.ok()?;
        let sight = match &expected {
            Expected::Guest(row) => self.look_at_guest(scope, row, &inventory.hosts, &PowerByHost::new()).await,
            Expected::Gone { vmid } => self.probe(vmid).await,
        };
        if matches!(sight, Sight::Unreadable { .. }) {
            return None;
        }
        let mut sights = [(vmid.clone(), sight)].into();
        self.add_outside_settings(scope, &inventory.datacenter, &mut sights).await;
        inventory.set_guests(sights);
        inventory.restores = self.observe_late_restores(scope.desired, &inventory).await;
        Some(inventory)
    }
}
