//! What is still to be seen to for an object that is as declared, where that hangs on other servers or on the time.

use super::declared::Subject;
use super::planner::Planner;
use super::{Action, Address, Desired, Entry, Kind, Obstacle, State, Step, World};
use crate::base::document::{Diagnostic, Problem};
use chrono::{DateTime, Utc};
use std::sync::Arc;
use std::time::Duration;

/// In the mark of a derived object that is deleted before its owner is destroyed, rather than after.
pub const GOES_FIRST_NOTE: &str = "first";

/// An object's surroundings, on every server.
pub struct Outlook<'a> {
    pub desired: &'a Desired,
    pub world: &'a World,
    pub provider: &'a Arc<str>,
    pub now: DateTime<Utc>,
}

pub enum Upkeep<K: Kind> {
    /// It changes nothing that a manifest declares.
    Step(Step<K::Operation>),
    /// The object does not work yet, and is looked at again for this long.
    Wait(String, Duration),
    Fail(Problem),
    LookUp(Address),
    Note(String),
    Warn(Problem),
}

impl Planner<'_> {
    pub(super) fn plan_upkeep<K: Kind>(&self, subject: &Subject<K>, live: &K::Live, entry: &mut Entry) {
        if entry.state != State::InSync || entry.step.is_some() {
            return;
        }
        self.see_to(K::upkeep(&self.outlook(subject.scene.provider), subject.spec, live), entry);
    }

    /// Whatever must come before an orphan's destruction takes the place of that step.
    pub(super) fn prepare_destruction<K: Kind>(&self, provider: &Arc<str>, live: &K::Live, entry: &mut Entry) {
        if entry.action == Action::Destroy && entry.step.is_some() {
            let first = K::before_destruction(&self.outlook(provider), live);
            if !first.is_empty() {
                self.see_to(first, entry);
            }
        }
    }

    fn outlook<'a>(&'a self, provider: &'a Arc<str>) -> Outlook<'a> {
        Outlook { desired: self.desired, world: self.world, provider, now: self.occasion.now }
    }

    fn see_to<K: Kind>(&self, all: Vec<Upkeep<K>>, entry: &mut Entry) {
        let mut next = None;
        for upkeep in all {
            match upkeep {
                Upkeep::Step(step) => next = Some(step.erased()),
                Upkeep::Wait(why, patience) => entry.obstruct(Obstacle::busy(why, patience)),
                Upkeep::Fail(problem) => entry.stop(State::Failed, problem),
                Upkeep::LookUp(address) => self.look_up(address),
                Upkeep::Note(note) => entry.notes.push(note),
                Upkeep::Warn(problem) => self.advice.borrow_mut().push(Diagnostic::warning(entry.origin, problem)),
            }
        }
        entry.step = next;
    }
}
