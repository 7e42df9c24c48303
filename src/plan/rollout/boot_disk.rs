//! Replaces a guest's boot disk: with a new one, or in a rollback with the one that was kept.

use super::course::Course;
use super::former::{self, BUILT_NOTE, KEPT_NOTE, KEPT_SOURCE_NOTE, UNDOING_NOTE};
use super::generation::Renewal;
use super::halt::{self, HALTED_NOTE};
use super::handover::{self, HOOKS_NOTE};
use super::turn::{Phase, Turn};
use super::{Behind, GuestRules, Marks, OnFailure, REPLACED_NOTE, Replacement, backup};
use crate::base::document::Problem;
use crate::base::mark::Mark;
use crate::plan::declared::Subject;
use crate::plan::register::Purpose;
use crate::plan::{Change, Disruption, Entry, Kind, Next, Obstacle, Value, is_within};

/// In a mark: what the boot disk was made from.
pub const SOURCE_NOTE: &str = "from";
/// The key of the change that stands for a rebuild.
pub const GENERATION: &str = "lifecycle.generation";
/// The same where no generation asks for it.
pub const BOOT_DISK: &str = "bootDisk";

/// Whether the guest's boot disk may be replaced although its generation has not been raised.
pub fn has_unproven_disk(mark: &Mark) -> bool {
    mark.note(BUILT_NOTE).is_some() && mark.note(HALTED_NOTE).is_some()
}

impl Renewal {
    /// What a failed rebuild, or a rollback, makes of the generation's verdict.
    pub(in crate::plan) fn after_failures(self, guest: &GuestRules, mark: &Mark, is_taken_back: bool) -> Self {
        let is_half_rebuilt = mark.note(REPLACED_NOTE).is_some();
        let has_kept_disk = mark.note(KEPT_NOTE).is_some() && !is_half_rebuilt;
        let has_failed = has_unproven_disk(mark);
        let is_reverted = has_failed && former::built_generation(mark) > Some(guest.generation);
        let has_other_source = has_failed && mark.note(SOURCE_NOTE) != guest.source.as_deref();
        match self {
            _ if mark.note(UNDOING_NOTE).is_some() => Self::Undo,
            _ if has_kept_disk && (is_taken_back || is_reverted) => Self::Undo,
            // A rebuild that has touched the disks is finished, and then undone like any other.
            _ if is_taken_back && !is_half_rebuilt => Self::None,
            // The disk has never worked, and the manifest no longer asks for it.
            Self::None if is_reverted || has_other_source => Self::Mend,
            verdict => verdict,
        }
    }
}

