//! The way of one declared guest through its turn.

use super::generation::Renewal;
use super::halt::{HALTED_NOTE, Halt, Halts, TRIED_NOTE};
use super::handover::{self, Command};
use super::member::{Move, TurnWriter};
use super::turn::{Phase, Turn};
use super::{
    Aspect, Checkup, GuestRules, INSTANCE_SUFFIX_NOTE, Machine, Member, NodeFacts, Occasion, REPLACED_NOTE,
    Replacement, SOURCE_NOTE, STARTED_WITH_NOTE, Work, backup, former,
};
use crate::base::mark::Mark;
use crate::plan::addresses::is_readdressed;
use crate::plan::declared::Subject;
use crate::plan::{Action, Cause, Change, Disruption, DriftPolicy, Entry, Kind, Obstacle, Poll, Resource, is_within};

const ONLY_WHILE_STOPPED: &str = "this can be changed only while the guest is stopped; set `lifecycle.restart: auto`, \
                                  or `power: stopped` for a moment";
const USER_RESTARTS: &str = "trueup stores the change, and leaves the restart to you";
const TRUEUP_RESTARTS: &str = "trueup restarts it, so that the change takes effect";

pub struct Course<'a, K: Kind> {
    pub(super) subject: &'a Subject<'a, K>,
    pub(super) guest: &'a GuestRules,
    pub(super) machine: &'static dyn Machine<K>,
    pub(super) live: &'a K::Live,
    pub(super) mark: Option<&'a Mark>,
    pub(super) renewal: Renewal,
    /// Set when the boot disk is to be replaced.
    pub(super) replacement: Option<Result<Replacement, Obstacle>>,
    /// What the rebuild would destroy, if only the register holds it back, as it does for read-only credentials.
    pub(super) loss_held_back: Option<String>,
    /// That of its cluster, and whether this is a node that has caused it.
    pub(super) halt: Option<&'a Halt>,
    pub(super) has_failed: bool,
    /// The subject has the guest's former values in place of the declared ones.
    pub(super) is_taken_back: bool,
    /// What its mark says of earlier turns is about another disk than it has now.
    is_restored: bool,
    pub(super) checkup: Option<&'a Checkup>,
    pub(super) occasion: Occasion<'a>,
}

/// What the rest of the planner has found out about a guest.
pub struct Findings<'a> {
    pub renewal: Renewal,
    pub is_just_restored: bool,
    pub halts: &'a Halts,
    pub checkup: Option<&'a Checkup>,
}

impl GuestRules {
    pub(in crate::plan) fn member(&self, resource: &Resource) -> Member {
        let name = resource.id.name.clone();
        let id = resource.address.key.to_string();
        let facts =
            NodeFacts { name, id, hostname: self.hostname.clone(), address: self.address, ..Default::default() };
        let mut member = Member::new(self.place.clone(), facts, self.should_run);
        if let Some(rules) = &self.own_rules {
            member.rules = rules.clone();
            member.has_own_rules = true;
        }
        member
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
        findings: Findings<'a>,
        occasion: Occasion<'a>,
    ) -> Option<Self> {
        let resource = subject.resource;
        let (guest, machine) = resource.guest.as_deref().zip(K::MACHINE)?;
        let Findings { renewal, is_just_restored, halts, checkup } = findings;
        let is_taken_back = mark.is_some_and(|mark| halts.takes_back(resource, mark));
        let renewal = match mark {
            Some(mark) if !is_just_restored && !mark.creating => renewal.after_failures(guest, mark, is_taken_back),
            _ => renewal,
        };
        let mut course = Self {
            subject,
            guest,
            machine,
            live,
            mark,
            renewal,
            replacement: None,
            loss_held_back: None,
            halt: halts.of(resource),
            has_failed: halts.has_failed(resource),
            is_taken_back,
            is_restored: is_just_restored,
            checkup,
            occasion,
        };
        course.weigh_renewal();
        Some(course)
    }

    fn asks_for_rebuild(&self) -> bool {
        matches!(self.renewal, Renewal::Rebuild(_) | Renewal::Mend | Renewal::Undo)
    }

    pub fn replaced(&self) -> &[String] {
        self.replacement.as_ref().and_then(|found| found.as_ref().ok()).map_or(&[], |found| &found.fields)
    }

