//! The three-way comparison of manifest, object and mark.

use super::field::is_within;
use super::rollout::Aspect;
use super::{Cause, Change, Disruption, DriftPolicy, Field, Kind, Resource, Scene, Value, View};
use crate::base::document::Problem;
use crate::base::mark::{Fingerprint, Keys, Mark};

const GROWS: &str = "a disk cannot shrink again, so a revert will not undo its growth";

#[derive(Default)]
pub struct Comparison {
    pub changes: Vec<Change>,
    /// The mark's keys as they should read now: fingerprints for what matches, the old entry for what does not.
    pub keys: Keys,
    /// Fields that stand for data and are no longer wanted.
    pub orphaned_parts: Vec<String>,
    pub refusal: Option<Problem>,
    /// A refusal that leaves the other changes free to go ahead.
    pub last_refusal: Option<Problem>,
    /// Why its secrets were left out.
    pub key_problem: Option<Problem>,
    pub notes: Vec<String>,
}

pub struct Comparer<'a, K: Kind> {
    pub resource: &'a Resource,
    pub spec: &'a K::Spec,
    pub live: &'a K::Live,
    /// Without it, each field is wanted just as it is declared. See [`Kind::wanted`].
    pub scene: Option<&'a Scene<'a, K>>,
    /// `None` when the object is being adopted.
    pub mark: Option<&'a Mark>,
    pub drift: DriftPolicy,
    /// The fields that a rebuild is about to make anew.
    pub replaced: &'a [String],
    /// The parts that have vanished. They have entries of their own, and nothing of them is changed.
    pub missing: &'a [String],
}

impl Resource {
    fn ignores(&self, key: &str) -> bool {
        self.rules.ignore.iter().any(|ignored| is_within(key, ignored))
    }

    /// Whether a field is looked after once the object has been created.
    pub(super) fn manages(&self, field: &Field) -> bool {
        !field.initial && !self.ignores(&field.key)
    }

    /// Whether the manifest has the key, and it is looked after.
    pub fn declares(&self, key: &str) -> bool {
        self.fields.iter().any(|field| field.key == key && self.manages(field))
    }

    /// A key that has left the manifest is looked after until it is undone.
    pub(super) fn manages_key(&self, key: &str) -> bool {
        !self.ignores(key) && self.fields.iter().all(|field| field.key != key || !field.initial)
    }
}

