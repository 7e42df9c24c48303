use super::bench::{Chest, Live, resource};
use crate::plan::compare::Comparer;
use crate::plan::{Change, DriftPolicy, Resource, Rules};
use DriftPolicy::{Correct, Enforce, Report};

/// Each change with its cause and whatever sets it apart, then the orphaned parts, then any refusal.
fn compare(resource: &Resource, live: &Live, drift: DriftPolicy) -> String {
    let comparer = Comparer::<Chest> {
        resource,
        spec: &"",
        live,
        scene: None,
        mark: live.stamp.mark(),
        drift,
        replaced: &[],
        missing: &[],
    };
    let result = comparer.compare();
    let describe = |change: &Change| {
        let flags = [(change.reset, " reset"), (change.written, " written"), (change.held.is_some(), " held")];
        let flags: String = flags.iter().filter(|(is_set, _)| *is_set).map(|(_, word)| *word).collect();
        format!("{} {:?}{flags}", change.key, change.cause)
    };
    let orphans = result.orphaned_parts.iter().map(|part| format!("{part} orphaned"));
    let refusal = result.refusal.map(|_| "refused".to_owned());
    result.changes.iter().map(describe).chain(orphans).chain(refusal).collect::<Vec<_>>().join(", ")
}

#[test]
fn the_mark_tells_a_change_in_git_from_drift() {
    // Declared, applied, on the server, the policy, and the result.
    let table = [
        ("color=red", "color=red", "color=red", Correct, ""),
        ("color=red", "color=blue", "color=red", Correct, ""),
        ("color=red", "color=blue", "color=blue", Report, "color Manifest"),
        ("color=red", "", "color=blue", Report, "color Manifest"),
        ("color=red", "color=?", "color=blue", Report, "color Manifest"),
        ("color=red", "color=red", "color=blue", Correct, "color Drift"),
        ("color=red", "color=red", "color=blue", Report, "color Drift held"),
        ("memory=2", "memory=2", "memory=1", Correct, "memory Drift held"),
        ("memory=2", "memory=2", "memory=1", Enforce, "memory Drift"),
        ("", "", "color=blue", Enforce, ""),
        ("", "color=blue", "color=blue", Report, "color Manifest reset"),
        ("", "color=blue", "", Correct, ""),
        ("", "disk disk.size=1", "disk disk.size=1", Enforce, "disk orphaned"),
        ("", "disk", "", Correct, ""),
        ("", "nic nic.vlan=1", "nic nic.vlan=1", Correct, "nic Manifest reset"),
        ("nic nic.vlan=1", "nic nic.vlan=1", "", Report, "nic Drift held, nic.vlan Drift held"),
        ("fixed=2", "fixed=1", "fixed=1", Correct, "fixed Manifest, refused"),
        ("fixed=1", "fixed=1", "fixed=2", Enforce, "fixed Drift held"),
    ];
    for (declared, applied, configured, drift, expected) in table {
        let found =
            compare(&resource::<Chest>("a", "1", declared), &Live::marked("Chest/a", applied, configured), drift);
        assert_eq!(found, expected, "declared `{declared}`, applied `{applied}`, found `{configured}`, {drift:?}");
    }
}

#[test]
fn a_stored_value_that_is_not_in_force_is_not_written_again() {
    let live = Live { in_force: "memory=1", ..Live::marked("Chest/a", "memory=?", "memory=2") };
    assert_eq!(compare(&resource::<Chest>("a", "1", "memory=2"), &live, Correct), "memory Manifest written");
}

#[test]
fn an_ignored_key_is_neither_changed_nor_reset() {
    let rules = Rules { ignore: vec!["color".into(), "nic".into()], ..Rules::default() };
    let declared = Resource { rules: rules.into(), ..resource::<Chest>("a", "1", "color=red nicer=1") };
    let live = Live::marked("Chest/a", "nic.vlan=1", "color=blue nic.vlan=1");
    assert_eq!(compare(&declared, &live, Enforce), "nicer Manifest");
}
