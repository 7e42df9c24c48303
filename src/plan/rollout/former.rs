//! What a guest's turns have changed in this rollout, and what it was before. All of it stands in the guest's mark.

use super::GENERATION;
use crate::base::mark::Mark;
use crate::plan::Value;
use std::collections::{BTreeMap, BTreeSet};

/// The keys that its turns have set.
const CHANGED_NOTE: &str = "changed";
/// Before each of those keys, under `onFailure: rollback`.
const FORMER_PREFIX: &str = "was.";
/// Those of them that no manifest declared before.
const UNDECLARED_NOTE: &str = "undeclared";
/// Whether the changes can be undone. It is there only under `onFailure: rollback`.
const UNDO_NOTE: &str = "undo";
/// The former boot disk, as its provider names it. It is kept until the whole rollout has passed.
pub const KEPT_NOTE: &str = "kept";
/// What that disk was made from.
pub(super) const KEPT_SOURCE_NOTE: &str = "keptFrom";
/// The new boot disk, once a rollback has begun to take it out.
pub const UNDOING_NOTE: &str = "undoing";
/// In the turn that has rebuilt the guest: the generation that was declared then.
pub(super) const BUILT_NOTE: &str = "built";

/// By key. `None` for a value that was not set.
pub type FormerValues = BTreeMap<String, Option<Value>>;

fn list<'m>(mark: &'m Mark, note: &str) -> BTreeSet<&'m str> {
    mark.note(note).into_iter().flat_map(|keys| keys.split(',')).collect()
}

fn add_to_list(mark: &mut Mark, note: &str, key: &str) {
    let mut keys = list(mark, note);
    keys.insert(key);
    let keys = Vec::from_iter(keys).join(",");
    mark.notes.insert(note.into(), keys);
}

pub(super) fn changed_keys(mark: &Mark) -> Vec<String> {
    list(mark, CHANGED_NOTE).into_iter().map(String::from).collect()
}

pub(super) fn note_changed(mark: &mut Mark, key: &str) {
    add_to_list(mark, CHANGED_NOTE, key);
}

/// Whether a turn has touched the guest under `onFailure: rollback`, in a rollout that has not ended.
pub(super) fn is_recorded(mark: &Mark) -> bool {
    mark.note(UNDO_NOTE).is_some()
}

pub(super) fn can_be_undone(mark: &Mark) -> bool {
    mark.note(UNDO_NOTE) == Some("yes")
}

/// One change that cannot be undone is enough, since half of the former values may not work with the other half.
pub(super) fn note_whether_undoable(mark: &mut Mark, is_undoable: bool) {
    let answer = if is_undoable && mark.note(UNDO_NOTE) != Some("no") { "yes" } else { "no" };
    mark.notes.insert(UNDO_NOTE.into(), answer.into());
}

/// The oldest value stays, so that a rollback goes back to before the rollout, however many commits came during it.
pub(super) fn note_former(mark: &mut Mark, key: &str, value: Option<&Value>, was_declared: bool) {
    let note = format!("{FORMER_PREFIX}{key}");
    if mark.notes.contains_key(&note) {
        return;
    }
    let text = match value {
        Some(Value::Text(text)) => format!("text.{text}"),
        Some(Value::Set(items)) => format!("set.{}", items.join("\n")),
        Some(Value::Present) => "present".to_owned(),
        Some(Value::Absent | Value::Secret(_)) | None => "none".to_owned(),
    };
    mark.notes.insert(note, text);
    if !was_declared {
        add_to_list(mark, UNDECLARED_NOTE, key);
    }
}

pub(super) fn former_values(mark: &Mark) -> FormerValues {
    let value = |text: &str| match text.split_once('.') {
        Some(("text", text)) => Some(Value::text(text)),
        Some(("set", items)) => Some(Value::set(items.lines())),
        _ => (text == "present").then_some(Value::Present),
    };
    let former = mark.notes.iter().filter_map(|(name, text)| Some((name.strip_prefix(FORMER_PREFIX)?, text)));
    former.map(|(key, text)| (key.to_owned(), value(text))).collect()
}

/// A key that was undeclared has its former value again. The mark must not claim it, or a revert would then reset it.
pub(super) fn disown_restored_keys(mark: &mut Mark) {
    let former = former_values(mark);
    for key in list(mark, UNDECLARED_NOTE).into_iter().map(String::from).collect::<Vec<_>>() {
        if former.get(&key).and_then(Option::as_ref).is_some_and(|value| value.is_applied_in(mark, &key)) {
            mark.keys.remove(&key);
        }
    }
}

fn lasts_for_rollout(note: &str) -> bool {
    [CHANGED_NOTE, UNDECLARED_NOTE, UNDO_NOTE, KEPT_NOTE, KEPT_SOURCE_NOTE, UNDOING_NOTE].contains(&note)
        || note.starts_with(FORMER_PREFIX)
}

pub(super) fn carry(from: &Mark, to: &mut Mark) {
    let kept = from.notes.iter().filter(|(name, _)| lasts_for_rollout(name) || *name == BUILT_NOTE);
    to.notes.extend(kept.map(|(name, text)| (name.clone(), text.clone())));
}

pub(super) fn end_turn(mark: &mut Mark) {
    mark.notes.remove(BUILT_NOTE);
    if !is_recorded(mark) {
        end_rollout(mark);
    }
}

pub(super) fn end_rollout(mark: &mut Mark) {
    mark.notes.retain(|name, _| !lasts_for_rollout(name));
}

/// For a guest that was restored: nothing may replace the disk that it has now, or take another for its former one.
pub(super) fn forget_disks(mark: &mut Mark) {
    mark.notes.retain(|name, _| ![BUILT_NOTE, KEPT_NOTE, UNDOING_NOTE].contains(&name.as_str()));
}

pub(super) fn note_rebuilt(mark: &mut Mark, declared_generation: u32) {
    note_changed(mark, GENERATION);
    mark.notes.insert(BUILT_NOTE.into(), declared_generation.to_string());
}

pub(super) fn built_generation(mark: &Mark) -> Option<u32> {
    mark.note(BUILT_NOTE)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn former_values_come_back_from_a_stored_mark_and_the_oldest_stays() {
        let values = [Some(Value::text("a.b, c\n%")), Some(Value::set(["x", "y z"])), Some(Value::Set(Vec::new()))];
        let values = values.into_iter().chain([Some(Value::text("")), Some(Value::Present), None]);
        let expected: FormerValues = values.enumerate().map(|(number, value)| (format!("k.{number}"), value)).collect();
        let mut mark = Mark::new("lab", "Guest/a".into(), "a");
        for (key, value) in &expected {
            note_former(&mut mark, key, value.as_ref(), true);
            note_former(&mut mark, key, Some(&Value::text("later")), true);
        }
        assert_eq!(former_values(&Mark::parse(&mark.to_string()).unwrap()), expected);
    }
}
