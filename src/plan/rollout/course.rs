//! The way of one declared guest through its turn.

use super::generation::Renewal;
use super::handover::{self, Command};
use super::member::{Gate, Move, TurnWriter};
use super::turn::{Phase, Turn};
use super::{
    Aspect, Behind, Chore, GuestRules, INSTANCE_SUFFIX_NOTE, Machine, Marks, Member, NodeFacts, Occasion,
    REPLACED_NOTE, Replacement, STARTED_WITH_NOTE, Work,
};
use crate::base::document::Problem;
use crate::base::mark::Mark;
use crate::plan::addresses::is_readdressed;
use crate::plan::declared::Subject;
use crate::plan::register::Purpose;
use crate::plan::update::next_change;
use crate::plan::{
    Action, Cause, Change, Disruption, DriftPolicy, Entry, Kind, Obstacle, Poll, Resource, State, Until, Value,
    is_within,
};

/// In a mark: what the boot disk was made from.
pub const SOURCE_NOTE: &str = "from";
/// The key of the change that stands for a rebuild.
pub const GENERATION: &str = "lifecycle.generation";
const ONLY_WHILE_STOPPED: &str = "this can be changed only while the guest is stopped; set `lifecycle.restart: auto`, or `power: stopped` for a moment";

pub struct Course<'a, K: Kind> {
    subject: &'a Subject<'a, K>,
    guest: &'a GuestRules,
    machine: &'static dyn Machine<K>,
    live: &'a K::Live,
    mark: Option<&'a Mark>,
    renewal: Renewal,
    /// Set when the generation asks for a rebuild.
    replacement: Option<Result<Replacement, Obstacle>>,
    /// What the rebuild would destroy, if only the register holds it back, as it does for read-only credentials.
    loss_held_back: Option<String>,
    occasion: Occasion<'a>,
}

impl GuestRules {
    pub(in crate::plan) fn member(&self, resource: &Resource) -> Member {
        let name = resource.id.name.clone();
        let id = resource.address.key.to_string();
        let facts =
            NodeFacts { name, id, hostname: self.hostname.clone(), address: self.address, ..Default::default() };
        Member::new(self.place.clone(), facts, self.should_run)
    }

    /// Makes a mark that of a guest built from the manifest as it is now.
    pub(in crate::plan) fn stamp(&self, name: &str, mark: &mut Mark) {
        mark.notes.extend(self.notes(name));
        if let Some(source) = &self.source {
            mark.notes.insert(SOURCE_NOTE.into(), source.clone());
        }
    }
}

impl<'a, K: Kind> Course<'a, K> {
    /// `None` for what is no guest.
    pub fn new(
        subject: &'a Subject<'a, K>,
        live: &'a K::Live,
        mark: Option<&'a Mark>,
        renewal: Renewal,
        occasion: Occasion<'a>,
    ) -> Option<Self> {
        let (guest, machine) = subject.resource.guest.as_deref().zip(K::MACHINE)?;
        let mut loss_held_back = None;
        let replacement = match &renewal {
            // What is wrong with the rebuild itself comes first, since it would still be wrong with a register.
            Renewal::Rebuild(clearance) => {
                let replacement = match subject.resource.key_problem(mark) {
                    // A rebuild gives the guest its secrets anew.
                    Some(problem) => Err(Obstacle::Held(problem)),
                    None => machine.replacement(&subject.scene, subject.spec, live),
                };
                if let (Ok(replacement), Err(_)) = (&replacement, clearance) {
                    loss_held_back = Some(replacement.loss.clone());
                }
                Some(replacement.and_then(|replacement| clearance.clone().map(|_| replacement)))
            }
            Renewal::None | Renewal::Rebase(_) => None,
        };
        Some(Self { subject, guest, machine, live, mark, renewal, replacement, loss_held_back, occasion })
    }

    fn asks_for_rebuild(&self) -> bool {
        matches!(self.renewal, Renewal::Rebuild(_))
    }

    pub fn replaced(&self) -> &[String] {
        self.replacement.as_ref().and_then(|found| found.as_ref().ok()).map_or(&[], |found| &found.fields)
    }

    /// Keeps in the next mark what is true of the guest as it was built, and of its turn.
    pub fn settle(&self, settled: &mut Mark) {
        let Some(mark) = self.mark else { return };
        settled.generation = match self.renewal {
            Renewal::Rebase(_) => self.guest.generation,
            Renewal::None | Renewal::Rebuild(_) => mark.generation,
        };
        let kept =
            [SOURCE_NOTE, INSTANCE_SUFFIX_NOTE].into_iter().chain(self.asks_for_rebuild().then_some(REPLACED_NOTE));
        settled.notes.extend(kept.filter_map(|name| Some((name.to_owned(), mark.note(name)?.to_owned()))));
        if let Some(note) = self.machine.started_with_note(self.live) {
            settled.notes.insert(STARTED_WITH_NOTE.into(), note);
        }
        Turn::carry(mark, settled);
        handover::carry(self.guest, self.subject.bootstrap, mark, settled);
    }

