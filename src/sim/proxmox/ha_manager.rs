//! What the HA manager makes of each resource. It works in rounds, so it trails what was asked of it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::guest::Guest;
use super::site::Site;

/// Ten seconds on a real cluster.
const DEFAULT_ROUND: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    /// Added, and not taken up yet.
    Queued,
    RequestStart,
    RequestStop,
    Migrate,
    Started,
    Stopped,
}

impl State {
    /// The name under which the manager reports it. It has none for a resource that it has not seen.
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::Queued => None,
            Self::RequestStart => Some("request_start"),
            Self::RequestStop => Some("request_stop"),
            Self::Migrate => Some("migrate"),
            Self::Started => Some("started"),
            Self::Stopped => Some("stopped"),
        }
    }

    pub fn is_settled(self) -> bool {
        matches!(self, Self::Started | Self::Stopped)
    }
}

pub struct Manager {
    pub round: Duration,
    /// Without it, requests are filed and nothing acts on them.
    pub runs: bool,
    /// When the cluster got its first resource. Until then no host becomes the manager.
    pub first_resource: Option<Instant>,
    /// The passing state that each resource last entered, and when.
    transitions: HashMap<u32, (State, Instant)>,
}

impl Default for Manager {
    fn default() -> Self {
        Self { round: DEFAULT_ROUND, runs: true, first_resource: None, transitions: HashMap::new() }
    }
}

impl Manager {
    /// The resource is in `state` for one round.
    pub fn enter(&mut self, vmid: u32, state: State) {
        self.transitions.insert(vmid, (state, Instant::now()));
    }
}

impl Site {
    /// Rules are checked against the hosts in the manager's status, which is empty until its first round.
    pub fn hosts_known_to_ha(&self) -> usize {
        let manager = &self.ha_manager;
        if manager.first_resource.is_some_and(|since| since.elapsed() >= manager.round) { self.hosts.len() } else { 0 }
    }

    /// The default is `started`, so adding a stopped guest starts it.
    pub fn requested_ha_state(&self, vmid: u32) -> Option<&str> {
        match self.ha_resources.get(&vmid)?.get("state") {
            None | Some("enabled") => Some("started"),
            state => state,
        }
    }

    pub fn is_ha_managed(&self, vmid: u32) -> bool {
        self.requested_ha_state(vmid).is_some_and(|state| state != "ignored")
    }

    pub fn ha_state(&self, guest: &Guest) -> Option<State> {
        if !self.is_ha_managed(guest.vmid) {
            return None;
        }
        let manager = &self.ha_manager;
        Some(match manager.transitions.get(&guest.vmid) {
            Some((state, since)) if since.elapsed() < manager.round => *state,
            _ if guest.config.text("lock") == "migrate" => State::Migrate,
            _ if self.requested_ha_state(guest.vmid) == Some("started") => State::Started,
            _ if guest.running => State::RequestStop,
            _ => State::Stopped,
        })
    }

    /// `hastate` in the list of resources, where what was asked for stands in for a state that the manager lacks.
    pub fn listed_ha_state(&self, guest: &Guest) -> Option<&str> {
        let of_manager = self.ha_state(guest).and_then(State::name);
        of_manager.or_else(|| self.requested_ha_state(guest.vmid))
    }
}
