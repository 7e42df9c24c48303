//! In the seeded models, holds every follow-up against a plan of the whole project.

use super::Pass;
use crate::plan::{self, Entry};
use std::cell::Cell;

thread_local! {
    /// So that a model can tell that it has had any.
    pub static FOLLOW_UPS_CHECKED: Cell<u64> = const { Cell::new(0) };
}

pub fn compare_with_whole_plan(pass: &Pass, follow_up: &Entry) {
    let whole = plan::plan(pass.engine.kinds, &pass.desired, &pass.world, &pass.history, pass.engine.now());
    let expected: Vec<_> = whole.entries.iter().filter(|entry| entry.address == follow_up.address).collect();
    assert_eq!(format!("{:#?}", [follow_up]), format!("{expected:#?}"));
    FOLLOW_UPS_CHECKED.set(FOLLOW_UPS_CHECKED.get() + 1);
}
