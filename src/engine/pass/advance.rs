//! The loop of a pass: plan, start what is ready, and wait for something to change.
//!
//! A whole plan costs as much as the project is large, so a large project does not get one after every step. A guest's
//! next step comes from a [follow-up](Plan::follow_up) where it can. Anything else waits for the next whole plan, while
//! the backlog of the last one keeps the servers busy.

use super::super::backlog::{Backlog, Position};
use super::super::jobs::Ended;
use super::super::ledger::Retry;
use super::Pass;
use crate::base::document::Problem;
use crate::plan::register::REGISTER;
use crate::plan::{Address, FailedStep, Plan};
use std::pin::Pin;
use std::time::Duration;
use tokio::time::{Instant, sleep_until};

const POLL_PAUSE: Duration = Duration::from_millis(500);
/// See [`Agenda::poll_delay`].
const DELAY_WHILE_BUSY: Duration = Duration::from_secs(2);
/// A whole plan is due once it is out of date for one in this many of its entries. Its cost is then shared by a number
/// of steps that grows with the project.
const ENTRIES_PER_OUTDATED: usize = 4;
/// With no more entries than this, a whole plan costs about as much as a step, and so is never put off.
const SMALL_PLAN: usize = 32;
/// Whatever plans by the clock leaves this many times a plan's duration between two plans.
const PLANS_APART: u32 = 20;
/// A guest in a rollout that cannot be read is asked after for this long, since it may be standing stopped.
const DOUBT_PATIENCE: Duration = Duration::from_secs(60);

/// A whole plan, and what has become of it since it was made.
struct Agenda {
    plan: Plan,
    backlog: Backlog,
    /// The objects that are worth another look at each poll.
    awaited: Vec<Address>,
    /// How many objects have had a step since, and no follow-up.
    outdated: usize,
    /// Follow-ups rest on the registers as the plan saw them.
    has_register_changed: bool,
}

impl Agenda {
    fn is_too_outdated(&self) -> bool {
        let entries = self.plan.entries.len();
        let tolerated = if entries <= SMALL_PLAN { 0 } else { entries / ENTRIES_PER_OUTDATED };
        self.outdated > tolerated
    }

    /// Whether something may change on a server with no step of ours.
    fn is_watching(&self) -> bool {
        !self.plan.rollouts.is_empty() || self.plan.is_looking || !self.awaited.is_empty()
    }

    fn is_polling(&self) -> bool {
        self.is_watching() || !self.plan.register_writes.is_empty() || self.outdated > 0
    }

    /// How long a poll is put off. While steps wait for room, a new plan would mostly add to their queue.
    fn poll_delay(&self) -> Duration {
        let can_wait = self.plan.entries.len() > SMALL_PLAN && !self.backlog.is_empty() && !self.is_watching();
        if can_wait { DELAY_WHILE_BUSY } else { Duration::ZERO }
    }
}

/// Why work on an agenda has ended.
#[derive(PartialEq, Eq)]
enum Break {
    PlanIsDue,
    Paused,
}

impl Pass {
    /// Goes on until nothing can, and gives what is left. A `patient` pass also waits out locks and late addresses.
    pub async fn finish(&mut self, patient: bool) -> Plan {
        self.advance(patient, std::future::pending()).await
    }

    /// Like [`Self::finish`], but returns early once `pause` is ready.
    pub async fn advance(&mut self, patient: bool, pause: impl Future<Output = ()>) -> Plan {
        let mut pause = std::pin::pin!(pause);
        let mut next_poll = Instant::now() + POLL_PAUSE;
        loop {
            let plan = self.plan().await;
            self.is_finished = self.stop.is_set() && self.jobs.is_empty();
            if self.is_finished {
                return plan;
            }
            self.tell(&plan);
            let backlog = self.start_ready(&plan);

            let mut awaited = self.ledger.awaited(&plan, &self.jobs.busy());
            let lost = self.lost();
            let is_waiting = plan.is_looking || !lost.is_empty() || patient && !awaited.is_empty();
            self.is_finished = self.jobs.is_empty() && (!is_waiting || self.stop.is_draining());
            if self.is_finished {
                self.checkups = Default::default();
                return plan;
            }
            awaited.extend(lost);
            if self.read_nodes_for_checkups(&plan).await {
                continue;
            }

            let mut agenda = Agenda { plan, backlog, awaited, outdated: 0, has_register_changed: false };
            if self.work_on(&mut agenda, &mut next_poll, pause.as_mut()).await == Break::Paused {
                let mut plan = if agenda.outdated > 0 { self.plan().await } else { agenda.plan };
                self.jobs.show_in(&mut plan);
                return plan;
            }
        }
    }

    /// `shortest`, or longer if plans are slow, so that what is done by the clock takes a small share of the time.
    pub fn pause_between_plans(&self, shortest: Duration) -> Duration {
        shortest.max(self.planning_time * PLANS_APART)
    }

    /// Plans the whole project.
    pub(super) async fn plan(&mut self) -> Plan {
        loop {
            self.history.turning = self.jobs.turning();
            let plan = match self.first_plan.take() {
                Some(plan) => plan,
                None => self.engine.plan(&self.desired, &mut self.world, &self.history).await,
            };
            self.planning_time = plan.time_taken;
            if !self.give_up_on_unsettled(&plan) {
                return plan;
            }
        }
    }

    /// Says whether any step has come back although it succeeded.
    fn give_up_on_unsettled(&mut self, plan: &Plan) -> bool {
        let busy = self.jobs.busy();
        if let Some(lost) = self.register_writes.not_kept(plan, &busy) {
            let problem = Problem::new("the server accepted the register, but does not show it");
            self.ledger.fail(lost.key(), FailedStep::unsettled(lost, problem), Retry::Seldom, &mut self.history);
            return true;
        }
        self.ledger.give_up_on_unsettled(plan, &busy, &mut self.history)
    }