    /// Says whether it has given the entry its step and state. Otherwise it has only held what a window must.
    pub fn plan(&self, entry: &mut Entry, changes: &mut Vec<Change>, settled: &Mark) -> bool {
        let Some(mark) = self.mark else { return false };
        let mut member = self.guest.member(self.subject.resource);
        member.turn = Turn::read(mark);
        let mut is_planned = false;
        if !mark.creating {
            let vitals = self.machine.vitals(self.live);
            if is_readdressed(changes) {
                // Its checks must not go to the declared address yet, where another guest may be answering.
                member.facts.address = vitals.address.or(member.facts.address);
            }
            member.see(vitals);
            self.show_renewal(entry, changes, mark);
            self.sort_changes(&mut member, changes);
            member.is_held_back = self.asks_for_rebuild() && member.work != Some(Work::Rebuild);
            member.awaits_hooks = handover::due_hook(self.guest, mark).is_some();
            is_planned = self.steer(entry, &mut member, changes, mark, settled)
                || !changes.iter().any(Change::goes_ahead) && self.hand_over(entry, &mut member, settled);
        }
        let has_part = member.place.is_some() || member.work.is_some() || member.is_in_turn() || member.runs_command();
        entry.member = has_part.then(|| member.into());
        is_planned
    }

    /// The next command that the guest is owed, with what else stands in its way.
    fn owed(&self, settled: &Mark) -> Option<(Command, Option<Obstacle>)> {
        if let Some(hook) = handover::next_hook(self.guest, settled) {
            return Some((hook, None));
        }
        let bootstrap =
            self.subject.bootstrap.filter(|bootstrap| bootstrap.first_node == self.subject.resource.address)?;
        Some((handover::next_of_bootstrap(bootstrap, settled)?, bootstrap.obstacle.clone()))
    }

    fn run(&self, command: Command, member: &Member, writer: &TurnWriter<K>) -> Move<K> {
        let Command { what, chore, mut mark } = command;
        if !member.is_running() {
            return Move::of(Err(Obstacle::Waiting(format!("{what} waits for it to be started"), None)));
        }
        if member.facts.address.is_none() {
            let (why, patience) = self.machine.why_no_address(writer.scene, self.live);
            let poll = patience.map(|patience| Poll { other: None, patience });
            return Move::of(Err(Obstacle::Waiting(format!("{what} waits for its address: {why}"), poll)));
        }
        if member.is_in_turn() {
            // The time that it has to become healthy must not be used up by its hooks.
            mark = Turn::advanced(&mark, Some(Phase::Check), self.occasion.now);
        }
        writer.write(&mark, &format!("run {what}")).after(chore.into_iter().collect())
    }

    /// For a guest that has no turn, and nothing else to do. Says whether it has given the entry its step and state.
    fn hand_over(&self, entry: &mut Entry, member: &mut Member, settled: &Mark) -> bool {
        let Some((command, obstacle)) = self.owed(settled) else { return false };
        if !member.should_run {
            entry.notes.push(format!("{} runs once the guest does", command.what));
            return false;
        }
        entry.notes.push(format!("{} has yet to succeed", command.what));
        entry.action = Action::Update;
        let writer = TurnWriter { scene: &self.subject.scene, live: self.live, mark: settled, now: self.occasion.now };
        match obstacle {
            Some(obstacle) => entry.obstruct(obstacle),
            None => self.run(command, member, &writer).enter(entry, member),
        }
        true
    }