    /// Keeps in the next mark what is true of the guest as it was built, and of its turn.
    pub fn settle(&self, settled: &mut Mark) {
        let Some(mark) = self.mark else { return };
        settled.generation = match self.renewal {
            Renewal::Rebase(_) => self.guest.generation,
            _ => mark.generation,
        };
        let mut kept = vec![SOURCE_NOTE, INSTANCE_SUFFIX_NOTE];
        if self.asks_for_rebuild() {
            kept.push(REPLACED_NOTE);
        }
        // After a revert the halt no longer stands, but it is still the reason for replacing the disk.
        if self.has_failed || matches!(self.renewal, Renewal::Mend | Renewal::Undo) {
            kept.extend([HALTED_NOTE, TRIED_NOTE]);
        }
        settled.notes.extend(kept.into_iter().filter_map(|name| Some((name.to_owned(), mark.note(name)?.to_owned()))));
        former::carry(mark, settled);
        if self.is_restored {
            former::forget_disks(settled);
        }
        if self.is_taken_back {
            former::disown_restored_keys(settled);
        }
        backup::carry(mark, settled);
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
            entry.notes.extend(self.who_restarts(&member, changes).map(String::from));
            member.is_held_back = self.asks_for_rebuild() && member.work != Some(Work::Rebuild) && !member.is_withheld;
            member.position = self.position(&member, changes, mark);
            member.wrap_up = self.wrap_up(&member, settled);
            self.announce_limits_of_rollback(entry, &member, changes);
            member.awaits_hooks = handover::due_hook(self.guest, mark).is_some();
            is_planned = self.steer(entry, &mut member, changes, mark, settled)
                || !changes.iter().any(Change::goes_ahead) && self.hand_over(entry, &mut member, settled);
        }
        let has_part = self.guest.takes_turns()
            || member.wrap_up.is_some()
            || member.work.is_some()
            || member.is_in_turn()
            || member.runs_command();
        entry.member = has_part.then(|| member.into());
        is_planned
    }

    /// The next command that the guest is owed, with what else stands in its way.
    pub(super) fn owed(&self, settled: &Mark) -> Option<(Command, Option<Obstacle>)> {
        if let Some(hook) = handover::next_hook(self.guest, settled) {
            return Some((hook, None));
        }
        let bootstrap =
            self.subject.bootstrap.filter(|bootstrap| bootstrap.first_node == self.subject.resource.address)?;
        Some((handover::next_of_bootstrap(bootstrap, settled)?, bootstrap.obstacle.clone()))
    }

    pub(super) fn run(&self, command: Command, member: &Member, writer: &TurnWriter<K>) -> Move<K> {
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
        self.guest.takes_turns() && is_live && !is_added && !change.written && change.cause == Cause::Manifest
    }

    pub(super) fn work_for(&self, change: &Change, all: &[Change], is_running: bool) -> Option<Work> {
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

    pub(super) fn needs_stopped_guest(&self, change: &Change) -> bool {
        change.disruption == Disruption::Restart
            && self.machine.needs_stopped_guest(self.subject.spec, self.live, change)
    }

    /// A node that trueup restarts needs no note, since the plan lists its wave.
    fn who_restarts(&self, member: &Member, changes: &[Change]) -> Option<&'static str> {
        if member.is_in_turn() || !member.is_running() {
            return None;
        }
        let is_only_stored = |change: &Change| {
            change.disruption == Disruption::Restart && change.goes_ahead() && change.aspect != Aspect::Host
        };
        match member.work {
            None if changes.iter().any(is_only_stored) => Some(USER_RESTARTS),
            Some(Work::Restart) if !self.guest.takes_turns() => Some(TRUEUP_RESTARTS),
            _ => None,
        }
    }

    /// Defers what has to wait for the guest's turn, and holds what has to wait for a window.
    fn sort_changes(&self, member: &mut Member, changes: &mut Vec<Change>) {
        let (phase, is_running) = (member.turn.map(|turn| turn.phase), member.is_running());
        // The turn has stopped the guest and will start it again, so its power state is not a change to make.
        if !is_running && matches!(phase, Some(Phase::Change | Phase::Discard | Phase::Start)) {
            changes.retain(|change| change.aspect != Aspect::Power);
        }
        let mut works: Vec<_> = changes.iter().map(|change| self.work_for(change, changes, is_running)).collect();
        for (change, work) in changes.iter_mut().zip(&mut works) {
            if let Some(why) = work.and_then(|work| self.why_withheld(change, work)) {
                change.held = Some(why);
                change.deferred = true;
                member.is_withheld = true;
                *work = None;
            }
        }
        let takes_turn = self.guest.takes_turns()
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
}
