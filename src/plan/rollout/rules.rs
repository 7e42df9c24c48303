//! What the manifests say about rolling changes out.

use super::Vitals;
use crate::base::document::{Problem, Scalar, choices, scalar};
use crate::base::mark::Fingerprint;
use crate::plan::{ResourceId, Sighting};
use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

/// The kind of manifest, as the lists in `trueup.yaml` and the register name it.
pub const CLUSTER: &str = "Cluster";

/// In a node's mark, since they are needed after its manifest has gone.
pub const CLUSTER_NOTE: &str = "cluster";
pub(super) const GROUP_NOTE: &str = "group";
pub(super) const HOSTNAME_NOTE: &str = "hostname";

/// How many of a group's nodes may be unavailable at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allowance {
    Nodes(u32),
    Percent(u32),
}

impl Allowance {
    /// A share is rounded down, but never to none.
    pub fn of(self, nodes: usize) -> usize {
        match self {
            Self::Nodes(number) => number as usize,
            Self::Percent(share) => (nodes * share as usize / 100).max(1),
        }
    }
}

impl Scalar for Allowance {
    const FORMAT: &'static str = "number-or-percentage";
    const NUMERIC: bool = true;

    fn parse(text: &str) -> Result<Self, Problem> {
        let parsed = match text.trim().strip_suffix('%') {
            Some(share) => share.trim().parse().ok().filter(|share| (1..=100).contains(share)).map(Self::Percent),
            None => text.trim().parse().ok().filter(|number| *number > 0).map(Self::Nodes),
        };
        parsed.ok_or_else(|| {
            Problem::new(format!("`{text}` is not a number of nodes or a percentage"))
                .hint("write it as in `1` or `25%`; to restart no node, set `lifecycle.restart: manual`")
        })
    }
}

impl fmt::Display for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nodes(number) => write!(f, "{number}"),
            Self::Percent(share) => write!(f, "{share}%"),
        }
    }
}

scalar!(Allowance);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpCheck {
    pub is_secure: bool,
    pub port: u16,
    pub path: String,
    /// With none, any from 200 to 299 passes.
    pub statuses: Vec<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Check {
    Tcp(u16),
    Http(HttpCheck),
    Agent,
    /// Its Node is Ready in this provider.
    Kubernetes(String),
    /// One of the host configuration's.
    Command(String),
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(port) => write!(f, "tcp {port}"),
            Self::Http(http) => write!(f, "http{} {}{}", if http.is_secure { "s" } else { "" }, http.port, http.path),
            Self::Agent => f.write_str("agent"),
            Self::Kubernetes(provider) => write!(f, "kubernetes {provider}"),
            Self::Command(name) => write!(f, "command {name}"),
        }
    }
}

choices! {
    OnFailure { Halt = "halt", Rollback = "rollback" }
}

#[derive(Clone, Debug)]
pub struct RolloutRules {
    pub on_failure: OnFailure,
    pub max_unavailable: Allowance,
    pub soak: Duration,
    pub timeout: Duration,
    pub checks: Vec<Check>,
    /// The provider in which nodes are drained.
    pub kubernetes: Option<String>,
    /// Whether a drain evicts pods that no controller would bring back.
    pub forces_drain: bool,
    pub before: Vec<String>,
    pub after: Vec<String>,
}

impl Default for RolloutRules {
    fn default() -> Self {
        Self {
            on_failure: OnFailure::Halt,
            max_unavailable: Allowance::Nodes(1),
            soak: Duration::from_secs(30),
            timeout: Duration::from_secs(600),
            checks: Vec::new(),
            kubernetes: None,
            forces_drain: false,
            before: Vec::new(),
            after: Vec::new(),
        }
    }
}

impl RolloutRules {
    pub fn asks_guests(&self) -> bool {
        !(self.checks.is_empty() && self.before.is_empty() && self.after.is_empty())
    }

    pub(super) fn checks_fingerprint(&self) -> Fingerprint {
        let describe = |check: &Check| match check {
            Check::Http(http) => format!("{check} {:?}", http.statuses),
            _ => check.to_string(),
        };
        Fingerprint::of(self.checks.iter().map(describe).collect::<Vec<_>>().join("\n"))
    }

    /// No other guest waits for it, so it has nothing to soak for.
    pub(super) fn for_lone_guest() -> Self {
        Self { soak: Duration::ZERO, ..Self::default() }
    }
}