impl<K: Kind> Course<'_, K> {
    /// Sets what the renewal would do away with, or what stands in its way.
    pub(super) fn weigh_renewal(&mut self) {
        let Subject { resource, spec, scene, .. } = self.subject;
        // A rebuild gives the guest its secrets anew.
        let rebuild = || match resource.key_problem(self.mark) {
            Some(problem) => Err(Obstacle::Held(problem)),
            None => self.machine.replacement(scene, spec, self.live),
        };
        self.replacement = match &self.renewal {
            Renewal::None | Renewal::Rebase(_) => None,
            Renewal::Mend => Some(rebuild()),
            Renewal::Undo => self.machine.undo().map(|undo| undo.replacement_by_kept(spec, self.live)),
            // What is wrong with the rebuild itself comes first, since it would still be wrong with a register.
            Renewal::Rebuild(clearance) => {
                let can_be_backed_up = |replacement: Replacement| {
                    self.precaution().map_or(Ok(()), |precaution| precaution.check()).map(|()| replacement)
                };
                let replacement = rebuild().and_then(can_be_backed_up);
                if let (Ok(replacement), Err(_)) = (&replacement, clearance) {
                    self.loss_held_back = Some(replacement.loss.clone());
                }
                Some(replacement.and_then(|replacement| clearance.clone().map(|_| replacement)))
            }
        };
    }

    fn precaution(&self) -> Option<backup::Precaution<'_, K>> {
        let Subject { resource, scene, .. } = self.subject;
        let precaution = backup::Precaution::new(scene, Some(resource), self.live, self.mark?, self.occasion.now)?;
        Some(precaution.for_rebuild())
    }

    /// What the manifest names for a later rebuild or destruction, and the server does not have. Such a slip would
    /// otherwise show only on the day when the rebuild is needed.
    pub fn foreseen_problems(&self, entry: &Entry) -> Vec<Problem> {
        let mut problems = Vec::new();
        if entry.behind.is_some()
            && let Some(problem) = self.machine.missing_source(&self.subject.scene, self.subject.spec, self.live)
        {
            let message = format!("{}, so no guest can be made or rebuilt from it", problem.message);
            problems.push(Problem { message, ..problem });
        }
        if let Some(problem) = self.precaution().and_then(|precaution| precaution.storage_problem()) {
            let message = format!("{}, so whatever needs a backup first will be held", problem.message);
            problems.push(Problem { message, ..problem });
        }
        problems
    }

    pub(super) fn show_renewal(&self, entry: &mut Entry, changes: &mut Vec<Change>, mark: &Mark) {
        let between = |key, from: Option<Value>, to| Change { from, deferred: true, ..Change::towards(key, to) };
        let built_from = mark.note(SOURCE_NOTE).map(Value::text);
        let mut change = match self.renewal {
            Renewal::Mend => between(BOOT_DISK, built_from, self.guest.source.as_ref().map(Value::text)),
            Renewal::Undo => between(BOOT_DISK, built_from, Some(Value::text("the one that it had before"))),
            _ => between(GENERATION, Some(Value::text(mark.generation)), Some(Value::text(self.guest.generation))),
        };
        if Turn::read(mark).is_some() {
            entry.backup = self.precaution().and_then(|precaution| precaution.made());
        }
        match (&self.renewal, &self.replacement) {
            (Renewal::Rebase(why), _) => entry.notes.push((*why).into()),
            (_, Some(Ok(_))) if self.withholding_halt().is_some() => change.disruption = Disruption::Destroy,
            (renewal, Some(Ok(replacement))) => {
                entry.notes.push(format!("this destroys {}", replacement.loss));
                change.disruption = Disruption::Destroy;
                if let (Renewal::Rebuild(_), Some(precaution)) = (renewal, self.precaution()) {
                    precaution.show(entry);
                }
            }
            (_, Some(Err(Obstacle::After(_) | Obstacle::Waiting(..)))) => change.disruption = Disruption::Destroy,
            (
                _,
                Some(Err(
                    Obstacle::Conflict(why) | Obstacle::Held(why) | Obstacle::Missing(why) | Obstacle::Unknown(why),
                )),
            ) => {
                // What to do about the register stands once, among the plan's warnings.
                let why = if self.loss_held_back.is_some() { why.message.clone() } else { why.to_string() };
                change.held = Some(format!("it cannot be rebuilt: {why}"));
                if let Some(loss) = &self.loss_held_back {
                    entry.notes.push(format!("once trueup can write its register, this destroys {loss}"));
                    change.disruption = Disruption::Destroy;
                }
            }
            (_, None) => {
                let sources = mark.note(SOURCE_NOTE).zip(self.guest.source.as_deref());
                let differing = sources.filter(|(built_from, declared)| built_from != declared && !self.is_taken_back);
                let is_template = self.machine.is_template(self.live);
                entry.behind = differing
                    .map(|(old, new)| Box::new(Behind { built_from: old.into(), declared: new.into(), is_template }));
                return;
            }
        }
        changes.insert(0, change);
    }

    /// The next step that comes before the guest is shut down, or before its disks are touched.
    pub(super) fn prepare_rebuild(&self) -> Option<Next<K>> {
        let Subject { spec, scene, .. } = self.subject;
        match self.renewal {
            Renewal::Undo => None,
            Renewal::Mend => self.machine.prepare(scene, spec, self.live),
            _ => self.machine.prepare(scene, spec, self.live).or_else(|| self.precaution()?.step()),
        }
    }

    pub(super) fn replace_boot_disk(&self, present: &Mark, settled: &Mark) -> Next<K> {
        let mut done = Turn::advanced(settled, Some(Phase::Change), self.occasion.now);
        done.notes.retain(|name, _| name != SOURCE_NOTE && name != REPLACED_NOTE);
        done.notes.remove(&Purpose::Rebuild.ticket());
        if !self.is_taken_back {
            halt::forget(&mut done);
        }
        // The other disk may have yet to be grown and set up, which must not read as drift.
        let is_replaced = |key: &str| self.replaced().iter().any(|field| is_within(key, field));
        for (key, applied) in &mut done.keys {
            if is_replaced(key) {
                *applied = None;
            }
        }
        if matches!(self.renewal, Renewal::Undo) { self.put_back(present, done) } else { self.rebuild(present, done) }
    }

    fn rebuild(&self, present: &Mark, mut done: Mark) -> Next<K> {
        let Subject { resource, spec, scene, .. } = self.subject;
        // A node that is mended after a revert keeps the generation that it has used up.
        done.generation = self.guest.generation.max(present.generation);
        self.guest.stamp(&resource.id.name, &mut done);
        handover::owe_hooks(self.guest, &mut done);
        former::note_rebuilt(&mut done, self.guest.generation);

        let mut anew = super::started_anew(&self.subject.mark_of_new(), self.occasion.now);
        anew.generation = done.generation;
        former::carry(&done, &mut anew);
        backup::carry(&done, &mut anew);

        let may_roll_back = self.guest.rollout_rules().is_some_and(|rules| rules.on_failure == OnFailure::Rollback);
        let keeps_old = may_roll_back
            && matches!(self.renewal, Renewal::Rebuild(_))
            && former::can_be_undone(&done)
            && present.note(KEPT_NOTE).is_none();
        self.machine.rebuild(scene, spec, self.live, &Marks { present, done, anew, keeps_old })
    }

    /// The generation stays used, so that it cannot rebuild the guest a second time.
    fn put_back(&self, present: &Mark, mut done: Mark) -> Next<K> {
        let undo = self.machine.undo().ok_or_else(|| Obstacle::Held(Problem::new("it has no former boot disk")))?;
        done.notes.retain(|name, _| ![KEPT_NOTE, UNDOING_NOTE, BUILT_NOTE, HOOKS_NOTE].contains(&name.as_str()));
        if let Some(source) = present.note(KEPT_SOURCE_NOTE) {
            done.notes.insert(SOURCE_NOTE.into(), source.to_owned());
        }
        undo.put_back(&self.subject.scene, self.subject.spec, self.live, present, &done)
    }
}
