//! The next step of a declared guest that needs a turn, or is in one.

use super::course::Course;
use super::generation::Renewal;
use super::member::{Gate, Move, TurnWriter};
use super::turn::{Phase, Turn};
use super::{Aspect, Chore, Member, Work, halt};
use crate::base::document::Problem;
use crate::base::mark::Mark;
use crate::plan::update::next_change;
use crate::plan::{Action, Change, Disruption, Entry, Kind, Obstacle, State, Until};

impl<K: Kind> Course<'_, K> {
    /// Says whether it has given the entry its step and state.
    pub(super) fn steer(
        &self,
        entry: &mut Entry,
        member: &mut Member,
        changes: &[Change],
        mark: &Mark,
        settled: &Mark,
    ) -> bool {
        // Under `suspend` a turn makes no further change, and only brings the guest back.
        let winds_up = member.is_in_turn() && self.subject.scene.desired.policy.suspend;
        let work = if winds_up { None } else { member.work };
        let going: Vec<&Change> = changes.iter().filter(|change| change.goes_ahead() && !winds_up).collect();
        // A guest whose turn has not come is not given the record, so that no rollback takes it for changed.
        let recorded = self.with_record(member, changes, settled);
        let base = if member.is_in_turn() { &recorded } else { settled };
        let writer =
            TurnWriter { scene: &self.subject.scene, live: self.live, mark: &recorded, now: self.occasion.now };
        let change = || Move::of(next_change(self.subject, self.live, mark, base, &going));
        let is_due = member.work.is_some() && (self.occasion.closed.is_none() || member.is_in_turn());
        let delay = match &self.replacement {
            Some(Err(obstacle)) if work == Some(Work::Rebuild) => Some(obstacle.clone()),
            _ => self.obstacle_to_restart(member, work),
        };
        let next = match (member.turn, delay) {
            (None, _) if !is_due && !matches!(self.renewal, Renewal::Rebase(_)) => return false,
            (None, _) if !going.is_empty() => change(),
            (None, _) if mark != settled => Move::of(K::write_mark(writer.scene, self.live, Some(settled))),
            (_, Some(delay)) => Move::of(Err(delay)),
            (None, None) => writer.begin(member),
            (Some(turn), None) if self.is_halted_and_stopped(turn.phase, member, &going) => {
                self.show_stopped_halt(entry, settled);
                return true;
            }
            (Some(turn), None) => {
                // Only the guest's return to service is left, and that must not wait for other resources to settle.
                if going.is_empty() && work.is_none() {
                    entry.needs.retain(|need| need.until != Until::Settled);
                }
                let is_new_work = |change: &Change| change.deferred && !change.written && change.held.is_none();
                let needs = Needs {
                    change: (!going.is_empty()).then(change),
                    work,
                    restarts_in_moving: turn.booted.is_none_or(|booted| booted < turn.since)
                        && going
                            .iter()
                            .any(|change| change.aspect == Aspect::Host && change.disruption == Disruption::Restart),
                    stops_first: going.iter().any(|change| self.needs_stopped_guest(change)),
                    has_new_work: work.is_some() && changes.iter().any(is_new_work),
                    is_only_power: going.iter().all(|change| change.aspect == Aspect::Power),
                };
                match self.in_turn(turn.phase, member, &writer, needs, mark) {
                    Some(next) => next,
                    None => {
                        entry.action = Action::Update;
                        entry.stop(State::Failed, not_in_force(changes));
                        return true;
                    }
                }
            }
        };
        entry.action = if work == Some(Work::Rebuild) { Action::Rebuild } else { Action::Update };
        let is_trial = next.is_trial();
        if self.is_taken_back {
            entry.needs.retain(|need| need.until != Until::Settled);
            next.for_rollback().enter(entry, member);
        } else {
            next.enter(entry, member);
        }
        TurnWriter { mark, ..writer }.remember_failure(entry, member, self.occasion.history);
        self.note_halt(entry, member, &writer, is_trial);
        if let Renewal::Rebuild(Ok(clearance)) = &self.renewal
            && work == Some(Work::Rebuild)
            && member.is_turning()
            && !member.is_noting_failure
        {
            entry.clearance = clearance.clone();
        }
        true
    }

    /// A guest that could not start again is neither drained nor stopped.
    fn obstacle_to_restart(&self, member: &Member, work: Option<Work>) -> Option<Obstacle> {
        let is_yet_to_stop = member.is_running() && member.turn.is_none_or(|turn| turn.phase <= Phase::Change);
        // What the survey has found in the way is about the declared values.
        if !is_yet_to_stop
            || self.is_taken_back
            || !member.should_run
            || !matches!(work, Some(Work::Restart | Work::Rebuild))
        {
            return None;
        }
        self.machine.check_start(&self.subject.scene, self.subject.spec, self.live).err()
    }

    /// `None` if the guest has been restarted and still does not run as declared.
    fn in_turn(
        &self,
        phase: Phase,
        member: &Member,
        writer: &TurnWriter<K>,
        needs: Needs<K>,
        mark: &Mark,
    ) -> Option<Move<K>> {
        let (scene, live, is_running) = (writer.scene, self.live, member.is_running());
        let rebuilds = needs.work == Some(Work::Rebuild);
        let shut_down = || Move::of(self.machine.shut_down(scene, live)).behind(Gate::Budget);
        // A rebuilt guest has a new Node, which nobody has cordoned.
        let again = || {
            let drain = member.drain().into_iter().collect();
            writer.note(Some(Phase::Change), "resume its change").after(drain).behind(Gate::Budget).resuming()
        };
        let finish = |summary| {
            // A node that has recovered no longer speaks against the change. One that was rolled back still does.
            let mut mark = writer.mark.clone();
            if !self.is_taken_back {
                halt::forget(&mut mark);
            }
            let writer = TurnWriter { mark: &mark, ..*writer };
            let has_chores = !member.chores_after(Chore::Uncordon).is_empty();
            if has_chores { writer.note(Some(Phase::Finish), summary) } else { writer.note(None, "end its turn") }
                .recovering()
        };
        // Nothing has been done to it yet that could not wait for the next window.
        let is_too_late = self.occasion.closed.is_some() && member.turn.is_some_and(|turn| turn.booted.is_none());
        let check = || writer.note(Some(Phase::Check), "begin its health checks").recovering();
        Some(match (phase, needs.change) {
            // The newer change may be what mends a hook that keeps failing.
            (Phase::Finish, _) if needs.has_new_work => writer.note(Some(Phase::Drain), "begin its turn again"),
            (Phase::Finish, Some(change)) => change,
            (Phase::Finish, None) => {
                writer.note(None, "end its turn").after(member.chores_after(Chore::Uncordon)).recovering()
            }
            (Phase::Drain, Some(change)) => change,
            (Phase::Drain, None) if needs.work.is_some() && !is_too_late => writer.drain(member),
            (Phase::Drain, None) => finish("cancel its turn"),

            (Phase::Change, _) if rebuilds => match self.prepare_rebuild() {
                Some(next) => Move::of(next),
                None if is_running => shut_down(),
                None => {
                    let forget = member.rules.kubernetes.iter().cloned().map(Chore::Forget).collect();
                    writer.note(Some(Phase::Discard), "begin the rebuild").after(forget)
                }
            },
            (Phase::Change, _) if needs.restarts_in_moving => {
                writer.write(&Turn::booting(writer.mark, self.occasion.now), "record that it will restart")
            }
            (Phase::Change, _) if needs.stops_first => shut_down(),
            // Changes are stored before the guest stops, so one that the server refuses costs no downtime.
            (Phase::Change, Some(change)) if needs.work.is_some() => change.behind(Gate::Budget),
            (Phase::Change, Some(change)) => change,
            (Phase::Change, None) if needs.work.is_some() => shut_down(),
            (Phase::Change, None) if is_running => check(),
            (Phase::Change, None) if member.should_run => {
                writer.note(Some(Phase::Start), "record in its mark that it has stopped").recovering()
            }

            (Phase::Discard, _) if rebuilds && !is_running => Move::of(self.replace_boot_disk(mark, writer.mark)),
            (Phase::Discard, _) => writer.note(Some(Phase::Change), "cancel the rebuild").recovering(),

            _ if needs.has_new_work => again(),
            // A guest that has died on its new values is started again with the next ones.
            (Phase::Check, Some(_)) if !is_running && !needs.is_only_power => again(),
            (_, Some(change)) => change,
            _ if !is_running && !member.should_run => finish("record in its mark that it has stopped"),
            (Phase::Start, None) if !is_running => Move::of(self.machine.start(scene, live)).recovering().trial(),
            (Phase::Start, None) => check(),
            _ if needs.work.is_some() => return None,
            // Its health may depend on them.
            _ if is_running && let Some((command, None)) = self.owed(writer.mark) => {
                self.run(command, member, writer).trial()
            }
            _ => finish("pass its health checks").behind(Gate::Health),
        })
    }
}

/// What the comparison leaves to do.
struct Needs<K: Kind> {
    /// The next step for the changes that may go ahead.
    change: Option<Move<K>>,
    work: Option<Work>,
    /// A migration will restart it, and the mark does not say so yet.
    restarts_in_moving: bool,
    /// See [`Machine::needs_stopped_guest`].
    stops_first: bool,
    /// A disruptive change has come in that this turn has not made yet.
    has_new_work: bool,
    is_only_power: bool,
}

fn not_in_force(changes: &[Change]) -> Problem {
    let keys: Vec<_> =
        changes.iter().filter(|change| change.written).map(|change| format!("`{}`", change.key)).collect();
    Problem::new(format!("it was restarted, but still does not have the declared {}", keys.join(", ")))
        .hint("declare the value that it really has, or revert the change")
}
