//! Starts a guest that trueup has stopped for its turn, when that turn cannot go on.
//!
//! A turn is ordinarily led to its end by the guest's manifest. But the manifest may have gone, may ask for something
//! impossible or need a secret that cannot be read, and there may be no valid revision at all. The mark alone says
//! enough to bring the guest back.

use super::turn::{FAILED_NOTE, Phase, Turn};
use crate::mark::Mark;
use crate::plan::register::Purpose;
use crate::plan::{Action, Entry, History, Kind, Scene, State, Step, Value};
use chrono::{DateTime, Utc};
use std::sync::Arc;

const POWER: &str = "power";

/// The next step in bringing back a guest that is down for its turn. `should_run` is its manifest's word, if it has one.
pub fn way_back<K: Kind>(
    scene: &Scene<K>,
    live: &K::Live,
    mark: &Mark,
    should_run: Option<bool>,
    now: DateTime<Utc>,
) -> Option<Arc<Step>> {
    let phase = Turn::read(mark)?.phase;
    let machine = K::MACHINE?;
    // A change of `power` that is under way or done may be the very reason for the turn.
    let was_to_stop =
        mark.keys.get(POWER).is_some_and(|applied| *applied != Some(Value::text("running").fingerprint()));
    let is_leaving = scene.desired.policy.suspend && mark.note(&Purpose::WHOLE.ticket()).is_some();
    let cannot_start = phase == Phase::Start && mark.note(FAILED_NOTE).is_some() && should_run.is_none();
    if !should_run.unwrap_or(!was_to_stop) || is_leaving || cannot_start || mark.creating {
        return None;
    }
    let note = |phase, summary: &str| {
        let step = K::write_mark(scene, live, Some(&Turn::advanced(mark, Some(phase), now)))?;
        Ok(Step { summary: summary.to_owned(), ..step })
    };
    let next = match (phase, machine.vitals(live).is_running) {
        (Phase::Change | Phase::Discard, false) => note(Phase::Start, "note that it is to be started again"),
        (Phase::Start, false) => machine.start(scene, live),
        // From here on, whoever stops it means to.
        (Phase::Start, true) => note(Phase::Check, "note that it runs again"),
        _ => return None,
    };
    next.ok().map(Step::erased)
}

/// Comes after every gate, and gives its way back to each guest that has been left with no step and no prospect of one.
pub fn bring_back(entries: &mut [Entry], history: &History) {
    for entry in entries.iter_mut().filter(|entry| entry.step.is_none()) {
        let Some(step) = entry.way_back.take() else { continue };
        let is_stuck = match entry.state {
            State::Orphaned | State::Conflict | State::Unknown | State::Held | State::Waiting => entry.poll.is_none(),
            // A step that has failed is tried again, and starting the guest in between would only bounce it.
            State::InSync | State::Pending | State::Missing | State::Failed => false,
        };
        if !is_stuck || entry.on_hold || entry.action == Action::Release {
            continue;
        }
        match history.failures.get(&entry.key()) {
            Some(failure) => entry.stop(State::Failed, failure.clone()),
            None => {
                entry.step = Some(step);
                entry.finishes_turn = true;
                entry.notes.push("it was stopped for its turn, which cannot go on, so it is started again".into());
                if let Some(member) = &mut entry.member {
                    member.stand_back();
                }
            }
        }
    }
}

/// The first mark of a guest that its rebuild creates anew, with which its turn goes on.
pub fn started_anew(first_mark: &Mark, now: DateTime<Utc>) -> Mark {
    Turn::advanced(first_mark, Some(Phase::Start), now)
}
