use super::bench::{Bench, Chest, Live, listed, resource};
use crate::base::mark::Stamp;
use crate::plan::{Resource, Rules};

fn db(declared: &'static str) -> Resource {
    resource::<Chest>("db", "1", declared)
}

fn with_rules(rules: Rules) -> Resource {
    Resource { rules: rules.into(), ..db("") }
}

#[test]
fn what_is_in_its_place_decides_the_next_step() {
    let ours = |applied, configured| Live::marked("Chest/db", applied, configured);
    let adopting = || with_rules(Rules { adopt: Some(1), ..Rules::default() });
    let renamed = || with_rules(Rules { renamed_from: vec!["Chest/old".into()], ..Rules::default() });
    let damaged = || Live { stamp: Stamp::Unreadable("it is damaged".into()), ..Live::unmarked("") };
    let table = [
        (db("color=red"), Some(ours("color=red", "color=red")), "InSync None"),
        (db("color=red"), Some(ours("color=?", "color=red")), "InSync None: mark"),
        // The mark says first that the key is changing, so that half a change is no drift.
        (db("color=red"), Some(ours("color=blue", "color=blue")), "Pending Update: mark"),
        (db("color=red"), Some(ours("color=?", "color=blue")), "Pending Update: update"),
        (db("color=red"), Some(ours("color=red", "color=blue")), "Pending Update: update"),
        (db("memory=2"), Some(ours("memory=2", "memory=1")), "Held Update"),
        (db("fixed=2 color=red"), Some(ours("fixed=1", "fixed=1")), "Conflict Update"),
        (db("color=red"), Some(Live { is_on_hold: true, ..ours("", "") }), "Held Update"),
        (db(""), None, "Unknown None"),
        (db(""), Some(Live::unmarked("")), "Conflict None"),
        (adopting(), Some(Live::unmarked("")), "Pending Adopt: mark"),
        (adopting(), Some(damaged()), "Unknown None"),
        (adopting(), Some(Live::marked("theirs Chest/db", "", "")), "Conflict None"),
        (db(""), Some(Live::marked("former Chest/db", "", "")), "Pending Rename: mark"),
        (renamed(), Some(Live::marked("Chest/old", "", "")), "Pending Rename: mark"),
    ];
    for (row, (resource, live, expected)) in table.into_iter().enumerate() {
        let plan = Bench::new().declare(resource).have::<Chest>("1", live).plan();
        assert_eq!(plan, [format!("Chest/db {expected}")], "row {row}");
    }
}

#[test]
fn nothing_is_created_beside_what_may_be_the_same_object() {
    let damaged = Live { stamp: Stamp::Unreadable("it is damaged".into()), ..Live::unmarked("address=192.0.2.1") };
    // Another object, what is under `destroy`, and what becomes of the declared one.
    let table = [
        (Live::marked("Chest/old", "", "address=192.0.2.2"), "", "Pending Create: create"),
        (Live::unmarked("address=192.0.2.1"), "", "Pending Create: create"),
        (Live::marked("Chest/db", "", ""), "", "Conflict None"),
        (Live::marked("Chest/db", "", ""), "Chest/db@2", "Pending Create"),
        (Live::marked("Chest/old", "", "address=192.0.2.1"), "", "Held Create"),
        (Live::marked("Chest/old", "", "address=192.0.2.1"), "Chest/old", "Pending Create"),
        (damaged, "", "Unknown Create"),
    ];
    for (row, (other, destroy, expected)) in table.into_iter().enumerate() {
        let bench = Bench::new().declare(db("address=192.0.2.1")).have::<Chest>("2", other);
        let plan = bench.policy(|policy| policy.destroy = listed(destroy)).plan();
        assert!(plan.contains(&format!("Chest/db {expected}")), "row {row}: {plan:?}");
    }
}

#[test]
fn a_part_that_leaves_is_an_orphan_of_its_own() {
    let table = [
        ("", "", "Chest/db/disk Orphaned None"),
        ("Chest/db/disk", "", "Chest/db/disk Pending Destroy: destroy"),
        ("Chest/db@1/disk", "", "Chest/db/disk Pending Destroy: destroy"),
        ("Chest/db@1/disk", "Chest/db/disk", "Chest/db/disk Pending Release: mark"),
    ];
    for (destroy, release, expected) in table {
        let bench = Bench::new().declare(db("")).have::<Chest>("1", Live::marked("Chest/db", "disk", "disk"));
        let bench = bench.policy(|policy| policy.destroy = listed(destroy));
        assert_eq!(bench.policy(|policy| policy.release = listed(release)).plan(), ["Chest/db InSync None", expected]);
    }
}
