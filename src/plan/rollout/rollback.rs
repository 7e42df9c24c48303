//! One guest's part in a halt or a rollback: what its turn records, how its failure is noted, and what is kept from it.

use super::course::Course;
use super::failure::shortened;
use super::former::{self, KEPT_NOTE, KEPT_SOURCE_NOTE};
use super::halt::{self, HALTED_NOTE, Halt};
use super::member::{Gate, TurnWriter, WrapUp};
use super::turn::{FAILED_NOTE, Phase, has_turn};
use super::{Aspect, BOOT_DISK, GENERATION, Member, OnFailure, Position, SOURCE_NOTE, Work};
use crate::base::document::Problem;
use crate::base::mark::Mark;
use crate::plan::{Action, Cause, Change, Entry, Kind, State, Step, Value, View, is_within};

const WAS_ROLLED_BACK: &str = "the change was rolled back, and is not tried again";
/// For the node that has failed, whose problem says already that it was rolled back.
const NOT_TRIED_AGAIN: &str = "the change is not tried again";

impl Halt {
    pub(super) fn way_on(&self) -> &'static str {
        if self.keys.iter().any(|key| key == GENERATION) {
            "revert the change; to try again, raise `lifecycle.generation` once more"
        } else {
            "fix or revert the change; changing the checks or `rollout.timeout` also starts a new attempt"
        }
    }
}

