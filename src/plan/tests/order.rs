use super::bench::{Chest, address, describe};
use crate::plan::{Action, Cause, Change, Entry, Need, State, Step, Until, order};
use State::{Conflict, Held, InSync, Orphaned, Pending};

fn entry(key: &str, state: State, action: Action) -> Entry {
    let mut entry = Entry::new(key.into(), address::<Chest>(key));
    entry.state = state;
    entry.action = action;
    entry.exists = action != Action::Create;
    entry.declared = state != Orphaned && !action.removes();
    entry.step = (state == Pending).then(|| Step::new("go", ()).erased());
    entry
}

fn needing(mut entry: Entry, key: &str, until: Until) -> Entry {
    entry.needs.push(Need { address: address::<Chest>(key), until });
    entry
}

fn update(cause: Cause) -> Entry {
    Entry { changes: vec![Change { cause, ..Change::towards("color", None) }], ..entry("a", Pending, Action::Update) }
}

#[test]
fn a_step_waits_for_what_it_needs() {
    let creation = || entry("a", Pending, Action::Create);
    let other = |state, action| Some(entry("b", state, action));
    let table = [
        (creation(), Until::Exists, other(InSync, Action::None), "Pending Create: go"),
        (creation(), Until::Exists, other(Pending, Action::Update), "Pending Create: go"),
        (creation(), Until::Exists, other(Pending, Action::Create), "Pending Create"),
        (creation(), Until::Exists, other(Conflict, Action::Create), "Waiting Create"),
        (creation(), Until::Exists, None, "Pending Create: go"),
        (update(Cause::Manifest), Until::Exists, other(Conflict, Action::Create), "Pending Update: go"),
        (update(Cause::Manifest), Until::Settled, other(Held, Action::Update), "Pending Update: go"),
        (update(Cause::Manifest), Until::Settled, other(Pending, Action::Update), "Pending Update"),
        (update(Cause::Manifest), Until::Settled, other(Conflict, Action::Update), "Waiting Update"),
        (update(Cause::Drift), Until::Settled, other(Conflict, Action::Update), "Pending Update: go"),
        (entry("a", InSync, Action::None), Until::Settled, other(Conflict, Action::Update), "InSync None"),
        // What is wrong with it may come from what it needs not being there yet.
        (entry("a", Conflict, Action::Create), Until::Exists, other(Pending, Action::Create), "Pending Create"),
        (creation(), Until::Gone, other(Pending, Action::Destroy), "Pending Create"),
        (creation(), Until::Gone, other(Orphaned, Action::None), "Waiting Create"),
        (creation(), Until::Gone, None, "Pending Create: go"),
        (creation(), Until::Displaced, other(Pending, Action::Delete), "Pending Create: go"),
        (creation(), Until::Displaced, other(Held, Action::Delete), "Waiting Create"),
        (creation(), Until::Displaced, None, "Waiting Create"),
    ];
    for (row, (first, until, second, expected)) in table.into_iter().enumerate() {
        let ordered = order::resolve([needing(first, "b", until)].into_iter().chain(second).collect());
        assert_eq!(ordered.last().map(describe), Some(format!("a {expected}")), "row {row}");
    }
}

#[test]
fn waiting_passes_along_a_chain_and_the_rest_keep_their_order() {
    let creation = |key| entry(key, Pending, Action::Create);
    let entries = vec![
        creation("x"),
        needing(creation("a"), "b", Until::Exists),
        needing(creation("b"), "c", Until::Exists),
        creation("y"),
        entry("c", Conflict, Action::Create),
    ];
    let ordered: Vec<_> = order::resolve(entries).iter().map(describe).collect();
    assert_eq!(
        ordered,
        ["x Pending Create: go", "c Conflict Create", "b Waiting Create", "a Waiting Create", "y Pending Create: go"]
    );
}
