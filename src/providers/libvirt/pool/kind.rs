//! How a pool is compared, and its next step.

use super::host::{Action, LivePool, Operation};
use crate::base::document::Problem;
use crate::base::mark::{Mark, Stamp, storing};
use crate::plan::register::Traces;
use crate::plan::{
    Address, Aftermath, Change, Data, Desired, Effect, HOLD, Hold, Kind, Need, Next, Observation, Obstacle, Scene,
    Step, Until, Update, Value, View,
};
use crate::providers::libvirt::inventory::{Inventory, await_unused};
use crate::providers::libvirt::marks::{MarkSecret, ONLY_A_MARK};
use crate::providers::libvirt::names::derived_uuid;
use crate::providers::libvirt::service::Switch;
use crate::providers::libvirt::{PROVIDER, Volume, client, service};
use std::path::Path;
use std::sync::Arc;
use uuid::Uuid;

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

/// The declared pool in whose folder a file lies.
pub fn declared_for<'a>(desired: &'a Desired, provider: &Arc<str>, file: &str) -> Option<&'a Address> {
    let holds_it = |spec: &PoolSpec| Path::new(file).parent() == Some(Path::new(&spec.path));
    let mut here = desired.resources().iter().filter(|resource| resource.address.provider == *provider);
    here.find(|resource| resource.spec::<Pool>().is_some_and(holds_it)).map(|resource| &resource.address)
}

fn define(scene: &Scene<Pool>, spec: &PoolSpec, uuid: Uuid, mark: &Mark) -> Next<Pool> {
    scene.inventory.settings.permit_pool(&spec.path).map_err(Obstacle::Conflict)?;
    let is_in_the_way = |pool: &LivePool| pool.path == spec.path || pool.reference.uuid == uuid;
    if let Some((other, pool)) = scene.inventory.pools.present().find(|(_, pool)| is_in_the_way(pool)) {
        let shared = if pool.path == spec.path { format!("the folder {}", spec.path) } else { "its UUID".to_owned() };
        let problem = Problem::new(format!("the pool {other} already has {shared}"));
        return Err(Obstacle::Conflict(
            problem.hint(format!("use another, or that pool with `name: {other}` and `existing: true`")),
        ));
    }
    let action = Action::Define { uuid, path: spec.path.clone(), mark: mark.clone() };
    step("define", &spec.name, &MarkSecret::for_pool(uuid, &spec.name), action)
}

fn step(summary: &str, name: &str, mark_secret: &MarkSecret, action: Action) -> Next<Pool> {
    let operation = Operation { name: name.to_owned(), mark_secret: mark_secret.clone(), action };
    Ok(Step::new(summary, client::Operation::Pool(Box::new(operation))))
}

impl LivePool {
    fn step(&self, summary: &str, action: Action) -> Next<Pool> {
        step(summary, &self.reference.name, &self.mark_secret, action)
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
    const DATA: &'static dyn Data<Self> = &Self;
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
        let Observation::Present(live) = inventory.pools.find(key) else { return None };
        let how = if live.service.is_active { String::new() } else { format!(", after `virsh pool-start {key}`") };
        live.is_held.then(|| Hold::by(format!("the volume {key}/{HOLD}{how}")))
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
        let is_restarted = change.key == service::STATE && live.stamp.mark().is_some_and(|mark| !mark.creating);
        let note = is_restarted.then(|| format!("if it turns out to have the volume {HOLD}, it is stopped again"));
        Effect { refusal, note, ..Effect::default() }
    }

    fn create(scene: &Scene<Self>, spec: &PoolSpec, mark: &Mark) -> Next<Self> {
        define(scene, spec, derived_uuid(&[&mark.project, Self::NAME, &spec.name]), mark)
    }

    fn update(scene: &Scene<Self>, spec: &PoolSpec, live: &LivePool, update: &Update) -> Next<Self> {
        scene.inventory.settings.permit_pool(&live.path).map_err(Obstacle::Conflict)?;
        // Only a running pool shows whether it is on hold, so nothing else is changed before it is started.
        let is_start_due = !update.mark.creating && update.changes.iter().any(|change| change.key == service::STATE);
        let switch = if is_start_due { Switch::Start } else { live.service.next(spec.autostart, update) };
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
}

impl Data<Self> for Pool {
    fn loss(&self, live: &LivePool, _: Option<&str>) -> String {
        if live.is_gone {
            ONLY_A_MARK.into()
        } else {
            format!("the pool and its folder {} (once that is empty)", live.path)
        }
    }

    fn traces(&self, inventory: &Inventory, live: &LivePool) -> Traces {
        if !live.is_gone {
            return Traces { identity: Some(live.reference.uuid.simple().to_string()), ..Traces::default() };
        }
        // Its mark secret does not tell its UUID, which is needed should it be declared again.
        let register = inventory.register.as_ref().and_then(|sight| sight.own.register());
        let known = register.and_then(|register| register.objects.get(Self::NAME)?.get(&live.reference.name));
        known.map(|known| known.traces.clone()).unwrap_or_default()
    }

    /// Undefining a pool leaves its folder. It gets its old UUID back, which is what leads to its volumes' marks.
    fn aftermath(&self, scene: &Scene<Self>, spec: &PoolSpec, traces: &Traces, mark: &Mark) -> Aftermath<Self> {
        match traces.identity.as_deref().and_then(|text| Uuid::parse_str(text).ok()) {
            Some(uuid) => Aftermath::Recoverable(define(scene, spec, uuid, mark)),
            None => Aftermath::Replaceable,
        }
    }

    fn is_remnant(&self, live: &LivePool) -> bool {
        live.is_gone
    }

    fn as_orphan(&self, live: &LivePool) -> &'static str {
        if live.is_gone { "the pool itself is gone" } else { "it keeps its volumes" }
    }
}