    /// Gives the steps for which there was no room.
    fn start_ready(&mut self, plan: &Plan) -> Backlog {
        if self.stop.is_set() {
            return Backlog::default();
        }
        let is_draining = self.stop.is_draining();
        let mut ready = Vec::new();
        for (index, entry) in plan.entries.iter().enumerate() {
            if entry.step.is_some() && (!is_draining || entry.is_recovering()) {
                ready.push(Position::Entry(index));
            }
        }
        let has_other_work = !self.jobs.is_empty() || !ready.is_empty();
        let writes = self.register_writes.due(plan, has_other_work);
        let mut backlog = Backlog::new(plan, writes.into_iter().chain(ready), &self.jobs.busy());
        self.start_from(&mut backlog, plan);
        backlog.drop_turns();
        backlog
    }

    pub(super) fn start_from(&mut self, backlog: &mut Backlog, plan: &Plan) {
        while let Some((demand, batch)) = backlog.take_next(|demand| self.jobs.has_room(demand)) {
            let entries: Vec<_> = batch.into_iter().map(|position| position.in_plan(plan)).collect();
            let removals = entries.iter().filter(|entry| entry.action.removes());
            self.history.deleted.extend(removals.map(|entry| entry.key()));
            let attempts = entries.iter().map(|entry| self.ledger.attempts(entry)).max().unwrap_or(0);
            self.jobs.start(&self.engine, self.desired.clone(), demand, &entries, attempts);
        }
    }

    /// Starts the checkups whose nodes have just been read. Says whether it has read others, which calls for a new plan.
    async fn read_nodes_for_checkups(&mut self, plan: &Plan) -> bool {
        let mut nodes = self.checkups.start_due(plan, &self.engine);
        if nodes.is_empty() {
            return false;
        }
        self.followed.extend(plan.probes.iter().map(|probe| (probe.address.clone(), None)));
        let busy = self.jobs.busy();
        nodes.retain(|address| !busy.contains(address));
        self.stop.unless_set(self.engine.refresh_nodes(&self.desired, &mut self.world, nodes)).await;
        true
    }

    async fn work_on(
        &mut self,
        agenda: &mut Agenda,
        next_poll: &mut Instant,
        mut pause: Pin<&mut impl Future<Output = ()>>,
    ) -> Break {
        let stop = self.stop.clone();
        loop {
            tokio::select! {
                ended = self.jobs.next_ended() => {
                    if self.carry_on(agenda, ended).await {
                        continue;
                    }
                }
                found = self.checkups.next_ended() => {
                    for (address, checkup) in found {
                        self.world.record(address, checkup);
                    }
                }
                () = sleep_until(*next_poll + agenda.poll_delay()), if agenda.is_polling() => {
                    let busy = self.jobs.busy();
                    agenda.awaited.retain(|address| !busy.contains(address));
                    self.refresh(std::mem::take(&mut agenda.awaited)).await;
                    *next_poll = Instant::now() + self.pause_between_plans(POLL_PAUSE);
                }
                () = stop.wait() => self.wind_down().await,
                () = pause.as_mut() => return Break::Paused,
            }
            return Break::PlanIsDue;
        }
    }

    /// Takes in jobs that have ended, and starts further ones. False if that takes a whole plan.
    async fn carry_on(&mut self, agenda: &mut Agenda, ended: Vec<Ended>) -> bool {
        let touched: Vec<Address> =
            ended.iter().flat_map(|job| &job.entries).map(|entry| entry.address.clone()).collect();
        self.take_ended(ended).await;
        if self.stop.is_draining() {
            return false;
        }
        agenda.has_register_changed |= touched.iter().any(|address| address.kind == REGISTER);
        for address in &touched {
            if !self.follow_up(agenda, address) {
                agenda.outdated += 1;
            }
        }
        if agenda.is_too_outdated() {
            return false;
        }
        self.start_from(&mut agenda.backlog, &agenda.plan);
        !self.jobs.is_empty()
    }

    /// Puts an object's next step into the backlog, if that can be told without a whole plan.
    fn follow_up(&mut self, agenda: &mut Agenda, address: &Address) -> bool {
        if agenda.has_register_changed {
            return false;
        }
        let (kinds, now) = (self.engine.kinds, self.engine.now());
        let Some(next) = agenda.plan.follow_up(kinds, address, &self.desired, &self.world, &self.history, now) else {
            return false;
        };
        #[cfg(test)]
        super::follow_up_check::compare_with_whole_plan(self, &next.entry);
        if self.ledger.why_unsettled(&next.entry).is_some() {
            return false;
        }
        agenda.plan.entries[next.position] = next.entry;
        agenda.backlog.put_first(Position::Entry(next.position), &agenda.plan);
        true
    }

    fn tell(&mut self, plan: &Plan) {
        self.told.retain(|cluster, _| plan.rollouts.iter().any(|rollout| rollout.cluster == *cluster));
        for rollout in &plan.rollouts {
            let told_before = self.told.insert(rollout.cluster.clone(), rollout.message.clone());
            if told_before.as_ref() != Some(&rollout.message) {
                self.progress.rolled(rollout);
            }
        }
    }

    /// The guests of a rollout that cannot be read, and are still worth asking after.
    fn lost(&mut self) -> Vec<Address> {
        let mut lost = Vec::new();
        for (address, unreadable_since) in &mut self.followed {
            if !self.world.is_in_doubt(address) {
                *unreadable_since = None;
            } else if unreadable_since.get_or_insert_with(Instant::now).elapsed() < DOUBT_PATIENCE {
                lost.push(address.clone());
            }
        }
        lost
    }
}
