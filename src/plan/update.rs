//! Plans a declared object that exists: compares it, works out its next mark, and picks its next step.

use super::addresses::is_readdressed;
use super::compare::{Comparer, Comparison};
use super::declared::Subject;
use super::leftovers::restore_of;
use super::parts::{LOST_PART_NOTE, VanishedParts, track_parts, without_parts};
use super::planner::{INSTANCE_NOTE, Planner};
use super::register::{Clearance, RAN_NOTE, Tracker};
use super::rollout::{Course, Findings, Renewal, has_turn};
use super::{Action, Cause, Change, Entry, Kind, Next, Obstacle, State, Step, Update, Value};
use crate::base::document::Problem;
use crate::base::mark::Mark;

impl Planner<'_> {
    /// `mark` is `None` for an object that is being adopted. Returns the entries of its orphaned and missing parts,
    /// unless those must wait until it has its new owner.
    pub(super) fn plan_update<K: Kind>(
        &self,
        subject: &Subject<K>,
        live: &K::Live,
        mark: Option<&Mark>,
        entry: &mut Entry,
    ) -> Option<Vec<Entry>> {
        let Subject { resource, scene, .. } = subject;
        let mut tracker = None;
        let mut renewal = Renewal::None;
        if K::HOLDS_DATA
            && let Some(mark) = mark
        {
            let now = self.occasion.now;
            let tracker =
                tracker.insert(Tracker::new(self.memory, scene, &resource.address, &entry.id, live, mark, now));
            track_parts(subject, live, mark, tracker);
            renewal = self.judge_generation(subject, mark, tracker);
            entry.restored = restore_of(tracker, live, mark);
            self.spend_adoption::<K>(resource);
        }
        let findings = Findings {
            renewal,
            is_just_restored: tracker.as_ref().is_some_and(|tracker| tracker.was_restored_since_mark()),
            halts: &self.groundwork.halts,
            checkup: self.world.checkup(&resource.address),
        };
        let course = Course::new(subject, live, mark, findings, self.occasion);
        let replaced = course.as_ref().map_or(&[][..], Course::replaced);
        let vanished = match tracker.as_mut().zip(mark) {
            Some((tracker, mark)) => self.vanished_parts(subject, live, mark, tracker, replaced),
            None => VanishedParts::default(),
        };

        let mut comparison = compare(subject, live, mark, replaced, &vanished);
        if mark.is_some_and(has_turn) {
            self.hold_addresses_in_use(resource, &mut comparison.changes);
        }
        let mut settled = settled_mark(subject, live, mark, course.as_ref(), &mut comparison);
        let restart = mark.and_then(|mark| restart_after_withdrawn_destruction(subject, live, mark));
        if restart.is_some() {
            settled.notes.insert(RAN_NOTE.into(), "1".into());
        }
        if K::HOLDS_DATA && mark.is_some_and(|mark| self.replaces_lost_part(subject, mark)) {
            settled.notes.insert(LOST_PART_NOTE.into(), "1".into());
        }
        entry.is_addressed = !is_readdressed(&comparison.changes);
        entry.exists = mark.is_some_and(|mark| !mark.creating);
        entry.notes = std::mem::take(&mut comparison.notes);
        name_action::<K>(entry, mark, &settled, &comparison.changes);

        let mut parts = None;
        if let Some((mut tracker, mark)) = tracker.zip(mark) {
            if !entry.action.changes_owner() {
                let plan_part = |part: &String| self.plan_orphaned_part(subject, live, mark, &mut tracker, part);
                parts = Some(comparison.orphaned_parts.iter().map(plan_part).chain(vanished.entries).collect());
            }
            tracker.carry_tickets(&mut settled);
            tracker.finish();
        }

        let first_action = entry.action;
        let is_steered = course.as_ref().is_some_and(|course| course.plan(entry, &mut comparison.changes, &settled));
        if first_action.changes_owner() {
            entry.action = first_action;
        } else if entry.action == Action::None && !comparison.changes.is_empty() {
            entry.action = Action::Update;
        }
        // If the rollout has chosen this guest's step, an ordinary update would skip the drain and the budget.
        if !is_steered || first_action.changes_owner() || comparison.refusal.is_some() {
            choose_step(subject, live, mark, &settled, &comparison, entry);
        }
        // The guest is started only when no change is pending, since it may need those changes in order to start.
        if let Some(start) = restart
            && matches!(entry.state, State::InSync | State::Held)
            && !is_steered
        {
            entry.action = Action::Update;
            entry.problem = None;
            entry.notes.push("trueup shut it down to destroy it, and it is declared again, so it is started".into());
            entry.proceed(start);
        }
        if let Some(course) = &course {
            course.show_rollback(entry, &mut comparison.changes);
            for problem in course.foreseen_problems(entry) {
                self.warn_once(entry, problem);
            }
        }
        report_doubt(entry, comparison.key_problem);
        report_doubt(entry, K::trouble(live));
        self.plan_upkeep(subject, live, entry);
        if vanished.awaits_register {
            entry.clearance = Clearance::AwaitsRegister;
        }
        entry.changes = comparison.changes;
        parts
    }
}

