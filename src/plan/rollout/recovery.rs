//! Starts a guest that trueup has stopped for its turn, when that turn cannot go on.
//!
//! A turn is ordinarily led to its end by the guest's manifest. But the manifest may have gone, may ask for something
//! impossible or need a secret that cannot be read, and there may be no valid revision at all. The mark alone says
//! enough to bring the guest back.

use super::failure::is_noted_as_failed;
use super::turn::{FAILED_NOTE, Phase, Turn};
use crate::base::mark::Mark;
use crate::plan::register::Purpose;
use crate::plan::{Action, Entry, History, Kind, Scene, State, Step};
use chrono::{DateTime, Utc};
use std::sync::Arc;

/// The steps that would each take a guest that is down for its turn further back, the better one first.
/// `should_run` is its manifest's word, if it has one.
pub fn way_back<K: Kind>(
    scene: &Scene<K>,
    live: &K::Live,
    mark: &Mark,
    should_run: Option<bool>,
    now: DateTime<Utc>,
) -> Vec<Arc<Step>> {
    let Some((machine, Turn { phase, .. })) = K::MACHINE.zip(Turn::read(mark)) else { return Vec::new() };
    let is_leaving = scene.desired.policy.suspend && mark.note(&Purpose::WHOLE.ticket()).is_some();
    if !should_run.unwrap_or(!machine.was_to_stop(mark)) || is_leaving || mark.creating || !machine.has_boot_disk(live)
    {
        return Vec::new();
    }
    let failure = mark.note(FAILED_NOTE);
    let note = |phase, summary: &str| {
        // The rollout stays halted, and later plans must still say why.
        let mut next = Turn::advanced(mark, Some(phase), now);
        if let Some(text) = failure {
            next.notes.insert(FAILED_NOTE.into(), text.to_owned());
        }
        let step = K::write_mark(scene, live, Some(&next))?;
        Ok(Step { summary: summary.to_owned(), ..step })
    };
    let steps = match (phase, machine.vitals(live).is_running) {
        // A mark that cannot be written is no reason to leave it down.
        (Phase::Change | Phase::Discard, false) => {
            vec![note(Phase::Start, "record that it is to be started again"), machine.start(scene, live)]
        }
        (Phase::Start, false) => vec![machine.start(scene, live)],
        // Once the mark says that the guest runs again, a later stop is taken as deliberate and is not undone here.
        (Phase::Start, true) => vec![note(Phase::Check, "record that it runs again")],
        _ => Vec::new(),
    };
    // Whoever takes a node out of the manifests because it does not start has given up on it. With no valid revision,
    // which counts as suspended, every node lacks its manifest.
    let is_given_up = should_run.is_none() && !scene.desired.policy.suspend;
    let has_failed = |step: &Step<K::Operation>| is_noted_as_failed(mark, &step.summary);
    steps.into_iter().flatten().filter(|step| !(is_given_up && has_failed(step))).map(Step::erased).collect()
}

/// Comes after every gate, and gives its way back to each guest that has been left with no step and no prospect of one.
pub fn bring_back(entries: &mut [Entry], history: &History) {
    for entry in entries {
        let is_stuck = match entry.state {
            // A release removes the mark, and after that nothing would say that trueup had stopped the guest.
            _ if entry.action == Action::Release => true,
            _ if entry.step.is_some() => false,
            State::Orphaned | State::Conflict | State::Unknown | State::Held | State::Waiting => entry.poll.is_none(),
            State::Failed => true,
            State::InSync | State::Pending | State::Missing => false,
        };
        if !is_stuck || entry.on_hold || entry.way_back.is_empty() {
            continue;
        }
        if let Some(failure) = history.failures.get(&entry.key()) {
            entry.stop(State::Failed, failure.problem.clone());
            if let Some(failed) = entry.way_back.iter().position(|step| step.summary == failure.summary) {
                entry.way_back.drain(..=failed);
            }
        }
        if entry.way_back.is_empty() {
            continue;
        }
        entry.step = Some(entry.way_back.remove(0));
        entry.finishes_turn = true;
        entry.notes.push("trueup stopped it for a change that cannot go on, and so starts it again".into());
        if let Some(member) = &mut entry.member {
            member.stand_back();
        }
    }
}

/// The first mark of a guest that its rebuild creates anew, with which its turn goes on.
pub fn started_anew(first_mark: &Mark, now: DateTime<Utc>) -> Mark {
    let mut mark = Turn::advanced(first_mark, Some(Phase::Start), now);
    super::former::note_rebuilt(&mut mark, first_mark.generation);
    mark
}
