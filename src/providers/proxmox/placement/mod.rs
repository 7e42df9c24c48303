//! Where guests run, as far as their manifests leave that open, and where they go while their host is in maintenance.
//!
//! A survey finds which guests need a host, asks what each possible host lacks for them, and chooses. The planner then
//! takes a guest as if its manifest named that host.

mod choice;
mod ha;
mod report;
mod wishes;

pub use report::{evacuations, warnings};

use super::client::Proxmox;
use super::guest::requirements::{Requirement, requirements};
use super::guest::work::{Work, spec_of};
use super::guest::{self, GuestSpec};
use super::inventory::{Inventory, LiveGuest};
use crate::base::mark::Mark;
use crate::plan::{Field, Obstacle, Resource, Value};
use crate::provider::Scope;
use std::collections::BTreeMap;
use std::sync::Arc;
use wishes::{Reason, Wish};

/// In the mark of a guest that has left a host for its maintenance.
const HOME_NOTE: &str = "home";

/// By vmid.
pub type Placements = BTreeMap<String, Placement>;

#[derive(Clone, Debug, PartialEq)]
pub enum Placement {
    /// The one to choose among those that the manifest allows.
    Among(String),
    /// Where it must be, whatever the manifest says. It returns to `home` once that is out of maintenance.
    On { host: String, home: Option<String> },
    /// Why it cannot leave a host that is in maintenance.
    Stuck(String),
}

impl Placement {
    pub fn host(&self) -> Option<&str> {
        match self {
            Self::Among(host) | Self::On { host, .. } => Some(host),
            Self::Stuck(_) => None,
        }
    }
}

fn allows(spec: &GuestSpec, host: &str) -> bool {
    spec.hosts.is_empty() || spec.hosts.iter().any(|allowed| allowed == host)
}

/// The resource as it is to be planned. `None` if the placement has nothing to add to the manifest.
pub fn placed(resource: &Resource, live: Option<&LiveGuest>, placement: &Placement) -> Option<Resource> {
    let mut spec = spec_of(resource)?.clone();
    let mut resource = resource.clone();
    let mut demand = |spec: &mut GuestSpec, shown: String| {
        let field = Field::new("host", Value::Text(shown)).derived();
        spec.values.insert("host".into(), field.value.clone());
        spec.is_placed = true;
        resource.fields.retain(|other| other.key != "host");
        resource.fields.insert(resource.fields.len().min(1), field);
    };
    match placement {
        Placement::Among(host) if allows(&spec, host) => spec.host = Some(host.clone()),
        Placement::Among(_) => return None,
        Placement::On { host, home } => {
            let has_arrived = live.is_some_and(|live| live.host == *host && !live.is_being_created());
            if !has_arrived || !allows(&spec, host) {
                demand(&mut spec, host.clone());
                (spec.host, spec.hosts) = (Some(host.clone()), vec![host.clone()]);
            }
            // The note stays until it is back, so that a crash on the way does not leave it where it is.
            let home = home.clone().filter(|home| !has_arrived || home != host);
            resource.notes.extend(home.map(|home| (HOME_NOTE, home)));
        }
        Placement::Stuck(why) => {
            demand(&mut spec, "another host".into());
            spec.hosts.clear();
            spec.cannot_move = Some(why.clone());
        }
    }
    resource.spec = Arc::new(spec);
    Some(resource)
}

/// What the host would have to offer, or why the guest cannot go there at all.
fn needs_on(wish: &Wish, host: &str, inventory: &Inventory) -> Result<Vec<Requirement>, String> {
    let there = placed(wish.resource, wish.live, &Placement::On { host: host.to_owned(), home: None });
    let Some((resource, spec)) = there.as_ref().and_then(|there| Some((there, spec_of(there)?))) else {
        return Ok(Vec::new());
    };
    let (step, work) = match wish.live {
        Some(live) if live.host == host => return Ok(Vec::new()),
        Some(live) => {
            let work = Work { resource, spec, live: Some(live), fields: vec!["host"] };
            (guest::migrate(inventory, resource, spec, live, host), Some(work))
        }
        None => {
            let no_mark = Mark::new("", String::new(), "");
            (guest::create(inventory, spec, &no_mark), Work::all(resource, Some(inventory)))
        }
    };
    match step {
        Err(Obstacle::Conflict(problem) | Obstacle::Held(problem) | Obstacle::Unknown(problem)) => Err(problem.message),
        _ => Ok(work.iter().flat_map(|work| requirements(work, inventory)).map(|(_, needed)| needed).collect()),
    }
}