/// A guest in its turn is brought back by its rollout.
fn restart_after_withdrawn_destruction<K: Kind>(subject: &Subject<K>, live: &K::Live, mark: &Mark) -> Option<Next<K>> {
    let (machine, guest) = K::MACHINE.zip(subject.resource.guest.as_ref())?;
    let was_shut_down = mark.note(RAN_NOTE).is_some() && !machine.vitals(live).is_running;
    (was_shut_down && guest.should_run && !has_turn(mark)).then(|| machine.start(&subject.scene, live))
}

fn compare<K: Kind>(
    subject: &Subject<K>,
    live: &K::Live,
    mark: Option<&Mark>,
    replaced: &[String],
    vanished: &VanishedParts,
) -> Comparison {
    // A disk that is recreated is asked for in Git, and so is no drift.
    let without_recreated = match mark {
        Some(mark) if !vanished.recreated.is_empty() => Some(without_parts(mark, &vanished.recreated)),
        _ => None,
    };
    let comparer = Comparer::<K> {
        resource: subject.resource,
        spec: subject.spec,
        live,
        scene: Some(&subject.scene),
        mark: without_recreated.as_ref().or(mark),
        drift: subject.scene.desired.policy.drift,
        replaced,
        missing: &vanished.missing,
    };
    let mut comparison = comparer.compare();
    for part in &vanished.recreated {
        comparison.notes.push(format!("`{part}` had vanished, so it is new and empty"));
    }
    comparison
}

/// The mark as it should read before any further change. It takes the comparison's keys.
fn settled_mark<K: Kind>(
    subject: &Subject<K>,
    live: &K::Live,
    mark: Option<&Mark>,
    course: Option<&Course<K>>,
    comparison: &mut Comparison,
) -> Mark {
    let mut settled = Mark { keys: std::mem::take(&mut comparison.keys), ..subject.blank_mark() };
    if let Some(course) = course {
        course.settle(&mut settled);
    }
    if mark.is_some_and(|mark| mark.creating) {
        settled.creating = comparison.changes.iter().any(Change::goes_ahead);
        if !settled.creating {
            settled.keys.retain(|key, _| subject.resource.manages_key(key));
        }
    }
    // While parts are orphaned, a restore must stay visible, so that earlier consent does not cover them.
    let instance = match mark.and_then(|mark| mark.note(INSTANCE_NOTE)) {
        Some(recorded) if !comparison.orphaned_parts.is_empty() => Some(recorded.to_owned()),
        _ => K::DATA.instance(live),
    };
    if let Some(instance) = instance {
        settled.notes.insert(INSTANCE_NOTE.into(), instance);
    }
    settled
}

fn name_action<K: Kind>(entry: &mut Entry, mark: Option<&Mark>, settled: &Mark, changes: &[Change]) {
    entry.action = match mark {
        None => Action::Adopt,
        Some(mark) if mark.project != settled.project => {
            entry.notes.insert(0, format!("renamed from project `{}`", mark.project));
            Action::Rename
        }
        Some(mark) if K::HOLDS_DATA && mark.resource != settled.resource => {
            entry.notes.insert(0, format!("renamed from {}", mark.resource));
            Action::Rename
        }
        Some(mark) if mark.creating => Action::Create,
        Some(_) if changes.is_empty() => Action::None,
        Some(_) => Action::Update,
    };
}

