//! The short-lived guest that a rebuild makes first. For a VM it brings the template's disk to its host, since Proxmox
//! copies a disk only from a VM on the same host, even on shared storage. For a container it proves that the new one can
//! be made, before the old one is destroyed.

use super::super::api::params;
use super::super::description;
use super::super::execute::Operation;
use super::super::inventory::{Inventory, LiveGuest, Sight};
use super::Next;
use super::execute::Action;
use super::update::step;
use crate::base::document::Problem;
use crate::base::mark::{Fingerprint, Mark};
use crate::plan::rollout::has_turn;
use crate::plan::{Obstacle, Step, View};

/// In its mark: the vmid that it serves, and a fingerprint of what it was made from.
const SERVES_NOTE: &str = "serves";
const RECIPE_NOTE: &str = "recipe";

/// Far above where Proxmox hands out ids.
pub fn id_for(vmid: &str) -> String {
    (900_000_000 + vmid.parse::<u32>().unwrap_or(0) % 99_000_000).to_string()
}

/// One that a broken-off rebuild has left behind is an orphan like any other.
pub fn is_in_use(inventory: &Inventory, guest: &LiveGuest) -> bool {
    let served = served(guest).and_then(|vmid| inventory.guests.get(vmid));
    match served {
        Some(Sight::Guest(served)) => served.stamp.mark().is_some_and(has_turn),
        // Its rebuild may well be under way.
        Some(Sight::Unreadable { .. }) => true,
        Some(Sight::Free) | None => false,
    }
}

/// The one whose guest was destroyed in the middle of its rebuild. Creating that guest again begins with removing it.
pub fn left_by<'a>(inventory: &'a Inventory, vmid: &str) -> Option<&'a LiveGuest> {
    let Sight::Guest(found) = inventory.guests.get(&id_for(vmid))? else { return None };
    (serves(inventory, found, vmid) && matches!(inventory.guests.get(vmid), Some(Sight::Free))).then_some(&**found)
}

fn serves(inventory: &Inventory, guest: &LiveGuest, vmid: &str) -> bool {
    served(guest) == Some(vmid)
        && guest.stamp.mark().is_some_and(|mark| inventory.project_names.contains(&mark.project))
}

pub fn served(guest: &LiveGuest) -> Option<&str> {
    guest.stamp.mark()?.note(SERVES_NOTE)
}

/// For a rebuild that has no more need of the id, so that another guest may have it.
pub fn own<'a>(inventory: &'a Inventory, live: &LiveGuest) -> Result<Option<&'a LiveGuest>, Obstacle> {
    match inventory.guests.get(&id_for(&live.vmid)) {
        Some(Sight::Guest(found)) if serves(inventory, found, &live.vmid) => Ok(Some(found)),
        Some(Sight::Unreadable { obstacle, .. }) => Err(obstacle.clone()),
        _ => Ok(None),
    }
}

pub fn find<'a>(inventory: &'a Inventory, live: &LiveGuest) -> Result<Option<&'a LiveGuest>, Obstacle> {
    let (id, found) = (id_for(&live.vmid), own(inventory, live)?);
    if found.is_none() && matches!(inventory.guests.get(&id), Some(Sight::Guest(_))) {
        let problem =
            Problem::new(format!("the rebuild needs the id {id} for a scratch guest, but another guest has that id"));
        return Err(Obstacle::Held(problem.hint("give that other guest another id, or remove it")));
    }
    Ok(found)
}

/// The next step towards one that is made from `recipe`, if there is none yet. `make` gets its id and its description.
fn provide(
    inventory: &Inventory,
    live: &LiveGuest,
    recipe: &str,
    make: impl FnOnce(&str, &str) -> Step<Operation>,
) -> Result<Option<Step<Operation>>, Obstacle> {
    let Some(owner) = live.stamp.mark() else { return Ok(None) };
    let recipe = Fingerprint::of(recipe).to_string();
    if let Some(found) = find(inventory, live)? {
        let is_current = found.stamp.mark().and_then(|mark| mark.note(RECIPE_NOTE)) == Some(&recipe);
        return if is_current { Ok(None) } else { remove(inventory, found).map(Some) };
    }
    let id = id_for(&live.vmid);
    let mut mark = Mark::new(&owner.project, format!("{}-scratch", owner.resource), &id);
    mark.notes.extend([(SERVES_NOTE.into(), live.vmid.clone()), (RECIPE_NOTE.into(), recipe)]);
    Ok(Some(make(&id, &description::join("", Some(&mark)))))
}

pub fn copy_template(
    inventory: &Inventory,
    live: &LiveGuest,
    template: &LiveGuest,
) -> Result<Option<Step<Operation>>, Obstacle> {
    provide(inventory, live, &format!("{} {}", template.vmid, live.host), |id, description| {
        let name = format!("trueup-scratch-{}", live.vmid);
        let mut request = params([
            ("newid", id),
            ("name", &name),
            ("description", description),
            ("full", "1"),
            ("target", &live.host),
        ]);
        if let Some(pool) = &live.pool {
            request.insert("pool".into(), pool.clone());
        }
        let volumes = template.volumes(View::Configured);
        let lanes = volumes.iter().filter_map(|volume| Some(inventory.lane(&template.host, volume.storage()?)));
        let operation =
            Operation::Clone { host: template.host.clone(), template: template.vmid.clone(), params: request };
        Step::new(format!("copy its template to {} as {id}", live.host), operation).in_lanes(lanes)
    })
}

/// Makes `creation` under the other id. That guest has the same addresses, so nothing may start it.
pub fn rehearse(
    inventory: &Inventory,
    live: &LiveGuest,
    mut creation: Step<Operation>,
) -> Result<Option<Step<Operation>>, Obstacle> {
    let Operation::Create { host, params: request, .. } = &mut creation.operation else { return Ok(None) };
    request.retain(|key, _| !["onboot", "password", "description"].contains(&key.as_str()));
    let recipe = format!("{host} {request:?}");
    provide(inventory, live, &recipe, |id, description| {
        if let Operation::Create { params: request, .. } = &mut creation.operation {
            request.extend(params([("vmid", id), ("description", description)]));
        }
        Step { summary: format!("try out the new container as {id}"), ..creation }
    })
}

/// A clone has inherited whatever its template says, `protection` and `onboot` included.
pub fn remove(inventory: &Inventory, scratch: &LiveGuest) -> Next {
    let (verb, action) = if scratch.flag("protection") {
        ("unprotect", Action::configure(params([("delete", "protection")])))
    } else if scratch.running {
        ("stop", Action::Stop)
    } else {
        ("destroy", Action::Destroy { seed: None })
    };
    step(inventory, scratch, format!("{verb} its scratch guest"), action)
}
