//! Starts a guest that trueup has stopped for its turn, when that turn cannot go on.
//!
//! A turn is ordinarily led to its end by the guest's manifest. But the manifest may have gone, may ask for something
//! impossible or need a secret that cannot be read, and there may be no valid revision at all. The mark alone says
//! enough to bring the guest back.

use super::failure::is_about;
use super::turn::{FAILED_NOTE, Phase, Turn};
use crate::base::mark::Mark;
use crate::plan::register::Purpose;
use crate::plan::{Action, Entry, History, Kind, Scene, State, Step};
use chrono::{DateTime, Utc};
use std::sync::Arc;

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
    let is_leaving = scene.desired.policy.suspend && mark.note(&Purpose::WHOLE.ticket()).is_some();
    if !should_run.unwrap_or(!machine.was_to_stop(mark)) || is_leaving || mark.creating || !machine.has_boot_disk(live)
    {
        return None;
    }
    let failure = mark.note(FAILED_NOTE);
    let note = |phase, summary: &str| {
        // The rollout stays halted, and later plans must still say why.
        let mut next = Turn::advanced(mark, Some(phase), now);
        next.notes.extend(failure.map(|text| (FAILED_NOTE.into(), text.to_owned())));
        let step = K::write_mark(scene, live, Some(&next))?;
        Ok(Step { summary: summary.to_owned(), ..step })
    };
    let next = match (phase, machine.vitals(live).is_running) {
        (Phase::Change | Phase::Discard, false) => note(Phase::Start, "note that it is to be started again"),
        (Phase::Start, false) => machine.start(scene, live),
        // From here on, whoever stops it means to.
        (Phase::Start, true) => note(Phase::Check, "note that it runs again"),
        _ => return None,
    };
    // Whoever takes a node out of the manifests because it does not start has given up on it. With no valid revision,
    // which counts as suspended, every node lacks its manifest.
    let is_given_up = should_run.is_none() && !scene.desired.policy.suspend;
    let has_failed = |step: &Step<K::Operation>| failure.is_some_and(|text| is_about(text, &step.summary));
    next.ok().filter(|step| !(is_given_up && has_failed(step))).map(Step::erased)
}

/// Comes after every gate, and gives its way back to each guest that has been left with no step and no prospect of one.
pub fn bring_back(entries: &mut [Entry], history: &History) {
    for entry in entries {
        let is_stuck = match entry.state {
            // Without its mark nothing would say that trueup had stopped it.
            _ if entry.action == Action::Release => true,
            _ if entry.step.is_some() => false,
            State::Orphaned | State::Conflict | State::Unknown | State::Held | State::Waiting => entry.poll.is_none(),
            State::Failed => true,
            State::InSync | State::Pending | State::Missing => false,
        };
        let Some(step) = entry.way_back.take_if(|_| is_stuck && !entry.on_hold) else { continue };
        if let Some(failure) = history.failures.get(&entry.key()) {
            entry.stop(State::Failed, failure.clone());
            if is_about(&failure.message, &step.summary) {
                continue;
            }
        }
        entry.step = Some(step);
        entry.finishes_turn = true;
        entry.notes.push("it was stopped for its turn, which cannot go on, so it is started again".into());
        if let Some(member) = &mut entry.member {
            member.stand_back();
        }
    }
}

/// The first mark of a guest that its rebuild creates anew, with which its turn goes on.
pub fn started_anew(first_mark: &Mark, now: DateTime<Utc>) -> Mark {
    Turn::advanced(first_mark, Some(Phase::Start), now)
}
