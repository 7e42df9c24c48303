//! Keeps in a guest's mark why a step of its turn failed, so that every later plan shows the halt and its cause.

use super::Member;
use super::member::Clerk;
use super::turn::FAILED_NOTE;
use crate::document::Problem;
use crate::plan::{Entry, History, Kind};

/// A Proxmox guest's whole description may hold 8192 characters, and each of these can take several.
const MAX_CHARACTERS: usize = 240;

/// The summary of the step by which a guest that is up again goes back to being changed.
pub(super) const TAKE_UP: &str = "take up the change that is left";

fn lead(summary: &str) -> String {
    format!("could not {summary}:")
}

/// Whether the text of a failure is about the step with this summary. One that would not settle quotes it.
pub(super) fn is_about(failure: &str, summary: &str) -> bool {
    failure.starts_with(&lead(summary)) || failure.contains(&format!("accepted \"{summary}\""))
}

impl<K: Kind> Clerk<'_, K> {
    /// For an entry that has its next step. The note stands for as long as that step is the one that failed,
    /// or leads back to it after the guest was started again.
    pub(super) fn remember_failure(&self, entry: &mut Entry, member: &mut Member, history: &History) {
        let Some(step) = entry.step.as_ref().filter(|_| member.is_in_turn()) else { return };
        let lead = lead(&step.summary);
        if let Some(noted) =
            self.mark.note(FAILED_NOTE).filter(|noted| noted.starts_with(&lead) || step.summary == TAKE_UP)
        {
            member.failure = Some(Problem::new(noted));
        } else if let Some(failure) =
            history.failures.get(&entry.key()).filter(|found| found.message.starts_with(&lead))
            && !history.noted.contains(&entry.key())
        {
            let text: String = failure.message.chars().take(MAX_CHARACTERS.max(lead.len())).collect();
            let mut mark = self.mark.clone();
            mark.notes.insert(FAILED_NOTE.into(), text.clone());
            self.write(&mark, "note the failure").enter(entry, member);
            (member.failure, member.is_noting_failure) = (Some(Problem::new(text)), true);
        }
    }
}