fn choose_step<K: Kind>(
    subject: &Subject<K>,
    live: &K::Live,
    mark: Option<&Mark>,
    settled: &Mark,
    comparison: &Comparison,
    entry: &mut Entry,
) {
    let write_mark = || K::write_mark(&subject.scene, live, Some(settled));
    let going: Vec<&Change> = comparison.changes.iter().filter(|change| change.goes_ahead()).collect();
    // Where values and mark are written together, a new owner needs no step of its own.
    let update_carries_mark = K::ATOMIC && mark.is_some() && !going.is_empty();
    if let Some(refusal) = &comparison.refusal {
        entry.stop(State::Conflict, refusal.clone());
    } else if entry.action.changes_owner() && !update_carries_mark {
        if let Some(member) = &mut entry.member {
            member.stand_back();
        }
        entry.proceed(write_mark());
        if K::FORESEES_NEEDS
            && !going.is_empty()
            && let Err(Obstacle::Conflict(problem) | Obstacle::Held(problem)) =
                next_change(subject, live, settled, settled, &going)
        {
            entry.notes.push(format!("once it has its new owner, its changes will be refused: {problem}"));
        }
    } else if let Some(mark) = mark
        && !going.is_empty()
    {
        entry.proceed(next_change(subject, live, mark, settled, &going));
    } else if mark.is_some_and(|mark| mark.creating) {
        entry.proceed(write_mark());
    } else if let Some(refusal) = &comparison.last_refusal {
        entry.stop(State::Conflict, refusal.clone());
    } else {
        if !comparison.changes.is_empty() {
            let why = comparison.changes.iter().find_map(|change| change.held.clone());
            entry.stop(State::Held, why.map_or_else(awaiting_restart::<K>, Problem::new));
        }
        if mark != Some(settled) || K::is_mark_incomplete(live) {
            entry.step = write_mark().ok().map(Step::erased);
        }
    }
}

/// An object whose secrets could not be compared, or that is known not to work, is not in sync.
fn report_doubt(entry: &mut Entry, problem: Option<Problem>) {
    match problem {
        Some(problem) if entry.state == State::InSync => {
            entry.state = State::Held;
            entry.problem = Some(problem);
        }
        Some(problem) if entry.problem.as_ref() != Some(&problem) => entry.notes.push(problem.to_string()),
        _ => {}
    }
}

/// With no mark there is no drift and nothing to undo. The object counts as being there once nothing is missing.
pub fn plan_unowned<K: Kind>(subject: &Subject<K>, live: &K::Live, entry: &mut Entry) {
    let Subject { resource, spec, scene, .. } = subject;
    let comparer = Comparer::<K> {
        resource,
        spec,
        live,
        scene: Some(scene),
        mark: None,
        drift: scene.desired.policy.drift,
        replaced: &[],
        missing: &[],
    };
    let Comparison { changes, refusal, notes, .. } = comparer.compare();
    let going: Vec<&Change> = changes.iter().filter(|change| change.goes_ahead()).collect();
    entry.exists = changes.iter().all(|change| change.from.is_some());
    entry.action = if changes.is_empty() { Action::None } else { Action::Update };
    if let Some(refusal) = refusal {
        entry.stop(State::Conflict, refusal);
    } else if !going.is_empty() {
        entry.proceed(K::update(scene, spec, live, &Update { changes: &going, mark: &subject.blank_mark() }));
    } else if let Some(why) = changes.iter().find_map(|change| change.held.clone()) {
        entry.stop(State::Held, Problem::new(why));
    }
    entry.changes = changes;
    entry.notes = notes;
}

/// Where writes are not atomic, the mark first says which keys are about to change, so that half a change is no drift.
pub fn next_change<K: Kind>(
    subject: &Subject<K>,
    live: &K::Live,
    mark: &Mark,
    settled: &Mark,
    going: &[&Change],
) -> Next<K> {
    let mut done = if K::ATOMIC { settled.clone() } else { mark.clone() };
    for change in going {
        match &change.to {
            Some(value) if !change.reset && (K::ATOMIC || matches!(value, Value::Secret(_))) => {
                done.keys.insert(change.key.clone(), Some(value.fingerprint()));
            }
            _ if K::ATOMIC => {
                done.keys.remove(&change.key);
            }
            _ => {}
        }
    }
    let step = K::update(&subject.scene, subject.spec, live, &Update { changes: going, mark: &done })?;
    let begun =
        going.iter().filter(|change| change.cause == Cause::Manifest && subject.resource.manages_key(&change.key));
    if K::ATOMIC || K::MARKS_WITHIN_STEP || begun.clone().all(|change| mark.keys.get(&change.key) == Some(&None)) {
        return Ok(step);
    }
    let mut intent = settled.clone();
    intent.keys.extend(begun.map(|change| (change.key.clone(), None)));
    K::write_mark(&subject.scene, live, Some(&intent))
}

fn awaiting_restart<K: Kind>() -> Problem {
    Problem::new("the change is stored and takes effect at the next restart").hint(K::HOW_TO_RESTART)
}
