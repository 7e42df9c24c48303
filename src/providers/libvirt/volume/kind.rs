//! How a volume is compared, and its next step.

use super::host::{Action, LiveVolume, Operation, RESERVED_NOTE};
use super::source::Source;
use super::{Format, NewVolume};
use crate::base::document::Problem;
use crate::base::mark::{Mark, Stamp, storing};
use crate::base::value::Size;
use crate::plan::register::Traces;
use crate::plan::{
    Address, Aftermath, Change, Data, Effect, Hold, Kind, Need, Next, Observation, Obstacle, Scene, Step, Update,
    Value, View,
};
use crate::provider::guest::refuse_shrinking;
use crate::providers::libvirt::inventory::{Inventory, await_unused};
use crate::providers::libvirt::marks::{MarkSecret, ONLY_A_MARK, vouches_for};
use crate::providers::libvirt::{Domain, PROVIDER, Pool, client, pool};

/// Its fingerprint enters the mark only after the last byte has been checked and written.
pub const SOURCE: &str = "source";
pub const FORMAT: &str = "format";
/// In the register: the volume was still being made, so that it held nothing yet.
const UNFINISHED_FACT: &str = "unfinished";
/// Formats and file systems round a capacity up, each in its own way.
const ROUNDING: u64 = 1 << 20;

pub struct Volume;

#[derive(Clone, Debug)]
pub struct VolumeId {
    pub pool: String,
    pub name: String,
    pub format: Format,
}

impl VolumeId {
    pub fn key(&self) -> String {
        format!("{}/{}", self.pool, self.name)
    }
}

pub struct VolumeSpec {
    pub id: VolumeId,
    pub size: Option<Size>,
    pub source: Option<Source>,
    pub is_named_by_source: bool,
}

/// A capacity that is the declared one but for rounding reads as declared.
pub fn read_size(declared: Size, capacity: u64) -> Value {
    let is_rounded = capacity.checked_sub(declared.0).is_some_and(|excess| excess < ROUNDING);
    Value::text(if is_rounded { declared } else { Size(capacity) })
}

impl LiveVolume {
    fn step(&self, summary: impl Into<String>, action: Action) -> Next<Volume> {
        let operation = Operation {
            pool: self.pool.clone(),
            name: self.name.clone(),
            mark_secret: self.mark_secret.clone(),
            action,
        };
        Ok(Step::new(summary, client::Operation::Volume(Box::new(operation))))
    }

    /// libvirt guesses the format from the content, which in a raw disk is the guest's to choose, so the mark decides.
    pub fn driver(&self) -> Option<&str> {
        let recorded = self.stamp.mark().and_then(|mark| *mark.keys.get(FORMAT)?);
        let is_recorded = |driver: &&str| recorded.is_some_and(|applied| Value::text(driver).was_applied_as(applied));
        let known = [Format::Qcow2, Format::Raw].map(Format::driver).into_iter().find(is_recorded);
        known.or_else(|| Some(self.file.as_ref()?.apparent_driver()))
    }

    fn is_unfinished(&self) -> bool {
        self.stamp.mark().is_some_and(|mark| mark.creating && mark.keys.get(SOURCE).is_some_and(Option::is_none))
    }
}

/// An image can be fetched again, unless a guest has it as a disk and so may have written to it.
fn holds_data(scene: &Scene<Volume>, spec: &VolumeSpec) -> bool {
    let mut here = scene.desired.resources().iter().filter(|resource| resource.address.provider == *scene.provider);
    spec.source.is_none()
        || here.any(|resource| resource.spec::<Domain>().is_some_and(|guest| guest.writes_to(&spec.id)))
}

/// Whether a new file for the resource `id` may take the place of a mark secret whose file has gone.
fn check_vacant(scene: &Scene<Volume>, spec: &VolumeSpec, id: &str) -> Result<(), Obstacle> {
    let Observation::Present(left) = scene.inventory.volumes.find(&spec.id.key()) else { return Ok(()) };
    let is_listed = scene.desired.policy.recreate.iter().any(|listed| listed.part_of(id).is_some());
    match &left.stamp {
        Stamp::Unreadable(why) => Err(Obstacle::Unknown(
            Problem::new(why)
                .hint("if a newer trueup wrote it, upgrade; otherwise remove it with `virsh secret-undefine`"),
        )),
        Stamp::Marked(mark) if !scene.desired.is_us(&mark.project) => Err(Obstacle::Conflict(
            Problem::new(format!(
                "it belongs to {} of project `{}`, though its file is gone",
                mark.resource, mark.project
            ))
            .hint("use another `name`, or have that project `release` it"),
        )),
        // The planner has already checked the register for a vanished volume. But if the file went before the register
        // was made, only this mark secret can keep an empty volume from passing for the old one.
        Stamp::Marked(mark) if !mark.creating && holds_data(scene, spec) && !is_listed => {
            let hint = format!("restore it, or list `{id}` under `recreate` in trueup.yaml to have a new one made");
            Err(Obstacle::Missing(Problem::new(format!("its file, {}, is gone", spec.id.key())).hint(hint)))
        }
        _ => Ok(()),
    }
}

