//! Whether a node is available.

use super::super::{Checkup, Health, Member, Probe};
use crate::plan::{Action, Entry, History, State, World};
use std::time::Duration;

/// Checks are repeated this often while something hangs on them.
const REPEAT: Duration = Duration::from_millis(900);
/// No node is disturbed on the strength of older checks.
const FRESH: Duration = Duration::from_secs(2);

/// Reasons go on from the node's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    Healthy,
    /// Stopped as declared, or new and waiting for its address, and so no part of its group's strength.
    Spare,
    Unhealthy(String),
    Unknown(String),
    Unchecked,
}

pub struct Node<'a> {
    pub entry: &'a mut Entry,
    /// Taken out of the entry until [`Node::close`].
    pub member: Box<Member>,
    /// Its group's place in the order of rolling.
    pub rank: usize,
    pub standing: Standing,
    pub checkup: Option<&'a Checkup>,
    /// Its standing may be acted on.
    pub is_fresh: bool,
    pub is_due: bool,
    /// A step of its turn is under way.
    pub is_busy: bool,
    /// A decision depends on its health.
    pub is_watched: bool,
    /// It is in its turn, but its group cannot spare it any more.
    pub is_stalled: bool,
    pub is_admitted: bool,
}

impl<'a> Node<'a> {
    pub fn new(entry: &'a mut Entry, world: &'a World, history: &History) -> Option<Self> {
        let member = entry.member.take()?;
        let checkup = world.checkup(&entry.address);
        if matches!(entry.state, State::Pending | State::Failed)
            && let Some(failure) = member.failure.clone()
        {
            entry.state = State::Failed;
            entry.problem = Some(failure.hint(super::verdict::WAYS_ON));
        }
        let standing = match (&member.vitals, checkup.map(|checkup| &checkup.health)) {
            (None, _) if !member.should_run => Standing::Spare,
            // The node that has its address could never take a turn if this one counted as down.
            (None, _) if entry.action == Action::Create && member.guests_ahead > 0 => Standing::Spare,
            (None, _) if entry.state == State::Missing => Standing::Unknown("is missing".into()),
            (None, _) if entry.action == Action::Create => Standing::Unknown("has yet to be created".into()),
            (None, _) if entry.state == State::Conflict => Standing::Unknown("is in conflict".into()),
            (None, _) if entry.action == Action::Adopt => Standing::Unknown("has yet to be adopted".into()),
            (None, _) => Standing::Unknown("cannot be seen".into()),
            (Some(vitals), _) if !vitals.is_running && !member.should_run => Standing::Spare,
            (Some(vitals), _) if !vitals.is_running => Standing::Unhealthy("is stopped".into()),
            _ if member.awaits_hooks => Standing::Unhealthy("has not passed its `created` hooks".into()),
            (_, None) => Standing::Unchecked,
            (_, Some(Health::Healthy)) => Standing::Healthy,
            (_, Some(Health::Unhealthy(why))) => Standing::Unhealthy(why.clone()),
            (_, Some(Health::Unknown(why))) => Standing::Unknown(why.clone()),
        };
        let age = checkup.filter(|checkup| !checkup.is_inherited).map(|checkup| world.age_of(checkup));
        Some(Self {
            is_fresh: member.vitals.is_none() || age.is_some_and(|age| age <= FRESH),
            is_due: age.is_none_or(|age| age >= REPEAT),
            is_busy: history.turning.contains(&entry.address),
            rank: member.place.as_ref().map_or(0, |place| place.position),
            is_watched: false,
            is_stalled: false,
            is_admitted: false,
            entry,
            member,
            standing,
            checkup,
        })
    }

    /// `shows_health` where the last checkup is of interest, and recent.
    pub fn close(mut self, shows_health: bool) {
        self.member.is_healthy = match self.standing {
            _ if !shows_health => None,
            Standing::Healthy => Some(true),
            Standing::Unhealthy(_) => Some(false),
            _ => None,
        };
        self.member.is_out_of_service = self.costs_nothing();
        self.entry.member = Some(self.member);
    }

    pub fn group(&self) -> (usize, &str) {
        (self.rank, &self.member.facts.group)
    }

    pub fn name(&self) -> &str {
        &self.member.facts.name
    }

    pub fn is_in_turn(&self) -> bool {
        self.member.is_in_turn() || self.is_busy
    }

    pub fn is_queued(&self) -> bool {
        self.member.work.is_some() && !self.is_in_turn()
    }

    /// Whether later groups must wait for it. One that is not there, or cannot be seen, may be in the middle of a turn.
    pub fn has_work_left(&self) -> bool {
        let is_missing = self.member.vitals.is_none() && self.standing != Standing::Spare;
        // The guest that has its address may be in a later group.
        let awaits_address = self.member.guests_ahead > 0;
        self.is_queued() && !awaits_address || self.member.is_held_back || is_missing
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.entry.state, State::Failed | State::Conflict)
    }

    /// Whether it serves nobody as it is.
    pub fn costs_nothing(&self) -> bool {
        matches!(self.standing, Standing::Unhealthy(_) | Standing::Spare)
    }

    /// Why it counts against the budget as it is.
    pub fn ailment(&self) -> Option<&str> {
        match &self.standing {
            Standing::Unhealthy(why) | Standing::Unknown(why) => Some(why),
            Standing::Healthy | Standing::Spare | Standing::Unchecked => None,
        }
    }

    /// Whether this pass has yet to check it.
    pub fn is_unchecked(&self) -> bool {
        self.member.vitals.is_some() && self.checkup.is_none_or(|checkup| checkup.is_inherited)
    }

    pub fn probe(&self) -> Option<Probe> {
        Some(Probe {
            address: self.entry.address.clone(),
            facts: self.member.facts.clone(),
            vitals: self.member.vitals.clone()?,
            rules: self.member.rules.clone(),
            phase_began: self.member.turn.map(|turn| turn.since),
            booted: self.member.turn.and_then(|turn| turn.booted),
        })
    }
}
