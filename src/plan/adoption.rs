//! Whether `lifecycle.adopt` may take over an unmarked object. Each of its values does so once.

use super::declared::Subject;
use super::planner::Planner;
use super::register::{Amendment, Clearance, Counter, Known};
use super::{Kind, Obstacle, Resource};
use crate::base::document::Problem;

impl Planner<'_> {
    /// The highest value of `adopt` that has been used for a resource, under any of its names.
    fn adoptions(&self, resource: &Resource) -> u32 {
        resource.names().map(|name| self.memory.spent(Counter::Adopt, &name)).max().unwrap_or(0)
    }

    /// For a resource whose object is the project's already, or was. A value that stays in the manifest must not wait
    /// there for a stranger to take the object's place.
    pub(super) fn spend_adoption<K: Kind>(&self, resource: &Resource) {
        if let Some((value, place)) = resource.rules.adopt.zip(self.memory.place_of::<K>(&resource.address)) {
            place.count(Counter::Adopt, &resource.id.text(), value);
        }
    }

    pub(super) fn plan_adoption<K: Kind>(&self, subject: &Subject<K>, live: &K::Live) -> Result<Clearance, Obstacle> {
        let Subject { resource, scene, .. } = subject;
        let known = self.memory.known::<K>(&resource.address);
        let traces = K::DATA.traces(scene.inventory, live);
        let has_same_identity = known.is_some_and(|known| known.traces.identity == traces.identity);
        let is_provably_same = has_same_identity && traces.identity.is_some();
        let used = self.adoptions(resource);
        let Some(value) = resource.rules.adopt else {
            let earlier = known.filter(|known| !known.released);
            let next_value = if is_provably_same { 1 } else { used.saturating_add(1) };
            return Err(Obstacle::Conflict(not_ours(resource, earlier.map(|_| is_provably_same), next_value)));
        };
        if !K::HOLDS_DATA || self.desired.is_import_trial {
            return Ok(Clearance::Granted);
        }
        let Some(place) = self.memory.place_of::<K>(&resource.address) else {
            return Err(Obstacle::Unknown(Problem::new("trueup's register for it has not been read")));
        };
        place.check_writable()?;

        let is_bound = has_same_identity && known.is_some_and(|known| known.adopting == Some(value));
        if is_provably_same || is_bound {
            self.spend_adoption::<K>(resource);
            let is_recorded = value <= used && self.memory.is_kept_elsewhere(place);
            return Ok(if is_recorded { Clearance::Granted } else { Clearance::AwaitsRegister });
        }
        if place.is_late {
            self.spend_adoption::<K>(resource);
            return Err(Obstacle::Conflict(older_than_register(resource, value.max(used).saturating_add(1))));
        } else if value <= used {
            return Err(Obstacle::Conflict(used_before(resource, used.saturating_add(1))));
        }
        self.memory.check_all_seen(place)?;
        let bound = Known {
            name: resource.id.text(),
            traces,
            spent_generation: known.map_or(0, Known::highest_generation),
            adopting: Some(value),
            ..Known::default()
        };
        place.amend(Amendment::Enter(resource.address.clone(), Box::new(bound)));
        self.spend_adoption::<K>(resource);
        Ok(Clearance::AwaitsRegister)
    }
}

fn how_to_adopt(resource: &Resource, value: u32) -> String {
    let value = if value == 1 { "true".to_owned() } else { value.to_string() };
    format!("set `lifecycle.adopt: {value}` on {} to take it over", resource.owner)
}

/// `is_same` is set if the project had an object in this place, and says whether this is provably that one.
fn not_ours(resource: &Resource, is_same: Option<bool>, next_value: u32) -> Problem {
    let adopt = how_to_adopt(resource, next_value);
    match is_same {
        None => Problem::new("it already exists, and trueup did not create it")
            .hint(format!("{adopt}, or use another id or name")),
        Some(true) => Problem::new("it has lost its ownership mark").hint(format!("{adopt} again")),
        Some(false) => Problem::new(
            "it has no ownership mark, so it may not be the object that trueup managed here before",
        )
        .hint(format!("check it on the server; if it is the right one, {adopt}, and otherwise use another id or name")),
    }
}

fn used_before(resource: &Resource, next_value: u32) -> Problem {
    Problem::new("it has no ownership mark, and `adopt` has been used for this name before, perhaps on another object")
        .hint(format!("check it on the server; if it is the right one, {}", how_to_adopt(resource, next_value)))
}

fn older_than_register(resource: &Resource, next_value: u32) -> Problem {
    let message =
        "it has no ownership mark, and trueup has no register yet to tell whether `adopt` has been used before";
    let adopt = how_to_adopt(resource, next_value);
    Problem::new(message).hint(format!("apply once, which makes the register; then, if it is the right one, {adopt}"))
}