/// A group of a cluster.
#[derive(Clone, Debug)]
pub struct Place {
    pub cluster: String,
    pub group: String,
    /// Groups roll in this order.
    pub position: usize,
    /// No two of its nodes share a host while another of its hosts has none.
    pub is_spread_strictly: bool,
    pub rules: Arc<RolloutRules>,
}

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    /// Its name, then its former names.
    pub names: Vec<String>,
    /// Each with the group's former names.
    pub groups: Vec<(Arc<Place>, Vec<String>)>,
    /// For the nodes of a group that is no longer declared.
    pub rules: Arc<RolloutRules>,
    /// Commands of the host configuration.
    pub bootstrap: Vec<String>,
    /// As under [`super::BACKUP_TO_NOTE`]. It covers nodes that have left in the very commit that set it.
    pub backup: Option<String>,
}

impl Cluster {
    /// The place of a node whose mark names this group.
    pub(super) fn place_of(&self, group: &str) -> Arc<Place> {
        let is_it = |(place, former): &&(Arc<Place>, Vec<String>)| {
            place.group == group || former.iter().any(|name| name == group)
        };
        self.groups.iter().find(is_it).map(|(place, _)| place.clone()).unwrap_or_else(|| {
            let (cluster, position) = (self.names[0].clone(), self.groups.len());
            Arc::new(Place {
                cluster,
                group: group.to_owned(),
                position,
                is_spread_strictly: false,
                rules: self.rules.clone(),
            })
        })
    }
}

/// What makes a resource a guest to the planner.
#[derive(Clone, Debug, Default)]
pub struct GuestRules {
    pub generation: u32,
    /// It is a node whose generation is set for it alone, and so does not follow its group's.
    pub has_own_generation: bool,
    /// It holds nothing worth keeping, so it is created again when it has vanished.
    pub is_disposable: bool,
    /// `None` leaves it to whether the guest is a node.
    pub restarts: Option<bool>,
    pub hostname: String,
    /// The first static address of its first NIC.
    pub address: Option<IpAddr>,
    /// False if it is declared stopped, or cannot run.
    pub should_run: bool,
    /// What its boot disk is made from, as in `the template debian-12`.
    pub source: Option<String>,
    pub place: Option<Arc<Place>>,
    /// For a lone guest.
    pub own_rules: Option<Arc<RolloutRules>>,
    /// Commands of the host configuration.
    pub created_hooks: Vec<String>,
    /// These two are for inventories.
    pub tags: Vec<String>,
    pub user: Option<String>,
}

impl GuestRules {
    pub(in crate::plan) fn sighting(&self, vitals: Vitals, sizes: Vec<(String, String)>) -> Sighting {
        Sighting {
            vitals,
            hostname: self.hostname.clone(),
            place: self.place.clone(),
            tags: self.tags.clone(),
            user: self.user.clone(),
            should_run: self.should_run,
            sizes,
        }
    }

    pub fn restarts_by_itself(&self) -> bool {
        self.restarts.unwrap_or(self.takes_turns())
    }

    pub fn rollout_rules(&self) -> Option<&Arc<RolloutRules>> {
        self.place.as_ref().map(|place| &place.rules).or(self.own_rules.as_ref())
    }

    /// Whether all that disturbs it takes a turn. Any other guest takes one only to be restarted or rebuilt.
    pub fn takes_turns(&self) -> bool {
        self.rollout_rules().is_some()
    }

    /// What it rolls with: its cluster's name, or for a lone guest its own `Kind/name`.
    pub fn unit(&self, id: &ResourceId) -> String {
        self.place.as_ref().map_or_else(|| id.text(), |place| place.cluster.clone())
    }

    /// The place of a node that follows its group's generation. `None` for a node with a generation of its own, and
    /// for a guest that is not a node.
    pub(super) fn group_for_generation(&self) -> Option<&Place> {
        if self.has_own_generation { None } else { self.place.as_deref() }
    }

    pub(super) fn notes(&self, name: &str) -> BTreeMap<String, String> {
        let Some(place) = &self.place else { return BTreeMap::new() };
        let hostname = (self.hostname != name).then_some((HOSTNAME_NOTE, &self.hostname));
        let notes = [(CLUSTER_NOTE, &place.cluster), (GROUP_NOTE, &place.group)].into_iter().chain(hostname);
        notes.map(|(note, text)| (note.to_owned(), text.clone())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_rounds_down_but_lets_one_node_go() {
        let of = |text: &str, nodes| Allowance::parse(text).map(|allowance| allowance.of(nodes)).ok();
        assert_eq!([of("50%", 3), of("25 %", 3), of("100%", 3), of("2", 9)], [Some(1), Some(1), Some(3), Some(2)]);
        assert!(["0", "0%", "101%", "-1", "1.5", "%"].into_iter().all(|text| of(text, 3).is_none()));
    }
}