impl<K: Kind> Course<'_, K> {
    /// The changes from the manifest that the guest's turn makes, and that it could therefore fail on.
    fn changes_of_turn<'c>(&self, member: &Member, changes: &'c [Change]) -> Vec<&'c Change> {
        let is_declared = |key: &str| !self.subject.resource.fields.iter().any(|it| it.key == key && it.is_derived);
        let is_of_turn = |change: &&Change| {
            (change.deferred || self.work_for(change, changes, member.is_running()).is_some())
                && change.cause == Cause::Manifest
                && change.aspect != Aspect::Power
                && change.key != BOOT_DISK
                && is_declared(&change.key)
        };
        if self.is_taken_back || member.work.is_none() {
            return Vec::new();
        }
        changes.iter().filter(is_of_turn).collect()
    }

    /// As in `a container's rebuild`.
    fn what_cannot_be_undone(&self, changes: &[&Change]) -> Option<String> {
        let Some(undo) = self.machine.undo() else { return Some("a change to this kind of guest".into()) };
        changes.iter().find_map(|change| {
            let key = &change.key;
            let is_secret = |value: &Value| matches!(value, Value::Secret(_)) || value.may_hold_secret(key);
            if key == GENERATION {
                self.machine.rebuilds_by_creating().then(|| "a rebuild that makes the whole guest anew".into())
            } else if change.from.iter().chain(&change.to).any(is_secret) {
                Some(format!("`{key}`, whose former value is not kept"))
            } else if matches!(change.aspect, Aspect::Address | Aspect::Gateway | Aspect::Nic)
                || K::DATA.is_part(key)
                || !undo.can_undo(key)
            {
                Some(format!("the change to `{key}`"))
            } else {
                None
            }
        })
    }

    pub(super) fn announce_limits_of_rollback(&self, entry: &mut Entry, member: &Member, changes: &[Change]) {
        let own = self.changes_of_turn(member, changes);
        if member.rules.on_failure != OnFailure::Rollback || own.is_empty() {
            return;
        }
        if let Some(what) = self.what_cannot_be_undone(&own) {
            entry.notes.push(format!("a rollback cannot undo {what}, so a failure halts the rollout"));
        } else if member.work == Some(Work::Rebuild) {
            entry.notes.push("the old disk is kept for a rollback until every node has passed".into());
        }
    }

    /// The mark with what the turn changes and, if it may be rolled back, with the former values.
    pub(super) fn with_record(&self, member: &Member, changes: &[Change], settled: &Mark) -> Mark {
        let mut mark = settled.clone();
        let mut own = self.changes_of_turn(member, changes);
        own.retain(|change| change.held.is_none());
        for change in &own {
            former::note_changed(&mut mark, &change.key);
        }
        if member.rules.on_failure != OnFailure::Rollback || own.is_empty() {
            return mark;
        }
        former::note_whether_undoable(&mut mark, self.what_cannot_be_undone(&own).is_none());
        if !former::can_be_undone(&mark) {
            return mark;
        }
        for change in own {
            if change.key == GENERATION {
                if let Some(source) = settled.note(SOURCE_NOTE).filter(|_| settled.note(KEPT_NOTE).is_none()) {
                    mark.notes.insert(KEPT_SOURCE_NOTE.into(), source.to_owned());
                }
                continue;
            }
            former::note_former(&mut mark, &change.key, change.from.as_ref(), settled.keys.contains_key(&change.key));
            // The settings of a device that is removed have no changes of their own.
            let marked = self.mark.iter().flat_map(|present| present.keys.keys());
            for key in marked.filter(|key| change.reset && is_within(key, &change.key)) {
                let value = K::read(self.subject.spec, self.live, key, View::InForce);
                former::note_former(&mut mark, key, value.as_ref(), true);
            }
        }
        mark
    }

    /// Gives the entry a step that notes its failure, if it has failed on its change and the mark does not say so yet.
    /// `is_trial` if its own step is one that a bad change makes fail, such as the start.
    pub(super) fn note_halt(&self, entry: &mut Entry, member: &mut Member, writer: &TurnWriter<K>, is_trial: bool) {
        let is_noted = writer.mark.note(HALTED_NOTE).is_some() || self.occasion.history.noted.contains(&entry.key());
        if is_noted || self.is_taken_back || self.subject.scene.desired.policy.suspend {
            return;
        }
        let of_step = member.failure.clone().filter(|_| is_trial);
        let turn = member.turn.filter(|turn| turn.phase == Phase::Check && member.gate == Gate::Health);
        let checkup = self.checkup.filter(|checkup| !checkup.is_inherited);
        let of_gate = checkup.zip(turn).and_then(|(checkup, turn)| checkup.overdue(turn.since, &member.rules));
        let Some(problem) = of_step.clone().or(of_gate) else { return };
        let cause = shortened(&problem.message);
        let Some(mut mark) = halt::halted(self.subject.resource, self.guest, writer.mark, &cause) else { return };
        let rolls_back = halt::rolls_back(self.subject.resource, &mark);
        match of_step {
            Some(_) if !rolls_back => mark.notes.insert(FAILED_NOTE.into(), cause),
            _ => mark.notes.remove(FAILED_NOTE),
        };
        let noting = writer.write(&mark, "record the failure");
        if noting.is_possible() {
            noting.enter(entry, member);
            member.failure = Some(problem);
            member.is_noting_failure = true;
            member.is_about_to_roll_back = rolls_back;
        }
    }

    /// Stopping the node that has failed must not let the change go on to the next one.
    pub(super) fn is_halted_and_stopped(&self, phase: Phase, member: &Member, going: &[&Change]) -> bool {
        let has_nothing_left = going.is_empty() && member.work.is_none() && phase != Phase::Finish;
        self.has_failed && !self.is_taken_back && has_nothing_left && !member.is_running() && !member.should_run
    }

    pub(super) fn show_stopped_halt(&self, entry: &mut Entry, mark: &Mark) {
        let cause = mark.note(HALTED_NOTE).unwrap_or_default();
        let hint = "revert the change, or let the node run again so that it can be checked";
        entry.action = Action::Update;
        entry.stop(State::Failed, Problem::new(format!("{cause}; it has been stopped since")).hint(hint));
    }

    /// The halt that keeps the failed change from this guest, whose turn has not come.
    pub(super) fn withholding_halt(&self) -> Option<&Halt> {
        self.halt.filter(|halt| halt.withholds() && !self.mark.is_some_and(has_turn) && !self.is_taken_back)
    }

    pub(super) fn why_withheld(&self, change: &Change, work: Work) -> Option<String> {
        let halt = self.withholding_halt()?;
        let is_of_failed_change = match work {
            Work::Rewire | Work::Restart | Work::Rebuild => true,
            Work::Migrate => halt.keys.contains(&change.key),
            Work::Stop | Work::Destroy => false,
        };
        is_of_failed_change.then(|| format!("the change has failed on {}, and is not tried again", halt.name_of_node()))
    }

    pub(super) fn position(&self, member: &Member, changes: &[Change], mark: &Mark) -> Option<Position> {
        self.halt.filter(|halt| halt.rolls_back)?;
        let is_outstanding = |change: &Change| {
            change.key == BOOT_DISK || change.key == GENERATION || former::former_values(mark).contains_key(&change.key)
        };
        if self.is_taken_back && !changes.iter().any(is_outstanding) {
            Some(Position::Back)
        } else if former::is_recorded(mark) {
            Some(Position::Changed)
        } else {
            member.is_withheld.then_some(Position::Untouched)
        }
    }

    /// A guest that has been rolled back is as it should be for now, but it is not as the manifest says.
    pub fn show_rollback(&self, entry: &mut Entry, changes: &mut Vec<Change>) {
        let (Some(halt), Some(mark), true) = (self.halt, self.mark, self.is_taken_back) else { return };
        let is_done = entry.member.as_ref().is_some_and(|member| member.is_rolled_back());
        if !is_done || !matches!(entry.state, State::InSync | State::Held) {
            entry.notes.push("it is being put back to what it was before the rollout".into());
            return;
        }
        let declared = self.subject.scene.desired.at(&entry.address).into_iter().flat_map(|it| &it.fields);
        let why_held = if self.has_failed { NOT_TRIED_AGAIN } else { WAS_ROLLED_BACK };
        for (key, from) in former::former_values(mark) {
            let field = declared.clone().find(|field| field.key == key);
            let to = field.map(|field| field.value.clone());
            if from != to {
                let (held, span) = (Some(why_held.to_owned()), field.and_then(|field| field.span));
                changes.push(Change { from, held, span, ..Change::towards(&key, to) });
            }
        }
        entry.action = Action::Update;
        (entry.state, entry.problem) = match mark.note(HALTED_NOTE).filter(|_| self.has_failed) {
            Some(cause) => {
                let problem = Problem::new(format!("it failed with the change, and was rolled back: {cause}"));
                (State::Failed, Some(problem.hint(halt.way_on())))
            }
            None => (State::Held, Some(Problem::new(WAS_ROLLED_BACK))),
        };
    }

    /// What is left to do for the guest once its whole rollout has ended.
    pub(super) fn wrap_up(&self, member: &Member, settled: &Mark) -> Option<WrapUp> {
        let scene = &self.subject.scene;
        if !former::is_recorded(settled) || member.is_in_turn() || self.halt.is_some() || scene.desired.policy.suspend {
            return None;
        }
        if let Some(discard) = self.machine.undo().and_then(|undo| undo.discard_kept(scene, self.live)) {
            return Some(WrapUp { step: discard.ok()?.erased(), destroys_kept_disk: true });
        }
        let mut mark = settled.clone();
        former::end_rollout(&mut mark);
        let step = K::write_mark(scene, self.live, Some(&mark)).ok()?;
        let step = Step { summary: "drop the values that were kept for a rollback".into(), ..step };
        Some(WrapUp { step: step.erased(), destroys_kept_disk: false })
    }
}
