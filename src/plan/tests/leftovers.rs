use super::bench::{Bench, Chest, Label, Live, listed};
use crate::base::mark::Stamp;
use crate::plan::OWNER_KEY_NOTE;

fn with_lists(destroy: &str, release: &str) -> Bench {
    Bench::new().policy(|policy| policy.destroy = listed(destroy)).policy(|policy| policy.release = listed(release))
}

fn orphan() -> Live {
    Live::marked("Chest/db", "", "")
}

#[test]
fn an_orphan_goes_only_by_a_name_that_fits_it() {
    let table: [(&str, &str, &[&str]); 8] = [
        ("", "", &["Chest/db Orphaned None"]),
        ("Chest/db", "", &["Chest/db Pending Destroy: destroy"]),
        ("Chest/db@1", "", &["Chest/db Pending Destroy: destroy"]),
        ("", "Chest/db", &["Chest/db Pending Release: unmark"]),
        ("Chest/db@1", "Chest/db", &["Chest/db Pending Release: unmark"]),
        ("Chest/db@2", "", &["Chest/db Orphaned None", "warning: `Chest/db@2` matches no orphan"]),
        ("Chest/db@1+1", "", &["Chest/db Orphaned None", "warning: `Chest/db@1+1` matches no orphan"]),
        ("Chest/d", "", &["Chest/db Orphaned None", "warning: `Chest/d` matches no orphan"]),
    ];
    for (destroy, release, expected) in table {
        assert_eq!(with_lists(destroy, release).have::<Chest>("1", orphan()).plan(), expected);
    }
}

#[test]
fn namesakes_need_their_keys() {
    let both = |destroy| with_lists(destroy, "").have::<Chest>("1", orphan()).have::<Chest>("2", orphan()).plan();
    assert_eq!(both("Chest/db")[..2], ["Chest/db@1 Orphaned None", "Chest/db@2 Orphaned None"]);
    assert_eq!(both("Chest/db@2"), ["Chest/db@1+1 Orphaned None", "Chest/db@2 Pending Destroy: destroy"]);
    assert!(both("Chest/db@1 Chest/db@2").iter().all(|line| line.ends_with("Pending Destroy: destroy")));
}

#[test]
fn what_is_not_ours_is_no_orphan_even_if_it_is_listed() {
    for other in [Live::unmarked(""), Live::marked("theirs Chest/db", "", "")] {
        let plan = with_lists("Chest/db", "").have::<Chest>("1", other).plan();
        assert_eq!(plan, ["warning: `Chest/db` matches no orphan"]);
    }
    assert_eq!(with_lists("Chest/db", "").have::<Chest>("1", None).plan(), ["Chest/db Unknown None"]);
}

#[test]
fn an_object_without_data_follows_its_owner() {
    let mut label = orphan();
    if let Stamp::Marked(mark) = &mut label.stamp {
        mark.notes.insert(OWNER_KEY_NOTE.into(), "1".into());
    }
    // What is in the owner's place, the two lists, and the label's entry.
    let table = [
        (None, "", "", Some("Pending Delete: destroy")),
        (Some(Some(orphan())), "", "", None),
        (Some(Some(orphan())), "Chest/db", "", Some("Pending Delete")),
        (Some(Some(orphan())), "", "Chest/db", Some("Pending Release: unmark")),
        (Some(None), "", "", None),
        (Some(Some(Live::unmarked(""))), "", "", Some("Orphaned None")),
    ];
    for (row, (owner, destroy, release, expected)) in table.into_iter().enumerate() {
        let mut bench = with_lists(destroy, release).have::<Label>("www", label.clone());
        if let Some(owner) = owner {
            bench = bench.have::<Chest>("1", owner);
        }
        assert_eq!(bench.plan().iter().find_map(|line| line.strip_prefix("Label/www ")), expected, "row {row}");
    }
}