/// An image's file is named after its project and its resource. A rename must not fetch it again, and so give a guest
/// that has it as a disk a fresh one.
fn check_not_renamed(scene: &Scene<Volume>, spec: &VolumeSpec, new: &Mark) -> Result<(), Obstacle> {
    let resource = scene.desired.at(&Address::of::<Volume>(scene.provider, &spec.id.key()));
    let (Some(resource), Some(source)) = (resource, &spec.source) else { return Ok(()) };
    for (_, live) in scene.inventory.volumes.present() {
        let Some(old) = scene.desired.own_mark(&live.stamp) else { continue };
        let is_renamed = resource.rules.renamed_from.contains(&old.resource)
            || old.resource == new.resource && old.project != new.project;
        let is_same_image = live.pool.name == spec.id.pool && Value::text(source).is_applied_in(old, SOURCE);
        if is_renamed && is_same_image && live.file.is_some() {
            let problem = Problem::new(format!("it was renamed, and its image is there already as {}", live.name));
            return Err(Obstacle::Conflict(problem.hint(format!("set `name: {}` to keep that file", live.name))));
        }
    }
    Ok(())
}

/// `replaces` is the unfinished volume that is there already.
fn fill(scene: &Scene<Volume>, spec: &VolumeSpec, mark: &Mark, replaces: Option<&LiveVolume>) -> Next<Volume> {
    let pool = pool::usable(scene.inventory, &spec.id.pool)?;
    let (summary, action) = match (&spec.source, spec.size) {
        (Some(source), _) => {
            let mut done = mark.clone();
            done.keys.insert(SOURCE.into(), Some(Value::text(source).fingerprint()));
            let action = Action::Import { source: source.clone(), format: spec.id.format, begun: mark.clone(), done };
            (format!("fetch {}", source.origin), action)
        }
        (None, Some(size)) => {
            let volume = NewVolume { name: spec.id.name.clone(), format: spec.id.format, size: Some(size), base: None };
            ("create".to_owned(), Action::Create { volume, mark: mark.clone() })
        }
        (None, None) => {
            let problem = Problem::new("there is no such volume to adopt")
                .hint("check `name`, or give it a `source` or a `size`");
            return Err(Obstacle::Conflict(problem));
        }
    };
    if let Some(live) = replaces {
        return live.step(summary, action);
    }
    let mark_secret = MarkSecret::for_volume(pool.reference.uuid, &spec.id.key());
    let operation = Operation { pool: pool.reference.clone(), name: spec.id.name.clone(), mark_secret, action };
    Ok(Step::new(summary, client::Operation::Volume(Box::new(operation))))
}

impl Kind for Volume {
    const NAME: &'static str = "LibvirtVolume";
    const PROVIDER: &'static str = PROVIDER;
    const DATA: &'static dyn Data<Self> = &Self;
    type Spec = VolumeSpec;
    type Live = LiveVolume;
    type Inventory = Inventory;
    type Operation = client::Operation;

