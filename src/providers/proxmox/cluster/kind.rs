//! The cluster, as the planner sees it. A standalone host is one with no name and no members.

use super::super::execute::Operation as AnyOperation;
use super::super::inventory::Inventory;
use super::{ClusterSpec, LiveCluster, Operation};
use crate::base::document::Problem;
use crate::base::mark::{Mark, Stamp};
use crate::plan::{Change, Data, Effect, Hold, Kind, Next, Observation, Obstacle, Scene, Step, Update, Value, View};

const IRREVERSIBLE: &str =
    "a join cannot be undone, and wipes the joining host's users, tokens and storage definitions";

pub struct HostCluster;

fn no_way_back() -> Problem {
    Problem::new("trueup takes no host out of a cluster: Proxmox has no call for it, and the host must be reinstalled")
        .hint("keep it under `members`; or move its guests away, switch it off for good and run `pvecm delnode` first")
}

impl Kind for HostCluster {
    const NAME: &'static str = "ProxmoxCluster";
    const PROVIDER: &'static str = super::super::PROVIDER;
    const OWNED: bool = false;
    const DATA: &'static dyn Data<Self> = &Self;
    type Spec = ClusterSpec;
    type Live = LiveCluster;
    type Inventory = Inventory;
    type Operation = AnyOperation;

    fn find<'a>(inventory: &'a Inventory, _: &str) -> Observation<&'a LiveCluster> {
        Observation::Present(&inventory.cluster)
    }

    fn all(_: &Inventory) -> impl Iterator<Item = (&str, &LiveCluster)> {
        std::iter::empty()
    }

    fn stamp(_: &LiveCluster) -> &Stamp {
        &Stamp::Unmarked
    }

    fn hold(_: &Inventory, _: &str) -> Option<Hold> {
        None
    }

    fn read(spec: &ClusterSpec, live: &LiveCluster, key: &str, _: View) -> Option<Value> {
        match key.strip_prefix("members.") {
            Some(host) => live.members.contains_key(host).then_some(Value::Present),
            None if key == "name" => live.name.as_ref().map(|name| Value::text(name.to_ascii_lowercase())),
            // Those that are missing have fields of their own.
            None => Some(Value::set(spec.members.keys().chain(live.members.keys()))),
        }
    }

    fn effect(spec: &ClusterSpec, live: &LiveCluster, change: &Change) -> Effect {
        let refuse = |problem: Problem| Effect { refusal: Some(problem), ..Effect::default() };
        match (change.key.strip_prefix("members."), &live.name) {
            (None, _) if change.key == "hosts" => {
                let left: Vec<&str> =
                    live.members.keys().filter(|host| !spec.members.contains_key(*host)).map(String::as_str).collect();
                let problem = no_way_back();
                refuse(Problem {
                    message: format!("`members` lacks {}, and {}", left.join(", "), problem.message),
                    ..problem
                })
            }
            (None, Some(name)) => refuse(
                Problem::new(format!("{} is in the cluster `{name}`, and a cluster cannot be renamed", live.local))
                    .hint(format!("set `name: {name}`")),
            ),
            (None, None) if live.local != spec.primary => refuse(
                Problem::new(format!("the provider leads to {}, but `primary` is {}", live.local, spec.primary))
                    .hint("point the provider's `url` at the primary, since the other hosts lose their tokens"),
            ),
            (Some(host), None) if host == spec.primary => Effect::default(),
            (Some(host), _) if !spec.confirmed.iter().any(|confirmed| confirmed == host) => Effect {
                hold: Some(format!(
                    "{host} would lose its users, tokens and storage definitions for good; to go ahead, list {host} under `confirmJoin`"
                )),
                ..Effect::default()
            },
            (Some(host), _) => Effect {
                refusal: live.objections.get(host).cloned().flatten(),
                note: Some(IRREVERSIBLE.into()),
                ..Effect::default()
            },
            (None, None) => Effect::default(),
        }
    }

    fn create(_: &Scene<Self>, spec: &ClusterSpec, _: &Mark) -> Next<Self> {
        let links = spec.members.get(&spec.primary).cloned().unwrap_or_default();
        let operation = Operation::Create { name: spec.name.clone(), host: spec.primary.clone(), links };
        Ok(Step::new(format!("create it on {}", spec.primary), AnyOperation::Cluster(operation)))
    }

    fn update(scene: &Scene<Self>, spec: &ClusterSpec, live: &LiveCluster, update: &Update) -> Next<Self> {
        let is_due = |(host, _): &(&String, _)| {
            update.changes.iter().any(|change| change.key.strip_prefix("members.") == Some(host))
        };
        if live.name.is_none() {
            return Self::create(scene, spec, update.mark);
        }
        let Some((host, links)) = spec.members.iter().find(is_due) else {
            return Self::create(scene, spec, update.mark);
        };
        // Until the new host arrives it counts against the quorum, as one that is down does.
        if let Some((absent, _)) = live.members.iter().find(|(_, online)| !**online) {
            return Err(Obstacle::busy(
                format!("no host joins while {absent} is offline"),
                scene.inventory.timeouts.lock.0,
            ));
        }
        let peer = if live.members.contains_key(&spec.primary) { &spec.primary } else { &live.local };
        let operation = Operation::Join { host: host.clone(), peer: peer.clone(), links: links.clone() };
        Ok(Step::new(format!("join {host}"), AnyOperation::Cluster(operation)))
    }

    fn write_mark(_: &Scene<Self>, _: &LiveCluster, _: Option<&Mark>) -> Next<Self> {
        Err(Obstacle::Conflict(Problem::new("a cluster carries no ownership mark")))
    }

    fn destroy(_: &Scene<Self>, _: &LiveCluster, _: Option<&str>) -> Next<Self> {
        Err(Obstacle::Conflict(no_way_back()))
    }
}

impl Data<Self> for HostCluster {
    fn loss(&self, _: &LiveCluster, _: Option<&str>) -> String {
        "the cluster".into()
    }
}
