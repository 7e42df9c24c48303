//! Turns a plan's amendments into one write for each register that they change.

use super::memory::Access;
use super::{Amendment, Memory, Place, Register, RegisterWrite};
use crate::base::document::{Diagnostic, Problem};
use crate::plan::{Action, Desired, Entry, Plan, State, Step};
use std::collections::HashSet;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct PlannedWrite {
    /// It is run like any other, but no report shows it unless it fails.
    pub entry: Entry,
    pub urgency: Urgency,
}

/// How long a write can wait for others to join it, since each one costs as much as the whole register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// It only enters the new zone that the register lies in. The two would vanish together, so this guards nothing yet.
    AfterSteps,
    /// It only enters new objects.
    Soon,
    /// A step waits for it, or it changes what the register says already.
    Now,
}

impl Memory {
    /// Adds the writes to a finished plan, and says why any cannot be made.
    /// `awaited` are the providers on which a step waits for a register.
    pub fn plan_writes(&self, desired: &Desired, awaited: &HashSet<Arc<str>>, plan: &mut Plan) {
        for place in &self.places {
            let mut amendments = place.take_amendments();
            // Only what is stored is copied. A copy that got ahead would use a name up before it is bound.
            if self.keepers().any(|keeper| keeper.address == place.address) && !place.register.spent.covers(&self.kept)
            {
                let counts =
                    self.kept.all().map(|(counter, name, number)| Amendment::Count(counter, name.into(), number));
                amendments.extend(counts);
            }
            if !place.is_made() && !place.is_inside_object() && awaited.contains(&place.address.provider) {
                amendments.push(Amendment::Make);
            }
            let highest = amendments.iter().map(|amendment| urgency_of(place, amendment)).max();
            let urgency = if awaited.is_empty() { highest.unwrap_or(Urgency::Soon) } else { Urgency::Now };
            let mut register = None;
            if !amendments.is_empty() || place.has_inherited || place.is_late {
                let mut next = Register::clone(&place.register);
                for amendment in amendments {
                    next.amend(amendment);
                }
                next.former_names.extend(desired.former_projects.iter().cloned());
                next.former_names.remove(&desired.project);
                register = Some(next);
            }
            let is_new = |next: &Register| !place.is_made() || place.has_inherited || *next != *place.register;
            match (&place.access, register.filter(is_new)) {
                (Access::Unseen(why), _) => plan.warnings.push(warning(place, why, "could not be read")),
                (Access::ReadOnly(why), next) => match &place.failure {
                    Some(failure) => plan.entries.push(failed(place, failure)),
                    None if next.is_some() || place.is_made() => {
                        plan.warnings.push(warning(place, why, "cannot be written with these credentials"));
                    }
                    // The project has nothing on this server.
                    None => {}
                },
                (Access::Writable, None) => {}
                (Access::Writable, Some(_)) if desired.policy.suspend => {}
                (Access::Writable, Some(next)) => plan.register_writes.push(write(place, desired, next, urgency)),
            }
        }
    }
}

fn urgency_of(place: &Place, amendment: &Amendment) -> Urgency {
    match amendment {
        Amendment::Enter(address, known) if known.consents.is_empty() && place.register.known(address).is_none() => {
            if place.is_inside_object() {
                Urgency::AfterSteps
            } else {
                Urgency::Soon
            }
        }
        Amendment::Records(..) | Amendment::Make => Urgency::Soon,
        Amendment::Enter(..) | Amendment::Forget(_) | Amendment::Count(..) | Amendment::Halt(..) => Urgency::Now,
    }
}

fn write(place: &Place, desired: &Desired, mut register: Register, urgency: Urgency) -> PlannedWrite {
    register.serial = place.stored_serial.map_or(1, |serial| serial.saturating_add(1));
    let operation = RegisterWrite {
        project: desired.project.clone(),
        scope: place.address.key.to_string(),
        replaces: place.stored_serial,
        register,
    };
    let summary = if place.is_made() { "update the register" } else { "create the register" };
    let mut entry = Entry::new(place.id(), place.address.clone());
    entry.proceed(Ok(Step::new(summary, operation).in_lanes(place.lanes.clone())));
    PlannedWrite { entry, urgency }
}

fn failed(place: &Place, failure: &Problem) -> Entry {
    let mut entry = Entry::new(place.id(), place.address.clone());
    entry.action = Action::Update;
    entry.stop(State::Failed, failure.clone());
    entry
}

fn warning(place: &Place, why: &Problem, what: &str) -> Diagnostic {
    let provider = &place.address.provider;
    let name = if place.is_inside_object() {
        format!("trueup's register in {} on provider `{provider}`", place.address.key)
    } else {
        format!("trueup's register on provider `{provider}`")
    };
    let consequence = match place.access {
        Access::Unseen(_) => {
            "until it can be used, nothing that holds data is created, destroyed, rebuilt or adopted on that provider"
        }
        _ => {
            "until it can be used, nothing is destroyed, rebuilt or adopted on that provider, and what is deleted \
             by hand may be created again"
        }
    };
    let message = format!("{name} {what}, so {consequence}: {}", why.message);
    Diagnostic::warning(None, Problem { message, hint: why.hint.clone() })
}