impl<K: Kind> Comparer<'_, K> {
    pub fn compare(&self) -> Comparison {
        let mut result = Comparison::default();
        let creating = self.mark.is_some_and(|mark| mark.creating);
        let compared = |field: &&Field| creating || self.resource.manages(field);
        let (unwanted, wanted): (Vec<_>, Vec<_>) =
            self.resource.fields.iter().filter(compared).partition(|field| field.value == Value::Absent);
        result.key_problem = self.resource.key_problem(self.mark);
        let mut left_out = Vec::new();
        for field in &wanted {
            if result.key_problem.is_some() && field.needs_key() {
                self.keep_applied(&field.key, &mut result);
                left_out.push(&*field.key);
            } else if self.missing.iter().any(|part| is_within(&field.key, part)) {
                self.keep_applied(&field.key, &mut result);
            } else if let Some(value) = self.scene.and_then(|scene| K::wanted(scene, self.spec, self.live, &field.key))
            {
                self.compare_declared(&Field { value, ..Field::clone(field) }, &mut result);
            } else {
                self.compare_declared(field, &mut result);
            }
        }
        let marked = self.mark.iter().flat_map(|mark| mark.keys.keys().map(String::as_str));
        let mut removed: Vec<&str> = marked
            .filter(|key| self.resource.manages_key(key) && !wanted.iter().any(|field| field.key == *key))
            .chain(unwanted.iter().map(|field| &*field.key))
            .collect();
        removed.sort_unstable();
        removed.dedup();
        // Removing a device removes its settings too, so they need no changes of their own.
        for key in removed.iter().filter(|key| !removed.iter().any(|parent| parent != *key && is_within(key, parent))) {
            self.compare_removed(key, &mut result);
        }
        self.hold_what_writes(&left_out, &mut result);
        // Changing a setting of a device that is missing would bring in a new device in its place.
        let is_missing = |change: &&Change| change.to == Some(Value::Present) && change.held.is_some();
        for device in result.changes.iter().filter(is_missing).cloned().collect::<Vec<_>>() {
            let settings = result.changes.iter_mut().filter(|change| is_within(&change.key, &device.key));
            for change in settings {
                change.held.clone_from(&device.held);
            }
        }
        // A guest that is stopped anyway needs no restart.
        if result.changes.iter().any(|change| change.goes_ahead() && change.disruption == Disruption::Stop) {
            let restarting = result.changes.iter_mut().filter(|change| change.disruption == Disruption::Restart);
            for change in restarting {
                change.disruption = Disruption::None;
            }
        }
        result
    }

    /// Keeps every step from sending the secrets that were left out, and from recording them as applied.
    fn hold_what_writes(&self, secrets: &[&str], result: &mut Comparison) {
        let Some(problem) = &result.key_problem else { return };
        if self.mark.is_none_or(|mark| mark.creating) {
            result.refusal.get_or_insert_with(|| problem.clone());
        }
        for change in result.changes.iter_mut().filter(|change| !change.written) {
            let is_written =
                |secret: &&&str| K::MACHINE.is_some_and(|machine| machine.writes_along(&change.key, secret));
            if let Some(secret) = secrets.iter().find(is_written) {
                change.held = Some(format!(
                    "this change would also write `{secret}`, and that needs the `secretKey` under which it was \
                     last applied"
                ));
            }
        }
    }

    fn applied(&self, key: &str) -> Option<Option<Fingerprint>> {
        self.mark?.keys.get(key).copied()
    }

    fn read(&self, key: &str) -> [Option<Value>; 2] {
        [View::Configured, View::InForce].map(|view| K::read(self.spec, self.live, key, view))
    }

    fn compare_declared(&self, field: &Field, result: &mut Comparison) {
        let applied = self.applied(&field.key);
        let was_applied = || self.mark.is_some_and(|mark| field.value.is_applied_in(mark, &field.key));
        let matches = |seen: &Option<Value>| match &field.value {
            Value::Secret(_) => seen.is_some() && (was_applied() || self.mark.is_none()),
            declared => seen.as_ref() == Some(declared),
        };
        let seen = self.read(&field.key);
        let matching = [matches(&seen[0]), matches(&seen[1])];
        if matching == [true, true] {
            result.keys.insert(field.key.to_string(), Some(field.value.fingerprint()));
            return;
        }
        if let Some(applied) = applied {
            result.keys.insert(field.key.to_string(), applied);
        }
        let finished = self.mark.is_some_and(|mark| !mark.creating);
        let cause = if finished && was_applied() { Cause::Drift } else { Cause::Manifest };
        let change = Change {
            cause,
            span: field.span,
            applied: applied.flatten(),
            ..Change::towards(&field.key, Some(field.value.clone()))
        };
        self.weigh(change, seen, matching, result);
    }

    fn compare_removed(&self, key: &str, result: &mut Comparison) {
        let default = K::default(self.spec, key);
        let seen = self.read(key);
        let matching = [0, 1].map(|view| seen[view].is_none() || seen[view] == default);
        if matching == [true, true] {
            return;
        }
        self.keep_applied(key, result);
        if K::DATA.is_part(key) && !matching[0] {
            result.orphaned_parts.push(key.to_owned());
        } else {
            self.weigh(Change { reset: true, ..Change::towards(key, default) }, seen, matching, result);
        }
    }

    /// Carries over what the mark says was last applied for this key, if it says anything.
    fn keep_applied(&self, key: &str, result: &mut Comparison) {
        if let Some(applied) = self.applied(key) {
            result.keys.insert(key.to_owned(), applied);
        }
    }

    fn weigh(&self, mut change: Change, seen: [Option<Value>; 2], matching: [bool; 2], result: &mut Comparison) {
        let ([configured, in_force], [is_configured, is_in_force]) = (seen, matching);
        change.aspect = aspect_of::<K>(&change.key);
        if self.replaced.iter().any(|field| is_within(&change.key, field)) {
            result.changes.push(Change { from: configured, deferred: true, ..change });
            return;
        }
        if is_configured && K::needs_restart(self.spec, self.live, &change.key) {
            result.changes.push(Change { from: in_force, written: true, disruption: Disruption::Restart, ..change });
            return;
        }
        change.from = if is_configured { in_force } else { configured };
        let effect = K::effect(self.spec, self.live, &change);
        // Taking back a change that never came into force disturbs nothing.
        change.disruption = if is_in_force { Disruption::None } else { effect.disruption };
        if let Some(note) = effect.note
            && !result.notes.contains(&note)
        {
            result.notes.push(note);
        }
        let resizes = change.aspect == Aspect::DiskSize && change.from.is_some() && !change.reset;
        let is_finished = self.mark.is_some_and(|mark| !mark.creating);
        let grows = resizes && is_finished && effect.refusal.is_none();
        if grows && !result.notes.iter().any(|note| note == GROWS) {
            result.notes.push(GROWS.to_owned());
        }
        let is_node = self.resource.guest.as_ref().is_some_and(|guest| guest.takes_turns());
        match (change.cause, effect.refusal, self.drift) {
            // A revert must be able to mend a node although its disk has grown.
            (Cause::Manifest, Some(refusal), _) if resizes && is_node && is_finished => {
                change.held = Some(refusal.to_string());
                result.last_refusal.get_or_insert(refusal);
            }
            (Cause::Manifest, Some(refusal), _) => {
                result.refusal.get_or_insert(refusal);
            }
            (Cause::Drift, Some(refusal), _) => change.held = Some(refusal.to_string()),
            _ if effect.hold.is_some() => change.held = effect.hold,
            (Cause::Drift, None, DriftPolicy::Report) => {
                change.held = Some("the project has `drift: report`, so drift is not corrected".into())
            }
            (Cause::Drift, None, DriftPolicy::Correct) if change.disruption != Disruption::None => {
                change.held = Some(
                    "correcting this drift would disrupt the guest, and trueup does that only with `drift: enforce`"
                        .into(),
                );
            }
            _ => {}
        }
        result.changes.push(change);
    }
}

pub(super) fn aspect_of<K: Kind>(key: &str) -> Aspect {
    K::MACHINE.map_or(Aspect::Other, |machine| machine.aspect(key))
}

impl Change {
    pub(super) fn towards(key: &str, to: Option<Value>) -> Self {
        Self {
            key: key.to_owned(),
            aspect: Aspect::Other,
            from: None,
            to,
            applied: None,
            reset: false,
            cause: Cause::Manifest,
            disruption: Disruption::None,
            written: false,
            deferred: false,
            held: None,
            span: None,
        }
    }
}
