//! Keeps in a guest's mark why a step of its turn failed, so that every later plan shows the halt and its cause.

use super::Member;
use super::member::TurnWriter;
use super::turn::FAILED_NOTE;
use crate::base::document::Problem;
use crate::base::mark::Mark;
use crate::plan::{Entry, History, Kind};

/// A Proxmox guest's whole description may hold 8192 characters, and each of these can take several.
const MAX_CHARACTERS: usize = 240;

/// How the text of a failure begins. That text is stored in a guest's mark, where this names the step, so the wording is
/// part of the mark's format.
pub fn failure_prefix(summary: &str) -> String {
    format!("could not {summary}:")
}

pub(super) fn shortened(cause: &str) -> String {
    cause.chars().take(MAX_CHARACTERS).collect()
}

/// Whether the mark notes that the step with this summary has failed.
pub(super) fn is_noted_as_failed(mark: &Mark, summary: &str) -> bool {
    mark.note(FAILED_NOTE).is_some_and(|noted| noted.starts_with(&failure_prefix(summary)))
}

impl<K: Kind> TurnWriter<'_, K> {
    /// For an entry that has its next step. The note stands for as long as that step is the one that failed,
    /// or leads back to it after the guest was started again.
    pub(super) fn remember_failure(&self, entry: &mut Entry, member: &mut Member, history: &History) {
        let Some(step) = &entry.step else { return };
        if !member.is_in_turn() {
            return;
        }
        if let Some(noted) = self.mark.note(FAILED_NOTE)
            && (member.is_resuming || is_noted_as_failed(self.mark, &step.summary))
        {
            member.failure = Some(Problem::new(noted));
        } else if let Some(failed) = history.failures.get(&entry.key())
            && failed.summary == step.summary
            && !failed.is_unsettled
            && !history.noted.contains(&entry.key())
        {
            let length = MAX_CHARACTERS.max(failure_prefix(&step.summary).len());
            let text: String = failed.problem.message.chars().take(length).collect();
            let mut mark = self.mark.clone();
            mark.notes.insert(FAILED_NOTE.into(), text.clone());
            self.write(&mark, "record the failure").enter(entry, member);
            member.failure = Some(Problem::new(text));
            member.is_noting_failure = true;
        }
    }
}
