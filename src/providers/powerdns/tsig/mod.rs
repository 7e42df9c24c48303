//! TSIG keys, as the planner sees them.

mod manifest;
mod store;

pub use manifest::KeyManifest;
pub use store::{KeyChange, Keys};

use super::client::Operation;
use super::inventory::Inventory;
use super::{WRITE_LANE, Zone, transfer};
use crate::base::document::Problem;
use crate::base::mark::{Fingerprint, Mark, Stamp, storing};
use crate::base::secret::Secret;
use crate::plan::{Address, Hold, Kind, Need, Next, Observation, Obstacle, Scene, Step, Until, Update, Value, View};
use store::{MAX_MARK_BYTES, Material};

pub struct TsigKey;

pub struct KeySpec {
    name: String,
    algorithm: String,
    /// In base64. `None` where secrets are not read, as for a pull request.
    secret: Option<Secret>,
}

#[derive(Clone)]
pub struct LiveKey {
    name: String,
    algorithm: String,
    /// Read only for the keys that are declared.
    secret: Option<Secret>,
    stamp: Stamp,
}

impl LiveKey {
    /// Changes with the key.
    pub fn version(&self) -> String {
        Fingerprint::of([self.algorithm.as_str(), self.secret.as_ref().map_or("", Secret::expose)].concat()).to_string()
    }
}

impl KeySpec {
    fn material(&self) -> Material {
        Material { algorithm: self.algorithm.clone(), secret: self.secret.clone() }
    }
}

fn step(summary: &str, change: KeyChange) -> Next<TsigKey> {
    if change.mark().is_some_and(|mark| mark.to_string().len() > MAX_MARK_BYTES) {
        let problem = Problem::new("its ownership mark is longer than PowerDNS can store");
        return Err(Obstacle::Conflict(problem.hint("give the DnsTsigKey a shorter `metadata.name`")));
    }
    Ok(Step::new(summary, Operation::Key(change)).in_lanes([WRITE_LANE.to_owned()]))
}

impl Kind for TsigKey {
    const NAME: &'static str = "DnsTsigKey";
    const PROVIDER: &'static str = super::PROVIDER;
    const HOLDS_DATA: bool = false;
    // A key whose mark lags behind is told from drift by its secret, which can be read back.
    const ATOMIC: bool = true;
    const HAS_COPIES: bool = true;
    type Spec = KeySpec;
    type Live = LiveKey;
    type Inventory = Inventory;
    type Operation = Operation;

    fn find<'a>(inventory: &'a Inventory, key: &str) -> Observation<&'a LiveKey> {
        match &inventory.keys {
            None => Observation::NotLooked,
            Some(Err(why)) => Observation::unknown(format!("the TSIG keys could not be read: {why}")),
            Some(Ok(keys)) => keys.by_name.get(key).map_or(Observation::Absent, Observation::Present),
        }
    }

    fn all(inventory: &Inventory) -> impl Iterator<Item = (&str, &LiveKey)> {
        inventory.keys.iter().flatten().flat_map(|keys| &keys.by_name).map(|(name, live)| (name.as_str(), live))
    }

    fn stamp(live: &LiveKey) -> &Stamp {
        &live.stamp
    }

    /// A key has no place for a sign.
    fn hold(_: &Inventory, _: &str) -> Option<Hold> {
        None
    }

    fn read(spec: &KeySpec, live: &LiveKey, key: &str, _: View) -> Option<Value> {
        let is_another =
            spec.secret.as_ref().zip(live.secret.as_ref()).is_some_and(|(own, found)| !own.is(found.expose()));
        match key {
            "algorithm" => Some(Value::text(&live.algorithm)),
            "secret" if !is_another => Some(Value::Present),
            _ => None,
        }
    }

    fn create(_: &Scene<Self>, spec: &KeySpec, mark: &Mark) -> Next<Self> {
        step(
            "create the key",
            KeyChange::Create { name: spec.name.clone(), material: spec.material(), mark: mark.clone() },
        )
    }

    fn update(_: &Scene<Self>, spec: &KeySpec, live: &LiveKey, update: &Update) -> Next<Self> {
        let changes = |key: &str| update.changes.iter().any(|change| change.key == key);
        let algorithm = if changes("algorithm") { &spec.algorithm } else { &live.algorithm };
        let material =
            Material { algorithm: algorithm.clone(), secret: spec.secret.clone().filter(|_| changes("secret")) };
        step(
            "change the key",
            KeyChange::Update { live: live.clone(), material: Some(material), mark: Some(update.mark.clone()) },
        )
    }

    fn write_mark(_: &Scene<Self>, live: &LiveKey, mark: Option<&Mark>) -> Next<Self> {
        step(storing(mark), KeyChange::Update { live: live.clone(), material: None, mark: mark.cloned() })
    }

    fn stale_marks(scene: &Scene<Self>) -> Vec<(String, Next<Self>)> {
        let stale = scene.inventory.keys.iter().flatten().flat_map(|keys| &keys.stale_marks);
        let own = stale.filter(|(_, stamp)| scene.desired.owns(stamp));
        own.map(|(name, _)| (name.clone(), step(storing(None), KeyChange::DropMark(name.clone())))).collect()
    }

    fn destroy(scene: &Scene<Self>, live: &LiveKey, _: Option<&str>) -> Next<Self> {
        let Some((user, _)) = scene.inventory.read_zones().find(|(_, zone)| zone.transfer.uses(&live.name)) else {
            return step("delete the key", KeyChange::Delete(live.clone()));
        };
        let keeps_it = |keys: &Value| matches!(keys, Value::Set(keys) if keys.contains(&live.name));
        let was_declared = matches!(scene.inventory.zone(user), Observation::Present(zone)
            if zone.stamp.mark().is_some_and(|mark| mark.keys.contains_key(transfer::KEYS)));
        Err(match scene.desired.spec::<Zone>(scene.provider, user) {
            Some(spec) if was_declared && !spec.values.get(transfer::KEYS).is_some_and(keeps_it) => {
                Obstacle::After(vec![Need {
                    address: Address::of::<Zone>(scene.provider, user),
                    until: Until::Settled,
                }])
            }
            _ => Obstacle::Held(store::in_use(user)),
        })
    }
}