    /// A volume of which only the mark secret is left counts as absent if a manifest declares it. Otherwise it is an
    /// orphan, so that the secret gets removed.
    fn find<'a>(inventory: &'a Inventory, key: &str) -> Observation<&'a LiveVolume> {
        match inventory.volumes.find(key) {
            Observation::Present(live) if live.file.is_none() => Observation::Absent,
            seen => seen,
        }
    }

    fn all(inventory: &Inventory) -> impl Iterator<Item = (&str, &LiveVolume)> {
        inventory.volumes.present()
    }

    fn stamp(live: &LiveVolume) -> &Stamp {
        &live.stamp
    }

    fn hold(inventory: &Inventory, key: &str) -> Option<Hold> {
        pool::Pool::hold(inventory, key.split_once('/')?.0).map(Hold::inherited)
    }

    fn read(spec: &VolumeSpec, live: &LiveVolume, key: &str, _: View) -> Option<Value> {
        if live.is_unfinished() {
            return None;
        }
        let file = live.file.as_ref()?;
        match key {
            SOURCE => spec.source.as_ref().map(Value::text).filter(|source| vouches_for(&live.stamp, key, source)),
            "size" => Some(read_size(spec.size?, file.capacity(spec.id.format))),
            FORMAT => live.driver().map(Value::text),
            _ => None,
        }
    }

    fn effect(spec: &VolumeSpec, live: &LiveVolume, change: &Change) -> Effect {
        let another = "give it another `name` to have a new volume made; this one then becomes an orphan";
        let refusal = match (change.key.as_str(), &live.file) {
            _ if live.is_unfinished() => None,
            ("size", Some(file)) => {
                spec.size.and_then(|size| refuse_shrinking("the volume", Size(file.capacity(spec.id.format)), size))
            }
            (SOURCE, _) => Some(Problem::new("a volume's content is never replaced").hint(another)),
            _ => Some(Problem::new("a volume's format cannot change").hint(format!("put `format` back, or {another}"))),
        };
        Effect { refusal, ..Effect::default() }
    }

    fn create(scene: &Scene<Self>, spec: &VolumeSpec, mark: &Mark) -> Next<Self> {
        check_vacant(scene, spec, &mark.resource)?;
        check_not_renamed(scene, spec, mark)?;
        // Even under `lifecycle.ignore`, since this is what tells a cut-off upload from a whole one.
        let mut mark = mark.clone();
        if spec.source.is_some() {
            mark.keys.insert(SOURCE.to_owned(), None);
        }
        fill(scene, spec, &mark, None)
    }

    fn update(scene: &Scene<Self>, spec: &VolumeSpec, live: &LiveVolume, update: &Update) -> Next<Self> {
        match spec.size {
            Some(size) if !live.is_unfinished() => {
                pool::usable(scene.inventory, &spec.id.pool)?;
                live.step(format!("grow to {size}"), Action::Grow(size))
            }
            _ => {
                let mut mark = update.mark.clone();
                mark.notes.remove(RESERVED_NOTE);
                mark.keys.retain(|key, _| key != SOURCE || spec.source.is_some());
                fill(scene, spec, &mark, Some(live))
            }
        }
    }

    fn write_mark(scene: &Scene<Self>, live: &LiveVolume, mark: Option<&Mark>) -> Next<Self> {
        if live.stamp.mark().is_none() {
            pool::usable(scene.inventory, &live.pool.name)?;
        }
        let mut mark = mark.cloned();
        if live.is_unfinished()
            && let Some(mark) = &mut mark
        {
            mark.creating = true;
            mark.keys.insert(SOURCE.into(), None);
        }
        live.step(storing(mark.as_ref()), Action::Mark(mark))
    }

    fn destroy(scene: &Scene<Self>, live: &LiveVolume, _: Option<&str>) -> Next<Self> {
        if let Some(file) = &live.file {
            await_unused(scene, |domain| domain.files().any(|used| used == file.path))?;
        }
        live.step("destroy", Action::Destroy)
    }

    fn whereabouts(spec: Option<&VolumeSpec>, live: Option<&LiveVolume>) -> Option<String> {
        spec.map(|spec| spec.id.key()).or_else(|| live.map(|live| format!("{}/{}", live.pool.name, live.name)))
    }
}

impl Data<Self> for Volume {
    fn loss(&self, live: &LiveVolume, _: Option<&str>) -> String {
        match &live.file {
            Some(file) => format!("its {} file {}", Size(file.apparent_capacity), file.path),
            None => ONLY_A_MARK.to_owned(),
        }
    }

    /// A file has nothing that would prove it to be the same.
    fn traces(&self, _: &Inventory, live: &LiveVolume) -> Traces {
        let mut traces = Traces::default();
        if live.stamp.mark().is_some_and(|mark| mark.creating) {
            traces.facts.insert(UNFINISHED_FACT.into(), String::new());
        }
        traces
    }

    fn aftermath(&self, scene: &Scene<Self>, spec: &VolumeSpec, traces: &Traces, _: &Mark) -> Aftermath<Self> {
        let is_being_made = match scene.inventory.volumes.find(&spec.id.key()) {
            Observation::Present(left) => left.stamp.mark().is_some_and(|mark| mark.creating),
            _ => traces.facts.contains_key(UNFINISHED_FACT),
        };
        if is_being_made || !holds_data(scene, spec) {
            return Aftermath::Replaceable;
        }
        let pool = Address::of::<Pool>(scene.provider, &spec.id.pool);
        match scene.inventory.pools.find(&spec.id.pool) {
            Observation::Present(pool) => {
                Aftermath::Lost(vec![format!("its file, {}, is gone", pool.path_of(&spec.id.name))])
            }
            // The file may well be in the folder, which shows once the pool is back.
            _ if scene.desired.at(&pool).is_some() => {
                Aftermath::Recoverable(Err(Obstacle::After(Need::in_place(&pool).into())))
            }
            _ => Aftermath::Lost(vec![format!("the host has no pool named {} any more", spec.id.pool)]),
        }
    }

    fn supersedes(&self, spec: &VolumeSpec) -> bool {
        spec.is_named_by_source
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_up_is_no_difference_but_a_byte_less_or_a_mib_more_is() {
        let declared = Size(1_000_001);
        assert_eq!(read_size(declared, 1_000_448), Value::text(declared));
        assert_ne!(read_size(declared, 1_000_000), Value::text(declared));
        assert_ne!(read_size(declared, 1_000_001 + ROUNDING), Value::text(declared));
    }
}
