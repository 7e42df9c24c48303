//! Emergency holds: a sign on the object itself that says to leave it alone, so that it works while Git is down.

use super::planner::Planner;
use super::{Kind, State};
use crate::base::document::Problem;

/// The word that holds an object, in whatever its provider lets people edit by hand.
pub const HOLD: &str = "trueup-hold";

pub struct Hold {
    /// What to remove to end it, as in ``its tag `trueup-hold` ``.
    sign: String,
    is_inherited: bool,
}

impl Hold {
    pub fn by(sign: impl Into<String>) -> Self {
        Self { sign: sign.into(), is_inherited: false }
    }

    /// The hold of what the object lies in. It is reported only where it holds something back.
    pub fn inherited(self) -> Self {
        Self { is_inherited: true, ..self }
    }

    /// Whether a list of tags or a free text has the word.
    pub fn is_in(text: &str) -> bool {
        text.split(|c: char| !c.is_alphanumeric() && c != '-' && c != '_').any(|word| word.eq_ignore_ascii_case(HOLD))
    }
}

impl Planner<'_> {
    /// Takes the step from each held object of a kind, even one that would only touch the mark.
    pub(super) fn respect_holds<K: Kind>(&mut self) {
        for entry in self.entries.iter_mut().filter(|entry| entry.address.kind == K::NAME) {
            let inventory = self.world.inventory::<K>(&entry.address.provider).ok();
            let Some(hold) = inventory.and_then(|inventory| K::hold(inventory, &entry.address.key)) else { continue };
            entry.step = None;
            if hold.is_inherited && entry.state == State::InSync {
                continue;
            }
            entry.on_hold = true;
            let problem = Problem::new("it is on hold, so trueup leaves it alone")
                .hint(format!("to end the hold, remove {}", hold.sign));
            match entry.state {
                State::Orphaned | State::Missing | State::Conflict | State::Unknown => {
                    entry.notes.push(problem.to_string())
                }
                _ => entry.stop(State::Held, problem),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_word_holds() {
        assert!(["db;trueup-hold", "Trueup-Hold: disk full"].into_iter().all(Hold::is_in));
        assert!(!["no-trueup-hold", "trueup-holder", ""].into_iter().any(Hold::is_in));
    }
}