    fn show_renewal(&self, entry: &mut Entry, changes: &mut Vec<Change>, mark: &Mark) {
        let to = Some(Value::text(self.guest.generation));
        let mut change =
            Change { from: Some(Value::text(mark.generation)), deferred: true, ..Change::towards(GENERATION, to) };
        match (&self.renewal, &self.replacement) {
            (Renewal::Rebase(why), _) => entry.notes.push((*why).into()),
            (_, Some(Ok(replacement))) => {
                entry.notes.push(format!("this destroys {}", replacement.loss));
                change.disruption = Disruption::Destroy;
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
                    entry.notes.push(format!("once the register allows it, this destroys {loss}"));
                    change.disruption = Disruption::Destroy;
                }
            }
            (_, None) => {
                let sources = mark.note(SOURCE_NOTE).zip(self.guest.source.as_deref());
                let differing = sources.filter(|(built_from, declared)| built_from != declared);
                let is_template = self.machine.is_template(self.live);
                entry.behind = differing
                    .map(|(old, new)| Box::new(Behind { built_from: old.into(), declared: new.into(), is_template }));
                return;
            }
        }
        changes.insert(0, change);
    }

    /// A wrong bridge or VLAN would cut off every node at once. A NIC that is added cuts off nothing, and correcting drift
    /// goes back to what worked.
    fn rewires(&self, change: &Change, all: &[Change]) -> bool {
        let is_live = match change.aspect {
            Aspect::Nic | Aspect::Link => true,
            Aspect::Address | Aspect::Gateway => self.machine.takes_addresses_at_once(),
            _ => return false,
        };
        let is_added =
            all.iter().any(|nic| nic.aspect == Aspect::Nic && !nic.reset && is_within(&change.key, &nic.key));
        self.guest.place.is_some() && is_live && !is_added && !change.written && change.cause == Cause::Manifest
    }

    fn work_for(&self, change: &Change, all: &[Change], is_running: bool) -> Option<Work> {
        let is_wanted =
            change.cause == Cause::Manifest || self.subject.scene.desired.policy.drift == DriftPolicy::Enforce;
        match change.disruption {
            _ if change.held.is_some() => None,
            Disruption::Destroy => Some(Work::Rebuild),
            _ if !is_running => None,
            Disruption::None => self.rewires(change, all).then_some(Work::Rewire),
            Disruption::Migrate => Some(Work::Migrate),
            Disruption::Stop => Some(Work::Stop),
            // Moving a container to another host restarts it, so this restart is a migration.
            Disruption::Restart if change.aspect == Aspect::Host => Some(Work::Migrate),
            Disruption::Restart => (self.guest.restarts_by_itself() && is_wanted).then_some(Work::Restart),
        }
    }

    fn needs_stopped_guest(&self, change: &Change) -> bool {
        change.disruption == Disruption::Restart
            && self.machine.needs_stopped_guest(self.subject.spec, self.live, change)
    }

    /// Defers what has to wait for the guest's turn, and holds what has to wait for a window.
    fn sort_changes(&self, member: &mut Member, changes: &mut Vec<Change>) {
        let (phase, is_running) = (member.turn.map(|turn| turn.phase), member.is_running());
        // The turn has stopped the guest and will start it again, so its power state is not a change to make.
        if !is_running && matches!(phase, Some(Phase::Change | Phase::Discard | Phase::Start)) {
            changes.retain(|change| change.aspect != Aspect::Power);
        }
        let works: Vec<_> = changes.iter().map(|change| self.work_for(change, changes, is_running)).collect();
        let takes_turn = member.place.is_some()
            || phase.is_some()
            || works.iter().flatten().any(|work| matches!(work, Work::Restart | Work::Rebuild));
        member.work = if takes_turn { works.iter().flatten().copied().max() } else { None };
        for (change, work) in changes.iter_mut().zip(works) {
            // What a rebuild makes anew is deferred already.
            let follows_rebuild = change.deferred && member.work == Some(Work::Rebuild);
            if phase.is_none()
                && (work.is_some() || follows_rebuild)
                && let Some(closed) = self.occasion.closed
            {
                change.held = Some(closed.reason());
            }
            change.deferred |= work.is_some() && takes_turn && phase != Some(Phase::Change);
            if work.is_none() && change.goes_ahead() && self.needs_stopped_guest(change) {
                change.held = Some(ONLY_WHILE_STOPPED.into());
                change.deferred = true;
            }
        }
        let waiting: Vec<Change> = changes.iter().filter(|change| change.deferred).cloned().collect();
        for change in changes {
            change.deferred |= waiting.iter().any(|later| self.machine.bars(change, later));
        }
    }

    fn steer(&self, entry: &mut Entry, member: &mut Member, changes: &[Change], mark: &Mark, settled: &Mark) -> bool {
        // Under `suspend` a turn makes no further change, and only brings the guest back.
        let winds_up = member.is_in_turn() && self.subject.scene.desired.policy.suspend;
        let work = if winds_up { None } else { member.work };
        let going: Vec<&Change> = changes.iter().filter(|change| change.goes_ahead() && !winds_up).collect();
        let writer = TurnWriter { scene: &self.subject.scene, live: self.live, mark: settled, now: self.occasion.now };
        let change = || Move::of(next_change(self.subject, self.live, mark, settled, &going));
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
        next.enter(entry, member);
        TurnWriter { mark, ..writer }.remember_failure(entry, member, self.occasion.history);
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
        if !is_yet_to_stop || !member.should_run || !matches!(work, Some(Work::Restart | Work::Rebuild)) {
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
            writer
                .note(Some(Phase::Change), "take up the change that is left")
                .after(drain)
                .behind(Gate::Budget)
                .resuming()
        };
        let finish = |summary| {
            let has_chores = !member.chores_after(Chore::Uncordon).is_empty();
            if has_chores { writer.note(Some(Phase::Finish), summary) } else { writer.note(None, "end its turn") }
                .recovering()
        };
        // Nothing has been done to it yet that could not wait for the next window.
        let is_too_late = self.occasion.closed.is_some() && member.turn.is_some_and(|turn| turn.booted.is_none());
        let check = || writer.note(Some(Phase::Check), "begin its health checks").recovering();
        Some(match (phase, needs.change) {
            // The newer change may be what mends a hook that keeps failing.
            (Phase::Finish, _) if needs.has_new_work => writer.note(Some(Phase::Drain), "begin its turn anew"),
            (Phase::Finish, Some(change)) => change,
            (Phase::Finish, None) => {
                writer.note(None, "end its turn").after(member.chores_after(Chore::Uncordon)).recovering()
            }
            (Phase::Drain, Some(change)) => change,
            (Phase::Drain, None) if needs.work.is_some() && !is_too_late => writer.drain(member),
            (Phase::Drain, None) => finish("give up its turn"),

            (Phase::Change, _) if rebuilds => match self.machine.prepare(scene, self.subject.spec, live) {
                Some(next) => Move::of(next),
                None if is_running => shut_down(),
                None => {
                    let forget = member.rules.kubernetes.iter().cloned().map(Chore::Forget).collect();
                    writer.note(Some(Phase::Discard), "begin the rebuild").after(forget)
                }
            },
            (Phase::Change, _) if needs.restarts_in_moving => {
                writer.write(&Turn::booting(writer.mark, self.occasion.now), "note that it will restart")
            }
            (Phase::Change, _) if needs.stops_first => shut_down(),
            // Changes are stored before the guest stops, so one that the server refuses costs no downtime.
            (Phase::Change, Some(change)) if needs.work.is_some() => change.behind(Gate::Budget),
            (Phase::Change, Some(change)) => change,
            (Phase::Change, None) if needs.work.is_some() => shut_down(),
            (Phase::Change, None) if is_running => check(),
            (Phase::Change, None) if member.should_run => {
                writer.note(Some(Phase::Start), "note that it has stopped").recovering()
            }

            (Phase::Discard, _) if rebuilds && !is_running => Move::of(self.rebuild(mark, writer.mark)),
            (Phase::Discard, _) => writer.note(Some(Phase::Change), "break off the rebuild").recovering(),

            _ if needs.has_new_work => again(),
            // A guest that has died on its new values is started again with the next ones.
            (Phase::Check, Some(_)) if !is_running && !needs.is_only_power => again(),
            (_, Some(change)) => change,
            _ if !is_running && !member.should_run => finish("note that it has stopped"),
            (Phase::Start, None) if !is_running => Move::of(self.machine.start(scene, live)).recovering(),
            (Phase::Start, None) => check(),
            _ if needs.work.is_some() => return None,
            // Its health may depend on them.
            _ if is_running && let Some((command, None)) = self.owed(writer.mark) => self.run(command, member, writer),
            _ => finish("pass its health checks").behind(Gate::Health),
        })
    }

    fn rebuild(&self, present: &Mark, settled: &Mark) -> crate::plan::Next<K> {
        let Subject { resource, spec, scene, .. } = self.subject;
        let mut done = Turn::advanced(settled, Some(Phase::Change), self.occasion.now);
        done.notes.retain(|name, _| name != SOURCE_NOTE && name != REPLACED_NOTE);
        done.notes.remove(&Purpose::Rebuild.ticket());
        done.generation = self.guest.generation;
        self.guest.stamp(&resource.id.name, &mut done);
        handover::owe_hooks(self.guest, &mut done);
        // The new disk has yet to be grown and set up, which must not read as drift.
        let is_replaced = |key: &str| self.replaced().iter().any(|field| is_within(key, field));
        for (key, applied) in &mut done.keys {
            if is_replaced(key) {
                *applied = None;
            }
        }
        let anew = super::started_anew(&self.subject.mark_of_new(), self.occasion.now);
        self.machine.rebuild(scene, spec, self.live, &Marks { present, done, anew })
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
    Problem::new(format!("it was restarted, but does not run with the declared {}", keys.join(", ")))
        .hint("declare what it does run with, or revert the change")
}