impl Proxmox {
    /// Asks nothing unless some guest needs another host than it has, or than its manifest would give it.
    pub(super) async fn place(&self, scope: &Scope<'_>, inventory: &Inventory) -> Placements {
        let (wishes, mut placements) = wishes::find(scope.desired, scope.provider, inventory);
        if wishes.is_empty() {
            return placements;
        }
        let needs_of = |wish: &Wish| wish.hosts.iter().map(|host| needs_on(wish, host, inventory)).collect::<Vec<_>>();
        let needs: Vec<_> = wishes.iter().map(needs_of).collect();
        let rights = self.all_rights().await.unwrap_or_default();
        let evidence = self.evidence(inventory, &rights, needs.iter().flatten().flatten().flatten()).await;
        let is_under_ha = |wish: &Wish| wish.live.is_some_and(LiveGuest::is_ha_managed);
        let ha_rules = if wishes.iter().any(is_under_ha) { self.ha_rules().await } else { Ok(Vec::new()) };

        let mut load = choice::Load::new(scope.desired, scope.provider, inventory, &wishes);
        for (wish, needs) in wishes.iter().zip(&needs) {
            let mut usable = Vec::new();
            let mut objections = Vec::new();
            for (host, needs) in wish.hosts.iter().zip(needs) {
                let of_ha = match &ha_rules {
                    _ if !is_under_ha(wish) => None,
                    Ok(rules) => ha::objection(rules, wish.spec.vmid, host, inventory, &placements),
                    Err(error) => Some(format!("HA's rules cannot be read: {error}")),
                };
                let of_host = match needs {
                    Ok(needs) => needs.iter().find_map(|needed| Some(evidence.objection(needed)?.message)),
                    Err(why) => Some(why.clone()),
                };
                match of_ha.or(of_host) {
                    Some(why) => objections.push(why),
                    None => usable.push(host.as_str()),
                }
            }
            let chosen = load.choose(wish, &usable);
            if let Some(placement) = conclude(wish, chosen, !usable.is_empty(), objections) {
                placements.insert(wish.spec.vmid.to_string(), placement);
            }
        }
        placements
    }
}

fn conclude(wish: &Wish, chosen: Option<&str>, is_any_usable: bool, mut objections: Vec<String>) -> Option<Placement> {
    let on = |host: &str| Placement::On { host: host.to_owned(), home: wish.home.clone() };
    match (wish.reason, chosen, wish.live) {
        (Reason::New | Reason::Moved, Some(host), _) if wish.spec.hosts.iter().any(|allowed| allowed == host) => {
            Some(Placement::Among(host.to_owned()))
        }
        (_, Some(host), _) => Some(on(host)),
        (Reason::Maintenance, None, Some(live)) => {
            objections.dedup();
            let why = match objections.is_empty() {
                _ if is_any_usable => "none of the hosts that it may run on has enough free memory".to_owned(),
                true => "every other host is offline or in maintenance".to_owned(),
                false => objections.join("; "),
            };
            Some(Placement::Stuck(format!("{} is in maintenance, and the guest cannot leave it: {why}", live.host)))
        }
        (Reason::Return, None, Some(live)) => Some(on(&live.host)),
        // Its own plan then says what that host lacks. What matters is that it is not the one in maintenance.
        (Reason::Maintenance, None, None) => wish.hosts.first().map(|host| on(host)),
        (Reason::Moved, None, _) => wish.hosts.first().cloned().map(Placement::Among),
        _ => None,
    }
}
