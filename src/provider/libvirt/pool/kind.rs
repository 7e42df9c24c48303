//! How a pool is compared, and its next step.

use super::host::{Action, LivePool, Operation};
use crate::document::Problem;
use crate::mark::{Mark, Stamp, storing};
use crate::plan::{
    Address, Change, Effect, HOLD, Hold, Kind, Need, Next, Observation, Obstacle, Scene, Step, Until, Update, Value,
    View,
};
use crate::provider::libvirt::inventory::{Inventory, await_unused};
use crate::provider::libvirt::marks::{ONLY_A_RECORD, Record};
use crate::provider::libvirt::names::derived_uuid;
use crate::provider::libvirt::{PROVIDER, Volume, client, service};

/// The types of pool whose volumes are files.
const FILE_TYPES: [&str; 3] = ["dir", "fs", "netfs"];

pub struct Pool;

pub struct PoolSpec {
    pub name: String,
    pub path: String,
    pub autostart: Option<bool>,
}

/// A pool that volumes may be put into.
pub fn usable<'a>(inventory: &'a Inventory, name: &str) -> Result<&'a LivePool, Obstacle> {
    let missing = || {
        Problem::new(format!("the host has no pool named {name}")).hint("give its LibvirtPool a `path` to have it made")
    };
    let pool = inventory.pools.require(name, missing)?;
    if !FILE_TYPES.contains(&pool.pool_type.as_str()) {
        let problem =
            Problem::new(format!("the pool {name} is of type `{}`, whose volumes are not files", pool.pool_type));
        return Err(Obstacle::Conflict(problem.hint("use a pool of type `dir`, `fs` or `netfs`")));
    }
    inventory.settings.permit_pool(&pool.path).map_err(Obstacle::Conflict)?;
    if pool.service.is_active { Ok(pool) } else { Err(pool.stopped()) }
}

fn step(summary: &str, name: &str, record: &Record, action: Action) -> Next<Pool> {
    let operation = Operation { name: name.to_owned(), record: record.clone(), action };
    Ok(Step::new(summary, client::Operation::Pool(Box::new(operation))))
}

impl LivePool {
    fn step(&self, summary: &str, action: Action) -> Next<Pool> {
        step(summary, &self.reference.name, &self.record, action)
    }

    /// What stands in the way of everything inside a pool that is not running.
    pub fn stopped(&self) -> Obstacle {
        let name = &self.reference.name;
        match self.stamp {
            Stamp::Marked(_) => Obstacle::Waiting(format!("the pool {name} is not running"), None),
            _ => Obstacle::Unknown(
                Problem::new(format!("the pool {name} is not running")).hint(format!("run `virsh pool-start {name}`")),
            ),
        }
    }
}

impl Kind for Pool {
    const NAME: &'static str = "LibvirtPool";
    const PROVIDER: &'static str = PROVIDER;
    type Spec = PoolSpec;
    type Live = LivePool;
    type Inventory = Inventory;
    type Operation = client::Operation;

    fn find<'a>(inventory: &'a Inventory, key: &str) -> Observation<&'a LivePool> {
        inventory.pools.find(key)
    }

    fn all(inventory: &Inventory) -> impl Iterator<Item = (&str, &LivePool)> {
        inventory.pools.present().chain(inventory.gone_pools.present())
    }

    fn stamp(live: &LivePool) -> &Stamp {
        &live.stamp
    }

    fn hold(inventory: &Inventory, key: &str) -> Option<Hold> {
        let is_held = matches!(inventory.pools.find(key), Observation::Present(live) if live.is_held);
        is_held.then(|| Hold::by(format!("the volume {key}/{HOLD}")))
    }

    fn read(_: &PoolSpec, live: &LivePool, key: &str, _: View) -> Option<Value> {
        if key == "path" { Some(Value::text(&live.path)) } else { live.service.read(key) }
    }

    fn default(_: &PoolSpec, key: &str) -> Option<Value> {
        service::default(key)
    }

    fn effect(_: &PoolSpec, live: &LivePool, change: &Change) -> Effect {
        let refusal = (change.key == "path").then(|| {
            Problem::new("a pool cannot move")
                .hint(format!("put `path: {}` back, and declare another pool for the new folder", live.path))
        });
        Effect { refusal, ..Effect::default() }
    }

    fn create(scene: &Scene<Self>, spec: &PoolSpec, mark: &Mark) -> Next<Self> {
        scene.inventory.settings.permit_pool(&spec.path).map_err(Obstacle::Conflict)?;
        if let Some((other, _)) = scene.inventory.pools.present().find(|(_, pool)| pool.path == spec.path) {
            let problem = Problem::new(format!("the pool {other} already has the folder {}", spec.path));
            return Err(Obstacle::Conflict(
                problem.hint(format!("use another, or that pool with `name: {other}` and `existing: true`")),
            ));
        }
        let uuid = derived_uuid(&[&mark.project, Self::NAME, &spec.name]);
        let action = Action::Define { uuid, path: spec.path.clone(), mark: mark.clone() };
        step("define", &spec.name, &Record::for_pool(uuid, &spec.name), action)
    }

    fn update(scene: &Scene<Self>, spec: &PoolSpec, live: &LivePool, update: &Update) -> Next<Self> {
        scene.inventory.settings.permit_pool(&live.path).map_err(Obstacle::Conflict)?;
        let switch = live.service.next(spec.autostart, update);
        live.step(switch.summary(), Action::Switch(switch))
    }

    fn write_mark(scene: &Scene<Self>, live: &LivePool, mark: Option<&Mark>) -> Next<Self> {
        if live.stamp.mark().is_none() {
            // Destroying a pool of another type could take a volume group or a file system with it.
            if live.pool_type != "dir" {
                let problem =
                    Problem::new(format!("only a pool of type `dir` can be adopted, not `{}`", live.pool_type));
                return Err(Obstacle::Conflict(problem.hint("use it with `existing: true` instead")));
            }
            scene.inventory.settings.permit_pool(&live.path).map_err(Obstacle::Conflict)?;
        }
        live.step(storing(mark), Action::Mark(mark.cloned()))
    }

    fn destroy(scene: &Scene<Self>, live: &LivePool, _: Option<&str>) -> Next<Self> {
        if live.is_gone {
            return live.step(storing(None), Action::Destroy);
        }
        await_unused(scene, |domain| domain.files().any(|file| live.holds(file)))?;
        let volumes = scene.inventory.volumes.present().filter(|(_, volume)| volume.pool == live.reference);
        let ours = volumes.filter(|(_, volume)| scene.desired.owns(&volume.stamp));
        let needs: Vec<Need> = ours
            .map(|(key, _)| Need { address: Address::of::<Volume>(scene.provider, key), until: Until::Gone })
            .collect();
        if needs.is_empty() { live.step("destroy", Action::Destroy) } else { Err(Obstacle::After(needs)) }
    }

    fn loss(live: &LivePool, _: Option<&str>) -> String {
        if live.is_gone {
            ONLY_A_RECORD.into()
        } else {
            format!("it and its folder {} (once that is empty)", live.path)
        }
    }

    fn is_remnant(live: &LivePool) -> bool {
        live.is_gone
    }

    fn as_orphan(live: &LivePool) -> &'static str {
        if live.is_gone { "the pool itself is gone" } else { "it keeps its volumes" }
    }
}
