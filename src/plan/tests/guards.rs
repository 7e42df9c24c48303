use super::bench::{Chest, address};
use crate::plan::FailedStep;
use crate::plan::rollout::Closed;
use crate::plan::{Action, Entry, EntryKey, History, Policy, State, Step, guards};

const WORK: [(&str, Action); 5] = [
    ("create", Action::Create),
    ("update", Action::Update),
    ("delete", Action::Delete),
    ("destroy", Action::Destroy),
    ("release", Action::Release),
];

fn key(name: &str) -> EntryKey {
    (address::<Chest>(name), name.to_owned())
}

/// Those of [`WORK`] that lose their step, each with its state.
fn stopped(policy: &Policy, history: &History, closed: Option<Closed>) -> String {
    let mut entries = WORK.map(|(name, action)| {
        let mut entry = Entry { action, ..Entry::new(name.into(), address::<Chest>(name)) };
        entry.proceed(Ok(Step::new("go", ())));
        entry
    });
    guards::apply(&mut entries, policy, history, closed);
    assert!(entries.iter().all(|entry| entry.step.is_some() == (entry.state == State::Pending)));
    let stopped = entries.iter().filter(|entry| entry.step.is_none());
    stopped.map(|entry| format!("{} {:?}", entry.id, entry.state)).collect::<Vec<_>>().join(", ")
}

#[test]
fn each_guard_stops_what_it_is_for_and_nothing_else() {
    let allowing = |max_deletes| Policy { max_deletes, ..Policy::default() };
    let deleted = |name| History { deleted: [key(name)].into(), ..History::default() };
    let approved = History { approved_deletions: Some([key("delete")].into()), ..History::default() };
    let failed = History {
        failures: [(key("update"), FailedStep::refused("update".into(), "no"))].into(),
        ..History::default()
    };
    let suspended = Policy { suspend: true, ..allowing(2) };
    let table = [
        (allowing(2), History::default(), None, ""),
        (allowing(1), History::default(), None, "delete Held, destroy Held"),
        // What this pass has deleted counts too, but only once.
        (allowing(2), deleted("earlier"), None, "delete Held, destroy Held"),
        (allowing(2), deleted("destroy"), None, ""),
        (allowing(2), approved, None, "destroy Held"),
        (allowing(2), failed, None, "update Failed"),
        (allowing(2), History::default(), Some(Closed { until: None }), "destroy Held"),
        (suspended, History::default(), None, "create Held, update Held, delete Held, destroy Held, release Held"),
    ];
    for (row, (policy, history, closed, expected)) in table.into_iter().enumerate() {
        assert_eq!(stopped(&policy, &history, closed), expected, "row {row}");
    }
}

#[test]
fn suspending_stops_the_upkeep_of_marks_but_not_a_guest_on_its_way_back() {
    let with_step = |name: &str, finishes_turn| Entry {
        step: Some(Step::new("go", ()).erased()),
        finishes_turn,
        ..Entry::new(name.into(), address::<Chest>(name))
    };
    let mut entries = [with_step("upkeep", false), with_step("returning", true)];
    guards::apply(&mut entries, &Policy { suspend: true, ..Policy::default() }, &History::default(), None);
    assert_eq!(
        entries.map(|entry| (entry.state, entry.step.is_some())),
        [(State::InSync, false), (State::InSync, true)]
    );
}
