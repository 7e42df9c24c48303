//! How far a guest's turn has come, as its mark keeps it.

use crate::base::mark::Mark;
use chrono::{DateTime, Utc};

const TURN_NOTE: &str = "turn";
const BOOTED_NOTE: &str = "booted";
pub(super) const FAILED_NOTE: &str = "failed";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// The hooks run and its pods are evicted.
    Drain,
    /// It may be changed, moved and stopped.
    Change,
    /// It is stopped and Kubernetes has forgotten it, so its boot disk or the whole of it may go.
    Discard,
    /// It has been stopped with everything in place, so a value that is not in force afterwards will never be.
    Start,
    /// It must pass its checks and soak.
    Check,
    /// It is uncordoned and the hooks run.
    Finish,
}

const WORDS: [(Phase, &str); 6] = [
    (Phase::Drain, "drain"),
    (Phase::Change, "change"),
    (Phase::Discard, "discard"),
    (Phase::Start, "start"),
    (Phase::Check, "check"),
    (Phase::Finish, "finish"),
];

#[derive(Clone, Copy, Debug)]
pub struct Turn {
    pub phase: Phase,
    /// When the phase began.
    pub since: DateTime<Utc>,
    /// When it was last about to be started, if it was.
    pub booted: Option<DateTime<Utc>>,
}

pub fn has_turn(mark: &Mark) -> bool {
    mark.note(TURN_NOTE).is_some()
}

pub fn phase_began(mark: &Mark) -> Option<DateTime<Utc>> {
    Turn::read(mark).map(|turn| turn.since)
}

impl Turn {
    /// A phase that this version does not know is taken for one that has yet to pass its checks.
    pub fn read(mark: &Mark) -> Option<Self> {
        let time = |text: &str| DateTime::from_timestamp_millis(text.parse().ok()?);
        let note = mark.note(TURN_NOTE)?;
        let (word, since) = note.split_once('.').unwrap_or((note, ""));
        Some(Self {
            phase: WORDS.iter().find(|(_, known)| *known == word).map_or(Phase::Check, |(phase, _)| *phase),
            since: time(since).unwrap_or_default(),
            booted: mark.note(BOOTED_NOTE).and_then(time),
        })
    }

    /// Brings the turn of one mark into the next.
    pub fn carry(from: &Mark, to: &mut Mark) {
        let kept = from.notes.iter().filter(|(name, _)| [TURN_NOTE, BOOTED_NOTE, FAILED_NOTE].contains(&name.as_str()));
        to.notes.extend(kept.map(|(name, text)| (name.clone(), text.clone())));
    }

    /// The mark with its turn in this phase from now on, or ended.
    pub fn advanced(mark: &Mark, phase: Option<Phase>, now: DateTime<Utc>) -> Mark {
        let (mut mark, now) = (mark.clone(), now.timestamp_millis());
        mark.notes.remove(FAILED_NOTE);
        match WORDS.iter().find(|(known, _)| Some(*known) == phase) {
            Some((_, word)) => {
                mark.notes.insert(TURN_NOTE.into(), format!("{word}.{now}"));
            }
            None => {
                mark.notes.retain(|name, _| name != TURN_NOTE && name != BOOTED_NOTE);
                super::former::end_turn(&mut mark);
                super::backup::end_turn(&mut mark);
            }
        }
        if phase == Some(Phase::Start) {
            mark.notes.insert(BOOTED_NOTE.into(), now.to_string());
        }
        mark
    }

    /// For a guest that is about to restart within one step.
    pub fn booting(mark: &Mark, now: DateTime<Utc>) -> Mark {
        let mut mark = mark.clone();
        mark.notes.insert(BOOTED_NOTE.into(), now.timestamp_millis().to_string());
        mark
    }
}
