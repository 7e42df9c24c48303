//! Whether a guest's declared generation asks for a rebuild.

use super::GuestRules;
use super::rules::{CLUSTER_NOTE, GROUP_NOTE};
use crate::mark::Mark;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Renewal {
    /// The mark is to say this generation.
    None(u32),
    /// The declared generation is recorded with no rebuild, for this reason.
    Rebase(&'static str),
    Rebuild,
}

pub fn judge(guest: &GuestRules, mark: Option<&Mark>, is_restored: bool) -> Renewal {
    let Some(mark) = mark else { return Renewal::None(guest.generation) };
    let place = guest.place.as_ref().map(|place| (place.cluster.as_str(), place.group.as_str()));
    let has_moved = place != mark.note(CLUSTER_NOTE).zip(mark.note(GROUP_NOTE));
    if guest.generation == mark.generation || mark.creating {
        Renewal::None(mark.generation)
    } else if has_moved {
        Renewal::Rebase("its group has changed, so this is its new base and it is not rebuilt")
    } else if guest.generation < mark.generation {
        Renewal::None(mark.generation)
    } else if is_restored {
        Renewal::Rebase(
            "it was restored from a backup, so it is not rebuilt; to rebuild it, raise the generation again",
        )
    } else {
        Renewal::Rebuild
    }
}
